//! The Northbound database of the node's own OVN: its rows as objects, and the operations that change them.

use std::collections::BTreeSet;

use im::ordset::DiffItem;
use reconcilers::db::{Atom, Column, Datum, Layout, Mutation, Op, Row, Table, Uuid};
use reconcilers::plan::{Change, Inventory};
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

    fn label_column(table: &str) -> &'static str {
        let known = LocalTable::iter().find(|known| known.name() == table);
        known.and_then(|table| table.identity().last().copied()).unwrap_or_default()
    }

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

/// Keeps the database's rows as objects, and decodes again only what may have changed.
#[derive(Default)]
pub(super) struct LocalRows {
    tables: HostRows<LocalOvn>,
    objects: Inventory<HostObject>,
}

impl LocalRows {
    pub fn update(&mut self, tables: HostRows<LocalOvn>) -> &Inventory<HostObject> {
        // There is a MAC binding for each address, and a static route for each subnet. The other rows are few, and refer
        // to each other.
        let changed = tables.changes_since(&self.tables);
        let changed_in =
            |table: LocalTable| changed.iter().filter(move |it| it.0 == table.name()).map(|it| it.1);
        let mut routes = BTreeSet::from_iter(changed_in(LocalTable::StaticRoute));
        for uuid in changed_in(LocalTable::Router) {
            let [(old_name, old), (name, new)] = [&self.tables, &tables].map(|tables| {
                let router = tables.get(LocalTable::Router.name(), uuid);
                router.map(|it| (it.text("name"), it.uuids("static_routes"))).unwrap_or_default()
            });
            if old_name == name {
                routes.extend(old.diff(&new).map(|(DiffItem::Add(it) | DiffItem::Remove(it))| *it));
            } else {
                routes.extend(old.iter().chain(&new));
            }
        }
        // A route is decoded with the identity of its BFD session.
        if changed_in(LocalTable::Bfd).next().is_some() {
            routes.extend(tables.rows(LocalTable::StaticRoute.name()).map(|(uuid, _)| uuid));
        }
        let others_changed = changed.iter().any(|(table, _)| *table != LocalTable::MacBinding.name());
        let objects = |tables: &HostRows<LocalOvn>| {
            let mut objects = Vec::new();
            for table in LocalTable::iter() {
                let uuids: Vec<_> = match table {
                    LocalTable::MacBinding => changed_in(table).collect(),
                    LocalTable::StaticRoute => routes.iter().copied().collect(),
                    _ if others_changed => tables.rows(table.name()).map(|(uuid, _)| uuid).collect(),
                    _ => continue,
                };
                let rows = uuids.into_iter().filter_map(|uuid| Some((uuid, tables.get(table.name(), uuid)?)));
                objects.extend(rows.map(|row| HostObject::from(tables.decoded(table, row))));
            }
            objects
        };
        for old in objects(&self.tables) {
            self.objects.remove(&old);
        }
        self.objects.extend(objects(&tables));
        self.tables = tables;
        &self.objects
    }
}

impl HostRows<LocalOvn> {
    /// Finds the rows that have the same key as `wanted`.
    fn find(&self, wanted: &LocalRow) -> Vec<(Uuid, LocalRow)> {
        let table = wanted.table.name();
        let label = wanted.values(LocalOvn::label_column(table)).next().unwrap_or_default();
        let rows = self.labelled(table, label).map(|row| (row.0, self.decoded(wanted.table, row)));
        rows.filter(|(_, row)| row.key() == wanted.key()).collect()
    }

    /// Decodes a row, with the name of the one that holds it.
    fn decoded(&self, table: LocalTable, (uuid, row): (Uuid, &Row)) -> LocalRow {
        let holder = table.parent().and_then(|(parent, column)| {
            self.rows(parent.name()).filter(|(_, holder)| holder.uuids(column).contains(&uuid)).last()
        });
        self.decode(table, holder.and_then(|(_, holder)| holder.text("name")).map(|name| &**name), row)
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
                matches!(column, "bfd" | "bfd_sessions").then(|| datum.uuids()).into_iter().flatten();
            let sessions = sessions.filter_map(|uuid| self.get(LocalTable::Bfd.name(), uuid));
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
                let mut sessions = self.rows(LocalTable::Bfd.name());
                let session = sessions.find(|row| self.decoded(LocalTable::Bfd, *row).id() == value);
                session.map(|(uuid, _)| Atom::Uuid(uuid))
            }
            _ => Some(value.into()),
        }
    }
}

#[test]
fn rows_that_are_followed_change_by_change_equal_those_that_are_read_afresh() {
    use reconcilers::db::Replica;

    let mut rng = fastrand::Rng::with_seed(1);
    let (mut tables, mut kept, mut held) = (HostRows::<LocalOvn>::default(), LocalRows::default(), 0);
    for _ in 0..600 {
        let (table, number) = (rng.usize(..4), rng.u128(..3));
        let (uuid, variant) = (Uuid::from_u128(number), rng.u128(..3));
        let (table, row) = match table {
            0 => (LocalTable::Router, Row::default().with("static_routes", Uuid::from_u128(rng.u128(..3)))),
            1 => (LocalTable::StaticRoute, Row::default().with("bfd", Uuid::from_u128(rng.u128(..3)))),
            2 => (LocalTable::Bfd, Row::default()),
            _ => (LocalTable::MacBinding, Row::default()),
        };
        let row = row.with(LocalOvn::label_column(table.name()), &*format!("{number}-{variant}"));
        tables.set(table.name(), uuid, (rng.u8(..4) > 0).then_some(&row));
        let objects = kept.update(tables.clone());
        assert_eq!(objects, LocalRows::default().update(tables.clone()));
        assert_eq!(objects.iter().count(), tables.changes_since(&HostRows::default()).len());
        for row in objects.iter().filter_map(HostObject::try_as_local_row_ref) {
            assert!(matches!(&tables.find(row)[..], [(_, found)] if found == row));
            held += usize::from(row.parent.is_some());
        }
    }
    assert!(held > 100);
}
