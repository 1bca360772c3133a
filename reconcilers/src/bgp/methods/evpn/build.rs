//! Builds the objects of `vrf`, `l2vni` and `dynamic`, which give provider networks a VNI.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::claims::Network;
use super::fabric::{Fabric, endpoint};
use super::services::{self, Service, Services};
use super::{Evpn, bridged, routed};
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::read;
use crate::bgp::select::{Candidate, Exclusion, Protected, Purpose, Selection, Wait};
use crate::settings::TenantAdvertisement;
use crate::snapshot::Ovn;
use crate::state::{Sysctl, SysctlKey};
use crate::vpn::{Layer, Vni};

pub(super) fn build(method: Evpn, node: &Node, desired: &mut Desired) -> Selection {
    let Node { snapshot, settings, host, .. } = *node;
    let mut found = read::ports_and_gateways(node, desired, |reader| reader.read_all()).unwrap_or_default();
    let Ovn::Northbound(view) = &snapshot.ovn else { return found };
    let db = &view.rows;
    let mut services = services::decide(method, node, db, &found, &mut desired.refusals);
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
    let mut by_vni = split_by_vni(&services, &mut found);
    for mapping in node.mappings {
        desired.headings.insert(bridge_subject(mapping.bridge), "named in ovn-bridge-mappings".to_owned());
    }
    let declined = keep_underlay_away(method, node, &services, &found, desired);
    if method == Evpn::Dynamic {
        let is_underlay = |switch| db.switch(switch).is_some_and(|switch| switch.annotation.is_none());
        let announcements = node.decide(&mut found, desired.protected.clone(), is_underlay);
        let ingresses = underlay::build_base(node, &found.providers, Some(&declined), desired);
        underlay::build_announcements(node, &announcements, &ingresses, desired);
    } else {
        underlay::find_leftovers(node, &found, desired);
    }

    let (mut routed, mut bridged) = (Vec::new(), Vec::new());
    for service in services.values() {
        let Service::Vni(network @ Network { provider, annotation, .. }) = service else { continue };
        if annotation.layer == Layer::Routed {
            routed.push(network);
        } else if node.patch_port(provider.bridge, &provider.localnet).is_ok() {
            bridged.push(network);
        }
    }
    let is_idle = by_vni.is_empty() && bridged.is_empty();
    let endpoint = if is_idle { None } else { endpoint(node, &mut desired.notices) };
    for (&vni, part) in &mut by_vni {
        let used: BTreeSet<_> = part.candidates.iter().map(|it| it.provider.localnet_uuid).collect();
        let active = routed.iter().filter(|network| used.contains(&network.provider.localnet_uuid));
        let networks: Vec<_> = active.map(|network| (*network, db.subnets_of(network.switch))).collect();
        for (Network { switch, .. }, subnets) in &networks {
            let problems = subnets.iter().flat_map(|subnet| &subnet.problems);
            found.warn_of_invalid("DHCP options of", &switch.name, problems);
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
        match endpoint {
            Some(ip) => routed::want(&mut Fabric::new(node, ip, vni, desired), &networks, announcements),
            None => announcements.iter().for_each(|it| desired.note(it, Some(Wait::Endpoint))),
        }
        found.absorb_remarks(part);
    }
    if let Some(ip) = endpoint {
        for network in bridged {
            bridged::want(&mut Fabric::new(node, ip, network.annotation.vni, desired), network);
        }
    }
    found
}

/// Takes the candidates of routed VNIs out of `found`, and leaves it those of the underlay.
fn split_by_vni(services: &Services, found: &mut Selection) -> BTreeMap<Vni, Selection> {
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
