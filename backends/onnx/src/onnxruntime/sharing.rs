//! The buffers that ONNX Runtime shares by itself, as `FindReusableInput` in its allocation planner decides.
//!
//! An output of the graph always gets a buffer of its own, and the caller's inputs are never overwritten.

use lowtide_core::ir::{Editor, Graph, Layout, Origin, Share, ValueId};
use rustc_hash::FxHashSet;

use super::fusion::is_among;
use super::trip::BODY_NAME;

/// The ops whose CPU kernels are registered with `Alias(0, 0)`.
const VIEWS: &str = "Flatten Identity Reshape Squeeze Unsqueeze";

/// Those registered with `MayInplace(0, 0)`. No arithmetic on two operands is among them.
const IN_PLACE: &str = "Cast Celu Clip Elu HardSigmoid LeakyRelu LogSoftmax Relu Scatter ScatterElements Selu Shrink \
    Sigmoid Softmax Softplus Softsign Tanh ThresholdedRelu Trilu";

/// The values that a chunk's kernels may overwrite. The runtime does so only where it knows their shapes ahead.
pub(crate) fn overwritten_in_chunks(graph: &Graph) -> FxHashSet<ValueId> {
    let nodes = graph.nodes().filter(|_| graph.name() == BODY_NAME);
    let overwriting = nodes.filter(|(_, node)| is_among(&node.op, IN_PLACE));
    overwriting.filter_map(|(_, node)| node.operand(0)).collect()
}

/// Replaces every decision on storage with the runtime's own, here and in every subgraph.
pub(super) fn decide(edit: &mut Editor) {
    let graph = edit.graph().clone();
    // The value whose buffer each view is in, and the reads of each such buffer that are still to come.
    let mut roots = graph.value_map(None::<ValueId>);
    let mut reads = graph.value_map(0_usize);
    let shareable = |id| {
        let node = graph.node(id);
        let source = node.operand(0)?;
        let result = node.output(0)?;
        (!graph.is_output(result)).then_some((source, result))
    };
    // The transpose of a weight is folded when the model is loaded, and is a weight from then on.
    let mut needs_dense = graph.value_map(false);
    let is_transposed = |value| graph.producer(value).is_some_and(|id| graph.node(id).op == "Transpose");
    for (id, node) in graph.nodes() {
        let site = graph.site(id);
        for (slot, value) in node.reads().filter(|&(_, value)| is_transposed(value)) {
            needs_dense[value] |= !site.reads_strided_at(slot) || site.may_view();
        }
    }
    let is_folded = |source, view| matches!(graph.origin(source), Origin::Weight(_)) && !needs_dense[view];
    for (id, node) in graph.nodes() {
        for (_, value) in node.reads() {
            reads[roots[value].unwrap_or(value)] += 1;
        }
        let is_view =
            |&(source, view): &_| is_among(&node.op, VIEWS) || (node.op == "Transpose" && is_folded(source, view));
        if let Some((source, view)) = shareable(id).filter(is_view) {
            roots[view] = Some(roots[source].unwrap_or(source)).filter(|&root| !graph.is_state(root));
        }
    }
    let is_temporary = |root| {
        let is_result = matches!(*graph.origin(root), Origin::Result(id, _) if graph.node(id).claims.views.is_empty() && !graph.site(id).is_constant());
        is_result && !graph.is_output(root)
    };
    for (id, node) in graph.nodes() {
        for (_, value) in node.reads() {
            reads[roots[value].unwrap_or(value)] -= 1;
        }
        let share = shareable(id).and_then(|(source, result)| {
            let root = roots[source].unwrap_or(source);
            let is_last_read = || {
                reads[root] == 0
                    && node
                        .reads()
                        .skip(1)
                        .all(|(_, other)| roots[other].unwrap_or(other) != root)
            };
            let fits =
                || graph.bytes(source) == graph.bytes(result) && graph.site(id).may_overwrite(0, 0, &Layout::Dense);
            let overwrites = is_among(&node.op, IN_PLACE) && is_last_read() && is_temporary(root) && fits();
            roots[result]
                .map(|_| Share::View(0))
                .or(overwrites.then_some(Share::Overwrite(0)))
        });
        if graph.site(id).group().is_none() {
            edit.edit_bodies(id, decide);
        }
        edit.set_sharing(id, share.map(|share| (0, share)).into_iter().collect(), []);
    }
    edit.set_arena(None);
}
