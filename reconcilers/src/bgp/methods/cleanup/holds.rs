//! Says what of ours a cleanup must leave for now. While a part of the node cannot be read, addresses are still
//! withdrawn, but whatever shows the unread objects to be ours, or must outlast them, stays.

use std::collections::BTreeSet;

use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::methods::method::Rules;
use crate::bgp::node::Node;
use crate::bgp::vni_names::{Device, Veth};
use crate::net::IfName;
use crate::state::{Backend, HostObject, Link, LinkKind, Statement};

/// Tells whether a device is of a VNI that the configured method cannot take down.
pub(super) fn is_of_another_mode(node: &Node, link: &Link) -> bool {
    let is_of_vni =
        || Device::ALL.iter().any(|it| it.vni_in(link.name).is_some()) || Veth::named(link.name).is_some();
    link.is_marked() && !node.profile.uses(Backend::Zebra) && is_of_vni()
}

pub(super) struct Holds<'a> {
    node: Node<'a>,
    rules: &'a dyn Rules,
    tables_in_default_vrf: &'a BTreeSet<u32>,
}

fn unread(part: impl std::fmt::Display) -> String {
    format!("{part} cannot be read")
}

impl<'a> Holds<'a> {
    pub fn new(node: &Node<'a>, rules: &'a dyn Rules, tables_in_default_vrf: &'a BTreeSet<u32>) -> Self {
        Self { node: *node, rules, tables_in_default_vrf }
    }

    /// Returns a warning for each part of the node that may have objects of ours, and that cannot be read.
    pub fn unread_parts(&self) -> Vec<String> {
        let Node { snapshot, host, profile, .. } = self.node;
        let database =
            snapshot.ovs.stale.iter().map(|why| format!("cannot read the Open vSwitch database: {why}"));
        // Without VNIs, zebra matters only to the removal of `bgp_vrf`.
        let matters = |part: &Backend| {
            *part != Backend::Zebra || profile.uses(*part) || self.operators_vrf_unknown().is_some()
        };
        let backends = host.unreadable.iter().filter(|(part, _)| matters(part));
        let all = database.chain(backends.map(|(part, why)| format!("cannot read {part}: {why}")));
        all.map(|fault| format!("{fault}; then run cleanup again")).collect()
    }

    pub fn cannot_read(&self, backend: Backend) -> Option<String> {
        self.node.host.why_unreadable(backend).map(|_| unread(backend))
    }

    fn database(&self) -> Option<String> {
        self.node.snapshot.ovs.stale.as_ref().map(|_| unread("the Open vSwitch database"))
    }

    fn switch(&self) -> Option<String> {
        let mut parts = self.node.host.unreadable.iter().map(|(part, _)| *part);
        self.database()
            .or_else(|| parts.find(|it| matches!(it, Backend::Flows(_) | Backend::OvsPorts)).map(unread))
    }

    /// Says why FRR's statements must stay, and the devices that they are about. A VNI's go only after its ports.
    fn frr(&self) -> Option<String> {
        let of_vnis = || self.cannot_read(Backend::Zebra).or_else(|| self.switch());
        self.cannot_read(Backend::Frr)
            .or_else(|| of_vnis().filter(|_| self.node.profile.uses(Backend::Zebra)))
    }

    /// Says why it is not known whether the operator has configured something in `bgp_vrf`, if the node has that VRF.
    fn operators_vrf_unknown(&self) -> Option<String> {
        let Node { host, settings, .. } = self.node;
        self.cannot_read(Backend::Zebra)
            .filter(|_| host.link(settings.vrf).is_some() && !self.node.lacks_vrf())
    }

    /// Says why a device must stay, if it is a VRF that zebra could crash without.
    ///
    /// A table whose route zebra sees before the VRF stays filed under the default VRF. zebra frees it with the VRF all
    /// the same, and uses the freed memory for the next route in that table.
    fn misfiled_table(&self, device: IfName) -> Option<String> {
        let LinkKind::Vrf { table } = self.node.host.link(device)?.device else { return None };
        self.tables_in_default_vrf.contains(&table).then(|| {
            format!(
                "zebra has filed table {table} under its default VRF, and could crash if {device} went: restart FRR, \
                 and run cleanup again"
            )
        })
    }

    /// Returns why an object of ours must stay.
    pub fn on(&self, object: &HostObject) -> Option<String> {
        if let Some(why) = self.cannot_read(Backend::Kernel) {
            return Some(why);
        }
        match object {
            _ if self.rules.announces(object).is_some() => None,
            HostObject::Link(link) if is_of_another_mode(&self.node, link) => {
                Some("an EVPN mode has made it: run cleanup with that mode's configuration".to_owned())
            }
            HostObject::Link(link) if link.vlan_parent().is_some() => self.switch(),
            HostObject::Link(link) => {
                self.frr().or_else(|| self.operators_vrf_unknown()).or_else(|| self.misfiled_table(link.name))
            }
            // FRR keeps the block for as long as its device exists.
            HostObject::Statement(Statement::Vrf { vrf }) => self.frr().or_else(|| self.misfiled_table(*vrf)),
            HostObject::Statement(_) => self.frr(),
            HostObject::Route(route) if route.device.is_none() => self.frr(),
            HostObject::Route(_) | HostObject::Rule(_) => self.database(),
            HostObject::Address(address) if address.address == NIC_LINK_LOCAL => None,
            HostObject::TableName(_) if self.node.host.rt_tables_read_only => {
                Some("rt_tables cannot be written: run cleanup where it can, or take the line out".to_owned())
            }
            HostObject::Address(_) | HostObject::TableName(_) | HostObject::OvsPort(_) => self.switch(),
            // While the node's own router has an uplink's MAC, only these flows keep the kernel's traffic from it.
            HostObject::Flow(_) => self.cannot_read(Backend::LocalOvn),
            _ => None,
        }
    }
}
