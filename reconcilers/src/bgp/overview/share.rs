//! Runs a node's readers and policy for one chassis, and keeps what they decide.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::desired::{AddressKey, Desired};
use crate::bgp::methods::{self, Addresses, Demand, Layout};
use crate::bgp::node::Node;
use crate::bgp::notice::{Notice, Refusal};
use crate::bgp::own_ranges::OwnRanges;
use crate::bgp::profile::Profile;
use crate::bgp::provider_ranges::ProviderRanges;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Chassis, Claim, Claims, LeftOut, Origin, Outcome, Reason};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::Observed;

/// One chassis's part of the cloud's addresses.
#[derive(Default)]
pub(super) struct Share {
    /// What it announces, in the order of the prefixes.
    pub announced: Vec<(IpNet, Reason)>,
    /// What it routes without announcing it, such as a tenant subnet whose hosts are announced.
    pub wired: Vec<(IpNet, Reason)>,
    /// The claims that have lost their prefix to another on the same chassis.
    pub displaced: Vec<(AddressKey, Origin)>,
    pub left_out: Vec<LeftOut>,
    pub refusals: Vec<Refusal>,
    pub warnings: BTreeSet<String>,
}

/// Gives any number of chassis their shares, and keeps what they have in common.
pub(super) struct Selector<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    /// Reading these costs what the provider networks hold, in the whole cloud.
    pub provider_ranges: ProviderRanges,
}

impl Selector<'_> {
    /// Takes the steps of [`desire_elsewhere`](crate::bgp::desire_elsewhere), but builds no object for an address.
    pub fn share_of(&mut self, chassis: &Chassis) -> Share {
        let Self { snapshot, settings, profile, .. } = *self;
        let (host, mappings, evidence) = (&Observed::default(), &chassis.mappings, &Arc::default());
        let node = &Node { snapshot, settings, profile, host, chassis, mappings, evidence };
        let protected = OwnRanges::default().get(node);
        let mut desired =
            Desired { chassis: chassis.clone(), is_elsewhere: true, protected, ..Desired::default() };
        let method = methods::choose(settings);
        let found = method.read(node, &mut desired, &mut Choice::default(), &mut |reader| reader.read_all());
        let (mut found, mut claims) = (found.unwrap_or_default(), Claims::default());
        found.take_claims().for_each(|claim| claims.set(&claim, true));
        let demand = Demand { claims: &claims, provider_ranges: &mut self.provider_ranges };
        let layout = method.lay_out(node, &mut found, demand, &mut desired);

        let (addresses, mut share) = (Addresses::new(&layout, &claims), Share::default());
        for prefix in claims.prefixes() {
            let known = found.left_out.len();
            let winners = addresses.decide(prefix, &mut found);
            winners.iter().for_each(|winner| addresses.note(node, winner, &mut desired));
            let is_settled = |origin: &Origin| {
                winners.iter().any(|it| it.origin() == origin)
                    || found.left_out[known..].iter().any(|it| it.origin == *origin)
            };
            let rivals = claims.to(prefix).iter().filter_map(|claim| rival(claim, &layout));
            share
                .displaced
                .extend(rivals.filter(|(_, it)| !is_settled(it)).map(|(key, it)| (key, it.clone())));
        }
        let reasons = desired.reasons().map(|(prefix, reason)| (*prefix, reason.clone()));
        (share.announced, share.wired) = reasons.partition(|(_, it)| it.status == Outcome::Announced);
        share.announced.sort_by_key(|(prefix, reason)| (*prefix, reason.vni()));
        // The method's other notices are about the host, which it has found empty.
        let old = desired.notices.iter().filter(|notice| **notice == Notice::OldNorthbound);
        share.warnings = found.problems;
        share
            .warnings
            .extend(old.map(Notice::to_string).chain(desired.refusals.iter().map(Refusal::to_string)));
        Share { left_out: found.left_out, refusals: desired.refusals, ..share }
    }
}

/// Returns the address that a claim competes for, and who makes it.
fn rival<'a>(claim: &'a Claim, layout: &Layout) -> Option<(AddressKey, &'a Origin)> {
    match claim {
        Claim::Candidate(it) => Some(((it.prefix, layout.space_of(claim.network()?)), &it.origin)),
        Claim::Routed(it) => Some(((it.prefix, None), &it.origin)),
        Claim::Interface(_) | Claim::LeftOut(_) => None,
    }
}
