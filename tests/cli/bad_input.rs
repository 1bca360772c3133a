//! Bad input ends with status 2 and a message that names the cause and the way out.

use std::fs;

use testkit::fixtures::alpha;
use testkit::ovsdb::Server;

use crate::{assert_refused, run_in, stdout};

const FILES: &str = "--sb sb.db --ovs ovs/cmp-1.db";

#[track_caller]
fn refused(args: &str, words: &[&str]) {
    assert_refused(run_in(&alpha(""), args), words);
}

#[test]
fn an_unknown_option_value_lists_the_known_ones() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.conf"), "[DEFAULT]\ndriver = ovn\n").unwrap();
    assert_refused(
        run_in(dir.path(), "plan --config-file a.conf"),
        &["a.conf", "driver", "nb_ovn_bgp_driver"],
    );
    refused("desired --format yaml", &["yaml", "prefixes"]);
}

#[test]
fn a_missing_file_is_named() {
    for flag in ["--config-file", "--config-dir", "--from"] {
        refused(&format!("desired {FILES} {flag} absent"), &["absent"]);
    }
    refused("desired --sb absent.db --ovs ovs/cmp-1.db", &["--sb", "absent.db", "No such file"]);
}

#[test]
fn a_file_of_the_wrong_kind_is_told_from_the_right_one() {
    refused("desired --sb nb.db --ovs ovs/cmp-1.db", &["--sb", "holds OVN_Northbound, not OVN_Southbound"]);
    refused("desired --sb sb.db --ovs sb.db", &["--ovs", "not Open_vSwitch"]);
    refused("desired --sb README.md --ovs ovs/cmp-1.db", &["README.md", "ovsdb-client backup"]);
    refused("desired --nb nb.db --ovs ovs/cmp-1.db", &["--sb", "driver = nb_ovn_bgp_driver"]);
    refused("plan --from sb.db", &["sb.db", "ovn-reconciler snapshot"]);
}

#[test]
fn a_database_without_its_global_row_is_not_taken_for_an_empty_cloud() {
    let server = Server::empty("/usr/share/ovn/ovn-sb.ovsschema");
    for place in [server.remote(), server.file().display().to_string()] {
        refused(
            &format!("plan --blank-host --ovs ovs/cmp-1.db --sb {place}"),
            &["no SB_Global row", "restore"],
        );
    }
}

#[test]
fn an_unreachable_server_is_named() {
    let gone = Server::unstarted().remote();
    refused(&format!("plan --blank-host --ovs ovs/cmp-1.db --sb {gone}"), &[&gone, "is running"]);
    refused(&format!("plan --sb sb.db --ovs {gone}"), &[&gone, "Open vSwitch"]);
}

#[test]
fn a_node_without_a_chassis_name_is_told_how_to_get_one() {
    let ovs = Server::copy_of(alpha("ovs/cmp-1.db"));
    let forget = serde_json::json!({"op": "update", "table": "Open_vSwitch", "where": [], "row": {"external_ids": ["map", []]}});
    ovs.transact(serde_json::json!(["Open_vSwitch", forget]));
    refused(&format!("desired --sb sb.db --ovs {}", ovs.file().display()), &["external_ids:system-id=NAME"]);
}

#[test]
fn a_snapshot_that_is_cut_short_emptied_or_too_new_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let whole = stdout(run_in(&alpha(""), &format!("snapshot --blank-host {FILES}")), 0);
    let mut emptied: serde_json::Value = serde_json::from_str(&whole).unwrap();
    emptied["node"]["databases"]["OVN_Southbound"]["tables"] = serde_json::json!({});
    for (text, word) in [
        (whole[..whole.len() / 2].to_owned(), "damaged"),
        (emptied.to_string(), "SB_Global"),
        (whole.replacen("\"format\": 1", "\"format\": 2", 1), "upgrade"),
    ] {
        fs::write(dir.path().join("s.json"), text).unwrap();
        assert_refused(run_in(dir.path(), "plan --from s.json"), &[word]);
    }
}
