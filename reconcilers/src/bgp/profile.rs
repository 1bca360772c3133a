//! What the rest of the program needs to know about the configured method.
//!
//! Each method fills in a [`Profile`]. Code outside the methods asks that, and never tests the mode.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::settings::{Settings, TenantNetworks};
use crate::state::Backend;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Identifies the method. One method does not remove all that another has made, so a reload must keep it.
    pub name: &'static str,
    pub reader: ReaderKind,
    /// The method needs the provider networks' subnets, from their DHCP options in the Northbound database.
    pub reads_subnets: bool,
    /// The method reads the Northbound ports of other nodes too, to learn how each provider network is used.
    pub(super) reads_every_port: bool,
    /// A rule matches on projects, and a floating IP has that of its port, which may be on any node.
    pub(super) reads_projects: bool,
    /// The backends that must be observed besides the kernel, the flows and bgpd.
    pub extra_backends: &'static [Backend],
    pub forwarding: Forwarding,
    /// What the operator must have set up besides a BGP session. `check` tests each.
    pub prerequisites: Vec<Prerequisite>,
    pub tenant_exposure: TenantExposure,
    /// The method announces prefixes, which rules can choose among, and not only MACs.
    pub announces_prefixes: bool,
    /// The method bridges the networks of type `l2`, which no rule applies to.
    pub may_bridge: bool,
    /// Every announcement is an address or a route on `bgp_nic`.
    pub announces_only_on_nic: bool,
    /// Next hops that the node's traffic uses although the kernel has no route through them.
    pub(super) next_hops: Vec<IpAddr>,
    /// Ranges of provider networks that are wired as a whole, with no route for each address in them.
    pub(super) provider_ranges: Vec<IpNet>,
    /// The method announces for the whole cloud, so the ports that this node serves say nothing of its database.
    pub(super) is_cloud_wide: bool,
}

/// Which reader finds the addresses in OVN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReaderKind {
    /// Reads the ports and gateways of a chassis from the Southbound database.
    Southbound,
    /// Reads the same from the Northbound database.
    Northbound,
    /// Reads the routers that have a VNI and whose gateway is on the chassis.
    AnnotatedRouters,
    /// Reads every routed tenant subnet of the cloud.
    RoutedSubnets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OvnDatabase {
    Southbound,
    Northbound,
}

/// Where the kernel routes the cloud's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forwarding {
    /// The kernel routes none of them.
    Bypassed,
    /// In VRFs. The method turns forwarding on when it makes the first.
    InVrfs,
    /// In the default VRF. The operator must turn forwarding on.
    InDefaultVrf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prerequisite {
    /// FRR's default BGP instance has the AS of `bgp_AS`.
    MatchingAs,
    /// OVN's `neutron_bgpvpn` annotations are valid.
    Annotations,
    /// FRR has an EVPN session and `advertise-all-vni`, and the node has a VXLAN endpoint.
    Evpn {
        /// If this is false, the node can do its work without EVPN for as long as it has no tunnel.
        even_without_tunnels: bool,
    },
    /// The peers of the node's own OVN answer BFD.
    Bfd,
}

/// How much say tenants have in what is announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TenantExposure {
    /// No tenant subnet is exposed.
    Off,
    /// The operator chooses each router, and its subnets stay in a VRF of their own.
    PerRouter,
    /// A tenant's subnet is exposed whatever its range, unless an option limits that.
    AnyRange,
}

impl Profile {
    /// Returns a profile for a method to amend: that of one which announces on `bgp_nic` and needs nothing more.
    pub(super) fn new(name: &'static str, reader: ReaderKind, settings: &Settings) -> Self {
        Self {
            name,
            reader,
            reads_subnets: false,
            reads_every_port: false,
            reads_projects: settings.rules.reads_projects(),
            extra_backends: &[],
            forwarding: Forwarding::Bypassed,
            prerequisites: vec![Prerequisite::MatchingAs],
            tenant_exposure: match settings.tenants.expose {
                TenantNetworks::None => TenantExposure::Off,
                TenantNetworks::GlobalIpv6 | TenantNetworks::All => TenantExposure::AnyRange,
            },
            announces_prefixes: true,
            may_bridge: false,
            announces_only_on_nic: true,
            next_hops: Vec::new(),
            provider_ranges: Vec::new(),
            is_cloud_wide: false,
        }
    }

    pub fn database(&self) -> OvnDatabase {
        match self.reader {
            ReaderKind::Northbound => OvnDatabase::Northbound,
            ReaderKind::Southbound | ReaderKind::AnnotatedRouters | ReaderKind::RoutedSubnets => {
                OvnDatabase::Southbound
            }
        }
    }

    /// Tells whether a backend is among [`Self::extra_backends`].
    pub fn uses(&self, backend: Backend) -> bool {
        self.extra_backends.contains(&backend)
    }

    pub fn needs(&self, prerequisite: Prerequisite) -> bool {
        self.prerequisites.contains(&prerequisite)
    }

    /// Tells whether packets to the announced addresses come through this node's Open vSwitch.
    pub fn carries_packets(&self) -> bool {
        !self.is_cloud_wide
    }

    /// Tells whether a gateway needs the ports of other nodes.
    pub(super) fn gateways_read_other_ports(&self) -> bool {
        self.exposes_tenants() || self.reads_projects
    }

    /// Tells whether any tenant subnet can be exposed, so that the ranges which it must avoid have to be read.
    pub fn exposes_tenants(&self) -> bool {
        self.tenant_exposure != TenantExposure::Off
    }
}
