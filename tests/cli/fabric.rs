//! Gives a node zebra and a BGP peer, and asks its daemon how it is doing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use serde_json::Value;
use testkit::frr::{self, Netns};
use testkit::process::{Process, sh};
use testkit::wait::eventually;

use crate::node::{FRR_DIR, Node};

pub const PEER: &str = "100.64.0.1";
pub const METRICS: &str = "127.0.0.1:9476";

pub struct Fabric {
    pub zebra: Process,
    _leaf: [Process; 2],
}

impl Fabric {
    /// Starts zebra and a leaf that peers with the node. The stand-in for the VRF is no VRF, so the default
    /// instance redistributes the addresses itself.
    pub fn join(node: &mut Node) -> Self {
        sh(&format!(
            "mkdir /run/leaf; touch /run/leaf/net; unshare --net=/run/leaf/net ip link set lo up
            ip link add uplink up type veth peer name downlink netns /run/leaf/net
            ip address add 100.64.0.2/30 dev uplink; ip address add 2001:db8:ffff::2/64 dev uplink
            nsenter --net=/run/leaf/net sh -c 'ip link set downlink up; ip address add {PEER}/30 dev downlink'
            sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=2"
        ));
        node.bgpd.signal("KILL");
        node.bgpd.exit_code();
        let start = |daemon| frr::start(daemon, FRR_DIR.as_ref(), Netns::Current, &[]);
        let zebra = start("zebra");
        node.bgpd = start("bgpd");
        let leaf = Path::new("/run/leaf");
        let [leaf_zebra, leaf_bgpd] =
            ["zebra", "bgpd"].map(|daemon| frr::start(daemon, leaf, Netns::At(&leaf.join("net")), &[]));
        let peering = |id: u8, peer: &str, remote: u32| {
            format!(
                "bgp router-id 192.0.2.{id}; no bgp ebgp-requires-policy; neighbor {peer} remote-as {remote}; \
                 neighbor {peer} timers connect 1; address-family ipv6; neighbor {peer} activate"
            )
        };
        frr::configure(leaf, &format!("router bgp 65000; {}", peering(2, "100.64.0.2", 64999)));
        configure(&format!(
            "bgp route-map delay-timer 1; router bgp 64999; {}; redistribute connected; exit; \
             address-family ipv4; redistribute connected",
            peering(1, PEER, 65000)
        ));
        node.configure(&format!("metrics_listen = {METRICS}"), "");
        Self { zebra, _leaf: [leaf_zebra, leaf_bgpd] }
    }
}

/// Sends commands, which are separated by semicolons, to the node's bgpd.
pub fn configure(commands: &str) {
    frr::configure(FRR_DIR.as_ref(), commands);
}

/// Returns the daemon's status, or `Null` while no daemon answers.
pub fn status(node: &Node) -> Value {
    serde_json::from_slice(&node.run(&["status", "--format", "json"]).stdout).unwrap_or_default()
}

/// Waits until the daemon's status meets the condition, and returns that status.
#[track_caller]
pub fn status_when(node: &Node, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut last = Shown(Value::Null);
    eventually(what, || {
        last.0 = status(node);
        holds(&last.0)
    });
    last.0.take()
}

/// A value that is printed if the test fails.
struct Shown(Value);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{:#}", self.0);
        }
    }
}

#[track_caller]
pub fn until_all_is_advertised(node: &Node) -> Value {
    status_when(node, "all is advertised", |status| {
        status["ready"] == true && status["node"]["bgp"]["advertised"] == crate::node::ANNOUNCED.len()
    })
}

/// Returns the kind of each problem in a status.
pub fn kinds(status: &Value) -> Vec<&str> {
    status["problems"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|problem| problem["kind"].as_str())
        .collect()
}

/// Sends a request such as `GET /metrics`, and returns the status code and the body.
pub fn http(address: &str, request: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// Returns the value of one series, which is named without the common prefix.
pub fn metric(series: &str) -> f64 {
    let (page, start) = (http(METRICS, "GET /metrics").1, format!("ovn_reconciler_{series} "));
    let value = page.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}
