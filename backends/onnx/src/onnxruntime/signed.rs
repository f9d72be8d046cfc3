//! Keeps ONNX Runtime from breaking a graph with signed levels, once a plan has fixed its shapes.
//!
//! Given fixed shapes, it turns a `MatMul` and an `Add` into a `Gemm` behind a `Reshape`, and carries a quantization through
//! that. From opset 21 on its new quantizer says `int8`, and still does after the runtime has made the levels unsigned.

use lowtide_core::Result;
use lowtide_core::ir::{DType, Editor, Graph, Node, NodeId, ValueId};

const OPSET_OF_OUTPUT_DTYPE: u32 = 21;

/// Puts a copy before each such product, and counts them.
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
    let is_signed = source.op == "DequantizeLinear" && graph.type_of(source.operand(0)?).dtype == DType::I8;
    let shape = graph.type_of(operand).fixed_shape()?;
    (is_signed && shape.len() > 2).then_some(operand)
}
