//! Who is exposed and why, and the host objects that this takes.
//!
//! A reader (`sb`, `nb`) turns the snapshot into exposures; a method (`underlay`, `evpn`, `local_ovn`) turns
//! exposures into objects. `ovn_evpn_driver` (in `evpn`) and `stretched` have readers of their own. [`desire`]
//! joins reader and method, and [`plan`] hands the result to the differ.

mod cache;
mod desired;
pub mod explain;
mod markers;
mod methods;
mod mismatch;
mod node;
mod notice;
mod profile;
mod select;
mod vni_names;

pub use self::select::exposure::{Origin, Provider, Role};
pub use self::select::protected::Purpose;
pub use self::select::reason::{Exclusion, Outcome, Reason, Wait};
pub use cache::Cache;
pub use desired::{Desired, with_subjects};
pub use notice::{Doubt, Notice, Refusal};
pub use profile::{Forwarding, OvnDatabase, Prerequisite, Profile, ReaderKind, TenantExposure};

use std::collections::BTreeSet;
use std::sync::Arc;

use self::cache::Memo;
use self::methods::context::HostContext;
use self::methods::{evpn, local_ovn, stretched, underlay};
use self::node::{MAPPINGS, Node};
use self::select::exposure::{Reader, Selection};
use self::select::protected::Protected;
use self::select::{conflict, nb, protected, sb};
use crate::db::Conditions;
use crate::net::IfName;
use crate::plan::{self, Plan};
use crate::settings::{Mode, Settings};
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
    memo: Option<&mut Memo>,
) -> Desired {
    let profile = profile(settings);
    let foreign = mismatch::without_foreign_rows(snapshot, &profile);
    let snapshot = foreign.as_ref().map_or(snapshot, |(without, _)| without);
    let mut desired = Desired::new(settings);
    let (mappings, complaints) = snapshot.ovs.rows.mappings(MAPPINGS);
    desired.notices.extend(complaints.into_iter().map(Notice::Input));
    let node = Node { snapshot, settings, profile: &profile, host, mappings: &mappings };
    desired.protected = Protected::of_node(&node);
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

/// The Southbound rows to ask for before any has arrived.
pub fn first_conditions(chassis: &Arc<str>, settings: &Settings) -> Conditions {
    let db = Southbound::default();
    let conditions = match settings.mode() {
        Mode::RouterVrfs => evpn::read_routers(&db, chassis, &[], &Observed::default()).1,
        Mode::StretchedL2 => stretched::read(&db, chassis, &[]).1,
        _ => sb::conditions_of(chassis, sb::reader(&db, chassis, &[], &settings.tenants).found()),
    };
    with_protected_rows(conditions, &db, settings)
}

/// Adds the rows that show what tenant subnets must not overlap, if this node may expose any.
fn with_protected_rows(mut conditions: Conditions, db: &Southbound, settings: &Settings) -> Conditions {
    let may_expose = profile(settings).exposes_tenants();
    match conditions.0.get_mut("Port_Binding").filter(|rows| may_expose && sb::asks_for_router_ports(rows)) {
        Some(rows) => rows.extend(protected::provider_rows(db)),
        None => drop(conditions.0.insert("Encap", BTreeSet::new())),
    }
    conditions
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
    let Node { snapshot, settings, host, mappings, .. } = *node;
    let unknown = |database, cause: &str| Doubt::Stale { database, cause: cause.to_owned() };
    desired.doubt = (snapshot.ovs.stale.as_deref().map(|why| unknown("Open vSwitch", why)))
        .or_else(|| snapshot.ovn_staleness().map(|why| unknown("OVN", why)));
    if snapshot.ovs.rows.chassis().is_none() {
        desired.doubt.get_or_insert(Doubt::NoSystemId);
    }

    let mut found;
    match (settings.mode(), &snapshot.ovn) {
        (Mode::StretchedL2, _) => {
            let pairs;
            (found, pairs) = southbound(node, desired, |db, chassis| {
                stretched::read(db, chassis, &settings.tenants.address_scopes)
            });
            stretched::build(node, pairs, &mut found, desired);
        }
        (Mode::RouterVrfs, _) => {
            let routers;
            (found, routers) =
                southbound(node, desired, |db, chassis| evpn::read_routers(db, chassis, mappings, host));
            evpn::build_routers(node, routers, &mut found, desired);
        }
        (mode, ovn) => {
            let mut memo = memo.filter(|_| mode == Mode::Underlay);
            let read = exposures(node, desired, |reader| match &mut memo {
                Some(memo) => memo.read(node, reader),
                None => reader.read_all(),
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
                    let protected = desired.protected.clone().with_providers(&found, ovn, |_| true);
                    conflict::settle(&mut found, &protected);
                    underlay::build(node, &found, &BTreeSet::new(), desired);
                }
            }
        }
    }
    found
}

/// Runs a Southbound reader, and notes in `desired` the rows that it takes and whether they are all there.
fn southbound<T: Default>(
    node: &Node,
    desired: &mut Desired,
    read: impl FnOnce(&Southbound, &Arc<str>) -> (T, Conditions),
) -> T {
    let snapshot = node.snapshot;
    let (Ovn::Southbound(view), Some(chassis)) = (&snapshot.ovn, snapshot.ovs.rows.chassis()) else {
        desired.doubt.get_or_insert(Doubt::SouthboundNotRead);
        return T::default();
    };
    let (found, conditions) = read(&view.rows, chassis);
    let conditions = with_protected_rows(conditions, &view.rows, node.settings);
    if !view.conditions.covers(&conditions) {
        desired.doubt.get_or_insert(Doubt::Fetching);
    }
    desired.conditions = Some(conditions);
    found
}

/// Hands the reader of either database to `read`, unless the node does not know its own name.
fn exposures(
    node: &Node,
    desired: &mut Desired,
    read: impl FnOnce(&mut dyn Reader) -> Selection,
) -> Option<Selection> {
    let (ovs, tenants) = (&node.snapshot.ovs.rows, &node.settings.tenants);
    let Ovn::Northbound(view) = &node.snapshot.ovn else {
        return southbound(node, desired, |db, chassis| {
            let mut found = read(&mut sb::reader(db, chassis, node.mappings, tenants));
            found.clauses.extend(underlay::external_port_rows(node));
            let conditions = sb::conditions_of(chassis, &mut found);
            (Some(found), conditions)
        });
    };
    let chassis = ovs.chassis()?;
    let Some(name) = ovs.setting("hostname").cloned().or(node.host.hostname.as_deref().map(Arc::from)) else {
        desired.doubt.get_or_insert(Doubt::NoHostName);
        return None;
    };
    if view.missing.contains("Logical_Router_Port.status") {
        desired.notices.push(Notice::OldNorthbound);
    }
    Some(read(&mut nb::reader(&view.rows, chassis, &name, node.mappings, tenants)))
}
