//! Times a daemon's passes in any mode, on a host in memory, and prints the processor time of each as JSON.
//!
//! Usage: `passes MODE vms|hosts|subnets ADDRESSES` for a port that changes on another node, or
//! `passes MODE networks COUNT` for building, idling and emptying.

mod clouds;
mod daemon;

use std::collections::BTreeMap;
use std::error::Error;

use reconcilers::settings::{TenantAdvertisement, TenantNetworks};
use testkit::cloud::Cloud;
use testkit::simulator::{Mode, Node, net};

use self::daemon::{Daemon, changed};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Samples = BTreeMap<&'static str, Vec<f64>>;

const USAGE: &str = "usage: passes MODE vms|hosts|subnets|networks SIZE";
const SAMPLES: usize = 5;
/// A sample of an idle pass is the mean of at least this many seconds of them.
const BATCH_SECONDS: f64 = 0.05;

/// Returns the result of `work`, and the seconds for which this thread ran meanwhile.
fn timed<T>(work: impl FnOnce() -> T) -> Result<(T, f64)> {
    let now = || -> Result<f64> {
        // The scheduler brings its count up to date when the thread yields.
        std::thread::yield_now();
        let counts = std::fs::read_to_string("/proc/thread-self/schedstat")?;
        Ok(counts.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
    };
    let (start, result) = (now()?, work());
    Ok((result, now()? - start))
}

/// Returns samples of the time of a pass that must find nothing to do.
fn idle(mut pass: impl FnMut() -> bool) -> Result<Vec<f64>> {
    let (mut samples, mut count) = (Vec::new(), 1_u32);
    while samples.len() < SAMPLES {
        let (is_idle, seconds) = timed(|| (0..count).all(|_| pass()))?;
        if !is_idle {
            return Err("a pass found something to do".into());
        } else if seconds < BATCH_SECONDS && samples.is_empty() {
            count *= 2;
        } else {
            samples.push(seconds / f64::from(count));
        }
    }
    Ok(samples)
}

fn expect(what: &str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(format!("{what} are {found}, not {expected}").into()) }
}

/// Times a port that goes down and up, and one that is deleted and created.
fn port_changes_elsewhere(node: Node, cloud: &Cloud, announced: usize) -> Result<Samples> {
    let (driver, mut down, mut deleted) = (node.settings.driver, cloud.clone(), cloud.clone());
    down.ports.iter_mut().filter(|port| port.name == clouds::ELSEWHERE).for_each(|port| port.up = false);
    deleted.ports.retain(|port| port.name != clouds::ELSEWHERE);
    let first = cloud.snapshot(driver);
    let (mut daemon, mut samples) = (Daemon::start(node), Samples::new());
    daemon.converge(&first)?;
    expect("the announcements", daemon.node().announced().len(), announced)?;
    for (name, other) in [("up", down), ("new", deleted)] {
        let second = changed(&first, cloud, &other, driver);
        daemon.converge(&first)?;
        let mut snapshots = [&second, &first].into_iter().cycle();
        samples.insert(name, idle(|| snapshots.next().is_some_and(|it| daemon.pass(it).is_converged()))?);
    }
    Ok(samples)
}

fn build_and_empty(node: &Node, count: usize) -> Result<Samples> {
    let (mode, driver) = (node.mode(), node.settings.driver);
    let ((cloud, announced), (empty, _)) = (clouds::networks(mode, count), clouds::networks(mode, 0));
    let full = cloud.snapshot(driver);
    let emptied = changed(&full, &cloud, &empty, driver);
    let tunnels = |daemon: &Daemon| daemon.node().show("link vxlan-").len();
    let mut samples = Samples::new();
    for repeat in 0..SAMPLES {
        let mut daemon = Daemon::start(node.clone());
        samples.entry("building").or_default().push(daemon.converge(&full)?);
        expect("the tunnels", tunnels(&daemon), count)?;
        expect("the announcements", daemon.node().announced().len(), announced)?;
        if repeat == 0 {
            samples.insert("idle", idle(|| daemon.pass(&full).is_converged())?);
            samples.insert("audit", idle(|| daemon.audit(&full).is_converged())?);
        }
        samples.entry("emptying").or_default().push(daemon.converge(&emptied)?);
        expect("the tunnels and announcements left", tunnels(&daemon) + daemon.node().announced().len(), 0)?;
    }
    Ok(samples)
}

fn main() -> Result<()> {
    let [mode, shape, size] =
        <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))).or(Err(USAGE))?;
    let mode = match &*mode {
        "underlay" => Mode::Underlay,
        "vrf" => Mode::Vrf,
        "l2vni" => Mode::L2vni,
        "dynamic" => Mode::Dynamic,
        "ovn" => Mode::LocalOvn,
        "ovn_evpn_driver" => Mode::RouterVrfs,
        "stretched" => Mode::StretchedL2,
        _ => return Err(USAGE.into()),
    };
    let (mut node, size) = (Node::in_mode(mode), size.parse()?);
    node.settings.local_ovn.pool = vec![net(clouds::PROVIDER_RANGE)];
    node.settings.tenants.expose = TenantNetworks::All;
    let (cloud, announced) = match &*shape {
        "networks" => (Cloud::default(), 0),
        "vms" => clouds::vms(mode, size),
        "hosts" => clouds::hosts(mode, size),
        "subnets" => {
            node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
            clouds::subnets(mode, size)
        }
        _ => return Err(USAGE.into()),
    };
    let samples = match &*shape {
        "networks" => build_and_empty(&node, size)?,
        _ => port_changes_elsewhere(node, &cloud, announced)?,
    };
    println!("{}", serde_json::to_string(&samples)?);
    Ok(())
}
