//! The work that a graph does.

use super::{Analyses, Analysis};
use crate::ir::{Graph, Layer};

/// The sum of the nodes' [costs](crate::op::Site::cost).
pub struct Cost {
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

    /// How many nodes the sum leaves out.
    pub fn unknown_nodes(&self) -> usize {
        self.unknown_nodes
    }
}

impl Analysis for Cost {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let costs: Vec<_> = graph.nodes().map(|(id, _)| graph.site(id).cost()).collect();
        let known_nodes = costs.iter().flatten().count();
        let known = costs.iter().flatten().fold(0.0, |sum, cost| sum + cost);
        Self { known, known_nodes, unknown_nodes: costs.len() - known_nodes }
    }

    fn describe(&self, graph: &Graph) -> String {
        let line =
            |name: &str, cost: Option<f64>| format!("{name}: {}\n", cost.map_or("unknown".into(), |c| c.to_string()));
        let nodes = graph.nodes().map(|(id, _)| line(graph.label(id), graph.site(id).cost()));
        nodes.chain([line("total", self.total())]).collect()
    }
}
