//! What a method hands from its base, the objects that it builds for the node and its networks, to the addresses.
//!
//! A [`Layout`] holds all that an address's verdict and objects depend on, apart from the claims and the settings. The
//! cache compares it with the last one to learn which addresses to wire again.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::provider_ranges::ProviderRanges;
use crate::bgp::select::{
    Announcement, Candidate, Claims, Exclusion, NetworkId, Outcome, Policy, Protected, Provider,
    RoutedSubnet, Wait,
};
use crate::vpn::Vni;

/// Names an address space: the VRF of a VNI, or else the underlay.
pub(crate) type SpaceId = Option<Vni>;

#[derive(Default)]
pub(crate) struct Layout {
    /// The provider networks that the method puts in a VNI or does not serve, by localnet port. Any other is as the
    /// reader has named it.
    pub networks: BTreeMap<Uuid, Result<Arc<Provider>, Exclusion>>,
    /// The address spaces: the underlay, and the VRF of each VNI. A claim that has none is dropped.
    pub spaces: BTreeMap<SpaceId, Space>,
}

pub(crate) struct Space {
    pub policy: Policy,
    pub wiring: Box<dyn Wiring>,
    /// The routers' own addresses on tenant networks are announced beside the hosts'.
    pub has_interfaces: bool,
}

/// Makes the objects of an address space's addresses. Of `node`, it may read only the settings and the profile, and of
/// `desired` only how `devices` announces. All else that it needs must be in the wiring itself.
pub(crate) trait Wiring: Comparable {
    /// Says why the method cannot serve an address, whatever its verdict would be.
    fn obstacle(&self, _candidate: &Candidate) -> Option<Exclusion> {
        None
    }

    /// Adds the objects of an address, and notes what became of it.
    fn wire(&self, _node: &Node, _announcement: &Announcement, _others: &dyn Others, _desired: &mut Desired) {
    }

    /// Does the same for a subnet that the peers reach through its router.
    fn wire_routed(&self, _node: &Node, _subnet: &RoutedSubnet, _verdict: Outcome, _desired: &mut Desired) {}
}

/// Finds the other announcements of the same address space. Each look-up is noted for the cache.
pub(crate) trait Others {
    fn at(&self, prefix: IpNet) -> Option<Announcement>;

    /// Lists the announcements of a gateway port's own addresses.
    fn of_gateway(&self, port: &Arc<str>) -> Vec<Announcement>;
}

/// Lets wirings of any types be compared.
pub(crate) trait Comparable: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq + Send + Sync> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// A space in which every address waits for the same thing.
impl Wiring for Wait {
    fn wire(&self, _: &Node, announcement: &Announcement, _: &dyn Others, desired: &mut Desired) {
        desired.note(announcement, Some(self.clone()));
    }
}

impl PartialEq for Space {
    fn eq(&self, other: &Self) -> bool {
        let Self { policy, wiring, has_interfaces } = self;
        (policy, has_interfaces) == (&other.policy, &other.has_interfaces) && wiring.equals(&*other.wiring)
    }
}

impl Layout {
    /// Returns the layout of a method that has no VRF of a VNI.
    pub fn of_underlay(space: Space) -> Self {
        Self { spaces: [(None, space)].into(), ..Self::default() }
    }

    /// Returns the address space of a network's claims. Those of one that is not served count as the underlay's.
    pub fn space_of(&self, (localnet, vni): NetworkId) -> SpaceId {
        self.networks.get(&localnet).map_or(vni, |placed| placed.as_ref().ok()?.vni)
    }

    /// Lists the prefixes whose claims fare differently here than in `old`, each with the address spaces concerned.
    pub fn changes_since(&self, old: &Self, claims: &Claims) -> Vec<(IpNet, SpaceId)> {
        let spaces = self.spaces.keys().chain(old.spaces.keys().filter(|it| !self.spaces.contains_key(it)));
        let changed: BTreeSet<_> = spaces.filter(|it| self.spaces.get(it) != old.spaces.get(it)).collect();
        let has_changed = |(localnet, vni): &NetworkId| match self.networks.get(localnet) {
            new if new != old.networks.get(localnet) => true,
            Some(new) => new.as_ref().is_ok_and(|provider| changed.contains(&provider.vni)),
            None => changed.contains(vni),
        };
        let mut prefixes = Vec::new();
        for network in claims.networks().filter(has_changed) {
            for space in [self.space_of(network), old.space_of(network)].into_iter().dedup() {
                prefixes.extend(claims.prefixes_on(network).map(|prefix| (prefix, space)));
            }
        }
        if changed.contains(&None) {
            prefixes.extend(
                claims.segments().flat_map(|(_, subnets)| subnets).map(|subnet| (subnet.prefix, None)),
            );
        }
        prefixes
    }
}

/// What a method's base may know of the addresses.
pub(crate) struct Demand<'a> {
    pub claims: &'a Claims,
    pub provider_ranges: &'a mut ProviderRanges,
}

impl Demand<'_> {
    /// Returns an address space that has the claims on these `networks`. Besides `protected`, it keeps tenant subnets
    /// off the subnets of the provider networks that `switches` lists.
    pub fn space(
        &mut self,
        node: &Node,
        networks: impl IntoIterator<Item = NetworkId>,
        mut protected: Protected,
        switches: impl FnOnce() -> BTreeSet<Uuid>,
        wiring: Box<dyn Wiring>,
    ) -> Space {
        // Only a tenant subnet can overlap them, and reading them costs what the provider networks hold.
        if networks.into_iter().any(|network| self.claims.has_subnets_on(network)) {
            protected.provider_subnets = self.provider_ranges.of(node, switches());
        }
        Space { policy: node.policy(protected), wiring, has_interfaces: false }
    }

    /// Returns the layout of a method that has every network in the underlay.
    pub fn all_in_underlay(&mut self, node: &Node, protected: Protected, wiring: impl Wiring) -> Layout {
        let switches = || node.snapshot.ovn.provider_switches();
        Layout::of_underlay(self.space(node, self.claims.networks(), protected, switches, Box::new(wiring)))
    }
}
