//! Prints an overview as one page that needs no other file.
//!
//! Every text goes through [`escaped`]. Should one ever slip past, the page's policy lets only its own style and script
//! run, and nothing be fetched.

use std::cmp::Reverse;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use itertools::Itertools;
use reconcilers::bgp::Reason;
use reconcilers::bgp::overview::{Change, Finding, Overview, Preview, Summary};
use reconcilers::text::count;
use reconcilers::text::printable;
use ring::digest::{SHA256, digest};

use super::wording;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("search.js");

/// How many findings of one kind are shown, and how many warnings.
const MAX_OF_A_KIND: usize = 100;

/// Makes text safe between tags and inside a quoted attribute.
fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in printable(text).chars() {
        match c {
            '&' => safe += "&amp;",
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '"' => safe += "&quot;",
            '\'' => safe += "&#39;",
            _ => safe.push(c),
        }
    }
    safe
}

pub fn page(overview: &Overview, preview: Option<&Preview>, now: SystemTime) -> String {
    let chassis = overview.chassis();
    let [style, script] = [STYLE, SCRIPT].map(|it| BASE64_STANDARD.encode(digest(&SHA256, it.as_bytes())));
    let notes: String =
        overview.notes.iter().map(|it| format!("<p class=\"aside\">Note: {}.</p>\n", escaped(it))).collect();
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Who announces what</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Who announces what</h1>
<p class="aside">{count} chassis, read at {time} by ovn-reconciler {version}</p>
<p class="verdict {weight}">{verdict}</p>
{preview}{findings}{notes}{warnings}{load}{table}<script>{SCRIPT}</script>
</body>
</html>
"#,
        count = chassis.len(),
        time = humantime::format_rfc3339_seconds(now),
        version = env!("CARGO_PKG_VERSION"),
        weight = weight(overview, preview),
        verdict = preview.map_or_else(|| wording::verdict(&overview.findings), wording::preview_verdict),
        warnings = warnings(overview),
        findings = findings(&overview.findings),
        preview = preview.map(|it| changes(overview, it)).unwrap_or_default(),
        load = gateway_load(&chassis),
        table = chassis_table(overview, &chassis),
    )
}

/// Returns the class that colours the verdict. A withdrawal is no finding, as it may be meant, but it is not fine either.
fn weight(overview: &Overview, preview: Option<&Preview>) -> &'static str {
    let mut findings = overview.findings.iter().chain(preview.iter().flat_map(|it| &it.findings));
    let mut changes = preview.iter().flat_map(|it| &it.chassis).flat_map(|it| &*it.changes);
    if findings.clone().any(Finding::loses_traffic) {
        "loss"
    } else if findings.next().is_some() || changes.any(|(_, it)| matches!(it, Change::Withdrawn(..))) {
        "caution"
    } else {
        "fine"
    }
}

fn warnings(overview: &Overview) -> String {
    let all = overview.warnings();
    if all.is_empty() {
        return String::new();
    }
    let shown = all.iter().take(MAX_OF_A_KIND).map(|it| escaped(it));
    let items: String = shown
        .chain(wording::more(all.len().saturating_sub(MAX_OF_A_KIND)))
        .map(|it| format!("<li>{it}</li>\n"))
        .collect();
    format!("<h2>Warnings</h2>\n<div class=\"scroll\" tabindex=\"0\"><ul>\n{items}</ul></div>\n")
}

fn findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return String::new();
    }
    let mut rows = String::new();
    for (shown, rest) in wording::runs(findings, MAX_OF_A_KIND) {
        for finding in shown {
            let loss = if finding.loses_traffic() { "<br><b class=\"loss\">loses traffic</b>" } else { "" };
            let (kind, text, fix) = (finding.kind(), escaped(&finding.to_string()), escaped(&finding.fix()));
            rows += &format!(
                "<tr><th scope=\"row\"><code>{kind}</code>{loss}</th><td>{text}</td><td>{fix}</td></tr>\n"
            );
        }
        rows.extend(
            rest.map(|rest| format!("<tr><td></td><td colspan=\"2\" class=\"aside\">{rest}</td></tr>\n")),
        );
    }
    format!(
        "<div class=\"scroll\" tabindex=\"0\"><table class=\"findings\">\n\
         <thead><tr><th>Finding</th><th>What</th><th>Fix</th></tr></thead>\n<tbody>\n{rows}</tbody></table></div>\n"
    )
}

/// Returns a list that opens on a click.
fn folded(summary: &str, lines: impl Iterator<Item = String>) -> String {
    let lines = lines.map(|line| escaped(&line)).join("\n");
    format!("<details><summary>{}</summary><pre>{lines}</pre></details>", escaped(summary))
}

/// Lists what the other configuration would do, and ends with the verdict on the present one.
fn changes(overview: &Overview, preview: &Preview) -> String {
    let list = |(name, changes): (&str, &[_])| {
        let lines = changes.iter().map(|change| wording::change(overview, change));
        folded(&format!("{name}: {}", wording::tally(changes)), lines) + "\n"
    };
    let lists: String = wording::changes_by_chassis(preview).into_iter().map(list).collect();
    let (findings, present) = (findings(&preview.findings), wording::present_verdict(overview));
    format!("{findings}{lists}<h2>Now</h2>\n<p>{present}</p>\n")
}

/// Draws a bar for each chassis that has or could have a gateway, the busiest first.
fn gateway_load(chassis: &[Summary]) -> String {
    const ROW: usize = 24;
    const BARS: usize = 480;
    const FIGURES: usize = 340;
    /// The width of a character of the labels, and how many of them are shown.
    const LETTER: usize = 8;
    const MAX_LETTERS: usize = 40;

    let total = |it: &Summary| it.active_gateways + it.standby_gateways;
    let nodes = chassis
        .iter()
        .filter(|it| total(it) > 0)
        .sorted_by_key(|it| Reverse(it.active_gateways))
        .collect_vec();
    let Some(most) = nodes.iter().map(|it| total(it)).max() else { return String::new() };
    // A chassis's name is often a UUID, which tells an operator less than its host's.
    let label = |it: &Summary| {
        format!("{:.MAX_LETTERS$}", printable(if it.host.is_empty() { it.name } else { it.host }))
    };
    let left = LETTER * (1 + nodes.iter().map(|it| label(it).chars().count()).max().unwrap_or(0));
    let mut bars = String::new();
    for (row, node) in nodes.iter().enumerate() {
        let (top, baseline) = (row * ROW + 3, row * ROW + 17);
        let [active, standby] =
            [node.active_gateways, node.standby_gateways].map(|it| (it * BARS).div_ceil(most));
        let figures = format!("{} active, {} standby", node.active_gateways, node.standby_gateways);
        let figures = [figures, wording::state(node)].iter().filter(|it| !it.is_empty()).join("; ");
        bars += &format!(
            r#"<g><title>{name}</title><text class="name" y="{baseline}">{label}</text><rect class="active" x="{left}" y="{top}" width="{active}" height="18"/><rect class="standby" x="{middle}" y="{top}" width="{standby}" height="18"/><text x="{end}" y="{baseline}">{figures}</text></g>
"#,
            name = escaped(node.name),
            label = escaped(&label(node)),
            middle = left + active,
            end = left + active + standby + LETTER,
        );
    }
    format!(
        r#"<h2>Gateways on each node</h2>
<p><span class="key active"></span> active <span class="key standby"></span> standby <span class="aside">on {count}, the busiest first</span></p>
<div class="scroll" tabindex="0"><svg role="img" aria-label="The active and standby gateways of each node. The table of chassis has the same figures." width="{width}" height="{height}">
{bars}</svg></div>
"#,
        count = count(nodes.len(), "node", "nodes"),
        width = left + BARS + FIGURES,
        height = nodes.len() * ROW,
    )
}

/// Gives each chassis a body of the table: a row of figures, and below it the list of its prefixes.
fn chassis_table(overview: &Overview, chassis: &[Summary]) -> String {
    // The search takes the prefix from the start of each line.
    let line = |(prefix, reason): &(IpNet, Reason)| {
        format!("{:18}  {}", prefix.to_string(), wording::announcement(overview, reason))
    };
    let list = |it: &Summary| match it.announced {
        [] => String::new(),
        all => format!("<tr><td colspan=\"6\">{}</td></tr>", folded("Should announce", all.iter().map(line))),
    };
    let mut bodies = String::new();
    if let Some(first) = chassis.first().filter(|_| overview.is_cloud_wide()) {
        let heading = r#"<tr><th scope="row" colspan="6">every chassis</th></tr>"#;
        bodies += &format!("<tbody>{heading}{}</tbody>\n", list(first));
    }
    for it in chassis {
        let figures = [it.announced.len(), it.active_gateways, it.standby_gateways];
        bodies += &format!(
            "<tbody><tr><th scope=\"row\">{}</th><td>{}</td>{}<td>{}</td></tr>{}</tbody>\n",
            escaped(it.name),
            escaped(it.host),
            figures.map(|count| format!("<td class=\"number\">{count}</td>")).concat(),
            wording::state(it),
            if overview.is_cloud_wide() { String::new() } else { list(it) },
        );
    }
    format!(
        r#"<h2>Chassis</h2>
<p id="search" hidden><label>Search <input type="search" size="44" spellcheck="false" placeholder="an address, a range, or part of a name or an id"></label> <output></output></p>
<table id="chassis">
<thead><tr><th>Chassis</th><th>Host</th><th class="number">Prefixes</th><th class="number">Active gateways</th><th class="number">Standby</th><th>State</th></tr></thead>
{bodies}</table>
"#
    )
}
