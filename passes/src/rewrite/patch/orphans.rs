//! Removes the code that patches have made dead, and no other.
//!
//! [`Editor::remove_dead_code`] would also remove what was dead before. The simulation would then credit a patch with
//! memory that it did not save.

use lowtide_core::ir::{Editor, Graph, Origin, ValueId};
use rustc_hash::FxHashSet;

/// The values of a graph that no node read before it was patched.
pub struct UnreadValues(FxHashSet<ValueId>);

impl UnreadValues {
    pub fn of(graph: &Graph) -> Self {
        let mut is_read = graph.value_map(false);
        for (_, node) in graph.nodes() {
            for (_, value) in node.reads() {
                is_read[value] = true;
            }
        }
        Self(graph.values().filter(|&value| !is_read[value]).collect())
    }

    /// Removes the nodes and weights that have lost their last reader since.
    pub fn remove_orphans(&self, edit: &mut Editor) {
        let graph = edit.graph();
        let mut is_needed = graph.value_map(false);
        for value in graph.values() {
            let is_overridable = matches!(graph.origin(value), Origin::Weight(weight) if weight.overridable);
            is_needed[value] = graph.is_output(value) || graph.is_state(value) || is_overridable;
        }
        for id in graph.order().into_iter().rev() {
            let node = edit.graph().node(id);
            let was_unread = node.results().all(|(_, value)| self.0.contains(&value));
            let is_orphan = !was_unread && !node.results().any(|(_, value)| is_needed[value]);
            if is_orphan && edit.graph().site(id).is_pure() {
                edit.remove(id);
                continue;
            }
            for (_, value) in node.reads() {
                is_needed[value] = true;
            }
        }
        edit.retain_weights(|weight| is_needed[weight] || self.0.contains(&weight));
    }
}
