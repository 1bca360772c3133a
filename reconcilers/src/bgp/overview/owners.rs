//! Tells the owners of addresses apart, and names them.

use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::gateways::{Gateway, Gateways};
use crate::bgp::select::{Origin, Role};
use crate::snapshot::Ovn;

#[derive(Clone, Copy)]
pub(super) struct Owners<'a> {
    pub ovn: &'a Ovn,
    pub gateways: &'a Gateways,
}

impl<'a> Owners<'a> {
    pub fn gateway(self, origin: &Origin) -> Option<&'a Gateway> {
        self.gateways.get(origin.gateway.as_ref()?)
    }

    /// Returns the switch of a tenant's address.
    fn network(self, prefix: IpNet, origin: &Origin) -> Option<Uuid> {
        let subnets = &self.gateway(origin).filter(|_| origin.role.is_tenants())?.subnets;
        subnets.iter().find(|(subnet, _)| subnet.contains(&prefix)).map(|(_, switch)| *switch)
    }

    /// Tells whether packets for a prefix reach the same place by both claims. So it is with a port that migrates, a
    /// router that has several gateways, and a network that has several routers.
    pub fn are_one(self, prefix: IpNet, a: &Origin, b: &Origin) -> bool {
        let is_same = |of: &dyn Fn(&Origin) -> Option<Uuid>| of(a).is_some_and(|it| Some(it) == of(b));
        // A load balancer only notes its floating IP, which has a NAT row of its own.
        let is_noted = |note: &Origin, row: &Origin| {
            note.role == Role::BalancerFloatingIp && row.role == Role::DistributedFloatingIp
        };
        a.name == b.name
            || is_same(&|origin| Some(self.gateway(origin)?.router))
            || is_same(&|origin| self.network(prefix, origin))
            || is_noted(a, b)
            || is_noted(b, a)
    }

    /// Says whose an address is, with the names that the owner has given its port and its router.
    pub fn describe(self, origin: &Origin) -> String {
        let port = Origin { gateway: None, ..origin.clone() };
        // The quotes keep a tenant's text from passing for ours.
        let name = self.port_name(&origin.name).map(|name| format!(" named {name:?}")).unwrap_or_default();
        let router = self.gateway(origin).map(|it| format!(" of {}", it.router_label)).unwrap_or_default();
        format!("{port}{name}{router}")
    }

    fn port_name(self, id: &str) -> Option<&'a Arc<str>> {
        let details = match self.ovn {
            Ovn::Southbound(view) => &view.rows.binding(id)?.details,
            Ovn::Northbound(view) => &view.rows.port(id)?.details,
        };
        details.labels.as_ref()?.name.as_ref()
    }
}
