//! Prints the status as an operator reads it.

use itertools::Itertools;
use reconcilers::text::{self, printable};

use super::document::{AddressCounts, Attempt, BalancerStatus, DaemonStatus, NodeStatus, SourceStatus};

/// How many entries of a list are shown. JSON has them all.
const MAX_SHOWN: usize = 10;

struct TextPage {
    text: String,
    now: u64,
}

impl TextPage {
    fn line(&mut self, text: impl AsRef<str>) {
        self.text.extend([printable(text.as_ref()).trim_end(), "\n"]);
    }

    fn field(&mut self, name: &str, text: impl AsRef<str>) {
        self.line(format!("  {name:<16}{}", text.as_ref()));
    }

    fn list(&mut self, title: &str, entries: impl ExactSizeIterator<Item = String>) {
        let count = entries.len();
        if count > 0 {
            self.line("");
            self.line(title);
            entries.take(MAX_SHOWN).for_each(|entry| self.line(format!("  {}", entry.replace('\n', "; "))));
        }
        if count > MAX_SHOWN {
            self.line(format!("  and {} more; --format json has them all", count - MAX_SHOWN));
        }
    }

    fn source(&mut self, source: &SourceStatus) {
        let state = if source.problem.is_none() { "up" } else { "DOWN" };
        let mut text = format!("{state} for {}", age(self.now, source.since));
        text.extend(source.server.iter().map(|server| format!(", {server}")));
        text.extend(source.last_message.map(|time| format!(", last heard {} ago", age(self.now, time))));
        self.field(&source.name, text);
    }

    fn node(&mut self, node: &NodeStatus) {
        self.line("");
        self.line("Node");
        node.sources.iter().for_each(|source| self.source(source));
        let AddressCounts { announced, held, waiting, failed, left_out } = node.addresses;
        let held = if held > 0 { format!("{held} held, ") } else { String::new() };
        let counts =
            format!("{announced} announced, {held}{waiting} waiting, {failed} failed, {left_out} left out");
        self.field("addresses", counts);
        if let Some(bgp) = &node.bgp {
            let up = bgp.sessions.iter().filter(|session| session.is_established()).count();
            let sessions = format!("{up} of {} sessions established", bgp.sessions.len());
            let count = bgp.filtered.len();
            let filtered = if count > 0 { format!("{count} filtered, ") } else { String::new() };
            self.field("bgp", format!("{} advertised, {filtered}{sessions}", bgp.advertised));
        }
        if let Some(pass) = node.last_pass {
            let (ago, milliseconds) = (age(self.now, pass.time), pass.seconds * 1000.0);
            let work = format!("{}, {} held", text::count(pass.actions, "action", "actions"), node.held);
            self.field("last pass", format!("{ago} ago, in {milliseconds:.1} ms, {work}"));
        }
        let counters = node.counters;
        let changes =
            format!("{} made, {} of them to repair drift", counters.changes, counters.drift_repairs);
        self.field("changes", format!("{changes}; {} attempts failed", counters.failures));
        self.list("Held", node.held_addresses.iter().map(|it| format!("{}: {}", it.subject, it.why)));
        self.list("Waiting", node.waiting.iter().map(|it| format!("{}: {}", it.subject, it.why)));
        let filtered = node.bgp.as_ref().map_or(&[][..], |bgp| &bgp.filtered).iter().map(|it| &it.address);
        self.list("Filtered on purpose", filtered.map(|it| format!("{}: {}", it.subject, it.why)));
        let now = self.now;
        let recent = node.recent.iter().rev().take(MAX_SHOWN);
        self.list("Recent changes", recent.map(|event| describe(event, now)));
    }

    fn balancers(&mut self, balancers: &BalancerStatus) {
        self.line("");
        self.line(if balancers.leader { "Load balancers (leader)" } else { "Load balancers (standing by)" });
        balancers.sources.iter().for_each(|source| self.source(source));
        if balancers.leader {
            self.field("load balancers", format!("{}, {} pending", balancers.count, balancers.pending.len()));
            let audit = balancers.last_audit.map(|time| format!("{} ago", age(self.now, time)));
            self.field("last audit", audit.unwrap_or("none yet".to_owned()));
        }
        self.field("changes", format!("{} made in {} passes", balancers.changes, balancers.passes));
        let pending = balancers.pending.iter().sorted_by_key(|(_, pending)| pending.since);
        let now = self.now;
        let lines = pending.map(|(id, it)| format!("{id}, for {}: {}", age(now, it.since), it.why));
        self.list("Pending", lines);
        let unknown = Vec::from_iter(balancers.unknown.values().flatten().cloned());
        self.list("Unknown to Octavia", unknown.into_iter());
    }
}

fn age(now: u64, time: u64) -> String {
    match now.saturating_sub(time) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn describe(event: &Attempt, now: u64) -> String {
    let why = match &event.error {
        Some(error) => format!("FAILED: {error}"),
        None if event.drift => "repaired drift".to_owned(),
        None => event.reason.clone(),
    };
    format!("{:>7} ago  {} {} ({why})", age(now, event.time), event.action, event.object)
}

impl DaemonStatus {
    /// Sums up the kinds of problem, if there are any, without naming anything of the cloud.
    pub(super) fn why_not_ready(&self, separator: &str) -> Option<String> {
        (!self.ready)
            .then(|| self.problems.iter().map(|problem| problem.kind).sorted().dedup().join(separator))
    }

    /// Returns one line that names nothing of the cloud.
    pub(super) fn headline(&self) -> String {
        if let Some(why) = self.why_not_ready("; ") {
            return format!("Not ready: {why}");
        }
        let node = self
            .node
            .iter()
            .map(|node| text::count(node.addresses.announced, "address", "addresses") + " announced");
        let balancers = self.load_balancers.iter().map(|balancers| match balancers.leader {
            true => {
                format!("leading for {}", text::count(balancers.count, "load balancer", "load balancers"))
            }
            false => "standing by for load balancers".to_owned(),
        });
        format!("Ready: {}", node.chain(balancers).join("; "))
    }

    pub fn to_text(&self) -> String {
        let mut page = TextPage { text: String::new(), now: self.time };
        page.line(self.headline());
        page.line(format!("ovn-reconciler {}, running for {}", self.version, age(self.time, self.started)));
        page.list("Problems", self.problems.iter().map(|problem| problem.text.clone()));
        page.list("Warnings", self.warnings.iter().cloned());
        self.node.iter().for_each(|node| page.node(node));
        self.load_balancers.iter().for_each(|balancers| page.balancers(balancers));
        page.text
    }
}
