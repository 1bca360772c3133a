//! The plan as an operator reads it.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::{Change, Object, Plan, Skipped, Subject};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Colour,
}

const BOLD: u8 = 1;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

impl Style {
    fn paint(self, code: u8, text: impl fmt::Display) -> String {
        let text = text.to_string();
        let text = printable(&text);
        if self == Self::Colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into_owned() }
    }
}

impl<O: Object> fmt::Display for Change<O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Add(object) => write!(f, "+ {object}"),
            Self::Update { from, to } => match to.difference(from) {
                Some(difference) => write!(f, "~ {difference}"),
                None => write!(f, "~ {to}  (was: {from})"),
            },
            Self::Remove(object) => write!(f, "- {object}"),
        }
    }
}

impl<O: Object> Plan<O> {
    /// Actions are grouped by subject, and keep the plan's order within a group.
    pub fn to_text(&self, style: Style) -> String {
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_text(&mut out, style);
        out
    }

    fn write_text(&self, out: &mut String, style: Style) -> fmt::Result {
        let mut groups = BTreeMap::<&Subject, Vec<String>>::new();
        for action in &self.actions {
            let colour = match action.change {
                Change::Add(_) => GREEN,
                Change::Update { .. } => YELLOW,
                Change::Remove(_) => RED,
            };
            groups.entry(&action.subject).or_default().push(style.paint(colour, &action.change));
        }
        for Skipped { object, subject, why } in &self.waiting {
            let line = style.paint(CYAN, format_args!("? {object}  (waiting: {why})"));
            groups.entry(subject).or_default().push(line);
        }
        for (subject, lines) in groups {
            writeln!(out, "{}: {}", style.paint(BOLD, subject), printable(self.reason(subject)))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
            writeln!(out)?;
        }

        let remark = |skipped: &Skipped<O>| format!("{}  ({})", skipped.object, skipped.why);
        let sections = [
            ("To remove and add again", self.repeats.iter().map(O::to_string).collect()),
            ("Not desired, but held", self.held.iter().map(remark).collect()),
            ("Not ours, left alone", self.foreign.iter().map(remark).collect()),
            ("Warnings", self.notices.clone()),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{}:", style.paint(BOLD, title))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
            writeln!(out)?;
        }
        writeln!(out, "{}", style.paint(BOLD, self.summary()))
    }

    /// The closing count.
    pub fn summary(&self) -> String {
        let count = |verb| self.actions.iter().filter(|action| action.change.verb() == verb).count();
        let mut line = if self.actions.is_empty() {
            "No changes.".to_owned()
        } else {
            format!(
                "Plan: {} to add, {} to change, {} to remove.",
                count("add"),
                count("update"),
                count("remove")
            )
        };
        for (number, what) in [(self.waiting.len(), "waiting"), (self.held.len(), "held")] {
            if number > 0 {
                line += &format!(" {number} {what}.");
            }
        }
        line
    }
}
