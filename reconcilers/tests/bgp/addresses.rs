//! Which provider addresses a node announces.

use reconcilers::db::Datum;
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::TenantNetworks;
use reconcilers::state::Neighbour;
use testkit::cloud::{Cloud, HERE, THERE, edit, hostname, id, ip, mac, map, set};
use testkit::simulator::{DRIVERS, Node, announces, both_announce, name};

/// Returns a cloud with a router `r` on `public`, and `private` behind it.
fn routed(gateway: &'static str) -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("r", "public", &["203.0.113.2"], gateway).networks.push("private".into());
    cloud
}

#[track_caller]
fn assert_announced(cloud: &Cloud, expected: &str) {
    both_announce(cloud, |_| {}, expected);
}

#[test]
fn only_ports_that_are_up_here_on_a_mapped_network_are_announced() {
    let mut cloud = Cloud::small();
    cloud.provider("unmapped", &["192.0.2.1/24"], "physnet9", None);
    cloud.vm("local", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud.vm("booting", "public", &["203.0.113.12"], HERE).up = false;
    cloud.vm("remote", "public", &["203.0.113.13"], THERE);
    cloud.vm("tenant", "private", &["10.0.0.11"], HERE);
    cloud.vm("elsewhere", "unmapped", &["192.0.2.11"], HERE);
    assert_announced(&cloud, "198.51.100.11 2001:db8:1::11 203.0.113.11");
}

#[test]
fn a_bound_port_whose_address_changes_moves_in_one_plan() {
    for driver in DRIVERS {
        let (mut node, mut cloud) = (Node::new(driver), Cloud::small());
        cloud.vm("vm", "public", &["203.0.113.11"], HERE);
        node.converge(&cloud);
        cloud.ports[0].ips = vec![ip("203.0.113.12")];
        node.converge(&cloud);
        assert_eq!(node.show("203.0.113.11"), [""; 0]);
        assert_eq!(node.show("address 203.0.113"), ["address 203.0.113.12/32 dev bgp-nic"]);
    }
}

#[test]
fn a_virtual_ip_and_its_floating_ip_follow_the_holder() {
    let mut cloud = routed(THERE);
    cloud.vm("vip", "public", &["203.0.113.15"], HERE).is_virtual = true;
    cloud.vm("inner-vip", "private", &["10.0.0.15"], HERE).is_virtual = true;
    cloud.floating_ip("203.0.113.115", "r", "inner-vip", true);
    assert_announced(&cloud, "203.0.113.115 203.0.113.15");
    cloud.ports.iter_mut().for_each(|port| port.chassis = Some(THERE));
    assert_announced(&cloud, "");
}

#[test]
fn a_virtual_ip_is_not_pinned_to_its_ports_mac_which_no_vm_has() {
    let (mut node, mut cloud) = (Node::new(Northbound), Cloud::small());
    cloud.vm("vip", "public", &["203.0.113.15"], HERE).is_virtual = true;
    // ovn-bgp-agent leaves this entry.
    node.add(Neighbour { device: name("br-ex"), ip: ip("203.0.113.15"), mac: mac("vip") });
    node.converge(&cloud);
    assert_eq!(node.show("address 203.0.113.15"), ["address 203.0.113.15/32 dev bgp-nic"]);
    assert_eq!(node.show("neighbour 203.0.113.15"), [""; 0]);
}

#[test]
fn a_virtual_port_is_placed_by_its_parent_and_on_older_neutron_by_its_host() {
    let mut cloud = Cloud::small();
    cloud.vm("vip", "public", &["203.0.113.15"], HERE).is_virtual = true;
    let placed = |notes: &[(&str, &str)]| {
        let mut rows = cloud.northbound();
        edit(
            &mut rows,
            "Logical_Switch_Port",
            "vip",
            "options",
            map([("requested-chassis", hostname(THERE))]),
        );
        edit(
            &mut rows,
            "Logical_Switch_Port",
            "vip",
            "external_ids",
            map(notes.iter().map(|(k, c)| (k, hostname(c)))),
        );
        announces(&Node::new(Northbound), &cloud.snapshot_of(Northbound, &rows))
    };
    assert_eq!(placed(&[("neutron:host_id", HERE)]), "203.0.113.15");
    assert_eq!(placed(&[("neutron:host_id", HERE), ("neutron:parent_hostname", THERE)]), "");
}

#[test]
fn a_migrating_vm_is_placed_by_its_requested_chassis_whatever_its_host_field_says() {
    let mut cloud = routed(THERE);
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.floating_ip("203.0.113.111", "r", "vm", true);
    let during = |requested: &[&str], up: bool| {
        let mut rows = cloud.northbound();
        let hosts: Vec<_> = requested.iter().map(|chassis| hostname(chassis)).collect();
        edit(
            &mut rows,
            "Logical_Switch_Port",
            "vm",
            "options",
            map([("requested-chassis", hosts.join(","))]),
        );
        edit(&mut rows, "Logical_Switch_Port", "vm", "up", up);
        announces(&Node::new(Northbound), &cloud.snapshot_of(Northbound, &rows))
    };
    assert_eq!(during(&[HERE, THERE], true), "203.0.113.11 203.0.113.111");
    assert_eq!(during(&[THERE, HERE], true), "203.0.113.11");
    assert_eq!(during(&[HERE, THERE], false), "203.0.113.11");
    assert_eq!(during(&[THERE], true), "");
    assert_eq!(during(&[], true), "203.0.113.11 203.0.113.111");
}

#[test]
fn each_floating_ip_is_distributed_or_centralised_by_its_own_row() {
    for (gateway, host, expected) in
        [(HERE, THERE, "203.0.113.102 203.0.113.2"), (THERE, HERE, "203.0.113.101")]
    {
        let mut cloud = routed(gateway);
        cloud.vm("vm", "private", &["10.0.0.11"], host);
        cloud.floating_ip("203.0.113.101", "r", "vm", true);
        cloud.floating_ip("203.0.113.102", "r", "vm", false);
        assert_announced(&cloud, expected);
    }
}

#[test]
fn a_provider_port_keeps_its_own_address_beside_all_its_floating_ips() {
    let mut cloud = routed(THERE);
    cloud.vm("vm", "vlan", &["198.51.100.11"], HERE);
    cloud.vm("vm-2", "private", &["10.0.0.12"], THERE);
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "vm", true);
    cloud.floating_ip("203.0.113.103", "r", "vm-2", true);
    assert_announced(&cloud, "198.51.100.11 203.0.113.101 203.0.113.102");
}

#[test]
fn an_address_pair_or_unknown_addresses_do_not_hide_a_port() {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    for addresses in
        [set(["00:00:5e:00:01:01", "fa:16:3e:00:00:01 203.0.113.11", "unknown"]), set(["unknown"])]
    {
        for (driver, table, column) in
            [(Southbound, "Port_Binding", "mac"), (Northbound, "Logical_Switch_Port", "addresses")]
        {
            let mut rows = cloud.ovn(driver);
            edit(&mut rows, table, "vm", column, addresses.clone());
            let mut node = Node::new(driver);
            node.apply(&cloud.snapshot_of(driver, &rows));
            assert_eq!(node.show("address 203.0.113"), ["address 203.0.113.11/32 dev bgp-nic"]);
            assert_eq!(node.show("00:00:5e"), [""; 0]);
        }
    }
}

#[test]
fn of_a_switch_with_several_localnet_ports_the_first_mapped_one_counts() {
    let mut cloud = Cloud::small();
    cloud.provider("a", &[], "physnet9", Some(7));
    cloud.provider("z", &[], "physnet1", Some(9));
    cloud.vm("vm", "vlan", &["198.51.100.11"], HERE);
    let (mut sb, mut nb) = (cloud.southbound(), cloud.northbound());
    for network in ["a", "z"] {
        edit(&mut sb, "Port_Binding", &format!("provnet-{network}"), "datapath", id("vlan"));
        edit(&mut nb, "Logical_Switch", network, "ports", Datum::Empty);
    }
    let ports = ["provnet-a", "provnet-vlan", "provnet-z", "vm"].map(id);
    edit(&mut nb, "Logical_Switch", "vlan", "ports", Datum::refs(ports.into_iter().collect()));
    for (driver, rows) in [(Southbound, sb), (Northbound, nb)] {
        let mut node = Node::new(driver);
        node.apply(&cloud.snapshot_of(driver, &rows));
        assert_eq!(node.show("route 198"), ["route 198.51.100.11/32 dev br-ex.101 table 200"]);
    }
}

#[test]
fn a_forwarded_address_stays_until_its_last_protocol_goes() {
    let mut cloud = routed(HERE);
    cloud.forward("203.0.113.104", "r", "tcp");
    cloud.forward("203.0.113.104", "r", "udp");
    for expected in ["203.0.113.104 203.0.113.2", "203.0.113.104 203.0.113.2", "203.0.113.2"] {
        assert_announced(&cloud, expected);
        cloud.balancers.pop();
    }
}

#[test]
fn a_router_is_found_whether_or_not_its_name_is_prefixed() {
    let mut cloud = routed(HERE);
    cloud.forward("203.0.113.104", "r", "tcp");
    for router in ["r", "neutron-r"] {
        let mut rows = cloud.northbound();
        let notes = map([("neutron:router_name", router)]);
        edit(&mut rows, "Load_Balancer", &cloud.balancers[0].name, "external_ids", notes);
        // Older snapshot files lack the router's own references.
        edit(&mut rows, "Logical_Router", "r", "load_balancer", Datum::Empty);
        let announced = announces(&Node::new(Northbound), &cloud.snapshot_of(Northbound, &rows));
        assert_eq!(announced, "203.0.113.104 203.0.113.2");
    }
}

#[test]
fn every_vip_of_a_balancer_on_several_routers_is_announced_though_its_port_has_a_mac() {
    let mut cloud = routed(HERE);
    cloud.router("far", "public", &["203.0.113.3"], THERE);
    cloud.balancer("lb", "far", "public", &["203.0.113.110", "2001:db8:1::110"]).routers.push("r".into());
    cloud.balancer("other", "far", "public", &["203.0.113.111"]);
    assert_announced(&cloud, "2001:db8:1::110 203.0.113.110 203.0.113.2");
}

#[test]
fn the_placeholder_keys_of_a_draining_row_are_neither_announced_nor_reported() {
    let mut cloud = routed(HERE);
    cloud.balancer("lb-draining", "r", "private", &["10.0.0.100"]);
    let mut rows = cloud.southbound();
    let keys = map([("0.0.0.1:80", "10.0.0.11:8080"), ("[100::1]:80", "[fd00::11]:8080")]);
    edit(&mut rows, "Load_Balancer", "lb-draining", "vips", keys);
    // northd lists a router's VIPs here unless Neutron has set exclude-lb-vips-from-garp.
    let nat = format!("{} 203.0.113.2 0.0.0.1 is_chassis_resident(\"cr-lrp-r-gw\")", mac("r-gw"));
    edit(&mut rows, "Port_Binding", "r-gw", "nat_addresses", set([nat]));
    let (node, snapshot) = (Node::new(Southbound), cloud.snapshot_of(Southbound, &rows));
    assert_eq!(announces(&node, &snapshot), "203.0.113.2");
    let desired = format!("{:?}", node.desire(&snapshot));
    assert!(!desired.contains("0.0.0.1/32") && !desired.contains("100::1"), "{desired}");
}

#[test]
fn on_an_old_schema_a_balancer_reaches_its_router_through_a_tenant_switch() {
    let mut cloud = routed(HERE);
    cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
    for (switch, expected) in [("private", "203.0.113.110 203.0.113.2"), ("public", "203.0.113.2")] {
        let mut rows = cloud.southbound();
        edit(&mut rows, "Load_Balancer", "lb", "lr_datapath_group", Datum::Empty);
        edit(&mut rows, "Load_Balancer", "lb", "datapath_group", id("r"));
        edit(&mut rows, "Logical_DP_Group", "r", "datapaths", id(switch));
        assert_eq!(announces(&Node::new(Southbound), &cloud.snapshot_of(Southbound, &rows)), expected);
    }
}

#[test]
fn the_floating_ip_of_a_vip_that_never_came_up_uses_the_gateways_mac() {
    let mut cloud = routed(HERE);
    cloud.balancer("lb", "r", "private", &["10.0.0.100"]).floating = Some(ip("203.0.113.105"));
    let mut node = Node::new(Northbound);
    node.converge(&cloud);
    let neighbour = format!("neighbour 203.0.113.105 lladdr {} dev br-ex", mac("r-gw"));
    assert_eq!(node.show("neighbour 203.0.113.105"), [neighbour]);
    assert_eq!(node.show("address 203.0.113.105").len(), 1);
}

#[test]
fn bad_nat_rows_and_a_missing_vip_port_are_reported_while_the_rest_converges() {
    let mut cloud = routed(HERE);
    cloud.vm("vm", "private", &["10.0.0.11"], HERE);
    for address in ["203.0.113.101", "203.0.113.102", "203.0.113.103"] {
        cloud.floating_ip(address, "r", "vm", true);
    }
    cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
    let mut rows = cloud.northbound();
    edit(&mut rows, "NAT", "203.0.113.101", "external_ip", "203.0.113.");
    edit(&mut rows, "NAT", "203.0.113.102", "gateway_port", id("lrp-r-private-0"));
    rows.tables.get_mut("Logical_Switch_Port").unwrap().remove(&id("lb-vip0"));
    let (node, snapshot) = (Node::new(Northbound), cloud.snapshot_of(Northbound, &rows));
    assert_eq!(announces(&node, &snapshot), "203.0.113.103 203.0.113.2");
    let notices =
        node.desire(&snapshot).notices.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    for cause in
        ["\"203.0.113.\" is not an IP address", "OVN ignores its NAT row", "VIP 203.0.113.110 is skipped"]
    {
        assert!(notices.contains(cause), "{notices}");
    }
}

#[test]
fn an_ovn_that_cannot_name_a_gateways_chassis_is_told_plainly() {
    let cloud = routed(HERE);
    let mut rows = cloud.northbound();
    edit(&mut rows, "Logical_Router_Port", "lrp-r-gw", "status", Datum::Empty);
    rows.missing.insert("Logical_Router_Port.status".into());
    let desired = Node::new(Northbound).desire(&cloud.snapshot_of(Northbound, &rows));
    assert_eq!(desired.to_prefixes(), "");
    assert!(
        matches!(&*desired.notices, [notice] if ["23.09", "ovn_bgp_driver"].iter().all(|part| notice.to_string().contains(part)))
    );
}

#[test]
fn an_address_claimed_on_two_networks_goes_to_the_lower_port_name() {
    let mut cloud = Cloud::small();
    cloud.vm("b", "public", &["203.0.113.11"], HERE);
    cloud.vm("a", "vlan", &["203.0.113.11"], HERE);
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        let plan = node.converge(&cloud);
        assert_eq!(node.show("route 203"), ["route 203.0.113.11/32 dev br-ex.101 table 200"]);
        assert_eq!(
            plan.notices,
            ["203.0.113.11/32 is claimed twice: it is routed to VM port a, not to VM port b"]
        );
    }
}

#[test]
fn a_node_cut_off_for_too_long_withdraws_and_keeps_its_wiring() {
    let (mut node, mut cloud) = (Node::new(Southbound), Cloud::small());
    cloud.vm("vm", "vlan", &["198.51.100.11"], HERE);
    node.converge(&cloud);
    let mut snapshot = cloud.snapshot(Southbound);
    snapshot.ovn = reconcilers::snapshot::Ovn::Southbound(reconcilers::db::View::unknown("unreachable"));
    assert_eq!(node.plan(&snapshot).actions, []);
    snapshot.expired = true;
    assert_eq!(testkit::simulator::lines(&node.apply(&snapshot)), ["- address 198.51.100.11/32 dev bgp-nic"]);
}

#[test]
fn with_a_switch_per_segment_ports_gateways_and_floating_ips_find_their_network() {
    let mut cloud = routed(HERE);
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "vm", false);
    let mut rows = cloud.northbound();
    edit(&mut rows, "Logical_Switch", "public", "name", "neutron-segment");
    let announced = announces(&Node::new(Northbound), &cloud.snapshot_of(Northbound, &rows));
    assert_eq!(announced, "203.0.113.101 203.0.113.102 203.0.113.11 203.0.113.2");
}

#[test]
fn an_older_snapshot_file_that_lacks_the_references_between_rows_gives_the_same_addresses() {
    let mut cloud = routed(HERE);
    cloud.router("unhosted", "vlan", &["198.51.100.2"], HERE).gateway.chassis = None;
    cloud.vm("vm", "private", &["10.0.0.11"], HERE);
    cloud.floating_ip("198.51.100.101", "unhosted", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "vm", false);
    cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
    let mut rows = cloud.northbound();
    for row in rows.tables.values_mut().flat_map(|rows| rows.values_mut()) {
        let is_link = row.entry("options", "router-port").is_some();
        let lacking =
            ["gateway_chassis", "load_balancer", "enabled"].into_iter().chain(is_link.then_some("options"));
        lacking.for_each(|column| row.set(column, Datum::Empty));
    }
    let mut node = Node::new(Northbound);
    node.settings.tenants.expose = TenantNetworks::All;
    let expected = "10.0.0.11 198.51.100.101 203.0.113.102 203.0.113.110 203.0.113.2";
    assert_eq!(announces(&node, &cloud.snapshot_of(Northbound, &rows)), expected);
}

#[test]
fn addresses_with_macs_of_their_own_are_not_all_pinned_to_the_first() {
    let (mut node, mut cloud) = (Node::new(Northbound), Cloud::small());
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    let mut rows = cloud.northbound();
    let addresses = set(["fa:16:3e:00:00:01 203.0.113.11", "fa:16:3e:00:00:02 203.0.113.12"]);
    edit(&mut rows, "Logical_Switch_Port", "vm", "addresses", addresses);
    node.apply(&cloud.snapshot_of(Northbound, &rows));
    assert_eq!((node.announced().len(), node.show("neighbour ")), (2, Vec::new()));
}

#[test]
fn a_balancers_floating_ip_is_announced_only_for_the_router_that_has_it() {
    let mut cloud = routed(HERE);
    cloud.router("far", "public", &["203.0.113.3"], THERE).networks.push("private".into());
    let balancer = cloud.balancer("lb", "far", "private", &["10.0.0.100"]);
    balancer.routers.push("r".into());
    balancer.floating = Some(ip("203.0.113.105"));
    cloud.floating_ip("203.0.113.105", "far", "lb-vip0", false);
    assert_announced(&cloud, "203.0.113.2");
}

#[test]
fn a_host_name_that_differs_from_neutrons_by_its_domain_is_pointed_out() {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    for (ours, neutrons, warns) in
        [("a", "a.example.org", true), ("a.example.org", "a", true), ("a", "ab", false)]
    {
        let (mut ovs, mut rows) = (cloud.ovs(), cloud.northbound());
        edit(
            &mut ovs,
            "Open_vSwitch",
            "root",
            "external_ids",
            map([("system-id", HERE), ("hostname", ours)]),
        );
        edit(&mut rows, "Logical_Switch_Port", "vm", "options", map([("requested-chassis", neutrons)]));
        let mut snapshot = cloud.snapshot_of(Northbound, &rows);
        snapshot.ovs = ovs.view();
        let notices = Node::new(Northbound)
            .desire(&snapshot)
            .notices
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>();
        assert_eq!(notices.iter().any(|notice| notice.contains(&format!("some are on {neutrons};"))), warns);
    }
}
