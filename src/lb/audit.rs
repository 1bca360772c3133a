//! The periodic reading of everything, which finds what no poll or monitor can.

use std::collections::BTreeSet;

use reconcilers::lb::{Cloud, Inputs, Intent};
use uuid::Uuid;

use super::facts::Facts;
use crate::openstack::Result;

/// `suspects` are those that the previous audit did not find in Octavia. Gives this audit's.
pub(super) async fn audit(
    facts: &Facts<'_>,
    suspects: &BTreeSet<Uuid>,
    width: usize,
) -> Result<BTreeSet<Uuid>> {
    facts.touched.take();
    let mut found = facts.daemon.apis.survey(&facts.inputs(), width).await?;
    // Neutron can leave a port out of a list. One that OVN still has stays until a pass asks for it by id.
    let known = facts.inputs();
    for (subnet, ports) in &known.cloud.monitor_ports {
        for port in ports.iter().filter(|port| port.id.is_some_and(|id| known.nb.rows.has_port(id))) {
            let listed = found.monitor_ports.entry(*subnet).or_default();
            if listed.iter().all(|other| other.id != port.id) {
                listed.push(port.clone());
            }
        }
    }
    keep_newer(&mut found, &known, &facts.touched.borrow());

    let gone = found.balancers.iter().filter(|(_, intent)| matches!(intent, Intent::Gone { .. }));
    let gone: BTreeSet<_> = gone.map(|(id, _)| *id).collect();
    found.balancers.extend(gone.intersection(suspects).map(|id| (*id, Intent::Gone { confirmed: true })));
    facts.cloud.replace(found);
    Ok(gone)
}

/// Puts back what passes have learned meanwhile, and what the audit could not read.
fn keep_newer(found: &mut Cloud, inputs: &Inputs, touched: &BTreeSet<Uuid>) {
    let (known, nb) = (&inputs.cloud, &inputs.nb.rows);
    fn copy<T: Clone>(to: &mut im::OrdMap<Uuid, T>, from: &im::OrdMap<Uuid, T>, id: &Uuid) {
        match from.get(id) {
            Some(value) => to.insert(*id, value.clone()),
            None => to.remove(id),
        };
    }
    let unread = found
        .balancers
        .iter()
        .filter(|(id, new)| matches!(new, Intent::Unknown(_)) && known.tree(**id).is_some());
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
