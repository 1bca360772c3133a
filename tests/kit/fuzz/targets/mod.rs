//! The fuzz targets. `fuzz/run` gives them to libFuzzer, and `cargo test` damages their seeds at random.
//!
//! A parser that is private to its folder is reached through the `fuzz.rs` there. No target opens a socket,
//! or a file that its input names. A panic is a finding.

mod balancers;
mod config;
mod fabric;
pub mod fields;
pub mod nodes;
mod protocols;
mod snapshot;

use reconcilers::text::printable;

/// One parser under test.
pub struct Parser {
    pub name: &'static str,
    /// How many damaged seeds `cargo test` tries.
    pub rounds: usize,
    /// Returns inputs that the parser accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns true if the parser accepts the input. It panics if what was read breaks a rule.
    pub accepts: fn(&[u8]) -> bool,
}

/// Parsers that are fuzzed together. The first byte of an input chooses one of them.
pub struct Target {
    pub name: &'static str,
    pub parsers: &'static [Parser],
}

pub static TARGETS: [Target; 8] = [
    Target { name: "ovsdb", parsers: &protocols::OVSDB },
    Target { name: "openflow", parsers: &[protocols::OPENFLOW] },
    Target { name: "frr", parsers: &protocols::FRR },
    Target { name: "config", parsers: &[config::INI, config::TOML, config::OCTAVIA] },
    Target { name: "external-ids", parsers: &[fields::OF_NODES, fields::OF_BALANCERS] },
    Target { name: "snapshot", parsers: &[snapshot::FILE] },
    Target { name: "fabric", parsers: &[fabric::TABLE] },
    Target { name: "host", parsers: &protocols::HOST },
];

/// This word follows each line break of the hostile texts.
pub const INTRUDER: &str = "INTRUDER";

/// Asserts that nothing in the text acts on a terminal, and that a tenant has not started a line of it.
#[track_caller]
pub fn assert_inert(text: &str) {
    for line in text.split('\n') {
        assert!(printable(line) == line && !line.starts_with(INTRUDER), "{line:?}");
    }
}
