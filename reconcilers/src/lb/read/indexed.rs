//! The answers of Octavia and Neutron by id, indexed so that a lookup never scans the cloud.

use std::collections::BTreeSet;
use std::net::IpAddr;

use im::{OrdMap, OrdSet};
use itertools::iproduct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use super::OctaviaState;
use crate::openstack::{BalancerTree, Member, Port, Provisioning, Subnet};

/// What a load balancer, a subnet or a list of ports can be found by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    NotFound,
    Unreadable,
    Active,
    /// The network of a VIP, a subnet or a port. A subnet's segments count as its networks.
    Network(Uuid),
    Port(Uuid),
    /// A load balancer that stays has a VIP or a member on this subnet.
    Subnet(Uuid),
    /// The same, of one that is being deleted.
    LeavesSubnet(Uuid),
    /// One that stays may find its members behind the routers of this network.
    Routed(Uuid),
    /// A member may serve, or be probed, at this subnet, address and port.
    Backend(Uuid, IpAddr, u16),
}

pub trait Tagged: Clone {
    fn tags(&self) -> BTreeSet<Tag>;
}

impl Tagged for OctaviaState {
    fn tags(&self) -> BTreeSet<Tag> {
        match self {
            Self::Found(tree) => tags_of(tree),
            Self::NotFound { .. } => BTreeSet::from([Tag::NotFound]),
            Self::Unreadable(_) => BTreeSet::from([Tag::Unreadable]),
        }
    }
}

fn tags_of(tree: &BalancerTree) -> BTreeSet<Tag> {
    let subnets = tree.subnets();
    let (network, stays) = (tree.balancer.vip_network_id, !tree.balancer.common.is_being_deleted());
    let on_subnet = if stays { Tag::Subnet } else { Tag::LeavesSubnet };
    let mut tags: BTreeSet<_> = subnets.iter().copied().map(on_subnet).collect();
    tags.extend((tree.balancer.common.provisioning_status == Provisioning::Active).then_some(Tag::Active));
    tags.extend(network.map(Tag::Network));
    tags.extend(network.filter(|_| stays).map(Tag::Routed));
    tags.extend(tree.vip_ports().map(Tag::Port));
    for member in tree.members() {
        // An address for which Octavia names no subnet can be on any.
        let places =
            subnets.iter().filter(|it| member.has_unplaced_address() || member.subnet_id == Some(**it));
        let targets = [member.backend()].into_iter().chain(member.diverted_probe());
        tags.extend(iproduct!(places, targets).map(|(subnet, at)| Tag::Backend(*subnet, at.ip(), at.port())));
    }
    tags
}

impl Member {
    pub(crate) fn has_unplaced_address(&self) -> bool {
        self.subnet_id.is_none() || self.monitor_address.is_some()
    }
}

impl Tagged for Option<Subnet> {
    fn tags(&self) -> BTreeSet<Tag> {
        self.iter().flat_map(Subnet::switch_ids).map(Tag::Network).collect()
    }
}

impl Tagged for Vec<Port> {
    fn tags(&self) -> BTreeSet<Tag> {
        self.iter()
            .flat_map(|port| port.id.map(Tag::Port).into_iter().chain([Tag::Network(port.network_id)]))
            .collect()
    }
}

/// A persistent map whose values can be found by their tags. It is saved as the map alone.
#[derive(Clone, Debug, PartialEq, derive_more::Deref)]
pub struct Indexed<V> {
    #[deref]
    values: OrdMap<Uuid, V>,
    ids_by_tag: OrdSet<(Tag, Uuid)>,
}

impl<V> Default for Indexed<V> {
    fn default() -> Self {
        Self { values: OrdMap::new(), ids_by_tag: OrdSet::new() }
    }
}

impl<V: Tagged> Indexed<V> {
    pub fn set(&mut self, id: Uuid, value: Option<V>) {
        let tags = |value: Option<&V>| value.map(V::tags).unwrap_or_default();
        let (old, new) = (tags(self.values.get(&id)), tags(value.as_ref()));
        for tag in old.difference(&new) {
            self.ids_by_tag.remove(&(*tag, id));
        }
        self.ids_by_tag.extend(new.difference(&old).map(|tag| (*tag, id)));
        match value {
            Some(value) => self.values.insert(id, value),
            None => self.values.remove(&id),
        };
    }

    pub fn insert(&mut self, id: Uuid, value: V) {
        self.set(id, Some(value));
    }

    pub(super) fn tags(&self) -> &OrdSet<(Tag, Uuid)> {
        &self.ids_by_tag
    }

    pub(crate) fn with(&self, tag: Tag) -> impl Iterator<Item = Uuid> {
        self.between(tag, tag)
    }

    /// Returns the lowest id from `first` on that has the tag.
    pub(crate) fn first_with(&self, tag: Tag, first: Uuid) -> Option<Uuid> {
        self.ids_by_tag.range((tag, first)..=(tag, Uuid::max())).map(|(_, id)| *id).next()
    }

    /// Returns the id of each value once for each of its tags from `first` to `last`.
    pub(crate) fn between(&self, first: Tag, last: Tag) -> impl Iterator<Item = Uuid> {
        self.ids_by_tag.range((first, Uuid::nil())..=(last, Uuid::max())).map(|(_, id)| *id)
    }
}

impl Indexed<Vec<Port>> {
    /// Adds ports to a list, which is known from then on even if there are none.
    pub fn add(&mut self, id: Uuid, ports: impl IntoIterator<Item = Port>) {
        let ports = Vec::from_iter(ports);
        self.ids_by_tag.extend(ports.tags().into_iter().map(|tag| (tag, id)));
        self.values.entry(id).or_insert_with(|| Vec::with_capacity(ports.len())).extend(ports);
    }
}

impl<V: Tagged> Extend<(Uuid, V)> for Indexed<V> {
    fn extend<I: IntoIterator<Item = (Uuid, V)>>(&mut self, values: I) {
        values.into_iter().for_each(|(id, value)| self.insert(id, value));
    }
}

impl<V: Tagged> FromIterator<(Uuid, V)> for Indexed<V> {
    fn from_iter<I: IntoIterator<Item = (Uuid, V)>>(values: I) -> Self {
        let mut all = Self::default();
        all.extend(values);
        all
    }
}

impl<V: Tagged + Serialize> Serialize for Indexed<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

impl<'de, V: Tagged + Deserialize<'de>> Deserialize<'de> for Indexed<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        OrdMap::<Uuid, V>::deserialize(deserializer).map(Self::from_iter)
    }
}
