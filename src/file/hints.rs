//! Builds from a document whose types are only hints, as those of an ONNX model are: partial, and often stale.
//!
//! Inference goes first, and the hints fill in what it leaves open. A value that neither gives a type is [`untyped`].

use lowtide_core::Result;
use lowtide_core::ir::{DType, Dim, Graph, Node, NodeId, Output, Type};
use lowtide_core::op::OpDef;

use super::document::{Document, Fault, NodeEntry};
use super::onnx::is_carried;

/// Put before the name of an op whose definition cannot read the node, so that it passes through as an unknown one.
pub const UNREAD: &str = "onnx:";
/// The standard ops are defined from this opset on.
const FIRST_OPSET: u32 = 7;

/// Some number of bytes, which the user must give.
pub fn untyped() -> Type {
    Type::new(DType::Opaque, [Dim::UNKNOWN])
}

/// Adds a node. Within a subgraph, which may never run, no fault of shape is fatal.
pub fn push(graph: &mut Graph, mut node: Node, entry: &NodeEntry, is_nested: bool) -> Result<NodeId> {
    let hint = |index: usize| entry.types.as_ref().and_then(|types| types.get(index)?.0.clone());
    let outputs = |ty: &dyn Fn(usize) -> Option<Type>| -> Vec<Output> {
        entry.outputs.iter().enumerate().map(|(index, name)| (name, ty(index)).into()).collect()
    };
    let complete = |index| Some(hint(index).unwrap_or_else(untyped));
    let Some(def) = OpDef::named(&node.op)? else { return graph.edit().push(node, outputs(&complete)) };

    let mut operands = node.inputs.iter().flatten().map(|&value| graph.fact(value));
    let is_readable = !operands.any(|fact| fact.ty.dtype == DType::Opaque && fact.known.is_none())
        && node.attrs.iter().all(|(name, attr)| def.attr_kind(name).is_some() && !is_carried(attr));
    if is_readable {
        let mut attempt = |ty: &dyn Fn(usize) -> Option<Type>| graph.edit().push(node.clone(), outputs(ty));
        let pushed = attempt(&hint).or_else(|_| attempt(&|_| None)).or_else(|error| attempt(&complete).or(Err(error)));
        if pushed.is_ok() || !(is_nested || !node.bodies.is_empty() || graph.opset() < FIRST_OPSET) {
            return pushed;
        }
    }
    node.op.insert_str(0, UNREAD);
    graph.edit().push(node, outputs(&complete))
}

/// Builds a subgraph, whose inputs get their types from the node's operands where the op says how.
///
/// A loop's state starts out with its operand's type, and loses each dimension that an iteration changes.
pub fn build_body(
    graph: &Graph,
    node: &Node,
    body: &Document,
    mut build: impl FnMut(&[Option<Type>]) -> Result<Graph, Fault>,
) -> Result<Graph, Fault> {
    let operand = |slot: usize| Some(graph.type_of(node.inputs.get(slot).copied()??).clone());
    let mut types: Vec<_> = (0..body.inputs.len()).map(|slot| operand(slot).filter(is_typed)).collect();
    // The inputs that are state, and the output that is the first one's next value.
    let (states, first_output) = match (node.op.strip_prefix(UNREAD).unwrap_or(&node.op), types.len()) {
        ("Loop", count @ 2..) => {
            for (slot, dtype) in [DType::I64, DType::Bool].into_iter().enumerate() {
                types[slot] = body.inputs[slot].ty.0.clone().filter(is_typed).or(Some(Type::new(dtype, [0; 0])));
            }
            (2..count, 1)
        }
        ("Scan", count) if graph.opset() > 8 => {
            let scanned = node.attrs.get("num_scan_inputs").and_then(|attr| attr.as_int()?.try_into().ok());
            let states = count.saturating_sub(scanned.unwrap_or(0));
            let axes = node.attrs.get("scan_input_axes").and_then(|attr| attr.as_ints()).unwrap_or_default();
            for (index, ty) in types[states..].iter_mut().enumerate() {
                *ty = ty.as_ref().and_then(|ty| slice_of(ty, axes.get(index).copied().unwrap_or(0)));
            }
            (0..states, 0)
        }
        _ => return build(&[]),
    };
    loop {
        let (built, mut is_settled) = (build(&types)?, true);
        for (slot, &next) in states.clone().zip(built.outputs().iter().skip(first_output)) {
            let Some(ty) = types[slot].take() else { continue };
            types[slot] = widened(&ty, built.type_of(next));
            is_settled &= types[slot] == Some(ty);
        }
        if is_settled {
            return Ok(built);
        }
    }
}

fn is_typed(ty: &Type) -> bool {
    ty.dtype != DType::Opaque
}

/// The type without one axis, which may count from the back.
fn slice_of(ty: &Type, axis: i64) -> Option<Type> {
    let axis = axis.checked_rem_euclid(ty.rank() as i64)? as usize;
    Some(Type::new(ty.dtype, ty.shape[..axis].iter().chain(&ty.shape[axis + 1..])))
}

/// The type that covers both, if there is one.
fn widened(ty: &Type, next: &Type) -> Option<Type> {
    let dims = ty.shape.iter().zip(next.shape.iter()).map(|(a, b)| if a == b { a.clone() } else { Dim::UNKNOWN });
    (ty.dtype == next.dtype && ty.rank() == next.rank()).then(|| Type::new(ty.dtype, dims))
}
