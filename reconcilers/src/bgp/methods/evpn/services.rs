//! Decides how each provider network is served, from its switch's annotations.
//!
//! An annotation that cannot be followed changes nothing: a network that the node serves goes on as it is, and one
//! that it does not serve is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::claims::{Claim, VniRequest, VniRequests, is_unused};
use super::fabric::Fabric;
use super::served::{self, Served};
use super::{Evpn, bridged};
use crate::bgp::node::Node;
use crate::bgp::notice::Refusal;
use crate::bgp::select::{Provider, Selection};
use crate::snapshot::Northbound;
use crate::snapshot::nb::Switch;
use crate::vpn::{Annotation, Layer, Vni};

/// A provider network that is on a VNI.
#[derive(Clone)]
pub(super) struct Network<'a> {
    /// The provider network, with its `vni` set.
    pub provider: Arc<Provider>,
    pub switch: &'a Switch,
    pub annotation: Annotation,
    /// The note to keep on its port while `annotation` is not the switch's own.
    pub record: Option<String>,
}

pub(super) enum Service<'a> {
    Underlay,
    Vni(Network<'a>),
    /// The network is not served, for this reason.
    NotServed(Arc<str>),
}

/// Returns how each network is served, by localnet port. What is wrong with an annotation is added to `refusals`.
pub(super) fn decide<'a>(
    method: Evpn,
    node: &Node,
    db: &'a Northbound,
    found: &Selection,
    refusals: &mut Vec<Refusal>,
) -> BTreeMap<Uuid, Service<'a>> {
    let providers = &found.providers;
    let has_underlay = method == Evpn::Dynamic && node.settings.evpn.expose_unannotated;
    let mut switches: Vec<_> =
        providers.all.iter().filter_map(|provider| Some((db.switch(provider.switch)?, provider))).collect();
    switches.sort_by_key(|(switch, provider)| (&switch.name, *provider));
    let mut requests = VniRequests::default();
    let exposed: BTreeSet<_> =
        found.candidates.iter().map(|candidate| candidate.provider.localnet_uuid).collect();
    let (mut services, mut claims) = (BTreeMap::new(), Vec::new());
    for (switch, provider) in switches {
        let annotation = switch.annotation.as_deref().map(Result::as_ref);
        if let Some(Ok(annotation)) = annotation {
            requests.add(VniRequest { switch, tag: provider.tag, annotation: annotation.clone() });
        }
        let service = match annotation {
            None if has_underlay => Service::Underlay,
            None => Service::NotServed("its switch has no neutron_bgpvpn annotations".into()),
            Some(_) if providers.of(switch.uuid) != Some(provider) => {
                Service::NotServed("its switch is served through another localnet port".into())
            }
            Some(asked) => match asked.ok().and_then(|asked| unserved_type(method, asked.layer)) {
                Some(why) => Service::NotServed(why.into()),
                None => {
                    let asked = asked.map_err(String::clone).and_then(|asked| {
                        table_obstacle(method, node, asked.layer, asked.vni).map_or(Ok(asked), Err)
                    });
                    let served = served::on_vni(node.host, provider)
                        .filter(|served| can_stay_served(method, node, provider, served, &exposed));
                    claims.push(Claim { provider: provider.clone(), switch, asked, served });
                    continue;
                }
            },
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
    while let Some((at, why)) = claims
        .iter()
        .enumerate()
        .find_map(|(at, claim)| Some((at, claim.obstacle_to_change(&claims, &requests)?)))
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
    let mut admitted = BTreeMap::<Vni, Vec<VniRequest>>::new();
    for claim in &mut claims {
        let member = claim.admit(node, db, &requests, &admitted);
        let service = match (&member, &claim.served, &claim.asked) {
            (Some(member), ..) => Service::Vni(network(node, claim, member.annotation.clone())),
            (None, None | Some(Served::Vni { .. }), Err(why)) => Service::NotServed(why.as_str().into()),
            (None, ..) => Service::Underlay,
        };
        if let Err(why) = &claim.asked {
            let (owner, is_served) =
                (claim.switch.name.to_string(), !matches!(service, Service::NotServed(_)));
            refusals.push(Refusal { owner, is_served, cause: why.to_string() });
        }
        if let Some(member) = member {
            admitted.entry(member.annotation.vni).or_default().push(member);
        }
        services.insert(claim.provider.localnet_uuid, service);
    }
    services
}

fn network<'a>(node: &Node, claim: &Claim<'a>, annotation: Annotation) -> Network<'a> {
    let provider = Arc::new(Provider { vni: Some(annotation.vni), ..Provider::clone(&claim.provider) });
    // Once the host is read, a network that has lost its policy is admitted only with that of its VRF.
    let is_settled = claim.knows_policy() || !served::is_unread(node.host);
    let record = (claim.asked.is_err() && is_settled).then(|| served::annotation_record(&annotation));
    Network { provider, switch: claim.switch, annotation, record }
}

/// Says why this method does not serve networks of a type, if it does not.
fn unserved_type(method: Evpn, layer: Layer) -> Option<&'static str> {
    match (layer, method) {
        (Layer::Bridged, Evpn::Vrf) => Some("it is of type l2, and exposing_method is vrf"),
        (Layer::Routed, Evpn::L2vni) => Some("it is of type l3, and exposing_method is l2vni"),
        _ => None,
    }
}

fn table_obstacle(method: Evpn, node: &Node, layer: Layer, vni: Vni) -> Option<String> {
    let table = u32::from(vni);
    if layer == Layer::Bridged {
        None
    } else if method == Evpn::Dynamic && (table <= 252 || table == node.settings.vrf_table) {
        Some(format!("VNI {vni} needs routing table {table}, which is kept for the underlay"))
    } else {
        Fabric::table_obstacle(node.host, vni)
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
    is_needed && unserved_type(method, layer).is_none() && table_obstacle(method, node, layer, vni).is_none()
}
