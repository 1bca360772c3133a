//! Weights, backups, hashing, admission and draining, by where OVN would send new connections.

use reconcilers::db::Uuid;
use reconcilers::lb::{LbObject, explain};
use serde_json::{Value, json};
use testkit::lb::{Service, World, pairs, set, uuids};

const FRONT: &str = "10.0.1.50:80";

/// Returns each backend that gets new connections, as its last byte and its number of entries.
fn shares(world: &mut World, service: Service) -> String {
    world.settle();
    let short = |(backend, count): (String, _)| format!("{}*{count}", &backend[7..backend.len() - 5]);
    Vec::from_iter(world.shares(service.lb, FRONT).into_iter().map(short)).join(" ")
}

fn member_with(world: &mut World, service: Service, address: &str, fields: Value) -> Uuid {
    let member = world.member(service.pool, address);
    world.update(member, fields);
    member
}

fn pair(world: &mut World, holder: &str, address: &str) {
    let row = world.switch_port(world.port_at(holder).unwrap()).unwrap();
    world.at(row)["port_security"] = json!(format!("fa:16:3e:00:00:01 {holder} {address}"));
}

fn set_up(world: &mut World, address: &str, is_up: bool) {
    let row = world.switch_port(world.port_at(address).unwrap()).unwrap();
    world.at(row)["up"] = json!(is_up);
}

#[test]
fn weights_are_reduced_and_equal_ones_need_no_second_entry() {
    let (mut world, service) = World::serving();
    for (weights, expected) in [([90, 10], "11*9 12*1"), ([50, 50], "11*1 12*1"), ([0, 7], "12*1")] {
        for (member, weight) in service.members.into_iter().zip(weights) {
            world.update(member, json!({"weight": weight}));
        }
        assert_eq!(shares(&mut world, service), expected);
    }
    assert_eq!(
        [service.members[0], service.lb].map(|id| world.status(id)),
        ["ACTIVE DRAINING", "ACTIVE ONLINE"]
    );
}

#[test]
fn weights_past_the_cap_are_rounded_and_reported() {
    let (mut world, service) = World::serving();
    world.update(service.members[0], json!({"weight": 255}));
    world.update(service.members[1], json!({"weight": 128}));
    assert_eq!((shares(&mut world, service), world.plan().notices), ("11*255 12*128".into(), vec![]));
    (81..90).for_each(|port| _ = world.listener(service.lb, "TCP", port, Some(service.pool)));
    assert_eq!(shares(&mut world, service), "11*2 12*1");
    assert!(world.plan().notices[0].contains("need 3830 entries and may have 1000"));
}

#[test]
fn a_backend_that_leaves_is_kept_on_the_routers_and_a_removed_one_only_for_an_hour() {
    let (mut world, service) = World::serving();
    world.update(service.members[0], json!({"weight": 0}));
    world.delete(service.members[1]);
    world.settle();
    assert_eq!(
        world.vips(service.lb, "tcp"),
        ["10.0.1.50:80="],
        "without its key, a switch would stop the NAT"
    );
    assert_eq!(world.helper_backends(service.lb, "draining"), ["10.0.1.11:8080,10.0.1.12:8080"]);
    let (row, _) =
        world.all_rows_of(service.lb).find(|(row, _)| !world.rows_of(service.lb).contains(row)).unwrap();
    assert_eq!(world.attachments(row), ["main"]);
    assert!(!explain(&world.inputs(), service.lb).in_service);

    world.age = Some(3600);
    world.settle();
    assert_eq!(world.helper_backends(service.lb, "draining"), ["10.0.1.11:8080"]);
    world.update(service.members[0], json!({"weight": 1}));
    assert_eq!((shares(&mut world, service), world.all_rows_of(service.lb).count()), ("11*1".into(), 1));
}

#[test]
fn a_removed_members_floating_ip_is_released_once_when_it_has_drained_or_its_balancer_goes() {
    let ends: [fn(&mut World, Service); 2] =
        [|world, _| world.age = Some(3600), |world, it| world.delete(it.lb)];
    let requests = |world: &mut World| {
        world.settle().iter().filter(|change| matches!(change.object(), LbObject::Refresh { .. })).count()
    };
    for end in ends {
        let (mut world, service) = World::serving();
        world.floating_ip("203.0.113.12", "10.0.1.12");
        world.floating_ip("203.0.113.50", "10.0.1.50");
        world.settle();
        world.delete(service.members[1]);
        assert_eq!(requests(&mut world), 0);
        end(&mut world, service);
        assert_eq!(requests(&mut world), 1);
        assert_eq!(world.all_rows_of(service.lb).count(), world.rows_of(service.lb).len());
    }
}

#[test]
fn a_removed_member_is_let_go_when_it_gets_a_distributed_floating_ip() {
    let (mut world, service) = World::serving();
    world.delete(service.members[1]);
    world.settle();
    assert_eq!(world.helper_backends(service.lb, "draining"), ["10.0.1.12:8080"]);
    world.floating_ip("203.0.113.12", "10.0.1.12");
    world.settle();
    assert_eq!(world.all_rows_of(service.lb).count(), 1);
}

#[test]
fn a_backup_serves_only_while_no_other_member_does() {
    let (mut world, service, monitor) = World::monitoring();
    let backup = member_with(&mut world, service, "10.0.2.11", json!({"backup": true}));
    assert_eq!(
        (shares(&mut world, service), world.status(backup)),
        ("11*1 12*1".into(), "ACTIVE ONLINE".into())
    );
    world.probe("10.0.1.11", "offline");
    assert_eq!(shares(&mut world, service), "12*1");
    world.probe("10.0.1.12", "offline");
    world.settle();
    assert_eq!(world.shares(service.lb, FRONT), [("10.0.2.11:8080".into(), 1)]);
    assert_eq!(world.status(service.pool), "ACTIVE DEGRADED");
    world.probe("10.0.1.11", "online");
    world.settle();
    assert_eq!(world.shares(service.lb, FRONT), [("10.0.1.11:8080".into(), 1)]);
    assert_eq!(world.helper_backends(service.lb, "draining"), ["10.0.2.11:8080"]);

    world.delete(monitor);
    world.enable(service.members[0], false);
    world.update(service.members[1], json!({"weight": 0}));
    world.settle();
    assert_eq!(world.shares(service.lb, FRONT), [("10.0.2.11:8080".into(), 1)]);
}

#[test]
fn a_new_member_gets_nothing_until_a_probe_passes_and_an_absent_status_revokes_nothing() {
    let (mut world, service, _) = World::monitoring();
    world.machine("10.0.1.13");
    world.silent = vec!["10.0.1.11", "10.0.1.12", "10.0.1.13"];
    let member = world.member(service.pool, "10.0.1.13");
    let mut then = |status: Option<&str>| {
        world.table("Service_Monitor").clear();
        status.into_iter().for_each(|status| world.probe("10.0.1.13", status));
        format!("{}, {}", shares(&mut world, service), world.status(member))
    };
    assert_eq!(then(None), "11*1 12*1, ACTIVE OFFLINE");
    assert_eq!(then(Some("offline")), "11*1 12*1, ACTIVE ERROR");
    assert_eq!(then(None), "11*1 12*1, ACTIVE ERROR");
    assert_eq!(then(Some("online")), "11*1 12*1 13*1, ACTIVE ONLINE");
    assert_eq!(then(None), "11*1 12*1 13*1, ACTIVE ONLINE");
    assert_eq!(world.helper_backends(service.lb, "probes"), [""; 0]);

    world.table("Load_Balancer").clear();
    world.collect_garbage();
    assert_eq!(shares(&mut world, service), "11*1 12*1 13*1", "lost rows must not wait for new probes");
}

#[test]
fn a_port_that_is_down_or_new_is_not_admitted_without_a_probe() {
    let (mut world, service) = World::serving();
    world.silent = vec!["10.0.1.11", "10.0.1.12"];
    set_up(&mut world, "10.0.1.12", false);
    world.monitor(service.pool);
    assert_eq!(shares(&mut world, service), "11*1");
    assert_eq!(world.status(service.members[1]), "ACTIVE ERROR");

    set_up(&mut world, "10.0.1.11", false);
    assert_eq!(shares(&mut world, service), "11*1", "a wiped southbound database shows every port as down");
    world.delete_port(world.port_at("10.0.1.11").unwrap());
    world.machine("10.0.1.11");
    assert_eq!(shares(&mut world, service), "");
}

#[test]
fn a_member_is_judged_at_its_monitor_address_and_port_too() {
    let diversions = [
        (json!({"monitor_port": 9000}), "10.0.1.11", 9000),
        (json!({"monitor_address": "10.0.2.11"}), "10.0.2.11", 8080),
    ];
    for (fields, address, port) in diversions {
        let (mut world, service, _) = World::monitoring();
        world.update(service.members[0], fields);
        assert_eq!(shares(&mut world, service), "11*1 12*1");
        assert_eq!(world.helper_backends(service.lb, "probes"), [format!("{address}:{port}")]);
        assert!(world.port_names().contains(&format!("ovn-lb-hm-{}", world.subnet_of(address))));
        world.probe_port(address, port, "offline");
        assert_eq!(
            (shares(&mut world, service), world.status(service.members[0])),
            ("12*1".into(), "ACTIVE ERROR".into())
        );
        world.probe_port(address, port, "online");
        assert_eq!(shares(&mut world, service), "11*1 12*1");
        // No daemon acts here.
        world.probe("10.0.1.11", "offline");
        assert_eq!(world.shares(service.lb, FRONT), [("10.0.1.12:8080".into(), 1)]);

        world.update(service.members[1], json!({"monitor_address": "10.0.2.99"}));
        assert_eq!(shares(&mut world, service), "");
        assert!(explain(&world.inputs(), service.lb).to_string().contains("has its monitor_address"));
    }
}

#[test]
fn an_allowed_address_pair_serves_while_one_of_its_ports_passes() {
    for (is_reserved, version) in [(false, "25.03.0"), (true, "25.03.0"), (false, "26.09.0")] {
        let (mut world, service, _) = World::monitoring();
        let global = world.rows("NB_Global").next().unwrap().0;
        world.at(global)["options"] = json!(["map", [["northd_internal_version", version]]]);
        ["10.0.2.11", "10.0.2.12"].into_iter().for_each(|holder| pair(&mut world, holder, "10.0.2.77/32"));
        if is_reserved {
            let port = world.port("10.0.2.77", "", "", "");
            world.at(world.switch_port(port).unwrap())["type"] = json!("virtual");
        }
        let member = world.member(service.pool, "10.0.2.77");
        world.probe("10.0.2.11", "offline");
        assert_eq!(shares(&mut world, service), "11*1 12*1 77*1");
        assert_eq!(
            world.checks(service.lb).is_empty(),
            version == "26.09.0",
            "it would start offline for good"
        );
        for holder in ["10.0.2.11", "10.0.2.12"] {
            let mut world = world.clone();
            world.probe("10.0.2.11", "online");
            world.at(world.switch_port(world.port_at(holder).unwrap()).unwrap())["enabled"] = json!(false);
            assert_eq!(shares(&mut world, service), "11*1 12*1 77*1");
        }
        world.probe("10.0.2.12", "offline");
        world.probe("10.0.1.12", "offline");
        assert_eq!(
            (shares(&mut world, service), world.status(member)),
            ("11*1".into(), "ACTIVE ERROR".into())
        );
    }
}

#[test]
fn a_member_without_a_subnet_is_found_on_the_vips_routers_and_stays_when_a_twin_comes() {
    let (mut world, service, _) = World::monitoring();
    let subnet = world.subnet_of("10.0.2.11");
    let member = member_with(&mut world, service, "10.0.2.11", json!({"subnet_id": null}));
    world.settle();
    assert_eq!((world.status(member), world.plan().notices), ("ACTIVE ONLINE".into(), vec![]));
    for _ in 0..4 {
        let name = world.fresh_id().to_string();
        world.router(&name);
        world.interface(&name, "10.0.1.2");
        world.network("twin", &["10.0.2.0/24"]);
        world.interface(&name, "10.0.2.1");
        world.settle();
        let listed = &world.column(service.lb, "tcp", "external_ids")[&format!("pool_{}", service.pool)];
        assert!(listed.ends_with(&format!("10.0.2.11:8080_{subnet}")), "{listed}");
    }
    assert!(world.plan().notices[0].contains("has no subnet_id, and 5 subnets"));
}

#[test]
fn each_pool_hashes_in_its_own_way_with_its_own_checks_and_none_has_affinity() {
    let (mut world, service, _) = World::monitoring();
    world.additional_vip(service.lb, "fd00:1::50");
    world.at(world.rows_of(service.lb)[0])["options"] = json!(["map", [["affinity_timeout", "360"]]]);
    let sticky = world.pool(service.lb, "HTTPS");
    world
        .update(sticky, json!({"lb_algorithm": "ROUND_ROBIN", "session_persistence": {"type": "SOURCE_IP"}}));
    world.listener(service.lb, "HTTPS", 443, Some(sticky));
    world.member(sticky, "10.0.2.11");
    world.monitor(sticky);
    let rows = |world: &mut World| {
        world.settle();
        let describe = |(uuid, row): (Uuid, &Value)| {
            assert_eq!((pairs(&row["options"]), world.attachments(uuid).len()), ([].into(), 3));
            let fields = set(&row["selection_fields"])
                .into_iter()
                .filter_map(|it| Some(it.as_str()?.strip_suffix("_src")?.to_owned()));
            let fronts = Vec::from_iter(pairs(&row["vips"]).into_keys()).join(" ");
            format!(
                "{fronts} by {}, {} checks",
                Vec::from_iter(fields).join(" "),
                uuids(&row["health_check"]).len()
            )
        };
        let mut rows = Vec::from_iter(world.all_rows_of(service.lb).map(describe));
        rows.sort();
        rows
    };
    assert_eq!(rows(&mut world), ["10.0.1.50:443 by ip ipv6, 2 checks", "10.0.1.50:80 by ip tp, 2 checks"]);
    assert_eq!(world.plan().notices, [""; 0]);
    world.delete(service.listener);
    world.delete(service.pool);
    assert_eq!(rows(&mut world), ["10.0.1.50:443 by ip ipv6, 2 checks"]);
    assert_eq!(world.vips(service.lb, "tcp").len(), 1, "the BGP drivers read the main row");
}

#[test]
fn members_of_a_pool_that_hashes_by_source_keep_their_positions() {
    let (mut world, service) = World::serving();
    world.update(service.pool, json!({"lb_algorithm": "SOURCE_IP"}));
    ["10.0.2.11", "10.0.2.12"].into_iter().for_each(|address| _ = world.member(service.pool, address));
    world.settle();
    world.delete(service.members[0]);
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.2.12:8080,10.0.1.12:8080,10.0.2.11:8080"]);
    world.delete(service.members[1]);
    world.member(service.pool, "10.0.1.13");
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.2.12:8080,10.0.1.13:8080,10.0.2.11:8080"]);

    world.monitor(service.pool);
    world.machine("10.0.1.13");
    world.settle();
    world.listener(service.lb, "TCP", 443, Some(service.pool));
    world.probe("10.0.2.12", "offline");
    world.settle();
    let lists = Vec::from_iter(world.column(service.lb, "tcp", "vips").into_values());
    assert_eq!(lists, ["10.0.2.11:8080,10.0.1.13:8080"; 2]);
}

#[test]
fn in_a_persistent_pair_the_clients_of_the_healthy_member_never_move() {
    let (mut world, service, _) = World::monitoring();
    world.update(service.pool, json!({"session_persistence": {"type": "SOURCE_IP"}}));
    for (status, backends) in [("offline", "10.0.1.12:8080"), ("online", "10.0.1.11:8080,10.0.1.12:8080")] {
        world.probe("10.0.1.11", status);
        world.settle();
        assert_eq!(world.column(service.lb, "tcp", "vips")[FRONT], backends);
    }
}

#[test]
fn an_adopted_member_that_is_down_is_taken_out_once_others_have_results() {
    let (mut world, service, _) = World::monitoring();
    world.table("Service_Monitor").clear();
    world.silent = vec!["10.0.1.11"];
    set_up(&mut world, "10.0.1.11", false);
    assert_eq!(
        (shares(&mut world, service), world.status(service.members[0])),
        ("12*1".into(), "ACTIVE ERROR".into())
    );
}

#[test]
fn a_new_monitor_port_interrupts_nothing_where_checks_start_offline() {
    let (mut world, service, _) = World::monitoring();
    let global = world.rows("NB_Global").next().unwrap().0;
    world.at(global)["options"] = json!(["map", [["northd_internal_version", "26.09.0"]]]);
    world.update(service.members[0], json!({"monitor_port": 9000}));
    world.probe_port("10.0.1.11", 9000, "offline");
    for (age, expected) in [(1, "11*1 12*1"), (60, "12*1")] {
        world.age = Some(age);
        assert_eq!(shares(&mut world, service), expected);
    }
}

#[test]
fn a_request_that_needs_ipv6_hashing_ends_in_error_where_ovn_has_none() {
    let mut world = World::example();
    world.missing.insert("Load_Balancer.selection_fields=ipv6_src".into());
    let lb = world.balancer("fd00:1::50");
    let pool = world.pool(lb, "TCP");
    world.listener(lb, "TCP", 80, Some(pool));
    let first = world.member(pool, "fd00:1::11");
    world.settle();
    assert_eq!(
        (world.status(first), set(&world.row(lb, "tcp")["selection_fields"]).len()),
        ("ACTIVE NO_MONITOR".into(), 4)
    );

    let mut adopted = world.clone();
    adopted.at(pool)["lb_algorithm"] = json!("SOURCE_IP");
    let second = adopted.member(pool, "fd00:1::12");
    adopted.settle();
    assert_eq!([second, pool].map(|id| adopted.status(id)), ["ERROR NO_MONITOR", "ACTIVE ONLINE"]);
    assert!(adopted.plan().notices[0].contains("cannot hash an IPv6 source"));

    world.update(pool, json!({"lb_algorithm": "SOURCE_IP"}));
    world.settle();
    assert_eq!(world.status(pool), "ERROR ERROR");
    assert_eq!(set(&world.row(lb, "tcp")["selection_fields"]).len(), 4, "its clients must stay spread");
    world.at(world.rows_of(lb)[0])["options"] = json!(["map", [["affinity_timeout", "360"]]]);
    assert_eq!(world.settle(), [], "an affinity that it has is all that keeps its clients");
    world.update(pool, json!({"lb_algorithm": "ROUND_ROBIN"}));
    world.settle();
    assert_eq!((world.status(pool), world.plan().notices), ("ACTIVE ONLINE".into(), vec![]));
}
