//! The JSON documents of `plan` and `desired`, which hold the objects of either role or of both.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Action, Change, Object, Plan, Skipped, Wanted};

const FORMAT: u32 = 1;

/// A document to which the same document of another role can be added.
pub trait Document: Serialize {
    fn append(&mut self, other: Self);
}

#[derive(Serialize)]
pub struct PlanDocument {
    format: u32,
    actions: Vec<ActionEntry>,
    waiting: Vec<Value>,
    held: Vec<Value>,
    foreign: Vec<Value>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ActionEntry {
    action: &'static str,
    subject: Value,
    reason: String,
    text: String,
    object: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<Value>,
    after: Vec<usize>,
}

impl Document for PlanDocument {
    fn append(&mut self, mut other: Self) {
        // Actions refer to each other by position.
        other.actions.iter_mut().flat_map(|entry| &mut entry.after).for_each(|at| *at += self.actions.len());
        self.actions.extend(other.actions);
        self.waiting.extend(other.waiting);
        self.held.extend(other.held);
        self.foreign.extend(other.foreign);
        self.warnings.extend(other.warnings);
    }
}

impl<O: Object> Plan<O> {
    pub fn to_json(&self) -> PlanDocument {
        let action = |Action { change, subject, after }: &Action<O>| ActionEntry {
            action: change.verb(),
            subject: json!(subject),
            reason: self.reason(subject).to_owned(),
            text: change.object().to_string(),
            object: json!(change.object()),
            from: if let Change::Update { from, .. } = change { Some(json!(from)) } else { None },
            after: after.clone(),
        };
        let entries = |list: &[Skipped<O>]| list.iter().map(|skipped| json!(skipped)).collect();
        PlanDocument {
            format: FORMAT,
            actions: self.actions.iter().map(action).collect(),
            waiting: entries(&self.waiting),
            held: entries(&self.held),
            foreign: entries(&self.foreign),
            warnings: self.notices.clone(),
        }
    }
}

#[derive(Serialize)]
pub struct DesiredDocument {
    format: u32,
    /// Only a node has addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) addresses: Option<Vec<Value>>,
    objects: Vec<Value>,
    warnings: Vec<String>,
}

impl Document for DesiredDocument {
    fn append(&mut self, other: Self) {
        self.addresses = self.addresses.take().or(other.addresses);
        self.objects.extend(other.objects);
        self.warnings.extend(other.warnings);
    }
}

impl<O: Object> Wanted<O> {
    pub(crate) fn to_json(&self, warnings: impl Iterator<Item: ToString>) -> DesiredDocument {
        let objects = self.iter().map(|(_, want)| json!({"subject": want.subject, "object": want.object}));
        let warnings = warnings.map(|warning| warning.to_string()).collect();
        DesiredDocument { format: FORMAT, addresses: None, objects: objects.collect(), warnings }
    }
}
