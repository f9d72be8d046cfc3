//! Pins a dynamic graph to the sizes that it is planned for.

use lowtide_core::ir::{Dim, Graph, Sizes};

use super::document::Document;
use super::{dump, onnx};

/// The graph with numbers for the dimensions that its caller chooses. Those that depend on data stay as they are.
pub fn frozen(graph: &Graph) -> Document {
    let given = graph.inputs().iter().chain(graph.weights()).flat_map(|&value| graph.type_of(value).shape.iter());
    let given: Vec<_> = given.filter(|dim| dim.fixed().is_none()).collect();
    let is_given =
        |name: &str| given.iter().any(|dim| dim.substitute(&|n| (n == name).then_some(Dim::UNKNOWN)) != **dim);
    let mut pinned = graph.sizes().clone();
    pinned.retain(|name, _| is_given(name));
    let mut document = dump::dump(graph);
    onnx::forget_declared_types(&mut document.metadata);
    pin(&mut document, &pinned);
    document
}

fn pin(document: &mut Document, pinned: &Sizes) {
    // More can be inferred now, and goes before the old types.
    document.types_are_hints = true;
    let planned_at = document.arena.iter_mut().flat_map(|arena| &mut arena.dims);
    planned_at.chain([&mut document.dims]).for_each(|dims| dims.0.retain(|name, _| !pinned.contains_key(name)));
    let sources = document.inputs.iter_mut().map(|input| &mut input.ty);
    let sources = sources.chain(document.weights.iter_mut().map(|weight| &mut weight.ty));
    let results = document.nodes.iter_mut().flat_map(|node| node.types.iter_mut().flatten());
    let size = |name: &str| Some(i64::try_from(*pinned.get(name)?).ok()?.into());
    for ty in sources.chain(results).flat_map(|ty| &mut ty.0) {
        ty.shape = ty.shape.iter().map(|dim| dim.substitute(&size)).collect();
    }
    document.nodes.iter_mut().flat_map(|node| node.bodies.0.values_mut()).for_each(|body| pin(body, pinned));
}
