//! The periodic reading of everything, which finds what no poll or monitor can.

use std::collections::BTreeSet;

use reconcilers::lb::{ApiState, Inputs, OctaviaState};
use uuid::Uuid;

use super::api_cache::ApiCache;
use crate::openstack::Result;

/// `missing_last_audit` are those that the previous audit did not find in Octavia. Gives this audit's.
pub(super) async fn audit(
    cache: &ApiCache<'_>,
    missing_last_audit: &BTreeSet<Uuid>,
    concurrency: usize,
) -> Result<BTreeSet<Uuid>> {
    cache.touched.take();
    let mut found = cache.daemon.apis.read_all(&cache.inputs(), concurrency).await?;
    // Neutron can leave a port out of a list. One that OVN still has stays until a pass asks for it by id.
    let known = cache.inputs();
    for (subnet, ports) in &known.api.monitor_ports {
        for port in ports.iter().filter(|port| port.id.is_some_and(|id| known.nb.rows.has_port(id))) {
            let listed = found.monitor_ports.entry(*subnet).or_default();
            if listed.iter().all(|other| other.id != port.id) {
                listed.push(port.clone());
            }
        }
    }
    keep_newer(&mut found, &known, &cache.touched.borrow());

    let gone = found.balancers.iter().filter(|(_, intent)| matches!(intent, OctaviaState::NotFound { .. }));
    let gone: BTreeSet<_> = gone.map(|(id, _)| *id).collect();
    found.balancers.extend(
        gone.intersection(missing_last_audit).map(|id| (*id, OctaviaState::NotFound { confirmed: true })),
    );
    cache.api.replace(found);
    Ok(gone)
}

/// Puts back what passes have learned meanwhile, and what the audit could not read.
fn keep_newer(found: &mut ApiState, inputs: &Inputs, touched: &BTreeSet<Uuid>) {
    let (known, nb) = (&inputs.api, &inputs.nb.rows);
    fn copy<T: Clone>(to: &mut im::OrdMap<Uuid, T>, from: &im::OrdMap<Uuid, T>, id: &Uuid) {
        match from.get(id) {
            Some(value) => to.insert(*id, value.clone()),
            None => to.remove(id),
        };
    }
    let unread = found
        .balancers
        .iter()
        .filter(|(id, new)| matches!(new, OctaviaState::Unreadable(_)) && known.tree(**id).is_some());
    let kept: Vec<_> = unread.map(|(id, _)| id).chain(touched).copied().collect();
    for id in &kept {
        copy(&mut found.balancers, &known.balancers, id);
        copy(&mut found.vip_ports, &known.vip_ports, id);
        copy(&mut found.monitor_ports, &known.monitor_ports, id);
        copy(&mut found.refused, &known.refused, id);
        let listed = nb.members_of(*id).map(|(subnet, _)| subnet);
        for subnet in known.tree(*id).into_iter().flat_map(|tree| tree.subnets()).chain(listed) {
            if !found.subnets.contains_key(&subnet) {
                copy(&mut found.subnets, &known.subnets, &subnet);
            }
            if !found.monitor_ports.contains_key(&subnet) {
                copy(&mut found.monitor_ports, &known.monitor_ports, &subnet);
            }
        }
    }
    found.refreshed = known.refreshed.clone();
}
