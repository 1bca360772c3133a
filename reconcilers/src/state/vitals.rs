//! How the programs that carry the node's packets were last seen to be doing.

use serde::{Deserialize, Serialize};

/// Each field is `None` while its evidence is out of sight, or was not looked for. That is never a fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    pub vswitchd: Option<Pulse>,
    /// Whether the integration bridge has flows both in its first table and in a later one, as OVN's are.
    pub has_ovn_flows: Option<bool>,
    pub controller: Option<ControllerState>,
    pub zebra: Option<Pulse>,
    pub bgpd: Option<Pulse>,
}

/// What a daemon does with a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pulse {
    Answers,
    Hung,
    Stopped,
}

/// What is known of ovn-controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControllerState {
    /// It answers, and follows the Southbound database.
    Answers,
    /// It runs, but its control socket is out of reach.
    Runs,
    /// It answers that it has no connection to the Southbound database.
    Disconnected,
    /// The OpenFlow connections that it had to the integration bridge are gone.
    Detached,
    Hung,
    Stopped,
}

impl Vitals {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

impl Pulse {
    pub fn is_silent(self) -> bool {
        self != Self::Answers
    }
}
