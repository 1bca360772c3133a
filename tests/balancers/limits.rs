//! Past a stated limit the answer is refused with its reason, and what was right stays.

use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Command;
use std::time::Instant;

use reconcilers::db::Uuid;
use serde_json::{Value, json};
use testkit::http::{Length, Reply};
use testkit::lb::World;
use testkit::process::output_of;

use crate::PROGRAM;
use crate::faults::{endure, on};
use crate::site::Site;

const MOST_BYTES: usize = 256 << 20;
const LARGE_OBJECT: &str = "is over the limit of 4 MiB";
const TOO_LARGE: &str = "the answer is over the limit of 256 MiB";

#[test]
fn an_answer_that_is_announced_as_too_large_is_not_read() {
    let huge = Reply { length: Length::Claimed(MOST_BYTES + 1), ..Reply::new(200, "{") };
    std::thread::scope(|scope| {
        for (service, reason) in
            [("/identity", LARGE_OBJECT), ("/octavia", TOO_LARGE), ("/neutron", TOO_LARGE)]
        {
            let fault = on(service, huge.clone());
            scope.spawn(move || endure(reason, fault));
        }
    });
}

#[test]
fn the_pages_of_a_list_count_together() {
    endure(TOO_LARGE, |request, reply| {
        request.parameter("marker").map(|_| Reply { length: Length::Claimed(MOST_BYTES), ..reply.clone() })
    });
}

#[test]
fn an_answer_without_an_end_is_cut_at_the_limit() {
    let site = Site::new(World::serving().0);
    site.services().fault =
        Some(Box::new(on("/octavia", Reply { length: Length::Endless, ..Reply::new(200, "{") })));
    assert!(site.command(&["plan"], 2).1.contains(LARGE_OBJECT));
}

#[test]
fn too_many_load_balancers_are_refused_even_if_each_provider_name_has_only_half() {
    let site = Site::new(World::serving().0);
    site.services().fault = Some(Box::new(|request, _| {
        let provider = request.parameter("provider")?;
        let first = if provider == "ovn" { 0 } else { 25_001 };
        let listed =
            (first..first + 25_001).map(|id| json!({"id": Uuid::from_u128(id), "provider": provider}));
        Some(Reply::new(200, json!({"loadbalancers": Vec::from_iter(listed)}).to_string()))
    }));
    assert!(site.command(&["plan"], 2).1.contains("over the limit of 50000 load balancers"));
}

#[test]
fn objects_and_fields_that_are_of_no_use_take_no_memory() {
    let site = Site::new(World::serving().0);
    // As trees of JSON, the padding of each list would take over 200 MiB.
    let padding = json!(vec![json!({"a": 0}); 1000]);
    site.services().fault = Some(Box::new(move |request, reply| {
        let list = request.path.rsplit('/').next().filter(|_| request.parameter("marker").is_none())?;
        let mut page: Value = serde_json::from_str(&reply.body).ok()?;
        let objects = page.get_mut(list)?.as_array_mut().filter(|_| ["ports", "pools"].contains(&list))?;
        let mut other = objects.first()?.clone();
        other.as_object_mut()?.extend(
            [
                ("id", json!(Uuid::max())),
                ("name", json!("")),
                ("device_id", json!("")),
                ("tags", padding.clone()),
            ]
            .map(|(key, value)| (key.into(), value)),
        );
        objects.insert(0, json!("OTHERS"));
        Some(Reply::new(
            200,
            page.to_string().replace(r#""OTHERS""#, &vec![other.to_string(); 350].join(",")),
        ))
    }));
    let mut capped = Command::new("prlimit");
    capped.args([
        &format!("--data={}", 100 << 20),
        PROGRAM,
        "plan",
        "--check",
        "--octavia-config",
        "octavia.conf",
    ]);
    output_of(capped.env_clear().current_dir(site.dir.path()));
}

#[test]
fn an_answer_nested_too_deeply_is_refused() {
    endure("recursion limit exceeded", on("/octavia", Reply::new(200, "[".repeat(100_000))));
}

#[test]
fn a_reply_on_the_status_socket_that_is_too_long_counts_as_a_failed_report() {
    let (mut world, service) = World::serving();
    world.enable(service.lb, false);
    let site = Site::new(world);
    std::fs::remove_file(site.path("status.sock")).unwrap();
    let agent = UnixListener::bind(site.path("status.sock")).unwrap();
    std::thread::spawn(move || {
        for mut stream in agent.incoming().flatten() {
            let _ = writeln!(stream, "{}", u64::MAX).and_then(|()| stream.read_to_end(&mut Vec::new()));
        }
    });
    let daemon = site.daemon();
    daemon.await_reason(service.lb, "the reply is over the limit of 1 MiB");
    std::fs::remove_file(site.path("status.sock")).unwrap();
    site.start_agent();
    site.await_status(service.lb, "ACTIVE OFFLINE");
}

#[test]
fn a_flood_of_large_nudges_costs_at_most_twenty_polls_a_second() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.configure("poll_interval = 9999");
    let _daemon = site.leader();
    let polls = || {
        let services = site.services();
        services
            .requests
            .iter()
            .filter(|r| r.parameter("provisioning_status") == Some("PENDING_DELETE"))
            .count()
    };
    let (began, before, sender) = (Instant::now(), polls(), UnixDatagram::unbound().unwrap());
    let nudge = || sender.send_to(&[0x1b; 100_000], site.path("ovn-reconciler.sock")).unwrap();
    (0..100).for_each(|_| assert_eq!(nudge(), 100_000));
    let polls = polls() - before;
    assert!(polls as u128 <= began.elapsed().as_millis() / 50 + 2, "{polls} polls");

    site.change(|world| world.enable(service.lb, false));
    nudge();
    site.await_status(service.lb, "ACTIVE OFFLINE");
}
