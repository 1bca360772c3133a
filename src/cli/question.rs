//! What a command and the daemon say to each other. Both must be of one version, so only the first two messages have
//! a form that must last.
//!
//! ```text
//! command: Opening              daemon: Reception, and then Basis or why it has none
//!
//! plan, desired, check          daemon: the output
//! explain                       daemon: Query;          command: Lookup or null;  daemon: Explained
//! snapshot                      daemon: SnapshotParts;  command: a boolean;       daemon: OVN's rows, if true
//! ```
//!
//! While OVN answers, the command reads the whole cloud itself. The daemon thus never has more rows than it needs.

use std::sync::Arc;

use reconcilers::bgp::Memory;
use reconcilers::state::Observed;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::warn;

use super::args::{DesiredFormat, PlanFormat};
use crate::config::Config;
use crate::node::{StaleSource, Staleness};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub version: String,
    /// The [`Config`] that the command line names. The daemon answers only if it has the same.
    pub config: Option<Value>,
    /// A [`Question`], which another version may not understand.
    pub question: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Plan { format: PlanFormat, colour: bool, check: bool },
    Desired { format: DesiredFormat },
    Check,
    Explain { what: String },
    Snapshot,
}

/// The daemon sends this at once, so that a command soon knows if it hangs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reception {
    Accepted,
    OtherVersion(String),
    /// These options differ.
    OtherConfig(Vec<String>),
}

/// What the answer rests on.
#[derive(Serialize, Deserialize)]
pub struct Basis {
    pub note: DaemonNote,
    pub config: Config,
    /// OVN's server, if it has just answered the daemon.
    pub server: Option<String>,
}

/// The field `daemon` of a document that holds the daemon's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonNote {
    pub version: String,
    pub stale: Vec<StaleSource>,
}

impl DaemonNote {
    /// Logs what is not current. `tense` is "is" for a daemon that has just answered, and "was" for a snapshot.
    pub fn warn_of_stale(&self, tense: &str) {
        for StaleSource { name, kind, why, age } in &self.stale {
            let rows = match (kind, age) {
                (_, Some(age)) => format!(", with rows from {age} s before"),
                (Staleness::OutOfReach, None) => ", with no rows".to_owned(),
                (Staleness::Unreadable | Staleness::Late, None) => String::new(),
            };
            warn!("the daemon's view of {name} {tense} stale{rows}: {why}");
        }
    }
}

/// All of a node's snapshot but its configuration and OVN's rows.
#[derive(Serialize, Deserialize)]
pub struct SnapshotParts<Rows> {
    pub chassis: Option<Arc<str>>,
    pub observed: Observed,
    pub memory: Memory,
    pub ovs: Rows,
}
