//! `Frr` against bgpd, with `vtysh` as the operator and as the reference for what is configured.

use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::frr::{BgpdQuery, Frr, FrrDaemon, RunningConfig};
use reconcilers::bgp::SCOPE;
use reconcilers::net::{Asn, Family, IfName};
use reconcilers::plan::Change;
use reconcilers::rules::Community;
use reconcilers::state::{
    Direction, Instance, MapClause, MapEntry, MapName, RedistributeOptions, RouteSource, RouterAdvertisement,
    Statement,
};
use reconcilers::vpn::Vni;
use tempfile::TempDir;
use testkit::frr::{self, Netns};
use testkit::process::Process;
use testkit::wait::was_woken;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::Notify;

use crate::support::{assert_all_ok, failed, known};

const VRF: IfName = IfName::literal("bgp-vrf");
const DEFAULT: Instance = Instance { asn: Asn(65546), vrf: None };
const OURS: Instance = Instance { vrf: Some(VRF), ..DEFAULT };
const OPERATOR: &str = "router bgp 65546; bgp router-id 192.0.2.1";

struct Router {
    bgpd: Option<Process>,
    frr: Frr,
    wake: Arc<Notify>,
    dir: TempDir,
}

impl Router {
    async fn show(&self, command: &str) -> Result<serde_json::Value, String> {
        BgpdQuery::open(self.dir.path()).await?.show(command).await
    }

    /// Starts the backend without any daemon. Its poll is so rare that no test can rest on it.
    fn stopped() -> Self {
        let (dir, wake) = (TempDir::new().unwrap(), Arc::new(Notify::new()));
        let frr = Frr::spawn(FrrDaemon::Bgpd, dir.path(), Duration::from_secs(3600), SCOPE, wake.clone());
        Self { bgpd: None, frr, wake, dir }
    }

    async fn start(configuration: &str) -> Self {
        let mut router = Self::stopped();
        router.bgpd = Some(router.launch("bgpd"));
        router.configure(configuration);
        router.sees(|running| !running.statements.is_empty()).await;
        // That reading may be of half the commands. This one is not.
        router.each(Change::Add, &[]).await;
        router
    }

    fn launch(&self, daemon: &str) -> Process {
        frr::start(daemon, self.dir.path(), Netns::New, &[])
    }

    fn vtysh(&self, commands: &str) -> String {
        frr::vtysh(self.dir.path(), commands)
    }

    fn configure(&self, commands: &str) {
        frr::configure(self.dir.path(), commands);
    }

    /// Returns the lines of the `router bgp` blocks.
    fn shown(&self) -> Vec<String> {
        let text = self.vtysh("show running-config");
        let lines = text.lines().map(str::trim).skip_while(|line| !line.starts_with("router bgp"));
        lines.filter(|line| !matches!(*line, "" | "!" | "exit" | "end")).map(str::to_owned).collect()
    }

    async fn sees(&self, holds: impl Fn(&RunningConfig) -> bool) -> Arc<RunningConfig> {
        known(&self.wake, || self.frr.reading(), |running| holds(running)).await
    }

    async fn fails(&self, cause: &str) -> String {
        failed(&self.wake, || self.frr.reading(), cause).await
    }

    async fn each(&self, change: fn(Statement) -> Change<Statement>, statements: &[Statement]) {
        assert_all_ok(
            self.frr.apply(statements.iter().cloned().map(change).collect()).await,
            statements.len(),
        );
    }

    fn statements(&self) -> Vec<Statement> {
        match self.frr.reading() {
            Ok(running) => running.statements.clone(),
            other => panic!("{other:?}"),
        }
    }
}

fn router_id(instance: Instance, id: &str) -> Statement {
    Statement::RouterId { instance, id: id.parse().unwrap() }
}

fn redistribute(family: Family, source: RouteSource, customised: bool) -> Statement {
    let route_map = customised.then(|| "only".into());
    let options = RedistributeOptions { customised, route_map, ..Default::default() };
    Statement::Redistribute { instance: OURS, family, source, options }
}

/// Returns a statement of each kind, in the order in which they can be added.
fn leak() -> Vec<Statement> {
    vec![
        Statement::Router { instance: OURS },
        router_id(OURS, "192.0.2.1"),
        redistribute(Family::Ipv4, RouteSource::Connected, false),
        redistribute(Family::Ipv6, RouteSource::Kernel, false),
        Statement::ImportVrf { instance: DEFAULT, family: Family::Ipv4, vrf: VRF },
        Statement::ImportVrf { instance: DEFAULT, family: Family::Ipv6, vrf: VRF },
    ]
}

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
