//! Finds out whether the databases describe this node at all, and holds the removals that rest on one that does not.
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

use super::desired::{Desired, Holds, Mismatch};
use super::markers::is_marker;
use super::node::Node;
use super::notice::Doubt;
use super::profile::Profile;
use super::select::Providers;
use super::vni_names::Veth;
use crate::db::{Clause, View};
use crate::net::is_host;
use crate::snapshot::ovs::BRIDGE_MAPPINGS;
use crate::snapshot::{Ovn, Ovs, PortDetails, Provenance, Snapshot, Southbound};
use crate::state::{HostObject, Link, LinkKind, Route};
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

/// Compares the databases with what the node shows, and notes in `desired` which removals must be held.
pub(super) fn compare_with_node(node: &Node, providers: &Providers, desired: &mut Desired) {
    let snapshot = node.snapshot;
    match snapshot.provenance {
        Provenance::Vouched => return,
        Provenance::Saved => return desired.doubt = Some(Doubt::Saved),
        Provenance::Current => {}
    }
    if node.profile.is_cloud_wide {
        return lacks_announced_subnets(node, desired).into_iter().for_each(|why| desired.distrust(why));
    }
    if let Some(why) = incomplete_switch(node).filter(|_| snapshot.ovs.stale.is_none()) {
        return desired.distrust(why);
    }
    let missing = match &snapshot.ovn {
        Ovn::Northbound(view) => {
            served_ports(snapshot, MIN_MISSING_PORTS, |port| view.rows.port(port).is_none())
        }
        Ovn::Southbound(view) => {
            let mut elsewhere = ask_for_ports(snapshot, view, desired);
            if node.profile.holds_unbound_ports {
                desired.mismatch = unbound_ports(&view.rows, &snapshot.ovs.rows, providers, &elsewhere);
            }
            elsewhere.retain(|port| view.rows.binding(port).is_none());
            elsewhere
        }
    };
    if missing.len() >= MIN_MISSING_PORTS {
        let why = format!(
            "the {} database lacks ports that ovn-controller serves here ({}), so it may be an old copy; \
             restore it, or unplug those ports if they were deleted",
            name(&snapshot.ovn),
            some_of(missing)
        );
        let holds = Holds::SharedAnd(unknown_addresses(node, providers, desired));
        desired.mismatch = Some(Mismatch { why, holds });
    }
    if desired.doubt.is_some() {
        // Rows that are stale or still on their way prove nothing, and hold every removal anyway.
        desired.mismatch = None;
    }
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

/// Lists the ports that ovn-controller serves and that pass the test, if there are at least so many.
fn served_ports(snapshot: &Snapshot, at_least: usize, test: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
    let ovs = &snapshot.ovs.rows;
    let mut ports: Vec<_> = ovs.served_ports().filter(|port| test(port)).collect();
    if ports.len() >= at_least {
        // Another ovn-controller may share this Open vSwitch, with an integration bridge of its own.
        let known = localnets(&snapshot.ovn);
        let patches = ovs.patched_localnets().filter(|(localnet, _)| known.contains(localnet));
        let bridges: BTreeSet<_> = patches.map(|(_, bridge)| bridge).collect();
        let ours: BTreeSet<_> = bridges.into_iter().flat_map(|bridge| ovs.served_ports_of(bridge)).collect();
        ports.retain(|port| ours.contains(port));
    }
    ports.sort();
    ports.dedup();
    if ports.len() >= at_least { ports.into_iter().cloned().collect() } else { Vec::new() }
}

/// Finds the served ports that are not bound to this chassis, and asks for their rows: without those, a port that
/// has moved looks like one that the database has never heard of.
fn ask_for_ports(snapshot: &Snapshot, view: &View<Southbound>, desired: &mut Desired) -> Vec<Arc<str>> {
    let db = &view.rows;
    let chassis = snapshot.ovs.rows.chassis().and_then(|name| db.chassis_named(name));
    let is_here =
        |port: &str| chassis.is_some() && db.binding(port).is_some_and(|row| row.chassis == chassis);
    let at_least =
        if chassis.is_some_and(|uuid| db.bound_to(uuid).next().is_some()) { MIN_MISSING_PORTS } else { 1 };
    let ports = served_ports(snapshot, at_least, |port| !is_here(port));
    ask_for(ports.iter().map(|port| Clause::equals("logical_port", &**port)), view, desired);
    ports
}

fn ask_for(bindings: impl Iterator<Item = Clause>, view: &View<Southbound>, desired: &mut Desired) {
    let Some(conditions) = &mut desired.conditions else { return };
    conditions.0.entry("Port_Binding").or_default().extend(bindings);
    if !view.conditions.covers(conditions) {
        desired.doubt.get_or_insert(Doubt::Fetching);
    }
}

/// Finds the provider addresses that are wired here and that the database has never heard of. Only those can be a
/// missing VM's. One that it has on another chassis, or on a port that is down, must go.
fn unknown_addresses(node: &Node, providers: &Providers, desired: &mut Desired) -> BTreeSet<IpNet> {
    let wired = node.host.objects.iter().filter_map(|object| match object {
        HostObject::Route(route) if route.via.is_none() && is_host(route.to) => Some(route.to.addr()),
        HostObject::NdpProxy(proxy) => Some(proxy.ip),
        _ => None,
    });
    let mut unknown: BTreeSet<_> = wired.collect();
    let switches = providers.all.iter().map(|provider| provider.switch);
    let mut known = Vec::<IpAddr>::new();
    match &node.snapshot.ovn {
        Ovn::Northbound(View { rows: db, .. }) => {
            let ports =
                switches.filter_map(|switch| db.switch(switch)).flat_map(|switch| db.ports_of(switch));
            known.extend(ports.flat_map(|port| addresses(&port.details)));
            unknown.retain(|ip| db.floating_ip(*ip).is_none());
        }
        Ovn::Southbound(view) => {
            // These can be many rows, so they are asked for only once the ports are sure to be missing.
            if desired.conditions.as_ref().is_some_and(|wanted| view.conditions.covers(wanted)) {
                ask_for(switches.clone().map(|switch| Clause::equals("datapath", switch)), view, desired);
            }
            for port in switches.flat_map(|switch| view.rows.on_datapath(switch)) {
                known.extend(addresses(&port.details));
                known.extend(port.nat.iter().flat_map(|entry| &entry.ips));
            }
        }
    }
    unknown.difference(&BTreeSet::from_iter(known)).copied().map(IpNet::from).collect()
}

/// Lists a port's addresses. A router's port has them only in `neutron:cidrs`.
fn addresses(port: &PortDetails) -> impl Iterator<Item = IpAddr> {
    port.ips().chain(port.cidrs.iter().map(IpNet::addr))
}

/// Holds the addresses of the VMs that are plugged in here, each until its port is bound somewhere. A database that
/// ovn-northd has just rebuilt has every port, and none of them bound. A gateway's addresses are not held, because
/// its standby takes over when this chassis leaves.
fn unbound_ports(db: &Southbound, ovs: &Ovs, providers: &Providers, ports: &[Arc<str>]) -> Option<Mismatch> {
    let chassis = ovs.chassis()?;
    let rows = ports.iter().filter_map(|port| db.binding(port));
    let mut prefixes = BTreeSet::new();
    for port in rows.filter(|port| port.kind.is_workload() && port.chassis.is_none()) {
        if providers.of(port.datapath).is_some() {
            // An IPv6 address has an NDP proxy for its subnet's network address.
            let proxied = port.details.cidrs.iter().map(IpNet::network);
            prefixes.extend(port.details.ips().chain(proxied).map(IpNet::from));
        }
        let entries = db.carrying_nat_of(&port.name).flat_map(|carrier| carrier.nat_of(&port.name));
        prefixes.extend(entries.flat_map(|entry| entry.ips.iter().copied().map(IpNet::from)));
    }
    let why = format!(
        "the Southbound database binds no chassis to VMs that are plugged into {chassis}; \
         check that ovn-controller runs and uses this database"
    );
    (!prefixes.is_empty()).then_some(Mismatch { why, holds: Holds::Only(prefixes) })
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
    let addresses = host.addresses_except_on(node.settings.nic);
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
    let chassis = node.snapshot.ovs.rows.chassis()?;
    let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
    let routes = node.host.routes_from(table).take_while(|route| route.table == table);
    let is_segment = |route: &&Route| route.is_plain() && route.device == Some(nic) && route.via.is_none();
    let segments: Vec<_> = routes.filter(is_segment).map(|route| route.to).collect();
    let ports = || view.rows.localnets().flat_map(|localnet| view.rows.on_datapath(localnet.datapath));
    let is_known = |segment: &IpNet| {
        desired.addresses.contains_key(segment)
            || ports().any(|port| addresses(&port.details).any(|ip| segment.contains(&ip)))
    };
    let is_foreign = view.rows.chassis_named(chassis).is_none() && !segments.iter().any(is_known);
    (is_foreign && !segments.is_empty()).then(|| {
        format!(
            "the Southbound database has neither the chassis {chassis} nor a port on a provider subnet that is \
             announced here ({}), so it is empty or another cloud's; if it is right, stop the daemon and run \
             apply with --allow-removals",
            some_of(segments)
        )
    })
}
