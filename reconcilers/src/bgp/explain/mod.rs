//! Says why an address is, or is not, announced by a chassis.
//!
//! The desired state knows only the addresses that concern its chassis. For any other, `search` finds what holds
//! it, and the readers go through the rest of the cloud to find the port that it goes with.

mod causes;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use serde::Serialize;

use self::causes::HolderLeads;
use self::search::holders;
use crate::bgp::desired::Desired;
use crate::bgp::methods;
use crate::bgp::profile::ReaderKind;
use crate::bgp::report::Report;
use crate::bgp::select::{Exclusion, Outcome, Reason, Role, survey};
use crate::net::is_host;
use crate::plan::{Change, Object, Plan, Subject};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{HostObject, Key, Observed};
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub prefix: IpNet,
    /// The chassis that was asked about, unless it is this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chassis: Option<Arc<str>>,
    /// The prefix through which the chassis should announce the address: itself, or its subnet.
    pub announced_as: Option<IpNet>,
    /// It should be announced, and all that it needs is there, as far as the host is known. On a live host, an
    /// address that lingers counts too.
    pub announced: bool,
    /// The prefix through which the host still announces an address that it should have withdrawn.
    pub lingers_as: Option<IpNet>,
    /// Each line says what has the address, and where that is.
    pub holders: Vec<String>,
    /// The rule that lets it in, or all that keeps it out.
    pub reasons: Vec<String>,
    pub needs: Vec<Need>,
    /// What FRR does with the address. A caller that can ask FRR fills it in.
    pub advertisement: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Need {
    pub object: String,
    /// Says whether the host has the object, unless the host is not known.
    pub present: Option<bool>,
    pub problem: Option<String>,
}

/// The inputs of an explanation. `snapshot` should hold every row, not only those that the daemon asks for.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub desired: &'a Desired,
    pub host: &'a Observed,
    /// There is no plan if `host` is only assumed.
    pub plan: Option<&'a Plan<HostObject>>,
    /// `host` was read just now, so an address that lingers there still draws packets.
    pub is_live: bool,
}

/// Explains an address or prefix, or each address of the port or load balancer with this id. The list is
/// empty if `what` is none of these.
pub fn explain(what: &str, evidence: Evidence) -> Vec<Explanation> {
    let address = what.parse::<IpAddr>().map(IpNet::from).or(what.parse::<IpNet>().map(|net| net.trunc()));
    let ovn = &evidence.snapshot.ovn;
    let prefixes: BTreeSet<_> = match address {
        Ok(prefix) => [prefix].into(),
        Err(_) => {
            // A router interface's id stands for its address, and not for its whole subnet.
            let own = holders(ovn, &|holder| *holder.id == *what && is_host(holder.prefix));
            own.iter().map(|holder| holder.prefix).collect()
        }
    };
    let holders = holders(ovn, &|holder| prefixes.contains(&holder.prefix));
    let leads =
        survey(ovn, &evidence.desired.chassis, &evidence.settings.tenants, |it| prefixes.contains(&it));
    let explain = |&prefix: &IpNet| {
        let own = holders.iter().filter(|holder| holder.prefix == prefix);
        let mut found: Vec<_> = own.map(|holder| HolderLeads::new(holder, &leads)).collect();
        found.sort_by_cached_key(HolderLeads::description);
        evidence.explain(prefix, &found)
    };
    prefixes.iter().map(explain).collect()
}

impl Evidence<'_> {
    fn explain(&self, prefix: IpNet, holders: &[HolderLeads]) -> Explanation {
        let addresses = &self.desired.addresses;
        let own = addresses.get_key_value(&prefix);
        let subnet = addresses.iter().rev().find(|(other, _)| **other != prefix && other.contains(&prefix));
        let announced = own.into_iter().chain(subnet).find(|(_, reason)| reason.status == Outcome::Announced);

        let mut reasons = match (announced, own) {
            (Some((via, reason)), _) if *via != prefix => vec![format!("it is inside {via}: {reason}")],
            (Some((_, reason)), _) => vec![format!("{}: {reason}", why_admitted(reason.origin.role))],
            (None, Some((_, reason))) if holders.is_empty() || !may_be_served_elsewhere(reason) => {
                vec![reason.to_string()]
            }
            (None, _) => self.obstacles(holders, subnet),
        };
        let elsewhere = self.desired.overlapping.iter().filter(|((other, _), _)| *other == prefix);
        reasons.extend(elsewhere.map(|(_, reason)| format!("and in another VRF: {reason}")));
        let lingering = self.lingering(prefix).filter(|_| announced.is_none());
        reasons.extend(lingering.map(|(_, why)| format!("it is not withdrawn yet: {why}")));
        let is_wired =
            |reason: &Reason| reason.provider.is_some() || !matches!(reason.status, Outcome::LeftOut(_));
        let wired = announced.or(own).filter(|(_, reason)| is_wired(reason)).map(|(prefix, _)| *prefix);
        let needs = wired.map_or_else(Vec::new, |prefix| self.needs(prefix));
        let announced_as = announced.map(|(prefix, _)| *prefix);
        let report = self.plan.map(|plan| Report::new(self.desired, plan));
        let is_in_place = |prefix| report.is_none_or(|report| report.is_announced(&Subject::Prefix(prefix)));
        Explanation {
            prefix,
            chassis: self.desired.is_elsewhere.then(|| self.desired.chassis.name.clone()),
            announced_as,
            announced: announced_as.is_some_and(is_in_place) || self.is_live && lingering.is_some(),
            lingers_as: lingering.map(|(through, _)| through),
            holders: holders.iter().map(HolderLeads::description).collect(),
            reasons,
            needs,
            advertisement: None,
        }
    }

    /// Finds an announcement of this prefix, or of one around it, that should go, and says why it is still there.
    fn lingering(&self, prefix: IpNet) -> Option<(IpNet, &dyn fmt::Display)> {
        let plan = self.plan?;
        let removals = plan.actions.iter().filter(|action| action.change.is_removal());
        let removals = removals
            .map(|action| (action.change.object(), &"the plan to do so has not been carried out" as _));
        let mut surplus =
            removals.chain(plan.held.iter().map(|held| (&held.object, &held.why as &dyn fmt::Display)));
        methods::with_method(self.snapshot, self.settings, self.host, |method, node| {
            let rules = method.rules(node, self.desired);
            surplus.find_map(|(object, why)| {
                Some((rules.announces(object).filter(|it| it.contains(&prefix))?, why))
            })
        })
    }

    /// Lists all that keeps out an address that the desired state lacks. `subnet` is the one around it, if it has one.
    fn obstacles(&self, holders: &[HolderLeads], subnet: Option<(&IpNet, &Reason)>) -> Vec<String> {
        let mut obstacles = Vec::new();
        let reader = methods::choose(self.settings).profile(self.settings).reader;
        if holders.is_empty() {
            obstacles.push(UNKNOWN.to_owned());
        } else if matches!(reader, ReaderKind::Southbound | ReaderKind::Northbound) {
            obstacles =
                holders.iter().flat_map(|holder| holder.obstacles(&self.desired.chassis)).unique().collect();
        }
        if let Some((subnet, reason)) = subnet {
            let cause = match &reason.status {
                Outcome::LeftOut(Exclusion::AnnouncedByHost) | Outcome::Announced => None,
                // This one is about every subnet, and a holder has said it.
                Outcome::LeftOut(Exclusion::TenantNetworksOff) if !holders.is_empty() => None,
                Outcome::LeftOut(exclusion) => Some(exclusion.to_string()),
                Outcome::Waiting(wait) => Some(wait.to_string()),
            };
            obstacles.retain(|obstacle| Some(obstacle) != cause.as_ref());
            obstacles.extend(cause.map(|cause| format!("its subnet {subnet} is not exposed: {cause}")));
        }
        if obstacles.is_empty() {
            obstacles
                .push("the configured driver and exposing_method have no rule that announces it".to_owned());
            obstacles.extend(self.desired.notices.iter().map(|notice| format!("possibly: {notice}")));
        }
        obstacles
    }

    /// Lists the objects of a prefix, those that they need in turn, and FRR's statements.
    fn needs(&self, prefix: IpNet) -> Vec<Need> {
        let wanted = &self.desired.objects;
        let announcer = self.desired.addresses.get(&prefix).map_or(Subject::Node, Reason::announcer);
        let is_root = |key: &Key, subject: &Subject| {
            *subject == Subject::Prefix(prefix) || matches!(key, Key::Statement(_)) && *subject == announcer
        };
        let mut queue: Vec<_> =
            wanted.iter().filter(|(key, want)| is_root(key, &want.subject)).map(|(key, _)| key).collect();
        let mut found = BTreeMap::new();
        while let Some(key) = queue.pop() {
            if let Some(want) = wanted.get(key).filter(|want| found.insert(key, &want.object).is_none()) {
                queue.extend(&want.needs);
            }
        }

        let mut problems = BTreeMap::new();
        for waiting in self.plan.iter().flat_map(|plan| &plan.waiting) {
            problems.insert(waiting.object.key(), format!("waiting: {}", waiting.why));
        }
        for action in self.plan.iter().flat_map(|plan| &plan.actions) {
            match &action.change {
                Change::Add(object) => problems.insert(object.key(), "missing".to_owned()),
                Change::Update { from, to } => problems.insert(to.key(), format!("found {from}")),
                Change::Remove(_) => continue,
            };
        }
        let need = |(key, object): (&Key, &HostObject)| {
            let problem = problems.remove(key);
            Need { object: object.to_string(), present: self.plan.map(|_| problem.is_none()), problem }
        };
        found.into_iter().map(need).collect()
    }
}

/// Says what has brought an announced address of this role to the chassis.
fn why_admitted(role: Role) -> &'static str {
    match role {
        Role::Vm | Role::VirtualPort | Role::DistributedFloatingIp => {
            "its port is up here, and its provider network is mapped"
        }
        Role::TenantSubnet | Role::TenantHost | Role::TenantVip => {
            "the tenant options admit its subnet, and its router's gateway serves this node"
        }
        _ => "its router's gateway serves this node",
    }
}

/// Tells whether an address that one gateway cannot take in may yet come in at another: at that of the router
/// around an inner one, or at another of the same router's. Only the search of the whole database shows that.
fn may_be_served_elsewhere(reason: &Reason) -> bool {
    matches!(reason.status, Outcome::LeftOut(Exclusion::GatewayNotOnProvider | Exclusion::VipOffGateway))
        && reason.origin.role != Role::TenantSubnet
}

const UNKNOWN: &str = "it is unknown to OVN: no port, router, NAT row or load balancer has it \
    (a floating IP is not in OVN until it is associated, \
    and nothing of a disabled router is in the Southbound database)";

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let chassis = self.chassis.as_ref().map(|name| format!("chassis {}", printable(name)));
        let node = chassis.as_deref().unwrap_or("this node");
        let verdict = match (self.announced, self.announced_as) {
            _ if self.lingers_as.is_some() => format!("is still announced by {node}, but should not be"),
            (true, _) => format!("is announced by {node}"),
            (false, Some(_)) => {
                format!("should be announced by {node}, but something that it needs is not there")
            }
            (false, None) => format!("is not announced by {node}"),
        };
        let what: &dyn fmt::Display = if is_host(self.prefix) { &self.prefix.addr() } else { &self.prefix };
        writeln!(f, "{what} {verdict}.")?;
        let need = |need: &Need| match (need.present, &need.problem) {
            (_, Some(problem)) => format!("NO  {}  ({problem})", need.object),
            (Some(_), None) => format!("ok  {}", need.object),
            (None, None) => need.object.clone(),
        };
        let sections = [
            ("What", self.holders.clone()),
            ("Why", self.reasons.clone()),
            ("Needs", self.needs.iter().map(need).collect()),
            ("FRR", self.advertisement.iter().cloned().collect()),
        ];
        for (title, lines) in sections {
            for (at, line) in lines.iter().enumerate() {
                writeln!(f, "  {:<6} {}", if at == 0 { title } else { "" }, printable(line))?;
            }
        }
        Ok(())
    }
}
