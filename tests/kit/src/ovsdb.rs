//! Starts real `ovsdb-server` processes in temporary directories.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use reconcilers::db::{Conditions, Dump, Replica, Row, Test, View};
use reconcilers::settings::Driver;
use reconcilers::snapshot::Ovn;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::pki::Identity;
use crate::process::{Process, command, run};

/// Returns the view that a client would have of a server with these rows, under these conditions.
pub fn view_where<R: Replica>(dump: &Dump, conditions: Conditions) -> View<R> {
    let mut sent = dump.clone();
    for (table, rows) in &mut sent.tables {
        let Some(clauses) = conditions.0.get(table) else { continue };
        let (mentions, plain): (Vec<_>, Vec<_>) = clauses.iter().partition(|it| it.test == Test::Mentions);
        let is_selected = |row: &Row| plain.iter().any(|clause| clause.holds(row.get(clause.column)));
        let selected = dump.tables[table].values().filter(|row| !mentions.is_empty() && is_selected(row));
        let words: BTreeSet<_> = selected.flat_map(Row::words).collect();
        rows.retain(|_, row| {
            is_selected(row)
                || mentions.iter().any(|it| row.get(it.column).words().any(|it| words.contains(it)))
        });
    }
    View { conditions, ..sent.view() }
}

/// Does the same for the database that a driver reads.
pub fn ovn_where(driver: Driver, dump: &Dump, conditions: Conditions) -> Ovn {
    match driver {
        Driver::Northbound => Ovn::Northbound(view_where(dump, conditions)),
        _ => Ovn::Southbound(view_where(dump, conditions)),
    }
}

/// Returns a free port on a loopback address of its own, so that it stays free while its server is down.
pub fn free_address() -> SocketAddr {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let host = (std::process::id() % 0xfe00 + 0x100) << 8 | (COUNT.fetch_add(1, Ordering::Relaxed) % 254 + 1);
    // A child that another test is starting can hold this socket for a moment. Unless it listens, it blocks no server.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::from(127 << 24 | host), 0).into()).unwrap();
    socket.local_addr().unwrap()
}

/// An `ovsdb-server` that serves the file `db` of its directory on a unix socket. It is killed when this is
/// dropped.
pub struct Server {
    dir: TempDir,
    args: Vec<String>,
    process: Option<Process>,
}

impl Server {
    /// Prepares a server that is not started and has no database file yet.
    pub fn unstarted() -> Self {
        Self { dir: TempDir::new().unwrap(), args: Vec::new(), process: None }
    }

    /// Serves a copy of a database file.
    pub fn copy_of(file: impl AsRef<Path>) -> Self {
        let server = Self::unstarted();
        std::fs::write(server.file(), std::fs::read(file).unwrap()).unwrap();
        server.started()
    }

    /// Serves a database without rows.
    pub fn empty(schema: impl AsRef<Path>) -> Self {
        let server = Self::unstarted();
        server.tool(&["create", "db", schema.as_ref().to_str().unwrap()]);
        server.started()
    }

    /// Starts the members of a new Raft cluster, from a schema or a standalone database file.
    pub fn cluster(source: impl AsRef<Path>, database: &str, size: usize) -> Vec<Self> {
        let members: Vec<Self> = (0..size).map(|_| Self::unstarted()).collect();
        let raft: Vec<String> =
            members.iter().map(|member| format!("unix:{}/raft", member.dir().display())).collect();
        members[0].tool(&["create-cluster", "db", source.as_ref().to_str().unwrap(), &raft[0]]);
        for (member, address) in members.iter().zip(&raft).skip(1) {
            member.tool(&["join-cluster", "db", database, address, &raft[0]]);
        }
        let join = |member: Self| {
            let member = member.started();
            member.wait_connected(database);
            member
        };
        members.into_iter().map(join).collect()
    }

    /// Adds arguments for `ovsdb-server`, from the next start on.
    pub fn add_args(&mut self, args: impl IntoIterator<Item = String>) {
        self.args.extend(args);
    }

    fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        let mut server = command("ovsdb-server");
        server
            .args(["db", "--no-chdir", "-vconsole:off", "-vsyslog:off"])
            .args(&self.args)
            .current_dir(self.dir());
        let dir = self.dir().display();
        server.args([
            format!("--log-file={dir}/log"),
            format!("--unixctl={dir}/ctl"),
            format!("--remote=p{}", self.remote()),
        ]);
        self.process =
            Some(Process::start_listening(server.env("OVS_RUNDIR", self.dir()), &self.dir().join("ctl")));
        // It answers once all its listeners are open.
        self.control(&["version"]);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    /// Listens on TCP too, or with `tls` on TLS, and returns that remote. Restarts the server for TLS.
    pub fn listen(&mut self, tls: Option<&Identity>) -> String {
        let (method, address) = (if tls.is_some() { "ssl" } else { "tcp" }, free_address());
        let listener = format!("p{method}:{}:{}", address.port(), address.ip());
        self.add_args([format!("--remote={listener}")]);
        if let Some(Identity { private_key, certificate, ca_cert }) = tls {
            let files = [("private-key", private_key), ("certificate", certificate), ("ca-cert", ca_cert)];
            self.add_args(files.map(|(option, path)| format!("--{option}={}", path.display())));
            self.kill();
            self.start();
        } else {
            self.control(&["ovsdb-server/add-remote", &listener]);
            self.control(&["version"]);
        }
        format!("{method}:{address}")
    }

    /// Has an OVN database listen on TCP too, with the shortest inactivity probe that there is: one second.
    pub fn listen_with_probe(&self, database: &str, global: &str) -> String {
        let address = free_address();
        let row =
            json!({"target": format!("ptcp:{}:{}", address.port(), address.ip()), "inactivity_probe": 1000});
        self.transact(json!([
            database,
            {"op": "insert", "table": "Connection", "row": row, "uuid-name": "new"},
            {"op": "update", "table": global, "where": [], "row": {"connections": ["named-uuid", "new"]}},
        ]));
        self.control(&["ovsdb-server/add-remote", &format!("db:{database},{global},connections")]);
        self.control(&["vlog/set", "jsonrpc:file:dbg"]);
        format!("tcp:{address}")
    }

    /// Counts the probes that clients have answered since [`Self::listen_with_probe`].
    pub fn answered_probes(&self) -> usize {
        self.log().matches(r#"received reply, result=[], id="echo""#).count()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn file(&self) -> PathBuf {
        self.dir().join("db")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("db.sock")
    }

    /// Returns the server's remote, in the form `unix:PATH`.
    pub fn remote(&self) -> String {
        format!("unix:{}", self.socket().display())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir().join("log")).unwrap_or_default()
    }

    /// Runs `ovsdb-tool` in the server's directory.
    pub fn tool(&self, args: &[&str]) -> String {
        run(self.dir(), "ovsdb-tool", args)
    }

    /// Runs `ovs-appctl` on the server.
    pub fn control(&self, args: &[&str]) -> String {
        let target = format!("--target={}/ctl", self.dir().display());
        run(self.dir(), "ovs-appctl", &[&["--timeout=60", &target], args].concat())
    }

    /// Runs `ovsdb-client VERB SERVER ARGS`.
    pub fn client(&self, verb: &str, args: &[&str]) -> String {
        run(
            self.dir(),
            "ovsdb-client",
            &[&["--timeout=60", "--no-leader-only", verb, &self.remote()], args].concat(),
        )
    }

    /// Commits `[DATABASE, OPERATION...]` with `ovsdb-client`, and returns the results.
    pub fn transact(&self, transaction: Value) -> Vec<Value> {
        let results: Vec<Value> =
            serde_json::from_str(&self.client("transact", &[&transaction.to_string()])).unwrap();
        assert!(results.iter().all(|result| result["error"].is_null()), "{transaction}: {results:?}");
        results
    }

    /// Waits until this member is part of a working cluster.
    pub fn wait_connected(&self, database: &str) {
        run(self.dir(), "ovsdb-client", &["--timeout=60", "wait", &self.remote(), database, "connected"]);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("log of {}:\n{}", self.remote(), self.log());
        }
        self.kill();
    }
}
