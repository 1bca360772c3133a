//! `exposing_method = ovn`.

use reconcilers::net::Mac;
use reconcilers::settings::TenantNetworks;
use reconcilers::state::{HostObject, Link, LocalRow, LocalTable};
use testkit::cloud::{Cloud, HERE, edit, mac, map};
use testkit::simulator::{Mode, Node, lines, name, net};

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud
}

fn serving(cloud: &Cloud, prepare: impl Fn(&mut Node)) -> Node {
    let mut node = Node::in_mode(Mode::LocalOvn);
    prepare(&mut node);
    node.converge(cloud);
    node
}

#[test]
fn each_peer_has_a_bfd_session_on_the_port_of_its_own_subnet() {
    let expected =
        ["up1 198.18.1.1", "up2 198.18.2.1", "up2 3fff::1"].map(|id| format!("local BFD bgp-router-{id}"));
    assert_eq!(serving(&cloud(), |_| {}).show("local BFD"), expected);
}

#[test]
fn a_single_peer_is_among_nexthops_too() {
    let node = serving(&cloud(), |node| node.settings.local_ovn.peer_ips.truncate(1));
    let expected = "local Logical_Router_Policy 10 inport==\"bgp-router-openstack\" in bgp-router action=reroute \
        bfd_sessions=bgp-router-up2 198.18.2.1 nexthops=198.18.2.1";
    assert_eq!(node.show("Policy"), [expected]);
}

#[test]
fn where_policies_cannot_have_bfd_only_the_peers_that_are_up_are_next_hops() {
    let mut node = serving(&cloud(), |node| node.host.policies_lack_bfd = true);
    assert!(node.show("&& ip4")[0].ends_with("action=reroute nexthops=198.18.1.1,198.18.2.1"));
    let session = LocalRow::new(LocalTable::Bfd, None)
        .with("logical_port", "bgp-router-up2")
        .with("dst_ip", "198.18.2.1");
    node.replace(session.with(LocalRow::MARK, "true").with("status", "up"));
    node.converge(&cloud());
    assert!(node.show("&& ip4")[0].ends_with("action=reroute nexthops=198.18.2.1"));
}

#[test]
fn a_binding_follows_its_address_to_another_port_and_a_vip_has_its_gateways_mac() {
    let (mut node, mut cloud) = (serving(&cloud(), |_| {}), cloud());
    cloud.ports[0].name = "successor".into();
    cloud.balancer("lb", "router", "public", &["203.0.113.50"]);
    node.converge(&cloud);
    for (ip, port) in [("203.0.113.11", "successor"), ("203.0.113.50", "router-gw")] {
        assert_eq!(node.show(&format!("openstack {ip} mac={}", mac(port))).len(), 1, "{ip}");
    }
}

#[test]
fn rows_and_flows_follow_a_new_mac_a_lost_peer_a_smaller_pool_and_bfd_being_turned_on() {
    let change = |node: &mut Node| {
        let bridge = node.host.link(name("br-up2")).unwrap().clone();
        node.replace(HostObject::Link(Link { mac: Some(Mac([2; 6])), ..bridge }));
        node.settings.local_ovn.peer_ips.truncate(1);
        node.settings.local_ovn.pool.remove(0);
        node.settings.local_ovn.bfd = true;
    };
    let mut node = serving(&cloud(), |node| node.settings.local_ovn.bfd = false);
    assert_eq!(node.show("bfd").len() + node.show("3784").len(), 0);
    change(&mut node);
    node.converge(&Cloud::small());
    assert_eq!(node.host, serving(&Cloud::small(), change).host);
}

#[test]
fn a_provider_network_that_is_renamed_leaves_no_rows_under_its_old_name() {
    let (cloud, mut node) = (Cloud::small(), serving(&Cloud::small(), |_| {}));
    let (before, mut ovs) = (node.show("cloud").len(), cloud.ovs());
    let settings = [
        ("system-id", HERE),
        ("hostname", "here"),
        ("ovn-bridge-mappings", &cloud.mappings),
        ("ovn-bridge-mappings-bgp", "up1:br-up1,renamed:br-ex,up2:br-up2"),
    ];
    edit(&mut ovs, "Open_vSwitch", "root", "external_ids", map(settings));
    let mut snapshot = cloud.snapshot(node.settings.driver);
    snapshot.ovs = ovs.view();
    node.apply(&snapshot);
    assert_eq!((before, node.show("cloud").len(), node.show("renamed").len()), (3, 0, 3));
}

#[test]
fn ipv6_and_tenant_prefixes_have_their_own_ingress_flows() {
    let node = serving(&cloud(), |node| node.settings.tenants.expose = TenantNetworks::All);
    assert_eq!(
        (node.show("ipv6,in_port=1,ipv6_dst=2001:db8::/32").len(), node.show("nw_dst=10.0.0.0/24").len()),
        (2, 2)
    );
    assert_eq!(node.show("Static_Route 10.0.0.0/24 203.0.113.2").len(), 1);
}

#[test]
fn an_address_with_no_way_in_is_not_announced() {
    let mut cloud = cloud();
    cloud.vm("tagged", "vlan", &["2001:db8:2::11"], HERE);
    cloud.vm("outside", "public", &["192.0.2.77"], HERE);
    cloud.networks[2].subnets[0] = net("198.18.0.1/16");
    cloud.vm("over the uplink", "private", &["198.18.1.1"], HERE);
    let node = serving(&cloud, |node| node.settings.tenants.expose = TenantNetworks::All);
    assert_eq!(node.announced(), ["203.0.113.2/32", "203.0.113.11/32", "2001:db8:1::11/128"].map(net).into());
}

#[test]
fn a_switch_that_is_no_longer_needed_stays_for_the_operators_port() {
    let mut node = serving(&cloud(), |_| {});
    let port = node.add(LocalRow::new(LocalTable::SwitchPort, Some("up1")).with("name", "probe"));
    node.settings.local_ovn.peer_ips.truncate(1);
    node.converge(&cloud());
    assert_eq!(
        node.show("local ").into_iter().filter(|line| line.contains("up1")).collect::<Vec<_>>(),
        ["local Logical_Switch up1", &port.to_string()]
    );
}

#[test]
fn a_binding_is_made_before_its_announcement_and_removed_after_the_withdrawal() {
    let mut node = serving(&Cloud::small(), |_| {});
    for (cloud, first, then) in
        [(cloud(), "+ local Static", "+ address"), (Cloud::small(), "- address", "- local Static")]
    {
        let plan = node.converge(&cloud);
        let position = |start| {
            lines(&plan)
                .iter()
                .position(|line| line.starts_with(start) && line.contains("203.0.113.11"))
                .unwrap()
        };
        assert!(plan.actions[position(then)].after.contains(&position(first)));
    }
}
