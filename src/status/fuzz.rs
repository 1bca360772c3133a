//! Fuzzing of HTTP requests, and of the daemon's answer to `status`.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use futures_util::FutureExt;
use serde_json::json;

use super::document::{BalancerStatus, FORMAT, Node, Status};
use super::{http, socket};
use crate::fuzz::{Parser, assert_inert};

pub const REQUEST: Parser = Parser {
    name: "HTTP request",
    rounds: 1000,
    seeds: || vec!["GET /metrics?a=b HTTP/1.1\r\nHost: a\r\n\r\n".into()],
    accepts: |mut input| http::read_request(&mut input).now_or_never().unwrap().unwrap().is_some(),
};
pub const ANSWER: Parser = Parser {
    name: "status",
    rounds: 500,
    seeds,
    accepts: |input| socket::parse(input).map(|status| assert_inert(&status.to_text())).is_ok(),
};

/// Each text has an escape in it.
fn seeds() -> Vec<Vec<u8>> {
    let (node, load_balancers) = (Some(Node::default()), Some(BalancerStatus::default()));
    let mut status = json!(Status { format: FORMAT, time: 9000, node, load_balancers, ..Status::default() });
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
