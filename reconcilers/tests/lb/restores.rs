//! Octavia or the northbound database is restored from a backup, is empty, or is another cloud's.

use reconcilers::lb::{Job, OctaviaState, Planner, affected, explain, plan_all};
use reconcilers::plan::Style;
use serde_json::json;
use testkit::lb::{Edit, Service, World};

const BOTH: &str = "10.0.1.50:80=10.0.1.11:8080,10.0.1.12:8080";

/// The rows, attachments, NAT rows and ports: all but Octavia's statuses.
fn wiring(world: &World) -> Vec<(String, String)> {
    world
        .facts()
        .into_iter()
        .filter(|(key, _)| !key.starts_with("status") && !key.contains("overridden"))
        .collect()
}

fn pruning_plan(world: &World) -> Vec<String> {
    let inputs = world.inputs();
    let plan = Planner::new(&inputs, Job::all(&inputs), true).plan();
    plan.actions.iter().map(|action| action.change.to_string()).collect()
}

/// Makes the change to a serving load balancer, and then gives Octavia its earlier state back.
fn forgotten(change: impl FnOnce(&mut World, Service)) -> (World, World, Service) {
    let (mut world, service) = World::serving();
    let backup = world.clone();
    change(&mut world, service);
    world.settle();
    let before = wiring(&world);
    world.restore_octavia(&backup);
    world.settle();
    assert_eq!(wiring(&world), before);
    (world, backup, service)
}

#[test]
fn a_forgotten_balancer_is_kept_and_named_and_pruning_removes_what_its_plan_showed() {
    let (mut world, backup, _) = forgotten(|world, _| {
        let new = world.service("10.0.1.60");
        world.additional_vip(new.lb, "fd00:1::60");
        world.member(new.pool, "10.0.2.11");
        world.monitor(new.pool);
        world.floating_ip("203.0.113.60", "10.0.1.60");
        world.floating_ip("203.0.113.11", "10.0.2.11");
    });
    let lb = world.unknown().pop_first().unwrap();
    let named = format!("load balancer {lb} at 10.0.1.60, 203.0.113.60, fd00:1::60");
    assert!(world.plan().to_text(Style::Plain).contains(&named) && !world.plan().is_converged());
    assert!(Planner::of_all(&world.inputs()).to_text().contains(&named));
    let explanation = explain(&world.inputs(), lb);
    assert!(explanation.in_service && explanation.warnings[0].ends_with("remove it with apply --prune"));

    let shown = pruning_plan(&world);
    let count = |start| shown.iter().filter(|line| line.starts_with(start)).count();
    let kinds = ["- row", "- port ovn-lb-vip-", "- port ovn-lb-hm-", "+ request that Neutron distribute"];
    assert_eq!((kinds.map(count), shown.len()), ([1, 2, 2, 1], 6), "{shown:#?}");
    world.prune();
    assert_eq!((world.port_names(), world.rows_of(lb)), (backup.port_names(), vec![]));
    assert!(world.plan().is_converged() && world.memory.refreshed.contains_key(&lb));
}

#[test]
fn a_vip_port_stays_when_both_its_rows_and_its_record_are_lost() {
    let (mut world, _, _) = forgotten(|world, _| {
        let new = world.service("10.0.1.60");
        world.monitor(new.pool);
        world.mark_unclaimed("10.0.1.60");
    });
    let ports = world.port_names();
    world.table("Load_Balancer").clear();
    world.collect_garbage();
    world.settle();
    assert_eq!((world.port_names(), world.unknown().len()), (ports, 1));
    world.prune();
    assert_eq!(world.port_names().len(), 1);
}

#[test]
fn a_balancer_is_reported_only_after_its_port_has_lost_the_mark_of_a_failed_create() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    let port = world.mark_unclaimed("10.0.1.50");
    while world.status(service.lb).starts_with("PENDING") {
        assert!(!world.step(1).is_empty());
    }
    assert!(world.at(port)["description"].is_null());
}

#[test]
fn pruning_spares_the_users_own_port() {
    let (mut world, _, _) = forgotten(|world, _| {
        world.port("10.0.1.60", "mine", "", "");
        world.service("10.0.1.60");
    });
    world.prune();
    assert!(world.plan().is_converged() && world.port_at("10.0.1.60").is_some());
}

#[test]
fn an_empty_octavia_can_be_pruned_but_another_clouds_octavia_or_neutron_cannot() {
    let (world, service) = World::serving();
    let mut other = World::another_cloud();
    other.service("10.0.1.50");
    other.settle();
    let with = |change: &dyn Fn(&mut World)| {
        let mut world = world.clone();
        world.restore_octavia(&World::example());
        change(&mut world);
        world
    };
    assert_eq!(pruning_plan(&with(&|_| ())).len(), 2);
    for (mut world, cause) in [
        (with(&|world| world.restore_octavia(&other)), "none of Octavia's load balancers is on a network"),
        (with(&|world| world.restore_neutron(&other)), "Neutron does not show it"),
    ] {
        world.prune();
        assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
        assert!(world.plan().held[0].why.to_string().contains(cause), "{:?}", world.plan().held);
    }
}

#[test]
fn a_forgotten_balancer_follows_its_floating_ip() {
    let (mut world, _, _) = forgotten(|world, _| {
        world.service("10.0.1.60");
        world.floating_ip("203.0.113.60", "10.0.1.60");
    });
    let lb = world.unknown().pop_first().unwrap();
    let (before, vips) = (world.inputs(), world.vips(lb, "tcp"));
    world.remove_floating_ip("203.0.113.60");
    assert!(affected(&before, &world.inputs()).contains(&lb));
    assert_eq!(world.settle().len(), 1);
    assert_eq!(world.vips(lb, "tcp"), vips[..1]);
    world.floating_ip("203.0.113.60", "10.0.1.60");
    world.settle();
    assert_eq!(world.vips(lb, "tcp"), vips);
}

#[test]
fn a_deleted_balancer_that_a_backup_brings_back_does_not_take_its_successors_vip() {
    let mut world = World::example();
    world.port("10.0.1.50", "mine", "", "");
    let first = world.service("10.0.1.50");
    world.settle();
    let backup = world.clone();
    world.delete(first.lb);
    world.settle();
    let second = world.service("10.0.1.50");
    world.settle();
    world.restore_octavia(&backup);
    world.settle();
    assert_eq!([first, second].map(|it| world.rows_of(it.lb).len()), [0, 1]);
    assert_eq!(world.status(first.lb), "ACTIVE ERROR");
    assert!(world.plan().notices[0].contains(&format!("serves load balancer {}", second.lb)));
    world.prune();
    assert_eq!(world.facts(), backup.facts());
}

#[test]
fn a_forgotten_pool_keeps_its_listener_until_a_request_names_another_pool() {
    let (world, _, service) = forgotten(|world, it| {
        let pool = world.pool(it.lb, "TCP");
        world.member(pool, "10.0.2.11");
        world.update(it.listener, json!({"default_pool_id": pool}));
    });
    let others: [Edit; 4] = [
        |world, it| world.update(it.listener, json!({})),
        |world, it| world.delete(it.members[0]),
        |world, it| world.delete(it.pool),
        |world, it| {
            world.enable(it.listener, false);
            world.settle();
            world.enable(it.listener, true);
        },
    ];
    for request in others {
        let mut world = world.clone();
        request(&mut world, service);
        // Octavia locks the listener for each of these.
        world.update(service.listener, json!({}));
        world.settle();
        assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.2.11:8080"]);
    }
    let mut world = world;
    let pool = world.pool(service.lb, "TCP");
    world.member(pool, "10.0.2.12");
    world.settle();
    world.update(service.listener, json!({"default_pool_id": pool}));
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.2.12:8080"]);
    assert!(world.plan().is_converged());
}

#[test]
fn forgotten_children_go_on_serving_and_are_named_until_they_are_pruned() {
    let changes: [(Edit, &[&str]); 5] = [
        (|world, it| _ = world.member(it.pool, "10.0.3.11"), &["member"]),
        (|world, it| _ = world.listener(it.lb, "TCP", 443, Some(it.pool)), &["listener"]),
        (|world, it| _ = world.monitor(it.pool), &["healthmonitor"]),
        (
            |world, it| {
                let pool = world.pool(it.lb, "UDP");
                world.update(
                    pool,
                    json!({"lb_algorithm": "SOURCE_IP", "session_persistence": {"type": "SOURCE_IP"}}),
                );
                world.listener(it.lb, "UDP", 53, Some(pool));
                world.member(pool, "10.0.2.11");
                world.monitor(pool);
            },
            &["member", "healthmonitor", "pool", "listener"],
        ),
        (
            |world, it| {
                let pool = world.pool(it.lb, "TCP");
                world.member(pool, "10.0.2.11");
                world.update(it.listener, json!({"default_pool_id": pool}));
            },
            &["member", "pool"],
        ),
    ];
    for (change, kinds) in changes {
        let (mut world, backup, service) = forgotten(change);
        let held = Vec::from_iter(world.plan().held.iter().map(|held| held.object.to_string()));
        assert_eq!(Vec::from_iter(held.iter().map(|text| text.split(' ').next().unwrap())), kinds);
        assert!(held.iter().all(|text| text.ends_with(&format!("of load balancer {}", service.lb))));
        world.prune();
        assert_eq!(world.facts(), backup.facts());
    }
}

#[test]
fn a_listener_that_was_replaced_since_the_backup_does_not_take_its_port_back() {
    let (mut world, service) = World::serving();
    let backup = world.clone();
    world.delete(service.listener);
    world.settle();
    let pool = world.pool(service.lb, "TCP");
    world.member(pool, "10.0.2.11");
    world.listener(service.lb, "TCP", 80, Some(pool));
    world.settle();
    world.restore_octavia(&backup);
    world.update(service.listener, json!({}));
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), ["10.0.1.50:80=10.0.2.11:8080"]);
    world.delete(service.listener);
    world.settle();
    world.listener(service.lb, "TCP", 80, Some(service.pool));
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), [BOTH]);
}

#[test]
fn requests_work_beside_forgotten_children_and_replace_them() {
    let (mut world, _, service) = forgotten(|world, it| {
        world.member(it.pool, "10.0.2.11");
        world.monitor(it.pool);
    });
    let member = world.member(service.pool, "10.0.2.12");
    world.settle();
    assert_eq!(world.status(member), "ACTIVE ONLINE");
    assert_eq!(world.column(service.lb, "tcp", "ip_port_mappings").len(), 4);

    world.member(service.pool, "10.0.2.11");
    world.monitor(service.pool);
    world.settle();
    assert!(world.plan().is_converged());
    assert_eq!(world.vips(service.lb, "tcp"), [format!("{BOTH},10.0.2.12:8080,10.0.2.11:8080")]);
}

#[test]
fn a_forgotten_member_needs_no_port_and_goes_with_its_subnet_and_with_its_balancer() {
    let (mut world, backup, service) = forgotten(|world, it| _ = world.member(it.pool, "10.0.2.99"));
    let mut deleted = world.clone();
    deleted.delete(service.lb);
    deleted.settle();
    assert!(deleted.facts().is_empty());
    world.delete_network("near");
    world.settle();
    assert_eq!(world.vips(service.lb, "tcp"), backup.vips(service.lb, "tcp"));
}

#[test]
fn a_northbound_database_without_the_networks_causes_no_write_no_status_and_no_deletion() {
    let (mut world, _, _) = World::monitoring();
    let leaving = world.service("10.0.1.60");
    world.settle();
    world.delete(leaving.lb);
    world.service("10.0.1.70");
    for (database, neutron_too) in
        [(World::another_cloud(), false), (World::default(), false), (World::another_cloud(), true)]
    {
        let mut world = world.clone();
        world.restore_northbound(&database);
        if neutron_too {
            world.restore_neutron(&database);
        }
        let plan = world.plan();
        assert_eq!((plan.actions, plan.waiting.len()), (vec![], 3));
        assert!(
            plan.waiting.iter().all(|waiting| waiting.why.to_string().contains("[ovn] ovn_nb_connection"))
        );
    }
}

#[test]
fn an_old_northbound_database_holds_back_the_balancers_whose_network_or_port_it_lacks() {
    let (mut world, old) = World::serving();
    let backup = world.clone();
    let network = world.network("late", &["10.0.4.0/24"])[0];
    let network = world.at(network)["network_id"].as_str().unwrap().to_owned();
    world.machine("10.0.4.11");
    world.member(old.pool, "10.0.4.11");
    let new = world.service("10.0.1.60");
    let present = world.clone();
    world.restore_northbound(&backup);
    world.settle();
    let why = |lb| explain(&world.inputs(), lb).waiting.pop_first().unwrap();
    assert!(why(old.lb).contains(&format!("lacks its network {network}")));
    assert!(why(new.lb).contains("lacks its VIP port"));
    assert_eq!(
        [old.lb, new.lb].map(|lb| world.status(lb)),
        ["PENDING_UPDATE ONLINE", "PENDING_CREATE OFFLINE"]
    );
    assert_eq!(world.vips(new.lb, "tcp").len(), 1);

    world.restore_northbound(&present);
    world.settle();
    assert_eq!([old.lb, new.lb].map(|lb| world.status(lb)), ["ACTIVE ONLINE"; 2]);
}

#[test]
fn a_shared_source_port_outlives_a_deletion_unless_both_sources_are_complete_and_agree() {
    let (mut world, first, _) = World::monitoring();
    let second = world.service("10.0.1.60");
    world.monitor(second.pool);
    world.settle();
    world.delete(first.lb);
    let goes = |inputs| {
        plan_all(&inputs).actions.iter().any(|it| it.change.to_string().starts_with("- port ovn-lb-hm"))
    };
    let without_machines = |mut world: World| {
        for address in ["10.0.1.11", "10.0.1.12"] {
            world.remove(world.switch_port(world.port_at(address).unwrap()).unwrap());
        }
        world
    };

    // Only OVN's rows know the other user.
    let mut forgotten = world.clone();
    forgotten.remove(second.lb);
    assert!(!goes(without_machines(forgotten).inputs()));

    // Only Octavia knows it, or would if it had been read.
    world.remove(world.rows_of(second.lb)[0]);
    assert!(!goes(without_machines(world.clone()).inputs()));
    let mut partial = [(); 2].map(|()| world.inputs());
    partial[0].api.balancers.insert(second.lb, OctaviaState::Unreadable("HTTP 500".into()));
    partial[1].api.forget(second.lb);
    partial[1].api.listed = false;
    assert_eq!(partial.map(goes), [false; 2]);

    world.delete(second.lb);
    assert!(goes(world.inputs()));
}

#[test]
fn a_new_monitor_port_for_a_forgotten_member_is_not_swept_before_the_rows_use_it() {
    let (mut world, _, service) = forgotten(|world, service| _ = world.member(service.pool, "10.0.2.11"));
    world.monitor(service.pool);
    let made = world.step(usize::MAX);
    assert!(made.len() == 2 && made.iter().all(|change| change.to_string().starts_with("+ port ovn-lb-hm-")));
    assert_eq!(Job::Subnet(world.subnet_of("10.0.2.11")).plan(&world.inputs()).plan.actions, []);
}
