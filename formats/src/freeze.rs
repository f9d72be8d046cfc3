//! Pins a dynamic graph to the sizes that it is planned for.

use lowtide_core::ir::{Attr, Dim, Graph, Sizes};

use super::build::build;
use super::document::{AttrValue, Document};
use super::hints::UNREAD;
use super::{carried, cuts, dump};

/// The graph with numbers for the dimensions that its caller chooses. Those that depend on data stay as they are.
pub fn frozen(graph: &Graph) -> Document {
    let free = graph.free_dimensions();
    let mut pinned = graph.sizes().clone();
    pinned.retain(|name, _| free.contains(name));

    let mut document = dump(graph);
    carried::forget_declared_types(&mut document.metadata);
    pin(&mut document, &pinned);
    document
}

/// Whether the frozen graph has a size for every value.
pub fn would_settle_sizes(graph: &Graph) -> bool {
    let free = graph.free_dimensions();
    let can_freeze = !free.is_empty() && free.iter().all(|name| graph.sizes().contains_key(name));
    can_freeze && build(&frozen(graph), &Sizes::new(), &mut Vec::new()).is_ok_and(|graph| graph.require_sizes().is_ok())
}

fn pin(document: &mut Document, pinned: &Sizes) {
    // More can be inferred now, and goes before the old types.
    document.types_are_hints = true;
    let planned_at = document
        .arena
        .iter_mut()
        .chain(document.arenas.0.values_mut())
        .flat_map(|arena| &mut arena.dims);
    for dims in planned_at.chain([&mut document.dims]) {
        dims.0.retain(|name, _| !pinned.contains_key(name));
    }
    let sources = document.inputs.iter_mut().map(|input| &mut input.ty);
    let sources = sources.chain(document.weights.iter_mut().map(|weight| &mut weight.ty));
    let results = document
        .nodes
        .iter_mut()
        .flat_map(|node| node.types.iter_mut().flatten());
    let size = |name: &str| Some(i64::try_from(*pinned.get(name)?).ok()?.into());
    for ty in sources.chain(results).flat_map(|ty| &mut ty.0) {
        ty.shape = ty.shape.iter().map(|dim| dim.substitute(&size)).collect();
    }
    for node in &mut document.nodes {
        // Its definition may understand it now.
        if let Some(op) = node.op.strip_prefix(UNREAD) {
            node.op = op.into();
        }
        if node.op == lowtide_ops::CHUNKED {
            // A pace may name a dimension that is gone now.
            node.attrs.0.retain(|name, _| !cuts::ATTRS.contains(&name.as_str()));
            if let Some(AttrValue(Attr::Text(text))) = node.attrs.0.get_mut("size")
                && let Ok(expression) = text.parse::<Dim>()
            {
                *text = expression.substitute(&size).to_string();
            }
        }
        for body in node.bodies.0.values_mut() {
            pin(body, pinned);
        }
    }
}
