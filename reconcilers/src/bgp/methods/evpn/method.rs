//! The EVPN methods' answers to the rest of the program.

use std::collections::BTreeSet;

use super::owner::VniFor;
use super::rules::{EvpnRules, vni_bridges};
use crate::bgp::desired::Desired;
use crate::bgp::desired::our_bridges;
use crate::bgp::methods::method::{Method, Rules};
use crate::bgp::node::Node;
use crate::bgp::profile::{Forwarding, Prerequisite, Profile, ReaderKind, TenantExposure};
use crate::net::IfName;
use crate::settings::Settings;
use crate::state::Backend;

/// The methods that give provider networks a VNI. They differ in the types of network that they serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::bgp) enum NetworkVnis {
    /// `vrf` serves the networks of type `l3`.
    Routed,
    /// `l2vni` serves the networks of type `l2`.
    Bridged,
    /// `dynamic` serves both types, and puts networks without annotations in the underlay.
    Dynamic,
}

/// `ovn_evpn_driver`, which gives routers a VNI.
pub(in crate::bgp) struct RouterVrfs;

/// Returns what the profiles of all EVPN methods have in common.
fn evpn_profile(name: &'static str, reader: ReaderKind, settings: &Settings) -> Profile {
    Profile {
        extra_backends: &[Backend::Zebra, Backend::OvsPorts],
        prerequisites: vec![Prerequisite::Annotations, Prerequisite::Evpn { even_without_tunnels: true }],
        announces_only_on_nic: false,
        ..Profile::new(name, reader, settings)
    }
}

impl Method for NetworkVnis {
    fn profile(&self, settings: &Settings) -> Profile {
        let routed = |name, forwarding, even_without_tunnels| Profile {
            reads_subnets: true,
            forwarding,
            prerequisites: vec![
                Prerequisite::MatchingAs,
                Prerequisite::Annotations,
                Prerequisite::Evpn { even_without_tunnels },
            ],
            ..evpn_profile(name, ReaderKind::Northbound, settings)
        };
        match self {
            Self::Routed => routed("vrf", Forwarding::InVrfs, true),
            // Such a node may never see an annotated network.
            Self::Dynamic => routed("dynamic", Forwarding::InDefaultVrf, false),
            Self::Bridged => Profile {
                tenant_exposure: TenantExposure::Off,
                ..evpn_profile("l2vni", ReaderKind::Northbound, settings)
            },
        }
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        &our_bridges(node) | &vni_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(EvpnRules::new(node, desired, VniFor::Networks))
    }
}

impl Method for RouterVrfs {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            forwarding: Forwarding::InVrfs,
            tenant_exposure: TenantExposure::PerRouter,
            ..evpn_profile("ovn_evpn_driver", ReaderKind::AnnotatedRouters, settings)
        }
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        &our_bridges(node) | &vni_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(EvpnRules::new(node, desired, VniFor::Routers))
    }
}
