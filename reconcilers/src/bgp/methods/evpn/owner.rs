//! Decides which objects belong to a VNI of ours.
//!
//! A name such as `br-7` or `vrf-7` proves nothing: operators choose those too. A device is ours if it has our
//! mark, or if it has the very name and kind that ours would have and is wanted now or joined to a pair that
//! only ovn-bgp-agent or this program would make. All else follows from the devices.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::bgp::desired::Desired;
use crate::bgp::methods::method::{in_other_use, ours_if};
use crate::bgp::node::Node;
use crate::bgp::vni_names::{Device, Veth, is_anycast_gateway};
use crate::net::{Family, IfName, is_host, is_ipv6_link_local};
use crate::plan::Owner;
use crate::state::{
    Address, Backend, Block, HostObject, Key, Link, LinkKind, Route, RouterAdvertisement, Statement,
    StatementKey,
};
use crate::vpn::Vni;

pub(super) struct VniOwner<'a> {
    /// The VNIs are those of `ovn_evpn_driver`, whose VRFs announce the addresses of a dummy device. The other methods'
    /// VRFs announce their routes, and have the anycast gateway of each network.
    pub for_routers: bool,
    pub node: Node<'a>,
    pub desired: &'a Desired,
    /// Our devices, each with its VNI. A pair that has lost its master has none.
    devices: BTreeMap<IfName, Option<Vni>>,
    /// These two cannot be removed without taking something of the operator's with them.
    occupied_devices: OnceCell<BTreeSet<IfName>>,
    occupied_blocks: OnceCell<BTreeSet<Block>>,
    /// The members and VLAN devices of each device, but for the ends of pairs.
    users: OnceCell<BTreeMap<IfName, Vec<IfName>>>,
}

impl<'a> VniOwner<'a> {
    pub fn find(node: &Node<'a>, desired: &'a Desired, for_routers: bool) -> Self {
        let host = node.host;
        let (devices, occupied_devices, occupied_blocks, users) = Default::default();
        let mut evpn =
            Self { for_routers, node: *node, desired, devices, occupied_devices, occupied_blocks, users };
        let mut served = BTreeSet::new();
        for link in host.links().filter(|link| link.device.is_veth()) {
            let Some(pair) = Veth::named(link.name) else { continue };
            if link.is_marked() || !link.name.as_str().starts_with("vlan-") {
                let master = host.link(pair.inside).and_then(|inside| inside.master);
                let vni =
                    master.and_then(|master| Device::Vrf.vni_in(master).or(Device::Bridge.vni_in(master)));
                evpn.devices.insert(link.name, vni);
                served.extend(master);
            }
        }
        for device in Device::ALL {
            for link in host.links() {
                let Some(vni) = device.vni_in(link.name) else { continue };
                let is_in = |master: Device| {
                    link.master == Some(master.of(vni)) && evpn.devices.contains_key(&master.of(vni))
                };
                let (marked, wanted) = (link.is_marked(), || evpn.wants(link.name));
                let is_ours = match (device, &link.device) {
                    (Device::Vrf, LinkKind::Vrf { table }) => {
                        *table == u32::from(vni) && (marked || wanted() || served.contains(&link.name))
                    }
                    (Device::Bridge, LinkKind::Bridge) => {
                        marked || is_in(Device::Vrf) || wanted() && evpn.is_only_a_tunnel(link, vni)
                    }
                    (Device::Vxlan, LinkKind::Vxlan { vni: own, .. }) => {
                        *own == vni && (marked || is_in(Device::Bridge) || wanted() && link.master.is_none())
                    }
                    (Device::Announcer, LinkKind::Dummy) => {
                        marked || is_in(Device::Vrf) && link.name == device.of(vni)
                    }
                    _ => false,
                };
                if is_ours {
                    evpn.devices.insert(link.name, Some(vni));
                }
            }
        }
        evpn
    }

    /// Tells whether a bridge has its VNI's tunnel and serves nothing else: it has no master, other member, VLAN or
    /// address.
    fn is_only_a_tunnel(&self, bridge: &Link, vni: Vni) -> bool {
        let users = self.users.get_or_init(|| {
            let mut users = BTreeMap::<_, Vec<_>>::new();
            for link in self.node.host.links().filter(|link| Veth::named(link.name).is_none()) {
                for used in link.master.into_iter().chain(link.vlan_parent()) {
                    users.entry(used).or_default().push(link.name);
                }
            }
            users
        });
        bridge.master.is_none()
            && users.get(&bridge.name).is_some_and(|users| *users == [Device::Vxlan.of(vni)])
            && self.node.host.addresses_on(bridge.name).all(is_ipv6_link_local)
    }

    fn wants(&self, device: IfName) -> bool {
        self.desired.objects.get(&Key::Link(device)).is_some()
    }

    /// Tells whether a VRF is not wanted, but stays because `delete_vrf_on_disconnect` is off.
    fn keeps(&self, vrf: IfName) -> bool {
        !self.node.settings.evpn.delete_vrf_on_disconnect && !self.wants(vrf)
    }

    /// Returns the VNI that an object is part of.
    pub fn vni_of(&self, object: &HostObject) -> Option<Vni> {
        let of_device = |device| *self.devices.get(&device)?;
        match object {
            HostObject::Link(link) => of_device(link.name),
            HostObject::OvsPort(port) => of_device(port.name),
            HostObject::Route(route) => route.table.try_into().ok(),
            HostObject::Statement(statement) => match statement.block()? {
                Block::Router(vrf) | Block::Vrf(vrf) => Device::Vrf.vni_in(vrf),
                Block::BridgedVni(vni) => Some(vni),
                Block::Interface(device) => of_device(device),
            },
            _ => of_device(object.device()?),
        }
    }

    /// Returns the prefix that an object makes a VRF announce.
    pub fn announces(&self, object: &HostObject) -> Option<IpNet> {
        let device = object.device()?;
        match object {
            HostObject::Address(address) if self.for_routers => {
                Device::Announcer.vni_in(device).map(|_| address.address)
            }
            HostObject::Route(route) if !self.for_routers => {
                Veth::named(device).filter(|_| !route.is_unannounced()).map(|_| route.to)
            }
            _ => None,
        }
    }

    /// Decides whose an object is. Returns `None` if it has nothing to do with a VNI.
    pub fn of(&self, object: &HostObject) -> Option<Owner> {
        match object {
            HostObject::Link(link) if self.devices.contains_key(&link.name) => Some(self.link(link)),
            // A provider bridge may be called `br-7` too.
            HostObject::Link(link) if self.desired.devices.bridges.contains(&link.name) => None,
            HostObject::Link(link) => {
                let is_namesake = Device::ALL.iter().any(|device| device.vni_in(link.name).is_some());
                (is_namesake || Veth::named(link.name).is_some()).then_some(Owner::Foreign)
            }
            HostObject::OvsPort(port) => {
                Veth::named(port.name).filter(|pair| pair.outside == port.name).map(|_| Owner::Ours)
            }
            HostObject::Route(route)
                if *route == Route::unreachable_default(route.table, Family::of(route.to.addr())) =>
            {
                let vrf = Device::Vrf.of(route.table.try_into().ok()?);
                Some(ours_if(!self.keeps(vrf), Owner::Shared))
            }
            HostObject::Statement(statement) => self.statement(statement),
            _ => self.on_device(object),
        }
    }

    fn link(&self, link: &Link) -> Owner {
        let is_vrf = matches!(link.device, LinkKind::Vrf { .. });
        if self.wants(link.name) {
            Owner::Ours
        } else if is_vrf && self.keeps(link.name) {
            Owner::Shared
        } else if self.occupied_devices().contains(&link.name) {
            in_other_use(&self.node, link.name)
        } else if Veth::named(link.name).is_some_and(|pair| is_anycast_gateway(pair.inside)) {
            // zebra must stop a pair's router advertisements before the pair goes.
            ours_if(self.node.host.why_unreadable(Backend::Zebra).is_none(), Owner::Shared)
        } else {
            // These devices stay until FRR can be read. They show that FRR's blocks are ours, FRR may have the
            // operator's lines for them, and zebra must give up a routed VNI before its tunnel goes.
            let concerns_frr = is_vrf || matches!(link.device, LinkKind::Bridge | LinkKind::Vxlan { .. });
            ours_if(!concerns_frr || self.frr_is_known(), Owner::Shared)
        }
    }

    fn frr_is_known(&self) -> bool {
        [Backend::Frr, Backend::Zebra].iter().all(|backend| self.node.host.why_unreadable(*backend).is_none())
            && self.node.host.statement(StatementKey::Router(None)).is_some()
    }

    /// Decides whose an object is, if it is attached to one of our devices.
    fn on_device(&self, object: &HostObject) -> Option<Owner> {
        let device = object.device()?;
        let vni = *self.devices.get(&device)?;
        let is_announcer = Device::Announcer.vni_in(device).is_some();
        let is_inside = Veth::named(device).is_some_and(|pair| pair.inside == device);
        Some(match object {
            HostObject::Route(route) if route.protocol == Route::KERNEL => {
                ours_if(is_announcer && is_host(route.to), Owner::Shared)
            }
            HostObject::Route(route) if route.is_frrs() => Owner::Shared,
            HostObject::Route(route) if !route.is_made_for_a_vrf() => Owner::Foreign,
            HostObject::Route(_) => ours_if(is_inside && self.vni_of(object) == vni, Owner::Foreign),
            HostObject::Neighbour(_) | HostObject::NdpProxy(_) => ours_if(is_inside, Owner::Foreign),
            HostObject::Address(Address { address, .. }) => {
                let is_gateway = is_inside && !self.for_routers;
                match (is_ipv6_link_local(*address), is_host(*address)) {
                    (false, true) if is_announcer => Owner::Ours,
                    // A gateway's addresses are not removed one by one if its device is to go anyway.
                    (true, _) | (_, true) if is_gateway => ours_if(self.wants(device), Owner::Shared),
                    (true, _) => Owner::Shared,
                    _ => Owner::Foreign,
                }
            }
            _ => Owner::Shared,
        })
    }

    /// Tells whether a line is of a kind that we never write.
    fn is_operators(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Redistribute { options, .. } => options.customised,
            Statement::Target { .. } => self.for_routers,
            Statement::Other { .. } | Statement::ImportVrf { .. } | Statement::AllVnis { .. } => true,
            _ => false,
        }
    }

    fn statement(&self, statement: &Statement) -> Option<Owner> {
        let block = statement.block()?;
        // If a block's own device has been deleted, what is left of the VNI's tunnel shows that the block is ours.
        let claim = |own: Device, vni: Vni| {
            let has = |device: Device| self.devices.contains_key(&device.of(vni));
            let is_lost = self.node.host.link(own.of(vni)).is_none();
            (own.of(vni), has(own) || is_lost && (has(Device::Bridge) || has(Device::Vxlan)))
        };
        let (device, is_ours) = match block {
            Block::Router(vrf) | Block::Vrf(vrf) => claim(Device::Vrf, Device::Vrf.vni_in(vrf)?),
            Block::BridgedVni(vni) => claim(Device::Bridge, vni),
            Block::Interface(device) => (Veth::named(device)?.inside, device.as_str().starts_with("vrf")),
        };
        let is_gone = self.node.host.link(device).is_none();
        let is_free = || !self.occupied_blocks().contains(&block);
        let is_left_empty = || is_gone && is_free() && self.is_empty(block);
        let has_bridge =
            |vni| self.wants(Device::Bridge.of(vni)) || self.devices.contains_key(&Device::Bridge.of(vni));
        Some(match statement {
            _ if self.is_operators(statement) => Owner::Foreign,
            Statement::KnownVrf { .. } => Owner::Shared,
            // The block outlives its device for a moment, so it can only be known by being empty.
            // It goes even if the device is wanted again, since its removal may be on its way already.
            Statement::Vrf { .. } if is_left_empty() => Owner::Ours,
            Statement::Interface { .. } if is_ours && is_left_empty() => Owner::Ours,
            Statement::Vrf { .. } if is_gone && !self.wants(device) => Owner::Foreign,
            _ if !(is_ours || is_gone && self.wants(device)) => Owner::Foreign,
            // Even a VRF that is kept gives up its VNI with the bridge, or zebra could crash.
            Statement::RoutedVni { vni, .. } if has_bridge(*vni) => Owner::Ours,
            _ if matches!(block, Block::Router(_) | Block::Vrf(_)) && self.keeps(device) => Owner::Shared,
            Statement::RouterId { .. } => Owner::Shared,
            Statement::Vrf { .. } | Statement::Interface { .. } => {
                let goes = || self.node.host.link(device).is_none_or(|link| self.link(link) == Owner::Ours);
                ours_if(!self.wants(device) && is_free() && goes(), Owner::Shared)
            }
            Statement::Router { .. } | Statement::BridgedVni { .. } => ours_if(is_free(), Owner::Shared),
            _ => Owner::Ours,
        })
    }

    /// Tells whether a VRF's or an interface's block has none of the lines that we write.
    fn is_empty(&self, block: Block) -> bool {
        let lacks = |key| self.node.host.statement(key).is_none();
        match block {
            Block::Vrf(vrf) => lacks(StatementKey::RoutedVni(vrf)) && lacks(StatementKey::Router(Some(vrf))),
            Block::Interface(device) => {
                let first = StatementKey::RouterAdvertisement(device, RouterAdvertisement::ManagedFlag);
                let next = self.node.host.objects.starting_at(Key::Statement(first)).next();
                !matches!(next, Some(HostObject::Statement(line @ Statement::RouterAdvertisement { .. })) if line.block() == Some(block))
            }
            Block::Router(_) | Block::BridgedVni(_) => false,
        }
    }

    fn occupied_blocks(&self) -> &BTreeSet<Block> {
        self.occupied_blocks.get_or_init(|| {
            let mut blocks = BTreeSet::new();
            for statement in self.node.host.statements().filter(|it| self.is_operators(it)) {
                blocks.extend(statement.block());
                if let Statement::ImportVrf { vrf, .. } = statement {
                    blocks.insert(Block::Router(*vrf));
                }
            }
            blocks
        })
    }

    /// This walks through the host, so it is asked only of a device that is not wanted.
    fn occupied_devices(&self) -> &BTreeSet<IfName> {
        let host = self.node.host;
        self.occupied_devices.get_or_init(|| {
            let mut devices = BTreeSet::new();
            for object in host.objects.iter() {
                match object {
                    HostObject::Link(link) if !self.devices.contains_key(&link.name) => {
                        devices.extend(link.master);
                        devices.extend(link.vlan_parent());
                    }
                    _ if self.on_device(object) == Some(Owner::Foreign) => devices.extend(object.device()),
                    _ => {}
                }
            }
            devices.extend(host.dependents.iter().map(|dependent| dependent.device));
            devices.extend(self.occupied_blocks().iter().filter_map(|block| {
                if let Block::Router(vrf) | Block::Vrf(vrf) = block { Some(*vrf) } else { None }
            }));
            // A device that stays needs its peer and its masters.
            let mut queue: Vec<_> = self.devices.keys().copied().filter(|it| devices.contains(it)).collect();
            while let Some(device) = queue.pop() {
                let master = host.link(device).and_then(|link| link.master).filter(|_| !self.wants(device));
                let pair = Veth::named(device).into_iter().flat_map(|pair| [pair.inside, pair.outside]);
                queue.extend(master.into_iter().chain(pair).filter(|other| devices.insert(*other)));
            }
            devices
        })
    }
}
