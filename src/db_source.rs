//! Chooses where a database is read from, for both roles: a file, a snapshot or a server.
//!
//! What the command line names comes first, then the snapshot of `--from`, and then the configured server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use reconcilers::db::{Dump, Layout, Replica};
use reconcilers::snapshot::{Northbound, Southbound};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ovsdb::{self, Options, Remotes};

/// The value of `--ovs`, `--sb` or `--nb`.
#[derive(Clone, Debug)]
pub enum DbSource {
    Server(Remotes),
    File(PathBuf),
}

impl FromStr for DbSource {
    type Err = ovsdb::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_remote = text.split_once(':').is_some_and(|(method, _)| Remotes::METHODS.contains(&method));
        if is_remote { text.parse().map(Self::Server) } else { Ok(Self::File(text.into())) }
    }
}

/// The databases that the command line names.
#[derive(Clone, Debug, Default)]
pub struct DbSources {
    pub ovs: Option<DbSource>,
    pub sb: Option<DbSource>,
    pub nb: Option<DbSource>,
}

impl DbSources {
    pub fn is_empty(&self) -> bool {
        self.ovs.is_none() && self.sb.is_none() && self.nb.is_none()
    }

    /// Returns the flag that names the layout's database, and its value.
    pub fn flag(&self, layout: &Layout) -> (&'static str, Option<&DbSource>) {
        match layout.database {
            name if name == Northbound::LAYOUT.database => ("--nb", self.nb.as_ref()),
            name if name == Southbound::LAYOUT.database => ("--sb", self.sb.as_ref()),
            _ => ("--ovs", self.ovs.as_ref()),
        }
    }

    /// Returns the servers that the command line names for a database, in place of the configured ones.
    pub fn remotes(&self, layout: &Layout) -> Option<Remotes> {
        if let Some(DbSource::Server(remotes)) = self.flag(layout).1 { Some(remotes.clone()) } else { None }
    }

    pub(crate) fn is_file(&self, layout: &Layout) -> bool {
        matches!(self.flag(layout).1, Some(DbSource::File(_)))
    }

    /// Reads a database from its file or from the snapshot. Returns `None` if it must come from a server.
    pub(crate) fn saved_copy(
        &self,
        layout: &'static Layout,
        snapshot: Option<&SavedDatabases>,
    ) -> Result<Option<Dump>> {
        match self.flag(layout) {
            (flag, Some(DbSource::File(path))) => ovsdb::read_file(path, layout).context(flag).map(Some),
            (_, Some(DbSource::Server(_))) => Ok(None),
            (flag, None) => snapshot.map(|snapshot| snapshot.get(layout, flag)).transpose(),
        }
    }

    /// Reads every row of a database once. `server` is called only if there is no saved copy.
    pub async fn read_once(
        &self,
        layout: &'static Layout,
        snapshot: Option<&SavedDatabases>,
        server: impl FnOnce() -> Result<Options>,
    ) -> Result<Dump> {
        match self.saved_copy(layout, snapshot)? {
            Some(dump) => Ok(dump),
            None => Ok(ovsdb::fetch(&server()?, layout).await?),
        }
    }
}

/// The databases in one role's part of a snapshot file, by name. Their rows are stored untyped, so that they go
/// through the same parsers as a server's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedDatabases(BTreeMap<String, Value>);

impl SavedDatabases {
    pub fn new(dumps: impl IntoIterator<Item = (&'static Layout, Dump)>) -> Self {
        Self(dumps.into_iter().map(|(layout, dump)| (layout.database.to_owned(), dump.to_json())).collect())
    }

    /// Adds a database that is encoded already.
    pub fn with(mut self, layout: &Layout, json: Value) -> Self {
        self.0.insert(layout.database.to_owned(), json);
        self
    }

    fn get(&self, layout: &Layout, flag: &str) -> Result<Dump> {
        let Layout { database, global, .. } = layout;
        let json = self.0.get(*database).with_context(|| {
            format!(
                "the snapshot has no {database} database: use the configuration that it was taken with, \
                 or give that database with {flag}"
            )
        })?;
        let dump = Dump::from_json(layout, json)
            .map_err(Error::msg)
            .context("the snapshot is damaged; take another")?;
        ensure!(
            dump.stale.is_some() || dump.tables.get(global).is_some_and(|rows| !rows.is_empty()),
            "the snapshot's {database} database has no {global} row, so it is incomplete; take another"
        );
        Ok(dump)
    }
}
