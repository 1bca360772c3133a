//! The order in which a VNI is taken down. Its announcements go first, then their wiring, and last the devices which
//! show that the rest is ours.

use std::collections::BTreeMap;

use ipnet::IpNet;
use itertools::iproduct;

use super::owner::VniOwner;
use crate::bgp::desired::is_bridge_subject;
use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::Edges;
use crate::bgp::methods::underlay;
use crate::bgp::vni_names::{Device, Veth};
use crate::net::IfName;
use crate::plan::{Action, Change};
use crate::state::{Block, HostObject, LinkKind, Route, Statement};
use crate::vpn::Vni;

/// Within a VNI, each removal follows those of the stages before its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Addresses, routes and neighbours, which are ordered among themselves by prefix.
    PerPrefix,
    Flow,
    Port,
    /// zebra 10.3 files a device that sends router advertisements under its index, and fails to take it out if
    /// the device has come or gone since. It then crashes on the removal of the `interface` block.
    /// The last advertisement denies the anycast gateway, so must not reach the segment.
    RouterAdvertisement,
    Veth,
    Advertisement,
    Line,
    BridgedBlock,
    /// zebra keeps a pointer to a routed VNI's bridge after the bridge is deleted, and can crash on it.
    RoutedVni,
    /// Should the VRF's device be lost, the tunnel is what shows that its instance is ours.
    Router,
    Vxlan,
    Bridge,
    /// Such a pair is what shows that ovn-bgp-agent made an unmarked VRF.
    UnmarkedVeth,
    Vrf,
    /// FRR keeps a block for as long as its device exists.
    EmptyBlock,
}

fn stage(object: &HostObject) -> Option<Stage> {
    Some(match object {
        HostObject::Route(route) if route.device.is_none() => Stage::Vrf,
        HostObject::Route(_) | HostObject::Neighbour(_) | HostObject::NdpProxy(_) => Stage::PerPrefix,
        HostObject::Address(address) => Device::Announcer.vni_in(address.device).map(|_| Stage::PerPrefix)?,
        HostObject::Flow(_) => Stage::Flow,
        HostObject::OvsPort(_) => Stage::Port,
        HostObject::Link(link) => match link.device {
            LinkKind::Vxlan { .. } => Stage::Vxlan,
            LinkKind::Bridge | LinkKind::Dummy => Stage::Bridge,
            LinkKind::Vrf { .. } => Stage::Vrf,
            _ if link.is_marked() => Stage::Veth,
            _ => Stage::UnmarkedVeth,
        },
        HostObject::Statement(statement) => match statement {
            Statement::RouterAdvertisement { .. } => Stage::RouterAdvertisement,
            Statement::Advertise { .. } => Stage::Advertisement,
            Statement::BridgedVni { .. } => Stage::BridgedBlock,
            Statement::RoutedVni { .. } => Stage::RoutedVni,
            Statement::Router { .. } => Stage::Router,
            Statement::Vrf { .. } | Statement::Interface { .. } => Stage::EmptyBlock,
            _ => Stage::Line,
        },
        _ => return None,
    })
}

/// Orders the objects of the VNIs and those of the underlay each by their own rules. They meet in the flows,
/// and where an address moves from one to the other.
pub(super) fn order(
    actions: &[Action<HostObject>],
    vnis: &VniOwner,
    announces: impl Fn(&HostObject) -> Option<IpNet>,
) -> Edges {
    let (mut of_vnis, mut rest) = (Vec::new(), Vec::new());
    let (mut withdrawals, mut changed_flows) = (ByPrefix::default(), Vec::new());
    for (at, Action { change, subject, .. }) in actions.iter().enumerate() {
        let (Change::Add(old) | Change::Update { from: old, .. } | Change::Remove(old)) = change;
        let is_flow = matches!(old, HostObject::Flow(_));
        let is_of_vni = old.device().and_then(Veth::named).is_some() || vnis.of(old).is_some();
        let is_routers_proxy = vnis.for_routers && matches!(old, HostObject::NdpProxy(_));
        of_vnis.extend((is_of_vni || is_flow || is_routers_proxy).then_some(at));
        // A VNI's new flow may be waiting for a port that must first leave another bridge.
        let is_vnis_flow = is_flow && !change.is_removal() && !is_bridge_subject(subject);
        rest.extend((!is_of_vni && !is_vnis_flow).then_some(at));
        changed_flows.extend((is_flow && matches!(change, Change::Update { .. })).then_some(at));
        if let Some(prefix) = announces(old).filter(|_| change.is_removal()) {
            withdrawals.insert(prefix, at);
        }
    }
    let mut edges = order_within_vnis(actions, &of_vnis, |object| vnis.vni_of(object));
    edges.extend(tunnel_repairs(actions));
    let of_underlay: Vec<_> = rest.iter().map(|&at| actions[at].clone()).collect();
    edges.extend(underlay::order(&of_underlay, &announces).into_iter().map(|(a, b)| (rest[a], rest[b])));
    for (at, Action { change, .. }) in actions.iter().enumerate() {
        match announces(change.object()) {
            Some(_) if change.is_removal() => edges.extend(changed_flows.iter().map(|&flow| (at, flow))),
            Some(prefix) => edges.extend(withdrawals.exactly(prefix).map(|first| (first, at))),
            None => {}
        }
    }
    edges
}

/// Orders the `chosen` actions. `vni_of` returns the VNI that an observed object is part of.
fn order_within_vnis(
    actions: &[Action<HostObject>],
    chosen: &[usize],
    vni_of: impl Fn(&HostObject) -> Option<Vni>,
) -> Edges {
    let changes = || chosen.iter().map(|&at| (at, &actions[at].change));
    let (mut edges, mut per_prefix) = (Vec::new(), Vec::new());
    let mut later = BTreeMap::<Option<Vni>, Vec<(Stage, usize)>>::new();
    let mut repurposed = BTreeMap::<Option<Vni>, Vec<usize>>::new();
    let (mut subnets, mut hosts, mut neighbours) = <(ByPrefix, ByPrefix, ByPrefix)>::default();
    let mut repointed = Vec::new();
    for (at, change) in changes() {
        if let Change::Update { from: HostObject::Route(Route { to, via: Some(via), .. }), .. } = change {
            repointed.push((*to, *via));
        }
        match (change, stage(change.object())) {
            (Change::Remove(old), Some(Stage::PerPrefix)) => {
                per_prefix.push((at, old));
                match old {
                    HostObject::Route(Route { to, via: Some(_), .. }) => subnets.insert(*to, at),
                    HostObject::Route(route) if route.protocol != Route::KERNEL => hosts.insert(route.to, at),
                    HostObject::Neighbour(entry) => neighbours.insert(entry.ip.into(), at),
                    _ => {}
                }
            }
            (Change::Remove(old), Some(stage)) => later.entry(vni_of(old)).or_default().push((stage, at)),
            (
                Change::Update { from, .. },
                Some(Stage::Flow | Stage::Port | Stage::Veth | Stage::UnmarkedVeth),
            ) => repurposed.entry(vni_of(from)).or_default().push(at),
            _ => {}
        }
    }

    for (at, old) in per_prefix {
        let mut then: Vec<_> = match old {
            // A subnet that moves to another gateway may still be on the old one.
            HostObject::Address(address) => {
                let old = repointed.iter().filter(|(to, _)| to.contains(&address.address));
                let gateways = old.flat_map(|(_, via)| hosts.exactly((*via).into()));
                subnets.covering(address.address).chain(gateways).collect()
            }
            // A route outlives the route to its next hop.
            HostObject::Route(Route { via: Some(via), .. }) => hosts.exactly((*via).into()).collect(),
            HostObject::Route(route) => neighbours.exactly(route.to).collect(),
            // The route to a gateway is what shows that the proxy for its subnet is ours.
            HostObject::NdpProxy(_) => hosts.ipv6().collect(),
            _ => Vec::new(),
        };
        // Flows belong to no VNI, so they are under `None`.
        for group in [vni_of(old), None] {
            then.extend(later.get(&group).into_iter().flatten().map(|(_, then)| then));
            then.extend(repurposed.get(&group).into_iter().flatten());
        }
        edges.extend(then.into_iter().map(|then| (at, then)));
    }
    for (group, members) in &later {
        for &(stage, at) in members {
            // Flows go before every port, which shows that their bridge is in our use.
            let groups = later.iter().filter(|(other, _)| *other == group || stage == Stage::Flow);
            let others = groups.flat_map(|(_, others)| others);
            edges.extend(others.filter(|(other, _)| *other > stage).map(|(_, then)| (at, *then)));
        }
    }
    edges.extend(replacements(changes()));
    edges
}

/// The actions that concern one routed VNI's tunnel.
#[derive(Default)]
struct TunnelRepair {
    /// The removal of FRR's `vni` line, and whether the line is added again.
    release: Option<usize>,
    is_retaken: bool,
    /// The action that puts the VXLAN device in the bridge.
    join: Option<usize>,
    /// The VXLAN device is removed or the bridge changes masters, and other rules put the release before that.
    is_released_first: bool,
    devices: Vec<usize>,
    port: Option<usize>,
}

/// Orders the repair of a tunnel against FRR's release of its VNI, where FRR is to take the VNI again.
///
/// Some damage must outlast the release, or a plan that stops early would leave no sign that one is due. So the
/// devices wait for it, unless the VXLAN device must join its bridge. zebra may then point to a deleted bridge, on
/// which the release could crash it. The join ends that, and the new bridge port is the sign.
fn tunnel_repairs(actions: &[Action<HostObject>]) -> Edges {
    let mut repairs = BTreeMap::<Option<Vni>, TunnelRepair>::new();
    for (at, Action { change, .. }) in actions.iter().enumerate() {
        match change.object() {
            HostObject::Statement(Statement::RoutedVni { vni, .. }) => {
                let repair = repairs.entry(Some(*vni)).or_default();
                if change.is_removal() {
                    repair.release = Some(at);
                } else {
                    repair.is_retaken = true;
                }
            }
            HostObject::BridgePort(port) => {
                repairs.entry(Device::Vxlan.vni_in(port.device)).or_default().port = Some(at);
            }
            HostObject::Link(link) => {
                let vxlan = Device::Vxlan.vni_in(link.name);
                let repair = repairs.entry(vxlan.or(Device::Bridge.vni_in(link.name))).or_default();
                repair.devices.push(at);
                let moves = matches!(change, Change::Update { from: HostObject::Link(old), .. } if old.master != link.master);
                if change.is_removal() || moves && vxlan.is_none() {
                    repair.is_released_first = true;
                } else if vxlan.is_some() && (moves || matches!(change, Change::Add(_))) {
                    repair.join = Some(at);
                }
            }
            _ => {}
        }
    }
    let mut edges = Vec::new();
    for repair in repairs.into_values().filter(|repair| repair.is_retaken) {
        let Some(release) = repair.release else { continue };
        match repair.join.filter(|_| !repair.is_released_first) {
            Some(join) => edges.push((join, release)),
            None => edges.extend(repair.devices.into_iter().map(|device| (release, device))),
        }
        edges.extend(repair.port.map(|port| (release, port)));
    }
    edges
}

/// Something in which one object is replaced by another rather than changed in place, so that their order matters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Replacement {
    /// The new address comes first, because the kernel drops a device's routes with its last IPv4 address.
    Addresses(IfName),
    /// The new target comes first, because without any FRR would fall back on the targets that it derives.
    Targets(Option<Block>),
    /// A VNI cannot be routed and bridged at once, or be either while its bridge changes masters.
    Layer(Vni),
    /// A `no vrf` or `no interface` that meets a new device of that name is refused, or makes zebra forget it.
    Name(IfName),
}

/// Orders each removal against the additions that take its place.
fn replacements<'a>(changes: impl Iterator<Item = (usize, &'a Change<HostObject>)>) -> Edges {
    let mut replacements = BTreeMap::<Replacement, [Vec<usize>; 2]>::new();
    for (at, change) in changes {
        let replacement = match change.object() {
            HostObject::Address(address)
                if address.address.addr().is_ipv4() && Veth::named(address.device).is_some() =>
            {
                Replacement::Addresses(address.device)
            }
            HostObject::Statement(target @ Statement::Target { .. }) => Replacement::Targets(target.block()),
            HostObject::Statement(Statement::RoutedVni { vni, .. } | Statement::BridgedVni { vni, .. }) => {
                Replacement::Layer(*vni)
            }
            HostObject::Link(link) if matches!(change, Change::Update { from: HostObject::Link(old), .. } if old.master != link.master) =>
            {
                let Some(vni) = Device::Bridge.vni_in(link.name) else { continue };
                Replacement::Layer(vni)
            }
            HostObject::Link(link) if matches!(change, Change::Add(_)) => Replacement::Name(link.name),
            HostObject::Statement(Statement::Vrf { vrf: name } | Statement::Interface { device: name }) => {
                Replacement::Name(*name)
            }
            _ => continue,
        };
        let is_second =
            change.is_removal() != matches!(replacement, Replacement::Layer(_) | Replacement::Name(_));
        replacements.entry(replacement).or_default()[usize::from(is_second)].push(at);
    }
    replacements.into_values().flat_map(|[first, second]| iproduct!(first, second)).collect()
}
