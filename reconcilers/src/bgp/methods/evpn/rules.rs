//! Joins the rules for a VNI's objects with those for the underlay's.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::ROUTER_COOKIE;
use super::order::order;
use super::owner::VniOwner;
use crate::bgp::classes::is_nic;
use crate::bgp::desired::Desired;
use crate::bgp::methods::method::{Edges, Rules};
use crate::bgp::methods::underlay::UnderlayRules;
use crate::bgp::node::Node;
use crate::bgp::profile::Forwarding;
use crate::bgp::vni_names::{Device, Veth, network_subject, vni_subject};
use crate::net::IfName;
use crate::plan::{Action, Owner, Subject};
use crate::state::{Backend, Flow, HostObject, Key, Statement, Sysctl, SysctlKey};

/// Returns the bridges that are mapped, or that a VNI is plugged into.
pub(super) fn vni_bridges(node: &Node) -> BTreeSet<IfName> {
    node.bridges_mapped_or_with(|port| Veth::named(port).is_some())
}

pub(super) struct EvpnRules<'a> {
    vnis: VniOwner<'a>,
    underlay: UnderlayRules<'a>,
    bridges: BTreeSet<IfName>,
}

impl<'a> EvpnRules<'a> {
    pub fn find(node: &Node<'a>, desired: &'a Desired, for_routers: bool) -> Self {
        let mut underlay = UnderlayRules::for_node(node, desired);
        if for_routers {
            underlay.is_proxy_witness = |it| it.is_plain() && it.device.and_then(Veth::named).is_some();
        }
        Self { vnis: VniOwner::find(node, desired, for_routers), underlay, bridges: vni_bridges(node) }
    }

    /// Decides whose an object is that belongs to no VNI.
    ///
    /// The methods for networks clear away all that `underlay` has left. `ovn_evpn_driver` can serve a node that
    /// has an underlay too, and takes only the kinds of object that it would make itself.
    fn owner_outside_vnis(&self, object: &HostObject) -> Owner {
        let is_proxying = matches!(
            object,
            HostObject::Link(_) | HostObject::Address(_) | HostObject::NdpProxy(_) | HostObject::Sysctl(_)
        ) && !object.device().is_some_and(|it| is_nic(it, self.vnis.node.settings.nic));
        let cookie = if self.vnis.for_routers { ROUTER_COOKIE } else { Flow::COOKIE };
        match object {
            HostObject::Flow(flow) if flow.cookie == cookie && self.bridges.contains(&flow.key.bridge) => {
                Owner::Ours
            }
            _ if self.vnis.for_routers && !is_proxying => Owner::Foreign,
            _ => self.underlay.owner(object),
        }
    }
}

impl Rules for EvpnRules<'_> {
    fn owner(&self, object: &HostObject) -> Owner {
        self.vnis.of(object).unwrap_or_else(|| self.owner_outside_vnis(object))
    }

    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        self.underlay.announces(object).or_else(|| self.vnis.announces(object))
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        order(actions, &self.vnis, |object| self.announces(object))
    }

    fn subject(&self, object: &HostObject) -> Option<Subject> {
        self.vnis.of(object)?;
        let vni = self.vnis.vni_of(object);
        let (device, prefix) = match object {
            HostObject::Route(route) => (None, route.device.map(|_| route.to)),
            HostObject::Neighbour(neighbour) => (None, Some(neighbour.ip.into())),
            HostObject::Link(link) => (Some(link.name), None),
            HostObject::OvsPort(port) => (Some(port.name), None),
            HostObject::Statement(
                Statement::RouterAdvertisement { device, .. } | Statement::Interface { device },
            ) => (Some(*device), None),
            other => (other.device(), self.vnis.announces(other)),
        };
        let network = device.and_then(Veth::named).map(network_subject);
        prefix.map(|prefix| self.vnis.desired.subject_of(prefix, vni)).or(network).or(vni.map(vni_subject))
    }

    fn is_repair(&self, observed: &HostObject, desired: &HostObject) -> bool {
        match (observed, desired) {
            (HostObject::Link(old), HostObject::Link(new)) if new.is_marked() => {
                let keeps_master =
                    old.master == new.master || new.master.is_none() && !new.must_have_no_master();
                new.device.admits(&old.device) && (old.master.is_none() || keeps_master)
            }
            // Where a flat network may be in the underlay, the value depends on its annotation, which may not be known.
            (_, HostObject::Sysctl(Sysctl { key: SysctlKey::ProxyArp(device), value: 1 })) => {
                self.vnis.node.profile.forwarding != Forwarding::InDefaultVrf
                    || !self.vnis.desired.devices.bridges.contains(device)
            }
            _ => self.underlay.is_repair(observed, desired),
        }
    }

    /// A `no vrf` that got no answer may yet be carried out, and would hit a new device of that name.
    fn required_backend(&self, key: &Key) -> Option<Backend> {
        let Key::Link(name) = *key else { return None };
        (Device::Vrf.vni_in(name).is_some() && self.vnis.node.host.link(name).is_none())
            .then_some(Backend::Zebra)
    }
}
