//! Gives the claims to one prefix their verdicts, and has the winners wired. A pass does that for every prefix, and the
//! cache for those that may have changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use super::layout::{Layout, Others};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::select::{
    Announcement, Candidate, Claim, Claims, Exclusion, LeftOut, Origin, Path, Role, RoutedSubnet, Selection,
};
use crate::net::Family;
use crate::vpn::Vni;

type BySpace<T> = BTreeMap<Option<Vni>, T>;

/// The claim that has a prefix in one address space.
pub(crate) enum Winner {
    Announcement(Announcement),
    Routed(RoutedSubnet),
}

/// The place of a winner in the order of wiring. Of several that ask for one object, the first has its way, so a
/// gateway comes before the subnets behind it, and a subnet before its hosts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub space: Option<Vni>,
    depth: u8,
    prefix: IpNet,
}

impl Turn {
    pub fn first() -> Self {
        Self { space: None, depth: 0, prefix: Family::Ipv4.everything() }
    }
}

impl Winner {
    pub fn origin(&self) -> &Origin {
        let (Self::Announcement(Announcement { origin, .. }) | Self::Routed(RoutedSubnet { origin, .. })) =
            self;
        origin
    }

    pub fn turn(&self) -> Turn {
        match self {
            Self::Announcement(Announcement { prefix, provider, path, .. }) => {
                let depth = match path {
                    Path::Direct { .. } => 0,
                    Path::Subnet { .. } => 1,
                    Path::Inside { .. } => 2,
                };
                Turn { space: provider.vni, depth, prefix: *prefix }
            }
            Self::Routed(subnet) => Turn { space: None, depth: 1, prefix: subnet.prefix },
        }
    }
}

/// Something besides its own prefix that an address's wiring has looked at.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lookup {
    Prefix(IpNet),
    GatewayPort(Arc<str>),
}

/// The addresses of one pass. It remembers what it has worked out about the prefixes that others depend on.
pub(crate) struct Addresses<'a> {
    layout: &'a Layout,
    claims: &'a Claims,
    /// The gateway port that each subnet is routed to.
    gateways: RefCell<BTreeMap<IpNet, BySpace<Arc<str>>>>,
    announcements: RefCell<BTreeMap<IpNet, BySpace<Announcement>>>,
}

impl<'a> Addresses<'a> {
    pub fn new(layout: &'a Layout, claims: &'a Claims) -> Self {
        Self { layout, claims, gateways: RefCell::default(), announcements: RefCell::default() }
    }

    /// Returns at most one winner for each address space, in their order. What is refused goes to `found`.
    pub fn decide(&self, prefix: IpNet, found: &mut Selection) -> Vec<Winner> {
        let mut winners = Vec::new();
        for (vni, candidates) in self.candidates(prefix, &mut found.left_out) {
            found.candidates = candidates;
            let policy = &self.layout.spaces[&vni].policy;
            let announcements = policy.decide(found, |subnet| self.gateway_of(subnet, vni));
            winners.extend(announcements.into_iter().map(Winner::Announcement));
        }
        if let Some(space) = self.layout.spaces.get(&None) {
            let routed = space.policy.decide_routed(self.claims.routed_to(prefix), found);
            winners.extend(routed.into_iter().next().map(Winner::Routed));
        }
        winners
    }

    /// Adds a winner's objects and its reason to `desired`, and returns what else they depend on.
    pub fn wire(&self, node: &Node, winner: &Winner, desired: &mut Desired) -> Vec<Lookup> {
        let space = winner.turn().space;
        let others = InSpace { addresses: self, space, lookups: RefCell::default() };
        let space = &self.layout.spaces[&space];
        match winner {
            Winner::Announcement(announcement) => space.wiring.wire(node, announcement, &others, desired),
            Winner::Routed(subnet) => {
                space.wiring.wire_routed(node, subnet, space.policy.verdict(&subnet.origin), desired)
            }
        }
        others.lookups.into_inner()
    }

    /// Adds a winner's reason to `desired`, for a chassis whose objects are of no interest.
    pub fn note(&self, node: &Node, winner: &Winner, desired: &mut Desired) {
        match winner {
            Winner::Announcement(announcement) => desired.note(announcement, None),
            Winner::Routed(_) => drop(self.wire(node, winner, desired)),
        }
    }

    /// Sorts the candidates for a prefix into the address spaces of the layout.
    fn candidates(&self, prefix: IpNet, left_out: &mut Vec<LeftOut>) -> BySpace<Vec<Candidate>> {
        let mut by_space = BySpace::<Vec<_>>::new();
        for claim in self.claims.to(prefix) {
            match claim {
                Claim::Candidate(candidate) => match self.place(candidate) {
                    Ok(Some(it)) => by_space.entry(it.provider.vni).or_default().push(it),
                    Ok(None) => {}
                    Err(cause) => left_out.push(LeftOut { prefix, origin: candidate.origin.clone(), cause }),
                },
                Claim::Interface(candidate) => {
                    let is_announced = |it: &Candidate| self.layout.spaces[&it.provider.vni].has_interfaces;
                    if let Some(it) = self.place(candidate).ok().flatten().filter(is_announced) {
                        by_space.entry(it.provider.vni).or_default().push(it);
                    }
                }
                Claim::LeftOut(it) => left_out.push(it.clone()),
                Claim::Routed(_) => {}
            }
        }
        by_space
    }

    /// Gives a candidate the VNI of its network. Returns `None` if the layout lacks its address space.
    fn place(&self, candidate: &Candidate) -> Result<Option<Candidate>, Exclusion> {
        let placed = self.layout.networks.get(&candidate.provider.localnet_uuid);
        let provider = placed.map_or_else(|| Ok(candidate.provider.clone()), Clone::clone)?;
        let Some(space) = self.layout.spaces.get(&provider.vni) else { return Ok(None) };
        let Candidate { prefix, ref origin, path, ref rule, .. } = *candidate;
        let candidate = Candidate { prefix, origin: origin.clone(), provider, path, rule: rule.clone() };
        space.wiring.obstacle(&candidate).map_or(Ok(Some(candidate)), Err)
    }

    fn gateway_of(&self, subnet: IpNet, space: Option<Vni>) -> Option<Arc<str>> {
        if !self.claims.has_subnet(subnet) {
            return None;
        }
        let find = || {
            let gateway = |(vni, claims): (_, Vec<_>)| {
                Some((vni, self.layout.spaces[&vni].policy.gateway_of(&claims)?.clone()))
            };
            self.candidates(subnet, &mut Vec::new()).into_iter().filter_map(gateway).collect()
        };
        self.gateways.borrow_mut().entry(subnet).or_insert_with(find).get(&space).cloned()
    }

    fn announcement_at(&self, prefix: IpNet, space: Option<Vni>) -> Option<Announcement> {
        let find = || {
            let announcement = |winner| match winner {
                Winner::Announcement(it) => Some((it.provider.vni, it)),
                Winner::Routed(_) => None,
            };
            self.decide(prefix, &mut Selection::default()).into_iter().filter_map(announcement).collect()
        };
        self.announcements.borrow_mut().entry(prefix).or_insert_with(find).get(&space).cloned()
    }
}

struct InSpace<'a> {
    addresses: &'a Addresses<'a>,
    space: Option<Vni>,
    lookups: RefCell<Vec<Lookup>>,
}

impl Others for InSpace<'_> {
    fn at(&self, prefix: IpNet) -> Option<Announcement> {
        self.lookups.borrow_mut().push(Lookup::Prefix(prefix));
        self.addresses.announcement_at(prefix, self.space)
    }

    fn of_gateway(&self, port: &Arc<str>) -> Vec<Announcement> {
        self.lookups.borrow_mut().push(Lookup::GatewayPort(port.clone()));
        let winners = self.addresses.claims.addresses_of_gateway(port).filter_map(|prefix| self.at(prefix));
        winners.filter(|it| it.origin.role == Role::Gateway && it.origin.name == *port).collect()
    }
}
