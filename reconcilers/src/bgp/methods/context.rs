//! Answers the differ's questions about a node.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use ipnet::IpNet;

use super::class_owner::ClassUse;
use super::method::{Edges, Method, Rules};
use crate::bgp::classes::is_nic;
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::node::Node;
use crate::bgp::select::Verdict;
use crate::plan::{Action, Context, Owner, Subject};
use crate::state::{Backend, HostObject, Key};

pub(crate) struct HostContext<'a> {
    pub(super) desired: &'a Desired,
    pub(super) node: Node<'a>,
    method: &'a dyn Method,
    pub(super) rules: &'a dyn Rules,
    /// The tenant subnets that are wired on the host and must not be.
    pub(super) harmful_subnets: OnceCell<BTreeSet<IpNet>>,
    pub(super) class_use: OnceCell<ClassUse>,
}

impl<'a> HostContext<'a> {
    pub fn new(node: &Node<'a>, desired: &'a Desired, method: &'a dyn Method, rules: &'a dyn Rules) -> Self {
        Self {
            desired,
            node: *node,
            method,
            rules,
            harmful_subnets: OnceCell::new(),
            class_use: OnceCell::new(),
        }
    }
}

impl Context<HostObject> for HostContext<'_> {
    fn owner(&self, observed: &HostObject) -> Owner {
        self.owner_by_class(observed).unwrap_or_else(|| self.rules.owner(observed))
    }

    fn unreadable(&self, key: &Key) -> Option<String> {
        let backend = key.backend();
        let source = match backend {
            // Flows take their MAC from the kernel.
            Backend::Flows(_) => Backend::Kernel,
            _ => self.rules.required_backend(key).unwrap_or(backend),
        };
        for part in [backend, source] {
            if let Some(why) = self.node.host.why_unreadable(part) {
                return Some(format!("cannot read {part}: {why}"));
            }
        }
        let is_frr = matches!(backend, Backend::Frr | Backend::Zebra);
        self.desired.frr_obstacle.filter(|_| is_frr).map(str::to_owned).or_else(|| self.why_switch_waits(key))
    }

    fn doubt(&self) -> Option<&dyn Display> {
        let kernel = || self.node.host.why_unreadable(Backend::Kernel).map(|fault| fault as _);
        self.desired.doubt.as_ref().map(|doubt| doubt as _).or_else(kernel)
    }

    fn hold(&self, observed: &HostObject, subject: &Subject) -> Option<String> {
        // The address stays announced, so a change of form rests on no database.
        if self.replacement(observed).is_some() {
            return None;
        }
        let doubt = || self.doubt().map(ToString::to_string);
        let Some(key) = self.method.announces(observed, self.node.settings) else {
            return doubt()
                .or_else(|| self.desired.hold(observed, subject, self.node.host).map(str::to_owned));
        };
        match self.desired.departure(key).map(|departure| &departure.verdict) {
            _ if self.node.snapshot.expired => None,
            Some(Verdict::Withdraw(cause)) if cause.needs_no_database() => None,
            Some(Verdict::Hold(cause)) => doubt().or_else(|| Some(cause.to_string())),
            _ => doubt(),
        }
    }

    fn is_repair(&self, observed: &HostObject, desired: &HostObject) -> bool {
        self.rules.is_repair(observed, desired)
    }

    fn is_withdrawal(&self, observed: &HostObject) -> bool {
        self.method.announces(observed, self.node.settings).is_some() && self.replacement(observed).is_none()
    }

    /// Lists the announcements that use this rule or route. An address that stays announced while its wiring moves
    /// uses the old ones until the new ones are in place.
    fn relying_on(&self, observed: &HostObject) -> Vec<Key> {
        let is_announcement = || self.method.announces(observed, self.node.settings).is_some();
        let to = match observed {
            HostObject::Rule(rule) => rule.to.trunc(),
            HostObject::Route(route) if route.to.prefix_len() > 0 && !is_announcement() => route.to,
            _ => return self.taking_over_from(observed),
        };
        let (nic, devices) = (self.node.settings.nic, &self.desired.devices);
        let inside =
            self.desired.addresses.range(to..).map(|(prefix, _)| *prefix).take_while(|p| to.contains(p));
        // The host may have an announcement in another form than the desired one.
        let announced = inside.flat_map(|to| devices.announcement_keys(self.node.host, nic, to));
        let successor =
            |key: &Key| self.node.host.objects.get(key).iter().find_map(|it| self.replacement(it));
        announced.flat_map(|key| [successor(&key), Some(key)]).flatten().collect()
    }

    fn is_harmful(&self, observed: &HostObject) -> bool {
        self.steers_protected_range(observed)
    }

    fn parent(&self, object: &HostObject) -> Option<Key> {
        object.device().map(Key::Link)
    }

    fn subject(&self, observed: &HostObject) -> Subject {
        if let Some(subject) = self.rules.subject(observed) {
            return subject;
        }
        let devices = &self.desired.devices;
        let of_table =
            |table| devices.tables.ours.get(table).map_or(Subject::Node, |b| devices.subject_of(*b));
        match observed {
            HostObject::Address(address) if is_nic(address.device, self.node.settings.nic) => {
                Subject::Prefix(address.address)
            }
            HostObject::Route(route) if route.to.prefix_len() == 0 => of_table(&route.table),
            HostObject::Route(route) => Subject::Prefix(route.to),
            HostObject::Rule(rule) if rule.whole_table => of_table(&rule.table),
            HostObject::Rule(rule) => Subject::Prefix(rule.to.trunc()),
            HostObject::Neighbour(neighbour) => Subject::Prefix(neighbour.ip.into()),
            // Held along with a bridge that waits, it would outlast the route that shows it to be ours.
            HostObject::NdpProxy(proxy) => Subject::Prefix(proxy.ip.into()),
            HostObject::Link(link) => devices.subject_of(link.name),
            HostObject::Flow(flow) => bridge_subject(flow.key.bridge),
            other => other.device().map_or(Subject::Node, |device| devices.subject_of(device)),
        }
    }

    fn reason(&self, subject: &Subject) -> String {
        self.why_harmful(subject).unwrap_or_else(|| self.desired.reason(subject))
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        let mut edges = self.rules.order(actions);
        self.order_switch(actions, &mut edges);
        edges
    }
}
