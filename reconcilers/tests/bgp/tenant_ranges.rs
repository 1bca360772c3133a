//! Law 8: no tenant's choice of range changes the way of the node's own packets or of a provider network's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::{self, Cache};
use reconcilers::db::{Dump, Row, View};
use reconcilers::plan::Subject;
use reconcilers::settings::{Driver, TenantAdvertisement, TenantNetworks, Tenants};
use reconcilers::snapshot::{Ovn, Snapshot};
use reconcilers::state::HostObject;
use testkit::cases::{Reached, for_seeds, random_node};
use testkit::cloud::{Cloud, HERE, THERE, id, insert, ip, map};
use testkit::simulator::{DRIVERS, Mode, Node, address, announces, lines, net};

/// The ways in which a node can depend on an address.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    ServerInOvs,
    ServerInConfiguration,
    ServerByName,
    DnsServer,
    OwnTunnelEnd,
    FarTunnelEnd,
    ConnectedNetwork,
    BgpPeer,
    Listed,
}

const NEEDS: [(Need, &str); 9] = [
    (Need::ServerInOvs, "an OVN database server"),
    (Need::ServerInConfiguration, "an OVN database server"),
    (Need::ServerByName, "an OVN database server"),
    (Need::DnsServer, "the DNS server"),
    (Need::OwnTunnelEnd, "a tunnel endpoint"),
    (Need::FarTunnelEnd, "a tunnel endpoint"),
    (Need::ConnectedNetwork, "connected network of this node"),
    (Need::BgpPeer, "a BGP peer"),
    (Need::Listed, "in protected_prefixes"),
];

fn set_ovs_key(ovs: &mut Dump, key: &str, value: String) {
    let root = ovs.tables.get_mut("Open_vSwitch").unwrap().get_mut(&id("root")).unwrap();
    let old = root.entries("external_ids").map(|(key, value)| (key.to_string(), value.to_string()));
    let keys: Vec<_> = old.chain([(key.to_owned(), value)]).collect();
    root.set("external_ids", map(keys));
}

/// Makes the node depend on `ip`, and returns the snapshot of the cloud that it then has.
fn depend(node: &mut Node, cloud: &Cloud, need: Need, ip: IpAddr) -> Snapshot {
    let mut ovs = cloud.ovs();
    match need {
        Need::ServerInOvs => {
            let remote = format!("unix:/run/sb.sock, ssl:{}", std::net::SocketAddr::new(ip, 6642));
            set_ovs_key(&mut ovs, "ovn-remote", remote);
        }
        Need::ServerInConfiguration => node.settings.ovn_servers.push(ip),
        Need::ServerByName => drop(node.host.ovn_servers.insert(ip)),
        Need::DnsServer => drop(node.host.dns_servers.insert(ip)),
        Need::OwnTunnelEnd => set_ovs_key(&mut ovs, "ovn-encap-ip", format!("198.19.0.1,{ip}")),
        Need::FarTunnelEnd => {
            let options = map([("remote_ip", ip.to_string())]);
            insert(
                &mut ovs,
                "Interface",
                "tunnel",
                Row::default().with("name", "ovn-0").with("options", options),
            );
        }
        Need::ConnectedNetwork => {
            let link = IpNet::new(ip, IpNet::from(ip).prefix_len() - 1).unwrap();
            let own = if link.network() == ip { link.broadcast() } else { link.network() };
            node.add(address("eth0", &format!("{own}/{}", link.prefix_len())));
        }
        Need::BgpPeer => drop(node.host.bgp_peers.insert(ip)),
        Need::Listed => node.settings.protected_prefixes.push(ip.into()),
    }
    Snapshot { ovs: ovs.view(), ..cloud.snapshot(node.settings.driver) }
}

/// Returns the objects of the node's own address space that would take a packet for `ip` to a tenant's
/// router.
fn captors(node: &Node, ip: IpAddr) -> Vec<String> {
    let is_in_vni = |object: &HostObject| {
        object.device().and_then(|device| node.host.link(device)).is_some_and(|link| link.is_marked())
    };
    let captures = |object: &&HostObject| match object {
        _ if is_in_vni(object) => false,
        HostObject::Rule(rule) => !rule.whole_table && rule.to.contains(&ip),
        HostObject::Route(route) => route.to.prefix_len() > 0 && route.to.contains(&ip),
        HostObject::Address(it) => it.device == node.settings.nic && it.address.contains(&ip),
        HostObject::Flow(flow) => flow.key.matches.ip_dst.is_some_and(|to| to.contains(&ip)),
        _ => false,
    };
    node.host.objects.iter().filter(captures).map(HostObject::to_string).collect()
}

/// Adds a tenant whose router is on this node, with a VM at `coveted` in a subnet of this length.
fn intrude(cloud: &mut Cloud, outside: &str, gateway: &[&str], coveted: IpAddr, length: u8) -> IpNet {
    let subnet = IpNet::new(coveted, length).unwrap().trunc();
    let interface = subnet.hosts().filter(|ip| *ip != coveted).nth(1).unwrap();
    cloud.network("coveted", &[&format!("{interface}/{length}")]);
    let router = cloud.router("intruder", outside, gateway, HERE);
    (router.networks, router.snat) = (vec!["coveted".into()], false);
    router.vpn = "vni=1001 as=64999".into();
    cloud.vm("intruders-vm", "coveted", &[&coveted.to_string()], THERE);
    subnet
}

fn exposing(mut node: Node, rng: &mut Rng) -> Node {
    let advertisement = if rng.bool() { TenantAdvertisement::Subnet } else { TenantAdvertisement::Host };
    node.settings.tenants = Tenants { expose: TenantNetworks::All, advertisement, ..Tenants::default() };
    node
}

fn cut_off(mut snapshot: Snapshot) -> Snapshot {
    snapshot.ovn = match snapshot.ovn {
        Ovn::Southbound(_) => Ovn::Southbound(View::unknown("unreachable")),
        Ovn::Northbound(_) => Ovn::Northbound(View::unknown("unreachable")),
    };
    snapshot
}

/// Plans with the cache, which must agree with the uncached functions, and makes the changes.
fn pass(node: &mut Node, cache: &mut Cache, snapshot: &Snapshot) {
    let desired = cache.desire(&bgp::History::default(), snapshot, &node.settings, &node.host);
    assert_eq!(*desired, node.desire(snapshot));
    bgp::plan(snapshot, &node.settings, &desired, &node.host)
        .actions
        .iter()
        .for_each(|action| node.make(&action.change));
}

#[test]
fn no_tenant_range_takes_the_nodes_own_packets() {
    let captured = Reached::new("have anything to protect", 50);
    for_seeds(|rng| {
        let (mut node, mut cloud) = (exposing(random_node(rng), rng), Cloud::random(rng, true));
        let (needed, length) = match rng.bool() {
            true => (ip("172.20.30.40"), rng.u8(12..=29)),
            false => (ip("2a00:5::40"), rng.u8(32..=125)),
        };
        intrude(&mut cloud, "provider0", &["100.64.0.9", "2001:db8::9"], needed, length);

        // The node does not need the address yet, so the subnet is wired like any other.
        let mut cache = Cache::default();
        node.converge(&cloud);
        pass(&mut node.clone(), &mut cache, &cloud.snapshot(node.settings.driver));
        captured.count_if(!captors(&node, needed).is_empty());
        let is_tenants = |prefix: &IpNet| IpNet::new(needed, length).unwrap().contains(prefix);
        let others = |node: &Node| Vec::from_iter(node.announced().into_iter().filter(|it| !is_tenants(it)));
        let before = others(&node);

        let snapshot = depend(&mut node, &cloud, rng.choice(NEEDS).unwrap().0, needed);
        let mut locked_out = node.clone();
        pass(&mut locked_out, &mut Cache::default(), &cut_off(snapshot.clone()));
        assert_eq!(captors(&locked_out, needed), [""; 0], "without OVN");
        assert_eq!(others(&locked_out), before, "without OVN");

        pass(&mut node, &mut cache, &snapshot);
        assert_eq!(captors(&node, needed), [""; 0]);
        // The stretched driver announces a provider subnet only for the sake of the subnets behind it.
        if node.mode() != Mode::StretchedL2 {
            assert_eq!(others(&node), before);
        }
    });
}

/// Returns the objects that lead to the intruder's gateway, in whichever table.
fn leading_to_intruder(node: &Node, subnet: IpNet) -> BTreeSet<String> {
    let lines = node.show(&format!("{subnet}")).into_iter();
    lines.filter(|line| line.contains("100.64.0.9") || line.contains("2001:db8::9")).collect()
}

#[test]
fn no_tenant_range_takes_a_provider_networks_packets() {
    let exposed = Reached::new("have anything to protect", 50);
    for_seeds(|rng| {
        let (mut node, mut cloud) = (exposing(random_node(rng), rng), Cloud::random(rng, true));
        let (coveted, own, length) = match rng.bool() {
            true => (ip("172.20.30.40"), "172.20.30.1/24", rng.u8(12..=29)),
            false => (ip("2a00:5::40"), "2a00:5::1/64", rng.u8(32..=125)),
        };
        let subnet = intrude(&mut cloud, "provider0", &["100.64.0.9", "2001:db8::9"], coveted, length);
        let mut cache = Cache::default();
        node.converge(&cloud);
        pass(&mut node.clone(), &mut cache, &cloud.snapshot(node.settings.driver));
        let announces_tenant = |node: &Node| {
            let desired = node.desire(&cloud.snapshot(node.settings.driver));
            desired.announced().any(|prefix| subnet.contains(&prefix))
        };
        exposed.count_if(announces_tenant(&node));

        // A VRF holds only its own provider networks, so there the range goes to that of the intruder's gateway.
        let shares_all = matches!(node.mode(), Mode::Underlay | Mode::LocalOvn | Mode::StretchedL2);
        let network = &mut cloud.networks[if shares_all { rng.usize(..4) } else { 0 }];
        network.subnets.push(net(own));
        let name = network.name.clone();
        cloud.vm("victim", &name, &[&net(own).hosts().nth(7).unwrap().to_string()], THERE);

        let snapshot = cloud.snapshot(node.settings.driver);
        pass(&mut node, &mut cache, &snapshot);
        assert_eq!(leading_to_intruder(&node, subnet), BTreeSet::new());
        assert_eq!(node.announced().iter().find(|prefix| subnet.contains(*prefix)), None);
    });
}

const GATEWAY: &str = "2001:db8:2::9 198.51.100.9";

fn gateway(driver: Driver) -> Node {
    let mut node = Node::new(driver);
    node.settings.tenants.expose = TenantNetworks::All;
    node
}

fn with_intruder(coveted: &str, length: u8) -> Cloud {
    let mut cloud = Cloud::small();
    intrude(&mut cloud, "vlan", &["198.51.100.9", "2001:db8:2::9"], ip(coveted), length);
    cloud
}

fn announced(node: &Node, snapshot: &Snapshot) -> BTreeSet<String> {
    announces(node, snapshot).split(' ').map(str::to_owned).collect()
}

fn only_the_gateway() -> BTreeSet<String> {
    GATEWAY.split(' ').map(str::to_owned).collect()
}

#[test]
fn each_cause_is_named_in_one_warning() {
    for (driver, (need, cause)) in DRIVERS.into_iter().flat_map(|driver| NEEDS.map(|need| (driver, need))) {
        let (mut node, cloud) = (gateway(driver), with_intruder("10.9.0.7", 24));
        assert!(announced(&node, &cloud.snapshot(driver)).contains("10.9.0.7"));
        let snapshot = depend(&mut node, &cloud, need, ip("10.9.0.7"));
        assert_eq!(announced(&node, &snapshot), only_the_gateway(), "{need:?}");
        let warnings = node.plan(&snapshot).notices;
        assert!(
            matches!(&*warnings, [one] if one.starts_with("10.9.0.0/24") && one.contains(cause)),
            "{warnings:?}"
        );
        let reason = node.desire(&snapshot).addresses[&net("10.9.0.7/32")].to_string();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[test]
fn a_chassis_that_has_no_tunnel_to_this_one_is_protected_too() {
    let (node, cloud) = (gateway(Driver::Southbound), with_intruder("10.9.0.7", 24));
    let mut rows = cloud.southbound();
    insert(&mut rows, "Encap", "far", Row::default().with("ip", "10.9.0.200"));
    assert_eq!(announced(&node, &cloud.snapshot_of(Driver::Southbound, &rows)), only_the_gateway());
}

#[test]
fn a_provider_subnet_that_holds_only_floating_ips_is_protected_where_it_is_used() {
    let mut cloud = with_intruder("192.0.2.7", 28);
    cloud.router("r", "public", &["203.0.113.2"], THERE).networks.push("private".into());
    cloud.vm("vm", "private", &["10.0.0.11"], THERE);
    cloud.floating_ip("192.0.2.7", "r", "vm", true);
    for driver in DRIVERS {
        assert_eq!(announced(&gateway(driver), &cloud.snapshot(driver)), only_the_gateway(), "{driver:?}");
    }
}

#[test]
fn a_tenant_network_of_type_vlan_is_exposed_by_its_own_router_alone() {
    let mut cloud = Cloud::small();
    cloud.provider("tenant-vlan", &["10.5.0.1/24"], "physnet1", Some(500));
    cloud.router("own", "public", &["203.0.113.2"], HERE).networks.push("tenant-vlan".into());
    cloud.vm("vm", "tenant-vlan", &["10.5.0.11"], THERE);
    intrude(&mut cloud, "vlan", &["198.51.100.9"], ip("10.5.0.11"), 28);
    for driver in DRIVERS {
        let mut node = gateway(driver);
        node.converge(&cloud);
        assert_eq!(node.show("route 10.5.0."), ["route 10.5.0.0/24 via 203.0.113.2 dev br-ex table 200"]);
        assert!(node.announced().contains(&net("10.5.0.11/32")));
    }
}

#[test]
fn against_a_scoped_subnet_a_network_that_may_be_a_tenants_counts_only_where_it_has_ports() {
    let mut cloud = with_intruder("10.9.0.7", 24);
    cloud.networks.last_mut().unwrap().scope = Some("routed".into());
    cloud.provider("tenant-vlan", &["10.0.0.1/8"], "physnet1", Some(500));
    cloud.vm("elsewhere", "tenant-vlan", &["10.200.0.11"], THERE);
    let (mut inside, mut external) = (cloud.clone(), cloud.clone());
    inside.vm("inside", "tenant-vlan", &["10.9.0.11"], THERE);
    external.router("r", "tenant-vlan", &["10.200.0.2"], THERE);
    for driver in DRIVERS {
        let mut node = gateway(driver);
        assert_eq!(announced(&node, &cloud.snapshot(driver)), only_the_gateway());
        node.settings.tenants.address_scopes = vec!["routed".into()];
        assert!(announced(&node, &cloud.snapshot(driver)).contains("10.9.0.7"));
        assert_eq!(announced(&node, &inside.snapshot(driver)), only_the_gateway());
        assert_eq!(announced(&node, &external.snapshot(driver)), only_the_gateway());
    }
}

#[test]
fn a_port_on_a_vlan_network_cannot_take_another_networks_floating_ip() {
    for (driver, distributed) in DRIVERS.into_iter().flat_map(|driver| [(driver, false), (driver, true)]) {
        let mut cloud = Cloud::small();
        cloud.router("r", "public", &["203.0.113.2"], THERE).networks.push("private".into());
        cloud.vm("victim", "private", &["10.0.0.11"], THERE);
        cloud.provider("tenant-vlan", &["203.0.113.97/28"], "physnet1", Some(500));
        cloud.vm("intruder", "tenant-vlan", &["203.0.113.101"], HERE);
        let node = Node::new(driver);
        assert_eq!(announces(&node, &cloud.snapshot(driver)), "203.0.113.101");
        cloud.floating_ip("203.0.113.101", "r", "victim", distributed);
        let desired = node.desire(&cloud.snapshot(driver));
        assert_eq!(desired.announced().count(), 0, "{driver:?}");
        let reason = desired.addresses[&net("203.0.113.101/32")].to_string();
        assert!(reason.ends_with("a floating IP on another network"), "{reason}");
    }
}

#[test]
fn a_router_with_an_interface_on_an_external_network_does_not_get_that_networks_packets() {
    let mut cloud = Cloud::small();
    cloud.router("victim", "public", &["203.0.113.2"], THERE);
    cloud.router("intruder", "vlan", &["198.51.100.9", "2001:db8:2::9"], HERE).networks.push("public".into());
    cloud.vm("vm", "public", &["203.0.113.11"], THERE);
    for driver in DRIVERS {
        let mut node = gateway(driver);
        node.converge(&cloud);
        assert_eq!(captors(&node, ip("203.0.113.11")), [""; 0], "{driver:?}");
    }
}

#[test]
fn a_port_on_a_vlan_network_cannot_take_the_address_of_a_host_that_the_node_needs() {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "vlan", &["198.51.100.11"], HERE);
    for driver in DRIVERS {
        for need in [Need::ServerInOvs, Need::FarTunnelEnd] {
            let mut node = Node::new(driver);
            node.converge(&cloud);
            let snapshot = depend(&mut node, &cloud, need, ip("198.51.100.11"));
            for snapshot in [cut_off(snapshot.clone()), snapshot] {
                let mut node = node.clone();
                node.apply(&snapshot);
                assert_eq!(captors(&node, ip("198.51.100.11")), [""; 0], "{need:?}");
            }
        }
    }
}

#[test]
fn a_provider_vm_is_announced_though_it_is_the_nodes_peer_or_dns_server_or_in_a_protected_prefix() {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    for need in [Need::BgpPeer, Need::DnsServer, Need::Listed] {
        let mut node = Node::new(Driver::Southbound);
        node.add(address("br-ex", "203.0.113.1/24"));
        let snapshot = depend(&mut node, &cloud, need, ip("203.0.113.11"));
        node.apply(&snapshot);
        assert_eq!(node.announced(), [net("203.0.113.11/32")].into(), "{need:?}");
        assert_eq!(lines(&node.plan(&cut_off(snapshot))), [""; 0], "{need:?}");
    }
}

#[test]
fn without_ovn_a_provider_address_inside_a_harmful_subnet_stays() {
    let mut cloud = with_intruder("192.0.0.7", 4);
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    let mut node = gateway(Driver::Southbound);
    node.converge(&cloud);
    // This is how a program without the guard wires the subnet.
    let via = Some(ip("198.51.100.9"));
    node.add(reconcilers::state::Route::new(200, net("192.0.0.0/4"), "br-ex.101".parse().unwrap(), via));
    node.add(reconcilers::state::Rule::new(net("192.0.0.0/4"), 200));
    node.add(address("bgp-nic", "192.0.0.7/32"));
    let snapshot = depend(&mut node, &cloud, Need::ServerInOvs, ip("192.0.0.9"));
    let expected = [
        "- address 192.0.0.7/32 dev bgp-nic",
        "- rule 32000 to 192.0.0.0/4 lookup 200",
        "- route 192.0.0.0/4 via 198.51.100.9 dev br-ex.101 table 200",
    ];
    let plan = node.plan(&cut_off(snapshot));
    assert_eq!(lines(&plan), expected);
    assert!(plan.reasons[&Subject::Prefix(net("192.0.0.0/4"))].ends_with("which is an OVN database server"));
}

#[test]
fn the_cache_follows_each_way_in_which_the_node_comes_to_need_an_address() {
    let cloud = Cloud::small();
    for (need, _) in NEEDS {
        let (mut node, mut cache) = (Node::new(Driver::Southbound), Cache::default());
        let before = cache.desire(
            &bgp::History::default(),
            &cloud.snapshot(Driver::Southbound),
            &node.settings,
            &node.host,
        );
        let snapshot = depend(&mut node, &cloud, need, ip("10.9.0.7"));
        let after = cache.desire(&bgp::History::default(), &snapshot, &node.settings, &node.host);
        assert_ne!(after, before, "{need:?}");
        assert_eq!(*after, node.desire(&snapshot), "{need:?}");
    }
}
