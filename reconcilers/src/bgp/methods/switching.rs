//! Switching between the two forms of an announcement: an address on `bgp_nic`, and a host route through it. Also
//! moving an announcement to another class, in which the new object is made before the old one goes.
//!
//! From FRR 10.2, zebra discards a kernel route while the same prefix is connected. So in both directions the address
//! changes first, and the route follows.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use ipnet::IpNet;

use super::context::HostContext;
use super::method::Edges;
use crate::bgp::classes::{self, is_nic};
use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::node::Node;
use crate::bgp::vni_names::Device;
use crate::net::{Family, IfName};
use crate::plan::{Action, Change, Object, Plan};
use crate::state::{
    Address, Backend, HostObject, Key, MapEntry, MapName, Pulse, Route, RouteSource, Statement, StatementKey,
};

/// Returns the address that an object announces through `nic`, in either form.
fn host_of(object: &HostObject, nic: IfName) -> Option<IpNet> {
    match object {
        _ if !is_nic(object.device()?, nic) => None,
        HostObject::Address(it) => Some(it.address).filter(|it| *it != NIC_LINK_LOCAL),
        HostObject::Route(route) => route.is_announcing().then_some(route.to),
        _ => None,
    }
}

/// Returns the desired announcement that takes over from an undesired one.
pub(super) fn replacement(observed: &HostObject, nic: IfName, desired: &Desired) -> Option<Key> {
    let class = |key| desired.reason_at(key)?.rule.as_ref()?.class();
    // A class that is not served is not used, so there are two forms to try.
    let forms: [HostObject; 2] = match (observed, host_of(observed, nic)) {
        (_, Some(to)) => {
            let devices = [class((to, None)).map_or(nic, |class| classes::dummy(None, class)), nic];
            devices.map(|device| desired.devices.host_announcement(device, to))
        }
        (&HostObject::Address(Address { device, address }), _) => {
            let vni = Some(Device::Announcer.vni_in(device)?);
            let plain = Device::Announcer.of(vni?);
            let devices = [class((address, vni)).map_or(plain, |class| classes::dummy(vni, class)), plain];
            devices.map(|device| Address { device, address }.into())
        }
        (&HostObject::Route(route), _) if route.is_plain() || route.class().is_some() => {
            let vni = route.table.try_into().ok().filter(|_| route.device != Some(nic));
            let plain = Route { metric: Route::usual_metric(route.to), ..route };
            let forms = [classes::classed(plain, class((route.to, vni))), plain].map(HostObject::from);
            let is_desired =
                |it: &HostObject| desired.objects.get(&it.key()).is_some_and(|want| want.object == *it);
            return forms
                .into_iter()
                .find(is_desired)
                .map(|it| it.key())
                .filter(|key| *key != observed.key());
        }
        _ => return None,
    };
    let mut keys = forms.into_iter().map(|it| it.key());
    keys.find(|key| desired.objects.get(key).is_some()).filter(|key| *key != observed.key())
}

fn chooses_kernel_routes(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::PrefixListEntry { .. }
            | Statement::RouteMapEntry(MapEntry { map: MapName::Kernel(_), .. })
    )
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
        let line = self.host_of(observed).map(|prefix| self.redistribution(Family::of(prefix.addr())));
        self.replacement(observed).into_iter().flat_map(|new| [Some(new), line.clone()]).flatten().collect()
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
        let places = self.desired.devices.announcement_keys(host, settings.nic, to);
        let mut present = places.iter().flat_map(|place| host.objects.get(place));
        let is_switch = present.any(|old| self.replacement(old).as_ref() == Some(key));
        is_switch.then(|| format!("{why}, so the announcement keeps its present form"))
    }

    /// Adds the order of a switch, and that of the statements which redistribute the routes.
    pub(super) fn order_switch(&self, actions: &[Action<HostObject>], edges: &mut Edges) {
        self.order_moves(actions, edges);
        let (mut addresses, mut routes, mut subnets) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
        let (mut lines, mut policy) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut lifted_denials = BTreeMap::new();
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            let object = change.object();
            if let Change::Remove(HostObject::Statement(Statement::PrefixListEntry { denied, .. })) = change {
                lifted_denials.extend(denied.map(|prefix| (prefix, at)));
            }
            match (object, self.host_of(object)) {
                (HostObject::Address(_), Some(prefix)) => addresses.entry(prefix).or_default().push(at),
                (_, Some(prefix)) => routes.push((prefix, at)),
                (HostObject::Route(route), _)
                    if route.device.is_some_and(|it| is_nic(it, self.node.settings.nic)) =>
                {
                    subnets.extend((!change.is_removal()).then_some(at));
                }
                (HostObject::Statement(it), _) if chooses_kernel_routes(it) => {
                    policy[usize::from(change.is_removal())].push(at)
                }
                (HostObject::Statement(Statement::Redistribute { family, .. }), _) => {
                    lines.extend((object.key() == self.redistribution(*family)).then_some(at));
                }
                _ => {}
            }
        }
        // With the device's last IPv4 address, the kernel would drop the routes through it.
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            let HostObject::Address(Address { device, address: NIC_LINK_LOCAL }) = *change.object() else {
                continue;
            };
            let ipv4 =
                addresses.iter().filter(|(prefix, _)| prefix.addr().is_ipv4()).flat_map(|(_, all)| all);
            let beside = ipv4.copied().filter(|&it| actions[it].change.object().device() == Some(device));
            match change {
                Change::Remove(_) => {
                    edges.extend(beside.filter(|&it| !actions[it].change.is_removal()).map(|it| (it, at)))
                }
                _ => edges.extend(beside.map(|it| (at, it))),
            }
        }
        let [policy_additions, policy_removals] = policy;
        edges.all_before(lines.iter().copied(), policy_removals);
        // bgpd looks again at a route that it has denied only after its route-map delay.
        if lines.is_empty() {
            edges.all_before(policy_additions, subnets);
        }
        for (prefix, route) in routes {
            let address = addresses.get(&prefix).and_then(|all| all.last()).copied();
            edges.extend(addresses.get(&prefix).into_iter().flatten().map(|&address| (address, route)));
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

    /// Puts the removal of an announcement after the addition of the same kind of object in another class.
    fn order_moves(&self, actions: &[Action<HostObject>], edges: &mut Edges) {
        let mut successors = BTreeMap::<_, Vec<_>>::new();
        for (at, action) in actions.iter().enumerate() {
            if let Change::Remove(old) = &action.change
                && let Some(new) =
                    self.replacement(old).filter(|new| discriminant(new) == discriminant(&old.key()))
            {
                successors.entry(new).or_default().push(at);
            }
        }
        for (at, action) in actions.iter().enumerate().filter(|_| !successors.is_empty()) {
            let removals =
                successors.get(&action.change.object().key()).filter(|_| !action.change.is_removal());
            edges.extend(removals.into_iter().flatten().map(|&removal| (at, removal)));
        }
    }

    /// Makes an announcement anew after the removal of an address that has kept zebra from taking it. That is a route
    /// beside the address, or with an old zebra the same address on another device.
    pub fn renew_discarded_routes(&self, plan: &mut Plan<HostObject>) {
        let is_confused = self.node.host.zebra_confuses_devices;
        let added_address = |it: &Action<HostObject>| match &it.change {
            Change::Add(new @ HostObject::Address(_)) => Some(new.key()),
            _ => None,
        };
        let added =
            BTreeSet::from_iter(plan.actions.iter().filter(|_| is_confused).filter_map(added_address));
        for at in 0..plan.actions.len() {
            let Action { change: Change::Remove(old @ HostObject::Address(_)), subject, .. } =
                &plan.actions[at]
            else {
                continue;
            };
            let new = self.replacement(old).and_then(|key| self.desired.objects.get(&key));
            let Some(new) = new.map(|want| &want.object) else { continue };
            let is_there = self.node.host.objects.get(&new.key()).contains(new) || added.contains(&new.key());
            if is_there && (is_confused || matches!(new, HostObject::Route(_))) {
                let (subject, end) = (subject.clone(), plan.actions.len());
                for (change, first) in [(Change::Remove(new.clone()), at), (Change::Add(new.clone()), end)] {
                    plan.actions.push(Action { change, subject: subject.clone(), after: vec![first] });
                }
            }
        }
    }
}
