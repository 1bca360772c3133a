//! Whether Octavia, Neutron and the northbound database describe the same cloud at the same time.
//! Any of them can be another cloud's, restored from a backup, or empty.

use uuid::Uuid;

use crate::lb::read::Inputs;
use crate::openstack::{BalancerTree, Port, Provisioning};

const REPAIR_NB: &str =
    "check [ovn] ovn_nb_connection, or run neutron-ovn-db-sync-util if that database was lost or restored";

impl Inputs {
    fn has_vip_network(&self, tree: &BalancerTree) -> bool {
        tree.balancer.vip_network_id.is_some_and(|network| self.nb.rows.has_network(network))
    }

    /// Whether some load balancer of this Octavia is on a network of this OVN.
    pub(crate) fn is_one_cloud(&self) -> bool {
        self.api.trees().any(|tree| self.has_vip_network(tree))
    }

    /// Whether Octavia has active load balancers and all are elsewhere. An empty Octavia proves neither.
    fn is_another_cloud(&self) -> bool {
        let is_active =
            |tree: &BalancerTree| tree.balancer.common.provisioning_status == Provisioning::Active;
        !self.is_one_cloud() && self.api.trees().any(|tree| is_active(tree))
    }

    /// Whether the northbound database has heard of this port, as far as that can be told.
    pub(crate) fn ovn_knows(&self, port: &Port) -> bool {
        let nb = &self.nb.rows;
        // With a switch for each VLAN segment, Neutron writes a port to OVN only when it is bound.
        let is_segmented = || nb.switch(port.network_id).is_none() && nb.has_network(port.network_id);
        port.id.is_some_and(|id| nb.has_port(id)) || is_segmented()
    }

    /// A network of this load balancer that Neutron has and the northbound database lacks.
    fn missing_network(&self, tree: &BalancerTree) -> Option<String> {
        let subnets = match tree.remaining() {
            Some(remaining) => remaining.subnets(),
            // Members do not matter to a deletion, nor does the VIP's network once its port is gone.
            None if self.api.vip_ports.get(&tree.id()).is_none_or(Vec::is_empty) => return None,
            None => tree.vip_subnets().collect(),
        };
        let mut found = subnets.into_iter().filter_map(|id| self.api.subnet(id));
        let network = found.find(|subnet| !subnet.is_in(&self.nb.rows))?.network_id;
        Some(format!("the northbound database lacks its network {network}; {REPAIR_NB}"))
    }

    /// What Neutron has of this load balancer and the northbound database lacks, with the way out.
    pub fn missing_from_ovn(&self, tree: &BalancerTree) -> Option<String> {
        self.missing_network(tree).or_else(|| self.reason_to_withhold_status(tree))
    }

    /// Why nothing may be done about a load balancer that Octavia knows.
    pub(crate) fn reason_to_wait(&self, tree: &BalancerTree) -> Option<String> {
        self.unread_from_neutron(tree)
            .or_else(|| self.doubt_of_neutron(tree))
            .or_else(|| self.missing_network(tree))
    }

    /// Why no status may rest on the northbound database. Rows are still written, as they may serve.
    pub(crate) fn reason_to_withhold_status(&self, tree: &BalancerTree) -> Option<String> {
        let mut ports = tree.vip_ports().filter_map(|port| self.api.vip_port(tree.id(), port));
        let is_lost = |port: &&Port| self.nb.rows.has_network(port.network_id) && !self.ovn_knows(port);
        let port = ports.find(is_lost)?.id?;
        Some(format!("the northbound database lacks its VIP port {port}; {REPAIR_NB}"))
    }

    /// Why a load balancer that Octavia does not know stays even when an operator asks for its removal.
    pub(crate) fn reason_not_to_prune(&self, balancer: Uuid) -> Option<String> {
        if self.is_another_cloud() {
            return Some(
                "none of Octavia's load balancers is on a network of this OVN; check the endpoint and region \
                 in [service_auth], and [ovn] ovn_nb_connection"
                    .to_owned(),
            );
        }
        let shown = self.api.vip_ports.get(&balancer)?;
        let mut in_ovn = self.nb.rows.vip_ports_of(balancer).filter(|port| self.nb.rows.has_port(*port));
        in_ovn.find(|id| shown.iter().all(|port| port.id != Some(*id))).map(hidden_port)
    }

    /// What Neutron has yet to say.
    fn unread_from_neutron(&self, tree: &BalancerTree) -> Option<String> {
        let api = &self.api;
        if !api.vip_ports.contains_key(&tree.id()) {
            return Some("its VIP port has not been read from Neutron".to_owned());
        }
        if let Some(subnet) = tree.subnets().into_iter().find(|subnet| !api.subnets.contains_key(subnet)) {
            return Some(format!("subnet {subnet} has not been read from Neutron"));
        }
        let subnet = tree.monitored_subnets().into_iter().find(|id| !api.monitor_ports.contains_key(id))?;
        Some(format!("the ports of subnet {subnet} have not been read from Neutron"))
    }

    /// Neutron says "not found" of what the caller may not see, and another region's says it of everything.
    fn doubt_of_neutron(&self, tree: &BalancerTree) -> Option<String> {
        let (nb, api, balancer) = (&self.nb.rows, &self.api, &tree.balancer);
        let is_being_deleted = balancer.common.is_being_deleted();
        if api.vip_ports.get(&tree.id()).is_some_and(Vec::is_empty)
            && (nb.datapaths.iter().next().is_none() && !is_being_deleted
                || !nb.has_rows(tree.id()) && self.is_another_cloud())
        {
            return Some(
                "Neutron does not show its VIP port, and OVN has no network of any load balancer to confirm \
                 that; check the endpoint and region in [neutron], and [ovn] ovn_nb_connection"
                    .to_owned(),
            );
        }
        let port = balancer.vip_port_id.filter(|port| nb.has_port(*port))?;
        let is_hidden = api.vip_port(tree.id(), port).is_none()
            && (!is_being_deleted || balancer.vip_subnet_id.is_some_and(|id| api.subnet(id).is_none()));
        is_hidden.then(|| hidden_port(port))
    }
}

fn hidden_port(port: Uuid) -> String {
    format!(
        "OVN has its VIP port {port} but Neutron does not show it; check the endpoint, region and roles in \
         [neutron], or run neutron-ovn-db-sync-util"
    )
}
