//! Finds out whether the databases describe this node at all.
//!
//! ovn-controller notes in Open vSwitch what it serves: a patch port for each provider network, and `ovn-installed`
//! on each VM's interface. It takes these away when it follows a real deletion. So a database that lacks what they
//! name is not the one that the node's traffic runs by.
//!
//! Nothing shows which gateways it serves. Their conntrack zones on the integration bridge do not follow each change.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::desired::{Desired, Mismatch};
use super::markers::is_marker;
use super::node::Node;
use super::notice::Doubt;
use super::profile::Profile;
use super::read::ask_for;
use super::select::conditions::nb::every_port;
use super::vni_names::Veth;
use crate::db::{Clause, View};
use crate::snapshot::ovs::BRIDGE_MAPPINGS;
use crate::snapshot::{Ovn, PortDetails, Provenance, Snapshot};
use crate::state::{Link, LinkKind, Route};
use crate::text::some_of;

/// The fewest missing ports that count. Any deletion leaves one, until its interface is unplugged.
const MIN_MISSING_PORTS: usize = 2;

/// If the OVN database is empty or another cloud's, returns the snapshot without its rows, and why. Nothing is
/// then built from it either.
pub(super) fn without_foreign_rows(snapshot: &Snapshot, profile: &Profile) -> Option<(Snapshot, String)> {
    let known = localnets(&snapshot.ovn);
    let is_loading = known.is_empty() && snapshot.ovn_staleness().is_some();
    let served: BTreeSet<_> = snapshot.ovs.rows.patched_localnets().map(|(localnet, _)| localnet).collect();
    if is_loading
        || snapshot.provenance == Provenance::Vouched
        || profile.is_cloud_wide
        || served.is_empty()
        || !served.is_disjoint(&known)
    {
        return None;
    }
    let why = format!(
        "the {} database has none of the provider networks that ovn-controller serves here ({}), so it is empty or \
         another cloud's; use the database that ovn-controller follows, or restore it",
        name(&snapshot.ovn),
        some_of(served)
    );
    let ovn = match &snapshot.ovn {
        Ovn::Southbound(_) => Ovn::Southbound(View::unknown(&why)),
        // A schema that is too old for the driver is still worth a word.
        Ovn::Northbound(view) => {
            Ovn::Northbound(View { missing: view.missing.clone(), ..View::unknown(&why) })
        }
    };
    Some((Snapshot { ovn, ..snapshot.clone() }, why))
}

/// How well the databases describe the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// Nothing speaks against them.
    Plausible,
    /// The OVN database lacks several ports that ovn-controller serves.
    OldCopy,
    /// The OVN database is empty or another cloud's.
    Foreign,
    /// The Open vSwitch database is stale or incomplete, so it says nothing of the node's interfaces.
    NoSwitch,
}

/// Compares the databases with what the node shows, and notes in `desired` why they are not to be believed.
pub(super) fn compare_with_node(node: &Node, desired: &mut Desired) -> Fit {
    let snapshot = node.snapshot;
    if snapshot.provenance != Provenance::Current {
        desired.doubt =
            (snapshot.provenance == Provenance::Saved).then_some(Doubt::Saved).or(desired.doubt.take());
        return Fit::Plausible;
    }
    if node.profile.is_cloud_wide {
        let Some(why) = lacks_announced_subnets(node, desired) else { return Fit::Plausible };
        desired.distrust(why);
        return Fit::Foreign;
    }
    if !knows_interfaces(node) {
        incomplete_switch(node)
            .filter(|_| snapshot.ovs.stale.is_none())
            .into_iter()
            .for_each(|it| desired.distrust(it));
        return Fit::NoSwitch;
    }
    let missing = match &snapshot.ovn {
        // The reader has asked for every port that is plugged in.
        Ovn::Northbound(view) => served_ports(snapshot, |port| view.rows.port(port).is_none()),
        Ovn::Southbound(View { rows: db, .. }) => {
            // Without their rows, ports that have moved look like ones that the database has never heard of.
            let chassis = db.chassis_named(&node.chassis.name);
            let is_here =
                |port: &str| chassis.is_some() && db.binding(port).is_some_and(|it| it.chassis == chassis);
            let mut ports = served_ports(snapshot, |port| !is_here(port));
            if !ports.is_empty() {
                ask_for(node, ports.iter().map(|port| Clause::equals("logical_port", &**port)), desired);
            }
            ports.retain(|port| db.binding(port).is_none());
            ports
        }
    };
    // Rows that are stale or still on their way prove nothing, and hold every removal anyway.
    if missing.len() < MIN_MISSING_PORTS || desired.doubt.is_some() {
        return Fit::Plausible;
    }
    let why = format!(
        "the {} database lacks ports that ovn-controller serves here ({}), so it may be an old copy; \
         restore it, or unplug those ports if they were deleted",
        name(&snapshot.ovn),
        some_of(missing)
    );
    desired.mismatch = Some(Mismatch { why, is_total: false });
    Fit::OldCopy
}

/// Tells whether an interface that the Open vSwitch database lacks is really gone.
pub(super) fn knows_interfaces(node: &Node) -> bool {
    node.snapshot.ovs.stale.is_none() && !node.chassis.name.is_empty() && incomplete_switch(node).is_none()
}

fn name(ovn: &Ovn) -> &'static str {
    if matches!(ovn, Ovn::Southbound(_)) { "Southbound" } else { "Northbound" }
}

fn localnets(ovn: &Ovn) -> BTreeSet<&str> {
    match ovn {
        Ovn::Southbound(view) => view.rows.localnets().map(|port| &*port.name).collect(),
        Ovn::Northbound(view) => view.rows.localnets().map(|port| &*port.name).collect(),
    }
}

/// Lists the ports that ovn-controller serves and that pass the test, if there are enough of them to count.
fn served_ports(snapshot: &Snapshot, test: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
    let ovs = &snapshot.ovs.rows;
    let mut ports: Vec<_> = ovs.served_ports().filter(|port| test(port)).collect();
    if ports.len() >= MIN_MISSING_PORTS {
        // Another ovn-controller may share this Open vSwitch, with an integration bridge of its own.
        let known = localnets(&snapshot.ovn);
        let patches = ovs.patched_localnets().filter(|(localnet, _)| known.contains(localnet));
        let bridges: BTreeSet<_> = patches.map(|(_, bridge)| bridge).collect();
        let ours: BTreeSet<_> = bridges.into_iter().flat_map(|bridge| ovs.served_ports_of(bridge)).collect();
        ports.retain(|port| ours.contains(port));
    }
    ports.sort();
    ports.dedup();
    if ports.len() >= MIN_MISSING_PORTS { ports.into_iter().cloned().collect() } else { Vec::new() }
}

/// Lists the addresses that the database has on the provider networks, on whichever chassis. These can be
/// many rows, and the server is asked for them.
pub(super) fn known_addresses(node: &Node, desired: &mut Desired) -> BTreeSet<IpAddr> {
    let switches = node.snapshot.ovn.provider_switches();
    let mut known = BTreeSet::new();
    match &node.snapshot.ovn {
        Ovn::Northbound(View { rows: db, .. }) => {
            ask_for(node, [every_port()], desired);
            let ports =
                switches.iter().filter_map(|it| db.switch(*it)).flat_map(|switch| db.ports_of(switch));
            known.extend(ports.flat_map(|port| addresses(&port.details)));
            let nats = db.routers.iter().flat_map(|router| db.nats_of(router));
            known.extend(nats.filter_map(|nat| nat.floating_ip()));
        }
        Ovn::Southbound(view) => {
            ask_for(node, switches.iter().map(|switch| Clause::equals("datapath", *switch)), desired);
            for port in switches.iter().flat_map(|switch| view.rows.on_datapath(*switch)) {
                known.extend(addresses(&port.details));
                known.extend(port.nat.iter().flat_map(|entry| &entry.ips));
            }
        }
    }
    known
}

/// Lists a port's addresses. A router's port has them only in `neutron:cidrs`.
fn addresses(port: &PortDetails) -> impl Iterator<Item = IpAddr> {
    port.ips().chain(port.cidrs.iter().map(IpNet::addr))
}

/// Says why the Open vSwitch database cannot be the whole truth about this host.
fn incomplete_switch(node: &Node) -> Option<String> {
    let (ovs, host) = (&node.snapshot.ovs.rows, node.host);
    if ovs.setting(BRIDGE_MAPPINGS).is_none() && ovs.patched_localnets().next().is_some() {
        return Some(format!(
            "Open vSwitch has no {BRIDGE_MAPPINGS}, but ovn-controller still serves provider networks; \
             set the mappings, or start ovn-controller if there are to be none"
        ));
    }
    // An operator's device can have an address that looks like an IPv4 marker, but not one of the IPv6 ones.
    let addresses = host.addresses_except_on(|device| node.is_announcer(device));
    let markers = addresses.filter(|it| it.address.addr().is_ipv6() && is_marker(it.address, None));
    let is_bridge = |link: &&Link| link.vlan_parent().is_none() && Veth::named(link.name).is_none();
    let marked = markers.filter_map(|marker| host.link(marker.device)).filter(is_bridge);
    let mut bridges: BTreeSet<_> = marked.map(|link| link.name).collect();
    if bridges.is_empty() {
        // The overlay modes mark no bridge. The datapath's own device outlasts the last bridge.
        let is_internal =
            |link: &&Link| matches!(&link.device, LinkKind::Other { name } if name == "openvswitch");
        let internal = host.links().filter(is_internal).map(|link| link.name);
        bridges.extend(internal.filter(|name| name.as_str() != "ovs-system"));
    }
    (!bridges.is_empty() && !ovs.bridge_names().any(|bridge| bridges.contains(&bridge))).then(|| {
        format!(
            "the Open vSwitch database lacks the bridges that the kernel has ({}), so it is incomplete or not \
             this host's; check ovsdb_connection, and that ovs-vswitchd runs",
            some_of(bridges)
        )
    })
}

/// Says why the database cannot be this cloud's, for a method that announces for the whole cloud and needs no patch
/// port. The right database has this chassis, or the provider subnets that are announced here already.
fn lacks_announced_subnets(node: &Node, desired: &Desired) -> Option<String> {
    let (Ovn::Southbound(view), None) = (&node.snapshot.ovn, &desired.doubt) else { return None };
    let chassis = node.snapshot.ovs.rows.chassis().filter(|name| view.rows.chassis_named(name).is_none())?;
    let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
    let routes = node.host.routes_from(table).take_while(|route| route.table == table);
    let is_segment =
        |route: &&Route| route.is_made_for_a_vrf() && route.device == Some(nic) && route.via.is_none();
    let segments: Vec<_> = routes.filter(is_segment).map(|route| route.to).collect();
    let ports = || view.rows.localnets().flat_map(|localnet| view.rows.on_datapath(localnet.datapath));
    let is_known = |segment: &IpNet| {
        desired.addresses.contains_key(segment)
            || ports().any(|port| addresses(&port.details).any(|ip| segment.contains(&ip)))
    };
    let is_foreign = !segments.iter().any(is_known);
    (is_foreign && !segments.is_empty()).then(|| {
        format!(
            "the Southbound database has neither the chassis {chassis} nor a port on a provider subnet that is \
             announced here ({}), so it is empty or another cloud's; if it is right, stop the daemon and run \
             apply with --allow-removals",
            some_of(segments)
        )
    })
}
