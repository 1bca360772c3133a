//! The `check` command's tests of what surrounds the daemon. None of them changes anything.

mod attributes;
mod balancers;
pub(crate) mod bgp;
mod configuration;
mod daemon;
mod host;
pub(crate) mod node;
mod overlays;
mod ovn_bgp;
mod surroundings;

pub use balancers::balancers;
pub use configuration::{configuration, tenant_exposure};
pub use daemon::{daemon_files, in_daemon, with_own_view_of_processes};
pub use host::old_agent_processes;
pub use node::node;

use reconcilers::text::printable;
use serde::Serialize;
use serde_json::{Value, json};

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Ok,
    /// The operator may have meant it, or the check could not decide.
    Warning,
    #[strum(to_string = "PROBLEM")]
    Problem,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    check: &'static str,
    verdict: Severity,
    text: String,
    /// It is `None` if all is well, or if `text` says what to do.
    fix: Option<String>,
}

impl Finding {
    fn new(check: &'static str, verdict: Severity, text: impl ToString) -> Self {
        Self { check, verdict, text: text.to_string(), fix: None }
    }

    fn ok(check: &'static str, text: impl ToString) -> Self {
        Self::new(check, Severity::Ok, text)
    }

    fn warning(check: &'static str, text: impl ToString) -> Self {
        Self::new(check, Severity::Warning, text)
    }

    fn problem(check: &'static str, text: impl ToString) -> Self {
        Self::new(check, Severity::Problem, text)
    }

    fn fix(self, fix: impl ToString) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    /// Returns the faults, or this finding if there are none.
    fn or_faults(self, faults: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let faults: Vec<_> = faults.into_iter().collect();
        if faults.is_empty() { vec![self] } else { faults }
    }
}

#[derive(Debug, Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn count(&self, verdict: Severity) -> usize {
        self.0.iter().filter(|finding| finding.verdict == verdict).count()
    }

    pub fn to_json(&self) -> Value {
        json!({"format": FORMAT, "ok": self.count(Severity::Problem) == 0, "checks": self.0})
    }

    pub fn to_text(&self) -> String {
        let mut out = String::new();
        for Finding { check, verdict, text, fix } in &self.0 {
            out += &format!("{verdict:<9}{check:<16}{}\n", printable(text));
            out.extend(fix.iter().map(|fix| format!("{:25}fix: {}\n", "", printable(fix))));
        }
        let (problems, warnings) = (self.count(Severity::Problem), self.count(Severity::Warning));
        out + &format!("\nProblems: {problems}. Warnings: {warnings}.\n")
    }
}
