//! Judges whether a server's copy of a database can be trusted, by what its `_Server` database says.

use std::collections::{BTreeMap, HashMap};

use reconcilers::db::Uuid;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cause, Options};

/// This outlives the connections, so that it can recognise a member whose data is older than what was already seen.
#[derive(Default)]
pub(super) struct Cluster {
    database: &'static str,
    leader_only: bool,
    /// If the remotes name a cluster, no other may be used.
    named: Option<Uuid>,
    /// The rows in use come from this cluster. Nil stands for a standalone server.
    id: Option<Uuid>,
    /// The server that reported last belongs to this cluster.
    offered: Option<Uuid>,
    /// This holds the highest Raft index that was seen in each cluster.
    indexes: HashMap<Uuid, u64>,
    /// The server that reported last is a relay.
    pub is_relay: bool,
}

/// The tables of the `_Server` database in a `monitor` reply or an `update`. In both, `new` is the whole row.
#[derive(Deserialize)]
pub(super) struct ServerReport {
    #[serde(rename = "Database", default)]
    rows: BTreeMap<String, RowUpdate>,
}

#[derive(Deserialize)]
struct RowUpdate {
    new: Option<DatabaseRow>,
}

#[derive(Deserialize)]
struct DatabaseRow {
    name: String,
    model: String,
    connected: bool,
    leader: bool,
    cid: Value,
    index: Value,
}

impl Cluster {
    pub fn new(database: &'static str, options: &Options) -> Self {
        let leader_only = options.leader_only || options.lock.is_some();
        Self { database, leader_only, named: options.remotes.cluster, ..Self::default() }
    }

    pub fn monitor_params() -> Value {
        let columns = ["name", "model", "connected", "leader", "cid", "index"];
        json!(["_Server", "server", { "Database": { "columns": columns } }])
    }

    /// Accepts only the present server's cluster from now on, since it has proved to have the rows.
    pub fn pin(&mut self) {
        self.id = self.offered.take().or(self.id);
    }

    /// Accepts another cluster again, as is needed after one is rebuilt from a backup.
    pub fn unpin(&mut self) {
        self.id = None;
    }

    /// Judges a server's first report, which lists all its databases.
    pub fn admit(&mut self, report: &ServerReport) -> Result<(), Cause> {
        let mut names: Vec<&str> = report.databases().map(|database| &*database.name).collect();
        if names.contains(&self.database) {
            return self.review(report);
        }
        names.retain(|name| *name != "_Server");
        // A server that is starting answers before it has listed its databases, and waiting mends that.
        if names.is_empty() {
            return Err(Cause::Unreachable("it serves no database yet".into()));
        }
        names.sort_unstable();
        Err(Cause::WrongDatabase { wanted: self.database, found: format!("{:.200}", names.join(" and ")) })
    }

    pub fn review(&mut self, report: &ServerReport) -> Result<(), Cause> {
        let Some(database) = report.databases().find(|database| database.name == self.database) else {
            return Ok(());
        };
        self.offered = None;
        if !database.connected {
            return Err(Cause::CutOff);
        }
        let id = database.cid[1].as_str().and_then(|id| id.parse().ok());
        if let Some(named) = self.named.filter(|named| id != Some(*named)) {
            return Err(Cause::NotOfCluster(named));
        }
        // A relay does not say which cluster it serves.
        self.is_relay = database.model == "relay";
        if !self.is_relay {
            let id = id.unwrap_or_default();
            self.offered = Some(id);
            if self.id.is_some_and(|used| used != id) {
                return Err(Cause::OtherCluster);
            }
            let (index, highest) =
                (database.index.as_u64().unwrap_or(0), self.indexes.entry(id).or_default());
            if index < *highest {
                return Err(Cause::Behind);
            }
            if database.leader || !self.leader_only {
                *highest = index;
            }
        }
        if self.leader_only && !database.leader { Err(Cause::NotLeader) } else { Ok(()) }
    }
}

impl ServerReport {
    fn databases(&self) -> impl Iterator<Item = &DatabaseRow> {
        self.rows.values().filter_map(|row| row.new.as_ref())
    }
}

#[test]
fn a_server_that_has_not_listed_its_databases_yet_is_not_the_wrong_one() {
    let options = Options::new("unix:db.sock".parse().unwrap());
    let refusal = Cluster::new("Open_vSwitch", &options).admit(&ServerReport { rows: BTreeMap::new() });
    assert!(matches!(refusal, Err(Cause::Unreachable(_))), "{refusal:?}");
}
