//! `--against`.

use serde_json::json;
use testkit::cloud::{Cloud, HERE, THERE};

use super::site::{NB, SB, Site, TENANTS};
use crate::stdout;

const RULES: &str = "
[[announce]]
name = 'no VMs'
match = { role = ['vm'] }
announce = false

[[announce]]
name = 'gateways'
match = { role = ['gateway'] }
set = { communities = ['64999:1'], med = 10 }
";

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("red", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud.vm("inside", "private", &["10.0.0.5"], THERE);
    cloud.vm("outside", "public", &["203.0.113.11"], THERE);
    cloud
}

#[test]
fn each_chassis_has_what_would_be_announced_withdrawn_and_changed() {
    let site = Site::of(&cloud());
    site.write("new.conf", format!("[DEFAULT]\n{NB}\n{TENANTS}\n"));
    site.write("rules.toml", RULES);
    let flags = "--against new.conf --against rules.toml";
    let text = stdout(site.run(&[SB], &format!("overview {flags}")), 0);
    let verdict = "The other configuration would change 2 chassis: 1 announced, 1 withdrawn, 1 changed.";
    assert!(
        text.starts_with(&format!("{verdict}\n\nWith the present configuration: No findings.\n")),
        "{text}"
    );
    let page = stdout(site.run(&[SB], &format!("overview {flags} --format html")), 0);
    assert!(page.contains(&format!(r#"<p class="verdict caution">{verdict}</p>"#)), "{page}");
    let expected = r#"
What the other configuration would change

node-1: 1 announced, 0 withdrawn, 1 changed
  announce 10.0.0.5/32: tenant port inside of router red, on physnet1
  change   203.0.113.2/32: router gateway port red-gw of router red; from no attributes to communities 64999:1, MED 10 by rule "gateways"

node-2: 0 announced, 1 withdrawn, 0 changed
  withdraw 203.0.113.11/32: VM port outside; rule "no VMs" leaves it out
"#;
    assert!(text.ends_with(expected), "{text}");

    let chassis = site.report(&[SB], flags).0["against"]["chassis"].take();
    let changed = &chassis[0]["changed"][0];
    assert_eq!(
        json!([
            changed["prefix"],
            changed["from"]["rule"],
            changed["to"]["rule"],
            changed["to"]["attributes"]["med"]
        ]),
        json!(["203.0.113.2/32", null, "gateways", 10])
    );
    assert_eq!(chassis[0]["announced"][0]["prefix"], "10.0.0.5/32");
    assert_eq!([&chassis[1]["name"], &chassis[1]["withdrawn"][0]["prefix"]], [THERE, "203.0.113.11/32"]);
    assert_eq!(
        site.report(&[NB], "--against agent.conf").0["against"],
        json!({"chassis": [], "findings": []})
    );
}

#[test]
fn a_finding_that_the_change_would_bring_decides_the_exit_status() {
    let mut cloud = cloud();
    cloud.network("other", &["10.0.0.1/24"]);
    cloud.router("blue", "public", &["203.0.113.3"], THERE).networks = vec!["other".into()];
    cloud.vm("rival", "other", &["10.0.0.5"], HERE);
    let site = Site::of(&cloud);
    site.write("new.conf", format!("[DEFAULT]\n{TENANTS}\n"));
    let text = stdout(site.run(&[], "overview --against new.conf"), 1);
    assert!(
        text.lines().next().unwrap().ends_with("It would add 2 findings, of which 1 would lose traffic.")
            && text.contains("It would lose traffic\n  duplicate      10.0.0.5/32"),
        "{text}"
    );
    let page = |file| site.run(&[], &format!("overview --against {file} --format html"));
    assert!(stdout(page("new.conf"), 1).contains(r#"class="verdict loss""#));
    assert!(stdout(page("agent.conf"), 0).contains(r#"class="verdict fine""#));
}
