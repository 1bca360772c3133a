//! The order of the removals that only a cleanup makes. They follow the method's own.

use std::collections::BTreeMap;

use crate::bgp::classes::is_nic;
use crate::bgp::desired::ManagedDevices;
use crate::bgp::methods::method::{Edges, Rules};
use crate::plan::{Action, Change};
use crate::settings::Settings;
use crate::state::{Block, HostObject, Statement};

/// The steps in which the means of announcing go. Each follows all those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The address that keeps the operator's routes on `bgp_nic` is added.
    StandIn,
    Withdrawal,
    ImportMap,
    Import,
    Line,
    RouterId,
    Router,
    Dummy,
    Vrf,
    /// FRR keeps a block for as long as its device exists.
    VrfBlock,
}

fn step(change: &Change<HostObject>, rules: &dyn Rules, settings: &Settings) -> Option<Step> {
    let Change::Remove(object) = change else { return Some(Step::StandIn) };
    Some(match object {
        HostObject::Statement(Statement::ImportMap { .. }) => Step::ImportMap,
        HostObject::Statement(Statement::ImportVrf { .. }) => Step::Import,
        HostObject::Statement(Statement::Vrf { vrf }) if *vrf == settings.vrf => Step::VrfBlock,
        HostObject::Statement(line) if line.block() == Some(Block::Router(settings.vrf)) => match line {
            Statement::Router { .. } => Step::Router,
            Statement::RouterId { .. } => Step::RouterId,
            _ => Step::Line,
        },
        HostObject::Link(link) if is_nic(link.name, settings.nic) => Step::Dummy,
        HostObject::Link(link) if link.name == settings.vrf => Step::Vrf,
        _ => rules.announces(object).map(|_| Step::Withdrawal)?,
    })
}

pub(super) fn order(
    actions: &[Action<HostObject>],
    rules: &dyn Rules,
    settings: &Settings,
    devices: &ManagedDevices,
) -> Edges {
    let mut steps = BTreeMap::<Step, Vec<usize>>::new();
    // The method's rules would have every marker wait for `bgp_nic` and the VRF, and so for FRR.
    let mut known = Vec::new();
    for (at, action) in actions.iter().enumerate() {
        let step = step(&action.change, rules, settings);
        known.extend(step.is_none_or(|step| step == Step::Withdrawal).then_some(at));
        step.into_iter().for_each(|step| steps.entry(step).or_default().push(at));
    }
    let mut edges = Edges::default();
    edges.append_among(rules.order(&Vec::from_iter(known.iter().map(|&at| actions[at].clone()))), &known);
    for (first, then) in steps.values().zip(steps.values().skip(1)) {
        edges.all_before(first.iter().copied(), then.iter().copied());
    }

    let all = |test: &dyn Fn(&HostObject) -> bool| {
        Vec::from_iter((0..actions.len()).filter(|&at| test(actions[at].change.object())))
    };
    // A line goes before the route map that it names, and that before its prefix list.
    let lines = all(&|it| matches!(it, HostObject::Statement(it) if !it.is_policy()));
    let entries = |is_whole| {
        all(
            &|it| matches!(it, HostObject::Statement(Statement::RouteMapEntry(it)) if it.is_whole_map() == is_whole),
        )
    };
    let lists = all(&|it| matches!(it, HostObject::Statement(Statement::PrefixListEntry { .. })));
    let withdrawals = steps.get(&Step::Withdrawal).cloned().unwrap_or_default();
    let ends = [entries(true), lists].concat();
    edges.all_before([lines, withdrawals].concat(), [entries(false), ends.clone()].concat());
    edges.all_before(entries(false), ends);

    // A table's name shows that its rules and routes are ours. Without a name, its IPv6 default route is the last sign.
    let of_tables = all(&|it| matches!(it, HostObject::Rule(_) | HostObject::Route(_)));
    edges.all_before(of_tables, all(&|it| matches!(it, HostObject::TableName(_))));
    let [ipv4, ipv6] = [false, true].map(|is_ipv6| {
        all(&|it| {
            matches!(it, HostObject::Route(route) if route.to.prefix_len() == 0
                && route.to.addr().is_ipv6() == is_ipv6 && devices.tables.ours.contains_key(&route.table))
        })
    });
    edges.all_before(ipv4, ipv6);

    // A bridge's markers show that those of its VLAN devices are ours.
    edges.all_before(
        all(&|it| matches!(it, HostObject::Address(it) if devices.vlans.contains_key(&it.device))),
        all(&|it| matches!(it, HostObject::Address(it) if devices.bridges.contains(&it.device))),
    );
    // The flows of an uplink keep the kernel's traffic from the node's own router, which shares its MAC.
    edges.all_before(
        all(&|it| matches!(it, HostObject::LocalRow(_))),
        all(&|it| matches!(it, HostObject::Flow(_))),
    );
    edges
}
