//! Logs a lasting problem once when it appears, and once when it ends.

/// Logs the difference between the problems that held `before` and those that hold `now`.
///
/// Both are iterators of pairs: what identifies a problem, and its cause. A problem that is new, or has a new
/// cause, gets a warning with the given message. One that is gone gets the line "no longer holds". The two lines
/// have the same fields, which is how the filter for repeated warnings knows to let a returning problem through.
macro_rules! log_problems {
    ($before:expr, $now:expr, $message:literal, |$problem:pat_param| $($field:tt)+) => {{
        let before = std::collections::BTreeMap::from_iter($before);
        let now = std::collections::BTreeMap::from_iter($now);
        // Ends come first, so that a problem which replaces another is the last word.
        for $problem in before.iter().filter(|(key, _)| !now.contains_key(*key)) {
            tracing::info!($($field)+, "no longer holds");
        }
        for $problem in now.iter().filter(|(key, cause)| before.get(*key) != Some(*cause)) {
            tracing::warn!($($field)+, $message);
        }
    }};
}

pub(crate) use log_problems;

/// The problems of a node that have been logged and have not ended. Each is identified by its sentence.
#[derive(Default)]
pub(crate) struct ProblemLog(std::collections::BTreeSet<String>);

impl ProblemLog {
    /// Takes all the problems that hold now, and logs what has changed.
    pub fn update(&mut self, problems: impl Iterator<Item: ToString>) {
        let before = std::mem::replace(&mut self.0, problems.map(|problem| problem.to_string()).collect());
        let (before, now) = (before.iter().map(|text| (text, ())), self.0.iter().map(|text| (text, ())));
        log_problems!(before, now, "needs attention", |(problem, ())| problem);
    }
}
