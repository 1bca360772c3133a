//! `plan`, `apply`, `desired` and `snapshot` with `--octavia-config`.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ovn_reconciler::ovsdb::LockSignal;
use reconcilers::db::Replica;
use reconcilers::lb::Northbound;
use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::http::Reply;
use testkit::lb::World;
use testkit::ovsdb::Server;

use crate::site::Site;

/// Asks the leader for an audit, as `apply` does.
pub fn ring(site: &Site) -> bool {
    let options = ovn_reconciler::ovsdb::Options::new(site.services().nb.remote().parse().unwrap());
    let signal = LockSignal { options, layout: Northbound::LAYOUT, name: "ovn_reconciler_octavia_audit" };
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(signal.send())
        .unwrap()
}

pub fn document((stdout, _): (String, String)) -> Value {
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn one_apply_rebuilds_lost_rows_with_one_request_for_each_pool() {
    let mut world = World::example();
    for host in 20..40 {
        let service = world.service(&format!("10.0.1.{host}"));
        world.monitor(service.pool);
        world.settle();
    }
    let right = world.facts();
    world.table("Load_Balancer").clear();
    world.collect_garbage();
    let site = Site::new(world);
    site.services().page_size = 1000;

    let (stdout, stderr) = site.command(&["apply"], 0);
    assert_eq!(stdout, "Applied 100 changes. Nothing is left to do.\n");
    assert!(stderr.contains("20 of 20 load balancers checked, 100 changes made."), "{stderr}");
    assert_eq!(site.observed().facts(), right);
    // Once to write, and once to read back.
    let counts = ["members", "loadbalancers/", "neutron"].map(|path| site.services().count("GET", path));
    assert_eq!(counts, [2 * 20, 0, 2 * 2]);
    assert_eq!(site.command(&["plan", "--check"], 0).0, "No changes.\n");
}

#[test]
fn apply_has_a_running_leader_do_the_work() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    let leader = site.leader();
    // Only an audit can find this.
    site.change(|world| world.report(service.pool, &json!({"operating_status": "ERROR"})));
    let (stdout, stderr) = site.command(&["apply"], 0);
    assert!(stdout.starts_with("Applied 0 changes.") && stderr.contains("Another process leads"));
    leader.await_audits(0);
    assert_eq!((site.status(service.pool), leader.state().changes), ("ACTIVE ONLINE".into(), 1));
}

#[test]
fn explain_says_that_a_prefix_names_no_load_balancer() {
    let (_, stderr) = Site::new(World::serving().0).command(&["explain", "10.0.1.0/24"], 2);
    assert!(stderr.contains("not found by a prefix such as 10.0.1.0/24"), "{stderr}");
}

#[test]
fn apply_writes_nothing_beside_the_replaced_providers_agent() {
    let site = Site::new(World::serving().0);
    let mut agent = UnixStream::connect(site.services().nb.socket()).unwrap();
    write!(agent, "{}", json!({"id": 1, "method": "lock", "params": ["neutron_ovn_octavia_event_lock"]}))
        .unwrap();
    agent.read_exact(&mut [0]).unwrap();
    site.destroy_rows();
    assert!(site.command(&["apply"], 2).1.contains("if it is ovn-octavia-provider's agent, stop it"));
    assert_eq!(site.observed().rows("Load_Balancer").count(), 0);
}

#[test]
fn apply_says_what_is_left_and_why() {
    let (mut world, service) = World::serving();
    world.update(service.lb, json!({}));
    let site = Site::new(world);
    std::fs::remove_file(site.path("status.sock")).unwrap();
    let (stdout, stderr) = site.command(&["apply"], 1);
    assert!(stdout.contains(&format!("~ status of loadbalancer {}: ACTIVE", service.lb)), "{stdout}");
    assert!(stderr.contains("check that octavia-driver-agent runs"), "{stderr}");
}

#[test]
fn commands_fail_when_octavia_cannot_be_read() {
    let site = Site::new(World::serving().0);
    site.services().fault =
        Some(Box::new(|request, _| request.path.contains("lbaas").then(|| Reply::new(503, ""))));
    for command in ["plan", "apply", "desired", "snapshot"] {
        let (stdout, stderr) = site.command(&[command], 2);
        assert!(stdout.is_empty() && stderr.contains("lbaas/loadbalancers: HTTP 503"), "{stderr}");
    }
}

#[test]
fn a_snapshot_gives_the_same_plan_without_any_server_and_holds_no_secret() {
    let (mut world, service, _) = World::monitoring();
    world.probe("10.0.1.11", "offline");
    world.delete(service.members[1]);
    let site = Site::new(world);
    let commands =
        [&["plan"][..], &["plan", "--format", "json"], &["desired"], &["desired", "--format", "json"]];
    let live = commands.map(|args| site.command(args, 0).0);
    let snapshot = site.command(&["snapshot"], 0).0;
    assert!(!snapshot.contains("token-") && site.services().reports.is_empty());
    std::fs::write(site.path("snapshot.json"), snapshot).unwrap();
    site.services().nb.kill();

    let asked = site.services().requests.len();
    assert_eq!(commands.map(|args| site.bare(&[args, &["--from", "snapshot.json"]].concat(), 0).0), live);
    assert!(
        live[0].contains("set vips:10.0.1.50:80=10.0.1.11:8080 (was")
            && live[2].contains("health check of 10.0.1.50:80")
    );
    site.bare(&["plan", "--check", "--from", "snapshot.json"], 1);
    assert!(site.command(&["apply", "--from", "snapshot.json"], 2).1.contains("only from live sources"));
    assert_eq!(site.services().requests.len(), asked);
}

#[test]
fn a_database_file_can_be_planned_against_and_not_applied_to() {
    let site = Site::new(World::serving().0);
    site.back_up("nb.db");
    site.destroy_rows();
    site.command(&["plan", "--check"], 1);
    site.command(&["plan", "--check", "--nb", "nb.db"], 0);
    assert!(site.command(&["apply", "--nb", "nb.db"], 2).1.contains("only from live sources"));
    let other = site.services().sb.remote();
    assert!(site.command(&["plan", "--nb", &other], 2).1.contains("holds OVN_Southbound"));
}

#[test]
fn a_node_and_its_load_balancers_share_one_plan_and_one_snapshot() {
    let (mut world, service) = World::serving();
    world.enable(service.lb, false);
    let site = Site::new(world);
    let (sb, ovs) = (Server::copy_of(alpha("sb.db")), alpha("ovs/cmp-1.db"));
    let agent = format!("[DEFAULT]\ndriver = ovn_bgp_driver\n[ovn]\novn_sb_connection = {}", sb.remote());
    std::fs::write(site.path("agent.conf"), agent).unwrap();
    let node = ["--config-file", "agent.conf", "--ovs", ovs.to_str().unwrap(), "--blank-host"];
    let plan = ["plan", "--format", "json"];

    let texts =
        |plan: &Value| Vec::from_iter(plan["actions"].as_array().unwrap().iter().map(|a| a["text"].clone()));
    let apart =
        [site.bare(&[&plan[..], &node].concat(), 0), site.command(&plan, 0)].map(|out| texts(&document(out)));
    let both = document(site.command(&[&plan[..], &node].concat(), 0));
    assert!(apart.iter().all(|actions| !actions.is_empty()));
    assert_eq!((texts(&both), &both["format"]), (apart.concat(), &json!(1)));

    site.command(&[&["snapshot", "--output", "both.json"][..], &node].concat(), 0);
    assert_eq!(document(site.bare(&[&plan[..], &["--from", "both.json"]].concat(), 0)), both);
}

#[test]
fn status_finds_the_daemon_that_the_driver_agent_runs() {
    let site = Site::new(World::serving().0);
    let socket = site.path("ovn-reconciler/status.sock");
    assert!(site.command(&["status"], 2).1.contains(&format!("or {};", socket.display())));
    let args = ["run", "--octavia-config", "octavia.conf", "--state-dir", "ovn-reconciler"];
    let _daemon = testkit::process::Process::start(&mut site.program(&args));
    testkit::wait::eventually("its answer", || {
        let output = site.program(&["status", "--octavia-config", "octavia.conf"]).output().unwrap();
        output.stdout.starts_with(b"Ready: leading for 1 load balancer\n")
    });
}
