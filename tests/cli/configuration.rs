//! A node's files as they are deployed, and what `check` says of them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;

use crate::node::PROGRAM;
use crate::{assert_refused, run_in, stdout};

#[test]
fn a_relative_socket_is_in_the_run_directory_of_open_vswitch() {
    let (ovs, dir) = (Server::copy_of(alpha("ovs/cmp-1.db")), TempDir::new().unwrap());
    let desired = |options: &str, run_dir: &std::path::Path| {
        fs::write(
            dir.path().join("a.conf"),
            format!("[DEFAULT]\novsdb_connection = unix:db.sock\n{options}"),
        )
        .unwrap();
        let mut command = Command::new(PROGRAM);
        command.args(["desired", "--format=prefixes", "--config-file=a.conf", "--sb"]).arg(alpha("sb.db"));
        command.env("OVS_RUNDIR", run_dir).current_dir(dir.path()).output().unwrap()
    };
    let expected = stdout(run_in(&alpha(""), "desired --format=prefixes --sb sb.db --ovs ovs/cmp-1.db"), 0);
    assert_eq!(stdout(desired("", ovs.dir()), 0), expected);
    assert_eq!(stdout(desired(&format!("ovs_run_dir = {}", ovs.dir().display()), dir.path()), 0), expected);
    assert_refused(desired("", dir.path()), &[&format!("{}/db.sock: No such file", dir.path().display())]);
}

#[test]
fn an_ipv6_remote_needs_no_brackets() {
    let mut sb = Server::copy_of(alpha("sb.db"));
    let remote = sb.listen(None);
    let (address, port) = remote.strip_prefix("tcp:").unwrap().split_once(':').unwrap();
    let plan =
        |sb: &str| stdout(run_in(&alpha(""), &format!("plan --blank-host --ovs ovs/cmp-1.db --sb {sb}")), 0);
    assert_eq!(plan(&format!("tcp:::ffff:{address}:{port}")), plan("sb.db"));
}

/// Returns the verdicts on the files and on tenant exposure. The databases and FRR are absent.
fn verdicts(options: &str) -> String {
    let dir = TempDir::new().unwrap();
    let absent = "ovsdb_connection = unix:absent\novs_run_dir = .\nfrr_socket_dir = .\nstate_dir = .";
    fs::write(dir.path().join("a.conf"), format!("[DEFAULT]\n{absent}\n{options}")).unwrap();
    let report: Value =
        serde_json::from_str(&stdout(run_in(dir.path(), "check --format=json --config-file=a.conf"), 1))
            .unwrap();
    let rows = report["checks"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["check"] == "configuration" || row["check"] == "tenant-exposure");
    rows.map(|row| format!("{} {}", row["check"], row["verdict"]).replace('"', ""))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn check_judges_what_limits_tenant_exposure() {
    let (exposed, northbound) = ("expose_tenant_networks = true", "driver = nb_ovn_bgp_driver");
    let scope = "2237917c-7b12-4e9a-8c0c-5a4a5b1f0001";
    let no_snat = "require_snat_disabled_for_tenant_networks = true";
    let (limited, open) =
        ("configuration ok, tenant-exposure ok", "configuration ok, tenant-exposure warning");
    for (options, expected) in [
        (String::new(), "configuration ok"),
        ("bgp_as = 1".into(), "configuration warning"),
        (exposed.into(), open),
        ("expose_ipv6_gua_tenant_networks = true".into(), open),
        ("driver = ovn_stretched_l2_bgp_driver".into(), open),
        (format!("{exposed}\n{no_snat}"), open),
        (format!("{exposed}\n{no_snat}\n{northbound}"), limited),
        (format!("{exposed}\naddress_scopes = {scope}"), limited),
        (format!("{exposed}\nprotected_prefixes = 10.0.0.0/8"), limited),
        (format!("{exposed}\naddress_scope = {scope}"), "configuration problem, tenant-exposure warning"),
    ] {
        assert_eq!(verdicts(&options), expected, "{options}");
    }
}

#[test]
fn a_secret_in_place_of_a_name_on_the_command_line_is_not_repeated() {
    for arg in [
        "--octavia-config=[service_auth]\npassword = hunter2",
        "--config-file=-----BEGIN PRIVATE KEY-----\nhunter2",
        "--nb=mysql://octavia:hunter2@db/octavia",
    ] {
        let output = Command::new(PROGRAM).args(["config", arg]).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"), "{arg}");
        assert_refused(output, &["argument 2 seems to hold a key or a password"]);
    }
}

#[test]
fn a_snapshot_takes_no_secret_from_the_databases() {
    let [ovs, sb, nb] = ["ovs/cmp-1.db", "sb.db", "nb.db"].map(|name| Server::copy_of(alpha(name)));
    let secret = json!(["map", [["psk", "hunter2"]]]);
    for (server, database, columns) in [
        (
            &ovs,
            "Open_vSwitch",
            ["Open_vSwitch.external_ids", "Open_vSwitch.other_config", "Interface.options"],
        ),
        (&sb, "OVN_Southbound", ["SB_Global.options", "Chassis.other_config", "Encap.options"]),
        (
            &nb,
            "OVN_Northbound",
            ["NB_Global.options", "NB_Global.external_ids", "Logical_Switch_Port.options"],
        ),
    ] {
        for (table, column) in columns.map(|name| name.split_once('.').unwrap()) {
            let add = json!({"op": "mutate", "table": table, "where": [], "mutations": [[column, "insert", secret]]});
            assert_ne!(server.transact(json!([database, add]))[0]["count"], 0, "{table}");
        }
    }
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("nb.toml"), "driver = 'nb_ovn_bgp_driver'").unwrap();
    for more in [format!("--sb {}", sb.remote()), format!("--config-file nb.toml --nb {}", nb.remote())] {
        let snapshot =
            stdout(run_in(dir.path(), &format!("snapshot --blank-host --ovs {} {more}", ovs.remote())), 0);
        assert!(snapshot.contains("system-id") && !snapshot.contains("hunter2"), "{more}");
    }
}
