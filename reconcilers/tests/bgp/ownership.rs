//! Which objects that nothing asks for are removed, which are only listed, and which are passed over.

use reconcilers::net::{Asn, Family, Mac};
use reconcilers::plan::{Change, Object, Subject};
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::Steering;
use reconcilers::state::{
    Backend, Flow, FlowAction, FlowMatch, HostObject, Instance, Link, LinkKind, LocalRow, LocalTable,
    NdpProxy, Neighbour, ReadFault, RedistributeOptions, Route, RouteSource, Rule, Statement, Sysctl,
    SysctlKey,
};

use self::Fate::{Kept, Listed, Removed};
use testkit::cloud::{Cloud, HERE, THERE, ip};
use testkit::simulator::{DRIVERS, Mode, Node, address, lines, name, net, route};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Removed,
    Listed,
    Kept,
}

/// A node that has converged on its cloud.
#[derive(Clone)]
pub struct Site {
    pub node: Node,
    pub cloud: Cloud,
}

impl Site {
    pub fn new(mut node: Node, cloud: Cloud) -> Self {
        node.converge(&cloud);
        Self { node, cloud }
    }

    pub fn with(&self, object: impl Into<HostObject>) -> Self {
        let mut site = self.clone();
        site.node.add(object);
        site
    }

    pub fn without(mut self, object: impl Into<HostObject>) -> Self {
        self.node.make(&Change::Remove(object.into()));
        self
    }

    /// Asserts what the next plan does about `object`, which is added unless it is there.
    #[track_caller]
    pub fn expect(&self, object: impl Into<HostObject>, expected: Fate) {
        let (mut node, object) = (self.node.clone(), object.into());
        if !node.has(object.clone()) {
            node.add(object.clone());
        }
        let plan = node.plan(&self.cloud.snapshot(node.settings.driver));
        let fate = if plan.actions.iter().any(|action| action.change == Change::Remove(object.clone())) {
            Removed
        } else if plan.foreign.iter().any(|foreign| foreign.object == object) {
            Listed
        } else {
            Kept
        };
        assert_eq!(fate, expected, "{object}, in {:#?}", lines(&plan));
    }
}

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud
}

fn underlay() -> Site {
    Site::new(Node::new(Southbound), cloud())
}

pub fn vlan(parent: &str, tag: u16) -> Link {
    Link::up(name(&format!("{parent}.{tag}")), LinkKind::Vlan { parent: name(parent), tag })
}

pub fn neighbour(device: &str, address: &str) -> Neighbour {
    Neighbour { device: name(device), ip: ip(address), mac: Mac([2; 6]) }
}

pub fn proxy(device: &str, address: &str) -> NdpProxy {
    NdpProxy { device: name(device), ip: ip(address) }
}

pub fn flow(bridge: &str, cookie: u64) -> Flow {
    Flow { cookie, ..Flow::new(name(bridge), 5, FlowMatch::default(), vec![FlowAction::Normal]) }
}

fn static_route(table: u32, to: &str, device: &str) -> Route {
    Route { protocol: 4, ..route(table, to, device) }
}

#[test]
fn a_vlan_device_is_ours_by_its_marker_and_stays_for_anything_of_the_operators() {
    let (site, device) = (underlay(), vlan("br-ex", 102));
    site.expect(device.clone(), Kept);
    site.with(address("br-ex.102", "169.254.1.103/32")).expect(device.clone(), Kept);

    let site = site.with(address("br-ex.102", "169.254.1.102/32"));
    site.expect(Link { master: Some(name("red")), ..device.clone() }, Listed);
    let others: [(HostObject, _); 8] = [
        (vlan("eth0", 7).into(), Removed),
        (address("br-ex.102", "fe80::1/64").into(), Removed),
        (Sysctl { key: SysctlKey::ProxyArp(name("br-ex.102")), value: 1 }.into(), Removed),
        (route(200, "198.18.0.1/32", "br-ex.102").into(), Removed),
        (vlan("br-ex.102", 7).into(), Listed),
        (address("br-ex.102", "2001:db8:9::1/64").into(), Listed),
        (route(77, "198.18.0.0/24", "br-ex.102").into(), Listed),
        (neighbour("br-ex.102", "198.18.0.1").into(), Listed),
    ];
    for (other, fate) in others {
        site.with(other).expect(device.clone(), fate);
    }
}

#[test]
fn addresses_are_ours_as_hosts_on_the_nic_and_as_markers_on_our_devices() {
    let site = underlay();
    for (device, text, fate) in [
        ("bgp-nic", "192.0.2.9/32", Removed),
        ("bgp-nic", "2001:db8:9::9/128", Removed),
        ("bgp-nic", "192.0.2.9/24", Kept),
        ("bgp-nic", "fe80::9/128", Kept),
        ("br-ex", "169.254.2.2/32", Removed),
        ("br-ex", "169.254.2.3/32", Kept),
        ("br-ex.101", "169.254.2.101/32", Removed),
        ("br-ex.101", "169.254.2.2/32", Kept),
        ("eth0", "fd53:d91e:400:7f17::1:1/128", Kept),
    ] {
        site.expect(address(device, text), fate);
    }
}

#[test]
fn a_nic_outside_the_vrf_is_ours_only_as_a_dummy_without_a_master() {
    let ethernet = LinkKind::Other { name: String::new() };
    for (kind, master, fate) in
        [(LinkKind::Dummy, None, Removed), (LinkKind::Dummy, Some(name("red")), Kept), (ethernet, None, Kept)]
    {
        let nic = Link { master, ..Link::up(name("bgp-nic"), kind) };
        let site = Site { node: Node::new(Southbound), cloud: Cloud::small() }.with(nic);
        site.expect(address("bgp-nic", "192.0.2.9/32"), fate);
        site.expect(route(10, "10.9.0.0/24", "bgp-nic"), fate);
        let plan = site.node.plan(&site.cloud.snapshot(Southbound));
        assert_eq!(lines(&plan).iter().any(|line| line.starts_with("~ link bgp-nic")), fate == Removed);
    }
}

#[test]
fn an_unmapped_bridge_keeps_its_last_ipv4_address_and_its_markers_while_its_flows_are_unknown() {
    let mut site = underlay();
    site.cloud.mappings.clear();
    let [ipv4, ipv6] = ["169.254.1.1/32", "fd53:d91e:400:7f17::1:1/128"].map(|text| address("br-ex", text));
    site.expect(ipv6, Removed);
    site.with(address("br-ex", "2001:db8:9::1/64")).expect(ipv4, Kept);
    site.with(address("br-ex", "192.0.2.9/24")).expect(ipv4, Removed);
    site.expect(address("br-ex.101", "fd53:d91e:400:7f17::1:65/128"), Kept);
    site.node
        .host
        .unreadable
        .push((Backend::Flows(name("br-ex")), ReadFault::Failed("it is restarting".into())));
    site.expect(ipv6, Kept);
}

#[test]
fn rules_and_routes_are_ours_when_they_are_plain_and_in_our_tables() {
    let (site, rule) = (underlay(), Rule::new(net("192.0.2.9/32"), 200));
    site.expect(rule, Removed);
    site.expect(Rule { table: 77, ..rule }, Kept);
    site.expect(Rule { priority: 100, ..rule }, Listed);
    site.with(Rule { special: true, ..rule }).expect(rule, Listed);
    for (route, fate) in [
        (route(200, "192.0.2.9/32", "br-ex.101"), Removed),
        (route(200, "192.0.2.9/32", "eth0"), Listed),
        (static_route(200, "192.0.2.9/32", "br-ex"), Listed),
        (route(77, "192.0.2.9/32", "br-ex"), Kept),
        (route(10, "10.9.0.0/24", "bgp-nic"), Removed),
        (route(10, "10.9.0.0/24", "eth0"), Kept),
        (static_route(10, "10.9.0.0/24", "bgp-nic"), Kept),
    ] {
        site.expect(route, fate);
    }
}

#[test]
fn a_neighbour_is_ours_if_its_address_has_or_should_have_our_route_or_rule() {
    let (site, entry) = (underlay(), neighbour("br-ex", "203.0.113.12"));
    site.expect(entry, Listed);
    site.expect(neighbour("eth0", "203.0.113.11"), Kept);
    site.with(route(200, "203.0.113.12/32", "br-ex")).expect(entry, Removed);
    site.with(Rule::new(net("203.0.113.12/32"), 200)).expect(entry, Removed);
    site.with(static_route(200, "203.0.113.12/32", "br-ex")).expect(entry, Listed);
    let mut site = site;
    site.cloud.vm("new", "public", &["203.0.113.12"], HERE);
    site.expect(entry, Removed);
}

#[test]
fn an_ndp_proxy_is_ours_for_the_network_of_a_host_that_we_route_on_its_device() {
    let (site, entry) = (underlay(), proxy("br-ex", "2001:db8:9::"));
    site.expect(entry, Listed);
    site.expect(proxy("eth0", "2001:db8:9::"), Kept);
    for (witness, fate) in [
        (route(200, "2001:db8:9::11/128", "br-ex"), Removed),
        (route(200, "2001:db8:9::11/128", "br-ex.101"), Listed),
        (route(200, "2001:db8:9::10/124", "br-ex"), Listed),
        (route(200, "2001:db8:9::/128", "br-ex"), Listed),
        (route(200, "2001:db8:8::11/128", "br-ex"), Listed),
        (route(77, "2001:db8:9::11/128", "br-ex"), Listed),
        (route(1001, "2001:db8:9::11/128", "veth-vrf-1001"), Listed),
    ] {
        site.with(witness).expect(entry, fate);
    }
}

/// As in the first pass after a start, which need not wait for the bridges or FRR.
#[test]
fn an_ndp_proxy_does_not_outlast_its_route_while_a_backend_is_unreadable() {
    for backend in [Backend::Flows(name("br-ex")), Backend::Frr] {
        let site = underlay().with(route(200, "2001:db8:9::11/128", "br-ex"));
        let Site { mut node, cloud } = site.with(proxy("br-ex", "2001:db8:9::"));
        let mut loading = node.clone();
        loading.host.objects =
            node.host.objects.iter().filter(|it| it.key().backend() != backend).cloned().collect();
        loading.host.unreadable.push((backend, ReadFault::Loading));
        let plan = loading.plan(&cloud.snapshot(Southbound));
        assert!(!plan.waiting.is_empty());
        for action in &plan.actions {
            node.make(&action.change);
        }
        node.converge(&cloud);
        assert_eq!(node.show("2001:db8:9:"), [""; 0], "{backend}");
    }
}

#[test]
fn an_ndp_proxy_is_ours_for_a_provider_subnet_that_any_router_is_on() {
    let mut cloud = cloud();
    cloud.router("r", "public", &["203.0.113.2", "2001:db8:1::2", "2001:db8:9::2"], THERE);
    cloud.networks[0].subnets.push(net("2001:db8:9::2/128"));
    for driver in DRIVERS {
        let site = Site::new(Node::new(driver), cloud.clone());
        site.expect(proxy("br-ex", "2001:db8:1::"), Removed);
        site.expect(proxy("br-ex", "2001:db8:9::2"), Listed);
    }
}

#[test]
fn flows_are_ours_by_the_drivers_cookie_on_a_bridge_of_ours() {
    for (node, ours, other) in [
        (Node::new(Southbound), Flow::COOKIE, 998),
        (Node::in_mode(Mode::Vrf), Flow::COOKIE, 998),
        (Node::in_mode(Mode::RouterVrfs), 998, Flow::COOKIE),
    ] {
        let site = Site::new(node, cloud());
        site.expect(flow("br-ex", ours), Removed);
        site.expect(flow("br-ex", other), Kept);
        site.expect(flow("br-provider-a", ours), Kept);
    }
    let site = Site::new(Node::in_mode(Mode::LocalOvn), cloud());
    site.expect(flow("br-up1", Flow::COOKIE), Removed);
}

#[test]
fn of_frrs_statements_only_a_plain_redistribution_of_kernel_routes_in_our_vrf_is_removed() {
    let site = underlay();
    for (vrf, customised, fate) in
        [("bgp-vrf", false, Removed), ("bgp-vrf", true, Kept), ("red", false, Kept)]
    {
        let instance = Instance { asn: Asn(64999), vrf: Some(name(vrf)) };
        let (family, source) = (Family::Ipv4, RouteSource::Kernel);
        let options = RedistributeOptions { customised, ..Default::default() };
        site.expect(Statement::Redistribute { instance, family, source, options }, fate);
    }
}

#[test]
fn the_router_id_of_our_instance_is_corrected() {
    for node in [Node::new(Southbound), Node::in_mode(Mode::StretchedL2)] {
        let Site { mut node, cloud } = Site::new(node, cloud());
        node.settings.router_id = "192.0.2.77".parse().ok();
        node.converge(&cloud);
        assert_eq!(node.show("router-id"), ["frr router bgp 64999 vrf bgp-vrf > bgp router-id 192.0.2.77"]);
    }
}

#[test]
fn the_drivers_that_can_share_a_node_with_an_underlay_leave_its_announcements_and_rules() {
    for mode in [Mode::RouterVrfs, Mode::StretchedL2] {
        let mut site = Site::new(Node::new(Northbound), cloud());
        site.node.set_mode(mode);
        site.expect(address("bgp-nic", "203.0.113.11/32"), Kept);
        site.expect(Rule::new(net("203.0.113.11/32"), 200), Kept);
    }
}

#[test]
fn rows_of_the_nodes_own_ovn_are_ours_by_their_mark_unless_they_hold_the_operators() {
    let site = Site::new(Node::in_mode(Mode::LocalOvn), cloud());
    let row = |table, parent, name: &str| LocalRow::new(table, parent).with("name", name);
    let marked = |row: LocalRow| row.with(LocalRow::MARK, "true");
    let (switch, port) =
        (row(LocalTable::Switch, None, "old"), row(LocalTable::SwitchPort, Some("old"), "p"));
    site.expect(switch.clone(), Kept);
    for (other, fate) in [
        (marked(port.clone()), Removed),
        (row(LocalTable::SwitchPort, Some("up1"), "p"), Removed),
        (row(LocalTable::RouterPort, Some("old"), "p"), Removed),
        (port, Listed),
    ] {
        site.with(other).expect(marked(switch.clone()), fate);
    }
    for (port, fate) in [("bgp-router-openstack", Removed), ("theirs", Kept)] {
        site.expect(
            row(LocalTable::MacBinding, None, "").with("logical_port", port).with("ip", "192.0.2.9"),
            fate,
        );
    }
}

#[test]
fn a_removal_is_shown_under_the_address_or_bridge_that_it_served() {
    let mut cloud = cloud();
    cloud.vm("tagged", "vlan", &["2001:db8:2::11"], HERE);
    let Site { mut node, mut cloud } = Site::new(Node::new(Northbound), cloud);
    cloud.mappings.clear();
    let plan = node.converge(&cloud);
    assert_eq!(plan.actions.len(), 17, "{:#?}", lines(&plan));
    for action in &plan.actions {
        let mut hosts = ["203.0.113.11/32", "2001:db8:2::11/128", "2001:db8:2::/128"].map(net).into_iter();
        let host = hosts.find(|host| action.change.to_string().contains(&host.addr().to_string()));
        let expected = host.map_or(Subject::named("bridge", "br-ex"), Subject::Prefix);
        assert_eq!(action.subject, expected, "{}", action.change);
    }
    assert_eq!(plan.reason(&Subject::named("bridge", "br-ex")), "no longer in ovn-bridge-mappings");

    node.settings.steering = Steering::Table;
    node.converge(&Cloud::small());
    let plan = node.converge(&cloud);
    assert!(plan.actions.iter().all(|action| action.subject == Subject::named("bridge", "br-ex")));
}
