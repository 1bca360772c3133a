//! Results go to stdout.

use std::io::{ErrorKind, Write};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use reconcilers::plan::{Object, Plan, Style};
use reconcilers::text::printable_json;
use serde::Serialize;
use serde_json::{Value, json};

use super::Exit;
use super::args::{Format, PlanFormat};
use crate::check::{Findings, Verdict};

/// What a command has to say of one role: text, or a JSON document.
#[derive(Default)]
pub struct Output {
    text: String,
    document: Value,
    pub(super) work_left: bool,
}

impl Output {
    pub fn text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn json(document: Value) -> Self {
        Self { document, ..Self::default() }
    }

    pub fn with_work_left(self, work_left: bool) -> Self {
        Self { work_left, ..self }
    }

    pub fn of_plan<O: Object>(plan: &Plan<O>, format: PlanFormat) -> Self {
        match format {
            PlanFormat::Text => Self::text(plan.to_text(style())),
            PlanFormat::Json => Self::json(plan.to_json()),
            PlanFormat::Dot => Self::text(plan.to_dot()),
        }
    }

    pub fn of_findings(findings: &Findings, format: Format) -> Self {
        let output = match format {
            Format::Text => Self::text(findings.to_text()),
            Format::Json => Self::json(findings.to_json()),
        };
        output.with_work_left(findings.count(Verdict::Problem) > 0)
    }

    /// `first` is the plan that was applied, if JSON is wanted.
    pub fn of_apply<O: Object>(first: Option<Value>, changes: usize, remaining: &Plan<O>) -> Self {
        Self::of_outcome(first, changes, remaining, remaining.is_converged())
    }

    /// As [`Self::of_apply`], where more than the plan decides whether work is left.
    pub fn of_outcome<O: Object>(
        first: Option<Value>,
        changes: usize,
        remaining: &Plan<O>,
        converged: bool,
    ) -> Self {
        let output = match first {
            Some(mut document) => {
                document["applied"] = json!(changes);
                document["converged"] = json!(converged);
                document["remaining"] = remaining.to_json();
                Self::json(document)
            }
            None if converged => Self::text(format!("Applied {changes} changes. Nothing is left to do.\n")),
            None => Self::text(format!(
                "Applied {changes} changes. This is left:\n\n{}",
                remaining.to_text(style())
            )),
        };
        output.with_work_left(!converged)
    }

    /// One report for two roles.
    pub fn and(mut self, other: Self) -> Self {
        merge(&mut self.document, other.document);
        Self {
            text: self.text + &other.text,
            document: self.document,
            work_left: self.work_left || other.work_left,
        }
    }

    pub(super) fn print(self) -> Result<Exit> {
        print(&if self.document.is_null() { self.text } else { json(&self.document)? })?;
        Ok(Exit::unless(self.work_left))
    }
}

fn merge(first: &mut Value, second: Value) {
    match (first, second) {
        (Value::Object(first), Value::Object(second)) => {
            for (key, value) in second.into_iter().filter(|(key, _)| key != "format") {
                merge(first.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(first), Value::Array(mut second)) => {
            // Actions refer to each other by position.
            let positions =
                second.iter_mut().filter_map(|entry| entry.get_mut("after")?.as_array_mut()).flatten();
            positions.for_each(|at| *at = json!(at.as_u64().map(|at| at + first.len() as u64)));
            first.extend(second);
        }
        (Value::Bool(first), Value::Bool(second)) => *first &= second,
        (Value::Number(first), Value::Number(second)) => {
            *first = [&*first, &second].into_iter().filter_map(|count| count.as_u64()).sum::<u64>().into();
        }
        (first, second) => *first = second,
    }
}

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

pub fn json(document: &impl Serialize) -> Result<String> {
    Ok(printable_json(serde_json::to_string_pretty(document)?) + "\n")
}

/// Chooses colour on a terminal, unless the environment says otherwise, as with `NO_COLOR` or `TERM=dumb`.
pub fn style() -> Style {
    if AutoStream::choice(&std::io::stdout()) == ColorChoice::Never { Style::Plain } else { Style::Colour }
}

#[test]
fn two_roles_give_one_list_of_actions_whose_positions_still_hold() {
    let role = |name, converged| {
        let actions = json!([{"text": name, "after": []}, {"text": name, "after": [0]}]);
        Output::json(json!({"format": 1, "actions": actions, "applied": 2, "converged": converged}))
    };
    let both = Output::default().and(role("node", true)).and(role("lb", false).with_work_left(true));
    let actions = json!([
        {"text": "node", "after": []}, {"text": "node", "after": [0]},
        {"text": "lb", "after": []}, {"text": "lb", "after": [2]},
    ]);
    assert_eq!(both.document, json!({"format": 1, "actions": actions, "applied": 4, "converged": false}));
    assert!(both.work_left);
}
