//! Decides which devices a cleanup removes besides those of the VNIs, and which of our addresses on those that stay.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::holds::is_of_another_mode;
use super::owner::{Owners, is_derived, needed_by};
use crate::bgp::classes;
use crate::bgp::markers::{NIC_LINK_LOCAL, is_marker};
use crate::net::{IfName, is_ipv6_link_local};
use crate::plan::Owner;
use crate::settings::Settings;
use crate::state::{
    Address, Block, DaemonRoute, DependentKind, HostObject, Key, Link, LinkKind, StatementKey,
};

/// The operator's objects that are on each device, or that are its members or VLAN devices.
pub(super) type Attached<'a> = BTreeMap<IfName, Vec<&'a HostObject>>;

impl<'a> Owners<'a> {
    fn is_class_dummy(&self, link: &Link) -> bool {
        matches!(classes::of_dummy(link.name), Some((None, _)))
            && link.device == LinkKind::Dummy
            && link.is_marked()
    }

    /// Tells whether an address is one that we give a device for its own sake, and not to announce it.
    fn is_support(&self, device: IfName, address: IpNet) -> bool {
        let tag = self.devices.vlans.get(&device).map(|(_, tag)| *tag);
        self.devices.bridge_of(device).is_some() && is_marker(address, tag)
            || address == NIC_LINK_LOCAL && classes::is_nic(device, self.node.settings.nic)
    }

    pub(super) fn operators_objects_by_device(&self) -> Attached<'a> {
        let mut attached = Attached::new();
        for object in self.node.host.objects.iter() {
            let devices = match *object {
                HostObject::Link(ref link) => [link.master, link.vlan_parent()],
                HostObject::Address(Address { device, address })
                    if is_ipv6_link_local(address) || self.is_support(device, address) =>
                {
                    continue;
                }
                HostObject::Route(route) if is_derived(&route) => continue,
                _ if matches!(self.of(object), Owner::Ours | Owner::Shared) => continue,
                _ => [object.device(), None],
            };
            devices.into_iter().flatten().for_each(|device| attached.entry(device).or_default().push(object));
        }
        attached
    }

    /// Finds something of the operator's that would go with a device, or stop working without it.
    fn user_of(&self, link: &Link, attached: &Attached) -> Option<String> {
        let (name, host) = (link.name, self.node.host);
        let object = attached.get(&name).into_iter().flatten().find(|object| !self.goes(object));
        let blocks = [Block::Router(name), Block::Vrf(name), Block::Interface(name)];
        (object.map(ToString::to_string))
            .or_else(|| host.dependent_on(name).map(ToString::to_string))
            .or_else(|| self.statement_needing(&blocks))
    }

    fn remove_unless_used(&mut self, link: &Link, attached: &Attached) {
        self.set(Key::Link(link.name), self.user_of(link, attached).map_or(Owner::Ours, needed_by));
    }

    pub(super) fn decide_devices(&mut self, attached: &Attached, clears_underlay: bool) {
        let host = self.node.host;
        for link in host.links() {
            let key = Key::Link(link.name);
            if self.devices.vlans.contains_key(&link.name) {
                if host.addresses_on(link.name).any(|address| self.is_support(link.name, address)) {
                    match link.master {
                        Some(master) => self.set(key, needed_by(format_args!("its master {master}"))),
                        None => self.remove_unless_used(link, attached),
                    }
                }
            } else if self.is_class_dummy(link) {
                self.remove_unless_used(link, attached);
            } else if is_of_another_mode(&self.node, link) {
                self.set(key, Owner::Ours);
            }
        }
        // The rules do not say what keeps a VNI's device, unless the kernel would delete that with it.
        for link in host.links().filter(|link| link.is_marked()) {
            if matches!(self.of(&link.clone().into()), Owner::ForeignReported(_)) {
                let user = self.user_of(link, attached);
                self.set(
                    Key::Link(link.name),
                    needed_by(user.as_deref().unwrap_or("its VNI's other devices")),
                );
            }
        }
        if clears_underlay {
            self.decide_vrf_and_nic(attached);
        }
        for link in host.links() {
            if clears_underlay || link.name != self.node.settings.nic {
                self.decide_support(link, attached);
            }
        }
    }

    /// Decides on `bgp_vrf` and `bgp_nic`. They have no mark, so they are ours if they are just as we make them.
    fn decide_vrf_and_nic(&mut self, attached: &Attached) {
        let (host, &Settings { vrf, nic, vrf_table, .. }) = (self.node.host, self.node.settings);
        let is_as_made = |link: &Link, kind, master: Option<IfName>| {
            link.device == kind && link.group.is_none() && (link.master.is_none() || link.master == master)
        };
        let is_our_vrf =
            host.link(vrf).is_none_or(|it| is_as_made(it, LinkKind::Vrf { table: vrf_table }, None));
        let is_our_nic =
            is_our_vrf && host.link(nic).is_none_or(|it| is_as_made(it, LinkKind::Dummy, Some(vrf)));
        for (name, is_ours) in [(nic, is_our_nic), (vrf, is_our_vrf)] {
            match host.link(name) {
                Some(link) if is_ours => self.remove_unless_used(link, attached),
                Some(_) => {
                    let remark = "this configuration would not have made it so";
                    self.set(Key::Link(name), Owner::ForeignReported(remark.into()));
                }
                None => {}
            }
        }
        // We never write the VRF's block, but `write memory` saves an empty one for the VRF that we have made.
        let is_empty =
            self.statement_needing(&[Block::Router(vrf), Block::Vrf(vrf), Block::Interface(vrf)]).is_none();
        if is_empty && host.link(vrf).is_none_or(|link| self.goes(&link.clone().into())) {
            self.set(Key::Statement(StatementKey::Vrf(vrf)), Owner::Ours);
        }
    }

    /// Decides on a device's markers and its link-local address. With its last IPv4 address, the kernel drops a
    /// device's IPv4 routes and neighbours, so one address stays or is added if the operator has any of those.
    fn decide_support(&mut self, link: &Link, attached: &Attached) {
        let (host, device) = (self.node.host, link.name);
        let is_nic = classes::is_nic(device, self.node.settings.nic);
        if !is_nic && self.devices.bridge_of(device).is_none() {
            return;
        }
        let link_goes = self.goes(&link.clone().into());
        let needer = self.needs_ipv4_address(device, attached).filter(|_| !link_goes);
        let support = Vec::from_iter(host.addresses_on(device).filter(|it| self.is_support(device, *it)));
        // A marker of the present form sorts after an older one, and goes on showing whose the bridge is.
        let last = support.iter().copied().rfind(|address| address.addr().is_ipv4());
        for address in support {
            let owner = match &needer {
                _ if link_goes => Owner::Shared,
                Some(needer) if Some(address) == last => needed_by(needer),
                _ => Owner::Ours,
            };
            self.set(Key::Address(device, address), owner);
        }
        let has_ipv4 = || host.addresses_on(device).any(|address| address.addr().is_ipv4());
        if is_nic && needer.is_some() && last.is_none() && has_ipv4() {
            self.stand_ins.push(Address { device, address: NIC_LINK_LOCAL });
        }
    }

    /// Finds an IPv4 route or neighbour of the operator's on a device that has no IPv4 address of theirs.
    fn needs_ipv4_address(&self, device: IfName, attached: &Attached) -> Option<String> {
        let mut objects = attached.get(&device).into_iter().flatten();
        if objects.clone().any(|it| matches!(it, HostObject::Address(it) if it.address.addr().is_ipv4())) {
            return None;
        }
        let object = objects.find(|object| match object {
            HostObject::Route(route) => route.to.addr().is_ipv4(),
            HostObject::Neighbour(neighbour) => neighbour.ip.is_ipv4(),
            _ => false,
        });
        let dependent =
            self.node.host.dependents.iter().filter(|it| it.device == device).find(|it| match it.kind {
                DependentKind::Route { to, .. } => to.addr().is_ipv4(),
                DependentKind::Nexthop { .. } => true,
                DependentKind::Link { .. } => false,
            });
        // No daemon is told that the kernel has dropped its route. bgpd's through `bgp_nic` are our own, imported.
        let is_nic = classes::is_nic(device, self.node.settings.nic);
        let of_daemon = self.daemon_routes.iter().find(|it| {
            it.hop.device == device
                && it.is_ipv4()
                && !it.has_nexthop_id
                && !(is_nic && it.protocol == DaemonRoute::BGP)
        });
        object.map(ToString::to_string).or(dependent.or(of_daemon.map(|it| &it.hop)).map(ToString::to_string))
    }
}
