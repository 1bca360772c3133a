//! Running daemons and their tools, and waiting for what a backend reads.

use std::fmt::Debug;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ovn_reconciler::reading::Reading;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command, package: &str) -> Self {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}: install {package}")))
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]), "dash");
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub async fn wait_until_it_listens(&mut self, socket: &std::path::Path) {
        eventually(&format!("{} listens", socket.display()), || {
            assert_eq!(self.0.try_wait().unwrap(), None, "the daemon of {} has ended", socket.display());
            std::os::unix::net::UnixStream::connect(socket).is_ok()
        })
        .await;
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn run(command: &mut Command, package: &str) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}: install {package}"));
    assert!(output.status.success(), "{command:?} (of {package}): {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Looks again only when woken, so that a change which wakes nobody fails the test.
async fn woken<T: Debug, U>(
    wake: &Notify,
    read: impl Fn() -> Reading<T>,
    pick: impl Fn(Reading<T>) -> Option<U>,
) -> U {
    loop {
        if let Some(found) = pick(read()) {
            return found;
        }
        timeout(PATIENCE, wake.notified()).await.unwrap_or_else(|_| panic!("it stays at {:#?}", read()));
    }
}

pub async fn known<T: Debug>(wake: &Notify, read: impl Fn() -> Reading<T>, holds: impl Fn(&T) -> bool) -> T {
    woken(wake, read, |reading| match reading {
        Reading::Known(value) if holds(&value) => Some(value),
        _ => None,
    })
    .await
}

pub async fn failed<T: Debug>(wake: &Notify, read: impl Fn() -> Reading<T>, cause: &str) -> String {
    woken(wake, read, |reading| match reading {
        Reading::Failed(why) if why.contains(cause) => Some(why),
        _ => None,
    })
    .await
}

/// Takes the pending notification, if there is one.
pub fn was_woken(wake: &Notify) -> bool {
    std::pin::pin!(wake.notified()).enable()
}

#[track_caller]
pub fn assert_all_ok(outcomes: Vec<Result<(), String>>, count: usize) {
    assert_eq!(outcomes, vec![Ok(()); count]);
}
