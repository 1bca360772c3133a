//! The EVPN modes: the methods `vrf`, `l2vni` and `dynamic`, and `ovn_evpn_driver`.
//!
//! `services` says which provider network is on which VNI; `routed`, `bridged` and `routers` want the objects
//! of each use, and `fabric` those that all share.

mod bridged;
mod claims;
mod fabric;
mod method;
mod order;
mod owner;
mod routed;
mod routers;
mod rules;
mod served;
mod services;

pub(super) use method::{NetworkVnis, RouterVrfs};
pub(crate) use routers::build as build_routers;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use self::fabric::{Fabric, Needs};
use self::services::{Network, Service};
use super::underlay;
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::node::Node;
use crate::bgp::select::{Candidate, Exclusion, Path, Protected, Purpose, Selection, Wait};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::IfName;
use crate::plan::Subject;
use crate::settings::{Advertisement, Mode};
use crate::snapshot::Northbound;
use crate::state::{Key, Neighbour, Observed, Route, Sysctl, SysctlKey};
use crate::text::some_of;
use crate::vpn::{Layer, Vni};

pub(crate) fn network_subject(pair: Veth) -> Subject {
    Subject::named("network on", pair.inside)
}

/// For a mode without VNIs, which neither reads nor removes their objects: a warning if the node has some.
pub(crate) fn leftovers(host: &Observed) -> Option<String> {
    let marked = host.links().filter(|link| link.is_marked());
    let vnis: BTreeSet<_> = marked.filter_map(|link| Device::Vxlan.vni_in(link.name)).collect();
    (!vnis.is_empty()).then(|| {
        format!(
            "an EVPN mode has left VNI {}, whose routes FRR may still announce: remove the annotations, \
             and run \"apply\" once in that mode",
            some_of(&vnis)
        )
    })
}

/// How packets get from a VRF into one provider network.
struct Entrance {
    vni: Vni,
    device: IfName,
    needs: Needs,
}

impl Entrance {
    /// Wants a route to `prefix`, and returns its key.
    fn route(&self, prefix: IpNet, path: Path, subject: &Subject, desired: &mut Desired) -> Key {
        let (table, device) = (self.vni.into(), self.device);
        let mut needs = self.needs[usize::from(prefix.addr().is_ipv6())].clone();
        let via = match path {
            Path::Direct { mac, .. } => {
                let neighbour = mac.map(|mac| Neighbour { device, ip: prefix.addr(), mac });
                needs
                    .extend(neighbour.map(|entry| desired.objects.add(entry, subject, &[Key::Link(device)])));
                None
            }
            Path::Subnet { via } | Path::Inside { via, .. } => {
                // The kernel refuses a next hop that the same table has no route to.
                let hop = desired.objects.add(Route::new(table, via.into(), device, None), subject, &needs);
                needs.push(hop);
                Some(via)
            }
        };
        desired.objects.add(Route::new(table, prefix, device, via), subject, &needs)
    }
}

/// The methods `vrf`, `l2vni` and `dynamic`.
pub(crate) fn build(node: &Node, db: &Northbound, found: &mut Selection, desired: &mut Desired) {
    let Node { snapshot, settings, host, .. } = *node;
    let mut services = services::decide(node, db, found, &mut desired.refusals);
    for service in services.values_mut() {
        if let Service::Vni(network) = service
            && network.annotation.layer == Layer::Bridged
            && let Some(why) = bridged::obstacle(&network.provider, host)
        {
            desired.notices.push(
                format!("{} is not bridged: {why}; remove that port or its VLAN", network.switch.name).into(),
            );
            *service = Service::None(why.into());
        }
    }
    let mut by_vni = divide(&services, found);
    serve_underlay(node, db, &services, found, desired);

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
    let fabric = Fabric::find(settings, host, desired);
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
        if settings.tenants.advertisement == Advertisement::Host {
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
            Some(fabric) => {
                routed::Vrf { vni, networks, announcements }.want(fabric, snapshot, settings, desired)
            }
            None => announcements.iter().for_each(|it| desired.note(it, Some(Wait::Endpoint))),
        }
        found.absorb_remarks(part);
    }
    if let Some(fabric) = &fabric {
        bridged.iter().for_each(|network| bridged::want(fabric, network, desired));
    }
}

/// Takes the candidates of routed VNIs out of `found`, and leaves it those of the underlay.
fn divide(services: &BTreeMap<uuid::Uuid, Service>, found: &mut Selection) -> BTreeMap<Vni, Selection> {
    found.decline(|candidate| match services.get(&candidate.provider.localnet_uuid)? {
        Service::Vni(Network { annotation, .. }) if annotation.layer == Layer::Bridged => {
            Some(Exclusion::Bridged(annotation.vni))
        }
        Service::None(why) => Some(Exclusion::NetworkNotServed(why.clone())),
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
            Some(Service::None(_)) | None => {}
        }
    }
    by_vni
}

fn serve_underlay(
    node: &Node,
    db: &Northbound,
    services: &BTreeMap<uuid::Uuid, Service>,
    found: &mut Selection,
    desired: &mut Desired,
) {
    let is_dynamic = node.settings.mode() == Mode::Dynamic;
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
        underlay::build(node, &found.providers, &declined, &announcements, desired);
    } else {
        underlay::retire(node, found, desired);
    }
}
