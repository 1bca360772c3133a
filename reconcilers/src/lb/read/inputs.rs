//! All that is known when load balancers are planned. What is absent here is unknown, not gone.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use im::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::common_networks::CommonNetworks;
use super::{Indexed, Northbound, Southbound, SwitchPort, Tag};
use crate::db::View;
use crate::openstack::{BalancerTree, Lookup, Port, Subnet};

#[derive(Clone, Debug)]
pub struct Inputs {
    pub nb: View<Northbound>,
    pub sb: View<Southbound>,
    pub api: ApiState,
}

/// Subnets by id. `None` stands for one that Neutron says does not exist.
pub type Subnets = Indexed<Option<Subnet>>;

/// What Octavia and Neutron have answered. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiState {
    /// True once Octavia's and Neutron's full lists have been read.
    pub listed: bool,
    pub balancers: Indexed<OctaviaState>,
    /// The ports that each load balancer names, and those made for it.
    pub vip_ports: Indexed<Vec<Port>>,
    pub subnets: Subnets,
    /// The ports that probes come from, by subnet.
    pub monitor_ports: OrdMap<Uuid, Vec<Port>>,
    /// Neutron's reason for not making a monitor port, by subnet.
    pub refused: OrdMap<Uuid, String>,
    /// The floating IPs that Neutron was asked to write again during the present request of a load balancer.
    pub refreshed: OrdMap<Uuid, OrdSet<Uuid>>,
    #[serde(skip)]
    pub common_networks: CommonNetworks,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::EnumTryAs)]
pub enum OctaviaState {
    #[serde(rename = "known")]
    Found(Arc<BalancerTree>),
    /// Octavia answered "not found" for this id. That is confirmed once two audits in a row agree.
    #[serde(rename = "gone")]
    NotFound { confirmed: bool },
    #[serde(rename = "unknown")]
    Unreadable(String),
}

impl From<Lookup> for OctaviaState {
    fn from(lookup: Lookup) -> Self {
        match lookup {
            Lookup::Found(tree) => Self::Found(tree),
            Lookup::NotFound => Self::NotFound { confirmed: false },
            Lookup::OtherProvider => Self::Unreadable("it belongs to another provider".to_owned()),
            Lookup::Unreadable(why) => Self::Unreadable(why),
        }
    }
}

impl Subnet {
    /// Returns the ids that Neutron can name this subnet's switches after.
    pub(crate) fn switch_ids(&self) -> impl Iterator<Item = Uuid> {
        self.segment_ids.iter().copied().chain([self.network_id])
    }

    pub fn is_in(&self, nb: &Northbound) -> bool {
        self.switch_ids().any(|id| nb.has_network(id))
    }
}

impl ApiState {
    pub fn tree(&self, id: Uuid) -> Option<&Arc<BalancerTree>> {
        self.balancers.get(&id)?.try_as_found_ref()
    }

    pub fn trees(&self) -> impl Iterator<Item = &Arc<BalancerTree>> {
        self.balancers.values().filter_map(OctaviaState::try_as_found_ref)
    }

    pub(crate) fn not_found(&self) -> impl Iterator<Item = Uuid> {
        self.balancers.with(Tag::NotFound)
    }

    /// Returns the load balancers that Octavia has not found and that have a port on this network. Each of the two
    /// indexes skips ahead to the other's next entry, so that the shorter list sets the cost.
    pub(crate) fn not_found_on(&self, network: Uuid) -> impl Iterator<Item = Uuid> {
        let next = move |from: u128| {
            let unknown = self.balancers.first_with(Tag::NotFound, Uuid::from_u128(from))?;
            self.vip_ports.first_with(Tag::Network(network), unknown)
        };
        let candidates = std::iter::successors(next(0), move |last| next(last.as_u128().checked_add(1)?));
        candidates.filter(|id| matches!(self.balancers.get(id), Some(OctaviaState::NotFound { .. })))
    }

    pub(crate) fn confirm_not_found(&mut self, ids: &BTreeSet<Uuid>) {
        self.balancers.extend(ids.iter().map(|id| (*id, OctaviaState::NotFound { confirmed: true })));
    }

    /// Returns the load balancers that could not be read, each with the error.
    pub(crate) fn unreadable(&self) -> impl Iterator<Item = (Uuid, &str)> {
        self.balancers.iter().filter_map(|(id, state)| Some((*id, state.try_as_unreadable_ref()?.as_str())))
    }

    pub fn subnet(&self, id: Uuid) -> Option<&Subnet> {
        self.subnets.get(&id)?.as_ref()
    }

    pub fn vip_port(&self, balancer: Uuid, port: Uuid) -> Option<&Port> {
        self.vip_ports.get(&balancer)?.iter().find(|found| found.id == Some(port))
    }

    pub fn forget(&mut self, balancer: Uuid) {
        self.balancers.set(balancer, None);
        self.vip_ports.set(balancer, None);
        self.refreshed.remove(&balancer);
    }
}

impl Inputs {
    /// Returns every load balancer that Octavia, Neutron or the northbound database knows of.
    pub fn balancers(&self) -> OrdSet<Uuid> {
        let named = self.api.balancers.keys().chain(self.api.vip_ports.keys()).copied();
        let in_rows = self.nb.rows.rows.iter().map(|ovn_row| ovn_row.row.balancer);
        named.chain(in_rows).chain(self.nb.rows.groups.iter().map(|group| group.balancer)).collect()
    }

    /// Returns whether a row can hash IPv6 addresses, which OVN can from 25.03 on.
    pub(crate) fn hashes_ipv6(&self) -> bool {
        !self.nb.missing.contains("Load_Balancer.selection_fields=ipv6_src")
    }

    pub(crate) fn port_at(&self, subnet: Uuid, address: IpAddr) -> Option<&SwitchPort> {
        self.nb.rows.port_at(self.api.subnet(subnet)?.network_id, address)
    }
}
