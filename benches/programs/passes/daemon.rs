//! All that a daemon computes in a pass, on a host in memory that carries out each plan at once.

use std::hint::black_box;

use reconcilers::bgp::report::Report;
use reconcilers::bgp::{self, Cache, History, WatchedBridges};
use reconcilers::db::{Dump, Replica};
use reconcilers::plan::{Change, Extension, Inventory, Object, Plan, Union, Wanted};
use reconcilers::settings::{Driver, Settings};
use reconcilers::snapshot::{Ovn, Snapshot};
use reconcilers::state::{Backend, HostObject, Key, Observed, Statement};
use testkit::cloud::Cloud;
use testkit::simulator::Node;

use super::{Result, timed};

const MAX_PASSES: usize = 6;

/// Brings a replica from `old` to `new` row by row, as a server's updates do.
fn update(replica: &mut impl Replica, old: &Dump, new: &Dump) {
    let row = |dump: &'_ Dump, table, uuid| dump.tables.get(table)?.get(uuid).cloned();
    for (table, rows) in old.tables.iter().chain(&new.tables) {
        for uuid in rows.keys().filter(|uuid| row(old, table, *uuid) != row(new, table, *uuid)) {
            replica.set(table, *uuid, row(new, table, uuid).as_ref());
        }
    }
}

/// Returns the snapshot of the cloud `old` after the updates that make it `new`.
pub fn changed(snapshot: &Snapshot, old: &Cloud, new: &Cloud, driver: Driver) -> Snapshot {
    let mut snapshot = snapshot.clone();
    update(&mut snapshot.ovs.rows, &old.ovs(), &new.ovs());
    match &mut snapshot.ovn {
        Ovn::Northbound(view) => update(&mut view.rows, &old.ovn(driver), &new.ovn(driver)),
        Ovn::Southbound(view) => update(&mut view.rows, &old.ovn(driver), &new.ovn(driver)),
    }
    snapshot
}

type Objects = Inventory<HostObject>;
type SysctlSource = (Objects, Wanted<HostObject>);

pub struct Daemon {
    settings: Settings,
    /// A daemon keeps these four apart too, and joins them for each pass in the same way.
    kernel: Observed,
    sysctls: Inventory<HostObject>,
    local_rows: Inventory<HostObject>,
    others: Inventory<HostObject>,
    joins: (Union<HostObject>, Extension<HostObject, Objects>, Extension<HostObject, SysctlSource>),
    watched: WatchedBridges,
    cache: Cache,
    history: History,
    ports: u32,
}

impl Daemon {
    pub fn start(Node { settings, mut host }: Node) -> Self {
        let (objects, (sysctls, local_rows, others, joins, cache, history)) =
            (std::mem::take(&mut host.objects), Default::default());
        let mut daemon = Self {
            settings,
            kernel: host,
            sysctls,
            local_rows,
            others,
            joins,
            watched: WatchedBridges::default(),
            cache,
            history,
            ports: 10_000,
        };
        objects.iter().for_each(|object| daemon.make(Change::Add(object.clone())));
        daemon
    }

    /// Returns the host, but for its sysctls and the rows of its own OVN.
    pub fn node(&self) -> Node {
        let mut host = self.kernel.clone();
        host.objects.extend(self.others.iter().cloned());
        Node { settings: self.settings.clone(), host }
    }

    /// Takes the steps of `Node::pass` in `src/node`, and lists the problems as its log does.
    pub fn pass(&mut self, snapshot: &Snapshot) -> Plan<HostObject> {
        let (settings, mut observed) = (&self.settings, self.kernel.clone());
        let (with_local_rows, with_others, with_sysctls) = &mut self.joins;
        if bgp::profile(settings).uses(Backend::LocalOvn) {
            observed.objects = with_local_rows.of([&observed.objects, &self.local_rows]);
        }
        black_box(self.watched.get(snapshot, settings, &observed));
        observed.objects =
            with_others.of(observed.objects, self.others.clone(), |it| it.iter().cloned().collect());
        let desired = self.cache.desire(&self.history, snapshot, settings, &observed);
        self.history.record(snapshot, &desired);
        let source = (self.sysctls.clone(), desired.objects.clone());
        let list = |_: &_| {
            desired.sysctl_keys().flat_map(|key| self.sysctls.get(&Key::Sysctl(key))).cloned().collect()
        };
        observed.objects = with_sysctls.of(observed.objects, source, list);
        let plan = self.cache.plan(snapshot, settings, &desired, &observed);
        black_box(Report::new(&desired, &plan).problems().count());
        plan
    }

    /// Makes a pass with an empty cache.
    pub fn audit(&mut self, snapshot: &Snapshot) -> Plan<HostObject> {
        self.cache = Cache::default();
        self.pass(snapshot)
    }

    /// Makes passes until nothing is left to do, and returns their processor time.
    pub fn converge(&mut self, snapshot: &Snapshot) -> Result<f64> {
        let mut total = 0.0;
        for _ in 0..MAX_PASSES {
            let (plan, seconds) = timed(|| self.pass(snapshot))?;
            total += seconds;
            if plan.is_converged() {
                return Ok(total);
            }
            plan.actions.into_iter().for_each(|action| self.make(action.change));
            self.drop_orphans();
        }
        Err("the passes do not converge".into())
    }

    fn make(&mut self, mut change: Change<HostObject>) {
        if let Change::Add(HostObject::OvsPort(port)) = &mut change {
            self.ports += 1;
            port.ofport = Some(self.ports);
        }
        match change.object().key() {
            Key::Sysctl(_) => self.sysctls.record(&change),
            Key::LocalRow(_) => self.local_rows.record(&change),
            key if key.backend() == Backend::Kernel => self.kernel.objects.record(&change),
            _ => self.others.record(&change),
        }
    }

    /// Drops what the kernel and FRR would have, along with the devices that are gone.
    fn drop_orphans(&mut self) {
        let objects = self.kernel.objects.iter().chain(self.others.iter());
        let is_orphan = |object: &&HostObject| {
            let device = match object {
                HostObject::Statement(Statement::KnownVrf { vrf }) => Some(*vrf),
                HostObject::Statement(Statement::RouterId { instance, .. }) => instance.vrf,
                _ => object.device().filter(|device| device.as_str() != "lo"),
            };
            device.is_some_and(|device| self.kernel.link(device).is_none())
        };
        for orphan in Vec::from_iter(objects.filter(is_orphan).cloned()) {
            self.make(Change::Remove(orphan));
        }
    }
}
