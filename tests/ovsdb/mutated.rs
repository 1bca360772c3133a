//! Real files and real traffic with seeded damage: an error or a result, never a panic or a hang.

use fastrand::Rng;
use ovn_reconciler::ovsdb::{Cause, Remotes, read_file};
use reconcilers::db::{Conditions, Dump};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::Value;
use testkit::ovsdb::Server;
use testkit::relay::Relay;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::zoo::*;

fn damage_bytes(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const PIECES: [&[u8]; 12] =
        [b"", b"{", b"}", b"[", b"]", b"\"", b"\\", b",", b":", b"\n", b"\xff", b"99999999999999999999"];
    let at = rng.usize(..bytes.len());
    let end = bytes.len().min(at + rng.usize(..3));
    [&bytes[..at], PIECES[rng.usize(..PIECES.len())], &bytes[end..]].concat()
}

/// Replaces one node, so that the damage gets past the JSON syntax.
fn damage_tree(rng: &mut Rng, json: &mut Value) {
    const NODES: [&str; 10] = [
        "null",
        "true",
        "-1",
        "0.5",
        "\"\"",
        "[]",
        "{}",
        r#"["set",[1,"a"]]"#,
        r#"["map",[[]]]"#,
        r#"["uuid","x"]"#,
    ];
    let mut children: Vec<&mut Value> = match json {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    if children.is_empty() || rng.u8(..8) == 0 {
        *json = NODES[rng.usize(..NODES.len())].parse().unwrap();
    } else {
        let at = rng.usize(..children.len());
        damage_tree(rng, children.swap_remove(at));
    }
}

/// Returns the JSON texts, with one of them damaged.
fn damage_one(rng: &mut Rng, texts: &[Value]) -> Vec<Vec<u8>> {
    let mut bytes: Vec<Vec<u8>> = texts.iter().map(|json| json.to_string().into_bytes()).collect();
    let at = rng.usize(..texts.len());
    let mut json = texts[at].clone();
    damage_tree(rng, &mut json);
    bytes[at] = if rng.bool() { json.to_string().into_bytes() } else { damage_bytes(rng, &bytes[at]) };
    bytes
}

fn fill(server: &Server, rng: &mut Rng) {
    for _ in 0..4 {
        let ops = (0..4).map(|_| crate::random::operation(rng));
        server.transact(std::iter::once("Zoo".into()).chain(ops).collect());
    }
}

#[test]
fn a_damaged_file_is_an_error_and_never_other_rows() {
    let rng = &mut Rng::with_seed(1);
    let server = standalone();
    fill(&server, rng);
    let backup = server.client("backup", &[]).into_bytes();
    let (path, whole) = (server.dir().join("copy"), selected(&server, ZOO));
    for _ in 0..1000 {
        std::fs::write(&path, damage_bytes(rng, &backup)).unwrap();
        assert!(read_file(&path, ZOO).ok().is_none_or(|dump| dump == whole));
    }
}

#[test]
fn damaged_records_with_good_checksums_cause_no_panic() {
    let rng = &mut Rng::with_seed(2);
    for (kind, server) in [("JSON", standalone()), ("CLUSTER", cluster(1).remove(0))] {
        fill(&server, rng);
        let text = std::fs::read_to_string(server.file()).unwrap();
        let records: Vec<Value> = text.lines().skip(1).step_by(2).map(|line| line.parse().unwrap()).collect();
        let signed = |body: Vec<u8>| {
            let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &body);
            let sum: String = sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            [format!("OVSDB {kind} {} {sum}\n", body.len()).into_bytes(), body].concat()
        };
        let path = server.dir().join("copy");
        let accepted = (0..500).filter(|_| {
            std::fs::write(&path, Vec::from_iter(damage_one(rng, &records).into_iter().flat_map(signed)))
                .unwrap();
            read_file(&path, ZOO).is_ok()
        });
        let accepted = accepted.count();
        assert!((10..490).contains(&accepted), "{kind}: {accepted} accepted, so the damage tests little");
    }
}

#[test]
fn damaged_dumps_and_remotes_are_rejected_or_survive_a_round_trip() {
    let rng = &mut Rng::with_seed(3);
    let server = standalone();
    fill(&server, rng);
    let whole = selected(&server, ZOO).to_json();
    for _ in 0..1000 {
        let mut json = whole.clone();
        damage_tree(rng, &mut json);
        if let Ok(dump) = Dump::from_json(ZOO, &json) {
            assert_eq!(Dump::from_json(ZOO, &dump.to_json()), Ok(dump));
        }
        let text = damage_bytes(rng, b"unix:/a,b,tcp:[2001:db8::1]:6642,ssl:db:1");
        if let Ok(remotes) = String::from_utf8_lossy(&text).parse::<Remotes>() {
            assert_eq!(remotes.to_string().parse(), Ok(remotes));
        }
    }
}

/// Sends the bytes to the next client, and waits until it hangs up.
async fn replay(listener: &UnixListener, bytes: &[u8]) {
    let (mut stream, _) = listener.accept().await.unwrap();
    let _ = stream.write_all(bytes).await;
    let _ = stream.shutdown().await;
    let _ = stream.read_to_end(&mut Vec::new()).await;
}

#[tokio::test]
async fn damaged_traffic_ends_in_an_error_and_the_client_recovers() {
    let rng = &mut Rng::with_seed(4);
    let server = cluster(1).remove(0);
    let relay = Relay::tcp(&server).await;
    let recorder = Watched::loaded(options(&relay.remote)).await;
    fill(&server, rng);
    let expected = selected(&server, ZOO).view();
    recorder.until(|view, _| *view == expected).await;
    let text = relay.traffic().to_client.clone();
    let messages: Vec<Value> =
        serde_json::Deserializer::from_str(&text).into_iter().map_while(Result::ok).collect();

    let mut rejected = 0;
    for round in 0..500 {
        // A socket each, or the last client's next attempt would be answered instead.
        let socket = server.dir().join(round.to_string());
        let listener = UnixListener::bind(&socket).unwrap();
        let watched = Watched::new(options(&format!("unix:{}", socket.display())), Conditions::default());
        let cause = || watched.client.status().error.unwrap().cause;
        replay(&listener, &damage_one(rng, &messages).concat()).await;
        watched.fails(|_| true).await;
        rejected += usize::from(matches!(cause(), Cause::Protocol(_)));
        if round % 20 == 0 {
            replay(&listener, text.as_bytes()).await;
            // After a damaged index or cluster id, it is right to distrust the real ones.
            let distrusted = matches!(cause(), Cause::Behind | Cause::OtherCluster);
            assert!(distrusted || watched.client.view().rows == expected.rows, "{}", cause());
        }
    }
    assert!((100..490).contains(&rejected), "{rejected} rejected, so the damage tests little");
}
