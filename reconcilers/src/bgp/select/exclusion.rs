//! The causes for which an address is not announced, and the sentences that tell them to an operator.

use std::sync::Arc;

use derive_more::Display;
use ipnet::IpNet;

use crate::net::IfName;
use crate::rules::Rule;
use crate::vpn::Vni;

/// The cause for which an address is not announced.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    #[display("the port is not up")]
    PortDown,
    #[display("there is no bridge mapping for {_0} in ovn-bridge-mappings")]
    NoBridgeMapping(Arc<str>),
    #[display("its router is disabled")]
    RouterDisabled,
    #[display(
        "its router's gateway is not on a provider network (one with a localnet port), so only what \
         is on that network can be announced, by another router that exposes it"
    )]
    GatewayNotOnProvider,
    #[display(
        "OVN ignores its NAT row, for which it finds no gateway port of the router; \
         correct the row's gateway_port"
    )]
    NoGatewayForNat,
    /// It is a floating IP whose port is migrating to this chassis from the one named here.
    #[display("its port is migrating, and OVN takes the floating IP in on {_0} until that ends")]
    Migrating(Arc<str>),
    #[display(
        "it belongs to an external port (SR-IOV or bare metal), which is on the physical network \
         and not behind any node"
    )]
    ExternalPort,
    #[display(
        "its port is external (SR-IOV or bare metal), and the Northbound database does not say \
         which gateway node has claimed it; use driver = ovn_bgp_driver, or centralise the floating IP"
    )]
    ExternalPortUnplaced,
    #[display(
        "ovn_bgp_driver finds neither a NAT row for it at the gateway, nor a VIP port on the \
         gateway's network or on an exposed tenant network"
    )]
    VipOffGateway,
    #[display("it is a default, loopback, link-local or multicast range")]
    Unroutable,
    #[display("expose_tenant_networks is off")]
    TenantNetworksOff,
    #[display("it is not global IPv6, and expose_tenant_networks is off")]
    NotGlobalIpv6,
    #[display("address_scopes is set, and it has no scope")]
    NoAddressScope,
    #[display("its scope {_0} is not in address_scopes")]
    OutsideAddressScopes(Arc<str>),
    #[display("its router has SNAT on, and require_snat_disabled_for_tenant_networks is set")]
    SnatEnabled,
    #[display("the gateway port has no address of this family")]
    NoGatewayAddress,
    /// The same subnet, or a narrower one around the address, is routed to this other gateway port.
    #[display("an overlapping subnet is routed to gateway port {_0}")]
    SubnetTaken(Arc<str>),
    /// It is a tenant subnet that is wired, but announced only through its addresses.
    #[display("advertisement_method_tenant_networks is host, so its addresses are instead")]
    AnnouncedByHost,
    #[display("its network is not exposed: {_0}")]
    NetworkNotServed(Arc<str>),
    #[display("its network is of type l2, and is reached through VNI {_0}")]
    Bridged(Vni),
    /// It is a tenant range that would take packets which are not the tenant's.
    #[display("its subnet overlaps {_0}, which is {_1}")]
    Overlaps(IpNet, Purpose),
    /// It is on a provider network, but belongs to a host that the node must reach.
    #[display("it is also the address of {_0}")]
    AddressInUse(Purpose),
    #[display("ovn_evpn_driver announces only the addresses of tenant hosts")]
    OnlyTenantHosts,
    #[display("its router's gateway is in another address scope")]
    OtherScopeThanGateway,
    /// `is_guess` says that OVN does not tell whether the rule matches.
    #[display("{rule} leaves it out{}", if *is_guess { ", as OVN does not show that it does not match" } else { "" })]
    Rule { rule: Arc<Rule>, is_guess: bool },
}

impl Exclusion {
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        if let Self::Rule { rule, .. } = self { Some(rule) } else { None }
    }
}

/// What an address waits for.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Wait {
    #[display("the bridge {_0} is not usable")]
    Bridge(IfName),
    #[display("ovn-controller has not made the patch port for {localnet} on {bridge}")]
    PatchPort { bridge: IfName, localnet: Arc<str> },
    #[display("OVN has been out of reach for longer than max_stale_age")]
    Expired,
    #[display(
        "its gateway is fenced: no tunnel's BFD is up and OVN does not answer, so its standby takes over"
    )]
    Fenced,
    #[display("its interface was unplugged from Open vSwitch while OVN is out of reach")]
    Unplugged,
    #[display("Open vSwitch has no working port for {_0}")]
    Port(Arc<str>),
    #[display("the node has no address for its VXLAN endpoint")]
    Endpoint,
    #[display("its router's gateway port has no usable address and MAC")]
    Gateway,
}

/// The purpose for which a prefix is protected.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    #[display("an OVN database server")]
    OvnServer,
    #[display("the DNS server that names the OVN database servers")]
    DnsServer,
    #[display("a tunnel endpoint")]
    TunnelEndpoint,
    #[display("a BGP peer of this node")]
    BgpPeer,
    #[display("a next hop of this node")]
    NextHop,
    #[display("an address or connected network of this node")]
    NodeNetwork,
    #[display("on a provider network")]
    ProviderSubnet,
    #[display("a floating IP on another network")]
    FloatingIp,
    #[display("in protected_prefixes")]
    Configured,
}
