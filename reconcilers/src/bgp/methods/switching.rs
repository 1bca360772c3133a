//! Switching between the two forms of an announcement: an address on `bgp_nic`, and a host route through it.
//!
//! From FRR 10.2, zebra discards a kernel route while the same prefix is connected. So in both directions the address
//! changes first, and the route follows.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::context::HostContext;
use super::method::Edges;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::net::Family;
use crate::plan::{Action, Change, Object, Plan};
use crate::state::{HostObject, Key, Route, RouteSource, Statement, StatementKey};

impl HostContext<'_> {
    /// Returns the address that an object announces, in either form.
    pub(super) fn host_of(&self, object: &HostObject) -> Option<IpNet> {
        match object {
            _ if object.device() != Some(self.node.settings.nic) => None,
            HostObject::Address(it) => Some(it.address).filter(|it| *it != NIC_LINK_LOCAL),
            HostObject::Route(route) => route.is_announcing().then_some(route.to),
            _ => None,
        }
    }

    /// Returns the desired announcement that takes over from an undesired one.
    pub(super) fn replacement(&self, observed: &HostObject) -> Option<Key> {
        let key =
            self.desired.devices.host_announcement(self.node.settings.nic, self.host_of(observed)?).key();
        (key != observed.key() && self.desired.objects.get(&key).is_some()).then_some(key)
    }

    fn redistribution(&self, family: Family) -> Key {
        Key::Statement(StatementKey::Redistribute(Some(self.node.settings.vrf), family, RouteSource::Kernel))
    }

    /// Lists the desired objects that must be ready to be written before this undesired one goes in a switch.
    pub(super) fn taking_over_from(&self, observed: &HostObject) -> Vec<Key> {
        let Self { desired, node, .. } = self;
        if let Some((new, prefix)) = self.replacement(observed).zip(self.host_of(observed)) {
            return vec![new, self.redistribution(Family::of(prefix.addr()))];
        }
        if desired.devices.host_routes.is_some() || !self.serves_host_routes(observed) {
            return Vec::new();
        }
        let tables = [desired.devices.vrf_table, Route::MAIN_TABLE];
        let routes = tables.map(|table| node.host.routes_from(table).take_while(move |it| it.table == table));
        routes.into_iter().flatten().filter_map(|route| self.replacement(&(*route).into())).collect()
    }

    /// Tells whether an object is one that all host routes share.
    fn serves_host_routes(&self, object: &HostObject) -> bool {
        match object {
            HostObject::Address(it) => (it.device, it.address) == (self.node.settings.nic, NIC_LINK_LOCAL),
            HostObject::Statement(statement) => {
                statement.is_policy()
                    || Family::BOTH.map(|it| self.redistribution(it)).contains(&object.key())
            }
            _ => false,
        }
    }

    /// Adds the order of a switch, and that of the statements which redistribute the routes.
    pub(super) fn order_switch(&self, actions: &[Action<HostObject>], edges: &mut Edges) {
        let (mut addresses, mut routes) = (BTreeMap::new(), Vec::new());
        let (mut redistributions, mut policy_removals) = (Vec::new(), Vec::new());
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            match (change.object(), self.host_of(change.object())) {
                (HostObject::Address(_), Some(prefix)) => drop(addresses.insert(prefix, at)),
                (_, Some(prefix)) => routes.push((prefix, at)),
                (object @ HostObject::Statement(Statement::Redistribute { .. }), _) => {
                    redistributions.extend(self.serves_host_routes(object).then_some(at));
                }
                (HostObject::Statement(it), _) if it.is_policy() && change.is_removal() => {
                    policy_removals.push(at);
                }
                _ => {}
            }
        }
        edges.all_before(redistributions.iter().copied(), policy_removals.iter().copied());
        if self.desired.devices.host_routes.is_none() {
            let removals = routes.iter().map(|(_, at)| *at);
            edges.all_before(removals, redistributions.iter().copied().chain(policy_removals));
        }
        for (prefix, route) in routes {
            let address = addresses.get(&prefix).copied();
            edges.extend(address.map(|address| (address, route)));
            edges.extend(redistributions.iter().filter_map(|&line| {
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
