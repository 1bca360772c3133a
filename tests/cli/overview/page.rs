//! The text and the HTML page: their order, their bounds, and hostile names.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reconcilers::text::printable;
use ring::digest::{SHA256, digest};
use serde_json::json;
use testkit::cloud::{Cloud, HERE, THERE};

use super::site::{NB, SB, Site};
use crate::stdout;

const HOSTILE: &str =
    "</pre></title><script>alert(1)</script><img src=x onerror='a'>\"&\nINTRUDER\u{1b}[2J\u{9b}\u{202e}";

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

fn site() -> Site {
    let mut cloud = Cloud::small();
    cloud.router("red", "public", &["203.0.113.2"], HERE);
    cloud.router("blue", "public", &["203.0.113.3"], HERE);
    cloud.router("green", "public", &["203.0.113.4"], THERE);
    (20..32).for_each(|n| _ = cloud.vm(&format!("vm{n}"), "public", &[&format!("203.0.113.{n}")], THERE));
    Site::of(&cloud)
}

/// Gives a port, the routers and a host this name, and has a peer with it send a route.
fn rename(site: &Site, name: &str) {
    let set = |table, wanted, key| {
        let mutations =
            json!([["external_ids", "delete", key], ["external_ids", "insert", ["map", [[key, name]]]]]);
        let change = json!({"op": "mutate", "table": table, "where": wanted, "mutations": mutations});
        site.central.nb.transact(json!(["OVN_Northbound", change]));
    };
    set("Logical_Switch_Port", json!([["name", "==", "vm20"]]), "neutron:port_name");
    set("Logical_Router", json!([]), "neutron:router_name");
    site.central.nbctl("sync");
    site.update("Chassis", HERE, json!({"hostname": name}));
    let path = json!({"valid": true, "path": name, "nexthops": [{"ip": "100.64.0.1", "hostname": name}]});
    site.write("leaf.json", json!({"routes": {"203.0.113.99/32": [path]}}).to_string());
}

#[test]
fn names_stay_text_in_every_format() {
    let site = site();
    site.write("rules.toml", "[[announce]]\nname = '<b>'\nannounce = false\n");
    for driver in [SB, NB] {
        let print = |format| {
            stdout(
                site.run(
                    &[driver],
                    &format!("overview --compare leaf.json --against rules.toml --format {format}"),
                ),
                1,
            )
        };
        let markup = |page: &str| String::from_iter(page.chars().filter(|c| "<>\"'".contains(*c)));
        rename(&site, "harmless");
        let harmless = print("html");
        rename(&site, HOSTILE);
        let [text, json, page] = ["text", "json", "html"].map(print);
        for report in [&text, &json, &page] {
            assert!(report.matches("INTRUDER").count() >= 6, "{report}");
            assert!(report.split('\n').all(|line| printable(line) == line && !line.starts_with("INTRUDER")));
        }
        assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("rule &quot;&lt;b&gt;&quot;"));
        assert_eq!(markup(&page), markup(&harmless));
    }
}

#[test]
fn the_page_needs_nothing_else_and_draws_each_gateway_nodes_load() {
    let page = stdout(site().run(&[], "overview --format html"), 0);
    let policy = between(&page, r#"Content-Security-Policy" content=""#, "\"");
    assert!(policy.starts_with("default-src 'none';"));
    for tag in ["style", "script"] {
        let hash = digest(&SHA256, between(&page, &format!("<{tag}>"), &format!("</{tag}>")).as_bytes());
        assert!(policy.contains(&format!("{tag}-src 'sha256-{}'", BASE64_STANDARD.encode(hash))));
    }
    assert!(["src=", "href=", "url(", "@import", "http:", "https:"].iter().all(|it| !page.contains(it)));
    assert!(between(&page, "<pre>", "</pre>").starts_with("203.0.113.2/32 "));

    let widths = page.split("<rect ").skip(1).map(|rect| between(rect, "width=\"", "\""));
    assert_eq!(Vec::from_iter(widths), ["320", "160", "160", "320"]);
}

#[test]
fn the_page_has_the_warnings_as_text() {
    let site = site();
    site.central.nbctl(r#"set Logical_Switch neutron-public external_ids:"neutron_bgpvpn:type"=l3"#);
    site.central.nbctl(r#"set Logical_Switch neutron-public external_ids:"neutron_bgpvpn:vni"="<b>""#);
    let page = stdout(site.run(&[NB, "exposing_method = vrf"], "overview --format html"), 1);
    assert!(between(&page, "<h2>Warnings</h2>", "</ul>").contains("&lt;b&gt;"), "{page}");
    assert!(!page.contains("<b>"));
}

#[test]
fn the_text_leads_with_what_loses_traffic_and_shows_ten_of_a_kind() {
    let site = site();
    site.map(THERE, "");
    let text = stdout(site.run(&[], "overview"), 1);
    let starts =
        text.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| *word != "Fix:");
    let expected = [
        &["13", "Loses"][..],
        &["unannounced"; 10],
        &["and", "Not", "no_standby", "no_standby", "Chassis", HERE, THERE],
    ];
    assert_eq!(Vec::from_iter(starts), expected.concat(), "{text}");
    assert!(
        text.starts_with("13 findings lose traffic, and 2 are not known to.\n")
            && text.contains("and 3 more")
    );
}
