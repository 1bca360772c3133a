//! The chassis and the groups of a cloud, joined from both databases.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use super::ranking::{Member, Ranking, Scheme, record_in};
use super::tables::{Northbound, ROUTER_ID, Southbound, Tables};
use crate::db::Row;
use crate::neutron::{id_in_row_name, key};
use crate::plan::Subject;
use crate::snapshot::ovs::{BRIDGE_MAPPINGS, Mapping};
use crate::text::some_of;

/// A chassis that is registered in the Southbound database.
pub(super) struct Chassis {
    pub row: Uuid,
    host: Arc<str>,
    physnets: BTreeSet<Arc<str>>,
    /// The last `nb_cfg` that its ovn-controller has confirmed.
    pub confirmed: Option<i64>,
}

impl Chassis {
    /// Tells whether the chassis reaches the port's provider network. One segment of it is enough.
    pub fn maps(&self, port: &Port) -> bool {
        port.physnets.is_empty() || !port.physnets.is_disjoint(&self.physnets)
    }
}

/// A gateway port or an external port, which runs wherever its group says.
pub(super) struct Port {
    pub name: Arc<str>,
    /// The name of the Southbound row that a chassis claims.
    pub binding: Arc<str>,
    /// The router whose gateway this is.
    pub router: Option<Uuid>,
    pub addresses: Vec<IpAddr>,
    pub physnets: BTreeSet<Arc<str>>,
    /// It has a Southbound row. The port of a disabled router has none.
    pub is_served: bool,
    pub claimed_by: Option<Arc<str>>,
    /// The same, as northd has told the Northbound database.
    pub reported_at: Option<Arc<str>>,
}

pub(super) struct Group {
    pub ranking: Ranking,
    pub subject: Subject,
    pub ports: Vec<Port>,
    /// The group of the router that Neutron has linked this group's network to.
    pub leader: Option<Uuid>,
}

pub struct Cloud {
    pub(super) nb: Tables,
    pub(super) sb: Tables,
    pub(super) chassis: BTreeMap<Arc<str>, Chassis>,
    pub(super) groups: BTreeMap<Uuid, Group>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnknownChassis {
    #[error("OVN has no chassis with the name or host name {0:?}; its gateway chassis are {1}")]
    Missing(String, String),
    #[error("several chassis are on host {0:?}; name one of {1}")]
    Ambiguous(String, String),
}

fn text(row: &Row, column: &str) -> Arc<str> {
    row.text(column).cloned().unwrap_or_default()
}

/// Names a router by its id, and by the name that its owner gave it.
pub(super) fn router_subject(row: &Row) -> Subject {
    let name = text(row, "name");
    let id = id_in_row_name(&name).unwrap_or(&name);
    match row.external_id(key::ROUTER_NAME) {
        Some(given) => Subject::named("router", format_args!("{id} ({given})")),
        None => Subject::named("router", id),
    }
}

impl Cloud {
    pub fn new(Northbound(nb): Northbound, Southbound(sb): Southbound) -> Self {
        let confirmed: BTreeMap<_, _> =
            sb.rows("Chassis_Private").map(|(_, row)| (text(row, "name"), row.integer("nb_cfg"))).collect();
        let chassis = sb.rows("Chassis").map(|(uuid, row)| {
            let name = text(row, "name");
            let (mappings, _) =
                Mapping::parse_list(BRIDGE_MAPPINGS, row.entry("other_config", BRIDGE_MAPPINGS));
            let physnets = mappings.into_iter().map(|mapping| mapping.physnet).collect();
            let confirmed = confirmed.get(&name).map(|number| number.unwrap_or(0));
            (name, Chassis { row: uuid, host: text(row, "hostname"), physnets, confirmed })
        });
        Self { chassis: chassis.collect(), groups: groups(&nb, &sb), nb, sb }
    }

    /// Finds a chassis by its name, its host name, or the first label of that. One that is not registered is still
    /// known by its name while a group has or records it.
    pub fn find(&self, wanted: &str) -> Result<Arc<str>, UnknownChassis> {
        let rankings = self.groups.values().map(|group| &group.ranking);
        let in_groups: BTreeSet<_> = rankings.flat_map(|it| it.chassis().chain(it.record.keys())).collect();
        if self.chassis.contains_key(wanted) || in_groups.iter().any(|name| ***name == *wanted) {
            return Ok(wanted.into());
        }
        let is_there = |it: &Chassis| *it.host == *wanted || it.host.split('.').next() == Some(wanted);
        let there = self.chassis.iter().filter(|(_, it)| is_there(it)).map(|(name, _)| name).collect_vec();
        match there[..] {
            [only] => Ok(only.clone()),
            [] if in_groups.is_empty() => Err(UnknownChassis::Missing(wanted.into(), "none".into())),
            [] => Err(UnknownChassis::Missing(wanted.into(), some_of(in_groups))),
            _ => Err(UnknownChassis::Ambiguous(wanted.into(), some_of(there))),
        }
    }

    /// Returns the `nb_cfg` that northd has passed on, and that every live ovn-controller soon confirms.
    pub fn sequence_number(&self) -> i64 {
        self.sb.sequence_number("SB_Global").map_or(0, |(_, number)| number)
    }
}

/// The Southbound rows by which a port is tied to a chassis and to its provider network.
struct Bindings<'a> {
    sb: &'a Tables,
    by_name: BTreeMap<Arc<str>, &'a Row>,
    physnets: BTreeMap<Uuid, BTreeSet<Arc<str>>>,
}

impl<'a> Bindings<'a> {
    fn new(sb: &'a Tables) -> Self {
        let mut new = Self { sb, by_name: BTreeMap::new(), physnets: BTreeMap::new() };
        for (_, row) in sb.rows("Port_Binding") {
            new.by_name.insert(text(row, "logical_port"), row);
            if let (Some(switch), Some(physnet)) =
                (row.uuid("datapath"), row.entry("options", "network_name"))
                && *text(row, "type") == *"localnet"
            {
                new.physnets.entry(switch).or_default().insert(physnet.clone());
            }
        }
        new
    }

    /// Describes a router's port, or with no `router` an external port.
    fn port(&self, row: &Row, router: Option<Uuid>) -> Port {
        let name = text(row, "name");
        let own = self.by_name.get(&name);
        let (binding, on_switch) = match router {
            Some(_) => {
                let peer = own.and_then(|own| self.by_name.get(own.entry("options", "peer")?));
                (format!("cr-{name}").into(), peer)
            }
            None => (name.clone(), own),
        };
        let physnets = on_switch.and_then(|port| self.physnets.get(&port.uuid("datapath")?));
        let claim = self.by_name.get(&binding);
        let claimer = claim.and_then(|claim| self.sb.get("Chassis", claim.uuid("chassis")?));
        Port {
            addresses: row
                .texts("networks")
                .filter_map(|it| Some(it.parse::<IpNet>().ok()?.addr()))
                .collect(),
            physnets: physnets.cloned().unwrap_or_default(),
            is_served: claim.is_some(),
            claimed_by: claimer.map(|chassis| text(chassis, "name")),
            reported_at: row.entry("status", "hosting-chassis").cloned(),
            name,
            binding,
            router,
        }
    }
}

fn group(nb: &Tables, scheme: Scheme, uuid: Uuid, row: &Row) -> Group {
    let (_, column, table) = scheme.tables();
    let rows =
        row.uuids(column).into_iter().filter_map(|uuid| Some((uuid, nb.get(table, uuid)?))).collect_vec();
    let members = rows.iter().map(|(uuid, row)| Member {
        row: *uuid,
        chassis: text(row, "chassis_name"),
        priority: row.integer("priority").unwrap_or(0),
    });
    // Among equal priorities, ovn-controller prefers the name that sorts last.
    let members = members.sorted_by_key(|it| Reverse((it.priority, it.chassis.clone()))).collect();
    let record = match scheme {
        Scheme::HaChassis => record_in(row).collect(),
        Scheme::GatewayChassis => rows.iter().flat_map(|(_, row)| record_in(row)).collect(),
    };
    let ranking = Ranking { uuid, name: text(row, "name"), scheme, members, record };
    Group { subject: Subject::named("group", &ranking.name), ranking, ports: Vec::new(), leader: None }
}

fn groups(nb: &Tables, sb: &Tables) -> BTreeMap<Uuid, Group> {
    let bindings = Bindings::new(sb);
    let mut groups: BTreeMap<_, _> = nb
        .rows("HA_Chassis_Group")
        .map(|(uuid, row)| (uuid, group(nb, Scheme::HaChassis, uuid, row)))
        .collect();

    let mut of_router = BTreeMap::new();
    for (router_uuid, router) in nb.rows("Logical_Router") {
        for uuid in router.uuids("ports") {
            let Some(port) = nb.get("Logical_Router_Port", uuid) else { continue };
            // northd ignores `gateway_chassis` beside a group.
            let key = port.uuid("ha_chassis_group").unwrap_or(uuid);
            if key == uuid && !port.uuids("gateway_chassis").is_empty() {
                groups.insert(uuid, group(nb, Scheme::GatewayChassis, uuid, port));
            }
            let Some(group) = groups.get_mut(&key) else { continue };
            if group.ports.iter().all(|other| other.router == Some(router_uuid)) {
                group.subject = router_subject(router);
            } else {
                group.subject = Subject::named("group", &group.ranking.name);
            }
            group.ports.push(bindings.port(port, Some(router_uuid)));
            of_router.entry(text(router, "name")).or_insert(key);
        }
    }
    for (_, port) in nb.rows("Logical_Switch_Port").filter(|(_, port)| *text(port, "type") == *"external") {
        if let Some(group) = port.uuid("ha_chassis_group").and_then(|uuid| groups.get_mut(&uuid)) {
            group.ports.push(bindings.port(port, None));
        }
    }
    for (uuid, row) in
        nb.rows("HA_Chassis_Group").filter(|(_, row)| row.external_id(key::NETWORK_ID).is_some())
    {
        let router = row.external_id(ROUTER_ID).map(|id| format!("neutron-{id}"));
        let leader = router.and_then(|name| of_router.get(name.as_str())).filter(|leader| **leader != uuid);
        groups.entry(uuid).and_modify(|group| group.leader = leader.copied());
    }
    groups
}
