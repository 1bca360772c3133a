//! A role that computes for longer than any timer of the server or of the client.

use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::ovsdb::{Client, Options};
use ovn_reconciler::stand_in::{run_role, run_role_within};
use reconcilers::db::{Conditions, Op};
use reconcilers::lb::Northbound;
use testkit::ovsdb::Server;
use testkit::wait::eventually;

use crate::zoo::options;

#[test]
fn a_busy_role_answers_probes_keeps_its_lock_and_does_not_find_the_server_silent() {
    let server = Server::copy_of(testkit::fixtures::alpha("nb.db"));
    let remote = server.listen_with_probe("OVN_Northbound", "NB_Global");
    let spawn =
        |options| Client::<Northbound>::spawn(options, Conditions::default(), Arc::default()).unwrap();
    let role = async {
        let holder = spawn(Options { lock: Some("lock".into()), ..options(&remote) });
        let second = Some(Duration::from_secs(1));
        let impatient = spawn(Options { probe: second, heartbeat: second, ..options(&server.remote()) });
        let mut since = Vec::new();
        for client in [&holder, &impatient] {
            client.ready().await.unwrap();
            since.push(client.status().connected_since);
        }
        // Nothing is awaited here, so the role's thread runs no task.
        let before = server.answered_probes();
        eventually("the server has had three answers", || server.answered_probes() >= before + 3);
        let statuses = [holder.status(), impatient.status()];
        assert_eq!(Vec::from_iter(statuses.iter().map(|status| status.connected_since)), since);
        assert_eq!(statuses.map(|status| status.error), [None, None]);
        holder.transact(vec![Op::Assert("lock")]).await.unwrap();
    };
    run_role(role).unwrap();
}

/// The server sends no probes on a Unix socket, so only the holder can end its connection.
#[test]
fn a_stuck_role_gives_up_its_lock_and_asks_for_it_again_only_when_it_goes_on() {
    let server = Server::copy_of(testkit::fixtures::alpha("nb.db"));
    let remote = server.remote();
    let spawn = || {
        let locking = Options { lock: Some("lock".into()), ..options(&remote) };
        Client::<Northbound>::spawn(locking, Conditions::default(), Arc::default()).unwrap()
    };
    let role = async {
        let holder = spawn();
        holder.ready().await.unwrap();
        holder.transact(vec![Op::Assert("lock")]).await.unwrap();
        let standby = || {
            run_role(async {
                let standby = spawn();
                eventually("the standby has the lock", || standby.status().lock_held);
            })
        };
        std::thread::scope(|scope| scope.spawn(standby).join().unwrap().unwrap());
        eventually("the holder knows that it has lost it", || !holder.status().lock_held);
        // That is many times the delay before a new connection.
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(holder.status().connected_since, None);
        let regained = async {
            while !holder.status().lock_held {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), regained).await.unwrap();
    };
    run_role_within(Duration::from_millis(700), role).unwrap();
}
