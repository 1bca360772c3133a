//! A daemon on a simulated host: it remembers its last pass, and gets only the rows that it asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::bgp::{self, Desired, History};
use reconcilers::db::{Conditions, View};
use reconcilers::plan::Plan;
use reconcilers::snapshot::{Ovn, Snapshot};
use reconcilers::state::HostObject;

use crate::cloud::Cloud;
use crate::ovsdb::ovn_where;
use crate::simulator::Node;

#[derive(Clone)]
pub struct Daemon {
    pub node: Node,
    history: History,
    conditions: Conditions,
    /// The rows that it last got from OVN.
    rows: Option<Ovn>,
    pub desired: Desired,
    /// The plans that had actions, since the caller last took them.
    pub plans: Vec<Plan<HostObject>>,
}

impl Daemon {
    pub fn start(node: Node) -> Self {
        let conditions = bgp::first_conditions(&node.settings, &Cloud::default().ovs().view().rows);
        let history = History::default();
        Self { node, history, conditions, rows: None, desired: Desired::default(), plans: Vec::new() }
    }

    /// Starts one that has made the node serve this cloud.
    pub fn serving(node: Node, cloud: &Cloud) -> Self {
        let mut daemon = Self::start(node);
        daemon.follow(cloud);
        daemon.plans.clear();
        daemon
    }

    pub fn restart(&mut self) {
        *self = Self { plans: std::mem::take(&mut self.plans), ..Self::start(self.node.clone()) };
    }

    pub fn wait(&mut self, seconds: u64) {
        self.history.now += Duration::from_secs(seconds);
    }

    pub fn announced(&self) -> BTreeSet<IpNet> {
        self.node.announced()
    }

    /// Makes passes until nothing is left to do or to fetch.
    pub fn follow(&mut self, cloud: &Cloud) {
        self.follow_as(cloud, cloud, |_| ());
    }

    /// Does the same with the Open vSwitch of one cloud and the OVN of another, after `amend` has seen each snapshot.
    pub fn follow_as(&mut self, local: &Cloud, central: &Cloud, amend: impl Fn(&mut Snapshot)) {
        let (ovs, dump) = (local.ovs().view(), central.ovn(self.node.settings.driver));
        self.settle(|daemon| {
            let ovn = ovn_where(daemon.node.settings.driver, &dump, daemon.conditions.clone());
            daemon.rows = Some(ovn.clone());
            let mut snapshot = Snapshot::new(Clone::clone(&ovs), ovn);
            amend(&mut snapshot);
            snapshot
        });
    }

    /// Makes passes while OVN is out of reach, with the rows that it last sent.
    pub fn follow_without_ovn(&mut self, local: &Cloud) {
        let mut ovn = self.rows.clone().unwrap();
        let (Ovn::Southbound(View { stale, .. }) | Ovn::Northbound(View { stale, .. })) = &mut ovn;
        *stale = Some("out of reach".into());
        self.settle(|_| Snapshot::new(local.ovs().view(), ovn.clone()));
    }

    fn settle(&mut self, mut read: impl FnMut(&mut Self) -> Snapshot) {
        for _ in 0..12 {
            let snapshot = read(self);
            let Node { settings, host } = &self.node;
            self.desired = bgp::desire_after(&self.history, &snapshot, settings, host);
            self.history.record(&snapshot, &self.desired);
            let plan = bgp::plan(&snapshot, settings, &self.desired, host);
            let wanted = self.desired.conditions.clone().unwrap_or_else(|| self.conditions.clone());
            if std::mem::replace(&mut self.conditions, wanted) == self.conditions && plan.actions.is_empty() {
                return;
            }
            plan.actions.iter().for_each(|action| self.node.make(&action.change));
            self.plans.extend((!plan.actions.is_empty()).then_some(plan));
        }
        panic!("the passes do not settle");
    }

    /// Takes the plans, and returns the reason that they give for withdrawing a prefix.
    #[track_caller]
    pub fn why_withdrawn(&mut self, prefix: IpNet) -> String {
        let reason = self.plans.iter().find_map(|plan| {
            let removals = plan.actions.iter().filter(|action| action.change.is_removal());
            let mut withdrawals =
                removals.filter(|it| self.node.announces(it.change.object()) == Some(prefix));
            Some(plan.reason(&withdrawals.next()?.subject).to_owned())
        });
        self.plans.clear();
        reason.unwrap_or_else(|| panic!("{prefix} was not withdrawn"))
    }
}
