//! Which load balancers a change in OVN can concern. The answer only saves work: a pass over any other
//! would find what its last pass found.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::index::changes;
use super::northbound::pick;
use super::stored::Datapath;
use super::{DatapathKind, Inputs, Northbound, Subnet, layout};
use crate::persistent::changed_keys;

/// `new` says which load balancers there are; of `old`, only the databases count.
pub fn affected(old: &Inputs, new: &Inputs) -> BTreeSet<Uuid> {
    let (before, after) = (&old.nb.rows, &new.nb.rows);
    let general = |Inputs { nb, sb, .. }: &Inputs| {
        (nb.stale.is_some(), sb.stale.is_some(), nb.rows.distributes_fips, nb.rows.checks_start_offline)
    };
    if general(old) != general(new) || old.nb.missing != new.nb.missing {
        return new.balancers().into_iter().collect();
    }

    let mut rows: BTreeSet<_> = changed_keys(&before.rows, &after.rows).copied().collect();
    rows.extend(changes(&before.datapaths_by_row.0, &after.datapaths_by_row.0).map(|((row, _), _)| *row));
    let mut ports: BTreeSet<_> = changed_keys(&before.switch_ports, &after.switch_ports).copied().collect();
    ports.extend(changed_keys(&before.router_ports, &after.router_ports));
    let mut datapaths = BTreeSet::new();
    let rewired = changes(&before.localnets_by_switch.0, &after.localnets_by_switch.0);
    let nature = |nb: &Northbound, of: &Datapath| {
        (of.name.clone(), nb.is_provider(of), of.invites_rows, of.enabled, of.is_pinned)
    };
    for uuid in
        changed_keys(&before.datapaths, &after.datapaths).chain(rewired.map(|((switch, _), _)| switch))
    {
        match (before.datapaths.get(uuid), after.datapaths.get(uuid)) {
            (Some(a), Some(b)) if nature(before, a) == nature(after, b) => {
                ports.extend(changes(&a.ports, &b.ports).map(|(port, _)| *port));
            }
            // A switch that comes, goes or changes its nature is attached or detached for its routers' other networks.
            _ => {
                for nb in [before, after] {
                    let interfaces = nb.datapaths.get(uuid).into_iter().flat_map(|it| nb.interfaces_on(it));
                    datapaths.extend(interfaces.map(|link| link.router.uuid));
                }
                datapaths.insert(*uuid);
            }
        }
    }

    let (mut balancers, mut networks) = (BTreeSet::new(), BTreeSet::new());
    for nb in [before, after] {
        let checked =
            changed_keys(&before.checks, &after.checks).flat_map(|check| nb.rows_by_check.get(*check));
        balancers
            .extend(pick(&nb.rows, rows.iter().copied().chain(checked)).map(|stored| stored.row.balancer));

        let fips =
            || pick(&nb.floating_ips, changed_keys(&before.floating_ips, &after.floating_ips).copied());
        // Only its rows say where a load balancer is that Octavia does not know.
        let fronted =
            fips().filter_map(|fip| layout::id(&fip.port)).flat_map(|port| nb.rows_by_vip_port.get(port));
        balancers.extend(pick(&nb.rows, fronted).map(|stored| stored.row.balancer));
        let probed =
            changes(&old.sb.rows.failing.0, &new.sb.rows.failing.0).map(|((to, _), _)| &to.switch_port);
        let peers = pick(&nb.switch_ports, ports.iter().copied()).filter_map(|port| port.peer.as_ref());
        let names = fips().map(|fip| &fip.port).chain(probed).chain(peers.map(|peer| &peer.name));
        let by_name = names.flat_map(|name| nb.owners_of(name.clone()));
        let by_port = ports.iter().flat_map(|port| nb.datapaths_by_port.get(*port));
        let changed = pick(&nb.datapaths, datapaths.iter().copied().chain(by_port)).chain(by_name);
        networks.extend(changed.flat_map(|datapath| networks_of(nb, datapath)));
    }

    if !networks.is_empty() {
        let is_changed = |subnet: &Uuid| {
            let mut named = new.cloud.subnet(*subnet).into_iter().flat_map(Subnet::switch_ids);
            named.any(|id| networks.contains(&id))
        };
        let subnets: BTreeSet<_> = new.cloud.subnets.keys().copied().filter(is_changed).collect();
        let near = new.cloud.trees().filter(|tree| {
            let mut used = tree.vip_subnets().chain(tree.members().filter_map(|member| member.subnet_id));
            tree.balancer.vip_network_id.is_some_and(|network| networks.contains(&network))
                || used.any(|subnet| subnets.contains(&subnet))
        });
        balancers.extend(near.map(|tree| tree.id()));
        // Rows can list members that Octavia does not know.
        let listing = subnets.iter().flat_map(|subnet| after.rows_by_member.at_any_address(*subnet));
        balancers.extend(pick(&after.rows, listing).map(|stored| stored.row.balancer));
    }
    balancers
}

fn networks_of(nb: &Northbound, datapath: &Datapath) -> Vec<Uuid> {
    match datapath.kind {
        DatapathKind::Switch => nb.networks_on(datapath).collect(),
        DatapathKind::Router => nb.links_of(datapath).flat_map(|link| nb.networks_on(link.switch)).collect(),
    }
}
