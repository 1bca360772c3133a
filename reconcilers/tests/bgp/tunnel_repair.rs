//! A routed VNI whose bridge or VXLAN device is repaired. FRR must give the VNI up and take it again.

use reconcilers::state::{BridgePort, Link, LinkKind};
use testkit::cloud::ip;
use testkit::simulator::{Mode, lines, name};

use crate::ordering::Order;
use crate::ownership::Site;
use crate::vni_ownership::serving;

const OFF: &str = "- frr vrf vrf-1001 > vni 1001";
const ON: &str = "+ frr vrf vrf-1001 > vni 1001";
const PORT: &str = "bridge port vxlan-1001";

fn link(site: &Site, device: &str) -> Link {
    site.node.host.link(name(device)).unwrap().clone()
}

fn deleted(site: Site, devices: &[&str]) -> Site {
    devices.iter().fold(site, |site, device| {
        let link = link(&site, device);
        site.without(link)
    })
}

fn changed(mut site: Site, device: &str, change: impl FnOnce(&mut Link)) -> Site {
    let mut link = link(&site, device);
    change(&mut link);
    site.node.replace(link);
    site
}

fn with_other_endpoint(site: Site) -> Site {
    changed(site, "vxlan-1001", |link| {
        let LinkKind::Vxlan { local, .. } = &mut link.device else { panic!("{link} is no tunnel") };
        *local = ip("192.0.2.99");
    })
}

/// Returns a serving site after each kind of damage, with the order of its repair.
fn damaged(mode: Mode) -> Vec<(Site, Vec<&'static str>)> {
    let site = || serving(mode);
    let down = |device| changed(site(), device, |link| link.up = false);
    vec![
        (deleted(site(), &["br-1001"]), vec!["+ link br-1001", "~ link vxlan-1001", OFF, PORT, ON]),
        (deleted(site(), &["vxlan-1001"]), vec!["+ link vxlan-1001", OFF, PORT, ON]),
        (
            deleted(site(), &["vxlan-1001", "br-1001", "vrf-1001"]),
            vec!["+ link br-1001", "+ link vxlan-1001", OFF, PORT, ON],
        ),
        (deleted(site(), &["vrf-1001"]), vec![OFF, "~ link br-1001", ON]),
        (deleted(site(), &["vrf-1001", "vxlan-1001"]), vec![OFF, "~ link br-1001", "+ link vxlan-1001", ON]),
        (down("br-1001"), vec![OFF, "~ link br-1001", ON]),
        (down("vxlan-1001"), vec![OFF, "~ link vxlan-1001", ON]),
        (with_other_endpoint(site()), vec![OFF, "- link vxlan-1001", "+ link vxlan-1001", PORT, ON]),
    ]
}

#[test]
fn frr_gives_the_vni_up_and_takes_it_again_whatever_has_broken_the_tunnel() {
    for mode in [Mode::Vrf, Mode::Dynamic, Mode::RouterVrfs] {
        for (site, steps) in damaged(mode) {
            site.after(|_| {}).chain(&steps);
        }
    }
}

#[test]
fn a_repair_that_stops_before_frr_gives_the_vni_up_is_finished_by_the_next_plan() {
    for (Site { mut node, cloud }, _) in damaged(Mode::Vrf) {
        let plan = node.clone().converge(&cloud);
        let off = lines(&plan).iter().position(|line| line == OFF).unwrap();
        // mgmtd refuses, and all is done that does not wait for it.
        let mut skipped = vec![off];
        for (at, action) in plan.actions.iter().enumerate().filter(|(at, _)| *at != off) {
            if action.after.iter().any(|first| skipped.contains(first)) {
                skipped.push(at);
            } else {
                node.make(&action.change);
            }
        }
        Order(node.converge(&cloud)).chain(&[OFF, ON]);
    }
}

#[test]
fn a_tunnel_that_has_joined_its_bridge_with_the_kernels_defaults_is_not_yet_repaired() {
    let mut site = serving(Mode::Vrf);
    site.node.replace(BridgePort { device: name("vxlan-1001"), learning: true, neigh_suppress: false });
    site.after(|_| {}).chain(&[OFF, PORT, ON]);
}

#[test]
fn a_tunnel_that_works_is_adjusted_without_a_word_to_frr() {
    let port = |mut site: Site, neigh_suppress| {
        site.node.replace(BridgePort { device: name("vxlan-1001"), learning: true, neigh_suppress });
        site
    };
    let taken_over = changed(serving(Mode::Vrf), "vxlan-1001", |link| (link.group, link.mtu) = (None, None));
    for site in [port(taken_over, false), port(serving(Mode::Vrf), true)] {
        let plan = lines(&site.after(|_| {}).0);
        assert!(!plan.is_empty() && plan.iter().all(|line| line.starts_with('~')), "{plan:#?}");
    }
}
