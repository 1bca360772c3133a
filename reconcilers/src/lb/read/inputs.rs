//! All that is known when load balancers are planned. What is absent here is unknown, not gone.

use std::net::IpAddr;
use std::sync::Arc;

use im::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Northbound, Southbound, SwitchPort};
use crate::db::View;
use crate::openstack::{Member, Port, Subnet, Tree};

#[derive(Clone, Debug)]
pub struct Inputs {
    pub nb: View<Northbound>,
    pub sb: View<Southbound>,
    pub cloud: Cloud,
}

/// What Octavia and Neutron have answered. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cloud {
    /// Whether Octavia's and Neutron's full lists have been read.
    pub listed: bool,
    pub balancers: OrdMap<Uuid, Intent>,
    /// By load balancer: the ports that it names and those made for it.
    pub vip_ports: OrdMap<Uuid, Vec<Port>>,
    /// `None` for a subnet that Neutron says does not exist.
    pub subnets: OrdMap<Uuid, Option<Subnet>>,
    /// By subnet: the source ports of health checks.
    pub monitor_ports: OrdMap<Uuid, Vec<Port>>,
    /// By subnet: why Neutron would not make a source port there.
    pub refused: OrdMap<Uuid, String>,
    /// The floating IPs that Neutron was asked to write again during the present request of a load balancer.
    pub refreshed: OrdMap<Uuid, OrdSet<Uuid>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Known(Arc<Tree>),
    /// Octavia answered "not found" for this id; `confirmed` if it did so in two audits.
    Gone {
        confirmed: bool,
    },
    Unknown(String),
}

impl Subnet {
    /// The ids that Neutron can name this subnet's switches after.
    pub(crate) fn switch_ids(&self) -> impl Iterator<Item = Uuid> {
        self.segment_ids.iter().copied().chain([self.network_id])
    }

    pub fn is_in(&self, nb: &Northbound) -> bool {
        self.switch_ids().any(|id| nb.has_network(id))
    }
}

impl Cloud {
    pub fn tree(&self, id: Uuid) -> Option<&Arc<Tree>> {
        if let Intent::Known(tree) = self.balancers.get(&id)? { Some(tree) } else { None }
    }

    pub fn trees(&self) -> impl Iterator<Item = &Arc<Tree>> {
        self.balancers.values().filter_map(|intent| match intent {
            Intent::Known(tree) => Some(tree),
            Intent::Gone { .. } | Intent::Unknown(_) => None,
        })
    }

    pub fn subnet(&self, id: Uuid) -> Option<&Subnet> {
        self.subnets.get(&id)?.as_ref()
    }

    pub fn vip_port(&self, balancer: Uuid, port: Uuid) -> Option<&Port> {
        self.vip_ports.get(&balancer)?.iter().find(|found| found.id == Some(port))
    }

    pub fn forget(&mut self, balancer: Uuid) {
        self.balancers.remove(&balancer);
        self.vip_ports.remove(&balancer);
        self.refreshed.remove(&balancer);
    }
}

impl Inputs {
    /// Every load balancer that Octavia, Neutron or the northbound database knows of.
    pub fn balancers(&self) -> OrdSet<Uuid> {
        let named = self.cloud.balancers.keys().chain(self.cloud.vip_ports.keys()).copied();
        named.chain(self.nb.rows.balancers()).collect()
    }

    pub(crate) fn port_of(&self, tree: &Tree, member: &Member) -> Option<&SwitchPort> {
        self.port_at(tree.subnet_of(member)?, member.address)
    }

    pub(crate) fn port_at(&self, subnet: Uuid, address: IpAddr) -> Option<&SwitchPort> {
        self.nb.rows.port_at(self.cloud.subnet(subnet)?.network_id, address)
    }
}
