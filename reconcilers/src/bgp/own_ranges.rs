//! Finds the ranges that the node's own packets go to.

use super::markers::is_marker_address;
use super::node::Node;
use super::select::{Protected, Purpose};
use super::vni_names::{Device, Veth};
use crate::net::{IfName, is_link_local};
use crate::settings::Settings;
use crate::snapshot::{Ovn, Ovs};
use crate::state::{Address, Key, Link, Observed};

/// Keeps the ranges until something that they come from has changed. A new one works them out afresh.
#[derive(Default)]
pub(super) struct OwnRanges {
    inputs: Option<(Settings, Ovs, Observed)>,
    ranges: Protected,
}

impl OwnRanges {
    /// Returns [`own_ranges`] and the tunnel endpoints. Those cost nothing to copy, so they are never kept.
    pub fn get(&mut self, node: &Node) -> Protected {
        let Node { snapshot, settings, host, .. } = *node;
        let is_current = self.inputs.as_ref().is_some_and(|(old_settings, old_ovs, old_host)| {
            old_settings == settings
                && snapshot.ovs.rows.has_settings_of(old_ovs)
                && has_same_networks(node, old_host)
        });
        if !is_current {
            self.ranges = own_ranges(node);
        }
        self.inputs = Some((settings.clone(), snapshot.ovs.rows.clone(), host.clone()));
        let mut protected = self.ranges.clone();
        protected.tunnels.push(node.chassis.tunnels.clone());
        if let Ovn::Southbound(view) = &snapshot.ovn {
            protected.tunnels.push(view.rows.encaps_by_ip.clone());
        }
        protected
    }
}

/// Tells whether the host has the same devices, addresses and neighbours, whatever it announces.
fn has_same_networks(node @ Node { host: new, .. }: &Node, old: &Observed) -> bool {
    let matters = |key: &Key| match key {
        Key::Address(device, _) => !node.is_announcer(*device),
        other => matches!(other, Key::Link(_)),
    };
    (&new.ovn_servers, &new.dns_servers, &new.bgp_peers, &new.dependents)
        == (&old.ovn_servers, &old.dns_servers, &old.bgp_peers, &old.dependents)
        && !new.objects.changes_since(&old.objects).any(matters)
}

/// Protects all that the node reaches through its main routing table, but for tunnels and provider subnets.
///
/// [`OwnRanges`] compares the inputs of this function, so a new one must be added there too.
fn own_ranges(node: &Node) -> Protected {
    let Node { snapshot, settings, host, .. } = *node;
    let (ovs, mut protected) = (&snapshot.ovs.rows, Protected::configured(settings));
    let named = settings.ovn_servers.iter().chain(&host.ovn_servers).copied();
    let servers = named.chain(ovs.ovn_hosts().flat_map(str::parse)).map(|ip| (ip, Purpose::OvnServer));
    let resolvers = host.dns_servers.iter().map(|ip| (*ip, Purpose::DnsServer));
    let own_ends = ovs.encap_ips().chain(settings.evpn.local_ip).map(|ip| (ip, Purpose::TunnelEndpoint));
    for (ip, purpose) in servers.chain(own_ends).chain(resolvers) {
        protected.add_range(ip.into(), purpose);
        // A DNS server may well be a VM on a provider network.
        if purpose != Purpose::DnsServer {
            protected.add_remote_host(ip, purpose);
        }
    }

    let addresses = host.addresses_except_on(|device| node.is_announcer(device));
    let own: Vec<_> = addresses.filter(|it| is_nodes_own(it, node)).collect();
    own.iter().for_each(|it| protected.add_range(it.address, Purpose::NodeNetwork));

    let peers = host.bgp_peers.iter().map(|ip| (*ip, Purpose::BgpPeer));
    let hops =
        host.next_hops().chain(node.profile.next_hops.iter().copied()).map(|ip| (ip, Purpose::NextHop));
    for (ip, purpose) in peers.chain(hops) {
        protected.add_range(ip.into(), purpose);
        // A peer or a next hop may be a VM or a router on a provider network, but not one on another link.
        if own.iter().any(|it| it.address.contains(&ip) && !is_provider_device(it.device, node)) {
            protected.add_remote_host(ip, purpose);
        }
    }
    protected
}

/// Tells the node's addresses from those that we put on devices for OVN's sake.
fn is_nodes_own(&Address { device, address }: &Address, node: &Node) -> bool {
    let ip = address.addr();
    let is_vnis = || {
        let master = node.host.link(device).and_then(|link| link.master);
        let is_in_vrf = master.is_some_and(|master| Device::Vrf.vni_in(master).is_some());
        is_in_vrf || Veth::named(device).is_some()
    };
    !is_link_local(ip) && !ip.is_loopback() && !is_marker_address(ip) && !is_vnis()
}

/// Tells whether a device is a mapped bridge, or a VLAN device on one.
fn is_provider_device(device: IfName, node: &Node) -> bool {
    node.is_mapped(node.host.link(device).and_then(Link::vlan_parent).unwrap_or(device))
}
