//! The order of the underlay's removals. An announcement goes before its wiring, and last of all goes whatever shows
//! that the rest is ours.

use std::collections::{BTreeMap, BTreeSet};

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
    /// Those of the withdrawals whose prefix the plan announces again, in another form or class.
    replaced: BTreeSet<usize>,
    rules: ByPrefix,
    neighbours: ByPrefix,
    routes: ByPrefix,
    /// The IPv6 routes that are changed in place, by the device that they leave.
    moved: BTreeMap<IfName, Vec<usize>>,
    /// The flows that are added to each bridge, and those that are removed from it.
    flows: BTreeMap<IfName, [Vec<usize>; 2]>,
    proxies: Vec<usize>,
    /// VLAN devices and marker addresses show that the other objects are ours.
    links: BTreeMap<IfName, usize>,
    markers: BTreeMap<IfName, Vec<(IpNet, usize)>>,
    /// All removals but those of VLAN devices, markers and FRR's statements.
    others: Vec<usize>,
}

impl ActionsByPart {
    fn sort(actions: &[Action<HostObject>], announces: impl Fn(&HostObject) -> Option<IpNet>) -> Self {
        let mut parts = Self::default();
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            match (change, announces(change.object())) {
                (Change::Remove(_), Some(prefix)) => parts.withdrawals.insert(prefix, at),
                (Change::Remove(HostObject::Neighbour(it)), _) => parts.neighbours.insert(it.ip.into(), at),
                (Change::Remove(HostObject::Rule(rule)), _) => parts.rules.insert(rule.to, at),
                (Change::Remove(HostObject::Route(route)), _) => parts.routes.insert(route.to, at),
                (
                    Change::Update {
                        from: HostObject::Route(Route { to: IpNet::V6(_), device: Some(device), .. }),
                        ..
                    },
                    None,
                ) => {
                    parts.moved.entry(*device).or_default().push(at);
                }
                (Change::Add(HostObject::Flow(flow)) | Change::Remove(HostObject::Flow(flow)), _) => {
                    parts.flows.entry(flow.key.bridge).or_default()[usize::from(change.is_removal())]
                        .push(at);
                }
                (Change::Remove(HostObject::NdpProxy(_)), _) => parts.proxies.push(at),
                (Change::Remove(HostObject::Link(link)), _) => {
                    parts.links.insert(link.name, at);
                    continue;
                }
                (Change::Remove(HostObject::Address(it)), _) => {
                    parts.markers.entry(it.device).or_default().push((it.address, at));
                    continue;
                }
                (Change::Remove(HostObject::Statement(_)), _) => continue,
                _ => {}
            }
            parts.others.extend(change.is_removal().then_some(at));
        }
        let added = actions.iter().filter(|action| matches!(action.change, Change::Add(_)));
        for prefix in added.filter_map(|action| announces(action.change.object())) {
            parts.replaced.extend(parts.withdrawals.exactly(prefix));
        }
        parts
    }

    /// Orders the parts that serve any number of addresses.
    fn order_shared(&self, edges: &mut Edges) {
        let flows = || self.flows.values().flat_map(|[_, removed]| removed).copied();
        let markers = || self.markers.values().flatten().map(|(_, at)| *at);
        edges.all_before(self.withdrawals.all(), flows());
        // A replacement may wait for a route to change its device, and that route waits for the old device's proxies.
        let last_withdrawals = self.withdrawals.all().filter(|at| !self.replaced.contains(at));
        edges.all_before(last_withdrawals, self.proxies.iter().copied());
        edges.all_before(self.rules.all(), flows());
        // The IPv6 routes on its device are what shows that a proxy is ours.
        edges.all_before(self.proxies.iter().copied(), self.routes.ipv6());
        for [added, removed] in self.flows.values() {
            edges.all_before(added.iter().copied(), removed.iter().copied());
        }
        edges.all_before(self.others.iter().copied(), self.links.values().copied().chain(markers()));
        edges.all_before(self.links.values().copied(), markers());
    }

    /// Lists the removals of a device's markers that pass the test.
    fn markers_on(&self, device: IfName, test: impl Fn(IpNet) -> bool) -> impl Iterator<Item = usize> {
        let markers = self.markers.get(&device).into_iter().flatten();
        markers.filter(move |(address, _)| test(*address)).map(|(_, at)| *at)
    }
}

/// Orders the underlay's actions. `announces` returns the prefix of an object that is an announcement.
pub(crate) fn order(
    actions: &[Action<HostObject>],
    announces: impl Fn(&HostObject) -> Option<IpNet>,
) -> Edges {
    let mut edges = Edges::default();
    if !actions.iter().any(|action| action.change.is_removal()) {
        return edges;
    }
    let parts = ActionsByPart::sort(actions, &announces);
    parts.order_shared(&mut edges);

    let wiring_of = |host: IpNet| parts.rules.exactly(host).chain(parts.routes.exactly(host));
    // A table's default routes show that a table without a name is ours.
    let defaults = Family::BOTH.into_iter().flat_map(|family| parts.routes.exactly(family.everything()));
    let defaults: Vec<_> =
        defaults.filter_map(|at| Some((actions[at].change.object().try_as_route_ref()?.table, at))).collect();
    let defaults = |table: u32| defaults.iter().filter(move |it| it.0 == table).map(|it| it.1);
    let mut then = Vec::new();
    for (at, Action { change, .. }) in actions.iter().enumerate() {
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
            }
            (Change::Remove(HostObject::Neighbour(entry)), _) => then.extend(wiring_of(entry.ip.into())),
            (Change::Remove(HostObject::NdpProxy(proxy)), _) => {
                then.extend(parts.moved.get(&proxy.device).into_iter().flatten());
            }
            (Change::Remove(HostObject::Rule(rule)), _) => {
                then.extend(parts.routes.exactly(rule.to).chain(defaults(rule.table)));
            }
            (Change::Remove(HostObject::Route(route)), _) if route.to.prefix_len() > 0 => {
                then.extend(defaults(route.table));
            }
            // The new marker comes first, because the kernel drops a device's routes with its last IPv4 address.
            (Change::Add(HostObject::Address(new)), _) => {
                let is_ipv4 = new.address.addr().is_ipv4();
                then.extend(parts.markers_on(new.device, |old| old.addr().is_ipv4() == is_ipv4));
            }
            // A marker from before ovn-bgp-agent 5.0.0 does not show ownership, so it goes before the others.
            (Change::Remove(HostObject::Address(first)), _) => {
                then.extend(parts.markers_on(first.device, |other| first.address < other));
            }
            (Change::Update { from, .. }, _) => {
                then.extend(from.device().and_then(|it| parts.links.get(&it)))
            }
            _ => {}
        }
        edges.extend(then.drain(..).map(|then| (at, then)));
    }
    edges
}
