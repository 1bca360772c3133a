//! The method's answers to the rest of the program.

use std::collections::BTreeSet;

use super::owner::UnderlayRules;
use crate::bgp::desired::Desired;
use crate::bgp::desired::our_bridges;
use crate::bgp::methods::method::{Method, Rules};
use crate::bgp::node::Node;
use crate::bgp::profile::{Forwarding, Profile, ReaderKind};
use crate::net::IfName;
use crate::settings::{Driver, Settings};

pub(in crate::bgp) struct Underlay;

impl Method for Underlay {
    fn profile(&self, settings: &Settings) -> Profile {
        let reader = if settings.driver == Driver::Northbound {
            ReaderKind::Northbound
        } else {
            ReaderKind::Southbound
        };
        Profile {
            forwarding: Forwarding::InDefaultVrf,
            holds_unbound_ports: true,
            ..Profile::new("underlay", reader, settings)
        }
    }

    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName> {
        our_bridges(node)
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(UnderlayRules::new(node, desired))
    }
}
