//! The sentences that the text and the page have in common.

use ipnet::IpNet;
use itertools::Itertools;
use reconcilers::bgp::Reason;
use reconcilers::bgp::overview::{Change, Finding, Overview, Preview, Summary};
use reconcilers::text::count;

/// Says first of all whether traffic is known to be lost.
pub fn verdict(findings: &[Finding]) -> String {
    let losing = findings.iter().filter(|it| it.loses_traffic()).count();
    match (losing, findings.len() - losing) {
        (0, 0) => "No findings.".to_owned(),
        (0, 1) => "1 finding, which is not known to lose traffic.".to_owned(),
        (0, others) => format!("{others} findings; none is known to lose traffic."),
        (_, 0) => format!("{} traffic.", count(losing, "finding loses", "findings lose")),
        (_, others) => format!(
            "{} traffic, and {} not known to.",
            count(losing, "finding loses", "findings lose"),
            count(others, "is", "are")
        ),
    }
}

/// Splits findings into runs of one kind and weight. Each comes as its first `limit`, and a sentence on the rest.
pub fn runs(findings: &[Finding], limit: usize) -> impl Iterator<Item = (&[Finding], Option<String>)> {
    findings.chunk_by(|a, b| (a.kind(), a.loses_traffic()) == (b.kind(), b.loses_traffic())).map(move |run| {
        let (shown, rest) = run.split_at(run.len().min(limit));
        (shown, more(rest.len()))
    })
}

/// Ends a list of which this many entries are not shown.
pub fn more(rest: usize) -> Option<String> {
    (rest > 0).then(|| format!("and {rest} more, which --format json lists"))
}

/// Lists what is unusual about a chassis.
pub fn state(chassis: &Summary) -> String {
    let pinned = chassis.pinned_gateways;
    let parts = [
        (!chassis.is_live).then(|| "does not answer".to_owned()),
        (chassis.drained == Some(true)).then(|| "drained".to_owned()),
        (pinned > 0).then(|| count(pinned, "gateway is pinned", "gateways are pinned")),
    ];
    parts.into_iter().flatten().join(", ")
}

/// Says whose an announced prefix is, and how it is announced.
pub fn announcement(overview: &Overview, reason: &Reason) -> String {
    let provider = reason.provider.as_ref().map(|it| format!(", on {it}")).unwrap_or_default();
    let rule = reason.rule.as_ref().map(|_| format!(", with {}", attributes(reason))).unwrap_or_default();
    format!("{}{provider}{rule}", overview.describe(&reason.origin))
}

fn attributes(reason: &Reason) -> String {
    let rule = reason.rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    format!("{}{rule}", reason.attributes())
}

/// Returns one line of a preview.
pub fn change(overview: &Overview, (prefix, change): &(IpNet, Change)) -> String {
    let vni = change.vni().map(|vni| format!(" in VNI {vni}")).unwrap_or_default();
    let owner = || overview.describe(&change.reason().origin);
    match change {
        Change::Announced(reason) => format!("announce {prefix}: {}", announcement(overview, reason)),
        Change::Withdrawn(_, None) => format!("withdraw {prefix}{vni}: {}", owner()),
        Change::Withdrawn(_, Some(cause)) => format!("withdraw {prefix}{vni}: {}; {cause}", owner()),
        Change::Changed { from, to } => {
            format!("change   {prefix}{vni}: {}; from {} to {}", owner(), attributes(from), attributes(to))
        }
    }
}

/// Counts the changes of each kind.
pub fn tally<'a>(changes: impl IntoIterator<Item = &'a (IpNet, Change)>) -> String {
    let (mut announced, mut withdrawn, mut changed) = (0, 0, 0);
    for (_, change) in changes {
        match change {
            Change::Announced(_) => announced += 1,
            Change::Withdrawn(..) => withdrawn += 1,
            Change::Changed { .. } => changed += 1,
        }
    }
    format!("{announced} announced, {withdrawn} withdrawn, {changed} changed")
}

/// Says what the other configuration would change, and how many findings it would add.
pub fn preview_verdict(preview: &Preview) -> String {
    let changes = match preview.chassis.len() {
        0 => "no announcement".to_owned(),
        number => format!("{number} chassis: {}", tally(preview.chassis.iter().flat_map(|it| &*it.changes))),
    };
    let added = count(preview.findings.len(), "finding", "findings");
    let findings = match preview.findings.iter().filter(|it| it.loses_traffic()).count() {
        _ if preview.findings.is_empty() => String::new(),
        0 => format!(" It would add {added}."),
        losing => format!(" It would add {added}, of which {losing} would lose traffic."),
    };
    format!("The other configuration would change {changes}.{findings}")
}

/// Gives the verdict on the present configuration, where it follows that on another.
pub fn present_verdict(overview: &Overview) -> String {
    format!("With the present configuration: {}", verdict(&overview.findings))
}

/// Lists the changes under the name of their chassis, or once if every chassis has the same.
pub fn changes_by_chassis(preview: &Preview) -> Vec<(&str, &[(IpNet, Change)])> {
    match preview.chassis.first() {
        Some(first) if preview.is_cloud_wide => vec![("every chassis", &first.changes)],
        _ => preview.chassis.iter().map(|it| (&*it.name, &*it.changes)).collect(),
    }
}
