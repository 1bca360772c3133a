//! Plans the removal of all that is ours from a node, from the node alone: no row of OVN is read.
//!
//! A method's own rules remove what no address needs. `owner` adds what a running daemon only ever sets, `order` says
//! when that goes, and `holds` keeps what must wait for a part of the node that cannot be read. `misfits`
//! notices a configuration that is not the one which the node was served with.

mod devices;
mod holds;
mod misfits;
mod order;
mod owner;
mod statements;

use std::collections::BTreeSet;
use std::fmt::Display;

use self::holds::Holds;
use self::owner::Owners;
use super::context::HostContext;
use super::method::{Edges, Method};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::plan::{self, Action, Context, Owner, Plan, Subject, Wanted};
use crate::state::{DaemonRoute, HostObject, Instance, Key, Observed, Statement, StatementKey, TableName};

/// What is left to do before nothing of ours is on the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Cleanup {
    pub plan: Plan<HostObject>,
    /// The plan's actions will not be enough, because something is held, a part of the node cannot be read, or the
    /// configuration does not fit the node.
    pub is_partial: bool,
}

impl Cleanup {
    pub fn is_done(&self) -> bool {
        !self.is_partial && self.plan.actions.is_empty()
    }
}

/// What only a cleanup needs to know of the node's routing tables.
#[derive(Clone, Debug, Default)]
pub struct TableFacts {
    /// The lines of `rt_tables` that are written where and as we write ours.
    pub own_lines: Vec<TableName>,
    /// The tables that zebra has filed under its default VRF.
    pub in_default_vrf: BTreeSet<u32>,
    /// The routes of routing daemons, which are not among the observed objects. One may stand for many like it.
    pub daemon_routes: Vec<DaemonRoute>,
}

pub(crate) fn cleanup(method: &dyn Method, node: &Node, tables: &TableFacts) -> Cleanup {
    let mut desired = Desired::default();
    method.survey_remains(node, &mut desired.devices);
    // A static route is the operator's, and keeps the device that it goes through. A bridge stays in any case.
    let mut host = node.host.clone();
    let statics = tables.daemon_routes.iter().filter(|route| route.protocol == DaemonRoute::STATIC);
    let hops = statics.map(|route| route.hop);
    host.dependents.extend(hops.filter(|hop| !desired.devices.bridges.contains(&hop.device)));
    let node = &Node { host: &host, ..*node };
    // The rules say whose an object is. Whether it can go yet is for the holds to say.
    let mut readable = Observed { unreadable: Vec::new(), ..node.host.clone() };
    if readable.statement(StatementKey::Router(None)).is_none() {
        let instance = Instance { asn: node.settings.asn, vrf: None };
        readable.objects.insert(Statement::Router { instance }.into());
    }
    let rules = method.rules(&Node { host: &readable, ..*node }, &desired);
    let owners = Owners::decide(node, &desired.devices, &*rules, method.clears_underlay(), tables);
    let refusal = owners.stranded_announcement();
    let context = CleanupContext {
        usual: HostContext::new(node, &desired, method, &*rules),
        owners,
        is_refused: refusal.is_some(),
        holds: Holds::new(node, &*rules, &tables.in_default_vrf),
    };
    let mut wanted = Wanted::default();
    for address in context.owners.stand_ins.iter().filter(|_| !context.is_refused) {
        wanted.add(*address, &Subject::Node, &[]);
    }
    let mut plan = plan::diff(&wanted, &node.host.objects, &context);
    plan.notices = context.holds.unread_parts();
    plan.notices.extend(refusal);
    plan.notices.extend(context.owners.other_as().filter(|_| method.clears_underlay()));
    plan.notices.extend(misfits::bridges_of_another_mode(node));
    let is_partial = !(plan.notices.is_empty() && plan.held.is_empty() && plan.waiting.is_empty());
    Cleanup { plan, is_partial }
}

struct CleanupContext<'a> {
    usual: HostContext<'a>,
    owners: Owners<'a>,
    holds: Holds<'a>,
    /// Everything is held, because the configuration does not fit the node.
    is_refused: bool,
}

impl Context<HostObject> for CleanupContext<'_> {
    fn owner(&self, observed: &HostObject) -> Owner {
        self.owners.of(observed)
    }

    fn unreadable(&self, key: &Key) -> Option<String> {
        self.holds.cannot_read(key.backend())
    }

    fn doubt(&self) -> Option<&dyn Display> {
        None
    }

    fn hold(&self, observed: &HostObject, _: &Subject) -> Option<String> {
        if self.is_refused {
            return Some("the configuration does not fit this node".to_owned());
        }
        self.holds.on(observed)
    }

    fn subject(&self, observed: &HostObject) -> Subject {
        self.usual.subject(observed)
    }

    fn reason(&self, _: &Subject) -> String {
        "to be cleaned up".to_owned()
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        order::order(actions, self.usual.rules, self.usual.node.settings, &self.usual.desired.devices)
    }
}
