//! Each limit of `docs/limits.md`, passed on purpose, with a cap on the program's memory and CPU time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use testkit::fixtures::alpha;
use testkit::process::Process;
use testkit::wait::eventually;

use crate::fabric::status_when;
use crate::node::{ANNOUNCED, Node, PROGRAM, on_node, set_up};
use crate::{assert_refused, stdout};

fn capped(mebibytes: u64, seconds: u32) -> Command {
    let mut command = Command::new("prlimit");
    command.args([format!("--data={}", mebibytes << 20), format!("--cpu={seconds}")]).arg(PROGRAM);
    command
}

fn run_capped(dir: &Path, mebibytes: u64, args: &str) -> Output {
    capped(mebibytes, 60).args(args.split(' ')).current_dir(dir).output().unwrap()
}

/// Takes a socket's place until it is dropped. It reads nothing, and sends each client `start` and then
/// `piece`, `count` times.
struct Flood(Arc<PathBuf>);

const ENDLESS: usize = usize::MAX;

impl Flood {
    fn at(socket: impl Into<PathBuf>, start: &[u8], piece: &[u8], count: usize) -> Self {
        Self::ending(socket, start, piece, count, b"")
    }

    fn ending(socket: impl Into<PathBuf>, start: &[u8], piece: &[u8], count: usize, end: &[u8]) -> Self {
        let socket = Arc::new(socket.into());
        let _ = fs::remove_file(&*socket);
        let (listener, owner) = (UnixListener::bind(&*socket).unwrap(), Arc::downgrade(&socket));
        let parts = Arc::new([start, piece, end].map(<[u8]>::to_vec));
        let send = move |mut client: UnixStream, [start, piece, end]: &[Vec<u8>; 3]| {
            client.write_all(start)?;
            (0..count).try_for_each(|_| client.write_all(piece))?;
            client.write_all(end)?;
            io::copy(&mut client, &mut io::sink())
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| owner.strong_count() > 0) {
                let parts = parts.clone();
                std::thread::spawn(move || send(client, &parts));
            }
        });
        Self(socket)
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        let _ = fs::remove_file(&*self.0);
    }
}

static MEBIBYTE: [u8; 1 << 20] = [b'x'; 1 << 20];

fn capped_daemon(node: &Node, mebibytes: u64) -> Process {
    let daemon =
        Process::start(capped(mebibytes, 120).args(["run", "--config-file"]).arg(node.config_file()));
    eventually("the plan is empty", || node.run(&["plan", "--check", "--no-daemon"]).status.success());
    daemon
}

#[track_caller]
fn until_status_says(node: &Node, cause: &str) {
    status_when(node, cause, |status| status["problems"].to_string().contains(cause));
}

#[test]
fn a_database_server_past_a_limit_is_refused_and_its_last_rows_stay_in_force() {
    on_node(|mut node| {
        let _daemon = capped_daemon(&node, 64);
        let watch = node.watch_kernel();
        node.sb.kill();
        let echo = format!(r#"{{"id":0,"method":"echo","params":["{}"]}}"#, "x".repeat(1000));
        for (start, piece, cause) in [
            (&br#"{"result":"#[..], &[b'['; 4096][..], "a message nests more than 64 deep"),
            (b"", echo.as_bytes(), "more than 1 MiB of echoes await an answer"),
            (br#"{"result":""#, &MEBIBYTE, "a message does not fit in memory"),
        ] {
            let _flood = Flood::at(node.sb.socket(), start, piece, ENDLESS);
            until_status_says(&node, cause);
        }
        assert_eq!(watch.writes(), [""; 0]);
        node.sb.start();
        set_up(&node.sb, "203.0.113.11", false);
        eventually("the next change arrives", || node.announced().len() == ANNOUNCED.len() - 1);
    });
}

/// Returns an OpenFlow 1.3 message.
fn openflow(kind: u8, xid: u8, body: &[u8]) -> Vec<u8> {
    [&[4, kind][..], &(body.len() as u16 + 8).to_be_bytes(), &[0, 0, 0, xid], body].concat()
}

#[test]
fn a_switch_or_frr_past_a_limit_is_refused_and_no_address_is_touched() {
    on_node(|mut node| {
        let _daemon = capped_daemon(&node, 1536);
        let watch = node.watch_kernel();
        node.vswitchd.signal("KILL");
        node.vswitchd.exit_code();
        // The daemon's requests are numbered: hello, monitor, barrier, dump.
        let (socket, hello) = (node.ovs.dir().join("br-ex.mgmt"), openflow(0, 1, &[0, 1, 0, 8, 0, 0, 0, 16]));
        let flood = Flood::at(&socket, &hello, &openflow(1, 2, &[0, 1, 0, 1]), ENDLESS);
        until_status_says(&node, "more than 1024 errors in a row");
        drop(flood);
        // One flow with an empty match and a very long instruction, and the flag for "more".
        let mut part = vec![0; 8 + 56 + 64_000];
        for (at, number) in [(0, 1_u16), (2, 1), (8, 56 + 64_000), (56, 1), (58, 4), (64, 99), (66, 64_000)] {
            part[at..at + 2].copy_from_slice(&number.to_be_bytes());
        }
        let flood =
            Flood::at(&socket, &[hello, openflow(21, 3, &[])].concat(), &openflow(19, 4, &part), ENDLESS);
        // On a busy machine, the 10 s are over first.
        status_when(&node, "the list is refused", |status| {
            let causes = ["its list of flows is longer than 128 MiB", "br-ex.mgmt: no answer in 10 seconds"];
            causes.iter().any(|cause| status["problems"].to_string().contains(cause))
        });
        drop(flood);

        node.bgpd.signal("KILL");
        node.bgpd.exit_code();
        let _flood = Flood::at("/run/frr/bgpd.vty", b"", &MEBIBYTE, ENDLESS);
        until_status_says(&node, "is longer than 256 MiB");
        assert_eq!(watch.writes(), [""; 0]);
    });
}

#[test]
fn a_long_reply_is_not_parsed_and_a_long_status_is_not_read() {
    let dir = tempfile::tempdir().unwrap();
    let _flood = Flood::ending(dir.path().join("db"), br#"{"id":1,"result":""#, &MEBIBYTE, 64, br#""}"#);
    let output = run_capped(dir.path(), 192, "desired --ovs unix:db");
    assert_refused(output, &["unix:db", "a schema or a reply is longer than 64 MiB"]);

    let _flood = Flood::at(dir.path().join("status.sock"), b"", &MEBIBYTE, ENDLESS);
    let output = run_capped(dir.path(), 1088, "status --state-dir .");
    // On a busy machine, the 10 s are over first.
    let is_late = String::from_utf8_lossy(&output.stderr).contains("it does not answer");
    assert_refused(output, &["status.sock", if is_late { "restart it" } else { "longer than 512 MiB" }]);
}

#[test]
#[ignore = "it takes 4 GiB of memory, and a minute"]
fn a_message_of_more_than_four_gibibytes_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let _flood = Flood::at(dir.path().join("db"), br#"{"result":""#, &MEBIBYTE, ENDLESS);
    let output = capped(8256, 300).args(["desired", "--ovs", "unix:db"]).current_dir(&dir).output();
    assert_refused(output.unwrap(), &["unix:db", "a message is longer than 4294967295 bytes"]);
}

#[test]
fn a_file_that_is_too_large_endless_or_too_deep_is_refused_in_little_memory() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(dir.path().join(name), text).unwrap();
    File::create(dir.path().join("sparse")).unwrap().set_len((64 << 30) + 1).unwrap();
    write("record", format!("OVSDB JSON 4294967296 {}\n{{", "0".repeat(40)));
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    write("deep.json", format!(r#"{{"format": 1, "node": {{"databases": {{"a": {deep}}}}}}}"#));
    write("deep.toml", format!("a = {deep}"));
    write("name.conf", format!("[{}]\n{}", "a".repeat(2 << 20), "a=\n".repeat(500_000)));
    write("name.toml", format!("[{}]\na = 1", "a".repeat(1025)));
    write("many.conf", format!("[DEFAULT]\n{}", "a=\n".repeat(1_000_000)));
    write(
        "dollars.conf",
        format!("[DEFAULT]\nlog_dir = {}\nlog_file = {}", "a".repeat(1 << 20), "$log_dir".repeat(99)),
    );
    let members: String = (0..100_000).map(|n| format!("tcp:a{n},")).collect();
    write("members.conf", format!("[DEFAULT]\novsdb_connection = {members}"));
    for (args, cause) in [
        ("desired --sb sparse", "larger than 64 GiB"),
        ("desired --sb record", "record 1 claims more than 4294967295 bytes"),
        ("desired --sb /dev/zero", "does not start with an OVSDB record"),
        ("plan --from sparse", "larger than 8 GiB"),
        ("plan --from /dev/zero", "not a snapshot file"),
        ("plan --from deep.json", "recursion limit"),
        ("config --config-file /dev/zero", "over 4 MiB"),
        ("plan --octavia-config sparse", "over 4 MiB"),
        ("config --config-file deep.toml", "recurs"),
        ("config --config-file name.conf", "a name is longer than 1024 bytes"),
        ("config --config-file name.toml", "a name is longer than 1024 bytes"),
        ("config --config-file many.conf", "more than 10000 options and sections"),
        ("config --config-file dollars.conf", "references make the value longer"),
        ("config --config-file members.conf", "more than 1000 servers"),
    ] {
        assert_refused(run_capped(dir.path(), 64, args), &[args.rsplit(' ').next().unwrap(), cause]);
    }
}

#[test]
fn a_file_gets_a_hundred_warnings() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.conf"), format!("[DEFAULT]\n{}", "a=\n".repeat(9000))).unwrap();
    let said = String::from_utf8(run_capped(dir.path(), 64, "config --config-file a.conf").stderr).unwrap();
    assert_eq!(said.matches("unknown option").count(), 100);
    assert!(said.ends_with("a.conf:102: from here on, warnings are left out\n"), "{said}");
}

#[test]
fn a_real_cloud_is_planned_under_the_smallest_cap() {
    let output = run_capped(&alpha(""), 64, "plan --blank-host --sb sb.db --ovs ovs/cmp-1.db");
    assert!(stdout(output, 0).contains("203.0.113.11/32"));
}
