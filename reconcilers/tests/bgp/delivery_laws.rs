//! The laws of holding and fencing, over random clouds and in every mode.

use std::collections::BTreeSet;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::{self, Origin, Outcome};
use reconcilers::plan::Action;
use reconcilers::settings::Driver;
use testkit::cases::{Reached, for_some_seeds, random_node};
use testkit::cloud::{Cloud, HERE, THERE, Tunnel};
use testkit::daemon::Daemon;
use testkit::simulator::{Mode, Node};

const SEEDS: u64 = 100;

/// Returns a daemon that serves a random cloud, whose VMs are plugged in and whose tunnels are up.
fn serving(rng: &mut Rng) -> (Cloud, Daemon) {
    let mut cloud = Cloud { tunnel: Tunnel::BfdUp, ..Cloud::random(rng, false) };
    cloud.plug_all();
    let daemon = Daemon::serving(random_node(rng), &cloud);
    (cloud, daemon)
}

/// Lists what a new daemon would announce on this cloud, of the owners that pass the test.
fn called_for(node: &Node, cloud: &Cloud, test: impl Fn(&Origin) -> bool) -> BTreeSet<IpNet> {
    let desired = node.desire(&cloud.snapshot(node.settings.driver));
    let announced = desired.reasons().filter(|(_, it)| it.status == Outcome::Announced && test(&it.origin));
    announced.map(|(prefix, _)| *prefix).collect()
}

/// Tells whether the owner is a VM that is plugged in here, and not a bare-metal machine or a gateway.
fn is_vms(cloud: &Cloud, origin: &Origin) -> bool {
    let interface = cloud.find_port(&origin.name).and_then(|port| port.interface());
    origin.gateway.is_none() && interface.is_some_and(|it| cloud.plugged.contains(&it))
}

#[track_caller]
fn assert_carried(daemon: &Daemon, prefixes: &BTreeSet<IpNet>) {
    let Daemon { node, .. } = daemon;
    assert_eq!(prefixes - &daemon.announced(), BTreeSet::new(), "withdrawn in {:?}", node.mode());
    for object in node.host.objects.iter() {
        let Some(prefix) = node.announces(object).filter(|it| prefixes.contains(it)) else { continue };
        let works = if node.mode() == Mode::Underlay { node.is_wired(prefix) } else { node.carries(object) };
        assert!(works, "{prefix} has lost its wiring in {:?}", node.mode());
    }
}

#[test]
fn a_vm_keeps_its_addresses_through_a_stop_of_ovn_controller_a_wipe_and_restarts() {
    let held = Reached::new("hold a VM's address", 35);
    for_some_seeds(SEEDS, |rng| {
        let (cloud, mut daemon) = serving(rng);
        let (before, host) = (daemon.announced(), daemon.node.host.clone());
        let of_vms = called_for(&daemon.node, &cloud, |origin| is_vms(&cloud, origin));
        let stopped = Cloud { is_unregistered: true, tunnel: Tunnel::None, ..cloud.clone() };
        held.count_if(!of_vms.is_empty());
        // Without a patch port, nothing shows that an empty database is not this node's own.
        let shows_networks = daemon.node.mode() != Mode::StretchedL2 && !of_vms.is_empty();
        for _ in 0..5 {
            match rng.u8(..5) {
                0 => daemon.restart(),
                1 if shows_networks => daemon.follow_as(&stopped, &Cloud::default(), |_| ()),
                _ => daemon.follow(&stopped),
            }
            daemon.wait(rng.u64(..100));
            assert_carried(&daemon, &of_vms);
            assert!(daemon.announced().is_subset(&before), "a hold has started an announcement");
        }
        daemon.follow(&cloud);
        assert_eq!(daemon.announced(), before);
        assert_eq!(daemon.node.show("rule "), Node { host, ..daemon.node.clone() }.show("rule "));
    });
}

#[test]
fn a_rebuilt_database_that_binds_nothing_yet_withdraws_nothing() {
    let with_gateways = Reached::new("hold what a gateway has brought", 45);
    for_some_seeds(SEEDS, |rng| {
        let (mut cloud, mut daemon) = serving(rng);
        // A bare-metal machine has no interface here to vouch for it.
        cloud.ports.retain(|port| !port.is_external);
        // In the Northbound database a pinned router is never unbound, so its tenants only seem to have stopped.
        let is_northbound = daemon.node.settings.driver == Driver::Northbound;
        cloud.routers.iter_mut().for_each(|router| router.pinned &= !is_northbound);
        daemon.follow(&cloud);
        daemon.plans.clear();
        daemon.follow(&Cloud { is_unregistered: true, ..cloud.clone() });
        with_gateways
            .count_if(daemon.desired.held().any(|(_, it)| it.origin.as_ref().unwrap().gateway.is_some()));
        daemon.follow(&cloud);
        for plan in &daemon.plans {
            let is_announcement =
                |it: &&Action<_>| bgp::is_announcement(it.change.object(), &daemon.node.settings);
            if let Some(Action { change, subject, .. }) = plan.actions.iter().find(is_announcement) {
                panic!("{change} in {:?}: {}", daemon.node.mode(), plan.reason(subject));
            }
        }
    });
}

/// Deletes, moves or unplugs a VM of this node, or gives a floating IP to another port.
fn disturb(cloud: &mut Cloud, rng: &mut Rng) {
    let here =
        cloud.ports.iter().filter(|it| it.chassis == Some(HERE) && it.parent.is_none() && !it.is_external);
    let Some(port) = rng.choice(Vec::from_iter(here.cloned())) else { return };
    let is_its = |it: &testkit::cloud::Port| it.name == port.name || it.parent.as_ref() == Some(&port.name);
    match rng.u8(..4) {
        0 => cloud.ports.retain(|it| !is_its(it)),
        1 => {
            let ports = cloud.ports.iter_mut().filter(|it| is_its(it));
            ports.for_each(|it| (it.chassis, it.migrating_to) = (Some(THERE), None));
        }
        2 => drop(cloud.plugged.remove(&port.interface().unwrap())),
        _ => {
            cloud.vm("new owner", "tenant0", &["10.0.0.99"], THERE);
            cloud
                .floating
                .iter_mut()
                .filter(|it| it.port == port.name)
                .for_each(|it| it.port = "new owner".into());
        }
    }
}

#[test]
fn a_hold_ends_with_its_vm_and_at_the_age_limit() {
    let ended = Reached::new("end a hold before its time", 12);
    let aged = Reached::new("hold something up to the limit", 30);
    for_some_seeds(SEEDS, |rng| {
        let (mut cloud, mut daemon) = serving(rng);
        let stopped = |cloud: &Cloud| Cloud { is_unregistered: true, tunnel: Tunnel::None, ..cloud.clone() };
        daemon.follow(&stopped(&cloud));
        let before = daemon.announced();
        disturb(&mut cloud, rng);
        daemon.wait(599);
        daemon.follow(&stopped(&cloud));

        let valid = &called_for(&daemon.node, &cloud, |origin| is_vms(&cloud, origin)) & &before;
        let without_holds = called_for(&daemon.node, &stopped(&cloud), |_| true);
        assert_eq!(daemon.announced(), &valid | &without_holds, "{:?}", daemon.node.mode());
        ended.count_if(daemon.announced() != before);
        aged.count_if(daemon.announced() != without_holds);

        daemon.wait(1);
        daemon.follow(&stopped(&cloud));
        assert_eq!(daemon.announced(), without_holds);
        assert!(daemon.node.plan(&stopped(&cloud).snapshot(daemon.node.settings.driver)).held.is_empty());
    });
}

#[test]
fn a_node_that_is_cut_off_gives_up_exactly_the_gateways_that_have_a_standby() {
    let fenced = Reached::new("fence a gateway", 30);
    let spared = Reached::new("keep a pinned router or a VM beside it", 25);
    for_some_seeds(SEEDS, |rng| {
        let (cloud, mut daemon) = serving(rng);
        let (before, isolated) = (daemon.announced(), Cloud { tunnel: Tunnel::BfdDown, ..cloud.clone() });
        for tunnel in [Tunnel::BfdUp, Tunnel::WithoutBfd, Tunnel::None] {
            daemon.follow_without_ovn(&Cloud { tunnel, ..cloud.clone() });
        }
        daemon.follow(&isolated);
        assert!(daemon.plans.is_empty(), "an outage alone, or a database that answers, has fenced");

        match rng.u8(..3) {
            0 => daemon.follow_without_ovn(&isolated),
            1 => daemon.follow_as(&isolated, &cloud, |snapshot| snapshot.is_unconfirmed = true),
            _ => daemon.follow_as(&Cloud { tunnel: Tunnel::None, ..cloud.clone() }, &cloud, |snapshot| {
                (snapshot.is_unconfirmed, snapshot.lost_peers) = (true, [THERE.into()].into());
            }),
        }
        let is_pinned =
            |id: &str| cloud.routers.iter().any(|it| it.pinned && it.gateways().any(|port| port.name == id));
        let is_cloud_wide = daemon.node.mode() == Mode::StretchedL2;
        let stays = called_for(&daemon.node, &cloud, |it| {
            is_cloud_wide || it.gateway.as_deref().is_none_or(is_pinned)
        });
        assert_eq!(daemon.announced(), stays, "{:?}", daemon.node.mode());
        fenced.count_if(stays != before);
        spared.count_if(stays != before && !stays.is_empty());

        daemon.follow_without_ovn(&cloud);
        assert_eq!(daemon.announced(), before);
    });
}
