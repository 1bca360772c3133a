//! Cuts a plan into what each backend can do at once.

use super::LbObject;
use crate::plan::{Change, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Northbound,
    Neutron,
    Octavia,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::Northbound, Self::Neutron, Self::Octavia];

    pub fn of(object: &LbObject) -> Self {
        match object {
            LbObject::Row(_) | LbObject::Check(_) | LbObject::Attachment(_) | LbObject::Nat(_) => {
                Self::Northbound
            }
            LbObject::Port(_) | LbObject::Refresh { .. } => Self::Neutron,
            LbObject::Status(_) | LbObject::Prerequisite { .. } | LbObject::Unknown { .. } => Self::Octavia,
        }
    }
}

/// Returns the changes for `backend` that wait for no other backend. They make one transaction, or one report.
pub fn batch(plan: &Plan<LbObject>, backend: Backend) -> Vec<&Change<LbObject>> {
    let mut taken: Vec<bool> = Vec::with_capacity(plan.actions.len());
    for action in &plan.actions {
        let ready = action.after.iter().all(|first| taken.get(*first) == Some(&true));
        taken.push(ready && Backend::of(action.change.object()) == backend);
    }
    plan.actions.iter().zip(taken).filter(|(_, taken)| *taken).map(|(action, _)| &action.change).collect()
}
