//! When each move must be complete. Until then it may run beside the steps that follow it.

use super::{Analyses, Analysis, Uses};
use crate::ir::{Graph, Layer, NodeId, Space, ValueId};

/// The moves of a graph, in order.
///
/// A move starts at its step, and is due before the first step that reads its result. The source of a load stays
/// reserved until then. A store reserves nothing: it is also due before the last step that reads its source.
pub struct Flights(Vec<Flight>);

/// One move.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Flight {
    /// Its node.
    pub id: NodeId,
    /// What it copies.
    pub source: ValueId,
    /// The step that starts it.
    pub start: usize,
    /// The step that must wait for it, which may be the one past the last.
    pub due: usize,
    /// Whether it goes from another space into the main one.
    pub is_load: bool,
}

impl Flights {
    /// The moves, by their starts.
    pub fn all(&self) -> &[Flight] {
        &self.0
    }
}

impl Analysis for Flights {
    const READS: Layer = Layer::Order;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let mut flights = Vec::new();
        if !graph.nodes().any(|(id, _)| graph.site(id).is_move()) {
            return Self(flights);
        }
        let uses = analyses.get::<Uses>();
        let order = graph.order();
        let mut steps = graph.node_map(0);
        for (step, &id) in order.iter().enumerate() {
            steps[id] = step;
        }
        for (start, &id) in order.iter().enumerate().filter(|&(_, &id)| graph.site(id).is_move()) {
            let node = graph.node(id);
            let (Some(source), Some(result)) = (node.operand(0), node.output(0)) else {
                continue;
            };
            let unread = if graph.is_output(result) { order.len() } else { 0 };
            let mut due = uses.readers(result).first().map_or(unread, |&reader| steps[reader]);
            let is_load = node.space.is_none() && graph.space_of(source) != Space::MAIN;
            // State may be written over as soon as its last reader has run.
            if !is_load || graph.is_state(source) {
                due = due.min(uses.readers(source).last().map_or(0, |&reader| steps[reader]));
            }
            flights.push(Flight {
                id,
                source,
                start,
                due: due.max(start + 1),
                is_load,
            });
        }
        Self(flights)
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |flight: &Flight| {
            let Flight { id, start, due, .. } = *flight;
            format!("{}: starts at step {start}, due before step {due}\n", graph.label(id))
        };
        self.0.iter().map(line).collect()
    }
}
