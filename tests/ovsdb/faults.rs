//! Servers that are absent, restart or fall silent, and connections that are cut.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::unistd::setfsuid;
use ovn_reconciler::ovsdb::{Cause, Options, fetch, read_file};
use reconcilers::db::{Conditions, Op, Row, Uuid};
use serde_json::json;
use testkit::ovsdb::Server;
use testkit::relay::Relay;
use testkit::wait::eventually_async;

use crate::zoo::*;

fn unreachable(cause: &Cause) -> bool {
    matches!(cause, Cause::Unreachable(_))
}

#[tokio::test]
async fn a_restarted_server_holds_the_view_and_then_sets_only_the_rows_that_differ() {
    let mut server = standalone();
    add(&server, "bee");
    let watched = Watched::new(options(&server.remote()), Conditions::default());
    watched.shows("ant bee").await;
    server.kill();
    assert_eq!(names(&watched.fails(unreachable).await), "ant bee");
    let status = watched.client.status();
    assert_eq!((status.exhausted, status.member, status.connected_since), (true, None, None));
    assert_eq!(watched.client.transact(Vec::new()).await.unwrap_err().cause, Cause::NotSent);

    server.start();
    remove(&server, "bee");
    add(&server, "cat");
    let view = watched.until(|view, _| view.stale.is_none()).await;
    assert_eq!((&*names(&view), view.rows.sets), ("ant cat", 4));
}

#[tokio::test]
async fn attempts_that_fail_alike_do_not_wake() {
    let server = Server::copy_of(testkit::fixtures::alpha("nb.db"));
    let relay = Relay::tcp(&server).await;
    let watched = Watched::new(options(&relay.remote), Conditions::default());
    watched.client.ready().await.unwrap_err();
    assert!(watched.woke());
    eventually_async("more attempts", || relay.traffic().connections.len() > 4).await;
    assert!(!watched.woke());
}

#[tokio::test]
async fn among_several_servers_the_fit_one_is_used_and_otherwise_the_telling_error_is_given() {
    let (absent, empty, mut fit) = (Server::unstarted(), Server::empty(SCHEMA), cluster(1).remove(0));
    let options = options(&[absent.remote(), empty.remote(), fit.remote()].join(","));
    for _ in 0..8 {
        assert_eq!(names(&fetch(&options, ZOO).await.unwrap().view()), "ant");
        assert_eq!(
            names(&Watched::new(options.clone(), Conditions::default()).client.ready().await.unwrap()),
            "ant"
        );
    }
    fit.kill();
    let error = fetch(&options, ZOO).await.unwrap_err();
    assert_eq!((&error.location, &error.cause), (&empty.remote(), &Cause::NoGlobalRow { table: "Global" }));
    assert_eq!(Watched::new(options, Conditions::default()).client.ready().await.unwrap_err(), error);
}

#[tokio::test]
async fn a_socket_or_file_without_access_is_told_from_an_absent_one() {
    let server = standalone();
    for path in [server.socket(), server.file()] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o000)).unwrap();
    }
    // Root gives up its privilege over files, on this thread only. For other users this does nothing.
    let user = setfsuid(65534.into());
    let errors = [fetch(&options_for(&server), ZOO).await, read_file(server.file(), ZOO)];
    setfsuid(user);
    assert_eq!(errors.map(|result| result.unwrap_err().cause), [const { Cause::PermissionDenied }; 2]);
}

#[tokio::test]
async fn a_server_that_accepts_and_never_answers_is_given_up() {
    let server = standalone();
    let relay = Relay::tcp(&server).await;
    relay.traffic().silent = usize::MAX;
    let options = Options { timeout: Duration::from_millis(50), ..options(&relay.remote) };
    let error = fetch(&options, ZOO).await.unwrap_err();
    assert!(unreachable(&error.cause) && error.to_string().contains("no answer within 50ms"), "{error}");
}

#[tokio::test]
async fn a_cut_connection_resumes_and_is_not_sent_old_rows_again() {
    let server = cluster(1).remove(0);
    let relay = Relay::tcp(&server).await;
    let watched = Watched::new(options(&relay.remote), named(&["ant", "bee"]));
    watched.shows("ant").await;
    relay.down();
    watched.fails(unreachable).await;
    add(&server, "bee");
    add(&server, "cat");
    watched.client.set_conditions(named(&["ant", "bee", "cat"]));
    relay.up();
    watched.shows("ant bee cat").await;
    let sent = relay.traffic().to_client.clone();
    assert!(sent.contains("\"bee\"") && !sent.contains("\"ant\""), "{sent}");
}

#[tokio::test]
async fn an_update_that_cannot_be_read_is_fetched_again_and_not_passed_over() {
    let server = standalone();
    let relay = Relay::tcp(&server).await;
    let watched = Watched::new(options(&relay.remote), Conditions::default());
    watched.shows("ant").await;
    let mut expected = "ant".to_owned();
    for (name, garbled) in [("bee", r#""method" "update3""#), ("cat", r#""method":3"#), ("dog", r#""":"""#)] {
        relay.traffic().garble = Some((r#""method":"update3""#, garbled));
        add(&server, name);
        expected = format!("{expected} {name}");
        watched.shows(&expected).await;
        assert_eq!(relay.traffic().garble, None);
    }
}

#[tokio::test]
async fn a_cut_during_a_change_of_conditions_never_shows_rows_under_the_wrong_ones() {
    // Before the update that the change causes, and between that update and the reply.
    for place in ["update3", r#""result":{}"#] {
        let server = cluster(1).remove(0);
        add(&server, "bee");
        let relay = Relay::tcp(&server).await;
        let watched = Watched::new(options(&relay.remote), named(&["ant"]));
        watched.shows("ant").await;
        relay.traffic().cut_at = Some(place);
        relay.traffic().refuse = true;
        watched.client.set_conditions(named(&["bee"]));
        let view = watched.fails(unreachable).await;
        assert_eq!((&*names(&view), view.conditions), ("ant", named(&["ant"])), "{place}");

        watched.client.set_conditions(named(&["ant"]));
        relay.up();
        assert_eq!(names(&watched.until(|view, _| view.stale.is_none()).await), "ant", "{place}");
        watched.client.set_conditions(named(&["bee"]));
        watched.shows("bee").await;
    }
}

#[tokio::test]
async fn probes_keep_an_idle_connection_and_end_a_half_open_one() {
    let server = standalone();
    let relay = Relay::tcp(&server).await;
    let probe = Some(Duration::from_millis(300));
    let watched = Watched::loaded(Options { probe, ..options(&relay.remote) }).await;
    let since = watched.client.status().last_message;
    eventually_async("probes are answered", || relay.traffic().to_client.matches("\"probe\"").count() >= 2)
        .await;
    assert!(watched.client.status().last_message > since);

    watched.until(|view, _| view.stale.is_none()).await;
    relay.silence();
    add(&server, "bee");
    watched.fails(|cause| matches!(cause, Cause::Lost(why) if why.contains("probe"))).await;
    watched.shows("ant bee").await;
}

#[tokio::test]
async fn a_server_that_hangs_makes_the_view_stale_and_keeps_its_connection() {
    let server = standalone();
    let heartbeat = Some(Duration::from_millis(300));
    let watched = Watched::loaded(Options { heartbeat, ..options(&server.remote()) }).await;
    let before = watched.client.status();
    eventually_async("an echo is answered", || watched.client.status().last_current > before.last_current)
        .await;

    server.signal("STOP");
    watched.fails(|cause| matches!(cause, Cause::Silent(_))).await;
    assert_eq!(names(&watched.client.view()), "ant");
    server.signal("CONT");
    watched.until(|view, _| view.stale.is_none()).await;
    assert_eq!(watched.client.status().connected_since, before.connected_since);
}

#[tokio::test]
async fn the_probes_of_a_server_are_answered() {
    let address = testkit::ovsdb::free_address();
    let server = Server::copy_of(testkit::fixtures::alpha("nb.db"));
    let listener =
        json!({"target": format!("ptcp:{}:{}", address.port(), address.ip()), "inactivity_probe": 1000});
    server.transact(json!([
        "OVN_Northbound",
        {"op": "insert", "table": "Connection", "row": listener, "uuid-name": "c"},
        {"op": "update", "table": "NB_Global", "where": [], "row": {"connections": ["named-uuid", "c"]}},
    ]));
    let zoo = standalone();
    server.control(&["ovsdb-server/add-remote", "db:OVN_Northbound,NB_Global,connections"]);
    std::fs::copy(zoo.file(), server.dir().join("zoo")).unwrap();
    server.control(&["ovsdb-server/add-db", server.dir().join("zoo").to_str().unwrap()]);

    let watched = Watched::loaded(Options { probe: None, ..options(&format!("tcp:{address}")) }).await;
    // A server sends a second probe only if the first was answered.
    let mut heard = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    eventually_async("three probes on one connection", || {
        let status = watched.client.status();
        let times = heard.entry(status.connected_since).or_default();
        times.insert(status.last_message);
        status.connected_since.is_some() && times.len() > 3
    })
    .await;
}

#[tokio::test]
async fn a_transaction_whose_reply_is_lost_is_reported_as_unknown_and_not_repeated() {
    let server = standalone();
    let relay = Relay::tcp(&server).await;
    let watched = Watched::loaded(options(&relay.remote)).await;
    relay.traffic().cut_after = Some(0);
    let insert = Op::insert("Animal", Uuid::from_u128(1), &Row::default().with("name", "bee"));
    assert_eq!(watched.client.transact(vec![insert]).await.unwrap_err().cause, Cause::Unanswered);
    watched.shows("ant bee").await;
    assert_eq!(relay.traffic().to_server.matches("transact").count(), 1);
}
