//! Gives a test or a daemon user, network and mount namespaces of its own, which takes no privilege.

use std::ffi::OsStr;
use std::process::Command;

use crate::process::command;

/// This variable is set in the process that runs a test inside its namespaces.
const INSIDE: &str = "OVN_RECONCILER_TEST_HOST";

/// Prepares a command that runs as root of new namespaces.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut unshare = command("unshare");
    unshare.args(["--map-root-user", "--net", "--mount"]).arg(program);
    unshare
}

/// Runs the calling test again inside new namespaces, where this returns true. Outside, it returns false
/// once that run has passed.
pub fn enter_namespaces() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let output = isolated(std::env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture", "--include-ignored"])
        .env(INSIDE, "1")
        .output()
        .expect("install util-linux");
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && text.contains("1 passed"),
        "in a user namespace, which this host must allow:\n{text}"
    );
    print!("{text}");
    false
}
