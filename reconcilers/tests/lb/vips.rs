//! `vips` against the values that ovn-octavia-provider computed.

use std::fs;

use reconcilers::lb::{StringMap, vips};
use serde::Deserialize;
use testkit::fixtures::{files_in, fixture};

#[derive(Deserialize)]
struct Vector {
    name: String,
    external_ids: StringMap,
    vips: StringMap,
}

#[test]
fn vips_match_every_vector() {
    for path in files_in(fixture("vips"), "jsonl") {
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        assert!(!lines.is_empty(), "{} is empty", path.display());
        for line in lines {
            let vector: Vector = serde_json::from_str(line).unwrap();
            assert_eq!(vips(&vector.external_ids), vector.vips, "{}: {}", path.display(), vector.name);
        }
    }
}

#[test]
fn vips_skip_malformed_entries_and_keep_the_rest() {
    let ids = [
        ("neutron:vip", "10.0.0.5"),
        ("neutron:vip_fip", "not an address"),
        ("neutron:member_status", "[broken"),
        ("listener_a", "80:pool_p"),
        ("listener_b", "http:pool_p"),
        ("listener_c", ":"),
        ("pool_p", "member,member_x,member_y_10.0.0.300:80_s,,member_z_10.0.0.7:8080_s"),
    ];
    let ids = ids.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    assert_eq!(vips(&ids), StringMap::from([("10.0.0.5:80".into(), "10.0.0.7:8080".into())]));
}
