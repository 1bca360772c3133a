//! Decides how each provider network is served, from its switch's annotations.
//!
//! An annotation that cannot be followed changes nothing: a network that the node serves goes on as it is, and one
//! that it does not serve is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::claims::{Admitted, ByVni, Claim, Network, is_unused};
use super::served::{self, HostIndex, Served};
use super::{Evpn, bridged};
use crate::bgp::node::Node;
use crate::bgp::notice::Refusal;
use crate::bgp::select::{Claims, Provider, Providers};
use crate::snapshot::Northbound;
use crate::vpn::{Layer, Vni};

pub(super) enum Service<'a> {
    Underlay,
    Vni(Network<'a>),
    /// The network is not served, for this reason.
    NotServed(Arc<str>),
}

/// How each network is served, by localnet port.
pub(super) type Services<'a> = BTreeMap<Uuid, Service<'a>>;

/// Decides how each network is served. What is wrong with an annotation is added to `refusals`.
pub(super) fn decide<'a>(
    method: Evpn,
    node: &Node,
    host: &HostIndex,
    db: &'a Northbound,
    providers: &Providers,
    addresses: &Claims,
    refusals: &mut Vec<Refusal>,
) -> Services<'a> {
    let has_underlay = method == Evpn::Dynamic && node.settings.evpn.expose_unannotated;
    let mut switches: Vec<_> =
        providers.all.iter().filter_map(|provider| Some((db.switch(provider.switch)?, provider))).collect();
    switches.sort_by_key(|(switch, provider)| (&switch.name, *provider));
    // This has every valid annotation, whichever method it is for.
    let mut requests = ByVni::default();
    let (mut services, mut claims) = (BTreeMap::new(), Vec::new());
    for (switch, provider) in switches {
        let annotation = switch.annotation.as_deref().map(Result::as_ref);
        if let Some(Ok(annotation)) = annotation {
            requests.add(Network::new(provider, switch, annotation.clone()));
        }
        let service = match annotation {
            None if has_underlay => Service::Underlay,
            None => Service::NotServed("its switch has no neutron_bgpvpn annotations".into()),
            Some(_) if providers.of(switch.uuid) != Some(provider) => {
                Service::NotServed("its switch is served through another localnet port".into())
            }
            Some(Ok(asked)) if !serves(method, asked.layer) => Service::NotServed(match asked.layer {
                Layer::Bridged => "it is of type l2, and exposing_method is vrf".into(),
                Layer::Routed => "it is of type l3, and exposing_method is l2vni".into(),
            }),
            Some(asked) => {
                let asked = asked.map_err(String::clone).and_then(|asked| {
                    table_obstacle(method, node, host, asked.layer, asked.vni).map_or(Ok(asked), Err)
                });
                let served = served::on_vni(host, provider)
                    .filter(|served| can_stay_served(method, node, host, provider, served, addresses));
                claims.push(Claim { provider: provider.clone(), switch, asked, served });
                continue;
            }
        };
        services.insert(provider.localnet_uuid, service);
    }

    for claim in claims.iter_mut().filter(|claim| claim.served.is_none() && has_underlay) {
        let is_doubtful =
            claim.asked.as_ref().map_or(true, |asked| requests.of(claim.switch, asked.vni).next().is_some());
        if is_doubtful && served::is_in_underlay(host, &claim.provider, addresses) {
            claim.served = Some(Served::Underlay);
        }
    }
    refuse_changes(&mut claims, &requests);

    // Those that are served come first. A newcomer that has ports anywhere in the cloud precedes an empty one.
    claims.sort_by_cached_key(|claim| match (&claim.served, &claim.asked) {
        (Some(_), _) => (0, !claim.knows_policy()),
        (None, Ok(asked)) if requests.of(claim.switch, asked.vni).next().is_some() => {
            (1, is_unused(db, claim.switch))
        }
        (None, _) => (1, false),
    });
    let (mut admitted, is_unread) = (Admitted::default(), served::is_unread(node.host));
    for mut claim in claims {
        let service = match (claim.admit(db, &requests, &admitted, is_unread), &claim.served, &claim.asked) {
            (Some(network), ..) => {
                admitted.add(&network);
                let provider =
                    Provider { vni: Some(network.annotation.vni), ..Provider::clone(&claim.provider) };
                // Once the host is read, a network that has lost its policy is admitted only with that of its VRF.
                let needs_record = claim.asked.is_err() && (claim.knows_policy() || !is_unread);
                let record = needs_record.then(|| served::annotation_record(&network.annotation));
                Service::Vni(Network { provider: Arc::new(provider), record, ..network })
            }
            (None, None | Some(Served::Vni { .. }), Err(why)) => Service::NotServed(why.as_str().into()),
            (None, ..) => Service::Underlay,
        };
        if let Err(cause) = claim.asked {
            let is_served = !matches!(service, Service::NotServed(_));
            refusals.push(Refusal { owner: claim.switch.name.to_string(), is_served, cause });
        }
        services.insert(claim.provider.localnet_uuid, service);
    }
    services
}

/// Refuses each change that a network which is served cannot have, always the earliest first.
fn refuse_changes(claims: &mut [Claim], requests: &ByVni) {
    let (mut present, mut allowed) = <(BTreeMap<Vni, Vec<usize>>, BTreeMap<Vni, Vec<usize>>)>::default();
    for (at, claim) in claims.iter().enumerate() {
        claim.served_vni().into_iter().for_each(|(_, vni)| present.entry(vni).or_default().push(at));
    }
    let mut pending =
        BTreeSet::from_iter((0..claims.len()).filter(|&at| claims[at].asks_for_change().is_some()));
    while let Some(at) = pending.pop_first() {
        let Some(vni) = claims[at].asks_for_change() else { continue };
        let others = present.get(&vni).into_iter().flatten().map(|&other| &claims[other]);
        let Some(why) = claims[at].obstacle_to_change(others, requests) else {
            allowed.entry(vni).or_default().push(at);
            continue;
        };
        claims[at].asked = Err(why);
        // The network stays as it is, and so may be in the way of those that ask for its VNI.
        pending.extend(claims[at].served_vni().and_then(|(_, vni)| allowed.remove(&vni)).unwrap_or_default());
    }
}

fn serves(method: Evpn, layer: Layer) -> bool {
    !matches!((method, layer), (Evpn::Vrf, Layer::Bridged) | (Evpn::L2vni, Layer::Routed))
}

fn table_obstacle(method: Evpn, node: &Node, host: &HostIndex, layer: Layer, vni: Vni) -> Option<String> {
    let table = u32::from(vni);
    if layer == Layer::Bridged {
        None
    } else if method == Evpn::Dynamic && (table <= 252 || table == node.settings.vrf_table) {
        Some(format!("VNI {vni} needs routing table {table}, which is kept for the underlay"))
    } else {
        served::table_obstacle(host, vni)
    }
}

/// Tells whether the node would keep the network's devices if the network asked for what it has.
fn can_stay_served(
    method: Evpn,
    node: &Node,
    host: &HostIndex,
    provider: &Provider,
    served: &Served,
    addresses: &Claims,
) -> bool {
    let Served::Vni { layer, vni, .. } = *served else { return true };
    let ovs = &node.snapshot.ovs.rows;
    let is_needed = match layer {
        Layer::Routed => addresses.is_used((provider.localnet_uuid, None)),
        Layer::Bridged => {
            ovs.patch_port(provider.bridge, &provider.localnet).is_some()
                && bridged::obstacle(provider, host).is_none()
        }
    };
    is_needed && serves(method, layer) && table_obstacle(method, node, host, layer, vni).is_none()
}
