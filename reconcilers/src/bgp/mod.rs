//! Decides what a node announces, and which host objects that takes.
//!
//! `select` finds the node's addresses in OVN and gives each a verdict. One of the `methods` turns them into
//! objects. [`desire`] joins the two, and [`plan`] hands the result to the differ.

mod cache;
mod desired;
pub mod explain;
mod markers;
mod methods;
mod mismatch;
mod node;
mod notice;
mod own_ranges;
mod profile;
mod read;
mod select;
mod vni_names;

pub use cache::Cache;
pub use desired::{Desired, with_subjects};
pub use notice::{Doubt, Notice, Refusal};
pub use profile::{Forwarding, OvnDatabase, Prerequisite, Profile, ReaderKind, TenantExposure};
pub use select::{Chassis, Exclusion, Origin, Outcome, Provider, Purpose, Reason, Role, Wait};

use std::collections::BTreeSet;

use self::cache::Memo;
use self::methods::context::HostContext;
use self::methods::{evpn, local_ovn, stretched, underlay};
use self::node::Node;
use self::own_ranges::{own_ranges, with_tunnels};
use self::select::{Selection, routed_subnets, routers};
use crate::db::Conditions;
use crate::net::IfName;
use crate::plan::{self, Plan};
use crate::settings::{Mode, Settings};
use crate::snapshot::ovs::BRIDGE_MAPPINGS;
use crate::snapshot::{Ovn, Snapshot, Southbound};
use crate::state::{Backend, HostObject, Instance, Link, LinkKind, Observed, Statement};

/// Returns what the rest of the program needs to know about the configured method.
pub fn profile(settings: &Settings) -> Profile {
    methods::choose(settings).profile(settings)
}

/// The state that this node should have.
///
/// `host` supplies only the facts that the node itself decides: its name, its bridges' MACs and addresses, table
/// and port numbers, and FRR's router id. Flows and sysctls are not read from it, and it may be empty.
pub fn desire(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
    desire_with(snapshot, settings, host, None)
}

fn desire_with(
    snapshot: &Snapshot,
    settings: &Settings,
    host: &Observed,
    mut memo: Option<&mut Memo>,
) -> Desired {
    let profile = profile(settings);
    let foreign = mismatch::without_foreign_rows(snapshot, &profile);
    let snapshot = foreign.as_ref().map_or(snapshot, |(without, _)| without);
    let chassis = &Chassis::local(&snapshot.ovs.rows, host.hostname.as_deref());
    let mut desired = Desired { chassis: chassis.clone(), ..Desired::new(settings) };
    desired.notices.extend(snapshot.ovs.rows.mappings(BRIDGE_MAPPINGS).1.into_iter().map(Notice::Input));
    let node = Node { snapshot, settings, profile: &profile, host, chassis, mappings: &chassis.mappings };
    let own = memo.as_mut().map_or_else(|| own_ranges(&node), |memo| memo.own_ranges(&node));
    desired.protected = with_tunnels(own, &node);
    let found = serve(&node, memo, &mut desired);
    desired.leave_out(found.left_out);
    match &foreign {
        Some((_, why)) => desired.distrust(why.clone()),
        None => {
            desired.notices.extend(found.problems.into_iter().map(Notice::Input));
            mismatch::weigh(&node, &found.providers, &mut desired);
        }
    }
    if !profile.uses(Backend::Zebra) {
        desired.notices.extend(evpn::leftovers(host).map(Notice::Input));
    }
    desired
}

/// Returns the addresses of any chassis, each with its verdict, from OVN alone. `snapshot` needs no Open vSwitch.
///
/// Nothing is known of that chassis's host, so the result has no objects, and no address waits for its wiring.
pub fn desire_elsewhere(snapshot: &Snapshot, settings: &Settings, chassis: &Chassis) -> Desired {
    let (profile, host) = (&profile(settings), &Observed::default());
    let node = Node { snapshot, settings, profile, host, chassis, mappings: &chassis.mappings };
    let blank = Desired { chassis: chassis.clone(), is_elsewhere: true, ..Desired::new(settings) };
    let mut desired = Desired { protected: with_tunnels(own_ranges(&node), &node), ..blank.clone() };
    let found = serve(&node, None, &mut desired);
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

fn plan_with(
    snapshot: &Snapshot,
    settings: &Settings,
    desired: &Desired,
    host: &Observed,
    diff: impl FnOnce(&HostContext) -> Plan<HostObject>,
) -> Plan<HostObject> {
    let mut plan = methods::with_method(snapshot, settings, host, |method, node| {
        diff(&HostContext::new(node, desired, &*method.rules(node, desired)))
    });
    let mismatch = desired.mismatch(&plan).filter(|_| desired.doubt.is_none());
    plan.notices.extend(mismatch.map(|why| format!("some removals are held while {why}")));
    plan.notices.extend(desired.warnings());
    plan
}

/// Returns the bridges whose flows must be observed: those that the method uses, and those that it once did.
pub fn bridges_to_watch(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> BTreeSet<IfName> {
    methods::with_method(snapshot, settings, host, |method, node| method.flow_bridges(node))
}

/// Whether the method `vrf` would give a device this name to hold the routes that it announces.
pub fn is_entrance(device: IfName) -> bool {
    vni_names::is_anycast_gateway(device)
}

/// Whether `ovn_evpn_driver` would give a device this name to hold the addresses that it announces.
pub fn is_announcer(device: IfName) -> bool {
    vni_names::Device::Announcer.vni_in(device).is_some()
}

/// Returns the Southbound rows to ask for before any has arrived.
pub fn first_conditions(chassis: &str, settings: &Settings) -> Conditions {
    select::conditions(&Southbound::default(), chassis, &profile(settings), BTreeSet::new())
}

/// A host that has its Open vSwitch bridges, an FRR with nothing in it, and nothing else.
pub fn blank_host(snapshot: &Snapshot) -> Observed {
    let ovs = &snapshot.ovs.rows;
    let link = |name: IfName| {
        let mac = ovs.interface(name.as_str()).and_then(|interface| interface.mac);
        let device = LinkKind::Other { name: "openvswitch".to_owned() };
        HostObject::Link(Link { up: false, mac, ..Link::up(name, device) })
    };
    Observed { objects: ovs.bridge_names().map(link).collect(), ..Observed::default() }
}

/// A [`blank_host`] whose FRR has what the operator must give it for the mode.
pub fn prepared_host(snapshot: &Snapshot, settings: &Settings) -> Observed {
    let (mut host, instance) = (blank_host(snapshot), Instance { asn: settings.asn, vrf: None });
    if profile(settings).uses(Backend::Zebra) {
        host.objects
            .extend([Statement::Router { instance }, Statement::AllVnis { instance }].map(HostObject::from));
    }
    host
}

/// Runs the mode's reader, and wants the objects for its findings.
fn serve(node: &Node, memo: Option<&mut Memo>, desired: &mut Desired) -> Selection {
    let Node { snapshot, settings, host, chassis, .. } = *node;
    let unknown = |database, cause: &str| Doubt::Stale { database, cause: cause.to_owned() };
    desired.doubt = (snapshot.ovs.stale.as_deref().map(|why| unknown("Open vSwitch", why)))
        .or_else(|| snapshot.ovn_staleness().map(|why| unknown("OVN", why)));
    if chassis.name.is_empty() {
        desired.doubt.get_or_insert(Doubt::NoSystemId);
    }

    let mut found;
    match (settings.mode(), &snapshot.ovn) {
        (Mode::StretchedL2, _) => {
            let subnets;
            (found, subnets) =
                read::southbound(node, desired, |db| routed_subnets::read(db, &settings.tenants));
            stretched::build(node, subnets, &mut found, desired);
        }
        (Mode::RouterVrfs, _) => {
            let routers;
            (found, routers) = read::southbound(node, desired, |db| routers::read(db, chassis, host));
            evpn::build_routers(node, routers, &mut found, desired);
        }
        (mode, ovn) => {
            let mut memo = memo.filter(|_| mode == Mode::Underlay);
            let read = read::ports_and_gateways(node, desired, |reader| {
                reader.found().clauses.extend(underlay::external_port_rows(node));
                match &mut memo {
                    Some(memo) => memo.read(node, reader),
                    None => reader.read_all(),
                }
            });
            let memo = memo.filter(|_| read.is_some());
            found = read.unwrap_or_default();
            match (ovn, memo) {
                (_, Some(memo)) => memo.build(node, &mut found, desired),
                (Ovn::Northbound(view), _) if mode.has_vnis() => {
                    evpn::build(node, &view.rows, &mut found, desired)
                }
                _ if mode == Mode::LocalOvn => local_ovn::build(node, &mut found, desired),
                _ => {
                    let announcements = node.decide(&mut found, desired.protected.clone(), |_| true);
                    underlay::build(node, &found.providers, &BTreeSet::new(), &announcements, desired);
                }
            }
        }
    }
    found
}
