//! Finds the load balancers that a change in OVN can concern. The answer only saves work: a pass over any other
//! would find what its last pass found.
//!
//! A change to a router or a switch concerns all on its networks. A change to one port, or to what a probe has found
//! there, concerns only those that use the port, however many share its network.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::{ApiState, Datapath, DatapathKind, Inputs, Northbound, ProbeTarget, SwitchPort, Tag, parse_id};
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
    let (datapaths, ports) = changed_topology(before, after);
    let mut balancers = BTreeSet::new();
    for nb in [before, after] {
        let mut users = Users { api: &new.api, nb, found: &mut balancers, networks: BTreeSet::new() };
        let checked =
            after.checks.changed_since(&before.checks).flat_map(|check| nb.rows_by_check.get(check));
        users.of_rows(rows.iter().copied().chain(checked));

        let ruled = after.acls.changed_since(&before.acls).flat_map(|acl| nb.groups_by_acl.get(acl));
        let groups = nb.groups.pick(after.groups.changed_since(&before.groups).chain(ruled));
        users.found.extend(groups.map(|group| group.balancer));

        for fip in nb.floating_ips.pick(after.floating_ips.changed_since(&before.floating_ips)) {
            users.of_port_named(&fip.port);
        }
        new.sb.rows.results.changed_since(&old.sb.rows.results).for_each(|(to, _)| users.of_probe(to));
        ports.iter().for_each(|port| users.of_port(*port));

        let peers = nb.switch_ports.pick(ports.iter().copied()).filter_map(|port| port.peer.as_ref());
        let by_name = peers.flat_map(|peer| nb.datapaths_with_port(peer.name.clone()));
        let by_port = ports.iter().flat_map(|port| nb.datapaths.find(&nb.datapaths_by_port, *port));
        let routers = by_name.chain(by_port).filter(|it| it.kind == DatapathKind::Router).map(|it| it.uuid);
        let changed = BTreeSet::from_iter(datapaths.iter().copied().chain(routers));
        nb.datapaths.pick(changed).for_each(|datapath| users.of_datapath(datapath));
    }
    balancers
}

/// Returns the switches and routers that have changed as a whole, and the ports that have changed or moved.
fn changed_topology(before: &Northbound, after: &Northbound) -> (BTreeSet<Uuid>, BTreeSet<Uuid>) {
    let mut ports: BTreeSet<_> = after.switch_ports.changed_since(&before.switch_ports).collect();
    ports.extend(after.router_ports.changed_since(&before.router_ports));
    let mut touched: BTreeSet<_> = after.datapaths.changed_since(&before.datapaths).collect();
    touched.extend(after.localnets_by_switch.changed_since(&before.localnets_by_switch));
    touched.extend(
        after.networks_by_segment.changed_since(&before.networks_by_segment).map(|(switch, _)| switch),
    );
    // A port group is tied to a switch without a router by that switch's first port.
    let traits = |nb: &Northbound, of: &Datapath| {
        let (networks, first_port) = (Vec::from_iter(nb.networks_on(of)), of.ports.get_min().copied());
        (of.name.clone(), nb.is_provider(of), of.is_opted_in, of.enabled, of.is_pinned, networks, first_port)
    };
    let mut datapaths = BTreeSet::new();
    for uuid in touched {
        let both = before.datapaths.get(uuid).zip(after.datapaths.get(uuid));
        ports.extend(
            both.into_iter().flat_map(|(a, b)| changed_members(&a.ports, &b.ports)).map(|(port, _)| *port),
        );
        // A switch that comes, goes or changes one of these traits is attached or detached for its routers' other
        // networks.
        if both.is_none_or(|(a, b)| traits(before, a) != traits(after, b)) {
            for nb in [before, after] {
                let interfaces = nb.datapaths.get(uuid).into_iter().flat_map(|it| nb.interfaces_on(it));
                datapaths.extend(interfaces.map(|link| link.router.uuid));
            }
            datapaths.insert(uuid);
        }
    }
    (datapaths, ports)
}

/// Collects the load balancers that use something in one version of the northbound database. Rows are asked as well
/// as Octavia, because they can list what Octavia does not know, and members for which it names no subnet.
struct Users<'a> {
    api: &'a ApiState,
    nb: &'a Northbound,
    found: &'a mut BTreeSet<Uuid>,
    /// The networks whose users are all found already.
    networks: BTreeSet<Uuid>,
}

impl<'a> Users<'a> {
    fn of_rows(&mut self, rows: impl IntoIterator<Item = Uuid>) {
        self.found.extend(self.nb.owners(rows));
    }

    fn of_datapath(&mut self, datapath: &Datapath) {
        let nb = self.nb;
        self.of_rows(datapath.rows.iter().copied());
        match datapath.kind {
            DatapathKind::Switch => nb.networks_on(datapath).for_each(|network| self.of_network(network)),
            DatapathKind::Router => nb.networks_behind(datapath).for_each(|network| self.of_network(network)),
        }
    }

    fn of_network(&mut self, network: Uuid) {
        let Self { api, nb, .. } = *self;
        if self.networks.insert(network) {
            self.found.extend(api.balancers.with(Tag::Network(network)));
            for subnet in api.subnets.with(Tag::Network(network)) {
                self.found.extend(
                    [Tag::Subnet(subnet), Tag::LeavesSubnet(subnet)]
                        .into_iter()
                        .flat_map(|tag| api.balancers.with(tag)),
                );
                self.of_rows(nb.rows_on(subnet));
            }
        }
    }

    /// Returns the networks that a switch port is on, each with each of its subnets.
    fn subnets_at(&self, port: Uuid) -> impl Iterator<Item = (Uuid, Uuid)> + use<'a> {
        let Self { api, nb, .. } = *self;
        let networks =
            nb.datapaths.find(&nb.datapaths_by_port, port).flat_map(|switch| nb.networks_on(switch));
        networks
            .flat_map(|network| api.subnets.with(Tag::Network(network)).map(move |subnet| (network, subnet)))
    }

    fn of_port(&mut self, uuid: Uuid) {
        let Self { api, nb, .. } = *self;
        let Some(port) = nb.switch_ports.get(uuid) else { return };
        let id = parse_id(&port.name);
        id.into_iter().for_each(|id| self.of_vip_port(id));
        for (network, subnet) in self.subnets_at(uuid) {
            if api.monitor_ports.get(&subnet).into_iter().flatten().any(|source| source.id == id) {
                self.of_network(network);
            }
            for address in addresses_of(port) {
                let at = |port| Tag::Backend(subnet, address, port);
                self.found.extend(api.balancers.between(at(0), at(u16::MAX)));
                self.of_rows(nb.rows_by_member.get((subnet, address)));
            }
        }
    }

    fn of_vip_port(&mut self, id: Uuid) {
        let Self { api, nb, .. } = *self;
        self.found.extend(api.balancers.with(Tag::Port(id)).chain(api.vip_ports.with(Tag::Port(id))));
        self.of_rows(nb.rows_by_vip_port.get(id));
    }

    fn of_port_named(&mut self, name: &Arc<str>) {
        let nb = self.nb;
        parse_id(name).into_iter().for_each(|id| self.of_vip_port(id));
        nb.ports_by_name.get(name.clone()).for_each(|port| self.of_port(port));
    }

    /// Many load balancers can have the same machines as members, each with a port of its own.
    fn of_probe(&mut self, target: &ProbeTarget) {
        let Self { api, nb, .. } = *self;
        self.of_rows(nb.rows_by_probed_port.get((target.switch_port.clone(), target.port)));
        for uuid in nb.ports_by_name.get(target.switch_port.clone()) {
            for (_, subnet) in self.subnets_at(uuid) {
                let addresses = nb.switch_ports.get(uuid).into_iter().flat_map(addresses_of);
                self.found.extend(
                    addresses.flat_map(|at| api.balancers.with(Tag::Backend(subnet, at, target.port))),
                );
            }
        }
    }
}

fn addresses_of(port: &SwitchPort) -> impl Iterator<Item = IpAddr> {
    port.addresses.iter().chain(&port.paired_addresses).copied()
}
