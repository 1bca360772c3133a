//! `drain` and `undrain` on a controller, against real databases and a real northd.
//!
//! The tests do the ovn-controllers' part, so that they can withhold it. The guest has real ones, and packets.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::{Child, Command, Output};

use ovn_reconciler::ovsdb::read_file;
use reconcilers::db::Replica;
use reconcilers::drain::{self, Direction, Request};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::cloud::Cloud;
use testkit::fixtures::alpha;
use testkit::lb::{pairs, set};
use testkit::northd::Central;
use testkit::ovsdb::Server;
use testkit::wait::eventually;

use crate::node::PROGRAM;
use crate::{assert_refused, stdout};

const GATEWAYS: [&str; 3] = ["gw-1", "gw-2", "gw-3"];

struct Site {
    central: Central,
    /// The chassis whose ovn-controller runs.
    live: Vec<&'static str>,
    /// While this is false, they confirm `nb_cfg` and claim no port.
    claims: bool,
}

/// A command that is under way. It is killed when this is dropped.
struct Run {
    child: Child,
    dir: TempDir,
}

impl Run {
    fn start(args: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        let mut command = Command::new(PROGRAM);
        // A controller has no Open vSwitch.
        command.args(args.split_whitespace()).env("OVS_RUNDIR", dir.path());
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), dir }
    }

    fn progress(&self) -> String {
        fs::read_to_string(self.dir.path().join("err")).unwrap()
    }

    fn output(mut self) -> Output {
        let (status, read) =
            (self.child.wait().unwrap(), |name| fs::read(self.dir.path().join(name)).unwrap());
        Output { status, stdout: read("out"), stderr: read("err") }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Returns the rows of some tables, as of one moment.
fn select<const N: usize>(server: &Server, database: &str, tables: [&str; N]) -> [Vec<Value>; N] {
    let selects = tables.map(|table| json!({"op": "select", "table": table, "where": []}));
    let results = server.transact([json!(database)].into_iter().chain(selects).collect());
    std::array::from_fn(|at| results[at]["rows"].as_array().unwrap().clone())
}

fn row<'a>(rows: &'a [Value], uuid: &Value) -> Option<&'a Value> {
    rows.iter().find(|row| row["_uuid"] == *uuid)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn kinds(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|entry| text(&entry["kind"])).collect()
}

impl Site {
    fn new() -> Self {
        let site = Self { central: Central::serving(&Cloud::default()), live: GATEWAYS.into(), claims: true };
        GATEWAYS.iter().for_each(|name| site.register(name, "physnet1:br-ex"));
        site.central.nbctl(
            "ls-add public -- lsp-add public provnet -- lsp-set-type provnet localnet \
             -- lsp-set-options provnet network_name=physnet1",
        );
        site
    }

    fn register(&self, name: &str, mappings: &str) {
        let encap = json!({"type": "geneve", "ip": format!("198.19.0.{}", &name[3..]), "chassis_name": name});
        let chassis = json!({
            "name": name, "hostname": format!("host-{name}.example.org"), "encaps": ["named-uuid", "encap"],
            "other_config": ["map", [["ovn-bridge-mappings", mappings]]],
        });
        self.central.sb.transact(json!([
            "OVN_Southbound",
            {"op": "insert", "table": "Encap", "uuid-name": "encap", "row": encap},
            {"op": "insert", "table": "Chassis", "row": chassis},
            {"op": "insert", "table": "Chassis_Private", "row": {"name": name}},
        ]));
    }

    fn unregister(&self, name: &str) {
        let delete = |table| json!({"op": "delete", "table": table, "where": [["name", "==", name]]});
        self.central.sb.transact(json!(["OVN_Southbound", delete("Chassis"), delete("Chassis_Private")]));
    }

    /// Adds a router whose gateway port is `lrp-NAME`, with no chassis yet.
    fn add_bare_router(&self, name: &str) {
        self.central.nbctl(&format!(
            "lr-add neutron-{name} -- lrp-add neutron-{name} lrp-{name} fa:16:3e:00:00:01 203.0.113.2/24 \
             -- lsp-add public {name} -- lsp-set-type {name} router -- lsp-set-options {name} router-port=lrp-{name}"
        ));
    }

    /// Adds the group `neutron-NAME` with Neutron's priorities, and gives it to a port.
    fn add_group(&self, name: &str, keys: &str, port: &str, chassis: &[&str]) {
        self.central.nbctl(&format!(
            "-- --id=@group create HA_Chassis_Group name=neutron-{name} {keys} -- set {port} ha_chassis_group=@group"
        ));
        for (priority, chassis) in (1..).zip(chassis.iter().rev()) {
            self.central.nbctl(&format!("ha-chassis-group-add-chassis neutron-{name} {chassis} {priority}"));
        }
        self.step();
    }

    fn add_router(&self, name: &str, chassis: &[&str]) {
        self.add_bare_router(name);
        let keys = format!("external_ids:\"neutron:router_id\"={name}");
        self.add_group(name, &keys, &format!("Logical_Router_Port lrp-{name}"), chassis);
    }

    fn add_legacy_router(&self, name: &str, chassis: &[&str]) {
        self.add_bare_router(name);
        for (priority, chassis) in (1..).zip(chassis.iter().rev()) {
            self.central.nbctl(&format!("lrp-set-gateway-chassis lrp-{name} {chassis} {priority}"));
        }
        self.step();
    }

    fn add_external_port(&self, name: &str, router: Option<&str>, chassis: &[&str]) {
        self.central
            .nbctl(&format!("ls-add {name} -- lsp-add {name} {name} -- lsp-set-type {name} external"));
        let mut keys = format!("external_ids:\"neutron:network_id\"={name}");
        keys.extend(router.map(|router| format!(" external_ids:\"neutron:router_id\"={router}")));
        self.add_group(name, &keys, &format!("Logical_Switch_Port {name}"), chassis);
    }

    /// Does one round of the live ovn-controllers, and returns where each port of a group then is.
    fn step(&self) -> BTreeMap<String, String> {
        let tables = ["SB_Global", "Chassis", "Port_Binding", "HA_Chassis_Group", "HA_Chassis"];
        let [global, chassis, ports, groups, members] = select(&self.central.sb, "OVN_Southbound", tables);
        let update = |table, column, key: &Value, row| json!({"op": "update", "table": table, "where": [[column, "==", key]], "row": row});
        let confirm = |name: &&str| {
            update("Chassis_Private", "name", &json!(name), json!({"nb_cfg": global[0]["nb_cfg"]}))
        };
        let mut ops: Vec<_> =
            [json!("OVN_Southbound")].into_iter().chain(self.live.iter().map(confirm)).collect();
        let mut places = BTreeMap::new();
        for port in &ports {
            let Some(group) = row(&groups, &port["ha_chassis_group"]) else { continue };
            let ranked = set(&group["ha_chassis"]).into_iter().filter_map(|uuid| row(&members, &uuid));
            let registered = ranked.filter(|member| row(&chassis, &member["chassis"]).is_some());
            let best = registered.max_by_key(|member| member["priority"].as_i64()).filter(|_| self.claims);
            let claimer = best.unwrap_or(port)["chassis"].clone();
            places.extend(row(&chassis, &claimer).map(|it| (text(&port["logical_port"]), text(&it["name"]))));
            ops.push(update("Port_Binding", "_uuid", &port["_uuid"], json!({"chassis": claimer})));
        }
        self.central.sb.transact(ops.into());
        places
    }

    fn places(&self) -> Vec<String> {
        self.step().into_iter().map(|(port, chassis)| format!("{port} on {chassis}")).collect()
    }

    /// Describes each group by its priorities, and by the keys of ours on it or on its members.
    fn groups(&self) -> Vec<String> {
        let tables = ["HA_Chassis_Group", "Logical_Router_Port", "HA_Chassis", "Gateway_Chassis"];
        let [groups, ports, new, old] = select(&self.central.nb, "OVN_Northbound", tables);
        let mut lines = Vec::new();
        for (groups, column, members) in [(groups, "ha_chassis", new), (ports, "gateway_chassis", old)] {
            for group in groups.iter().filter(|group| !set(&group[column]).is_empty()) {
                let rows: Vec<_> =
                    set(&group[column]).iter().map(|uuid| row(&members, uuid).unwrap()).collect();
                let keys = rows.iter().chain([&group]).flat_map(|row| pairs(&row["external_ids"]));
                let ours = keys.filter_map(|(key, rank)| {
                    Some(format!("{}={rank}", key.strip_prefix("ovn-reconciler")?))
                });
                let priorities =
                    rows.iter().map(|it| format!("{}={}", text(&it["chassis_name"]), it["priority"]));
                let mut words: Vec<_> = priorities.chain(ours).collect();
                words.sort_by_key(|word| (word.starts_with(':'), word.clone()));
                words.dedup();
                lines.push(format!("{} {}", text(&group["name"]), words.join(" ")));
            }
        }
        lines.sort();
        lines
    }

    /// Returns all that a command could write, which includes `nb_cfg`.
    fn written(&self) -> (Vec<String>, Value) {
        let [global] = select(&self.central.nb, "OVN_Northbound", ["NB_Global"]);
        (self.groups(), global[0]["nb_cfg"].clone())
    }

    fn start(&self, args: &str) -> Run {
        Run::start(&format!("{args} --nb {} --sb {}", self.central.nb.remote(), self.central.sb.remote()))
    }

    fn await_progress(&self, run: &Run, words: &str) {
        eventually(words, || {
            self.step();
            run.progress().contains(words)
        });
    }

    fn finish(&self, mut run: Run) -> Output {
        eventually("the command ends", || {
            self.step();
            run.child.try_wait().unwrap().is_some()
        });
        run.output()
    }

    #[track_caller]
    fn json(&self, args: &str, status: i32) -> Value {
        serde_json::from_str(&stdout(self.finish(self.start(&format!("{args} --format json"))), status))
            .unwrap()
    }
}

#[test]
fn gateways_and_external_ports_move_in_one_transaction_and_come_back() {
    let site = Site::new();
    site.add_router("new", &GATEWAYS);
    site.add_router("other", &["gw-2", "gw-1", "gw-3"]);
    site.add_legacy_router("old", &["gw-1", "gw-3"]);
    site.add_external_port("linked", Some("new"), &GATEWAYS);
    site.add_external_port("lone", None, &["gw-1", "gw-3"]);
    let (before, places) = (site.written(), site.places());

    let plan = stdout(site.finish(site.start("drain host-gw-1 --dry-run")), 0);
    let expected = "router new: moves from gw-1 to gw-2\n  ~ priorities of neutron-new: gw-2=3 gw-3=2 gw-1=1, \
                    gw-1 drained at rank 1  (was: gw-1=3 gw-2=2 gw-3=1)\n";
    assert!(plan.contains(expected) && plan.ends_with("Chassis gw-1 would be safe to stop.\n"), "{plan}");
    assert_eq!(site.written(), before);

    let output = site.finish(site.start("drain gw-1 --format json"));
    let progress = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        progress.contains("Changed 5 groups\n") && progress.contains("OVN has moved 4 ports\n"),
        "{progress}"
    );
    let done: Value = serde_json::from_str(&stdout(output, 0)).unwrap();
    assert_eq!(json!([done["format"], done["complete"], done["on_node"]]), json!([1, true, false]));
    assert!(
        done["moved"]
            .as_array()
            .unwrap()
            .contains(&json!({"subject": "router old", "port": "lrp-old", "to": "gw-3"}))
    );
    let drained = site.written();
    let groups = [
        "lrp-old gw-1=1 gw-3=2 :drained:gw-1=1",
        "neutron-linked gw-1=1 gw-2=3 gw-3=2 :drained:gw-1=1",
        "neutron-lone gw-1=1 gw-3=2 :drained:gw-1=1",
        "neutron-new gw-1=1 gw-2=3 gw-3=2 :drained:gw-1=1",
        "neutron-other gw-1=1 gw-2=3 gw-3=2 :drained:gw-1=2",
    ];
    assert_eq!(drained.0, groups);
    assert!(site.places().iter().all(|place| !place.ends_with("gw-1")));

    assert_eq!(site.json("drain gw-1", 0)["actions"], json!([]));
    assert_eq!(site.json("undrain gw-1 --dry-run", 0)["actions"].as_array().unwrap().len(), 5);
    assert_eq!(site.written(), drained);

    site.add_router("late", &["gw-1", "gw-2"]);
    assert_eq!(
        site.json("drain gw-1", 0)["moved"],
        json!([{"subject": "router late", "port": "lrp-late", "to": "gw-2"}])
    );
    assert_eq!(site.json("undrain gw-1", 0)["moved"].as_array().unwrap().len(), 5);
    site.central.nbctl("lr-del neutron-late");
    site.central.nbctl("ha-chassis-group-del neutron-late");
    assert_eq!((site.groups(), site.places()), (before.0, places));
    assert_eq!(site.json("undrain gw-1", 0)["actions"], json!([]));
}

#[test]
fn the_rank_outlasts_the_member_and_a_controller_restores_it_from_octavias_configuration() {
    let site = Site::new();
    site.add_router("new", &["gw-1", "gw-2"]);
    site.add_legacy_router("old", &["gw-1", "gw-2"]);
    let before = site.groups();
    site.json("drain gw-1", 0);
    site.unregister("gw-1");
    site.central.nbctl(
        "ha-chassis-group-remove-chassis neutron-new gw-1 -- lrp-del-gateway-chassis lrp-old gw-1 \
         -- clear Logical_Router_Port lrp-old external_ids",
    );
    assert_eq!(kinds(&site.json("undrain gw-1 --timeout 0", 1)["unfinished"]), ["chassis_unfit"]);

    let (dir, Central { nb, sb, .. }) = (TempDir::new().unwrap(), &site.central);
    let config = dir.path().join("octavia.conf");
    let login = "[service_auth]\nauth_type = none\nendpoint_override = http://octavia.invalid\n\
                 [neutron]\nendpoint_override = http://neutron.invalid";
    let ovn = format!("[ovn]\novn_nb_connection = {}\novn_sb_connection = {}", nb.remote(), sb.remote());
    fs::write(&config, format!("{login}\n{ovn}\n")).unwrap();
    let undrain = Run::start(&format!("undrain gw-1 --octavia-config {}", config.display()));
    site.await_progress(&undrain, "gw-1 is not registered");
    site.register("gw-1", "physnet1:br-ex");
    site.await_progress(&undrain, "does not have the chassis as a member");
    site.central
        .nbctl("ha-chassis-group-add-chassis neutron-new gw-1 0 -- lrp-set-gateway-chassis lrp-old gw-1 1");
    assert!(stdout(site.finish(undrain), 0).ends_with("Chassis gw-1 is back in service.\n"));
    assert_eq!(site.groups(), before);
    assert_eq!(site.places(), ["cr-lrp-new on gw-1", "cr-lrp-old on gw-1"]);
}

#[test]
fn what_cannot_move_stays_and_is_named() {
    let mut site = Site::new();
    site.register("gw-4", "physnet2:br-two");
    site.live = vec!["gw-1", "gw-3", "gw-4"];
    site.add_router("alone", &["gw-1"]);
    site.add_router("stuck", &["gw-1", "gw-2", "gw-4", "gw-5"]);
    site.add_router("free", &["gw-1", "gw-2", "gw-4", "gw-3"]);
    site.central.nbctl(
        "lr-add neutron-pinned -- set Logical_Router neutron-pinned options:chassis=gw-1 \
         external_ids:\"neutron:router_name\"=\"a\\u001b[2Jb\" -- lsp-add public vm",
    );
    let [chassis] = select(&site.central.sb, "OVN_Southbound", ["Chassis"]);
    let claim = json!({"chassis": chassis.iter().find(|row| row["name"] == "gw-1").unwrap()["_uuid"]});
    let update = json!({"op": "update", "table": "Port_Binding", "where": [["logical_port", "==", "vm"]], "row": claim});
    site.central.sb.transact(json!(["OVN_Southbound", update]));
    let before = site.groups();

    let said = stdout(site.finish(site.start("drain gw-1 --timeout 12")), 1);
    for line in [
        "router alone has no standby: no other chassis is in its group",
        "router stuck has no standby: gw-2 does not answer (check its ovn-controller), gw-4 has no bridge for \
         physnet1 (check its ovn-bridge-mappings), gw-5 is not registered",
        "router pinned (a\\u{1b}[2Jb) is pinned",
        "VM port vm is here",
        "router free: port lrp-free is on gw-3",
        "Chassis gw-1 is not safe to stop.",
    ] {
        assert!(said.contains(line), "{line}\n{said}");
    }
    let free =
        "neutron-free gw-1=1 gw-2=3 gw-3=4 gw-4=2 :drained:gw-1=1 :passed-over:gw-2=2 :passed-over:gw-4=3";
    assert_eq!(site.groups(), [&before[0], free, &before[2]]);
    let mut staying = kinds(&site.json("drain gw-1 --dry-run", 1)["staying"]);
    staying.sort();
    assert_eq!(staying, ["no_standby", "no_standby", "pinned_router", "vm"]);
    site.json("undrain gw-1", 0);
    assert_eq!(site.groups(), before);
}

#[test]
fn of_two_drains_at_once_exactly_one_succeeds() {
    let mut site = Site::new();
    site.add_router("a", &["gw-1", "gw-2"]);
    site.add_legacy_router("b", &["gw-2", "gw-1"]);
    let before = site.groups();
    // Both wait for their standby, and go on when it answers.
    site.live.clear();
    let runs = ["drain gw-1", "drain gw-2"].map(|args| site.start(args));
    runs.iter().for_each(|run| site.await_progress(run, "an ovn-controller has not answered"));
    site.live = GATEWAYS.into();
    let statuses = runs.map(|run| site.finish(run).status.code().unwrap());
    assert!(statuses == [0, 1] || statuses == [1, 0], "{statuses:?}");
    let (drained, left) = if statuses[0] == 0 { ("gw-1", "gw-2") } else { ("gw-2", "gw-1") };
    assert_eq!(site.places(), ["a", "b"].map(|router| format!("cr-lrp-{router} on {left}")));
    site.json(&format!("undrain {drained}"), 0);
    assert_eq!(site.groups(), before);
}

#[test]
fn the_server_refuses_the_second_of_two_drains_that_were_planned_from_the_same_rows() {
    for add in [Site::add_router, Site::add_legacy_router] {
        let site = Site::new();
        add(&site, "a", &["gw-1", "gw-2"]);
        let Central { nb, sb, .. } = &site.central;
        let cloud = drain::Cloud::new(
            read_file(nb.file(), drain::Northbound::LAYOUT).unwrap().view().rows,
            read_file(sb.file(), drain::Southbound::LAYOUT).unwrap().view().rows,
        );
        // The standby's drain changes no priority, so only its record can stop the other.
        let answers = ["gw-2", "gw-1"].map(|chassis| {
            let (direction, chassis) = (Direction::Drain, chassis.into());
            let plan = cloud.decide(&Request { direction, chassis, live_since: 0, plugged: [].into() }).plan;
            let ops = cloud.transaction(&plan).into_iter().map(|op| op.to_json(&|_, _| json!(["map", []])));
            let transaction: Value = [json!("OVN_Northbound")].into_iter().chain(ops).collect();
            nb.client("transact", &[&transaction.to_string()])
        });
        assert!(!answers[0].contains("error") && answers[1].contains("timed out"), "{answers:?}");
        assert!(site.groups()[0].ends_with(" gw-1=2 gw-2=1 :drained:gw-2=2"), "{:?}", site.groups());
    }
}

#[test]
fn a_run_that_is_killed_or_times_out_is_finished_by_the_next() {
    let mut site = Site::new();
    site.add_router("a", &["gw-1", "gw-2"]);
    for (command, from, to) in [("drain", "gw-1", "gw-2"), ("undrain", "gw-2", "gw-1")] {
        site.claims = false;
        let killed = site.start(&format!("{command} gw-1"));
        site.await_progress(&killed, &format!("Waiting: port lrp-a of router a is still on {from}"));
        drop(killed);
        let late = site.json(&format!("{command} gw-1 --timeout 1"), 1);
        assert_eq!((kinds(&late["unfinished"]), &late["actions"]), (vec!["not_moved".into()], &json!([])));

        let last = site.start(&format!("{command} gw-1"));
        site.await_progress(&last, "still on");
        site.claims = true;
        assert!(stdout(site.finish(last), 0).contains(&format!("port lrp-a is on {to}")));
    }
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let site = Site::new();
    site.add_router("a", &["gw-1", "gw-2"]);
    let (before, Central { nb, sb, .. }) = (site.written(), &site.central);
    let refused = |args: &str, words: &[&str]| assert_refused(site.finish(Run::start(args)), words);
    let both = format!("--nb {} --sb {}", nb.remote(), sb.remote());
    refused(&format!("drain gw-7 {both}"), &["no chassis", "gw-7", "gw-1, gw-2"]);
    refused(&format!("drain {both}"), &["Open vSwitch", "name the chassis"]);
    refused(&format!("drain gw-1 --sb {}", sb.remote()), &["give --nb", "ovn_nb_connection"]);
    refused(&format!("undrain gw-1 --nb {0} --sb {0}", nb.remote()), &["Southbound", "holds OVN_Northbound"]);

    let files = format!("--nb {} --sb {}", alpha("nb.db").display(), alpha("sb.db").display());
    refused(&format!("drain gw-1 {files}"), &["add --dry-run"]);
    let own = format!("drain --dry-run {files} --ovs {}", alpha("ovs/cmp-1.db").display());
    assert!(stdout(Run::start(&own).output(), 1).ends_with("Chassis cmp-1 would not be safe to stop.\n"));

    let backup = Server::copy_of(nb.file());
    backup.control(&["ovsdb-server/set-active-ovsdb-server", &nb.remote()]);
    backup.control(&["ovsdb-server/connect-active-ovsdb-server"]);
    eventually("the backup follows", || {
        backup.control(&["ovsdb-server/sync-status"]).contains("replicating")
    });
    let read_only = format!("drain gw-1 --nb {} --sb {}", backup.remote(), sb.remote());
    refused(&read_only, &["needs write access to the Northbound database", &backup.remote()]);
    assert_eq!(site.written(), before);
}
