//! Finds or allocates the routing table of each provider bridge.

use std::collections::{BTreeMap, BTreeSet};

use super::devices::ManagedDevices;
use crate::bgp::notice::Notice;
use crate::net::{Family, IfName};
use crate::state::{HostObject, Key, LinkKind, Observed, Route, Rule};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tables {
    /// The table in use for each mapped bridge.
    pub in_use: BTreeMap<IfName, u32>,
    /// The tables in use, and those that are left from earlier runs or mappings and are to be emptied.
    pub ours: BTreeMap<u32, IfName>,
    /// The mapped bridges whose tables should get a line in `rt_tables`.
    pub unnamed: BTreeSet<IfName>,
}

/// What the kernel and `rt_tables` hold for one table number. A table in use can have a route and a rule for
/// each of thousands of addresses, so every question stops at the first object that answers it.
struct TableUsage<'a> {
    table: u32,
    names: Vec<&'a str>,
    is_vrf: bool,
    devices: &'a ManagedDevices,
    host: &'a Observed,
}

impl TableUsage<'_> {
    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.host.routes_from(self.table).take_while(|route| route.table == self.table)
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.host.rules_from(self.table).take_while(|rule| rule.table == self.table)
    }

    /// Returns the bridge that a route goes to, if the route is made as ours are.
    fn bridge_of(&self, route: &Route) -> Option<IfName> {
        self.devices.bridge_of(route.device.filter(|_| route.is_plain())?)
    }

    /// Lists the bridge of each default route in the table that is made as ours are.
    fn defaults(&self) -> impl Iterator<Item = IfName> {
        let of = |family: Family| self.host.routes_to(self.table, family.everything());
        let direct = Family::BOTH.into_iter().flat_map(of).filter(|route| route.via.is_none());
        direct.filter_map(|route| self.bridge_of(route).filter(|bridge| route.device == Some(*bridge)))
    }

    /// Tells whether the table has routes or rules that are not made as ours are.
    fn is_shared(&self) -> bool {
        self.routes().any(|route| self.bridge_of(route).is_none()) || !self.rules().all(Rule::is_plain)
    }

    /// Ranks the table by how much of the node's traffic it gets, to choose between two of one bridge.
    fn traffic_rank(&self) -> (bool, usize) {
        let ours = || self.rules().filter(|rule| rule.is_plain());
        (ours().any(|rule| rule.whole_table), ours().count())
    }

    /// Returns the bridge that the table's routes and rules show it to be for, although `rt_tables` does not name it.
    /// A container may have lost the file, or the daemon may not be allowed to write it.
    fn evident_bridge(&self) -> Option<IfName> {
        let nameless = self.names.iter().all(|name| name.is_empty());
        let has_only_our_base = || self.defaults().count() == 2 && !self.is_shared();
        let is_evident = || self.rules().any(Rule::is_plain) || has_only_our_base();
        self.defaults().next().filter(|_| nameless && !self.is_vrf && is_evident())
    }

    /// Tells whether a bridge that has no table may take this one. It may if the table looks like one that we had
    /// begun to fill, or like what is left after the bridge went down and lost its routes. That is too little
    /// evidence to empty the table.
    fn can_be_taken_by(&self, bridge: IfName) -> bool {
        let is_orphan = self.host.rt_tables_read_only && self.routes().next().is_none();
        self.names.is_empty()
            && !self.is_vrf
            && (is_orphan || self.defaults().next() == Some(bridge))
            && !self.is_shared()
    }
}

impl Tables {
    pub(super) fn survey(devices: &ManagedDevices, host: &Observed, notices: &mut Vec<Notice>) -> Self {
        let usage = usage(devices, host);
        let usable = |table: u32| !matches!(table, 0 | 253..=255) && table != devices.vrf_table;
        let named = |bridge: IfName| usage.iter().find(|(_, used)| used.names.contains(&bridge.as_str()));

        let mut tables = Self::default();
        let evident = usage.iter().filter(|(table, _)| usable(**table));
        tables.ours.extend(evident.filter_map(|(table, used)| Some((*table, used.evident_bridge()?))));
        for &bridge in &devices.bridges {
            let Some((&table, used)) = named(bridge) else { continue };
            if usable(table) && !used.is_vrf && !tables.ours.contains_key(&table) {
                tables.ours.insert(table, bridge);
            } else {
                notices.push(Notice::Input(format!(
                    "rt_tables gives {bridge} table {table}, which has another use; remove that line"
                )));
            }
        }

        for &bridge in &devices.mapped {
            let own = |table: &u32| tables.ours.get(table) == Some(&bridge);
            let adopted = || {
                let candidates = usage.iter().filter(|(table, _)| own(table));
                candidates.min_by(|a, b| b.1.traffic_rank().cmp(&a.1.traffic_rank()))
            };
            let serves = |used: &TableUsage| used.can_be_taken_by(bridge);
            let free =
                |t: &u32| usable(*t) && !tables.ours.contains_key(t) && usage.get(t).is_none_or(serves);
            let found =
                named(bridge).filter(|(table, _)| own(table)).or_else(adopted).map(|(table, _)| *table);
            let Some(table) = found.or_else(|| (200..=252).chain(1..200).find(free)) else {
                let notice =
                    format!("no routing table below 253 is free for {bridge}; name one in rt_tables");
                notices.push(notice.into());
                continue;
            };
            tables.in_use.insert(bridge, table);
            tables.ours.insert(table, bridge);
            let has_line =
                named(bridge).is_some() || usage.get(&table).is_some_and(|used| !used.names.is_empty());
            if !has_line && !host.rt_tables_read_only {
                tables.unnamed.insert(bridge);
            }
        }
        tables
    }

    /// Finds the tables that a cleanup empties. Among them is any that an earlier one has all but emptied: it has no
    /// name and no rule, and only a bridge's IPv6 default route.
    pub(super) fn remains(devices: &ManagedDevices, host: &Observed) -> Self {
        let mut tables = Self::survey(devices, host, &mut Vec::new());
        for (table, used) in usage(devices, host) {
            let is_unused = used.names.is_empty() && !used.is_vrf && used.rules().next().is_none();
            let is_last = |route: &Route| route.to.addr().is_ipv6() && used.routes().nth(1).is_none();
            if table < 253 && is_unused && used.routes().next().is_some_and(is_last) {
                tables.ours.extend(used.defaults().next().map(|bridge| (table, bridge)));
            }
        }
        tables
    }
}

/// Finds each table number that has a name, a VRF, a route or a rule.
fn usage<'a>(devices: &'a ManagedDevices, host: &'a Observed) -> BTreeMap<u32, TableUsage<'a>> {
    let blank = |table| TableUsage { table, names: Vec::new(), is_vrf: false, devices, host };
    let next = |from: u32| {
        let routed = host.routes_from(from).next().map(|route| route.table);
        routed.into_iter().chain(host.rules_from(from).next().map(|rule| rule.table)).min()
    };
    let filled = std::iter::successors(next(0), |table| next(table.checked_add(1)?));
    let mut usage: BTreeMap<_, _> = filled.map(|table| (table, blank(table))).collect();
    for link in host.links() {
        if let LinkKind::Vrf { table } = link.device {
            usage.entry(table).or_insert_with(|| blank(table)).is_vrf = true;
        }
    }
    for line in host.objects.starting_at(Key::TableName(0)).map_while(HostObject::try_as_table_name_ref) {
        usage.entry(line.table).or_insert_with(|| blank(line.table)).names.push(&line.name);
    }
    usage
}
