//! `Frr` against bgpd, with `vtysh` as the operator and as the reference for what is configured.

use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::frr::{Frr, FrrDaemon, RunningConfig};
use reconcilers::bgp::SCOPE;
use reconcilers::net::{Asn, Family, IfName};
use reconcilers::plan::Change;
use reconcilers::state::{
    Direction, Instance, RedistributeOptions, RouteSource, RouterAdvertisement, Statement,
};
use reconcilers::vpn::Vni;
use testkit::wait::was_woken;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;

use crate::router::{DEFAULT, OPERATOR, OURS, Router, VRF, leak, redistribute, router_id};
use crate::support::assert_all_ok;

#[tokio::test]
async fn statements_are_added_changed_and_removed_as_vtysh_shows() {
    let router = Router::start(OPERATOR).await;
    let (shown_before, before) = (router.shown(), router.statements());
    router.each(Change::Add, &leak()).await;
    let mut expected = [before.clone(), leak()].concat();
    expected.sort_by_key(Statement::key);
    assert_eq!(router.statements(), expected);

    let update = Change::Update { from: router_id(OURS, "192.0.2.1"), to: router_id(OURS, "192.0.2.2") };
    assert_all_ok(router.frr.apply(vec![update]).await, 1);
    assert_eq!(
        router.shown().join("; "),
        "router bgp 65546; bgp router-id 192.0.2.1; \
         address-family ipv4 unicast; import vrf bgp-vrf; exit-address-family; \
         address-family ipv6 unicast; import vrf bgp-vrf; exit-address-family; \
         router bgp 65546 vrf bgp-vrf; bgp router-id 192.0.2.2; \
         address-family ipv4 unicast; redistribute connected; exit-address-family; \
         address-family ipv6 unicast; redistribute kernel; exit-address-family"
    );

    let mut removals = leak();
    removals[1] = router_id(OURS, "192.0.2.2");
    removals.reverse();
    router.each(Change::Remove, &removals).await;
    assert_eq!((router.shown(), router.statements()), (shown_before, before));
}

#[tokio::test]
async fn removing_a_line_of_a_block_that_is_gone_does_not_create_the_block() {
    let router = Router::start(OPERATOR).await;
    let before = router.shown();
    router.each(Change::Add, &leak()[..4]).await;
    router.each(Change::Remove, &leak()[..4]).await;
    router.each(Change::Remove, &leak()).await;
    assert_eq!(router.shown(), before);
}

#[tokio::test]
async fn an_instance_can_be_added_after_its_import_and_again_after_its_removal() {
    let router = Router::start(OPERATOR).await;
    let statements = leak();
    let (instance, imports) = statements.split_at(4);
    router.each(Change::Add, imports).await;
    router.each(Change::Add, instance).await;
    let whole = router.statements();
    router.each(Change::Remove, &instance[..1]).await;
    router.each(Change::Add, &statements).await;
    assert_eq!(router.statements(), whole);
}

#[tokio::test]
async fn what_the_operator_wrote_is_read_for_what_it_is_and_kept() {
    let router = Router::start(
        "route-map only permit 1; description router bgp 1 vrf fake; exit; \
         router bgp 65546; neighbor 2001:db8::1 remote-as 1; \
         neighbor 2001:db8::1 description bgp router-id 10.9.9.9 ! exit; \
         address-family ipv4 unicast; import vrf route-map only; exit-address-family; exit; \
         router bgp 7 view glass; bgp router-id 10.7.7.7; exit; \
         router bgp 65546 vrf bgp-vrf; address-family ipv4 unicast; redistribute static; \
         redistribute connected route-map only; exit-address-family; exit",
    )
    .await;
    let before = router.shown();
    router.each(Change::Add, &[redistribute(Family::Ipv4, RouteSource::Connected, false)]).await;
    assert_eq!(router.shown(), before);
    let options =
        RedistributeOptions { customised: true, route_map: Some("only".into()), ..Default::default() };
    let statements = vec![
        Statement::Router { instance: DEFAULT },
        Statement::Router { instance: OURS },
        redistribute(Family::Ipv4, RouteSource::Connected, true),
        Statement::ImportMap { instance: DEFAULT, family: Family::Ipv4, options },
    ];
    let expected = RunningConfig {
        statements,
        peers: ["2001:db8::1".parse().unwrap()].into(),
        is_old: ["FRRouting 8.", "FRRouting 9."].iter().any(|it| router.vtysh("show version").contains(it)),
        ..RunningConfig::default()
    };
    assert_eq!(router.frr.reading(), Ok(Arc::new(expected)));
}

#[tokio::test]
async fn an_as_number_in_the_newest_notation_that_frr_knows_is_the_same_number() {
    let router = Router::start("router bgp 1 vrf other").await;
    let dotted = !router.vtysh("show version").contains("FRRouting 8.");
    router.configure(if dotted { "router bgp 1.10 as-notation dot+" } else { "router bgp 65546" });
    let before = router.shown().into_iter().filter(|line| line.starts_with("router")).collect::<Vec<_>>();
    router.each(Change::Add, &leak()).await;
    assert!(router.statements().contains(&Statement::Router { instance: DEFAULT }));
    assert!(before.iter().all(|line| router.shown().contains(line)), "{:?}", router.shown());
}

#[tokio::test]
async fn the_router_id_that_zebra_chose_is_known_without_any_peer() {
    let router = Router::stopped();
    let _daemons = (router.launch("zebra"), router.launch("bgpd"));
    router.configure("router bgp 65546");
    let running = router.sees(|running| running.router_id == "198.51.100.7".parse().ok()).await;
    assert_eq!(running.statements, [Statement::Router { instance: DEFAULT }]);
    router.configure(OPERATOR);
    router.frr.audit();
    router.sees(|running| running.router_id == "192.0.2.1".parse().ok()).await;
}

#[tokio::test]
async fn a_refused_block_fails_its_own_change_and_its_line_goes_nowhere() {
    let router = Router::start(OPERATOR).await;
    let changes =
        [router_id(Instance { asn: Asn(1), vrf: None }, "10.0.0.1"), Statement::Router { instance: OURS }];
    let outcomes = router.frr.apply(changes.map(Change::Add).into()).await;
    let why = outcomes[0].as_ref().unwrap_err();
    assert!(why.starts_with("FRR refused \"router bgp 1\": ") && why.contains("65546"), "{why}");
    assert_eq!(outcomes[1..], [Ok(())]);
    assert_eq!(
        router.shown(),
        ["router bgp 65546", "bgp router-id 192.0.2.1", "router bgp 65546 vrf bgp-vrf"]
    );
}

#[tokio::test]
async fn a_statement_that_frr_accepts_but_does_not_keep_is_a_failure() {
    let router = Router::start(OPERATOR).await;
    let outcomes = router.frr.apply(vec![Change::Add(router_id(OURS, "0.0.0.0"))]).await;
    let why = "FRR accepted \"bgp router-id 0.0.0.0\", but its configuration does not show it";
    assert_eq!(outcomes, [Err(why.to_owned())]);
}

#[tokio::test]
async fn reading_the_same_again_wakes_nobody() {
    let router = Router::start(OPERATOR).await;
    router.each(Change::Add, &leak()).await;
    assert!(was_woken(&router.wake));
    router.configure("router bgp 65546; bgp always-compare-med");
    router.frr.audit();
    router.each(Change::Add, &leak()).await;
    assert!(!was_woken(&router.wake));
}

#[tokio::test]
async fn a_restart_and_the_configuration_loaded_after_it_are_seen_without_the_poll() {
    let mut router = Router::stopped();
    let why = router.fails("no such socket").await;
    assert!(why.contains("/bgpd.vty") && why.contains("bgpd=yes"), "{why}");
    for _ in 0..2 {
        router.bgpd = Some(router.launch("bgpd"));
        router
            .sees(|running| *running == RunningConfig { is_old: running.is_old, ..RunningConfig::default() })
            .await;
        router.configure(OPERATOR);
        router.sees(|running| running.router_id.is_some()).await;
        router.each(Change::Add, &leak()).await;
        router.bgpd = None;
        let why = router.fails("nothing listens").await;
        assert_eq!(router.frr.apply(vec![Change::Add(leak().remove(0))]).await, [Err(why)]);
    }
}

#[tokio::test]
async fn a_hung_bgpd_fails_changes_and_questions_and_is_read_again_when_it_recovers() {
    let router = Router::start(OPERATOR).await;
    router.bgpd.as_ref().unwrap().signal("STOP");
    let change = router.frr.apply(vec![Change::Add(leak().remove(0))]);
    let (outcomes, answer) = tokio::join!(change, router.show("show bgp vrfs json"));
    let why = router.fails("no answer").await;
    assert_eq!((outcomes, answer), (vec![Err(why.clone())], Err(why)));
    router.bgpd.as_ref().unwrap().signal("CONT");
    router.sees(|running| running.router_id.is_some()).await;
    router.each(Change::Add, &leak()).await;
}

#[tokio::test]
async fn show_gives_json_and_runs_nothing_but_one_line() {
    let router = Router::start(OPERATOR).await;
    assert_eq!(router.show("show bgp ipv4 unicast json").await.unwrap()["routerId"], "192.0.2.1");
    for (command, cause) in [
        ("show version", "is not JSON"),
        ("show nonsense json", "Unknown command"),
        ("show version\0clear bgp *", "is not one line"),
        (&format!("show {}", "x".repeat(5000)), "is not one line"),
    ] {
        let why = router.show(command).await.unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[tokio::test]
async fn a_configuration_that_is_cut_off_is_not_taken_for_the_whole() {
    let router = Router::stopped();
    let listener = UnixListener::bind(router.dir.path().join("bgpd.vty")).unwrap();
    let mut daemon = BufReader::new(listener.accept().await.unwrap().0);
    for (command, answer) in [
        ("enable", &b"\0\0\0\0"[..]),
        ("show version", b"FRRouting 10.3\n\0\0\0\0"),
        ("show running-config", b"router bgp 1 vrf a\nexit\n\0\0\0"),
    ] {
        let mut asked = Vec::new();
        daemon.read_until(0, &mut asked).await.unwrap();
        assert_eq!(asked, [command.as_bytes(), b"\0"].concat());
        daemon.write_all(answer).await.unwrap();
    }
    drop(daemon);
    router.fails("it closed the connection").await;
}

#[tokio::test]
async fn the_evpn_statements_of_a_vrf_and_of_a_bridged_vni_are_written_and_taken_back() {
    let router = Router::start(&format!("{OPERATOR}; address-family l2vpn evpn; advertise-all-vni")).await;
    let (before, vni) = (router.shown(), Vni::try_from(77).unwrap());
    let mut statements = vec![
        Statement::Router { instance: OURS },
        Statement::Advertise { instance: OURS, family: Family::Ipv6 },
        Statement::BridgedVni { instance: DEFAULT, vni },
    ];
    for (instance, vni) in [(OURS, None), (DEFAULT, Some(vni))] {
        statements.push(Statement::Distinguisher {
            instance,
            vni,
            value: "192.0.2.1:65535".parse().unwrap(),
        });
        for (direction, value) in [(Direction::Import, "70000:3"), (Direction::Export, "1:4000000000")] {
            statements.push(Statement::Target { instance, vni, direction, value: value.parse().unwrap() });
        }
    }
    router.each(Change::Add, &statements).await;
    assert!(statements.iter().all(|statement| router.shown().contains(&statement.line())));
    statements.reverse();
    router.each(Change::Remove, &statements).await;
    assert_eq!(router.shown(), before);
}

#[tokio::test]
async fn a_distinguisher_that_was_taken_back_can_be_given_again() {
    let router = Router::start(OPERATOR).await;
    router.each(Change::Add, &[Statement::Router { instance: OURS }]).await;
    for value in ["192.0.2.1:1003", "65535:0"] {
        let line = [Statement::Distinguisher { instance: OURS, vni: None, value: value.parse().unwrap() }];
        for _ in 0..2 {
            router.each(Change::Add, &line).await;
            assert!(router.shown().contains(&line[0].line()));
            router.each(Change::Remove, &line).await;
        }
    }
}

#[tokio::test]
async fn a_vni_and_router_advertisements_are_written_to_zebra_and_taken_back() {
    let mut router = Router::stopped();
    let is_managed = std::path::Path::new("/usr/lib/frr/mgmtd").exists();
    let _mgmtd = if is_managed { Some(router.launch("mgmtd")) } else { None };
    let _zebra = router.launch("zebra");
    router.frr = Frr::spawn(
        FrrDaemon::Zebra { writes: true },
        router.dir.path(),
        Duration::from_secs(3600),
        SCOPE,
        router.wake.clone(),
    );
    router.sees(|_| true).await;

    let prefix = RouterAdvertisement::Prefix { prefix: "2001:db8::/64".parse().unwrap(), autoconfig: false };
    let adverts = [
        RouterAdvertisement::ManagedFlag,
        RouterAdvertisement::OtherFlag,
        prefix,
        RouterAdvertisement::Resolver("2001:db8::53".parse().unwrap()),
        RouterAdvertisement::Send,
    ];
    let mut statements =
        vec![Statement::RoutedVni { vrf: VRF, vni: Vni::try_from(77).unwrap(), recreate: false }];
    statements.extend(
        adverts.map(|advert| Statement::RouterAdvertisement { device: IfName::literal("inside"), advert }),
    );
    let lines = || Vec::from_iter(router.statements().into_iter().filter(|found| !found.blocks().is_empty()));
    router.each(Change::Add, &statements).await;
    assert_eq!(lines(), statements);
    router.each(Change::Remove, &statements).await;
    assert_eq!(lines(), []);

    let absent = router.frr.apply(vec![Change::Add(Statement::KnownVrf { vrf: VRF })]).await;
    assert!(matches!(&absent[..], [Err(why)] if why.starts_with("zebra has not seen")), "{absent:?}");
}
