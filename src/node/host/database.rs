//! An OVSDB database whose rows are part of the host: they are observed as objects, and written from changes.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use reconcilers::db::{Conditions, Layout, Op, Replica, Row, Uuid, View};
use reconcilers::plan::Change;
use reconcilers::state::{HostObject, ReadFault};
use tokio::sync::Notify;

use crate::backend_task::{Outcomes, Reading};
use crate::ovsdb::{Client, Options};

/// Says which rows of a database are read, and how changes to them are written.
pub(super) trait RowCodec: Clone + Default + Send + Sync + 'static {
    const LAYOUT: &'static Layout;

    /// Returns the operations that make a change, and none if it is already made.
    fn operations(tables: &HostRows<Self>, change: &Change<HostObject>) -> Result<Vec<Op>, String>;
}

#[derive(Clone, Default)]
pub(super) struct HostRows<S>(im::OrdMap<(&'static str, Uuid), Arc<Row>>, PhantomData<S>);

impl<S: RowCodec> Replica for HostRows<S> {
    const LAYOUT: &'static Layout = S::LAYOUT;

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        let Some(table) = S::LAYOUT.tables.iter().find(|known| known.name == table) else { return };
        match row {
            Some(row) => self.0.insert((table.name, uuid), row.clone().into()),
            None => self.0.remove(&(table.name, uuid)),
        };
    }
}

impl<S> HostRows<S> {
    pub fn get(&self, table: &'static str, uuid: Uuid) -> Option<&Row> {
        self.0.get(&(table, uuid)).map(Arc::as_ref)
    }

    pub fn rows(&self, table: &'static str) -> impl Iterator<Item = (Uuid, &Row)> {
        self.0.range((table, Uuid::nil())..=(table, Uuid::max())).map(|((_, uuid), row)| (*uuid, &**row))
    }

    pub fn named(&self, table: &'static str, name: &str) -> Option<(Uuid, &Row)> {
        self.rows(table).find(|(_, row)| row.text("name").is_some_and(|own| &**own == name))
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
