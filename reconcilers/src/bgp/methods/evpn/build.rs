//! Builds the objects of `vrf`, `l2vni` and `dynamic`, which give provider networks a VNI.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::fabric::Fabric;
use super::services::{self, Network, Service};
use super::{Evpn, bridged, routed};
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::{Candidate, Exclusion, Protected, Purpose, Selection, Wait};
use crate::settings::TenantAdvertisement;
use crate::snapshot::Northbound;
use crate::state::{Sysctl, SysctlKey};
use crate::vpn::{Layer, Vni};

pub(super) fn build(
    method: Evpn,
    node: &Node,
    db: &Northbound,
    found: &mut Selection,
    desired: &mut Desired,
) {
    let Node { snapshot, settings, host, .. } = *node;
    let mut services = services::decide(method, node, db, found, &mut desired.refusals);
    for service in services.values_mut() {
        if let Service::Vni(network) = service
            && network.annotation.layer == Layer::Bridged
            && let Some(why) = bridged::obstacle(&network.provider, host)
        {
            desired.notices.push(Notice::Input(format!(
                "{} is not bridged: {why}; remove that port or its VLAN",
                network.switch.name
            )));
            *service = Service::NotServed(why.into());
        }
    }
    let mut by_vni = split_by_vni(&services, found);
    serve_underlay(method == Evpn::Dynamic, node, db, &services, found, desired);

    let networks = services
        .values()
        .filter_map(|service| if let Service::Vni(network) = service { Some(network) } else { None });
    let (routed, mut bridged): (Vec<_>, Vec<_>) =
        networks.partition(|network| network.annotation.layer == Layer::Routed);
    bridged.retain(|network| {
        snapshot.ovs.rows.patch_port(network.provider.bridge, &network.provider.localnet).is_some()
    });
    if by_vni.is_empty() && bridged.is_empty() {
        return;
    }
    let fabric = Fabric::find(node, desired);
    for (&vni, part) in &mut by_vni {
        let used: BTreeSet<_> =
            part.candidates.iter().map(|candidate| candidate.provider.localnet_uuid).collect();
        let active = routed.iter().filter(|network| used.contains(&network.provider.localnet_uuid));
        let networks: Vec<_> = active.map(|network| (*network, db.subnets_of(network.switch))).collect();
        for (Network { switch, .. }, subnets) in &networks {
            found.warn_of_invalid(
                "DHCP options of",
                &switch.name,
                subnets.iter().flat_map(|subnet| &subnet.problems),
            );
        }
        if settings.tenants.advertisement == TenantAdvertisement::Host {
            routed::add_interfaces(db, part);
        }
        let subnets = networks.iter().flat_map(|(_, subnets)| subnets).filter_map(|subnet| subnet.cidr);
        let is_in_vrf = |switch| match found.providers.of(switch) {
            // A newcomer that is refused must not cost the VNI the tenant subnets that it overlaps.
            Some(provider) => routed.iter().any(|network| {
                (network.provider.localnet_uuid, network.annotation.vni) == (provider.localnet_uuid, vni)
            }),
            None => {
                let annotation = db.switch(switch).and_then(|switch| switch.annotation.as_deref());
                matches!(annotation, Some(Ok(annotation)) if (annotation.layer, annotation.vni) == (Layer::Routed, vni))
            }
        };
        let protected = Protected::configured(settings).with(subnets, Purpose::ProviderSubnet);
        let announcements = &node.decide(part, protected, is_in_vrf);
        match &fabric {
            Some(fabric) => routed::NetworkVrf { fabric, vni, networks, announcements }.want(desired),
            None => announcements.iter().for_each(|it| desired.note(it, Some(Wait::Endpoint))),
        }
        found.absorb_remarks(part);
    }
    if let Some(fabric) = &fabric {
        bridged.iter().for_each(|network| bridged::want(fabric, network, desired));
    }
}

/// Takes the candidates of routed VNIs out of `found`, and leaves it those of the underlay.
fn split_by_vni(services: &BTreeMap<Uuid, Service>, found: &mut Selection) -> BTreeMap<Vni, Selection> {
    found.decline(|candidate| match services.get(&candidate.provider.localnet_uuid)? {
        Service::Vni(Network { annotation, .. }) if annotation.layer == Layer::Bridged => {
            Some(Exclusion::Bridged(annotation.vni))
        }
        Service::NotServed(why) => Some(Exclusion::NetworkNotServed(why.clone())),
        Service::Vni(_) | Service::Underlay => None,
    });
    let mut by_vni = BTreeMap::<Vni, Selection>::new();
    for candidate in std::mem::take(&mut found.candidates) {
        match services.get(&candidate.provider.localnet_uuid) {
            Some(Service::Underlay) => found.candidates.push(candidate),
            Some(Service::Vni(Network { provider, annotation, .. })) => {
                let candidate = Candidate { provider: provider.clone(), ..candidate };
                by_vni.entry(annotation.vni).or_default().candidates.push(candidate);
            }
            Some(Service::NotServed(_)) | None => {}
        }
    }
    by_vni
}

/// Serves the networks that `dynamic` leaves in the underlay, and keeps the underlay away from the others.
fn serve_underlay(
    is_dynamic: bool,
    node: &Node,
    db: &Northbound,
    services: &BTreeMap<Uuid, Service>,
    found: &mut Selection,
    desired: &mut Desired,
) {
    for mapping in node.mappings {
        desired.headings.insert(bridge_subject(mapping.bridge), "named in ovn-bridge-mappings".to_owned());
    }
    let mut declined = BTreeSet::new();
    for provider in &found.providers.all {
        let service = services.get(&provider.localnet_uuid);
        if matches!(service, Some(Service::Underlay)) {
            continue;
        }
        declined.insert(provider.localnet_uuid);
        // The bridge's own device is on the flat network, and would draw its traffic into the default VRF.
        let is_ours = is_dynamic || matches!(service, Some(Service::Vni(_)));
        if provider.tag.is_none() && is_ours && node.host.link(provider.bridge).is_some() {
            let proxy = Sysctl { key: SysctlKey::ProxyArp(provider.bridge), value: 0 };
            desired.objects.add(proxy, &bridge_subject(provider.bridge), &[]);
        }
    }
    if is_dynamic {
        let is_underlay = |switch| db.switch(switch).is_some_and(|switch| switch.annotation.is_none());
        let announcements = node.decide(found, desired.protected.clone(), is_underlay);
        let ingresses = underlay::build_base(node, &found.providers, Some(&declined), desired);
        underlay::build_announcements(node, &announcements, &ingresses, desired);
    } else {
        underlay::find_leftovers(node, found, desired);
    }
}
