//! Laws of the helper rows and port groups, over generated histories.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use reconcilers::db::Uuid;
use reconcilers::lb::LbObject;
use serde_json::json;
use testkit::cases::Reached;
use testkit::lb::{World, id, pairs, uuids};

use crate::histories::{
    CREATIONS, REQUESTS, after, choose, events, events_of, for_seeds, happen, is_foreign,
};
use crate::source_ranges::is_dropped;

/// Returns a world with many children, and so with many settings.
fn busy(rng: &mut fastrand::Rng) -> World {
    let mut world = after(&[events_of(rng, CREATIONS, 6..14), events(rng)].concat());
    world.settle();
    world
}

/// Returns each load balancer, protocol, frontend and backend of the rows that serve.
fn served(world: &World) -> BTreeSet<(Uuid, String, SocketAddr, String)> {
    let mut all = BTreeSet::new();
    for (_, row) in world.rows("Load_Balancer").filter(|(row, _)| !is_foreign(world, *row)) {
        let (lb, role) = row["name"].as_str().unwrap().split_at(36);
        for (front, list) in pairs(&row["vips"]).into_iter().filter(|_| ["", "-by-source"].contains(&role)) {
            let (protocol, front) = (row["protocol"].as_str().unwrap(), front.parse().unwrap());
            all.extend(list.split(',').map(|to| (lb.parse().unwrap(), protocol.into(), front, to.into())));
        }
    }
    all
}

#[test]
fn no_step_opens_a_listener_that_has_ranges() {
    let closes = Reached::new("write the rows of a listener that has ranges", 50);
    for_seeds(|rng| {
        let (mut world, mut has_closed) =
            (after(&[events_of(rng, CREATIONS, 6..14), events(rng)].concat()), false);
        for listener in Vec::from_iter(world.rows("listeners").map(|(id, _)| id).filter(|_| rng.bool())) {
            world.update(listener, json!({"allowed_cidrs": ["10.0.0.0/16"]}));
        }
        loop {
            let batch = world.step(1);
            let written = batch.iter().filter_map(|change| match change.object() {
                LbObject::Row(row) => Some(row.balancer),
                _ => None,
            });
            let written: BTreeSet<_> = written.collect();
            for (lb, protocol, front, _) in served(&world).into_iter().filter(|it| written.contains(&it.0)) {
                let listeners = world.rows("listeners").map(|(_, it)| it).filter(|it| {
                    id(&it["parent"]) == lb
                        && it["protocol_port"] == front.port()
                        && it["provisioning_status"] != "PENDING_DELETE"
                });
                for ranges in
                    listeners.filter_map(|it| it["allowed_cidrs"].as_array()).filter(|it| !it.is_empty())
                {
                    let client: IpAddr =
                        if front.is_ipv4() { "192.0.2.1" } else { "2001:db8::1" }.parse().unwrap();
                    assert!(
                        ranges.iter().all(|it| !it
                            .as_str()
                            .unwrap()
                            .parse::<IpNet>()
                            .unwrap()
                            .contains(&client))
                    );
                    let (row, _) = world
                        .all_rows_of(lb)
                        .find(|(_, row)| {
                            row["protocol"] == protocol
                                && pairs(&row["vips"]).contains_key(&front.to_string())
                        })
                        .unwrap();
                    let switches = world
                        .rows("Logical_Switch")
                        .filter(|(_, it)| uuids(&it["load_balancer"]).contains(&row));
                    for switch in switches.map(|(_, it)| World::name_of(it)) {
                        assert!(
                            is_dropped(&world, &switch, client, (&protocol, front.ip(), front.port())),
                            "{switch} {front}"
                        );
                        has_closed = true;
                    }
                }
            }
            if batch.is_empty() {
                return closes.count_if(has_closed);
            }
        }
    });
}

#[test]
fn a_backend_that_leaves_a_listener_stays_listed_for_its_connections() {
    let drains = Reached::new("take a backend from a listener that goes on", 40);
    for_seeds(|rng| {
        let mut world = busy(rng);
        let before = served(&world);
        let Some(member) = choose(&world, "members", rng.usize(..720)) else { return };
        match rng.u8(..3) {
            0 => world.delete(member),
            1 => world.enable(member, false),
            _ => world.update(member, json!({"weight": 0})),
        }
        world.settle();
        let (now, mut has_drained) = (served(&world), false);
        for (lb, _, front, backend) in before.difference(&now).filter(|it| !it.3.is_empty()) {
            let address = backend.parse::<SocketAddr>().unwrap().ip();
            if world.find("NAT", "logical_ip", address).is_none() {
                assert!(now.iter().any(|it| (it.0, it.2) == (*lb, *front)), "{front} has lost its key");
                assert!(
                    world.helper_backends(*lb, "draining").concat().contains(backend),
                    "{backend} is cut off"
                );
                has_drained = true;
            }
        }
        drains.count_if(has_drained);
    });
}

#[test]
fn no_monitored_member_gets_traffic_before_a_probe_has_passed() {
    let holds = Reached::new("hold a member back", 50);
    for_seeds(|rng| {
        let mut world = busy(rng);
        world.machine("10.0.1.77");
        world.silent.push("10.0.1.77");
        let monitored = world.rows("healthmonitors").filter(|(_, it)| it["admin_state_up"] == true);
        let pools: Vec<_> = monitored.map(|(_, it)| id(&it["parent"])).collect();
        let pools = pools.into_iter().filter(|pool| world.get(*pool).unwrap()["protocol"] != "SCTP");
        let members =
            Vec::from_iter(Vec::from_iter(pools).into_iter().map(|pool| world.member(pool, "10.0.1.77")));
        for event in events_of(rng, REQUESTS.start..8, 0..4).into_iter().chain(events_of(rng, 17..26, 2..6)) {
            happen(&mut world, event);
        }
        world.settle();
        assert!(served(&world).iter().all(|(.., backend)| backend != "10.0.1.77:8080"));
        assert!(members.iter().all(|member| world.status(*member) == "ACTIVE OFFLINE"));
        holds.count_if(!members.is_empty());
    });
}

#[test]
fn handing_back_leaves_only_main_rows_that_list_every_enabled_member_once() {
    let converts = Reached::new("remove a helper row", 50);
    let refuses = Reached::new("leave a load balancer that has ranges", 15);
    for_seeds(|rng| {
        let mut world = busy(rng);
        world.age = Some(3600);
        world.settle();
        let (before, rows) = (world.live_facts(), world.rows("Load_Balancer").count());
        let closed: BTreeSet<_> =
            world.hand_back(false).iter().filter(|it| it.obstacle.is_some()).map(|it| it.id).collect();
        let groups = before.keys().filter(|key| key.starts_with("group"));
        assert!(groups.clone().all(|key| world.live_facts().get(key) == before.get(key)), "it was opened");
        assert_eq!(closed.is_empty(), groups.count() == 0);

        assert!(world.hand_back(true).iter().all(|it| it.obstacle.is_none()));
        assert!(world.hand_back(false).iter().all(|it| it.obstacle.is_none() && it.changes.is_empty()));
        assert_eq!(["Port_Group", "ACL"].map(|table| world.rows(table).count()), [0, 0]);
        for (_, row) in world.rows("Load_Balancer").filter(|(row, _)| !is_foreign(&world, *row)) {
            let ids = pairs(&row["external_ids"]);
            assert!(
                ids.contains_key("neutron:vip") && !ids.keys().any(|key| key.starts_with("ovn-reconciler"))
            );
            for (front, list) in pairs(&row["vips"]) {
                let front: SocketAddr = front.parse().unwrap();
                let pool =
                    ids.values().find_map(|it| it.strip_prefix(&format!("{}:pool_", front.port()))).unwrap();
                let members = world
                    .rows("members")
                    .map(|(_, it)| it)
                    .filter(|it| it["parent"] == pool && it["admin_state_up"] == true);
                let addresses = members.map(|it| it["address"].as_str().unwrap().parse::<IpAddr>().unwrap());
                let mut expected = Vec::from_iter(
                    addresses
                        .filter(|it| it.is_ipv4() == front.is_ipv4())
                        .map(|it| SocketAddr::new(it, 8080)),
                );
                let mut found = Vec::from_iter(list.split(',').map(|it| it.parse::<SocketAddr>().unwrap()));
                [&mut expected, &mut found].into_iter().for_each(|it| it.sort());
                assert_eq!(found, expected);
            }
        }
        converts.count_if(world.rows("Load_Balancer").count() < rows);
        refuses.count_if(!closed.is_empty());
        world.settle();
        assert_eq!(world.live_facts(), before, "a daemon takes it over again");
    });
}
