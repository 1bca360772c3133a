//! `ovn_stretched_l2_bgp_driver`: every routed tenant subnet of the cloud, with its router's gateway address as
//! the next hop. It only announces: the peers are on the provider network, and reach the routers themselves.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::slice::from_ref;
use std::sync::Arc;

use ipnet::IpNet;

use self::rules::StretchedRules;
use super::import_map;
use super::layout::{Demand, Layout, Space, Wiring};
use super::method::{Method, Rules, RunReader};
use super::underlay::{self, UnderlayRules};
use crate::bgp::classes::classed;
use crate::bgp::desired::{Desired, ManagedDevices};
use crate::bgp::node::Node;
use crate::bgp::profile::{Profile, ReaderKind, TenantExposure};
use crate::bgp::read;
use crate::bgp::select::routed_subnets::RoutedSubnetReader;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Origin, Outcome, Purpose, Reason, Role, RoutedSubnet, Selection};
use crate::net::{Family, IfName};
use crate::plan::Subject;
use crate::rules::Rule;
use crate::settings::Settings;
use crate::snapshot::Ovn;
use crate::state::{Key, Route, RouteSource};

pub(super) struct Stretched;

/// The route to each provider subnet. The kernel refuses a next hop that the same table has no route to.
#[derive(PartialEq)]
struct Segments(BTreeMap<IpNet, Key>);

impl Wiring for Segments {
    fn wire_routed(&self, node: &Node, subnet: &RoutedSubnet, verdict: Outcome, desired: &mut Desired) {
        let RoutedSubnet { prefix, next_hop, ref rule, .. } = *subnet;
        if let Some(on_link) = self.0.get(&next_hop.trunc()).filter(|_| verdict == Outcome::Announced) {
            announce(node, prefix, Some(next_hop.addr()), rule.as_deref(), on_link, desired);
        }
        note(prefix, subnet.origin.clone(), verdict, rule.clone(), desired);
    }
}

/// Adds the route that makes FRR announce a prefix, and returns its key.
fn announce(
    node: &Node,
    to: IpNet,
    via: Option<IpAddr>,
    rule: Option<&Rule>,
    need: &Key,
    desired: &mut Desired,
) -> Key {
    let class = desired.devices.classes.served(rule.and_then(Rule::class), None, to, RouteSource::Kernel);
    let route = classed(Route::new(desired.devices.vrf_table, to, node.settings.nic, via), class);
    let line = class.map(|_| import_map::line_key(Family::of(to.addr())));
    desired.objects.add(route, &Subject::Prefix(to), &Vec::from_iter([need.clone()].into_iter().chain(line)))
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
        let link_local = underlay::want_link_local(nic, desired);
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
        let mut routes = BTreeMap::new();
        for (segment, mut subnets) in claims.segments() {
            let Some(RoutedSubnet { origin, segment: ruled, .. }) = subnets.find(&mut wins) else { continue };
            let (verdict, rule) = match (policy.verdict(origin), ruled) {
                (Outcome::Announced, Ok(rule)) => {
                    routes.insert(
                        segment,
                        announce(node, segment, None, rule.as_deref(), &link_local, desired),
                    );
                    (Outcome::Announced, rule.as_ref())
                }
                (Outcome::Announced, Err(cause)) => {
                    let (route, needs) = (Route::unannounced(table, segment, nic), from_ref(&link_local));
                    routes.insert(segment, desired.objects.add(route, &Subject::Prefix(segment), needs));
                    (Outcome::LeftOut(cause.clone()), cause.rule())
                }
                (verdict, _) => (verdict, None),
            };
            let gateway = Origin::of_port(Role::ProviderSubnet, &origin.gateway.clone().unwrap_or_default());
            note(segment, gateway, verdict, rule.cloned(), desired);
        }
        Layout::of_underlay(Space { policy, wiring: Box::new(Segments(routes)), has_interfaces: false })
    }

    fn flow_bridges(&self, _node: &Node) -> BTreeSet<IfName> {
        BTreeSet::new()
    }

    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a> {
        Box::new(StretchedRules(UnderlayRules::for_node(node, desired)))
    }

    fn survey_remains(&self, node: &Node, devices: &mut ManagedDevices) {
        devices.vrf_table = node.vrf_table();
    }
}
