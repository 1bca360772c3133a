//! Finds the load balancers that a change in OVN can concern. The answer only saves work: a pass over any other
//! would find what its last pass found.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use uuid::Uuid;

use super::{Datapath, DatapathKind, Inputs, Northbound, parse_id};
use crate::openstack::Subnet;
use crate::persistent::changed_members;

/// Returns the load balancers of `new` whose plan may differ from that under the databases of `old`.
pub fn affected(old: &Inputs, new: &Inputs) -> BTreeSet<Uuid> {
    let (before, after) = (&old.nb.rows, &new.nb.rows);
    let general = |Inputs { nb, sb, .. }: &Inputs| {
        (nb.stale.is_some(), sb.stale.is_some(), nb.rows.distributes_fips, nb.rows.checks_start_offline)
    };
    if general(old) != general(new) || old.nb.missing != new.nb.missing {
        return new.balancers().into_iter().collect();
    }

    let mut rows: BTreeSet<_> = after.rows.changed_since(&before.rows).collect();
    rows.extend(after.datapaths_by_row.changed_since(&before.datapaths_by_row));
    let mut ports: BTreeSet<_> = after.switch_ports.changed_since(&before.switch_ports).collect();
    ports.extend(after.router_ports.changed_since(&before.router_ports));
    let mut datapaths = BTreeSet::new();
    let rewired = after.localnets_by_switch.changed_since(&before.localnets_by_switch);
    let traits = |nb: &Northbound, of: &Datapath| {
        (of.name.clone(), nb.is_provider(of), of.is_opted_in, of.enabled, of.is_pinned)
    };
    for uuid in after.datapaths.changed_since(&before.datapaths).chain(rewired.copied()) {
        match (before.datapaths.get(uuid), after.datapaths.get(uuid)) {
            (Some(a), Some(b)) if traits(before, a) == traits(after, b) => {
                ports.extend(changed_members(&a.ports, &b.ports).map(|(port, _)| *port));
            }
            // A switch that comes, goes or changes one of these traits is attached or detached for its routers'
            // other networks.
            _ => {
                for nb in [before, after] {
                    let interfaces = nb.datapaths.get(uuid).into_iter().flat_map(|it| nb.interfaces_on(it));
                    datapaths.extend(interfaces.map(|link| link.router.uuid));
                }
                datapaths.insert(uuid);
            }
        }
    }

    let (mut balancers, mut networks) = (BTreeSet::new(), BTreeSet::new());
    for nb in [before, after] {
        let checked =
            after.checks.changed_since(&before.checks).flat_map(|check| nb.rows_by_check.get(check));
        balancers.extend(nb.owners(rows.iter().copied().chain(checked)));

        let ruled = after.acls.changed_since(&before.acls).flat_map(|acl| nb.groups_by_acl.get(acl));
        let groups = nb.groups.pick(after.groups.changed_since(&before.groups).chain(ruled));
        balancers.extend(groups.map(|group| group.balancer));

        let fips = || nb.floating_ips.pick(after.floating_ips.changed_since(&before.floating_ips));
        // Only its rows say where a load balancer is that Octavia does not know.
        let fronted =
            fips().filter_map(|fip| parse_id(&fip.port)).flat_map(|port| nb.rows_by_vip_port.get(port));
        balancers.extend(nb.owners(fronted));
        let probed = new.sb.rows.results.changed_since(&old.sb.rows.results).map(|(to, _)| &to.switch_port);
        let peers = nb.switch_ports.pick(ports.iter().copied()).filter_map(|port| port.peer.as_ref());
        let names = fips().map(|fip| &fip.port).chain(probed).chain(peers.map(|peer| &peer.name));
        let by_name = names.flat_map(|name| nb.datapaths_with_port(name.clone()));
        let by_port = ports.iter().flat_map(|port| nb.datapaths_by_port.get(*port));
        let changed = nb.datapaths.pick(datapaths.iter().copied().chain(by_port)).chain(by_name);
        networks.extend(changed.flat_map(|datapath| networks_of(nb, datapath)));
    }

    if !networks.is_empty() {
        let is_changed = |subnet: &Uuid| {
            let mut named = new.api.subnet(*subnet).into_iter().flat_map(Subnet::switch_ids);
            named.any(|id| networks.contains(&id))
        };
        let subnets: BTreeSet<_> = new.api.subnets.keys().copied().filter(is_changed).collect();
        let near = new.api.trees().filter(|tree| {
            let mut used = tree.vip_subnets().chain(tree.members().filter_map(|member| member.subnet_id));
            tree.balancer.vip_network_id.is_some_and(|network| networks.contains(&network))
                || used.any(|subnet| subnets.contains(&subnet))
        });
        balancers.extend(near.map(|tree| tree.id()));
        // Rows can list members that Octavia does not know, or for which it names no subnet.
        for subnet in subnets {
            let entries = after.rows_by_member.entries_from((subnet, Ipv4Addr::UNSPECIFIED.into()));
            let listing = entries.take_while(|((on, _), _)| *on == subnet).map(|(_, row)| *row);
            balancers.extend(after.owners(listing));
        }
    }
    balancers
}

fn networks_of(nb: &Northbound, datapath: &Datapath) -> Vec<Uuid> {
    match datapath.kind {
        DatapathKind::Switch => nb.networks_on(datapath).collect(),
        DatapathKind::Router => nb.links_of(datapath).flat_map(|link| nb.networks_on(link.switch)).collect(),
    }
}
