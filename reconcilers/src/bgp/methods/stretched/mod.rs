//! `ovn_stretched_l2_bgp_driver`: every routed tenant subnet of the cloud, with its router's gateway address as
//! the next hop. It only announces: the peers are on the provider network, and reach the routers themselves.

mod method;
mod order;
mod owner;

pub(super) use method::Stretched;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::underlay;
use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::node::Node;
use crate::bgp::select::exposure::{Origin, Role, Selection, is_routable};
use crate::bgp::select::gateway::without_link_local;
use crate::bgp::select::protected::Purpose;
use crate::bgp::select::reason::{Exclusion, Outcome, Reason, Wait};
use crate::bgp::select::{conflict, sb};
use crate::db::{Clause, Conditions};
use crate::net::Family;
use crate::plan::Subject;
use crate::snapshot::sb::{Binding, RouterLink};
use crate::snapshot::{Ovn, Scopes, Southbound};
use crate::state::{Address, Key, Route, RouteSource};

/// A tenant subnet behind one gateway address.
pub(crate) struct Pair {
    subnet: IpNet,
    /// With the length of the provider subnet.
    gateway: IpNet,
    origin: Origin,
}

/// Where a gateway is bound plays no part, so a failover changes nothing in BGP.
pub(crate) fn read(
    db: &Southbound,
    chassis: &Arc<str>,
    scopes: &[String],
) -> ((Selection, Vec<Pair>), Conditions) {
    let (mut found, mut pairs) = (Selection::default(), Vec::new());
    let providers: BTreeSet<_> = db.localnets().map(|port| port.datapath).collect();
    for (_, RouterLink { inner: port, outer: outside }) in db.gateways() {
        found.report("port", &port.name, &port.details.problems);
        let gateways = without_link_local(&port.details.addresses);
        for RouterLink { inner: interface, outer: peer } in sb::interfaces(db, port.datapath) {
            found.report("port", &interface.name, &interface.details.problems);
            let cidrs = without_link_local(&interface.details.addresses);
            if cidrs.iter().any(|cidr| gateways.contains(cidr)) {
                continue;
            }
            for subnet in cidrs.iter().map(IpNet::trunc) {
                let origin = Origin {
                    role: Role::TenantSubnet,
                    name: peer.name.clone(),
                    gateway: Some(outside.name.clone()),
                };
                match next_hop(subnet, &peer.details.scopes, outside, &gateways, scopes) {
                    // The peers cannot reach a gateway that is on another router's tenant network.
                    Ok(_) if !providers.contains(&outside.datapath) => {
                        found.left_out.push((subnet, origin, Exclusion::GatewayNotOnProvider))
                    }
                    Ok(gateway) => pairs.push(Pair { subnet, gateway, origin }),
                    Err(exclusion) => found.left_out.push((subnet, origin, exclusion)),
                }
            }
        }
    }
    let bindings = ["chassisredirect", "localnet"].map(|kind| Clause::equals("type", kind));
    ((found, pairs), sb::conditions(chassis, bindings.into_iter().chain(sb::router_ports()).collect(), false))
}

fn next_hop(
    subnet: IpNet,
    own: &Scopes,
    outside: &Binding,
    gateways: &[IpNet],
    listed: &[String],
) -> Result<IpNet, Exclusion> {
    let family = Family::of(subnet.addr());
    let scope = own.of(family);
    if !is_routable(subnet) {
        return Err(Exclusion::Unroutable);
    }
    if !listed.is_empty() {
        if !scope.is_some_and(|scope| listed.iter().any(|listed| **listed == **scope)) {
            return Err(Exclusion::OutsideAddressScopes(scope.cloned()));
        }
        if scope != outside.details.scopes.of(family) {
            return Err(Exclusion::OtherScopeThanGateway);
        }
    }
    let usable = gateways
        .iter()
        .filter(|gateway| Family::of(gateway.addr()) == family && is_routable(gateway.trunc()));
    usable.min().copied().ok_or(Exclusion::NoGatewayAddress)
}

pub(crate) fn build(node: &Node, mut pairs: Vec<Pair>, found: &mut Selection, desired: &mut Desired) {
    underlay::build_leak(node, &[RouteSource::Kernel], desired);
    let (nic, table) = (desired.territory.nic, desired.territory.vrf_table);
    let link_local = desired.objects.add(
        Address { device: nic, address: NIC_LINK_LOCAL },
        &Subject::Node,
        &[Key::Link(nic)],
    );
    // The routers' ports arrive before the provider networks' do, and no subnet can be judged without those.
    if matches!((&node.snapshot.ovn, &desired.conditions), (Ovn::Southbound(view), Some(wanted)) if !view.conditions.covers(wanted))
    {
        return;
    }
    let segments = pairs.iter().map(|pair| pair.gateway.trunc());
    let protected = (desired.protected.clone().with(segments, Purpose::ProviderSubnet))
        .with_provider_subnets(desired.protected.read_provider_subnets(&node.snapshot.ovn, |_| true).into());
    let status = if node.snapshot.expired { Outcome::Waiting(Wait::Expired) } else { Outcome::Announced };
    let mut hops = BTreeMap::<IpNet, IpAddr>::new();
    pairs.sort_by(|a, b| (a.gateway.addr(), &a.origin).cmp(&(b.gateway.addr(), &b.origin)));
    for Pair { subnet, gateway, origin } in pairs {
        if let Some(exclusion) = protected.refuses_subnet(subnet, Some(&origin.name)) {
            conflict::refuse(found, subnet, origin, exclusion);
            continue;
        }
        let (via, segment) = (gateway.addr(), gateway.trunc());
        let winner = *hops.entry(subnet).or_insert(via);
        if winner != via {
            // A router with several gateways is reached through any of them.
            if desired.addresses.get(&subnet).is_some_and(|first| first.origin.name == origin.name) {
                continue;
            }
            found.problems.insert(format!(
                "{subnet} is claimed twice: its next hop is {winner}, not {via} of {origin}"
            ));
            continue;
        }
        if status == Outcome::Announced {
            // The kernel refuses a next hop that the same table has no route to.
            let on_link = desired.objects.add(
                Route::new(table, segment, nic, None),
                &Subject::Prefix(segment),
                std::slice::from_ref(&link_local),
            );
            desired.objects.add(
                Route::new(table, subnet, nic, Some(via)),
                &Subject::Prefix(subnet),
                &[on_link],
            );
        }
        let gateway = Origin {
            role: Role::ProviderSubnet,
            name: origin.gateway.clone().unwrap_or_default(),
            gateway: None,
        };
        for (prefix, origin) in [(segment, gateway), (subnet, origin)] {
            desired.may_wait.extend(node.snapshot.expired.then_some(prefix));
            desired.addresses.entry(prefix).or_insert(Reason {
                origin,
                provider: None,
                status: status.clone(),
            });
        }
    }
}
