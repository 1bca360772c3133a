//! Real `ovsdb-server` processes in temporary directories, for any test that needs one.
#![allow(
    dead_code,
    clippy::unwrap_used,
    clippy::panic,
    reason = "test code, of which each binary uses a part"
)]

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ovn_reconciler::ovsdb::{Options, Remotes, Tls};
use serde_json::Value;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A file of the bundled cloud, such as `sb.db` or `ovs/cmp-1.db`.
pub fn alpha(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/clouds/alpha").join(name)
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()))
        .stdin(Stdio::null());
    command
}

fn missing(program: &str, error: std::io::Error) -> ! {
    panic!("cannot run {program} ({error}): install openvswitch-common, openvswitch-switch and openssl")
}

/// Runs a program in `dir`, which must succeed, and returns its output.
pub fn run(dir: &Path, program: &str, args: &[&str]) -> String {
    let output =
        command(program).args(args).current_dir(dir).output().unwrap_or_else(|error| missing(program, error));
    assert!(output.status.success(), "{program} {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A free port on a loopback address of its own, so that it stays free while its server is down.
pub fn free_address() -> SocketAddr {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let host = (std::process::id() % 0xfe00 + 0x100) << 8 | (COUNT.fetch_add(1, Ordering::Relaxed) % 254 + 1);
    TcpListener::bind((Ipv4Addr::from(127 << 24 | host), 0)).unwrap().local_addr().unwrap()
}

/// Serves the file `db` of its directory on a unix socket. Killed when dropped.
pub struct Server {
    dir: TempDir,
    args: Vec<String>,
    child: Option<Child>,
}

impl Server {
    /// Not started, and without a database file.
    pub fn unstarted() -> Self {
        Self { dir: TempDir::new().unwrap(), args: Vec::new(), child: None }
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

    /// The members of a new Raft cluster, made from a schema or a standalone database file.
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
        let child = server.env("OVS_RUNDIR", self.dir()).spawn();
        self.child = Some(child.unwrap_or_else(|error| missing("ovsdb-server", error)));
        let deadline = Instant::now() + PATIENCE;
        while UnixStream::connect(self.dir().join("ctl")).is_err() {
            let running = self.child.as_mut().unwrap().try_wait().unwrap().is_none();
            assert!(running && Instant::now() < deadline, "ovsdb-server did not start: {}", self.log());
            std::thread::sleep(Duration::from_millis(5));
        }
        // It answers once all its listeners are open.
        self.control(&["version"]);
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Listens on TCP too, or with `tls` on TLS, and returns that remote. Restarts the server for TLS.
    pub fn listen(&mut self, tls: Option<&Tls>) -> String {
        let (method, address) = (if tls.is_some() { "ssl" } else { "tcp" }, free_address());
        let listener = format!("p{method}:{}:{}", address.port(), address.ip());
        self.add_args([format!("--remote={listener}")]);
        if let Some(Tls { private_key, certificate, ca_cert }) = tls {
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

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn file(&self) -> PathBuf {
        self.dir().join("db")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("db.sock")
    }

    /// `unix:PATH`
    pub fn remote(&self) -> String {
        format!("unix:{}", self.socket().display())
    }

    pub fn options(&self) -> Options {
        Options::new(self.remote().parse::<Remotes>().unwrap())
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
            let exit = self.child.as_mut().map(Child::try_wait);
            eprintln!("log of {} (exit: {exit:?}):\n{}", self.remote(), self.log());
        }
        self.kill();
    }
}

/// A certificate authority made by `ovs-pki`.
pub struct Pki(TempDir);

impl Pki {
    pub fn create() -> Self {
        let pki = Self(TempDir::new().unwrap());
        pki.run(&["init"]);
        pki
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    fn run(&self, args: &[&str]) {
        let dir = format!("--dir={}/pki", self.dir().display());
        run(self.dir(), "ovs-pki", &[&[&dir, "--log=log", "--batch"], args].concat());
    }

    pub fn issue(&self, name: &str) -> Tls {
        self.run(&["req+sign", name, "switch"]);
        Tls {
            private_key: self.dir().join(format!("{name}-privkey.pem")),
            certificate: self.dir().join(format!("{name}-cert.pem")),
            ca_cert: self.dir().join("pki/switchca/cacert.pem"),
        }
    }
}
