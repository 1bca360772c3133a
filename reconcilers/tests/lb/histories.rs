//! Generated histories of requests, topology changes and damage, on a cloud with every kind of network.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use reconcilers::db::Uuid;
use serde_json::{Value, json};
use testkit::cases::for_some_seeds;
use testkit::lb::{OCTAVIA, World, id, pairs};

const MACHINES: [&str; 9] = [
    "10.0.1.11",
    "10.0.1.12",
    "10.0.2.11",
    "10.0.3.11",
    "fd00:1::11",
    "10.0.2.99",
    "10.0.6.11",
    "10.0.7.11",
    "10.0.8.11",
];
const VIPS: [&str; 6] = ["10.0.1.50", "fd00:1::50", "10.0.3.50", "203.0.113.40", "10.0.6.50", "10.0.8.50"];
const ROUTERS: [&str; 3] = ["main", "other", "inner"];
const OWNERS: [Option<&str>; 3] =
    [Some("network:router_interface_distributed"), Some("network:ha_router_replicated_interface"), None];
const PROTOCOLS: [&str; 4] = ["TCP", "TCP", "UDP", "SCTP"];

/// The kinds of event that make something in Octavia.
pub const CREATIONS: Range<u8> = 0..8;
/// The kinds of event that are requests about a load balancer which exists.
pub const REQUESTS: Range<u8> = 1..13;
/// The kinds of event that happen outside Octavia.
pub const OVN_CHANGES: Range<u8> = 13..24;

/// What happens, and two numbers that choose its objects.
pub type Event = (u8, usize, usize);

/// Runs a law for each seed, as `SEEDS` and `FIRST_SEED` choose them.
pub fn for_seeds(check: impl Fn(&mut Rng)) {
    for_some_seeds(32, check);
}

pub fn events(rng: &mut Rng) -> Vec<Event> {
    events_of(rng, 0..29, 1..16)
}

pub fn events_of(rng: &mut Rng, kinds: Range<u8>, count: Range<usize>) -> Vec<Event> {
    (0..rng.usize(count)).map(|_| (rng.u8(kinds.clone()), rng.usize(..720), rng.usize(..720))).collect()
}

pub fn choose(world: &World, table: &str, number: usize) -> Option<Uuid> {
    let ids: Vec<_> = world.rows(table).map(|(id, _)| id).collect();
    ids.get(number % ids.len().max(1)).copied()
}

/// Returns fields for a pool, a listener or a member, which are often the usual ones.
fn setting(table: &str, number: usize) -> Value {
    let choices = match table {
        "pools" => json!([{"lb_algorithm": "ROUND_ROBIN"}, {"session_persistence": {"type": "SOURCE_IP"}}]),
        "listeners" => json!([{"allowed_cidrs": []}, {"allowed_cidrs": ["10.0.0.0/16", "198.51.100.7/32"]}]),
        _ => json!([
            {"weight": 1, "backup": false}, {}, {"weight": 3}, {"weight": 0}, {"backup": true},
            {"monitor_port": 9000}, {"monitor_address": "10.0.2.12"},
        ]),
    };
    choices[number / 7 % choices.as_array().unwrap().len()].clone()
}

/// An event whose objects do not exist does nothing.
pub fn happen(world: &mut World, (what, a, b): Event) -> Option<()> {
    let (machine, vip) = (MACHINES[b % MACHINES.len()], VIPS[b % VIPS.len()]);
    match what {
        0 if world.port_at(vip).is_none() => {
            world.service(vip);
            world.mark_unclaimed(vip);
        }
        1 => {
            let pool = world.pool(choose(world, "loadbalancers", a)?, PROTOCOLS[b % 4]);
            world.update(pool, setting("pools", a));
        }
        2 => {
            let pool = world.get(choose(world, "pools", a)?)?.clone();
            let port = 1000 + b as u16;
            world.find("listeners", "protocol_port", port).is_none().then_some(())?;
            let listener =
                world.listener(id(&pool["parent"]), pool["protocol"].as_str()?, port, Some(id(&pool["id"])));
            world.update(listener, setting("listeners", a));
        }
        3..=5 => {
            let pool = choose(world, "pools", a)?;
            // Octavia refuses a second member with the same address and port in a pool.
            let is_twin = |(_, it): (_, &Value)| id(&it["parent"]) == pool && it["address"] == machine;
            (!world.rows("members").any(is_twin)).then_some(())?;
            let member = world.member(pool, machine);
            world.update(member, setting("members", a));
        }
        6 | 7 => {
            let pool =
                choose(world, "pools", a).filter(|pool| world.at(*pool)["healthmonitor_id"].is_null())?;
            world.monitor(pool);
        }
        8 | 9 => world.enable(choose(world, OCTAVIA[b % 5], a)?, a % 3 == 0),
        10 | 11 => world.delete(choose(world, OCTAVIA[b % 5], a)?),
        12 => {
            let table = ["pools", "listeners", "members"][b % 3];
            world.update(choose(world, table, a)?, setting(table, b));
        }
        13 => {
            let inside = [machine, vip][a % 2];
            world.port_at(inside).filter(|_| !inside.contains(':'))?;
            world.floating_ip(&format!("198.51.{}.{}", a % 250, b % 250), inside);
        }
        14 => world.port_at(machine).map(|_| world.probe(machine, ["offline", "online"][a % 2]))?,
        15 | 16 => {
            let address = [machine, "10.0.1.2", "10.0.2.1", "10.0.2.2"][a % 4];
            match world.port_at(address) {
                Some(port) => world.delete_port(port),
                None if address == machine => drop(world.machine(address)),
                None => drop(world.interface("other", address)),
            }
        }
        17 => {
            let row = choose(world, "Load_Balancer", a).filter(|row| !is_foreign(world, *row))?;
            match b % 6 {
                5 => {
                    let group = choose(world, "Port_Group", a)?;
                    world.at(group)[["ports", "acls"][a / 2 % 2]] = json!(["set", []]);
                }
                0 => world.remove(row),
                1 => world.at(row)["vips"] = json!(["map", [["10.9.9.9:9", "10.9.9.8:8"]]]),
                2 => world.at(row)["health_check"] = json!(["set", []]),
                3 => world.link(world.named(["public", "web"][a % 2]), "load_balancer", row, a % 2 == 0),
                _ => world.insert("Load_Balancer", world.get(row)?.clone()).is_nil().then_some(())?,
            }
            world.collect_garbage();
        }
        18 => world.relabel(["10.0.1.1", "10.0.3.1", "10.0.6.1"][a % 3], OWNERS[b % 3]),
        19 => world.pin(ROUTERS[a % 3]),
        20 => world.enable_router(ROUTERS[a % 3], b % 3 == 0),
        21 => {
            let address = Some("203.0.113.2").filter(|address| world.port_at(address).is_none())?;
            let second = world.interface(ROUTERS[a % 2], address);
            world.schedule(second);
        }
        22 => {
            let port = world.find("Logical_Router_Port", "networks", "10.0.3.1/24")?;
            world.at(port)["networks"] = json!(["set", ["10.0.3.1/24", "3fff::1/64"]]);
        }
        23 => {
            let port = world.switch_port(world.port_at(vip)?)?;
            world.set_entry(port, "neutron:port_fip", None);
        }
        24 => drop(world.step(1 + a % 3)),
        _ => drop(world.settle()),
    }
    Some(())
}

pub fn is_foreign(world: &World, row: Uuid) -> bool {
    let ids = pairs(&world.get(row).unwrap()["external_ids"]);
    !ids.contains_key("neutron:vip") && !ids.contains_key("ovn-reconciler:balancer")
        || world.get(row).unwrap()["name"] == "by hand"
}

/// A monitored service, beside rows and ports that are easily taken for ours. There are also a nested
/// router, a VLAN network without a router, and one whose switch is named after its segment.
fn first_world() -> World {
    let (mut world, service, _) = World::monitoring();
    world.router("inner");
    world.router_port("inner", "10.0.1.9", true);
    world.pin("inner");
    world.network("deep", &["10.0.6.0/24"]);
    world.interface("inner", "10.0.6.1");
    world.segmented_vlan("split", "10.0.7.0/24");
    world.vlan("lone", "10.0.8.0/24");
    for address in ["10.0.6.11", "10.0.7.11"] {
        world.machine(address);
    }
    let vip = json!(["map", [["neutron:vip", "10.0.1.50"]]]);
    for row in [
        json!({"name": "pf-floatingip-1-tcp"}),
        json!({"name": service.lb}),
        json!({"name": "by hand", "external_ids": vip}),
    ] {
        let row = world.insert("Load_Balancer", row);
        ["web", "other"].into_iter().for_each(|at| world.link(world.named(at), "load_balancer", row, true));
    }
    world.port("10.0.2.3", "", "network:distributed", "ovnmeta");
    world.port("10.0.2.4", &format!("ovn-lb-hm-{}", world.subnet_of("10.0.2.4")), "", "");
    world.port("10.0.3.60", "given", "", "");
    world.service("10.0.3.60");
    world
}

pub fn start() -> World {
    static FIRST: LazyLock<World> = LazyLock::new(first_world);
    FIRST.clone()
}

pub fn after(events: &[Event]) -> World {
    let mut world = start();
    for event in events {
        happen(&mut world, *event);
    }
    world
}
