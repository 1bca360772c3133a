//! A role that computes for longer than any timer of the server or of the client.

use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::ovsdb::{Client, Options};
use ovn_reconciler::stand_in::run_role;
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
