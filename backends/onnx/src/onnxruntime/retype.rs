//! Copies the nodes of a region's body for windows of another length.

use lowtide_core::Result;
use lowtide_core::ir::{Dim, Editor, Graph, Node, NodeId, Origin, Type, ValueMap, Weight};

/// Adds `copy`, which is made of a node of `from`, with every dimension changed, in its subgraphs too.
pub(super) fn add_retyped(
    mut copy: Node,
    from: &Graph,
    id: NodeId,
    edit: &mut Editor,
    before: Option<NodeId>,
    resize: &dyn Fn(&Dim) -> Dim,
    values: &mut ValueMap,
) -> Result<()> {
    let retype = |ty: &Type| Type::new(ty.dtype, ty.shape.iter().map(resize));
    let original = from.node(id);
    if let Some(size) = from.site(id).tiling().and_then(|(tiling, _)| tiling.run_time_size) {
        copy = copy.with_attr("size", resize(&size).to_string().as_str());
    }
    for (name, old) in &original.bodies {
        let mut body = old.empty_like(old.name());
        let mut body_edit = body.edit();
        let mut inner = ValueMap::default();
        for &input in old.inputs() {
            inner.insert(
                input,
                body_edit.add_input(old.name_of(input), retype(old.type_of(input))),
            );
        }
        for (&capture, &source) in old.captures().iter().zip(&copy.captures) {
            inner.insert(
                capture,
                body_edit.add_capture(old.name_of(capture), edit.graph().fact(source).clone()),
            );
        }
        copy_weights(&mut body_edit, old, &mut inner);
        for (member, _) in old.nodes() {
            add_retyped(
                old.mapped_node(member, &inner)?,
                old,
                member,
                &mut body_edit,
                None,
                resize,
                &mut inner,
            )?;
        }
        for &output in old.outputs() {
            body_edit.add_output(inner[output]);
        }
        for (&update, &state) in old.updates() {
            body_edit.add_update(inner[update], inner[state]);
        }
        copy.bodies.insert(name.clone(), body.into());
    }
    let types = original
        .outputs()
        .iter()
        .map(|output| output.map(|value| retype(from.type_of(value))));
    let outputs = from
        .outputs_like(id)
        .into_iter()
        .zip(types)
        .map(|(output, ty)| output.retyped(ty));
    let added = edit.add(before, copy, outputs)?;
    values.insert_results(original, edit.graph().node(added));
    Ok(())
}

pub(super) fn copy_weights(edit: &mut Editor, from: &Graph, values: &mut ValueMap) {
    for &value in from.weights() {
        if let Origin::Weight(weight) = from.origin(value) {
            let copy = edit.add_weight(from.name_of(value), from.type_of(value).clone(), Weight::clone(weight));
            values.insert(value, copy);
        }
    }
}
