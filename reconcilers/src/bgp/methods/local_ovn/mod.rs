//! `exposing_method = ovn`: a second OVN on the node routes between the provider bridge and the fabric, so
//! that no packet passes through the kernel's routing. Addresses are announced as in `underlay`.

mod bridges;
mod build;
mod flows;
mod rows;
mod rules;

use std::collections::BTreeSet;

use self::rules::{LocalOvnRules, own_bridges};
use super::layout::{Demand, Layout};
use super::method::{Method, Rules, RunReader};
use super::underlay::UnderlayRules;
use crate::bgp::desired::{Desired, our_bridges};
use crate::bgp::node::Node;
use crate::bgp::profile::{Prerequisite, Profile, ReaderKind};
use crate::bgp::read;
use crate::bgp::select::Selection;
use crate::bgp::select::routers::Choice;
use crate::net::IfName;
use crate::settings::Settings;
use crate::state::Backend;

pub(super) struct LocalOvn;

impl Method for LocalOvn {
    fn profile(&self, settings: &Settings) -> Profile {
        let mut profile = Profile {
            extra_backends: &[Backend::LocalOvn],
            next_hops: settings.local_ovn.peer_ips.clone(),
            provider_ranges: settings.local_ovn.pool.clone(),
            ..Profile::new("ovn", ReaderKind::Northbound, settings)
        };
        profile.prerequisites.extend(settings.local_ovn.bfd.then_some(Prerequisite::Bfd));
        profile
    }

    fn read(&self, node: &Node, desired: &mut Desired, _: &mut Choice, run: RunReader) -> Option<Selection> {
        read::ports_and_gateways(node, desired, run)
    }

    fn lay_out(&self, node: &Node, found: &mut Selection, demand: Demand, desired: &mut Desired) -> Layout {
        build::lay_out(node, found, demand, desired)
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        &our_bridges(node) | &own_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        let underlay = UnderlayRules::for_node(node, desired);
        Box::new(LocalOvnRules { underlay, bridges: own_bridges(node) })
    }
}
