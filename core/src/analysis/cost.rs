//! The work that a graph does.

use serde_json::{Value, json};

use super::{Analyses, Analysis};
use crate::ir::{Graph, IdMap, Layer, NodeId};

/// The sum of the nodes' [costs](crate::op::Site::cost) on the target.
pub struct Cost {
    nodes: IdMap<NodeId, Option<f64>>,
    known: f64,
    unknown_nodes: usize,
    known_nodes: usize,
}

crate::register_analysis!("cost", Cost, "each node's declared or estimated work, and the sum");

impl Cost {
    /// The sum over the nodes whose cost is known, unless the graph has nodes and none of them is such.
    pub fn total(&self) -> Option<f64> {
        (self.known_nodes > 0 || self.unknown_nodes == 0).then_some(self.known)
    }

    /// That of one node, if it is known.
    pub fn of(&self, node: NodeId) -> Option<f64> {
        self.nodes[node]
    }

    /// How many nodes the sum leaves out.
    pub fn unknown_nodes(&self) -> usize {
        self.unknown_nodes
    }
}

impl Analysis for Cost {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let mut this = Self {
            nodes: graph.node_map(None),
            known: 0.0,
            known_nodes: 0,
            unknown_nodes: 0,
        };
        for (id, _) in graph.nodes() {
            this.nodes[id] = analyses.cost(id);
            match this.nodes[id] {
                Some(cost) => {
                    this.known += cost;
                    this.known_nodes += 1;
                }
                None => this.unknown_nodes += 1,
            }
        }
        this
    }

    fn describe(&self, graph: &Graph) -> String {
        let line =
            |name: &str, cost: Option<f64>| format!("{name}: {}\n", cost.map_or("unknown".into(), |c| c.to_string()));
        let nodes = graph.nodes().map(|(id, _)| line(graph.label(id), self.nodes[id]));
        nodes.chain([line("total", self.total())]).collect()
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let steps: Vec<_> = graph.nodes().map(|(id, _)| self.nodes[id]).collect();
        json!({"steps": steps, "total": self.total()})
    }
}
