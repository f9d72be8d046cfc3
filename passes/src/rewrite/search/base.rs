//! The graph that one round of the search draws up patches against.

use lowtide_core::analysis::{Liveness, Uses};
use lowtide_core::ir::{Graph, NodeId, ValueId};

use crate::rewrite::egraph::Magnitudes;

/// The base of a round's patches, with its analyses.
#[derive(Clone, Copy)]
pub struct BaseGraph<'a> {
    pub graph: &'a Graph,
    pub uses: &'a Uses,
    pub liveness: &'a Liveness,
    pub magnitudes: &'a Magnitudes,
}

impl BaseGraph<'_> {
    /// Whether `a` is computed before `b`. Inputs and weights come before every result.
    pub fn is_before(&self, a: ValueId, b: ValueId) -> bool {
        let step = |value| self.graph.producer(value).map(|id| self.liveness.step(id));
        step(a) < step(b)
    }

    /// The nodes whose results a node reads.
    pub fn producers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph
            .node(id)
            .reads()
            .filter_map(|(_, value)| self.graph.producer(value))
    }

    pub fn in_order(&self, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
        nodes.sort_unstable_by_key(|&id| self.liveness.step(id));
        nodes
    }
}
