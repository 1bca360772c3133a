//! The laws of `cleanup`, in every mode, over random clouds and host states.

use std::collections::BTreeSet;

use fastrand::Rng;
use reconcilers::bgp::{self, Cleanup, TableFacts};
use reconcilers::db::View;
use reconcilers::plan::Object;
use reconcilers::snapshot::{Ovn, Snapshot};
use reconcilers::state::{Backend, Block, HostObject, Instance, Key, LinkKind, ReadFault, Statement};
use testkit::cases::{
    Case, Reached, change_rules, for_seeds, for_some_seeds, foreign_objects, random_form, random_node,
    random_steering,
};
use testkit::cloud::Cloud;
use testkit::simulator::{Mode, Node, lines, name};

/// Returns the node's Open vSwitch, and nothing of OVN.
pub fn without_ovn(cloud: &Cloud) -> Snapshot {
    Snapshot::new(cloud.ovs().view(), Ovn::Southbound(View::unknown("it is gone")))
}

/// Takes every line of `rt_tables` to be written as ours are.
pub fn table_facts(node: &Node) -> TableFacts {
    let lines = node.host.objects.iter().filter_map(HostObject::try_as_table_name_ref);
    TableFacts { own_lines: lines.cloned().collect(), ..TableFacts::default() }
}

pub fn plan(node: &Node, snapshot: &Snapshot) -> Cleanup {
    bgp::cleanup(snapshot, &node.settings, &node.host, &table_facts(node))
}

/// Applies one plan, which must be enough, and returns it.
pub fn clean(node: &mut Node, snapshot: &Snapshot) -> Cleanup {
    let first = plan(node, snapshot);
    first.plan.actions.iter().for_each(|action| node.make(&action.change));
    let next = plan(node, snapshot);
    assert!(next.is_done() && !first.is_partial, "{next:#?} is left after {:#?}", lines(&first.plan));
    first
}

/// Lists all but the sysctls, which stay.
pub fn objects(node: &Node) -> Vec<String> {
    node.show("").into_iter().filter(|line| !line.starts_with("sysctl ")).collect()
}

#[track_caller]
pub fn assert_same(found: &[String], expected: &[String]) {
    let [found, expected] = [found, expected].map(BTreeSet::from_iter);
    assert!(found == expected, "extra: {:#?}\nmissing: {:#?}", &found - &expected, &expected - &found);
}

/// Returns what a node with some objects of its operator's has, and that node once it has served two clouds.
fn before_and_after_service(rng: &mut Rng) -> (Vec<String>, Node, Snapshot) {
    let mut node = random_node(rng);
    node.replace(Statement::Router { instance: Instance { asn: node.settings.asn, vrf: None } });
    // A route or neighbour on a bridge without an IPv4 address would keep the marker. `cleanup.rs` has those.
    let is_addressed = rng.bool();
    for object in foreign_objects(&node) {
        let is_on_bridge = object.device() == Some(name("br-ex"));
        let exists = object.device().is_none_or(|device| node.host.link(device).is_some());
        if exists && if is_on_bridge { is_addressed } else { rng.bool() } {
            node.add(object);
        }
    }
    let before = objects(&node);
    let first = Cloud::random(rng, true);
    node.converge(&first);
    (node.settings.steering, node.settings.announce_with) = (random_steering(rng), random_form(rng));
    change_rules(&mut node, rng);
    let mut cloud = Cloud::random(rng, true);
    // The modelled Open vSwitch lacks our ports, by which these modes know a bridge that is no longer mapped.
    // An unmapped bridge with an IPv4 address of its own loses every marker, and then nothing leads to its table's name.
    let has_address = before.iter().any(|line| line.contains("/24 dev br-provider-a")) || is_addressed;
    if has_address || bgp::profile(&node.settings).uses(Backend::OvsPorts) {
        cloud.mappings = first.mappings;
    }
    node.converge(&cloud);
    (before, node, without_ovn(&cloud))
}

#[test]
fn a_cleaned_node_is_as_it_was_before_the_first_start() {
    let announcing = Reached::new("announce something", 55);
    let with_vnis = Reached::new("have a VNI", 15);
    let with_maps = Reached::new("have a route map", 30);
    let with_rows = Reached::new("have rows of the node's own OVN", 5);
    for_seeds(|rng| {
        let (before, mut node, snapshot) = before_and_after_service(rng);
        announcing.count_if(!node.announced().is_empty());
        with_vnis.count_if(!node.show("link vxlan-").is_empty());
        with_maps.count_if(!node.show("frr route-map ").is_empty());
        with_rows.count_if(!node.show("local Logical_Router ").is_empty());
        let cleanup = clean(&mut node, &snapshot);
        assert!(cleanup.plan.actions.iter().all(|action| action.change.is_removal()));
        assert_same(&objects(&node), &before);
    });
}

#[test]
fn a_cleanup_spares_the_operators_objects_also_on_ours_and_on_a_damaged_node() {
    let at_risk = Reached::new("remove our objects from beside foreign ones", 75);
    let kept = Reached::new("keep something of ours for the operator's sake", 30);
    for_seeds(|rng| {
        let Case { mut node, cloud, foreign, .. } = Case::random(rng);
        let Cleanup { plan, .. } = clean(&mut node, &without_ovn(&cloud));
        at_risk.count_if(!foreign.is_empty() && !plan.actions.is_empty());
        kept.count_if(plan.foreign.iter().any(|it| it.why.to_string().starts_with("it stays for")));
        for object in foreign {
            assert!(node.has(object.clone()), "{object} is gone after {:#?}", lines(&plan));
        }
        assert_eq!(node.announced(), BTreeSet::new());
    });
}

/// Fails if an announcement has lost its wiring, or if FRR is in a state that it refuses, or that could crash it.
fn assert_safe(node: &Node, served: &Node) {
    let works = |node: &Node, object: &HostObject| match node.announces(object) {
        Some(prefix) if node.mode() == Mode::Underlay => node.is_wired(prefix),
        Some(_) => node.carries(object),
        None => true,
    };
    for object in node.host.objects.iter() {
        assert!(works(node, object) || !works(served, object), "{object} has lost its wiring");
        let HostObject::Statement(statement) = object else { continue };
        let has = |text: String| assert!(!node.show(&text).is_empty(), "{statement} lacks \"{text}\"");
        match statement {
            Statement::RoutedVni { vni, .. } => {
                ["br", "vxlan", "vrf"].iter().for_each(|kind| has(format!("link {kind}-{vni} ")))
            }
            Statement::RouterAdvertisement { device, .. } => has(format!("link {device} ")),
            Statement::ImportVrf { vrf, .. } => has(format!(" vrf {vrf} > bgp router-id")),
            Statement::Redistribute { options, .. } | Statement::ImportMap { options, .. } => {
                let maps = options.named_map().into_iter().map(|map| format!("frr route-map {map} "));
                maps.for_each(|map| assert_eq!(node.show(&map), served.show(&map), "{statement}"));
            }
            _ => {}
        }
        if let Some(Block::Router(vrf)) = statement.block() {
            has(format!("link {vrf} "));
        }
    }
}

#[test]
fn a_cleanup_can_stop_after_any_action_and_the_next_finishes() {
    let interrupted = Reached::new("stop in the middle of a plan", 75);
    for_some_seeds(80, |rng| {
        let (before, mut node, snapshot) = before_and_after_service(rng);
        let (served, actions) = (node.clone(), plan(&node, &snapshot).plan.actions);
        interrupted.count_if(actions.len() > 2);
        // Any order that respects `after` may happen, as backends run side by side and actions fail.
        let mut done = vec![false; actions.len()];
        for left in (0..actions.len()).rev() {
            let is_ready = |at: &usize| !done[*at] && actions[*at].after.iter().all(|&first| done[first]);
            let at = rng.choice(Vec::from_iter((0..done.len()).filter(is_ready))).unwrap();
            node.make(&actions[at].change);
            done[at] = true;
            assert_safe(&node, &served);
            // What shows that the rest is ours goes last, so that is where a stop could do most harm.
            if rng.usize(..=left) < 2 {
                let mut resumed = node.clone();
                clean(&mut resumed, &snapshot);
                assert_same(&objects(&resumed), &before);
            }
        }
    });
}

#[test]
fn a_cleanup_that_cannot_read_a_part_withdraws_and_says_so_and_the_next_finishes() {
    let held = Reached::new("hold something", 40);
    for_some_seeds(100, |rng| {
        let (before, mut node, snapshot) = before_and_after_service(rng);
        let profile = bgp::profile(&node.settings);
        let watched = bgp::bridges_to_watch(&snapshot, &node.settings, &node.host);
        let mut parts = vec![None, Some(Backend::Frr)];
        parts.extend(profile.extra_backends.iter().copied().map(Some));
        parts.extend(watched.first().map(|bridge| Some(Backend::Flows(*bridge))));
        let (part, mut blind, mut seen) = (rng.choice(parts).unwrap(), snapshot.clone(), node.clone());
        let is_hidden = |key: Key| match part {
            Some(part) => key.backend() == part,
            None => matches!(key, Key::Flow(_) | Key::OvsPort(_)),
        };
        seen.host.objects = node.host.objects.iter().filter(|it| !is_hidden(it.key())).cloned().collect();
        match part {
            Some(part) => seen.host.unreadable.push((part, ReadFault::Failed("it is down".into()))),
            None => blind.ovs = View::unknown("it is down"),
        }

        let (served, first) = (node.clone(), plan(&seen, &blind));
        held.count_if(!first.plan.held.is_empty());
        assert!(
            first.is_partial && first.plan.notices.iter().any(|it| it.contains("it is down")),
            "{part:?}"
        );
        for action in &first.plan.actions {
            node.make(&action.change);
            assert_safe(&node, &served);
        }
        assert_eq!(node.announced(), BTreeSet::new(), "{part:?}");
        let vrfs =
            |node: &Node| node.host.links().filter(|it| matches!(it.device, LinkKind::Vrf { .. })).count();
        assert!(part != Some(Backend::Frr) || vrfs(&node) == vrfs(&served));
        clean(&mut node, &snapshot);
        assert_same(&objects(&node), &before);
    });
}
