//! An OVSDB database whose rows are part of the host: they are observed as objects, and written from changes.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use im::ordmap::DiffItem;
use reconcilers::db::{Conditions, Layout, Op, Replica, Row, Uuid, View};
use reconcilers::plan::Change;
use reconcilers::state::{HostObject, ReadFault};
use tokio::sync::Notify;

use crate::backend_task::{Outcomes, Reading};
use crate::ovsdb::{Client, Options};

/// Says which rows of a database are read, and how changes to them are written.
pub(super) trait RowCodec: Clone + Default + Send + Sync + 'static {
    const LAYOUT: &'static Layout;

    /// Returns the column by which a table's rows are looked up.
    fn label_column(_table: &str) -> &'static str {
        "name"
    }

    /// Returns the operations that make a change, and none if it is already made.
    fn operations(tables: &HostRows<Self>, change: &Change<HostObject>) -> Result<Vec<Op>, String>;
}

#[derive(Clone, Default)]
pub(super) struct HostRows<S> {
    rows: im::OrdMap<RowId, Arc<Row>>,
    by_label: im::OrdSet<(Arc<str>, RowId)>,
    codec: PhantomData<S>,
}

/// A row's table and UUID.
type RowId = (&'static str, Uuid);

impl<S: RowCodec> Replica for HostRows<S> {
    const LAYOUT: &'static Layout = S::LAYOUT;

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        let Some(table) = S::LAYOUT.tables.iter().find(|known| known.name == table) else { return };
        let id = (table.name, uuid);
        let entry = |row: &Row| (row.text(S::label_column(table.name)).cloned().unwrap_or_default(), id);
        if let Some(old) = self.rows.remove(&id) {
            self.by_label.remove(&entry(&old));
        }
        if let Some(row) = row {
            self.rows.insert(id, row.clone().into());
            self.by_label.insert(entry(row));
        }
    }
}

impl<S> PartialEq for HostRows<S> {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
    }
}

impl<S> HostRows<S> {
    pub fn get(&self, table: &'static str, uuid: Uuid) -> Option<&Row> {
        self.rows.get(&(table, uuid)).map(Arc::as_ref)
    }

    pub fn rows(&self, table: &'static str) -> impl Iterator<Item = (Uuid, &Row)> {
        self.rows.range((table, Uuid::nil())..=(table, Uuid::max())).map(|((_, uuid), row)| (*uuid, &**row))
    }

    /// Lists the rows that have this text in their [`RowCodec::label_column`].
    pub fn labelled(&self, table: &'static str, label: &str) -> impl Iterator<Item = (Uuid, &Row)> {
        let [first, last] = [Uuid::nil(), Uuid::max()].map(|uuid| (Arc::<str>::from(label), (table, uuid)));
        self.by_label
            .range(first..=last)
            .filter_map(|&(_, (table, uuid))| Some((uuid, self.get(table, uuid)?)))
    }

    pub fn named(&self, table: &'static str, name: &str) -> Option<(Uuid, &Row)> {
        self.labelled(table, name).next()
    }

    /// Lists the rows that were added, changed or deleted since `old`.
    pub fn changes_since(&self, old: &Self) -> Vec<RowId> {
        let ids = old.rows.diff(&self.rows).map(|item| match item {
            DiffItem::Add(id, _) | DiffItem::Update { new: (id, _), .. } | DiffItem::Remove(id, _) => *id,
        });
        ids.collect()
    }
}

pub(super) fn fresh_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid()
}

pub(super) struct HostDatabase<S>(Arc<Client<HostRows<S>>>);

impl<S: RowCodec> HostDatabase<S> {
    pub fn spawn(options: Options, wake: &Arc<Notify>) -> anyhow::Result<Self> {
        Ok(Self(Client::spawn(options, Conditions::default(), wake.clone())?.into()))
    }

    pub fn reading(&self) -> Reading<View<HostRows<S>>> {
        let view = self.0.view();
        match (&view.stale, self.0.status().error) {
            (None, _) => Ok(view),
            (Some(_), None) => Err(ReadFault::Loading),
            (Some(_), Some(error)) => Err(ReadFault::Failed(error.to_string())),
        }
    }

    /// Makes changes that are independent of each other: in one transaction or, if that fails, in one each.
    pub fn apply(&self, changes: &[&Change<HostObject>]) -> BoxFuture<'static, Outcomes> {
        let (client, changes): (_, Vec<_>) = (self.0.clone(), changes.iter().copied().cloned().collect());
        Box::pin(async move {
            if changes.len() > 1 && commit(&client, &changes).await.is_ok() {
                return vec![Ok(()); changes.len()];
            }
            let mut outcomes = Vec::new();
            for change in changes.chunks(1) {
                outcomes.push(commit(&client, change).await);
            }
            outcomes
        })
    }
}

async fn commit<S: RowCodec>(
    client: &Client<HostRows<S>>,
    changes: &[Change<HostObject>],
) -> Result<(), String> {
    let tables = client.view().rows;
    let each = changes.iter().map(|change| S::operations(&tables, change));
    let operations = each.collect::<Result<Vec<_>, _>>()?.concat();
    if operations.is_empty() {
        return Ok(());
    }
    client.transact(operations).await.map(drop).map_err(|error| error.to_string())
}
