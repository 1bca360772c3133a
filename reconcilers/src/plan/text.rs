//! Prints plans and desired objects for an operator, and a plan's dependencies for Graphviz.

use std::collections::BTreeMap;
use std::fmt;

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
        let mut out = String::new();
        for (subject, lines) in groups {
            out += &format!("{}: {}\n", style.paint(BOLD, subject), printable(self.reason(subject)));
            out.extend(lines.iter().map(|line| format!("  {line}\n")));
            out += "\n";
        }

        let remark = |skipped: &Skipped<O>| format!("{}  ({})", skipped.object, skipped.why);
        let sections = [
            ("To remove and add again", self.repeats.iter().map(O::to_string).collect()),
            ("Not desired, but held", self.held.iter().map(remark).collect()),
            ("Not ours, left alone", self.foreign.iter().map(remark).collect()),
            ("Warnings", self.notices.clone()),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            out += &format!("{}:\n", style.paint(BOLD, title));
            out.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
            out += "\n";
        }
        out + &style.paint(BOLD, self.summary()) + "\n"
    }

    /// Returns the line that counts the changes.
    fn summary(&self) -> String {
        let count = |verb| self.actions.iter().filter(|action| action.change.verb() == verb).count();
        let [added, changed, removed] = ["add", "update", "remove"].map(count);
        let mut line = if self.actions.is_empty() {
            "No changes.".to_owned()
        } else {
            format!("Plan: {added} to add, {changed} to change, {removed} to remove.")
        };
        for (number, what) in [(self.waiting.len(), "waiting"), (self.held.len(), "held")] {
            if number > 0 {
                line += &format!(" {number} {what}.");
            }
        }
        line
    }

    /// Returns a graph in which an arrow goes from each action to those that must wait for it.
    pub fn to_dot(&self) -> String {
        let mut out = "digraph plan {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
        for (at, action) in self.actions.iter().enumerate() {
            let colour = match action.change {
                Change::Add(_) => "darkgreen",
                Change::Update { .. } => "darkorange",
                Change::Remove(_) => "red",
            };
            let label = printable(&action.change.to_string()).replace('\\', "\\\\").replace('"', "\\\"");
            out += &format!("  {at} [label=\"{label}\", color={colour}];\n");
            out.extend(action.after.iter().map(|first| format!("  {first} -> {at};\n")));
        }
        out + "}\n"
    }
}

impl<O: Object> Wanted<O> {
    /// Prints the objects under their subjects and reasons, and then the warnings. Each of `listed` is printed
    /// even if it has no object.
    pub(crate) fn to_text(
        &self,
        listed: impl IntoIterator<Item = Subject>,
        reason: impl Fn(&Subject) -> String,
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
