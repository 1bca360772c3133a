//! The plan as scripts read it.

use serde_json::{Value, json};

use super::{Action, Change, Object, Plan};

const FORMAT: u32 = 1;

impl<O: Object> Plan<O> {
    pub fn to_json(&self) -> Value {
        let action = |Action { change, subject, after }: &Action<O>| {
            let mut entry = json!({
                "action": change.verb(),
                "subject": subject,
                "reason": self.reason(subject),
                "text": change.object().to_string(),
                "object": change.object(),
                "after": after,
            });
            if let Change::Update { from, .. } = change {
                entry["from"] = json!(from);
            }
            entry
        };
        json!({
            "format": FORMAT,
            "actions": self.actions.iter().map(action).collect::<Vec<_>>(),
            "waiting": self.waiting,
            "held": self.held,
            "foreign": self.foreign,
            "warnings": self.notices,
        })
    }
}
