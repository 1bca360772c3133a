//! Prints the status in Prometheus's text format. Every label value is one of a few fixed words.

use std::fmt;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use reconcilers::bgp::report::ProblemKind;
use strum::VariantArray;

use super::document::{BalancerStatus, DaemonStatus, NodeStatus};

/// The metrics of one scrape. The library ends each help text with a full stop, and each counter's name with `_total`.
struct MetricsPage(Registry);

impl MetricsPage {
    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<u64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(u64::MAX)));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// Adds a gauge with a sample for each set of values of the labels.
    fn labelled<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], usize)>,
    ) {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        for (values, sample) in samples {
            let key = labels.into_iter().zip(values.map(str::to_owned)).collect();
            family.get_or_create(&key).set(sample as i64);
        }
        self.0.register(name, help, family);
    }
}

pub(super) fn render(status: &DaemonStatus, pass_times: Option<Histogram>) -> Result<String, fmt::Error> {
    let mut page = MetricsPage(Registry::with_prefix("ovn_reconciler"));
    page.labelled("build_info", "Always 1", ["version"], [([status.version.as_str()], 1)]);
    page.gauge("start_time_seconds", "When the daemon started", status.started);
    page.gauge("tasks", "Asynchronous tasks that are alive", super::liveness::tasks());
    page.gauge("ready", "Whether /readyz answers 200", status.ready);
    let count = |kind| status.problems.iter().filter(|problem| problem.kind == kind).count();
    let kinds = ProblemKind::VARIANTS.iter().map(|&kind| ([kind.into()], count(kind)));
    page.labelled("problems", "Problems that keep the daemon from being ready", ["kind"], kinds);
    let refused = status.last_reload.as_ref().is_some_and(|reload| reload.error.is_some());
    page.gauge("last_reload_successful", "0 if the last reload was refused", !refused);
    let sources = status.sources().map(|(role, it)| ([role, it.name.as_str()], it.problem.is_none().into()));
    page.labelled("source_up", "Whether a source is connected and current", ["role", "source"], sources);
    if let Some(histogram) = pass_times {
        page.0.register("pass_duration_seconds", "Time to plan, and to write to the kernel", histogram);
    }
    status.node.iter().for_each(|node| of_node(node, &mut page));
    status.load_balancers.iter().for_each(|balancers| of_balancers(balancers, status.time, &mut page));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &page.0).map(|()| text)
}

fn of_node(node: &NodeStatus, page: &mut MetricsPage) {
    let NodeStatus { addresses, counters, .. } = node;
    let states = [
        (["announced"], addresses.announced),
        (["held"], addresses.held),
        (["waiting"], addresses.waiting),
        (["failed"], addresses.failed),
        (["left_out"], addresses.left_out),
    ];
    page.labelled("addresses", "Addresses that are tied to this node", ["state"], states);
    page.gauge("failing_changes", "Planned changes whose last attempt failed", node.failed.len());
    page.gauge("held_changes", "Changes that are put off while the desired state is in doubt", node.held);
    let help = "Networks and router ports whose EVPN annotations are refused";
    page.gauge("refused_annotations", help, node.refused_annotations);
    page.gauge("mgmtd_locked", "Whether FRR's mgmtd stays locked", node.mgmtd_lock.is_some());
    if let Some(bgp) = &node.bgp {
        let up = bgp.sessions.iter().filter(|session| session.is_established()).count();
        let states = [(["established"], up), (["down"], bgp.sessions.len() - up)];
        let help = "BGP sessions, one for each neighbour and address family";
        page.labelled("bgp_sessions", help, ["state"], states);
        page.gauge("advertised_addresses", "Announced addresses that reach a peer", bgp.advertised);
        let lasting = bgp.not_advertised.len();
        page.gauge(
            "unadvertised_addresses",
            "Announced addresses that a fault keeps from every peer",
            lasting,
        );
        let help = "Announced addresses that FRR's policy or an aggregate holds back";
        page.gauge("filtered_addresses", help, bgp.filtered.len());
    }
    if let Some(pass) = node.last_pass {
        page.gauge("last_pass_time_seconds", "When the last pass ended", pass.time);
    }
    page.counter("changes", "Changes that were made to the host", counters.changes);
    page.counter("change_failures", "Attempts at a change that failed", counters.failures);
    page.counter("drift_repairs", "Changes that undid someone else's", counters.drift_repairs);
    page.counter("announcements", "Addresses that were handed to FRR", counters.announcements);
    page.counter("withdrawals", "Addresses that were taken from FRR", counters.withdrawals);
    let again = counters.reannouncements;
    page.counter("reannouncements", "Addresses added again because FRR had missed them", again);
}

fn of_balancers(balancers: &BalancerStatus, now: u64, page: &mut MetricsPage) {
    page.gauge("lb_leader", "Whether this daemon reconciles the load balancers", balancers.leader);
    page.gauge("lb_balancers", "Load balancers that the leader has read", balancers.count);
    page.gauge("lb_pending", "Load balancers that a pass could not finish", balancers.pending.len());
    let oldest = balancers.pending.values().map(|pending| now.saturating_sub(pending.since)).max();
    page.gauge("lb_oldest_pending_seconds", "How long the oldest of them has waited", oldest.unwrap_or(0));
    let unknown = balancers.unknown.len();
    page.gauge("lb_unknown", "Load balancers of which Octavia does not know all or a part", unknown);
    let audited = balancers.audit_problem.is_none();
    page.gauge("lb_last_audit_successful", "0 if the last audit failed", audited);
    page.counter("lb_passes", "Passes over a load balancer", balancers.passes);
    page.counter("lb_unfinished_passes", "Passes that left work to do", balancers.unfinished_passes);
    page.counter("lb_changes", "Changes to OVN, Neutron and Octavia's statuses", balancers.changes as u64);
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_use_no_other() {
    use std::collections::BTreeSet;

    use super::document::{BgpStatus, LastPass, SourceStatus};

    let last_pass = Some(LastPass { time: 0, seconds: 0.0, actions: 0 });
    let node = Some(NodeStatus {
        bgp: Some(BgpStatus::default()),
        last_pass,
        sources: vec![SourceStatus::default()],
        ..NodeStatus::default()
    });
    let status =
        &DaemonStatus { node, load_balancers: Some(BalancerStatus::default()), ..DaemonStatus::default() };
    let page = render(status, Some(Histogram::new([1.0]))).unwrap();
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter_map(|word| word.strip_prefix("ovn_reconciler_")).map(str::to_owned).collect()
    };
    let declared =
        names(&page.lines().filter(|line| line.starts_with("# TYPE")).collect::<String>().replace('#', " "));
    assert_eq!(names(include_str!("../../docs/operations.md")), declared);
    assert!(names(include_str!("../../packaging/prometheus/alerts.yml")).is_subset(&declared));
}
