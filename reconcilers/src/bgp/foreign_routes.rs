//! Finds the operator's host routes through `bgp_nic`. FRR cannot tell them from ours, and must not announce them.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::node::Node;
use crate::net::{IfName, is_host};
use crate::plan::Inventory;
use crate::state::{HostObject, Key, Route};

/// Keeps the routes, and looks again only where the host has changed. A new one goes through every object.
#[derive(Default)]
pub(super) struct ForeignRoutes {
    /// The device and the table that were searched, and the objects of that time.
    inputs: Option<(IfName, u32, Inventory<HostObject>)>,
    found: BTreeSet<(IpNet, u32)>,
}

impl ForeignRoutes {
    pub fn get(&mut self, node: &Node) -> BTreeSet<IpNet> {
        let (nic, table, objects) = (node.settings.nic, node.vrf_table(), &node.host.objects);
        let old = match self.inputs.take() {
            Some((old_nic, old_table, old)) if (old_nic, old_table) == (nic, table) => old,
            _ => {
                self.found.clear();
                Inventory::default()
            }
        };
        // The kernel derives a route from each IPv6 address, and zebra reads neither those nor its own.
        let is_foreign = |route: &Route| {
            route.device == Some(nic)
                && !(route.is_made_for_a_vrf() || route.is_announcing() || route.is_frrs())
                && route.protocol != Route::KERNEL
        };
        for key in objects.changes_since(&old) {
            if let Key::Route { table: its_table, to, metric } = *key
                && its_table == table
                && is_host(to)
            {
                if objects.get(key).iter().filter_map(HostObject::try_as_route_ref).any(is_foreign) {
                    self.found.insert((to, metric));
                } else {
                    self.found.remove(&(to, metric));
                }
            }
        }
        self.inputs = Some((nic, table, objects.clone()));
        self.found.iter().map(|(to, _)| *to).collect()
    }
}
