//! The keys, device owners and names that Neutron and the Octavia provider use in OVN's databases.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Keys of `external_ids`.
pub mod key {
    /// On a port: its addresses, each with its subnet's prefix length.
    pub(crate) const CIDRS: &str = "neutron:cidrs";
    /// On a port: one of the values in [`owner`](super::owner), or another.
    pub(crate) const DEVICE_OWNER: &str = "neutron:device_owner";
    /// On a port: the id of the instance or router that it belongs to.
    pub(crate) const DEVICE_ID: &str = "neutron:device_id";
    /// On a port: its name in Neutron. The row itself is named after the port's id.
    pub(crate) const PORT_NAME: &str = "neutron:port_name";
    /// On a port: its floating IP.
    pub(crate) const PORT_FIP: &str = "neutron:port_fip";
    pub(crate) const PROJECT_ID: &str = "neutron:project_id";
    /// On a port: the name of its network's switch.
    pub(crate) const NETWORK_NAME: &str = "neutron:network_name";
    /// On a port: the host that Neutron has bound it to.
    pub(crate) const HOST_ID: &str = "neutron:host_id";
    /// On a virtual port: the host of the parent that holds its address.
    pub(crate) const PARENT_HOSTNAME: &str = "neutron:parent_hostname";
    pub(crate) const ADDRESS_SCOPE_IPV4: &str = "neutron:subnet_pool_addr_scope4";
    pub(crate) const ADDRESS_SCOPE_IPV6: &str = "neutron:subnet_pool_addr_scope6";

    pub(crate) const MTU: &str = "neutron:mtu";
    /// On the switch of a provider network.
    pub(crate) const PHYSICAL_NETWORK: &str = "neutron:provnet-physical-network";
    /// On a subnet's DHCP options.
    pub(crate) const NETWORK_ID: &str = "neutron:network_id";
    /// On a router port.
    pub(crate) const IS_EXTERNAL_GATEWAY: &str = "neutron:is_ext_gw";
    /// On a router port: the subnets of its addresses, in the order of its switch port's [`CIDRS`].
    pub(crate) const SUBNET_IDS: &str = "neutron:subnet_ids";
    /// On a NAT row: the floating IP's id.
    pub(crate) const FIP_ID: &str = "neutron:fip_id";
    /// On a NAT row: the port that the floating IP leads to.
    pub(crate) const FIP_PORT_ID: &str = "neutron:fip_port_id";
    /// On the global row: whether the cloud distributes its floating IPs.
    pub(crate) const FIP_DISTRIBUTED: &str = "neutron:fip-distributed";

    pub const VIP: &str = "neutron:vip";
    pub(crate) const VIP_PORT: &str = "neutron:vip_port_id";
    pub(crate) const VIP_FIP: &str = "neutron:vip_fip";
    pub(crate) const ADDITIONAL_VIPS: &str = "neutron:additional_vips";
    pub(crate) const ADDITIONAL_VIP_PORTS: &str = "neutron:additional_vip_port_ids";
    pub(crate) const ADDITIONAL_VIP_FIPS: &str = "neutron:additional_vip_fips";
    pub(crate) const MEMBER_STATUS: &str = "neutron:member_status";
    /// On a load balancer: its routers.
    pub const ROUTERS: &str = "lr_ref";
    /// On a load balancer row that carries port forwarding: its router.
    pub(crate) const ROUTER_NAME: &str = "neutron:router_name";

    /// Every EVPN annotation starts with this.
    pub(crate) const BGPVPN_PREFIX: &str = "neutron_bgpvpn:";
    /// Selects all of those keys in a [`Column`](crate::db::Column).
    pub(crate) const ANY_BGPVPN: &str = "neutron_bgpvpn:*";
}

/// Values of a port's `device_owner`.
pub mod owner {
    /// The owner of an instance's port is this, and its availability zone.
    pub(crate) const INSTANCE_PREFIX: &str = "compute:";
    pub(crate) const ROUTER_GATEWAY: &str = "network:router_gateway";
    /// A router's ports on its own networks. All but the first come from ML2/OVS.
    pub(crate) const ROUTER_INTERFACES: [&str; 4] = [
        "network:router_interface",
        "network:router_interface_distributed",
        "network:ha_router_replicated_interface",
        "network:router_centralized_snat",
    ];
    /// Metadata ports, and the source ports of health monitors from before those had an owner of their own.
    pub const DISTRIBUTED: &str = "network:distributed";
    pub const VIP: &str = "ovn-lb:vip";
    /// The port that a health monitor's probes come from.
    pub const MONITOR: &str = "ovn-lb-hm:distributed";
}

/// The name of a provider network's localnet port starts with this.
pub(crate) const LOCALNET_PREFIX: &str = "provnet-";
/// The name of a router's port is this, and the id of the Neutron port.
pub(crate) const ROUTER_PORT_PREFIX: &str = "lrp-";
/// The name of a load balancer row that carries port forwarding starts with this.
pub(crate) const PORT_FORWARDING_PREFIX: &str = "pf-floatingip-";
/// The name of a health monitor's source port is this, and the id of its subnet.
pub(crate) const MONITOR_PORT_PREFIX: &str = "ovn-lb-hm-";

/// The addresses under which a load balancer's helper rows list backends. They are never announced: a router drops
/// the first, and the second is in the discard prefix of RFC 6666.
pub(crate) const PLACEHOLDER_VIPS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(0, 0, 0, 1)), IpAddr::V6(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1))];

/// Returns the id in the name of a switch or a router, which is `neutron-ID`.
pub(crate) fn id_in_row_name(name: &str) -> Option<&str> {
    name.strip_prefix("neutron-")
}

/// Returns the load balancer in the name of a VIP port: `ovn-lb-vip-ID` or `ovn-lb-vip-additional-N-ID`.
pub(crate) fn balancer_in_port_name(name: &str) -> Option<&str> {
    let rest = name.strip_prefix("ovn-lb-vip-")?;
    let additional = rest.strip_prefix("additional-").and_then(|rest| rest.split_once('-'));
    Some(additional.map_or(rest, |(_, id)| id))
}
