//! Keeps the verdict and the objects of each prefix. They depend on the claims to it and to the subnets around
//! it, on the ways into the provider networks, and on the policy.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::desired::Desired;
use crate::bgp::methods::underlay::{self, Ingresses};
use crate::bgp::node::Node;
use crate::bgp::select::{Candidate, LeftOut, Policy, Reason, Selection};
use crate::net::Family;
use crate::plan::{Object, Want, Wanted};
use crate::state::{HostObject, Key};

#[derive(Default)]
pub(super) struct Prefixes {
    claims: BTreeMap<IpNet, Claims>,
    /// The prefixes whose claims have changed since the last update.
    stale: BTreeSet<IpNet>,
    /// The subnets whose claims have changed. Every prefix inside them is decided again.
    stale_subnets: BTreeSet<IpNet>,
    /// How many of the claims are to tenant subnets.
    subnets: usize,
    /// The ingresses, the policy and the tables of the announcements, with which every prefix was decided.
    cache_key: Option<(Ingresses, Policy, (u32, Option<u32>))>,
    wants: BTreeMap<IpNet, Vec<Arc<Want<HostObject>>>>,
    /// Prefixes share some objects, such as the route to a next hop. The lowest prefix's request counts.
    requests: BTreeSet<(Key, IpNet)>,
    objects: Wanted<HostObject>,
    addresses: im::OrdMap<IpNet, Reason>,
    waiting: im::OrdSet<IpNet>,
    problems: BTreeMap<IpNet, BTreeSet<String>>,
}

#[derive(Clone, Default)]
struct Claims {
    candidates: Vec<Candidate>,
    left_out: Vec<LeftOut>,
}

fn add_or_remove<T: Clone + PartialEq>(list: &mut Vec<T>, value: &T, is_new: bool) {
    if is_new {
        list.reserve_exact(1);
        list.push(value.clone());
    } else if let Some(at) = list.iter().position(|other| other == value) {
        list.swap_remove(at);
    }
}

impl Prefixes {
    pub fn claim(&mut self, candidate: &Candidate, is_new: bool) {
        add_or_remove(&mut self.touch(candidate.prefix).candidates, candidate, is_new);
        if candidate.is_subnet() {
            self.stale_subnets.insert(candidate.prefix);
            self.subnets = if is_new { self.subnets + 1 } else { self.subnets.saturating_sub(1) };
        }
    }

    pub fn has_subnets(&self) -> bool {
        self.subnets > 0
    }

    pub fn exclude(&mut self, left_out: &LeftOut, is_new: bool) {
        add_or_remove(&mut self.touch(left_out.prefix).left_out, left_out, is_new);
    }

    fn touch(&mut self, prefix: IpNet) -> &mut Claims {
        self.stale.insert(prefix);
        self.claims.entry(prefix).or_default()
    }

    /// Decides again on the prefixes that may have changed. `base` is the desired state without any address.
    pub fn update(&mut self, node: &Node, ingresses: Ingresses, policy: Policy, base: &Desired) {
        let cache_key = (ingresses, policy, (base.devices.vrf_table, base.devices.host_routes));
        if self.cache_key.as_ref() != Some(&cache_key) {
            self.stale.extend(self.claims.keys());
        }
        for subnet in take(&mut self.stale_subnets) {
            let later = self.claims.range(subnet..).map(|(prefix, _)| prefix);
            self.stale.extend(later.take_while(|prefix| subnet.contains(*prefix)));
        }
        if !self.stale.is_empty() {
            let mut scratch = Desired { devices: base.devices.clone(), ..Desired::default() };
            for prefix in take(&mut self.stale) {
                self.decide(prefix, node, &cache_key.0, &cache_key.1, &mut scratch);
            }
        }
        self.cache_key = Some(cache_key);
    }

    pub fn add_to(&self, found: &mut Selection, desired: &mut Desired) {
        let base = std::mem::replace(&mut desired.objects, self.objects.clone());
        base.shared().for_each(|want| desired.objects.set(want.object.key(), Some(want.clone())));
        desired.addresses = self.addresses.clone();
        desired.may_wait = self.waiting.clone();
        found.problems.extend(self.problems.values().flatten().cloned());
    }

    /// Does for one prefix what the uncached pass does for all. It leaves `scratch` as it found it.
    fn decide(
        &mut self,
        prefix: IpNet,
        node: &Node,
        ingresses: &Ingresses,
        policy: &Policy,
        scratch: &mut Desired,
    ) {
        let Claims { candidates, left_out } = self.claims.get(&prefix).cloned().unwrap_or_default();
        if candidates.is_empty() && left_out.is_empty() {
            self.claims.remove(&prefix);
        }
        let mut found = Selection { candidates, left_out, ..Selection::default() };
        let announcements =
            policy.decide_part(&mut found, |subnet| policy.gateway_of(&self.claims.get(&subnet)?.candidates));
        underlay::build_announcements(node, &announcements, ingresses, scratch);
        scratch.leave_out(found.left_out);

        match scratch.addresses.remove(&prefix) {
            Some(reason) => self.addresses.insert(prefix, reason),
            None => self.addresses.remove(&prefix),
        };
        self.waiting.remove(&prefix);
        self.waiting.extend(scratch.may_wait.remove(&prefix));
        self.problems.remove(&prefix);
        self.problems.extend((!found.problems.is_empty()).then_some((prefix, found.problems)));
        self.want(prefix, take(&mut scratch.objects).shared().cloned().collect());
    }

    fn want(&mut self, prefix: IpNet, wants: Vec<Arc<Want<HostObject>>>) {
        let mut keys = Vec::new();
        for old in self.wants.remove(&prefix).unwrap_or_default() {
            self.requests.remove(&(old.object.key(), prefix));
            keys.push(old.object.key());
        }
        for new in &wants {
            self.requests.insert((new.object.key(), prefix));
            keys.push(new.object.key());
        }
        self.wants.extend((!wants.is_empty()).then_some((prefix, wants)));
        for key in keys {
            let first = self.requests.range((key.clone(), Family::Ipv4.everything())..).next();
            let wants =
                first.filter(|(asked, _)| *asked == key).and_then(|(_, requester)| self.wants.get(requester));
            let want = wants.into_iter().flatten().find(|want| want.object.key() == key).cloned();
            self.objects.set(key, want);
        }
    }
}
