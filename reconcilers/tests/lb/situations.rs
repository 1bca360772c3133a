//! Rows, ports and statuses in situations that no recording has.

use reconcilers::lb::{self, Backend, explain};
use reconcilers::plan::Style;
use serde_json::json;
use testkit::lb::World;

#[test]
fn a_new_balancer_reads_as_one_group_in_the_order_of_the_work() {
    let mut world = World::example();
    let lb = world.balancer("203.0.113.50");
    let pool = world.pool(lb, "UDP");
    let listener = world.listener(lb, "UDP", 53, Some(pool));
    let member = world.member(pool, "10.0.3.11");
    let [router, switch] =
        ["other", "far"].map(|name| world.get(world.named(name)).unwrap()["name"].as_str().unwrap());
    let expected = format!(
        "load balancer {lb}: PENDING_CREATE in Octavia
  + row for UDP, 203.0.113.50:53 to 10.0.3.11:8080
  + attachment of the row for UDP to router {router}
  + attachment of the row for UDP to switch {switch}
  ~ status of member {member}: ACTIVE, NO_MONITOR  (was: PENDING_CREATE, OFFLINE)
  ~ status of pool {pool}: ACTIVE, ONLINE  (was: PENDING_CREATE, OFFLINE)
  ~ status of listener {listener}: ACTIVE, ONLINE  (was: PENDING_CREATE, OFFLINE)
  ~ status of loadbalancer {lb}: ACTIVE, ONLINE  (was: PENDING_CREATE, OFFLINE)

Plan: 3 to add, 4 to change, 0 to remove.
"
    );
    assert_eq!(world.plan().to_text(Style::Plain), expected);
}

#[test]
fn an_update_shows_only_the_values_that_change() {
    let (mut world, service) = World::serving();
    world.enable(service.lb, false);
    assert_eq!(
        world.plan().actions[0].change.to_string(),
        "~ row for TCP: set external_ids:enabled=False (was True); drop vips:10.0.1.50:80=10.0.1.11:8080,10.0.1.12:8080"
    );
}

#[test]
fn the_first_row_takes_a_protocol_and_gives_it_up_in_place() {
    let mut world = World::example();
    let lb = world.balancer("10.0.1.50");
    world.settle();
    let first = world.rows_of(lb);
    let listener = world.listener(lb, "SCTP", 3868, None);
    world.settle();
    assert_eq!((world.rows_of(lb), world.vips(lb, "sctp")), (first.clone(), vec![]));
    world.delete(listener);
    world.settle();
    assert_eq!((world.rows_of(lb), world.vips(lb, "")), (first, vec![]));
}

#[test]
fn of_duplicate_rows_the_one_that_serves_stays() {
    let (mut world, service) = World::serving();
    let serving = world.rows_of(service.lb);
    for protocol in [json!("tcp"), json!("tcp"), json!(["set", []])] {
        let ids = json!(["map", [["neutron:vip", "10.0.1.50"]]]);
        world.insert("Load_Balancer", json!({"name": service.lb, "protocol": protocol, "external_ids": ids}));
    }
    assert!(world.settle().iter().all(|change| change.is_removal()));
    assert_eq!(world.rows_of(service.lb), serving);
}

#[test]
fn the_order_of_backends_and_the_keys_of_other_software_survive() {
    let (mut world, service) = World::serving();
    let (row, key) = (world.rows_of(service.lb)[0], format!("pool_{}", service.pool));
    let listed = &world.column(service.lb, "tcp", "external_ids")[&key];
    world.set_entry(row, &key, Some(&Vec::from_iter(listed.rsplit(',')).join(",")));
    world.set_entry(row, "audit:owner", Some("them"));
    world.at(row)["options"] = json!(["map", [["reject", "true"]]]);
    world.member(service.pool, "10.0.2.11");
    world.enable(service.pool, false);
    world.settle();
    world.enable(service.pool, true);
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.1.12:8080,10.0.1.11:8080,10.0.2.11:8080"]);
    assert_eq!(world.column(service.lb, "tcp", "external_ids")["audit:owner"], "them");
    assert_eq!(world.column(service.lb, "tcp", "options")["reject"], "true");
}

#[test]
fn a_shared_source_port_goes_with_its_last_user_and_before_the_report() {
    let (mut world, first, _) = World::monitoring();
    let second = world.service("10.0.1.60");
    world.monitor(second.pool);
    world.delete(first.lb);
    world.settle();
    assert_eq!(
        world.port_names(),
        [format!("ovn-lb-hm-{}", world.subnet_of("10.0.1.11")), format!("ovn-lb-vip-{}", second.lb)]
    );
    world.delete(second.lb);
    let mut backends: Vec<_> = world.settle().iter().map(|change| Backend::of(change.object())).collect();
    backends.dedup();
    assert_eq!((backends, world.port_names()), (Backend::ALL.into(), vec![]));
}

#[test]
fn of_duplicate_source_ports_the_one_in_use_stays() {
    let (mut world, service, _) = World::monitoring();
    let (before, name) = (world.facts(), format!("ovn-lb-hm-{}", world.subnet_of("10.0.1.11")));
    for address in ["10.0.1.5", "10.0.1.6", "10.0.1.7"] {
        world.port(address, &name, "ovn-lb-hm:distributed", &name);
    }
    assert!(world.settle().iter().all(|change| change.is_removal()));
    assert_eq!(world.facts(), before);
    assert!(world.column(service.lb, "tcp", "ip_port_mappings")["10.0.1.11"].ends_with(":10.0.1.101"));
}

#[test]
fn a_member_on_a_full_subnet_fails_alone_and_recovers_with_the_next_request() {
    let (mut world, service, monitor) = World::monitoring();
    world.exhausted.push(world.subnet_of("10.0.2.11"));
    let member = world.member(service.pool, "10.0.2.11");
    world.settle();
    assert_eq!(
        [member, monitor, service.lb].map(|id| world.status(id)),
        ["ERROR ERROR", "ACTIVE ONLINE", "ACTIVE DEGRADED"]
    );
    (world.exhausted, world.memory) = Default::default();
    world.update(service.lb, json!({}));
    world.settle();
    assert_eq!([member, service.lb].map(|id| world.status(id)), ["ACTIVE ONLINE"; 2]);
}

#[test]
fn a_source_port_that_was_deleted_and_cannot_be_made_again_leaves_the_mappings() {
    let (mut world, _, _) = World::monitoring();
    world.delete_port(world.port_at("10.0.1.101").unwrap());
    let before = world.facts();
    world.exhausted.push(world.subnet_of("10.0.1.11"));
    world.settle();
    assert_eq!(world.facts(), before);
}

#[test]
fn a_member_whose_port_lists_no_address_is_still_probed() {
    let (mut world, _, _) = World::monitoring();
    let row = world.switch_port(world.port_at("10.0.1.11").unwrap()).unwrap();
    world.at(row)["addresses"] = json!("unknown");
    assert_eq!(world.settle(), []);
}

#[test]
fn a_member_whose_network_has_vanished_can_be_deleted() {
    let (mut world, service) = World::serving();
    let member = world.member(service.pool, "10.0.3.11");
    world.delete_network("far");
    world.settle();
    assert_eq!([member, service.lb].map(|id| world.status(id)), ["ERROR ERROR", "ACTIVE ONLINE"]);
    world.delete(member);
    world.settle();
    assert_eq!(world.status(member), "gone");
}

#[test]
fn a_balancer_whose_vip_port_is_gone_gets_no_row_and_can_be_deleted() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    world.delete_port(world.port_at("10.0.1.50").unwrap());
    world.settle();
    assert_eq!([service.lb, service.pool].map(|id| world.status(id)), ["ERROR ERROR"; 2]);
    assert!(world.rows_of(service.lb).is_empty());
    world.delete(service.lb);
    world.settle();
    assert_eq!(world.status(service.lb), "gone");
}

#[test]
fn a_balancer_in_error_is_not_revived_until_a_failover() {
    let (mut world, service) = World::serving();
    world.remove(world.rows_of(service.lb)[0]);
    world.collect_garbage();
    [service.lb, service.pool]
        .into_iter()
        .for_each(|id| world.report(id, &json!({"provisioning_status": "ERROR"})));
    assert_eq!(world.settle(), []);
    world.update(service.lb, json!({}));
    world.settle();
    assert_eq!([service.lb, service.pool].map(|id| world.status(id)), ["ACTIVE ONLINE"; 2]);
    assert_eq!(world.vips(service.lb, "tcp").len(), 1);
}

#[test]
fn children_left_pending_under_an_active_balancer_are_finished() {
    let (mut world, service) = World::serving();
    world.delete(service.members[0]);
    world.report(service.lb, &json!({"provisioning_status": "ACTIVE"}));
    world.settle();
    assert_eq!([service.members[0], service.pool].map(|id| world.status(id)), ["gone", "ACTIVE ONLINE"]);
}

#[test]
fn a_vip_port_that_serves_something_else_outlives_its_balancer() {
    let mut world = World::example();
    let given = world.port("10.0.1.50", "mine", "", "");
    let balancers = ["10.0.1.50", "10.0.1.51", "10.0.1.52"].map(|vip| world.balancer(vip));
    let [attached, lent] = ["10.0.1.51", "10.0.1.52"].map(|vip| world.port_at(vip).unwrap());
    world.at(attached)["device_id"] = json!("a server");
    world.balancer("10.0.1.52");
    let before = [given, attached, lent].map(|port| world.get(port).cloned());
    world.settle();
    assert!(world.plan().notices[0].ends_with("is in use by a server and is left alone"));
    balancers.into_iter().for_each(|lb| world.delete(lb));
    world.settle();
    assert_eq!(balancers.map(|lb| world.status(lb)), ["gone"; 3]);
    assert_eq!([given, attached, lent].map(|port| world.get(port).cloned()), before);
}

#[test]
fn centralising_is_refused_once_the_vip_has_lost_its_floating_ip() {
    let (mut world, service) = World::serving();
    world.floating_ip("203.0.113.11", "10.0.1.11");
    world.floating_ip("203.0.113.50", "10.0.1.50");
    let inputs = world.inputs();
    let ops = lb::transaction(&inputs, service.lb, &lb::batch(&world.plan(), Backend::Northbound));
    assert!(world.clone().transact(&ops));
    world.remove_floating_ip("203.0.113.50");
    assert!(!world.transact(&ops));
}

#[test]
fn the_explanation_names_the_member_that_fails_and_the_listener_that_leads_nowhere() {
    let (mut world, service, _) = World::monitoring();
    let idle = world.listener(service.lb, "TCP", 443, None);
    world.probe("10.0.1.11", "offline");
    world.settle();
    let text = explain(&world.inputs(), service.lb).to_string();
    let lines = [
        format!("load balancer {} is in service: Octavia shows ACTIVE and DEGRADED", service.lb),
        format!("  listener {idle} on TCP port 443: it has no pool"),
        format!("  member {} at 10.0.1.11:8080: it fails its health check", service.members[0]),
    ];
    assert!(lines.iter().all(|line| text.lines().any(|found| found == line)), "{text}");
    assert_eq!(world.inputs().balancers_at("10.0.1.50".parse().unwrap()), [service.lb]);

    world.enable(service.lb, false);
    world.settle();
    assert!(!explain(&world.inputs(), service.lb).in_service);
}

#[test]
fn a_network_or_router_that_goes_during_a_create_or_a_delete_is_dropped_and_the_rest_goes_ahead() {
    for vanishing in ["near", "main", "other"] {
        let mut world = World::example();
        let service = world.service("10.0.1.50");
        world.member(service.pool, "10.0.3.11");
        let mut deleting = world.clone();

        // Between the plan and its transaction.
        let batch = world.plan();
        let ops = lb::transaction(&world.inputs(), service.lb, &lb::batch(&batch, Backend::Northbound));
        world.remove(world.named(vanishing));
        assert!(world.transact(&ops));
        world.settle();
        assert_eq!(world.status(service.lb), "ACTIVE ONLINE");
        let attached = world.attachments(world.rows_of(service.lb)[0]);
        assert!(attached.iter().any(|name| name == "web") && attached.iter().all(|name| name != vanishing));
        let routers = attached.iter().filter(|name| ["main", "other"].contains(&name.as_str())).count();
        assert_eq!(world.column(service.lb, "tcp", "external_ids")["lr_ref"].split(',').count(), routers);

        deleting.settle();
        deleting.delete(service.lb);
        deleting.remove(deleting.named(vanishing));
        deleting.settle();
        assert_eq!((deleting.status(service.lb), deleting.port_names()), ("gone".into(), vec![]));
    }
}

#[test]
fn deleting_what_ovn_does_not_have_reports_deleted() {
    let (mut world, service, monitor) = World::monitoring();
    world.set_entry(world.rows_of(service.lb)[0], &format!("pool_{}", service.pool), Some(""));
    world.delete(service.members[0]);
    world.settle();
    assert_eq!([service.members[0], service.lb].map(|id| world.status(id)), ["gone", "ACTIVE ONLINE"]);
    for object in [monitor, service.listener, service.pool, service.lb] {
        world.table("Load_Balancer").clear();
        world.collect_garbage();
        world.delete(object);
        world.settle();
        assert_eq!(world.status(object), "gone");
    }
    assert!(world.port_names().is_empty());
}

#[test]
fn whatever_is_disabled_is_offline_and_serves_nothing_and_enabling_restores_traffic_and_checks() {
    let (mut world, service, _) = World::monitoring();
    let before = world.facts();
    let other_member = ["10.0.1.50:80=10.0.1.12:8080"];
    let cases = [(service.lb, &[][..]), (service.listener, &[]), (service.pool, &["10.0.1.50:80="])];
    for (object, serving) in cases.into_iter().chain([(service.members[0], &other_member[..])]) {
        // It was failing when it was switched off, and OVN forgets that with the backend.
        world.probe("10.0.1.11", "offline");
        world.enable(object, false);
        world.settle();
        assert_eq!(world.status(object), "ACTIVE OFFLINE");
        assert_eq!(world.vips(service.lb, "tcp"), serving);
        world.table("Service_Monitor").clear();
        world.enable(object, true);
        world.settle();
        assert_eq!(world.facts(), before);
    }
}

#[test]
fn every_address_and_port_is_checked_in_whichever_order_monitor_floating_ips_and_listener_come() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (mut world, service) = World::serving();
        world.additional_vip(service.lb, "10.0.1.51");
        for step in order {
            match step {
                0 => world.monitor(service.pool),
                1 => world.listener(service.lb, "TCP", 443, Some(service.pool)),
                _ => {
                    world.floating_ip("203.0.113.50", "10.0.1.50");
                    world.floating_ip("203.0.113.51", "10.0.1.51")
                }
            };
            world.settle();
        }
        let fronts = Vec::from_iter(world.column(service.lb, "tcp", "vips").into_keys());
        assert_eq!((fronts.len(), world.checks(service.lb)), (8, fronts), "{order:?}");
    }
}

#[test]
fn both_routers_of_the_vips_subnet_and_their_tenant_networks_have_the_row_until_one_leaves() {
    let (mut world, service) = World::serving();
    let row = world.rows_of(service.lb)[0];
    world.interface("other", "10.0.1.2");
    world.network("late", &["10.0.4.0/24"]);
    world.interface("other", "10.0.4.1");
    world.settle();
    assert_eq!(world.attachments(row), ["far", "late", "main", "near", "other", "web"]);
    world.delete_port(world.port_at("10.0.1.2").unwrap());
    world.settle();
    assert_eq!(world.attachments(row), ["main", "near", "web"]);
}

#[test]
fn a_routers_provider_network_gets_no_row_unless_the_operator_asks() {
    let by_key = |world: &mut World, switch| {
        world.set_entry(switch, "neutron:provnet-physical-network", Some("physnet1"));
    };
    let by_port = |world: &mut World, switch| {
        let port = world.insert("Logical_Switch_Port", json!({"name": "provnet-1", "type": "localnet"}));
        world.link(switch, "ports", port, true);
    };
    for make_provider in [by_key, by_port] {
        let (mut world, service) = World::serving();
        let (row, switch) = (world.rows_of(service.lb)[0], world.named("near"));
        let before = world.inputs();
        make_provider(&mut world, switch);
        assert!(lb::affected(&before, &world.inputs()).contains(&service.lb));
        assert!(world.plan().notices[0].contains("will no longer reach it"));
        world.member(service.pool, "10.0.2.11");
        world.settle();
        assert_eq!(world.attachments(row), ["main", "web"]);
        assert!(world.plan().notices.is_empty());

        let before = world.inputs();
        world.set_entry(switch, "ovn-reconciler-load-balancers", Some("true"));
        assert!(lb::affected(&before, &world.inputs()).contains(&service.lb));
        world.settle();
        assert_eq!(world.attachments(row), ["main", "near", "web"]);
    }
}
