//! Decides how each provider network is served, from its switch's annotations.
//!
//! An annotation that cannot be followed changes nothing: a network that the node serves goes on as it is, and one
//! that it does not serve is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::claims::{ByVni, Claim, Network, is_unused};
use super::served::{self, Served};
use super::{Evpn, bridged};
use crate::bgp::node::Node;
use crate::bgp::notice::Refusal;
use crate::bgp::select::{Provider, Selection};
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
    db: &'a Northbound,
    found: &Selection,
    refusals: &mut Vec<Refusal>,
) -> Services<'a> {
    let providers = &found.providers;
    let has_underlay = method == Evpn::Dynamic && node.settings.evpn.expose_unannotated;
    let mut switches: Vec<_> =
        providers.all.iter().filter_map(|provider| Some((db.switch(provider.switch)?, provider))).collect();
    switches.sort_by_key(|(switch, provider)| (&switch.name, *provider));
    // This has every valid annotation, whichever method it is for.
    let mut requests = ByVni::default();
    let exposed: BTreeSet<_> = found.candidates.iter().map(|it| it.provider.localnet_uuid).collect();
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
                    table_obstacle(method, node, asked.layer, asked.vni).map_or(Ok(asked), Err)
                });
                let served = served::on_vni(node.host, provider)
                    .filter(|served| can_stay_served(method, node, provider, served, &exposed));
                claims.push(Claim { provider: provider.clone(), switch, asked, served });
                continue;
            }
        };
        services.insert(provider.localnet_uuid, service);
    }

    for claim in claims.iter_mut().filter(|claim| claim.served.is_none() && has_underlay) {
        let is_doubtful =
            claim.asked.as_ref().map_or(true, |asked| requests.of(claim.switch, asked.vni).next().is_some());
        if is_doubtful && served::is_in_underlay(node.host, &claim.provider, &found.candidates) {
            claim.served = Some(Served::Underlay);
        }
    }
    while let Some((at, why)) =
        claims.iter().enumerate().find_map(|(at, it)| Some((at, it.obstacle_to_change(&claims, &requests)?)))
    {
        claims[at].asked = Err(why);
    }

    // Those that are served come first. A newcomer that has ports anywhere in the cloud precedes an empty one.
    claims.sort_by_cached_key(|claim| match (&claim.served, &claim.asked) {
        (Some(_), _) => (0, !claim.knows_policy()),
        (None, Ok(asked)) if requests.of(claim.switch, asked.vni).next().is_some() => {
            (1, is_unused(db, claim.switch))
        }
        (None, _) => (1, false),
    });
    let (mut admitted, is_unread) = (ByVni::default(), served::is_unread(node.host));
    for mut claim in claims {
        let service = match (claim.admit(db, &requests, &admitted, is_unread), &claim.served, &claim.asked) {
            (Some(network), ..) => {
                admitted.add(network.clone());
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

fn serves(method: Evpn, layer: Layer) -> bool {
    !matches!((method, layer), (Evpn::Vrf, Layer::Bridged) | (Evpn::L2vni, Layer::Routed))
}

fn table_obstacle(method: Evpn, node: &Node, layer: Layer, vni: Vni) -> Option<String> {
    let table = u32::from(vni);
    if layer == Layer::Bridged {
        None
    } else if method == Evpn::Dynamic && (table <= 252 || table == node.settings.vrf_table) {
        Some(format!("VNI {vni} needs routing table {table}, which is kept for the underlay"))
    } else {
        served::table_obstacle(node.host, vni)
    }
}

/// Tells whether the node would keep the network's devices if the network asked for what it has. `exposed` has the
/// localnet ports of the networks with addresses here.
fn can_stay_served(
    method: Evpn,
    node: &Node,
    provider: &Provider,
    served: &Served,
    exposed: &BTreeSet<Uuid>,
) -> bool {
    let Served::Vni { layer, vni, .. } = *served else { return true };
    let ovs = &node.snapshot.ovs.rows;
    let is_needed = match layer {
        Layer::Routed => exposed.contains(&provider.localnet_uuid),
        Layer::Bridged => {
            ovs.patch_port(provider.bridge, &provider.localnet).is_some()
                && bridged::obstacle(provider, node.host).is_none()
        }
    };
    is_needed && serves(method, layer) && table_obstacle(method, node, layer, vni).is_none()
}
