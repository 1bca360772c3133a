//! Changes in a cloud that have cost other agents traffic, and changes like them.

use reconcilers::db::{Datum, View};
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::snapshot::Ovn;
use reconcilers::state::Link;
use testkit::cloud::{Cloud, HERE, THERE, edit, hostname, id, mac, map, set};
use testkit::simulator::{DRIVERS, Node, announces, both_announce, lines, name};

/// Asserts that, with either driver, a node that has served each cloud in turn equals one that has served
/// only the last.
#[track_caller]
fn assert_no_trace(clouds: &[&Cloud]) {
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        for cloud in clouds {
            let mut fresh = Node::new(driver);
            fresh.converge(cloud);
            node.converge(cloud);
            assert_eq!(node.show(""), fresh.show(""), "{driver:?}");
        }
    }
}

fn with_vm(name: &str, network: &str, ips: &[&str], chassis: &'static str) -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("r", "public", &["203.0.113.2"], THERE).networks.push("private".into());
    cloud.vm(name, network, ips, chassis);
    cloud
}

#[test]
fn an_address_reused_elsewhere_during_an_outage_is_given_up_and_no_other_is_touched() {
    let ips = ["198.51.100.11", "2001:db8:2::11"];
    let [before, after] = [("old", HERE), ("new", THERE)].map(|(owner, chassis)| {
        let mut cloud = with_vm(owner, "vlan", &ips, chassis);
        cloud.vm("bystander", "vlan", &["198.51.100.12", "2001:db8:2::12"], HERE);
        cloud
    });
    assert_no_trace(&[&before, &after]);
    for driver in DRIVERS {
        let (mut node, mut loading) = (Node::new(driver), after.snapshot(driver));
        node.converge(&before);
        loading.ovn = match driver {
            Northbound => Ovn::Northbound(View::unknown("loading")),
            _ => Ovn::Southbound(View::unknown("loading")),
        };
        assert_eq!(node.plan(&loading).actions, []);
        let plan = lines(&node.converge(&after));
        assert!(plan.iter().all(|line| ips.iter().any(|ip| line.contains(ip))), "{plan:#?}");
    }
}

#[test]
fn an_address_reused_on_the_same_node_gets_its_new_mac_and_network_and_is_never_withdrawn() {
    let before = with_vm("old", "public", &["203.0.113.11"], HERE);
    for network in ["public", "vlan"] {
        let after = with_vm("new", network, &["203.0.113.11"], HERE);
        assert_no_trace(&[&before, &after]);
        let mut node = Node::new(Northbound);
        node.converge(&before);
        let plan = lines(&node.converge(&after));
        assert!(!plan.iter().any(|line| line.contains("bgp-nic")), "{plan:#?}");
        assert_eq!(node.show(&mac("new").to_string()).len(), 1);
    }
}

#[test]
fn a_migration_ends_with_only_the_destination_announcing_in_any_order_of_updates() {
    for (source, destination) in [(HERE, THERE), (THERE, HERE)] {
        let cloud = with_vm("vm", "public", &["203.0.113.11"], source);
        let (old, new) = (hostname(source), hostname(destination));
        let both = format!("{old},{new}");
        // The requested chassis and the host field. In the last history the host field never follows.
        let histories: [&[(&str, &str)]; 4] = [
            &[(&both, &old), (&new, &old), (&new, &new)],
            &[(&both, &old), (&both, &new), (&new, &new)],
            &[(&old, &new), (&new, &new)],
            &[(&new, &old)],
        ];
        for history in histories {
            let mut node = Node::new(Northbound);
            node.converge(&cloud);
            for (requested, host) in history {
                let mut rows = cloud.northbound();
                edit(
                    &mut rows,
                    "Logical_Switch_Port",
                    "vm",
                    "options",
                    map([("requested-chassis", requested)]),
                );
                edit(
                    &mut rows,
                    "Logical_Switch_Port",
                    "vm",
                    "external_ids",
                    map([("neutron:host_id", host)]),
                );
                node.apply(&cloud.snapshot_of(Northbound, &rows));
                assert_eq!(node.announced().len(), usize::from(requested.contains(HERE)), "{history:?}");
            }
        }
    }
}

#[test]
fn the_southbound_driver_places_a_migrating_vm_by_its_binding_whatever_its_host_field_says() {
    for (host, bound, expected) in [(HERE, THERE, ""), (THERE, HERE, "203.0.113.11")] {
        let cloud = with_vm("vm", "public", &["203.0.113.11"], host);
        let mut rows = cloud.southbound();
        edit(&mut rows, "Port_Binding", "vm", "chassis", id(bound));
        assert_eq!(announces(&Node::new(Southbound), &cloud.snapshot_of(Southbound, &rows)), expected);
    }
}

#[test]
fn centralised_floating_ips_forwarded_ports_and_vips_move_with_their_gateway() {
    let mut away = with_vm("vm", "private", &["10.0.0.11"], HERE);
    away.floating_ip("203.0.113.101", "r", "vm", false);
    away.forward("203.0.113.104", "r", "tcp");
    away.balancer("lb", "r", "public", &["203.0.113.110"]);
    let (mut here, mut nowhere) = (away.clone(), away.clone());
    (here.routers[0].gateway.chassis, nowhere.routers[0].gateway.chassis) = (Some(HERE), None);
    both_announce(&here, |_| {}, "203.0.113.101 203.0.113.104 203.0.113.110 203.0.113.2");
    both_announce(&away, |_| {}, "");
    both_announce(&nowhere, |_| {}, "");
    assert_no_trace(&[&away, &here, &nowhere, &here, &away]);
}

#[test]
fn a_floating_ip_that_becomes_centralised_on_its_own_gateway_is_never_withdrawn() {
    for driver in DRIVERS {
        let (mut node, mut cloud) = (Node::new(driver), with_vm("vm", "private", &["10.0.0.11"], HERE));
        cloud.routers[0].gateway.chassis = Some(HERE);
        cloud.floating_ip("203.0.113.101", "r", "vm", true);
        node.converge(&cloud);
        cloud.floating[0].distributed = false;
        assert!(lines(&node.converge(&cloud)).iter().all(|line| line.starts_with("~ neighbour")));
        assert_eq!(node.show(&mac("203.0.113.101").to_string()), [""; 0]);
    }
}

#[test]
fn a_virtual_ip_that_nobody_holds_takes_only_a_distributed_floating_ip_with_it() {
    let mut cloud = with_vm("vip", "private", &["10.0.0.15"], HERE);
    (cloud.ports[0].is_virtual, cloud.routers[0].gateway.chassis) = (true, Some(HERE));
    cloud.floating_ip("203.0.113.101", "r", "vip", true);
    cloud.floating_ip("203.0.113.102", "r", "vip", false);
    both_announce(&cloud, |_| {}, "203.0.113.101 203.0.113.102 203.0.113.2");
    (cloud.ports[0].chassis, cloud.ports[0].up) = (None, false);
    both_announce(&cloud, |_| {}, "203.0.113.102 203.0.113.2");
}

#[test]
fn flows_follow_patch_ports_that_trade_numbers_and_a_bridge_that_changes_its_mac() {
    let (mut node, mut cloud) = (Node::new(Southbound), with_vm("vm", "public", &["203.0.113.11"], HERE));
    node.converge(&cloud);
    (cloud.networks[0].ofport, cloud.networks[1].ofport) = (Some(2), Some(1));
    assert_eq!(node.converge(&cloud).actions, []);
    let bridge = node.host.link(name("br-ex")).unwrap().clone();
    node.replace(Link { mac: Some(mac("new")), ..bridge });
    assert!(lines(&node.converge(&cloud)).iter().all(|line| line.starts_with("~ flow")));
    assert_eq!(node.show(&format!("mod_dl_dst:{}", mac("new"))).len(), 4);
}

#[test]
fn flat_and_vlan_networks_on_one_bridge_each_have_their_proxies_in_any_mix() {
    let networks = [("public", "br-ex", "2001:db8:1::"), ("vlan", "br-ex.101", "2001:db8:2::")];
    for in_use in [&networks[..1], &networks[1..], &networks[..]] {
        for driver in DRIVERS {
            let (mut node, mut cloud) = (Node::new(driver), Cloud::small());
            for (network, _, subnet) in in_use {
                cloud.vm(&format!("vm on {network}"), network, &[&format!("{subnet}11")], HERE);
            }
            node.converge(&cloud);
            let proxies = in_use.iter().map(|(_, device, subnet)| format!("ndp proxy {subnet} dev {device}"));
            assert_eq!(node.show("ndp proxy"), Vec::from_iter(proxies), "{driver:?}");
            for (_, device, _) in networks {
                assert_eq!(node.show(&format!("/{device}/proxy_arp = 1")).len(), 1);
                assert_eq!(node.show(&format!("/{device}/proxy_ndp = 1")).len(), 1);
            }
        }
    }
}

#[test]
fn a_provider_network_that_is_made_again_tagged_flat_or_not_at_all_leaves_nothing() {
    let mut none = Cloud::small();
    none.networks.truncate(1);
    let [first, second, flat] =
        [("first", Some(101)), ("second", Some(357)), ("flat", None)].map(|(name, tag)| {
            let mut cloud = none.clone();
            cloud.provider(name, &["198.51.100.1/24", "2001:db8:2::1/64"], "physnet1", tag);
            cloud.vm("vm", name, &["198.51.100.11", "2001:db8:2::11"], HERE);
            cloud
        });
    assert_no_trace(&[&first, &second, &flat, &first, &none]);
}

#[test]
fn one_bad_nat_address_in_the_southbound_database_holds_back_no_other() {
    let mut cloud = with_vm("vm", "private", &["10.0.0.11"], HERE);
    cloud.routers[0].gateway.chassis = Some(HERE);
    let entry = |addresses: &str, port: &str| format!("{addresses} is_chassis_resident(\"{port}\")");
    let entries = [
        entry("fa:16:3e:00:00:01 203.0.113.2 203.0.113. 203.0.113.101", "cr-lrp-r-gw"),
        entry("fa:16:3e:00:00:02 203.0.113.102", "vm"),
        entry("no-mac 203.0.113.103", "vm"),
    ];
    let mut rows = cloud.southbound();
    edit(&mut rows, "Port_Binding", "r-gw", "nat_addresses", set(entries));
    let (node, snapshot) = (Node::new(Southbound), cloud.snapshot_of(Southbound, &rows));
    assert_eq!(announces(&node, &snapshot), "203.0.113.101 203.0.113.102 203.0.113.2");
    let notices =
        node.desire(&snapshot).notices.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    assert!(notices.contains("\"203.0.113.\"") && notices.contains("\"no-mac\""), "{notices}");

    edit(&mut rows, "Port_Binding", "r-gw", "nat_addresses", Datum::Empty);
    assert_eq!(announces(&node, &cloud.snapshot_of(Southbound, &rows)), "203.0.113.2");
}
