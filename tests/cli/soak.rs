//! A long run of updates and reconnections leaves the daemon as large as it was. `tests/soak` runs it.

use std::fs;
use std::io::{BufReader, Write};
use std::net::Ipv6Addr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use testkit::ovsdb::Server;
use testkit::process::{Process, sh};
use testkit::relay::Relay;
use testkit::wait::eventually;

use crate::fabric::{METRICS, metric};
use crate::node::{ANNOUNCED, on_node};

const UPDATES_PER_ROUND: usize = 100;
const SAMPLES: usize = 20;
/// Over the last nine tenths of the full run, that is 6 bytes an update, or 600 a reconnection.
const ALLOWED_KIB: u64 = 512;
/// The daemon waits longer and longer between connections that last under 2 s, so its clock runs fast.
const CLOCK: &str = "+0 x10";
const SETTLED: Duration = Duration::from_millis(250);

/// Starts a relay on a thread of its own.
fn relay_at(socket: &str, server: &Server) -> Relay {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let relay = runtime.block_on(async { Relay::unix(socket.as_ref(), server) });
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    relay
}

/// Counts the updates that have passed since the last call. A server merges the updates for a client that
/// lags, so the transactions do not tell their number.
fn take_updates(relay: &Relay) -> usize {
    std::mem::take(&mut relay.traffic().to_client).matches("update3").count()
}

/// Each transaction binds a port to the node, with a name and an address that were never seen before, and
/// deletes an older one.
struct Churn {
    stream: BufReader<UnixStream>,
    model: Value,
    count: u32,
}

impl Churn {
    const ALIVE: u32 = 3;

    fn new(sb: &Server) -> Self {
        let vm = json!([["mac", "==", "fa:16:3e:00:00:01 203.0.113.11"]]);
        let select = json!({"op": "select", "table": "Port_Binding", "where": vm, "columns": ["chassis", "datapath", "up"]});
        let model = sb.transact(json!(["OVN_Southbound", select]))[0]["rows"][0].take();
        Self { stream: BufReader::new(UnixStream::connect(sb.socket()).unwrap()), model, count: Self::ALIVE }
    }

    fn address(&self) -> Ipv6Addr {
        (0x2001_0db8_0001_0000_0001_u128 << 48 | u128::from(self.count)).into()
    }

    fn step(&mut self) {
        self.count += 1;
        let mut row = self.model.clone();
        row["logical_port"] = json!(format!("port-{}", self.count));
        row["tunnel_key"] = json!(1000 + self.count % 1000);
        row["mac"] = json!(format!("fa:16:3e:01:00:01 {}", self.address()));
        let old = json!([["logical_port", "==", format!("port-{}", self.count - Self::ALIVE)]]);
        let request = json!({"id": 0, "method": "transact", "params": ["OVN_Southbound",
            {"op": "insert", "table": "Port_Binding", "row": row},
            {"op": "delete", "table": "Port_Binding", "where": old},
        ]});
        self.stream.get_mut().write_all(request.to_string().as_bytes()).unwrap();
        let reply = Value::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.stream)).unwrap();
        assert!(reply["result"][0]["uuid"].is_array() && reply["result"][2].is_null(), "{reply}");
    }

    fn until_the_last_is_announced(&self) {
        let address = format!("{:032x}", self.address().to_bits());
        eventually("the last port is announced", || {
            fs::read_to_string("/proc/net/if_inet6").unwrap().contains(&address)
        });
    }
}

const MEASURES: [&str; 4] = ["memory KiB", "descriptors", "threads", "tasks"];

/// Measures the daemon. It counts only the memory that no file backs, since the program's own pages come and
/// go with the page cache.
fn measure(daemon: &Process) -> [u64; 4] {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let field = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().count() as u64;
    [field("RssAnon:"), descriptors, field("Threads:"), metric("tasks") as u64]
}

#[test]
#[ignore = "it takes minutes"]
fn memory_descriptors_and_tasks_stay_flat() {
    on_node(|node| {
        let rounds: usize = std::env::var("ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
        assert!(rounds > 0 && rounds.is_multiple_of(SAMPLES), "ROUNDS must be a multiple of {SAMPLES}");
        let (sb, ovs) = (relay_at("/run/test/sb", &node.sb), relay_at("/run/test/ovs", &node.ovs));
        let options = format!(
            "ovsdb_connection = unix:/run/test/ovs\novs_run_dir = {}\nmetrics_listen = {METRICS}\n\
             reconcile_interval = 300\nfrr_reconcile_interval = 15\nlog_file = /dev/null",
            node.ovs.dir().display()
        );
        node.configure(&options, "ovn_sb_connection = unix:/run/test/sb");
        // A libfaketime that is killed leaves files there.
        sh("mount -t tmpfs none /dev/shm");
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        assert!(fs::exists(&library).unwrap(), "install libfaketime");
        let daemon = Process::start(node.command(&["run"]).env("LD_PRELOAD", library).env("FAKETIME", CLOCK));
        eventually("the addresses are there", || node.announced() == ANNOUNCED);

        let (mut churn, mut samples, start) = (Churn::new(&node.sb), Vec::new(), Instant::now());
        let mut updates = 0;
        println!("seconds, updates, reconnections, passes, changes, {}", MEASURES.join(", "));
        for round in 1..=rounds {
            let connected = Instant::now();
            while updates < round * UPDATES_PER_ROUND {
                churn.step();
                updates += take_updates(&sb);
            }
            std::thread::sleep(SETTLED.saturating_sub(connected.elapsed()));
            sb.cut();
            if round % 10 == 5 {
                ovs.cut();
            }
            churn.step();
            churn.until_the_last_is_announced();
            if round % (rounds / SAMPLES) == 0 {
                let expected = ANNOUNCED.len() + Churn::ALIVE as usize;
                eventually("the old ports are withdrawn", || node.announced().len() == expected);
                let sample = measure(&daemon);
                let (seconds, reconnections) =
                    (start.elapsed().as_secs(), sb.traffic().connections.len() - 1);
                let [passes, changes] = ["pass_duration_seconds_count", "changes_total"].map(metric);
                println!("{seconds}, {updates}, {reconnections}, {passes}, {changes}, {sample:?}");
                samples.push(sample);
            }
        }
        assert!(
            sb.traffic().connections.len() > rounds
                && node.run(&["plan", "--check", "--no-daemon"]).status.success()
        );

        // The first tenth warms up. A sample may catch a connection that is about to close.
        let (early, late) = (&samples[1..4], &samples[SAMPLES - 3..]);
        for (at, (name, allowed)) in MEASURES.into_iter().zip([ALLOWED_KIB, 0, 0, 0]).enumerate() {
            let before = early.iter().map(|sample| sample[at]).max().unwrap();
            let after = late.iter().map(|sample| sample[at]).min().unwrap();
            assert!(before > 0 && after <= before + allowed, "{name}: {before} at first, {after} at the end");
        }
    });
}
