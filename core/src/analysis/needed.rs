//! What the outputs and the effects of a graph depend on. All else is dead.

use petgraph::visit::{Dfs, Reversed};
use serde_json::{Value, json};

use super::{Analyses, Analysis, Dependencies};
use crate::ir::{Editor, Graph, IdMap, Layer, NodeId, Origin, ValueId};

/// The nodes and values that cannot be removed.
pub struct Needed {
    nodes: IdMap<NodeId, bool>,
    values: IdMap<ValueId, bool>,
}

crate::register_analysis!("needed", Needed, "the nodes that no output and no effect depends on");

impl Needed {
    /// Whether a node may have effects, or leads to an output or to a node that may.
    pub fn node(&self, node: NodeId) -> bool {
        self.nodes[node]
    }

    /// Whether a needed node or the caller reads a value. State and weights that a caller may override always count.
    pub fn value(&self, value: ValueId) -> bool {
        self.values[value]
    }

    fn of(graph: &Graph, dependencies: &Dependencies) -> Self {
        let mut needed = Self {
            nodes: graph.node_map(false),
            values: graph.value_map(false),
        };
        let backwards = Reversed(&**dependencies);
        let mut walk = Dfs::new(backwards, dependencies.exit());
        while let Some(vertex) = walk.next(backwards) {
            let Some(id) = dependencies.node(vertex) else { continue };
            needed.nodes[id] = true;
            for (_, value) in graph.node(id).reads() {
                needed.values[value] = true;
            }
        }
        for &value in graph.outputs().iter().chain(graph.updates().values()) {
            needed.values[value] = true;
        }
        for &weight in graph.weights() {
            needed.values[weight] |= matches!(graph.origin(weight), Origin::Weight(data) if data.overridable);
        }
        needed
    }
}

impl Analysis for Needed {
    const READS: Layer = Layer::Dataflow;

    fn compute(analyses: &Analyses) -> Self {
        Self::of(analyses.graph(), &analyses.get())
    }

    fn describe(&self, graph: &Graph) -> String {
        let dead = graph.nodes().filter(|&(id, _)| !self.node(id));
        dead.map(|(id, _)| format!("{} is dead\n", graph.label(id))).collect()
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let steps: Vec<_> = graph.nodes().map(|(id, _)| self.node(id)).collect();
        json!({"steps": steps})
    }
}

/// Dead code.
impl Editor<'_> {
    /// Removes the nodes that are not [`Needed`].
    pub fn remove_dead_nodes(&mut self) {
        let needed = Needed::of(self.graph(), &Dependencies::of(self.graph()));
        for id in self.graph().order() {
            if !needed.node(id) {
                self.remove(id);
            }
        }
    }

    /// Removes the nodes and the weights that are not [`Needed`].
    pub fn remove_dead_code(&mut self) {
        self.remove_dead_nodes();
        let needed = Needed::of(self.graph(), &Dependencies::of(self.graph()));
        self.retain_weights(|weight| needed.value(weight));
    }
}
