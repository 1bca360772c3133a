//! Law 2 for the cache: whatever it has seen before, it gives what the uncached functions give.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use reconcilers::bgp::{self, Cache, Desired, History, Outcome, Wait, WatchedBridges};
use reconcilers::db::{Conditions, Dump, Replica, Row, Uuid, View};
use reconcilers::plan::{Change, Subject};
use reconcilers::settings::{AnnounceWith, Driver, TenantNetworks};
use reconcilers::snapshot::{Northbound, Ovn, Snapshot, Southbound};
use reconcilers::state::{HostObject, Route};
use testkit::cases::{Reached, damage, for_some_seeds, random_form, random_steering};
use testkit::cloud::{Cloud, HERE, THERE, id};
use testkit::simulator::{Mode, Node, route};

/// A database that changes row by row, through states that no transaction would leave.
struct Drifting<R> {
    view: View<R>,
    rows: Dump,
    pending: Vec<(&'static str, Uuid, Option<Row>)>,
}

impl<R: Replica> Drifting<R> {
    fn new(rows: Dump) -> Self {
        Self { view: rows.view(), rows, pending: Vec::new() }
    }

    /// Makes a few of the changes that lead to a goal, and takes the next goal once that is reached.
    fn step(&mut self, rng: &mut Rng, goal: &Dump) -> View<R> {
        if self.pending.is_empty() {
            for (table, rows) in self.rows.tables.iter().chain(&goal.tables) {
                let row = |dump: &Dump, uuid| dump.tables.get(table)?.get(uuid).cloned();
                let differing = rows.keys().filter(|uuid| row(goal, uuid) != row(&self.rows, uuid));
                self.pending.extend(differing.map(|uuid| (*table, *uuid, row(goal, uuid))));
            }
            rng.shuffle(&mut self.pending);
        }
        // Now and then any row is missing for a while, be it the chassis or a localnet port.
        let rows = self.rows.tables.iter().flat_map(|(table, rows)| rows.keys().map(|uuid| (*table, *uuid)));
        if let Some((table, uuid)) = rng.choice(rows.collect::<Vec<_>>()).filter(|_| rng.u8(..3) == 0) {
            let back = rng.usize(..=self.pending.len().min(4));
            self.pending.insert(back, (table, uuid, self.rows.tables[table].get(&uuid).cloned()));
            self.pending.insert(0, (table, uuid, None));
        }
        let count = rng.choice([1, 1, 2, 10]).unwrap().min(self.pending.len());
        for (table, uuid, row) in self.pending.drain(..count) {
            self.view.rows.set(table, uuid, row.as_ref());
            let rows = self.rows.tables.entry(table).or_default();
            rows.remove(&uuid);
            rows.extend(row.map(|row| (uuid, row)));
        }
        self.view.clone()
    }
}

/// Returns a cloud that differs from `first` in a few details, such as a day's work would change.
fn varied(first: &Cloud, rng: &mut Rng) -> Cloud {
    let (mut cloud, other) = (first.clone(), Cloud::random(rng, true));
    for (network, other) in cloud.networks.iter_mut().zip(&other.networks).take(4) {
        match rng.u8(..6) {
            0 => network.vpn.clone_from(&other.vpn),
            1 => network.dhcp ^= true,
            _ => {}
        }
    }
    for port in cloud.ports.iter_mut().filter(|port| port.chassis.is_some()) {
        port.up ^= rng.u8(..4) == 0;
    }
    for router in &mut cloud.routers {
        match rng.u8(..6) {
            0 => router.gateway.chassis = rng.choice([HERE, THERE]),
            1 => router.vpn = rng.choice(["vni=1001 as=64999", "vni=1002 as=65010"]).unwrap().into(),
            _ => {}
        }
    }
    cloud
}

/// What the node knows of its connection to OVN. It lasts over several passes.
#[derive(Default)]
struct Outlook {
    is_stale: bool,
    is_cut_off: bool,
    /// The server was asked for none of the ports.
    lacks_ports: bool,
}

impl Outlook {
    fn stamp(&self, snapshot: &mut Snapshot) {
        let (stale, conditions, ports) = match &mut snapshot.ovn {
            Ovn::Southbound(view) => (&mut view.stale, &mut view.conditions, "Port_Binding"),
            Ovn::Northbound(view) => (&mut view.stale, &mut view.conditions, "Logical_Switch_Port"),
        };
        *stale = self.is_stale.then(|| "disconnected".into());
        *conditions = Conditions(self.lacks_ports.then(|| (ports, Default::default())).into_iter().collect());
        snapshot.is_unconfirmed = self.is_cut_off;
        snapshot.lost_peers.extend(self.is_cut_off.then(|| THERE.into()));
    }
}

/// Tells whether `new` has one of the very objects of `old`, and not just an equal one, under a subject of this kind.
fn shares_object(old: &Desired, new: &Desired, is_of_address: bool) -> bool {
    let mut wants =
        old.objects.iter().filter(|(_, it)| matches!(it.subject, Subject::Prefix(_)) == is_of_address);
    wants.any(|(key, old)| new.objects.get(key).is_some_and(|new| std::ptr::eq(old, new)))
}

/// Compares the two over histories that start with this node. `min_percent` of them must have a pass which changes some
/// addresses and reuses the objects of others.
fn assert_cached_passes_equal_uncached_ones(fresh: &Node, min_percent: u64) {
    let partly = Reached::new("changed some addresses and reused others", min_percent);
    let wholly = Reached::new("reused the base although OVN had changed", 20);
    // The stretched driver announces for the whole cloud, and the bridged method announces nothing.
    let has_gateways = !matches!(fresh.mode(), Mode::StretchedL2 | Mode::L2vni);
    let own = Reached::new("went by the node's own evidence", if has_gateways { 8 } else { 0 });
    let idle = Reached::new("had a pass with nothing new", 8);
    for_some_seeds(25, |rng| {
        let mut node = fresh.clone();
        (node.settings.tenants, node.settings.steering) = (Cloud::random_tenants(rng), random_steering(rng));
        node.settings.announce_with = random_form(rng);
        if rng.bool() {
            node.settings.tenants.expose = TenantNetworks::All;
        }
        let mut first = Cloud::random(rng, true);
        if node.mode() == Mode::LocalOvn {
            // It serves only the flat network on br-ex.
            first.mappings = "physnet1:br-ex,physnet2:br-provider-a".into();
        }
        first.plug_all();
        let goal = if rng.bool() { varied(&first, rng) } else { Cloud::random(rng, true) };
        node.converge(&first);
        let (ovs_goal, ovn_goal) = (goal.ovs(), goal.ovn(node.settings.driver));
        let mut ovs = Drifting::new(first.ovs());
        let mut sb = Drifting::<Southbound>::new(first.southbound());
        let mut nb = Drifting::<Northbound>::new(first.northbound());
        let (mut cache, mut watched, mut history) =
            (Cache::default(), WatchedBridges::default(), History::default());
        let (mut last, mut outlook) = (Arc::<Desired>::default(), Outlook::default());
        let [mut was_partly_reused, mut was_wholly_reused, mut had_evidence, mut was_idle] = [false; 4];
        let mut pause = 0_u8;
        for step in 0..15 {
            // In a pause only the time passes. Otherwise OVN mostly changes, with or without something else.
            pause = if pause == 0 && rng.u8(..12) == 0 { 3 } else { pause.saturating_sub(1) };
            let drifts = pause == 0 && rng.u8(..5) > 0;
            let ovn = match node.settings.driver {
                Driver::Northbound if drifts => Ovn::Northbound(nb.step(rng, &ovn_goal)),
                Driver::Northbound => Ovn::Northbound(nb.view.clone()),
                _ if drifts => Ovn::Southbound(sb.step(rng, &ovn_goal)),
                _ => Ovn::Southbound(sb.view.clone()),
            };
            let mut snapshot = Snapshot::new(ovs.view.clone(), ovn);
            match rng.u8(..40) {
                _ if pause > 0 => {}
                0 => node.settings.tenants = Cloud::random_tenants(rng),
                1 => node.settings.steering = random_steering(rng),
                2 => snapshot.expired = true,
                3 => snapshot.ovs = View::unknown("loading"),
                4 => snapshot = goal.snapshot(node.settings.driver),
                5..8 => snapshot.ovs = ovs.step(rng, &ovs_goal),
                8..14 => damage(&mut node, &first, rng),
                14 | 15 => outlook.lacks_ports ^= true,
                16 | 17 => node.settings.announce_with = random_form(rng),
                18 | 19 => outlook.is_stale ^= true,
                20..24 => outlook.is_cut_off ^= true,
                24..27 => {
                    if let Some(port) = rng.choice(&first.plugged) {
                        ovs.view.rows.set("Interface", id(&format!("tap-{port}")), None);
                    }
                    (snapshot.ovs, outlook.is_stale) = (ovs.view.clone(), true);
                }
                // A daemon that has forgotten the unplugged ports has other evidence from the same snapshot.
                27 | 28 => history = History::default(),
                _ => {}
            }
            outlook.stamp(&mut snapshot);
            history.now += Duration::from_secs(rng.choice([1, 1, 1000]).unwrap());
            let Node { settings, host } = &node;
            let desired = cache.desire(&history, &snapshot, settings, host);
            assert_eq!(*desired, bgp::desire_after(&history, &snapshot, settings, host), "at step {step}");
            history.record(&snapshot, &desired);
            let plan = cache.plan(&snapshot, settings, &desired, host);
            assert_eq!(plan, bgp::plan(&snapshot, settings, &desired, host), "at step {step}");
            assert_eq!(
                watched.get(&snapshot, settings, host),
                bgp::bridges_to_watch(&snapshot, settings, host)
            );
            let done = match pause {
                0 if rng.bool() => plan.actions.len(),
                0 => rng.usize(..=plan.actions.len()),
                _ => 0,
            };
            plan.actions[..done].iter().for_each(|action| node.host.objects.record(&action.change));
            was_partly_reused |= desired.addresses != last.addresses && shares_object(&last, &desired, true);
            was_wholly_reused |= drifts && shares_object(&last, &desired, false);
            had_evidence |= (desired.waiting())
                .any(|(_, it)| matches!(it.status, Outcome::Waiting(Wait::Fenced | Wait::Unplugged)));
            was_idle |= Arc::ptr_eq(&last, &desired);
            last = desired;
        }
        partly.count_if(was_partly_reused);
        wholly.count_if(was_wholly_reused);
        own.count_if(had_evidence);
        idle.count_if(was_idle);
    });
}

#[test]
fn cached_passes_equal_uncached_ones_while_the_operators_route_to_a_vm_comes_and_goes() {
    let (mut node, mut cloud, mut cache) = (Node::new(Driver::Southbound), Cloud::small(), Cache::default());
    node.settings.announce_with = AnnounceWith::Route;
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    node.converge(&cloud);
    let (snapshot, history) = (cloud.snapshot(node.settings.driver), History::default());
    let theirs = HostObject::from(Route { protocol: 4, ..route(10, "203.0.113.11/32", "bgp-nic") });
    for change in [Change::Add, Change::Remove, Change::Add] {
        node.make(&change(theirs.clone()));
        let desired = cache.desire(&history, &snapshot, &node.settings, &node.host);
        assert_eq!(*desired, node.desire(&snapshot));
    }
}

/// The routers' VNIs all use one subnet and the same addresses, and the first VNI's router comes and goes too.
#[test]
fn cached_passes_equal_uncached_ones_while_routers_with_one_subnet_come_and_go() {
    let cloud = |here: u8| {
        let mut cloud = Cloud::small();
        for n in 0..3 {
            let (network, place) = (format!("tenant{n}"), if here >> n & 1 == 1 { HERE } else { THERE });
            cloud.network(&network, &["10.7.0.1/24"]);
            cloud.vm(&format!("vm{n}"), &network, &["10.7.0.9"], THERE);
            let router = cloud.router(&format!("router{n}"), "public", &[&format!("203.0.113.2{n}")], place);
            (router.vpn, router.networks) = (format!("vni=100{n} as=64999"), vec![network]);
        }
        cloud
    };
    let (mut node, mut cache) = (Node::in_mode(Mode::RouterVrfs), Cache::default());
    node.converge(&cloud(0b111));
    let host_objects = |desired: &Desired| {
        let last =
            desired.objects.iter().find(|(_, it)| it.subject.to_string().contains("10.7.0.9/32 in VNI 1002"));
        last.map(|(_, want)| std::ptr::from_ref(want))
    };
    let mut last = Arc::<Desired>::default();
    for (here, is_reused) in [
        (0b101, false),
        (0b111, true),
        (0b101, true),
        (0b100, false),
        (0b110, false),
        (0b111, true),
        (0, false),
    ] {
        let snapshot = cloud(here).snapshot(node.settings.driver);
        let desired = cache.desire(&History::default(), &snapshot, &node.settings, &node.host);
        assert_eq!(*desired, node.desire(&snapshot), "with {here:03b}");
        assert_eq!(desired.announced().count(), here.count_ones() as usize);
        assert_eq!(
            host_objects(&last).is_some_and(|it| host_objects(&desired) == Some(it)),
            is_reused,
            "with {here:03b}"
        );
        last = desired;
    }
}

#[test]
fn cached_passes_equal_uncached_ones_with_the_southbound_driver() {
    assert_cached_passes_equal_uncached_ones(&Node::new(Driver::Southbound), 30);
}

#[test]
fn cached_passes_equal_uncached_ones_with_the_northbound_driver() {
    assert_cached_passes_equal_uncached_ones(&Node::new(Driver::Northbound), 30);
}

#[test]
fn cached_passes_equal_uncached_ones_with_vrf() {
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::Vrf), 30);
}

#[test]
fn cached_passes_equal_uncached_ones_with_l2vni() {
    // Its addresses have no objects.
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::L2vni), 0);
}

#[test]
fn cached_passes_equal_uncached_ones_with_dynamic() {
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::Dynamic), 30);
}

#[test]
fn cached_passes_equal_uncached_ones_with_the_nodes_own_ovn() {
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::LocalOvn), 30);
}

#[test]
fn cached_passes_equal_uncached_ones_with_the_evpn_driver() {
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::RouterVrfs), 20);
}

#[test]
fn cached_passes_equal_uncached_ones_with_the_stretched_driver() {
    assert_cached_passes_equal_uncached_ones(&Node::in_mode(Mode::StretchedL2), 20);
}
