//! What a tenant writes stays text: in rows, in requests, in the log and on a terminal.

use serde_json::json;
use testkit::http::Reply;
use testkit::lb::{OCTAVIA, World};
use testkit::wait::eventually;

use crate::site::Site;

const HOSTILE: &str = "evil\nforged\r\u{1b}[2J\u{9b}31m\u{202e}\"',:=\\/../ports?id=1&x=%0a#";

#[track_caller]
fn assert_inert(output: &str) {
    let active = output.chars().find(|c| c.is_control() && *c != '\n' || *c == '\u{202e}');
    assert!(active.is_none() && !output.contains("\nforged"), "{active:?} in {output:?}");
}

#[test]
fn names_and_devices_reach_no_row_and_no_url_and_are_shown_escaped() {
    let mut world = World::example();
    world.port("10.0.1.50", HOSTILE, HOSTILE, HOSTILE);
    let [supplied, taken, renamed] = ["10.0.1.50", "10.0.1.51", "10.0.1.52"].map(|vip| world.service(vip));
    world.exhausted.push(world.subnet_of("10.0.1.11"));
    world.monitor(supplied.pool);
    let [taken_port, renamed_port] = ["10.0.1.51", "10.0.1.52"].map(|vip| world.port_at(vip).unwrap());
    world.at(taken_port)["device_id"] = json!(HOSTILE);
    world.at(renamed_port)["name"] = json!(HOSTILE);
    for table in OCTAVIA.iter().chain(&["subnets"]) {
        for object in world.table(table).values_mut() {
            ["name", "description", "tags"].into_iter().for_each(|field| object[field] = json!(HOSTILE));
        }
    }
    let site = Site::new(world);
    // Services repeat a tenant's words in their refusals.
    let refusal = Reply::new(409, json!({"NeutronError": {"type": "Conflict", "message": HOSTILE}}));
    site.services().fault = Some(Box::new(move |request, _| {
        (request.method == "POST" && request.path.ends_with("ports")).then(|| refusal.clone())
    }));
    let daemon = site.process();
    [supplied, taken, renamed].iter().for_each(|service| site.await_status(service.lb, "ACTIVE ONLINE"));
    daemon.until_it_says("is in use by evil");
    daemon.until_it_says("cannot be made: evil");

    let id = taken.lb.to_string();
    eventually("a warning in the status", || {
        site.command(&["status", "--state-dir", "state"], 0).0.contains("is in use by evil")
    });
    for command in [&["plan"][..], &["desired"], &["explain", &id], &["status", "--state-dir", "state"]] {
        for format in ["text", "json"] {
            let (stdout, stderr) = site.command(&[command, &["--format", format]].concat(), 0);
            assert!(stdout.contains("evil"), "{command:?}: {stdout}");
            assert_inert(&(stdout + &stderr));
        }
    }
    assert_inert(&site.command(&["snapshot"], 0).0);
    let rows = site.observed().tables["Load_Balancer"].clone();
    assert!(rows.len() == 3 && !json!(rows).to_string().contains("evil"));

    site.change(|world| world.delete(renamed.lb));
    site.await_status(renamed.lb, "gone");
    daemon.until_it_says("- port evil");
    assert_inert(&daemon.output());
    assert!(site.services().requests.iter().all(|request| !format!("{request:?}").contains("evil")));
}

#[test]
fn a_field_that_should_be_an_id_or_an_address_holds_back_its_own_balancer_alone() {
    let mut world = World::example();
    let [sound, by_address, by_subnet] =
        ["10.0.1.50", "10.0.1.51", "10.0.1.52"].map(|vip| world.service(vip));
    world.at(by_address.members[0])["address"] = json!(format!("fd00:1::11%{HOSTILE}"));
    world.at(by_subnet.members[0])["subnet_id"] = json!(HOSTILE);
    let site = Site::new(world);
    let daemon = site.daemon();
    site.await_status(sound.lb, "ACTIVE ONLINE");
    for service in [by_address, by_subnet] {
        daemon.await_reason(service.lb, &format!("member {} is malformed", service.members[0]));
    }
    assert_inert(&site.command(&["plan"], 0).0);
    assert_eq!(site.observed().rows("Load_Balancer").count(), 1);
    assert!(site.services().requests.iter().all(|request| !format!("{request:?}").contains("evil")));
}
