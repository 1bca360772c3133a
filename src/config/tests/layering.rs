//! Which value wins: files, directories, flags, variables and former names.

use std::path::Path;

use super::*;

fn write(root: &Path, name: &str, text: &str) -> std::path::PathBuf {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

#[test]
fn a_later_file_wins_and_a_variable_beats_both() {
    let files: [(_, &[u8]); 2] =
        [("a.conf", b"[DEFAULT]\nbgp_AS=1\nbgp_nic=a\nbgp_vrf=v"), ("b.toml", b"bgp_AS=2\nbgp_nic='b'")];
    let config = clean(load_files(&files, &[("OS_DEFAULT__BGP_AS", "3"), ("OS_PASSWORD", "$x")]));
    assert_eq!((config.bgp_as.0, config.bgp_nic.as_str(), config.bgp_vrf.as_str()), (3, "b", "v"));
}

#[test]
fn a_directory_is_read_in_byte_order_without_hidden_or_other_files() {
    let dir = TempDir::new().unwrap();
    write(dir.path(), "10.conf", "[DEFAULT]\nbgp_AS = 10\nbgp_nic = ten");
    write(dir.path(), "9.conf", "[DEFAULT]\nbgp_AS = 9");
    write(dir.path(), "5.toml", "bgp_vrf = 'five'");
    write(dir.path(), ".#9.conf", "not a configuration");
    write(dir.path(), "9.conf.rpmnew", "not a configuration");
    let sources =
        ConfigSources { paths: vec![ConfigSource::Dir(dir.path().into())], ..ConfigSources::default() };
    let config = load(&sources).unwrap().config;
    assert_eq!((config.bgp_as.0, config.bgp_nic.as_str(), config.bgp_vrf.as_str()), (9, "ten", "five"));
}

#[test]
fn a_missing_path_is_fatal_and_a_file_given_as_directory_is_pointed_out() {
    let dir = TempDir::new().unwrap();
    let load_one = |source| load(&ConfigSources { paths: vec![source], ..ConfigSources::default() });
    let missing = dir.path().join("missing");
    for source in [ConfigSource::File(missing.clone()), ConfigSource::Dir(missing.clone())] {
        let error = load_one(source).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: cannot read", missing.display())), "{error}");
    }
    assert!(
        load_one(ConfigSource::File(dir.path().into())).unwrap_err().to_string().contains("is a directory")
    );
    let loaded = load_one(ConfigSource::Dir(write(dir.path(), "a.conf", "[DEFAULT]\nbgp_AS = 1"))).unwrap();
    assert_eq!(loaded.config, Config::default());
    assert!(loaded.warnings[0].ends_with("nothing is read from it; use --config-file"));
}

#[test]
fn a_file_overrides_only_the_flags_before_it() {
    let dir = TempDir::new().unwrap();
    write(dir.path(), "a.conf", "[DEFAULT]\ndebug = false");
    let file = ConfigSource::File("~/a.conf".into());
    let flag = ConfigSource::Flag { option: "debug", value: "true".into() };
    let env = vec![("HOME".to_owned(), dir.path().display().to_string())];
    let debug =
        |paths| load(&ConfigSources { paths, legacy: false, env: env.clone() }).unwrap().config.logging.debug;
    assert!(debug(vec![file.clone(), flag.clone()]));
    assert!(!debug(vec![flag.clone(), file]));
    let env = vec![("OS_DEFAULT__DEBUG".into(), "false".into())];
    assert!(load(&ConfigSources { paths: vec![flag], legacy: false, env }).unwrap().config.logging.debug);
}

#[test]
fn the_old_search_path_gives_the_first_file_of_each_name() {
    let root = TempDir::new().unwrap();
    let add = |name| write(root.path(), name, "");
    let project = ConfigSource::File(add("etc/bgp-agent/bgp-agent.conf"));
    let program = ConfigSource::File(add("home/.bgp-agent/ovn-bgp-agent.conf"));
    let dir = ConfigSource::Dir(add("etc/ovn-bgp-agent.conf.d/a.conf").parent().unwrap().into());
    for passed_over in
        ["etc/bgp-agent.conf", "home/ovn-bgp-agent.conf", "etc/ovn-bgp-agent/bgp-agent.conf.d/a"]
    {
        add(passed_over);
    }
    let env = vec![("HOME".to_owned(), root.path().join("home").display().to_string())];
    let search =
        |paths| ConfigSources { paths, legacy: true, env: env.clone() }.search(&root.path().join("etc"));
    assert_eq!(search(vec![]), [project.clone(), program.clone(), dir.clone()]);
    assert_eq!(search(vec![ConfigSource::File("x".into())]), [dir]);
    assert_eq!(search(vec![ConfigSource::Dir("x".into())]), [project, program]);
}

#[test]
fn ovn_options_in_default_still_work_with_a_warning() {
    let both = b"[ovn]\novn_sb_ca_cert = new\n[DEFAULT]\novn_sb_ca_cert = old";
    let loaded = load_files(&[("a.conf", both)], &[]).unwrap();
    assert_eq!(loaded.config.ovn_sb_ca_cert, Path::new("new"));
    assert_eq!(loaded.warnings, ["a.conf:4: ovn_sb_ca_cert is deprecated in [DEFAULT]; move it to [ovn]"]);
    let later = load_files(&[("a.conf", both), ("b.conf", b"[DEFAULT]\novn_sb_ca_cert = later")], &[]);
    assert_eq!(later.unwrap().config.ovn_sb_ca_cert, Path::new("later"));
}

#[test]
fn references_expand_in_ini_and_not_in_toml() {
    let config = clean(load_ini("bgp_nic = n$bgp_AS\n[OVN]\novn_nb_ca_cert = ${ovn_sb_ca_cert}.$bgp_vrf"));
    assert_eq!(config.bgp_nic.as_str(), "n64999");
    assert_eq!(config.ovn_nb_ca_cert, Path::new("/etc/ipa/ca.crt.bgp-vrf"));
    assert_eq!(clean(load_toml("state_dir = '/$bgp_AS'")).state_dir, Path::new("/$bgp_AS"));
}

#[test]
fn toml_takes_numbers_and_lists_where_they_are_natural() {
    let toml =
        "bgp_AS = 1.10\nbgp_vrf_table_id = 0x10\novn.ovn_sb_connection = ['tcp:192.0.2.1:1', 'unix:/a']";
    let ini = "bgp_AS = 65546\nbgp_vrf_table_id = 16\n[ovn]\novn_sb_connection = tcp:192.0.2.1:1,\n  unix:/a";
    assert_eq!(clean(load_toml(toml)), clean(load_ini(ini)));
    assert_eq!(clean(load_toml("[DEFAULT]\nbgp_AS = 7")).bgp_as.0, 7);
}

#[test]
fn blank_values_left_by_a_template_mean_unset() {
    let blanks =
        "bgp_router_id =\nevpn_nic =\naddress_scopes =\nreconcile_interval =\nlog_file =\nmax_stale_age =";
    assert_eq!(clean(load_ini(blanks)), Config::default());
}

#[test]
fn a_short_timeout_also_shortens_the_wait_for_a_half_open_connection() {
    let probe = |options| clean(load_ini(options)).southbound(Some("unix:sb.sock")).unwrap().probe.unwrap();
    assert_eq!([probe(""), probe("ovsdb_connection_timeout = 5")].map(|probe| probe.as_secs()), [60, 5]);
}
