//! `ovn_stretched_l2_bgp_driver`: every routed tenant subnet of the cloud, with its router's gateway address as
//! the next hop. It only announces: the peers are on the provider network, and reach the routers themselves.

mod build;
mod order;
mod owner;

use std::collections::BTreeSet;

use self::owner::StretchedRules;
use super::method::{Method, Rules};
use super::underlay::UnderlayRules;
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::profile::{Profile, ReaderKind, TenantExposure};
use crate::bgp::read;
use crate::bgp::select::{Selection, routed_subnets};
use crate::net::IfName;
use crate::settings::Settings;

pub(super) struct Stretched;

impl Method for Stretched {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            tenant_exposure: TenantExposure::AnyRange,
            is_cloud_wide: true,
            ..Profile::new("ovn_stretched_l2_bgp_driver", ReaderKind::RoutedSubnets, settings)
        }
    }

    fn build(&self, node: &Node, desired: &mut Desired) -> Selection {
        let (mut found, subnets) =
            read::southbound(node, desired, |db| routed_subnets::read(db, &node.settings.tenants));
        build::build(node, subnets, &mut found, desired);
        found
    }

    fn flow_bridges(&self, _node: &Node) -> BTreeSet<IfName> {
        BTreeSet::new()
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(StretchedRules(UnderlayRules::for_node(node, desired)))
    }
}
