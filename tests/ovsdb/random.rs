//! Random transactions, changes of conditions and cut connections, from fixed seeds.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use ovn_reconciler::ovsdb::{Client, fetch, read_file};
use reconcilers::db::{Clause, Conditions, Datum, Dump, Uuid, View};
use serde_json::{Value, json};
use testkit::ovsdb::{Server, view_where};
use testkit::relay::Relay;
use testkit::wait::eventually_async;
use tokio::sync::Notify;

use crate::zoo::*;

const WORDS: [&str; 6] = ["", "ant", "bee", "q\"}\\", "ü\n\u{1f41c}", "kept"];
const KEYS: [&str; 5] = ["kept", "zoo:a", "zoo:\"", "other", ""];

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len())]
}

fn pen(number: u128) -> Uuid {
    Uuid::from_u128(1 + number)
}

fn some<T>(rng: &mut Rng, all: impl IntoIterator<Item = T>, most: usize) -> Vec<T> {
    all.into_iter().filter(|_| rng.bool()).take(most).collect()
}

fn animal(rng: &mut Rng) -> Value {
    let pens = || (0..5).map(|number| json!(["uuid", pen(number)]));
    let pairs =
        |rng: &mut Rng, most| Vec::from_iter(some(rng, KEYS, most).into_iter().map(|key| (key, word(rng))));
    let meals = Vec::from_iter(some(rng, [i64::MIN, 0, 7], 3).into_iter().map(|hour| (hour, rng.i64(0..2))));
    let colours = if rng.bool() { json!(word(rng)) } else { json!(["set", ["", "red"]]) };
    let columns = [
        ("name", json!(word(rng))),
        ("legs", json!(rng.i64(-1..2))),
        ("tame", json!(rng.bool())),
        ("fed", json!(["set", some(rng, [false, true], 1)])),
        ("nickname", json!(["set", some(rng, ["", "x"], 1)])),
        ("foods", json!(["set", some(rng, WORDS, 6)])),
        ("colours", colours),
        ("home", json!(["set", some(rng, pens(), 1)])),
        ("visits", json!(["set", some(rng, pens(), 5)])),
        ("tags", json!(["map", pairs(rng, 5)])),
        ("badge", json!(["map", pairs(rng, 1)])),
        ("meals", json!(["map", meals])),
        ("notes", json!(word(rng))),
        ("weight", json!(rng.f64())),
    ];
    some(rng, columns, usize::MAX).into_iter().collect()
}

pub fn operation(rng: &mut Rng) -> Value {
    let chosen = json!([["name", "==", word(rng)]]);
    match rng.u8(..10) {
        0..3 => json!({"op": "insert", "table": "Animal", "row": animal(rng)}),
        3..8 => json!({"op": "update", "table": "Animal", "where": chosen, "row": animal(rng)}),
        8 => json!({"op": "delete", "table": "Animal", "where": chosen}),
        _ => {
            json!({"op": "delete", "table": "Pen", "where": [["_uuid", "==", ["uuid", pen(rng.u128(..5))]]]})
        }
    }
}

fn conditions(rng: &mut Rng) -> Conditions {
    let clause = |rng: &mut Rng| match rng.u8(..7) {
        0 => Clause::equals("home", pen(rng.u128(..5))),
        1 => Clause::not_empty("nickname"),
        2 => Clause::equals("fed", Datum::Empty),
        3 | 4 => Clause::mentions("foods"),
        _ => Clause::equals("name", word(rng)),
    };
    if rng.u8(..5) == 0 {
        Conditions::default()
    } else {
        animals_where((0..rng.u8(..4)).map(|_| clause(rng)))
    }
}

type Views = Arc<Mutex<Vec<View<Zoo>>>>;

/// Returns a client, and every view that it woke for.
fn recorded(remote: &str) -> (Arc<Client<Zoo>>, Views) {
    let wake = Arc::new(Notify::new());
    let client = Arc::new(Client::spawn(options(remote), Conditions::default(), wake.clone()).unwrap());
    let views = Arc::new(Mutex::new(Vec::new()));
    let result = (client.clone(), views.clone());
    tokio::spawn(async move {
        loop {
            wake.notified().await;
            views.lock().unwrap().push(client.view());
        }
    });
    result
}

/// Drops the column on which a cluster and its file can disagree. When ovsdb-server 3.1 reads its own log, it
/// keeps the default member of a required set that a transaction replaced.
fn colourless(mut dump: Dump) -> Dump {
    dump.tables
        .values_mut()
        .flat_map(|rows| rows.values_mut())
        .for_each(|row| row.set("colours", Datum::Empty));
    dump
}

async fn replica_follows(server: Server, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let relay = Relay::tcp(&server).await;
    let writer = Watched::loaded(options_for(&server)).await;
    let (client, views) = recorded(&relay.remote);
    client.ready().await.unwrap();
    let mut history = vec![fetch(&options_for(&server), ZOO).await.unwrap()];
    let mut wanted = Conditions::default();
    for round in 0..25 {
        for _ in 0..rng.u8(1..8) {
            match rng.u8(..10) {
                0 => relay.cut(),
                1 => relay.traffic().cut_after = Some(rng.usize(..1500)),
                2..5 => {
                    wanted = conditions(rng);
                    client.set_conditions(wanted.clone());
                }
                _ => {
                    let mut ops = vec![json!(ZOO.database)];
                    ops.extend((0..rng.u8(1..4)).map(|_| operation(rng)));
                    let new = pen(rng.u128(..5));
                    if !history.last().unwrap().tables["Pen"].contains_key(&new) {
                        ops.push(json!({"op": "insert", "table": "Pen", "uuid": new, "row": {}}));
                    }
                    server.transact(ops.into());
                    // The server sends a client every earlier change before its reply.
                    writer.client.transact(Vec::new()).await.unwrap();
                    history.push(fetch(&options_for(&server), ZOO).await.unwrap());
                }
            }
        }
        let expected = view_where(history.last().unwrap(), wanted.clone());
        eventually_async(&format!("seed {seed} settles in round {round}"), || client.view() == expected)
            .await;
    }

    let last = history.last().unwrap();
    assert_eq!(*last, selected(&server, ZOO), "seed {seed}");
    assert_eq!(colourless(last.clone()), colourless(read_file(server.file(), ZOO).unwrap()), "seed {seed}");
    assert_eq!(last.view(), writer.client.view(), "seed {seed}");
    // Stale or not, each view was one whole transaction under its own conditions, and none went back.
    let mut history = &history[..];
    for view in views.lock().unwrap().iter() {
        let at = history
            .iter()
            .position(|dump| view_where::<Zoo>(dump, view.conditions.clone()).rows == view.rows);
        history = &history[at.unwrap_or_else(|| panic!("seed {seed}: never true: {view:#?}"))..];
    }
}

#[tokio::test]
async fn a_replica_that_reloads_equals_a_fresh_fetch_and_the_file() {
    for seed in 0..3 {
        replica_follows(standalone(), seed).await;
    }
}

#[tokio::test]
async fn a_replica_that_resumes_equals_a_fresh_fetch_and_the_file() {
    for seed in 3..9 {
        replica_follows(cluster(1).remove(0), seed).await;
    }
}
