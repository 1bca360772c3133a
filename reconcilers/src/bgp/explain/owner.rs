//! Says whose an address is, in Neutron's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::search::{Holder, HolderKind, Ties};
use crate::bgp::select::{Origin, Role};
use crate::snapshot::{Ovn, PortDetails, PortKind};

/// A field is `None` if it does not apply to the address, or if the rows do not say.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub project: Option<Arc<str>>,
    pub instance: Option<Arc<str>>,
    /// The port that has the address, or that a floating IP leads to.
    pub port: Option<Arc<str>>,
    pub port_name: Option<Arc<str>>,
    pub router: Option<Arc<str>>,
    /// The port's own address, which differs from the one that was asked about if that is a floating IP.
    pub fixed_ip: Option<IpAddr>,
}

impl Owner {
    /// Returns what a node remembers of an address that OVN no longer has.
    pub(super) fn remembered(origin: &Origin) -> Option<Self> {
        use Role::{DistributedFloatingIp, Gateway, TenantHost, TenantSubnet, VirtualPort, Vm};
        matches!(origin.role, Vm | VirtualPort | Gateway | DistributedFloatingIp | TenantHost | TenantSubnet)
            .then(|| Self { port: Some(origin.name.clone()), ..Self::default() })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { project, instance, port, port_name, router, fixed_ip } = self;
        let part = |word, id: &Option<Arc<str>>| id.as_ref().map(|id| format!("{word} {id}"));
        // The quotes keep a tenant's text from passing for the next part.
        let name = port_name.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
        let parts = [
            part("project", project),
            part("instance", instance),
            part("port", port).map(|port| port + &name),
            part("router", router),
            fixed_ip.map(|ip| format!("fixed IP {ip}")),
        ];
        f.write_str(&parts.iter().flatten().join(", "))
    }
}

/// Looks up the owners of some holders.
pub(super) struct Owners<'a> {
    ovn: &'a Ovn,
    provider_switches: BTreeSet<Uuid>,
    /// Only Neutron's note on a port tells the Southbound database where a centralised floating IP leads.
    noted_ports: BTreeMap<IpNet, &'a Arc<str>>,
}

/// What either database says of a port.
struct Port<'a> {
    details: &'a PortDetails,
    switch: Option<Uuid>,
    /// The parent of a trunk's subport.
    trunk: Option<&'a Arc<str>>,
}

impl<'a> Owners<'a> {
    pub fn new(ovn: &'a Ovn, prefixes: &BTreeSet<IpNet>) -> Self {
        let mut noted_ports = BTreeMap::new();
        if let Ovn::Southbound(view) = ovn {
            let noted =
                view.rows.bindings.iter().filter_map(|it| Some((it.noted_floating_ip?.into(), &it.name)));
            noted_ports.extend(noted.filter(|(prefix, _)| prefixes.contains(prefix)));
        }
        Self { ovn, provider_switches: ovn.provider_switches(), noted_ports }
    }

    pub fn of(&self, Holder { prefix, kind, ties, .. }: &Holder) -> Owner {
        let Ties { port: id, router, fixed_ip } = ties.clone();
        let noted = || self.noted_ports.get(prefix).map(|id| Arc::clone(id));
        let id = id.or_else(|| noted().filter(|_| matches!(kind, HolderKind::CentralisedFloatingIp)));
        let Some(port) = id.as_ref().and_then(|id| self.port(id)) else {
            return Owner { port: id, router, fixed_ip, ..Owner::default() };
        };
        let fixed_ip = fixed_ip.or_else(|| match kind {
            HolderKind::Subnet => None,
            // The Southbound database does not say which of several addresses a floating IP leads to.
            HolderKind::CentralisedFloatingIp
            | HolderKind::DistributedFloatingIp
            | HolderKind::NotedFloatingIp => port.details.ips().filter(IpAddr::is_ipv4).exactly_one().ok(),
            _ => Some(prefix.addr()),
        });
        let instance =
            |port: &Port| port.details.labels.as_ref().filter(|it| it.is_of_instance)?.device.clone();
        let labels = port.details.labels.as_deref().cloned().unwrap_or_default();
        Owner {
            project: labels.project,
            instance: instance(&port).or_else(|| instance(&self.port(port.trunk?)?)),
            port: id,
            port_name: labels.name,
            router: router.or_else(|| self.router_of(port.switch?, fixed_ip?)),
            fixed_ip,
        }
    }

    fn port(&self, id: &str) -> Option<Port<'a>> {
        match self.ovn {
            Ovn::Southbound(view) => view.rows.binding(id).map(|port| Port {
                details: &port.details,
                switch: Some(port.datapath),
                trunk: port.parents.as_ref().filter(|_| port.kind == PortKind::Plain),
            }),
            Ovn::Northbound(view) => view.rows.port(id).map(|port| Port {
                details: &port.details,
                switch: view.rows.switch_of(port).map(|switch| switch.uuid),
                trunk: port.parent.as_ref(),
            }),
        }
    }

    /// Finds the router of a tenant network's subnet. Of several, the one with the lowest address is the usual gateway.
    fn router_of(&self, switch: Uuid, ip: IpAddr) -> Option<Arc<str>> {
        if self.provider_switches.contains(&switch) {
            return None;
        }
        let own = |networks: &[IpNet]| networks.iter().find(|it| it.contains(&ip)).map(IpNet::addr);
        let lowest = match self.ovn {
            Ovn::Southbound(view) => {
                let links = view.rows.on_datapath(switch).filter_map(|port| view.rows.link_at(port));
                let routers = links.filter(|link| !link.is_gateway()).filter_map(|link| {
                    Some((
                        own(&link.inner.details.addresses)?,
                        link.outer.details.labels.as_ref()?.device.as_ref()?,
                    ))
                });
                routers.min()
            }
            Ovn::Northbound(view) => {
                let links =
                    view.rows.ports_of(view.rows.switch(switch)?).filter_map(|port| view.rows.link_at(port));
                let interfaces = links.filter(|link| !link.is_gateway);
                interfaces.filter_map(|link| Some((own(&link.inner.networks)?, &link.router.id))).min()
            }
        };
        lowest.map(|(_, router)| router.clone())
    }
}
