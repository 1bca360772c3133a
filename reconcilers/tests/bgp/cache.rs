//! Law 2 for the cache: whatever it has seen before, it gives what the uncached functions give.

use fastrand::Rng;
use reconcilers::bgp::{self, Cache, Desired};
use reconcilers::db::{Conditions, Dump, Replica, Row, Uuid, View};
use reconcilers::plan::Subject;
use reconcilers::settings::{Driver, TenantNetworks};
use reconcilers::snapshot::{Northbound, Ovn, Snapshot, Southbound};
use testkit::cases::{Reached, damage, for_some_seeds, random_form, random_steering};
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::simulator::{Mode, Node};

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
        let goal = if rng.bool() { varied(&first, rng) } else { Cloud::random(rng, true) };
        node.converge(&first);
        let (ovs_goal, ovn_goal) = (goal.ovs(), goal.ovn(node.settings.driver));
        let mut ovs = Drifting::new(first.ovs());
        let mut sb = Drifting::<Southbound>::new(first.southbound());
        let mut nb = Drifting::<Northbound>::new(first.northbound());
        let (mut cache, mut last) = (Cache::default(), Desired::default());
        let (mut was_partly_reused, mut was_wholly_reused) = (false, false);
        for step in 0..15 {
            let ovn = match node.settings.driver {
                Driver::Northbound => Ovn::Northbound(nb.step(rng, &ovn_goal)),
                _ => Ovn::Southbound(sb.step(rng, &ovn_goal)),
            };
            let mut snapshot = Snapshot::new(ovs.view.clone(), ovn);
            match (rng.u8(..40), &mut snapshot.ovn) {
                (0, _) => node.settings.tenants = Cloud::random_tenants(rng),
                (1, _) => node.settings.steering = random_steering(rng),
                (2, _) => snapshot.expired = true,
                (3, _) => snapshot.ovs = View::unknown("loading"),
                (4, _) => snapshot = goal.snapshot(node.settings.driver),
                (5..8, _) => snapshot.ovs = ovs.step(rng, &ovs_goal),
                (8..14, _) => damage(&mut node, &first, rng),
                (14, Ovn::Southbound(view)) => {
                    view.conditions = Conditions([("Port_Binding", [].into())].into())
                }
                _ => {}
            }
            let desired = cache.desire(&bgp::History::default(), &snapshot, &node.settings, &node.host);
            assert_eq!(desired, node.desire(&snapshot), "at step {step}");
            let plan = cache.plan(&snapshot, &node.settings, &desired, &node.host);
            assert_eq!(plan, bgp::plan(&snapshot, &node.settings, &desired, &node.host), "at step {step}");
            let done = if rng.bool() { plan.actions.len() } else { rng.usize(..=plan.actions.len()) };
            plan.actions[..done].iter().for_each(|action| node.host.objects.record(&action.change));
            was_partly_reused |= desired.addresses != last.addresses && shares_object(&last, &desired, true);
            was_wholly_reused |= shares_object(&last, &desired, false);
            last = desired;
        }
        partly.count_if(was_partly_reused);
        wholly.count_if(was_wholly_reused);
    });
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
