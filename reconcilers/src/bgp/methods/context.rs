//! Answers the differ's questions about a node.

use std::fmt::Display;

use ipnet::IpNet;

use super::ownership::{Evpn, Ownership};
use super::underlay::{ManagedDevices, bridge_subject};
use super::{evpn, local_ovn, stretched, teardown};
use crate::bgp::desired::Desired;
use crate::bgp::select::protected::Harmful;
use crate::net::IfName;
use crate::plan::{Action, Change, Context, Owner, Subject};
use crate::settings::Mode;
use crate::snapshot::Snapshot;
use crate::state::{Backend, HostObject, Key, LocalTable, Observed, Route, Statement, Sysctl, SysctlKey};

pub(crate) struct HostContext<'a> {
    desired: &'a Desired,
    observed: &'a Observed,
    ownership: Ownership<'a>,
    harmful: Harmful<'a>,
}

impl<'a> HostContext<'a> {
    pub fn new(snapshot: &'a Snapshot, desired: &'a Desired, observed: &'a Observed) -> Self {
        Self {
            desired,
            observed,
            ownership: Ownership::new(snapshot, desired, observed),
            harmful: Harmful::new(desired, observed),
        }
    }

    /// The prefix that this object makes FRR announce.
    pub fn announces(&self, object: &HostObject) -> Option<IpNet> {
        match object {
            _ if object.device() != Some(self.desired.territory.nic) => {
                self.ownership.evpn.as_ref()?.announces(object)
            }
            HostObject::Address(address) => Some(address.address).filter(|it| *it != stretched::LINK_LOCAL),
            HostObject::Route(route) => Some(route.to),
            _ => None,
        }
    }

    fn is_new_vrf(&self, name: IfName) -> bool {
        evpn::Device::Vrf.vni_in(name).is_some() && self.observed.link(name).is_none()
    }

    /// The heading for an object of an overlay mode.
    fn overlay_subject(&self, observed: &HostObject) -> Option<Subject> {
        if let HostObject::LocalRow(row) = observed {
            return Some(local_ovn::subject_of(row));
        }
        let claims = self.ownership.evpn.as_ref().filter(|claims| claims.of(observed).is_some())?;
        let vni = claims.vni_of(observed);
        let (device, prefix) = match observed {
            HostObject::Route(route) => (None, route.device.map(|_| route.to)),
            HostObject::Neighbour(neighbour) => (None, Some(neighbour.ip.into())),
            HostObject::Link(link) => (Some(link.name), None),
            HostObject::OvsPort(port) => (Some(port.name), None),
            HostObject::Statement(
                Statement::RouterAdvertisement { device, .. } | Statement::Interface { device },
            ) => (Some(*device), None),
            other => (other.device(), claims.announces(other)),
        };
        let network = device.and_then(evpn::Veth::named).map(evpn::network_subject);
        prefix.map(|prefix| self.desired.subject_of(prefix, vni)).or(network).or(vni.map(evpn::vni_subject))
    }

    /// Orders the objects of the VNIs and those of the underlay each by their own rules. They meet in the flows,
    /// and where an address moves from one to the other.
    fn order_with_vnis(&self, claims: &Evpn, actions: &[Action<HostObject>]) -> Vec<(usize, usize)> {
        let (mut own, mut rest) = (Vec::new(), Vec::new());
        let (mut withdrawals, mut changed_flows) = (teardown::ByPrefix::default(), Vec::new());
        for (at, Action { change, subject, .. }) in actions.iter().enumerate() {
            let (Change::Add(old) | Change::Update { from: old, .. } | Change::Remove(old)) = change;
            let is_flow = matches!(old, HostObject::Flow(_));
            let on_pair = old.device().and_then(evpn::Veth::named).is_some();
            let is_own = on_pair || claims.of(old).is_some();
            let is_routers_proxy =
                self.desired.mode == Mode::RouterVrfs && matches!(old, HostObject::NdpProxy(_));
            own.extend((is_own || is_flow || is_routers_proxy).then_some(at));
            // A VNI's new flow may be waiting for a port that must first leave another bridge.
            let is_vnis_flow =
                is_flow && !change.is_removal() && !matches!(subject, Subject::Named("bridge", _));
            rest.extend((!is_own && !is_vnis_flow).then_some(at));
            changed_flows.extend((is_flow && matches!(change, Change::Update { .. })).then_some(at));
            if let Some(prefix) = self.announces(old).filter(|_| change.is_removal()) {
                withdrawals.insert(prefix, at);
            }
        }
        let mut edges = evpn::order(actions, &own, |object| claims.vni_of(object));
        let underlay: Vec<_> = rest.iter().map(|&at| actions[at].clone()).collect();
        edges.extend(
            teardown::order(&underlay, |object| self.announces(object))
                .into_iter()
                .map(|(a, b)| (rest[a], rest[b])),
        );
        for (at, Action { change, .. }) in actions.iter().enumerate() {
            match self.announces(change.object()) {
                Some(_) if change.is_removal() => edges.extend(changed_flows.iter().map(|&flow| (at, flow))),
                Some(prefix) => edges.extend(withdrawals.exactly(prefix).map(|first| (first, at))),
                None => {}
            }
        }
        edges
    }
}

impl Context<HostObject> for HostContext<'_> {
    fn owner(&self, observed: &HostObject) -> Owner {
        self.ownership.of(observed)
    }

    fn unreadable(&self, key: &Key) -> Option<String> {
        let backend = key.backend();
        // Flows take their MAC from the kernel.
        let source = match key {
            _ if matches!(backend, Backend::Flows(_)) => Backend::Kernel,
            // A `no vrf` that got no answer may yet be carried out, and would hit the new device.
            Key::Link(name) if self.is_new_vrf(*name) => Backend::Zebra,
            _ => backend,
        };
        let failure =
            [backend, source].into_iter().find_map(|part| Some((part, self.observed.why_unreadable(part)?)));
        let failure = failure.map(|(part, why)| format!("cannot read {part}: {why}"));
        failure.or_else(|| {
            self.desired
                .frr_obstacle
                .filter(|_| matches!(backend, Backend::Frr | Backend::Zebra))
                .map(str::to_owned)
        })
    }

    fn doubt(&self) -> Option<&dyn Display> {
        let kernel = || self.observed.why_unreadable(Backend::Kernel).map(|fault| fault as _);
        self.desired.doubt.as_ref().map(|doubt| doubt as _).or_else(kernel)
    }

    fn hold(&self, subject: &Subject) -> Option<&str> {
        self.desired.hold(subject)
    }

    fn is_repair(&self, observed: &HostObject, desired: &HostObject) -> bool {
        match (observed, desired) {
            (HostObject::Link(old), HostObject::Link(new)) if new.is_marked() => {
                new.device.admits(&old.device)
                    && (old.master.is_none()
                        || new.master.is_none() && !new.stands_alone()
                        || old.master == new.master)
            }
            // With `dynamic` the value depends on the flat network's annotation, which may not be known.
            (_, HostObject::Sysctl(Sysctl { key: SysctlKey::ProxyArp(device), value: 1 })) => {
                self.desired.mode != Mode::Dynamic || !self.desired.territory.bridges.contains(device)
            }
            (_, HostObject::LocalRow(row)) => row.table != LocalTable::MacBinding,
            _ => !matches!(desired, HostObject::Route(_) | HostObject::Neighbour(_) | HostObject::OvsPort(_)),
        }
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
        let ManagedDevices { nic, vrf_table: table, .. } = self.desired.territory;
        let inside =
            self.desired.addresses.range(to..).map(|(prefix, _)| *prefix).take_while(|p| to.contains(p));
        let announcements = inside.flat_map(|to| {
            [Key::Address(nic, to), Key::Route { table, to, metric: Route::usual_metric(to) }]
        });
        announcements.filter(|key| !self.observed.objects.get(key).is_empty()).collect()
    }

    fn is_harmful(&self, observed: &HostObject) -> bool {
        self.harmful.includes(observed)
    }

    fn withdraws_in_doubt(&self) -> bool {
        self.desired.expired
    }

    fn parent(&self, object: &HostObject) -> Option<Key> {
        object.device().map(Key::Link)
    }

    fn subject(&self, observed: &HostObject) -> Subject {
        if let Some(subject) = self.overlay_subject(observed) {
            return subject;
        }
        let territory = &self.desired.territory;
        let of_table =
            |table| territory.tables.ours.get(table).map_or(Subject::Node, |b| territory.subject_of(*b));
        match observed {
            HostObject::Address(address) if address.device == territory.nic => {
                Subject::Prefix(address.address)
            }
            HostObject::Route(route) if route.to.prefix_len() == 0 => of_table(&route.table),
            HostObject::Route(route) => Subject::Prefix(route.to),
            HostObject::Rule(rule) if rule.whole_table => of_table(&rule.table),
            HostObject::Rule(rule) => Subject::Prefix(rule.to.trunc()),
            HostObject::Neighbour(neighbour) => Subject::Prefix(neighbour.ip.into()),
            // Held along with a bridge that waits, it would outlast the route that shows it to be ours.
            HostObject::NdpProxy(proxy) => Subject::Prefix(proxy.ip.into()),
            HostObject::Link(link) => territory.subject_of(link.name),
            HostObject::Flow(flow) => bridge_subject(flow.key.bridge),
            other => other.device().map_or(Subject::Node, |device| territory.subject_of(device)),
        }
    }

    fn reason(&self, subject: &Subject) -> String {
        self.harmful.reason(subject).unwrap_or_else(|| self.desired.reason(subject))
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Vec<(usize, usize)> {
        if let Some(claims) = &self.ownership.evpn {
            return self.order_with_vnis(claims, actions);
        }
        let mut edges = teardown::order(actions, |object| self.announces(object));
        match self.desired.mode {
            Mode::LocalOvn => edges.extend(local_ovn::order(actions, |object| self.announces(object))),
            Mode::StretchedL2 => edges.extend(stretched::order(actions)),
            _ => {}
        }
        edges
    }
}
