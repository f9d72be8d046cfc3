//! A small graph on which to simulate one patch: the nodes that it removes, and their neighbours.
//!
//! The neighbours are there because they decide what can be a view, be overwritten or be assembled in place.

use std::collections::BTreeSet;

use lowtide_core::Result;
use lowtide_core::ir::{Graph, NodeId, Origin, ValueId, ValueMap};

use super::base::BaseGraph;
use crate::rewrite::patch::Patch;

/// The most readers of a replaced value that an excerpt shows.
const MAX_READERS: usize = 4;

pub struct Excerpt {
    pub graph: Graph,
    /// What stands in it for the values of the base.
    pub values: ValueMap,
}

impl Excerpt {
    /// Whatever outlives the excerpt's nodes in the base is an output of the excerpt, and so stays live there too.
    pub fn around(patch: &Patch, base: BaseGraph) -> Result<Self> {
        let inside = neighbourhood(patch, base);
        let nodes = base.in_order(inside.iter().copied().collect());
        let last_step = nodes.last().map_or(0, |&id| base.liveness.step(id));

        let mut graph = Graph::new("", base.graph.opset(), base.graph.sizes().clone());
        let mut edit = graph.edit();
        let mut values = ValueMap::default();
        for value in values_from_outside(patch, base.graph, &inside) {
            let name = base.graph.name_of(value);
            if is_fixed(base.graph, value) {
                // A capture keeps what is known of the data, and its bytes do not count.
                let capture = edit.add_capture(name, base.graph.fact(value).clone());
                values.insert(value, capture);
                continue;
            }
            let input = edit.add_input(name, base.graph.type_of(value).clone());
            values.insert(value, input);
            if base.liveness.last_use(value) > last_step {
                edit.add_output(input);
            }
        }
        for &id in &nodes {
            edit.clone_node(base.graph, id, &mut values, None)?;
            for (_, value) in base.graph.node(id).results() {
                let is_read_outside = base.uses.readers(value).iter().any(|reader| !inside.contains(reader));
                if is_read_outside || base.graph.is_output(value) {
                    edit.add_output(values[value]);
                }
            }
        }
        Ok(Self { graph, values })
    }
}

/// The nodes that a patch removes, those that feed them or the patch, and some that read what it replaces.
fn neighbourhood(patch: &Patch, base: BaseGraph) -> BTreeSet<NodeId> {
    let mut nodes = BTreeSet::new();
    for replacement in &patch.replacements {
        nodes.extend(base.uses.readers(replacement.old).iter().take(MAX_READERS));
    }
    for &id in &patch.removed {
        nodes.extend(base.producers(id));
    }
    nodes.extend(patch.inputs().filter_map(|value| base.graph.producer(value)));
    nodes.retain(|&id| base.graph.node(id).bodies.is_empty() && !base.graph.site(id).is_constant());
    nodes.extend(&patch.removed);
    nodes
}

/// The values that the nodes `inside` or the patch read, and that none of those nodes computes.
fn values_from_outside(patch: &Patch, graph: &Graph, inside: &BTreeSet<NodeId>) -> BTreeSet<ValueId> {
    let mut values: BTreeSet<_> = patch.inputs().collect();
    for &id in inside {
        values.extend(graph.node(id).reads().map(|(_, value)| value));
    }
    values.retain(|&value| graph.producer(value).is_none_or(|id| !inside.contains(&id)));
    values
}

/// Whether a value is a weight, a capture, a constant or otherwise known before the graph runs.
fn is_fixed(graph: &Graph, value: ValueId) -> bool {
    match graph.origin(value) {
        Origin::Input => false,
        Origin::Result(id, _) => graph.site(*id).is_constant() || graph.fact(value).known.is_some(),
        _ => true,
    }
}
