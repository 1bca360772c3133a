//! Keeps the verdicts and the objects of each prefix in each address space. They depend on the claims to it and to the
//! subnets around it, on the layout of its networks, and on the other announcements that its wiring has looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;

use super::readings::sorted;
use crate::bgp::classes::Classes;
use crate::bgp::desired::{Desired, ManagedDevices, overlap};
use crate::bgp::methods::{Addresses, Layout, Lookup, SpaceId, Turn};
use crate::bgp::node::Node;
use crate::bgp::select::{Claim, Claims, NetworkId, Selection};
use crate::net::Family;
use crate::plan::{Object, Want};
use crate::state::{HostObject, Key};

/// What decides the form of an announcement: two tables, the operator's routes, and where classes are served.
type Forms = (u32, Option<u32>, BTreeSet<IpNet>, Classes);
type SharedWant = Arc<Want<HostObject>>;

#[derive(Default)]
pub(super) struct Prefixes {
    pub claims: Claims,
    /// The prefixes whose claims have changed since the last update, each with the network of such a claim.
    stale: BTreeSet<(IpNet, Option<NetworkId>)>,
    /// The subnets whose claims have changed. Every prefix inside them is decided again, in their address space.
    stale_subnets: BTreeSet<(IpNet, NetworkId)>,
    /// The gateway ports that have gained or lost an address.
    stale_gateways: BTreeSet<(Arc<str>, NetworkId)>,
    /// The layout, and what decides the form of an announcement, with which every prefix was decided.
    cache_key: (Layout, Forms),
    results: Results,
}

/// What the prefixes have yielded, one by one and as a whole.
#[derive(Default)]
struct Results {
    by_prefix: BTreeMap<(IpNet, SpaceId), Yield>,
    /// Prefixes share some objects, such as the route to a next hop. The first request counts.
    requests: BTreeMap<(Key, Turn), SharedWant>,
    dependents: BTreeSet<(SpaceId, Lookup, IpNet)>,
    problems: BTreeMap<IpNet, BTreeSet<String>>,
    /// It has only the objects, the addresses, and their headings.
    desired: Desired,
}

#[derive(Default)]
struct Yield {
    wants: Box<[(Turn, Box<[SharedWant]>)]>,
    lookups: Box<[Lookup]>,
    may_wait: bool,
}

impl Prefixes {
    pub fn claim(&mut self, claim: &Claim, is_new: bool) {
        self.claims.set(claim, is_new);
        self.stale.insert((claim.prefix(), claim.network()));
        self.stale_subnets.extend(claim.is_subnet().then(|| claim.prefix()).zip(claim.network()));
        self.stale_gateways.extend(claim.gateway_port().cloned().zip(claim.network()));
    }

    /// Tells whether any claim has changed since the last update.
    pub fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Decides again on the prefixes that may have changed. `base` is the desired state without any address.
    pub fn update(&mut self, node: &Node, layout: Layout, base: &Desired) {
        let ManagedDevices { vrf_table, host_routes, foreign_routes, classes, .. } = &base.devices;
        let forms = (*vrf_table, *host_routes, foreign_routes.clone(), classes.clone());
        let stale = self.take_stale(&layout, forms != self.cache_key.1);
        if !stale.is_empty() {
            let addresses = Addresses::new(&layout, &self.claims);
            let mut scratch = Desired { devices: base.devices.clone(), ..Desired::default() };
            for same in stale.chunk_by(|a, b| a.0 == b.0) {
                let spaces = same.iter().map(|(_, space)| *space);
                self.results.decide(same[0].0, spaces, node, &addresses, &mut scratch);
            }
        }
        self.cache_key = (layout, forms);
    }

    /// Lists in order the prefixes that may have changed, each with the address spaces in which it may.
    fn take_stale(&mut self, layout: &Layout, is_all: bool) -> Vec<(IpNet, SpaceId)> {
        let (claims, old) = (&self.claims, &self.cache_key.0);
        let spaces = |network: Option<NetworkId>| {
            [layout, old].map(|layout| layout.space_of(network?)).into_iter().dedup()
        };
        let mut stale = layout.changes_since(old, claims);
        if is_all {
            let all = claims.prefixes().flat_map(|prefix| claims.to(prefix));
            self.stale.extend(all.map(|claim| (claim.prefix(), claim.network())));
        }
        for (prefix, network) in take(&mut self.stale) {
            stale.extend(spaces(network).map(|space| (prefix, space)));
        }
        if !self.stale_subnets.is_empty() {
            let networks = sorted(claims.networks().map(|it| (layout.space_of(it), it)).collect());
            for (subnet, network) in take(&mut self.stale_subnets) {
                for space in spaces(Some(network)) {
                    let later = &networks[networks.partition_point(|it| it.0 < space)..];
                    for (_, network) in later.iter().take_while(|it| it.0 == space) {
                        stale.extend(claims.prefixes_inside(*network, subnet).map(|prefix| (prefix, space)));
                    }
                }
            }
        }
        let gateways = take(&mut self.stale_gateways).into_iter().flat_map(|(port, network)| {
            spaces(Some(network)).map(move |space| (space, Lookup::GatewayPort(port.clone())))
        });
        let mut stale = sorted(stale);
        if !self.results.dependents.is_empty() {
            let changed =
                stale.iter().map(|&(prefix, space)| (space, Lookup::Prefix(prefix))).chain(gateways);
            let dependents = changed.flat_map(|(space, lookup)| self.results.depending_on(space, lookup));
            let dependents = Vec::from_iter(dependents);
            stale.extend(dependents);
        }
        sorted(stale)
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
    fn depending_on(&self, space: SpaceId, lookup: Lookup) -> impl Iterator<Item = (IpNet, SpaceId)> {
        let later = self.dependents.range((space, lookup.clone(), Family::Ipv4.everything())..);
        later.take_while(move |it| it.0 == space && it.1 == lookup).map(move |it| (it.2, space))
    }

    /// Does for one prefix what the uncached pass does for all, but wires it again only in the `stale` address spaces
    /// and in the first, whose reason has a place of its own. It leaves `scratch` as it found it.
    fn decide(
        &mut self,
        prefix: IpNet,
        stale: impl Iterator<Item = SpaceId>,
        node: &Node,
        addresses: &Addresses,
        scratch: &mut Desired,
    ) {
        let old_first = self.desired.addresses.get(&prefix).and_then(|it| Some(it.provider.as_ref()?.vni));
        let mut yields = BTreeMap::from_iter(stale.map(|space| (space, Yield::default())));
        let mut found = Selection::default();
        for winner in addresses.decide(prefix, &mut found) {
            let turn = winner.turn();
            let was_later = old_first.is_some_and(|first| first < turn.space);
            if was_later && scratch.addresses.contains_key(&prefix) && !yields.contains_key(&turn.space) {
                continue;
            }
            let (new, mut lookups) =
                (yields.entry(turn.space).or_default(), addresses.wire(node, &winner, scratch));
            lookups.extend(take(&mut new.lookups));
            new.lookups = sorted(lookups).into();
            let wants = (turn, take(&mut scratch.objects).shared().cloned().collect());
            new.wants = take(&mut new.wants).into_iter().chain([wants]).collect();
            new.may_wait |= scratch.may_wait.remove(&prefix).is_some();
        }
        scratch.leave_out(found.left_out);
        yields.into_iter().for_each(|(space, new)| self.replace(prefix, space, new));

        let own = &mut self.desired;
        match scratch.addresses.remove(&prefix) {
            Some(reason) => own.addresses.insert(prefix, reason),
            None => own.addresses.remove(&prefix),
        };
        let mut all = self.by_prefix.range((prefix, None)..).take_while(|((other, _), _)| *other == prefix);
        own.may_wait.remove(&prefix);
        own.may_wait.extend(all.any(|(_, it)| it.may_wait).then_some(prefix));
        own.overlapping.extend(take(&mut scratch.overlapping));
        own.headings.extend(take(&mut scratch.headings));
        self.problems.remove(&prefix);
        self.problems.extend((!found.problems.is_empty()).then_some((prefix, found.problems)));
    }

    /// Replaces what a prefix has yielded in one address space, and forgets that it overlapped another there.
    fn replace(&mut self, prefix: IpNet, space: SpaceId, new: Yield) {
        let old = self.by_prefix.remove(&(prefix, space)).unwrap_or_default();
        if let Some(vni) = space
            && self.desired.overlapping.remove(&(prefix, vni)).is_some()
        {
            self.desired.headings.remove(&overlap(prefix, vni));
        }
        for lookup in &old.lookups {
            self.dependents.remove(&(space, lookup.clone(), prefix));
        }
        self.dependents.extend(new.lookups.iter().map(|lookup| (space, lookup.clone(), prefix)));
        self.request(&old, &new);
        self.by_prefix.extend((!new.wants.is_empty()).then_some(((prefix, space), new)));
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
