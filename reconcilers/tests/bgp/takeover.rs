//! Starting on a node that ovn-bgp-agent, or its operator, has already set up.

use reconcilers::plan::{Change, Object};
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::TenantNetworks;
use reconcilers::state::{Flow, HostObject, Link, LinkKind, Rule, TableName};
use testkit::cloud::{Cloud, HERE};
use testkit::simulator::{Node, address, lines, name, net, route};

fn running() -> (Node, Cloud) {
    let (mut node, mut cloud) = (Node::new(Southbound), Cloud::small());
    node.settings.tenants.expose = TenantNetworks::All;
    node.add(TableName { table: 57, name: "br-ex".into() });
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.router("r", "public", &["203.0.113.2"], HERE).networks.push("private".into());
    node.converge(&cloud);
    (node, cloud)
}

#[test]
fn the_named_table_is_used_and_a_rule_with_host_bits_is_as_good_as_one_without() {
    let (mut node, mut cloud) = running();
    node.make(&Change::Remove(Rule::new(net("10.0.0.0/24"), 57).into()));
    node.add(Rule { to: net("10.0.0.1/24"), ..Rule::new(net("10.0.0.0/24"), 57) });
    assert_eq!(node.converge(&cloud).actions, []);
    cloud.routers[0].networks.clear();
    assert_eq!(lines(&node.converge(&cloud))[0], "- rule 32000 to 10.0.0.1/24 lookup 57");
}

#[test]
fn tables_whose_names_a_container_lost_are_adopted_or_drained() {
    let (mut node, cloud) = running();
    node.make(&Change::Remove(TableName { table: 57, name: "br-ex".into() }.into()));
    node.add(route(9, "0.0.0.0/0", "br-ex"));
    node.add(route(9, "203.0.113.11/32", "br-ex"));
    node.add(Rule::new(net("203.0.113.11/32"), 9));
    assert_eq!(
        lines(&node.converge(&cloud)),
        [
            "+ rt_tables line \"57 br-ex\"",
            "- rule 32000 to 203.0.113.11/32 lookup 9",
            "- route 203.0.113.11/32 dev br-ex table 9",
            "- route 0.0.0.0/0 dev br-ex table 9",
        ]
    );
}

#[test]
fn a_new_table_avoids_those_that_are_named_or_in_use() {
    let mut node = Node::new(Southbound);
    node.settings.vrf_table = 200;
    node.add(TableName { table: 201, name: "backup".into() });
    node.add(route(202, "0.0.0.0/0", "eth0"));
    node.add(Rule::new(net("192.0.2.0/24"), 203));
    node.add(Link::up(name("red"), LinkKind::Vrf { table: 204 }));
    node.converge(&Cloud::small());
    assert_eq!(node.show(" br-ex\""), ["rt_tables line \"205 br-ex\""]);
}

#[test]
fn old_markers_go_only_after_the_current_ones_are_there() {
    let mut node = Node::new(Southbound);
    node.add(address("br-ex", "169.254.0.1/32"));
    node.add(address("br-ex", "fd53:d91e:400:7f17::1/128"));
    let theirs = node.add(route(77, "192.0.2.0/24", "br-ex"));
    node.converge(&Cloud::small());
    let markers: Vec<_> = node.host.addresses_on(name("br-ex")).collect();
    assert_eq!(markers, [net("169.254.1.1/32"), net("fd53:d91e:400:7f17::1:1/128")]);
    assert!(node.has(theirs));
}

#[test]
fn a_node_whose_northbound_agent_announced_nothing_starts_to_and_keeps_its_base() {
    let (_, cloud) = running();
    let mut node = Node::new(Northbound);
    node.converge(&Cloud::small());
    let plan = node.converge(&cloud);
    assert!(plan.actions.iter().all(|action| action.subject.to_string().starts_with("203.0.113.")));
    assert_eq!(node.announced(), [net("203.0.113.2/32"), net("203.0.113.11/32")].into());
}

#[test]
fn leftovers_of_withdrawn_addresses_and_of_the_other_driver_are_swept() {
    let (mut node, cloud) = running();
    let clean = node.host.clone();
    node.settings.driver = Northbound;
    node.converge(&cloud);
    node.add(route(57, "203.0.113.99/32", "br-ex"));
    node.add(route(10, "10.9.0.0/24", "bgp-nic"));
    node.add(address("bgp-nic", "10.9.0.5/32"));
    node.settings.driver = Southbound;
    node.converge(&cloud);
    assert_eq!(node.host, clean);
}

#[test]
fn a_rule_without_a_destination_and_an_odd_flow_do_not_stop_the_sweep() {
    let (mut node, cloud) = running();
    let theirs = node.add(Rule::new(net("0.0.0.0/0"), 57));
    let flow = node
        .host
        .objects
        .iter()
        .find_map(|o| if let HostObject::Flow(flow) = o { Some(flow.clone()) } else { None });
    let mut odd: Flow = flow.unwrap();
    odd.key.priority = 5;
    let odd = node.add(odd);
    let plan = node.converge(&cloud);
    assert_eq!(lines(&plan), [format!("- {odd}")]);
    assert_eq!(plan.foreign[0].object, theirs);
}

#[test]
fn a_vrf_with_another_table_is_reported_and_not_replaced() {
    let (mut node, cloud) = running();
    node.settings.vrf_table = 11;
    let plan = node.converge(&cloud);
    assert!(plan.actions.is_empty() && plan.notices[0].contains("has table 10, not bgp_vrf_table_id 11"));

    let mut node = Node::new(Southbound);
    let theirs = node.add(Link::up(name("bgp-vrf"), LinkKind::Vrf { table: 99 }));
    let plan = node.converge(&cloud);
    assert!(
        node.has(theirs)
            && node.announced().is_empty()
            && plan.waiting[0].why.to_string().contains("table 99")
    );
}

#[test]
fn a_linux_bridge_under_the_provider_bridges_name_is_reported_and_not_used() {
    let (mut node, mut cloud) = running();
    cloud.mappings = "physnet1:br-linux".into();
    node.add(Link::up(name("br-linux"), LinkKind::Bridge));
    assert!(node.converge(&cloud).notices[0].contains("a Linux bridge has its name"));
    assert_eq!(node.show("br-linux").len(), 1);
}

#[test]
fn stand_ins_that_are_already_joined_are_used_with_a_warning() {
    let (_, cloud) = running();
    let mut node = Node::new(Southbound);
    node.add(Link::up(name("bgp-vrf"), LinkKind::Bridge));
    node.add(Link {
        master: Some(name("bgp-vrf")),
        ..Link::up(name("bgp-nic"), LinkKind::Other { name: "veth".into() })
    });
    assert_eq!(node.converge(&cloud).notices.len(), 2);
    assert_eq!(node.announced().len(), 2);
}

#[test]
fn a_mistyped_nic_never_touches_the_uplink() {
    let (_, cloud) = running();
    let mut node = Node::new(Southbound);
    node.settings.nic = name("eth0");
    node.add(address("eth0", "192.0.2.1/32"));
    let before = node.show("eth0");
    let plan = node.converge(&cloud);
    assert_eq!(node.show("eth0"), before);
    let link = plan
        .waiting
        .iter()
        .find(|waiting| waiting.object.key() == reconcilers::state::Key::Link(name("eth0")));
    assert!(link.unwrap().why.to_string().contains("physical device"));
}

#[test]
fn a_table_that_an_operator_has_begun_with_a_default_route_is_not_drained() {
    let (mut node, cloud) = running();
    node.add(route(77, "0.0.0.0/0", "br-ex"));
    assert_eq!(node.converge(&cloud).actions, []);
}

#[test]
fn an_operators_default_route_in_the_bridges_table_stays_and_blocks_nothing() {
    let (mut node, mut cloud) = running();
    node.make(&Change::Remove(route(57, "0.0.0.0/0", "br-ex").into()));
    let theirs = node.add(route(57, "0.0.0.0/0", "eth0"));
    cloud.vm("new", "public", &["203.0.113.12"], HERE);
    let plan = node.converge(&cloud);
    assert!(plan.waiting.is_empty() && plan.foreign[0].object == theirs && node.announced().len() == 3);
}

#[test]
fn a_new_table_gets_its_default_route_before_anything_else() {
    let (_, cloud) = running();
    let plan = Node::new(Southbound).converge(&cloud);
    let position = |text: &str| lines(&plan).iter().position(|line| line.starts_with(text)).unwrap();
    assert!(plan.actions[position("+ route 203.0.113.11/32")].after.contains(&position("+ route 0.0.0.0/0")));
}
