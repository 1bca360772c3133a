//! Raft clusters: members that die, are cut off, lag, lose the lead or are rebuilt.

use ovn_reconciler::ovsdb::{Cause, Options, fetch, read_file};
use testkit::ovsdb::Server;
use testkit::pki::Pki;

use crate::zoo::*;

fn in_use(watched: &Watched, remotes: &[String]) -> usize {
    let member = watched.client.status().member.unwrap().to_string();
    remotes.iter().position(|remote| *remote == member).unwrap()
}

fn leads(server: &Server) -> bool {
    server.control(&["cluster/status", "Zoo"]).contains("Role: leader")
}

/// Commits through a cluster that may be in an election. Safe to repeat.
async fn rename_ant(options: &Options, name: &str) {
    let writer = Watched::new(Options { leader_only: true, ..options.clone() }, Default::default());
    loop {
        let view = writer.until(|view, _| view.stale.is_none()).await;
        let ant = view.rows.rows.keys().next().unwrap().1;
        let rename = reconcilers::db::Op::update("Animal", ant, [("name", name.into())]);
        match writer.client.transact(vec![rename]).await {
            Ok(_) => return,
            Err(error) => assert!(matches!(error.cause, Cause::NotSent | Cause::Unanswered), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_cid_among_the_remotes_admits_only_that_cluster() {
    let (named, other, alone) = (cluster(1).remove(0), cluster(1).remove(0), standalone());
    let cid = named.tool(&["db-cid", "db"]);
    let read = async |server: &Server| fetch(&options(&format!("{},cid:{cid}", server.remote())), ZOO).await;
    assert_eq!(names(&read(&named).await.unwrap().view()), "ant");
    for server in [other, alone] {
        assert_eq!(read(&server).await.unwrap_err().cause, Cause::NotOfCluster(cid.trim().parse().unwrap()));
    }
}

#[tokio::test]
async fn over_tls_the_death_of_the_member_in_use_changes_no_row_and_the_next_change_arrives() {
    let pki = Pki::create();
    let identity = pki.issue("server");
    let mut members = cluster(3);
    let remotes: Vec<String> = members.iter_mut().map(|member| member.listen(Some(&identity))).collect();
    let options = Options { tls: Some(tls(&pki.issue("client"))), ..options(&remotes.join(",")) };
    members.iter().for_each(|member| member.wait_connected("Zoo"));
    let watched = Watched::loaded(options.clone()).await;

    let victim = in_use(&watched, &remotes);
    members[victim].kill();
    let moved = watched.until(|view, _| {
        assert_eq!((&*names(view), view.rows.sets), ("ant", 1));
        view.stale.is_none() && in_use(&watched, &remotes) != victim
    });
    moved.await;
    rename_ant(&options, "bee").await;
    assert_eq!(watched.shows("bee").await.rows.sets, 2);
}

#[tokio::test]
async fn a_member_that_is_cut_off_is_left_and_is_never_current() {
    let members = cluster(3);
    let remotes: Vec<String> = members.iter().map(Server::remote).collect();
    let options = options(&remotes.join(","));
    let watched = Watched::loaded(options.clone()).await;
    let victim = in_use(&watched, &remotes);
    let pinned = Watched::loaded(crate::zoo::options(&remotes[victim])).await;

    members[victim].control(&["cluster/failure-test", "stop-raft-rpc"]);
    assert_eq!(names(&pinned.fails(|cause| *cause == Cause::CutOff).await), "ant");
    assert_eq!(fetch(&options_for(&members[victim]), ZOO).await.unwrap_err().cause, Cause::CutOff);
    rename_ant(&options, "bee").await;
    watched.shows("bee").await;
    assert_ne!(in_use(&watched, &remotes), victim);
    assert!(pinned.client.view().stale.is_some());

    members[victim].control(&["cluster/failure-test", "clear"]);
    pinned.shows("bee").await;
}

#[tokio::test]
async fn a_member_with_older_data_is_rejected_until_it_has_caught_up() {
    let mut server = cluster(1).remove(0);
    let old = std::fs::read(server.file()).unwrap();
    let watched = Watched::loaded(options(&server.remote())).await;
    for name in ["b", "c", "d", "e"] {
        add(&server, name);
    }
    watched.shows("ant b c d e").await;
    watched.client.transact(Vec::new()).await.unwrap();
    server.kill();
    std::fs::write(server.file(), old).unwrap();
    server.start();
    assert_eq!(names(&watched.fails(|cause| *cause == Cause::Behind).await), "ant b c d e");
    for name in ["v", "w", "x", "y"] {
        add(&server, name);
    }
    watched.shows("ant v w x y").await;
}

#[tokio::test]
async fn a_server_of_another_cluster_is_used_only_when_no_member_answers() {
    let (mut ours, mut other) = (cluster(1).remove(0), cluster(1).remove(0));
    add(&other, "stranger");
    other.kill();
    let watched = Watched::loaded(options(&format!("{},{}", ours.remote(), other.remote()))).await;
    other.start();
    other.wait_connected("Zoo");
    let since = watched.client.status().connected_since;
    ours.control(&["ovsdb-server/reconnect"]);
    let view = watched.until(|view, status| view.stale.is_none() && status.connected_since != since).await;
    assert_eq!(names(&view), "ant");

    ours.kill();
    watched.shows("ant stranger").await;
}

#[tokio::test]
async fn a_client_with_a_lock_follows_the_leader() {
    let mut members = cluster(3);
    let remotes: Vec<String> = members.iter().map(Server::remote).collect();
    let options = Options { lock: Some("keeper".into()), ..options(&remotes.join(",")) };
    let watched = Watched::loaded(options).await;
    let old = in_use(&watched, &remotes);
    assert!(leads(&members[old]) && watched.client.status().lock_held);
    let follower = Options { leader_only: true, ..options_for(&members[(old + 1) % 3]) };
    assert_eq!(fetch(&follower, ZOO).await.unwrap_err().cause, Cause::NotLeader);

    members[old].control(&["cluster/failure-test", "transfer-leadership"]);
    watched.until(|_, status| status.lock_held && in_use(&watched, &remotes) != old).await;
    assert!(leads(&members[in_use(&watched, &remotes)]));

    // The file of a member that joined later, and has seen an election.
    members[2].kill();
    assert_eq!(read_file(members[2].file(), ZOO).unwrap().view(), watched.client.view());
}

#[tokio::test]
async fn a_relay_serves_readers_and_is_no_leader() {
    let source = standalone();
    let mut relay = Server::copy_of(testkit::fixtures::alpha("nb.db"));
    relay.kill();
    relay.add_args([format!("relay:Zoo:{}", source.remote())]);
    relay.start();
    let watched = Watched::loaded(options(&relay.remote())).await;
    add(&source, "bee");
    watched.shows("ant bee").await;
    let writer = Options { leader_only: true, ..options_for(&relay) };
    assert_eq!(fetch(&writer, ZOO).await.unwrap_err().cause, Cause::NotLeader);
}

#[tokio::test]
async fn a_member_that_falls_silent_is_left_for_another_even_with_new_conditions_unanswered() {
    let members = cluster(3);
    let remotes: Vec<String> = members.iter().map(Server::remote).collect();
    members.iter().for_each(|member| member.wait_connected("Zoo"));
    let heartbeat = Some(std::time::Duration::from_millis(500));
    let watched = Watched::loaded(Options { heartbeat, probe: None, ..options(&remotes.join(",")) }).await;

    for asks_anew in [false, true] {
        let victim = in_use(&watched, &remotes);
        members[victim].signal("STOP");
        if asks_anew {
            watched.client.set_conditions(named(&["ant"]));
        }
        let view =
            watched.until(|view, _| view.stale.is_none() && in_use(&watched, &remotes) != victim).await;
        assert_eq!(names(&view), "ant");
        members[victim].signal("CONT");
    }
}
