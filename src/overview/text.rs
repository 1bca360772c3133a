//! Prints an overview for people: what loses traffic, the other findings, and then a line for each chassis.

use reconcilers::bgp::overview::{Finding, Overview, Preview};
use reconcilers::text::printable;

use super::wording;

/// How many findings of one kind are shown. One stopped gateway can cause thousands.
const MAX_OF_A_KIND: usize = 10;

pub fn report(overview: &Overview, preview: Option<&Preview>) -> String {
    let mut lines = Vec::new();
    if let Some(preview) = preview {
        lines.push(wording::preview_verdict(preview));
        add_findings(&preview.findings, ["It would lose traffic", "It would also cause"], &mut lines);
        lines.extend([String::new(), wording::present_verdict(overview)]);
    } else {
        lines.push(wording::verdict(&overview.findings));
    }
    add_findings(&overview.findings, ["Loses traffic", "Not known to lose traffic"], &mut lines);
    lines.push(String::new());
    lines.extend(chassis_table(overview));
    if !overview.notes.is_empty() {
        lines.push(String::new());
        lines.extend(overview.notes.iter().map(|note| format!("Note: {note}.")));
    }
    if let Some(preview) = preview.filter(|it| !it.chassis.is_empty()) {
        lines.extend([String::new(), "What the other configuration would change".to_owned()]);
        for (name, changes) in wording::changes_by_chassis(preview) {
            lines.extend([String::new(), format!("{name}: {}", wording::tally(changes))]);
            lines.extend(changes.iter().map(|change| format!("  {}", wording::change(overview, change))));
        }
    }
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

/// Adds those that lose traffic under the first heading, and the others under the second.
fn add_findings(findings: &[Finding], headings: [&str; 2], lines: &mut Vec<String>) {
    let (losing, others) = findings.split_at(findings.partition_point(Finding::loses_traffic));
    for (heading, findings) in headings.into_iter().zip([losing, others]).filter(|(_, it)| !it.is_empty()) {
        lines.extend([String::new(), heading.to_owned()]);
        for (shown, rest) in wording::runs(findings, MAX_OF_A_KIND) {
            for finding in shown {
                lines.push(format!("  {:13}  {finding}", finding.kind()));
                lines.push(format!("  {:13}  Fix: {}", "", finding.fix()));
            }
            lines.extend(rest.map(|rest| format!("  {:13}  {rest}", "")));
        }
    }
}

fn chassis_table(overview: &Overview) -> Vec<String> {
    let mut rows = vec![["Chassis", "Host", "Prefixes", "Active gateways", "Standby", ""].map(str::to_owned)];
    rows.extend(overview.chassis().iter().map(|it| {
        let [prefixes, active, standby] =
            [it.announced.len(), it.active_gateways, it.standby_gateways].map(|count| count.to_string());
        [printable(it.name).into(), printable(it.host).into(), prefixes, active, standby, wording::state(it)]
    }));
    // One very long name must not widen every line.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(64)).max().unwrap_or(0);
    let (names, hosts) = (width(0), width(1));
    let line = |[name, host, prefixes, active, standby, state]: &[String; 6]| {
        format!("{name:names$}  {host:hosts$}  {prefixes:>8}  {active:>15}  {standby:>7}  {state}")
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}
