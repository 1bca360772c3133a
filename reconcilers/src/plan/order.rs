//! Sorts actions by their dependencies, the same way every time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Action, SkipCause, Skipped};

/// Orders `actions` so that each follows its own `after` and the `(first, then)` pairs of `edges`. Among
/// those that are ready, the one given first goes first. Actions caught in a cycle cannot be run
/// safely, and are returned apart.
pub(super) fn sort<O: Clone>(
    actions: Vec<Action<O>>,
    mut edges: Vec<(usize, usize)>,
) -> (Vec<Action<O>>, Vec<Skipped<O>>) {
    let mut graph = DiGraph::<_, ()>::with_capacity(actions.len(), edges.len());
    for (at, mut action) in actions.into_iter().enumerate() {
        edges.extend(action.after.drain(..).map(|first| (first, at)));
        graph.add_node(Some(action));
    }
    edges.sort_unstable();
    edges.dedup();
    for (first, then) in edges.into_iter().filter(|(first, then)| first != then) {
        graph.add_edge(NodeIndex::new(first), NodeIndex::new(then), ());
    }

    let mut unmet: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut ready: BinaryHeap<_> =
        graph.node_indices().filter(|n| unmet[n.index()] == 0).map(Reverse).collect();
    let mut position = vec![0; unmet.len()];
    let mut ordered = Vec::with_capacity(unmet.len());
    while let Some(Reverse(node)) = ready.pop() {
        let Some(mut action) = graph[node].take() else { continue };
        action.after = graph.neighbors_directed(node, Incoming).map(|n| position[n.index()]).collect();
        action.after.sort_unstable();
        position[node.index()] = ordered.len();
        ordered.push(action);
        for next in graph.neighbors_directed(node, Outgoing) {
            unmet[next.index()] -= 1;
            if unmet[next.index()] == 0 {
                ready.push(Reverse(next));
            }
        }
    }

    let cyclic = graph.node_weights().flatten().map(|action| Skipped {
        object: action.change.object().clone(),
        subject: action.subject.clone(),
        why: SkipCause::Cycle,
    });
    (ordered, cyclic.collect())
}
