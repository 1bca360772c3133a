//! The first seven laws of `docs/architecture.md`, over random clouds and random host states.

use std::collections::BTreeSet;

use fastrand::Rng;
use reconcilers::db::{Dump, Replica, View};
use reconcilers::plan::{Change, Comparison, Object, Plan};
use reconcilers::rules::Rules;
use reconcilers::settings::Driver;
use reconcilers::snapshot::{Northbound, Ovn, Ovs, Snapshot, Southbound};
use reconcilers::state::{Backend, HostObject, Key, ReadFault, Statement};
use testkit::cases::{Case, Reached, for_seeds, random_node};
use testkit::cloud::{Cloud, edit, map, set};
use testkit::simulator::{Mode, Node, lines, name};

use crate::conditions::widening;

#[test]
fn after_a_plan_the_next_is_empty() {
    let had_work = Reached::new("have something to do", 85);
    let announcing = Reached::new("announce something", 55);
    for_seeds(|rng| {
        let Case { mut node, snapshot, .. } = Case::random(rng);
        had_work.count_if(!node.apply(&snapshot).actions.is_empty());
        announcing.count_if(!node.announced().is_empty());
        let next = node.plan(&snapshot);
        assert!(next.is_converged(), "{next:#?}");
        assert_eq!(node.announced(), node.desire(&snapshot).announced().collect());
    });
}

/// Feeds a replica three versions of a database row by row, in any order, losing updates on the way.
fn replay<R: Replica + PartialEq + std::fmt::Debug>(rng: &mut Rng, versions: [Dump; 3]) -> View<R> {
    let mut rows = R::default();
    let every_row = |dump: &Dump| -> Vec<_> {
        dump.tables.iter().flat_map(|(table, rows)| rows.keys().map(|uuid| (*table, *uuid))).collect()
    };
    let mut keys: Vec<_> = versions.iter().flat_map(every_row).collect();
    for (n, version) in versions.iter().enumerate() {
        rng.shuffle(&mut keys);
        for (table, uuid) in keys.iter().filter(|_| n == 2 || rng.bool()) {
            rows.set(table, *uuid, version.tables.get(table).and_then(|rows| rows.get(uuid)));
        }
    }
    let cold = versions[2].view::<R>();
    assert_eq!(rows, cold.rows);
    View { rows, ..cold }
}

#[test]
fn the_desired_state_does_not_depend_on_how_the_rows_arrived() {
    let announcing = Reached::new("announce something", 55);
    for_seeds(|rng| {
        let node = random_node(rng);
        let clouds = [(); 3].map(|()| Cloud::random(rng, true));
        let ovn = match node.settings.driver {
            Driver::Northbound => {
                Ovn::Northbound(replay::<Northbound>(rng, clouds.each_ref().map(Cloud::northbound)))
            }
            _ => Ovn::Southbound(replay::<Southbound>(rng, clouds.each_ref().map(Cloud::southbound))),
        };
        let replayed = Snapshot::new(replay::<Ovs>(rng, clouds.each_ref().map(Cloud::ovs)), ovn);
        let desired = node.desire(&replayed);
        announcing.count_if(desired.announced().next().is_some());
        assert_eq!(desired, node.desire(&clouds[2].snapshot(node.settings.driver)));
    });
}

#[test]
fn an_object_that_is_right_is_not_touched() {
    let partly_right = Reached::new("have both work to do and objects that are right", 65);
    let repaired = Reached::new("lose one rule or flow, and get only that back", 60);
    for_seeds(|rng| {
        let Case { mut node, snapshot, .. } = Case::random(rng);
        let (before, desired) = (node.clone(), node.desire(&snapshot));
        let plan = node.apply(&snapshot);
        let has_right_objects = desired.objects.objects().any(|object| before.has(object.clone()));
        partly_right.count_if(has_right_objects && !plan.actions.is_empty());
        let is_reset = |device| {
            plan.actions.iter().any(|action| matches!(&action.change, Change::Update { from: HostObject::Link(from), to } if from.name == device && to.compare(&from.clone().into()) == Comparison::Reset))
        };
        for change in plan.actions.iter().map(|action| &action.change) {
            let (object, key) = (change.object(), change.object().key());
            let fits = |found: &HostObject| {
                desired.objects.get(&key).is_some_and(|w| w.object.compare(found) == Comparison::Satisfied)
            };
            if change.is_removal() {
                assert!(!fits(object) || node.host.objects.get(&key).iter().any(fits), "{change}");
            } else if !object.device().is_some_and(is_reset) {
                assert!(!before.host.objects.get(&key).iter().any(fits), "{change}");
            }
        }

        let ours: Vec<_> = desired
            .objects
            .objects()
            .filter(|o| matches!(o, HostObject::Rule(_) | HostObject::Flow(_)))
            .collect();
        if let Some(lost) = rng.choice(ours)
            && node.host.objects.remove(lost)
        {
            repaired.count();
            assert!(matches!(&*lines(&node.plan(&snapshot)), [only] if *only == format!("+ {lost}")));
        }
    });
}

#[test]
fn foreign_objects_are_never_changed() {
    let at_risk = Reached::new("remove our objects from beside foreign ones", 80);
    for_seeds(|rng| {
        let Case { mut node, snapshot, foreign, .. } = Case::random(rng);
        node.apply(&snapshot);
        let teardown = node.converge(&Cloud::default());
        at_risk.count_if(!foreign.is_empty() && teardown.actions.iter().any(|it| it.change.is_removal()));
        for object in foreign {
            assert!(node.has(object.clone()), "{object} is gone");
        }
    });
}

#[test]
fn the_last_network_takes_every_vni_with_it() {
    let had_vnis = Reached::new("have a VNI to remove", 15);
    for_seeds(|rng| {
        let Case { mut node, snapshot, foreign, .. } = Case::random(rng);
        for object in &foreign {
            node.host.objects.remove(object);
        }
        // With all its devices lost, nothing shows that a VNI's blocks are ours.
        let lost =
            ["1001", "1002", "2001"].map(|vni| node.show(&format!("-{vni} (")).is_empty().then_some(vni));
        let mut orphans: Vec<_> = lost.into_iter().flatten().flat_map(|vni| node.show(vni)).collect();
        node.apply(&snapshot);
        had_vnis.count_if(!node.show("link vxlan-").is_empty());
        node.settings.rules = Rules::default();
        node.converge(&Cloud::default());
        // These modes leave alone what `dynamic` has put in `bgp_vrf`, and so the route maps that its lines name.
        if matches!(node.mode(), Mode::Vrf | Mode::L2vni) && !node.show("vrf bgp-vrf > ").is_empty() {
            orphans.extend(node.show("vrf bgp-vrf > ").into_iter().chain(node.show("permit 65535")));
        }
        for part in [
            "group 999",
            "reconciler-attributes",
            "reconciler-import",
            "vrf vrf-",
            "> vni ",
            "frr interface ",
            "ovs port ",
            "table 100",
        ] {
            let left = node.show(part);
            assert!(left.iter().all(|line| orphans.contains(line)), "{left:#?}");
        }
    });
}

/// Returns the prefixes that are announced and should be, but for those whose announcement must move to
/// another device or VRF, is on a device that the plan must reset, or has a former gateway as next hop and
/// must wait for the new.
fn must_stay(node: &Node, snapshot: &Snapshot, plan: &Plan<HostObject>) -> BTreeSet<ipnet::IpNet> {
    let desired = node.desire(snapshot);
    let place = |it: &HostObject| Some((node.announces(it)?, it.device(), it.key()));
    let wanted: BTreeSet<_> = desired.objects.objects().filter_map(place).collect();
    let is_reset = |device| {
        let keys =
            [Some(device), node.host.link(device).and_then(|link| link.master)].map(|it| it.map(Key::Link));
        plan.actions.iter().any(|action| keys.contains(&Some(action.change.object().key())))
    };
    let is_outdated = |old: &HostObject| {
        matches!(old, HostObject::Route(_)) && plan.waiting.iter().any(|new| new.object.key() == old.key())
    };
    let announced = node.host.objects.iter().filter(|it| !is_outdated(it)).filter_map(place);
    let staying = announced.filter(|it| wanted.contains(it) && !it.1.is_some_and(is_reset));
    staying.map(|(prefix, ..)| prefix).collect()
}

#[test]
fn a_plan_can_stop_after_any_action() {
    let interrupted = Reached::new("stop in the middle of a plan", 65);
    let guarded = Reached::new("change things while an address must stay announced", 15);
    for_seeds(|rng| {
        let Case { mut node, snapshot, .. } = Case::random(rng);
        let mut finished = node.clone();
        let plan = finished.apply(&snapshot);
        let is_overlay = node.mode() != Mode::Underlay;
        // An overlay's announcement can lose its way in because its network has moved. Those that the plan
        // makes or takes back must not. One that it only writes again, after resetting its device, is neither.
        let before = node.clone();
        let is_planned = |object: &HostObject| {
            let mut changes = plan.actions.iter().map(|action| &action.change);
            changes.any(|it| it.object() == object && (it.is_removal() || !before.has(object.clone())))
        };
        let unwired = |node: &Node| -> BTreeSet<_> {
            if is_overlay {
                let lost = |object: &HostObject| {
                    node.announces(object).filter(|_| is_planned(object) && !node.carries(object))
                };
                return node.host.objects.iter().filter_map(lost).collect();
            }
            node.announced().into_iter().filter(|p| !node.is_wired(*p)).collect()
        };
        let wanted: BTreeSet<_> = finished.desire(&snapshot).announced().collect();
        let (excused, valid) = (unwired(&node), must_stay(&node, &snapshot, &plan));

        // Any order that respects `after` may happen, as backends run side by side and actions fail.
        let mut done = vec![false; plan.actions.len()];
        let stop = rng.usize(..=done.len());
        interrupted.count_if(0 < stop && stop < done.len());
        guarded.count_if(!valid.is_empty() && !done.is_empty());
        for step in 0..done.len() {
            if step == stop {
                let mut resumed = node.clone();
                resumed.apply(&snapshot);
                assert_eq!(resumed.announced(), wanted);
                for kind in
                    ["rule ", "neighbour ", "ndp proxy ", "flow ", "frr ", "ovs port ", "local ", "group 999"]
                {
                    assert_eq!(
                        resumed.show(kind).len(),
                        finished.show(kind).len(),
                        "{kind}after {step} steps"
                    );
                }
            }
            let ready: Vec<_> = (0..done.len())
                .filter(|&at| !done[at] && plan.actions[at].after.iter().all(|&a| done[a]))
                .collect();
            let at = rng.choice(ready).unwrap();
            let change = &plan.actions[at].change;
            node.make(change);
            done[at] = true;
            if change.is_removal() || node.announces(change.object()).is_some() {
                assert_eq!(
                    &unwired(&node) - &excused,
                    BTreeSet::new(),
                    "after {change} in {:#?}",
                    lines(&plan)
                );
                assert_eq!(&valid - &node.announced(), BTreeSet::new(), "withdrawn by {change}");
            }
        }
    });
}

#[test]
fn nothing_is_removed_on_the_word_of_an_incomplete_source() {
    let tempted = Reached::new("would remove something if the sources were complete", 50);
    let guarded = Reached::new("must keep an address while a backend is unreadable", 15);
    for_seeds(|rng| {
        let Case { mut node, cloud, snapshot, .. } = Case::random(rng);
        tempted.count_if(node.plan(&snapshot).actions.iter().any(|action| action.change.is_removal()));
        let mut doubtful = vec![snapshot.clone(); 4];
        doubtful[0].ovs = View::unknown("loading");
        doubtful[1].ovs.stale = Some("disconnected".into());
        for (snapshot, forget) in doubtful[2..].iter_mut().zip([false, true]) {
            fn cut_off<R: Default>(view: &mut View<R>, forget: bool) {
                if forget {
                    *view = View::unknown("loading")
                } else {
                    view.stale = Some("disconnected".into())
                }
            }
            match &mut snapshot.ovn {
                Ovn::Southbound(view) => cut_off(view, forget),
                Ovn::Northbound(view) => cut_off(view, forget),
            }
        }
        let whole = node.desire(&snapshot).objects;
        let partial = widening(&node, &cloud).into_iter().filter(|(_, desired)| desired.objects != whole);
        doubtful.extend(partial.map(|(snapshot, _)| snapshot));
        for snapshot in &doubtful {
            let plan = node.plan(snapshot);
            let repoints = |change: &Change<HostObject>| {
                matches!(change, Change::Update { to: HostObject::Route(_), .. })
            };
            // The VNI of a lost VRF is taken back only to be given again.
            let is_back = |object: &HostObject| {
                matches!(object, HostObject::Statement(Statement::RoutedVni { .. }))
                    && lines(&plan).contains(&format!("+ {object}"))
            };
            // An announcement that changes its form rests on no database.
            let mut after = node.clone();
            plan.actions.iter().for_each(|action| after.host.objects.record(&action.change));
            let goes_on = |object| node.announces(object).is_some_and(|it| after.announced().contains(&it));
            let removes = |change: &Change<HostObject>| change.is_removal() && !is_back(change.object());
            assert!(
                !plan
                    .actions
                    .iter()
                    .any(|a| removes(&a.change) && !goes_on(a.change.object()) || repoints(&a.change)),
                "{:#?}",
                lines(&plan)
            );
            assert!(plan.notices.iter().any(|notice| notice.contains("removals are held")));
        }

        let backend = rng.choice([Backend::Frr, Backend::Zebra, Backend::Flows(name("br-ex"))]).unwrap();
        node.host.objects =
            node.host.objects.iter().filter(|object| object.key().backend() != backend).cloned().collect();
        node.host.unreadable.push((backend, ReadFault::Failed("it is restarting".into())));
        let valid = must_stay(&node, &snapshot, &node.plan(&snapshot));
        guarded.count_if(!valid.is_empty());
        let plan = node.apply(&snapshot);
        assert!(plan.actions.iter().all(|action| action.change.object().key().backend() != backend));
        assert_eq!(&valid - &node.announced(), BTreeSet::new(), "{:#?}", lines(&plan));
    });
}

#[test]
fn a_malformed_row_holds_back_only_its_own_addresses() {
    let held_back = Reached::new("spoil a port that was announced", 10);
    let spared = Reached::new("announce other addresses", 55);
    for_seeds(|rng| {
        let (mut node, cloud) = (random_node(rng), Cloud::random(rng, false));
        // The damage takes a port's project too, on which a rule may decide its floating IP.
        node.settings.rules = Rules::default();
        node.converge(&cloud);
        let driver = node.settings.driver;
        let before = node.desire(&cloud.snapshot(driver));
        let victim = rng.choice(&cloud.ports).unwrap();
        let junk =
            rng.choice(["10.0.0.300", "10.0.0.1/33", "::g", "\u{1b}[2J", "1.2.3.4;exit", "/"]).unwrap();

        let mut rows = cloud.ovn(driver);
        let (table, column) = if driver == Driver::Northbound {
            ("Logical_Switch_Port", "addresses")
        } else {
            ("Port_Binding", "mac")
        };
        edit(&mut rows, table, &victim.name, column, set([format!("fa:16:3e:00:00:01 {junk}")]));
        let notes = [
            ("neutron:cidrs", junk),
            ("neutron:parent_hostname", &testkit::cloud::hostname(victim.chassis.unwrap_or(""))),
        ];
        edit(&mut rows, table, &victim.name, "external_ids", map(notes));

        let after = node.desire(&cloud.snapshot_of(driver, &rows));
        let is_own = |prefix: &ipnet::IpNet| victim.ips.iter().any(|ip| *prefix == (*ip).into());
        let (own, others): (Vec<_>, Vec<_>) = before.announced().partition(is_own);
        held_back.count_if(!own.is_empty());
        spared.count_if(!others.is_empty());
        assert_eq!(after.announced().collect::<Vec<_>>(), others);
        assert!(
            own.is_empty()
                || after
                    .notices
                    .iter()
                    .any(|notice| notice.to_string().starts_with(&format!("port {}:", victim.name)))
        );
    });
}

/// The indexes rest on `diff`, which earlier releases of the library got wrong between related sets.
#[test]
fn persistent_sets_that_share_structure_report_every_difference() {
    for_seeds(|rng| {
        let old: im::OrdSet<u16> = (0..2000).map(|_| rng.u16(..4000)).collect();
        let mut new = old.clone();
        for _ in 0..rng.u8(1..5) {
            let member = rng.u16(..4000);
            new.remove(&member).or_else(|| new.insert(member));
        }
        let plain = |set: &im::OrdSet<u16>| set.iter().copied().collect::<BTreeSet<_>>();
        let changed = old
            .diff(&new)
            .map(|(im::ordset::DiffItem::Add(member) | im::ordset::DiffItem::Remove(member))| *member);
        assert_eq!(changed.collect::<BTreeSet<_>>(), &plain(&old) ^ &plain(&new));
    });
}
