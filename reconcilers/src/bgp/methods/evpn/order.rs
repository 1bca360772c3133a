//! The order in which a VNI is taken down. Its announcements go first, then their wiring, and last the devices which
//! show that the rest is ours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::owner::VniOwner;
use crate::bgp::classes::is_nic;
use crate::bgp::desired::is_bridge_subject;
use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::Edges;
use crate::bgp::methods::switching::replacement;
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
    // Each has those of the VNIs, and then those on `bgp_nic`.
    let (mut withdrawals, mut announcements) = <([ByPrefix; 2], [ByPrefix; 2])>::default();
    let (mut all_withdrawals, mut changed_flows) = (Vec::new(), Vec::new());
    let mut moves = BTreeSet::new();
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
        let place = usize::from(old.device().is_some_and(|it| is_nic(it, vnis.node.settings.nic)));
        match announces(change.object()) {
            // A change of form or class withdraws nothing, and follows the flows that the new form needs.
            Some(_)
                if change.is_removal()
                    && replacement(old, vnis.node.settings.nic, vnis.desired).is_some() =>
            {
                moves.insert(at);
            }
            Some(prefix) if change.is_removal() => {
                withdrawals[place].insert(prefix, at);
                all_withdrawals.push(at);
            }
            Some(prefix) => announcements[place].insert(prefix, at),
            None => {}
        }
    }
    let mut edges = Edges::default();
    let changes = || of_vnis.iter().map(|&at| (at, &actions[at].change));
    order_prefixes(changes(), &mut edges);
    order_stages(changes().filter(|(at, _)| !moves.contains(at)), |object| vnis.vni_of(object), &mut edges);
    order_replacements(changes(), &mut edges);
    edges.extend(tunnel_repairs(actions));
    let of_underlay: Vec<_> = rest.iter().map(|&at| actions[at].clone()).collect();
    edges.append_among(underlay::order(&of_underlay, &announces), &rest);
    edges.all_before(all_withdrawals, changed_flows);
    // On `bgp_nic` alone, an announcement only changes its form, which has an order of its own.
    for (from, to) in [(0, 0), (0, 1), (1, 0)] {
        withdrawals[from].precede(&announcements[to], &mut edges);
    }
    edges
}

/// Orders the removals of [`Stage::PerPrefix`] among themselves.
fn order_prefixes<'a>(changes: impl Iterator<Item = (usize, &'a Change<HostObject>)>, edges: &mut Edges) {
    let [mut addresses, mut subnets, mut by_next_hop, mut hosts, mut direct, mut neighbours] =
        <[ByPrefix; 6]>::default();
    let (mut proxies, mut repointed) = (Vec::new(), BTreeMap::<IpNet, BTreeSet<IpAddr>>::new());
    for (at, change) in changes {
        if let Change::Update { from: HostObject::Route(Route { to, via: Some(via), .. }), .. } = change {
            repointed.entry(*to).or_default().insert(*via);
        }
        let (Change::Remove(old), Some(Stage::PerPrefix)) = (change, stage(change.object())) else {
            continue;
        };
        match old {
            HostObject::Address(address) => addresses.insert(address.address, at),
            HostObject::Route(Route { to, via: Some(via), .. }) => {
                subnets.insert(*to, at);
                by_next_hop.insert((*via).into(), at);
            }
            HostObject::Route(route) => {
                direct.insert(route.to, at);
                if route.protocol != Route::KERNEL {
                    hosts.insert(route.to, at);
                }
            }
            HostObject::Neighbour(entry) => neighbours.insert(entry.ip.into(), at),
            HostObject::NdpProxy(_) => proxies.push(at),
            _ => {}
        }
    }
    addresses.precede_covering(&subnets, edges);
    // A subnet that moves to another gateway may still be on the old one.
    for (subnet, gateways) in repointed {
        let gateways = gateways.into_iter().flat_map(|via| hosts.exactly(via.into()));
        edges.all_before(addresses.inside(subnet), gateways);
    }
    // A route outlives the route to its next hop.
    by_next_hop.precede(&hosts, edges);
    direct.precede(&neighbours, edges);
    // The route to a gateway is what shows that the proxy for its subnet is ours.
    edges.all_before(proxies, hosts.ipv6());
}

/// The actions of one VNI.
#[derive(Default)]
struct Teardown {
    removals: BTreeMap<Stage, Vec<usize>>,
    /// The updates after which a flow or a pair leads elsewhere.
    repurposed: Vec<usize>,
}

impl Teardown {
    fn of(&self, stage: Stage) -> impl Iterator<Item = usize> {
        self.removals.get(&stage).into_iter().flatten().copied()
    }

    fn after(&self, stage: Stage) -> impl Iterator<Item = usize> {
        let removals = self.removals.iter().filter(move |(other, _)| **other > stage);
        let repurposed = self.repurposed.iter().filter(move |_| stage == Stage::PerPrefix);
        removals.flat_map(|(_, removals)| removals).chain(repurposed).copied()
    }
}

/// Orders the stages. `vni_of` returns the VNI that an observed object is part of.
fn order_stages<'a>(
    changes: impl Iterator<Item = (usize, &'a Change<HostObject>)>,
    vni_of: impl Fn(&HostObject) -> Option<Vni>,
    edges: &mut Edges,
) {
    let mut teardowns = BTreeMap::<Option<Vni>, Teardown>::new();
    for (at, change) in changes {
        match (change, stage(change.object())) {
            (Change::Remove(old), Some(stage)) => {
                teardowns.entry(vni_of(old)).or_default().removals.entry(stage).or_default().push(at);
            }
            (
                Change::Update { from, .. },
                Some(Stage::Flow | Stage::Port | Stage::Veth | Stage::UnmarkedVeth),
            ) => teardowns.entry(vni_of(from)).or_default().repurposed.push(at),
            _ => {}
        }
    }
    for teardown in teardowns.values() {
        for stage in teardown.removals.keys().copied().filter(|stage| *stage != Stage::Flow) {
            edges.all_before(teardown.of(stage), teardown.after(stage));
        }
    }
    // Flows belong to no VNI, so they are under `None`.
    let Some(shared) = teardowns.get(&None) else { return };
    let per_prefix = teardowns.iter().filter(|(vni, _)| vni.is_some()).map(|(_, it)| it);
    edges.all_before(per_prefix.flat_map(|it| it.of(Stage::PerPrefix)), shared.after(Stage::PerPrefix));
    // Flows go before every port, which shows that their bridge is in our use.
    edges.all_before(shared.of(Stage::Flow), teardowns.values().flat_map(|it| it.after(Stage::Flow)));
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
fn tunnel_repairs(actions: &[Action<HostObject>]) -> Vec<(usize, usize)> {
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
fn order_replacements<'a>(changes: impl Iterator<Item = (usize, &'a Change<HostObject>)>, edges: &mut Edges) {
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
    replacements.into_values().for_each(|[first, second]| edges.all_before(first, second));
}
