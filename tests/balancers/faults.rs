//! A dependency that is down, refuses us or tells only part must cause no deletion and no false status.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use reconcilers::db::Uuid;
use serde_json::{Value, json};
use testkit::http::{Length, Reply, Request};
use testkit::lb::World;
use testkit::wait::eventually;

use crate::services::{Agent, Fault};
use crate::site::Site;

/// Runs a new leader through several audits under the fault, with a deletion pending. Then lifts it.
pub fn endure(reason: &str, fault: impl FnMut(&Request, &Reply) -> Option<Reply> + Send + 'static) {
    let (mut world, service, _) = World::monitoring();
    let leaving = world.service("10.0.1.60");
    world.settle();
    world.delete(leaving.members[0]);
    let site = Site::new(world);
    site.configure("audit_interval = 0.3");
    site.services().fault = Some(Box::new(fault));
    let before = site.observed().facts();

    let daemon = site.daemon();
    eventually(reason, || serde_json::to_string(&daemon.state()).unwrap().contains(reason));
    daemon.await_audits(3);
    assert_eq!(site.observed().facts(), before);
    assert!(site.services().reports.is_empty());

    site.services().fault = None;
    site.await_status(leaving.members[0], "gone");
    eventually("nothing is pending", || daemon.state().pending.is_empty());
    assert_eq!(site.observed().checks(service.lb), ["10.0.1.50:80"]);
}

pub fn on(service: &'static str, reply: Reply) -> impl FnMut(&Request, &Reply) -> Option<Reply> {
    move |request, _| request.path.starts_with(service).then(|| reply.clone())
}

#[test]
fn keystone_is_down() {
    endure("auth/tokens: HTTP 503", on("/identity", Reply::new(503, "<html>")));
}

#[test]
fn keystone_says_not_found() {
    endure(
        "HTTP 404: no such project",
        on("/identity", Reply::new(404, json!({"error": {"message": "no such project"}}))),
    );
}

#[test]
fn octavia_rejects_every_token() {
    endure("check the credentials in [service_auth]", on("/octavia", Reply::new(401, "")));
}

#[test]
fn octavia_limits_our_rate() {
    endure("HTTP 429", on("/octavia", Reply { headers: "retry-after: 1\r\n".into(), ..Reply::new(429, "") }));
}

#[test]
fn octavia_has_an_internal_error() {
    endure("HTTP 500: deadlock", on("/octavia", Reply::new(500, json!({"faultstring": "deadlock"}))));
}

#[test]
fn a_proxy_answers_with_a_page_of_its_own() {
    endure("unexpected answer", on("/octavia", Reply::new(200, "<html>")));
}

#[test]
fn a_proxy_says_not_found_to_each_id_under_an_empty_list() {
    endure("HTTP 404: Not Found", |request, _| match request.path.strip_prefix("/octavia/v2/lbaas/")? {
        "loadbalancers" => Some(Reply::new(200, json!({"loadbalancers": []}))),
        _ => Some(Reply::new(404, "<html>")),
    });
}

#[test]
fn the_list_is_limited_to_one_project() {
    endure("need the admin role", |request, _| match request.path.strip_prefix("/octavia/v2/lbaas/")? {
        "loadbalancers" => Some(Reply::new(200, json!({"loadbalancers": []}))),
        _ => Some(Reply::new(403, json!({"faultstring": "Policy does not allow this request"}))),
    });
}

#[test]
fn octavia_is_another_regions() {
    endure("Octavia does not know it", |request, _| {
        match request.path.strip_prefix("/octavia/v2/lbaas/")? {
            "loadbalancers" => Some(Reply::new(200, json!({"loadbalancers": []}))),
            path => {
                let id = path.rsplit('/').next()?;
                Some(Reply::new(404, json!({"faultstring": format!("Load Balancer {id} not found.")})))
            }
        }
    });
}

#[test]
fn a_page_of_members_is_cut_off() {
    endure("members", |request, reply| {
        request.path.ends_with("members").then(|| Reply { length: Length::Cut, ..reply.clone() })
    });
}

#[test]
fn a_list_of_members_leaves_one_out_and_does_not_say_so() {
    endure("but did not list it", |request, reply| {
        let page: Value =
            serde_json::from_str(&reply.body).ok().filter(|_| request.path.ends_with("members"))?;
        Some(Reply::new(200, json!({"members": [page["members"][0]]})))
    });
}

#[test]
fn later_pages_fail() {
    endure("HTTP 502", |request, _| request.parameter("marker").map(|_| Reply::new(502, "")));
}

#[test]
fn the_next_page_is_always_the_same() {
    let mut first = None;
    endure("leads nowhere new", move |request, reply| {
        request.path.ends_with("members").then(|| first.get_or_insert_with(|| reply.clone()).clone())
    });
}

#[test]
fn neutron_is_down() {
    endure("neutron/v2.0/ports: HTTP 503", on("/neutron", Reply::new(503, "")));
}

#[test]
fn neutron_shows_only_one_project() {
    endure("Neutron does not show it", |request, _| match request.path.strip_prefix("/neutron/v2.0/")? {
        list @ ("ports" | "subnets") => Some(Reply::new(200, json!({list: []}))),
        _ => Some(Reply::new(404, json!({"NeutronError": {"type": "PortNotFound", "message": "not found"}}))),
    });
}

/// Makes Neutron answer as it would to an account of one project: without these objects, and without the list
/// of quotas.
fn hiding(hidden: Uuid) -> Fault {
    Box::new(move |request, reply| {
        let refusal = |status| Reply::new(status, json!({"NeutronError": {"type": "No", "message": "no"}}));
        match request.path.strip_prefix("/neutron/v2.0/")? {
            "quotas" => Some(refusal(403)),
            path if path.ends_with(&hidden.to_string()) => Some(refusal(404)),
            list => {
                let mut page: Value = serde_json::from_str(&reply.body).ok()?;
                page.get_mut(list)?.as_array_mut()?.retain(|object| object["id"] != json!(hidden));
                Some(Reply::new(200, page))
            }
        }
    })
}

#[test]
fn a_vip_port_that_the_account_cannot_see_on_a_shared_subnet_is_not_leaked() {
    let (mut world, service) = World::serving();
    let port = world.port_at("10.0.1.50").unwrap();
    world.delete(service.lb);
    let site = Site::new(world);
    site.services().fault = Some(hiding(port));
    let daemon = site.leader();
    daemon.await_reason(service.lb, "give the user in [service_auth] the admin role");
    assert_eq!(site.status(service.lb), "PENDING_DELETE ONLINE");
    site.services().fault = None;
    site.await_status(service.lb, "gone");
    assert!(site.observed().port_names().is_empty());
}

#[test]
fn a_members_subnet_that_the_account_cannot_see_is_not_taken_for_gone() {
    let (mut world, service) = World::serving();
    world.member(service.pool, "10.0.3.11");
    world.settle();
    let (subnet, before) = (world.subnet_of("10.0.3.11"), world.facts());
    let site = Site::new(world);
    site.configure("audit_interval = 0.3");
    let first = site.leader();
    site.services().fault = Some(hiding(subnet));
    first.await_audits(3);
    drop(first);
    let second = site.daemon();
    second.await_reason(service.lb, &format!("subnet {subnet}: it is gone or hidden"));
    second.await_audits(2);
    assert_eq!(site.observed().facts(), before);
    assert!(site.command(&["plan", "--check"], 1).0.contains("cannot see every project"));
}

#[test]
fn a_request_during_which_neutron_times_out_ends_for_every_object_that_it_locked() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.configure("[neutron]\ntimeout = 2");
    let daemon = site.leader();
    let late = Reply { delay: Duration::from_secs(30), ..Reply::new(200, "{}") };
    site.services().fault = Some(Box::new(on("/neutron", late)));
    let member = site.change(|world| {
        world.update(service.listener, json!({}));
        world.member(service.pool, "10.0.2.11")
    });
    daemon.await_reason(service.lb, "timed out");
    assert!(site.services().reports.is_empty());
    site.services().fault = None;
    site.await_status(service.lb, "ACTIVE ONLINE");
    let children = [member, service.pool, service.listener].map(|id| site.status(id));
    assert_eq!(children, ["ACTIVE NO_MONITOR", "ACTIVE ONLINE", "ACTIVE ONLINE"]);
}

#[test]
fn a_report_that_octavia_refuses_is_made_again_until_it_is_taken() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    let site = Site::new(world);
    site.services().agent = Agent::Refusing;
    let daemon = site.daemon();
    daemon.await_reason(service.lb, "refused");
    eventually("another report", || site.services().reports.len() > 1);
    site.services().agent = Agent::Working;
    site.await_status(service.lb, "ACTIVE ONLINE");
    assert_eq!([service.listener, service.pool].map(|id| site.status(id)), ["ACTIVE ONLINE"; 2]);
}

#[test]
fn rows_follow_ovn_while_every_api_is_down() {
    let (world, service, _) = World::monitoring();
    let site = Site::new(world);
    let _daemon = site.leader();
    site.services().fault = Some(Box::new(on("/", Reply::new(503, ""))));
    site.destroy_rows();
    site.change(|world| world.floating_ip("203.0.113.50", "10.0.1.50"));
    eventually("the floating IP is served", || site.services().rows_mention(service.lb, "203.0.113.50"));
    assert_eq!(site.observed().checks(service.lb), ["10.0.1.50:80", "203.0.113.50:80"]);
}

#[test]
fn a_port_that_cannot_be_deleted_keeps_its_own_balancer_pending_and_no_other() {
    let (world, leaving) = World::serving();
    let site = Site::new(world);
    site.services().fault =
        Some(Box::new(|request, _| (request.method == "DELETE").then(|| Reply::new(504, ""))));
    let daemon = site.leader();
    site.change(|world| world.delete(leaving.lb));
    daemon.await_reason(leaving.lb, "HTTP 504");
    let other = site.change(|world| world.service("10.0.1.60"));
    site.await_status(other.lb, "ACTIVE ONLINE");
    assert_eq!(site.status(leaving.lb), "PENDING_DELETE ONLINE");
    site.services().fault = None;
    site.await_status(leaving.lb, "gone");
    assert_eq!(site.observed().port_names(), [format!("ovn-lb-vip-{}", other.lb)]);
}

#[test]
fn a_source_port_made_by_a_call_that_timed_out_is_used_and_not_made_again() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    let is_creation = |request: &Request| request.method == "POST" && request.path.ends_with("ports");
    site.services().fault =
        Some(Box::new(move |request, _| is_creation(request).then(|| Reply::new(504, ""))));
    let daemon = site.leader();
    let monitor = site.change(|world| world.monitor(service.pool));
    daemon.await_reason(service.lb, "HTTP 504");
    let late =
        site.services().requests.iter().find(|request| is_creation(request)).unwrap().body["port"].clone();
    site.change(|world| world.create_port(late));
    site.await_status(monitor, "ACTIVE ONLINE");
}

#[test]
fn a_source_port_that_neutron_refuses_fails_the_monitor_and_unlocks_the_balancer() {
    let (mut world, service) = World::serving();
    world.exhausted.push(world.subnet_of("10.0.1.11"));
    let monitor = world.monitor(service.pool);
    let site = Site::new(world);
    let daemon = site.daemon();
    site.await_status(service.lb, "ACTIVE ONLINE");
    assert_eq!(site.status(monitor), "ERROR ERROR");
    eventually("a warning", || {
        daemon.state().warnings.values().flatten().any(|text| text.ends_with("no address is left"))
    });
}

#[test]
fn a_dead_status_socket_delays_the_report_and_not_the_rows() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    std::fs::remove_file(site.path("status.sock")).unwrap();
    let daemon = site.leader();
    let member = site.change(|world| world.member(service.pool, "10.0.2.11"));
    daemon.await_reason(service.lb, "check that octavia-driver-agent runs");
    assert!(site.services().rows_mention(service.lb, member));
    site.start_agent();
    site.await_status(member, "ACTIVE NO_MONITOR");
}

#[test]
fn a_report_that_fails_half_way_is_continued_and_never_repeated() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.services().agent = Agent::Failing;
    let _daemon = site.daemon();
    site.change(|world| world.delete(service.members[0]));
    site.await_status(service.lb, "ACTIVE ONLINE");
    let kinds = |report: &Value| report.as_object().unwrap().len();
    assert_eq!(Vec::from_iter(site.services().reports.iter().map(kinds)), [3, 2, 1]);
}

#[test]
fn an_unanswered_report_is_given_time_to_land_before_the_next() {
    let (mut world, service) = World::serving();
    world.update(service.lb, json!({}));
    let site = Site::new(world);
    site.configure("report_timeout = 1");
    let _daemon = site.daemon();
    site.await_status(service.lb, "ACTIVE ONLINE");

    site.services().agent = Agent::Silent;
    let began = Instant::now();
    site.change(|world| world.delete(service.lb));
    eventually("two more reports", || site.services().reports.len() >= 3);
    assert!(began.elapsed() >= Duration::from_secs(2));
    site.services().agent = Agent::Working;
    site.await_status(service.lb, "gone");
}

#[test]
fn a_request_made_while_the_northbound_database_is_down_waits_for_it() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    let daemon = site.leader();
    site.services().nb.kill();
    site.services().world.delete(service.members[0]);
    eventually("the loss is shown", || daemon.state().sources[0].problem.is_some() && !daemon.state().leader);
    assert!(site.services().reports.is_empty());
    site.services().nb.start();
    site.await_status(service.members[0], "gone");
    assert!(!site.services().rows_mention(service.lb, service.members[0]));
}

#[test]
fn a_connection_that_is_closed_as_it_is_used_costs_one_more_request() {
    let site = Site::new(World::monitoring().0);
    let mut dropped = BTreeSet::new();
    site.services().fault = Some(Box::new(move |request, _| {
        (request.method == "GET" && dropped.insert(request.path.clone())).then(Reply::default)
    }));
    site.command(&["plan", "--check"], 0);
}

#[test]
fn a_source_port_that_a_list_hides_is_neither_made_again_nor_left_behind() {
    let (world, service, monitor) = World::monitoring();
    let site = Site::new(world);
    let _daemon = site.leader();
    site.services().fault =
        Some(Box::new(|request, _| request.parameter("name").map(|_| Reply::new(200, json!({"ports": []})))));
    site.change(|world| world.update(monitor, json!({"delay": 9})));
    site.await_status(service.lb, "ACTIVE ONLINE");
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    assert_eq!(site.services().count("POST", "ports"), 0);
    assert!(site.observed().port_names().is_empty());
}

#[test]
fn a_leader_without_its_driver_agent_hands_over_to_a_node_that_has_one() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    let socket = |name| format!("[driver_agent]\nstatus_socket_path = {}", site.path(name).display());
    site.configure(&format!("report_timeout = 1\n{}", socket("dead.sock")));
    let first = site.leader();
    site.configure(&format!("{}\n[ovn_reconciler]\nreport_timeout = 30", socket("status.sock")));
    let second = site.daemon();
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    assert_eq!([first, second].map(|daemon| daemon.state().leader), [false, true]);
}

#[test]
fn a_report_that_could_not_be_read_back_is_corrected_when_the_member_recovers() {
    let (world, service, _) = World::monitoring();
    let site = Site::new(world);
    let daemon = site.leader();
    site.services().fault = Some(Box::new(on("/octavia", Reply::new(503, ""))));
    site.change(|world| world.probe("10.0.1.11", "offline"));
    site.await_status(service.lb, "ACTIVE DEGRADED");
    daemon.await_reason(service.lb, "HTTP 503");
    site.change(|world| world.probe("10.0.1.11", "online"));
    eventually("the row follows", || !site.services().rows_mention(service.lb, "ERROR"));
    site.services().fault = None;
    site.await_status(service.lb, "ACTIVE ONLINE");
}

#[test]
fn a_port_that_neutron_refuses_to_delete_does_not_lock_its_balancer_and_stays_in_the_plan() {
    let (mut world, _) = World::serving();
    let lb = world.balancer("10.0.1.60");
    world.delete(lb);
    let site = Site::new(world);
    let refusal =
        Reply::new(409, json!({"NeutronError": {"type": "PortInUseAsTrunkParent", "message": "in use"}}));
    site.services().fault =
        Some(Box::new(move |request, _| (request.method == "DELETE").then(|| refusal.clone())));
    let _daemon = site.daemon();
    site.await_status(lb, "gone");
    assert!(site.command(&["plan", "--check"], 1).0.contains(&format!("load balancer {lb} at 10.0.1.60")));
}

#[test]
fn credentials_of_one_project_do_not_make_an_empty_database_look_right() {
    let site = Site::new(World::example());
    site.services().fault =
        Some(Box::new(|request, _| request.parameter("project_id").map(|_| Reply::new(403, ""))));
    assert!(site.command(&["apply"], 2).1.contains("need the admin role"));
}
