//! A secret that strays into a node's file reaches no message, and no `Config`, which snapshots hold.

use super::*;

const MARK: &str = "hunter2";

#[track_caller]
fn assert_kept(loaded: Result<Loaded, String>, lines: &str) {
    let said = match loaded {
        Ok(Loaded { config, warnings, .. }) => {
            assert!(!config.to_toml().contains(MARK), "{lines}");
            warnings.join("\n")
        }
        Err(error) => error,
    };
    assert!(!said.is_empty() && !said.contains(MARK), "{lines}: {said}");
}

#[test]
fn no_option_takes_in_a_secret() {
    let key = format!("MIIEvQ{}", MARK.repeat(9));
    let on_one_line = [
        format!("-----BEGIN PRIVATE KEY-----{MARK}"),
        key.clone(),
        format!("LS0tLS1CRUdJTi{}", MARK.repeat(9)),
        format!("https://user:{MARK}@example.org"),
        format!("https://example.org/?token={MARK}"),
        format!("1password = {MARK}"),
    ];
    let continued = ["1\n  password = ", "1,\n  password: ", "\n\tsecret=", "1\n  "]
        .map(|start| format!("{start}{MARK}"));
    for Spec { section, key, .. } in specs() {
        for value in on_one_line.iter().chain(&continued) {
            let lines = format!("[{section}]\n{key} = {value}");
            assert_kept(load_ini(&lines), &lines);
        }
        for value in &on_one_line {
            for lines in [
                format!("[{section}]\n{key} = '''\n{value}\n'''"),
                format!("[{section}]\n{key} = ['{value}']"),
            ] {
                assert_kept(load_toml(&lines), &lines);
            }
            assert_kept(load_files(&[], &[(&ini::variable(section, key), value)]), key);
        }
    }
}

#[test]
fn a_line_that_is_no_option_is_not_quoted() {
    for line in [
        "password M",
        "password = M",
        "password = 'M",
        "password = M\npassword = M",
        "M==",
        "aB3M: x",
        "my M = x",
        "[a] M",
    ] {
        let line = line.replace('M', MARK);
        assert_kept(load_ini(&line), &line);
        assert_kept(load_toml(&line), &line);
    }
}

#[test]
fn a_key_that_an_earlier_release_recorded_in_a_snapshot_is_dropped() {
    let recorded = r#"{"ovn": {"ovn_sb_private_key": "-----BEGIN PRIVATE KEY-----\nMIIE"}}"#;
    assert_eq!(serde_json::from_str::<Config>(recorded).unwrap(), Config::default());
}

#[test]
fn a_list_or_a_value_may_still_go_on_below_its_name() {
    let spread = "protected_prefixes =\n  fd00::/8,\n  abcd::1\n  , 192.0.2.0/24\nbgp_vrf_table_id =\n  7\n\
        [ovn]\novn_sb_connection = tcp:192.0.2.1:1,\n  ssl:db:2,\n  unix:/a";
    let compact = "protected_prefixes = fd00::/8,abcd::1,192.0.2.0/24\nbgp_vrf_table_id = 7\n\
        [ovn]\novn_sb_connection = tcp:192.0.2.1:1,ssl:db:2,unix:/a";
    assert_eq!(clean(load_ini(spread)), clean(load_ini(compact)));
}
