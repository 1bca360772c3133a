//! The forms in which `desired` prints a node's desired state.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Desired;
use crate::bgp::select::Reason;
use crate::plan::Subject;
use crate::state::{HostObject, Statement};
use crate::text::printable;

const FORMAT: u32 = 1;

impl Desired {
    /// Prints one announced prefix on each line, in byte order.
    pub fn to_prefixes(&self) -> String {
        let mut lines: Vec<_> = self.announced().map(|prefix| format!("{prefix}\n")).collect();
        lines.sort();
        lines.dedup();
        lines.concat()
    }

    /// Prints the objects grouped by subject, each group under its reason.
    pub fn to_text(&self) -> String {
        let mut groups: BTreeMap<_, _> =
            self.addresses.keys().map(|p| (Subject::Prefix(*p), Vec::new())).collect();
        for (_, want) in self.objects.iter() {
            groups.entry(want.subject.clone()).or_default().push(&want.object);
        }
        let mut out = String::new();
        let mut line = |text: String| out.extend([&*printable(&text), "\n"]);
        for (subject, objects) in groups {
            line(format!("{subject}: {}", self.reason(&subject)));
            objects.iter().for_each(|object| line(format!("  {object}")));
            line(String::new());
        }
        self.notices.iter().for_each(|notice| line(format!("Warning: {notice}")));
        line(format!("{} announced, {} waiting.", self.announced().count(), self.waiting().count()));
        out
    }

    pub fn to_json(&self) -> Value {
        let address = |(prefix, reason): (&IpNet, &Reason)| {
            json!({
                "prefix": prefix,
                "status": reason.status.name(),
                "role": reason.origin.role,
                "name": reason.origin.name,
                "gateway": reason.origin.gateway,
                "reason": reason.to_string(),
            })
        };
        let objects =
            self.objects.iter().map(|(_, want)| json!({"subject": want.subject, "object": want.object}));
        json!({
            "format": FORMAT,
            "addresses": self.reasons().map(address).collect::<Vec<_>>(),
            "objects": objects.collect::<Vec<_>>(),
            "warnings": self.notices.iter().map(ToString::to_string).collect::<Vec<_>>(),
        })
    }

    /// Prints the FRR statements as a fragment of `frr.conf`.
    pub fn to_frr(&self) -> String {
        let mut root = Section::default();
        for object in self.objects.objects() {
            if let HostObject::Statement(statement) = object
                && !matches!(statement, Statement::KnownVrf { .. })
            {
                root.insert(statement);
            }
        }
        let mut out = String::new();
        root.write(0, &mut out);
        out
    }
}

#[derive(Default)]
struct Section {
    closer: &'static str,
    lines: Vec<String>,
    blocks: BTreeMap<String, Section>,
}

impl Section {
    fn insert(&mut self, statement: &Statement) {
        let own = statement.closer().map(|closer| (statement.line(), closer));
        let is_line = own.is_none();
        let mut block = self;
        for (opener, closer) in statement.blocks().into_iter().chain(own) {
            block = block.blocks.entry(opener).or_insert_with(|| Self { closer, ..Self::default() });
        }
        block.lines.extend(is_line.then(|| statement.line()));
    }

    fn write(&self, depth: usize, out: &mut String) {
        let indent = " ".repeat(depth);
        self.lines.iter().for_each(|line| *out += &format!("{indent}{line}\n"));
        for (opener, block) in &self.blocks {
            *out += &format!("{indent}{opener}\n");
            block.write(depth + 1, out);
            *out += &format!("{indent}{}\n", block.closer);
        }
    }
}
