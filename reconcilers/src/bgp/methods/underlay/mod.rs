//! `exposing_method = underlay`: addresses on a dummy device in a VRF that FRR leaks, and policy routing
//! from the kernel into each provider bridge.

mod bridge;
mod external_ports;
mod method;
mod node;
mod order;
mod owner;
mod wiring;

pub(crate) use bridge::{Entrances, redirect};
pub(crate) use external_ports::external_port_rows;
pub(super) use method::Underlay;
pub(crate) use node::sources;
pub(super) use order::order;
pub(super) use owner::UnderlayRules;
pub(crate) use wiring::announce;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::node::Node;
use crate::bgp::select::{Announcement, Provider, Providers, Selection};
use crate::net::IfName;
use crate::state::{Link, LinkKind, RouteSource};

/// Serves every provider network but the `declined`, which are given by localnet port.
pub(crate) fn build(
    node: &Node,
    providers: &Providers,
    declined: &BTreeSet<Uuid>,
    announcements: &[Announcement],
    desired: &mut Desired,
) {
    let entrances = build_base(node, providers, declined, desired);
    build_announcements(node, announcements, &entrances, desired);
}

/// All that does not depend on the addresses.
pub(crate) fn build_base(
    node: &Node,
    providers: &Providers,
    declined: &BTreeSet<Uuid>,
    desired: &mut Desired,
) -> Entrances {
    desired.territory.survey(node, providers, &mut desired.notices);
    build_leak(node, sources(node.settings), desired);
    bridge::want_all(node, providers, declined, desired)
}

pub(crate) fn build_announcements(
    node: &Node,
    announcements: &[Announcement],
    entrances: &Entrances,
    desired: &mut Desired,
) {
    for announcement in announcements {
        let entrance = entrances.get(&announcement.provider.localnet_uuid);
        let wait = wiring::want(announcement, entrance, node.settings, desired).err();
        desired.note(announcement, wait);
    }
}

/// Wants nothing, but finds what this method has left on the node, so that it is removed.
pub(crate) fn retire(node: &Node, found: &Selection, desired: &mut Desired) {
    desired.territory.survey(&Node { mappings: &[], ..*node }, &found.providers, &mut desired.notices);
}

/// Only the means of announcing.
pub(crate) fn build_leak(node: &Node, sources: &[RouteSource], desired: &mut Desired) {
    desired.territory.adopt_table(node.host);
    node::want_devices(node.host, desired);
    node::want_leak(node.settings, sources, node.host, desired);
}

/// Only the answers to ARP and NDP: on each mapped bridge, and on these networks. Returns each one's device.
pub(crate) fn build_proxies<'a>(
    node: &Node,
    found: &Selection,
    providers: impl Iterator<Item = &'a Arc<Provider>>,
    desired: &mut Desired,
) -> BTreeMap<Uuid, IfName> {
    let Desired { objects, territory, notices, .. } = desired;
    territory.survey(node, &found.providers, notices);
    for mapping in node.mappings.iter().filter(|mapping| territory.mapped.contains(&mapping.bridge)) {
        let subject = bridge_subject(mapping.bridge);
        objects.add(Link::up(mapping.bridge, LinkKind::Provided), &subject, &[]);
        bridge::want_proxying(objects, &subject, mapping.bridge, mapping.position, None);
    }
    let usable = providers.filter(|provider| territory.mapped.contains(&provider.bridge));
    usable
        .map(|provider| (provider.localnet_uuid, bridge::want_device(objects, territory, provider).0))
        .collect()
}
