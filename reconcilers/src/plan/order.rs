//! Sorts actions by their dependencies, the same way every time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::iproduct;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Action, SkipCause, Skipped};

/// Two groups are joined pair by pair if either has no more members than this.
const MAX_SMALL_GROUP: usize = 16;

/// Says which of a plan's actions must come before which, by their positions. It is extended with pairs
/// `(first, then)`.
#[derive(Default)]
pub struct Edges {
    pairs: Vec<(usize, usize)>,
    /// Each gate opens for its second group when all of its first are done.
    gates: Vec<[Vec<usize>; 2]>,
}

impl Edges {
    /// Puts each of `first` before each of `then`, at the cost of their sum and not of their product. No action may
    /// be in both.
    ///
    /// If both groups are large, only the earliest of `then` names all of `first` in its [`Action::after`], and the
    /// others name that one. The order of the plan is the same, but they are skipped too if it fails.
    pub fn all_before(
        &mut self,
        first: impl IntoIterator<Item = usize>,
        then: impl IntoIterator<Item = usize>,
    ) {
        let first = Vec::from_iter(first);
        let then = if first.is_empty() { return } else { Vec::from_iter(then) };
        if first.len().min(then.len()) > MAX_SMALL_GROUP {
            self.gates.push([first, then]);
        } else {
            self.pairs.extend(iproduct!(first, then.iter().copied()));
        }
    }

    /// Adds the edges among some of the actions. `positions` has the place in the plan of each of those.
    pub fn append_among(&mut self, other: Self, positions: &[usize]) {
        self.pairs.extend(other.pairs.into_iter().map(|(first, then)| (positions[first], positions[then])));
        let place = |group: Vec<usize>| group.into_iter().map(|at| positions[at]).collect();
        self.gates.extend(other.gates.into_iter().map(|groups| groups.map(place)));
    }
}

impl Extend<(usize, usize)> for Edges {
    fn extend<I: IntoIterator<Item = (usize, usize)>>(&mut self, pairs: I) {
        self.pairs.extend(pairs);
    }
}

/// Returns a graph with a node for each action, at its position, and then one for each gate.
fn graph<O>(actions: &mut [Action<O>], Edges { mut pairs, gates }: Edges) -> DiGraph<(), ()> {
    let mut graph = DiGraph::with_capacity(actions.len() + gates.len(), pairs.len());
    for (at, action) in actions.iter_mut().enumerate() {
        pairs.extend(action.after.drain(..).map(|first| (first, at)));
        graph.add_node(());
    }
    for [first, then] in gates {
        let gate = graph.add_node(()).index();
        pairs.extend(first.into_iter().map(|at| (at, gate)).chain(then.into_iter().map(|at| (gate, at))));
    }
    for (first, then) in pairs.into_iter().filter(|(first, then)| first != then) {
        graph.add_edge(NodeIndex::new(first), NodeIndex::new(then), ());
    }
    graph
}

/// Orders `actions` so that each follows its own `after` and what `edges` puts before it. Among
/// those that are ready, the one given first goes first. Actions caught in a cycle cannot be run
/// safely, and are returned apart.
pub(super) fn sort<O: Clone>(mut actions: Vec<Action<O>>, edges: Edges) -> (Vec<Action<O>>, Vec<Skipped<O>>) {
    let (count, graph) = (actions.len(), graph(&mut actions, edges));
    let mut left = Vec::from_iter(actions.into_iter().map(Some));
    let mut unmet = vec![0_usize; graph.node_count()];
    graph.raw_edges().iter().for_each(|edge| unmet[edge.target().index()] += 1);
    // A gate opens before any action is taken.
    let turn = |node: NodeIndex| Reverse((node.index() < count, node));
    let mut ready: BinaryHeap<_> = graph.node_indices().filter(|n| unmet[n.index()] == 0).map(turn).collect();
    // A gate has the position of the first action that has passed it.
    let mut position = vec![None; unmet.len()];
    let mut ordered = Vec::with_capacity(count);
    while let Some(Reverse((_, node))) = ready.pop() {
        if let Some(mut action) = left.get_mut(node.index()).and_then(Option::take) {
            for first in graph.neighbors_directed(node, Incoming) {
                if let Some(at) = position[first.index()] {
                    action.after.push(at);
                } else {
                    let waited_for = graph.neighbors_directed(first, Incoming);
                    action.after.extend(waited_for.filter_map(|it| position[it.index()]));
                    position[first.index()] = Some(ordered.len());
                }
            }
            action.after.sort_unstable();
            action.after.dedup();
            position[node.index()] = Some(ordered.len());
            ordered.push(action);
        }
        for next in graph.neighbors_directed(node, Outgoing) {
            unmet[next.index()] -= 1;
            if unmet[next.index()] == 0 {
                ready.push(turn(next));
            }
        }
    }

    let cyclic = left.iter().flatten().map(|action| Skipped {
        object: action.change.object().clone(),
        subject: action.subject.clone(),
        why: SkipCause::Cycle,
    });
    (ordered, cyclic.collect())
}
