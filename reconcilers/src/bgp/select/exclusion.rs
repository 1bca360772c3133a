//! The causes for which an address is not announced, and the sentences that tell them to an operator.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;

use crate::vpn::Vni;

/// The cause for which an address is not announced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    PortDown,
    /// None of these physical networks, which are those of its switch's localnet ports, is mapped.
    NoBridgeMapping(Arc<str>),
    RouterDisabled,
    GatewayNotOnProvider,
    /// OVN finds no gateway port for its NAT row.
    NoGatewayForNat,
    /// It is a floating IP whose port is migrating to this chassis from the one named here.
    Migrating(Arc<str>),
    /// It is an external port's own address on a provider network.
    ExternalPort,
    /// It is the distributed floating IP of an external port, which the Northbound driver cannot place.
    ExternalPortUnplaced,
    /// It is an address of a load balancer, and the Southbound database shows no way in for it.
    VipOffGateway,
    Unroutable,
    TenantNetworksOff,
    NotGlobalIpv6,
    /// The subnet's scope, given here if it has one, is not in `address_scopes`.
    OutsideAddressScopes(Option<Arc<str>>),
    SnatEnabled,
    NoGatewayAddress,
    /// The same subnet, or a narrower one around the address, is routed to this other gateway port.
    SubnetTaken(Arc<str>),
    /// It is a tenant subnet that is wired, but announced only through its addresses.
    AnnouncedByHost,
    /// The method cannot serve its provider network, for the reason given here.
    NetworkNotServed(Arc<str>),
    Bridged(Vni),
    /// It is a tenant range that would take packets which are not the tenant's.
    Overlaps(IpNet, Purpose),
    /// It is on a provider network, but belongs to a host that the node must reach.
    AddressInUse(Purpose),
    OnlyTenantHosts,
    OtherScopeThanGateway,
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

/// The purpose for which a prefix is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    OvnServer,
    DnsServer,
    TunnelEndpoint,
    BgpPeer,
    NextHop,
    NodeNetwork,
    ProviderSubnet,
    FloatingIp,
    Configured,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::OvnServer => "an OVN database server",
            Self::DnsServer => "the DNS server that names the OVN database servers",
            Self::TunnelEndpoint => "a tunnel endpoint",
            Self::BgpPeer => "a BGP peer of this node",
            Self::NextHop => "a next hop of this node",
            Self::NodeNetwork => "an address or connected network of this node",
            Self::ProviderSubnet => "on a provider network",
            Self::FloatingIp => "a floating IP on another network",
            Self::Configured => "in protected_prefixes",
        })
    }
}
