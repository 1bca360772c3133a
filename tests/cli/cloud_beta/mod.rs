//! Cloud beta, whose rows the real Neutron and Octavia wrote. Its README names every address used here.

mod balancers;
mod bgp;

use std::path::PathBuf;

use serde_json::Value;
use testkit::fixtures::fixture;

use crate::{run_in, stdout};

/// The folders that hold the cloud with each kind of floating IP.
const CENTRALISED: &str = ".";
const DISTRIBUTED: &str = "distributed";

fn beta(name: &str) -> PathBuf {
    fixture("clouds/beta").join(name)
}

/// Returns the JSON that a command prints about the databases in the folder `cloud`.
#[track_caller]
fn ask(cloud: &str, command: &str, status: i32) -> Value {
    let args = format!("{command} --format json --nb {cloud}/nb.db --sb {cloud}/sb.db");
    serde_json::from_str(&stdout(run_in(&beta(""), &args), status)).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Returns the objects of one kind in the output of `desired`.
fn objects<'a>(desired: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&desired["objects"]).map(|entry| &entry["object"]).filter(move |object| object["kind"] == kind)
}
