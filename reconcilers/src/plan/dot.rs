//! Prints the plan's dependency graph, for Graphviz.

use super::{Change, Object, Plan};
use crate::text::printable;

impl<O: Object> Plan<O> {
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
