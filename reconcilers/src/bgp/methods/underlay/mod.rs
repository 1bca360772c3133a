//! `exposing_method = underlay` puts the addresses, or routes to them, on a dummy device in a VRF that FRR leaks. Policy
//! routing leads their packets from the kernel into each provider bridge.
//!
//! The other methods use some of its steps alone.

mod bridge;
mod external_ports;
mod host_routes;
mod node;
mod order;
mod owner;
mod wiring;

pub(crate) use bridge::Ingresses;
pub(super) use bridge::{build_proxies, redirect_flow};
pub(crate) use external_ports::has_physical_port;
pub(super) use host_routes::want_link_local;
pub(super) use node::{build_leak, sources};
pub(super) use order::order;
pub(super) use owner::UnderlayRules;
pub(super) use wiring::announce;

use std::collections::BTreeSet;

use uuid::Uuid;

use super::layout::{Demand, Layout};
use super::method::{Method, Rules, RunReader};
use crate::bgp::desired::{Desired, ManagedDevices, our_bridges};
use crate::bgp::node::Node;
use crate::bgp::profile::{Forwarding, Profile, ReaderKind};
use crate::bgp::read::ports_and_gateways;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Providers, Selection};
use crate::net::IfName;
use crate::settings::Settings;

pub(super) struct Underlay(pub ReaderKind);

impl Method for Underlay {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile { forwarding: Forwarding::InDefaultVrf, ..Profile::new("underlay", self.0, settings) }
    }

    fn read(&self, node: &Node, desired: &mut Desired, _: &mut Choice, run: RunReader) -> Option<Selection> {
        ports_and_gateways(node, desired, |reader| {
            reader.found().clauses.extend(external_ports::external_port_rows(node));
            run(reader)
        })
    }

    fn lay_out(
        &self,
        node: &Node,
        found: &mut Selection,
        mut demand: Demand,
        desired: &mut Desired,
    ) -> Layout {
        let ingresses = build_base(node, &found.providers, None, desired);
        demand.all_in_underlay(node, desired.protected.clone(), ingresses)
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        our_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(UnderlayRules::for_node(node, desired))
    }

    fn survey_remains(&self, node: &Node, devices: &mut ManagedDevices) {
        devices.survey_remains(node);
    }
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

/// Adds no object, but finds what this method has left on the node, so that the plan removes it.
pub(super) fn find_leftovers(node: &Node, found: &Selection, desired: &mut Desired) {
    desired.devices.survey(&Node { mappings: &[], ..*node }, &found.providers, &mut desired.notices);
}
