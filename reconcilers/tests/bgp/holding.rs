//! Announcements that go on while OVN does not call for them, what ends them, and the cause of each withdrawal.

use reconcilers::bgp::HoldCause;
use reconcilers::db::Datum;
use reconcilers::settings::{Driver, TenantAdvertisement, TenantNetworks};
use testkit::cloud::{Cloud, HERE, THERE, Tunnel, edit};
use testkit::daemon::Daemon;
use testkit::simulator::{DRIVERS, Mode, Node, lines, net};

const VM: &str = "203.0.113.11/32";
const FLOATING: &str = "203.0.113.101/32";
const GATEWAY: &str = "203.0.113.2/32";
const TENANT: &str = "10.0.0.11/32";

/// The node has a provider VM, a tenant VM with a distributed floating IP, and their router's gateway.
fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.vm("tenant", "private", &["10.0.0.11"], HERE);
    cloud.vm("other", "private", &["10.0.0.12"], HERE);
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud.floating_ip("203.0.113.101", "router", "tenant", true);
    cloud.plug_all();
    cloud.tunnel = Tunnel::BfdUp;
    cloud
}

fn node(driver: Driver) -> Node {
    let mut node = Node::new(driver);
    node.settings.tenants.expose = TenantNetworks::All;
    node
}

fn has(daemon: &Daemon, prefix: &str) -> bool {
    daemon.announced().contains(&net(prefix))
}

fn hold(daemon: &Daemon, prefix: &str) -> Option<HoldCause> {
    daemon.desired.departure((net(prefix), None))?.hold()
}

#[test]
fn each_withdrawal_names_its_cause_and_the_last_owner() {
    type Event = fn(&mut Cloud);
    let events: [(&str, Event, &str); 9] = [
        (VM, |it| it.ports[0].chassis = Some(THERE), "its port has moved to node-2"),
        (VM, |it| drop(it.ports.remove(0)), "its port was deleted; last owner: VM port vm"),
        (VM, |it| (it.ports[0].up, _) = (false, it.plugged.remove("vm")), "was unplugged from Open vSwitch"),
        (VM, |it| it.networks[0].physnet = Some("typo".into()), "no bridge mapping for typo"),
        (
            FLOATING,
            |it| it.floating.clear(),
            "given to another port; last owner: distributed floating IP of port tenant",
        ),
        (GATEWAY, |it| it.routers[0].gateway.chassis = Some(THERE), "its gateway has moved to node-2"),
        (GATEWAY, |it| (it.routers, it.floating) = Default::default(), "its gateway was deleted"),
        (
            TENANT,
            |it| it.routers[0].gateway.chassis = Some(THERE),
            "node-2; last owner: tenant port tenant behind",
        ),
        (TENANT, |it| (it.ports[1].chassis, it.ports[1].up) = (None, false), "the port is not up"),
    ];
    for driver in DRIVERS {
        for (prefix, event, expected) in events {
            let (mut cloud, mut daemon) = (cloud(), Daemon::serving(node(driver), &cloud()));
            event(&mut cloud);
            daemon.follow(&cloud);
            let why = daemon.why_withdrawn(net(prefix));
            assert!(why.contains(expected), "{driver:?}: {why}, not {expected}");
        }
    }
}

#[test]
fn a_withdrawal_after_a_reload_names_the_option() {
    for driver in DRIVERS {
        let mut daemon = Daemon::serving(node(driver), &cloud());
        daemon.node.settings.tenants.expose = TenantNetworks::None;
        daemon.follow(&cloud());
        let why = daemon.why_withdrawn(net(TENANT));
        assert!(why.contains("expose_tenant_networks is off; last owner: tenant port tenant"), "{why}");
    }
    let mut daemon = Daemon::serving(node(Driver::Northbound), &cloud());
    daemon.node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
    daemon.follow(&cloud());
    assert!(daemon.why_withdrawn(net(TENANT)).contains("advertisement_method_tenant_networks is subnet"));
}

#[test]
fn a_gateway_is_held_only_while_nobody_claims_it_and_its_tunnels_work() {
    for driver in DRIVERS {
        for (tunnel, is_held) in [
            (Tunnel::BfdUp, true),
            (Tunnel::WithoutBfd, true),
            (Tunnel::BfdStarting, true),
            (Tunnel::BfdDown, false),
            (Tunnel::None, false),
        ] {
            let mut daemon = Daemon::serving(node(driver), &cloud());
            let mut cloud = Cloud { is_unregistered: true, tunnel, ..cloud() };
            daemon.follow(&cloud);
            assert_eq!([has(&daemon, GATEWAY), has(&daemon, TENANT)], [is_held; 2], "{driver:?} {tunnel:?}");
            assert_eq!(hold(&daemon, VM), Some(HoldCause::UnboundPort));

            cloud.routers[0].gateway.chassis = Some(THERE);
            daemon.follow(&cloud);
            assert_eq!(daemon.announced(), [VM, FLOATING].map(net).into());
        }
    }
}

#[test]
fn tunnels_that_go_late_in_a_hold_are_no_clean_stop() {
    for (driver, seconds) in DRIVERS.into_iter().flat_map(|it| [(it, 0), (it, 5)]) {
        let mut daemon = Daemon::serving(node(driver), &cloud());
        daemon.follow(&Cloud { is_unregistered: true, ..cloud() });
        daemon.wait(seconds);
        daemon.follow(&Cloud { is_unregistered: true, tunnel: Tunnel::None, ..cloud() });
        assert_eq!(has(&daemon, GATEWAY), seconds > 0);
        daemon.follow(&Cloud { is_unregistered: true, tunnel: Tunnel::BfdDown, ..cloud() });
        assert!(!has(&daemon, GATEWAY));
    }
}

#[test]
fn a_standby_does_not_hold_a_gateway_that_it_has_given_back_to_a_chassis_without_a_database() {
    for driver in DRIVERS {
        for (priority, tunnel, is_held) in
            [(2, Tunnel::BfdUp, false), (0, Tunnel::BfdUp, true), (2, Tunnel::WithoutBfd, true)]
        {
            let mut daemon = Daemon::serving(node(driver), &cloud());
            let mut released = Cloud { tunnel, ..cloud() };
            released.routers[0].gateway.chassis = None;
            let mut rows = released.ovn(driver);
            if driver == Driver::Northbound {
                let member = format!("lrp-{}_{THERE}", released.routers[0].gateway.name);
                edit(&mut rows, "Gateway_Chassis", &member, "priority", priority);
            } else {
                edit(&mut rows, "HA_Chassis", &format!("member {THERE}"), "priority", priority);
            }
            daemon.follow_as(&released, &released, |it| *it = released.snapshot_of(driver, &rows));
            assert_eq!(has(&daemon, GATEWAY), is_held, "{driver:?} {priority} {tunnel:?}");
        }
    }
}

#[test]
fn no_gateway_is_held_on_a_northbound_database_too_old_to_say_where_it_is() {
    let (cloud, driver) = (cloud(), Driver::Northbound);
    let mut daemon = Daemon::serving(node(driver), &cloud);
    let mut rows = cloud.northbound();
    edit(&mut rows, "Logical_Router_Port", "lrp-router-gw", "status", Datum::Empty);
    rows.missing.insert("Logical_Router_Port.status".into());
    daemon.restart();
    daemon.follow_as(&cloud, &cloud, |it| *it = cloud.snapshot_of(driver, &rows));
    assert_eq!(daemon.announced(), [VM, FLOATING].map(net).into());
}

#[test]
fn a_floating_ip_that_is_given_to_another_port_of_the_same_node_is_not_held() {
    for driver in DRIVERS {
        let mut daemon = Daemon::serving(node(driver), &cloud());
        let mut cloud = Cloud { is_unregistered: true, ..cloud() };
        daemon.follow(&cloud);
        cloud.floating[0].port = "other".into();
        daemon.follow(&cloud);
        assert!(daemon.why_withdrawn(net(FLOATING)).contains("given to another port"));
    }
}

#[test]
fn a_subport_that_leaves_its_trunk_is_not_held() {
    for driver in DRIVERS {
        let mut cloud = cloud();
        cloud.subport("subport", "public", &["203.0.113.12"], "other");
        let mut daemon = Daemon::serving(node(driver), &cloud);
        let subport = cloud.ports.last_mut().unwrap();
        (subport.parent, subport.chassis, subport.up) = (None, None, false);
        daemon.follow(&cloud);
        assert!(daemon.why_withdrawn(net("203.0.113.12/32")).contains("no longer bound"), "{driver:?}");
    }
}

#[test]
fn a_port_that_a_database_with_this_chassis_takes_down_goes_at_once() {
    let mut daemon = Daemon::serving(node(Driver::Southbound), &cloud());
    let mut down = cloud();
    down.ports[0].up = false;
    daemon.follow(&down);
    assert!(!has(&daemon, VM));

    // The Northbound database shows no more than `up` for a stop of ovn-controller, so only `enabled` tells.
    let mut daemon = Daemon::serving(node(Driver::Northbound), &cloud());
    daemon.follow(&down);
    assert!(has(&daemon, VM));
    let mut rows = down.northbound();
    edit(&mut rows, "Logical_Switch_Port", "vm", "enabled", false);
    daemon.follow_as(&down, &down, |snapshot| *snapshot = down.snapshot_of(Driver::Northbound, &rows));
    assert!(daemon.why_withdrawn(net(VM)).contains("disabled"));
}

#[test]
fn a_hold_lasts_until_a_port_that_is_claimed_again_is_up_and_has_its_patch_port() {
    let mut daemon = Daemon::serving(node(Driver::Southbound), &cloud());
    daemon.follow(&Cloud { is_unregistered: true, ..cloud() });
    let mut claimed = cloud();
    claimed.ports.iter_mut().chain([&mut claimed.routers[0].gateway]).for_each(|port| port.up = false);
    daemon.follow(&claimed);
    assert_eq!([VM, FLOATING].map(|it| hold(&daemon, it)), [Some(HoldCause::Returning); 2]);
    let mut new = Daemon::start(daemon.node.clone());
    new.follow(&claimed);
    assert_eq!([VM, FLOATING, GATEWAY].map(|it| hold(&new, it)), [Some(HoldCause::Returning); 3]);
    let mut unpatched = cloud();
    unpatched.networks[0].ofport = None;
    daemon.follow(&unpatched);
    daemon.follow(&cloud());
    assert_eq!(daemon.plans.iter().flat_map(lines).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(daemon.desired.departures().count(), 0);
}

#[test]
fn a_gateway_that_stays_claimed_here_outlasts_a_fall_of_its_up() {
    // The chassis that gives a gateway up can clear `up` after its successor has claimed it.
    let (mut late, mut daemon) = (cloud(), Daemon::serving(node(Driver::Southbound), &cloud()));
    late.routers[0].gateway.up = false;
    daemon.follow(&late);
    daemon.follow(&cloud());
    assert_eq!(daemon.plans.iter().flat_map(lines).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_pinned_router_which_is_never_up_holds_no_tenant_that_stops() {
    let mut cloud = cloud();
    (cloud.routers[0].pinned, cloud.routers[0].gateway.up) = (true, false);
    let mut daemon = Daemon::serving(node(Driver::Southbound), &cloud);
    (cloud.ports[1].chassis, cloud.ports[1].up) = (None, false);
    daemon.follow(&cloud);
    assert!(daemon.why_withdrawn(net(TENANT)).contains("not up"));
}

#[test]
fn a_database_that_is_being_refilled_takes_nothing_until_it_has_the_address_elsewhere() {
    let mut daemon = Daemon::serving(node(Driver::Southbound), &cloud());
    let local = Cloud { plugged: ["vm".into()].into(), ..cloud() };
    let mut refilling = Cloud { is_unregistered: true, ..Cloud::small() };
    daemon.follow_as(&local, &refilling, |_| ());
    assert_eq!([VM, GATEWAY].map(|it| hold(&daemon, it)), [Some(HoldCause::UnknownChassis); 2]);
    daemon.restart();
    daemon.follow_as(&local, &refilling, |_| ());
    assert!(has(&daemon, VM));

    refilling.vm("new owner", "public", &["203.0.113.11"], THERE);
    daemon.follow_as(&local, &refilling, |_| ());
    assert!(!has(&daemon, VM));
}

#[test]
fn on_a_wiped_database_an_interface_ends_a_hold_unless_the_daemon_has_just_started() {
    for (driver, restarts) in DRIVERS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut local, mut daemon) = (cloud(), Daemon::serving(node(driver), &cloud()));
        let before = daemon.announced();
        if restarts {
            daemon.restart();
        }
        daemon.follow_as(&local, &Cloud::default(), |_| ());
        assert_eq!(daemon.announced(), before);
        local.plugged.remove("vm");
        daemon.wait(599);
        daemon.follow_as(&local, &Cloud::default(), |_| ());
        assert_eq!((has(&daemon, VM), has(&daemon, FLOATING)), (restarts, true));
        daemon.wait(1);
        daemon.follow_as(&local, &Cloud::default(), |_| ());
        assert!(daemon.announced().is_empty());
        assert!(daemon.why_withdrawn(net(FLOATING)).contains("max_hold_age"));
        assert!(daemon.node.is_wired(net(FLOATING)));
    }
}

#[test]
fn an_ndp_proxy_is_held_only_for_the_addresses_of_its_own_subnet() {
    for driver in DRIVERS {
        let mut cloud = Cloud::small();
        cloud.vm("stays", "public", &["2001:db8:1::11"], HERE);
        cloud.vm("leaves", "vlan", &["2001:db8:2::11"], HERE);
        cloud.plug_all();
        let mut daemon = Daemon::serving(node(driver), &cloud);
        cloud.is_unregistered = true;
        daemon.follow(&cloud);
        assert_eq!(daemon.node.show("ndp proxy").len(), 2);
        cloud.plugged.remove("leaves");
        daemon.follow(&cloud);
        assert_eq!(daemon.node.show("ndp proxy"), ["ndp proxy 2001:db8:1:: dev br-ex"]);
    }
}

#[test]
fn an_open_vswitch_database_that_has_lost_its_bridges_unplugs_nothing() {
    for driver in DRIVERS {
        let mut daemon = Daemon::serving(node(driver), &cloud());
        let (stopped, before) = (Cloud { is_unregistered: true, ..cloud() }, daemon.announced());
        daemon.follow(&stopped);
        let mut ovs = stopped.ovs();
        ovs.tables.retain(|table, _| *table == "Open_vSwitch");
        daemon.follow_as(&stopped, &stopped, |snapshot| snapshot.ovs = ovs.view());
        assert_eq!(daemon.announced(), before);
    }
}

#[test]
fn a_vm_that_is_unplugged_while_ovn_is_out_of_reach_is_withdrawn() {
    for driver in DRIVERS {
        let (mut cloud, mut daemon) = (cloud(), Daemon::serving(node(driver), &cloud()));
        cloud.plugged.remove("tenant");
        // The silence may be noticed only after that.
        daemon.follow(&cloud);
        daemon.follow_without_ovn(&cloud);
        assert!(daemon.why_withdrawn(net(FLOATING)).contains("unplugged"));
        assert!(has(&daemon, VM) && has(&daemon, TENANT));
    }
}

#[test]
fn a_gateway_is_fenced_on_a_wiped_database_too() {
    for (driver, tunnel) in DRIVERS.into_iter().flat_map(|it| [(it, Tunnel::BfdDown), (it, Tunnel::None)]) {
        let mut daemon = Daemon::serving(node(driver), &cloud());
        daemon.follow_as(&cloud(), &Cloud::default(), |_| ());
        daemon.follow_as(&Cloud { tunnel, ..cloud() }, &Cloud::default(), |snapshot| {
            snapshot.lost_peers.extend((tunnel == Tunnel::None).then(|| THERE.into()));
        });
        assert_eq!(daemon.announced(), [VM, FLOATING].map(net).into());
        assert!(daemon.why_withdrawn(net(GATEWAY)).contains("fenced"));
    }
}

#[test]
fn a_gateway_whose_standby_is_not_registered_is_not_fenced() {
    for driver in DRIVERS {
        let cloud = Cloud { tunnel: Tunnel::BfdDown, ..cloud() };
        let mut daemon = Daemon::serving(node(driver), &cloud);
        let mut ovs = cloud.ovs();
        let far_end = testkit::cloud::map([("ovn-chassis-id", "a-compute-node@192.0.2.9")]);
        edit(&mut ovs, "Port", "tunnel", "external_ids", far_end);
        daemon.follow_as(&cloud, &cloud, |snapshot| {
            (snapshot.ovs, snapshot.is_unconfirmed) = (ovs.view(), true)
        });
        assert!(has(&daemon, GATEWAY));
    }
}

#[test]
fn a_hold_in_one_vrf_keeps_the_same_address_in_another_from_nothing() {
    let mut cloud = Cloud::small();
    cloud.provider("twin", &["203.0.113.1/24"], "physnet1", Some(102));
    cloud.annotate("public", "type=l3 vni=1001");
    cloud.annotate("twin", "type=l3 vni=1002");
    cloud.vm("stays", "public", &["203.0.113.11"], HERE);
    cloud.vm("goes", "twin", &["203.0.113.11"], HERE);
    cloud.plug_all();
    let mut daemon = Daemon::serving(Node::in_mode(Mode::Vrf), &cloud);
    cloud.is_unregistered = true;
    cloud.ports[1].chassis = Some(THERE);
    daemon.follow(&cloud);
    let routes = daemon.node.show("route 203.0.113.11");
    assert!(matches!(&routes[..], [only] if only.contains("table 1001")), "{routes:?}");
}
