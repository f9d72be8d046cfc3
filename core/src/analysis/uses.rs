//! Who reads each value.

use serde_json::{Value, json};
use smallvec::SmallVec;

use super::{Analyses, Analysis};
use crate::ir::{Graph, IdMap, Layer, NodeId, ValueId};

/// The nodes that read each value. Being an output of the graph is a use too: see [`Graph::is_output`].
pub struct Uses {
    readers: IdMap<ValueId, SmallVec<[NodeId; 4]>>,
}

crate::register_analysis!("uses", Uses, "the nodes that read each value");

impl Uses {
    /// The nodes that read or capture a value, each once, in the order in which they run.
    pub fn readers(&self, value: ValueId) -> &[NodeId] {
        &self.readers[value]
    }
}

impl Analysis for Uses {
    const READS: Layer = Layer::Order;

    fn compute(analyses: &Analyses) -> Self {
        let mut readers = analyses.graph().value_map(SmallVec::new());
        for (id, node) in analyses.graph().nodes() {
            for (_, value) in node.reads() {
                if readers[value].last() != Some(&id) {
                    readers[value].push(id);
                }
            }
        }
        Self { readers }
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |value| {
            let readers: Vec<_> = self.readers(value).iter().map(|&node| graph.label(node)).collect();
            format!("{} is read by [{}]\n", graph.name_of(value), readers.join(", "))
        };
        graph.values().map(line).collect()
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let entry = |value| {
            let readers: Vec<_> = self.readers(value).iter().map(|&node| graph.label(node)).collect();
            json!({"value": graph.name_of(value), "readers": readers})
        };
        graph.values().map(entry).collect()
    }
}
