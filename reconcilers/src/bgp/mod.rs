//! Who is exposed and why, and the host objects that this takes.
//!
//! A reader (`sb`, `nb`) turns the snapshot into exposures; a method (`underlay`) turns exposures into
//! objects. [`desire`] joins the two, and [`plan`] hands the result to the differ.

mod conflict;
mod context;
mod desired;
pub mod explain;
mod exposure;
mod gateway;
mod nb;
mod ownership;
mod reason;
mod sb;
mod teardown;
mod underlay;

pub use desired::Desired;
pub use exposure::{Origin, Provider, Role};
pub use reason::{Exclusion, Reason, Status, Wait};

use std::collections::BTreeSet;
use std::sync::Arc;

use self::exposure::Findings;
use crate::db::Conditions;
use crate::net::IfName;
use crate::plan::{self, Plan};
use crate::settings::{Driver, Method, Settings};
use crate::snapshot::ovs::Mapping;
use crate::snapshot::{Ovn, Snapshot, Southbound};
use crate::state::{HostObject, Link, LinkKind, Observed};

const MAPPINGS: &str = "ovn-bridge-mappings";

/// Whether [`desire`] can serve this driver and method.
pub fn supports(settings: &Settings) -> bool {
    matches!(settings.driver, Driver::Southbound | Driver::Northbound) && settings.method == Method::Underlay
}

/// The state that this node should have.
///
/// `host` supplies only the facts that the node itself decides: its name, bridge MACs, table numbers and
/// FRR's router id. Flows and sysctls are not read from it, and it may be empty.
pub fn desire(snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
    let mut desired = Desired::new(settings);
    let (mappings, complaints) = snapshot.ovs.rows.mappings(MAPPINGS);
    desired.notices.extend(complaints);

    let mut found = read(snapshot, settings, host, &mappings, &mut desired);
    conflict::settle(&mut found);
    underlay::build(snapshot, settings, host, &mappings, &found, &mut desired);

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
pub fn bridges_to_watch(snapshot: &Snapshot, host: &Observed) -> BTreeSet<IfName> {
    let ovs = &snapshot.ovs.rows;
    underlay::our_bridges(ovs, &ovs.mappings(MAPPINGS).0, host)
}

/// The Southbound rows to ask for before any has arrived.
pub fn first_conditions(chassis: &Arc<str>, settings: &Settings) -> Conditions {
    sb::read(&Southbound::default(), chassis, &[], &settings.tenants).1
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

/// Runs the driver's reader, and notes in `desired` how far its findings can be trusted.
fn read(
    snapshot: &Snapshot,
    settings: &Settings,
    host: &Observed,
    mappings: &[Mapping],
    desired: &mut Desired,
) -> Findings {
    let ovs = &snapshot.ovs;
    let unknown = |what: &str, why: &str| format!("the {what} database is not current: {why}");
    desired.doubt = (ovs.stale.as_deref().map(|why| unknown("Open vSwitch", why)))
        .or_else(|| snapshot.ovn_staleness().map(|why| unknown("OVN", why)));
    let mut doubt = |why: &str| desired.doubt = desired.doubt.take().or_else(|| Some(why.to_owned()));

    let Some(chassis) = ovs.rows.chassis() else {
        doubt("Open vSwitch has no external_ids:system-id");
        return Findings::default();
    };
    match &snapshot.ovn {
        Ovn::Southbound(view) => {
            let (found, conditions) = sb::read(&view.rows, chassis, mappings, &settings.tenants);
            if !view.conditions.covers(&conditions) {
                doubt("more rows are being fetched from the Southbound database");
            }
            desired.conditions = Some(conditions);
            found
        }
        Ovn::Northbound(view) => {
            let Some(name) =
                ovs.rows.setting("hostname").cloned().or(host.hostname.as_deref().map(Arc::from))
            else {
                doubt("Open vSwitch has no external_ids:hostname, and the host's name is not known");
                return Findings::default();
            };
            if view.missing.contains("Logical_Router_Port.status") {
                desired.notices.push(OLD_NORTHBOUND.to_owned());
            }
            nb::read(&view.rows, chassis, &name, mappings, &settings.tenants)
        }
    }
}

const OLD_NORTHBOUND: &str = "before OVN 23.09 the Northbound database does not say where a gateway is \
    active, so gateway addresses, centralised floating IPs, port forwarding, load balancers and tenant \
    networks cannot be announced; upgrade OVN, or set driver = ovn_bgp_driver";
