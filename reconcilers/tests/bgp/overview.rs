//! The view of the whole cloud, against each node's own, over random clouds, modes, options and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::overview::{Change, Databases, Finding, Overview, Table};
use reconcilers::bgp::{Outcome, Reason};
use reconcilers::db::Row;
use reconcilers::rules::Attributes;
use reconcilers::snapshot::Snapshot;
use reconcilers::vpn::Vni;
use testkit::cases::{Reached, for_seeds, random_node};
use testkit::cloud::{Cloud, HERE, THERE, edit, hostname, insert, map};
use testkit::rules::random_rules;
use testkit::simulator::{Mode, Node};

const EVERY_NETWORK: &str = "physnet1:br-ex,physnet2:br-provider-a,physnet3:br-provider-b";

/// Generates a node in a mode that OVN's databases are enough for, two times in three with rules.
fn node(rng: &mut Rng) -> Node {
    let mut node =
        std::iter::repeat_with(|| random_node(rng)).find(|it| it.mode() != Mode::LocalOvn).unwrap();
    node.settings.rules = if rng.u8(..3) > 0 { random_rules(rng) } else { Default::default() };
    node
}

/// Returns a cloud's rows, with the bridge mappings of [`HERE`] and of [`THERE`].
fn databases(cloud: &Cloud, mappings: [&str; 2]) -> Databases {
    let mut southbound = cloud.southbound();
    for (chassis, mappings) in [HERE, THERE].into_iter().zip(mappings) {
        edit(&mut southbound, "Chassis", chassis, "hostname", &*hostname(chassis));
        edit(&mut southbound, "Chassis", chassis, "other_config", map([("ovn-bridge-mappings", mappings)]));
    }
    Databases { southbound, northbound: Some(cloud.northbound()) }
}

fn overview(databases: &Databases, node: &Node) -> Overview {
    Overview::new(databases, &node.settings, Duration::ZERO)
}

/// Returns what a chassis announces once it has wired everything, by its own `desired`.
fn own_answer(mut node: Node, cloud: &Cloud, chassis: &str, mappings: &str) -> Vec<(IpNet, Reason)> {
    let mut ovs = Cloud { mappings: mappings.into(), ..cloud.clone() }.ovs();
    let keys = [("system-id", chassis), ("hostname", &hostname(chassis)), ("ovn-bridge-mappings", mappings)];
    insert(&mut ovs, "Open_vSwitch", "root", Row::default().with("external_ids", map(keys)));
    let snapshot = Snapshot { ovs: ovs.view(), ..cloud.snapshot(node.settings.driver) };
    if node.desire(&snapshot).waiting().next().is_some() {
        node.apply(&snapshot);
    }
    let desired = node.desire(&snapshot);
    assert_eq!(desired.waiting().next(), None);
    let announced = desired.reasons().filter(|(_, reason)| reason.status == Outcome::Announced);
    let mut announced: Vec<_> = announced.map(|(prefix, reason)| (*prefix, reason.clone())).collect();
    announced.sort_by_key(|(prefix, reason)| (*prefix, reason.vni()));
    announced
}

#[test]
fn each_chassis_gets_what_its_own_node_desires() {
    let (both, ruled) =
        (Reached::new("have addresses on both chassis", 40), Reached::new("have a rule apply", 20));
    for_seeds(|rng| {
        let (node, mut cloud) = (node(rng), Cloud::random(rng, true));
        // An address that waits for its patch port is known only on its node.
        (1..).zip(&mut cloud.networks).for_each(|(number, network)| network.ofport = Some(number));
        let mappings = [cloud.mappings.clone(), Cloud::random(rng, true).mappings];
        let overview = overview(&databases(&cloud, [&mappings[0], &mappings[1]]), &node);
        let all = overview.chassis();
        assert_eq!(Vec::from_iter(all.iter().map(|it| &**it.name)), [HERE, THERE]);
        for (chassis, mappings) in all.iter().zip(&mappings) {
            assert_eq!(chassis.announced, own_answer(node.clone(), &cloud, chassis.name, mappings));
        }
        both.count_if(all.iter().all(|it| !it.announced.is_empty()));
        ruled.count_if(all.iter().flat_map(|it| it.announced).any(|(_, reason)| reason.rule.is_some()));
    });
}

fn prefixes(overview: &Overview) -> BTreeSet<IpNet> {
    overview.chassis().iter().flat_map(|it| it.announced).map(|(prefix, _)| *prefix).collect()
}

fn of_kind(overview: &Overview, kind: &str) -> BTreeSet<IpNet> {
    overview.findings.iter().filter(|it| it.kind() == kind).filter_map(Finding::prefix).collect()
}

#[test]
fn what_a_lost_mapping_or_gateway_takes_away_is_unannounced_and_nothing_else_is() {
    let lost = Reached::new("lose an address", 40);
    for_seeds(|rng| {
        let (node, mut cloud) = (node(rng), Cloud::random(rng, false));
        // Which of several networks gets a VNI depends on the others that a chassis maps.
        for (vni, network) in (1001..).zip(&mut cloud.networks).filter(|(_, it)| !it.vpn.is_empty()) {
            network.vpn = format!("type=l3 vni={vni}");
        }
        (1001..).zip(&mut cloud.routers).for_each(|(vni, router)| router.vpn = format!("vni={vni} as=64999"));
        // A node routes a subnet to one gateway of its router, and only that one's physical network meets the rules.
        if node.settings.rules.iter().any(|rule| !rule.selector.physnet.is_empty()) {
            cloud.routers.iter_mut().for_each(|router| router.more_gateways.clear());
        }
        let sound = overview(&databases(&cloud, [EVERY_NETWORK; 2]), &node);
        assert_eq!(of_kind(&sound, "duplicate"), [].into());

        let mappings = ["physnet1:br-ex", "physnet2:br-ex", "", EVERY_NETWORK];
        for router in cloud.routers.iter_mut().filter(|router| !router.pinned && rng.u8(..4) == 0) {
            (router.gateway.chassis, router.gateway.up) = (None, false);
        }
        let broken = overview(&databases(&cloud, [(); 2].map(|()| rng.choice(mappings).unwrap())), &node);
        let gone = &prefixes(&sound) - &prefixes(&broken);
        let known = of_kind(&sound, "unannounced");
        assert_eq!(&of_kind(&broken, "unannounced") - &known, gone);
        lost.count_if(!gone.is_empty());
    });
}

#[test]
fn a_fabric_that_has_just_what_is_announced_lacks_only_what_is_taken_out() {
    let compared = Reached::new("have prefixes", 50);
    for_seeds(|rng| {
        let (node, cloud) = (node(rng), Cloud::random(rng, true));
        let mut overview = overview(&databases(&cloud, [EVERY_NETWORK; 2]), &node);
        let mut by_space = BTreeMap::<_, BTreeSet<_>>::new();
        for (prefix, reason) in overview.chassis().iter().flat_map(|it| it.announced) {
            by_space.entry(reason.vni()).or_default().insert(*prefix);
        }
        let all = by_space.iter().flat_map(|(vni, prefixes)| prefixes.iter().map(|it| (*it, *vni)));
        let Some(lacking @ (prefix, _)) = rng.choice(Vec::from_iter(all)) else { return };
        let is_confined = overview.chassis().iter().flat_map(|it| it.announced).any(|(other, reason)| {
            *other == prefix && reason.attributes().communities.contains(&"no-export".parse().unwrap())
        });
        let list = |(vni, prefixes): (&Option<Vni>, &BTreeSet<IpNet>)| {
            let kept = prefixes.iter().filter(|it| (**it, *vni) != lacking).map(|it| format!("{it}\n"));
            (*vni, Table::parse(&(String::from_iter(kept) + "0.0.0.0/0\n::/0\n")).unwrap().remove(0))
        };
        overview.compare(&Vec::from_iter(by_space.iter().map(list))).unwrap();
        assert_eq!(of_kind(&overview, "unexpected"), [].into());
        let missing = of_kind(&overview, "missing");
        assert!(missing == [prefix].into() || is_confined && missing.is_empty(), "{prefix}: {missing:?}");
        compared.count();
    });
}

#[test]
fn a_preview_leads_from_one_overview_to_the_other() {
    type State = BTreeMap<(String, IpNet, Option<Vni>), Attributes>;
    fn state(overview: &Overview) -> State {
        let all =
            overview.chassis().into_iter().flat_map(|it| it.announced.iter().map(move |to| (it.name, to)));
        all.map(|(name, (prefix, it))| ((name.to_string(), *prefix, it.vni()), it.attributes())).collect()
    }
    let changed = Reached::new("change attributes", 10);
    for_seeds(|rng| {
        let (present, cloud) = (node(rng), Cloud::random(rng, true));
        let mut other = if rng.u8(..3) == 0 { node(rng) } else { present.clone() };
        other.settings.rules = random_rules(rng);
        let databases = databases(&cloud, [&cloud.mappings, EVERY_NETWORK]);
        let before = overview(&databases, &present);
        let (mut state_now, mut has_changed) = (state(&before), false);
        for chassis in before.preview(&databases, &other.settings, Duration::ZERO).chassis {
            for (prefix, change) in &*chassis.changes {
                let key = (chassis.name.to_string(), *prefix, change.vni());
                match change {
                    Change::Announced(to) => assert_eq!(state_now.insert(key, to.attributes()), None),
                    Change::Withdrawn(from, _) => assert_eq!(state_now.remove(&key), Some(from.attributes())),
                    Change::Changed { from, to } => {
                        assert_ne!(from.attributes(), to.attributes());
                        assert_eq!(state_now.insert(key, to.attributes()), Some(from.attributes()));
                        has_changed = true;
                    }
                }
            }
        }
        assert_eq!(state_now, state(&overview(&databases, &other)));
        changed.count_if(has_changed);
    });
}
