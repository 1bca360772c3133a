//! `vips` against the values that ovn-octavia-provider computed. Each vector's `external_ids` are turned into the
//! objects that Octavia would have, since our rows come from those.

use std::fs;

use reconcilers::lb::StringMap;
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::fixtures::{files_in, fixture};
use testkit::lb::World;

#[derive(Deserialize)]
struct Vector {
    name: String,
    external_ids: StringMap,
    vips: StringMap,
}

fn our_vips(ids: &StringMap) -> StringMap {
    let list = |key: &str| ids.get(key).into_iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty());
    let with = |prefix| ids.iter().filter(move |(key, _)| key.starts_with(prefix));
    let mut world = World::example();
    world.network("everywhere", &["0.0.0.0/0", "::/0"]);
    let lb = world.balancer(&ids["neutron:vip"]);
    list("neutron:additional_vips").for_each(|vip| world.additional_vip(lb, vip));
    for fip in list("neutron:vip_fip").chain(list("neutron:additional_vip_fips")) {
        world.floating_ip(fip, &ids["neutron:vip"]);
    }
    world.enable(lb, ids.get("enabled").is_none_or(|enabled| enabled != "False"));

    let statuses: Value = ids.get("neutron:member_status").map_or(json!({}), |it| it.parse().unwrap());
    let mut pools = Vec::new();
    for (key, _) in with("pool_") {
        let pool = world.pool(lb, "TCP");
        world.enable(pool, !key.ends_with(":D"));
        for entry in list(key).map(|entry| Vec::from_iter(entry.split('_'))) {
            let (address, port) = entry[2].rsplit_once(':').unwrap();
            let member = world.member(pool, address);
            world.update(member, json!({"protocol_port": port.parse::<u16>().unwrap()}));
            world.enable(member, statuses[entry[1]] != "OFFLINE");
        }
        pools.push((key, pool));
    }
    for (key, value) in with("listener_") {
        let (port, named) = value.split_once(':').unwrap();
        let pool = pools.iter().find(|(key, _)| *key == named).map(|(_, pool)| *pool);
        let listener = world.listener(lb, "TCP", port.parse().unwrap(), pool);
        world.enable(listener, !key.ends_with(":D"));
    }
    world.settle();
    testkit::lb::pairs(&world.get(world.rows_of(lb)[0]).unwrap()["vips"])
}

#[test]
fn vips_match_every_vector() {
    for path in files_in(fixture("vips"), "jsonl") {
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        assert!(!lines.is_empty(), "{} is empty", path.display());
        for line in lines {
            let vector: Vector = serde_json::from_str(line).unwrap();
            assert_eq!(our_vips(&vector.external_ids), vector.vips, "{}: {}", path.display(), vector.name);
        }
    }
}
