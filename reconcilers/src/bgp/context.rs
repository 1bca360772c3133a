//! Answers the differ's questions about a node.

use ipnet::IpNet;

use super::desired::Desired;
use super::ownership::Ownership;
use super::teardown;
use super::underlay::Territory;
use crate::plan::{Action, Context, Owner, Subject};
use crate::snapshot::Snapshot;
use crate::state::{Backend, HostObject, Key, Observed, Route};

pub(super) struct HostContext<'a> {
    desired: &'a Desired,
    observed: &'a Observed,
    ownership: Ownership<'a>,
}

impl<'a> HostContext<'a> {
    pub fn new(snapshot: &'a Snapshot, desired: &'a Desired, observed: &'a Observed) -> Self {
        Self { desired, observed, ownership: Ownership::new(snapshot, desired, observed) }
    }

    /// The prefix that this object makes FRR announce.
    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        match object {
            _ if object.device() != Some(self.desired.territory.nic) => None,
            HostObject::Address(address) => Some(address.address),
            HostObject::Route(route) => Some(route.to),
            _ => None,
        }
    }
}

impl Context<HostObject> for HostContext<'_> {
    fn owner(&self, observed: &HostObject) -> Owner {
        self.ownership.of(observed)
    }

    fn unreadable(&self, key: &Key) -> Option<String> {
        let backend = key.backend();
        // Flows take their MAC from the kernel.
        let source = if matches!(backend, Backend::Flows(_)) { Backend::Kernel } else { backend };
        let failure =
            [backend, source].into_iter().find_map(|part| Some((part, self.observed.why_unreadable(part)?)));
        let failure = failure.map(|(part, why)| format!("cannot read {part}: {why}"));
        failure.or_else(|| self.desired.frr_obstacle.filter(|_| backend == Backend::Frr).map(str::to_owned))
    }

    fn doubt(&self) -> Option<&str> {
        self.desired.doubt.as_deref().or(self.observed.why_unreadable(Backend::Kernel))
    }

    fn is_repair(&self, _observed: &HostObject, desired: &HostObject) -> bool {
        !matches!(desired, HostObject::Route(_) | HostObject::Neighbour(_))
    }

    fn is_withdrawal(&self, observed: &HostObject) -> bool {
        self.announces(observed).is_some()
    }

    /// An address that stays announced while its wiring moves uses the old rule and route until then.
    fn relying_on(&self, observed: &HostObject) -> Vec<Key> {
        let to = match observed {
            HostObject::Rule(rule) => rule.to.trunc(),
            HostObject::Route(route) if route.to.prefix_len() > 0 && !self.is_withdrawal(observed) => {
                route.to
            }
            _ => return Vec::new(),
        };
        let Territory { nic, vrf_table: table, .. } = self.desired.territory;
        let inside =
            self.desired.addresses.range(to..).map(|(prefix, _)| *prefix).take_while(|p| to.contains(p));
        let announcements = inside.flat_map(|to| {
            [Key::Address(nic, to), Key::Route { table, to, metric: Route::usual_metric(to) }]
        });
        announcements.filter(|key| !self.observed.objects.get(key).is_empty()).collect()
    }

    fn withdraws_in_doubt(&self) -> bool {
        self.desired.expired
    }

    fn lives_on(&self, object: &HostObject) -> Option<Key> {
        object.device().map(Key::Link)
    }

    fn subject(&self, observed: &HostObject) -> Subject {
        let territory = &self.desired.territory;
        let of_table =
            |table| territory.tables.ours.get(table).map_or(Subject::Node, |b| territory.subject_of(*b));
        match observed {
            HostObject::Address(address) if address.device == territory.nic => {
                Subject::Prefix(address.address)
            }
            HostObject::Route(route) if route.to.prefix_len() == 0 => of_table(&route.table),
            HostObject::Route(route) => Subject::Prefix(route.to),
            HostObject::Rule(rule) => Subject::Prefix(rule.to.trunc()),
            HostObject::Neighbour(neighbour) => Subject::Prefix(neighbour.ip.into()),
            HostObject::Link(link) => territory.subject_of(link.name),
            HostObject::Flow(flow) => territory.subject_of(flow.key.bridge),
            other => other.device().map_or(Subject::Node, |device| territory.subject_of(device)),
        }
    }

    fn reason(&self, subject: &Subject) -> String {
        self.desired.reason(subject)
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Vec<(usize, usize)> {
        teardown::order(actions, |object| self.announces(object))
    }
}
