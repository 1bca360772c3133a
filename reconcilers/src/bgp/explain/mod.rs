//! Says why an address is, or is not, announced by a chassis.
//!
//! The desired state knows only the addresses that concern its chassis. For any other, `lookup` finds what holds it,
//! and has the readers go through the rest of the cloud to find the port that it goes with.
//!
//! ```text
//! Evidence ─query─► Query ─look_up, in OVN's rows─► Lookup ─Evidence::answer─► Answer
//! ```

mod answer;
mod causes;
mod lookup;
mod owner;
mod search;

pub use answer::{Answer, Explanation, Held, Need};
pub use lookup::{Lookup, Query, RANGE_LIMIT, Range};
pub use owner::Owner;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::successors;

use ipnet::IpNet;

use self::lookup::{Found, prefix_in};
use crate::bgp::desired::{AddressKey, Departure, Desired, via};
use crate::bgp::methods;
use crate::bgp::profile::{Profile, ReaderKind};
use crate::bgp::report::{AddressState, Report};
use crate::bgp::select::{Exclusion, Origin, Outcome, Reason, Role, Verdict, Wait};
use crate::plan::{Change, Object, Plan, Subject};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{HostObject, Key, Observed};

/// The inputs of an explanation. If `snapshot` has only the rows that a daemon asks for, less is said of the addresses
/// of other chassis.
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

/// Explains an address, what is inside a prefix, or each address of the port or load balancer with this id. The list is
/// empty if `what` is none of these.
pub fn explain(what: &str, evidence: Evidence) -> Vec<Explanation> {
    evidence.answer_alone(what).addresses
}

impl Evidence<'_> {
    /// Answers from the evidence's own rows.
    pub fn answer_alone(&self, what: &str) -> Answer {
        self.answer(self.query(what).look_up(&self.snapshot.ovn, self.settings))
    }

    pub fn query(&self, what: &str) -> Query {
        let (range, in_place) = (prefix_in(what), self.in_place());
        let is_meant = |(prefix, origin): &(IpNet, Option<&Origin>)| match range {
            Some(range) => range.contains(prefix),
            None => origin.is_some_and(|origin| *origin.name == *what),
        };
        let wanted = self.desired.reasons().map(|(prefix, reason)| (*prefix, Some(&reason.origin)));
        let departing = self.desired.departures().map(|((prefix, _), it)| (*prefix, it.origin.as_ref()));
        let own =
            wanted.chain(departing).filter(is_meant).map(|(prefix, _)| (prefix, in_place.contains(&prefix)));
        Query::new(what, &self.desired.chassis, own.collect())
    }

    pub fn answer(&self, Lookup { found, range, is_partial }: Lookup) -> Answer {
        let in_place = self.in_place();
        Answer {
            addresses: found.into_iter().map(|it| self.explain(it, is_partial, &in_place)).collect(),
            range,
        }
    }

    fn profile(&self) -> Profile {
        methods::choose(self.settings).profile(self.settings)
    }

    /// Lists the prefixes that are to be announced and have all that they need, and those that are held.
    fn in_place(&self) -> BTreeSet<IpNet> {
        let Some(plan) = self.plan else { return self.desired.announced().collect() };
        let announced = Report::new(self.desired, plan).addresses().filter_map(|entry| match entry {
            (Subject::Prefix(prefix), AddressState::Announced) => Some(prefix),
            _ => None,
        });
        announced.chain(self.desired.held().map(|((prefix, _), _)| *prefix)).collect()
    }

    /// Lists the departures of a prefix, and then those of the subnets around it.
    fn departures_around(&self, prefix: IpNet) -> impl Iterator<Item = (&AddressKey, &Departure)> {
        let of = |net| self.desired.departures_within(net).take_while(move |((other, _), _)| *other == net);
        successors(Some(prefix), IpNet::supernet).flat_map(of)
    }

    fn explain(&self, found: Found, is_partial: bool, in_place: &BTreeSet<IpNet>) -> Explanation {
        let (prefix, addresses, vrf) = (found.prefix, &self.desired.addresses, self.settings.vrf);
        let own = addresses.get_key_value(&prefix);
        let subnet =
            successors(prefix.supernet(), IpNet::supernet).find_map(|net| addresses.get_key_value(&net));
        let announced = own.into_iter().chain(subnet).find(|(_, reason)| reason.status == Outcome::Announced);
        let departure = self.departures_around(prefix).next().filter(|_| announced.is_none());
        let hold = departure.and_then(|(key, it)| Some((key, self.held(it)?)));
        let is_final = |reason| is_partial || found.holders.is_empty() || !may_be_served_elsewhere(reason);

        let mut reasons = match (announced, &hold, own) {
            (Some((via, reason)), ..) if *via != prefix => vec![format!("it is inside {via}: {reason}")],
            (Some((_, reason)), ..) => vec![format!("{}: {reason}", why_admitted(reason.origin.role))],
            (None, Some(((via, _), Held { why, seconds, limit })), _) => {
                let what = if *via == prefix { "it".to_owned() } else { format!("its subnet {via}") };
                vec![format!(
                    "{what} has been held for {seconds} s, of at most {limit} s (max_hold_age): {why}"
                )]
            }
            (None, None, Some((_, reason))) if is_final(reason) => vec![reason.to_string()],
            (None, None, _) => self.obstacles(&found, is_partial, subnet),
        };
        let elsewhere = self.desired.overlapping.iter().filter(|((other, _), _)| *other == prefix);
        reasons.extend(elsewhere.map(|(_, reason)| format!("and in another VRF: {reason}")));
        let lingering = (announced.is_none() && hold.is_none()).then(|| self.lingering(prefix)).flatten();
        if let Some((_, Departure { verdict: Verdict::Withdraw(cause), origin: Some(_), .. })) = departure {
            reasons.push(format!("it is to be withdrawn: {cause}"));
        }
        reasons.extend(lingering.map(|(_, why)| format!("it is not withdrawn yet: {why}")));
        let last_owner = departure.and_then(|(_, it)| it.origin.as_ref());
        reasons.extend(last_owner.map(|origin| format!("its last owner: {origin}")));

        let is_wired =
            |reason: &Reason| reason.provider.is_some() || !matches!(reason.status, Outcome::LeftOut(_));
        let wired = announced.or(own).filter(|(_, reason)| is_wired(reason) && hold.is_none());
        let needs = wired.map_or_else(Vec::new, |(prefix, _)| self.needs(*prefix));
        let announced_as = announced.map(|(prefix, _)| *prefix).or(hold.as_ref().map(|(key, _)| key.0));
        let in_place =
            announced_as.is_some_and(|it| in_place.contains(&it)) || self.is_live && lingering.is_some();
        let lingers_as = lingering.map(|(through, _)| through);
        // With VNIs, only the desired state and its departures say in which VRF to look.
        let on_nic = lingers_as.filter(|_| self.profile().announces_only_on_nic).map(|it| (it, vrf.into()));
        let route = (announced.map(|(prefix, reason)| (*prefix, reason.via(vrf))))
            .or(departure.map(|(&(prefix, vni), _)| (prefix, via(vni, vrf))))
            .or(on_nic);
        let is_fenced = |(_, reason): (_, &Reason)| reason.status == Outcome::Waiting(Wait::Fenced);
        let Found { holders, mut owners, .. } = found;
        if owners.is_empty() {
            owners.extend(own.map(|(_, reason)| &reason.origin).or(last_owner).and_then(Owner::remembered));
        }
        Explanation {
            prefix,
            chassis: self.desired.is_elsewhere.then(|| self.desired.chassis.name.clone()),
            announced_as,
            in_place,
            announced: in_place,
            lingers_as,
            held: hold.map(|(_, held)| held),
            fenced: own.or(subnet).is_some_and(is_fenced),
            holders,
            owners,
            reasons,
            needs,
            advertisement: None,
            peers: None,
            filtered: None,
            route,
        }
    }

    fn held(&self, departure: &Departure) -> Option<Held> {
        let (seconds, limit) = (departure.held_for.as_secs(), self.settings.max_hold_age.as_secs());
        Some(Held { why: departure.hold()?.to_string(), seconds, limit })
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
    fn obstacles(&self, found: &Found, is_partial: bool, subnet: Option<(&IpNet, &Reason)>) -> Vec<String> {
        let holders = &found.holders;
        let mut obstacles = match self.profile().reader {
            _ if is_partial => vec![OUT_OF_SIGHT.to_owned()],
            _ if holders.is_empty() => vec![UNKNOWN.to_owned()],
            ReaderKind::Southbound | ReaderKind::Northbound => found.obstacles.clone(),
            _ => Vec::new(),
        };
        if let Some((subnet, reason)) = subnet {
            let cause = match &reason.status {
                Outcome::LeftOut(Exclusion::AnnouncedByHost) | Outcome::Announced => None,
                // This one is about every subnet, and a holder has said it.
                Outcome::LeftOut(Exclusion::TenantNetworksOff) if !holders.is_empty() && !is_partial => None,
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

const OUT_OF_SIGHT: &str = "none of the rows that are known calls for it here; what the others say cannot be told, \
    because OVN is out of reach and only the rows that concern this node were kept";
