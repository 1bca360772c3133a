//! Finds the addresses that are in use and meant to be announced, and that no chassis announces.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::mem::take;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;

use super::databases::Databases;
use super::finding::{Finding, Gap};
use super::gateways::Gateway;
use super::share::{Selector, Share};
use super::stand_in;
use super::survey::Survey;
use crate::bgp::profile::ReaderKind;
use crate::bgp::select::{Carrier, Exclusion, LeftOut, Origin, Purpose, Role};
use crate::rules::{Facts, Rules};
use crate::snapshot::{Ovn, nb};

/// The ports and gateways that are on no chassis which could serve them, each with the one that it is on.
type Strays = BTreeMap<Carrier, (Option<Arc<str>>, Gap)>;

/// `selector` is the one that has given the chassis their shares.
pub(super) fn find(survey: &Survey, databases: &Databases, mut selector: Selector) -> Vec<Finding> {
    let mut found = BTreeMap::new();
    let mut report = |prefix: IpNet, origin: &Origin, chassis: Option<Arc<str>>, gap: Gap| {
        if !is_served(survey, prefix, origin) {
            let owner = survey.owners().describe(origin);
            let finding = Finding::Unannounced { prefix, owner, chassis, gap };
            found.entry((prefix, Carrier::of(origin))).or_insert(finding);
        }
    };
    for (at, share) in survey.shares() {
        for it in share.left_out.iter().filter(|it| is_fault(survey, &selector.settings.rules, share, it)) {
            report(it.prefix, &it.origin, survey.name_at(at), Gap::LeftOut(it.cause.clone()));
        }
    }
    // Where a gateway is plays no part in a method that announces for the whole cloud.
    let mut strays = if survey.profile.is_cloud_wide { Strays::new() } else { strays(survey) };
    while !strays.is_empty() {
        let model = survey.roster.members.first().map(|it| it.chassis.clone()).unwrap_or_default();
        let (chassis, snapshot) =
            stand_in::adopt(strays.keys(), &survey.snapshot, databases, &survey.gateways, model);
        let provider_ranges = take(&mut selector.provider_ranges);
        let share = Selector { snapshot: &snapshot, provider_ranges, ..selector }.share_of(&chassis);
        for (prefix, reason) in &share.announced {
            if let Some((chassis, gap)) = strays.get(&Carrier::of(&reason.origin)) {
                report(*prefix, &reason.origin, chassis.clone(), gap.clone());
            }
        }
        // Routers that one chassis cannot serve together in their VNI take turns.
        let before = strays.len();
        share
            .announced
            .iter()
            .chain(&share.wired)
            .for_each(|(_, it)| _ = strays.remove(&Carrier::of(&it.origin)));
        if share.refusals.is_empty() || strays.len() == before {
            break;
        }
    }
    found.into_values().collect()
}

/// Tells whether some chassis announces the address, or a subnet around it, for the same owner.
fn is_served(survey: &Survey, prefix: IpNet, origin: &Origin) -> bool {
    let around =
        successors(Some(prefix), IpNet::supernet).take(if origin.role.is_tenants() { 129 } else { 1 });
    let mut announcers = around.flat_map(|it| survey.announcers_in_any_space(it));
    announcers.any(|it| survey.owners().are_one(it.key.0, survey.origin(it), origin))
}

/// Tells whether an address is left out against everybody's intention, wherever its port is.
fn is_fault(
    survey: &Survey,
    rules: &Rules,
    share: &Share,
    LeftOut { prefix, origin, cause }: &LeftOut,
) -> bool {
    // A reader meets some obstacles before it asks the rules. In doubt, a rule that leaves addresses out applies.
    let is_wanted = || {
        let physnets = survey.owners().gateway(origin).map(|it| Vec::from_iter(it.physnets.iter().cloned()));
        let (prefix, role, physnet) = (*prefix, origin.role, physnets.as_deref());
        let facts = Facts { prefix, role, physnet, network: None, project: None, address_scope: None };
        rules.decide(&facts).rule.is_none_or(|rule| rule.announce)
    };
    match cause {
        Exclusion::NoGatewayForNat
        | Exclusion::ExternalPortUnplaced
        | Exclusion::AddressInUse(Purpose::FloatingIp) => is_wanted(),
        Exclusion::AddressInUse(_) | Exclusion::SubnetTaken(_) => true,
        // The subnet stands for its hosts.
        Exclusion::Overlaps(_, purpose) => {
            *purpose != Purpose::Configured && origin.role == Role::TenantSubnet
        }
        // Otherwise it is the VIP on a tenant network of another of the load balancer's routers.
        Exclusion::VipOffGateway => survey.provider_subnet_of((*prefix, None)).is_some() && is_wanted(),
        Exclusion::NetworkNotServed(why) => share.refusals.iter().any(|it| *it.cause == **why),
        _ => false,
    }
}

fn strays(survey: &Survey) -> Strays {
    let mut strays = Strays::new();
    for (id, gateway) in &survey.gateways {
        let stray = gap_of(survey, gateway).map(|gap| (gateway.active.clone(), gap));
        strays.extend(stray.map(|stray| (Carrier::Gateway(id.clone()), stray)));
    }
    for (at, share) in survey.shares() {
        let name = &survey.roster.members[at].chassis.name;
        if survey.profile.reader == ReaderKind::AnnotatedRouters && !share.refusals.is_empty() {
            // This reader says nothing of the addresses of a router that it refuses.
            let served: BTreeSet<_> =
                share.wired.iter().filter_map(|(_, it)| it.origin.gateway.as_ref()).collect();
            let here = survey.gateways.iter().filter(|(_, it)| it.active.as_ref() == Some(name));
            for (id, _) in here.filter(|(id, _)| !served.contains(id)) {
                strays
                    .entry(Carrier::Gateway(id.clone()))
                    .or_insert((Some(name.clone()), Gap::Crowded(name.clone())));
            }
        }
        for LeftOut { origin, cause, .. } in &share.left_out {
            if let Exclusion::NoBridgeMapping(physnet) = cause
                && is_up(&survey.snapshot.ovn, origin)
            {
                let gap = Gap::Unmapped(name.clone(), physnet.clone());
                strays.entry(Carrier::of(origin)).or_insert((Some(name.clone()), gap));
            }
        }
    }
    // In the Southbound database, a port that no chassis has claimed is not in use.
    if let Ovn::Northbound(view) = &survey.snapshot.ovn {
        let members = survey.roster.members.iter().map(|it| &it.chassis);
        let names: BTreeSet<_> = members.flat_map(|it| [&it.name, &it.host]).collect();
        for port in view.rows.ports.iter().filter(|port| port.kind.is_workload() && port.up) {
            let hosts = view.rows.hosts_of(port);
            if !hosts.iter().any(|host| names.contains(host)) {
                let gap = hosts.first().cloned().map_or(Gap::NoHost, Gap::UnknownHost);
                strays.insert(Carrier::Port(port.name.clone()), (None, gap));
            }
        }
    }
    strays
}

/// Tells whether the port that an address goes with is up. A reader names a missing mapping before it looks at that.
fn is_up(ovn: &Ovn, origin: &Origin) -> bool {
    match ovn {
        _ if origin.gateway.is_some() => true,
        Ovn::Southbound(view) => {
            view.rows.binding(&origin.name).is_some_and(|port| port.up || !port.kind.is_workload())
        }
        Ovn::Northbound(view) => view.rows.port(&origin.name).is_some_and(|port| port.up),
    }
}

/// Says what keeps a gateway from being served where it is.
fn gap_of(survey: &Survey, gateway: &Gateway) -> Option<Gap> {
    let is_old =
        matches!(&survey.snapshot.ovn, Ovn::Northbound(it) if it.missing.contains(nb::GATEWAY_STATUS));
    let Some(name) = gateway.active.clone() else {
        return Some(if is_old { Gap::OldNorthbound } else { Gap::NoActiveGateway });
    };
    match survey.roster.get(&name) {
        None => Some(Gap::Unregistered(name)),
        Some(member) if !member.maps(&gateway.physnets) => {
            Some(Gap::Unmapped(name, gateway.physnets.iter().join(" or ").into()))
        }
        Some(_) => (!gateway.is_up).then_some(Gap::GatewayDown(name)),
    }
}
