//! Applies the operator's `[[announce]]` rules to each address that the other options admit.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::bgp::select::announcement::{Candidate, Path, Ruled};
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::selection::Selection;
use crate::net::Family;
use crate::role::Role;
use crate::rules::{Fact, Facts, Rule, Ruling};
use crate::snapshot::PortDetails;

/// Says which network and project an address belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Affiliation<'a> {
    /// Any port on the address's network. Neutron notes the network's id and its address scopes on each.
    pub on: &'a PortDetails,
    pub project: Fact<'a>,
}

impl<'a> Affiliation<'a> {
    /// Describes one of a port's own addresses.
    pub fn of(port: &'a PortDetails) -> Self {
        Self { on: port, project: port.project() }
    }
}

/// The place in a [`Selection`] at which the addresses of one gateway begin.
pub(crate) struct Bookmark {
    candidates: usize,
    left_out: usize,
}

impl Selection {
    /// Applies the rules to an address that comes in by one of these physical networks.
    pub(crate) fn rule_on(&mut self, prefix: IpNet, role: Role, physnet: Fact, of: Affiliation) -> Ruled {
        if self.rules.is_empty() {
            return Ok(None);
        }
        let address_scope = of.on.scopes.noted(Family::of(prefix.addr()));
        let facts =
            Facts { prefix, role, physnet, network: of.on.network(), project: of.project, address_scope };
        let Ruling { rule, guesses } = self.rules.decide(&facts);
        for (guessed, key) in &guesses {
            let fate = if guessed.announce { "does not apply to them" } else { "leaves them all out" };
            self.problems.insert(format!(
                "OVN does not tell the {key} of some addresses of role {role}, so {guessed} {fate}; \
                 unless that is meant, name the roles in its match, or match on prefix"
            ));
        }
        match rule.cloned() {
            Some(rule) if !rule.announce => {
                let is_guess = guesses.iter().any(|(guessed, _)| !guessed.announce);
                Err(Exclusion::Rule { rule, is_guess })
            }
            rule => Ok(rule),
        }
    }

    /// Warns if a subnet is announced as a whole, although a rule before `rule` leaves a part of it out.
    pub(crate) fn warn_if_partly_refused(&mut self, subnet: IpNet, rule: Option<&Rule>) {
        let earlier = self.rules.iter().take_while(|it| Some(*it) != rule).filter(|it| !it.announce);
        for refusing in earlier.filter(|_| rule.is_none_or(|own| own.announce)) {
            if let Some(part) =
                refusing.selector.prefix.iter().find(|it| subnet.contains(*it) && **it != subnet)
            {
                self.problems.insert(format!(
                    "{subnet} is announced as a whole, so {part} can be reached in spite of {refusing}; \
                     leave out the whole subnet, or announce its hosts one by one"
                ));
            }
        }
    }

    pub(crate) fn bookmark(&self) -> Bookmark {
        Bookmark { candidates: self.candidates.len(), left_out: self.left_out.len() }
    }

    /// Finishes the addresses of one gateway. One that has several roles shares the fate of the first. A subnet or a
    /// gateway's address that a rule leaves out stays wired only while an address behind it needs that.
    pub(crate) fn settle_rules(&mut self, start: Bookmark) {
        if self.rules.iter().all(|rule| rule.announce) {
            return;
        }
        let mut own = self.candidates.split_off(start.candidates);
        let rank = |role: Role| (role == Role::BalancerFloatingIp, role);
        let refused = self.left_out[start.left_out..].iter();
        let refused = refused.filter(|it| matches!(it.cause, Exclusion::Rule { .. }));
        let mut first_refused = BTreeMap::new();
        for it in refused {
            let first = first_refused.entry(it.prefix).or_insert(rank(it.origin.role));
            *first = rank(it.origin.role).min(*first);
        }
        own.retain(|it| first_refused.get(&it.prefix).is_none_or(|first| *first >= rank(it.origin.role)));

        let subnet_of =
            |it: &Candidate| if let Path::Inside { subnet, .. } = it.path { Some(subnet) } else { None };
        let subnets: BTreeSet<_> = own.iter().filter_map(subnet_of).collect();
        own.retain(|it| !(it.is_refused() && it.is_subnet()) || subnets.contains(&it.prefix));
        let next_hop_of = |it: &Candidate| if let Path::Subnet { via } = it.path { Some(via) } else { None };
        let next_hops: BTreeSet<_> = own.iter().filter_map(next_hop_of).collect();
        own.retain(|it| !it.is_refused() || it.is_subnet() || next_hops.contains(&it.prefix.addr()));
        self.candidates.append(&mut own);
    }
}
