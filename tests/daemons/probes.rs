//! `Probes` against ovs-vswitchd, ovn-controller and zebra, each of which is stopped, killed and suspended.

use std::path::Path;
use std::sync::Arc;

use ovn_reconciler::ovsdb;
use ovn_reconciler::probes::{self, Probes, Switch, Targets};
use reconcilers::db::Replica;
use reconcilers::snapshot::Ovs;
use reconcilers::state::{ControllerState, Pulse, Vitals};
use serde_json::json;
use tempfile::TempDir;
use testkit::frr::{self, Netns};
use testkit::namespace::enter_namespaces;
use testkit::ovsdb::Server;
use testkit::process::{Process, output_of, sh};
use testkit::vswitchd;
use testkit::wait::{eventually, was_woken, when_woken};
use tokio::sync::Notify;

struct Watcher {
    probes: Probes,
    wake: Arc<Notify>,
}

impl Watcher {
    fn of(targets: Targets) -> Self {
        let wake = Arc::new(Notify::new());
        let probes = Probes::spawn(wake.clone()).unwrap();
        probes.aim(targets);
        Self { probes, wake }
    }

    async fn sees<T: PartialEq>(&self, field: fn(Vitals) -> Option<T>, expected: T) {
        let look = || field(self.probes.vitals()).filter(|found| *found == expected);
        when_woken(&self.wake, look, || format!("{:?}", self.probes.vitals())).await;
    }
}

/// Aims at the switch of this database, as if its run directory were `dir`.
fn switch_in(dir: impl AsRef<Path>, database: &Server) -> Targets {
    let rows = ovsdb::read_file(database.file(), Ovs::LAYOUT).unwrap().view::<Ovs>().rows;
    Targets { frr_dir: database.dir().to_owned(), switch: Some(Switch::new(dir.as_ref(), &rows)) }
}

#[tokio::test]
async fn a_switch_that_hangs_or_ends_is_silent_and_one_that_is_out_of_sight_is_not() {
    let database = vswitchd::empty_database();
    let mut switch = vswitchd::start(&database);
    vswitchd::vsctl(&database, "add-br br-int -- set Bridge br-int fail_mode=secure");
    let elsewhere = TempDir::new().unwrap();
    assert_eq!(probes::once(&switch_in(elsewhere.path(), &database)).await.vswitchd, None);

    let watcher = Watcher::of(switch_in(database.dir(), &database));
    watcher.sees(|it| it.vswitchd, Pulse::Answers).await;
    switch.signal("STOP");
    watcher.sees(|it| it.vswitchd, Pulse::Hung).await;
    switch.signal("CONT");
    watcher.sees(|it| it.vswitchd, Pulse::Answers).await;
    for signal in ["KILL", "TERM"] {
        switch.signal(signal);
        switch.exit_code();
        assert_eq!(probes::once(&switch_in(database.dir(), &database)).await.vswitchd, Some(Pulse::Stopped));
        switch = vswitchd::start(&database);
        vswitchd::vsctl(&database, &format!("set Bridge br-int external_ids:after={signal}"));
    }
}

#[tokio::test]
async fn ovns_flows_are_in_the_first_table_and_a_later_one_whichever_version_the_bridge_speaks() {
    let database = vswitchd::empty_database();
    let _switch = vswitchd::start(&database);
    vswitchd::vsctl(
        &database,
        "add-br br-ex -- add-br br-ovn -- set Open_vSwitch . external_ids:ovn-bridge=br-ovn",
    );
    let targets = switch_in(database.dir(), &database);
    for version in ["OpenFlow13", "OpenFlow15"] {
        vswitchd::vsctl(&database, &format!("set Bridge br-ovn protocols={version}"));
        let mut found = Vec::new();
        for change in [
            "del-flows br-ovn",
            "add-flow br-ovn actions=normal",
            "add-flow br-ovn table=65,actions=drop",
            "del-flows br-ovn table=0",
        ] {
            output_of(vswitchd::tool(&database, "ovs-ofctl").args(["-O", version]).args(change.split(' ')));
            found.push(probes::once(&targets).await.has_ovn_flows);
        }
        assert_eq!(found, [false, false, true, false].map(Some), "{version}");
    }
    vswitchd::vsctl(&database, "set Bridge br-ovn protocols=OpenFlow10");
    let vitals = probes::once(&targets).await;
    assert_eq!((vitals.vswitchd, vitals.has_ovn_flows), (Some(Pulse::Answers), None));
}

#[tokio::test]
async fn a_zebra_that_hangs_or_ends_is_noticed_and_a_healthy_one_wakes_nobody() {
    let dir = TempDir::new().unwrap();
    let targets = Targets { frr_dir: dir.path().to_owned(), switch: None };
    assert_eq!(probes::once(&targets).await.zebra, None);
    let zebra = frr::start("zebra", dir.path(), Netns::New, &[]);
    let watcher = Watcher::of(targets.clone());
    watcher.sees(|it| it.zebra, Pulse::Answers).await;
    was_woken(&watcher.wake);
    // A change of targets brings on a round, and a second watcher shows that there was time for it.
    let targets =
        Targets { frr_dir: dir.path().join("../").join(dir.path().file_name().unwrap()), ..targets };
    watcher.probes.aim(targets.clone());
    Watcher::of(targets).sees(|it| it.zebra, Pulse::Answers).await;
    assert!(!was_woken(&watcher.wake));

    zebra.signal("STOP");
    watcher.sees(|it| it.zebra, Pulse::Hung).await;
    zebra.signal("KILL");
    watcher.sees(|it| it.zebra, Pulse::Stopped).await;
}

/// A switch whose run directory is both in `/run/host`, beside ovn-controller's, and alone in `/run/container`.
struct Chassis {
    switch: Process,
    database: Server,
    sb: Server,
}

impl Chassis {
    fn start() -> Self {
        let (database, sb) = (vswitchd::empty_database(), Server::empty("/usr/share/ovn/ovn-sb.ovsschema"));
        sb.transact(json!(["OVN_Southbound", {"op": "insert", "table": "SB_Global", "row": {}}]));
        sh(&format!(
            "mount -t tmpfs none /run; mkdir -p /run/host/ovn /run/container
            ln -s {0} /run/host/openvswitch; ln -s {0} /run/container/openvswitch",
            database.dir().display()
        ));
        let switch = vswitchd::start(&database);
        let settings = ["system-id=node", "ovn-encap-type=geneve", "ovn-encap-ip=192.0.2.1"];
        let settings = settings.map(|setting| format!("external_ids:{setting}")).join(" ");
        let remote = format!("external_ids:ovn-remote={}", sb.remote());
        // If ovn-controller had to change the fail mode, that could flush the flows that it has just installed.
        let bridge = "add-br br-int -- set Bridge br-int fail_mode=secure";
        vswitchd::vsctl(&database, &format!("{bridge} -- set Open_vSwitch . {settings} {remote}"));
        Self { switch, database, sb }
    }

    fn start_controller(&self) -> Process {
        let mut controller = vswitchd::tool(&self.database, "ovn-controller");
        Process::start(
            controller.env("OVN_RUNDIR", "/run/host/ovn").arg("--pidfile").arg(self.database.remote()),
        )
    }

    fn seen_from(&self, place: &str) -> Targets {
        switch_in(format!("/run/{place}/openvswitch"), &self.database)
    }
}

#[tokio::test]
async fn ovn_controller_is_watched_as_far_as_it_is_in_sight() {
    use ControllerState::{Answers, Disconnected, Hung, Runs, Stopped};
    if !enter_namespaces() {
        return;
    }
    let mut chassis = Chassis::start();
    let (host, container) = (chassis.seen_from("host"), chassis.seen_from("container"));
    assert_eq!(probes::once(&container).await.controller, None);
    let mut controller = chassis.start_controller();
    let (near, far) = (Watcher::of(host.clone()), Watcher::of(container.clone()));
    near.sees(|it| it.has_ovn_flows, true).await;
    near.sees(|it| it.controller, Answers).await;
    far.sees(|it| it.controller, Runs).await;

    // Without its control socket, its pid file and its connections to the bridge still show it.
    sh("mkdir /run/hidden; mv /run/host/ovn/*.ctl /run/hidden");
    assert_eq!(probes::once(&host).await.controller, Some(Runs));
    controller.signal("STOP");
    near.sees(|it| it.controller, Hung).await;
    controller.signal("CONT");
    sh("mv /run/hidden/*.ctl /run/host/ovn");
    near.sees(|it| it.controller, Answers).await;

    chassis.sb.kill();
    near.sees(|it| it.controller, Disconnected).await;
    controller.signal("KILL");
    controller.exit_code();
    near.sees(|it| it.controller, Stopped).await;
    far.sees(|it| it.controller, Stopped).await;
    assert_eq!(probes::once(&host).await.controller, Some(Stopped));
    assert_eq!(probes::once(&container).await.controller, None);
}

#[tokio::test]
async fn an_ovn_controller_that_loses_its_bridge_shows_from_another_container() {
    if !enter_namespaces() {
        return;
    }
    let chassis = Chassis::start();
    let _controller = chassis.start_controller();
    let connections = || sh("grep -c ' 03 .*/br-int.mgmt' /proc/net/unix || true").parse::<u8>().unwrap();
    eventually("ovn-controller is connected", || connections() >= 3);
    let watcher = Watcher::of(chassis.seen_from("container"));
    watcher.sees(|it| it.controller, ControllerState::Runs).await;
    chassis.switch.signal("KILL");
    watcher.sees(|it| it.controller, ControllerState::Detached).await;
}
