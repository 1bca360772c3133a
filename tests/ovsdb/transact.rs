//! Transactions and locks.

use ovn_reconciler::ovsdb::{Cause, Options};
use reconcilers::db::{Datum, Mutation, Op, Row, Uuid};

use crate::zoo::*;

const BEE: Uuid = Uuid::from_u128(1);
const PEN: Uuid = Uuid::from_u128(2);

fn bee(watched: &Watched) -> Option<Row> {
    watched.client.view().rows.rows.get(&("Animal".into(), BEE)).cloned()
}

fn tags(pairs: &[(&str, &str)]) -> Datum {
    Datum::map(pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())))
}

#[tokio::test]
async fn each_operation_has_its_effect_in_the_view_when_the_call_returns() {
    let members = cluster(3);
    let watched = Watched::loaded(options_for(&members[2])).await;
    let commit = async |ops| watched.client.transact(ops).await.unwrap();
    let plain =
        Row::default().with("name", "bee").with("legs", 0).with("tame", false).with("colours", "gold");
    let full =
        plain.clone().with("legs", 6).with("home", PEN).with("tags", tags(&[("kept", "1"), ("zoo:a", "2")]));

    let inserts = vec![
        Op::insert("Animal", BEE, &full),
        Op::insert("Pen", PEN, &Row::default()),
        Op::Comment("new".into()),
    ];
    assert_eq!(commit(inserts).await.len(), 3);
    assert_eq!(bee(&watched), Some(full.clone()));

    let mutations = [
        Mutation::Delete("tags", "kept".into()),
        Mutation::Insert("tags", tags(&[("kept", "3")])),
        Mutation::Insert("tags", Datum::Empty),
        Mutation::Delete("colours", Datum::Empty),
        Mutation::Insert("visits", PEN.into()),
    ];
    commit(vec![Op::mutate("Animal", BEE, mutations)]).await;
    assert_eq!(
        bee(&watched),
        Some(full.with("visits", PEN).with("tags", tags(&[("kept", "3"), ("zoo:a", "2")])))
    );

    commit(vec![Op::update(
        "Animal",
        BEE,
        ["legs", "home", "visits", "tags"].map(|name| (name, Datum::Empty)),
    )])
    .await;
    assert_eq!(bee(&watched), Some(plain));

    assert_eq!(commit(vec![Op::delete("Animal", BEE)]).await[0]["count"], 1);
    assert_eq!(bee(&watched), None);
}

#[tokio::test]
async fn a_wait_that_does_not_hold_is_a_conflict_and_commits_nothing() {
    let server = standalone();
    let watched = Watched::loaded(options_for(&server)).await;
    let bee = add(&server, "bee");
    watched.client.transact(vec![Op::wait_absent("Animal", "name", "cat")]).await.unwrap();
    let failing = vec![Op::delete("Animal", bee), Op::wait_absent("Animal", "name", "ant")];
    let error = watched.client.transact(failing).await.unwrap_err();
    assert!(error.is_conflict() && matches!(error.cause, Cause::Aborted { op: 1, .. }), "{error}");
    assert_eq!(names(&selected(&server, ZOO).view()), "ant bee");
}

#[tokio::test]
async fn a_broken_constraint_an_unknown_column_or_a_nul_is_an_error_and_no_conflict() {
    let server = standalone();
    let watched = Watched::loaded(options_for(&server)).await;
    let cases = [
        (Op::insert("Global", PEN, &Row::default()), "constraint violation"),
        (Op::insert("Animal", BEE, &Row::default().with("wings", 2)), "wings"),
        (Op::insert("Animal", BEE, &Row::default().with("tags", tags(&[("a", "\0")]))), "NUL"),
    ];
    for (op, expected) in cases {
        let error = watched.client.transact(vec![op]).await.unwrap_err();
        assert!(!error.is_conflict() && error.to_string().contains(expected), "{error}");
    }
    assert_eq!(watched.client.view().stale, None);
}

#[tokio::test]
async fn transactions_and_updates_larger_than_the_socket_buffers_cross_without_deadlock() {
    let server = standalone();
    let watched = Watched::loaded(options_for(&server)).await;
    let row = Row::default().with("nickname", &*"x".repeat(1 << 20));
    let insert = |id| watched.client.transact(vec![Op::insert("Animal", Uuid::from_u128(id), &row)]);
    futures_util::future::try_join_all((1..=4).map(insert)).await.unwrap();
    assert_eq!(bee(&watched).unwrap().get("nickname"), row.get("nickname"));
    assert_eq!(watched.client.view().rows.rows.len(), 5);
}

#[tokio::test]
async fn a_lock_has_one_holder_passes_on_and_is_lost_with_the_connection() {
    let mut server = standalone();
    let options = Options { lock: Some("keeper".into()), ..options(&server.remote()) };
    let first = Watched::loaded(options.clone()).await;
    let second = Watched::loaded(options).await;
    assert_eq!((first.client.status().lock_held, second.client.status().lock_held), (true, false));
    first.client.transact(vec![Op::Assert("keeper")]).await.unwrap();
    let error = second.client.transact(vec![Op::Assert("keeper")]).await.unwrap_err();
    assert!(error.to_string().contains("not owner"), "{error}");

    drop(first);
    second.until(|_, status| status.lock_held).await;
    server.kill();
    second.until(|_, status| !status.lock_held).await;
    server.start();
    second.until(|_, status| status.lock_held).await;

    let mut thief = std::os::unix::net::UnixStream::connect(server.socket()).unwrap();
    std::io::Write::write_all(&mut thief, br#"{"id":1,"method":"steal","params":["keeper"]}"#).unwrap();
    second.until(|view, status| view.stale.is_none() && !status.lock_held).await;
    drop(thief);
    second.until(|_, status| status.lock_held).await;
}
