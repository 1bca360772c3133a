//! What a reader has found for one chassis.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::announcement::{Candidate, LeftOut, Origin};
use super::exclusion::Exclusion;
use super::provider::Providers;
use crate::db::Clause;
use crate::net::Invalid;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    pub providers: Providers,
    pub candidates: Vec<Candidate>,
    pub left_out: Vec<LeftOut>,
    /// Warnings for the operator.
    pub problems: BTreeSet<String>,
    /// Selects the rows of ports that were read, beyond those that the reader always needs.
    pub clauses: BTreeSet<Clause>,
    /// A pass stops at the first obstacle, and does not look behind it. A survey goes on, and lists every cause.
    pub is_survey: bool,
}

impl Selection {
    pub(super) fn leave_out(&mut self, prefix: impl Into<IpNet>, origin: Origin, cause: Exclusion) {
        self.left_out.push(LeftOut { prefix: prefix.into(), origin, cause });
    }

    /// Leaves out the candidates whose network the method cannot serve. `cause` picks them, and says why.
    pub fn decline(&mut self, cause: impl Fn(&Candidate) -> Option<Exclusion>) {
        for candidate in std::mem::take(&mut self.candidates) {
            match cause(&candidate) {
                Some(cause) => self.leave_out(candidate.prefix, candidate.origin, cause),
                None => self.candidates.push(candidate),
            }
        }
    }

    /// Takes over what another selection has left out or found wrong.
    pub fn absorb_remarks(&mut self, part: &mut Self) {
        self.left_out.append(&mut part.left_out);
        self.problems.append(&mut part.problems);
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
