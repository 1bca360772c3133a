//! The rows that an overview reads: those of a node's driver, and those that describe every chassis.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use uuid::Uuid;

use crate::bgp::profile::OvnDatabase;
use crate::db::{Column, Dump, Layout, Replica, Row, Table, table};
use crate::drain::ANY_DRAINED;
use crate::neutron::key;
use crate::snapshot::ovs::BRIDGE_MAPPINGS;
use crate::snapshot::{Northbound, Ovn, Southbound};

const CHASSIS: Layout = Layout {
    tables: &[
        table!("SB_Global" => "nb_cfg"),
        table!("Encap" => "ip"),
        table!("Chassis" => "name", "hostname", "encaps", "other_config"[BRIDGE_MAPPINGS]),
        table!("Chassis_Private" => "name", "nb_cfg", "nb_cfg_timestamp"),
    ],
    ..*Southbound::LAYOUT
};
const DRAINS: Layout = Layout {
    tables: &[
        table!("HA_Chassis_Group" => "external_ids"[ANY_DRAINED]),
        table!("Gateway_Chassis" => "external_ids"[ANY_DRAINED]),
    ],
    ..*Northbound::LAYOUT
};

static SOUTHBOUND: LazyLock<Layout> = LazyLock::new(|| {
    const ROUTERS: &[Table] = &[table!("Datapath_Binding" => "external_ids"["name", "name2"])];
    widened(Southbound::LAYOUT, CHASSIS.tables.iter().chain(ROUTERS))
});
static NORTHBOUND: LazyLock<Layout> = LazyLock::new(|| {
    const ROUTERS: &[Table] = &[table!("Logical_Router" => "external_ids"[key::ROUTER_NAME])];
    widened(Northbound::LAYOUT, DRAINS.tables.iter().chain(ROUTERS))
});

/// Adds columns and map keys to a layout. Its memory is never freed, so the result belongs in a static.
fn widened(layout: &'static Layout, more: impl Iterator<Item = &'static Table>) -> Layout {
    let mut tables = BTreeMap::<_, BTreeMap<_, Column>>::new();
    for table in layout.tables.iter().chain(more) {
        let columns = tables.entry(table.name).or_default();
        for column in table.columns {
            let both = |known: &mut Column| {
                known.keys = known.keys.zip(column.keys).map(|(a, b)| &*[a, b].concat().leak());
            };
            columns.entry(column.name).and_modify(both).or_insert(Column { ..*column });
        }
    }
    let table = |(name, columns): (_, BTreeMap<_, _>)| Table {
        name,
        columns: Vec::from_iter(columns.into_values()).leak(),
    };
    Layout { tables: Vec::from_iter(tables.into_iter().map(table)).leak(), ..*layout }
}

/// OVN's rows, in the layouts that [`Self::layout`] gives.
#[derive(Clone, Debug, Default)]
pub struct Databases {
    pub southbound: Dump,
    /// A driver that reads the Southbound database does without it, but only this one records drains.
    pub northbound: Option<Dump>,
}

impl Databases {
    /// Returns what to read of a database. That is little unless a driver finds its addresses there.
    pub fn layout(database: OvnDatabase, is_drivers: bool) -> &'static Layout {
        match (database, is_drivers) {
            (OvnDatabase::Southbound, true) => &SOUTHBOUND,
            (OvnDatabase::Southbound, false) => &CHASSIS,
            (OvnDatabase::Northbound, true) => &NORTHBOUND,
            (OvnDatabase::Northbound, false) => &DRAINS,
        }
    }

    /// Parses the rows that a driver reads.
    pub(super) fn view(&self, database: OvnDatabase) -> Ovn {
        match database {
            OvnDatabase::Southbound => Ovn::Southbound(self.southbound.view()),
            OvnDatabase::Northbound => {
                Ovn::Northbound(self.northbound.as_ref().map(Dump::view).unwrap_or_default())
            }
        }
    }

    /// Lists the rows of a table. No table that is read has the same name in both databases but for the groups, and
    /// of those this gives the Northbound ones.
    pub(super) fn rows(&self, table: &str) -> impl Iterator<Item = &Row> + use<'_> {
        self.table(table).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn row(&self, table: &str, uuid: Uuid) -> Option<&Row> {
        self.table(table)?.get(&uuid)
    }

    fn table(&self, name: &str) -> Option<&BTreeMap<Uuid, Row>> {
        self.northbound.iter().chain([&self.southbound]).find_map(|dump| dump.tables.get(name))
    }
}
