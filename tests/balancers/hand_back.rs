//! `hand-back`, and what the commands read of other software's port groups.

use serde_json::json;
use testkit::lb::World;

use crate::commands::document;
use crate::site::Site;

#[test]
fn it_lists_the_losses_and_needs_the_lock_and_consent_to_open_a_balancer() {
    let mut world = World::example();
    let [plain, weighted, closed] = ["10.0.1.50", "10.0.1.51", "10.0.1.52"].map(|vip| world.service(vip));
    world.update(weighted.members[0], json!({"weight": 9}));
    world.at(weighted.lb)["provider"] = json!("ovn-reconciler");
    world.update(closed.listener, json!({"allowed_cidrs": ["10.0.2.0/24"]}));
    let site = Site::new(world);
    assert!(site.command(&["hand-back", "--dry-run"], 1).0.contains("is pending; run apply first"));
    site.command(&["apply"], 0);
    let before = site.observed().facts();

    let daemon = site.leader();
    assert!(site.command(&["hand-back"], 2).1.contains("stop every load balancer daemon first"));
    let (listed, _) = site.command(&["hand-back", "--dry-run"], 1);
    let sql = format!("UPDATE load_balancer SET provider = 'ovn' WHERE id = '{}';", weighted.lb);
    let lines = [&format!("loses pool {}: its weights", weighted.pool), "give --open-to-everyone", &sql];
    assert!(
        lines.iter().all(|line| listed.contains(line)) && !listed.contains(&plain.lb.to_string()),
        "{listed}"
    );
    assert_eq!(site.observed().facts(), before);
    drop(daemon);

    assert!(site.command(&["hand-back"], 1).0.contains("Converted: 1. Left as they are: 1."));
    let world = site.observed();
    assert_eq!(world.vips(weighted.lb, "tcp"), ["10.0.1.51:80=10.0.1.11:8080,10.0.1.12:8080"]);
    assert_eq!(world.rows("ACL").count(), 2);

    let done = document(site.command(&["hand-back", "--open-to-everyone", "--format", "json"], 0));
    let opened =
        done["load_balancers"].as_array().unwrap().iter().find(|it| it["id"] == json!(closed.lb)).unwrap();
    assert_eq!(
        (&done["format"], &opened["losses"]),
        (&json!(1), &json!(["its allowed_cidrs: every client is served"]))
    );
    assert_eq!(["Port_Group", "ACL"].map(|table| site.observed().rows(table).count()), [0, 0]);
    assert!(site.command(&["hand-back"], 0).0.contains("Converted: 0."));
}

#[test]
fn security_groups_are_neither_read_nor_changed() {
    let mut world = World::example();
    let service = world.service("10.0.1.50");
    world.update(service.listener, json!({"allowed_cidrs": ["10.0.2.0/24"]}));
    let rule =
        json!({"direction": "to-lport", "priority": 1002, "match": "tcp.dst == 2222", "action": "allow"});
    let rule = world.insert("ACL", rule);
    world.insert("Port_Group", json!({"name": "pg_theirs", "acls": ["uuid", rule]}));
    let site = Site::new(world);
    site.command(&["apply"], 0);
    let (snapshot, _) = site.command(&["snapshot"], 0);
    assert!(snapshot.contains("_inside") && !snapshot.contains("pg_theirs") && !snapshot.contains("== 2222"));
    std::fs::write(site.path("snapshot.json"), snapshot).unwrap();
    site.bare(&["plan", "--check", "--from", "snapshot.json"], 0);

    site.change(|world| world.delete(service.lb));
    site.command(&["apply"], 0);
    assert_eq!(Vec::from_iter(site.observed().rows("ACL").map(|(uuid, _)| uuid)), [rule]);
}

#[test]
fn a_schema_without_ipv6_fields_gets_none_and_says_so() {
    let mut world = World::example();
    world.missing.insert("Load_Balancer.selection_fields=ipv6_src".into());
    let lb = world.balancer("fd00:1::50");
    let pool = world.pool(lb, "TCP");
    world.update(pool, json!({"lb_algorithm": "SOURCE_IP"}));
    let member = world.member(pool, "fd00:1::11");
    let site = Site::new(world);
    site.command(&["apply"], 0);
    assert!(site.status(member).starts_with("ERROR"));
    assert!(site.command(&["plan"], 0).0.contains("OVN before 25.03 cannot hash an IPv6 source"));
}
