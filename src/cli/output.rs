//! Prints a command's result on stdout.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use reconcilers::plan::{Document, Object, Plan, PlanDocument, Style};
use reconcilers::text::{count, printable_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::args::PlanFormat;
use super::question::DaemonNote;

/// Holds what a command prints, which is text or the JSON document `D`, and decides its exit status.
#[derive(Serialize, Deserialize)]
pub struct Output<D = Value> {
    text: String,
    document: Option<D>,
    pub(super) work_left: bool,
}

impl<D: Serialize> Output<D> {
    pub fn text(text: String) -> Self {
        Self { text, document: None, work_left: false }
    }

    pub fn json(document: D) -> Self {
        Self { text: String::new(), document: Some(document), work_left: false }
    }

    pub fn with_work_left(self, work_left: bool) -> Self {
        Self { work_left, ..self }
    }

    pub fn untyped(self) -> Result<Output<Untyped>> {
        let document = self.document.map(serde_json::to_value).transpose()?.map(Untyped);
        Ok(Output { text: self.text, document, work_left: self.work_left })
    }

    /// Prints the output, and returns the exit status: 1 if work is left, and otherwise 0.
    pub fn print(self) -> Result<ExitCode> {
        // As a `Value`, the document has its keys in alphabetical order.
        let document = self.document.map(serde_json::to_value).transpose()?;
        print(&document.map_or(Ok(self.text), |document| json(&document))?)?;
        Ok(u8::from(self.work_left).into())
    }
}

impl<D: Document> Output<D> {
    /// Adds the output of the other role.
    pub fn and(mut self, other: Self) -> Self {
        match (&mut self.document, other.document) {
            (Some(first), Some(second)) => first.append(second),
            (first, second) => *first = first.take().or(second),
        }
        Self { text: self.text + &other.text, work_left: self.work_left || other.work_left, ..self }
    }
}

impl Output<PlanDocument> {
    pub fn of_plan<O: Object>(plan: &Plan<O>, format: PlanFormat) -> Self {
        Self::styled_plan(plan, format, style())
    }

    pub fn styled_plan<O: Object>(plan: &Plan<O>, format: PlanFormat, style: Style) -> Self {
        match format {
            PlanFormat::Text => Self::text(plan.to_text(style)),
            PlanFormat::Json => Self::json(plan.to_json()),
            PlanFormat::Dot => Self::text(plan.to_dot()),
        }
    }
}

/// A document in the form in which the daemon sends it.
#[derive(Serialize, Deserialize)]
pub struct Untyped(pub Value);

impl Document for Untyped {
    fn append(&mut self, Self(other): Self) {
        let Value::Object(fields) = other else { return };
        for (name, mut more) in fields {
            let (Some(list), Some(more)) = (self.0[&name].as_array_mut(), more.as_array_mut()) else {
                continue;
            };
            // Actions refer to each other by position.
            let positions =
                more.iter_mut().filter_map(|entry| entry.get_mut("after")?.as_array_mut()).flatten();
            positions.for_each(|at| *at = json!(at.as_u64().map(|at| at + list.len() as u64)));
            list.append(more);
        }
    }
}

impl Output<Untyped> {
    /// Says in the document that it is the daemon's answer, if it is.
    pub fn with_note(mut self, note: Option<DaemonNote>) -> Self {
        if let (Some(Untyped(Value::Object(fields))), Some(note)) = (&mut self.document, note) {
            fields.insert("daemon".to_owned(), json!(note));
        }
        self
    }
}

#[derive(Serialize)]
pub struct ApplyDocument {
    #[serde(flatten)]
    plan: PlanDocument,
    applied: usize,
    converged: bool,
    remaining: PlanDocument,
}

impl Document for ApplyDocument {
    fn append(&mut self, other: Self) {
        self.plan.append(other.plan);
        self.applied += other.applied;
        self.converged &= other.converged;
        self.remaining.append(other.remaining);
    }
}

impl Output<ApplyDocument> {
    /// Describes the end of `apply`. It gives JSON if it is passed the `plan` that was applied, and text otherwise.
    pub fn of_apply<O: Object>(
        plan: Option<PlanDocument>,
        applied: usize,
        left: &Plan<O>,
        converged: bool,
    ) -> Self {
        let changes = count(applied, "change", "changes");
        let output = match plan {
            Some(plan) => Self::json(ApplyDocument { plan, applied, converged, remaining: left.to_json() }),
            None if converged => Self::text(format!("Applied {changes}. Nothing is left to do.\n")),
            None => Self::text(format!("Applied {changes}. This is left:\n\n{}", left.to_text(style()))),
        };
        output.with_work_left(!converged)
    }
}

/// Writes to stdout. A reader that stops early, as `head` does, is no error.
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

#[cfg(test)]
mod tests {
    use reconcilers::plan::{Action, Change, Subject};
    use reconcilers::state::{HostObject, TableName};

    use super::*;

    #[test]
    fn two_roles_give_one_list_of_actions_whose_positions_still_hold() {
        let role = |table, converged| {
            let change = Change::Add(HostObject::from(TableName { table, name: "a".into() }));
            let subject = Subject::Prefix("192.0.2.1/32".parse().unwrap());
            let action = |after| Action { change: change.clone(), subject: subject.clone(), after };
            let plan = Plan { actions: vec![action(vec![]), action(vec![0])], ..Plan::default() };
            Output::of_apply(Some(plan.to_json()), 2, &plan, converged)
        };
        let both = role(1, true).and(role(2, false));
        let document = json!(both.document);
        for plan in [&document, &document["remaining"]] {
            let actions = plan["actions"].as_array().unwrap().iter();
            let actions: Vec<_> = actions.map(|it| json!([it["object"]["table"], it["after"]])).collect();
            assert_eq!(json!(actions), json!([[1, []], [1, [0]], [2, []], [2, [2]]]));
        }
        assert_eq!(
            json!([document["format"], document["applied"], document["converged"]]),
            json!([1, 4, false])
        );
        assert!(both.work_left);

        let plan = |table| Output::json(role(table, true).document.unwrap().plan);
        let untyped = plan(1).untyped().unwrap().and(plan(2).untyped().unwrap());
        assert_eq!(json!(untyped.document), json!(plan(1).and(plan(2)).document));
    }
}
