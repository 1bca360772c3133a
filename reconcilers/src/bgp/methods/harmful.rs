//! Finds the objects of ours that steer a protected range. They go even while removals are held, because they may
//! be the very reason why OVN is out of reach. So this needs nothing from OVN: it reads the objects themselves.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::context::HostContext;
use crate::bgp::select::{Exclusion, Outcome};
use crate::net::is_host;
use crate::plan::Subject;
use crate::state::{HostObject, Key, Route};

impl HostContext<'_> {
    /// Tells whether an object that is ours and not desired steers a protected range.
    pub(super) fn steers_protected_range(&self, object: &HostObject) -> bool {
        let Some(prefix) = self.steered_by(object) else { return false };
        if is_host(prefix) && self.desired.protected.refuses_address(prefix.addr()).is_some() {
            return true;
        }
        match self.host_of(object) {
            Some(_) => {
                self.harmful_subnets().iter().any(|it| it.contains(&prefix)) && !self.is_providers(prefix)
            }
            None => self.refused_subnet(object).is_some(),
        }
    }

    /// Says why the objects of a prefix are harmful, where OVN has given no reason for that prefix.
    pub(super) fn why_harmful(&self, subject: &Subject) -> Option<String> {
        let (&Subject::Prefix(prefix), protected) = (subject, &self.desired.protected) else { return None };
        if self.desired.addresses.contains_key(&prefix) {
            return None;
        }
        let exclusion = if is_host(prefix) {
            protected.refuses_address(prefix.addr())
        } else {
            protected.refuses_subnet(prefix, None).filter(|_| self.harmful_subnets().contains(&prefix))
        };
        exclusion.map(|exclusion| format!("it must not be routed to OVN: {exclusion}"))
    }

    /// Returns the destination that an object steers or announces in the node's own address space.
    fn steered_by(&self, object: &HostObject) -> Option<IpNet> {
        let devices = &self.desired.devices;
        let is_nodes = |table| table == devices.vrf_table || devices.tables.ours.contains_key(&table);
        let prefix = match object {
            HostObject::Rule(rule) if is_nodes(rule.table) => rule.to.trunc(),
            HostObject::Route(route) if is_nodes(route.table) && route.is_made_for_a_vrf() => route.to,
            HostObject::Flow(flow) => self.rules.steered_by(flow)?,
            _ => self.host_of(object)?,
        };
        (prefix.prefix_len() > 0).then_some(prefix)
    }

    /// Returns the tenant subnet that an object wires, if that subnet is refused.
    fn refused_subnet(&self, object: &HostObject) -> Option<IpNet> {
        let subnet = self.steered_by(object)?;
        let is_tenants = match object {
            HostObject::Rule(rule) => {
                rule.is_plain()
                    && (!is_host(subnet) || self.route(rule.table, subnet).is_some_and(|it| it.via.is_some()))
            }
            HostObject::Route(route) => {
                route.via.is_some() || !is_host(subnet) && !self.rules.routes_provider_subnets()
            }
            HostObject::Flow(_) => !self.is_providers(subnet),
            _ => false,
        };
        let status = self.desired.addresses.get(&subnet).map(|reason| &reason.status);
        let is_refused = || {
            matches!(status, Some(Outcome::LeftOut(Exclusion::Overlaps(..))))
                || self.desired.protected.refuses_subnet(subnet, None).is_some()
        };
        (is_tenants && is_refused()).then_some(subnet)
    }

    fn harmful_subnets(&self) -> &BTreeSet<IpNet> {
        let find = || self.node.host.objects.iter().filter_map(|it| self.refused_subnet(it)).collect();
        self.harmful_subnets.get_or_init(find)
    }

    /// Tells whether the host's wiring shows a prefix to be on a provider network, and so not a tenant's.
    fn is_providers(&self, prefix: IpNet) -> bool {
        let has_own_route = |table: &u32| self.route(*table, prefix).is_some_and(|route| route.via.is_none());
        self.desired.devices.tables.ours.keys().any(has_own_route)
            || self.node.profile.provider_ranges.iter().any(|pool| pool.contains(&prefix))
    }

    fn route(&self, table: u32, to: IpNet) -> Option<&Route> {
        let slot = self.node.host.objects.get(&Key::Route { table, to, metric: Route::usual_metric(to) });
        slot.iter().find_map(HostObject::try_as_route_ref)
    }
}
