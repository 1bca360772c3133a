//! The daemon while its dependencies work.

use std::os::unix::net::UnixDatagram;

use serde_json::json;

use crate::site::{Site, eventually};
use crate::world::World;

#[test]
fn a_real_database_ends_as_the_model_does_after_each_request() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    let site = Site::new(world);
    let _daemon = site.daemon();
    site.await_status(service.lb, "ACTIVE ONLINE");
    let requests: [&dyn Fn(&mut World); 6] = [
        &|world| {
            world.additional_vip(service.lb, "fd00:1::50");
            world.member(service.pool, "fd00:1::11");
            world.monitor(service.pool);
        },
        &|world| {
            world.floating_ip("203.0.113.11", "10.0.1.11");
            world.floating_ip("203.0.113.50", "10.0.1.50");
            let pool = world.pool(service.lb, "UDP");
            world.listener(service.lb, "UDP", 53, Some(pool));
            world.member(pool, "10.0.3.11");
        },
        &|world| {
            let monitor = world.find("healthmonitors", "parent", service.pool).unwrap();
            world.update(monitor, json!({"delay": 9}));
        },
        &|world| world.delete(service.members[0]),
        &|world| world.delete(service.listener),
        &|world| world.delete(service.lb),
    ];
    for request in requests {
        let mut model = {
            let mut services = site.services();
            let mut model = services.observed();
            request(&mut model);
            request(&mut services.world);
            services.write_databases();
            model
        };
        model.settle();
        eventually("the same facts", || site.observed().facts() == model.facts());
    }
    let services = site.services();
    assert_eq!((services.world.status(service.lb), services.world.port_names()), ("gone".into(), vec![]));
    let refreshes = services.requests.iter().filter(|r| r.method == "PUT" && r.path.contains("floatingips"));
    assert_eq!(Vec::from_iter(refreshes.map(|r| &r.body)), [&json!({"floatingip": {"description": "mine"}})]);
    let made = &services
        .requests
        .iter()
        .find(|r| r.method == "POST" && r.path.ends_with("ports"))
        .unwrap()
        .body["port"];
    assert_eq!((&made["port_security_enabled"], &made["project_id"]), (&json!(false), &json!("tenant")));
}

#[test]
fn a_restart_writes_nothing() {
    let site = Site::new(World::monitoring().0);
    let before = std::fs::read(site.services().nb.file()).unwrap();
    let state = site.leader().state();
    assert_eq!((state.balancers, state.changes, state.pending.len()), (1, 0, 0));
    assert_eq!(std::fs::read(site.services().nb.file()).unwrap(), before);
}

#[test]
fn a_failing_member_is_reported_without_a_provisioning_status() {
    let (world, service, _) = World::monitoring();
    let site = Site::new(world);
    let _daemon = site.leader();
    site.change(|world| world.probe("10.0.1.11", "offline"));
    site.await_status(service.lb, "ACTIVE DEGRADED");
    let degraded = |id| json!([{"id": id, "operating_status": "DEGRADED"}]);
    let expected = json!({
        "members": [{"id": service.members[0], "operating_status": "ERROR"}],
        "pools": degraded(service.pool), "listeners": degraded(service.listener), "loadbalancers": degraded(service.lb),
    });
    assert_eq!(site.services().reports, [expected]);
}

#[test]
fn a_standby_does_nothing_until_the_leader_goes() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    let (leader, standby) = (site.leader(), site.daemon());
    eventually("connected", || {
        standby.state().sources.iter().filter(|source| source.problem.is_none()).count() == 2
    });
    site.change(|world| world.delete(service.members[0]));
    site.await_status(service.members[0], "gone");
    assert_eq!((standby.state().leader, site.services().count("POST", "tokens")), (false, 2));

    drop(leader);
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    assert!(standby.state().leader);
}

#[test]
fn a_nudge_finds_a_request_long_before_the_next_poll() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.configure("poll_interval = 9999");
    drop(UnixDatagram::bind(site.path("ovn-reconciler.sock")).unwrap());
    let _daemon = site.leader();
    site.change(|world| world.enable(service.lb, false));
    UnixDatagram::unbound().unwrap().send_to(b"", site.path("ovn-reconciler.sock")).unwrap();
    site.await_status(service.lb, "ACTIVE OFFLINE");
}

#[test]
fn balancers_that_start_to_probe_one_subnet_together_share_one_port() {
    let mut world = World::example();
    let services = Vec::from_iter((50..58).map(|host| world.service(&format!("10.0.1.{host}"))));
    services.iter().for_each(|service| assert!(!world.monitor(service.pool).is_nil()));
    let site = Site::new(world);
    let _daemon = site.daemon();
    services.iter().for_each(|service| site.await_status(service.lb, "ACTIVE ONLINE"));
    assert_eq!(site.services().count("POST", "ports"), 1);
    site.change(|world| services.iter().for_each(|service| world.delete(service.lb)));
    services.iter().for_each(|service| site.await_status(service.lb, "gone"));
    assert!(site.observed().port_names().is_empty());
}

#[test]
fn stray_rows_go_after_two_audits_and_a_limited_number_in_each() {
    let (mut world, service) = World::serving();
    for _ in 0..30 {
        let row = json!({"name": world.fresh_id(), "external_ids": ["map", [["neutron:vip", "10.0.1.9"]]]});
        world.insert("Load_Balancer", row);
    }
    let site = Site::new(world);
    let daemon = site.leader();
    let mut left = vec![site.observed().rows("Load_Balancer").count()];
    for audits in [2, 3] {
        eventually("the leader hears", || crate::commands::ring(&site));
        eventually("an audit", || daemon.state().audits == audits && daemon.state().running == 0);
        left.push(site.observed().rows("Load_Balancer").count());
    }
    assert_eq!(left, [31, 6, 1]);
    assert_eq!(site.observed().rows_of(service.lb).len(), 1);
}
