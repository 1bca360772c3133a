//! The JSON document of an overview.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use reconcilers::bgp::Reason;
use reconcilers::bgp::overview::{Change, ChassisChanges, Finding, Overview, Preview, Summary};
use reconcilers::rules::Attributes;
use reconcilers::vpn::Vni;
use serde::Serialize;

#[derive(Serialize)]
pub struct Document<'a> {
    format: u32,
    findings: Vec<FindingEntry<'a>>,
    chassis: Vec<ChassisEntry<'a>>,
    against: Option<Against<'a>>,
    notes: &'a [String],
    warnings: BTreeSet<&'a str>,
}

#[derive(Serialize)]
struct FindingEntry<'a> {
    kind: &'static str,
    loses_traffic: bool,
    prefix: Option<IpNet>,
    vni: Option<Vni>,
    chassis: Option<&'a Arc<str>>,
    text: String,
    fix: String,
}

#[derive(Serialize)]
struct ChassisEntry<'a> {
    name: &'a str,
    host: &'a str,
    live: bool,
    drained: Option<bool>,
    active_gateways: usize,
    standby_gateways: usize,
    pinned_gateways: usize,
    prefixes: Vec<String>,
    vnis: BTreeMap<String, Vec<IpNet>>,
}

#[derive(Serialize)]
struct Against<'a> {
    findings: Vec<FindingEntry<'a>>,
    chassis: Vec<ChangesEntry<'a>>,
}

#[derive(Default, Serialize)]
struct ChangesEntry<'a> {
    name: &'a str,
    announced: Vec<ChangeEntry<'a>>,
    withdrawn: Vec<ChangeEntry<'a>>,
    changed: Vec<ChangeEntry<'a>>,
}

#[derive(Serialize)]
struct ChangeEntry<'a> {
    prefix: IpNet,
    vni: Option<Vni>,
    from: Option<Ruling<'a>>,
    to: Option<Ruling<'a>>,
    /// Why a withdrawn prefix would be left out.
    cause: Option<String>,
}

#[derive(Serialize)]
struct Ruling<'a> {
    rule: Option<&'a str>,
    attributes: Attributes,
}

pub fn document<'a>(overview: &'a Overview, preview: Option<&'a Preview>) -> Document<'a> {
    let against = |it: &'a Preview| Against {
        findings: it.findings.iter().map(finding).collect(),
        chassis: it.chassis.iter().map(changes).collect(),
    };
    Document {
        format: 1,
        findings: overview.findings.iter().map(finding).collect(),
        chassis: overview.chassis().into_iter().map(chassis).collect(),
        against: preview.map(against),
        notes: &overview.notes,
        warnings: overview.warnings(),
    }
}

fn finding(it: &Finding) -> FindingEntry<'_> {
    FindingEntry {
        kind: it.kind(),
        loses_traffic: it.loses_traffic(),
        prefix: it.prefix(),
        vni: it.vni(),
        chassis: it.chassis(),
        text: it.to_string(),
        fix: it.fix(),
    }
}

fn chassis(it: Summary<'_>) -> ChassisEntry<'_> {
    let in_vnis =
        it.announced.iter().filter_map(|(prefix, reason)| Some((reason.vni()?.to_string(), *prefix)));
    ChassisEntry {
        name: it.name,
        host: it.host,
        live: it.is_live,
        drained: it.drained,
        active_gateways: it.active_gateways,
        standby_gateways: it.standby_gateways,
        pinned_gateways: it.pinned_gateways,
        // This is the order of `desired --format prefixes`.
        prefixes: it.announced.iter().map(|(prefix, _)| prefix.to_string()).sorted().dedup().collect(),
        vnis: in_vnis.into_group_map().into_iter().collect(),
    }
}

fn ruling(reason: &Reason) -> Option<Ruling<'_>> {
    Some(Ruling { rule: reason.rule.as_ref().map(|rule| &*rule.name), attributes: reason.attributes() })
}

fn changes(it: &ChassisChanges) -> ChangesEntry<'_> {
    let mut entry = ChangesEntry { name: &it.name, ..ChangesEntry::default() };
    for (prefix, change) in &*it.changes {
        let (list, from, to, cause) = match change {
            Change::Announced(to) => (&mut entry.announced, None, ruling(to), None),
            Change::Withdrawn(from, cause) => (&mut entry.withdrawn, ruling(from), None, cause.as_ref()),
            Change::Changed { from, to } => (&mut entry.changed, ruling(from), ruling(to), None),
        };
        let cause = cause.map(ToString::to_string);
        list.push(ChangeEntry { prefix: *prefix, vni: change.vni(), from, to, cause });
    }
    entry
}
