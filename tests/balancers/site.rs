//! One cloud for a test: its services, an `octavia.conf` that names only them, and ways to run against it.

use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ovn_reconciler::lb::{self, Config};
use ovn_reconciler::status::BalancerStatus;
use reconcilers::db::Uuid;
use serde_json::json;
use tempfile::TempDir;
use testkit::fixtures::alpha;
use testkit::http;
use testkit::lb::World;
use testkit::ovsdb::Server;
use testkit::process::{Process, run};
use testkit::wait::eventually;
use tokio::sync::watch;

use crate::PROGRAM;
use crate::services::{Agent, SECRET, Services, take_report};

pub struct Site {
    services: Arc<Mutex<Services>>,
    pub dir: TempDir,
}

/// A daemon inside the test's process. It stops when this is dropped.
pub struct Daemon(watch::Receiver<BalancerStatus>);

/// Starts a database that has no rows, and the schema of this file of the bundled cloud. The columns
/// cannot hold the values that are `missing`.
fn empty(file: &str, missing: &BTreeSet<String>) -> Server {
    let (dir, source) = (TempDir::new().unwrap(), std::fs::read_to_string(alpha(file)).unwrap());
    let values = missing.iter().filter_map(|part| Some(format!("\"{}\",", part.split_once('=')?.1)));
    let schema = values.fold(source.lines().nth(1).unwrap().to_owned(), |schema, it| schema.replace(&it, ""));
    std::fs::write(dir.path().join("schema"), schema).unwrap();
    Server::empty(dir.path().join("schema"))
}

impl Site {
    pub fn new(world: World) -> Self {
        Self::with_tls(world, None)
    }

    pub fn with_tls(world: World, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let services = Arc::new(Mutex::new(Services {
            nb: empty("nb.db", &world.missing),
            sb: empty("sb.db", &BTreeSet::new()),
            world,
            written: World::default(),
            base: String::new(),
            page_size: 2,
            fault: None,
            agent: Agent::Working,
            requests: Vec::new(),
            reports: Vec::new(),
            tokens: Vec::new(),
            token_seconds: 3000,
        }));
        let (scheme, weak) = (if tls.is_some() { "https" } else { "http" }, Arc::downgrade(&services));
        let answer = move |request| {
            weak.upgrade()
                .map_or(http::Reply::new(503, ""), |services| services.lock().unwrap().answer(request))
        };
        let address = match tls {
            Some(tls) => {
                let session = move || rustls::ServerConnection::new(tls.clone()).unwrap();
                http::serve_through(move |stream| rustls::StreamOwned::new(session(), stream), answer)
            }
            None => http::serve(answer),
        };
        let site = Self { services, dir: TempDir::new().unwrap() };
        site.services().base = format!("{scheme}://{address}");
        site.services()
            .sb
            .transact(json!(["OVN_Southbound", {"op": "insert", "table": "SB_Global", "row": {}}]));
        site.change(|_| ());
        site.start_agent();
        site.configure(&site.basic_config());
        site
    }

    fn basic_config(&self) -> String {
        let services = self.services();
        format!(
            "[service_auth]\nauth_type = password\nauth_url = {}/identity\nusername = octavia\npassword = {SECRET}\n\
             project_name = service\ndefault_domain_id = default\nregion_name = north\nvalid_interfaces = internal\n\
             [ovn]\novn_nb_connection = {}\novn_sb_connection = {}\n\
             [driver_agent]\nstatus_socket_path = {}\n[ovn_reconciler]\npoll_interval = 0.1\n",
            services.base,
            services.nb.remote(),
            services.sb.remote(),
            self.path("status.sock").display(),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Adds to the configuration. Later lines win.
    pub fn configure(&self, text: &str) {
        let before = std::fs::read_to_string(self.path("octavia.conf")).unwrap_or_default();
        std::fs::write(self.path("octavia.conf"), format!("{before}{text}\n")).unwrap();
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::load(&[self.path("octavia.conf")])?.0)
    }

    pub fn start_agent(&self) {
        let (listener, weak) =
            (UnixListener::bind(self.path("status.sock")).unwrap(), Arc::downgrade(&self.services));
        std::thread::spawn(move || {
            for (stream, services) in
                listener.incoming().flatten().filter_map(|stream| Some((stream, weak.upgrade()?)))
            {
                std::thread::spawn(move || take_report(&services, stream));
            }
        });
    }

    pub fn services(&self) -> MutexGuard<'_, Services> {
        self.services.lock().unwrap()
    }

    /// Changes the world, and writes what Neutron and OVN would write for the change.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut services = self.services();
        let result = change(&mut services.world);
        services.write_databases();
        result
    }

    pub fn observed(&self) -> World {
        self.services().observed()
    }

    pub fn status(&self, id: Uuid) -> String {
        self.services().world.status(id)
    }

    pub fn await_status(&self, id: Uuid, status: &str) {
        eventually(status, || self.status(id) == status);
    }

    pub fn destroy_rows(&self) {
        self.services()
            .nb
            .transact(json!(["OVN_Northbound", {"op": "delete", "table": "Load_Balancer", "where": []}]));
    }

    pub fn daemon(&self) -> Daemon {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        Daemon(runtime.block_on(lb::spawn(self.config().unwrap())).unwrap())
    }

    /// Starts a daemon in a process of its own.
    pub fn process(&self) -> Process {
        let args = ["run", "--octavia-config", "octavia.conf", "--state-dir", "state"];
        Process::start(&mut self.program(&args))
    }

    pub fn program(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(args).env_clear().current_dir(self.dir.path());
        command
    }

    /// Starts a daemon, and waits until it has finished its first audit.
    pub fn leader(&self) -> Daemon {
        let daemon = self.daemon();
        eventually("an audit", || matches!(daemon.state(), BalancerStatus { audits: 1.., running: 0, .. }));
        daemon
    }

    /// Runs the program without the configuration, expects this exit status, and returns stdout and stderr.
    pub fn bare(&self, args: &[&str], status: i32) -> (String, String) {
        let output = self.program(args).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{args:?}\n{stdout}{stderr}");
        assert!(!stdout.contains(SECRET) && !stderr.contains(SECRET));
        (stdout, stderr)
    }

    pub fn command(&self, args: &[&str], status: i32) -> (String, String) {
        self.bare(&[args, &["--octavia-config", "octavia.conf"]].concat(), status)
    }

    /// Writes `ovsdb-client backup` of the northbound database to a file.
    pub fn back_up(&self, name: &str) {
        let backup = run(self.dir.path(), "ovsdb-client", &["backup", &self.services().nb.remote()]);
        std::fs::write(self.path(name), backup).unwrap();
    }
}

/// A thread that is still answering shares the services, and would keep the databases running.
impl Drop for Site {
    fn drop(&mut self) {
        let mut services = self.services.lock().unwrap_or_else(PoisonError::into_inner);
        services.nb.kill();
        services.sb.kill();
    }
}

impl Daemon {
    pub fn state(&self) -> BalancerStatus {
        self.0.borrow().clone()
    }

    /// Waits for this many more audits, failed or not, and for the passes that they start.
    pub fn await_audits(&self, count: u64) {
        let goal = self.state().audits + count;
        eventually(
            "audits",
            || matches!(self.state(), BalancerStatus { audits, running: 0, .. } if audits >= goal),
        );
    }

    /// Waits until the load balancer is pending for a reason that contains `text`.
    pub fn await_reason(&self, lb: Uuid, text: &str) {
        eventually(text, || self.state().pending.get(&lb).is_some_and(|pending| pending.why.contains(text)));
    }
}
