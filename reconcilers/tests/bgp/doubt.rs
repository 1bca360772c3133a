//! While a source is stale, damage is mended, and nothing is given another purpose.

use reconcilers::db::View;
use reconcilers::net::Mac;
use reconcilers::plan::Object;
use reconcilers::settings::Driver::Northbound;
use reconcilers::snapshot::{Ovn, Provenance, Snapshot};
use reconcilers::state::{HostObject, Link, LinkKind, LocalTable, Sysctl, SysctlKey};
use testkit::cloud::{Cloud, HERE};
use testkit::simulator::{Mode, Node, lines, name, route};

use crate::ownership::{Site, neighbour};
use crate::vni_ownership::serving;

/// Returns true if `damaged`, put in the place of the right object, is changed back under doubt.
#[track_caller]
fn is_mended(site: &Site, damaged: impl Into<HostObject>) -> bool {
    let (mut node, damaged) = (site.node.clone(), damaged.into());
    node.replace(damaged.clone());
    let mut snapshot = site.cloud.snapshot(node.settings.driver);
    let acts =
        |snapshot: &_| node.plan(snapshot).actions.iter().any(|it| it.change.object().key() == damaged.key());
    assert!(acts(&snapshot), "{damaged} is no damage");
    snapshot.ovs.stale = Some("disconnected".into());
    acts(&snapshot)
}

#[test]
fn a_sysctl_is_mended_and_a_route_or_neighbour_is_not_pointed_elsewhere() {
    let mut cloud = Cloud::small();
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    let site = Site::new(Node::new(Northbound), cloud);
    assert!(is_mended(&site, Sysctl { key: SysctlKey::ProxyArp(name("br-ex")), value: 0 }));
    assert!(!is_mended(&site, route(200, "203.0.113.11/32", "br-ex.101")));
    assert!(!is_mended(&site, neighbour("br-ex", "203.0.113.11")));
}

#[test]
fn a_vnis_device_comes_up_and_rejoins_its_master_but_neither_leaves_one_nor_is_made_again() {
    let link = |site: &Site, device| site.node.host.link(name(device)).unwrap().clone();
    let (site, other) = (serving(Mode::Vrf), Some(name("vrf-7")));
    let (vrf, bridge) = (link(&site, "vrf-1001"), link(&site, "br-1001"));
    assert!(is_mended(&site, Link { up: false, ..bridge.clone() }));
    assert!(is_mended(&site, Link { master: None, ..bridge.clone() }));
    assert!(is_mended(&site, Link { up: false, master: other, ..vrf }));
    assert!(!is_mended(&site, Link { master: other, ..bridge }));
    let device = LinkKind::Vxlan { vni: 1001.try_into().unwrap(), local: [192, 0, 2, 9].into(), port: 4789 };
    assert!(!is_mended(&site, Link { device, ..link(&site, "vxlan-1001") }));

    let site = serving(Mode::L2vni);
    assert!(!is_mended(&site, Link { master: other, ..link(&site, "br-1001") }));
}

#[test]
fn in_the_nodes_own_ovn_a_router_port_is_mended_and_a_binding_is_not_pointed_elsewhere() {
    let site = serving(Mode::LocalOvn);
    for (table, expected) in [(LocalTable::RouterPort, true), (LocalTable::MacBinding, false)] {
        let row = site.node.host.objects.iter().find_map(|object| match object {
            HostObject::LocalRow(row) if row.table == table => Some(row.clone()),
            _ => None,
        });
        assert_eq!(is_mended(&site, row.unwrap().with("mac", Mac([2; 6]))), expected, "{table:?}");
    }
}

#[test]
fn past_the_age_limit_the_evpn_driver_withdraws_its_hosts_and_keeps_its_routes() {
    let Site { node, cloud } = serving(Mode::RouterVrfs);
    let mut snapshot = cloud.snapshot(node.settings.driver);
    (snapshot.ovn, snapshot.expired) = (Ovn::Southbound(View::unknown("unreachable")), true);
    assert_eq!(lines(&node.plan(&snapshot)), ["- address 10.0.0.11/32 dev lo-1001"]);
}

const MODES: [Mode; 7] = [
    Mode::Underlay,
    Mode::Vrf,
    Mode::L2vni,
    Mode::Dynamic,
    Mode::LocalOvn,
    Mode::RouterVrfs,
    Mode::StretchedL2,
];

/// Returns the node's own Open vSwitch, with another cloud's OVN database.
fn with_database_of(site: &Site, other: &Cloud) -> Snapshot {
    let driver = site.node.settings.driver;
    let mut rows = other.ovn(driver);
    rows.tables.remove("Chassis");
    site.cloud.snapshot_of(driver, &rows)
}

#[test]
fn in_no_mode_does_an_empty_database_or_another_clouds_remove_anything() {
    let mut other = Cloud::default();
    other.provider("theirs", &["192.0.2.1/24"], "physnet1", Some(7));
    other.vm("their-vm", "theirs", &["192.0.2.11"], HERE);
    for site in MODES.map(serving) {
        for cloud in [&Cloud::default(), &other] {
            let mut snapshot = with_database_of(&site, cloud);
            let plan = site.node.plan(&snapshot);
            assert_eq!(lines(&plan), [""; 0], "{:?}", site.node.mode());
            assert!(plan.notices.iter().any(|notice| notice.contains("empty or another cloud's")));

            snapshot.provenance = Provenance::Vouched;
            assert!(site.node.plan(&snapshot).actions.iter().any(|action| action.change.is_removal()));
        }
    }
}

#[test]
fn in_no_mode_does_an_open_vswitch_database_without_bridges_remove_anything() {
    for Site { node, cloud } in MODES.map(serving) {
        let (mut snapshot, mut ovs) = (cloud.snapshot(node.settings.driver), cloud.ovs());
        ovs.tables.retain(|table, _| *table == "Open_vSwitch");
        snapshot.ovs = ovs.view();
        let plan = node.plan(&snapshot);
        assert!(plan.actions.iter().all(|action| !action.change.is_removal()), "{:#?}", lines(&plan));
    }
}

#[test]
fn in_every_mode_a_saved_copy_only_adds_and_a_current_database_removes_the_last_address() {
    for Site { node, cloud } in MODES.map(serving) {
        let emptied =
            Cloud { networks: Cloud::small().networks, mappings: cloud.mappings, ..Cloud::default() };
        let mut snapshot = emptied.snapshot(node.settings.driver);
        let plan = node.plan(&snapshot);
        assert!(plan.held.is_empty() && plan.actions.iter().any(|action| action.change.is_removal()));

        snapshot.provenance = Provenance::Saved;
        let plan = node.plan(&snapshot);
        assert!(!plan.held.is_empty() && plan.actions.iter().all(|action| !action.change.is_removal()));
    }
}
