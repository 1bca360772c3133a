//! Every chassis's share, with an index of who announces each prefix.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::finding::Holder;
use super::gateways::Gateways;
use super::owners::Owners;
use super::roster::Roster;
use super::share::Share;
use crate::bgp::desired::AddressKey;
use crate::bgp::profile::{Prerequisite, Profile};
use crate::bgp::select::{Exclusion, Origin, Protected, Reason, provider_subnets};
use crate::settings::Tenants;
use crate::snapshot::{Ovn, Snapshot};
use crate::vpn::Vni;

/// Says that a chassis announces a prefix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Announcer {
    pub key: AddressKey,
    /// The position of the chassis in the roster.
    pub chassis: usize,
    /// The position of the prefix in that chassis's share.
    at: usize,
}

pub(super) struct Survey {
    pub snapshot: Snapshot,
    pub profile: Profile,
    pub roster: Roster,
    pub gateways: Gateways,
    /// There is one for each member of the roster, or only one if the method announces for the whole cloud.
    shares: Vec<Share>,
    /// They are sorted.
    announcers: Vec<Announcer>,
    provider_subnets: OnceCell<BTreeMap<Option<Vni>, Protected>>,
}

impl Survey {
    pub fn new(
        snapshot: Snapshot,
        profile: Profile,
        roster: Roster,
        gateways: Gateways,
        shares: Vec<Share>,
    ) -> Self {
        let mut announcers = Vec::new();
        for (chassis, share) in shares.iter().enumerate() {
            let keys = share.announced.iter().map(|(prefix, reason)| (*prefix, reason.vni()));
            announcers.extend(keys.enumerate().map(|(at, key)| Announcer { key, chassis, at }));
        }
        announcers.sort_unstable();
        Self { snapshot, profile, roster, gateways, shares, announcers, provider_subnets: OnceCell::new() }
    }

    /// Lists the shares that differ, each with the position of its chassis.
    pub fn shares(&self) -> impl Iterator<Item = (usize, &Share)> {
        self.shares.iter().enumerate()
    }

    pub fn share_at(&self, chassis: usize) -> &Share {
        &self.shares[if self.profile.is_cloud_wide { 0 } else { chassis }]
    }

    /// Names the chassis of a share, unless that is everyone's.
    pub fn name_at(&self, chassis: usize) -> Option<Arc<str>> {
        (!self.profile.is_cloud_wide).then(|| self.roster.members[chassis].chassis.name.clone())
    }

    /// Lists each prefix of each address space that is announced, with its announcers.
    pub fn announcers(&self) -> impl Iterator<Item = (AddressKey, &[Announcer])> {
        self.announcers.chunk_by(|a, b| a.key == b.key).map(|same| (same[0].key, same))
    }

    pub fn announcers_of(&self, key: AddressKey) -> &[Announcer] {
        let later = &self.announcers[self.announcers.partition_point(|it| it.key < key)..];
        &later[..later.partition_point(|it| it.key == key)]
    }

    pub fn announcers_in_any_space(&self, prefix: IpNet) -> impl Iterator<Item = &Announcer> {
        self.announcers_inside(prefix).take_while(move |it| it.key.0 == prefix)
    }

    /// Lists the announcers of a prefix and of all that lie inside it, in any address space.
    pub fn announcers_inside(&self, prefix: IpNet) -> impl Iterator<Item = &Announcer> {
        let later = &self.announcers[self.announcers.partition_point(|it| it.key.0 < prefix)..];
        later.iter().take_while(move |it| prefix.contains(&it.key.0))
    }

    pub fn reason(&self, announcer: &Announcer) -> &Reason {
        &self.shares[announcer.chassis].announced[announcer.at].1
    }

    pub fn origin(&self, announcer: &Announcer) -> &Origin {
        &self.reason(announcer).origin
    }

    pub fn owners(&self) -> Owners<'_> {
        Owners { ovn: &self.snapshot.ovn, gateways: &self.gateways }
    }

    pub fn holder(&self, chassis: usize, origin: &Origin) -> Holder {
        Holder { chassis: self.name_at(chassis), owner: self.owners().describe(origin) }
    }

    /// Returns the subnet of a provider network in the same address space that a prefix lies in.
    pub fn provider_subnet_of(&self, (prefix, vni): AddressKey) -> Option<IpNet> {
        let read = |(vni, switches)| {
            let mut ranges = Protected::default();
            ranges.provider_subnets =
                provider_subnets(&self.snapshot.ovn, &Tenants::default(), &switches).into();
            (vni, ranges)
        };
        let by_space =
            self.provider_subnets.get_or_init(|| self.provider_switches().into_iter().map(read).collect());
        let Some(Exclusion::Overlaps(subnet, _)) = by_space.get(&vni)?.refuses_subnet(prefix, None) else {
            return None;
        };
        subnet.contains(&prefix).then_some(subnet)
    }

    /// Sorts the provider networks into the address spaces. Those of a VNI are known by the addresses in them.
    fn provider_switches(&self) -> BTreeMap<Option<Vni>, BTreeSet<Uuid>> {
        let (ovn, reads_annotations) = (&self.snapshot.ovn, self.profile.needs(Prerequisite::Annotations));
        let is_annotated = |switch: &Uuid| match ovn {
            Ovn::Northbound(view) => view.rows.switch(*switch).is_some_and(|it| it.annotation.is_some()),
            Ovn::Southbound(_) => false,
        };
        let underlay =
            ovn.provider_switches().into_iter().filter(|it| !(reads_annotations && is_annotated(it)));
        let mut by_space = BTreeMap::from([(None, underlay.collect::<BTreeSet<_>>())]);
        let providers =
            self.shares.iter().flat_map(|it| &it.announced).filter_map(|(_, it)| it.provider.as_ref());
        for provider in providers.filter(|it| it.vni.is_some()) {
            by_space.entry(provider.vni).or_default().insert(provider.switch);
        }
        by_space
    }
}
