//! What OVN cannot serve is reported with its cause.

use reconcilers::lb::{self, explain};
use serde_json::json;
use testkit::lb::{Edit, World};

fn says(world: &World, text: &str) -> bool {
    world.plan().notices.iter().any(|notice| notice.contains(text))
}

#[test]
fn a_balancer_without_a_router_is_in_error_until_its_subnet_gets_one() {
    let networks: [fn(&mut World); 2] = [
        |world| _ = world.vlan("lone", "10.0.8.0/24"),
        |world| drop(world.network("lone", &["10.0.8.0/24"])),
    ];
    for make in networks {
        let mut world = World::example();
        make(&mut world);
        let lb = world.balancer("10.0.8.50");
        let pool = world.pool(lb, "TCP");
        let listener = world.listener(lb, "TCP", 80, Some(pool));
        world.member(pool, "10.0.8.11");
        world.settle();
        assert_eq!([lb, listener].map(|id| world.status(id)), ["ACTIVE ERROR"; 2]);
        assert!(says(&world, "only a router answers for a VIP") && !explain(&world.inputs(), lb).in_service);

        world.interface("main", "10.0.8.1");
        world.settle();
        assert_eq!((world.status(lb), world.plan().notices), ("ACTIVE ONLINE".into(), vec![]));
    }
}

#[test]
fn a_network_that_cannot_have_a_router_is_not_advised_to_get_one() {
    let mut world = World::example();
    world.segmented_vlan("split", "10.0.7.0/24");
    world.machine("10.0.7.11");
    let lb = world.balancer("10.0.7.50");
    let pool = world.pool(lb, "TCP");
    world.listener(lb, "TCP", 80, Some(pool));
    world.member(pool, "10.0.7.11");
    assert!(says(&world, "put the VIP on a network that has a router"));
}

#[test]
fn leaving_a_provider_network_that_has_no_router_is_announced() {
    let mut world = World::example();
    world.vlan("lone", "10.0.8.0/24");
    let lb = world.balancer("10.0.8.50");
    world.settle();
    world.link(world.named("lone"), "load_balancer", world.rows_of(lb)[0], true);
    assert!(says(&world, "it is taken off provider network"));
}

#[test]
fn a_disabled_router_keeps_its_row_and_is_reported() {
    let (mut world, service) = World::serving();
    let (before, facts) = (world.inputs(), world.facts());
    world.enable_router("main", false);
    assert!(lb::affected(&before, &world.inputs()).contains(&service.lb));
    world.settle();
    assert!(says(&world, "is disabled") && world.status(service.lb) == "ACTIVE ERROR");
    assert_eq!(world.attachments(world.rows_of(service.lb)[0]), ["main", "near", "web"]);
    world.enable_router("main", true);
    world.settle();
    assert_eq!(world.facts(), facts);
}

#[test]
fn each_fault_of_the_topology_or_ignored_setting_is_the_only_warning() {
    let faults: [(Edit, &str); 15] = [
        (|world, it| _ = world.member(it.pool, "10.0.3.11"), "no enabled router joins its subnet"),
        (
            |world, _| {
                world.vlan("lone", "10.0.8.0/24");
                world.service("10.0.8.50");
            },
            "clients on the VIP's network",
        ),
        (
            |world, _| {
                let second = world.interface("main", "203.0.113.2");
                world.schedule(second);
            },
            "are scheduled separately",
        ),
        (
            |world, _| {
                world.floating_ip("203.0.113.50", "10.0.1.50");
                world
                    .table("Logical_Router_Port")
                    .values_mut()
                    .for_each(|it| it["ha_chassis_group"] = json!(["set", []]));
            },
            "has no gateway chassis",
        ),
        (
            |world, _| {
                let nat = world.floating_ip("203.0.113.50", "10.0.1.50");
                world.link(world.named("main"), "nat", nat, false);
                world.link(world.named("other"), "nat", nat, true);
            },
            "has no interface on the subnet",
        ),
        (
            |world, _| {
                world.vlan("second", "198.51.100.0/24");
                world.router_port("main", "198.51.100.1", true);
                let first = world.find("Logical_Router_Port", "networks", "203.0.113.1/24").unwrap();
                let nat = world.floating_ip("198.51.100.50", "10.0.1.50");
                world.at(nat)["gateway_port"] = json!(["uuid", first]);
            },
            "a gateway port of another network",
        ),
        (|world, it| world.update(it.lb, json!({"vip_sg_ids": ["closed"]})), "vip_sg_ids is ignored"),
        (
            |world, it| world.update(it.lb, json!({"vip_qos_policy_id": "slow"})),
            "vip_qos_policy_id is ignored",
        ),
        (
            |world, it| world.update(it.listener, json!({"connection_limit": 9})),
            "connection_limit is ignored",
        ),
        (
            |world, it| world.update(it.pool, json!({"lb_algorithm": "LEAST_CONNECTIONS"})),
            "lb_algorithm is ignored",
        ),
        (|world, it| world.update(it.pool, json!({"tls_enabled": true})), "tls_enabled is ignored"),
        (
            |world, it| {
                let persistence = json!({"type": "SOURCE_IP", "persistence_granularity": "255.255.255.0"});
                world.update(it.pool, json!({"session_persistence": persistence}));
            },
            "persistence_granularity is ignored",
        ),
        (
            |world, it| {
                let pool = world.pool(it.lb, "SCTP");
                world.monitor(pool);
            },
            "does not probe SCTP",
        ),
        (
            |world, it| {
                let monitor = world.monitor(it.pool);
                world.update(monitor, json!({"type": "UDP-CONNECT"}));
            },
            "OVN probes with TCP",
        ),
        (|world, it| _ = world.member(it.pool, "fd00:1::11"), "no VIP has the family"),
    ];
    let (mut sound, service) = World::serving();
    sound.update(service.listener, json!({"connection_limit": -1, "allowed_cidrs": null}));
    service
        .members
        .into_iter()
        .for_each(|member| sound.update(member, json!({"weight": 1, "backup": false})));
    assert_eq!(sound.plan().notices, [""; 0]);
    for (fault, cause) in faults {
        let mut world = sound.clone();
        fault(&mut world, service);
        let notices = world.plan().notices;
        assert!(matches!(&notices[..], [only] if only.contains(cause)), "{cause}: {notices:?}");
    }
}

#[test]
fn a_pinned_router_serves_a_floating_ip_without_a_gateway_chassis() {
    let (mut world, service) = World::serving();
    world.pin("main");
    world.floating_ip("203.0.113.50", "10.0.1.50");
    world.settle();
    assert_eq!((world.vips(service.lb, "tcp").len(), world.plan().notices), (2, vec![]));
}
