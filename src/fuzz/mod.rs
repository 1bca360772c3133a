//! The fuzz targets. `fuzz/run` gives them to libFuzzer, and `cargo test` damages their seeds at random.
//!
//! Each parser's entry is in a `fuzz.rs` beside it. None opens a socket, or a file that its input names.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is a finding")]

#[allow(dead_code, unused_imports, reason = "only its recordings are read here")]
#[path = "../../tests/kit/src/lb/mod.rs"]
mod balancer_world;
pub(crate) mod balancers;
mod fields;
pub(crate) mod nodes;
#[cfg(test)]
mod tests;

use reconcilers::text::printable;

use crate::{cli, config, frr, kernel, openflow, ovsdb, status};

pub struct Parser {
    pub name: &'static str,
    /// How many damaged seeds `cargo test` tries.
    pub rounds: usize,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if what was read breaks a rule.
    pub accepts: fn(&[u8]) -> bool,
}

/// The first byte of an input chooses one of the parsers.
pub struct Target {
    pub name: &'static str,
    pub parsers: &'static [Parser],
}

pub static TARGETS: [Target; 7] = [
    Target { name: "ovsdb", parsers: &[ovsdb::fuzz::MESSAGES, ovsdb::fuzz::RECORDS, ovsdb::fuzz::FILE] },
    Target { name: "openflow", parsers: &[openflow::fuzz::STREAM] },
    Target { name: "frr", parsers: &[frr::fuzz::TEXT, frr::fuzz::JSON] },
    Target { name: "config", parsers: &[config::fuzz::INI, config::fuzz::TOML, config::fuzz::OCTAVIA] },
    Target { name: "external-ids", parsers: &[fields::OF_NODES, fields::OF_BALANCERS] },
    Target { name: "snapshot", parsers: &[cli::fuzz::SNAPSHOT] },
    Target {
        name: "host",
        parsers: &[
            kernel::fuzz::NETLINK,
            kernel::fuzz::TABLE_NAMES,
            status::fuzz::ANSWER,
            status::fuzz::REQUEST,
        ],
    },
];

impl Target {
    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        let seeds = self.parsers.iter().zip(0..).map(|(parser, choice)| (choice, (parser.seeds)()));
        seeds.flat_map(|(choice, seeds)| seeds.into_iter().map(move |seed| [vec![choice], seed].concat()))
    }

    pub fn run(&self, input: &[u8]) {
        if let [choice, input @ ..] = input {
            (self.parsers[usize::from(*choice) % self.parsers.len()].accepts)(input);
        }
    }
}

/// Follows each line break of the hostile texts.
const INTRUDER: &str = "INTRUDER";

/// Nothing in the text acts on a terminal, and no line of it is a tenant's.
#[track_caller]
pub(crate) fn assert_inert(text: &str) {
    for line in text.split('\n') {
        assert!(printable(line) == line && !line.starts_with(INTRUDER), "{line:?}");
    }
}
