//! The laws of `[[announce]]` rules, over random clouds and rules in every mode.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::{Desired, Exclusion, Outcome, Reason, Role};
use reconcilers::net::{Family, IfName};
use reconcilers::rules::{Attributes, Rule, Rules};
use reconcilers::settings::Driver;
use reconcilers::state::{HostObject, Statement};
use testkit::cases::{Reached, for_seeds, random_node};
use testkit::cloud::{Cloud, project};
use testkit::rules::random_rules;
use testkit::simulator::{Mode, Node, lines, name};

fn node_with_rules(rng: &mut Rng) -> Node {
    let mut node = random_node(rng);
    if node.mode() == Mode::L2vni {
        node.set_mode(Mode::Vrf);
    }
    node.settings.rules = random_rules(rng);
    node
}

/// Returns the first rule that matches by the model's own account of an address. Returns `None` where that depends on a
/// project that the model does not give the address.
fn expected_rule<'a>(
    cloud: &Cloud,
    rules: &'a Rules,
    prefix: IpNet,
    reason: &Reason,
) -> Option<Option<&'a Rule>> {
    let has =
        |network: &&testkit::cloud::Network| network.subnets.iter().any(|it| it.trunc().contains(&prefix));
    let network = cloud.networks.iter().find(has)?;
    let gateway = cloud
        .routers
        .iter()
        .flat_map(|it| it.gateways())
        .find(|it| Some(&*it.name) == reason.origin.gateway.as_deref());
    let outside =
        gateway.filter(|_| network.physnet.is_none()).map_or(network, |it| cloud.find_network(&it.network));
    let floating = cloud.floating.iter().find(|it| prefix == it.ip.into());
    let owner = match reason.origin.role {
        Role::Vm | Role::VirtualPort | Role::DistributedFloatingIp | Role::TenantSubnet => {
            Some(project(&reason.origin.name))
        }
        Role::TenantHost if cloud.find_port(&reason.origin.name).is_some() => {
            Some(project(&reason.origin.name))
        }
        Role::CentralisedFloatingIp => floating.map(|it| project(&it.port)),
        _ => None,
    };
    let takes = |wanted: &BTreeSet<Arc<str>>, value: Option<&str>| {
        wanted.is_empty() || value.is_some_and(|it| wanted.contains(it))
    };
    let first = rules.iter().find(|Rule { selector, .. }| {
        selector.takes_role(reason.origin.role)
            && (selector.family.is_empty() || selector.family.contains(&Family::of(prefix.addr())))
            && (selector.prefix.is_empty() || selector.prefix.iter().any(|it| it.contains(&prefix)))
            && takes(&selector.physnet, outside.physnet.as_deref())
            && takes(&selector.network, Some(&network.name))
            && takes(&selector.address_scope, network.scope.as_deref())
            && (owner.is_none() || takes(&selector.project, owner))
    });
    (owner.is_some() || first.is_none_or(|rule| rule.selector.project.is_empty())).then_some(first)
}

/// Lists the prefixes that `new` announces by another gateway than `old`.
fn taken_over(old: &Desired, new: &Desired) -> impl Iterator<Item = IpNet> {
    let is_new = |(prefix, reason): &(&IpNet, &Reason)| {
        reason.status == Outcome::Announced
            && old.addresses.get(*prefix).is_some_and(|was| was.origin.gateway != reason.origin.gateway)
    };
    new.addresses.iter().filter(is_new).map(|(&prefix, _)| prefix)
}

#[test]
fn no_address_passes_a_rule_that_leaves_it_out_and_no_other_is_lost() {
    let refusing = Reached::new("have an address to leave out", 12);
    let setting = Reached::new("have an address that a rule lets pass", 30);
    for_seeds(|rng| {
        let (mut node, cloud) = (node_with_rules(rng), Cloud::random(rng, false));
        let (rules, snapshot) = (node.settings.rules.clone(), cloud.snapshot(node.settings.driver));
        let mut plain = node.clone();
        plain.settings.rules = Rules::default();
        plain.converge(&cloud);
        node.converge(&cloud);
        let (all, ruled, on_host) = (plain.desire(&snapshot), node.desire(&snapshot), node.announced());
        // A tenant subnet that is left out frees its range for another gateway, which may need a provider subnet.
        let is_for_subnets = |it: &IpNet| ruled.addresses[it].origin.role == Role::ProviderSubnet;
        let handed_over = BTreeSet::from_iter(taken_over(&all, &ruled));
        let mut gained = &on_host - &plain.announced();
        let was_shut_out = |it: &IpNet| {
            all.addresses
                .get(it)
                .is_some_and(|was| matches!(was.status, Outcome::LeftOut(Exclusion::SubnetTaken(_))))
        };
        let is_freed = !handed_over.is_empty() || gained.iter().any(was_shut_out);
        gained.retain(|it| !(handed_over.contains(it) || was_shut_out(it) || is_freed && is_for_subnets(it)));
        assert_eq!(gained, BTreeSet::new(), "rules only narrow");
        let mut fates = BTreeSet::new();
        for (&prefix, reason) in all.addresses.iter().filter(|(_, it)| it.status == Outcome::Announced) {
            let reason = if handed_over.contains(&prefix) { &ruled.addresses[&prefix] } else { reason };
            let Some(rule) = expected_rule(&cloud, &rules, prefix, reason) else { continue };
            fates.extend(rule.map(|rule| rule.announce));
            // These two are announced only for the sake of subnets and hosts, and go with the last of them.
            let is_dependent = reason.origin.role == Role::ProviderSubnet
                || reason.origin.role == Role::TenantHost && cloud.find_port(&reason.origin.name).is_none();
            match rule {
                Some(rule) if !rule.announce => {
                    assert!(!on_host.contains(&prefix), "{prefix} passes {rule:?}")
                }
                _ if is_dependent && !on_host.contains(&prefix) => {}
                rule => {
                    assert!(on_host.contains(&prefix), "{prefix} is lost: {}", ruled.addresses[&prefix]);
                    assert_eq!(ruled.addresses[&prefix].rule.as_deref(), rule, "{prefix}");
                }
            }
        }
        refusing.count_if(fates.contains(&false));
        setting.count_if(fates.contains(&true));
    });
}

/// Returns what the peers should be sent. Without a rule's MED, a prefix has that of the kernel's route.
fn expected(node: &Node, cloud: &Cloud) -> BTreeMap<(IpNet, IfName), BTreeSet<Attributes>> {
    let desired = node.desire(&cloud.snapshot(node.settings.driver));
    let announced = desired.reasons().filter(|(_, reason)| reason.status == Outcome::Announced);
    let entry = |(&prefix, reason): (&IpNet, &Reason)| {
        let vrf = reason.vni().map_or(node.settings.vrf, |vni| name(&format!("vrf-{vni}")));
        let is_plain_route = node.settings.driver != Driver::Evpn
            && (reason.vni().is_some()
                || matches!(reason.origin.role, Role::TenantSubnet | Role::ProviderSubnet));
        let usual = if is_plain_route && prefix.addr().is_ipv6() { 1024 } else { 0 };
        let set = reason.attributes();
        ((prefix, vrf), [Attributes { med: set.med.or(Some(usual)), ..set }].into())
    };
    announced.map(entry).collect()
}

#[test]
fn at_each_step_of_a_reload_a_prefix_has_its_old_attributes_or_its_new() {
    let moving = Reached::new("change the attributes of a prefix", 35);
    for_seeds(|rng| {
        let (mut node, cloud) = (node_with_rules(rng), Cloud::random(rng, false));
        let mut rules = [node.settings.rules.clone(), random_rules(rng), Rules::default()];
        rng.shuffle(&mut rules);
        node.settings.rules = rules[0].clone();
        node.converge(&cloud);
        let old = expected(&node, &cloud);
        assert_eq!(node.sent(), old);
        let before = node.desire(&cloud.snapshot(node.settings.driver));

        node.settings.rules = rules[1].clone();
        let (new, snapshot) = (expected(&node, &cloud), cloud.snapshot(node.settings.driver));
        moving.count_if(old.iter().any(|(key, was)| new.get(key).is_some_and(|it| it != was)));
        let handed_over = BTreeSet::from_iter(taken_over(&before, &node.desire(&snapshot)));
        let is_kept = |key: &&(IpNet, IfName)| new.contains_key(key) && !handed_over.contains(&key.0);
        for _ in 0..6 {
            let plan = node.plan(&snapshot);
            let mut done = vec![false; plan.actions.len()];
            let is_ready =
                |done: &[bool], at: usize| !done[at] && plan.actions[at].after.iter().all(|&it| done[it]);
            while let Some(at) = rng.choice(Vec::from_iter((0..done.len()).filter(|&at| is_ready(&done, at))))
            {
                let change = &plan.actions[at].change;
                node.make(change);
                done[at] = true;
                let sent = node.sent();
                for (key, attributes) in &sent {
                    let allowed = BTreeSet::from_iter(
                        [&old, &new].into_iter().filter_map(|it| it.get(key)).flatten().cloned(),
                    );
                    assert!(attributes.is_subset(&allowed), "{key:?} has {attributes:?} after {change}");
                }
                let lost = Vec::from_iter(old.keys().filter(|key| is_kept(key) && !sent.contains_key(key)));
                assert!(lost.is_empty(), "{lost:?} withdrawn by {change} in {:#?}", lines(&plan));
            }
        }
        assert_eq!((node.sent(), lines(&node.plan(&snapshot))), (expected(&node, &cloud), Vec::new()));
    });
}

#[test]
fn the_route_maps_do_not_depend_on_the_addresses() {
    let tried = Reached::new("have route maps, and lose some addresses", 30);
    for_seeds(|rng| {
        let (mut node, mut cloud) = (node_with_rules(rng), Cloud::random(rng, false));
        node.converge(&cloud);
        let before = node.announced();
        cloud.floating.clear();
        cloud
            .ports
            .iter_mut()
            .filter(|_| rng.bool())
            .for_each(|port| (port.chassis, port.up) = (None, false));
        let plan = node.converge(&cloud);
        tried.count_if(!node.show("route-map").is_empty() && node.announced() != before);
        let is_policy = |object: &HostObject| object.try_as_statement_ref().is_some_and(Statement::is_policy);
        assert!(!plan.actions.iter().any(|it| is_policy(it.change.object())), "{:#?}", lines(&plan));
    });
}
