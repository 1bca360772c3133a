//! The commands and the daemon when Octavia or the northbound database is old, partial or another cloud's.

use reconcilers::db::Uuid;
use serde_json::{Value, json};
use testkit::http::Reply;
use testkit::lb::World;
use testkit::wait::eventually;

use crate::commands::{document, ring};
use crate::site::Site;

/// Returns a world in which Octavia knows one load balancer, less one member, and has forgotten three. It
/// also returns the ids of all four.
fn restored() -> (World, Vec<Uuid>) {
    let (mut world, known) = World::serving();
    let backup = world.clone();
    world.member(known.pool, "10.0.2.11");
    let mut ids = vec![known.lb];
    for host in 60..63 {
        let service = world.service(&format!("10.0.1.{host}"));
        world.monitor(service.pool);
        ids.push(service.lb);
    }
    world.settle();
    world.restore_octavia(&backup);
    (world, ids)
}

fn names_all(text: &str, ids: &[Uuid]) -> bool {
    ids.iter().all(|id| text.contains(&id.to_string()))
}

fn problems(site: &Site) -> Vec<String> {
    let mut findings = document(site.command(&["check", "--format", "json"], 1));
    let findings = findings["checks"].take();
    let problems = findings.as_array().unwrap().iter().filter(|finding| finding["verdict"] == "problem");
    problems.map(|finding| finding["text"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn what_octavia_has_forgotten_is_named_by_each_command_and_removed_only_by_prune() {
    let (world, ids) = restored();
    let site = Site::new(world);
    let before = site.observed().facts();
    assert!(names_all(&site.command(&["apply"], 1).0, &ids));
    assert!(names_all(&site.command(&["plan", "--check"], 1).0, &ids));
    let problems = problems(&site);
    assert!(problems.len() == 4 && names_all(&problems.concat(), &ids), "{problems:#?}");

    let shown = site.command(&["plan", "--prune"], 0).0;
    assert!(shown.ends_with("Plan: 0 to add, 1 to change, 7 to remove.\n"), "{shown}");
    assert_eq!(site.command(&["apply", "--prune", "--dry-run"], 0).0, shown);
    site.command(&["snapshot", "--output", "old.json"], 0);
    assert_eq!(site.bare(&["plan", "--prune", "--from", "old.json"], 0).0, shown);
    assert!(
        site.command(&["apply", "--prune", "--from", "old.json"], 2).1.contains("only from live sources")
    );
    assert_eq!(site.observed().facts(), before);

    assert_eq!(site.command(&["apply", "--prune"], 0).0, "Applied 8 changes. Nothing is left to do.\n");
    assert_eq!(site.observed().facts(), World::serving().0.facts());
    site.command(&["check"], 0);
}

#[test]
fn the_daemon_keeps_and_names_them_through_its_audits_and_forgets_them_once_they_are_pruned() {
    let (world, ids) = restored();
    let site = Site::new(world);
    let before = site.observed().facts();
    let _daemon = site.process();
    let status = || -> Value {
        let output = site.program(&["status", "--format", "json", "--state-dir", "state"]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    };
    let unknown = || status()["load_balancers"]["unknown"].as_object().map(|all| all.len());
    eventually("all four are named", || unknown() == Some(4));
    for _ in 0..2 {
        let passes = status()["load_balancers"]["passes"].as_u64().unwrap();
        eventually("the leader hears", || ring(&site));
        eventually("an audit", || status()["load_balancers"]["passes"].as_u64().unwrap() >= passes + 4);
    }
    assert!(names_all(&site.command(&["status", "--state-dir", "state"], 0).0, &ids));
    assert_eq!(site.observed().facts(), before);

    site.command(&["apply", "--prune"], 0);
    assert_eq!(site.observed().facts(), World::serving().0.facts());
    eventually("none is named", || unknown() == Some(0));
}

#[test]
fn a_404_that_is_not_octavias_own_lets_nothing_be_pruned() {
    let (world, ids) = restored();
    let site = Site::new(world);
    let bodies: [fn(&str, &str) -> Value; 5] = [
        |_, id| json!({"error": {"message": format!("Load Balancer {id} not found.")}}),
        |_, _| json!({"faultstring": "Not Found"}),
        |path, _| json!({"faultstring": format!("No route for {path}")}),
        |_, _| json!({"code": 404, "title": "Not Found", "description": null}),
        |_, _| json!({"NeutronError": {"type": "HTTPNotFound", "message": "The resource could not be found."}}),
    ];
    for body in bodies {
        site.services().fault = Some(Box::new(move |request, reply| {
            let id = request.path.rsplit('/').next()?;
            (reply.status == 404).then(|| Reply::new(404, body(&request.path, id)))
        }));
        let plan = document(site.command(&["plan", "--prune", "--format", "json"], 0));
        assert!(plan["actions"].as_array().unwrap().iter().all(|action| action["action"] != "remove"));
        assert!(names_all(&plan["waiting"].to_string(), &ids[1..]));
    }
}

#[test]
fn another_clouds_northbound_database_gets_no_row_and_causes_no_report_and_check_says_why() {
    let (mut world, serving, _) = World::monitoring();
    let new = world.service("10.0.1.60");
    world.restore_northbound(&World::another_cloud());
    let site = Site::new(world);
    let before = site.observed().facts();
    let daemon = site.leader();
    [serving.lb, new.lb].into_iter().for_each(|lb| daemon.await_reason(lb, "lacks its network"));
    assert_eq!(site.observed().facts(), before);
    let problems = problems(&site);
    assert!(problems[0].contains("has none of Neutron's 4 networks"), "{problems:#?}");
    assert!(names_all(&problems.concat(), &[serving.lb, new.lb]));
}

#[test]
fn a_network_that_is_deleted_is_not_waited_for_and_one_with_a_switch_for_its_segment_is_found() {
    let (mut world, service) = World::serving();
    world.segmented_vlan("split", "10.0.7.0/24");
    let outside = world.member(service.pool, "10.0.7.11");
    let doomed = world.member(service.pool, "10.0.3.11");
    world.settle();
    let site = Site::new(world);
    let _daemon = site.leader();
    site.command(&["check"], 0);
    site.change(|world| {
        // Its ports go first.
        ["10.0.3.1", "10.0.3.11", "10.0.3.12"]
            .into_iter()
            .for_each(|it| world.delete_port(world.port_at(it).unwrap()));
        world.delete_network("far");
        world.update(doomed, json!({}));
    });
    site.await_status(doomed, "ERROR ERROR");
    assert_eq!(site.status(outside), "ACTIVE NO_MONITOR");
}

#[test]
fn a_member_that_never_passes_its_first_probes_ends_in_error_with_no_further_event() {
    let (mut world, service, monitor) = World::monitoring();
    let global = world.rows("NB_Global").next().unwrap().0;
    world.at(global)["options"] = json!(["map", [["northd_internal_version", "26.09.0-21.10.0-81.12"]]]);
    world.at(monitor)["delay"] = json!(3000);
    world.at(service.lb)["updated_at"] =
        json!(humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string());
    world.probe("10.0.1.11", "offline");
    let site = Site::new(world);
    let _daemon = site.daemon();
    site.await_status(service.members[0], "ACTIVE OFFLINE");
    assert_eq!(site.status(service.lb), "ACTIVE ONLINE");
    site.change(|world| world.at(service.lb)["updated_at"] = json!("2020-01-01T00:00:00"));
    site.await_status(service.members[0], "ACTIVE ERROR");
}
