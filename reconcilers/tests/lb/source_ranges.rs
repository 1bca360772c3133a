//! `allowed_cidrs`, by reading the ACLs as OVN would.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::json;
use testkit::cases::Reached;
use testkit::lb::{World, uuids};

use crate::histories::for_seeds;

/// Returns whether an ACL drops a new connection that enters through this switch.
pub fn is_dropped(
    world: &World,
    switch: &str,
    client: IpAddr,
    (protocol, to, port): (&str, IpAddr, u16),
) -> bool {
    let on_switch = uuids(&world.get(world.named(switch)).unwrap()["ports"]);
    let groups = world
        .rows("Port_Group")
        .filter(|(_, it)| uuids(&it["ports"]).iter().any(|it| on_switch.contains(it)));
    let ip = if to.is_ipv4() { "ip4" } else { "ip6" };
    groups.flat_map(|(_, group)| uuids(&group["acls"])).map(|acl| world.get(acl).unwrap()).any(|acl| {
        assert_eq!((&acl["action"], acl["priority"].as_i64()), (&json!("drop"), Some(2000)));
        acl["match"].as_str().unwrap().split(" && ").all(|term| {
            let (field, values) = term.split_once(" == ").unwrap();
            let mut values = values.trim_matches(['{', '}']).split(", ");
            match field.split_once('.') {
                None => field == "outport" && acl["direction"] == "to-lport",
                Some((of, "src")) => {
                    of == ip && values.any(|it| it.parse::<IpNet>().unwrap().contains(&client))
                }
                Some((of, _)) if of == ip => values.any(|it| it == to.to_string()),
                Some((of, _)) => of == protocol && values.any(|it| it == port.to_string()),
            }
        })
    })
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn exactly_the_clients_in_the_ranges_are_admitted_on_every_way_in() {
    let (admits, drops) = (Reached::new("admit a client", 80), Reached::new("drop a client", 80));
    let (mut start, service) = World::serving();
    start.additional_vip(service.lb, "fd00:1::50");
    start.floating_ip("203.0.113.50", "10.0.1.50");
    start.listener(service.lb, "TCP", 443, Some(service.pool));
    start.vlan("tagged", "10.0.8.0/24");
    start.interface("main", "10.0.8.1");
    start.settle();
    for_seeds(|rng| {
        let mut range = || {
            let (v4, v6) = (Ipv4Addr::from(rng.u32(..)).into(), Ipv6Addr::from(rng.u128(..)).into());
            if rng.u8(..3) > 0 {
                IpNet::new_assert(v4, rng.u8(..=32))
            } else {
                IpNet::new_assert(v6, rng.u8(..=128))
            }
        };
        let ranges: Vec<_> = (0..4).map(|_| range()).collect();
        let mut world = start.clone();
        world.update(service.listener, json!({"allowed_cidrs": ranges}));
        world.settle();
        let edges = ranges.iter().flat_map(|it| [it.network(), it.broadcast()]);
        let beside = |edge, step: i32| match edge {
            IpAddr::V4(it) => IpAddr::from(Ipv4Addr::from(it.to_bits().wrapping_add_signed(step))),
            IpAddr::V6(it) => Ipv6Addr::from(it.to_bits().wrapping_add_signed(step.into())).into(),
        };
        let clients = edges.flat_map(|edge| [-1, 0, 1].map(|step| beside(edge, step)));
        let mut verdicts = Vec::new();
        for client in clients.chain([ip("10.0.1.21"), ip("fd00:1::21")]) {
            let is_admitted = ranges.iter().any(|range| range.contains(&client));
            let fronts = ["10.0.1.50", "203.0.113.50", "fd00:1::50"].map(ip);
            for to in fronts.into_iter().filter(|to| to.is_ipv4() == client.is_ipv4()) {
                let switch = rng.choice(["web", "near", "public", "tagged"]).unwrap();
                assert_eq!(
                    is_dropped(&world, switch, client, ("tcp", to, 80)),
                    !is_admitted,
                    "{client} {ranges:?}"
                );
                assert_eq!(is_dropped(&world, switch, client, ("tcp", to, 0)), !is_admitted, "a fragment");
                assert!(
                    ![("tcp", to, 443), ("udp", to, 80)]
                        .iter()
                        .any(|it| is_dropped(&world, switch, client, *it))
                );
            }
            verdicts.push(is_admitted);
        }
        admits.count_if(verdicts.contains(&true));
        drops.count_if(verdicts.contains(&false));
    });
}

#[test]
fn ranges_that_admit_everyone_need_no_group_and_a_deletion_leaves_none() {
    let (mut world, service) = World::serving();
    let mut counts = |ranges: Option<&str>| {
        match ranges {
            Some(range) => world.update(service.listener, json!({"allowed_cidrs": [range]})),
            None => world.delete(service.lb),
        }
        world.settle();
        ["Port_Group", "ACL"].map(|table| world.rows(table).count())
    };
    let steps = [Some("10.0.0.0/8"), Some("0.0.0.0/0"), Some("10.0.0.0/9"), Some("10.0.0.0/8"), None];
    assert_eq!(steps.map(&mut counts), [[2, 2], [0, 0], [2, 2], [2, 2], [0, 0]]);
}

#[test]
fn a_listener_whose_ranges_cannot_be_applied_serves_nobody_and_says_why() {
    let many = |count| Vec::from_iter((0..count).map(|at| format!("192.0.{at}.0/25")));
    let (mut full, service) = World::serving();
    full.update(service.listener, json!({"allowed_cidrs": many(50)}));
    let same = full.listener(service.lb, "TCP", 81, Some(service.pool));
    full.update(same, json!({"allowed_cidrs": many(50)}));
    for (ranges, cause) in
        [(many(1), "51 ranges, and the limit is 50"), (vec!["1 || 1".into()], "is no range")]
    {
        let mut world = full.clone();
        let listener = world.listener(service.lb, "TCP", 443, Some(service.pool));
        world.update(listener, json!({"allowed_cidrs": ranges}));
        world.settle();
        assert_eq!([listener, same].map(|id| world.status(id)), ["ERROR ERROR", "ACTIVE ONLINE"]);
        assert_eq!(
            Vec::from_iter(world.column(service.lb, "tcp", "vips").into_keys()),
            ["10.0.1.50:80", "10.0.1.50:81"]
        );
        assert!(matches!(&world.plan().notices[..], [only] if only.contains(cause)));
    }
}

#[test]
fn ranges_outlive_octavias_record_and_follow_the_floating_ip() {
    for forgets_all in [false, true] {
        let empty = World::example();
        let (mut world, service) = World::serving();
        let backup = world.clone();
        let listener = world.listener(service.lb, "TCP", 443, Some(service.pool));
        world.update(listener, json!({"allowed_cidrs": ["198.51.100.0/24"]}));
        world.floating_ip("203.0.113.50", "10.0.1.50");
        world.settle();
        world.restore_octavia(if forgets_all { &empty } else { &backup });
        assert_eq!(world.settle(), []);

        world.remove_floating_ip("203.0.113.50");
        world.floating_ip("203.0.113.51", "10.0.1.50");
        world.settle();
        assert_eq!(world.shares(service.lb, "203.0.113.51:443").len(), 2);
        let drops = |to| is_dropped(&world, "public", ip("192.0.2.1"), ("tcp", ip(to), 443));
        assert_eq!(["10.0.1.50", "203.0.113.50", "203.0.113.51"].map(drops), [true, false, true]);
        world.prune();
        assert_eq!(world.rows("Port_Group").count(), 0);
    }
}

#[test]
fn many_networks_times_many_ranges_close_the_far_ranges_inside_and_none_outside() {
    let (mut world, service) = World::serving();
    let far = (0..49).map(|at| format!("{}.1.2.3/32", 20 + 4 * at));
    let ranges = Vec::from_iter(far.chain(["10.0.1.21/32".to_owned()]));
    world.update(service.listener, json!({"allowed_cidrs": ranges}));
    for at in 0..60 {
        world.network(&format!("net{at}"), &[&format!("10.1.{at}.0/24")]);
        world.interface("main", &format!("10.1.{at}.1"));
    }
    world.settle();
    let drops = |switch, client| is_dropped(&world, switch, ip(client), ("tcp", ip("10.0.1.50"), 80));
    assert_eq!([drops("web", "10.0.1.21"), drops("public", "212.1.2.3")], [false; 2]);
    assert_eq!([drops("web", "10.0.1.22"), drops("web", "212.1.2.3")], [true; 2]);
    assert_eq!(world.status(service.listener), "ACTIVE DEGRADED");
    let inside = world.rows("ACL").find(|(_, acl)| acl["direction"] == "from-lport").unwrap().1;
    assert!(inside["match"].as_str().unwrap().matches('/').count() * 62 <= 50_000);
    assert!(
        matches!(&world.plan().notices[..], [only] if only.contains("212.1.2.3/32 are not admitted from inside"))
    );
}
