//! A database with every kind of column, a replica of it, and ways to watch a client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::ovsdb::{Cause, Client, ClientStatus, Options, Tls};
use reconcilers::db::{Clause, Column, Conditions, Dump, Layout, Replica, Row, Table, Uuid, View};
use serde_json::{Value, json};
use testkit::ovsdb::Server;
use testkit::pki::Identity;
use testkit::wait::{TIMEOUT, was_woken, when_woken};
use tokio::sync::Notify;

pub const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ovsdb/zoo.ovsschema");

/// Leaves out `notes` and `weight`, and asks for a column and a table that the schema lacks.
pub const ZOO: &Layout = &Layout {
    database: "Zoo",
    global: "Global",
    tables: &[
        Table { name: "Pen", columns: &[Column::whole("name")] },
        Table { name: "Keeper", columns: &[Column::whole("name")] },
        Table {
            name: "Animal",
            columns: &[
                Column::whole("name"),
                Column::whole("legs"),
                Column::whole("tame"),
                Column::whole("fed"),
                Column::whole("nickname"),
                Column::whole("foods"),
                Column::whole("colours"),
                Column::whole("home"),
                Column::whole("visits"),
                Column::keys("tags", &["kept", "zoo:*"]),
                Column::whole("meals"),
                Column::whole("badge"),
                Column::whole("wings"),
            ],
        },
    ],
};

#[derive(Clone, Debug, Default)]
pub struct Zoo {
    pub rows: im::OrdMap<(String, Uuid), Row>,
    /// How often `set` was called.
    pub sets: usize,
}

impl PartialEq for Zoo {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
    }
}

impl Replica for Zoo {
    const LAYOUT: &'static Layout = ZOO;

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        self.sets += 1;
        let old = match row {
            Some(row) => self.rows.insert((table.into(), uuid), row.clone()),
            None => self.rows.remove(&(table.into(), uuid)),
        };
        assert_ne!(old.as_ref(), row, "{table} {uuid} was set to what it was");
    }
}

pub fn names(view: &View<Zoo>) -> String {
    let names: BTreeSet<&str> =
        view.rows.rows.values().filter_map(|row| Some(&**row.text("name")?)).collect();
    Vec::from_iter(names).join(" ")
}

pub fn animals_where(clauses: impl IntoIterator<Item = Clause>) -> Conditions {
    Conditions([("Animal", clauses.into_iter().collect())].into())
}

pub fn named(names: &[&str]) -> Conditions {
    animals_where(names.iter().map(|name| Clause::equals("name", *name)))
}

pub fn add(server: &Server, name: &str) -> Uuid {
    let results = server.transact(json!(["Zoo", {"op": "insert", "table": "Animal", "row": {"name": name}}]));
    results[0]["uuid"][1].as_str().unwrap().parse().unwrap()
}

pub fn update(server: &Server, name: &str, row: Value) {
    server.transact(
        json!(["Zoo", {"op": "update", "table": "Animal", "where": [["name", "==", name]], "row": row}]),
    );
}

pub fn remove(server: &Server, name: &str) {
    server.transact(json!(["Zoo", {"op": "delete", "table": "Animal", "where": [["name", "==", name]]}]));
}

pub fn initialise(server: &Server) {
    server.transact(json!(["Zoo", {"op": "insert", "table": "Global", "row": {}}]));
}

/// Holds an ant.
pub fn standalone() -> Server {
    let server = Server::empty(SCHEMA);
    initialise(&server);
    add(&server, "ant");
    server
}

/// Holds an ant. Unlike a standalone server, even a cluster of one can resume a monitor.
pub fn cluster(size: usize) -> Vec<Server> {
    let members = Server::cluster(SCHEMA, "Zoo", size);
    initialise(&members[0]);
    add(&members[0], "ant");
    members
}

/// Converts the database to a schema that has `wings` and `Keeper`, and lacks `legs`.
pub fn convert(server: &Server) {
    let mut schema: Value = serde_json::from_slice(&std::fs::read(SCHEMA).unwrap()).unwrap();
    schema["version"] = "2.0.0".into();
    schema["tables"]["Keeper"] = schema["tables"]["Pen"].clone();
    let columns = schema["tables"]["Animal"]["columns"].as_object_mut().unwrap();
    let legs = columns.remove("legs").unwrap();
    columns.insert("wings".into(), legs);
    std::fs::write(server.dir().join("new.ovsschema"), schema.to_string()).unwrap();
    server.client("convert", &["new.ovsschema"]);
}

/// Reads the rows with `ovsdb-client` and `select`, which shares no parser with a monitor.
pub fn selected(server: &Server, layout: &Layout) -> Dump {
    let schema: Value = serde_json::from_str(&server.client("get-schema", &[layout.database])).unwrap();
    let mut dump = Dump::default();
    for table in layout.tables {
        let Some(columns) = schema["tables"][table.name]["columns"].as_object() else {
            dump.missing.insert(table.name.into());
            continue;
        };
        let absent = table.columns.iter().filter(|column| !columns.contains_key(column.name));
        dump.missing.extend(absent.map(|column| format!("{}.{}", table.name, column.name)));
        let results =
            server.transact(json!([layout.database, {"op": "select", "table": table.name, "where": []}]));
        let row = |row: &Value| {
            (row["_uuid"][1].as_str().unwrap().parse().unwrap(), Row::from_json(table, row).unwrap())
        };
        dump.tables
            .insert(table.name, BTreeMap::from_iter(results[0]["rows"].as_array().unwrap().iter().map(row)));
    }
    dump
}

pub fn options(remotes: &str) -> Options {
    Options {
        max_backoff: Duration::from_millis(40),
        timeout: TIMEOUT,
        ..Options::new(remotes.parse().unwrap())
    }
}

/// Returns the default options of a client of this server.
pub fn options_for(server: &Server) -> Options {
    Options::new(server.remote().parse().unwrap())
}

/// Returns the files of an identity as the client takes them.
pub fn tls(identity: &Identity) -> Tls {
    let Identity { private_key, certificate, ca_cert } = identity.clone();
    Tls { private_key, certificate, ca_cert }
}

/// Waits only on the client's notifications, so one that is missing fails the test.
pub struct Watched {
    pub client: Client<Zoo>,
    wake: Arc<Notify>,
}

impl Watched {
    pub fn new(options: Options, conditions: Conditions) -> Self {
        let wake = Arc::new(Notify::new());
        Self { client: Client::spawn(options, conditions, wake.clone()).unwrap(), wake }
    }

    /// Starts a client of every row, and waits until it has loaded an ant.
    pub async fn loaded(options: Options) -> Self {
        let watched = Self::new(options, Conditions::default());
        watched.shows("ant").await;
        watched
    }

    pub async fn until(&self, mut holds: impl FnMut(&View<Zoo>, &ClientStatus) -> bool) -> View<Zoo> {
        let look = || holds(&self.client.view(), &self.client.status()).then(|| self.client.view());
        when_woken(&self.wake, look, || format!("{:#?} {:#?}", self.client.view(), self.client.status()))
            .await
    }

    pub async fn shows(&self, expected: &str) -> View<Zoo> {
        self.until(|view, _| view.stale.is_none() && names(view) == expected).await
    }

    pub async fn fails(&self, expected: impl Fn(&Cause) -> bool) -> View<Zoo> {
        let view =
            self.until(|_, status| status.error.as_ref().is_some_and(|error| expected(&error.cause))).await;
        assert_eq!(view.stale, self.client.status().error.map(|error| error.to_string()));
        view
    }

    /// Returns true if there was a notification since the last wait.
    pub fn woke(&self) -> bool {
        was_woken(&self.wake)
    }
}
