//! Our route maps in bgpd, and the operator's where they meet ours.

use reconcilers::net::{Family, IfName};
use reconcilers::plan::Change;
use reconcilers::rules::Community;
use reconcilers::state::{MapClause, MapEntry, MapName, RedistributeOptions, RouteSource, Statement};

use crate::router::{DEFAULT, OPERATOR, OURS, Router, leak};
use crate::support::assert_all_ok;

#[tokio::test]
async fn our_route_map_is_read_back_and_goes_without_a_trace() {
    let router = Router::start(OPERATOR).await;
    let line = |family, options| Statement::Redistribute {
        instance: OURS,
        family,
        source: RouteSource::Kernel,
        options,
    };
    let plain = Family::BOTH.map(|family| line(family, RedistributeOptions::default()));
    router.each(Change::Add, &[&leak()[..1], &plain].concat()).await;
    let (shown_before, before) = (router.vtysh("show running-config"), router.statements());

    for (family, denied) in [(Family::Ipv4, "192.0.2.7/32"), (Family::Ipv6, "2001:db8::7/128")] {
        let clauses = [
            MapClause::MatchInterface(IfName::literal("bgp-nic")),
            MapClause::MatchPrefixList(family),
            MapClause::SetMetric(7),
            MapClause::Call("theirs".into()),
        ];
        let mut policy = vec![
            Statement::PrefixListEntry { family, sequence: 7, denied: denied.parse().ok() },
            Statement::PrefixListEntry { family, sequence: u32::MAX, denied: None },
            Statement::RouteMapEntry(MapEntry::new(MapName::Kernel(family), 10, clauses)),
        ];
        router.each(Change::Add, &policy).await;
        let (plain, mapped) = (
            line(family, RedistributeOptions::default()),
            line(family, RedistributeOptions::with_our_map(MapName::Kernel(family))),
        );
        assert_all_ok(
            router.frr.apply(vec![Change::Update { from: plain.clone(), to: mapped.clone() }]).await,
            1,
        );
        let found = router.statements();
        assert!(policy.iter().chain([&mapped]).all(|it| found.contains(it)), "{found:#?}");

        assert_all_ok(router.frr.apply(vec![Change::Update { from: mapped, to: plain }]).await, 1);
        policy.reverse();
        router.each(Change::Remove, &policy).await;
        assert_eq!((&router.vtysh("show running-config"), &router.statements()), (&shown_before, &before));
    }
}

#[tokio::test]
async fn each_attribute_reads_back_as_it_was_written_and_a_map_goes_whole() {
    let router = Router::start(OPERATOR).await;
    let before = router.vtysh("show running-config");
    let names = Community::WELL_KNOWN.map(|(name, _)| name);
    let communities = |texts: &[&str]| texts.iter().map(|it| it.parse().unwrap()).collect();
    let entry =
        |sequence, clauses| Statement::RouteMapEntry(MapEntry::new(MapName::Attributes, sequence, clauses));
    let full = entry(
        103,
        vec![
            MapClause::MatchMetric(9_400_001),
            MapClause::MatchTag(9_990_001),
            MapClause::AddCommunities(communities(&[&names[..], &["64999:100", "0:1"]].concat())),
            MapClause::AddLargeCommunities(communities(&["4200000000:1:7", "1:0:0"])),
            MapClause::SetLocalPreference(0),
            MapClause::SetMetric(u32::MAX),
            MapClause::Prepend(vec![DEFAULT.asn; 10]),
            MapClause::SetTag(7),
        ],
    );
    let small =
        entry(103, vec![MapClause::MatchMetric(9_400_002), MapClause::AddCommunities(communities(&["1:2"]))]);
    let last = entry(MapEntry::LAST, Vec::new());
    router.each(Change::Add, &[last.clone(), full.clone()]).await;
    assert!(router.statements().contains(&full), "{:#?}", router.statements());
    assert_all_ok(router.frr.apply(vec![Change::Update { from: full, to: small.clone() }]).await, 1);
    assert!(router.statements().contains(&small), "{:#?}", router.statements());

    router.each(Change::Remove, &[small, last]).await;
    assert_eq!(router.vtysh("show running-config"), before);
    // FRR lists a deleted map until its delay timer has run out.
    testkit::wait::eventually("the map is forgotten", || {
        !router.vtysh("show route-map").contains("ovn-reconciler")
    });
}

#[tokio::test]
async fn it_is_seen_how_the_operators_route_map_reaches_ours() {
    let (ours, family) = ("call ovn-reconciler-attributes", "address-family ipv4 unicast");
    for (entries, expected) in [
        ("route-map own permit 1".to_owned(), (false, false, false, None)),
        (
            format!("route-map own deny 1; match tag 1; route-map own permit 2; {ours}"),
            (true, true, false, None),
        ),
        (
            format!("route-map own permit 1; {ours}; on-match next; route-map own permit 2; set metric 5"),
            (true, true, false, None),
        ),
        (format!("route-map own permit 1; set metric 5; {ours}"), (true, false, false, None)),
        (
            format!("route-map own permit 1; match tag 1; {ours}; route-map own permit 2"),
            (true, false, false, Some(2)),
        ),
        (
            format!("route-map own permit 1; call more; route-map more permit 1; match interface lo; {ours}"),
            (true, false, true, None),
        ),
    ] {
        let line = format!("{OURS}; {family}; redistribute kernel route-map own");
        let router = Router::start(&format!("{entries}; exit; {OPERATOR}; exit; {line}")).await;
        let found = router.statements().into_iter().find_map(|statement| match statement {
            Statement::Redistribute { options: it, .. } => {
                Some((!it.calls.is_empty(), it.calls_first, it.matches_interface, it.entry_without_call))
            }
            _ => None,
        });
        assert_eq!(found, Some(expected), "{entries}");
    }
}
