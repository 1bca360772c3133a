//! The method's answers to the rest of the program.

use std::collections::BTreeSet;

use super::owner::StretchedRules;
use crate::bgp::desired::Desired;
use crate::bgp::methods::method::{Method, Rules};
use crate::bgp::methods::underlay::UnderlayRules;
use crate::bgp::node::Node;
use crate::bgp::profile::{CloudCheck, Profile, ReaderKind, TenantExposure};
use crate::net::IfName;
use crate::settings::Settings;

pub(in crate::bgp) struct Stretched;

impl Method for Stretched {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            tenant_exposure: TenantExposure::AnyRange,
            cloud_check: CloudCheck::AnnouncedSubnets,
            ..Profile::new("ovn_stretched_l2_bgp_driver", ReaderKind::RoutedSubnets, settings)
        }
    }

    fn flow_bridges(&self, _node: &Node) -> BTreeSet<IfName> {
        BTreeSet::new()
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(StretchedRules(UnderlayRules::new(node, desired)))
    }
}
