//! The steps that build the underlay. The other methods and the cache use some of them alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::bridge::{self, Ingresses};
use super::external_ports::external_port_rows;
use super::node::{build_leak, sources};
use super::wiring;
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::node::Node;
use crate::bgp::read::ports_and_gateways;
use crate::bgp::select::{Announcement, Provider, Providers, Reader, Selection};
use crate::net::IfName;
use crate::state::{Link, LinkKind};

/// Hands the reader of the node's ports and gateways to `run`. Returns `None` if the node does not know its names.
pub(crate) fn read(
    node: &Node,
    desired: &mut Desired,
    run: impl FnOnce(&mut dyn Reader) -> Selection,
) -> Option<Selection> {
    ports_and_gateways(node, desired, |reader| {
        reader.found().clauses.extend(external_port_rows(node));
        run(reader)
    })
}

/// Adds all objects that do not depend on the addresses, and returns the way into each provider network.
pub(crate) fn build_base(
    node: &Node,
    providers: &Providers,
    declined: Option<&BTreeSet<Uuid>>,
    desired: &mut Desired,
) -> Ingresses {
    desired.devices.survey(node, providers, &mut desired.notices);
    build_leak(node, sources(node.settings), desired);
    bridge::want_all(node, providers, declined, desired)
}

pub(crate) fn build_announcements(
    node: &Node,
    announcements: &[Announcement],
    ingresses: &Ingresses,
    desired: &mut Desired,
) {
    for announcement in announcements {
        let ingress = ingresses.get(&announcement.provider.localnet_uuid);
        let wait = wiring::want(announcement, ingress, node, desired).err();
        desired.note(announcement, wait);
    }
}

/// Adds no object, but finds what this method has left on the node, so that the plan removes it.
pub(crate) fn find_leftovers(node: &Node, found: &Selection, desired: &mut Desired) {
    desired.devices.survey(&Node { mappings: &[], ..*node }, &found.providers, &mut desired.notices);
}

/// Adds only what makes the kernel answer ARP and NDP, on each mapped bridge and on these networks. Returns each
/// network's device, by localnet port.
pub(crate) fn build_proxies<'a>(
    node: &Node,
    found: &Selection,
    providers: impl Iterator<Item = &'a Arc<Provider>>,
    desired: &mut Desired,
) -> BTreeMap<Uuid, IfName> {
    let Desired { objects, devices, notices, .. } = desired;
    devices.survey(node, &found.providers, notices);
    for mapping in node.mappings.iter().filter(|mapping| devices.mapped.contains(&mapping.bridge)) {
        let subject = bridge_subject(mapping.bridge);
        objects.add(Link::up(mapping.bridge, LinkKind::Provided), &subject, &[]);
        bridge::want_proxying(objects, &subject, mapping.bridge, mapping.position, None);
    }
    let usable = providers.filter(|provider| devices.mapped.contains(&provider.bridge));
    usable
        .map(|provider| (provider.localnet_uuid, bridge::want_device(objects, devices, provider).0))
        .collect()
}
