//! `Bridge` against ovs-vswitchd, with `ovs-ofctl` as the reference for what a flow means.

use std::path::PathBuf;
use std::sync::Arc;

use ovn_reconciler::openflow::Bridge;
use reconcilers::bgp::SCOPE;
use reconcilers::net::{Family, IfName, Mac};
use reconcilers::plan::Change;
use reconcilers::state::{Flow, FlowAction, FlowKey, FlowMatch};
use testkit::ovsdb::Server;
use testkit::process::{Process, output_of};
use testkit::vswitchd;
use testkit::wait::{TIMEOUT, eventually, was_woken};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;

use crate::support::{assert_all_ok, failed, known};

const NAME: IfName = IfName::literal("br-ex");
const MAC: Mac = Mac([2, 0, 0, 0, 0, 0xaa]);
/// The version in which `ovs-ofctl` reads and writes the flows that ours are compared with.
const PROTOCOLS: [&str; 5] = ["OpenFlow10", "OpenFlow12", "OpenFlow13", "OpenFlow14", "OpenFlow15"];

struct Ovs {
    vswitchd: Option<Process>,
    database: Server,
    protocols: &'static str,
}

impl Ovs {
    /// Starts a switch whose bridge allows OpenFlow 1.3 and `protocols`. `ovs-ofctl` speaks only the latter.
    fn start(protocols: &'static str) -> Self {
        let mut ovs = Self { vswitchd: None, database: vswitchd::empty_database(), protocols };
        ovs.start_vswitchd();
        ovs.vsctl(&format!("add-br br-ex -- set Bridge br-ex fail_mode=secure protocols={protocols}"));
        ovs.vsctl("add Bridge br-ex protocols OpenFlow13");
        ovs
    }

    fn start_vswitchd(&mut self) {
        self.vswitchd = Some(vswitchd::start(&self.database));
    }

    fn vsctl(&self, arguments: &str) {
        vswitchd::vsctl(&self.database, arguments);
    }

    fn ofctl(&self, verb: &str, arguments: &[&str]) -> String {
        let mut ofctl = vswitchd::tool(&self.database, "ovs-ofctl");
        output_of(ofctl.args(["-O", self.protocols, verb, "br-ex"]).args(arguments))
    }

    fn dump(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            self.ofctl("dump-flows", &["--no-stats"]).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    fn socket(&self) -> PathBuf {
        self.database.dir().join("br-ex.mgmt")
    }
}

struct Client {
    bridge: Bridge,
    wake: Arc<Notify>,
}

impl Client {
    fn new(socket: PathBuf) -> Self {
        let wake = Arc::new(Notify::new());
        Self { bridge: Bridge::spawn(NAME, socket, SCOPE, wake.clone()), wake }
    }

    async fn sees(&self, flows: &[Flow]) {
        known(&self.wake, || self.bridge.reading(), |found| **found == *flows).await;
    }

    async fn sees_count(&self, count: usize) -> Arc<[Flow]> {
        known(&self.wake, || self.bridge.reading(), |found| found.len() == count).await
    }

    async fn fails(&self, cause: &str) -> String {
        failed(&self.wake, || self.bridge.reading(), cause).await
    }

    async fn each(&self, change: fn(Flow) -> Change<Flow>, flows: &[Flow]) {
        assert_all_ok(self.bridge.apply(flows.iter().cloned().map(change).collect()).await, flows.len());
    }
}

fn flow(priority: u16, matches: FlowMatch, actions: &[FlowAction]) -> Flow {
    let key = Box::new(FlowKey { bridge: NAME, table: 0, priority, matches });
    Flow { key, cookie: Flow::COOKIE, actions: actions.to_vec() }
}

fn from_port(family: Family, port: u32) -> FlowMatch {
    FlowMatch { family: Some(family), in_port: Some(port), ..FlowMatch::default() }
}

fn rewrite(port: u32) -> Flow {
    flow(900, from_port(Family::Ipv4, port), &[FlowAction::SetEthDst(MAC), FlowAction::Normal])
}

/// Returns flows that use every field and action, in the order of their keys.
fn samples() -> Vec<Flow> {
    let full = |family, source: &str, destination: &str| FlowMatch {
        eth_src: Some(Mac([0xfa, 0x16, 0x3e, 1, 2, 3])),
        ip_src: source.parse().ok(),
        ip_dst: destination.parse().ok(),
        udp_dst: Some(67),
        ..from_port(family, 7)
    };
    let mut elsewhere = Flow { cookie: 998, ..rewrite(3) };
    elsewhere.key.table = 9;
    vec![
        flow(0, FlowMatch::default(), &[]),
        rewrite(1),
        flow(900, from_port(Family::Ipv6, 65534), &[FlowAction::Output(2), FlowAction::Output(65534)]),
        flow(1000, full(Family::Ipv4, "10.0.0.0/23", "192.0.2.1/32"), &[FlowAction::Normal]),
        flow(1000, full(Family::Ipv6, "2001:db8::1/128", "2001:db8:1::/61"), &[FlowAction::Output(40000)]),
        elsewhere,
    ]
}

fn ofctl_syntax(flow: &Flow) -> String {
    flow.to_string().strip_prefix("flow br-ex ").unwrap().to_owned()
}

#[tokio::test]
async fn our_flows_are_those_that_ofctl_writes_in_every_version() {
    for protocol in PROTOCOLS {
        let (ovs, flows) = (Ovs::start(protocol), samples());
        let client = Client::new(ovs.socket());
        client.each(Change::Add, &flows).await;
        assert_eq!(client.bridge.reading(), Ok(flows.clone().into()), "{protocol}");
        let ours = ovs.dump();
        client.each(Change::Remove, &flows).await;
        assert_eq!(ovs.dump(), [""; 0], "{protocol}");
        for flow in &flows {
            ovs.ofctl("add-flow", &[&ofctl_syntax(flow)]);
        }
        assert_eq!(ovs.dump(), ours, "{protocol}");
        client.sees(&flows).await;
    }
}

#[tokio::test]
async fn each_spelling_of_an_action_reads_the_same_in_every_version() {
    let mut ovs = Ovs::start("OpenFlow10");
    let client = Client::new(ovs.socket());
    let strip = flow(900, from_port(Family::Ipv4, 3), &[FlowAction::StripVlan, FlowAction::Output(1)]);
    let flows = [rewrite(1), rewrite(2), strip];
    ovs.ofctl("add-flow", &["cookie=999,priority=900,ip,in_port=1,actions=mod_dl_dst:2:0:0:0:0:aa,NORMAL"]);
    ovs.ofctl("add-flow", &["cookie=999,priority=900,ip,in_port=3,actions=strip_vlan,output:1"]);
    ovs.vsctl("set Bridge br-ex protocols=OpenFlow13");
    ovs.protocols = "OpenFlow13";
    let set_field = "cookie=999,priority=900,ip,in_port=2,actions=set_field:2:0:0:0:0:aa->eth_dst,NORMAL";
    ovs.ofctl("add-flow", &[set_field]);
    client.sees(&flows).await;
    // These are Open vSwitch's default, Neutron's and DevStack's.
    for protocol in ["[]", "OpenFlow10,OpenFlow13,OpenFlow14", "OpenFlow13,OpenFlow15"] {
        ovs.vsctl(&format!("set Bridge br-ex protocols={protocol}"));
        Client::new(ovs.socket()).sees(&flows).await;
    }
}

#[tokio::test]
async fn strip_vlan_untags_a_packet_in_every_version() {
    for protocol in PROTOCOLS {
        let ovs = Ovs::start(protocol);
        ovs.vsctl("add-port br-ex one -- set Interface one ofport_request=1");
        let strip =
            flow(900, from_port(Family::Ipv4, 1), &[FlowAction::StripVlan, FlowAction::Output(65534)]);
        Client::new(ovs.socket()).each(Change::Add, &[strip]).await;
        for (packet, popped) in [("in_port=1,ip,dl_vlan=5", true), ("in_port=1,ip", false)] {
            let trace = output_of(vswitchd::tool(&ovs.database, "ovs-appctl").args([
                "ofproto/trace",
                "br-ex",
                packet,
            ]));
            let verdict = trace.lines().find_map(|line| line.strip_prefix("Datapath actions: ")).unwrap();
            assert!(verdict.starts_with("pop_vlan,") == popped && verdict != "drop", "{protocol}: {trace}");
        }
    }
}

#[tokio::test]
async fn flows_with_unknown_parts_are_told_apart_and_removed_one_by_one() {
    let foreign = [
        "ip,in_port=1,dl_vlan=5,actions=NORMAL",
        "ip,in_port=1,dl_vlan=6,actions=NORMAL",
        "udp,in_port=1,actions=NORMAL",
        "udp,in_port=1,tp_dst=0x40/0xfff0,actions=NORMAL",
        "tcp,in_port=1,tp_dst=67,actions=NORMAL",
        "ip,in_port=1,nw_src=10.0.0.1/255.0.0.255,actions=NORMAL",
        "ip,in_port=1,dl_src=01:00:00:00:00:00/01:00:00:00:00:00,actions=NORMAL",
        "arp,arp_spa=10.0.0.1,actions=NORMAL",
        "icmp6,icmp_type=135,nd_target=2001:db8::1,reg3=7,ct_state=+trk,actions=NORMAL",
        "ip,in_port=2,actions=mod_dl_dst:2:0:0:0:0:aa,NORMAL,resubmit(,3)",
        "ip,in_port=3,actions=mod_dl_dst:2:0:0:0:0:aa,NORMAL,goto_table:3",
        "ip,in_port=4,hard_timeout=3000,actions=mod_dl_dst:2:0:0:0:0:aa,NORMAL",
        "ip,in_port=5,actions=controller:64",
    ];
    for protocol in PROTOCOLS {
        let ovs = Ovs::start(protocol);
        let client = Client::new(ovs.socket());
        client.each(Change::Add, &[rewrite(1)]).await;
        for text in foreign {
            ovs.ofctl("add-flow", &[&format!("cookie=999,priority=900,{text}")]);
        }
        let mut left = client.sees_count(foreign.len() + 1).await.to_vec();
        while let Some(at) = left.iter().position(|flow| *flow != rewrite(1)) {
            let flow = left.remove(at);
            assert!(flow.to_string().contains("(other"), "{protocol}: {flow}");
            client.each(Change::Remove, &[flow]).await;
            assert_eq!(client.bridge.reading(), Ok(left.clone().into()), "{protocol}");
        }
        assert_eq!((left.len(), ovs.dump().len()), (1, 1), "{protocol}");
    }
}

#[tokio::test]
async fn a_removal_spares_a_flow_that_someone_else_has_taken_over() {
    for protocol in PROTOCOLS {
        let ovs = Ovs::start(protocol);
        let client = Client::new(ovs.socket());
        ovs.ofctl("add-flow", &["cookie=5,priority=900,ip,in_port=1,actions=drop"]);
        ovs.ofctl("add-flow", &["cookie=0,priority=900,ip,in_port=2,actions=drop"]);
        ovs.ofctl("add-flow", &["cookie=999,table=4,priority=900,ip,in_port=1,actions=drop"]);
        ovs.ofctl("add-flow", &["cookie=997,table=4,actions=drop"]);
        let before = ovs.dump();
        client.each(Change::Remove, &[rewrite(1), rewrite(2)]).await;
        assert_eq!(ovs.dump(), before, "{protocol}");
        let seen: Vec<_> =
            client.sees_count(3).await.iter().map(|flow| (flow.key.table, flow.cookie)).collect();
        assert_eq!(seen, [(0, 5), (0, 0), (4, 999)], "{protocol}");
    }
}

#[tokio::test]
async fn foreign_changes_wake_the_loop_and_nothing_else_does() {
    for protocol in PROTOCOLS {
        let ovs = Ovs::start(protocol);
        let client = Client::new(ovs.socket());
        client.each(Change::Add, &[rewrite(1), rewrite(2)]).await;
        assert!(was_woken(&client.wake));
        ovs.ofctl("add-flow", &["table=7,actions=drop"]);
        client.bridge.audit();
        client.each(Change::Add, &[rewrite(1)]).await;
        assert!(!was_woken(&client.wake), "{protocol}");

        ovs.ofctl("del-flows", &["in_port=1"]);
        client.sees(&[rewrite(2)]).await;
        ovs.ofctl("mod-flows", &["cookie=999/-1,in_port=2,actions=drop"]);
        let dropping = Flow { actions: Vec::new(), ..rewrite(2) };
        client.sees(std::slice::from_ref(&dropping)).await;
        assert_all_ok(client.bridge.apply(vec![Change::Update { from: dropping, to: rewrite(2) }]).await, 1);
        let taken = Flow { cookie: 1, ..rewrite(2) };
        ovs.ofctl("add-flow", &[&ofctl_syntax(&taken)]);
        client.sees(&[taken]).await;
        // With no refusal in the log, it was the monitor that told, and not the polling that replaces it.
        let log = std::fs::read_to_string(ovs.database.dir().join("ovs-vswitchd.log")).unwrap();
        assert!(log.contains("added interface br-ex") && !log.contains("error reply"), "{protocol}: {log}");
    }
}

#[tokio::test]
async fn a_refused_flow_fails_alone_among_thousands() {
    let ovs = Ovs::start("OpenFlow10,OpenFlow13");
    let client = Client::new(ovs.socket());
    let no_family = FlowMatch { udp_dst: Some(67), ..FlowMatch::default() };
    let mut flows: Vec<_> = (1..=3000).map(rewrite).collect();
    (flows[40], flows[41]) = (flow(1, no_family, &[]), rewrite(70000));
    let mut outcomes = client.bridge.apply(flows.iter().cloned().map(Change::Add).collect()).await;
    let refused: Vec<_> = outcomes.drain(40..42).map(Result::unwrap_err).collect();
    assert!(refused[0].starts_with("ovs-vswitchd refused it: "), "{refused:?}");
    assert_eq!(refused[1], "70000 is not an OpenFlow port number");
    assert_all_ok(outcomes, 2998);
    flows.drain(40..42);
    assert_eq!(client.bridge.reading(), Ok(flows.into()));
    ovs.ofctl("del-flows", &[]);
    client.sees(&[]).await;
}

#[tokio::test]
async fn a_restart_of_vswitchd_is_a_failure_and_then_an_empty_table() {
    let mut ovs = Ovs::start("OpenFlow13");
    let client = Client::new(ovs.socket());
    client.each(Change::Add, &[rewrite(1)]).await;
    ovs.vswitchd = None;
    let why = client.fails("nothing listens").await;
    assert!(why.contains(ovs.socket().to_str().unwrap()) && why.contains("check that ovs-vswitchd runs"));
    assert_eq!(client.bridge.apply(vec![Change::Add(rewrite(1))]).await, [Err(why)]);
    ovs.start_vswitchd();
    client.sees(&[]).await;
    client.each(Change::Add, &[rewrite(1)]).await;
    ovs.ofctl("del-flows", &[]);
    client.sees(&[]).await;
}

#[tokio::test]
async fn a_bridge_without_a_usable_version_or_a_socket_says_what_to_do() {
    let ovs = Ovs::start("OpenFlow10");
    ovs.vsctl("set Bridge br-ex protocols=OpenFlow10,OpenFlow15");
    let client = Client::new(ovs.socket());
    let why = client.fails("does not allow OpenFlow 1.3").await;
    ovs.vsctl(why.split('"').nth(1).unwrap().strip_prefix("ovs-vsctl ").unwrap());
    client.sees(&[]).await;
    ovs.vsctl("del-br br-ex");
    client.fails("no such socket: check that ovs-vswitchd runs and has the bridge br-ex").await;
}

#[tokio::test]
async fn a_hung_vswitchd_fails_the_change_and_is_read_again_when_it_recovers() {
    let ovs = Ovs::start("OpenFlow10");
    let client = Client::new(ovs.socket());
    client.each(Change::Add, &[rewrite(1)]).await;
    ovs.vswitchd.as_ref().unwrap().signal("STOP");
    let outcomes = client.bridge.apply(vec![Change::Add(rewrite(1))]).await;
    assert_eq!(outcomes, [Err(client.fails("no answer").await)]);
    ovs.vswitchd.as_ref().unwrap().signal("CONT");
    client.sees(&[rewrite(1)]).await;
}

/// Relays one connection, and spoils the monitor request as if the switch were too old to know it.
async fn relay_without_monitor(listener: UnixListener, switch: PathBuf) -> std::io::Result<()> {
    let (mut requests, mut to_client) = listener.accept().await?.0.into_split();
    let (mut answers, mut to_switch) = UnixStream::connect(switch).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut answers, &mut to_client).await });
    loop {
        let mut message = vec![0; 8];
        requests.read_exact(&mut message).await?;
        message.resize(u16::from_be_bytes([message[2], message[3]]).into(), 0);
        requests.read_exact(&mut message[8..]).await?;
        if message.get(16..20) == Some(b"ONF\0") {
            message[20] = 0x7f;
        }
        to_switch.write_all(&message).await?;
    }
}

#[tokio::test]
async fn a_switch_without_a_monitor_is_polled_until_the_last_handle_is_dropped() {
    let ovs = Ovs::start("OpenFlow13");
    let socket = ovs.database.dir().join("old.mgmt");
    let relay = tokio::spawn(relay_without_monitor(UnixListener::bind(&socket).unwrap(), ovs.socket()));
    let client = Client::new(socket);
    drop(client.bridge.clone());
    client.each(Change::Add, &[rewrite(1)]).await;
    ovs.ofctl("del-flows", &[]);
    client.sees(&[]).await;
    drop(client);
    tokio::time::timeout(TIMEOUT, relay).await.unwrap().unwrap().unwrap_err();
}

#[test]
fn the_switch_is_listened_to_while_the_role_is_busy() {
    let ovs = Ovs::start("OpenFlow13");
    let role = async {
        let client = Client::new(ovs.socket());
        client.sees(&[]).await;
        // Nothing is awaited from here on, so the role's thread runs no task.
        ovs.ofctl("add-flow", &["actions=drop"]);
        eventually("the flow is seen", || client.bridge.reading().is_ok_and(|flows| flows.len() == 1));
    };
    ovn_reconciler::stand_in::run_role(role).unwrap();
}
