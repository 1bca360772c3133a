//! Random nodes and clouds for property tests. Each case is a function of its seed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use fastrand::Rng;
use reconcilers::net::Mac;
use reconcilers::plan::{Change, Object};
use reconcilers::rules::Rules;
use reconcilers::settings::{AnnounceWith, Driver, Steering};
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{
    Block, Flow, FlowAction, FlowKey, FlowMatch, HostObject, Key, Link, LinkKind, NdpProxy, Neighbour, Route,
    Rule, Statement, StatementKey, TableName,
};

use crate::cloud::{Cloud, ip};
use crate::rules::random_rules;
use crate::simulator::{DRIVERS, Mode, Node, OVERLAYS, address, name, net, route};

/// Runs `check` for each of 200 seeds, or for those that `SEEDS` and `FIRST_SEED` name.
pub fn for_seeds(check: impl Fn(&mut Rng)) {
    for_some_seeds(200, check);
}

/// Runs `check` for each seed below `count`. In the environment, `SEEDS` replaces the count and `FIRST_SEED`
/// skips the seeds below it.
pub fn for_some_seeds(count: u64, check: impl Fn(&mut Rng)) {
    let variable = |name| std::env::var(name).ok().map(|number: String| number.parse().unwrap());
    let seeds = variable("FIRST_SEED").unwrap_or(0)..variable("SEEDS").unwrap_or(count);
    assert!(!seeds.is_empty(), "FIRST_SEED must be below the number of seeds, {}", seeds.end);
    let cases = seeds.end - seeds.start;
    for seed in seeds {
        let run = AssertUnwindSafe(|| check(&mut Rng::with_seed(seed)));
        assert!(catch_unwind(run).is_ok(), "with seed {seed}");
    }
    LAST_RUN.set(Some(Run { cases, is_shortened: cases < count }));
}

#[derive(Clone, Copy)]
struct Run {
    cases: u64,
    is_shortened: bool,
}

thread_local!(static LAST_RUN: Cell<Option<Run>> = const { Cell::new(None) });

/// Counts the cases in which a law has something to check, so that it cannot pass on empty cases.
///
/// Make one before the call of [`for_seeds`]. When it is dropped, it fails the test if too few cases were
/// counted. A run that `SEEDS` or `FIRST_SEED` has shortened, as to repeat one seed, only prints the count.
pub struct Reached {
    what: &'static str,
    min_percent: u64,
    count: Cell<u64>,
}

impl Reached {
    /// Starts a count. `what` completes the words "10 of 200 cases".
    pub fn new(what: &'static str, min_percent: u64) -> Self {
        Self { what, min_percent, count: Cell::new(0) }
    }

    /// Counts the present case. Call it at most once for each.
    pub fn count(&self) {
        self.count_if(true);
    }

    pub fn count_if(&self, is_reached: bool) {
        self.count.set(self.count.get() + u64::from(is_reached));
    }
}

impl Drop for Reached {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let Run { cases, is_shortened } = LAST_RUN.get().expect("no seeds have run");
        let (count, floor) = (self.count.get(), self.min_percent);
        println!("{count} of {cases} cases {}", self.what);
        assert!(is_shortened || 100 * count >= floor * cases, "under {floor}% of the cases {}", self.what);
    }
}

/// Generates a fresh node in any mode, with random settings.
pub fn random_node(rng: &mut Rng) -> Node {
    let mut node = if rng.u8(..5) < 2 {
        Node::new(rng.choice(DRIVERS).unwrap())
    } else {
        Node::in_mode(rng.choice(OVERLAYS).unwrap())
    };
    node.settings.tenants = Cloud::random_tenants(rng);
    node.settings.steering = random_steering(rng);
    node.settings.announce_with = random_form(rng);
    node.host.rt_tables_read_only = rng.u8(..5) == 0;
    change_rules(&mut node, rng);
    node
}

/// Gives the node rules two times in five, and otherwise none. It draws nothing from `rng`, so that the rest of a case
/// is the same with and without rules.
pub fn change_rules(node: &mut Node, rng: &Rng) {
    let rng = &mut rng.clone().fork();
    let has_rules = rng.u8(..5) < 2 && node.mode() != Mode::L2vni;
    node.settings.rules = if has_rules { random_rules(rng) } else { Rules::default() };
}

pub fn random_steering(rng: &mut Rng) -> Steering {
    if rng.u8(..3) == 0 { Steering::Table } else { Steering::Address }
}

pub fn random_form(rng: &mut Rng) -> AnnounceWith {
    if rng.u8(..3) == 0 { AnnounceWith::Route } else { AnnounceWith::Address }
}

/// A node that served another cloud, perhaps under other settings, and has since been tampered with.
#[derive(Clone)]
pub struct Case {
    pub node: Node,
    pub cloud: Cloud,
    pub snapshot: Snapshot,
    /// The operator's own objects on the node, which no plan may touch.
    pub foreign: Vec<HostObject>,
}

impl Case {
    /// Generates a case. Most laws start from the same seeds, and making a case costs more than checking
    /// it, so the first cases are kept, each with the state in which it left the generator.
    pub fn random(rng: &mut Rng) -> Self {
        type Made = Arc<OnceLock<(Case, u64)>>;
        const MAX_KEPT: usize = 1000;
        static KEPT: Mutex<BTreeMap<u64, Made>> = Mutex::new(BTreeMap::new());

        let made = match KEPT.lock().unwrap() {
            mut kept if kept.len() < MAX_KEPT => kept.entry(rng.get_seed()).or_default().clone(),
            kept => kept.get(&rng.get_seed()).cloned().unwrap_or_default(),
        };
        let (case, state) = made.get_or_init(|| (Self::generate(rng), rng.get_seed()));
        rng.seed(*state);
        case.clone()
    }

    fn generate(rng: &mut Rng) -> Self {
        let mut node = random_node(rng);
        let mut cloud = Cloud::random(rng, true);
        if rng.u8(..10) > 0 {
            node.converge(&cloud);
            (0..rng.u8(..6)).for_each(|_| damage(&mut node, &cloud, rng));
        }
        if rng.u8(..4) > 0 {
            cloud = Cloud::random(rng, true);
        }
        if rng.u8(..3) == 0 {
            node.settings.tenants = Cloud::random_tenants(rng);
            match node.mode() {
                Mode::Underlay => node.settings.driver = rng.choice(DRIVERS).unwrap(),
                Mode::Vrf | Mode::L2vni | Mode::Dynamic => {
                    node.set_mode(rng.choice(&OVERLAYS[..3]).copied().unwrap())
                }
                _ => {}
            }
        }
        if rng.u8(..3) == 0 {
            node.settings.steering = random_steering(rng);
        }
        if rng.u8(..3) == 0 {
            node.settings.announce_with = random_form(rng);
        }
        if rng.get_seed().is_multiple_of(2) || node.mode() == Mode::L2vni {
            change_rules(&mut node, rng);
        }
        let usable = |object: &HostObject| {
            object.device().is_none_or(|d| node.host.link(d).is_some_and(|link| link.up))
        };
        let foreign: Vec<_> =
            foreign_objects(&node).into_iter().filter(|object| usable(object) && rng.bool()).collect();
        node.host.objects.extend(foreign.clone());
        Self { snapshot: cloud.snapshot(node.settings.driver), node, cloud, foreign }
    }
}

/// Deletes or alters one object.
pub fn damage(node: &mut Node, cloud: &Cloud, rng: &mut Rng) {
    let desired = node.desire(&cloud.snapshot(node.settings.driver));
    // An overlay mode cannot mend what its operator must set up.
    let mendable = |object: &&HostObject| {
        node.mode() == Mode::Underlay
            || desired.objects.get(&object.key()).is_some()
                && object.key() != Key::Statement(StatementKey::Router(None))
    };
    let Some(from) = rng.choice(node.host.objects.iter().filter(mendable).cloned().collect::<Vec<_>>())
    else {
        return;
    };
    let to = match from.clone() {
        HostObject::Link(link) if rng.bool() || matches!(link.device, LinkKind::Other { .. }) => {
            Link { up: false, ..link }.into()
        }
        HostObject::Neighbour(entry) => Neighbour { mac: Mac([2; 6]), ..entry }.into(),
        HostObject::Flow(flow) if rng.bool() => Flow { actions: vec![FlowAction::Normal], ..flow }.into(),
        HostObject::Rule(rule) if rng.bool() => return drop(node.add(rule)),
        _ => return node.make(&Change::Remove(from)),
    };
    node.make(&Change::Update { from, to });
}

/// Returns objects that an operator might have made, each as close to one of ours as it can be.
pub fn foreign_objects(node: &Node) -> Vec<HostObject> {
    let flow = |cookie, in_port| Flow {
        key: FlowKey {
            bridge: name("br-ex"),
            table: 0,
            priority: 900,
            matches: FlowMatch { in_port: Some(in_port), ..FlowMatch::default() },
        }
        .into(),
        cookie,
        actions: vec![FlowAction::Normal],
    };
    let mut objects: Vec<HostObject> = vec![
        Link::up(name("br-ex.999"), LinkKind::Vlan { parent: name("br-ex"), tag: 999 }).into(),
        Link::up(name("br-7"), LinkKind::Bridge).into(),
        TableName { table: 77, name: "backup".into() }.into(),
        address("br-ex", "169.254.169.254/32").into(),
        address("br-provider-a", "192.0.2.9/24").into(),
        address("eth0", "169.254.1.1/32").into(),
        address("bgp-nic", "192.0.2.10/31").into(),
        route(77, "100.64.0.21/32", "br-ex").into(),
        Route { protocol: 4, ..route(10, "192.0.2.128/25", "eth0") }.into(),
        Rule::new(net("100.64.0.21/32"), 77).into(),
        Neighbour { device: name("br-ex"), ip: ip("100.64.0.254"), mac: Mac([2; 6]) }.into(),
        NdpProxy { device: name("br-ex"), ip: ip("2001:db8::10") }.into(),
        flow(0, 40).into(),
        flow(if node.settings.driver == Driver::Evpn { 999 } else { 998 }, 41).into(),
        Link::up(name("vrf-8"), LinkKind::Vrf { table: 8 }).into(),
        Route { protocol: 4, ..route(1001, "192.0.2.128/25", "eth0") }.into(),
    ];
    if let Some(vrf) = node.host.link(name("vrf-1001")).map(|link| link.name) {
        objects.push(Link { master: Some(vrf), ..Link::up(name("probe"), LinkKind::Dummy) }.into());
        objects.push(Statement::Other { block: Block::Router(vrf) }.into());
    }
    let named = node
        .host
        .objects
        .iter()
        .filter_map(|o| if let HostObject::TableName(line) = o { Some(line.table) } else { None });
    for table in named {
        objects.extend::<[HostObject; 5]>([
            Rule { special: true, ..Rule::new(net("0.0.0.0/0"), table) }.into(),
            Route { protocol: 4, ..route(table, "192.0.2.0/26", "br-ex") }.into(),
            route(table, "192.0.2.64/26", "eth0").into(),
            Rule { priority: 100, ..Rule::new(net("100.64.0.22/32"), table) }.into(),
            Rule { special: true, ..Rule::new(net("100.64.0.23/32"), table) }.into(),
        ]);
    }
    objects
}
