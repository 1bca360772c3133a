//! `ovn_stretched_l2_bgp_driver`: every routed tenant subnet of the cloud, with its router's gateway address as
//! the next hop. It only announces: the peers are on the provider network, and reach the routers themselves.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use self::rules::StretchedRules;
use super::layout::{Demand, Layout, Space, Wiring};
use super::method::{Method, Rules, RunReader};
use super::underlay::{self, UnderlayRules};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::profile::{Profile, ReaderKind, TenantExposure};
use crate::bgp::read;
use crate::bgp::select::routed_subnets::RoutedSubnetReader;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Origin, Outcome, Purpose, Reason, Role, RoutedSubnet, Selection};
use crate::net::IfName;
use crate::plan::{Object, Subject};
use crate::rules::Rule;
use crate::settings::Settings;
use crate::snapshot::Ovn;
use crate::state::{HostObject, Route, RouteSource};

#[derive(PartialEq)]
pub(super) struct Stretched;

impl Wiring for Stretched {
    fn wire_routed(&self, node: &Node, subnet: &RoutedSubnet, verdict: Outcome, desired: &mut Desired) {
        let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
        let RoutedSubnet { prefix, next_hop, .. } = *subnet;
        if verdict == Outcome::Announced {
            // The kernel refuses a next hop that the same table has no route to.
            let on_link = HostObject::from(Route::new(table, next_hop, nic, None)).key();
            let route = Route::new(table, prefix, nic, Some(next_hop.addr()));
            desired.objects.add(route, &Subject::Prefix(prefix), &[on_link]);
        }
        note(prefix, subnet.origin.clone(), verdict, subnet.rule.clone(), desired);
    }
}

fn note(prefix: IpNet, origin: Origin, status: Outcome, rule: Option<Arc<Rule>>, desired: &mut Desired) {
    desired.may_wait.extend(matches!(status, Outcome::Waiting(_)).then_some(prefix));
    desired.addresses.insert(prefix, Reason { origin, provider: None, status, rule });
}

impl Method for Stretched {
    fn profile(&self, settings: &Settings) -> Profile {
        Profile {
            tenant_exposure: TenantExposure::AnyRange,
            is_cloud_wide: true,
            ..Profile::new("ovn_stretched_l2_bgp_driver", ReaderKind::RoutedSubnets, settings)
        }
    }

    fn read(&self, node: &Node, desired: &mut Desired, _: &mut Choice, run: RunReader) -> Option<Selection> {
        let read = |db: &_| {
            (run(&mut RoutedSubnetReader::new(db, &node.settings.tenants, &node.settings.rules)), true)
        };
        let (found, was_read) = read::southbound(node, desired, read);
        was_read.then_some(found)
    }

    /// The base has a route on `bgp_nic` for each provider subnet that a tenant subnet has its next hop in.
    fn lay_out(&self, node: &Node, _: &mut Selection, demand: Demand, desired: &mut Desired) -> Layout {
        underlay::build_leak(node, &[RouteSource::Kernel], desired);
        let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
        let link_local = [underlay::want_link_local(node, desired)];
        // The routers' ports arrive before the provider networks' do, and no subnet can be judged without those.
        if let (Ovn::Southbound(view), Some(wanted)) = (&node.snapshot.ovn, &desired.conditions)
            && !view.conditions.covers(wanted)
        {
            return Layout::default();
        }
        let Demand { claims, provider_ranges } = demand;
        let segments = claims.segments().map(|(segment, _)| segment);
        let mut protected = desired.protected.clone().with(segments, Purpose::ProviderSubnet);
        protected.provider_subnets = provider_ranges.of(node, node.snapshot.ovn.provider_switches());
        let (policy, mut winners) = (node.policy(protected), BTreeMap::new());
        let mut wins = |subnet: &&RoutedSubnet| {
            let decide = || policy.decide_routed(claims.routed_to(subnet.prefix), &mut Selection::default());
            winners.entry(subnet.prefix).or_insert_with(decide).contains(subnet)
        };
        for (segment, mut subnets) in claims.segments() {
            let Some(RoutedSubnet { origin, .. }) = subnets.find(&mut wins) else { continue };
            let verdict = policy.verdict(origin);
            if verdict == Outcome::Announced {
                desired.objects.add(
                    Route::new(table, segment, nic, None),
                    &Subject::Prefix(segment),
                    &link_local,
                );
            }
            let gateway = Origin::of_port(Role::ProviderSubnet, &origin.gateway.clone().unwrap_or_default());
            note(segment, gateway, verdict, None, desired);
        }
        Layout::of_underlay(Space { policy, wiring: Box::new(Self), has_interfaces: false })
    }

    fn flow_bridges(&self, _node: &Node) -> BTreeSet<IfName> {
        BTreeSet::new()
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(StretchedRules(UnderlayRules::for_node(node, desired)))
    }
}
