//! Which faults around the daemon make it not ready, which deliberate set-ups do not, and when a drain is advised.

use reconcilers::bgp::profile;
use reconcilers::bgp::report::{FrrView, InStatus, Surroundings};
use reconcilers::state::{ControllerState, Pulse, Vitals};
use testkit::cloud::{Cloud, HERE, THERE, Tunnel, insert};
use testkit::simulator::{DRIVERS, Mode, Node};

/// Returns the kind of each problem that makes the node not ready, and `warning` for each that does not.
fn kinds_on(node: &Node, cloud: &Cloud, vitals: Vitals, frr: Option<&FrrView>) -> Vec<&'static str> {
    let (mut snapshot, mut ovs) = (cloud.snapshot(node.settings.driver), cloud.ovs());
    insert(&mut ovs, "Bridge", "br-int", reconcilers::db::Row::default().with("name", "br-int"));
    snapshot.ovs = ovs.view();
    snapshot.is_unconfirmed = cloud.tunnel == Tunnel::BfdDown;
    let (profile, desired) = (profile(&node.settings), node.desire(&snapshot));
    let found = Surroundings::survey(&snapshot, &profile, &desired, &node.host, vitals);
    let kinds = found.problems(frr).map(|problem| match problem.describe().status {
        InStatus::NotReady(kind) => kind.into(),
        _ => "warning",
    });
    kinds.collect()
}

#[track_caller]
fn assert_mapped(cloud: &Cloud, mappings: &str, expected: &[&str]) {
    let cloud = Cloud { mappings: mappings.into(), ..cloud.clone() };
    for driver in DRIVERS {
        let found = kinds_on(&Node::new(driver), &cloud, Vitals::default(), None);
        assert_eq!(found, expected, "{driver:?} with {mappings:?}");
    }
}

fn with_two_physnets() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.provider("other", &["192.0.2.1/24"], "physnet2", None);
    cloud
}

fn with_gateway_on(chassis: &'static str) -> Cloud {
    let mut cloud = with_two_physnets();
    cloud.router("r", "public", &["203.0.113.2"], chassis).networks.push("private".into());
    cloud
}

#[test]
fn an_item_that_ovn_controller_cannot_read_is_a_fault() {
    for mappings in [
        "physnet1:br-ex,physnet2",
        "physnet1:br-ex,:br-provider-a",
        "physnet1:br-ex, physnet2:br-provider-a",
        "physnet1:br-ex,,physnet2:br-provider-a",
        "physnet1:br-ex,physnet1:br-provider-a",
    ] {
        assert_mapped(&with_two_physnets(), mappings, &["bridge_mapping"]);
    }
    assert_mapped(&with_two_physnets(), "physnet1:br-ex,physnet2:br-none", &["provider_bridge"]);
}

#[test]
fn a_node_may_lack_networks_that_it_does_not_use_and_map_some_that_are_yet_to_come() {
    for mappings in ["", "physnet1:br-ex", "physnet1:br-ex,", "physnet1:br-ex,future:br-provider-a"] {
        assert_mapped(&with_gateway_on(THERE), mappings, &[]);
    }
    assert_mapped(&Cloud::default(), "physnet1:br-ex", &[]);
    assert_mapped(&with_gateway_on(THERE), "physent1:br-ex", &["bridge_mapping"]);

    let mut claimer = with_two_physnets();
    claimer.vm("machine", "other", &["192.0.2.9"], HERE).is_external = true;
    assert_mapped(&claimer, "physnet1:br-ex", &[]);
}

#[test]
fn an_unmapped_floating_ip_is_a_fault_only_if_no_sound_mapping_explains_it() {
    let mut cloud = with_gateway_on(THERE);
    cloud.vm("vm", "private", &["10.0.0.5"], HERE);
    cloud.floating_ip("203.0.113.100", "r", "vm", true);
    assert_mapped(&cloud, "physnet2:br-provider-a", &["warning"]);
    assert_mapped(&cloud, "physnet2:br-provider-a,physent1:br-ex", &["bridge_mapping"]);
    assert_mapped(&cloud, "", &["bridge_mapping"]);
}

#[test]
fn a_drain_is_advised_only_where_an_active_gateway_is_out_of_service() {
    let (active, standby) = (with_gateway_on(HERE), with_gateway_on(THERE));
    assert_mapped(&active, "physnet2:br-provider-a", &["bridge_mapping", "stranded_gateway"]);
    assert_mapped(&active, "physnet1:br-none", &["provider_bridge", "stranded_gateway"]);
    assert_mapped(&active, "physnet1:br-ex,physnet2:br-none", &["provider_bridge"]);

    let (none, no_session) = (Vitals::default(), FrrView::new(Vec::new(), FrrView::GRACE_PERIOD));
    let stopped = Some(Pulse::Stopped);
    for (vitals, frr, faults, is_advised) in [
        (none, Some(&no_session), &[][..], true),
        (Vitals { bgpd: stopped, zebra: stopped, ..none }, None, &[], true),
        (Vitals { has_ovn_flows: Some(false), ..none }, None, &["integration_bridge"], true),
        // The gateway goes on serving in the first case, and its BFD fails it over in the second.
        (Vitals { controller: Some(ControllerState::Stopped), ..none }, None, &["ovn_controller"], false),
        (Vitals { vswitchd: stopped, has_ovn_flows: Some(false), ..none }, None, &["ovs_vswitchd"], false),
    ] {
        for node in DRIVERS.map(Node::new) {
            assert_eq!(kinds_on(&node, &standby, vitals, frr), faults);
            let advice = Vec::from_iter(is_advised.then_some("stranded_gateway"));
            assert_eq!(kinds_on(&node, &active, vitals, frr), [faults, &advice].concat());
        }
    }
}

#[test]
fn a_fenced_gateway_is_a_problem_that_needs_no_drain() {
    let no_session = FrrView::new(Vec::new(), FrrView::GRACE_PERIOD);
    for (chassis, expected) in [(HERE, &["fenced"][..]), (THERE, &[])] {
        let cloud = Cloud { tunnel: Tunnel::BfdDown, ..with_gateway_on(chassis) };
        for node in DRIVERS.map(Node::new) {
            assert_eq!(kinds_on(&node, &cloud, Vitals::default(), Some(&no_session)), expected);
        }
    }
}

#[test]
fn an_unmapped_vm_that_is_plugged_in_is_a_fault() {
    let mut cloud = with_two_physnets();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.plug_all();
    assert_mapped(&cloud, "physnet2:br-provider-a", &["bridge_mapping"]);
}

#[test]
fn a_node_that_carries_no_packets_needs_only_frr() {
    let cloud = Cloud { mappings: "nonsense".into(), ..with_gateway_on(HERE) };
    let (vswitchd, zebra, controller) =
        (Some(Pulse::Hung), Some(Pulse::Hung), Some(ControllerState::Stopped));
    let vitals = Vitals { vswitchd, has_ovn_flows: Some(false), controller, zebra, bgpd: Some(Pulse::Hung) };
    assert_eq!(kinds_on(&Node::in_mode(Mode::StretchedL2), &cloud, vitals, None), ["zebra"]);
}
