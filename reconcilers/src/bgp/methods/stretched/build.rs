//! Builds a route on `bgp_nic` for each tenant subnet, and one for the provider subnet of its next hop.

use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::select::{
    Origin, Outcome, Purpose, Reason, Role, RoutedSubnet, Selection, Verdict, provider_subnets,
};
use crate::plan::Subject;
use crate::snapshot::Ovn;
use crate::state::{Address, Key, Route, RouteSource};

pub(super) fn build(node: &Node, subnets: Vec<RoutedSubnet>, found: &mut Selection, desired: &mut Desired) {
    underlay::build_leak(node, &[RouteSource::Kernel], desired);
    let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
    let link_local = Address { device: nic, address: NIC_LINK_LOCAL };
    let link_local = [desired.objects.add(link_local, &Subject::Node, &[Key::Link(nic)])];
    // The routers' ports arrive before the provider networks' do, and no subnet can be judged without those.
    if matches!((&node.snapshot.ovn, &desired.conditions), (Ovn::Southbound(view), Some(wanted)) if !view.conditions.covers(wanted))
    {
        return;
    }
    let segments = subnets.iter().map(|subnet| subnet.next_hop.trunc());
    let mut protected = desired.protected.clone().with(segments, Purpose::ProviderSubnet);
    protected.provider_subnets =
        provider_subnets(&node.snapshot.ovn, &node.settings.tenants, |_| true).into();
    for (routed, verdict) in node.policy(protected).decide_routed(subnets, found) {
        let (subnet, via, segment) = (routed.prefix, routed.next_hop.addr(), routed.next_hop.trunc());
        if verdict == Verdict::Announce {
            // The kernel refuses a next hop that the same table has no route to.
            let (on_link, route) =
                (Route::new(table, segment, nic, None), Route::new(table, subnet, nic, Some(via)));
            let on_link = desired.objects.add(on_link, &Subject::Prefix(segment), &link_local);
            desired.objects.add(route, &Subject::Prefix(subnet), &[on_link]);
        }
        let gateway =
            Origin::of_port(Role::ProviderSubnet, &routed.origin.gateway.clone().unwrap_or_default());
        for (prefix, origin) in [(segment, gateway), (subnet, routed.origin)] {
            let status = verdict.outcome();
            desired.may_wait.extend(matches!(status, Outcome::Waiting(_)).then_some(prefix));
            desired.addresses.entry(prefix).or_insert(Reason { origin, provider: None, status });
        }
    }
}
