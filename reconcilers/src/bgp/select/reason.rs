//! Why an address is announced, waiting or left out: as data, and in the operator's words.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;

use super::exposure::{Origin, Provider, Role};
use super::protected::Purpose;
use crate::net::IfName;
use crate::vpn::Vni;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    PortDown,
    /// Holds the physical networks of its switch's localnet ports.
    NoBridgeMapping(Arc<str>),
    RouterDisabled,
    GatewayNotOnProvider,
    /// OVN finds no gateway port for its NAT row.
    NoGatewayForNat,
    /// A floating IP on the destination of a live migration. Holds the source.
    Migrating(Arc<str>),
    /// An external port's own address on a provider network.
    ExternalPort,
    /// The distributed floating IP of an external port, under the Northbound driver.
    ExternalPortUnplaced,
    /// An address of a load balancer for which the Southbound database shows no way in.
    VipOffGateway,
    Unroutable,
    TenantNetworksOff,
    NotGlobalIpv6,
    /// Holds the subnet's own scope.
    OutsideAddressScopes(Option<Arc<str>>),
    SnatEnabled,
    NoGatewayAddress,
    /// Another router has the same subnet, or a narrower one around the address. Holds the gateway port that won.
    SubnetTaken(Arc<str>),
    /// A tenant subnet that is wired, but announced only through its addresses.
    AnnouncedByHost,
    /// Its provider network is not exposed. Holds why.
    NetworkNotServed(Arc<str>),
    Bridged(Vni),
    /// A tenant range that would take packets which are not the tenant's.
    Overlaps(IpNet, Purpose),
    /// An address on a provider network that belongs to a host which the node must reach.
    AddressInUse(Purpose),
    OnlyTenantHosts,
    OtherScopeThanGateway,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Bridge(IfName),
    PatchPort {
        bridge: IfName,
        localnet: Arc<str>,
    },
    Expired,
    /// Holds a description of the Open vSwitch port.
    Port(Arc<str>),
    Endpoint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Announced,
    Waiting(Wait),
    LeftOut(Exclusion),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub origin: Origin,
    pub provider: Option<Arc<Provider>>,
    pub status: Outcome,
}

impl Reason {
    pub fn vni(&self) -> Option<Vni> {
        self.provider.as_ref()?.vni
    }

    /// The VRF of its VNI. `None` is the underlay.
    pub fn own_vrf(&self) -> Option<IfName> {
        self.vni().map(|vni| crate::bgp::vni_names::Device::Vrf.of(vni))
    }
}

impl Outcome {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Announced => "announced",
            Self::Waiting(_) => "waiting",
            Self::LeftOut(_) => "left_out",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.origin.fmt(f)?;
        if let Some(provider) = &self.provider {
            write!(f, ", on {provider}")?;
        }
        match &self.status {
            Outcome::Announced => Ok(()),
            Outcome::Waiting(wait) => write!(f, "; waiting: {wait}"),
            Outcome::LeftOut(exclusion) => write!(f, "; not announced: {exclusion}"),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.role {
            Role::Vm => "VM port",
            Role::VirtualPort => "virtual port",
            Role::Gateway => "router gateway port",
            Role::DistributedFloatingIp => "distributed floating IP of port",
            Role::CentralisedFloatingIp => "centralised floating IP at gateway port",
            Role::BalancerFloatingIp => "floating IP of load balancer",
            Role::PortForwarding => "port forwarding",
            Role::ProviderVip => "VIP of load balancer",
            Role::TenantSubnet => "tenant subnet of router interface",
            Role::TenantHost => "tenant port",
            Role::TenantVip => "tenant VIP of load balancer",
            Role::ProviderSubnet => "provider subnet of gateway port",
        };
        write!(f, "{what} {}", self.name)?;
        match &self.gateway {
            Some(gateway) if *gateway != self.name => write!(f, " behind gateway port {gateway}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bridge(bridge) => write!(f, "the bridge {bridge} is not usable"),
            Self::PatchPort { bridge, localnet } => {
                write!(f, "ovn-controller has not made the patch port for {localnet} on {bridge}")
            }
            Self::Port(port) => write!(f, "Open vSwitch has no working port for {port}"),
            Self::Endpoint => f.write_str("the node has no address for its VXLAN endpoint"),
            Self::Expired => f.write_str("OVN has been out of reach for longer than max_stale_age"),
        }
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PortDown => f.write_str("the port is not up"),
            Self::NoBridgeMapping(physnets) => {
                write!(f, "there is no bridge mapping for {physnets} in ovn-bridge-mappings")
            }
            Self::RouterDisabled => f.write_str("its router is disabled"),
            Self::GatewayNotOnProvider => f.write_str(
                "its router's gateway is not on a provider network (one with a localnet port), so only what \
                 is on that network can be announced, by another router that exposes it",
            ),
            Self::NoGatewayForNat => f.write_str(
                "OVN ignores its NAT row, for which it finds no gateway port of the router; \
                 correct the row's gateway_port",
            ),
            Self::Migrating(source) => {
                write!(f, "its port is migrating, and OVN takes the floating IP in on {source} until that ends")
            }
            Self::ExternalPort => f.write_str(
                "it belongs to an external port (SR-IOV or bare metal), which is on the physical network \
                 and not behind any node",
            ),
            Self::ExternalPortUnplaced => f.write_str(
                "its port is external (SR-IOV or bare metal), and the Northbound database does not say \
                 which gateway node has claimed it; use driver = ovn_bgp_driver, or centralise the floating IP",
            ),
            Self::VipOffGateway => f.write_str(
                "ovn_bgp_driver finds neither a NAT row for it at the gateway, nor a VIP port on the \
                 gateway's network or on an exposed tenant network",
            ),
            Self::Unroutable => f.write_str("it is a default, loopback, link-local or multicast range"),
            Self::TenantNetworksOff => f.write_str("expose_tenant_networks is off"),
            Self::NotGlobalIpv6 => f.write_str("it is not global IPv6, and expose_tenant_networks is off"),
            Self::OutsideAddressScopes(None) => f.write_str("address_scopes is set, and it has no scope"),
            Self::OutsideAddressScopes(Some(scope)) => {
                write!(f, "its scope {scope} is not in address_scopes")
            }
            Self::SnatEnabled => {
                f.write_str("its router has SNAT on, and require_snat_disabled_for_tenant_networks is set")
            }
            Self::NoGatewayAddress => f.write_str("the gateway port has no address of this family"),
            Self::SubnetTaken(winner) => {
                write!(f, "an overlapping subnet is routed to gateway port {winner}")
            }
            Self::NetworkNotServed(why) => write!(f, "its network is not exposed: {why}"),
            Self::Bridged(vni) => write!(f, "its network is of type l2, and is reached through VNI {vni}"),
            Self::Overlaps(range, purpose) => write!(f, "its subnet overlaps {range}, which is {purpose}"),
            Self::AddressInUse(purpose) => write!(f, "it is also the address of {purpose}"),
            Self::OnlyTenantHosts => {
                f.write_str("ovn_evpn_driver announces only the addresses of tenant hosts")
            }
            Self::OtherScopeThanGateway => f.write_str("its router's gateway is in another address scope"),
            Self::AnnouncedByHost => {
                f.write_str("advertisement_method_tenant_networks is host, so its addresses are instead")
            }
        }
    }
}
