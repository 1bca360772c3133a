//! Which tenant subnets and addresses a gateway announces.

use reconcilers::db::Datum;
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::{Settings, TenantAdvertisement, TenantNetworks};
use testkit::cloud::{Cloud, HERE, THERE, edit, mac, set};
use testkit::simulator::{DRIVERS, Node, announces, both_announce, lines};

const GATEWAY: &str = "2001:db8:1::2 203.0.113.2";

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("r", "public", &["203.0.113.2", "2001:db8:1::2"], HERE).networks.push("private".into());
    cloud.vm("vm", "private", &["10.0.0.11", "2a00:1::11"], THERE);
    cloud
}

fn expose(settings: &mut Settings) {
    settings.tenants.expose = TenantNetworks::All;
}

#[test]
fn with_both_tenant_options_off_not_even_global_ipv6_is_announced() {
    both_announce(&cloud(), |_| {}, GATEWAY);
}

#[test]
fn the_global_ipv6_option_admits_no_other_address_of_the_network() {
    let mut cloud = cloud();
    cloud.networks[2].subnets.push("fd00::1/64".parse().unwrap());
    cloud.vm("local", "private", &["fd00::12"], THERE);
    cloud.balancer("lb", "r", "private", &["10.0.0.100", "2a00:1::100"]);
    let expected = format!("{GATEWAY} 2a00:1::100 2a00:1::11");
    both_announce(&cloud, |settings| settings.tenants.expose = TenantNetworks::GlobalIpv6, &expected);
}

#[test]
fn unbound_ports_and_addresses_outside_the_routed_subnets_stay_in() {
    let mut cloud = cloud();
    cloud.vm("stray", "private", &["10.9.9.9"], THERE);
    let unbound = cloud.vm("vip", "private", &["10.0.0.15"], THERE);
    (unbound.is_virtual, unbound.chassis, unbound.up) = (true, None, false);
    both_announce(&cloud, expose, &format!("10.0.0.11 {GATEWAY} 2a00:1::11"));
}

#[test]
fn address_scopes_filter_tenant_subnets_and_nothing_else() {
    let mut cloud = cloud();
    let scoped = |settings: &mut Settings| {
        expose(settings);
        settings.tenants.address_scopes = vec!["bgp".into()];
    };
    both_announce(&cloud, scoped, GATEWAY);
    cloud.networks[2].scope = Some("bgp-2".into());
    both_announce(&cloud, scoped, GATEWAY);
    cloud.networks[2].scope = Some("bgp".into());
    both_announce(&cloud, scoped, &format!("10.0.0.11 {GATEWAY} 2a00:1::11"));
}

#[test]
fn snat_keeps_out_only_the_subnets_that_it_covers() {
    let (mut node, mut cloud) = (Node::new(Northbound), cloud());
    expose(&mut node.settings);
    node.settings.tenants.require_snat_disabled = true;
    assert_eq!(announces(&node, &cloud.snapshot(Northbound)), format!("{GATEWAY} 2a00:1::11"));
    cloud.routers[0].snat = false;
    assert_eq!(announces(&node, &cloud.snapshot(Northbound)), format!("10.0.0.11 {GATEWAY} 2a00:1::11"));
}

#[test]
fn a_family_that_the_gateway_lacks_gets_no_rule_and_no_host() {
    let mut cloud = cloud();
    cloud.routers[0].gateway.ips.pop();
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        expose(&mut node.settings);
        node.converge(&cloud);
        assert_eq!(node.show("2a00"), [""; 0]);
        assert_eq!(node.show("10.0.0.").len(), 3);
    }
}

#[test]
fn every_subnet_of_one_router_interface_is_exposed() {
    let cloud = cloud();
    let (mut node, mut rows) = (Node::new(Southbound), cloud.southbound());
    expose(&mut node.settings);
    let addresses = format!("{} 10.0.0.1/24 2a00:1::1/64 fe80::1/64", mac("r"));
    edit(&mut rows, "Port_Binding", "lrp-r-private-0", "mac", set([addresses]));
    edit(&mut rows, "Port_Binding", "lrp-r-private-1", "mac", Datum::Empty);
    assert_eq!(
        announces(&node, &cloud.snapshot_of(Southbound, &rows)),
        format!("10.0.0.11 {GATEWAY} 2a00:1::11")
    );
}

#[test]
fn a_subnet_is_announced_by_a_route_that_goes_when_the_subnet_does() {
    let (mut node, mut cloud) = (Node::new(Northbound), cloud());
    expose(&mut node.settings);
    node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
    node.converge(&cloud);
    let announcements =
        ["route 10.0.0.0/24 via 203.0.113.2 dev bgp-nic table 10", "route 2a00:1::/64 dev bgp-nic table 10"];
    assert_eq!(node.show("bgp-nic table"), announcements);
    assert_eq!(node.show("redistribute kernel").len(), 2);

    cloud.routers[0].networks.clear();
    let plan = lines(&node.converge(&cloud));
    assert_eq!(plan.len(), 6, "{plan:#?}");
    assert_eq!([node.show("10.0.0."), node.show("2a00")].concat(), [""; 0]);

    node.settings.tenants.advertisement = TenantAdvertisement::Host;
    node.converge(&cloud);
    assert_eq!(node.show("redistribute kernel"), [""; 0]);
}

#[test]
fn of_two_routers_with_one_subnet_the_lower_gateway_name_wins_and_the_other_is_reported() {
    let mut cloud = cloud();
    cloud.network("twin", &["10.0.0.1/24"]);
    cloud.router("a", "public", &["203.0.113.3"], HERE).networks.push("twin".into());
    cloud.vm("twin-vm", "twin", &["10.0.0.12"], THERE);
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        expose(&mut node.settings);
        let plan = node.converge(&cloud);
        assert_eq!(node.show("route 10."), ["route 10.0.0.0/24 via 203.0.113.3 dev br-ex table 200"]);
        assert_eq!(node.show("address 10."), ["address 10.0.0.12/32 dev bgp-nic"]);
        assert!(matches!(&*plan.notices, [notice] if notice.starts_with("10.0.0.0/24 is claimed twice")));
    }
}

#[test]
fn a_tenant_cannot_attract_the_default_route_or_special_ranges() {
    let mut cloud = cloud();
    let subnets = ["0.0.0.1/0", "127.0.0.1/8", "169.254.169.1/24", "224.0.0.1/24"];
    cloud.networks[2].subnets = subnets.map(|subnet| subnet.parse().unwrap()).into();
    both_announce(&cloud, expose, GATEWAY);
}

#[test]
fn a_host_that_another_tenants_narrower_subnet_would_catch_is_not_announced() {
    let mut cloud = cloud();
    cloud.network("narrow", &["10.0.0.129/26"]);
    cloud.router("z", "public", &["203.0.113.3"], HERE).networks.push("narrow".into());
    cloud.vm("caught", "private", &["10.0.0.140"], THERE);
    cloud.vm("own", "narrow", &["10.0.0.141"], THERE);
    both_announce(&cloud, expose, &format!("10.0.0.11 10.0.0.141 {GATEWAY} 203.0.113.3 2a00:1::11"));
}
