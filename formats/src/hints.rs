//! Builds from a document whose types are only hints, as those of an ONNX model are: partial, and often stale.
//!
//! Inference goes first, and the hints fill in what it leaves open. A value that neither gives a type is [`untyped`].
//! Metadata for a value that the graph does not have is dropped.

use lowtide_core::ir::{DType, Dim, Fact, Graph, Node, NodeId, Output, Type};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result};

pub use super::carried::{CARRIED, is_carried};
use super::document::{Document, Fault, InputEntry, NodeEntry};

/// Put before the name of an op whose definition cannot read the node, so that it passes through as an unknown one.
pub const UNREAD: &str = "onnx:";
/// The opsets in which the standard ops are known in every form, so that a node which fits none is at fault.
const KNOWN_OPSETS: std::ops::RangeInclusive<u32> = 7..=29;

/// Some number of bytes, which the user must give.
pub fn untyped() -> Type {
    Type::new(DType::Opaque, [Dim::UNKNOWN])
}

/// How far the reading of a graph has got.
#[derive(Default)]
pub(crate) struct Progress {
    /// Whether the graph is a subgraph, which may never run.
    pub is_nested: bool,
    /// Why it cannot run at the sizes to plan for, once a node has shown that.
    pub fault: Option<Error>,
}

/// Adds a node. Within a subgraph no fault of shape is fatal: from there on, what cannot be inferred takes no memory.
pub(crate) fn push(graph: &mut Graph, mut node: Node, entry: &NodeEntry, progress: &mut Progress) -> Result<NodeId> {
    let hint = |index: usize| entry.types.as_ref().and_then(|types| types.get(index)?.0.clone());
    let outputs = |ty: &dyn Fn(usize) -> Option<Type>| -> Vec<Output> {
        entry
            .outputs
            .iter()
            .enumerate()
            .map(|(index, name)| (name, ty(index)).into())
            .collect()
    };
    let complete = |index| Some(hint(index).unwrap_or_else(untyped));
    if let Some(def) = OpDef::named(&node.op)? {
        if is_readable(graph, &node, def) {
            let mut attempt = |ty: &dyn Fn(usize) -> Option<Type>| graph.edit().push(node.clone(), outputs(ty));
            let pushed = attempt(&hint).or_else(|_| attempt(&|_| None));
            let error = match pushed.or_else(|error| attempt(&complete).or(Err(error))) {
                Ok(id) => return Ok(id),
                Err(error) => error,
            };
            let is_at_fault = node.bodies.is_empty() && KNOWN_OPSETS.contains(&graph.opset());
            if is_at_fault && !progress.is_nested {
                return Err(error);
            } else if is_at_fault {
                progress
                    .fault
                    .get_or_insert(error.within(format!("{} `{}`", node.op, entry.outputs.concat())));
            }
        }
        node.op.insert_str(0, UNREAD);
    }
    let is_unreachable = progress.fault.is_some() || node.reads().any(|(_, value)| is_never(graph.fact(value)));
    let types = if is_unreachable {
        outputs(&|_| Some(Type::never()))
    } else {
        outputs(&complete)
    };
    graph.edit().push(node, types)
}

pub(crate) fn is_never(fact: &Fact) -> bool {
    fact.ty == Type::never() && fact.known.is_none()
}

/// Whether a definition understands the node. Of an opaque value, it can only make a copy.
fn is_readable(graph: &Graph, node: &Node, def: &OpDef) -> bool {
    let mut operands = node.inputs.iter().flatten().map(|&value| graph.fact(value));
    let has_opaque = operands.any(|fact| fact.ty.dtype == DType::Opaque && fact.known.is_none());
    (!has_opaque || node.op == "Identity")
        && node
            .attrs
            .iter()
            .all(|(name, attr)| def.attr_kind(name).is_some() && !is_carried(attr))
}

/// Builds a subgraph, whose inputs get their types from the node's op if it has them.
///
/// A loop's state starts out with its operand's type, and loses each dimension that an iteration changes.
pub(crate) fn build_body(
    graph: &Graph,
    node: &Node,
    (name, body): (&str, &Document),
    mut build: impl FnMut(&[Option<Type>]) -> Result<Graph, Fault>,
) -> Result<Graph, Fault> {
    let mut node = node.clone();
    let given = |node: &Node| {
        graph
            .body_inputs(node, name)
            .ok()
            .flatten()
            .unwrap_or_default()
            .into_iter()
    };
    // A counter or a condition may be declared with an axis, and runtimes then give it one.
    let fits = |(ty, input): (Type, &InputEntry)| {
        let declared = input.ty.0.as_ref().filter(|declared| declared.dtype != DType::Opaque);
        declared
            .is_none_or(|declared| (declared.dtype, declared.rank()) == (ty.dtype, ty.rank()))
            .then_some(ty)
    };
    let mut types: Vec<_> = given(&node).zip(&body.inputs).map(fits).collect();
    // Widening anew for each round of each loop around this one would take time exponential in the nesting.
    for (ty, settled) in types.iter_mut().zip(body.settled_inputs.take()) {
        if let (Some(ty), Some(settled)) = (ty, settled) {
            let lost = |axis: usize| settled.shape.get(axis).filter(|dim| **dim == Dim::UNKNOWN);
            ty.shape = ty
                .shape
                .iter()
                .enumerate()
                .map(|(axis, dim)| lost(axis).unwrap_or(dim).clone())
                .collect();
        }
    }
    loop {
        let built = build(&types)?;
        node.bodies.insert(name.into(), built.clone().into());
        let next = given(&node).map(Some).chain(std::iter::repeat(None));
        let wider: Vec<_> = types
            .iter()
            .zip(next)
            .map(|(ty, next)| widened(ty.as_ref()?, &next?))
            .collect();
        if wider == types {
            body.settled_inputs.replace(types);
            return Ok(built);
        }
        types = wider;
    }
}

/// The type that covers both, if there is one.
fn widened(ty: &Type, next: &Type) -> Option<Type> {
    let dims = ty
        .shape
        .iter()
        .zip(next.shape.iter())
        .map(|(a, b)| if a == b { a.clone() } else { Dim::UNKNOWN });
    (ty.dtype == next.dtype && ty.rank() == next.rank()).then(|| Type::new(ty.dtype, dims))
}
