//! Two laws over generated histories: nothing is dropped in silence, and what cannot be made again is
//! deleted only on request. Each test also counts its cases, so that it cannot pass for lack of them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use reconcilers::db::Uuid;
use reconcilers::openstack::{BalancerTree, Member};
use serde_json::{Value, json};
use testkit::cases::Reached;
use testkit::lb::{World, id, pairs, uuids};

use crate::histories::{CREATIONS, after, choose, events, events_of, for_seeds, happen, is_foreign};

/// Each load balancer, protocol, front and backend to which OVN sends new connections.
fn paths(world: &World) -> BTreeSet<(String, String, String, String)> {
    let mut paths = BTreeSet::new();
    for (_, row) in world.rows("Load_Balancer").filter(|(row, _)| !is_foreign(world, *row)) {
        let ((name, role), protocol) =
            (row["name"].as_str().unwrap().split_at(36), row["protocol"].to_string());
        for front in pairs(&row["vips"]).into_keys().filter(|_| ["", "-by-source"].contains(&role)) {
            let backends = world.live_backends(row, &front).into_iter();
            paths.extend(backends.map(|to| (name.into(), protocol.clone(), front.clone(), to)));
        }
    }
    paths
}

/// By port, the load balancer that it was made for.
fn vip_ports(world: &World) -> BTreeSet<(Uuid, Uuid)> {
    let balancer = |port: &Value| port["device_id"].as_str()?.strip_prefix("lb-")?.parse().ok();
    world.rows("ports").filter_map(|(id, port)| Some((id, balancer(port)?))).collect()
}

#[test]
fn no_old_empty_or_foreign_source_costs_a_vip_port() {
    let mut other = World::another_cloud();
    other.service("10.0.1.50");
    other.settle();
    let loses_both = Reached::new("restore Octavia and lose the rows", 12);
    let restores = Reached::new("restore only Octavia", 12);
    let empties = Reached::new("empty Octavia", 12);
    let mixes_clouds = Reached::new("take a source from another cloud", 12);
    for_seeds(|rng| {
        let (earlier, later) = (events(rng), events_of(rng, CREATIONS, 0..4));
        let (octavia, northbound) =
            (rng.choice([0u8, 0, 0, 1, 2]).unwrap(), rng.choice([0, 1, 1, 2, 2]).unwrap());
        let mut world = after(&earlier);
        let backup = world.clone();
        world.service("10.0.2.50");
        world.mark_unclaimed("10.0.2.50");
        later.into_iter().for_each(|event| _ = happen(&mut world, event));
        world.settle();

        world.restore_octavia([&backup, &World::default(), &other][usize::from(octavia)]);
        match northbound {
            0 => world.restore_northbound(&other),
            1 => world.table("Load_Balancer").clear(),
            _ => {}
        }
        world.collect_garbage();
        let (ports, before) = (vip_ports(&world), paths(&world));
        let unasked = ports.iter().filter(|(_, lb)| !world.status(*lb).starts_with("PENDING_DELETE"));
        let unasked: BTreeSet<_> = unasked.copied().collect();
        let forgotten: BTreeSet<_> =
            ports.iter().map(|(_, lb)| *lb).filter(|lb| world.get(*lb).is_none()).collect();
        world.settle();

        assert!(unasked.is_subset(&vip_ports(&world)), "a VIP port was deleted without a request");
        let of_forgotten = |paths: BTreeSet<(String, _, _, _)>| {
            Vec::from_iter(paths.into_iter().filter(|path| forgotten.contains(&path.0.parse().unwrap())))
        };
        assert_eq!(of_forgotten(paths(&world)), of_forgotten(before));
        let can_prune = northbound != 0 && octavia != 2;
        if can_prune {
            assert!(forgotten.is_subset(&world.unknown()), "a forgotten load balancer is not named");
        }

        let kept = vip_ports(&world).into_iter().filter(|(_, lb)| !can_prune || !forgotten.contains(lb));
        let kept: BTreeSet<_> = kept.collect();
        world.prune();
        assert_eq!(vip_ports(&world), kept);
        loses_both.count_if(octavia == 0 && northbound == 1);
        restores.count_if(octavia == 0 && northbound > 1);
        empties.count_if(octavia == 1);
        mixes_clouds.count_if(!can_prune);
    });
}

/// Gives a listener a new pool (`how` is 0) or replaces the listener (1), and deletes and gives the old object.
fn replace(world: &mut World, how: u8, number: usize) -> Option<Uuid> {
    let listener = world.get(choose(world, "listeners", number).filter(|_| how < 2)?)?.clone();
    let (lb, protocol) = (id(&listener["parent"]), listener["protocol"].as_str()?);
    let old = listener[["default_pool_id", "id"][usize::from(how)]].as_str()?.parse().ok()?;
    world.delete(old);
    world.settle();
    let pool = world.pool(lb, protocol);
    world.member(pool, "10.0.2.12");
    match how {
        0 => world.update(id(&listener["id"]), json!({"default_pool_id": pool})),
        _ => _ = world.listener(lb, protocol, listener["protocol_port"].as_u64()? as u16, Some(pool)),
    }
    Some(old)
}

#[test]
fn whatever_was_made_after_octavias_backup_goes_on_serving() {
    let forgets_child = Reached::new("forget a child of a known load balancer", 12);
    let forgets_balancer = Reached::new("forget a whole load balancer", 12);
    let revives = Reached::new("bring back a replaced listener or pool", 12);
    for_seeds(|rng| {
        let (earlier, later) = (events(rng), events_of(rng, CREATIONS, 3..9));
        let (replaced, number) = (rng.u8(..3), rng.usize(..720));
        let mut world = after(&earlier);
        world.settle();
        let backup = world.clone();
        let obsolete = replace(&mut world, replaced, number);
        later.into_iter().for_each(|event| _ = happen(&mut world, event));
        world.settle();

        let serving = paths(&world);
        world.restore_octavia(&backup);
        world.settle();
        assert_eq!(Vec::from_iter(serving.difference(&paths(&world)).cloned()), []);

        // Nor is it lost to requests that are about something else.
        let mut busy = world.clone();
        let parents = backup.rows("pools").chain(backup.rows("listeners"));
        let enabled =
            Vec::from_iter(parents.filter(|(_, it)| it["admin_state_up"] == true).map(|(id, _)| id));
        for state in [false, true] {
            enabled.iter().for_each(|object| busy.enable(*object, state));
            busy.settle();
        }
        obsolete.iter().for_each(|object| busy.delete(*object));
        busy.settle();
        assert_eq!(Vec::from_iter(serving.difference(&paths(&busy)).cloned()), []);

        let (new, named) = (Vec::from_iter(serving.difference(&paths(&backup)).cloned()), world.unknown());
        assert!(new.iter().all(|(lb, ..)| named.contains(&lb.parse().unwrap())));

        world.prune();
        assert_eq!(paths(&world), paths(&backup));
        let of_known = new.iter().filter(|(lb, ..)| backup.get(lb.parse().unwrap()).is_some()).count();
        forgets_child.count_if(of_known > 0);
        forgets_balancer.count_if(new.len() > of_known);
        revives.count_if(obsolete.is_some());
    });
}

/// The enabled routers that have a port for which `is_wanted` holds, from Neutron's ports alone.
fn routers(world: &World, is_wanted: impl Fn(&Value) -> bool) -> BTreeSet<Uuid> {
    let is_routers = |port: &&Value| port["device_owner"].as_str().unwrap().starts_with("network:router_");
    let ports = world.rows("ports").map(|(_, port)| port).filter(is_routers).filter(|port| is_wanted(port));
    let routers = ports.map(|port| world.named(port["device_id"].as_str().unwrap()));
    routers.filter(|router| world.get(*router).unwrap()["enabled"] != false).collect()
}

/// The routers through which a client on the VIP's network can reach the member.
fn ways(world: &World, tree: &BalancerTree, member: &Member) -> BTreeSet<Uuid> {
    let is_on = |port: &Value, subnet: Option<Uuid>| Some(id(&port["fixed_ips"][0]["subnet_id"])) == subnet;
    let has_interface = |subnet| {
        routers(world, |port| is_on(port, subnet) && port["device_owner"] != "network:router_gateway")
    };
    let is_on_vlan = ["10.0.7.", "10.0.8."].iter().any(|vlan| member.address.to_string().starts_with(vlan));
    let own = &has_interface(tree.balancer.vip_subnet_id) | &has_interface(member.subnet_id);
    let leads_there = routers(world, |port| is_on_vlan || is_on(port, member.subnet_id));
    &(&routers(world, |port| port["network_id"] == json!(tree.balancer.vip_network_id)) & &leads_there) & &own
}

#[test]
fn each_member_is_served_at_each_address_or_a_warning_says_why_not() {
    let serves = Reached::new("serve a member", 12);
    let warns = Reached::new("warn of a member that is not served", 12);
    let floats = Reached::new("serve a member through a floating IP", 12);
    for_seeds(|rng| {
        let (creations, events, has_floating_ip) = (events_of(rng, CREATIONS, 2..7), events(rng), rng.bool());
        let mut world = after(&creations);
        world.settle();
        if has_floating_ip {
            world.floating_ip("203.0.113.50", "10.0.1.50");
            world.floating_ip("203.0.113.60", "10.0.3.60");
            world.set_entry(
                world.switch_port(world.port_at("10.0.3.60").unwrap()).unwrap(),
                "neutron:port_fip",
                None,
            );
        }
        events.into_iter().for_each(|event| _ = happen(&mut world, event));
        world.settle();
        let (inputs, notices, paths) = (world.inputs(), world.plan().notices, paths(&world));
        let (mut served, mut explained, mut floating) = (0, 0, 0);
        for tree in inputs.api.trees().filter(|tree| tree.balancer.common.admin_state_up) {
            let (lb, vip) = (tree.id().to_string(), tree.balancer.vip_address.unwrap());
            let nats = world.rows("NAT").filter(|(_, nat)| nat["logical_ip"] == json!(vip));
            let nats = nats.filter(|(_, nat)| nat["logical_port"] == json!(tree.balancer.vip_port_id));
            let fronts: Vec<IpAddr> = nats
                .map(|(_, nat)| nat["external_ip"].as_str().unwrap().parse().unwrap())
                .chain([vip])
                .collect();
            for listener in tree.listeners.iter().filter(|listener| listener.common.admin_state_up) {
                let branch = listener.default_pool_id.and_then(|pool| tree.pool(pool));
                let branch = branch.filter(|branch| branch.pool.common.admin_state_up);
                for member in branch.iter().flat_map(|it| &it.members).filter(|it| it.common.admin_state_up) {
                    let protocol = json!(listener.protocol.column());
                    let is_listed = |front: &IpAddr| {
                        let ends = [(*front, listener.protocol_port), (member.address, member.protocol_port)];
                        let [front, to] = ends.map(|end| SocketAddr::from(end).to_string());
                        paths.contains(&(lb.clone(), protocol.to_string(), front, to))
                    };
                    let mut rows =
                        world.rows_of(tree.id()).into_iter().filter(|row| !is_foreign(&world, *row));
                    let row = rows.find(|row| world.get(*row).unwrap()["protocol"] == protocol).unwrap();
                    let has_row =
                        |router: &Uuid| uuids(&world.get(*router).unwrap()["load_balancer"]).contains(&row);
                    let ways = ways(&world, tree, member);
                    if !ways.is_empty() && member.address.is_ipv4() == vip.is_ipv4() {
                        assert!(ways.iter().all(has_row), "{} is not on every router", member.address);
                        // Its status, or that it is a backup, says why it gets nothing.
                        let status = member.common.operating_status.to_string();
                        if member.backup == Some(true) || ["DRAINING", "ERROR"].contains(&status.as_str()) {
                            continue;
                        }
                        assert!(
                            fronts.iter().all(is_listed),
                            "{} is not behind {:?}",
                            member.address,
                            fronts
                        );
                        (served, floating) = (served + 1, floating + fronts.len() - 1);
                    } else {
                        let causes =
                            [member.common.id.to_string(), format!("reach it over {}", listener.protocol)];
                        let is_about_it =
                            |text: &String| text.contains(&lb) && causes.iter().any(|it| text.contains(it));
                        assert!(notices.iter().any(is_about_it), "{} is dropped in silence", member.address);
                        explained += 1;
                    }
                }
            }
        }
        serves.count_if(served > 0);
        warns.count_if(explained > 0);
        floats.count_if(floating > 0);
    });
}
