//! Plans the removal of all that is ours from a node, from the node alone: no row of OVN is read.
//!
//! A method's own rules remove what no address needs. `owner` adds what a running daemon only ever sets, `order` says
//! when that goes, and `holds` keeps what must wait for a part of the node that cannot be read.

mod devices;
mod holds;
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
use crate::state::{HostObject, Instance, Key, Observed, Statement, StatementKey, TableName};

/// What is left to do before nothing of ours is on the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Cleanup {
    pub plan: Plan<HostObject>,
    /// The plan's actions will not be enough, because something is held or a part of the node cannot be read.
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
}

pub(crate) fn cleanup(method: &dyn Method, node: &Node, tables: &TableFacts) -> Cleanup {
    let mut desired = Desired::default();
    method.survey_remains(node, &mut desired.devices);
    // The rules say whose an object is. Whether it can go yet is for the holds to say.
    let mut readable = Observed { unreadable: Vec::new(), ..node.host.clone() };
    if readable.statement(StatementKey::Router(None)).is_none() {
        let instance = Instance { asn: node.settings.asn, vrf: None };
        readable.objects.insert(Statement::Router { instance }.into());
    }
    let rules = method.rules(&Node { host: &readable, ..*node }, &desired);
    let context = CleanupContext {
        usual: HostContext::new(node, &desired, method, &*rules),
        owners: Owners::decide(node, &desired.devices, &*rules, method.clears_underlay(), &tables.own_lines),
        holds: Holds::new(node, &*rules, &tables.in_default_vrf),
    };
    let mut wanted = Wanted::default();
    for address in &context.owners.stand_ins {
        wanted.add(*address, &Subject::Node, &[]);
    }
    let mut plan = plan::diff(&wanted, &node.host.objects, &context);
    plan.notices = context.holds.unread_parts();
    let is_partial = !(plan.notices.is_empty() && plan.held.is_empty() && plan.waiting.is_empty());
    Cleanup { plan, is_partial }
}

struct CleanupContext<'a> {
    usual: HostContext<'a>,
    owners: Owners<'a>,
    holds: Holds<'a>,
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
