//! The program as its users run it.

#![allow(clippy::unwrap_used, clippy::panic)]

mod agreement;
mod bad_input;
mod balancer_role;
mod cleanup;
mod cloud_beta;
mod conditions;
mod configuration;
mod daemon;
mod daemon_answers;
mod dashboard;
mod drain;
mod drivers;
mod explain;
mod fabric;
mod fencing;
mod filtered;
mod golden;
mod hostile;
mod in_flight;
mod limits;
mod node;
mod once;
mod other_chassis;
mod overview;
mod protected_hosts;
mod readiness;
mod reload;
mod rules;
mod saved_inputs;
mod situations;
mod soak;
mod status;
mod topology;
mod wrong_databases;

use std::path::Path;
use std::process::{Command, Output};

/// Runs the program in `dir`, with arguments that are separated by white space.
fn run_in(dir: &Path, args: &str) -> Output {
    Command::new(node::PROGRAM).args(args.split_whitespace()).current_dir(dir).output().unwrap()
}

/// Asserts that a run ended with this status, and returns its stdout.
#[track_caller]
fn stdout(output: Output, status: i32) -> String {
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// Asserts that a run ended with status 2, printed no result, and said all these things.
#[track_caller]
fn assert_refused(output: Output, words: &[&str]) {
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(stdout(output, 2), "");
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in: {said}");
}
