//! Builds the objects of `vrf`, `l2vni` and `dynamic`, which give provider networks a VNI.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::claims::Network;
use super::fabric::{Fabric, endpoint};
use super::served::HostIndex;
use super::services::{self, Service, Services};
use super::{Evpn, bridged, routed};
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::methods::attributes::Entries;
use crate::bgp::methods::layout::{Demand, Layout, Space, Wiring};
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::select::{Exclusion, Protected, Provider, Purpose, Selection, Wait};
use crate::snapshot::{Northbound, Ovn};
use crate::state::{Sysctl, SysctlKey};
use crate::vpn::{Layer, Vni};

pub(super) fn lay_out(
    method: Evpn,
    node: &Node,
    found: &mut Selection,
    mut demand: Demand,
    desired: &mut Desired,
) -> Layout {
    let Ovn::Northbound(view) = &node.snapshot.ovn else { return Layout::default() };
    let db = &view.rows;
    let services = choose_services(method, node, db, found, &demand, desired);
    let mut layout = Layout::default();
    layout.networks.extend(services.iter().filter_map(|(localnet, it)| Some((*localnet, placement(it)?))));
    for mapping in node.mappings {
        desired.headings.insert(bridge_subject(mapping.bridge), "named in ovn-bridge-mappings".to_owned());
    }
    let declined = keep_underlay_away(method, node, &services, found, desired);
    if method == Evpn::Dynamic {
        let ingresses = Box::new(underlay::build_base(node, &found.providers, Some(&declined), desired));
        let networks = demand.claims.networks().filter(|(localnet, _)| !declined.contains(localnet));
        let is_underlay = |switch: &Uuid| db.switch(*switch).is_some_and(|it| it.annotation.is_none());
        let switches = || node.snapshot.ovn.provider_switches().into_iter().filter(is_underlay).collect();
        layout
            .spaces
            .insert(None, demand.space(node, networks, desired.protected.clone(), switches, ingresses));
    } else {
        underlay::find_leftovers(node, found, desired);
    }

    // The route map does not come and go with the VNIs that use it.
    if node.profile.announces_prefixes {
        Entries::by_metric(node.settings.asn).want(node, desired);
    }
    // A routed VNI is built only with the networks that have addresses here.
    let (mut routed, mut bridged) = (BTreeMap::<Vni, Vec<_>>::new(), Vec::new());
    for (&localnet, service) in &services {
        let Service::Vni(network @ Network { provider, annotation, .. }) = service else { continue };
        match annotation.layer {
            Layer::Routed if demand.claims.is_used((localnet, None)) => {
                routed.entry(annotation.vni).or_default().push((network, db.subnets_of(network.switch)));
            }
            Layer::Bridged if node.patch_port(provider.bridge, &provider.localnet).is_ok() => {
                bridged.push(network)
            }
            _ => {}
        }
    }
    let is_idle = routed.is_empty() && bridged.is_empty();
    let endpoint = if is_idle { None } else { endpoint(node, &mut desired.notices) };
    let mut switches = None;
    for (vni, networks) in routed {
        for (Network { switch, .. }, subnets) in &networks {
            let problems = subnets.iter().flat_map(|subnet| &subnet.problems);
            found.warn_of_invalid("DHCP options of", &switch.name, problems);
        }
        let wiring: Box<dyn Wiring> = match endpoint {
            Some(ip) => Box::new(routed::want(&mut Fabric::new(node, ip, vni, desired), &networks)),
            None => Box::new(Wait::Endpoint),
        };
        let subnets = networks.iter().flat_map(|(_, subnets)| subnets).filter_map(|subnet| subnet.cidr);
        let protected = Protected::configured(node.settings).with(subnets, Purpose::ProviderSubnet);
        let switches = || {
            let by_vni = switches.get_or_insert_with(|| switches_by_vni(node, db, found, &services));
            by_vni.remove(&vni).unwrap_or_default()
        };
        let networks = networks.iter().map(|(network, _)| (network.provider.localnet_uuid, None));
        let space = demand.space(node, networks, protected, switches, wiring);
        layout.spaces.insert(Some(vni), Space { has_interfaces: true, ..space });
    }
    if let Some(ip) = endpoint {
        for network in bridged {
            bridged::want(&mut Fabric::new(node, ip, network.annotation.vni, desired), network);
        }
    }
    layout
}

/// Decides how each network is served. None is bridged if that could make a loop.
fn choose_services<'a>(
    method: Evpn,
    node: &Node,
    db: &'a Northbound,
    found: &Selection,
    demand: &Demand,
    desired: &mut Desired,
) -> Services<'a> {
    let host = &HostIndex::new(node.host);
    let mut services =
        services::decide(method, node, host, db, &found.providers, demand.claims, &mut desired.refusals);
    for service in services.values_mut() {
        if let Service::Vni(network) = service
            && network.annotation.layer == Layer::Bridged
            && let Some(why) = bridged::obstacle(&network.provider, host)
        {
            let name = &network.switch.name;
            let notice = format!("{name} is not bridged: {why}; remove that port or its VLAN");
            desired.notices.push(notice.into());
            *service = Service::NotServed(why.into());
        }
    }
    services
}

/// Returns what becomes of a network's addresses, unless they are in the underlay.
fn placement(service: &Service) -> Option<Result<Arc<Provider>, Exclusion>> {
    Some(match service {
        Service::Underlay => return None,
        Service::NotServed(why) => Err(Exclusion::NetworkNotServed(why.clone())),
        Service::Vni(Network { provider, annotation, .. }) => match annotation.layer {
            Layer::Routed => Ok(provider.clone()),
            Layer::Bridged => Err(Exclusion::Bridged(annotation.vni)),
        },
    })
}

/// Returns the provider switches of each routed VNI, mapped on this node or not.
fn switches_by_vni(
    node: &Node,
    db: &Northbound,
    found: &Selection,
    services: &Services,
) -> BTreeMap<Vni, BTreeSet<Uuid>> {
    let mut by_vni = BTreeMap::<_, BTreeSet<_>>::new();
    for switch in node.snapshot.ovn.provider_switches() {
        let annotation = match found.providers.of(switch).map(|it| services.get(&it.localnet_uuid)) {
            Some(Some(Service::Vni(network))) => Some(&network.annotation),
            // A newcomer that is refused must not cost the VNI the tenant subnets that it overlaps.
            Some(_) => None,
            None => db.switch(switch).and_then(|switch| switch.annotation.as_deref()?.as_ref().ok()),
        };
        if let Some(annotation) = annotation.filter(|it| it.layer == Layer::Routed) {
            by_vni.entry(annotation.vni).or_default().insert(switch);
        }
    }
    by_vni
}

/// Keeps the underlay away from the networks that it does not serve, and returns their localnet ports.
fn keep_underlay_away(
    method: Evpn,
    node: &Node,
    services: &Services,
    found: &Selection,
    desired: &mut Desired,
) -> BTreeSet<Uuid> {
    let mut declined = BTreeSet::new();
    for provider in &found.providers.all {
        let service = services.get(&provider.localnet_uuid);
        if matches!(service, Some(Service::Underlay)) {
            continue;
        }
        declined.insert(provider.localnet_uuid);
        // The bridge's own device is on the flat network, and would draw its traffic into the default VRF.
        let is_ours = method == Evpn::Dynamic || matches!(service, Some(Service::Vni(_)));
        if provider.tag.is_none() && is_ours && node.host.link(provider.bridge).is_some() {
            let proxy = Sysctl { key: SysctlKey::ProxyArp(provider.bridge), value: 0 };
            desired.objects.add(proxy, &bridge_subject(provider.bridge), &[]);
        }
    }
    declined
}
