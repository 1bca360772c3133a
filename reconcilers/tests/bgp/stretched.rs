//! `ovn_stretched_l2_bgp_driver`.

use reconcilers::settings::{ExposingMethod, TenantAdvertisement};
use reconcilers::state::Route;
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::simulator::{Mode, Node, lines, route};

const ROUTES: [&str; 2] =
    ["route 10.0.0.0/24 via 203.0.113.5 dev bgp-nic table 10", "route 203.0.113.0/24 dev bgp-nic table 10"];

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("router", "public", &["203.0.113.5"], THERE).networks = vec!["private".into()];
    cloud
}

fn serving(cloud: &Cloud) -> Node {
    let mut node = Node::in_mode(Mode::StretchedL2);
    node.converge(cloud);
    node
}

#[test]
fn a_stale_route_goes_and_the_kernels_and_frrs_stay() {
    let mut node = serving(&cloud());
    node.add(route(10, "10.9.0.0/24", "bgp-nic"));
    node.add(Route { protocol: 2, ..route(10, "10.8.0.0/24", "bgp-nic") });
    node.add(Route { protocol: 186, metric: 20, ..route(10, "10.7.0.0/24", "bgp-nic") });
    assert_eq!(lines(&node.converge(&cloud())), ["- route 10.9.0.0/24 dev bgp-nic table 10"]);
}

#[test]
fn a_failover_changes_nothing() {
    let (mut node, mut cloud) = (serving(&cloud()), cloud());
    assert_eq!(node.show("route "), ROUTES);
    for chassis in [None, Some(HERE)] {
        cloud.routers[0].gateway.chassis = chassis;
        assert_eq!(lines(&node.converge(&cloud)), [""; 0]);
    }
}

#[test]
fn of_two_routers_with_one_subnet_the_lower_gateway_address_wins() {
    let mut cloud = cloud();
    cloud.network("twin", &["10.0.0.1/24"]);
    cloud.router("a", "public", &["203.0.113.10"], HERE).networks = vec!["twin".into()];
    let node = serving(&cloud);
    assert_eq!(node.show("route "), ROUTES);
    assert_eq!(node.warns(&cloud, "10.0.0.0/24 is claimed twice"), 1);
}

#[test]
fn the_options_of_the_other_drivers_make_no_difference() {
    let mut node = Node::in_mode(Mode::StretchedL2);
    (node.settings.method, node.settings.tenants.advertisement) =
        (ExposingMethod::Vrf, TenantAdvertisement::Subnet);
    node.converge(&cloud());
    assert_eq!(node.host, serving(&cloud()).host);
    assert_eq!((node.show("redistribute kernel").len(), node.show("redistribute connected").len()), (2, 0));
}

#[test]
fn with_address_scopes_the_subnet_and_the_gateway_must_share_a_listed_one() {
    for (outside, inside, routes) in
        [(Some("a"), Some("a"), 2), (Some("b"), Some("a"), 0), (Some("c"), Some("c"), 0), (None, None, 0)]
    {
        let (mut cloud, mut node) = (cloud(), Node::in_mode(Mode::StretchedL2));
        node.settings.tenants.address_scopes = vec!["a".into(), "b".into()];
        (cloud.networks[0].scope, cloud.networks[2].scope) =
            (outside.map(Into::into), inside.map(Into::into));
        node.converge(&cloud);
        assert_eq!(node.announced().len(), routes, "{outside:?} {inside:?}");
    }
}

#[test]
fn the_device_has_a_link_local_address_before_its_first_route_and_keeps_it() {
    let mut node = Node::in_mode(Mode::StretchedL2);
    let steps = lines(&node.converge(&cloud()));
    let at = |text: &str| steps.iter().position(|step| step.ends_with(text)).unwrap();
    assert!(at("address 169.254.255.1/32 dev bgp-nic") < at(ROUTES[1]));
    node.converge(&Cloud::small());
    assert_eq!((node.show("route ").len(), node.show("address 169.254.255.1/32").len()), (0, 1));
}

#[test]
fn a_node_that_is_no_chassis_withdraws_the_last_subnet_when_it_is_detached() {
    let (node, mut cloud) = (serving(&cloud()), cloud());
    cloud.routers[0].networks.clear();
    let mut rows = cloud.ovn(node.settings.driver);
    rows.tables.remove("Chassis");
    let plan = node.plan(&cloud.snapshot_of(node.settings.driver, &rows));
    assert_eq!(lines(&plan), ROUTES.map(|route| format!("- {route}")));
}
