//! The order of the underlay's removals. An announcement goes before its wiring, and last of all goes whatever shows
//! that the rest is ours.

use ipnet::IpNet;

use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::Edges;
use crate::net::{Family, IfName};
use crate::plan::{Action, Change};
use crate::state::{HostObject, Route};

/// The positions of a plan's actions, sorted by the part that each object plays.
#[derive(Default)]
struct ActionsByPart {
    withdrawals: ByPrefix,
    neighbours: ByPrefix,
    rules: ByPrefix,
    routes: ByPrefix,
    /// Routes that are changed in place.
    moved: ByPrefix,
    /// Flows, each with its bridge, and NDP proxies. Both serve any number of addresses.
    flows: Vec<(IfName, usize)>,
    proxies: Vec<usize>,
    /// VLAN devices and marker addresses, which show that the other objects are ours.
    markers: Vec<usize>,
}

/// Orders the underlay's actions. `announces` returns the prefix of an object that is an announcement.
pub(crate) fn order(
    actions: &[Action<HostObject>],
    announces: impl Fn(&HostObject) -> Option<IpNet>,
) -> Edges {
    if !actions.iter().any(|action| action.change.is_removal()) {
        return Edges::default();
    }
    let mut parts = ActionsByPart::default();
    for (at, Action { change, .. }) in actions.iter().enumerate() {
        match (change, announces(change.object())) {
            (Change::Remove(_), Some(prefix)) => parts.withdrawals.insert(prefix, at),
            (Change::Remove(HostObject::Neighbour(entry)), _) => parts.neighbours.insert(entry.ip.into(), at),
            (Change::Remove(HostObject::Rule(rule)), _) => parts.rules.insert(rule.to, at),
            (Change::Remove(HostObject::Route(route)), _) => parts.routes.insert(route.to, at),
            (Change::Update { from: HostObject::Route(route), .. }, None) => parts.moved.insert(route.to, at),
            (Change::Remove(HostObject::Flow(flow)), _) => parts.flows.push((flow.key.bridge, at)),
            (Change::Remove(HostObject::NdpProxy(_)), _) => parts.proxies.push(at),
            (Change::Remove(HostObject::Link(_) | HostObject::Address(_)), _) => parts.markers.push(at),
            _ => {}
        }
    }

    let flows = || parts.flows.iter().map(|&(_, at)| at);
    let wiring_of = |host: IpNet| parts.rules.exactly(host).chain(parts.routes.exactly(host));
    // A table's default routes show that a table without a name is ours.
    let defaults = |table: u32| {
        let all = Family::BOTH.into_iter().flat_map(|family| parts.routes.exactly(family.everything()));
        let table_at = |at: usize| actions[at].change.object().try_as_route_ref().map(|route| route.table);
        all.filter(move |&at| table_at(at) == Some(table))
    };
    let mut edges = Edges::default();
    for (at, Action { change, .. }) in actions.iter().enumerate() {
        let mut then = Vec::new();
        if let Change::Remove(old) | Change::Update { from: old, .. } = change
            && let HostObject::Route(Route { to, via: Some(via), .. }) = old
            && (1..to.max_prefix_len()).contains(&to.prefix_len())
        {
            // A route outlives the route to its next hop, and a subnet's announcement needs that address.
            then.extend(wiring_of((*via).into()));
            if announces(old).is_some() {
                then.extend(parts.withdrawals.exactly((*via).into()));
            }
        }
        match (change, announces(change.object())) {
            (Change::Remove(_), Some(prefix)) => {
                for part in [&parts.neighbours, &parts.rules, &parts.routes] {
                    then.extend(part.covering(prefix));
                }
                then.extend(flows().chain(parts.proxies.iter().copied()));
            }
            (Change::Remove(HostObject::Neighbour(entry)), _) => then.extend(wiring_of(entry.ip.into())),
            (Change::Remove(HostObject::NdpProxy(proxy)), _) => {
                // The IPv6 routes on its device are what shows that it is ours.
                let leaves_it = |&at: &usize| matches!(&actions[at].change, Change::Update { from, .. } if from.device() == Some(proxy.device));
                then.extend(parts.routes.ipv6().chain(parts.moved.ipv6().filter(leaves_it)));
            }
            (Change::Remove(HostObject::Rule(rule)), _) => {
                then.extend(parts.routes.exactly(rule.to));
                then.extend(defaults(rule.table).chain(flows()));
            }
            (Change::Remove(HostObject::Route(route)), _) if route.to.prefix_len() > 0 => {
                then.extend(defaults(route.table));
            }
            (Change::Add(HostObject::Flow(flow)), _) => then.extend(
                parts.flows.iter().filter(|(bridge, _)| *bridge == flow.key.bridge).map(|&(_, at)| at),
            ),
            _ => {}
        }
        let is_marker = parts.markers.binary_search(&at).is_ok();
        let follows = |marker: &&usize| precedes(change, is_marker, actions[**marker].change.object());
        then.extend(parts.markers.iter().filter(follows));
        edges.extend(then.into_iter().map(|then| (at, then)));
    }
    edges
}

/// Tells whether `change` must come before the removal of `marker`, which is a VLAN device or a marker address.
fn precedes(change: &Change<HostObject>, is_marker: bool, marker: &HostObject) -> bool {
    match (change, marker) {
        // The new marker comes first, because the kernel drops a device's routes with its last IPv4 address.
        (Change::Add(HostObject::Address(new)), HostObject::Address(old)) => {
            new.device == old.device && new.address.addr().is_ipv4() == old.address.addr().is_ipv4()
        }
        (Change::Update { from, .. }, HostObject::Link(link)) => from.device() == Some(link.name),
        (Change::Remove(HostObject::Link(_)), HostObject::Address(_)) => true,
        (Change::Remove(HostObject::Address(first)), HostObject::Address(then))
            if first.device == then.device =>
        {
            // A marker from before ovn-bgp-agent 5.0.0 does not show ownership, so it goes before the others.
            first.address < then.address
        }
        (Change::Remove(HostObject::Statement(_)), _) => false,
        (change, _) => change.is_removal() && !is_marker,
    }
}
