//! Runs a chunked region, one window after another.

use std::ops::Range;

use lowtide_core::ir::ValueId;
use lowtide_core::op::Kept;

use super::Chunking;
use crate::prelude::*;

/// The axis of a value that is cut, and its pace if that is the same at every size.
type Cut = Option<(usize, Option<usize>)>;

pub(super) fn chunked_kernel(site: &Site) -> Result<Kernel> {
    let (chunking, body) = Chunking::of(site)?;
    let cut = |&value| {
        chunking
            .cut(body.type_of(value))
            .map(|(axis, pace)| (axis, pace.fixed().map(|n| n as usize)))
    };
    let [inputs, outputs] = [body.inputs(), body.outputs()].map(|values| values.iter().map(cut).collect::<Vec<Cut>>());
    for (&output, part) in body.outputs().iter().zip(&chunking.parts) {
        let dtype = body.type_of(output).dtype;
        let is_served = matches!(part, Part::Along(_)) || matches!(dtype, DType::F32 | DType::F64);
        ensure!(is_served, "there is no kernel that accumulates {dtype}");
    }
    if let Some(kept) = chunking.kept.clone() {
        let types: Vec<_> = body.inputs().iter().map(|&input| body.type_of(input)).collect();
        let kernel = Kernel::new(move |call| run_streams(call, &chunking, &kept, &inputs, &outputs));
        return Ok(types
            .into_iter()
            .fold(kernel, |kernel, ty| kernel.with_scratch(site, ty)));
    }
    let slice_bytes = |output: &ValueId| body.slices().contains(output).then(|| body.bytes(*output) as usize);
    let slices: Vec<_> = body.outputs().iter().map(slice_bytes).collect();
    Ok(Kernel::new(move |call| {
        run_chunks(call, &chunking, &inputs, &outputs, &slices)
    }))
}

/// The units of the axis, which the operand in `slot` gives unless they are fixed.
fn length(call: &Call, chunking: &Chunking, slot: usize) -> Result<usize> {
    let given = || call.input(slot).map(|length| length.get::<i64>(0));
    Ok(chunking.length.fixed().map_or_else(given, Ok)?.max(0) as usize)
}

/// `slices` has the most bytes of a chunk, for each output that the body writes straight into its slice.
fn run_chunks(
    call: &mut Call,
    chunking: &Chunking,
    inputs: &[Cut],
    outputs: &[Cut],
    slices: &[Option<usize>],
) -> Result<()> {
    let length = length(call, chunking, inputs.len())?;
    let size = chunking.size as usize;
    let bodies = call.bodies()?;
    let mut targets = Vec::new();
    // For each of those outputs, its room, and how much of that is filled.
    let mut rooms: Vec<_> = (0..slices.len())
        .map(|index| slices[index].map(|_| call.room(index)))
        .collect();
    let mut filled = vec![0; slices.len()];
    for first in (0..length.max(1)).step_by(size) {
        let Range { start, end } = chunking.window_at(first, length);
        let window = |(slot, cut): (usize, &Cut)| {
            let whole = call.input(slot)?;
            let (axis, pace) = cut.unwrap_or_default();
            let mut shape = whole.shape().to_vec();
            let strides = whole.strides().to_vec();
            let pace = pace.unwrap_or(shape[axis] / length.max(1));
            shape[axis] = shape[axis].saturating_sub(pace * (length - (end - start)));
            Ok(whole.window((start * pace) as isize * strides[axis], shape, strides))
        };
        let windows = inputs.iter().enumerate().map(window).collect::<Result<Vec<_>>>()?;
        let mut lent = Vec::new();
        for ((room, &filled), most) in rooms.iter_mut().zip(&filled).zip(slices) {
            let rest = room.as_deref_mut().map(|room| &mut room[filled..]);
            lent.push(
                rest.zip(*most)
                    .map(|(rest, most)| rest.split_at_mut(most.min(rest.len())).0),
            );
        }
        for (index, result) in bodies.run_into("body", &windows, lent)?.iter().enumerate() {
            let cut =
                outputs[index].map(|(axis, pace)| (axis, pace.unwrap_or(result.shape()[axis] / (end - start).max(1))));
            let mut shape = result.shape().to_vec();
            if let Some((axis, pace)) = cut {
                shape[axis] += pace * (length - (end - start));
            }
            if first == 0 {
                call.set_shape(index, shape.clone());
                targets.push(if slices[index].is_some() {
                    &mut [][..]
                } else {
                    call.output::<u8>(index)?
                });
            }
            ensure!(call.shape(index) == shape, "its chunks do not add up to one shape");
            filled[index] += result.count() * width(result);
            let target = &mut *targets[index];
            let share = (end - start) as f64 / length as f64;
            match (cut, result.dtype()) {
                _ if target.is_empty() => {}
                (Some((axis, pace)), _) => place(
                    result,
                    axis,
                    [first - start, first, size].map(|units| units * pace),
                    target,
                ),
                (None, DType::F32) => accumulate::<f32>(result, chunking.parts[index], share, first == 0, target),
                (None, _) => accumulate::<f64>(result, chunking.parts[index], share, first == 0, target),
            }
        }
    }
    Ok(())
}

/// Runs a walk that keeps its halos. Its windows and its states wait in scratch.
fn run_streams(call: &mut Call, chunking: &Chunking, kept: &Kept, inputs: &[Cut], outputs: &[Cut]) -> Result<()> {
    let windows = kept.operand_leads.len();
    let length = length(call, chunking, windows)?;
    let size = chunking.size as usize;
    let planned = call.site().node().bodies["body"].clone();
    let mut rooms = Vec::new();
    for (slot, &input) in planned.inputs().iter().enumerate() {
        let ty = planned.type_of(input);
        let mut shape: Vec<_> = ty
            .shape
            .iter()
            .map(|dim| dim.at(planned.sizes()).unwrap_or(0).max(0) as usize)
            .collect();
        if let (true, Some((axis, _))) = (slot < windows, inputs[slot]) {
            let rows = shape[axis];
            shape = call.input(slot)?.shape().to_vec();
            shape[axis] = rows;
        }
        let room = call.scratch::<u8>(count(&shape) * ty.dtype.bits().div_ceil(8) as usize)?;
        room.fill(0);
        rooms.push((ty.dtype, shape, room));
    }

    let bodies = call.bodies()?;
    let mut targets = Vec::new();
    for trip in 0..chunking.trips(length as u64) as i64 {
        let first = trip * size as i64 - kept.warm_up as i64;
        for (slot, (_, shape, room)) in rooms[..windows].iter_mut().enumerate() {
            let whole = call.input(slot)?;
            let (axis, pace) = inputs[slot].unwrap_or_default();
            let start = first * pace.unwrap_or(1) as i64 + kept.operand_leads[slot];
            place_at(whole, axis, -start, shape[axis], room);
        }
        rooms[windows].2.copy_from_slice(&first.to_ne_bytes());
        let operands: Vec<_> = rooms
            .iter()
            .map(|(dtype, shape, room)| Operand::dense(*dtype, shape.clone(), room))
            .collect();
        let results = bodies.run("body", &operands)?;
        for (index, (result, &lead)) in results.iter().zip(&kept.result_leads).enumerate() {
            let (axis, pace) = outputs[index].unwrap_or_default();
            let pace = pace.unwrap_or(1);
            if trip == 0 {
                let mut shape = result.shape().to_vec();
                shape[axis] = pace * length;
                call.set_shape(index, shape);
                targets.push(call.output::<u8>(index)?);
            }
            place_at(result, axis, first * pace as i64 + lead, pace * length, targets[index]);
        }
        for (update, (_, shape, room)) in results[kept.result_leads.len()..].iter().zip(&mut rooms[windows + 1..]) {
            ensure!(update.shape() == shape, "a state changes its shape");
            update.copy_to(room);
        }
    }
    Ok(())
}

/// Copies `source` to `position` along an axis of `target`, which is `length` long there, as far as the two overlap.
fn place_at(source: &Operand, axis: usize, position: i64, length: usize, target: &mut [u8]) {
    let start = position.max(0);
    let end = (position + source.shape()[axis] as i64).min(length as i64);
    if start < end && !target.is_empty() {
        place(
            source,
            axis,
            [start - position, start, end - start].map(|rows| rows as usize),
            target,
        );
    }
}

/// Copies up to `count` elements along `axis`, from `from` in the window's result to `to` in the whole one.
fn place(result: &Operand, axis: usize, [from, to, count]: [usize; 3], target: &mut [u8]) {
    let (rows, length, inner) = around(result.shape(), axis);
    let mut shape = result.shape().to_vec();
    shape[axis] = count.min(length.saturating_sub(from));
    let to = to * inner * width(result);
    let count = shape[axis] * inner * width(result);
    let mut reader = result
        .window(from as isize * result.strides()[axis], shape, result.strides().to_vec())
        .reader();
    for row in target.chunks_mut(target.len() / rows) {
        reader.fill(&mut row[to..][..count]);
    }
}

fn accumulate<L: Number>(result: &Operand, part: Part, share: f64, is_first: bool, target: &mut [u8]) {
    for (total, term) in bytemuck::cast_slice_mut::<u8, L>(target)
        .iter_mut()
        .zip(result.numbers::<L>())
    {
        let term = if part == Part::Mean {
            term.times(L::of(share))
        } else {
            term
        };
        *total = match part {
            _ if is_first => term,
            Part::Max => total.larger(term),
            Part::Min => total.smaller(term),
            _ => total.plus(term),
        };
    }
}
