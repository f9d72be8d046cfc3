//! `unplan`: spells our own ops, which ONNX does not have, with standard ones.

use lowtide_core::check::same_interface;
use lowtide_core::ir::{Editor, Graph, Node, NodeId, Origin, ValueId};
use lowtide_core::op::Repertoire;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Unplan;

register_pass!("unplan", Unplan, about("takes fused nodes apart, and turns chunked regions into loops"));

impl Pass for Unplan {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let mut lowered = cx.graph().clone();
        let count @ 1.. = unplan(&mut lowered.edit())? else { return Ok(()) };
        // `chunk` tries this pass out on its plans, unchecked, and must learn of one whose sizes do not come out alike.
        lowered.edit().finish()?;
        lowered.edit().derive_sizes();
        lowered.require_sizes().map_err(|(_, error)| error)?;
        same_interface(cx.graph(), &lowered)?;
        Repertoire::of(cx.graph(), cx.settings().target).require_all(&lowered)?;
        cx.rewrite_many("nodes lowered", count, |edit| {
            edit.replace_graph(lowered);
            Ok(())
        })
        .map(drop)
    }
}

/// Puts each group's members in its place and a loop in that of each chunked region, in subgraphs too, and counts them.
pub fn unplan(edit: &mut Editor) -> Result<usize> {
    let mut count = 0;
    let mut pending = edit.graph().order();
    while let Some(id) = pending.pop() {
        if let Some(body) = edit.graph().site(id).group().cloned() {
            pending.extend(ungroup(edit, id, &body)?);
            count += 1;
            continue;
        }
        let is_chunked = edit.graph().node(id).op == lowtide_ops::CHUNKED;
        count += usize::from(is_chunked);
        let id = if is_chunked { super::loops::lower(edit, id)? } else { id };
        count += edit.edit_bodies(id, unplan).into_iter().sum::<Result<usize>>()?;
    }
    Ok(count)
}

/// Gives back the members.
fn ungroup(edit: &mut Editor, id: NodeId, body: &Graph) -> Result<Vec<NodeId>> {
    let group = edit.graph().node(id).clone();
    let mut outer = body.value_map(None::<ValueId>);
    body.inputs()
        .iter()
        .chain(body.captures())
        .zip(group.reads())
        .for_each(|(&inner, (_, read))| outer[inner] = Some(read));
    for &value in body.weights() {
        if let Origin::Weight(weight) = body.origin(value) {
            outer[value] = Some(edit.add_weight(body.name_of(value), body.type_of(value).clone(), (**weight).clone()));
        }
    }
    let mut members = Vec::new();
    for (member_id, member) in body.nodes() {
        let mut copy = member.clone();
        copy.recomputed |= group.recomputed;
        member.reads().for_each(|(slot, inner)| copy.set_operand(slot, outer[inner].unwrap_or(inner)));
        let added = edit.insert_before(id, copy, body.outputs_like(member_id))?;
        member.results().for_each(|(index, inner)| outer[inner] = edit.graph().node(added).output(index));
        members.push(added);
    }
    let mut names = Vec::new();
    for (old, new) in group.results().filter_map(|(index, old)| Some((old, outer[body.outputs()[index]]?))) {
        let name = edit.graph().name_of(old).to_owned();
        let is_own = edit.graph().producer(new).is_some_and(|node| members.contains(&node));
        let new = if is_own && edit.graph().can_replace(old, new) {
            new
        } else {
            edit.insert_value(id, Node::new("Identity", [new]), name.as_str())?
        };
        edit.replace_value(old, new)?;
        names.push((new, name));
    }
    edit.remove(id);
    names.into_iter().for_each(|(value, name)| edit.rename(value, &name));
    Ok(members)
}
