//! Reads the daemon's answer to `status` from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.

use serde_json::json;

use super::document::{BalancerStatus, DaemonStatus, FORMAT, NodeStatus};
use super::socket;

/// Returns what `status` prints for an answer, or `None` if it refuses the answer.
pub fn printed(answer: &[u8]) -> Option<String> {
    socket::parse(answer).ok().map(|status| status.to_text())
}

/// Returns a valid answer, in which each text has an escape character.
pub fn seeds() -> Vec<Vec<u8>> {
    let (node, load_balancers) = (Some(NodeStatus::default()), Some(BalancerStatus::default()));
    let mut status =
        json!(DaemonStatus { format: FORMAT, time: 9000, node, load_balancers, ..DaemonStatus::default() });
    let text = "a\u{1b}";
    status["version"] = json!(text);
    status["problems"] = json!([{"kind": "source", "text": text}]);
    status["warnings"] = json!([text]);
    let node = &mut status["node"];
    node["sources"] =
        json!([{"name": text, "problem": text, "since": 1, "server": text, "last_message": 8999}]);
    node["waiting"] = json!([{"subject": text, "why": text}]);
    node["last_pass"] = json!({"time": 8000, "seconds": 0.5, "actions": 1});
    node["recent"] =
        json!([{"time": 1, "action": text, "object": text, "subject": text, "reason": text, "drift": false}]);
    status["load_balancers"]["leader"] = json!(true);
    status["load_balancers"]["pending"] = json!({uuid::Uuid::max().to_string(): {"since": 1, "why": text}});
    vec![status.to_string().into()]
}
