//! Frees large values from being needed for their shapes.

use lowtide_core::ir::{DType, Fact, Graph, NodeId};
use lowtide_ops::Builder;

/// The graph with shapes read off its inputs, at the start, so that no value has to exist whole for its shape's sake.
pub(super) fn with_shapes_from_inputs(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    let order = graph.order();
    let mut edit = graph.edit();
    let mut builder = Builder::new(&mut edit, order.first().copied(), "shape", Vec::new());
    for id in order {
        let graph = builder.graph();
        let node = graph.node(id);
        let Some(shape) = node.output(0).filter(|_| asks_for_shape(graph, id)) else {
            continue;
        };
        // A size that depends on data stays where it is asked for.
        if let Some(Ok(list)) = graph.fact(shape).dims().map(|dims| builder.list(&dims))
            && builder.graph().fact(list) == builder.graph().fact(shape)
        {
            builder.edit.replace_uses(shape, list);
        }
    }
    edit.remove_dead_nodes();
    graph
}

/// Whether a node gives a vector that is known beforehand, from a result that is not.
fn asks_for_shape(graph: &Graph, id: NodeId) -> bool {
    let node = graph.node(id);
    let is_vector = |fact: &Fact| fact.settled().is_some() && (fact.ty.dtype, fact.ty.rank()) == (DType::I64, 1);
    matches!(node.outputs(), &[Some(value)] if is_vector(graph.fact(value)))
        && node
            .reads()
            .any(|(_, value)| graph.fact(value).known.is_none() && graph.producer(value).is_some())
}
