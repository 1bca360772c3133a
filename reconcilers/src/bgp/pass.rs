//! The steps of one pass, from a snapshot to a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::departures;
use super::desired::Desired;
use super::foreign_routes::ForeignRoutes;
use super::history::History;
use super::methods::{self, Cleanup, HostContext, TableFacts};
use super::mismatch::{self, Fit};
use super::node::Node;
use super::notice::{Doubt, Notice};
use super::own_ranges::OwnRanges;
use super::profile::{OvnDatabase, Profile};
use super::read;
use super::report::Report;
use super::select::routers::Choice;
use super::select::{self, Carrier, Chassis, OwnEvidence, Selection};
use crate::db::{Clauses, Conditions, View};
use crate::net::IfName;
use crate::plan::{self, Plan, Subject};
use crate::settings::Settings;
use crate::snapshot::ovs::BRIDGE_MAPPINGS;
use crate::snapshot::{Ovn, Ovs, Snapshot};
use crate::state::{HostObject, Observed};

/// Returns what the rest of the program needs to know about the configured method.
pub fn profile(settings: &Settings) -> Profile {
    methods::choose(settings).profile(settings)
}

/// Returns the state that this node should have, as a program sees it that has just started.
///
/// `host` supplies only the facts that the node itself decides: its name, its bridges' MACs and addresses, table
/// and port numbers, and FRR's router id. Flows and sysctls are not read from it, and it may be empty.
pub fn desire(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
    desire_after(&History::default(), snapshot, settings, host)
}

/// Does the same for a daemon. What it announces and remembers decides which announcements are held.
pub fn desire_after(history: &History, snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
    desire_with(history, snapshot, settings, host, build)
}

/// Finds the ranges to protect, and has the configured method read and build everything.
fn build(node: &Node, desired: &mut Desired) -> Selection {
    desired.protected = OwnRanges::default().get(node);
    desired.devices.foreign_routes = ForeignRoutes::default().get(node);
    let found = methods::choose(node.settings)
        .read(node, desired, &mut Choice::default(), &mut |reader| reader.read_all());
    methods::build(node, found.unwrap_or_default(), desired)
}

/// Does what [`desire_after`] does, with another function in the place of [`build`].
pub(super) fn desire_with(
    history: &History,
    snapshot: &Snapshot,
    settings: &Settings,
    host: &Observed,
    build: impl FnOnce(&Node, &mut Desired) -> Selection,
) -> Desired {
    let profile = profile(settings);
    let foreign = mismatch::without_foreign_rows(snapshot, &profile);
    let snapshot = foreign.as_ref().map_or(snapshot, |(without, _)| without);
    let chassis = &Chassis::local(&snapshot.ovs.rows, host.hostname.as_deref());
    let mut desired =
        Desired { chassis: chassis.clone(), doubt: first_doubt(snapshot, chassis), ..Desired::default() };
    desired.notices.extend(snapshot.ovs.rows.mappings(BRIDGE_MAPPINGS).1.into_iter().map(Notice::Mapping));
    let (mappings, evidence) = (&chassis.mappings, &Arc::default());
    let node = Node { snapshot, settings, profile: &profile, host, chassis, mappings, evidence };
    desired.unplugged = history.unplugged(snapshot, chassis);
    if !desired.unplugged.is_empty() && !mismatch::knows_interfaces(&node) {
        desired.unplugged.retain(|port| history.knew_unplugged(port));
    }
    let node = Node { evidence: &own_evidence(&node, &desired).into(), ..node };
    let found = build(&node, &mut desired);
    desired.leave_out(found.left_out);
    let fit = match &foreign {
        Some((_, why)) => {
            desired.distrust(why.clone());
            if mismatch::knows_interfaces(&node) { Fit::Foreign } else { Fit::NoSwitch }
        }
        None => {
            desired.notices.extend(found.problems.into_iter().map(Notice::Input));
            mismatch::compare_with_node(&node, &mut desired)
        }
    };
    departures::decide(&node, history, fit, &mut desired);
    read::ask_about_proxies(&node, &mut desired);
    desired.notices.extend(methods::leftover_vnis(&node).map(Notice::Input));
    desired
}

/// Returns what the node knows better than OVN's rows. While OVN answers, it tells of both things itself.
fn own_evidence(&Node { snapshot, profile, host, chassis, .. }: &Node, desired: &Desired) -> OwnEvidence {
    let mut evidence = OwnEvidence::default();
    if !profile.is_cloud_wide && select::is_cut_off(snapshot, host) {
        evidence.fenced = select::fenced_gateways(select::active_gateways(&snapshot.ovn, chassis), snapshot);
    }
    if snapshot.ovn_staleness().is_some() {
        let is_unplugged = |port: &Arc<str>| {
            let place = Carrier::Port(port.clone()).place(&snapshot.ovn, chassis);
            place.is_some_and(|it| !it.interfaces.iter().any(|name| snapshot.ovs.rows.is_plugged(name)))
        };
        evidence.unplugged = select::ports_behind(&snapshot.ovn, &desired.unplugged);
        evidence.unplugged.retain(is_unplugged);
    }
    evidence
}

/// Returns the reason to doubt the databases that is known before any row is read.
fn first_doubt(snapshot: &Snapshot, chassis: &Chassis) -> Option<Doubt> {
    let stale = |database, cause: Option<&str>| Some(Doubt::Stale { database, cause: cause?.to_owned() });
    stale("Open vSwitch", snapshot.ovs.stale.as_deref())
        .or_else(|| stale("OVN", snapshot.ovn_staleness()))
        .or(chassis.name.is_empty().then_some(Doubt::NoSystemId))
}

/// Returns the addresses of any chassis, each with its verdict, from OVN alone. `snapshot` needs no Open vSwitch.
///
/// Nothing is known of that chassis's host, so the result has no objects, and no address waits for its wiring.
pub fn desire_elsewhere(snapshot: &Snapshot, settings: &Settings, chassis: &Chassis) -> Desired {
    let (profile, host) = (&profile(settings), &Observed::default());
    let (mappings, evidence) = (&chassis.mappings, &Arc::default());
    let node = Node { snapshot, settings, profile, host, chassis, mappings, evidence };
    let blank = Desired { chassis: chassis.clone(), is_elsewhere: true, ..Desired::default() };
    let mut desired = blank.clone();
    let found = build(&node, &mut desired);
    desired.leave_out(found.left_out);
    // The method's other notices are about the host, which it has found empty.
    let Desired { addresses, overlapping, refusals, mut notices, .. } = desired;
    notices.retain(|notice| *notice == Notice::OldNorthbound);
    notices.extend(found.problems.into_iter().map(Notice::Input));
    Desired { addresses, overlapping, refusals, notices, ..blank }
}

/// Returns the actions that take the node from `observed` to `desired`.
pub fn plan(
    snapshot: &Snapshot,
    settings: &Settings,
    desired: &Desired,
    observed: &Observed,
) -> Plan<HostObject> {
    plan_with(snapshot, settings, desired, observed, |context| {
        plan::diff(&desired.objects, &observed.objects, context)
    })
}

/// Does what [`plan`] does, with another differ.
pub(super) fn plan_with(
    snapshot: &Snapshot,
    settings: &Settings,
    desired: &Desired,
    host: &Observed,
    diff: impl FnOnce(&HostContext) -> Plan<HostObject>,
) -> Plan<HostObject> {
    let mut plan = methods::with_method(snapshot, settings, host, |method, node| {
        let rules = method.rules(node, desired);
        let context = HostContext::new(node, desired, method, &*rules);
        let mut plan = diff(&context);
        context.renew_discarded_routes(&mut plan);
        plan
    });
    plan.notices = Report::new(desired, &plan).input_problems().map(|it| it.to_string()).collect();
    plan
}

/// Returns the plan that removes all that is ours from the node. Of `snapshot`, it reads only Open vSwitch.
///
/// `host` must be observed in [`methods::CLEANUP_SCOPE`], and with zebra's statements.
pub fn cleanup(snapshot: &Snapshot, settings: &Settings, host: &Observed, tables: &TableFacts) -> Cleanup {
    let mut settings = settings.clone();
    // The option keeps a VRF for the next time that the node needs it.
    settings.evpn.delete_vrf_on_disconnect = true;
    methods::with_method(snapshot, &settings, host, |method, node| methods::cleanup(method, node, tables))
}

/// Lists the objects in the kernel that announce the addresses which FRR has `missed`, for [`Plan::repeats`].
///
/// zebra can lose an address that arrives as it starts, or as its device joins a VRF, and never looks again.
/// Removing and adding the address gives it another event.
pub fn repeats(
    missed: &[Subject],
    settings: &Settings,
    desired: &Desired,
    host: &Observed,
) -> Vec<HostObject> {
    if missed.is_empty() {
        return Vec::new();
    }
    let (missed, method) = (BTreeSet::from_iter(missed), methods::choose(settings));
    // An announcement that works must not lose its next hop, even for a moment.
    let others = desired.objects.iter().filter(|(_, want)| !missed.contains(&want.subject));
    let relied_on: BTreeSet<_> = others.flat_map(|(_, want)| &want.needs).collect();
    let repeats = desired.objects.iter().filter(|(key, want)| {
        method.can_repeat(&want.object, settings, relied_on.contains(key))
            && missed.contains(&want.subject)
            && host.objects.get(key) == std::slice::from_ref(&want.object)
    });
    repeats.map(|(_, want)| want.object.clone()).collect()
}

/// Tells whether an object is one that makes FRR announce an address.
pub fn is_announcement(object: &HostObject, settings: &Settings) -> bool {
    methods::choose(settings).announces(object, settings).is_some()
}

/// Returns the bridges whose flows must be observed: those that the method uses, and those that it once did.
pub fn bridges_to_watch(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> BTreeSet<IfName> {
    methods::with_method(snapshot, settings, host, |method, node| method.flow_bridges(node))
}

/// Returns the rows of OVN to ask for before any has arrived.
pub fn first_conditions(settings: &Settings, ovs: &Ovs) -> Conditions {
    let profile = profile(settings);
    let empty = match profile.database() {
        OvnDatabase::Southbound => Ovn::Southbound(View::default()),
        OvnDatabase::Northbound => Ovn::Northbound(View::default()),
    };
    select::conditions::conditions(&empty, &profile, &Chassis::local(ovs, None), Clauses::new())
}
