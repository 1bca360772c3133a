//! Finds whether Octavia and OVN have a network in common. Many plans ask, and "no" takes a look at every network, so
//! the answer is remembered and corrected by what has changed since.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use im::OrdSet;
use uuid::Uuid;

use super::{Indexed, Northbound, OctaviaState, Tag};
use crate::db::Index;
use crate::persistent::changed_members;

/// Its copies share one memory, which has no effect on any answer.
#[derive(Clone, Debug, Default)]
pub struct CommonNetworks(Arc<Mutex<Remembered>>);

/// The networks that were common, and the indexes that said so.
#[derive(Debug, Default)]
struct Remembered {
    common: BTreeSet<Uuid>,
    tags: OrdSet<(Tag, Uuid)>,
    switches: Index<Uuid>,
    segments: Index<(Uuid, Uuid)>,
}

impl PartialEq for CommonNetworks {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl CommonNetworks {
    /// Returns whether the VIP of one of these load balancers is on a network of this database.
    pub(crate) fn exist(&self, balancers: &Indexed<OctaviaState>, nb: &Northbound) -> bool {
        let mut remembered = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Remembered { mut common, tags, switches, segments } = std::mem::take(&mut *remembered);
        let in_octavia = changed_members(&tags, balancers.tags())
            .filter_map(|((tag, _), _)| if let Tag::Network(network) = tag { Some(network) } else { None });
        let segmented = nb.segments_by_network.changed_since(&segments).map(|(network, _)| network);
        for &network in in_octavia.chain(nb.switches_by_network.changed_since(&switches)).chain(segmented) {
            if balancers.with(Tag::Network(network)).next().is_some() && nb.has_network(network) {
                common.insert(network);
            } else {
                common.remove(&network);
            }
        }
        let (switches, segments) = (nb.switches_by_network.clone(), nb.segments_by_network.clone());
        *remembered = Remembered { common, tags: balancers.tags().clone(), switches, segments };
        !remembered.common.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::db::{Datum, Replica, Row};
    use crate::neutron::key;
    use crate::openstack::BalancerTree;

    fn balancer(id: Uuid, network: Uuid) -> OctaviaState {
        let fields = json!({
            "id": id, "provider": "ovn", "vip_network_id": network, "listeners": [], "pools": [],
            "admin_state_up": true, "provisioning_status": "ACTIVE", "operating_status": "ONLINE",
        });
        let tree = BalancerTree::assemble(serde_json::from_value(fields).unwrap(), |_, _| None);
        OctaviaState::Found(tree.unwrap().into())
    }

    #[test]
    fn the_remembered_answer_is_that_of_a_scan() {
        let (memory, mut balancers, mut nb) =
            (CommonNetworks::default(), Indexed::default(), Northbound::default());
        let (mut random, mut answers) = (fastrand::Rng::with_seed(1), [0; 2]);
        let mut pick = |choices| random.u64(..choices);
        for _ in 0..3000 {
            let [id, network] = [pick(2), pick(4)].map(|number| Uuid::from_u128(number.into()));
            let (name, is_there) = (Datum::from(format!("neutron-{network}").as_str()), pick(4) > 0);
            match pick(3) {
                0 => balancers.set(id, is_there.then(|| balancer(id, network))),
                1 => {
                    let row =
                        Row::from_iter([("name", name), ("ports", Datum::refs([id].into_iter().collect()))]);
                    nb.set("Logical_Switch", id, is_there.then_some(&row));
                }
                _ => {
                    let ids = Datum::map([(
                        key::NETWORK_NAME.into(),
                        format!("neutron-{network}").as_str().into(),
                    )]);
                    nb.set(
                        "Logical_Switch_Port",
                        id,
                        is_there.then_some(&Row::from_iter([("external_ids", ids)])),
                    );
                }
            }
            // Several changes may come between two questions.
            if pick(2) == 0 {
                let mut trees = balancers.values().filter_map(OctaviaState::try_as_found_ref);
                let scanned =
                    trees.any(|tree| tree.balancer.vip_network_id.is_some_and(|it| nb.has_network(it)));
                assert_eq!(memory.exist(&balancers, &nb), scanned);
                answers[usize::from(scanned)] += 1;
            }
        }
        assert!(answers.iter().all(|count| *count > 100), "{answers:?}");
    }
}
