//! The rows that a node asks OVN for serve it as well as all rows would.

use std::collections::BTreeSet;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::{self, Desired};
use reconcilers::db::{Clause, Clauses, Conditions, Datum, Dump, Row, Test};
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::TenantNetworks;
use reconcilers::snapshot::Snapshot;
use testkit::cases::{Case, Reached, for_seeds, for_some_seeds, random_node};
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::daemon::Daemon;
use testkit::ovsdb::ovn_where;
use testkit::simulator::{DRIVERS, Mode, Node, lines, net};

/// Returns the passes of a cold start, each under the conditions that the one before it called for.
pub fn widening(node: &Node, cloud: &Cloud) -> Vec<(Snapshot, Desired)> {
    let (driver, ovs, mut snapshots) = (node.settings.driver, cloud.ovs().view(), Vec::new());
    let (rows, mut conditions) = (cloud.ovn(driver), bgp::first_conditions(&node.settings, &ovs.rows));
    loop {
        let snapshot = Snapshot::new(ovs.clone(), ovn_where(driver, &rows, conditions.clone()));
        let desired = node.desire(&snapshot);
        let wanted = desired.conditions.clone().unwrap();
        snapshots.push((snapshot, desired));
        if wanted == conditions {
            return snapshots;
        }
        assert!(snapshots.len() < 8, "the conditions do not settle");
        conditions = wanted;
    }
}

fn settled_conditions(node: &Node, cloud: &Cloud) -> Conditions {
    widening(node, cloud).pop().unwrap().1.conditions.unwrap()
}

/// Counts the ports that a server sends under these conditions.
fn ports_sent(rows: &Dump, conditions: &Conditions) -> usize {
    let is_sent = |row: &&Row| {
        let clauses = conditions.0.get("Logical_Switch_Port");
        clauses.is_none_or(|clauses| clauses.iter().any(|it| it.holds(row.get(it.column))))
    };
    rows.tables["Logical_Switch_Port"].values().filter(is_sent).count()
}

/// Half the time, makes the node one with no gateway. Neutron may mark its ports less, and then they are plugged in.
fn vary(rng: &mut Rng, cloud: &mut Cloud) {
    if rng.bool() {
        cloud.is_in_no_group = true;
        for router in &mut cloud.routers {
            router.gateway.chassis = Some(THERE);
            router.more_gateways.iter_mut().for_each(|port| port.chassis = Some(THERE));
        }
    }
    cloud.has_bare_migrations = rng.bool();
    if cloud.has_bare_migrations || rng.bool() {
        cloud.plug_all();
    }
}

#[test]
fn the_rows_that_are_asked_for_give_the_same_plan_as_all_rows_and_no_wrong_change_on_the_way() {
    let widened = Reached::new("ask for more rows than at first", 60);
    let narrow_northbound = Reached::new("do without some Northbound ports", 10);
    for_seeds(|rng| {
        let Case { node, mut cloud, .. } = Case::random(rng);
        vary(rng, &mut cloud);
        let (mut passes, whole) = (widening(&node, &cloud), cloud.snapshot(node.settings.driver));
        widened.count_if(passes.len() > 1);
        let plan = |snapshot, desired| bgp::plan(snapshot, &node.settings, desired, &node.host);
        let ((narrow, settled), desired) = (passes.pop().unwrap(), node.desire(&whole));
        narrow_northbound.count_if(narrow.ovn.conditions().0.contains_key("Logical_Switch_Port"));
        let right = plan(&whole, &desired);
        assert_eq!(settled, desired);
        assert_eq!(plan(&narrow, &settled), right);

        let (right, announced) = (lines(&right), BTreeSet::from_iter(desired.announced()));
        for (snapshot, early) in &passes {
            assert_eq!(early.announced().find(|prefix| !announced.contains(prefix)), None);
            let mut wrong = lines(&plan(snapshot, early));
            wrong.retain(|line| line.starts_with('-') && !right.contains(line));
            assert_eq!(wrong, [""; 0]);
        }
    });
}

/// Takes a daemon's plans, and returns the prefixes that they withdraw.
fn withdrawn(daemon: &mut Daemon) -> BTreeSet<IpNet> {
    let plans = std::mem::take(&mut daemon.plans);
    let changes = plans.iter().flat_map(|plan| &plan.actions).map(|action| &action.change);
    changes.filter(|it| it.is_removal()).filter_map(|it| daemon.node.announces(it.object())).collect()
}

#[test]
fn a_daemon_that_asks_for_rows_follows_a_changing_cloud_as_one_that_has_them_all() {
    let withdrawing = Reached::new("withdraw something", 50);
    for_some_seeds(40, |rng| {
        let node = if rng.bool() { Node::new(Northbound) } else { random_node(rng) };
        let (mut asking, mut knowing) = (Daemon::start(node.clone()), Daemon::start(node));
        let mut has_withdrawn = false;
        for _ in 0..3 {
            let mut cloud = Cloud::random(rng, true);
            vary(rng, &mut cloud);
            let whole = cloud.snapshot(knowing.node.settings.driver);
            asking.follow(&cloud);
            knowing.follow_as(&cloud, &cloud, |snapshot| snapshot.ovn = whole.ovn.clone());
            assert_eq!(asking.announced(), knowing.announced());
            let (ours, right) = (withdrawn(&mut asking), withdrawn(&mut knowing));
            assert!(ours.is_subset(&right), "{ours:?} are not all in {right:?}");
            has_withdrawn |= !ours.is_empty();
        }
        withdrawing.count_if(has_withdrawn);
    });
}

/// Returns a cloud whose node has no gateway, and one whose VM is a trunk with a floating IP on its subport.
fn with_trunk(place: &'static str, migrating_to: Option<&'static str>) -> Cloud {
    let mut cloud = Cloud { is_in_no_group: true, ..Cloud::small() };
    cloud.router("router", "public", &["203.0.113.2"], THERE).networks = vec!["private".into()];
    cloud.vm("other", "public", &["203.0.113.12"], THERE);
    cloud.vm("vm", "public", &["203.0.113.11"], place).migrating_to = migrating_to;
    cloud.subport("subport", "private", &["10.0.0.11"], "vm");
    cloud.floating_ip("203.0.113.101", "router", "subport", true);
    cloud
}

#[test]
fn the_source_of_a_migration_withdraws_only_when_the_vm_has_moved() {
    let both = BTreeSet::from(["203.0.113.11/32", "203.0.113.101/32"].map(net));
    for (is_bare, is_plugged) in [(false, false), (false, true), (true, false), (true, true)] {
        let step = |place, migrating_to| Cloud {
            has_bare_migrations: is_bare,
            plugged: is_plugged.then(|| "vm".into()).into_iter().collect(),
            ..with_trunk(place, migrating_to)
        };
        let mut daemon = Daemon::serving(Node::new(Northbound), &step(HERE, None));
        daemon.follow(&step(HERE, Some(THERE)));
        if is_plugged || !is_bare {
            daemon.restart();
            daemon.follow(&step(HERE, Some(THERE)));
        }
        assert_eq!((daemon.announced(), daemon.plans.len()), (both.clone(), 0));

        // The withdrawal does not wait for the server to answer other conditions.
        let (moved, asked) = (step(THERE, None), daemon.desired.conditions.clone().unwrap());
        let rows = ovn_where(Northbound, &moved.northbound(), asked);
        daemon.follow_as(&moved, &moved, |snapshot| snapshot.ovn = rows.clone());
        assert!(daemon.why_withdrawn(net("203.0.113.101/32")).contains("has moved to node-2"));
        assert_eq!(daemon.announced(), BTreeSet::new());
    }
}

#[test]
fn the_destination_of_a_migration_announces_once_it_can_know_of_it() {
    for (is_bare, is_plugged, expected) in [(false, false, 1), (true, true, 1), (true, false, 0)] {
        let mut cloud = Cloud { has_bare_migrations: is_bare, ..with_trunk(THERE, Some(HERE)) };
        cloud.plugged.extend(is_plugged.then(|| "vm".into()));
        let mut daemon = Daemon::serving(Node::new(Northbound), &cloud);
        assert_eq!(daemon.announced().len(), expected);
        daemon.follow(&with_trunk(HERE, None));
        assert_eq!((daemon.announced().len(), withdrawn(&mut daemon).len()), (2, 0));
    }
}

#[test]
fn a_new_vm_and_its_floating_ip_change_no_condition() {
    for driver in DRIVERS {
        let (node, mut cloud) = (Node::new(driver), with_trunk(HERE, None));
        cloud.plug_all();
        assert_eq!(settled_conditions(&node, &cloud), settled_conditions(&node, &with_trunk(THERE, None)));
    }
}

#[test]
fn the_metadata_port_that_comes_with_a_networks_first_vm_changes_no_condition() {
    for driver in DRIVERS {
        let (node, mut cloud) = (Node::new(driver), Cloud::small());
        let metadata = cloud.vm("metadata", "private", &["10.0.0.2"], THERE);
        (metadata.is_local, metadata.chassis) = (true, None);
        let before = settled_conditions(&node, &cloud);
        cloud.vm("vm", "private", &["10.0.0.11"], HERE);
        cloud.plugged = ["vm", "metadata"].map(Into::into).into();
        assert_eq!(settled_conditions(&node, &cloud), before);
    }
}

#[test]
fn a_standby_has_every_row_that_a_failover_needs() {
    let with_gateway = |chassis| {
        let mut cloud = Cloud::small();
        let router = cloud.router("router", "public", &["203.0.113.2"], chassis);
        (router.networks, router.vpn) = (vec!["private".into()], "vni=1001 as=64999".into());
        cloud.vm("vm", "private", &["10.0.0.11"], THERE);
        cloud.balancer("lb", "router", "public", &["203.0.113.60"]);
        cloud.balancer("older", "router", "public", &["203.0.113.61"]).has_users_ports = true;
        cloud
    };
    for mut node in [Node::new(Southbound), Node::new(Northbound), Node::in_mode(Mode::RouterVrfs)] {
        for exposure in [TenantNetworks::None, TenantNetworks::All] {
            node.settings.tenants.expose = exposure;
            let [standby, active] = [THERE, HERE].map(|it| settled_conditions(&node, &with_gateway(it)));
            assert_eq!(standby, active);
            // A server looks a row up among such clauses, and goes through all of any others.
            let mut clauses = active.0.get("Port_Binding").into_iter().flatten();
            assert!(clauses.all(|clause| clause.test == Test::Equals));
        }
    }
}

#[test]
fn a_node_takes_only_its_own_subports_of_very_many() {
    let mut cloud = with_trunk(HERE, None);
    let mut rows = cloud.northbound();
    let few = ports_sent(&rows, &settled_conditions(&Node::new(Northbound), &cloud));
    assert_eq!(few, rows.tables["Logical_Switch_Port"].len() - 1);

    for n in 0..2001 {
        cloud.subport(&format!("pod{n}"), "private", &[], "other");
    }
    rows = cloud.northbound();
    let daemon = Daemon::serving(Node::new(Northbound), &cloud);
    assert_eq!(daemon.announced().len(), 2);
    assert_eq!(ports_sent(&rows, daemon.desired.conditions.as_ref().unwrap()), few);
}

#[test]
fn past_some_hundred_names_a_node_asks_for_every_port() {
    let mut cloud = with_trunk(HERE, None);
    for (strangers, is_whole) in [(400, false), (600, true)] {
        cloud.plugged = (0..strangers).map(|n| format!("stranger{n}")).collect();
        let conditions = settled_conditions(&Node::new(Northbound), &cloud);
        let names = conditions.0.get("Logical_Switch_Port");
        assert_eq!(names.is_none(), is_whole);
        assert!(names.is_none_or(|names| names.iter().any(|it| it.value == Datum::from("stranger7"))));
    }
}

#[test]
fn rows_that_were_saved_under_wider_conditions_and_without_chassis_groups_are_complete() {
    let (node, mut cloud) = (Node::new(Southbound), Cloud::small());
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    let desire = |mut conditions: Conditions| {
        conditions.0.insert("HA_Chassis", Clauses::new());
        node.desire(&Snapshot::new(
            cloud.ovs().view(),
            ovn_where(Southbound, &cloud.ovn(Southbound), conditions),
        ))
    };
    let mut saved = desire(settled_conditions(&node, &cloud)).conditions.unwrap();
    let ports = saved.0.get_mut("Port_Binding").unwrap();
    assert!(ports.remove(&Clause::mentions("nat_addresses")).is_some());
    ports.insert(Clause::not_empty("nat_addresses"));
    assert_eq!(desire(saved).doubt, None);
}
