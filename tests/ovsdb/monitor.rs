//! A client of one healthy server: rows, conditions, wake-ups and schemas.

use std::sync::Arc;

use ovn_reconciler::ovsdb::{Cause, fetch};
use reconcilers::db::{Clause, Conditions, Datum, Row};
use serde_json::json;
use testkit::fixtures::alpha;
use testkit::ovsdb::{Server, view_where};
use testkit::relay::Relay;
use testkit::wait::eventually_async;

use crate::zoo::*;

#[tokio::test]
async fn a_view_is_unknown_until_loaded_and_then_has_defaults_and_names_what_the_schema_lacks() {
    let mut server = standalone();
    let remote = server.listen(None);
    let watched = Watched::new(options(&remote), Conditions::default());
    assert_eq!(watched.client.view().stale, Some(format!("{remote}: not loaded yet")));

    let view = watched.client.ready().await.unwrap();
    let ant = Row::default().with("name", "ant").with("legs", 0).with("tame", false).with("colours", "");
    assert_eq!(Vec::from_iter(view.rows.rows.values()), [&ant]);
    assert_eq!(Vec::from_iter(view.missing), ["Animal.wings", "Keeper"]);
    let status = watched.client.status();
    assert_eq!(status.member.unwrap().to_string(), remote);
    assert!(status.connected_since.unwrap() <= status.last_message.unwrap());
    assert_eq!((status.error, status.exhausted, status.lock_held), (None, false, false));
}

#[tokio::test]
async fn a_change_to_unread_columns_and_keys_neither_sets_a_row_nor_wakes() {
    let server = cluster(1).remove(0);
    let watched = Watched::loaded(options_for(&server)).await;
    watched.woke();
    update(&server, "ant", json!({"notes": "small", "tags": ["map", [["keptx", "1"], ["zoo", "2"]]]}));
    server.transact(json!(["Zoo", {"op": "update", "table": "Global", "where": [], "row": {"serial": 2}}]));
    watched.client.set_conditions(Conditions::default());
    // The reply comes after the updates.
    watched.client.transact(Vec::new()).await.unwrap();
    assert_eq!((watched.woke(), watched.client.view().rows.sets), (false, 1));

    update(&server, "ant", json!({"tags": ["map", [["zoo:cage", "3"]]]}));
    watched.client.transact(Vec::new()).await.unwrap();
    assert_eq!((watched.woke(), watched.client.view().rows.sets), (true, 2));
}

#[tokio::test]
async fn rows_share_the_strings_that_they_repeat() {
    let server = standalone();
    add(&server, "bee");
    for name in ["ant", "bee"] {
        update(&server, name, json!({"tags": ["map", [["kept", "yes"]]]}));
    }
    let dump = fetch(&options_for(&server), ZOO).await.unwrap();
    let tags: Vec<_> = dump.tables["Animal"].values().flat_map(|row| row.entries("tags")).collect();
    assert!(Arc::ptr_eq(tags[0].0, tags[1].0) && Arc::ptr_eq(tags[0].1, tags[1].1));
}

#[tokio::test]
async fn conditions_select_rows_and_appear_together_with_them() {
    let server = standalone();
    add(&server, "bee");
    update(&server, "bee", json!({"nickname": "b", "tags": ["map", [["kept", "1"]]]}));
    let watched = Watched::new(options_for(&server), named(&[]));
    assert_eq!(names(&watched.client.ready().await.unwrap()), "");
    let cases = [
        (named(&["ant"]), "ant"),
        (named(&["cat"]), ""),
        (named(&["dog"]), ""),
        (Conditions::default(), "ant bee"),
        (Conditions([("Keeper", Default::default())].into()), "ant bee"),
        (animals_where([Clause::not_empty("nickname")]), "bee"),
        (animals_where([Clause::equals("tags", Datum::Empty)]), "ant"),
        (animals_where([Clause::not_empty("wings"), Clause::differs("name", "ant")]), "bee"),
        (animals_where([Clause::equals("wings", Datum::Empty)]), "ant bee"),
        (animals_where([Clause::equals("name", Datum::Empty)]), ""),
        (animals_where([Clause::equals("legs", 0)]), "ant bee"),
    ];
    let dump = selected(&server, ZOO);
    for (conditions, expected) in cases {
        let before = watched.client.view();
        watched.client.set_conditions(conditions.clone());
        assert_eq!(watched.client.view(), before);
        let view = watched.until(|view, _| *view != before).await;
        assert_eq!((&view.conditions, &*names(&view)), (&conditions, expected));
        assert_eq!(view, view_where(&dump, conditions));
    }
}

#[tokio::test]
async fn a_condition_of_the_wrong_type_is_reported_until_it_is_replaced() {
    let server = cluster(1).remove(0);
    let watched = Watched::loaded(options(&server.remote())).await;
    watched.client.set_conditions(animals_where([Clause::equals("legs", "six")]));
    let view = watched.fails(|cause| matches!(cause, Cause::Refused(why) if why.contains("integer"))).await;
    assert_eq!((&*names(&view), view.conditions), ("ant", Conditions::default()));
    let error =
        tokio::time::timeout(testkit::wait::TIMEOUT, watched.client.ready()).await.unwrap().unwrap_err();
    assert!(matches!(error.cause, Cause::Refused(_)), "{error}");
    watched.client.set_conditions(named(&[]));
    watched.shows("").await;
}

#[tokio::test]
async fn an_online_schema_change_is_followed() {
    for server in [standalone(), cluster(1).remove(0)] {
        let watched = Watched::loaded(options(&server.remote())).await;
        convert(&server);
        update(&server, "ant", json!({"wings": 4}));
        let view =
            watched.until(|view, _| view.stale.is_none() && view.missing.contains("Animal.legs")).await;
        assert_eq!(view, selected(&server, ZOO).view());
        assert_eq!(view.rows.rows.values().next().unwrap().integer("wings"), Some(4));
    }
}

#[tokio::test]
async fn a_database_without_its_global_row_is_unknown_and_a_wiped_one_keeps_its_last_rows() {
    let server = Server::empty(SCHEMA);
    add(&server, "ant");
    let watched = Watched::new(options_for(&server), Conditions::default());
    let no_row = Cause::NoGlobalRow { table: "Global" };
    assert_eq!(watched.client.ready().await.unwrap_err().cause, no_row);
    assert_eq!(fetch(&options_for(&server), ZOO).await.unwrap_err().cause, no_row);
    assert_eq!(names(&watched.client.view()), "");
    initialise(&server);
    watched.shows("ant").await;

    let wipe = |table| json!({"op": "delete", "table": table, "where": []});
    server.transact(json!(["Zoo", wipe("Global"), wipe("Animal")]));
    assert_eq!(names(&watched.fails(|cause| *cause == no_row).await), "ant");
    add(&server, "bee");
    initialise(&server);
    assert_eq!(names(&watched.until(|view, _| view.stale.is_none()).await), "bee");
}

#[tokio::test]
async fn a_server_of_another_database_is_named_as_such() {
    let server = Server::copy_of(alpha("nb.db"));
    let expected = format!(
        "{}: holds OVN_Northbound, not Zoo; give the address or file of the Zoo database",
        server.remote()
    );
    assert_eq!(fetch(&options_for(&server), ZOO).await.unwrap_err().to_string(), expected);
    let watched = Watched::new(options_for(&server), Conditions::default());
    assert_eq!(watched.client.ready().await.unwrap_err().to_string(), expected);
}

#[tokio::test]
async fn dropping_a_client_closes_its_connection() {
    let server = standalone();
    let relay = Relay::tcp(&server).await;
    drop(Watched::loaded(options(&relay.remote)).await);
    eventually_async("the connection closes", || relay.traffic().connections[0].is_finished()).await;
}
