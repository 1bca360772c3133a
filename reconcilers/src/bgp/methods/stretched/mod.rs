//! `ovn_stretched_l2_bgp_driver`: every routed tenant subnet of the cloud, with its router's gateway address as
//! the next hop. It only announces: the peers are on the provider network, and reach the routers themselves.

mod rules;

use std::collections::BTreeSet;

use self::rules::StretchedRules;
use super::method::{Method, Rules};
use super::underlay::{self, UnderlayRules};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::profile::{Profile, ReaderKind, TenantExposure};
use crate::bgp::read;
use crate::bgp::select::{
    Origin, Outcome, Purpose, Reason, Role, Selection, provider_subnets, routed_subnets,
};
use crate::net::IfName;
use crate::plan::Subject;
use crate::settings::Settings;
use crate::snapshot::Ovn;
use crate::state::{Route, RouteSource};

pub(super) struct Stretched;

impl Method for Stretched {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            tenant_exposure: TenantExposure::AnyRange,
            is_cloud_wide: true,
            ..Profile::new("ovn_stretched_l2_bgp_driver", ReaderKind::RoutedSubnets, settings)
        }
    }

    /// Builds a route on `bgp_nic` for each tenant subnet, and one for the provider subnet of its next hop.
    fn build(&self, node: &Node, desired: &mut Desired) -> Selection {
        let (mut found, subnets) =
            read::southbound(node, desired, |db| routed_subnets::read(db, &node.settings.tenants));
        underlay::build_leak(node, &[RouteSource::Kernel], desired);
        let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
        let link_local = [underlay::want_link_local(node, desired)];
        // The routers' ports arrive before the provider networks' do, and no subnet can be judged without those.
        if let (Ovn::Southbound(view), Some(wanted)) = (&node.snapshot.ovn, &desired.conditions)
            && !view.conditions.covers(wanted)
        {
            return found;
        }
        let segments = subnets.iter().map(|subnet| subnet.next_hop.trunc());
        let mut protected = desired.protected.clone().with(segments, Purpose::ProviderSubnet);
        protected.provider_subnets =
            provider_subnets(&node.snapshot.ovn, &node.settings.tenants, |_| true).into();
        let policy = node.policy(protected);
        for routed in policy.decide_routed(subnets, &mut found) {
            let (subnet, via, segment) = (routed.prefix, routed.next_hop.addr(), routed.next_hop.trunc());
            let verdict = policy.verdict(&routed.origin);
            if verdict == Outcome::Announced {
                // The kernel refuses a next hop that the same table has no route to.
                let on_link = Route::new(table, segment, nic, None);
                let on_link = [desired.objects.add(on_link, &Subject::Prefix(segment), &link_local)];
                let route = Route::new(table, subnet, nic, Some(via));
                desired.objects.add(route, &Subject::Prefix(subnet), &on_link);
            }
            let gateway =
                Origin::of_port(Role::ProviderSubnet, &routed.origin.gateway.clone().unwrap_or_default());
            for (prefix, origin) in [(segment, gateway), (subnet, routed.origin)] {
                let status = verdict.clone();
                desired.may_wait.extend(matches!(status, Outcome::Waiting(_)).then_some(prefix));
                desired.addresses.entry(prefix).or_insert(Reason { origin, provider: None, status });
            }
        }
        found
    }

    fn flow_bridges(&self, _node: &Node) -> BTreeSet<IfName> {
        BTreeSet::new()
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(StretchedRules(UnderlayRules::for_node(node, desired)))
    }
}
