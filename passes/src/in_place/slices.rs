//! Has the body of a tiled node write each chunk straight into its slice of the result.

use std::collections::BTreeSet;

use lowtide_core::Settings;
use lowtide_core::analysis::{Aliasing, Analyses};
use lowtide_core::ir::{Dim, Graph, Layout, NodeId, Origin, Type, ValueId};
use lowtide_core::pass::Decision;

/// A node's bodies by name, with the outputs that can lie in their slices, where the body does not say so yet.
pub(super) fn bodies_with_slices(graph: &Graph, id: NodeId, settings: &Settings) -> Vec<(String, Graph)> {
    // A runtime that places values itself, or gets a loop in the region's place, has no slices to lend.
    let target = settings.target;
    let has_arena = target.honours(Decision::Offsets) && !target.joins_chunks() && target.lowering().is_empty();
    let mut bodies = Vec::new();
    for (name, body) in graph.node(id).bodies.iter().filter(|_| has_arena) {
        let slices = slices(graph, id, body, settings);
        if slices != *body.slices() {
            let mut body = Graph::clone(body);
            body.edit().set_slices(slices);
            bodies.push((name.clone(), body));
        }
    }
    bodies
}

fn slices(graph: &Graph, id: NodeId, body: &Graph, settings: &Settings) -> BTreeSet<ValueId> {
    let site = graph.site(id);
    let mut slices = BTreeSet::new();
    if site.tiling().is_none() {
        return slices;
    }
    let aliasing = Analyses::new(body, &settings.for_body()).get::<Aliasing>();
    let buffer_id = |value| aliasing.storage(value).buffer;
    let bits = |ty: &Type| ty.elements() * Dim::from(i64::from(ty.dtype.bits()));
    for (index, result) in site.node().results() {
        let Some(&output) = body.outputs().get(index) else {
            continue;
        };
        let buffer = aliasing.buffer_of(output);
        let storage = aliasing.storage(output);
        let is_own = match body.origin(buffer.opener) {
            Origin::Result(..) => true,
            Origin::Input => !body.is_window_on_operand(buffer.opener) && !body.is_state(buffer.opener),
            _ => false,
        };
        let [first, last] = [buffer.opener, output].map(|value| body.type_of(value));
        let fills_buffer = storage.layout == Layout::Dense
            && storage.offset == Some(0)
            && buffer.bytes == body.bytes(output)
            && bits(first) == bits(last)
            && first.dtype.bits() <= last.dtype.bits();
        let is_assembled = body.nodes().any(|(_, node)| {
            !node.assembled().is_empty() && node.output(0).is_some_and(|whole| buffer_id(whole) == storage.buffer)
        });
        let is_pinned = body.pins().any(|(value, _)| buffer_id(value) == storage.buffer);
        let is_alone = body
            .outputs()
            .iter()
            .filter(|&&other| buffer_id(other) == storage.buffer)
            .count()
            == 1;
        let has_slice = site.has_plain_slices(index) && *buffer.space == *graph.space_of(result);
        if has_slice && is_own && fills_buffer && is_alone && !is_assembled && !is_pinned {
            slices.insert(output);
        }
    }
    slices
}
