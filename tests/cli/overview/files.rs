//! The files of `--compare` as people save them, and the inputs that are refused.

use std::fs::{self, File};
use std::process::Output;

use tempfile::TempDir;
use testkit::fixtures::{alpha, fixture};

use super::site::Report;
use crate::{assert_refused, run_in};

/// Runs the command on cloud alpha, in a folder that has this file.
fn with_file(name: &str, content: &[u8], flags: &str) -> Output {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join(name), content).unwrap();
    run_in(dir.path(), &format!("overview --format json --sb {} {flags}", alpha("sb.db").display()))
}

fn compared(content: impl AsRef<[u8]>) -> Output {
    with_file("leaf", content.as_ref(), "--compare leaf")
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let table = fs::read_to_string(fixture("fabric/leaf.json")).unwrap().replace("node-", "cmp-");
    let list = "203.0.113.11/32\n203.0.113.14/32\n2001:db8:1::13/128\n".to_owned();
    let typed = "# from leaf-1\n\n  203.0.113.11  ! a VM\n\t203.0.113.14# gone\n2001:DB8:1:0::13".to_owned();
    let session =
        format!("// saved\nleaf-1# show bgp ipv4 unicast json\n{table}leaf-1# \nroot@leaf-1:~$ exit\n");
    let log = format!(
        "=~=~=~=~=~=~=~=~=~=~=~= PuTTY log 2026.03.01 10:00:00 =~=~=~=~=~=~=~=~=~=~=~=\n\
         Script started on 2026-03-01 10:00:00+00:00 [TERM=\"xterm\"]\n\u{1b}[7m%\u{1b}[0m  \r\
         \u{1b}]0;root@leaf-1\u{7}root@leaf-1:~# hostname -i\n203.0.113.99\n\
         Hello, this is FRRouting (version 10.3).\nCopyright 1996-2005 Kunihiro Ishiguro, et al.\n\n\
         \u{1b}[?2004hleaf-1# show bgp ipv4 unicast json\n\u{1b}[?2004l{table}Connection to leaf-1 closed.\n"
    );
    let cases = [
        (&table, &log, "!unexpected 203.0.113.12/32 cmp-1"),
        (&table, &session, "!unexpected 203.0.113.12/32 cmp-1"),
        (&list, &typed, "unexpected 203.0.113.14/32"),
    ];
    for (clean, untidy, finding) in cases {
        let expected = Report::of(compared(clean));
        assert!(expected.findings().contains(&finding.to_owned()), "{:?}", expected.findings());
        let windows = format!("\u{feff}{}", untidy.replace('\n', "\r\n"));
        let powershell = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [untidy.clone().into_bytes(), windows.into_bytes(), powershell] {
            assert_eq!(Report::of(compared(saved)).0, expected.0);
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_its_line_and_the_way_out() {
    let deep = format!(r#"{{"routes": {{"10.0.0.0/8": {}"#, "[".repeat(100_000));
    for (content, words) in [
        ("", ["neither a table nor a prefix", "the command that wrote it"]),
        ("# nothing\n", ["neither a table nor a prefix", "the command that wrote it"]),
        ("10.0.0.1\n10.0.0.256\n", ["line 2: \"10.0.0.256\"", "one on each line"]),
        ("10.0.0.256#\n", ["line 1", "not a prefix"]),
        ("fd00::/129#\n", ["line 1", "not a prefix"]),
        ("10.0.0.0 255.0.0.0\n", ["line 1", "not a prefix"]),
        ("\n10.0.0.5/24\n", ["line 2", "write 10.0.0.0/24, or 10.0.0.5"]),
        ("BGP table version is 3, local router ID is 192.0.2.9\n", ["line 1", "show bgp ipv4 unicast json"]),
        ("\n{\"routes\": {\"10.0.0.0/8\": [", ["line 2", "cut short"]),
        ("\n{\"routes\": {\n --More-- \n}}", ["line 3", "no pager"]),
        (r#"{"10.0.0.0/8": [{"protocol": "bgp"}]}"#, ["no \"routes\"", "show bgp ipv4 unicast json"]),
        (r#"{"routes": {"[5]:[0]": []}}"#, ["\"[5]:[0]\" is not a prefix", "show bgp ipv4 unicast json"]),
        (r#"{"warning": "View/Vrf is unknown"}"#, ["View/Vrf is unknown", "check the VRF"]),
        ("{\"routes\": {}}\n% Unknown command: show bgp ipv7\n", ["line 2", "% Unknown command"]),
        ("Hello\n{\"routes\": {}}\n{\"routes\": {\n", ["line 3", "cut short"]),
        (
            "{\"routes\": {}}\n{\"routes\": {\nConnection to leaf-1 closed.\n",
            ["line 3", "not that of a BGP table"],
        ),
        (",\"10.0.0.0/8\": []\n} }\n{\"routes\": {}}\n", ["line 1", "start is missing"]),
        ("\u{1f}\u{8b}\u{8}\0", ["not a text file", "unpack it"]),
        (&deep, ["line 1", "not that of a BGP table"]),
    ] {
        assert_refused(compared(content), &[&["--compare: leaf: "][..], &words].concat());
    }
    assert_refused(with_file("leaf", b"", "--compare other"), &["other: cannot read it", "No such file"]);
    assert_refused(with_file("leaf", b"", "--compare ."), &["cannot read it", "directory"]);
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let dir = TempDir::new().unwrap();
    File::create(dir.path().join("huge")).unwrap().set_len((512 << 20) + 1).unwrap();
    for file in ["huge", "/dev/zero"] {
        let command = format!("overview --sb {} --compare {file}", alpha("sb.db").display());
        assert_refused(run_in(dir.path(), &command), &[file, "larger than 512 MiB", "longer-prefixes"]);
    }
}

#[test]
fn what_the_databases_cannot_answer_is_refused() {
    let with_options =
        |options: &str, flags: &str| with_file("a.conf", format!("[DEFAULT]\n{options}").as_bytes(), flags);
    let northbound = "driver = nb_ovn_bgp_driver\n";
    assert_refused(with_options(northbound, "--config-file a.conf"), &["Northbound database too", "--nb"]);
    assert_refused(with_options(northbound, "--against a.conf"), &["Northbound database too", "--nb"]);
    assert_refused(with_options("bgp_AS = x", "--against a.conf"), &["--against", "a.conf", "bgp_AS"]);
    let second_ovn = fixture("cases/nb-ovn/agent.conf").display().to_string();
    for flag in ["--config-file", "--against"] {
        assert_refused(with_options("", &format!("{flag} {second_ovn}")), &["uplinks", "on each node"]);
    }
    let cloud = alpha("");
    assert_refused(run_in(&cloud, "overview --sb sb.db --ovs ovs/gw-1.db"), &["leave out --ovs"]);
    assert_refused(run_in(&cloud, "overview --config-file runs/nb-default/agent.conf --nb nb.db"), &["--sb"]);
    assert_refused(run_in(&cloud, "overview --sb nb.db"), &["OVN_Southbound"]);
}
