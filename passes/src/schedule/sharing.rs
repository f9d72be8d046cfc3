//! What the translation foresees of the sharing that a later pass will decide.
//!
//! Such a pass makes safe views whatever the order, and lets a result overwrite an operand of its size wherever the
//! operand dies. A problem can express both. It cannot express a value that goes into part of a larger buffer.

use lowtide_core::Settings;
use lowtide_core::analysis::Aliasing;
use lowtide_core::ir::{Graph, Layout, NodeId, ValueId};
use lowtide_core::pass::{Change, SharingToCome};

/// The graph with only the sharing that it will have in every order.
pub fn with_certain_sharing(graph: &Graph, settings: &Settings, sharing: Option<&SharingToCome>) -> Graph {
    if let Some(sharing) = sharing {
        return sharing.applied_to(graph, settings, Change::Order);
    }
    // A new order drops the decisions made for the old one.
    let mut unshared = graph.clone();
    unshared.edit().clear_sharing();
    unshared
}

/// The operands whose whole buffer a result will take if its node is the last to read them, the preferred one first.
pub fn overwritable_operands(graph: &Graph, aliasing: &Aliasing, id: NodeId, output: usize) -> Vec<ValueId> {
    let bytes = graph.node(id).output(output).map(|result| graph.bytes(result));
    let storage = |operand| (aliasing.storage(operand).buffer, &aliasing.storage(operand).layout);
    let operands = graph
        .site(id)
        .takeable_operands(output, storage)
        .into_iter()
        .map(|(_, operand)| operand);
    operands
        .filter(|&operand| Some(aliasing.buffer_of(operand).bytes) == bytes)
        .collect()
}

/// Whether an operand or a result of this node might go into part of a larger buffer.
pub fn may_share_in_part(graph: &Graph, aliasing: &Aliasing, id: NodeId) -> bool {
    let site = graph.site(id);
    let node = graph.node(id);
    for (output, result) in node.results() {
        if node.share(output).is_some() || aliasing.buffer_of(result).is_apart {
            continue;
        }
        // The operands of a concatenation may be written straight into its result.
        if site.parts().is_some() {
            return true;
        }
        for (slot, operand) in node.reads() {
            let buffer = aliasing.buffer_of(operand);
            let is_larger = !buffer.is_apart && buffer.bytes > graph.bytes(result);
            if is_larger && (site.may_overwrite(output, slot, &Layout::Dense) || (slot == 0 && site.may_view())) {
                return true;
            }
        }
    }
    false
}
