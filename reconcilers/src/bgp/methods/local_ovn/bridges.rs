//! What the operator has set up for the node's own OVN: its bridges, their addresses and their peers.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::without_link_local;
use crate::net::{Family, IfName, Mac, is_host};
use crate::settings::Settings;
use crate::snapshot::ovs::Mapping;

/// Returns the key of Open vSwitch's `external_ids` that the second ovn-controller takes its mappings from.
pub(crate) fn mappings_key(settings: &Settings) -> String {
    format!("ovn-bridge-mappings-{}", settings.local_ovn.chassis_id)
}

/// A bridge with a NIC towards the fabric. The router port on it shares the bridge's MAC and addresses.
#[derive(Clone, PartialEq)]
pub(super) struct Uplink {
    pub network: Arc<str>,
    pub bridge: IfName,
    pub mac: Mac,
    /// The bridge's addresses that lead to a peer, at most one of each family.
    pub addresses: Vec<IpNet>,
    pub peers: Vec<IpAddr>,
}

impl Uplink {
    pub fn port(&self) -> String {
        format!("bgp-router-{}", self.network)
    }
}

#[derive(PartialEq)]
pub(super) struct LocalBridges {
    /// The provider bridge, which both OVNs have mapped.
    pub provider: Option<Mapping>,
    pub uplinks: Vec<Uplink>,
}

impl LocalBridges {
    pub fn survey(node: &Node, notices: &mut Vec<Notice>) -> Self {
        let key = mappings_key(node.settings);
        let (mappings, complaints) = node.snapshot.ovs.rows.mappings(&key);
        notices.extend(complaints.into_iter().map(Notice::Input));
        let mut bridges = Self { provider: None, uplinks: Vec::new() };
        for mapping in mappings {
            let Mapping { physnet, bridge, .. } = &mapping;
            // The name goes into rows and match expressions.
            let plain = !physnet.is_empty()
                && physnet.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b));
            let is_provider = node.is_mapped(*bridge);
            let problem = if !plain || &**physnet == "openstack" {
                "name the network with letters, digits, '_', '.' and '-', and not \"openstack\""
            } else if is_provider && bridges.provider.is_some() {
                "only one bridge can be in ovn-bridge-mappings too"
            } else if is_provider {
                bridges.provider = Some(mapping);
                continue;
            } else if let Some(uplink) = uplink(node, &mapping) {
                bridges.uplinks.push(uplink);
                continue;
            } else {
                "give the bridge an address in the subnet of one of peer_ips"
            };
            notices.push(format!("{key}: {physnet:?} on {bridge} is skipped; {problem}").into());
        }
        if bridges.provider.is_none() {
            notices.push(Notice::Input(format!(
                "{key} names no bridge of ovn-bridge-mappings; add the provider bridge to it"
            )));
        }
        for peer in &node.settings.local_ovn.peer_ips {
            if !bridges.uplinks.iter().any(|uplink| uplink.peers.contains(peer)) {
                notices.push(Notice::Input(format!(
                    "the peer {peer} is not used: no bridge of {key} has an address in its subnet"
                )));
            }
        }
        bridges
    }

    pub fn peers(&self, family: Family) -> impl Iterator<Item = (&Uplink, IpAddr)> {
        let all = self.uplinks.iter().flat_map(|uplink| uplink.peers.iter().map(move |peer| (uplink, *peer)));
        all.filter(move |(_, peer)| Family::of(*peer) == family)
    }
}

fn uplink(node: &Node, mapping: &Mapping) -> Option<Uplink> {
    let wanted = &node.settings.local_ovn.peer_ips;
    let own = without_link_local(&node.host.addresses_on(mapping.bridge).collect::<Vec<_>>());
    let leads_to_peer =
        |address: &&IpNet| !is_host(**address) && wanted.iter().any(|peer| address.contains(peer));
    let first = |family| own.iter().filter(leads_to_peer).find(|it| Family::of(it.addr()) == family).copied();
    let addresses: Vec<_> = Family::BOTH.into_iter().filter_map(first).collect();
    let is_reached = |peer: &IpAddr| addresses.iter().any(|address| address.contains(peer));
    let peers: Vec<_> = wanted.iter().copied().filter(is_reached).collect();
    let mac = node.host.link(mapping.bridge)?.mac.filter(|_| !peers.is_empty())?;
    Some(Uplink { network: mapping.physnet.clone(), bridge: mapping.bridge, mac, addresses, peers })
}
