//! Chassis cmp-1 of the bundled cloud, with a real Open vSwitch and bgpd, in private namespaces.
//!
//! It runs on any kernel, so stand-ins replace the VRF, the dummy and the bridge's device, and the cloud
//! loses its VLAN network. No packet flows: that is for the guest.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::json;
use testkit::fixtures::alpha;
use testkit::frr::{self, Netns};
use testkit::namespace::enter_namespaces;
use testkit::ovsdb::Server;
use testkit::process::{Process, output_of, sh};
use testkit::vswitchd;
use testkit::wait::eventually;

/// The node's FRR has its sockets here, where the program looks by default.
pub const FRR_DIR: &str = "/run/frr";

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ovn-reconciler");

/// What cmp-1 announces without the VLAN network.
pub const ANNOUNCED: [&str; 6] = [
    "2001:db8:1::13/128",
    "203.0.113.101/32",
    "203.0.113.11/32",
    "203.0.113.13/32",
    "203.0.113.15/32",
    "203.0.113.16/32",
];

pub struct Node {
    pub bgpd: Process,
    pub vswitchd: Process,
    pub ovs: Server,
    pub sb: Server,
}

/// Runs `test` on a node that nothing has reconciled yet.
pub fn on_node(test: impl FnOnce(Node)) {
    if !enter_namespaces() {
        return;
    }
    sh(&frr::hide_host_files(&[Path::new(PROGRAM), &alpha(""), &std::env::temp_dir()]));
    sh("mkdir /run/frr /run/etc /run/test
        [ ! -d /etc/iproute2 ] || mount -t tmpfs none /etc/iproute2
        ip link set lo up
        sysctl -qw net.ipv6.conf.default.accept_dad=0
        ip link add bgp-vrf up type bridge
        for device in bgp-nic br-ex; do ip link add $device up type veth peer name $device-end; ip link set $device-end up; done
        ip link set bgp-nic master bgp-vrf");
    let (ovs, sb) = (Server::copy_of(alpha("ovs/cmp-1.db")), Server::copy_of(alpha("sb.db")));
    sb.transact(
        json!(["OVN_Southbound", {"op": "delete", "table": "Port_Binding", "where": [["tag", "==", 101]]}]),
    );
    let remote = format!("external_ids:ovn-remote={}", sb.remote());
    vswitchd::vsctl(&ovs, &format!("--no-wait del-br br-phys -- set Open_vSwitch . {remote}"));
    let node = Node { vswitchd: vswitchd::start(&ovs), bgpd: start_bgpd(), ovs, sb };
    node.vsctl("set Bridge br-ex external_ids:ready=true");
    node.install_flows();
    node.configure("", "");
    test(node);
}

/// Starts a bgpd that has a default instance and no peers.
pub fn start_bgpd() -> Process {
    let bgpd = frr::start("bgpd", FRR_DIR.as_ref(), Netns::Current, &["--no_zebra", "--bgp_port=0"]);
    frr::configure(FRR_DIR.as_ref(), "router bgp 64999; bgp router-id 192.0.2.1");
    bgpd
}

impl Node {
    pub fn config_file(&self) -> PathBuf {
        Path::new("/run/test/agent.conf").to_owned()
    }

    /// Writes the configuration, with more lines for `[DEFAULT]` and `[ovn]`. Only a change wakes the daemon.
    pub fn configure(&self, default: &str, ovn: &str) {
        let slow = "reconcile_interval = 3600\nfrr_reconcile_interval = 3600";
        let text =
            format!("[DEFAULT]\novsdb_connection = {}\n{slow}\n{default}\n[ovn]\n{ovn}\n", self.ovs.remote());
        std::fs::write(self.config_file(), text).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(args).arg("--config-file").arg(self.config_file());
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    /// Starts the daemon, and waits until it has nothing left to do.
    pub fn daemon(&self) -> Process {
        let daemon = Process::start(&mut self.command(&["run"]));
        daemon.until_it_says("reconciling this node");
        eventually("the plan is empty", || self.run(&["plan", "--check", "--no-daemon"]).status.success());
        daemon
    }

    pub fn vsctl(&self, arguments: &str) -> String {
        vswitchd::vsctl(&self.ovs, arguments)
    }

    pub fn ofctl(&self, arguments: &str) {
        output_of(vswitchd::tool(&self.ovs, "ovs-ofctl").args(arguments.split(' ')));
    }

    /// Gives br-int two flows in place of ovn-controller's, without which no node is ready.
    pub fn install_flows(&self) {
        self.ofctl("add-flow br-int actions=resubmit(,8)");
        self.ofctl("add-flow br-int table=8,actions=drop");
    }

    /// Returns the addresses on `bgp-nic`, in byte order.
    pub fn announced(&self) -> Vec<String> {
        let lines = sh("ip -o address show dev bgp-nic scope global");
        let mut addresses: Vec<_> =
            lines.lines().map(|line| line.split_whitespace().nth(3).unwrap().to_owned()).collect();
        addresses.sort();
        addresses
    }

    /// Starts `ip monitor` on addresses, routes, rules and neighbours.
    pub fn watch_kernel(&self) -> Watch {
        await_ipv6_addresses();
        let watch =
            Watch(Process::start(Command::new("ip").args(["monitor", "address", "route", "rule", "neigh"])));
        watch.flush();
        watch
    }
}

/// Waits until the kernel has finished with each new IPv6 address. Even without duplicate address detection, it does
/// so later, from a work queue: it announces the address again, and last of all adds its local route.
pub fn await_ipv6_addresses() {
    eventually("each IPv6 address has its local route", || {
        let routes = sh("ip -6 route show table all");
        let addresses = sh("ip -6 -o address show up scope global");
        let mut ips = addresses.lines().filter_map(|line| line.split_whitespace().nth(3)?.split('/').next());
        ips.all(|ip| routes.contains(&format!("local {ip} ")))
    });
}

/// A running `ip monitor`.
pub struct Watch(Process);

impl Watch {
    /// Makes a change of its own and waits to see it, so that all earlier ones have been seen.
    fn flush(&self) {
        let mark = format!("fwmark {:#x}", fastrand::u32(1..));
        eventually("ip monitor has caught up", || {
            sh(&format!("ip rule add {mark} lookup 99; ip rule del {mark} lookup 99"));
            self.0.output().contains(&mark)
        });
    }

    /// Returns what was written, without the kernel's own link-local and multicast entries and learnt
    /// neighbours.
    pub fn writes(&self) -> Vec<String> {
        self.flush();
        let is_noise = |line: &&str| {
            line.starts_with(' ')
                || ["fwmark", "fe80::", "ff02::", "ff00::", "REACHABLE", "STALE", "DELAY", "PROBE", "FAILED"]
                    .iter()
                    .any(|w| line.contains(w))
        };
        self.0.output().lines().filter(|line| !is_noise(line)).map(str::to_owned).collect()
    }
}

/// Sets `up` on the Southbound port that has this address alone.
pub fn set_up(sb: &Server, address: &str, up: bool) {
    let cidrs = json!(["map", [["neutron:cidrs", format!("{address}/24")]]]);
    let update = json!({"op": "update", "table": "Port_Binding", "where": [["external_ids", "includes", cidrs]], "row": {"up": up}});
    assert_eq!(sb.transact(json!(["OVN_Southbound", update]))[0]["count"], 1);
}
