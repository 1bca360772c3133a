//! Each kind of port and router, through the command line, on databases that a real northd keeps.

use std::fs;

use serde_json::{Value, json};
use testkit::cloud::{Cloud, HERE, THERE, hostname, id, mac};
use testkit::northd::Central;
use testkit::ovsdb::Server;
use testkit::process::run;

use crate::{run_in, stdout};

const SB: &str = "driver = ovn_bgp_driver";
const NB: &str = "driver = nb_ovn_bgp_driver";
const EVPN: &str = "driver = ovn_evpn_driver\nevpn_local_ip = 192.0.2.1";
const STRETCHED: &str = "driver = ovn_stretched_l2_bgp_driver";
const VRF: &str = "driver = nb_ovn_bgp_driver\nexposing_method = vrf\nevpn_local_ip = 192.0.2.1";

/// OVN, and the Open vSwitch databases of its two nodes.
struct Site {
    central: Central,
    switches: [Server; 2],
}

impl Site {
    fn of(cloud: &Cloud) -> Self {
        let switch = |chassis| {
            let server = Server::empty("/usr/share/openvswitch/vswitch.ovsschema");
            let mut command = format!(
                "--db={} --no-wait init -- set Open_vSwitch . external_ids:system-id={chassis} \
                 external_ids:hostname={} external_ids:ovn-bridge-mappings=physnet1:br-ex -- add-br br-ex",
                server.remote(),
                hostname(chassis)
            );
            for network in &cloud.networks {
                let (port, Some(number)) =
                    (format!("patch-provnet-{}-to-br-int", network.name), network.ofport)
                else {
                    continue;
                };
                command += &format!(" -- add-port br-ex {port} -- set Interface {port} ofport={number}");
            }
            run(server.dir(), "ovs-vsctl", &Vec::from_iter(command.split_whitespace()));
            server
        };
        Self { central: Central::serving(cloud), switches: [HERE, THERE].map(switch) }
    }

    /// Returns the output of a command on a node, with tenant networks exposed.
    fn ask(&self, options: &str, chassis: &str, command: &str, status: i32) -> String {
        let switch = &self.switches[usize::from(chassis == THERE)];
        let config = format!("[DEFAULT]\n{options}\nexpose_tenant_networks = True\n");
        fs::write(switch.dir().join("agent.conf"), config).unwrap();
        let [nb, sb, ovs] =
            [&self.central.nb, &self.central.sb, switch].map(|it| it.file().display().to_string());
        let inputs = format!("--config-file agent.conf --nb {nb} --sb {sb} --ovs {ovs}");
        stdout(run_in(switch.dir(), &format!("{command} {inputs}")), status)
    }

    /// Returns what a chassis announces, in byte order and without the lengths of host prefixes.
    fn announced(&self, options: &str, chassis: &str) -> String {
        let prefixes = self.ask(options, chassis, "desired --format prefixes", 0);
        let short = prefixes.lines().map(|line| line.trim_end_matches("/32").trim_end_matches("/128"));
        Vec::from_iter(short).join(" ")
    }

    /// Returns what `ovn_evpn_driver` announces on `HERE`, as soon as Open vSwitch has made its port.
    fn in_router_vrfs(&self) -> String {
        let desired: Value = serde_json::from_str(&self.ask(EVPN, HERE, "desired --format json", 0)).unwrap();
        let wanted = desired["addresses"].as_array().unwrap().iter().filter(|it| it["status"] == "waiting");
        Vec::from_iter(wanted.map(|it| it["prefix"].as_str().unwrap().split('/').next().unwrap())).join(" ")
    }

    /// Asserts what both drivers announce on `HERE` and on `THERE`.
    #[track_caller]
    fn assert_announced(&self, expected: [&str; 2]) {
        for driver in [SB, NB] {
            assert_eq!([HERE, THERE].map(|chassis| self.announced(driver, chassis)), expected, "{driver}");
        }
    }

    /// Asserts that `explain` says that a node does not announce an address, and why.
    #[track_caller]
    fn assert_cause(&self, drivers: &[&str], chassis: &str, address: &str, cause: &str) {
        for driver in drivers {
            let text = self.ask(driver, chassis, &format!("explain {address}"), 1);
            assert!(text.split_once("  Why ").unwrap().1.contains(cause), "{driver}: {text}");
        }
    }

    fn warnings(&self, options: &str, chassis: &str) -> String {
        let plan = self.ask(options, chassis, "plan --blank-host --format json", 0);
        serde_json::from_str::<Value>(&plan).unwrap()["warnings"].to_string()
    }
}

/// Returns a cloud with a router `r` on `HERE`, from `public` to `private`, where the port `vm` is on
/// `THERE`. It is annotated for every EVPN mode.
fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.annotate("public", "type=l3 vni=1001");
    let router = cloud.router("r", "public", &["203.0.113.2"], HERE);
    (router.networks, router.vpn) = (vec!["private".into()], "vni=1001 as=64999".into());
    cloud.vm("vm", "private", &["10.0.0.11"], THERE);
    cloud
}

#[test]
fn a_subport_gets_all_that_a_port_gets_on_its_parents_node() {
    let mut cloud = cloud();
    cloud.subport("outer", "vlan", &["198.51.100.12", "2001:db8:2::12"], "vm");
    cloud.subport("inner", "private", &["10.0.0.13"], "vm");
    cloud.floating_ip("203.0.113.113", "r", "inner", true);
    let (site, on_trunk) = (Site::of(&cloud), "198.51.100.12 2001:db8:2::12 203.0.113.113");
    site.assert_announced(["10.0.0.11 10.0.0.13 203.0.113.2", on_trunk]);
    site.assert_cause(&[SB, NB], HERE, "198.51.100.12", "is bound on node-2");
    site.assert_cause(&[SB, NB], HERE, "203.0.113.113", "is bound on node-2");
    assert_eq!(site.announced(VRF, THERE), "203.0.113.113");

    // Some releases of Neutron give a subport a host, which stays when the parent moves.
    site.central
        .nbctl(&format!("set Logical_Switch_Port outer external_ids:neutron\\:host_id={}", hostname(HERE)));
    site.assert_announced(["10.0.0.11 10.0.0.13 203.0.113.2", on_trunk]);
}

#[test]
fn topology_needs_none_of_neutrons_labels() {
    let mut cloud = cloud();
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "vm", false);
    cloud.forward("203.0.113.104", "r", "tcp");
    let site = Site::of(&cloud);
    let expected = ["10.0.0.11 203.0.113.102 203.0.113.104 203.0.113.2", "203.0.113.101"];
    for owner in ["router_interface_distributed", "ha_router_replicated_interface", "router_ha_interface"] {
        let label = format!("external_ids:neutron\\:device_owner=network\\:{owner}");
        site.central.nbctl(&format!("set Logical_Switch_Port r-private-0 {label}"));
        site.assert_announced(expected);
    }

    let clear =
        |table| json!({"op": "update", "table": table, "where": [], "row": {"external_ids": ["map", []]}});
    let tables = ["Logical_Switch_Port", "Logical_Router_Port", "NAT", "Load_Balancer"];
    site.central.nb.transact([json!("OVN_Northbound")].into_iter().chain(tables.map(clear)).collect());
    site.central.nbctl("set Logical_Switch neutron-public name=one -- set Logical_Router neutron-r name=two");
    site.assert_announced(expected);
}

#[test]
fn a_pinned_router_is_announced_whole_by_its_chassis_in_every_mode() {
    let mut cloud = cloud();
    cloud.routers[0].pinned = true;
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.forward("203.0.113.104", "r", "tcp");
    cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
    // An interface on a VLAN network is no gateway, although that network has a localnet port too.
    cloud.routers[0].networks.push("vlan".into());
    let (site, outside) = (Site::of(&cloud), "203.0.113.101 203.0.113.104 203.0.113.110 203.0.113.2");
    // This stays from the time before the router was pinned.
    site.central.set_status("r-gw", Some(THERE));
    site.assert_announced([&format!("10.0.0.11 {outside}"), ""]);
    site.assert_cause(&[SB, NB], THERE, "203.0.113.101", "gateway port r-gw is bound on node-1");
    assert_eq!(site.announced(VRF, HERE), format!("10.0.0.1 10.0.0.11 198.51.100.1 {outside}"));
    assert_eq!(site.in_router_vrfs(), "10.0.0.11");
    assert_eq!(site.announced(STRETCHED, THERE), "10.0.0.0/24 198.51.100.0/24 203.0.113.0/24");
}

#[test]
fn nothing_of_a_disabled_router_is_announced() {
    for pinned in [false, true] {
        let mut cloud = cloud();
        cloud.routers[0].pinned = pinned;
        cloud.floating_ip("203.0.113.101", "r", "vm", true);
        cloud.forward("203.0.113.104", "r", "tcp");
        cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
        let site = Site::of(&cloud);
        assert!(site.announced(NB, HERE).contains("203.0.113.110"));
        site.central.nbctl("set Logical_Router neutron-r enabled=false");
        site.assert_announced(["", ""]);
        site.assert_cause(&[SB, NB], HERE, "203.0.113.2", "its router is disabled");
        site.assert_cause(&[SB, NB], THERE, "203.0.113.101", "its router is disabled");
        site.assert_cause(&[NB], HERE, "10.0.0.11", "its router is disabled");
        assert_eq!([VRF, STRETCHED].map(|mode| site.announced(mode, HERE)), ["", ""]);
        assert_eq!(site.in_router_vrfs(), "");
    }
}

/// Returns that cloud with a second gateway, on `vlan`.
fn with_second_gateway(chassis: &'static str) -> Cloud {
    let mut cloud = cloud();
    cloud.second_gateway("r", "vlan", &["198.51.100.2"], chassis);
    cloud
}

#[test]
fn each_gateway_of_a_router_announces_what_is_on_its_own_network() {
    let mut cloud = with_second_gateway(THERE);
    cloud.floating_ip("203.0.113.101", "r", "vm", false);
    cloud.floating_ip("198.51.100.101", "r", "vm", false);
    cloud.forward("198.51.100.104", "r", "tcp");
    cloud.balancer("lb", "r", "public", &["203.0.113.110"]);
    let (first, second) =
        ("203.0.113.101 203.0.113.110 203.0.113.2", "198.51.100.101 198.51.100.104 198.51.100.2");
    let site = Site::of(&cloud);
    site.assert_announced([&format!("10.0.0.11 {first}"), &format!("10.0.0.11 {second}")]);
    site.assert_cause(&[SB, NB], HERE, "198.51.100.101", "gateway port r-gw2 is bound on node-2");

    for pinned in [false, true] {
        (cloud.routers[0].more_gateways[0].chassis, cloud.routers[0].pinned) = (Some(HERE), pinned);
        let site = Site::of(&cloud);
        site.assert_announced([&format!("10.0.0.11 {second} {first}"), ""]);
        for mode in [SB, NB, STRETCHED] {
            assert_eq!(site.warnings(mode, HERE), "[]", "{mode}");
        }
        let plan = site.ask(SB, HERE, "plan --blank-host", 0);
        assert!(plan.contains("route 198.51.100.101/32 dev br-ex.101 "), "{plan}");
    }
}

#[test]
fn a_gateway_does_not_announce_the_address_of_another_on_the_same_subnet() {
    let mut cloud = cloud();
    cloud.second_gateway("r", "public", &["203.0.113.3"], THERE);
    cloud.floating_ip("203.0.113.101", "r", "vm", false);
    let site = Site::of(&cloud);
    site.assert_announced(["10.0.0.11 203.0.113.101 203.0.113.2", "10.0.0.11 203.0.113.101 203.0.113.3"]);
    assert!(site.warnings(NB, HERE).contains("203.0.113.101 is announced at several gateways"));
}

#[test]
fn a_nat_row_that_names_the_wrong_gateway_or_fits_none_is_reported() {
    let mut cloud = with_second_gateway(HERE);
    cloud.floating_ip("198.51.100.101", "r", "vm", true);
    cloud.floating_ip("100.64.0.102", "r", "vm", false);
    let site = Site::of(&cloud);
    // Neutron names a router's first gateway, whichever network the floating IP is on.
    let (nat, first) = (id("198.51.100.101"), id("lrp-r-gw"));
    site.central.nbctl(&format!("set NAT {nat} gateway_port={first}"));
    site.assert_announced(["10.0.0.11 198.51.100.2 203.0.113.2", "198.51.100.101"]);
    for driver in [SB, NB] {
        assert!(
            site.ask(driver, THERE, "plan --blank-host", 0).contains("route 198.51.100.101/32 dev br-ex ")
        );
        assert!(site.warnings(driver, HERE).contains("198.51.100.101 is on the subnet of another gateway"));
    }
    site.assert_cause(&[NB], HERE, "100.64.0.102", "OVN ignores its NAT row");
    assert!(site.warnings(NB, HERE).contains("100.64.0.102, the centralised floating IP"));
}

#[test]
fn a_gateway_that_has_no_chassis_is_not_taken_for_an_interface() {
    let site = Site::of(&with_second_gateway(THERE));
    site.central.nbctl("clear Logical_Router_Port lrp-r-gw2 gateway_chassis");
    site.central.set_status("r-gw2", None);
    site.assert_announced(["10.0.0.11 203.0.113.2", ""]);
    site.assert_cause(&[SB, NB], HERE, "198.51.100.2", "gateway port r-gw2 is not bound to any chassis");
    assert_eq!(site.announced(STRETCHED, HERE), "10.0.0.0/24 203.0.113.0/24");
}

#[test]
fn what_an_inner_router_has_on_an_exposed_network_is_announced_by_the_outer_one() {
    for pinned in [false, true] {
        let mut cloud = cloud();
        cloud.network("nested", &["10.1.0.1/24"]);
        let inner = cloud.router("inner", "private", &["10.0.0.2"], THERE);
        (inner.networks, inner.pinned) = (vec!["nested".into()], pinned);
        cloud.vm("behind", "nested", &["10.1.0.11"], THERE);
        cloud.floating_ip("10.0.0.101", "inner", "behind", true);
        cloud.forward("10.0.0.104", "inner", "tcp");
        let site = Site::of(&cloud);
        site.assert_announced(["10.0.0.101 10.0.0.104 10.0.0.11 10.0.0.2 203.0.113.2", ""]);
        site.assert_cause(&[SB, NB], THERE, "10.0.0.101", "gateway port r-gw is bound on node-1");
        site.assert_cause(&[SB, NB], HERE, "10.1.0.11", "gateway is not on a provider network");
        assert_eq!(site.in_router_vrfs(), "10.0.0.2 10.0.0.11 10.0.0.101");
        assert_eq!(site.announced(STRETCHED, HERE), "10.0.0.0/24 203.0.113.0/24");
        assert!(site.ask(STRETCHED, HERE, "desired", 0).contains("10.0.0.0/24 via 203.0.113.2"));
    }
}

#[test]
fn an_external_ports_floating_ip_is_announced_by_its_claimer_or_is_reported() {
    let mut cloud = cloud();
    cloud.vm("metal", "private", &["10.0.0.12"], THERE).is_external = true;
    cloud.vm("sriov", "public", &["203.0.113.13"], THERE).is_external = true;
    cloud.floating_ip("203.0.113.101", "r", "metal", true);
    cloud.floating_ip("203.0.113.102", "r", "metal", false);
    let (site, at_gateway) = (Site::of(&cloud), "10.0.0.11 10.0.0.12 203.0.113.102 203.0.113.2");
    assert_eq!([HERE, THERE].map(|chassis| site.announced(SB, chassis)), [at_gateway, "203.0.113.101"]);
    assert_eq!([HERE, THERE].map(|chassis| site.announced(NB, chassis)), [at_gateway, ""]);
    assert_eq!(site.in_router_vrfs(), "10.0.0.11 10.0.0.12");
    assert!(site.warnings(NB, HERE).contains("203.0.113.101, the distributed floating IP of port metal"));
    for chassis in [HERE, THERE] {
        site.assert_cause(&[NB], chassis, "203.0.113.101", "does not say which gateway node");
        site.assert_cause(&[SB, NB], chassis, "203.0.113.13", "external port (SR-IOV or bare metal)");
    }
}

#[test]
fn packets_for_an_external_port_leave_by_the_bridges_nic_and_not_through_the_kernel() {
    let mut cloud = cloud();
    cloud.vm("metal", "vlan", &["198.51.100.12"], THERE).is_external = true;
    let site = Site::of(&cloud);
    let flows = |driver| {
        let desired = site.ask(driver, HERE, "desired", 0);
        Vec::from_iter(
            desired.lines().filter_map(|line| Some(line.split_once("priority=910,")?.1.to_owned())),
        )
    };
    assert_eq!([SB, NB].map(flows).concat(), [""; 0]);
    let switch = &site.switches[0];
    run(
        switch.dir(),
        "ovs-vsctl",
        &[&format!("--db={}", switch.remote()), "--no-wait", "add-port", "br-ex", "eth1"],
    );
    let bypass = format!("in_port=2,dl_dst={} actions=NORMAL", mac("metal"));
    assert_eq!([SB, NB].map(flows).concat(), [&*bypass; 2]);
}

#[test]
fn a_vip_of_a_load_balancer_that_is_on_no_router_is_explained_as_such() {
    let mut cloud = cloud();
    cloud.balancer("lb", "r", "vlan", &["198.51.100.110"]).routers.clear();
    Site::of(&cloud).assert_cause(&[SB, NB], HERE, "198.51.100.110", "no router with an active gateway");
}

#[test]
fn during_a_migration_floating_ips_stay_with_the_source() {
    let mut cloud = cloud();
    cloud.ports[0].migrating_to = Some(HERE);
    cloud.subport("subport", "private", &["10.0.0.12"], "vm");
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "subport", true);
    let site = Site::of(&cloud);
    // OVN takes a chassis's name as well as its host's.
    for hosts in [[THERE, HERE].map(hostname), [THERE, HERE].map(String::from)] {
        site.central.nbctl(&format!("lsp-set-options vm requested-chassis={}", hosts.join(",")));
        site.assert_announced(["10.0.0.11 10.0.0.12 203.0.113.2", "203.0.113.101 203.0.113.102"]);
        site.assert_cause(
            &[NB],
            HERE,
            "203.0.113.102",
            "is migrating, and OVN takes the floating IP in on node-2",
        );
    }
}

#[test]
fn every_address_of_a_router_port_counts() {
    let mut cloud = cloud();
    cloud.networks[2].subnets.push("10.0.1.1/24".parse().unwrap());
    cloud.routers[0].shares_interfaces = true;
    cloud.routers[0].gateway.ips.push("2001:db8:1::2".parse().unwrap());
    cloud.vm("other", "private", &["2a00:1::12", "10.0.1.12"], THERE);
    let site = Site::of(&cloud);
    site.assert_announced(["10.0.0.11 10.0.1.12 2001:db8:1::2 203.0.113.2 2a00:1::12", ""]);
    assert_eq!(site.in_router_vrfs(), "10.0.0.11 10.0.1.12 2a00:1::12");
    let subnets = "10.0.0.0/24 10.0.1.0/24 2001:db8:1::/64 203.0.113.0/24 2a00:1::/64";
    assert_eq!(site.announced(STRETCHED, HERE), subnets);
}

#[test]
fn switches_that_are_named_after_segments_change_nothing() {
    let mut cloud = cloud();
    cloud.networks.iter_mut().for_each(|network| network.by_segment = true);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], THERE);
    cloud.floating_ip("203.0.113.101", "r", "vm", true);
    cloud.floating_ip("203.0.113.102", "r", "vm", false);
    Site::of(&cloud).assert_announced(["10.0.0.11 203.0.113.102 203.0.113.2", "198.51.100.11 203.0.113.101"]);
}

#[test]
fn a_vip_is_found_on_a_port_that_its_user_made() {
    let mut cloud = cloud();
    cloud.balancer("outside", "r", "public", &["203.0.113.110"]).has_users_ports = true;
    cloud.balancer("inside", "r", "private", &["10.0.0.100"]).has_users_ports = true;
    let site = Site::of(&cloud);
    site.assert_announced(["10.0.0.100 10.0.0.11 203.0.113.110 203.0.113.2", ""]);
    site.assert_cause(&[SB, NB], THERE, "203.0.113.110", "gateway port r-gw is bound on node-1");
}

#[test]
fn what_only_one_driver_can_place_has_a_cause_under_the_other() {
    let mut cloud = cloud();
    cloud.balancer("lb", "r", "vlan", &["198.51.100.110"]);
    cloud.vm("hostless", "public", &["203.0.113.11"], THERE);
    let site = Site::of(&cloud);
    site.central.nbctl("clear Logical_Switch_Port hostless options external_ids");
    assert_eq!([SB, NB].map(|driver| site.announced(driver, THERE)), ["203.0.113.11", ""]);
    site.assert_cause(&[NB], THERE, "203.0.113.11", "is up, but the Northbound database does not say where");
    let by_southbound = "10.0.0.11 203.0.113.2";
    assert_eq!(
        [SB, NB].map(|it| site.announced(it, HERE)),
        [by_southbound, "10.0.0.11 198.51.100.110 203.0.113.2"]
    );
    site.assert_cause(&[SB], HERE, "198.51.100.110", "nor a VIP port on the gateway's network");
}
