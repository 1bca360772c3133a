//! Keeps the verdicts and the objects of each prefix. They depend on the claims to it and to the subnets around it, on
//! the layout of its networks, and on the other announcements that its wiring has looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use ipnet::IpNet;

use super::readings::sorted;
use crate::bgp::desired::{Desired, overlap};
use crate::bgp::methods::{Addresses, Layout, Lookup, Turn};
use crate::bgp::node::Node;
use crate::bgp::select::{Claim, Claims, Selection};
use crate::net::Family;
use crate::plan::{Object, Want};
use crate::state::{HostObject, Key};
use crate::vpn::Vni;

type SharedWant = Arc<Want<HostObject>>;

#[derive(Default)]
pub(super) struct Prefixes {
    pub claims: Claims,
    /// The prefixes whose claims have changed since the last update.
    stale: BTreeSet<IpNet>,
    /// The subnets whose claims have changed. Every prefix inside them is decided again.
    stale_subnets: BTreeSet<IpNet>,
    /// The gateway ports that have gained or lost an address.
    stale_gateways: BTreeSet<Arc<str>>,
    /// The layout and the tables of the announcements, with which every prefix was decided.
    cache_key: (Layout, (u32, Option<u32>)),
    results: Results,
}

/// What the prefixes have yielded, one by one and as a whole.
#[derive(Default)]
struct Results {
    by_prefix: BTreeMap<IpNet, Yield>,
    /// Prefixes share some objects, such as the route to a next hop. The first request counts.
    requests: BTreeMap<(Key, Turn), SharedWant>,
    dependents: BTreeSet<(Lookup, IpNet)>,
    problems: BTreeMap<IpNet, BTreeSet<String>>,
    /// It has only the objects, the addresses, and their headings.
    desired: Desired,
}

#[derive(Default)]
struct Yield {
    wants: Box<[(Turn, Box<[SharedWant]>)]>,
    lookups: Box<[Lookup]>,
    /// The VNIs in which the prefix overlaps another address space.
    overlaps: Box<[Vni]>,
}

impl Prefixes {
    pub fn claim(&mut self, claim: &Claim, is_new: bool) {
        self.claims.set(claim, is_new);
        self.stale.insert(claim.prefix());
        self.stale_subnets.extend(claim.is_subnet().then(|| claim.prefix()));
        self.stale_gateways.extend(claim.gateway_port().cloned());
    }

    /// Tells whether any claim has changed since the last update.
    pub fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Decides again on the prefixes that may have changed. `base` is the desired state without any address.
    pub fn update(&mut self, node: &Node, layout: Layout, base: &Desired) {
        let Self { claims, stale, results, .. } = self;
        let cache_key = (layout, (base.devices.vrf_table, base.devices.host_routes));
        if cache_key.1 == self.cache_key.1 {
            stale.extend(cache_key.0.changes_since(&self.cache_key.0, claims));
        } else {
            stale.extend(claims.prefixes());
        }
        for subnet in take(&mut self.stale_subnets) {
            stale.extend(claims.prefixes_inside(subnet));
        }
        if !results.dependents.is_empty() {
            let gateways = self.stale_gateways.iter().cloned().map(Lookup::GatewayPort);
            let changed = stale.iter().copied().map(Lookup::Prefix).chain(gateways);
            let dependents = Vec::from_iter(changed.flat_map(|lookup| results.depending_on(lookup)));
            stale.extend(dependents);
        }
        self.stale_gateways.clear();
        if !stale.is_empty() {
            let addresses = Addresses::new(&cache_key.0, claims);
            let mut scratch = Desired { devices: base.devices.clone(), ..Desired::default() };
            take(stale).into_iter().for_each(|prefix| results.decide(prefix, node, &addresses, &mut scratch));
        }
        self.cache_key = cache_key;
    }

    /// Adds the addresses to the base. Where both have something, the base's stands, as it was asked for first.
    pub fn add_to(&self, found: &mut Selection, desired: &mut Desired) {
        let own = &self.results.desired;
        desired.objects.join(&own.objects);
        let base = std::mem::replace(&mut desired.addresses, own.addresses.clone());
        desired.addresses.extend(base);
        let base = std::mem::replace(&mut desired.may_wait, own.may_wait.clone());
        desired.may_wait.extend(base);
        let base = std::mem::replace(&mut desired.headings, own.headings.clone());
        desired.headings.extend(base);
        desired.overlapping = own.overlapping.clone();
        found.problems.extend(self.results.problems.values().flatten().cloned());
    }
}

impl Results {
    fn depending_on(&self, lookup: Lookup) -> impl Iterator<Item = IpNet> {
        let later = self.dependents.range((lookup.clone(), Family::Ipv4.everything())..);
        later.take_while(move |(other, _)| *other == lookup).map(|(_, prefix)| *prefix)
    }

    /// Does for one prefix what the uncached pass does for all. It leaves `scratch` as it found it.
    fn decide(&mut self, prefix: IpNet, node: &Node, addresses: &Addresses, scratch: &mut Desired) {
        let (mut found, mut wants, mut lookups) = (Selection::default(), Vec::new(), Vec::new());
        for winner in addresses.decide(prefix, &mut found) {
            lookups.extend(addresses.wire(node, &winner, scratch));
            wants.push((winner.turn(), take(&mut scratch.objects).shared().cloned().collect()));
        }
        scratch.leave_out(found.left_out);
        let overlaps = scratch.overlapping.keys().map(|(_, vni)| *vni).collect();
        let new = Yield { wants: wants.into(), lookups: sorted(lookups).into(), overlaps };
        let old = self.by_prefix.remove(&prefix).unwrap_or_default();

        let own = &mut self.desired;
        match scratch.addresses.remove(&prefix) {
            Some(reason) => own.addresses.insert(prefix, reason),
            None => own.addresses.remove(&prefix),
        };
        own.may_wait.remove(&prefix);
        own.may_wait.extend(scratch.may_wait.remove(&prefix));
        for &vni in &old.overlaps {
            own.overlapping.remove(&(prefix, vni));
            own.headings.remove(&overlap(prefix, vni));
        }
        own.overlapping.extend(take(&mut scratch.overlapping));
        own.headings.extend(take(&mut scratch.headings));
        self.problems.remove(&prefix);
        self.problems.extend((!found.problems.is_empty()).then_some((prefix, found.problems)));
        for lookup in &old.lookups {
            self.dependents.remove(&(lookup.clone(), prefix));
        }
        self.dependents.extend(new.lookups.iter().map(|lookup| (lookup.clone(), prefix)));
        self.request(&old, &new);
        self.by_prefix.extend((!new.wants.is_empty()).then_some((prefix, new)));
    }

    /// Replaces a prefix's requests for objects.
    fn request(&mut self, old: &Yield, new: &Yield) {
        let mut keys = Vec::new();
        for (is_new, Yield { wants, .. }) in [(false, old), (true, new)] {
            for (turn, want) in wants.iter().flat_map(|(turn, all)| all.iter().map(|want| (*turn, want))) {
                let request = (want.object.key(), turn);
                keys.push(request.0.clone());
                if is_new {
                    self.requests.insert(request, want.clone());
                } else {
                    self.requests.remove(&request);
                }
            }
        }
        for key in keys {
            let first = self.requests.range((key.clone(), Turn::first())..).next();
            let want = first.filter(|((asked, _), _)| *asked == key).map(|(_, want)| want);
            if want.map(|want| &**want) != self.desired.objects.get(&key) {
                self.desired.objects.set(key, want.cloned());
            }
        }
    }
}
