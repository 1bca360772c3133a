//! Decides how each provider network is served, from its switch's annotations.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::fabric::Fabric;
use crate::bgp::exposure::{Provider, Providers};
use crate::settings::{Mode, Settings};
use crate::snapshot::Northbound;
use crate::snapshot::nb::Switch;
use crate::state::Observed;
use crate::vpn::{Annotation, Layer};

/// A provider network that is on a VNI.
#[derive(Clone)]
pub(super) struct Network<'a> {
    /// With its VNI.
    pub provider: Arc<Provider>,
    pub switch: &'a Switch,
    pub annotation: &'a Annotation,
}

pub(super) enum Service<'a> {
    Underlay,
    Vni(Network<'a>),
    /// Holds why not.
    None(Arc<str>),
}

/// By localnet port. What is wrong with an annotation is added to `notices`.
pub(super) fn decide<'a>(
    db: &'a Northbound,
    providers: &Providers,
    settings: &Settings,
    host: &Observed,
    notices: &mut Vec<String>,
) -> BTreeMap<Uuid, Service<'a>> {
    let mut switches: Vec<_> =
        providers.all.iter().filter_map(|provider| Some((db.switch(provider.switch)?, provider))).collect();
    switches.sort_by_key(|(switch, provider)| (&switch.name, *provider));
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (switch, _) in &switches {
        if let Some(Ok(annotation)) = switch.annotation.as_deref() {
            claims.entry(annotation.vni).or_default().push(*switch);
        }
    }

    let mode = settings.mode();
    let (mut services, mut routed) = (BTreeMap::new(), BTreeMap::<_, Vec<Network>>::new());
    for (switch, provider) in switches {
        let mut refuse = |why: &str| {
            notices.push(format!("{} is not exposed: {why}; correct its external_ids", switch.name));
            Service::None(why.into())
        };
        let service = match switch.annotation.as_deref() {
            None if mode == Mode::Dynamic && settings.evpn.expose_unannotated => Service::Underlay,
            None => Service::None("its switch has no neutron_bgpvpn annotations".into()),
            Some(_) if providers.of(switch.uuid) != Some(provider) => {
                Service::None("its switch is served through another localnet port".into())
            }
            Some(Err(why)) => refuse(why),
            Some(Ok(annotation)) => {
                let Annotation { layer, vni, .. } = *annotation;
                let provider = Arc::new(Provider { vni: Some(vni), ..Provider::clone(provider) });
                let network = Network { provider, switch, annotation };
                let mut rivals =
                    claims.get(&vni).into_iter().flatten().filter(|other| other.uuid != switch.uuid);
                match (layer, mode) {
                    (Layer::Bridged, Mode::Vrf) => {
                        Service::None("it is of type l2, and exposing_method is vrf".into())
                    }
                    (Layer::Routed, Mode::L2vni) => {
                        Service::None("it is of type l3, and exposing_method is l2vni".into())
                    }
                    (Layer::Bridged, _) => match rivals.next() {
                        Some(other) => refuse(&format!("{} has VNI {vni} too", other.name)),
                        None => Service::Vni(network),
                    },
                    (Layer::Routed, _) => {
                        let earlier = routed.entry(vni).or_default();
                        match obstacle(&network, earlier, settings, host) {
                            Some(why) => refuse(&why),
                            None => {
                                earlier.push(network.clone());
                                Service::Vni(network)
                            }
                        }
                    }
                }
            }
        };
        services.insert(provider.localnet_uuid, service);
    }
    services
}

/// Why a routed network cannot join the `earlier` ones of its VNI.
fn obstacle(network: &Network, earlier: &[Network], settings: &Settings, host: &Observed) -> Option<String> {
    let Annotation { vni, policy, .. } = network.annotation;
    let table = u32::from(*vni);
    if settings.mode() == Mode::Dynamic && (table <= 252 || table == settings.vrf_table) {
        return Some(format!("VNI {vni} needs routing table {table}, which is kept for the underlay"));
    }
    let clash = |other: &Network| {
        let name = &other.switch.name;
        if other.provider.tag == network.provider.tag {
            Some(format!("{name} has VNI {vni} too, and the same VLAN tag"))
        } else {
            (other.annotation.policy != *policy)
                .then(|| format!("{name} has VNI {vni} too, with other targets or another distinguisher"))
        }
    };
    Fabric::table_obstacle(host, *vni).or_else(|| earlier.iter().find_map(clash))
}
