//! Law 2 for the cache: whatever it has seen before, it gives what the uncached functions give.

use fastrand::Rng;
use reconcilers::bgp::{self, Cache};
use reconcilers::db::{Dump, Replica, Row, Uuid, View};
use reconcilers::settings::Driver;
use reconcilers::snapshot::{Northbound, Ovn, Snapshot, Southbound};
use testkit::cases::{damage, for_seeds, random_node, random_steering};
use testkit::cloud::Cloud;
use testkit::simulator::{DRIVERS, Node};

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

#[test]
fn cached_passes_equal_uncached_ones() {
    for_seeds(|rng| {
        let mut node =
            if rng.u8(..5) > 0 { Node::new(rng.choice(DRIVERS).unwrap()) } else { random_node(rng) };
        node.settings.tenants = Cloud::random_tenants(rng);
        let (first, mut goal) = (Cloud::random(rng, true), Cloud::random(rng, true));
        // Other provider networks empty the cache, which would hide its faults.
        if rng.u8(..4) > 0 {
            goal.networks[..4].clone_from_slice(&first.networks[..4]);
            goal.mappings.clone_from(&first.mappings);
        }
        node.converge(&first);
        let (ovs_goal, sb_goal, nb_goal) = (goal.ovs(), goal.southbound(), goal.northbound());
        let mut ovs = Drifting::new(first.ovs());
        let mut sb = Drifting::<Southbound>::new(first.southbound());
        let mut nb = Drifting::<Northbound>::new(first.northbound());
        let mut cache = Cache::default();
        for step in 0..15 {
            let ovn = match node.settings.driver {
                Driver::Northbound => Ovn::Northbound(nb.step(rng, &nb_goal)),
                _ => Ovn::Southbound(sb.step(rng, &sb_goal)),
            };
            let mut snapshot = Snapshot::new(ovs.view.clone(), ovn);
            match rng.u8(..40) {
                0 => node.settings.tenants = Cloud::random_tenants(rng),
                1 => node.settings.steering = random_steering(rng),
                2 => snapshot.expired = true,
                3 => snapshot.ovs = View::unknown("loading"),
                4 => snapshot = goal.snapshot(node.settings.driver),
                5..8 => snapshot.ovs = ovs.step(rng, &ovs_goal),
                8..14 => damage(&mut node, &first, rng),
                _ => {}
            }
            let desired = cache.desire(&bgp::History::default(), &snapshot, &node.settings, &node.host);
            assert_eq!(desired, node.desire(&snapshot), "at step {step}");
            let plan = cache.plan(&snapshot, &node.settings, &desired, &node.host);
            assert_eq!(plan, bgp::plan(&snapshot, &node.settings, &desired, &node.host), "at step {step}");
            let done = if rng.bool() { plan.actions.len() } else { rng.usize(..=plan.actions.len()) };
            plan.actions[..done].iter().for_each(|action| node.host.objects.record(&action.change));
        }
    });
}
