//! Switching between the two forms of an announcement: an address on `bgp_nic`, and a host route through it.
//!
//! From FRR 10.2, zebra discards a kernel route while the same prefix is connected. So in both directions the address
//! changes first, and the route follows.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::context::HostContext;
use super::method::Edges;
use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::node::Node;
use crate::net::{Family, IfName};
use crate::plan::{Action, Change, Object, Plan};
use crate::state::{Address, Backend, HostObject, Key, Pulse, RouteSource, Statement, StatementKey};

/// Returns the address that an object announces through `nic`, in either form.
fn host_of(object: &HostObject, nic: IfName) -> Option<IpNet> {
    match object {
        _ if object.device() != Some(nic) => None,
        HostObject::Address(it) => Some(it.address).filter(|it| *it != NIC_LINK_LOCAL),
        HostObject::Route(route) => route.is_announcing().then_some(route.to),
        _ => None,
    }
}

/// Returns the desired announcement that takes over from an undesired one.
pub(super) fn replacement(observed: &HostObject, nic: IfName, desired: &Desired) -> Option<Key> {
    let key = desired.devices.host_announcement(nic, host_of(observed, nic)?).key();
    (key != observed.key() && desired.objects.get(&key).is_some()).then_some(key)
}

impl HostContext<'_> {
    pub(super) fn host_of(&self, object: &HostObject) -> Option<IpNet> {
        host_of(object, self.node.settings.nic)
    }

    pub(super) fn replacement(&self, observed: &HostObject) -> Option<Key> {
        replacement(observed, self.node.settings.nic, self.desired)
    }

    fn redistribution(&self, family: Family) -> Key {
        Key::Statement(StatementKey::Redistribute(Some(self.node.settings.vrf), family, RouteSource::Kernel))
    }

    /// Lists the desired objects that must be ready to be written before this announcement gives way to another.
    pub(super) fn taking_over_from(&self, observed: &HostObject) -> Vec<Key> {
        let new = self.replacement(observed).zip(self.host_of(observed));
        new.into_iter()
            .flat_map(|(new, prefix)| [new, self.redistribution(Family::of(prefix.addr()))])
            .collect()
    }

    /// Says why the object at this key cannot yet take over from the announcement that the host has.
    pub(super) fn why_switch_waits(&self, key: &Key) -> Option<String> {
        let Node { host, settings, .. } = self.node;
        let (&Key::Address(_, to) | &Key::Route { to, .. }) = key else { return None };
        let why = match host.why_unreadable(Backend::Frr) {
            _ if host.vitals.zebra == Some(Pulse::Hung) => "zebra hangs",
            Some(_) if matches!(key, Key::Route { .. }) => "FRR cannot be read",
            _ => return None,
        };
        let places = self.desired.devices.announcement_keys(settings.nic, to);
        let mut present = places.iter().flat_map(|place| host.objects.get(place));
        let is_switch = present.any(|old| self.replacement(old).as_ref() == Some(key));
        is_switch.then(|| format!("{why}, so the announcement keeps its present form"))
    }

    /// Adds the order of a switch, and that of the statements which redistribute the routes.
    pub(super) fn order_switch(&self, actions: &[Action<HostObject>], edges: &mut Edges) {
        let (mut addresses, mut routes, mut subnets) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut lines, mut policy) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut lifted_denials = BTreeMap::new();
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            let object = change.object();
            if let Change::Remove(HostObject::Statement(Statement::PrefixListEntry { denied, .. })) = change {
                lifted_denials.extend(denied.map(|prefix| (prefix, at)));
            }
            match (object, self.host_of(object)) {
                (HostObject::Address(_), Some(prefix)) => drop(addresses.insert(prefix, at)),
                (_, Some(prefix)) => routes.push((prefix, at)),
                (HostObject::Route(route), _) if route.device == Some(self.node.settings.nic) => {
                    subnets.extend((!change.is_removal()).then_some(at));
                }
                (HostObject::Statement(it), _) if it.is_policy() => {
                    policy[usize::from(change.is_removal())].push(at)
                }
                (HostObject::Statement(Statement::Redistribute { family, .. }), _) => {
                    lines.extend((object.key() == self.redistribution(*family)).then_some(at));
                }
                _ => {}
            }
        }
        // With the device's last IPv4 address, the kernel would drop the operator's routes through it.
        let link_local =
            Change::Add(Address { device: self.node.settings.nic, address: NIC_LINK_LOCAL }.into());
        if let Some(first) = actions.iter().position(|it| it.change == link_local) {
            let ipv4 = addresses.iter().filter(|(prefix, _)| prefix.addr().is_ipv4());
            edges.extend(ipv4.map(|(_, &address)| (first, address)));
        }
        let [policy_additions, policy_removals] = policy;
        edges.all_before(lines.iter().copied(), policy_removals);
        // bgpd looks again at a route that it has denied only after its route-map delay.
        if lines.is_empty() {
            edges.all_before(policy_additions, subnets);
        }
        for (prefix, route) in routes {
            let address = addresses.get(&prefix).copied();
            edges.extend(address.map(|address| (address, route)));
            // An address serves until FRR lets the route pass.
            let is_added = !actions[route].change.is_removal();
            edges.extend(lifted_denials.get(&prefix).copied().zip(address).filter(|_| is_added));
            edges.extend(lines.iter().filter_map(|&line| {
                match (&actions[route].change, &actions[line].change, address) {
                    (Change::Remove(_), ..) => None,
                    (.., Some(address)) => Some((line, address)),
                    // Until the line has our route map, a route would pass by the operator's.
                    (_, Change::Update { .. }, None) => Some((line, route)),
                    _ => None,
                }
            }));
        }
    }

    /// Makes a route anew after the removal of an address that has kept zebra from taking it.
    pub fn renew_discarded_routes(&self, plan: &mut Plan<HostObject>) {
        for at in 0..plan.actions.len() {
            let Action { change: Change::Remove(old @ HostObject::Address(_)), subject, .. } =
                &plan.actions[at]
            else {
                continue;
            };
            let route = self.replacement(old).and_then(|key| self.desired.objects.get(&key));
            let Some(route) = route.map(|want| &want.object) else { continue };
            if self.node.host.objects.get(&route.key()).contains(route) {
                let (subject, end) = (subject.clone(), plan.actions.len());
                for (change, first) in
                    [(Change::Remove(route.clone()), at), (Change::Add(route.clone()), end)]
                {
                    plan.actions.push(Action { change, subject: subject.clone(), after: vec![first] });
                }
            }
        }
    }
}
