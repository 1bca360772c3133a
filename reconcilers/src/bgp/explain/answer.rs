//! What `explain` prints: an explanation for each address, and the counts of a range.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use serde::Serialize;

use super::lookup::Range;
use super::owner::Owner;
use crate::net::is_host;
use crate::state::{Advertisement, Via};
use crate::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Answer {
    pub addresses: Vec<Explanation>,
    pub range: Option<Range>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub prefix: IpNet,
    /// The chassis that was asked about, unless it is this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chassis: Option<Arc<str>>,
    /// The prefix through which the chassis should announce the address: itself, or its subnet.
    pub announced_as: Option<IpNet>,
    /// It should be announced or is held, and all that it needs is there, as far as the host is known. On a live host,
    /// an address that lingers counts too.
    pub in_place: bool,
    /// It is in place and, if FRR was asked, reaches a peer, by itself or in an aggregate.
    pub announced: bool,
    /// The prefix through which the host still announces an address that it should have withdrawn.
    pub lingers_as: Option<IpNet>,
    pub held: Option<Held>,
    /// The node has given up the address's gateway.
    pub fenced: bool,
    /// Each line says what has the address, and where that is.
    pub holders: Vec<String>,
    /// There are several if tenants share a range.
    pub owners: Vec<Owner>,
    /// The rule that lets it in, or all that keeps it out.
    pub reasons: Vec<String>,
    pub needs: Vec<Need>,
    /// What FRR does with the address. This and the next two are set by [`Self::note_advertisement`].
    pub advertisement: Option<String>,
    /// It is `None` unless FRR has answered.
    pub peers: Option<Vec<String>>,
    /// The kind of policy with which FRR holds it back on purpose.
    pub filtered: Option<&'static str>,
    /// The route to ask FRR about.
    #[serde(skip)]
    pub route: Option<(IpNet, Via)>,
}

/// An announcement that goes on although OVN does not call for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Held {
    pub why: String,
    pub seconds: u64,
    /// The hold ends at this age, which is `max_hold_age`.
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Need {
    pub object: String,
    /// Says whether the host has the object, unless the host is not known.
    pub present: Option<bool>,
    pub problem: Option<String>,
}

impl Answer {
    /// Tells whether all that was asked about is announced. A subnet is judged by itself, whatever is inside it.
    pub fn is_announced(&self) -> bool {
        let all = || self.addresses.iter().all(|it| it.announced);
        let Some(range) = &self.range else { return all() };
        match self.addresses.iter().find(|it| it.prefix == range.prefix) {
            Some(subnet) => subnet.announced,
            None => all() && (range.shown == range.total || range.in_place == range.total),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let range = self.range.as_ref().filter(|range| range.total > 0);
        let is_inside = |it: &Explanation| range.is_some_and(|range| range.prefix != it.prefix);
        let texts =
            self.addresses.iter().map(|it| if is_inside(it) { format!("{it:#}") } else { it.to_string() });
        write!(f, "{}", texts.format("\n"))?;
        let Some(&Range { prefix, total, here, shown, partial, .. }) = range else { return Ok(()) };
        let announced = self.addresses.iter().filter(|it| is_inside(it) && it.announced).count();
        let node = self.addresses.first().map(Explanation::node).unwrap_or_default();
        writeln!(
            f,
            "\nInside {prefix}: {total} known, {here} tied to {node}, {shown} shown, {announced} of those announced."
        )?;
        if shown < total {
            writeln!(f, "Ask about a narrower range to see the other {}.", total - shown)?;
        }
        if partial {
            writeln!(f, "OVN may have more: it is out of reach, and only some of its rows are known.")?;
        }
        Ok(())
    }
}

impl Explanation {
    /// Takes FRR's answer about [`Self::route`], or why it gave none. Only what reaches a peer stays announced.
    pub fn note_advertisement(&mut self, answer: Result<Advertisement, String>) {
        self.announced &= answer.as_ref().is_ok_and(|it| !it.peers().is_empty());
        self.filtered = answer.as_ref().ok().and_then(Advertisement::filter).map(Into::into);
        self.advertisement =
            Some(answer.as_ref().map_or_else(|why| format!("cannot ask: {why}"), ToString::to_string));
        self.peers = answer.ok().map(|it| it.peers().to_vec());
    }

    fn node(&self) -> String {
        self.chassis.as_ref().map_or("this node".to_owned(), |name| format!("chassis {}", printable(name)))
    }

    fn verdict(&self) -> String {
        let node = self.node();
        let state = if self.held.is_some() { "held" } else { "wired" };
        match (self.in_place, self.announced) {
            (true, false) if self.filtered.is_some() => {
                format!("is {state} on {node}, and FRR's policy holds it back")
            }
            (true, false) if self.peers.is_some() => {
                format!("is {state} on {node}, but FRR sends it to no peer")
            }
            (true, false) => {
                format!("is {state} on {node}, but FRR cannot be asked whether it reaches a peer")
            }
            _ if self.lingers_as.is_some() => format!("is still announced by {node}, but should not be"),
            (true, true) if self.held.is_some() => format!("is announced by {node}, which holds it"),
            (true, true) if self.filtered.is_some() => format!("is announced by {node}, in an aggregate"),
            (true, true) => format!("is announced by {node}"),
            _ if self.announced_as.is_some() => {
                format!("should be announced by {node}, but something that it needs is not there")
            }
            _ if self.fenced => format!("is not announced by {node}, which is fenced"),
            _ => format!("is not announced by {node}"),
        }
    }
}

/// The alternate form is for the many addresses of a range. It leaves out the needs that are met.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what: &dyn fmt::Display = if is_host(self.prefix) { &self.prefix.addr() } else { &self.prefix };
        writeln!(f, "{what} {}.", self.verdict())?;
        let need = |need: &Need| match (need.present, &need.problem) {
            (_, Some(problem)) => format!("NO  {}  ({problem})", need.object),
            (Some(_), None) => format!("ok  {}", need.object),
            (None, None) => need.object.clone(),
        };
        let sections = [
            ("What", self.holders.clone()),
            ("Owner", self.owners.iter().map(ToString::to_string).collect()),
            ("Why", self.reasons.clone()),
            (
                "Needs",
                self.needs.iter().filter(|it| it.problem.is_some() || !f.alternate()).map(need).collect(),
            ),
            ("FRR", self.advertisement.iter().cloned().collect()),
        ];
        for (title, lines) in sections {
            for (at, line) in lines.iter().enumerate() {
                writeln!(f, "  {:<6} {}", if at == 0 { title } else { "" }, printable(line))?;
            }
        }
        Ok(())
    }
}
