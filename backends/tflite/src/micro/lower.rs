//! `tflite-lower`: turns each chunked region into a loop or into stripes of builtin ops, and places the result anew.

use std::ops::Range;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{DType, Editor, Graph, Node, NodeId, Type, ValueId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::{Error, Result, ensure, register_pass};
use serde::{Deserialize, Serialize};

use super::emitter::{Counter, Emitter, corner, is_outermost, shape_of};
use super::region::{Output, Region, Stream};
use super::trip::Trip;
use crate::format::carried;
use crate::ops::{Loop, Touches};

/// Each stripe repeats its ops' share of the arena, so more than this never pay.
const MAX_STRIPES: usize = 32;
const SHAPE: &str = "tflite.SHAPE";

#[derive(Serialize, Deserialize)]
struct Lower {
    loops: bool,
}

impl Default for Lower {
    fn default() -> Self {
        Self { loops: true }
    }
}

register_pass!(
    "tflite-lower",
    Lower,
    about("turns chunked regions into TFLite's loops, or into stripes")
);

impl Pass for Lower {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let given = cx.graph().clone();
        let is_placed = given.arena().is_some();
        let mut regions = given.order();
        regions.retain(|&id| given.site(id).tiling().is_some());
        // From the last to the first, so that each still finds its operands.
        for &id in regions.iter().rev() {
            let blame = |error: Error| error.within(format!("`{}`", given.label(id)));
            let region = Region::of(&given, id).map_err(blame)?;
            cx.rewrite("regions lowered", |edit| self.lower(edit, id, &region).map_err(blame))?;
        }
        if !regions.is_empty() {
            cx.rewrite("", |edit| {
                edit.remove_dead_code();
                Ok(())
            })?;
        }
        if cx.settings().keep_inputs {
            cx.rewrite("", read_inputs_last)?;
        }
        if !is_placed {
            return Ok(());
        }
        if cx.graph().arena().is_none() {
            cx.decide(Decision::Sharing)?;
            cx.decide(Decision::Offsets)?;
        }
        drop_needless_plan(cx)
    }
}

impl Lower {
    fn lower(&self, edit: &mut Editor, id: NodeId, region: &Region) -> Result<()> {
        let mut emitter = Emitter::new(edit.reborrow(), Some(id));
        let results = if self.loops {
            as_loop(&mut emitter, id, region)?
        } else {
            as_stripes(emitter, region)?
        };
        let wholes = region.results.iter().map(|result| result.pieces.whole);
        edit.replace_nodes(&[id], &wholes.zip(results).collect::<Vec<_>>())
    }
}

fn as_stripes(emitter: Emitter, region: &Region) -> Result<Vec<ValueId>> {
    let count = region.firsts.len();
    ensure!(count <= MAX_STRIPES, "it has {count} stripes");
    let mut trip = Trip::new(region, emitter);
    let mut parts = vec![Vec::new(); region.results.len()];
    for number in 0..count {
        trip.run(number..number + 1)?;
        for (Output { value, skipped, pieces }, parts) in region.results.iter().zip(&mut parts) {
            let rows = pieces.on(number);
            let done = if number == 0 {
                0
            } else {
                pieces.on(number - 1).end.max(0)
            };
            let [start, end] = [done, rows.end.min(pieces.extent as i64)].map(|row| row - rows.start + skipped[number]);
            if start < end {
                let window = trip.value(*value)?;
                let is_all = (end - start) as usize == trip.emitter.shape(window)?[pieces.axis];
                // A copy can be written straight into its place in the whole, and a view cannot.
                parts.push(if is_all {
                    window
                } else {
                    trip.emitter.copy(window, pieces.axis, start as usize..end as usize)?
                });
            }
        }
    }
    let results = region.results.iter().zip(parts);
    results
        .map(|(result, parts)| trip.emitter.join(&parts, result.pieces.axis))
        .collect()
}

fn as_loop(outer: &mut Emitter, id: NodeId, region: &Region) -> Result<Vec<ValueId>> {
    let trips = region.firsts.len();
    let mut body = region.graph.empty_like("");
    let mut emitter = Emitter::new(body.edit(), None);
    let counter = Counter {
        value: emitter.edit.add_input("counter", Type::new(DType::I32, [1])),
        step: longest_list(region)?,
    };
    emitter.counter = Some(counter);
    let mut trip = Trip::new(region, emitter);
    trip.run(0..trips)?;

    let mut outputs = Vec::new();
    let mut rooms = Vec::new();
    for result in &region.results {
        let (room, crop) = room_for(&result.pieces);
        let mut piece = trip.value(result.value)?;
        let shape = trip.emitter.shape(piece)?;
        if shape[room.axis] > room.rows {
            let lists = result
                .skipped
                .iter()
                .map(|&start| (start..start + room.rows as i64).collect());
            piece = trip.emitter.pick(piece, room.axis, lists.collect())?;
        }
        let corners = room.starts.iter().map(|&start| corner(shape.len(), room.axis, start));
        outputs.extend([piece, trip.emitter.lookup(corners.collect())?]);
        rooms.push((room, crop));
    }
    let next_counter = trip.emitter.advance(counter)?;

    let mut firsts = vec![outer.list([0])?];
    let edit = &mut trip.emitter.edit;
    edit.add_output(next_counter);
    edit.add_update(next_counter, counter.value);
    for state in trip.states {
        edit.add_output(state.next);
        edit.add_update(state.next, state.value);
        firsts.push(outer.constant(state.first.0, state.first.1));
    }
    for output in outputs {
        edit.add_output(output);
    }

    let mut reads = Vec::new();
    for capture in &trip.captures {
        reads.push(touches(region.graph, capture.streams.as_deref().unwrap_or_default())?);
    }
    let mut writes = Vec::new();
    let mut declared = Vec::new();
    for (room, _) in &rooms {
        let whole = region.graph.type_of(room.whole);
        let mut shape = shape_of(whole)?;
        shape[room.axis] = room.extent;
        writes.push(touches(region.graph, std::slice::from_ref(room))?);
        declared.push((
            region.graph.name_of(room.whole),
            Type::new(whole.dtype, shape.into_iter().map(|size| size as i64)),
        ));
    }
    let mut node = Loop::node(firsts, trips, counter.step, &reads, &writes).standing_for([region.node]);
    node.captures = trip.captures.iter().map(|capture| capture.outer).collect();
    node.bodies.insert("body".into(), body.into());

    let added = outer.edit.insert_before(id, node, declared)?;
    let results: Vec<_> = outer.edit.graph().node(added).results().collect();
    let mut wholes = Vec::new();
    for ((_, result), (room, crop)) in results.into_iter().zip(rooms) {
        carried::quantize(
            &mut outer.edit,
            result,
            carried::quantization(region.graph, room.whole).as_deref(),
        );
        wholes.push(outer.view(result, room.axis, crop)?);
    }
    Ok(wholes)
}

/// The most numbers that a trip looks up at once: one for each row of a window, or for each axis.
fn longest_list(region: &Region) -> Result<usize> {
    let mut longest = 1;
    for value in region.body.values() {
        if let Some((axis, _)) = region.tiling.cut(region.body.type_of(value)) {
            let shape = shape_of(&region.type_of(value))?;
            longest = longest.max(shape.len()).max(shape[axis]);
        }
    }
    Ok(longest)
}

/// Where a loop writes a result's pieces, and the rows of that which are the result.
///
/// A piece is written whole, so one that sticks out needs room. One that is all junk goes where a later one will.
fn room_for(pieces: &Stream) -> (Stream, Range<usize>) {
    let rows = pieces.rows as i64;
    let lowest = pieces
        .starts
        .iter()
        .copied()
        .find(|start| start + rows > 0)
        .unwrap_or(0);
    let starts: Vec<_> = pieces.starts.iter().map(|start| (start - lowest).max(0)).collect();
    let above = lowest.unsigned_abs() as usize;
    let room = Stream {
        extent: (starts[starts.len() - 1] + rows) as usize,
        starts,
        ..pieces.clone()
    };
    (room, above..above + pieces.extent)
}

/// The bytes that each trip touches of a value, by all these streams of it.
fn touches(graph: &Graph, streams: &[Stream]) -> Result<Touches> {
    let mut touches = Touches::new();
    for stream in streams {
        let ty = graph.type_of(stream.whole);
        let shape = shape_of(ty)?;
        if !is_outermost(&shape, stream.axis) {
            return Ok(Touches::new());
        }
        let row = graph.bytes(stream.whole) / shape[stream.axis] as u64;
        for trip in 0..stream.starts.len() {
            let rows = stream.on(trip);
            let [first, last] = [rows.start, rows.end - 1].map(|row| row.clamp(0, stream.extent as i64 - 1) as u64);
            let bytes = first * row..(last + 1) * row;
            match touches.get_mut(trip) {
                Some(other) => *other = other.start.min(bytes.start)..other.end.max(bytes.end),
                None => touches.push(bytes),
            }
        }
    }
    Ok(touches)
}

/// The interpreter takes an input for dead after its last reader, and may put a kernel's scratch there. So each gets one.
fn read_inputs_last(edit: &mut Editor) -> Result<()> {
    let graph = edit.graph();
    let mut inputs = graph.inputs().to_vec();
    for id in graph.order().into_iter().rev() {
        if graph.node(id).op != SHAPE {
            break;
        }
        inputs.retain(|&input| graph.node(id).operand(0) != Some(input));
    }
    for input in inputs {
        let mut reader = Node::new(SHAPE, [input]);
        reader.claims.pure = Some(false);
        let ty = Type::new(DType::I32, [edit.graph().type_of(input).rank() as i64]);
        edit.push(reader, [("kept", ty)])?;
    }
    Ok(())
}

/// The interpreter's own planner knows the kernels' scratch, so a plan that saves nothing is left out.
fn drop_needless_plan(cx: &mut Context) -> Result<()> {
    let settings = cx.settings();
    let mut bare = cx.graph().clone();
    bare.edit().clear_storage();
    let [planned, unplanned] =
        [cx.graph(), &bare].map(|graph| settings.target.resident(&Analyses::new(graph, settings)));
    if unplanned.is_some() && unplanned <= planned {
        cx.note("the plan is left out, since the interpreter's own is as small");
        cx.rewrite("", |edit| {
            edit.clear_storage();
            Ok(())
        })?;
    }
    Ok(())
}
