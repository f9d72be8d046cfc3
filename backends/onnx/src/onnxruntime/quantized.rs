//! What ONNX Runtime's optimizer does with quantized values, and what keeps it from breaking a graph that has them.
//!
//! It carries a quantization through the ops that move elements, by a new quantizer and dequantizer after each. That can
//! go wrong in two ways:
//!
//! - **It aborts if a subgraph captures the moved value.** [`is_moved_dequantized`] finds those.
//! - **From opset 21 on its new quantizer says `int8`,** and still does after the runtime has made the levels unsigned.
//!   A plan must not give it a chance that the model did not: a move, as [`shield_products`] prevents, or a zero point
//!   that it can read, as [`is_hidden_zero_point`] does.

use lowtide_core::ir::{DType, Editor, Graph, Node, NodeId, Tensor, ValueId};
use lowtide_core::{Result, ensure};

use super::fusion::{has_settled_branch, is_among};

const OPSET_OF_OUTPUT_DTYPE: u32 = 21;

/// The ops that it carries a quantization through.
const MOVES: &str = "MaxPool Reshape Slice Squeeze Transpose Unsqueeze";

/// The runtime treats its own op as it does the standard one.
pub(super) fn is_quantizer(node: &Node) -> bool {
    is_among(&node.op, "QuantizeLinear com.microsoft.QuantizeLinear")
}

pub(super) fn is_dequantizer(node: &Node) -> bool {
    is_among(&node.op, "DequantizeLinear com.microsoft.DequantizeLinear")
}

pub(super) fn is_dequantized(graph: &Graph, value: ValueId) -> bool {
    graph.producer(value).is_some_and(|id| is_dequantizer(graph.node(id)))
}

pub(super) fn reads_dequantized(graph: &Graph, node: &Node) -> bool {
    node.operand(0).is_some_and(|value| is_dequantized(graph, value))
}

pub(super) fn is_dequantized_weight(graph: &Graph, id: NodeId) -> bool {
    let node = graph.node(id);
    let is_stored = |value| match graph.producer(value) {
        Some(id) => graph.site(id).is_constant(),
        None => !graph.inputs().contains(&value),
    };
    is_dequantizer(node) && node.reads().all(|(_, value)| is_stored(value))
}

/// Whether a product of floats reads a value. The runtime packs such a weight anew, and aborts unless its own graph holds it.
pub(super) fn meets_floats(graph: &Graph, value: ValueId) -> bool {
    graph.nodes().any(|(_, node)| {
        let is_product = matches!(node.op.as_str(), "MatMul" | "Gemm") && node.operand(1) == Some(value);
        let mut captures = node.captures.iter().enumerate().filter(|&(_, &outer)| outer == value);
        (is_product && !reads_dequantized(graph, node))
            || captures.any(|(slot, _)| {
                node.bodies
                    .values()
                    .any(|body| meets_floats(body, body.captures()[slot]))
            })
    })
}

/// The values of a quantized convolution come in two widths, which split the arena's chunks in ways that the prediction misses.
pub(super) fn has_convolution(graph: &Graph) -> bool {
    graph
        .nodes()
        .any(|(_, node)| node.op == "Conv" && reads_dequantized(graph, node))
}

/// Whether a value comes from a dequantizer by way of moves, once the runtime has dropped the nodes that change nothing.
pub(super) fn is_moved_dequantized(graph: &Graph, mut value: ValueId) -> bool {
    let mut is_moved = false;
    while let Some(id) = graph.producer(value) {
        let node = graph.node(id);
        let is_move = is_among(&node.op, MOVES);
        let source = if is_move || graph.site(id).is_copy() {
            node.operand(0)
        } else {
            unchanged_operand(graph, node)
        };
        let Some(source) = source else {
            return is_moved && is_dequantizer(node);
        };
        is_moved |= is_move;
        value = source;
    }
    false
}

/// The other operand of a sum with 0, or of a product with 1.
fn unchanged_operand(graph: &Graph, node: &Node) -> Option<ValueId> {
    let neutral = match node.op.as_str() {
        "Add" | "Sub" => 0.0,
        "Mul" | "Div" => 1.0,
        _ => return None,
    };
    let is_neutral = |value| {
        let fact = graph.fact(value);
        fact.is_small() && fact.data().and_then(Tensor::floats) == Some(vec![neutral])
    };
    let (slot, _) = node.reads().find(|&(_, value)| is_neutral(value))?;
    node.operand(1 - slot)
}

/// Checks that a graph can bear loops. The runtime inlines an `If` whose condition it knows, and what a loop then
/// captures cannot be told from one graph.
pub(super) fn require_plain_sources(graph: &Graph) -> Result<()> {
    let graphs = graph.with_bodies();
    let has_dequantizer = graphs
        .iter()
        .flat_map(|graph| graph.nodes())
        .any(|(_, node)| is_dequantizer(node));
    ensure!(
        !has_dequantizer || !graphs.into_iter().any(has_settled_branch),
        "ONNX Runtime may fail to load a loop in a quantized model that has an `If` on a constant"
    );
    Ok(())
}

/// Whether a value may be a signed zero point that the runtime cannot read, as it could a copy.
pub(super) fn is_hidden_zero_point(graph: &Graph, value: ValueId) -> bool {
    graph.type_of(value).dtype == DType::I8 && graph.captures().contains(&value)
}

/// Once a plan has fixed its shapes, the runtime turns a `MatMul` and an `Add` into a `Gemm` behind a `Reshape`. This puts
/// a copy before each such product of signed levels, and counts them.
pub(super) fn shield_products(edit: &mut Editor) -> Result<usize> {
    let graph = edit.graph();
    if graph.opset() < OPSET_OF_OUTPUT_DTYPE {
        return Ok(0);
    }
    let mut exposed = Vec::new();
    for (_, sum) in graph.nodes().filter(|(_, node)| node.op == "Add") {
        for product in sum.reads().filter_map(|(_, term)| graph.producer(term)) {
            exposed.extend(signed_operand(graph, product).map(|operand| (product, operand)));
        }
    }
    exposed.sort_unstable();
    exposed.dedup();
    for &(product, operand) in &exposed {
        let name = format!("{}/copy", edit.graph().name_of(operand));
        let copy = edit.insert_value(product, Node::new("Sum", [operand]), name.as_str())?;
        edit.set_operand(product, 0, copy);
    }
    Ok(exposed.len())
}

/// The first operand of a `MatMul`, if that is a fixed stack of matrices that was dequantized from signed levels.
fn signed_operand(graph: &Graph, id: NodeId) -> Option<ValueId> {
    let node = graph.node(id);
    let operand = node.operand(0).filter(|_| node.op == "MatMul")?;
    let source = graph.node(graph.producer(operand)?);
    // The runtime's own quantizer names no type.
    let is_signed = source.op == "DequantizeLinear" && graph.type_of(source.operand(0)?).dtype == DType::I8;
    let shape = graph.type_of(operand).fixed_shape()?;
    (is_signed && shape.len() > 2).then_some(operand)
}
