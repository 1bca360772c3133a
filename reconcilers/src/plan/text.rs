//! Prints plans and desired objects for an operator.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use anstyle::AnsiColor;

use super::{Change, Object, Plan, Skipped, Subject, Wanted};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Colour,
}

const BOLD: anstyle::Style = anstyle::Style::new().bold();
const RED: anstyle::Style = AnsiColor::Red.on_default();
const GREEN: anstyle::Style = AnsiColor::Green.on_default();
const YELLOW: anstyle::Style = AnsiColor::Yellow.on_default();
const CYAN: anstyle::Style = AnsiColor::Cyan.on_default();

impl Style {
    fn paint(self, colour: anstyle::Style, text: impl fmt::Display) -> String {
        let text = text.to_string();
        let text = printable(&text);
        if self == Self::Colour { format!("{colour}{text}{colour:#}") } else { text.into_owned() }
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
    /// Returns the actions grouped by subject, in the plan's order within each group.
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

    /// Returns the line that counts the changes.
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

impl<O: Object> Wanted<O> {
    /// Prints the objects under their subjects and reasons, and then the warnings. Each of `listed` is printed
    /// even if it has no object.
    pub(crate) fn to_text<R: fmt::Display>(
        &self,
        listed: impl IntoIterator<Item = Subject>,
        reason: impl Fn(&Subject) -> R,
        describe: impl Fn(&O) -> String,
        warnings: impl Iterator<Item: fmt::Display>,
    ) -> String {
        let mut groups: BTreeMap<_, _> = listed.into_iter().map(|subject| (subject, Vec::new())).collect();
        for (_, want) in self.iter() {
            groups.entry(want.subject.clone()).or_default().push(&want.object);
        }
        let mut out = String::new();
        let mut line = |text: String| out.extend([&*printable(&text), "\n"]);
        for (subject, objects) in groups {
            line(format!("{subject}: {}", reason(&subject)));
            objects.iter().for_each(|object| line(format!("  {}", describe(object))));
            line(String::new());
        }
        warnings.for_each(|warning| line(format!("Warning: {warning}")));
        out
    }
}
