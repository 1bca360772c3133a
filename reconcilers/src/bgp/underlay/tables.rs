//! Finds or allocates the routing table of each provider bridge.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::territory::Territory;
use crate::net::IfName;
use crate::state::{HostObject, LinkKind, Observed, Route, Rule};

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::bgp) struct Tables {
    /// The table in use for each mapped bridge.
    pub in_use: BTreeMap<IfName, u32>,
    /// Those, and the tables that are left from earlier runs or mappings and are to be drained.
    pub ours: BTreeMap<u32, IfName>,
    /// The mapped bridges whose tables should get a line in `rt_tables`.
    pub unnamed: BTreeSet<IfName>,
}

/// What the kernel and `rt_tables` hold for one table number.
#[derive(Default)]
struct Usage<'a> {
    names: Vec<&'a str>,
    is_vrf: bool,
    /// The bridge that its default route, made as we make it, goes to.
    default: Option<IfName>,
    defaults: usize,
    routes: usize,
    /// Rules made as we make them.
    rules: usize,
    /// It has routes or rules of other kinds.
    is_shared: bool,
}

impl Usage<'_> {
    /// The bridge whose table this evidently is, though `rt_tables` does not say so: a container may
    /// have lost the file, or the daemon may not be allowed to write it.
    fn evident_bridge(&self) -> Option<IfName> {
        let nameless = self.names.iter().all(|name| name.is_empty());
        let has_only_our_base = !self.is_shared && self.defaults == 2;
        self.default.filter(|_| nameless && !self.is_vrf && (self.rules > 0 || has_only_our_base))
    }

    /// Whether it could be what we had begun, or what is left after the bridge went down and lost its
    /// routes. That is too little to drain it on, but enough for a bridge without a table to use it.
    fn may_serve(&self, bridge: IfName, rt_tables_read_only: bool) -> bool {
        let is_orphan = rt_tables_read_only && self.routes == 0;
        self.names.is_empty()
            && !self.is_shared
            && !self.is_vrf
            && (is_orphan || self.default == Some(bridge))
    }
}

impl Tables {
    pub(super) fn survey(territory: &Territory, host: &Observed, notices: &mut Vec<String>) -> Self {
        let usage = usage(territory, host);
        let usable = |table: u32| !matches!(table, 0 | 253..=255) && table != territory.vrf_table;
        let named = |bridge: IfName| usage.iter().find(|(_, used)| used.names.contains(&bridge.as_str()));

        let mut tables = Self::default();
        let evident = usage.iter().filter(|(table, _)| usable(**table));
        tables.ours.extend(evident.filter_map(|(table, used)| Some((*table, used.evident_bridge()?))));
        for &bridge in &territory.bridges {
            match named(bridge) {
                Some((&table, used))
                    if usable(table) && !used.is_vrf && !tables.ours.contains_key(&table) =>
                {
                    tables.ours.insert(table, bridge);
                }
                Some((table, _)) => notices.push(format!(
                    "rt_tables gives {bridge} table {table}, which has another use; remove that line"
                )),
                None => {}
            }
        }

        for &bridge in &territory.mapped {
            let own = |table: &u32| tables.ours.get(table) == Some(&bridge);
            let adopted = || usage.iter().filter(|(t, _)| own(t)).min_by_key(|(_, used)| Reverse(used.rules));
            let serves = |used: &Usage| used.may_serve(bridge, host.rt_tables_read_only);
            let free =
                |t: &u32| usable(*t) && !tables.ours.contains_key(t) && usage.get(t).is_none_or(serves);
            let found =
                named(bridge).filter(|(table, _)| own(table)).or_else(adopted).map(|(table, _)| *table);
            let Some(table) = found.or_else(|| (200..=252).chain(1..200).find(free)) else {
                notices
                    .push(format!("no routing table below 253 is free for {bridge}; name one in rt_tables"));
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
}

fn usage<'a>(territory: &Territory, host: &'a Observed) -> BTreeMap<u32, Usage<'a>> {
    let mut usage = BTreeMap::<u32, Usage>::new();
    for object in host.objects.iter() {
        match object {
            HostObject::TableName(line) => usage.entry(line.table).or_default().names.push(&line.name),
            HostObject::Link(link) => {
                if let LinkKind::Vrf { table } = link.device {
                    usage.entry(table).or_default().is_vrf = true;
                }
            }
            HostObject::Route(route) => {
                let used = usage.entry(route.table).or_default();
                let bridge = route.device.filter(|_| route.is_plain()).and_then(|d| territory.bridge_of(d));
                used.routes += 1;
                used.is_shared |= bridge.is_none();
                if matches!(route, Route { to, via: None, device, .. } if to.prefix_len() == 0 && *device == bridge)
                {
                    used.default = used.default.or(bridge);
                    used.defaults += 1;
                }
            }
            HostObject::Rule(rule) => {
                let used = usage.entry(rule.table).or_default();
                if Rule::is_plain(rule) { used.rules += 1 } else { used.is_shared = true }
            }
            // What follows in key order names no table.
            HostObject::Neighbour(_) | HostObject::Address(_) => break,
            _ => {}
        }
    }
    usage
}
