//! Turns a chunked region of a fixed length into copies of its body, for consumers that have no loops.

use std::ops::Range;

use lowtide_core::ir::{Dim, Editor, Node, NodeId, ValueId, ValueMap};
use lowtide_core::op::Part;
use lowtide_core::{Result, bail, ensure};
use lowtide_ops::{Builder, Chunking};

use super::loops::scalar;
use super::retype::{add_retyped, copy_weights};

/// The most nodes that all regions may become.
const MAX_NODES: u64 = 100_000;

/// `added` counts the nodes that have come of unrolling.
pub(super) fn unroll(edit: &mut Editor, id: NodeId, added: &mut u64) -> Result<()> {
    let graph = edit.graph();
    let node = graph.node(id).clone();
    let (chunking, body) = Chunking::of(&graph.site(id)).map(|(chunking, body)| (chunking, body.clone()))?;
    let Some(length) = chunking.length.fixed().and_then(|length| usize::try_from(length).ok()) else {
        bail!("only a fixed length can be unrolled, as `--freeze` gives")
    };
    ensure!(
        chunking.kept.is_none(),
        "a region that keeps its halos cannot be unrolled"
    );
    let per_trip = body.nodes().count() + body.inputs().len() + body.outputs().len();
    *added = added.saturating_add(chunking.trips(length as u64).saturating_mul(per_trip as u64));
    ensure!(
        *added <= MAX_NODES,
        "its regions would be unrolled into more than {MAX_NODES} nodes"
    );
    let stem = graph.label(id).to_owned();
    let builder = &mut Builder::new(edit, Some(id), &stem, Vec::new());
    let cut = |value| {
        let (axis, pace) = chunking.cut(body.type_of(value))?;
        Some((axis, pace.fixed()?))
    };

    let mut values: ValueMap = body
        .captures()
        .iter()
        .copied()
        .zip(node.captures.iter().copied())
        .collect();
    copy_weights(&mut builder.edit, &body, &mut values);
    let mut pieces = vec![Vec::new(); chunking.parts.len()];
    for first in (0..length.max(1)).step_by(chunking.size as usize) {
        let window = chunking.window_at(first, length);
        for (&input, &whole) in body.inputs().iter().zip(node.inputs.iter().flatten()) {
            let Some((axis, pace)) = cut(input) else {
                bail!("only a fixed pace can be unrolled, as `--freeze` gives")
            };
            let spare = [window.start, length - window.end].map(|units| units as i64 * pace);
            let extent = builder.graph().type_of(whole).shape[axis].clone();
            values.insert(input, slice(builder, whole, axis, spare[0].into()..extent - spare[1])?);
        }
        let resize = |dim: &Dim| dim.substitute(&|name| (name == chunking.dim).then(|| (window.len() as i64).into()));
        for (member, _) in body.nodes() {
            let copy = body.mapped_node(member, &values)?;
            add_retyped(copy, &body, member, &mut builder.edit, Some(id), &resize, &mut values)?;
        }
        for ((&output, &part), pieces) in body.outputs().iter().zip(&chunking.parts).zip(&mut pieces) {
            let mut piece = values[output];
            let ty = builder.graph().type_of(piece).clone();
            if let Some((axis, pace)) = cut(output) {
                let start = (first - window.start) as i64 * pace;
                let end = ty.shape[axis].minimum(&(start + chunking.size as i64 * pace).into());
                piece = slice(builder, piece, axis, start.into()..end)?;
            } else if part == Part::Mean {
                let share = scalar(builder, ty.dtype, window.len() as f64 / length.max(1) as f64)?;
                piece = builder.op("Mul", [piece, share])?;
            }
            pieces.push(piece);
        }
    }

    let mut replacements = Vec::new();
    for (index, old) in node.results() {
        let pieces = pieces[index].iter().copied();
        let whole = match chunking.parts[index] {
            Part::Along(axis) => Node::new("Concat", pieces).with_attr("axis", axis as i64),
            Part::Max => Node::new("Max", pieces),
            Part::Min => Node::new("Min", pieces),
            _ => Node::new("Sum", pieces),
        };
        replacements.push((old, builder.value(whole)?));
    }
    edit.replace_nodes(&[id], &replacements)
}

fn slice(builder: &mut Builder, value: ValueId, axis: usize, range: Range<Dim>) -> Result<ValueId> {
    if range.start == 0 && range.end == builder.graph().type_of(value).shape[axis] {
        return Ok(value);
    }
    let [start, end, axis] = [range.start, range.end, (axis as i64).into()].map(|dim| builder.list(&[dim]));
    builder.op("Slice", [value, start?, end?, axis?])
}
