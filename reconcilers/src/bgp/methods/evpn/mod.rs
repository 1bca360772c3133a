//! The EVPN modes: the methods `vrf`, `l2vni` and `dynamic`, and `ovn_evpn_driver`.
//!
//! `services` decides which provider network is on which VNI. `routed`, `bridged` and `routers` add the objects for
//! each use of a VNI, and `fabric` those that every VNI has.

mod bridged;
mod build;
mod claims;
mod fabric;
mod order;
mod owner;
mod routed;
mod routers;
mod rules;
mod served;
mod services;

use std::collections::BTreeSet;

use self::rules::{EvpnRules, vni_bridges};
use super::layout::{Demand, Layout};
use super::method::{Method, Rules, RunReader, announced_on_nic, is_address_or_route_on};
use crate::bgp::classes::is_nic;
use crate::bgp::desired::{AddressKey, Desired, ManagedDevices, our_bridges};
use crate::bgp::node::Node;
use crate::bgp::profile::{Forwarding, Prerequisite, Profile, ReaderKind, TenantExposure};
use crate::bgp::read;
use crate::bgp::select::Selection;
use crate::bgp::select::routers::Choice;
use crate::bgp::vni_names::{Device, Veth, is_anycast_gateway};
use crate::net::IfName;
use crate::settings::Settings;
use crate::state::{Backend, HostObject};
use crate::text::some_of;

/// Marks the flows of `ovn_evpn_driver`.
pub(super) const ROUTER_COOKIE: u64 = 998;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evpn {
    /// Serves the provider networks of type `l3`.
    Vrf,
    /// Serves the provider networks of type `l2`.
    L2vni,
    /// Serves both types, and puts networks without annotations in the underlay.
    Dynamic,
    /// `ovn_evpn_driver` serves annotated routers.
    RouterVrfs,
}

impl Method for Evpn {
    fn profile(&self, settings: &Settings) -> Profile {
        let (name, reader, forwarding) = match self {
            Self::Vrf => ("vrf", ReaderKind::Northbound, Forwarding::InVrfs),
            Self::L2vni => ("l2vni", ReaderKind::Northbound, Forwarding::Bypassed),
            Self::Dynamic => ("dynamic", ReaderKind::Northbound, Forwarding::InDefaultVrf),
            Self::RouterVrfs => ("ovn_evpn_driver", ReaderKind::AnnotatedRouters, Forwarding::InVrfs),
        };
        // With `dynamic`, a node may never see an annotated network.
        let evpn = Prerequisite::Evpn { even_without_tunnels: *self != Self::Dynamic };
        let mut profile = Profile {
            extra_backends: &[Backend::Zebra, Backend::OvsPorts],
            forwarding,
            prerequisites: vec![Prerequisite::Annotations, evpn],
            announces_prefixes: *self != Self::L2vni,
            may_bridge: matches!(self, Self::L2vni | Self::Dynamic),
            announces_only_on_nic: false,
            reads_every_port: true,
            ..Profile::new(name, reader, settings)
        };
        match self {
            Self::Vrf | Self::Dynamic => {
                profile.reads_subnets = true;
                profile.prerequisites.push(Prerequisite::MatchingAs);
            }
            Self::L2vni => profile.tenant_exposure = TenantExposure::Off,
            Self::RouterVrfs => profile.tenant_exposure = TenantExposure::PerRouter,
        }
        profile
    }

    fn read(
        &self,
        node: &Node,
        desired: &mut Desired,
        choice: &mut Choice,
        run: RunReader,
    ) -> Option<Selection> {
        match self {
            Self::RouterVrfs => routers::read(node, desired, choice, run),
            Self::L2vni => read::ports_and_gateways(node, desired, run),
            Self::Vrf | Self::Dynamic => routed::read(node, desired, run),
        }
    }

    fn lay_out(&self, node: &Node, found: &mut Selection, demand: Demand, desired: &mut Desired) -> Layout {
        match self {
            Self::RouterVrfs => routers::lay_out(node, found, demand, desired),
            _ => build::lay_out(*self, node, found, demand, desired),
        }
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        &our_bridges(node) | &vni_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(EvpnRules::find(node, desired, *self == Self::RouterVrfs))
    }

    fn survey_remains(&self, node: &Node, devices: &mut ManagedDevices) {
        let sets_up_bridges = matches!(self, Self::Dynamic | Self::RouterVrfs);
        devices
            .survey_remains(&Node { mappings: if sets_up_bridges { node.mappings } else { &[] }, ..*node });
    }

    fn clears_underlay(&self) -> bool {
        *self != Self::RouterVrfs
    }

    fn announces(&self, object: &HostObject, settings: &Settings) -> Option<AddressKey> {
        let in_vrf = || match (self, object) {
            (Self::RouterVrfs, HostObject::Address(it)) => {
                Some((it.address, Some(Device::Announcer.vni_in(it.device)?)))
            }
            (Self::RouterVrfs, _) => None,
            (_, HostObject::Route(it)) if !it.is_unannounced() => {
                Veth::named(it.device?).map(|_| (it.to, it.table.try_into().ok()))
            }
            _ => None,
        };
        announced_on_nic(object, settings).map(|prefix| (prefix, None)).or_else(in_vrf)
    }

    fn can_repeat(&self, object: &HostObject, settings: &Settings, is_relied_on: bool) -> bool {
        // The routes through a gateway outlive the one to it, so nothing loses its next hop.
        let is_in_vrf =
            matches!(object, HostObject::Route(_)) && is_address_or_route_on(object, is_anycast_gateway);
        let announces = |device| is_nic(device, settings.nic) || Device::Announcer.vni_in(device).is_some();
        is_in_vrf || is_address_or_route_on(object, announces) && !is_relied_on
    }
}

/// Returns a warning if the node has VNIs that the configured method neither reads nor removes.
pub(crate) fn leftover_vnis(node: &Node) -> Option<String> {
    let marked = node.host.links().filter(|link| link.is_marked() && !node.profile.uses(Backend::Zebra));
    let vnis: BTreeSet<_> = marked.filter_map(|link| Device::Vxlan.vni_in(link.name)).collect();
    (!vnis.is_empty()).then(|| {
        format!(
            "an EVPN mode has left VNI {}, whose routes FRR may still announce: remove the annotations, \
             and run \"apply\" once in that mode",
            some_of(&vnis)
        )
    })
}
