//! The status in Prometheus's text format. Every label value is one of a few fixed words.

use std::fmt::Display;

use super::document::{BalancerStatus, Node, PASS_BOUNDS, Status};

#[derive(Default)]
struct Page {
    text: String,
    /// The metric that samples now belong to.
    name: String,
}

impl Page {
    fn metric(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        self.name = format!("ovn_reconciler_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.name);
        self
    }

    /// `rest` is what follows the name: a suffix, labels, or nothing.
    fn sample(&mut self, rest: impl Display, value: impl Display) -> &mut Self {
        self.text += &format!("{}{rest} {value}\n", self.name);
        self
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.metric(name, "gauge", help).sample("", value);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.metric(name, "counter", help).sample("", value);
    }

    fn by_state(&mut self, name: &str, help: &str, states: &[(&str, usize)]) {
        self.metric(name, "gauge", help);
        for (state, count) in states {
            self.sample(format_args!("{{state=\"{state}\"}}"), count);
        }
    }
}

pub(super) fn render(status: &Status) -> String {
    let mut page = Page::default();
    let version = format!("{{version=\"{}\"}}", status.version);
    page.metric("build_info", "gauge", "Always 1.").sample(version, 1);
    page.gauge("start_time_seconds", "When the daemon started.", status.started);
    page.gauge("tasks", "Asynchronous tasks that are alive.", super::liveness::tasks());
    page.gauge("ready", "Whether /readyz answers 200.", u8::from(status.ready));
    let refused = status.last_reload.as_ref().is_some_and(|reload| reload.error.is_some());
    page.gauge("last_reload_successful", "0 if the last reload was refused.", u8::from(!refused));
    page.metric("source_up", "gauge", "Whether a source is connected and current.");
    for (role, source) in status.sources() {
        let labels = format!("{{role=\"{role}\",source=\"{}\"}}", source.name);
        page.sample(labels, u8::from(source.problem.is_none()));
    }
    status.node.iter().for_each(|node| of_node(node, &mut page));
    status.load_balancers.iter().for_each(|balancers| of_balancers(balancers, status.time, &mut page));
    page.text
}

fn of_node(node: &Node, page: &mut Page) {
    let Node { addresses, counters, .. } = node;
    let states = [
        ("announced", addresses.announced),
        ("waiting", addresses.waiting),
        ("failed", addresses.failed),
        ("left_out", addresses.left_out),
    ];
    page.by_state("addresses", "Addresses that are tied to this node.", &states);
    page.gauge("failing_changes", "Planned changes whose last attempt failed.", node.failed.len());
    page.gauge("held_changes", "Changes that are put off while the desired state is in doubt.", node.held);
    let refused = node.refused_annotations;
    page.gauge(
        "refused_annotations",
        "Networks and router ports whose EVPN annotations are refused.",
        refused,
    );
    page.gauge("mgmtd_locked", "Whether FRR's mgmtd stays locked.", u8::from(node.mgmtd_lock.is_some()));
    if let Some(bgp) = &node.bgp {
        let up = bgp.sessions.iter().filter(|session| session.is_established()).count();
        let states = [("established", up), ("down", bgp.sessions.len() - up)];
        page.by_state("bgp_sessions", "BGP sessions, one for each neighbour and address family.", &states);
        page.gauge("advertised_addresses", "Announced addresses that reach a peer.", bgp.advertised);
        let lasting = bgp.not_advertised.len();
        page.gauge("unadvertised_addresses", "Announced addresses that for a while reach no peer.", lasting);
    }
    if let Some(pass) = node.last_pass {
        page.gauge("last_pass_time_seconds", "When the last pass ended.", pass.time);
    }
    page.metric("pass_duration_seconds", "histogram", "Time to plan, and to write to the kernel.");
    for (bound, count) in PASS_BOUNDS.iter().zip(counters.passes_within) {
        page.sample(format_args!("_bucket{{le=\"{bound}\"}}"), count);
    }
    page.sample("_bucket{le=\"+Inf\"}", counters.passes);
    page.sample("_sum", counters.pass_seconds).sample("_count", counters.passes);
    page.counter("changes_total", "Changes that were made to the host.", counters.changes);
    page.counter("change_failures_total", "Attempts at a change that failed.", counters.failures);
    page.counter("drift_repairs_total", "Changes that undid someone else's.", counters.drift_repairs);
    let again = counters.reannouncements;
    page.counter("reannouncements_total", "Addresses added again because FRR had missed them.", again);
}

fn of_balancers(balancers: &BalancerStatus, now: u64, page: &mut Page) {
    page.gauge("lb_leader", "Whether this daemon reconciles the load balancers.", u8::from(balancers.leader));
    page.gauge("lb_balancers", "Load balancers that the leader has read.", balancers.count);
    page.gauge("lb_pending", "Load balancers that a pass could not finish.", balancers.pending.len());
    let oldest = balancers.pending.values().map(|pending| now.saturating_sub(pending.since)).max();
    page.gauge("lb_oldest_pending_seconds", "How long the oldest of them has waited.", oldest.unwrap_or(0));
    let unknown = balancers.unknown.len();
    page.gauge("lb_unknown", "Load balancers of which Octavia does not know all or a part.", unknown);
    let audited = u8::from(balancers.audit_problem.is_none());
    page.gauge("lb_last_audit_successful", "0 if the last audit failed.", audited);
    page.counter("lb_passes_total", "Passes over a load balancer.", balancers.passes);
    page.counter("lb_unfinished_passes_total", "Passes that left work to do.", balancers.unfinished_passes);
    page.counter("lb_changes_total", "Changes to OVN, Neutron and Octavia's statuses.", balancers.changes);
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_use_no_other() {
    use std::collections::BTreeSet;

    use super::document::{Bgp, LastPass};

    let last_pass = Some(LastPass { time: 0, seconds: 0.0, actions: 0 });
    let node = Some(Node { bgp: Some(Bgp::default()), last_pass, ..Node::default() });
    let page = render(&Status { node, load_balancers: Some(BalancerStatus::default()), ..Status::default() });
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter_map(|word| word.strip_prefix("ovn_reconciler_")).map(str::to_owned).collect()
    };
    let declared =
        names(&page.lines().filter(|line| line.starts_with("# TYPE")).collect::<String>().replace('#', " "));
    assert_eq!(names(include_str!("../../docs/operations.md")), declared);
    assert!(names(include_str!("../../packaging/prometheus/alerts.yml")).is_subset(&declared));
}
