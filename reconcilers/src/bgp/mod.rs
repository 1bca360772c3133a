//! Who is exposed and why, and the host objects that this takes.
//!
//! A reader (`sb`, `nb`) turns the snapshot into exposures; a method (`underlay`, `evpn`, `local_ovn`) turns
//! exposures into objects. `ovn_evpn_driver` (in `evpn`) and `stretched` have readers of their own. [`desire`]
//! joins reader and method, and [`plan`] hands the result to the differ.

mod conflict;
mod context;
mod desired;
mod evpn;
pub mod explain;
mod exposure;
mod gateway;
mod local_ovn;
mod nb;
mod ownership;
mod reason;
mod sb;
mod stretched;
mod teardown;
mod underlay;

pub use desired::{Desired, with_subjects};
pub use exposure::{Origin, Provider, Role};
pub use reason::{Exclusion, Reason, Status, Wait};

use std::collections::BTreeSet;
use std::sync::Arc;

use self::exposure::Findings;
use crate::db::{Conditions, View};
use crate::net::IfName;
use crate::plan::{self, Plan};
use crate::settings::{Mode, Settings};
use crate::snapshot::ovs::Mapping;
use crate::snapshot::{Northbound, Ovn, Ovs, Snapshot, Southbound};
use crate::state::{HostObject, Link, LinkKind, Observed};

const MAPPINGS: &str = "ovn-bridge-mappings";

/// All that a mode decides from.
#[derive(Clone, Copy)]
struct Node<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    host: &'a Observed,
    mappings: &'a [Mapping],
}

/// The state that this node should have.
///
/// `host` supplies only the facts that the node itself decides: its name, its bridges' MACs and addresses, table
/// and port numbers, and FRR's router id. Flows and sysctls are not read from it, and it may be empty.
pub fn desire(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
    let mut desired = Desired::new(settings);
    let (mappings, complaints) = snapshot.ovs.rows.mappings(MAPPINGS);
    desired.notices.extend(complaints);
    desired.bridges = overlay_bridges(&snapshot.ovs.rows, &mappings, settings);
    let found = serve(&Node { snapshot, settings, host, mappings: &mappings }, &mut desired);

    for (prefix, origin, exclusion) in found.excluded {
        let reason = Reason { origin, provider: None, status: Status::LeftOut(exclusion) };
        desired.addresses.entry(prefix).or_insert(reason);
    }
    desired.notices.extend(found.problems);
    desired.expired = snapshot.expired;
    desired
}

/// The actions that take the node from `observed` to `desired`.
pub fn plan(snapshot: &Snapshot, desired: &Desired, observed: &Observed) -> Plan<HostObject> {
    let context = context::HostContext::new(snapshot, desired, observed);
    let mut plan = plan::diff(&desired.objects, &observed.objects, &context);
    plan.notices.extend(desired.warnings());
    plan
}

/// The bridges whose flows must be observed: those that are mapped, and those that once were.
pub fn bridges_to_watch(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> BTreeSet<IfName> {
    if settings.mode() == Mode::StretchedL2 {
        return BTreeSet::new();
    }
    let ovs = &snapshot.ovs.rows;
    let mappings = ovs.mappings(MAPPINGS).0;
    let mut bridges = underlay::our_bridges(ovs, &mappings, host);
    bridges.append(&mut overlay_bridges(ovs, &mappings, settings));
    bridges
}

/// The bridges that an overlay mode has flows on, or may have left some on.
fn overlay_bridges(ovs: &Ovs, mappings: &[Mapping], settings: &Settings) -> BTreeSet<IfName> {
    let (mode, nics) = (settings.mode(), &settings.local_ovn.external_nics);
    let second = match mode {
        Mode::Underlay | Mode::StretchedL2 => return BTreeSet::new(),
        Mode::LocalOvn => ovs.mappings(&local_ovn::mappings_key(settings)).0,
        _ => Vec::new(),
    };
    let is_ours =
        |port: IfName| if mode.has_vnis() { evpn::Veth::named(port).is_some() } else { nics.contains(&port) };
    let is_mapped = |bridge| mappings.iter().chain(&second).any(|mapping| mapping.bridge == bridge);
    let has_port = |bridge| ovs.port_names(bridge).filter_map(|name| IfName::observed(name)).any(is_ours);
    ovs.bridge_names().filter(|&bridge| is_mapped(bridge) || has_port(bridge)).collect()
}

/// Whether `ovn_evpn_driver` would give a device this name to hold the addresses that it announces.
pub fn is_announcer(device: IfName) -> bool {
    evpn::Device::Announcer.vni_in(device).is_some()
}

/// The Southbound rows to ask for before any has arrived.
pub fn first_conditions(chassis: &Arc<str>, settings: &Settings) -> Conditions {
    let db = Southbound::default();
    match settings.mode() {
        Mode::RouterVrfs => evpn::read_routers(&db, chassis, &[], &Observed::default()).1,
        Mode::StretchedL2 => stretched::read(&db, chassis, &[]).1,
        _ => sb::read(&db, chassis, &[], &settings.tenants).1,
    }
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

/// Runs the mode's reader, and wants the objects for its findings.
fn serve(node: &Node, desired: &mut Desired) -> Findings {
    let Node { snapshot, settings, host, mappings } = *node;
    let unknown = |what: &str, why: &str| format!("the {what} database is not current: {why}");
    desired.doubt = (snapshot.ovs.stale.as_deref().map(|why| unknown("Open vSwitch", why)))
        .or_else(|| snapshot.ovn_staleness().map(|why| unknown("OVN", why)));
    if snapshot.ovs.rows.chassis().is_none() {
        desired.doubt.get_or_insert_with(|| "Open vSwitch has no external_ids:system-id".to_owned());
    }

    let mut found;
    match (desired.mode, &snapshot.ovn) {
        (Mode::StretchedL2, _) => {
            let pairs;
            (found, pairs) = southbound(snapshot, desired, |db, chassis| {
                stretched::read(db, chassis, &settings.tenants.address_scopes)
            });
            stretched::build(node, pairs, &mut found, desired);
        }
        (Mode::RouterVrfs, _) => {
            let routers;
            (found, routers) =
                southbound(snapshot, desired, |db, chassis| evpn::read_routers(db, chassis, mappings, host));
            evpn::build_routers(node, routers, &mut found, desired);
        }
        (mode, ovn) => {
            found = match ovn {
                Ovn::Northbound(view) => northbound(node, view, desired).unwrap_or_default(),
                Ovn::Southbound(_) => southbound(snapshot, desired, |db, chassis| {
                    sb::read(db, chassis, mappings, &settings.tenants)
                }),
            };
            match ovn {
                Ovn::Northbound(view) if mode.has_vnis() => {
                    evpn::build(node, &view.rows, &mut found, desired)
                }
                _ if mode == Mode::LocalOvn => local_ovn::build(node, &mut found, desired),
                _ => {
                    conflict::settle(&mut found);
                    underlay::build(node, &found, &BTreeSet::new(), desired);
                }
            }
        }
    }
    found
}

/// Runs a Southbound reader, and notes in `desired` the rows that it takes and whether they are all there.
fn southbound<T: Default>(
    snapshot: &Snapshot,
    desired: &mut Desired,
    read: impl FnOnce(&Southbound, &Arc<str>) -> (T, Conditions),
) -> T {
    let (Ovn::Southbound(view), Some(chassis)) = (&snapshot.ovn, snapshot.ovs.rows.chassis()) else {
        desired.doubt.get_or_insert_with(|| "the Southbound database is not read".to_owned());
        return T::default();
    };
    let (found, conditions) = read(&view.rows, chassis);
    if !view.conditions.covers(&conditions) {
        desired
            .doubt
            .get_or_insert_with(|| "more rows are being fetched from the Southbound database".to_owned());
    }
    desired.conditions = Some(conditions);
    found
}

fn northbound(node: &Node, view: &View<Northbound>, desired: &mut Desired) -> Option<Findings> {
    let ovs = &node.snapshot.ovs.rows;
    let chassis = ovs.chassis()?;
    let Some(name) = ovs.setting("hostname").cloned().or(node.host.hostname.as_deref().map(Arc::from)) else {
        let why = "Open vSwitch has no external_ids:hostname, and the host's name is not known";
        desired.doubt.get_or_insert_with(|| why.to_owned());
        return None;
    };
    if view.missing.contains("Logical_Router_Port.status") {
        desired.notices.push(OLD_NORTHBOUND.to_owned());
    }
    Some(nb::read(&view.rows, chassis, &name, node.mappings, &node.settings.tenants))
}

const OLD_NORTHBOUND: &str = "before OVN 23.09 the Northbound database does not say where a gateway is \
    active, so gateway addresses, centralised floating IPs, port forwarding, load balancers and tenant \
    networks cannot be announced; upgrade OVN, or set driver = ovn_bgp_driver";
