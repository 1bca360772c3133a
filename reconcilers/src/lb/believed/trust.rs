//! Decides whether Octavia, Neutron and the northbound database describe the same cloud at the same time.
//! Any of them can be another cloud's, restored from a backup, or empty.

use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::lb::read::{Inputs, Tag};
use crate::openstack::{BalancerTree, Port};

const REPAIR_NB: &str =
    "check [ovn] ovn_nb_connection, or run neutron-ovn-db-sync-util if that database was lost or restored";

/// The reason why a load balancer, or a part of one, is left as it is for now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("the northbound database is not known: {0}")]
    NorthboundStale(String),
    #[error("the southbound database is not known: {0}")]
    SouthboundStale(String),
    #[error("the northbound database has no {0}; upgrade OVN")]
    OldSchema(String),
    #[error("it has not been read from Octavia")]
    NotRead,
    #[error("{0}")]
    Unreadable(String),
    #[error("its VIP port has not been read from Neutron")]
    VipPortNotRead,
    #[error("subnet {0} has not been read from Neutron")]
    SubnetNotRead(Uuid),
    #[error("the ports of subnet {0} have not been read from Neutron")]
    MonitorPortsNotRead(Uuid),
    #[error("Neutron has yet to make port {0}")]
    MonitorPortNotMade(String),
    #[error("the northbound database lacks its network {0}; {REPAIR_NB}")]
    NetworkNotInOvn(Uuid),
    #[error("the northbound database lacks its VIP port {0}; {REPAIR_NB}")]
    VipPortNotInOvn(Uuid),
    #[error(
        "OVN has its VIP port {0} but Neutron does not show it; check the endpoint, region and roles in \
         [neutron], or run neutron-ovn-db-sync-util"
    )]
    VipPortHidden(Uuid),
    #[error(
        "Neutron does not show its VIP port, and OVN has no network of any load balancer to confirm \
         that; check the endpoint and region in [neutron], and [ovn] ovn_nb_connection"
    )]
    VipPortAbsenceUnconfirmed,
    #[error(
        "none of Octavia's load balancers is on a network of this OVN; check the endpoint and region \
         in [service_auth], and [ovn] ovn_nb_connection"
    )]
    AnotherCloud,
    #[error("Octavia does not know it; its port is removed if the next audit finds the same")]
    AwaitsSecondAudit,
}

impl Serialize for Obstacle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Inputs {
    /// Returns whether some load balancer of this Octavia is on a network of this OVN.
    pub(crate) fn is_one_cloud(&self) -> bool {
        self.api.common_networks.exist(&self.api.balancers, &self.nb.rows)
    }

    /// Returns whether Octavia has active load balancers and all are elsewhere. An empty one proves nothing.
    fn is_another_cloud(&self) -> bool {
        self.api.balancers.with(Tag::Active).next().is_some() && !self.is_one_cloud()
    }

    /// Returns whether the northbound database has heard of this port, as far as that can be told.
    pub(crate) fn ovn_knows(&self, port: &Port) -> bool {
        let nb = &self.nb.rows;
        // With a switch for each VLAN segment, Neutron writes a port to OVN only when it is bound.
        let is_segmented = || nb.switch(port.network_id).is_none() && nb.has_network(port.network_id);
        port.id.is_some_and(|id| nb.has_port(id)) || is_segmented()
    }

    /// Returns why the northbound database cannot be used for any load balancer.
    pub(crate) fn unusable_northbound(&self) -> Option<Obstacle> {
        let is_needed = |part: &&String| {
            ["Load_Balancer", "Port_Group", "ACL"].iter().any(|table| part.starts_with(table))
                && !part.contains('=')
        };
        let missing = || self.nb.missing.iter().find(is_needed).cloned();
        self.nb.stale.clone().map(Obstacle::NorthboundStale).or_else(|| missing().map(Obstacle::OldSchema))
    }

    /// Returns why nothing may be done about a load balancer that Octavia knows.
    pub(crate) fn reason_to_wait(&self, tree: &BalancerTree) -> Option<Obstacle> {
        let unread = self.unread_from_neutron(tree);
        unread.or_else(|| self.doubt_of_neutron(tree)).or_else(|| self.missing_network(tree))
    }

    /// Returns why no status may rest on the northbound database. Rows are still written, as they may serve.
    pub(crate) fn reason_to_withhold_status(&self, tree: &BalancerTree) -> Option<Obstacle> {
        let mut ports = tree.vip_ports().filter_map(|port| self.api.vip_port(tree.id(), port));
        let is_lost = |port: &&Port| self.nb.rows.has_network(port.network_id) && !self.ovn_knows(port);
        ports.find(is_lost)?.id.map(Obstacle::VipPortNotInOvn)
    }

    /// Returns why a load balancer that Octavia does not know stays even when an operator asks to prune it.
    pub(crate) fn reason_not_to_prune(&self, balancer: Uuid) -> Option<Obstacle> {
        if self.is_another_cloud() {
            return Some(Obstacle::AnotherCloud);
        }
        let shown = self.api.vip_ports.get(&balancer)?;
        let mut in_ovn = self.nb.rows.vip_ports_of(balancer).filter(|port| self.nb.rows.has_port(*port));
        in_ovn.find(|id| shown.iter().all(|port| port.id != Some(*id))).map(Obstacle::VipPortHidden)
    }

    /// Returns whether pruning removes all that the load balancer's rows have and Octavia lacks.
    pub(crate) fn may_prune(&self, id: Uuid) -> bool {
        self.api.tree(id).is_some() || self.reason_not_to_prune(id).is_none()
    }

    /// Finds a network of this load balancer that Neutron has and the northbound database lacks.
    pub(crate) fn missing_network(&self, tree: &BalancerTree) -> Option<Obstacle> {
        let subnets = match tree.remaining() {
            Some(remaining) => remaining.subnets(),
            // Members do not matter to a deletion, nor does the VIP's network once its port is gone.
            None if self.api.vip_ports.get(&tree.id()).is_none_or(Vec::is_empty) => return None,
            None => tree.vip_subnets().collect(),
        };
        let mut found = subnets.into_iter().filter_map(|id| self.api.subnet(id));
        Some(Obstacle::NetworkNotInOvn(found.find(|subnet| !subnet.is_in(&self.nb.rows))?.network_id))
    }

    fn unread_from_neutron(&self, tree: &BalancerTree) -> Option<Obstacle> {
        let api = &self.api;
        if !api.vip_ports.contains_key(&tree.id()) {
            return Some(Obstacle::VipPortNotRead);
        }
        if let Some(subnet) = tree.subnets().into_iter().find(|subnet| !api.subnets.contains_key(subnet)) {
            return Some(Obstacle::SubnetNotRead(subnet));
        }
        let subnet = tree.monitored_subnets().into_iter().find(|id| !api.monitor_ports.contains_key(id))?;
        Some(Obstacle::MonitorPortsNotRead(subnet))
    }

    /// Returns why the absence of the VIP port is not believed. Neutron says "not found" of what the caller may
    /// not see, and another region's Neutron says it of everything.
    fn doubt_of_neutron(&self, tree: &BalancerTree) -> Option<Obstacle> {
        let (nb, api, balancer) = (&self.nb.rows, &self.api, &tree.balancer);
        let is_deleted = balancer.common.is_being_deleted();
        let is_ovn_empty = nb.datapaths.iter().next().is_none();
        if api.vip_ports.get(&tree.id()).is_some_and(Vec::is_empty)
            && (is_ovn_empty && !is_deleted || !nb.has_rows(tree.id()) && self.is_another_cloud())
        {
            return Some(Obstacle::VipPortAbsenceUnconfirmed);
        }
        let port = balancer.vip_port_id.filter(|port| nb.has_port(*port))?;
        let is_hidden = api.vip_port(tree.id(), port).is_none()
            && (!is_deleted || balancer.vip_subnet_id.is_some_and(|id| api.subnet(id).is_none()));
        is_hidden.then_some(Obstacle::VipPortHidden(port))
    }
}
