//! Finds the ranges that the node's own packets go to.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Protected, Purpose};
use crate::bgp::markers::is_marker_address;
use crate::bgp::node::Node;
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{IfName, is_link_local};
use crate::snapshot::Ovn;
use crate::state::{Address, LinkKind};

impl Protected {
    /// Protects all that the node reaches through its main routing table, but for provider subnets.
    pub(crate) fn of_node(node: &Node) -> Self {
        let Node { snapshot, settings, host, .. } = *node;
        let (ovs, mut protected) = (&snapshot.ovs.rows, Self::configured(settings));
        protected.tunnels.push(ovs.tunnel_endpoints());
        if let Ovn::Southbound(view) = &snapshot.ovn {
            protected.tunnels.push(view.rows.tunnel_endpoints());
        }

        let named = settings.ovn_servers.iter().chain(&host.ovn_servers).copied();
        let servers = named.chain(ovs.ovn_hosts().flat_map(str::parse)).map(|ip| (ip, Purpose::OvnServer));
        let resolvers = host.dns_servers.iter().map(|ip| (*ip, Purpose::DnsServer));
        let own_ends = ovs.encap_ips().chain(settings.evpn.local_ip).map(|ip| (ip, Purpose::TunnelEndpoint));
        for (ip, purpose) in servers.chain(own_ends).chain(resolvers) {
            protected.ranges.insert(ip.into(), purpose, None);
            // A DNS server may well be a VM on a provider network.
            if purpose != Purpose::DnsServer {
                protected.remote_hosts.entry(ip).or_insert(purpose);
            }
        }

        let own: Vec<_> =
            host.addresses_except_on(settings.nic).filter(|it| is_nodes_own(it, node)).collect();
        own.iter().for_each(|it| protected.ranges.insert(it.address, Purpose::NodeNetwork, None));

        let peers = host.bgp_peers.iter().map(|ip| (*ip, Purpose::BgpPeer));
        let hops =
            host.next_hops().chain(node.profile.next_hops.iter().copied()).map(|ip| (ip, Purpose::NextHop));
        for (ip, purpose) in peers.chain(hops) {
            protected.ranges.insert(IpNet::from(ip), purpose, None);
            // A peer or a next hop may be a VM or a router on a provider network, but not one on another link.
            if own.iter().any(|it| it.address.contains(&ip) && !is_provider_device(it.device, node)) {
                protected.remote_hosts.entry(ip).or_insert(purpose);
            }
        }
        protected
    }
}

/// Tells the node's addresses from those that we put on devices for OVN's sake.
fn is_nodes_own(&Address { device, address }: &Address, node: &Node) -> bool {
    let ip: IpAddr = address.addr();
    let is_vnis = || {
        let master = node.host.link(device).and_then(|link| link.master);
        let is_in_vrf = master.is_some_and(|master| Device::Vrf.vni_in(master).is_some());
        is_in_vrf || Veth::named(device).is_some() || Device::Announcer.vni_in(device).is_some()
    };
    !is_link_local(ip) && !ip.is_loopback() && !is_marker_address(ip) && !is_vnis()
}

/// Tells whether a device is a mapped bridge, or a VLAN device on one.
fn is_provider_device(device: IfName, node: &Node) -> bool {
    let bridge = match node.host.link(device).map(|link| &link.device) {
        Some(LinkKind::Vlan { parent, .. }) => *parent,
        _ => device,
    };
    node.mappings.iter().any(|mapping| mapping.bridge == bridge)
}
