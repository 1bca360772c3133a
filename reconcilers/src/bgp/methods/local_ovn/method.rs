//! The method's answers to the rest of the program.

use std::collections::BTreeSet;

use super::owner::{LocalOvnRules, own_bridges};
use crate::bgp::desired::Desired;
use crate::bgp::desired::our_bridges;
use crate::bgp::methods::method::{Method, Rules};
use crate::bgp::node::Node;
use crate::bgp::profile::{Prerequisite, Profile, ReaderKind};
use crate::net::IfName;
use crate::settings::Settings;
use crate::state::Backend;

pub(in crate::bgp) struct LocalOvn;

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

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        &our_bridges(node) | &own_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(LocalOvnRules::new(node, desired))
    }
}
