//! Ops that read or write the elements that another operand points to.

use crate::prelude::*;

const fn scatter(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 3..=3, rule)
        .attrs(&[("axis", Int), ("reduction", Text)])
        .may_overwrite(&[0])
}

const fn lookup(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 2..=2, rule)
        .attrs(&[("axis", Int)])
        .samples(&[0])
        .moves()
}

register_op!(
    lookup("Gather", gather_rule)
        .takes(&[TENSORS_13, INDICES])
        .axes(gather_axes)
        .kernel(|_| Ok(Kernel::new(gather))),
    lookup("GatherElements", |site| one(
        site.input(0)?.dtype,
        picked_elements(site)?
    ))
    .since(11)
    .takes(&[TENSORS_13, INDICES])
    .axes(gather_elements_axes)
    .kernel(|_| Ok(Kernel::new(|call| read_places(call, element_places(call)?)))),
    lookup("GatherND", |site| one(site.input(0)?.dtype, picked_slices(site)?))
        .since(11)
        .takes(&[TENSORS_13, INT64.since(29, &[I32])])
        .attrs(&[("batch_dims", Int)])
        .axes(gather_slices_axes)
        .kernel(|_| Ok(Kernel::new(|call| read_places(call, slice_places(call)?)))),
    scatter("ScatterElements", |site| scatter_rule(site, &picked_elements(site)?))
        .since(11)
        .takes(&[TENSORS_13, INDICES, TENSORS_13])
        .axes(element_axes)
        .kernel(|site| writing(site, element_places)),
    scatter("Scatter", |site| scatter_rule(site, &picked_elements(site)?))
        .since(9)
        .takes(&[TENSORS, INDICES, TENSORS])
        .axes(element_axes)
        .kernel(|site| writing(site, element_places)),
    scatter("ScatterND", |site| scatter_rule(site, &picked_slices(site)?))
        .since(11)
        .takes(&[TENSORS_13, INT64.since(29, &[I32]), TENSORS_13])
        .attrs(&[("reduction", Text)])
        .axes(scatter_slices_axes)
        .kernel(|site| writing(site, slice_places)),
    OpDef::new("TensorScatter", 2..=3, cache_rule)
        .since(24)
        .takes(&[
            TENSORS.and(FLOAT8).and(&[BF16, F8E8M0, F4E2M1, I4, U4]),
            TENSORS.and(FLOAT8).and(&[BF16, F8E8M0, F4E2M1, I4, U4]),
            INT64
        ])
        .attrs(&[("axis", Int), ("mode", Text)])
        .may_overwrite(&[0])
        .axes(cache_axes)
        .kernel(|_| Ok(Kernel::new(update_cache))),
);

const REDUCTIONS: &[&str] = &["none", "add", "mul", "max", "min", "mean"];

fn indices<'a>(site: &Site<'a>) -> Result<&'a Type> {
    let indices = site.input(1)?;
    ensure!(
        indices.dtype.is_integer(),
        "type mismatch: the indices must be integers, but are {indices}"
    );
    Ok(indices)
}

pub(crate) fn gather_shape(site: &Site, axis: usize) -> Result<Vec<Dim>> {
    let x = site.input(0)?;
    Ok([&x.shape[..axis], &indices(site)?.shape, &x.shape[axis + 1..]].concat())
}

fn gather_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    one(x.dtype, gather_shape(site, site.axis(0, x.rank())?)?)
}

/// The axes of the indices of a gather along `picked`.
pub(crate) fn index_axes(site: &Site, picked: usize) -> Axes {
    Ok((0..indices(site)?.rank())
        .map(|axis| Axis::new([None, Some(axis)], [Part::Along(picked + axis)]))
        .collect())
}

fn gather_axes(site: &Site) -> Axes {
    let rank = site.input(0)?.rank();
    let added = indices(site)?.rank();
    let picked = site.axis(0, rank)?;
    let of_data = (0..rank).filter(|&axis| axis != picked);
    let of_data = of_data.map(|axis| carried(site, axis, if axis < picked { axis } else { axis + added - 1 }));
    Ok(of_data.chain(index_axes(site, picked)?).collect())
}

/// The axes along which each index points into its own place of the data. Indices may also be shorter than the data.
fn element_axes(site: &Site) -> Axes {
    let shape = &site.input(0)?.shape;
    let picked = site.axis(0, shape.len())?;
    let shared = (0..shape.len()).filter(|&axis| axis != picked && has_length(site, 1, axis, &shape[axis]));
    Ok(shared
        .map(|axis| carried(site, axis, axis).cutting(site, 1..3, axis))
        .collect())
}

fn gather_elements_axes(site: &Site) -> Axes {
    let picked = site.axis(0, site.input(0)?.rank())?;
    let mut axes = element_axes(site)?;
    axes.push(Axis::new([None, Some(picked)], [Part::Along(picked)]));
    Ok(axes)
}

/// The axes of the slices that rows of indices stand for: each as an axis of the data, and of what is picked.
fn axes_of_slices(site: &Site) -> Result<impl Iterator<Item = (usize, usize)> + use<>> {
    let rank = site.input(0)?.rank();
    let picked = indices(site)?.rank().saturating_sub(1)..picked_slices(site)?.len();
    Ok((rank - picked.len()..rank).zip(picked))
}

fn gather_slices_axes(site: &Site) -> Axes {
    let batch = site.int("batch_dims").unwrap_or(0) as usize;
    let mut axes: Vec<_> = axes_of_slices(site)?
        .map(|(data, picked)| carried(site, data, picked))
        .collect();
    for axis in 0..indices(site)?.rank().saturating_sub(1) {
        axes.push(Axis::new(
            [(axis < batch).then_some(axis), Some(axis)],
            [Part::Along(axis)],
        ));
    }
    Ok(axes)
}

fn scatter_slices_axes(site: &Site) -> Axes {
    Ok(axes_of_slices(site)?
        .map(|(data, updates)| carried(site, data, data).cutting(site, [2], updates))
        .collect())
}

fn cache_axes(site: &Site) -> Axes {
    let rank = site.input(0)?.rank();
    let written = site.axis(-2, rank)?;
    // The places to write at are listed by batch.
    let along = |axis| carried(site, axis, axis).cutting(site, if axis == 0 { 1..3 } else { 1..2 }, axis);
    Ok((0..rank).filter(|&axis| axis != written).map(along).collect())
}

/// The shape of what is picked where each index stands for one element.
fn picked_elements(site: &Site) -> Result<Vec<Dim>> {
    let x = site.input(0)?;
    let indices = indices(site)?;
    let axis = site.axis(0, x.rank())?;
    let exceeds =
        |other: usize| matches!((indices.shape[other].fixed(), x.shape[other].fixed()), (Some(a), Some(b)) if a > b);
    let fits = x.rank() == indices.rank() && !(0..x.rank()).any(|other| other != axis && exceeds(other));
    ensure!(fits, "shape mismatch: {indices} cannot index {x} along axis {axis}");
    Ok(indices.shape.to_vec())
}

/// The shape of what is picked where each row of indices stands for one slice.
fn picked_slices(site: &Site) -> Result<Vec<Dim>> {
    let x = site.input(0)?;
    let indices = indices(site)?;
    let mismatch = || Error::new(format!("shape mismatch: {indices} cannot index {x}"));
    let (depth, rows) = indices.shape.split_last().ok_or_else(mismatch)?;
    let Some(depth) = depth.fixed() else {
        bail!("the last dimension of the indices, {indices}, must be a number")
    };
    let batch = usize::try_from(site.int("batch_dims").unwrap_or(0)).map_err(|_| mismatch())?;
    let slice = x
        .shape
        .get(batch.saturating_add(depth as usize)..)
        .ok_or_else(mismatch)?;
    let is_batched = rows
        .get(..batch)
        .is_some_and(|rows| agree(site, rows, &x.shape[..batch]));
    if is_batched {
        Ok([rows, slice].concat())
    } else {
        Err(mismatch())
    }
}

fn scatter_rule(site: &Site, updates: &[Dim]) -> Facts {
    site.choice("reduction", REDUCTIONS)?;
    common_dtype(site, [0, 2])?;
    expect_shape(site, 2, updates)?;
    like_first(site)
}

fn cache_rule(site: &Site) -> Facts {
    let cache = site.input(0)?;
    let update = site.input(1)?;
    let axis = site.axis(-2, cache.rank())?;
    ensure!(axis > 0, "`axis` must not be that of the batch");
    site.choice("mode", &["linear", "circular"])?;
    expect_shape(
        site,
        1,
        &resized(&cache.shape, axis, update.shape.get(axis).unwrap_or(&Dim::UNKNOWN)),
    )?;
    expect_shape(site, 2, &cache.shape[..1])?;
    one(common_dtype(site, [0, 1])?, cache.shape.iter())
}

/// An index that may count from the back, counted from the front.
pub(crate) fn position(index: i64, size: usize) -> Result<usize> {
    ensure!(
        (-(size as i64)..size as i64).contains(&index),
        "the index {index} is out of range for size {size}"
    );
    Ok(if index < 0 { size as i64 + index } else { index } as usize)
}

/// Equally long runs of the first operand's elements: their length, and where each starts.
type Places<'a> = (usize, Box<dyn Iterator<Item = Result<usize>> + 'a>);

fn gather(call: &mut Call) -> Result<()> {
    let shape = call.input(0)?.shape();
    let indices = call.input(1)?;
    let (outer, size, inner) = around(shape, call.site().axis(0, shape.len())?);
    let starts = move |row| {
        indices
            .numbers()
            .map(move |index| Ok((row * size + position(index, size)?) * inner))
    };
    read_places(call, (inner, Box::new((0..outer).flat_map(starts))))
}

fn element_places<'a>(call: &Call<'a>) -> Result<Places<'a>> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    let axis = call.site().axis(0, x.shape().len())?;
    let mut strides = x.strides().to_vec();
    let size = x.shape()[axis];
    let stride = std::mem::take(&mut strides[axis]) as usize;
    let rows = Operand::strided(x.dtype(), indices.shape().to_vec(), strides, 0, &[]).offsets();
    Ok((
        1,
        Box::new(
            rows.zip(indices.numbers())
                .map(move |(row, index)| Ok(row + position(index, size)? * stride)),
        ),
    ))
}

fn slice_places<'a>(call: &Call<'a>) -> Result<Places<'a>> {
    let shape = call.input(0)?.shape();
    let indices = call.input(1)?;
    let (&depth, rows) = indices.shape().split_last().unwrap_or((&0, &[]));
    let batch = call.site().int("batch_dims").unwrap_or(0) as usize;
    let indexed = &shape[batch..batch + depth];
    let length = count(&shape[batch + depth..]);
    let rows_per_batch = count(&rows[batch..]);
    let mut numbers = indices.numbers();
    let start = move |row: usize| {
        let descend = |outer: usize, (&size, index)| Ok(outer * size + position(index, size)?);
        indexed
            .iter()
            .zip(&mut numbers)
            .try_fold(row / rows_per_batch, descend)
            .map(|slice| slice * length)
    };
    Ok((length, Box::new((0..count(rows)).map(start))))
}

fn read_places(call: &mut Call, (length, starts): Places) -> Result<()> {
    let source = call.elements::<u8>(0);
    let width = width(call.input(0)?);
    for (target, start) in call.output::<u8>(0)?.chunks_mut(length * width).zip(starts) {
        target.copy_from_slice(&source[start? * width..][..target.len()]);
    }
    Ok(())
}

/// The kernel that merges its third operand into the places that its second points to.
fn writing(site: &Site, places: for<'a> fn(&Call<'a>) -> Result<Places<'a>>) -> Result<Kernel> {
    let dtype = site.input(0)?.dtype;
    let reduction = site.choice("reduction", REDUCTIONS)?;
    let merge: fn(&str, DType, &[u8], &mut [u8]) = match reduction {
        "none" => |_, _, update, target| target.copy_from_slice(update),
        "mean" => return averaging(site, places),
        _ => by_lane!(dtype; f32, f64, i64, u64 => reduce_into::<L>),
    };
    Ok(Kernel::new(move |call| {
        let (length, starts) = places(call)?;
        let width = width(call.input(0)?);
        let updates = call.elements::<u8>(2);
        let target = call.output::<u8>(0)?;
        for (update, start) in updates.chunks(length * width).zip(starts) {
            merge(reduction, dtype, update, &mut target[start? * width..][..update.len()]);
        }
        Ok(())
    }))
}

/// Likewise for the mean of each element and all its updates.
fn averaging(site: &Site, places: for<'a> fn(&Call<'a>) -> Result<Places<'a>>) -> Result<Kernel> {
    let x = site.input(0)?;
    ensure!(x.dtype.is_float(), "there is no kernel for the `mean` of {}", x.dtype);
    let kernel = converting(site, move |call| {
        let x = call.input(0)?;
        let (length, starts) = places(call)?;
        let mut updates = call.input(2)?.numbers::<f64>();
        let tallies = call.scratch::<[f64; 2]>(x.count())?;
        let target = call.output::<u8>(0)?;
        tallies.fill([0.0, 1.0]);
        for start in starts {
            for ([sum, count], update) in tallies[start?..][..length].iter_mut().zip(&mut updates) {
                *sum += update;
                *count += 1.0;
            }
        }
        for (element, [sum, count]) in target.chunks_mut(width(x)).zip(&*tallies) {
            let mut old = [0.0];
            f64::load(x.dtype(), element, &mut old);
            f64::store(&[(old[0] + sum) / count], x.dtype(), element);
        }
        Ok(())
    })?;
    Ok(kernel.with_scratch(site, &Type::new(DType::F64, [x.elements() * 2])))
}

fn reduce_into<L: Number>(reduction: &str, dtype: DType, updates: &[u8], target: &mut [u8]) {
    let combine = match reduction {
        "add" => L::plus,
        "mul" => L::times,
        "max" => L::larger,
        _ => L::smaller,
    };
    let width = dtype.bits() as usize / 8;
    let mut old = [L::default()];
    let mut new = [L::default()];
    for (element, update) in target.chunks_mut(width).zip(updates.chunks(width)) {
        L::load(dtype, element, &mut old);
        L::load(dtype, update, &mut new);
        L::store(&[combine(old[0], new[0])], dtype, element);
    }
}

fn update_cache(call: &mut Call) -> Result<()> {
    let site = call.site();
    let shape = call.input(0)?.shape();
    let update = call.input(1)?;
    let axis = site.axis(-2, shape.len())?;
    let (outer, size, inner) = around(shape, axis);
    let added = update.shape()[axis];
    let length = inner * width(update);
    let cache = call.output::<u8>(0)?;
    for (index, row) in update.elements::<u8>().chunks(length).enumerate() {
        let outer_index = index / added;
        let batch = index / added / (outer / shape[0]);
        let start = call.operand(2).map_or(0, |starts| starts.get::<i64>(batch));
        let at = start.saturating_add((index % added) as i64);
        let at = if site.text("mode") == Some("circular") {
            at.rem_euclid(size as i64)
        } else {
            at
        };
        cache[(outer_index * size + position(at, size)?) * length..][..length].copy_from_slice(row);
    }
    Ok(())
}
