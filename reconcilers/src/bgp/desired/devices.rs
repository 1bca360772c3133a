//! Finds the bridges, VLAN devices and routing tables that are ours to manage on this node. Every method needs them,
//! either to build on or to clear away what another has left.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use ipnet::IpNet;

use super::tables::Tables;
use crate::bgp::classes::{self, Classes};
use crate::bgp::markers;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::Providers;
use crate::net::IfName;
use crate::plan::Subject;
use crate::snapshot::ovs::Mapping;
use crate::state::{Address, HostObject, Key, LinkKind, Observed, Route};

/// The kind of a bridge's heading in a plan.
const BRIDGE: &str = "bridge";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ManagedDevices {
    /// The table of `bgp_vrf`.
    pub vrf_table: u32,
    /// The table of the routes that announce addresses. It is `None` if the addresses are put on `bgp_nic`.
    pub host_routes: Option<u32>,
    /// The operator's host routes through `bgp_nic`.
    pub foreign_routes: BTreeSet<IpNet>,
    pub classes: Classes,
    /// Mapped bridges that exist in Open vSwitch, in the order of the mappings.
    pub mapped: Vec<IfName>,
    /// The mapped bridges, and the bridges that still carry our markers.
    pub bridges: BTreeSet<IfName>,
    /// The VLAN devices that exist under our names, with their bridges and tags.
    pub vlans: BTreeMap<IfName, (IfName, u16)>,
    pub tables: Tables,
    pub providers: Providers,
}

/// Returns the bridges that are mapped or carry our markers.
pub(crate) fn our_bridges(node: &Node) -> BTreeSet<IfName> {
    let marked = |bridge| node.host.addresses_on(bridge).any(|address| markers::is_current(address, None));
    node.snapshot.ovs.rows.bridge_names().filter(|&bridge| node.is_mapped(bridge) || marked(bridge)).collect()
}

impl ManagedDevices {
    /// Fills in the bridges, VLAN devices and tables from what the node has.
    pub fn survey(&mut self, node: &Node, providers: &Providers, notices: &mut Vec<Notice>) {
        let Node { host, mappings, .. } = *node;
        self.vrf_table = node.vrf_table();
        self.providers = providers.clone();
        self.bridges = our_bridges(node);
        for Mapping { bridge, physnet, .. } in mappings {
            let is_linux_bridge = host.link(*bridge).is_some_and(|link| link.device == LinkKind::Bridge);
            if !self.bridges.contains(bridge) {
                let remedy =
                    if is_linux_bridge { "a Linux bridge has its name: remove that, and " } else { "" };
                notices.push(Notice::Mapping(format!(
                    "{physnet} is mapped to {bridge}, which is not in Open vSwitch; {remedy}create it with \
                     \"ovs-vsctl add-br {bridge}\""
                )));
            } else if !self.mapped.contains(bridge) {
                self.mapped.push(*bridge);
            }
        }
        for link in host.links() {
            if let LinkKind::Vlan { parent, tag } = link.device
                && self.bridges.contains(&parent)
                && vlan_names(parent, tag).contains(&link.name)
            {
                self.vlans.insert(link.name, (parent, tag));
            }
        }
        self.tables = Tables::survey(self, host, notices);
    }

    /// Does the same for a cleanup, which gives no bridge a table.
    pub fn survey_remains(&mut self, node: &Node) {
        self.survey(node, &Providers::default(), &mut Vec::new());
        self.mapped.clear();
        self.tables = Tables::remains(self, node.host);
    }

    /// Returns the object that is to make FRR announce an address through this dummy device.
    pub fn host_announcement(&self, nic: IfName, address: IpNet) -> HostObject {
        // The `deny` that holds back the operator's route would hold back ours to the same prefix.
        match self.host_routes.filter(|_| !self.foreign_routes.contains(&address)) {
            Some(table) => Route::announcing(table, address, nic).into(),
            None => Address { device: nic, address }.into(),
        }
    }

    /// Lists the places at which the host has an object that may announce this prefix from `bgp_vrf`.
    pub fn announcement_keys(&self, host: &Observed, nic: IfName, to: IpNet) -> Vec<Key> {
        let addresses =
            once(nic).chain(classes::dummies_on(host, None)).map(|device| Key::Address(device, to));
        let routes =
            [self.vrf_table, Route::MAIN_TABLE].into_iter().flat_map(|table| host.routes_to(table, to));
        let routes = routes.map(|route| Key::Route { table: route.table, to, metric: route.metric });
        addresses.filter(|key| !host.objects.get(key).is_empty()).chain(routes).collect()
    }

    /// Returns the bridge that a device is, or is a VLAN device of.
    pub fn bridge_of(&self, device: IfName) -> Option<IfName> {
        self.bridges.get(&device).copied().or_else(|| self.vlans.get(&device).map(|(bridge, _)| *bridge))
    }

    /// Tells whether a route is made as ours are, through this bridge or one of its VLAN devices.
    pub fn is_plain_through(&self, route: &Route, bridge: IfName) -> bool {
        route.is_plain() && route.device.and_then(|device| self.bridge_of(device)) == Some(bridge)
    }

    /// Returns the name for a bridge's VLAN device. One that exists keeps its name. Otherwise the short name goes to
    /// the first of the bridges that would share it.
    pub fn vlan_name(&self, bridge: IfName, tag: u16) -> IfName {
        let names @ [short, distinct] = vlan_names(bridge, tag);
        if let Some(name) = names.iter().find(|name| self.vlans.get(name) == Some(&(bridge, tag))) {
            return *name;
        }
        let first = self.mapped.iter().find(|other| vlan_names(**other, tag)[0] == short);
        if first == Some(&bridge) && !self.vlans.contains_key(&short) { short } else { distinct }
    }

    /// Returns the reason that a plan gives under a bridge's heading.
    pub fn describe(&self, subject: &Subject) -> String {
        let in_use = self.mapped.iter().any(|bridge| bridge_subject(*bridge) == *subject);
        if in_use { "named in ovn-bridge-mappings" } else { "no longer in ovn-bridge-mappings" }.to_owned()
    }

    pub fn subject_of(&self, device: IfName) -> Subject {
        self.bridge_of(device).map_or(Subject::Node, bridge_subject)
    }
}

pub(crate) fn bridge_subject(bridge: IfName) -> Subject {
    Subject::named(BRIDGE, bridge)
}

pub(crate) fn is_bridge_subject(subject: &Subject) -> bool {
    matches!(subject, Subject::Named(BRIDGE, _))
}

/// Returns the two names that a VLAN device can have: `BRIDGE.TAG` with the bridge's name cut to ten characters, and
/// a form with a hash of the whole name.
fn vlan_names(bridge: IfName, tag: u16) -> [IfName; 2] {
    let name = bridge.as_str();
    let hash = name.bytes().fold(0u16, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let tag = tag.min(4095);
    [format!("{name:.10}.{tag}"), format!("{name:.6}{hash:04x}.{tag}")]
        .map(|n| IfName::observed(&n).unwrap_or(bridge))
}
