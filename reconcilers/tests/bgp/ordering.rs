//! What each action waits for, and what it does not: a failure holds back all that follows it.

use std::collections::BTreeSet;

use reconcilers::plan::{Change, Plan};
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::{AnnounceWith, TenantAdvertisement, TenantNetworks};
use reconcilers::state::{HostObject, Route, Rule};
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::simulator::{Mode, Node, address, lines, net, route};

use crate::ownership::Site;

/// Finds actions by a pattern: the pieces of their line, with `*` between.
pub struct Order(pub Plan<HostObject>);

impl Order {
    #[track_caller]
    fn find(&self, pattern: &str) -> Vec<usize> {
        let lines = lines(&self.0);
        let fits = |line: &str| {
            pattern.split('*').try_fold(line, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
        };
        let found: Vec<_> = (0..lines.len()).filter(|&at| fits(&lines[at])).collect();
        assert!(!found.is_empty(), "no {pattern} in {lines:#?}");
        found
    }

    fn earlier(&self, at: usize) -> BTreeSet<usize> {
        let mut all = BTreeSet::from_iter(self.0.actions[at].after.iter().copied());
        for other in (0..at).rev() {
            if all.contains(&other) {
                all.extend(&self.0.actions[other].after);
            }
        }
        all
    }

    #[track_caller]
    fn check(&self, first: &str, then: &str, expected: bool) {
        assert_eq!(self.0.waiting, []);
        for then in self.find(then) {
            for first in self.find(first) {
                let [a, b] = [first, then].map(|at| &self.0.actions[at].change);
                assert_eq!(self.earlier(then).contains(&first), expected, "whether {b} waits for {a}");
            }
        }
    }

    /// Asserts that all the actions of each pattern wait for all those of the one before.
    #[track_caller]
    pub fn chain(&self, patterns: &[&str]) {
        patterns.windows(2).for_each(|pair| self.check(pair[0], pair[1], true));
    }

    #[track_caller]
    pub fn apart(&self, one: &str, other: &str) {
        self.check(one, other, false);
        self.check(other, one, false);
    }
}

impl Site {
    /// Returns the plan that follows a change of the cloud.
    pub fn after(mut self, change: impl FnOnce(&mut Cloud)) -> Order {
        change(&mut self.cloud);
        Order(self.node.converge(&self.cloud))
    }
}

fn with_vms() -> Site {
    with_vms_on(Node::new(Northbound))
}

fn with_vms_on(node: Node) -> Site {
    let mut cloud = Cloud::small();
    cloud.vm("flat", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    Site::new(node, cloud)
}

fn with_tenants(mut node: Node, advertisement: TenantAdvertisement) -> Site {
    let mut cloud = Cloud::small();
    cloud.router("r", "public", &["203.0.113.2", "2001:db8:1::2"], HERE).networks.push("private".into());
    cloud.vm("vm", "private", &["10.0.0.11"], THERE);
    (node.settings.tenants.expose, node.settings.tenants.advertisement) =
        (TenantNetworks::All, advertisement);
    Site::new(node, cloud)
}

#[test]
fn an_address_is_withdrawn_then_unwired_and_waits_for_no_other() {
    let order = with_vms().after(|cloud| cloud.ports.clear());
    order.chain(&["- address 203", "- neighbour 203", "- rule*203", "- route 203"]);
    order.chain(&["- address 2001", "- ndp proxy", "- route 2001"]);
    order.apart("203.0.113.11", "198.51.100.11");
    order.apart("- ndp proxy", "- route 203");
}

#[test]
fn a_proxy_goes_before_the_route_that_shows_it_to_be_ours_moves_to_another_device() {
    let order = with_vms().after(|cloud| cloud.networks[0].tag = Some(102));
    order.chain(&["- ndp proxy", "~ route 2001"]);
    order.apart("- ndp proxy", "~ route 203");
}

#[test]
fn what_shows_a_table_or_a_bridge_to_be_ours_goes_last() {
    let site = with_vms().with(route(200, "203.0.113.99/32", "br-ex"));
    let order = site.with(Rule::new(net("203.0.113.98/32"), 200)).after(|cloud| cloud.mappings.clear());
    order.chain(&["- rule", "- flow", "- link br-ex.101", "- address fd53"]);
    order.chain(&["- route 203", "- route 0.0.0.0/0", "- address fd53"]);
    order.chain(&["- rule", "- route ::/0"]);
    order.apart("- route 0.0.0.0/0", "- route ::/0");
}

#[test]
fn the_tables_of_two_bridges_are_drained_apart_and_their_markers_go_apart() {
    let mut cloud = Cloud { mappings: "physnet1:br-ex,physnet2:br-provider-a".into(), ..Cloud::small() };
    cloud.provider("second", &["192.0.2.1/24"], "physnet2", None);
    cloud.vm("vm", "second", &["192.0.2.11"], HERE);
    let order = Site::new(Node::new(Southbound), cloud).after(|cloud| cloud.mappings.clear());
    order.chain(&["- route 192", "- route 0.0.0.0/0 dev br-provider-a"]);
    order.apart("- route 192", "- route 0.0.0.0/0 dev br-ex");
    order.apart("- address fd53*br-ex", "- address fd53*br-provider-a");
}

#[test]
fn a_flow_goes_after_its_successor_on_the_same_bridge() {
    let mut cloud = Cloud { mappings: "physnet1:br-ex,physnet2:br-provider-a".into(), ..Cloud::small() };
    cloud.provider("second", &["192.0.2.1/24"], "physnet2", None);
    let site = Site::new(Node::new(Southbound), cloud);
    let order = site.after(|cloud| [0, 3].into_iter().for_each(|n| cloud.networks[n].ofport = Some(9)));
    order.chain(&["+ flow br-ex", "- flow br-ex"]);
    order.apart("+ flow br-ex", "- flow br-provider-a");
}

#[test]
fn a_marker_goes_after_its_successor_of_the_same_device_and_family() {
    let order = with_vms().after(|cloud| cloud.mappings = "other:br-provider-a,physnet1:br-ex".into());
    order.chain(&["+ address 169.254.2.2/", "- address 169.254.1.1/"]);
    order.chain(&["+ address fd53*2:65/", "- address fd53*1:65/"]);
    order.apart("+ address fd53*2:2/", "- address 169.254.1.1/");
    order.apart("+ address 169.254.2.101/", "- address 169.254.1.1/");
}

#[test]
fn an_old_style_marker_goes_before_the_one_that_is_proof() {
    let order = with_vms().with(address("br-ex", "169.254.0.1/32")).with(address("br-ex", "192.0.2.9/24"));
    let order = order.after(|cloud| cloud.mappings.clear());
    order.chain(&["- address 169.254.0.1/", "- address 169.254.1.1/", "- address fd53"]);
}

#[test]
fn a_vlan_device_goes_once_its_routes_have_moved_and_waits_for_no_other_change() {
    for node in [Node::new(Northbound), Node::in_mode(Mode::Dynamic)] {
        let mut site = with_vms_on(node);
        let old = route(200, "203.0.113.11/32", "br-ex");
        site.node.make(&Change::Update {
            from: old.into(),
            to: Route { device: "br-ex.101".parse().ok(), ..old }.into(),
        });
        site.node.replace(crate::ownership::neighbour("br-ex", "203.0.113.11"));
        let order = site.after(|cloud| cloud.networks[1].tag = Some(102));
        order.chain(&["~ route", "- link br-ex.101"]);
        order.apart("~ neighbour 203", "- link br-ex.101");
    }
}

#[test]
fn a_silent_frr_keeps_no_vlan_device() {
    let mut site = with_tenants(Node::new(Southbound), TenantAdvertisement::Subnet);
    site.node.settings.tenants.advertisement = TenantAdvertisement::Host;
    site.after(|cloud| drop(cloud.networks.remove(1))).apart("- frr", "- link br-ex.101");
}

#[test]
fn a_subnet_goes_after_its_hosts_and_before_its_next_hop() {
    let order =
        with_tenants(Node::new(Southbound), TenantAdvertisement::Subnet).after(|cloud| cloud.routers.clear());
    order.chain(&[
        "- address 10.0.0.11",
        "- rule*10.0.0.0/24",
        "- route 10.0.0.0/24*br-ex",
        "- rule*203.0.113.2",
    ]);
    order.chain(&["- route 10.0.0.0/24*bgp-nic", "- address 203.0.113.2"]);
    order.apart("- route 10.0.0.0/24*br-ex", "- address 203.0.113.2");
}

#[test]
fn the_old_wiring_of_an_announced_host_stays_until_the_new_is_there() {
    let site = with_tenants(Node::new(Southbound), TenantAdvertisement::Host);
    let narrow = |cloud: &mut Cloud| cloud.networks[2].subnets[0] = net("10.0.0.1/25");
    let order = site.clone().after(narrow);
    order.chain(&["+ rule*10.0.0.0/25", "- rule*10.0.0.0/24"]);

    let order = site.without(Rule::new(net("10.0.0.0/24"), 200)).after(narrow);
    order.chain(&["+ rule*10.0.0.0/25", "- route 10.0.0.0/24"]);
}

#[test]
fn neither_a_withdrawal_nor_an_idle_tables_default_route_waits_for_a_repair() {
    let site = with_tenants(Node::new(Southbound), TenantAdvertisement::Subnet);
    let site = site.with(route(9, "0.0.0.0/0", "br-ex")).with(route(9, "::/0", "br-ex"));
    let mut site = site.without(Rule::new(net("10.0.0.0/24"), 200));
    site.node.settings.tenants.advertisement = TenantAdvertisement::Host;
    let order = site.after(|_| {});
    order.apart("+ rule", "- route 10.0.0.0/24*bgp-nic");
    order.apart("+ rule", "- route 0.0.0.0/0");
}

#[test]
fn a_stretched_subnet_goes_before_the_segment_of_its_next_hop() {
    let order = with_tenants(Node::in_mode(Mode::StretchedL2), TenantAdvertisement::Host)
        .after(|c| c.routers.clear());
    order.chain(&["- route 10.0.0.0/24", "- route 203.0.113.0/24"]);
    order.apart("- route 10.0.0.0/24", "- route 2001:db8:1::/64");
}

#[test]
fn in_the_nodes_own_ovn_a_route_goes_after_its_hosts_and_before_its_next_hop() {
    let order =
        with_tenants(Node::in_mode(Mode::LocalOvn), TenantAdvertisement::Host).after(|c| c.routers.clear());
    order.chain(&["- address 10.0.0.11", "- local*Route 10.0.0.0/24", "- local Static*203.0.113.2"]);
    order.apart("- local*Route 10.0.0.0/24", "- local Static*2001:db8:1::2");
}

#[test]
fn in_the_nodes_own_ovn_a_row_goes_before_the_one_that_holds_it() {
    let mut site = with_tenants(Node::in_mode(Mode::LocalOvn), TenantAdvertisement::Host);
    site.node.settings.local_ovn.peer_ips.truncate(1);
    let order = site.after(|_| {});
    order.chain(&["- local*Route 0.0.0.0/0 198.18.1.1", "- local BFD*up1", "- local Logical_Switch_Port"]);
    order.chain(&["- local Gateway_Chassis", "- local Logical_Router_Port", "- local Logical_Switch up1"]);
    order.apart("- local*Port up1-localnet", "- local*Port up1-bgp-router");
}

#[test]
fn an_ipv6_address_can_move_to_another_vlan_while_its_announcement_changes_its_form() {
    let on_vlan = |tag| {
        let mut cloud = Cloud::small();
        cloud.provider("moving", &["2001:db8:7::1/64"], "physnet1", Some(tag));
        cloud.vm("vm", "moving", &["2001:db8:7::11"], HERE);
        cloud
    };
    let mut node = Node::in_mode(Mode::Underlay);
    node.settings.announce_with = AnnounceWith::Route;
    node.converge(&on_vlan(107));
    node.settings.announce_with = AnnounceWith::Address;
    node.converge(&on_vlan(108));
    assert_eq!(node.show("ndp proxy"), ["ndp proxy 2001:db8:7:: dev br-ex.108"]);
    assert_eq!(node.show("dev bgp-nic"), ["address 2001:db8:7::11/128 dev bgp-nic"]);
}
