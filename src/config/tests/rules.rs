//! `[[announce]]` and `[communities]`.

use super::*;

const SAMPLE: &str = r#"
[communities]
internet = "64999:100"

[[announce]]
name = "no provider VMs"
match = { role = ["vm", "virtual_port"], physnet = ["physnet2"] }
announce = false

[[announce]]
name = "public"
match = { prefix = ["203.0.113.0/24", "2001:db8:1::/64"] }
set = { communities = ["internet", "no-export", "64999:1:7"], local_preference = 200, med = 10, prepend = 1 }
"#;

fn names(config: &Config) -> Vec<&str> {
    config.rules.iter().map(|rule| &*rule.name).collect()
}

#[test]
fn the_rules_read_back_the_same_from_their_print_and_from_a_snapshot() {
    let config = clean(load_toml(SAMPLE));
    let set = config.settings().rules.iter().last().unwrap().set.to_string();
    assert_eq!(set, "communities 64999:100 no-export 64999:1:7, local preference 200, MED 10, prepend 1");
    assert_eq!(clean(load_toml(&config.to_toml())), config);
    assert_eq!(serde_json::from_value::<Config>(serde_json::json!(config)).unwrap(), config);
}

#[test]
fn other_ways_of_writing_a_rule_give_the_same() {
    let usual = "[[announce]]\nmatch = { role = [\"vm\"], prefix = [\"192.0.2.7/32\"] }\nset = { med = 16 }";
    for other in [
        "[[announce]]\nmatch.role = 'VM'\nmatch.prefix = ' 192.0.2.7'\nset.med = 0x10\nannounce = true",
        "[[announce]]\n[announce.match]\nrole = ['vm', 'vm',]\nprefix = ['192.0.2.7']\n[announce.set]\nmed = 16",
        "announce = [{ match = { role = 'vm', prefix = '192.0.2.7' }, set = { med = 16, prepend = 0, communities = [] } }]",
    ] {
        assert_eq!(clean(load_toml(other)), clean(load_toml(usual)), "{other}");
    }
}

#[test]
fn the_rules_of_several_files_form_one_list_and_share_their_names() {
    let files: [(&str, &[u8]); 3] = [
        ("a.conf", b"[DEFAULT]\nbgp_AS = 65010"),
        ("b.toml", b"[[announce]]\nmatch.family = 'ipv4'\nset.communities = ['site']"),
        ("c.toml", b"[communities]\nsite = '1:2'\n[[announce]]\nname = 'rest'\nannounce = false"),
    ];
    assert_eq!(names(&clean(load_files(&files, &[]))), ["#1", "rest"]);
}

#[test]
fn a_bad_rule_is_an_error_with_its_line_and_the_way_out() {
    for (line, cause) in [
        ("anounce = false", r#"rule "x": unknown key "anounce"; did you mean announce?"#),
        ("bgp_AS = 1", r#"unknown key "bgp_AS"; use name, match, announce, set"#),
        ("announce = 'false'", "true or false, without quotation marks"),
        ("match = 'vm'", "match: expected a table"),
        ("match.roles = ['vm']", r#"unknown key "roles"; did you mean role?"#),
        ("match.role = ['gatway']", r#"unknown role "gatway"; did you mean gateway?"#),
        ("match.role = []", "give 1 to 1000 values, or remove the key"),
        ("match.family = 6", "expected text in quotation marks"),
        ("match.physnet = 'a,b'", "has a comma"),
        ("match.physnet = 'a:br-ex'", "is a bridge mapping; write only \"a\""),
        ("set.communities = [64999:100]", "put text in quotation marks"),
        ("match.project = ''", "the text is empty"),
        ("match.prefix = '192.0.2.7/24'", "write 192.0.2.0/24 for the range, or 192.0.2.7 alone"),
        ("match.prefix = '192.0.2/24'", "is not an address"),
        ("set.communities = ['no_export']", "did you mean no-export?"),
        ("set.communities = ['4200000000:1']", "a large one as AS:N:M"),
        ("set.local_pref = 1", "did you mean local_preference?"),
        ("set.med = -1", "set.med: expected a whole number from 0 to 4294967295"),
        ("set.prepend = 11", "from 0 to 10"),
        ("set.med = 1\nannounce = false", "remove set, or announce = false"),
    ] {
        let error = load_toml(&format!("# Rules\n[[announce]]\nname = 'x'\n{line}")).unwrap_err();
        assert!(error.starts_with("a.toml:4: ") && error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn rules_that_would_be_lost_or_cannot_be_served_are_refused() {
    let many = |count, rule: fn(usize) -> String| (0..count).map(rule).collect::<String>();
    for (text, expected) in [
        ("[announce]\nannounce = false".to_owned(), "a.toml:1: announce: start each rule with [[announce]]"),
        (
            "[[anounce]]\nannounce = false".into(),
            "a.toml:1: there is no [[anounce]]; did you mean [[announce]]?",
        ),
        (
            "[anounce]\nmatch = { role = 'vm' }".into(),
            "a.toml:1: [anounce] takes no match or set; start each rule with [[announce]]",
        ),
        ("[Announce]\nannounce = false".into(), "a.toml:1: rules are read only as [[announce]]"),
        (
            "[communities]\nno-export = '1:2'".into(),
            "a.toml:2: [communities]: \"no-export\" is a community already",
        ),
        ("[communities]\nsite = 'other'".into(), "a.toml:2: [communities] site: unknown community \"other\""),
        (
            "[[announce]]\nname = 'x'\n[[announce]]\nname = 'x'".into(),
            "a.toml:3: rule \"x\": the rule at a.toml:1 has",
        ),
        (
            "driver = 'nb_ovn_bgp_driver'\nexposing_method = 'l2vni'\n[[announce]]\nannounce = false".into(),
            "a.toml:3: rule \"#1\": exposing_method = l2vni bridges whole networks",
        ),
        (many(257, |_| "[[announce]]\n".into()), "a.toml:257: [[announce]]: there are over 256 rules"),
        (
            many(65, |n| format!("[[announce]]\nset.med = {n}\n")),
            "a.toml:129: rule \"#65\": the rules have over 64",
        ),
    ] {
        let error = load_toml(&text).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    let error = load_ini("[[announce]]\nannounce = false").unwrap_err();
    assert!(error.starts_with("a.conf:2: rules are read only") && error.contains("--config-file"), "{error}");
}

#[test]
fn a_rule_that_can_never_match_gets_a_warning() {
    let warnings = |first: &str, second: &str| {
        load_toml(&format!("[[announce]]\nmatch = {{ {first} }}\n[[announce]]\nmatch = {{ {second} }}"))
            .unwrap()
            .warnings
    };
    let covered = "a.toml:3: rule \"#2\": it can never match, as rule \"#1\" at a.toml:1 covers it; put the narrower rule first";
    for (wide, narrow) in [
        ("", "role = 'vm'"),
        ("role = ['vm', 'gateway']", "role = 'vm', physnet = 'a'"),
        ("prefix = '10.0.0.0/8'", "prefix = ['10.1.0.0/16', '10.2.0.0/16']"),
        ("family = 'ipv4'", "prefix = '10.0.0.0/8'"),
        ("prefix = '0.0.0.0/0'", "family = 'ipv4', role = 'vm'"),
    ] {
        assert_eq!(warnings(wide, narrow), [covered], "{wide} before {narrow}");
        assert_eq!(warnings(narrow, wide), [""; 0], "{narrow} before {wide}");
    }
    assert_eq!(warnings("physnet = 'a'", "physnet = ['a', 'b']"), [""; 0]);
    for (selector, cause) in [
        ("family = 'ipv6', prefix = '10.0.0.0/8'", "none of its prefixes is of its family"),
        ("network = 'public'", "\"public\" is not an id"),
        ("project = 'admin'", "\"admin\" is not an id"),
        ("project = 'e1d9582a-450a-40be-b311-083ce3befee2'", "is not an id"),
        ("role = 'balancer_floating_ip'", "has the role centralised_floating_ip"),
    ] {
        assert!(
            matches!(&warnings("role = 'vm'", selector)[..], [only] if only.contains(cause)),
            "{selector}"
        );
    }
}

#[test]
fn a_rule_for_tenant_hosts_gets_a_warning_where_subnets_are_announced() {
    for (method, roles, count) in [
        ("subnet", "'tenant_host'", 1),
        ("subnet", "'tenant_vip', 'tenant_subnet'", 0),
        ("host", "'tenant_host'", 0),
    ] {
        let text = format!(
            "driver = 'nb_ovn_bgp_driver'\nexpose_tenant_networks = true\n\
             advertisement_method_tenant_networks = '{method}'\n[[announce]]\nmatch.role = [{roles}]\nannounce = false"
        );
        let warnings = load_toml(&text).unwrap().warnings;
        assert_eq!(
            warnings.iter().filter(|it| it.contains("as whole subnets")).count(),
            count,
            "{warnings:?}"
        );
    }
}
