//! Marker addresses. They give a bridge or VLAN device a source for ARP and NDP, and show that we set it up.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::net::is_host;

const IPV6_NETWORK: [u16; 6] = [0xfd53, 0xd91e, 0x400, 0x7f17, 0, 0];

/// The address that `bgp_nic` has while routes through it are all that announces. When any interface goes down, FRR 10.7
/// forgets the IPv4 kernel routes of each device that has no IPv4 address. zebra never redistributes a link-local one.
pub(super) const NIC_LINK_LOCAL: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(169, 254, 255, 1)), 32);

/// Positions in the mapping list above this are not recognised, so that addresses such as the metadata
/// service's, 169.254.169.254, are never taken for ours.
const LAST_POSITION: u8 = 100;

/// Returns the IPv4 and IPv6 markers for a mapping's bridge, or for one of its VLAN devices.
pub(super) fn markers(position: u8, tag: Option<u16>) -> [IpNet; 2] {
    let last = tag.map_or(position, |tag| tag.to_le_bytes()[0]);
    let ipv6 = marker_network(position.into(), last.into());
    [IpAddr::from(Ipv4Addr::new(169, 254, position, last)).into(), IpAddr::from(ipv6).into()]
}

/// Returns an address in the IPv6 network that markers are taken from.
pub(crate) fn marker_network(high: u16, low: u16) -> Ipv6Addr {
    let [a, b, c, d, e, f] = IPV6_NETWORK;
    Ipv6Addr::new(a, b, c, d, e, f, high, low)
}

/// Tells whether an IPv6 address is in the network that markers are taken from.
pub(crate) fn is_marker_address(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.segments()[..6] == IPV6_NETWORK)
}

/// Tells whether some order of the mappings gives this marker to a bridge, or to a VLAN device with this tag.
pub(crate) fn is_marker(address: IpNet, tag: Option<u16>) -> bool {
    is_current(address, tag) || tag.is_none() && is_before_release_5(address)
}

/// Tells the same as [`is_marker`], but only of the markers that are made now.
pub(super) fn is_current(address: IpNet, tag: Option<u16>) -> bool {
    match address.addr() {
        IpAddr::V4(ip) => {
            let position = ip.octets()[2];
            (1..=LAST_POSITION).contains(&position) && markers(position, tag)[0] == address
        }
        ip @ IpAddr::V6(_) => is_host(address) && is_marker_address(ip),
    }
}

/// Recognises `169.254.0.POSITION`, which ovn-bgp-agent used before 5.0.0.
fn is_before_release_5(address: IpNet) -> bool {
    matches!(address.addr(), IpAddr::V4(ip) if matches!(ip.octets(), [169, 254, 0, 1..=LAST_POSITION]))
        && is_host(address)
}
