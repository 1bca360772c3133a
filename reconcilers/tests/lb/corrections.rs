//! Situations that ovn-octavia-provider gets wrong. Those that need its plug-in are in `tests/octavia`.

use reconcilers::lb::{self, Backend, LbObject};
use serde_json::json;
use testkit::lb::{World, pairs, plan_one, set};

const BOTH: &str = "10.0.1.50:80=10.0.1.11:8080,10.0.1.12:8080";
const SECOND: &str = "10.0.1.50:80=10.0.1.12:8080";

#[test]
fn a_write_planned_from_a_stale_copy_is_refused() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    let planned = |world: &World| {
        let inputs = world.inputs();
        lb::transaction(&inputs, service.lb, &lb::batch(&plan_one(&inputs, service.lb), Backend::Northbound))
    };
    let creation = planned(&world);
    world.settle();
    assert!(!world.transact(&creation), "a second row was made");

    world.enable(service.members[0], false);
    let stale = planned(&world);
    world.member(service.pool, "10.0.2.11");
    world.settle();
    assert!(!world.transact(&stale), "a member was lost");
}

#[test]
fn a_protocol_that_ovn_lacks_fails_alone() {
    let (mut world, service) = World::serving();
    let listener = world.listener(service.lb, "HTTP", 8000, None);
    world.settle();
    assert_eq!([listener, service.listener].map(|id| world.status(id)), ["ERROR ERROR", "ACTIVE ONLINE"]);
    assert!(world.status(service.lb).starts_with("ACTIVE"));
    assert_eq!(world.rows_of(service.lb).len(), 1);
    assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
}

#[test]
fn hashing_follows_each_update_of_the_algorithm_and_the_persistence() {
    let (mut world, service) = World::serving();
    let updates = [
        (json!({"lb_algorithm": "SOURCE_IP"}), false),
        (json!({"lb_algorithm": "SOURCE_IP_PORT"}), true),
        (json!({"session_persistence": {"type": "SOURCE_IP"}}), false),
        (json!({"session_persistence": null}), true),
        (json!({"session_persistence": {"type": "HTTP_COOKIE"}}), true),
    ];
    for (fields, hashes_ports) in updates {
        world.update(service.pool, fields);
        world.settle();
        let expected = &["ip_dst", "ip_src", "tp_dst", "tp_src"][..if hashes_ports { 4 } else { 2 }];
        assert_eq!(set(&world.row(service.lb, "tcp")["selection_fields"]), expected);
        assert_eq!(world.status(service.pool), "ACTIVE ONLINE");
    }
}

#[test]
fn a_request_cut_off_between_its_rows_and_its_report_is_finished_without_another_write() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    assert_eq!([world.step(1).len(), world.step(1).len()], [4, 1], "the rows, and one status");
    assert_eq!(world.status(service.lb), "PENDING_CREATE OFFLINE");
    assert!(world.settle().iter().all(|change| matches!(change.object(), LbObject::Status(_))));
    assert_eq!(world.status(service.lb), "ACTIVE ONLINE");
}

#[test]
fn a_member_without_a_subnet_can_be_deleted_and_so_can_its_pool() {
    let (mut world, service) = World::serving();
    service.members.into_iter().for_each(|member| world.update(member, json!({"subnet_id": null})));
    world.settle();
    let entry = format!("member_{}_10.0.1.12:8080_{}", service.members[1], world.subnet_of("10.0.1.50"));
    world.delete(service.members[0]);
    world.settle();
    assert_eq!(world.column(service.lb, "tcp", "external_ids")[&format!("pool_{}", service.pool)], entry);
    world.delete(service.pool);
    world.settle();
    assert_eq!([service.pool, service.members[1]].map(|id| world.status(id)), ["gone", "gone"]);
}

#[test]
fn a_disabled_monitor_stops_probing_and_stays_listed() {
    let (mut world, service, monitor) = World::monitoring();
    world.probe("10.0.1.11", "offline");
    world.enable(monitor, false);
    world.settle();
    assert!(
        world.checks(service.lb).is_empty() && world.column(service.lb, "tcp", "ip_port_mappings").is_empty()
    );
    assert_eq!(
        world.column(service.lb, "tcp", "external_ids")["octavia:healthmonitors"],
        format!(r#"["{monitor}"]"#)
    );
    assert_eq!(
        [monitor, service.members[0]].map(|id| world.status(id)),
        ["ACTIVE OFFLINE", "ACTIVE NO_MONITOR"]
    );
}

#[test]
fn ports_and_mappings_of_old_releases_are_brought_up_to_date_in_place() {
    let mut world = World::example();
    let lb = world.balancer("fd00:1::50");
    let pool = world.pool(lb, "TCP");
    world.member(pool, "fd00:1::11");
    world.monitor(pool);
    world.settle();
    let right = world.facts();

    let (vip, source) = (world.port_at("fd00:1::50").unwrap(), world.port_at("fd00:1::64").unwrap());
    (world.at(vip)["device_owner"], world.at(vip)["device_id"]) = (json!(""), json!(""));
    (world.at(source)["device_owner"], world.at(source)["device_id"]) =
        (json!("network:distributed"), json!(""));
    let bare = format!("{}:fd00:1::64", world.port_at("fd00:1::11").unwrap());
    world.at(world.rows_of(lb)[0])["ip_port_mappings"] = json!(["map", [["fd00:1::11", bare]]]);
    assert_eq!(world.settle().iter().map(|change| change.verb()).collect::<Vec<_>>(), ["update"; 3]);
    assert_eq!(world.facts(), right);
}

#[test]
fn a_create_that_fails_in_part_keeps_its_vip_port_until_it_is_deleted() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    let monitor = world.monitor(service.pool);
    world.exhausted.push(world.subnet_of("10.0.1.11"));
    world.settle();
    assert_eq!([monitor, service.lb].map(|id| world.status(id)), ["ERROR ERROR", "ACTIVE ONLINE"]);
    assert!(world.checks(service.lb).is_empty(), "a check without mappings stops all traffic");
    assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
    assert_eq!(world.port_names(), [format!("ovn-lb-vip-{}", service.lb)]);
    world.delete(service.lb);
    world.settle();
    assert!(world.port_names().is_empty() && world.rows_of(service.lb).is_empty());
}

#[test]
fn the_row_of_a_second_protocol_has_the_balancers_state_and_its_own_counts() {
    let (mut world, service) = World::serving();
    world.enable(service.lb, false);
    let pool = world.pool(service.lb, "UDP");
    world.listener(service.lb, "UDP", 53, Some(pool));
    world.member(pool, "10.0.1.11");
    world.settle();
    let switch = world.get(world.named("web")).unwrap()["name"].clone();
    for (protocol, count) in [("tcp", 3), ("udp", 2)] {
        let ids = world.column(service.lb, protocol, "external_ids");
        assert_eq!((&*ids["enabled"], &ids["ls_refs"]), ("False", &format!("{{{switch}: {count}}}")));
        assert!(world.vips(service.lb, protocol).is_empty());
    }
}

#[test]
fn disabled_listeners_and_pools_are_linked_and_leave_no_key_behind() {
    let (mut world, service) = World::serving();
    let listeners = |world: &mut World| {
        world.settle();
        let ids = world.column(service.lb, "tcp", "external_ids").into_iter();
        Vec::from_iter(
            ids.filter(|(key, _)| key.starts_with("listener_")).map(|(key, value)| format!("{key}={value}")),
        )
    };
    let (listener, pool) = (service.listener, service.pool);
    world.enable(listener, false);
    world.enable(pool, false);
    assert_eq!(listeners(&mut world), [format!("listener_{listener}:D=80:pool_{pool}")]);
    world.enable(listener, true);
    world.enable(pool, true);
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
    world.update(listener, json!({"default_pool_id": null, "admin_state_up": false}));
    assert_eq!(listeners(&mut world), [format!("listener_{listener}:D=80:")]);
    world.delete(listener);
    assert!(listeners(&mut world).is_empty());
}

#[test]
fn a_member_created_disabled_gets_no_traffic_even_when_renamed() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    world.enable(service.members[0], false);
    for change in [json!({}), json!({"name": "renamed"})] {
        world.update(service.members[0], change);
        world.settle();
        assert_eq!(world.vips(service.lb, "tcp"), [SECOND]);
        assert_eq!(world.status(service.members[0]), "ACTIVE OFFLINE");
    }
}

#[test]
fn a_probe_error_marks_every_member_at_that_address_and_a_vanished_probe_marks_none() {
    let (mut world, service, _) = World::monitoring();
    let other = world.pool(service.lb, "TCP");
    let twin = world.member(other, "10.0.1.11");
    world.monitor(other);
    world.probe("10.0.1.11", "error");
    world.settle();
    assert_eq!([service.members[0], twin].map(|id| world.status(id)), ["ACTIVE ERROR"; 2]);
    world.table("Service_Monitor").clear();
    world.settle();
    assert_eq!([service.members[0], twin].map(|id| world.status(id)), ["ACTIVE ONLINE"; 2]);
    assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
}

#[test]
fn checks_follow_every_listener_of_a_pool_and_other_pools_get_no_mappings() {
    let (mut world, service, _) = World::monitoring();
    world.additional_vip(service.lb, "fd00:1::50");
    let second = world.listener(service.lb, "TCP", 443, Some(service.pool));
    let plain = world.pool(service.lb, "TCP");
    world.member(plain, "10.0.2.11");
    world.settle();
    assert_eq!(
        world.checks(service.lb),
        ["10.0.1.50:443", "10.0.1.50:80", "[fd00:1::50]:443", "[fd00:1::50]:80"]
    );
    assert_eq!(
        Vec::from_iter(world.column(service.lb, "tcp", "ip_port_mappings").into_keys()),
        ["10.0.1.11", "10.0.1.12"]
    );
    world.update(second, json!({"default_pool_id": plain}));
    world.settle();
    assert_eq!(world.checks(service.lb), ["10.0.1.50:80", "[fd00:1::50]:80"]);
}

#[test]
fn a_floating_ip_on_the_users_own_port_is_served_and_checked_until_it_goes() {
    let mut world = World::example();
    world.port("10.0.1.50", "mine", "", "");
    world.floating_ip("203.0.113.50", "10.0.1.50");
    let service = world.service("10.0.1.50");
    world.listener(service.lb, "TCP", 443, Some(service.pool));
    world.monitor(service.pool);
    world.settle();
    let fronts = |world: &World| Vec::from_iter(world.column(service.lb, "tcp", "vips").into_keys());
    assert_eq!(fronts(&world), ["10.0.1.50:443", "10.0.1.50:80", "203.0.113.50:443", "203.0.113.50:80"]);
    assert_eq!(world.checks(service.lb), fronts(&world));
    world.remove_floating_ip("203.0.113.50");
    world.settle();
    assert_eq!(fronts(&world), ["10.0.1.50:443", "10.0.1.50:80"]);
    assert_eq!(world.checks(service.lb), fronts(&world));
}

#[test]
fn a_health_change_unlocks_nothing_and_counts_for_the_whole_balancer() {
    let (mut world, service, _) = World::monitoring();
    world.listener(service.lb, "UDP", 53, None);
    world.settle();
    for (address, expected) in [("10.0.1.11", "ACTIVE DEGRADED"), ("10.0.1.12", "ACTIVE ERROR")] {
        world.probe(address, "offline");
        let unlocks =
            |object: &LbObject| matches!(object, LbObject::Status(status) if status.provisioning.is_some());
        assert!(!world.settle().iter().any(|change| unlocks(change.object())));
        assert_eq!([service.pool, service.listener, service.lb].map(|id| world.status(id)), [expected; 3]);
    }
}

#[test]
fn rows_that_were_lost_come_back_as_they_were() {
    let (mut world, service, _) = World::monitoring();
    world.floating_ip("203.0.113.50", "10.0.1.50");
    let pool = world.pool(service.lb, "UDP");
    world.listener(service.lb, "UDP", 53, Some(pool));
    world.member(pool, "10.0.3.11");
    world.enable(service.members[1], false);
    world.probe("10.0.1.11", "offline");
    world.settle();
    let before = world.live_facts();
    world.table("Load_Balancer").clear();
    world.collect_garbage();
    assert!(world.settle().iter().all(|change| Backend::of(change.object()) == Backend::Northbound));
    assert_eq!(world.live_facts(), before);
}

#[test]
fn routers_come_and_go_with_members_and_never_take_foreign_rows_along() {
    let (mut world, service) = World::serving();
    let row = world.rows_of(service.lb)[0];
    let foreign = world.insert("Load_Balancer", json!({"name": "pf-floatingip-1-tcp"}));
    world.link(world.named("web"), "load_balancer", foreign, true);
    let member = world.member(service.pool, "10.0.3.11");
    world.settle();
    assert_eq!(world.attachments(row), ["far", "main", "near", "other", "web"]);
    world.delete(member);
    world.settle();
    assert_eq!(world.attachments(row).len(), 5, "its connections pass that router");
    world.age = Some(3600);
    world.settle();
    assert_eq!(world.attachments(row), ["main", "near", "web"]);
    world.interface("other", "10.0.1.2");
    world.settle();
    assert_eq!(world.attachments(row), ["far", "main", "near", "other", "web"]);
    assert_eq!(world.attachments(foreign), ["web"]);
}

#[test]
fn an_additional_vip_brings_in_the_networks_of_its_family() {
    let mut world = World::example();
    let lb = world.balancer("fd00:1::50");
    world.settle();
    assert_eq!(world.attachments(world.rows_of(lb)[0]), ["main", "web"]);
    world.additional_vip(lb, "10.0.1.50");
    world.settle();
    assert_eq!(world.attachments(world.rows_of(lb)[0]), ["main", "near", "web"]);
}

#[test]
fn a_members_floating_ip_is_centralised_though_an_earlier_member_has_none() {
    let (mut world, service) = World::serving();
    let nat = world.floating_ip("203.0.113.12", "10.0.1.12");
    assert!(world.settle().is_empty());
    world.floating_ip("203.0.113.50", "10.0.1.50");
    world.settle();
    assert_eq!(["external_mac", "logical_port"].map(|column| set(&world.at(nat)[column]).len()), [0, 0]);

    world.delete(service.members[1]);
    world.age = Some(3600);
    let fip = pairs(&world.at(nat)["external_ids"])["neutron:fip_id"].parse().unwrap();
    let requests =
        world.settle().into_iter().filter(|change| matches!(change.object(), LbObject::Refresh { .. }));
    let request = LbObject::Refresh { floating_ip: fip, address: "203.0.113.12".into() };
    assert_eq!(Vec::from_iter(requests.map(|change| change.object().clone())), [request]);
}

#[test]
fn a_source_port_goes_though_another_tenant_probes_from_the_same_address() {
    let (mut world, _, monitor) = World::monitoring();
    let subnet = world.network("twin", &["10.0.1.0/24"])[0];
    world.machine("10.0.1.11");
    world.port("10.0.1.101", &format!("ovn-lb-hm-{subnet}"), "ovn-lb-hm:distributed", "");
    let other = world.service("10.0.1.60");
    world.monitor(other.pool);
    world.settle();
    assert!(world.column(other.lb, "tcp", "ip_port_mappings")["10.0.1.11"].ends_with(":10.0.1.101"));
    world.delete(monitor);
    world.settle();
    let sources = world.port_names().into_iter().filter(|name| name.starts_with("ovn-lb-hm-"));
    assert_eq!(Vec::from_iter(sources), [format!("ovn-lb-hm-{subnet}")]);
}
