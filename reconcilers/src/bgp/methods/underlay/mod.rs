//! `exposing_method = underlay` puts the addresses on a dummy device in a VRF that FRR leaks. Policy routing leads
//! their packets from the kernel into each provider bridge.

mod bridge;
mod build;
mod external_ports;
mod node;
mod order;
mod owner;
mod wiring;

pub(crate) use bridge::Ingresses;
pub(super) use bridge::redirect_flow;
pub(crate) use build::{build_announcements, build_base, read};
pub(super) use build::{build_proxies, find_leftovers};
pub(super) use node::{build_leak, sources};
pub(super) use order::order;
pub(super) use owner::UnderlayRules;
pub(super) use wiring::announce;

use std::collections::BTreeSet;

use super::method::{Method, Rules};
use crate::bgp::desired::{Desired, our_bridges};
use crate::bgp::node::Node;
use crate::bgp::profile::{Forwarding, Profile, ReaderKind};
use crate::bgp::select::Selection;
use crate::net::IfName;
use crate::settings::Settings;

pub(super) struct Underlay(pub ReaderKind);

impl Method for Underlay {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            forwarding: Forwarding::InDefaultVrf,
            holds_unbound_ports: true,
            is_cached: true,
            ..Profile::new("underlay", self.0, settings)
        }
    }

    fn build(&self, node: &Node, desired: &mut Desired) -> Selection {
        let mut found = read(node, desired, |reader| reader.read_all()).unwrap_or_default();
        let announcements = node.decide(&mut found, desired.protected.clone(), |_| true);
        let ingresses = build_base(node, &found.providers, None, desired);
        build_announcements(node, &announcements, &ingresses, desired);
        found
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        our_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(UnderlayRules::for_node(node, desired))
    }
}
