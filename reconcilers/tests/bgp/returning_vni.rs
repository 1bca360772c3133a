//! A VNI that is wanted again while it is being taken down.

use std::collections::BTreeSet;

use reconcilers::bgp;
use reconcilers::net::IfName;
use reconcilers::plan::{Action, Change, Object};
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Backend, HostObject, ReadFault, Statement};
use testkit::cloud::Cloud;
use testkit::simulator::{Mode, Node, lines};

use crate::ownership::Site;
use crate::vni_ownership::serving;

/// What the daemon knows of a change that FRR or Open vSwitch has yet to carry out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Knowledge {
    InFlight,
    /// Another process sent it, before a restart.
    Nothing,
    /// It got no answer, and neither does anything else.
    TimedOut,
}

/// Adds the blocks that FRR would show: each appears once a line is written in it, and stays until it is
/// removed.
fn add_blocks(node: &mut Node) {
    let block = |object: &HostObject| match *object {
        HostObject::Statement(Statement::RoutedVni { vrf, .. }) => Some(Statement::Vrf { vrf }),
        HostObject::Statement(Statement::RouterAdvertisement { device, .. }) => {
            Some(Statement::Interface { device })
        }
        _ => None,
    };
    for block in Vec::from_iter(node.host.objects.iter().filter_map(block)) {
        node.replace(block);
    }
}

fn device_of_block(change: &Change<HostObject>) -> Option<IfName> {
    match *change.object() {
        HostObject::Statement(Statement::Vrf { vrf: name } | Statement::Interface { device: name }) => {
            Some(name)
        }
        _ => None,
    }
}

/// Does all that the daemon would while the backend of `late` is stalled.
fn work_around(node: &mut Node, snapshot: &Snapshot, late: &Action<HostObject>, knowledge: Knowledge) {
    let stalled = late.change.object().key().backend();
    let in_flight = (knowledge == Knowledge::InFlight).then_some(late);
    loop {
        let mut seen = node.host.clone();
        if knowledge == Knowledge::TimedOut {
            seen.objects = seen.objects.iter().filter(|it| it.key().backend() != stalled).cloned().collect();
            seen.unreadable.push((stalled, ReadFault::Failed("no answer".into())));
        }
        let desired = bgp::desire(snapshot, &node.settings, &seen);
        seen.objects.anticipate(in_flight, &desired.objects);
        let plan = bgp::plan(snapshot, &node.settings, &desired, &seen);
        let interrupted = plan.interrupted_teardowns(in_flight);
        let mut done = BTreeSet::new();
        for (at, Action { change, subject, after }) in plan.actions.iter().enumerate() {
            let is_early = !change.is_removal() && interrupted.contains(subject);
            if change.object().key().backend() != stalled
                && !is_early
                && after.iter().all(|it| done.contains(it))
            {
                node.make(change);
                done.insert(at);
            }
        }
        if done.is_empty() {
            return;
        }
    }
}

#[test]
fn it_serves_again_at_whichever_step_it_returns() {
    for mode in [Mode::Vrf, Mode::L2vni, Mode::Dynamic, Mode::RouterVrfs] {
        let Site { mut node, mut cloud } = serving(mode);
        cloud.networks[0].vpn += " rt=1:2";
        node.converge(&cloud);
        add_blocks(&mut node);
        let (good, back) = (node.show(""), cloud.snapshot(node.settings.driver));
        cloud.ports.clear();
        (cloud.routers, cloud.networks[0].ofport) = (Vec::new(), None);
        let teardown = node.plan(&Cloud::snapshot(&cloud, node.settings.driver));
        assert_eq!(lines(&teardown).contains(&"- frr vrf vrf-1001".to_owned()), mode != Mode::L2vni);

        for step in &teardown.actions {
            let is_background = step.change.object().key().backend() != Backend::Kernel;
            for knowledge in [Knowledge::InFlight, Knowledge::Nothing, Knowledge::TimedOut] {
                let mut node = node.clone();
                if is_background {
                    work_around(&mut node, &back, step, knowledge);
                }
                // zebra would refuse the removal, or forget the device.
                let hit = device_of_block(&step.change).and_then(|device| node.host.link(device));
                assert_eq!(hit, None, "{mode:?}, {knowledge:?}: {}", step.change);
                node.make(&step.change);
                node.apply(&back);
                add_blocks(&mut node);
                assert_eq!(node.show(""), good, "{mode:?}, {knowledge:?}: {}", step.change);
                if !is_background {
                    break;
                }
            }
            node.make(&step.change);
        }
        assert_eq!(node.show("-1001"), [""; 0]);
    }
}
