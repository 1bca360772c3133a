//! The checks of a node. Those about its addresses and its plan only print the report.

use std::collections::BTreeMap;

use reconcilers::bgp::report::{AddressState, Delay, Description, InCheck, Problem, Report, Surroundings};
use reconcilers::bgp::{Prerequisite, profile};
use reconcilers::state::Backend;
use reconcilers::text::{count, some_of};

use super::{Finding, Severity, bgp, host, overlays, ovn_bgp, surroundings};
use crate::config::Config;
use crate::node::Pass;

/// The order in which the checks are printed. Any other comes last.
const ORDER: &[&str] = &[
    "databases",
    "ovn-version",
    "chassis",
    "host",
    "ovs-vswitchd",
    "ovn-controller",
    "ovn-flows",
    "mappings",
    "gateways",
    "plan",
    "forwarding",
    "rp_filter",
    "kernel",
    "announce_with",
    "privileges",
    "replaced-agent",
    "ovn-bgp",
    "bfd",
    "annotations",
    "mgmtd",
    "frr",
    "zebra",
    "bgp-instance",
    "bgp-peers",
    "evpn",
    "attributes",
    "advertised",
    "filtered",
    "blackhole",
];

/// Runs every check of a node. Without a pass, those that need none still run.
pub async fn node(config: &Config, pass: anyhow::Result<Pass>) -> Vec<Finding> {
    let uses_zebra = profile(&config.settings()).uses(Backend::Zebra);
    with_mgmtd(config, pass, if uses_zebra { overlays::mgmtd(config).await } else { None }).await
}

/// Does the same, with mgmtd checked already.
pub(super) async fn with_mgmtd(
    config: &Config,
    pass: anyhow::Result<Pass>,
    mgmtd: Option<Finding>,
) -> Vec<Finding> {
    let profile = profile(&config.settings());
    let mut findings =
        Vec::from_iter(pass.as_ref().err().map(|error| Finding::problem("databases", format!("{error:#}"))));
    let pass = pass.as_ref().ok();
    findings.extend(host::all(config, pass));
    findings.extend(mgmtd);
    let (frr, vitals) =
        tokio::join!(bgp::ask(config, pass, &mut findings), surroundings::vitals(config, pass));
    findings.extend(frr.as_ref().err().map(|why| Finding::problem("frr", why)));
    match pass {
        Some(pass) => {
            let found = Surroundings::survey(&pass.snapshot, &profile, &pass.desired, &pass.observed, vitals);
            findings.extend(of_report(Report {
                frr: frr.as_ref().ok(),
                surroundings: Some(&found),
                ..pass.report()
            }));
            let stale = stale_databases(pass);
            findings.retain(|it| stale.is_empty() || (it.check, it.verdict) != ("databases", Severity::Ok));
            findings.extend(stale);
            findings.extend(surroundings::without_fault(&profile, pass, vitals, &findings));
            findings.extend(backends(pass).into_iter().chain(ovn_bgp::all(pass)));
            if profile.needs(Prerequisite::Bfd) {
                findings.extend(overlays::bfd(pass));
            }
            if profile.needs(Prerequisite::Annotations) && pass.desired.refusals.is_empty() {
                findings.push(Finding::ok("annotations", "no neutron_bgpvpn key is refused"));
            }
        }
        None => findings.extend(frr.iter().flat_map(|frr| frr.problems()).filter_map(Finding::of)),
    }
    findings
        .sort_by_key(|finding| ORDER.iter().position(|check| *check == finding.check).unwrap_or(usize::MAX));
    findings
}

/// Prints the report's problems, and says which checks have found none.
pub(crate) fn of_report(report: Report) -> Vec<Finding> {
    let mut findings: Vec<_> = report.problems().filter_map(Finding::of).collect();
    let mut remarks: Vec<_> = findings.extract_if(.., |finding| finding.check == "plan").collect();
    remarks.sort_by(|a, b| a.text.cmp(&b.text));
    remarks.dedup();
    findings.append(&mut remarks);
    let mut passed = vec![
        Finding::ok("databases", "Open vSwitch and OVN answer"),
        Finding::ok("ovn-version", "OVN has what this driver reads"),
        Finding::ok("plan", "nothing is in the way"),
    ];
    if let Some(frr) = report.frr.filter(|frr| frr.established().next().is_some()) {
        use AddressState::{Announced, Held, LeftOut, Waiting};
        // An address whose objects cannot be worked out yet has a warning of its own.
        let absent = report
            .addresses()
            .filter(|(_, state)| !matches!(state, Announced | Held(_) | LeftOut | Waiting(Delay::Input(_))))
            .count();
        if absent > 0 {
            let text = format!(
                "FRR was not asked about {} not in place",
                count(absent, "address that is", "addresses that are")
            );
            let fix = "start the daemon, or see what \"plan\" has left to do";
            findings.push(Finding::warning("advertised", text).fix(fix));
        }
        let mut filtered = BTreeMap::<_, Vec<_>>::new();
        frr.filtered().for_each(|(subject, _, filter)| filtered.entry(filter).or_default().push(subject));
        let advertised = count(frr.advertised(), "address reaches", "addresses reach");
        let text = match filtered.values().map(Vec::len).sum() {
            0 => format!("{advertised} every peer, and none is filtered"),
            others => format!("{advertised} every peer, and {} filtered", count(others, "is", "are")),
        };
        passed.push(Finding::ok("advertised", text));
        let finding =
            |(filter, addresses)| Finding::ok("filtered", format!("{}: {filter}", some_of(addresses)));
        findings.extend(filtered.into_iter().map(finding));
    }
    passed.retain(|ok| findings.iter().all(|finding| finding.check != ok.check));
    findings.extend(passed);
    findings
}

impl Finding {
    /// Returns what `check` says of a problem, if anything.
    pub(super) fn of(problem: Problem) -> Option<Self> {
        let Description { check, check_text, fix, .. } = problem.describe();
        let (check, verdict) = match check {
            InCheck::Fails(check) => (check, Severity::Problem),
            InCheck::Warns(check) => (check, Severity::Warning),
            InCheck::Silent => return None,
        };
        let text = check_text.unwrap_or_else(|| problem.to_string());
        Some(Self { check, verdict, text, fix })
    }
}

/// A pass of a daemon's goes on from the last rows of a database that has stopped answering.
fn stale_databases(Pass { snapshot, .. }: &Pass) -> Vec<Finding> {
    let causes = [("Open vSwitch", snapshot.ovs.stale.as_deref()), ("OVN", snapshot.ovn_staleness())];
    let stale =
        causes.into_iter().filter_map(|(name, cause)| Some(format!("{name} is out of reach: {}", cause?)));
    stale.map(|text| Finding::problem("databases", text)).collect()
}

fn backends(pass: &Pass) -> Vec<Finding> {
    let unreadable = pass.observed.unreadable.iter().filter(|(backend, _)| *backend != Backend::Frr);
    let unreadable =
        unreadable.map(|(part, why)| Finding::problem("host", format!("cannot read {part}: {why}")));
    Finding::ok("host", "the kernel and the bridges' flows can be read").or_faults(unreadable)
}
