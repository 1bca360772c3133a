//! The daemon while its dependencies work.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::{Value, json};
use testkit::lb::World;
use testkit::wait::eventually;

use crate::site::Site;

#[test]
fn a_real_database_ends_as_the_model_does_after_each_request() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    world.at(service.lb)["provider"] = json!("ovn-reconciler");
    let site = Site::new(world);
    let _daemon = site.daemon();
    site.await_status(service.lb, "ACTIVE ONLINE");
    let requests: [&dyn Fn(&mut World); 8] = [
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
        &|world| {
            world.update(service.listener, json!({"allowed_cidrs": ["10.0.2.0/24"]}));
            world.update(service.members[0], json!({"weight": 3, "monitor_port": 9000}));
            let pool = world.pool(service.lb, "TCP");
            world.update(pool, json!({"lb_algorithm": "SOURCE_IP"}));
            world.listener(service.lb, "TCP", 443, Some(pool));
            let member = world.member(pool, "10.0.2.11");
            world.update(member, json!({"subnet_id": null}));
        },
        &|world| world.update(service.listener, json!({"allowed_cidrs": ["10.0.3.0/24", "fd00:1::/64"]})),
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
        // No OVN runs here, so the probes that have passed in the model are copied.
        site.change(|world| {
            let is_new = |(_, row): &(_, &Value)| world.rows("Service_Monitor").all(|(_, old)| old != *row);
            let new = Vec::from_iter(model.rows("Service_Monitor").filter(is_new));
            new.into_iter().for_each(|(_, row)| _ = world.insert("Service_Monitor", row.clone()));
        });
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
    assert_eq!((state.count, state.changes, state.pending.len()), (1, 0, 0));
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
fn a_tree_of_a_hundred_members_takes_one_transaction_and_short_messages_and_so_does_its_cascade() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    world.monitor(service.pool);
    let pool = world.pool(service.lb, "UDP");
    world.listener(service.lb, "UDP", 53, Some(pool));
    (100..198).for_each(|host| assert!(!world.member(pool, &format!("10.0.2.{host}")).is_nil()));
    let site = Site::new(world);
    site.services().page_size = 1000;
    let _daemon = site.daemon();
    let ends_in = |status, requests| {
        let services = site.services();
        let log = std::fs::read_to_string(services.nb.file()).unwrap();
        assert_eq!(log.matches("ovn-reconciler: ").count(), requests);
        let mut counts = Vec::new();
        for report in &services.reports[(requests - 1) * 6..] {
            let records = report.as_object().unwrap().values().flat_map(|it| it.as_array().unwrap());
            let ended = records.filter(|record| record["provisioning_status"] == status).count();
            counts.push((ended, report.get("loadbalancers").is_some()));
        }
        assert_eq!(counts, [&[(20, false); 5][..], &[(6, true)]].concat());
    };
    site.await_status(service.lb, "ACTIVE ONLINE");
    ends_in("ACTIVE", 1);
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    ends_in("DELETED", 2);
}

#[test]
fn an_audit_sweeps_a_spare_source_port_though_a_tenants_port_names_another_providers_balancer() {
    let (mut world, _, _) = World::monitoring();
    let foreign = world.balancer("10.0.1.60");
    world.at(foreign)["provider"] = json!("amphora");
    let kept = world.port_names();
    let name = format!("ovn-lb-hm-{}", world.subnet_of("10.0.2.5"));
    world.port("10.0.2.5", &name, "ovn-lb-hm:distributed", &name);
    let site = Site::new(world);
    let daemon = site.leader();
    eventually("the spare port is gone", || site.observed().port_names() == kept);
    assert!(daemon.state().pending.is_empty());
    assert_eq!(site.command(&["plan", "--check"], 0).0, "No changes.\n");
}

#[test]
fn a_vip_port_that_neutron_finished_after_the_call_failed_is_removed_once_it_is_an_hour_old() {
    let (mut world, _) = World::serving();
    let [old, new] = ["10.0.1.60", "10.0.1.61"].map(|vip| world.failed_create(vip));
    world.at(new)["created_at"] = json!(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    let site = Site::new(world);
    site.command(&["apply"], 0);
    assert_eq!([old, new].map(|port| site.observed().get(port).is_some()), [false, true]);
}

#[test]
fn descriptors_threads_and_memory_stay_flat_as_requests_add_up() {
    let mut world = World::example();
    let balancers = Vec::from_iter((50..70).map(|host| world.balancer(&format!("10.0.1.{host}"))));
    world.settle();
    let site = Site::new(world);
    site.services().page_size = 1000;
    site.configure("poll_interval = 0.2");
    let daemon = site.process();
    let proc = PathBuf::from(format!("/proc/{}", daemon.id()));
    let usage_after = |rounds| {
        for round in 0..rounds {
            let (enabled, status) = [(false, "ACTIVE OFFLINE"), (true, "ACTIVE ONLINE")][round % 2];
            balancers.iter().for_each(|lb| site.services().world.enable(*lb, enabled));
            balancers.iter().for_each(|lb| site.await_status(*lb, status));
        }
        let status = std::fs::read_to_string(proc.join("status")).unwrap();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        let [threads, kibibytes] = ["Threads:", "RssAnon:"].map(|name| field(name).unwrap().parse().unwrap());
        [proc.join("fd").read_dir().unwrap().count(), threads, kibibytes]
    };
    let is_full = std::env::var_os("FULL").is_some_and(|full| !full.is_empty());
    let (warm, later) = (usage_after(4), usage_after(if is_full { 100 } else { 6 }));
    // Up to 20 requests and reports may be under way.
    let slack = [20, 2, 2048];
    assert!((0..3).all(|at| later[at] <= warm[at] + slack[at]), "{warm:?} became {later:?}");
}
