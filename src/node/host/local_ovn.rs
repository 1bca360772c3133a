//! The Northbound database of the node's own OVN: its rows as objects, and the operations that change them.

use std::collections::BTreeMap;

use reconcilers::db::{Atom, Column, Datum, Layout, Mutation, Op, Row, Table, Uuid};
use reconcilers::plan::Change;
use reconcilers::state::{HostObject, LocalRow, LocalTable};
use strum::IntoEnumIterator;

use super::database::{HostRows, RowCodec, fresh_uuid};

/// Declares a table with these whole columns, and then these others.
macro_rules! table {
    ($table:ident: $($whole:literal),* $(; $($other:expr),*)?) => {
        Table { name: LocalTable::$table.name(), columns: &[$(Column::whole($whole),)* $($($other),*)?] }
    };
}

type Columns = Vec<(&'static str, Datum)>;

const MARK: Column = Column::keys("external_ids", &["ovn-reconciler"]);
const OPTIONS: Column = Column::keys("options", &["network_name", "router-port", "arp_proxy"]);

#[derive(Clone, Default)]
pub(super) struct LocalOvn;

impl RowCodec for LocalOvn {
    const LAYOUT: &'static Layout = &Layout {
        database: "OVN_Northbound",
        global: "NB_Global",
        tables: &[
            table!(Router: "name", "ports", "static_routes", "policies"; MARK),
            table!(Switch: "name", "ports"; MARK),
            table!(RouterPort: "name", "mac", "networks", "gateway_chassis"; MARK),
            table!(GatewayChassis: "name", "chassis_name", "priority"; MARK),
            table!(SwitchPort: "name", "type", "addresses"; OPTIONS, MARK),
            table!(Bfd: "logical_port", "dst_ip", "status"; MARK),
            table!(StaticRoute: "ip_prefix", "nexthop", "policy", "output_port", "bfd"; MARK),
            table!(Policy: "priority", "match", "action", "nexthops", "bfd_sessions"; MARK),
            table!(MacBinding: "logical_port", "ip", "mac", "override_dynamic_mac"),
        ],
    };

    fn operations(tables: &HostRows<Self>, change: &Change<HostObject>) -> Result<Vec<Op>, String> {
        let (Change::Add(old) | Change::Update { from: old, .. } | Change::Remove(old)) = change;
        let (HostObject::LocalRow(old), HostObject::LocalRow(row)) = (old, change.object()) else {
            return Err("it is not a row".to_owned());
        };
        let table = row.table.name();
        let found = tables.find(old).into_iter().find(|(_, found)| !change.is_removal() || found == old);
        let holder = |mutation: fn(&'static str, Datum) -> Mutation, uuid: Uuid| {
            let Some(((parent, column), name)) = row.table.parent().zip(row.parent.as_ref()) else {
                return Ok(None);
            };
            let (holder, _) = tables
                .named(parent.name(), name)
                .ok_or_else(|| format!("there is no {} {name}", parent.name()))?;
            Ok::<_, String>(Some(Op::mutate(parent.name(), holder, [mutation(column, uuid.into())])))
        };
        Ok(match (change.is_removal(), found) {
            (true, None) => Vec::new(),
            (true, Some((uuid, _))) => {
                vec![holder(Mutation::Delete, uuid)?.unwrap_or(Op::delete(table, uuid))]
            }
            (false, Some((uuid, _))) => {
                let (columns, mutations) = tables.encode(row)?;
                vec![Op::update(table, uuid, columns), Op::mutate(table, uuid, mutations)]
            }
            (false, None) => {
                let uuid = fresh_uuid();
                // Nothing else keeps two routers or switches from having one name.
                let guard = matches!(row.table, LocalTable::Router | LocalTable::Switch)
                    .then(|| Op::wait_absent(table, "name", &*row.id()));
                let (columns, mutations) = tables.encode(row)?;
                let insert = [
                    Op::insert(table, uuid, &columns.into_iter().collect()),
                    Op::mutate(table, uuid, mutations),
                ];
                guard.into_iter().chain(insert).chain(holder(Mutation::Insert, uuid)?).collect()
            }
        })
    }
}

impl HostRows<LocalOvn> {
    pub fn objects(&self) -> impl Iterator<Item = LocalRow> {
        LocalTable::iter().flat_map(|table| self.decoded(table, |_| true)).map(|(_, row)| row)
    }

    /// Finds the rows that have the same key as `wanted`.
    fn find(&self, wanted: &LocalRow) -> Vec<(Uuid, LocalRow)> {
        let last = wanted.table.identity().last().copied().unwrap_or_default();
        let mut found =
            self.decoded(wanted.table, |row| row.texts(last).map(|text| &**text).eq(wanted.values(last)));
        found.retain(|(_, row)| row.key() == wanted.key());
        found
    }

    fn decoded(&self, table: LocalTable, chosen: impl Fn(&Row) -> bool) -> Vec<(Uuid, LocalRow)> {
        let mut holders = BTreeMap::new();
        if let Some((parent, column)) = table.parent() {
            for (_, holder) in self.rows(parent.name()) {
                holders.extend(holder.uuids(column).into_iter().map(|uuid| (uuid, holder.text("name"))));
            }
        }
        let decode = |(uuid, row)| {
            (uuid, self.decode(table, holders.get(&uuid).copied().flatten().map(|name| &**name), row))
        };
        self.rows(table.name()).filter(|(_, row)| chosen(row)).map(decode).collect()
    }

    fn decode(&self, table: LocalTable, parent: Option<&str>, row: &Row) -> LocalRow {
        let text = |atom: &Atom| match atom {
            Atom::Integer(number) => Some(number.to_string()),
            Atom::Boolean(value) => Some(value.to_string()),
            Atom::Text(text) => Some(text.to_string()).filter(|text| !text.is_empty()),
            Atom::Uuid(_) => None,
        };
        let mut decoded = LocalRow::new(table, parent);
        for (column, datum) in row.columns() {
            for (key, value) in row.entries(column) {
                decoded = decoded.with(&format!("{column}:{key}"), value);
            }
            let sessions =
                datum.uuids().into_iter().filter_map(|uuid| self.get(LocalTable::Bfd.name(), uuid));
            let sessions = sessions.map(|session| self.decode(LocalTable::Bfd, None, session).id());
            let values: Vec<_> = datum.atoms().iter().filter_map(text).chain(sessions).collect();
            if !values.is_empty() {
                decoded = decoded.with_all(column, values);
            }
        }
        decoded
    }

    /// Encodes a row as the whole columns that it names, and the mutations that set its keys and leave the others.
    fn encode(&self, row: &LocalRow) -> Result<(Columns, Vec<Mutation>), String> {
        let table = row.table.name();
        let layout = LocalOvn::LAYOUT.tables.iter().find(|known| known.name == table);
        let (mut columns, mut mutations) = (Vec::new(), Vec::new());
        for (name, values) in &row.columns {
            let (column, key) =
                name.split_once(':').map_or((&**name, None), |(column, key)| (column, Some(key)));
            let known = layout.and_then(|layout| layout.columns.iter().find(|known| known.name == column));
            let column = known.ok_or_else(|| format!("{table} has no column {column}"))?.name;
            if let Some(key) = key {
                let pairs = Datum::map(values.iter().map(|value| (key.into(), value.as_str().into())));
                mutations.extend([Mutation::Delete(column, key.into()), Mutation::Insert(column, pairs)]);
            } else {
                let atom = |value: &String| {
                    self.atom(column, value).ok_or_else(|| format!("{value} cannot be the {column}"))
                };
                columns.push((column, Datum::set(values.iter().map(atom).collect::<Result<Vec<_>, _>>()?)));
            }
        }
        Ok((columns, mutations))
    }

    fn atom(&self, column: &str, value: &str) -> Option<Atom> {
        match column {
            "priority" => value.parse().ok().map(Atom::Integer),
            "override_dynamic_mac" => value.parse().ok().map(Atom::Boolean),
            "bfd" | "bfd_sessions" => {
                let sessions = self.decoded(LocalTable::Bfd, |_| true);
                sessions.iter().find(|(_, session)| session.id() == value).map(|(uuid, _)| Atom::Uuid(*uuid))
            }
            _ => Some(value.into()),
        }
    }
}
