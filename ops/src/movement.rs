//! Ops that copy elements to new places, whatever their type.

use lowtide_core::op::UNPADDED;

use crate::prelude::*;

const BLOCK_ATTRS: Signature = &[("blocksize", Int), ("mode", Text)];

register_op!(
    OpDef::new("Concat", 1..=MANY, concat)
        .takes(&[TENSORS_13])
        .attrs(&[("axis", Int)])
        .axes(concat_axes)
        .assembly(concat_offsets)
        .kernel(|_| Ok(Kernel::new(join))),
    OpDef::new("Tile", 1..=2, tile_rule)
        .takes(&[TENSORS_13, INT64])
        .attrs(&[("repeats", Ints)])
        .axes(tile_axes)
        .moves()
        .reads_strided()
        .kernel(|_| Ok(Kernel::new(tile))),
    OpDef::new("Pad", 1..=4, pad_rule)
        .takes(&[
            with_narrow(
                FLOATS_13
                    .since(11, INTEGERS)
                    .since(13, &[Bool, C64, C128])
                    .since(21, FLOAT8)
            ),
            INT64,
            with_narrow(NUMBERS_13.since(13, &[Bool, C64, C128]).since(21, FLOAT8)),
            INDICES
        ])
        .attrs(&[
            ("axes", Ints),
            ("mode", Text),
            ("pads", Ints),
            ("value", Float),
            (UNPADDED, Int)
        ])
        .copy_if(|site| margins(site).is_ok_and(|margins| margins.iter().flatten().all(|margin| *margin == 0)))
        .axes(pad_axes)
        .kernel(pad_kernel),
    OpDef::new("Trilu", 1..=2, |site| site
        .at_least(0, 2)
        .and(site.scalar("k", 1))
        .and_then(|_| like_first(site)))
    .since(14)
    .takes(&[TENSORS.and(&[BF16]), INT64])
    .attrs(&[("k", Int), ("upper", Int)])
    .may_overwrite(&[0])
    .axes(|site| site
        .input(0)
        .and_then(|x| untouched(site, 1, |axis| axis + 2 < x.rank())))
    .kernel(|_| Ok(Kernel::new(triangle))),
    OpDef::new("DepthToSpace", 1..=1, depth_to_space_rule)
        .takes(&[TENSORS_13])
        .attrs(BLOCK_ATTRS)
        .axes(block_axes)
        .kernel(|_| Ok(Kernel::new(depth_to_space))),
    OpDef::new("SpaceToDepth", 1..=1, space_to_depth_rule)
        .takes(&[TENSORS_13])
        .attrs(BLOCK_ATTRS)
        .axes(block_axes)
        .kernel(|_| Ok(Kernel::new(space_to_depth))),
    OpDef::new("ReverseSequence", 2..=2, reverse_rule)
        .since(10)
        .takes(&[TENSORS.since(28, &[BF16]), INT64])
        .attrs(&[("batch_axis", Int), ("time_axis", Int)])
        .kernel(|_| Ok(Kernel::new(reverse_sequences))),
    OpDef::new("BitCast", 1..=1, bit_cast_rule)
        .since(26)
        .takes(&[TENSORS.and(FLOAT8).and(&[BF16, F8E8M0, F4E2M1, I4, I2, U4, U2])])
        .gives(TENSORS.and(FLOAT8).and(&[BF16, F8E8M0, F4E2M1, I4, I2, U4, U2]))
        .attrs(&[("to", Any)])
        .kernel(|_| Ok(Kernel::new(|call| call.set_output(0, call.input(0)?)))),
);

fn concat(site: &Site) -> Facts {
    let slots = 0..site.node().inputs.len();
    one(common_dtype(site, slots.clone())?, joined(site, slots)?)
}

/// Before opset 4, `axis` was 1 unless given. Since then only graph files may leave it out.
fn joined_axis(site: &Site, rank: usize) -> Result<usize> {
    site.axis((site.opset() < 4).into(), rank)
}

/// The shape of the operands in these slots, side by side along `axis`.
pub(crate) fn joined(site: &Site, slots: impl Iterator<Item = usize>) -> Result<Vec<Dim>> {
    join_types(site, &slots.map(|slot| site.input(slot)).collect::<Result<Vec<_>>>()?)
}

pub(crate) fn join_types(site: &Site, parts: &[&Type]) -> Result<Vec<Dim>> {
    let Some(first) = parts.first() else {
        bail!("it has nothing to join")
    };
    let axis = joined_axis(site, first.rank())?;
    let mut shape = resized(&first.shape, axis, 0);
    for part in parts {
        let fits = part.rank() == first.rank() && agree(site, &resized(&part.shape, axis, &shape[axis]), &shape);
        ensure!(
            fits,
            "shape mismatch: {first} and {part} cannot be joined along axis {axis}"
        );
        shape[axis] = &shape[axis] + &part.shape[axis];
    }
    Ok(shape)
}

fn concat_axes(site: &Site) -> Axes {
    joined_axes(site, 0..site.node().inputs.len())
}

/// The axes of the operands in these slots other than the joined one. Their lengths are equal wherever the node runs.
pub(crate) fn joined_axes(site: &Site, slots: impl Iterator<Item = usize> + Clone) -> Axes {
    let rank = site.output(0).map_or(0, Type::rank);
    let joined = joined_axis(site, rank)?;
    let along = |axis| giving(site, &[axis]).cutting(site, slots.clone(), axis);
    Ok((0..rank).filter(|&axis| axis != joined).map(along).collect())
}

fn concat_offsets(site: &Site) -> Option<Vec<Dim>> {
    let whole = site.output(0)?;
    let axis = joined_axis(site, whole.rank()).ok()?;
    let advance = |offset: &mut Dim, part: &Type| Some(std::mem::replace(offset, &*offset + part.elements()));
    whole.shape[..axis]
        .iter()
        .all(|dim| *dim == 1)
        .then(|| site.inputs().into_iter().scan(0.into(), advance).collect())
}

fn join(call: &mut Call) -> Result<()> {
    let shape = call.shape(0);
    let width = width(call.input(0)?);
    let axis = joined_axis(&call.site(), shape.len())?;
    let whole = call.output::<u8>(0)?;
    let mut start = 0;
    for part in (0..).map_while(|slot| call.operand(slot)) {
        let mut reader = part.reader();
        let length = count(&part.shape()[axis..]) * width;
        if part.output().is_none() {
            for row in whole.chunks_mut(count(&shape[axis..]) * width) {
                reader.fill(&mut row[start..][..length]);
            }
        }
        start += length;
    }
    Ok(())
}

fn tile_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let repeats = site.required_list("repeats", 1)?.unwrap_or_else(|| unknown(x.rank()));
    ensure!(
        repeats.len() == x.rank(),
        "shape mismatch: {x} cannot be repeated {repeats:?} times"
    );
    one(x.dtype, x.shape.iter().zip(repeats).map(|(size, times)| size * times))
}

fn tile_axes(site: &Site) -> Axes {
    let x = site.input(0)?;
    untouched(site, 1, |axis| {
        site.output(0).is_some_and(|tiled| tiled.shape[axis] == x.shape[axis])
    })
}

fn tile(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let shape = x
        .shape()
        .iter()
        .zip(call.shape(0))
        .flat_map(|(&size, tiled)| [tiled / size, size])
        .collect();
    x.window(0, shape, x.strides().iter().flat_map(|&stride| [0, stride]).collect())
        .copy_to(call.output(0)?);
    Ok(())
}

const PAD_MODES: &[&str] = &["constant", "reflect", "edge", "wrap"];

/// What a Pad adds before and after each axis. A negative margin cuts.
pub(crate) fn margins(site: &Site) -> Result<Vec<[Dim; 2]>> {
    let rank = site.input(0)?.rank();
    let axes = axes(site.list("axes", 3)?.or(0..rank as i64), rank)?;
    let (Some(pads), Some(axes)) = (site.required_list("pads", 1)?, axes) else {
        return Ok(vec![[Dim::UNKNOWN; 2]; rank]);
    };
    ensure!(
        pads.len() == 2 * axes.len(),
        "`pads` must have {} entries, but is {pads:?}",
        2 * axes.len()
    );
    let margin = |axis| match axes.iter().position(|&listed| listed == axis) {
        Some(entry) if site.int(UNPADDED) != Some(axis as i64) => {
            [pads[entry].clone(), pads[axes.len() + entry].clone()]
        }
        _ => [0.into(), 0.into()],
    };
    Ok((0..rank).map(margin).collect())
}

fn pad_rule(site: &Site) -> Facts {
    site.choice("mode", PAD_MODES)?;
    let sizes = site.input(0)?.shape.iter().zip(margins(site)?);
    one(
        common_dtype(site, [0, 2])?,
        sizes.map(|(size, [before, after])| size + before + after),
    )
}

fn pad_axes(site: &Site) -> Axes {
    let mode = site.choice("mode", PAD_MODES)?;
    let mut axes = Vec::new();
    for (axis, margins) in margins(site)?.iter().enumerate() {
        let Some(margins) = fixed(margins) else { continue };
        let [before, after] = [margins[0], margins[1]].map(|margin| margin.max(0) as u64);
        let plain = carried(site, axis, axis);
        match mode {
            _ if margins == [0, 0] => axes.push(plain),
            "constant" if margins.iter().all(|&margin| margin >= 0) => {
                let slid = plain.with_halo(1, 1, [before, after]);
                axes.push(pad_value(site).map_or(slid.clone(), |fill| slid.with_padding(fill, 1)));
            }
            "constant" | "edge" => axes.push(plain.with_halo(1, 1, [before, after])),
            // A true edge mirrors elements further in. The longer reach makes every piece long enough to hold them.
            "reflect" => axes.push(plain.with_halo(1, 1, [before, after + before.max(after)])),
            _ => {}
        }
    }
    Ok(axes)
}

/// What a Pad fills with, if that is known and a float holds it exactly.
fn pad_value(site: &Site) -> Option<f64> {
    let value = match site.operand(2) {
        Some(_) => site.numbers(2)?.pop()?,
        None => site.float("value").unwrap_or(0.0),
    };
    (site.input(0).ok()?.dtype.is_float() || value.abs() < 1e15).then_some(value)
}

fn pad_kernel(site: &Site) -> Result<Kernel> {
    let dtype = site.input(0)?.dtype;
    let mode = site.choice("mode", PAD_MODES)?;
    let mut default = vec![0; dtype.bits().div_ceil(8) as usize];
    if let Some(value) = site.float("value") {
        require_lanes(site)?;
        f64::store(&[value], dtype, &mut default);
    }
    Ok(Kernel::new(move |call| {
        pad(call, mode, call.elements(2).get(..default.len()).unwrap_or(&default))
    }))
}

fn pad(call: &mut Call, mode: &str, filler: &[u8]) -> Result<()> {
    let x = call.input(0)?;
    let shape = call.shape(0);
    let Some((&columns, outer)) = shape.split_last() else {
        return call.set_output(0, x);
    };
    let margins = margins(&call.site())?
        .iter()
        .map(|margin| fixed(margin).unwrap_or(vec![0; 2]))
        .collect::<Vec<_>>();
    // Where an index of the output reads along its axis, unless it reads the filler.
    let source = |axis: usize, index: usize| {
        let before = i128::from(margins[axis][0]);
        let after = i128::from(margins[axis][1]);
        let kept = x.shape()[axis] as i128 + before.min(0) + after.min(0);
        let at = match (index as i128 - before.max(0), mode) {
            (at, _) if (0..kept).contains(&at) => at,
            (_, mode) if mode == "constant" || kept <= 0 => return None,
            (at, "edge") => at.clamp(0, kept - 1),
            (at, "wrap") => at.rem_euclid(kept),
            (at, _) => kept - 1 - (at.rem_euclid((2 * kept - 2).max(1)) - (kept - 1)).abs(),
        };
        Some((at - before.min(0)) as usize * x.strides()[axis] as usize * filler.len())
    };
    let last = outer.len();
    let width = filler.len();
    let data = x.elements::<u8>();
    let [left, right] = [0, 1].map(|side| margins[last][side].clamp(0, columns as i64) as usize);
    let middle = left..(columns - right).max(left);
    for (row, target) in call.output::<u8>(0)?.chunks_mut(columns * width).enumerate() {
        let start: Option<usize> = coordinates(row, outer).map(|(axis, index)| source(axis, index)).sum();
        let mut copy = |column: usize, length: usize| {
            let target = &mut target[column * width..][..length * width];
            match start.zip(source(last, column)).filter(|_| length > 0) {
                Some((start, at)) => target.copy_from_slice(&data[start + at..][..length * width]),
                None => {
                    for element in target.chunks_mut(width) {
                        element.copy_from_slice(filler);
                    }
                }
            }
        };
        copy(middle.start, middle.len());
        (0..middle.start)
            .chain(middle.end..columns)
            .for_each(|column| copy(column, 1));
    }
    Ok(())
}

fn triangle(call: &mut Call) -> Result<()> {
    let site = call.site();
    let shape = call.shape(0);
    let width = width(call.input(0)?);
    let (_, rows, columns) = around(&shape, shape.len() - 2);
    let k = first(call, 1).or(site.int("k")).unwrap_or(0);
    let is_upper = site.flag("upper", true);
    for (row, elements) in call.output::<u8>(0)?.chunks_mut(columns * width).enumerate() {
        let edge = k
            .saturating_add((row % rows) as i64 + i64::from(!is_upper))
            .clamp(0, columns as i64);
        let (left, right) = elements.split_at_mut(edge as usize * width);
        if is_upper { left } else { right }.fill(0);
    }
    Ok(())
}

/// The side of a block, and whether the channel varies more slowly than the place in the block.
fn blocks(site: &Site) -> Result<(i64, bool)> {
    Ok((
        site.positive("blocksize", None)?,
        site.choice("mode", &["DCR", "CRD"])? == "CRD",
    ))
}

fn block_axes(site: &Site) -> Axes {
    Ok([0, 2, 3].map(|axis| carried(site, axis, axis)).into())
}

fn depth_to_space_rule(site: &Site) -> Facts {
    let [batch, depth, height, width] = site.ranked(0)?;
    let (side, _) = blocks(site)?;
    one(
        site.input(0)?.dtype,
        [
            batch.clone(),
            divided(site, depth, side * side)?,
            height * side,
            width * side,
        ],
    )
}

fn space_to_depth_rule(site: &Site) -> Facts {
    let [batch, depth, height, width] = site.ranked(0)?;
    let (side, _) = blocks(site)?;
    let shape = [
        batch.clone(),
        depth * side * side,
        divided(site, height, side)?,
        divided(site, width, side)?,
    ];
    one(site.input(0)?.dtype, shape)
}

fn depth_to_space(call: &mut Call) -> Result<()> {
    let [batch, depth, height, width] = sizes(call.input(0)?);
    let (side, is_crd) = blocks(&call.site())?;
    let (side, depth) = (side as usize, depth / (side * side) as usize);
    if is_crd {
        shuffle(call, [batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3])
    } else {
        shuffle(call, [batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2])
    }
}

fn space_to_depth(call: &mut Call) -> Result<()> {
    let [batch, depth, height, width] = sizes(call.input(0)?);
    let (side, is_crd) = blocks(&call.site())?;
    let side = side as usize;
    let order = if is_crd { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    shuffle(call, [batch, depth, height / side, side, width / side, side], order)
}

/// Reshapes the operand, and copies it with the axes in another order.
fn shuffle(call: &mut Call, shape: [usize; 6], order: [usize; 6]) -> Result<()> {
    Operand::dense(call.input(0)?.dtype(), shape.into(), call.elements(0))
        .along(order)
        .copy_to(call.output(0)?);
    Ok(())
}

/// Whether a ReverseSequence has the batch along its first axis and time along its second, or the other way round.
fn is_batch_first(site: &Site) -> bool {
    site.int("batch_axis") == Some(0)
}

fn reverse_rule(site: &Site) -> Facts {
    let batch = usize::from(!is_batch_first(site));
    ensure!(
        site.int("time_axis").unwrap_or(0) == 1 - batch as i64,
        "`batch_axis` and `time_axis` must be 0 and 1"
    );
    expect_shape(site, 1, &site.at_least(0, 2)?.shape[batch..=batch])?;
    site.list("sequence_lens", 1).and_then(|_| like_first(site))
}

fn reverse_sequences(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let lengths = call.input(1)?;
    let time = usize::from(is_batch_first(&call.site()));
    let columns = x.shape()[1];
    let length = count(&x.shape()[2..]) * width(x);
    for (index, target) in call.output::<u8>(0)?.chunks_mut(length).enumerate() {
        let mut at = [index / columns, index % columns];
        let steps = lengths.get::<u64>(at[1 - time]) as usize;
        ensure!(
            steps <= x.shape()[time],
            "the length of sequence {} is out of range",
            at[1 - time]
        );
        at[time] = steps.checked_sub(at[time] + 1).unwrap_or(at[time]);
        target.copy_from_slice(&x.elements()[(at[0] * columns + at[1]) * length..][..length]);
    }
    Ok(())
}

fn bit_cast_rule(site: &Site) -> Facts {
    let (x, Some(to)) = (site.input(0)?, site.dtype("to")?) else {
        bail!("it needs the attribute `to`")
    };
    ensure!(
        x.dtype.bits() == to.bits(),
        "type mismatch: the elements of {x} are not as wide as {to}"
    );
    one(to, x.shape.iter())
}
