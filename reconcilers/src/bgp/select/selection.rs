//! What a reader has found for one chassis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::announcement::{Candidate, LeftOut, Origin, RoutedSubnet};
use super::claims::Claim;
use super::exclusion::Exclusion;
use super::provider::{Provider, Providers};
use crate::db::Clauses;
use crate::net::{Asn, Invalid};
use crate::rules::Rules;
use crate::vpn::Vni;

/// How the annotated routers of one VNI are served.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct VniRouters {
    /// If no valid annotation names the AS, it is unknown until FRR can be read.
    pub asn: Option<Asn>,
    /// The AS for the method to record, while a router goes on in spite of its gateway's annotations.
    pub kept_asn: Option<Asn>,
    /// The flat network and the VLAN network that the routers are on. Device names allow one of each.
    pub providers: [Option<Arc<Provider>>; 2],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    pub rules: Rules,
    pub providers: Providers,
    pub routers: BTreeMap<Vni, VniRouters>,
    pub candidates: Vec<Candidate>,
    /// The candidates of [`Claim::Interface`].
    pub interfaces: Vec<Candidate>,
    pub routed: Vec<RoutedSubnet>,
    pub left_out: Vec<LeftOut>,
    /// Warnings for the operator.
    pub problems: BTreeSet<String>,
    /// Selects the rows of ports that were read, beyond those that the reader always needs.
    pub clauses: Clauses,
    /// A pass stops at the first obstacle, and does not look behind it. A survey goes on, and lists every cause.
    pub is_survey: bool,
}

impl Selection {
    pub(super) fn new(providers: Providers, rules: &Rules) -> Self {
        let mut found = Self { providers, rules: rules.clone(), ..Self::default() };
        // A mistyped name would let through all that the rule is meant to leave out.
        for rule in rules.iter().filter(|rule| !rule.announce) {
            for physnet in rule.selector.physnet.iter().filter(|it| found.providers.lacks(it)) {
                found.problems.insert(format!(
                    "no network of OVN's is on the physical network {physnet:?}, which {rule} names; check its spelling"
                ));
            }
        }
        found
    }

    pub(super) fn leave_out(&mut self, prefix: impl Into<IpNet>, origin: Origin, cause: Exclusion) {
        self.left_out.push(LeftOut { prefix: prefix.into(), origin, cause });
    }

    /// Takes out all that is about a prefix.
    pub fn take_claims(&mut self) -> impl Iterator<Item = Claim> {
        (self.candidates.drain(..).map(Claim::Candidate))
            .chain(self.interfaces.drain(..).map(Claim::Interface))
            .chain(self.routed.drain(..).map(Claim::Routed))
            .chain(self.left_out.drain(..).map(Claim::LeftOut))
    }

    pub fn warn(&mut self, problem: String) {
        self.problems.insert(problem);
    }

    /// Warns of the values in a row that could not be parsed.
    pub fn warn_of_invalid<'a>(
        &mut self,
        kind: &str,
        name: &str,
        problems: impl IntoIterator<Item = &'a Invalid>,
    ) {
        let line = |problem| format!("{kind} {name}: {problem}, and is skipped; correct the row in OVN");
        self.problems.extend(problems.into_iter().map(line));
    }
}
