//! The forms in which `desired` prints a node's desired state.

use std::collections::BTreeMap;

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::json;

use super::Desired;
use crate::bgp::select::Reason;
use crate::plan::{DesiredDocument, Subject};
use crate::state::{HostObject, Statement};

impl Desired {
    /// Prints one prefix that is announced or held on each line, in byte order.
    pub fn to_prefixes(&self) -> String {
        self.announced()
            .chain(self.held().map(|(key, _)| key.0))
            .map(|prefix| format!("{prefix}\n"))
            .sorted()
            .dedup()
            .collect()
    }

    /// Prints the objects grouped by subject, each group under its reason.
    pub fn to_text(&self) -> String {
        let addresses =
            self.addresses.keys().copied().chain(self.held().map(|(key, _)| key.0)).map(Subject::Prefix);
        let objects =
            self.objects.to_text(addresses, |it| self.reason(it), HostObject::to_string, self.notices.iter());
        let held =
            Some(self.held().count()).filter(|count| *count > 0).map(|count| format!(", {count} held"));
        let (announced, waiting) = (self.announced().count(), self.waiting().count());
        format!("{objects}{announced} announced, {waiting} waiting{}.\n", held.unwrap_or_default())
    }

    pub fn to_json(&self) -> DesiredDocument {
        let address = |(prefix, reason): (&IpNet, &Reason)| {
            json!({
                "prefix": prefix,
                "status": <&str>::from(&reason.status),
                "role": reason.origin.role,
                "name": reason.origin.name,
                "gateway": reason.origin.gateway,
                "reason": reason.to_string(),
                "rule": reason.rule.as_ref().map(|rule| &rule.name),
                "attributes": reason.attributes(),
            })
        };
        let mut document = self.objects.to_json(self.notices.iter());
        let held = self.held().map(|((prefix, _), departure)| {
            let origin = departure.origin.as_ref();
            json!({
                "prefix": prefix,
                "status": "held",
                "role": origin.map(|it| it.role),
                "name": origin.map(|it| &it.name),
                "gateway": origin.map(|it| &it.gateway),
                "reason": departure.describe(),
                "rule": null,
                "attributes": null,
            })
        });
        let others = self.reasons().filter(|(prefix, reason)| !self.is_held(**prefix, reason));
        document.addresses = Some(others.map(address).chain(held).collect());
        document
    }

    /// Prints the FRR statements as a fragment of `frr.conf`.
    pub fn to_frr(&self) -> String {
        let mut root = Section::default();
        let statements = self.objects.objects().filter_map(HostObject::try_as_statement_ref);
        for statement in statements.filter(|it| !matches!(it, Statement::KnownVrf { .. })) {
            root.insert(statement);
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
        block.lines.extend(is_line.then(|| statement.line()).into_iter().chain(statement.body()));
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
