//! Ops that pick elements by their values.

use std::cmp::Ordering;

use crate::prelude::*;

register_op!(
    OpDef::new("TopK", 1..=2, top_k_rule)
        .takes(&[FLOATS.since(11, INTEGERS).since(24, &[BF16]), INT64])
        .attrs(&[("axis", Int), ("k", Int), ("largest", Int), ("sorted", Int)])
        .flops(per_input::<8>)
        .axes(beside_axis::<-1>)
        .kernel(top_k_kernel),
    OpDef::new("NonZero", 1..=1, |site| {
        let x = site.input(0)?;
        one(DType::I64, [(x.rank() as i64).into(), found(x.elements())])
    })
    .since(9)
    .takes(&[TENSORS_13])
    .flops(per_input::<1>)
    .kernel(|site| converting(site, non_zero)),
    OpDef::new("Compress", 2..=2, compress_rule)
        .since(9)
        .takes(&[TENSORS.since(28, &[BF16]), BOOL])
        .attrs(&[("axis", Int)])
        .kernel(|_| Ok(Kernel::new(compress))),
    OpDef::new("Unique", 1..=1, unique_rule)
        .since(11)
        .takes(&[TENSORS.since(28, &[BF16])])
        .attrs(&[("axis", Int), ("sorted", Int)])
        .flops(per_input::<20>)
        .kernel(|site| {
            let (shape, axis) = sliced(site)?;
            let kernel = by_lane!(site.input(0)?.dtype; f32, f64, i64 => converting(site, unique::<L>)?);
            Ok(kernel.with_scratch(site, &Type::new(DType::U64, [&shape[axis] * 3])))
        }),
);

fn top_k_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(-1, x.rank())?;
    let Some(k) = site.scalar("k", 1)? else {
        bail!("it needs `k`, as operand 2 or as an attribute")
    };
    let is_too_many = matches!((k.fixed(), x.shape[axis].fixed()), (Some(k), Some(size)) if k > size);
    ensure!(!is_too_many, "shape mismatch: axis {axis} of {x} has no {k} elements");
    let shape = resized(
        &x.shape,
        axis,
        if k.is_unnamed() {
            Dim::at_most(x.shape[axis].clone())
        } else {
            k
        },
    );
    Ok(vec![tensor(x.dtype, &shape), tensor(DType::I64, &shape)])
}

/// The number of elements that are picked from so many.
fn found(among: Dim) -> Dim {
    if among == 0 { among } else { Dim::at_most(among) }
}

/// The operand's shape and the axis to pick along. Without the attribute `axis`, the operand counts as flat.
fn sliced(site: &Site) -> Result<(Vec<Dim>, usize)> {
    let x = site.input(0)?;
    Ok(if site.attr("axis").is_some() {
        (x.shape.to_vec(), site.axis(0, x.rank())?)
    } else {
        (vec![x.elements()], 0)
    })
}

fn running_slices(site: &Site) -> Result<(Vec<usize>, usize)> {
    sliced(site).map(|(shape, axis)| (shape.iter().map(|size| planned(site, size)).collect(), axis))
}

fn compress_rule(site: &Site) -> Facts {
    let (shape, axis) = sliced(site)?;
    let [conditions] = site.ranked(1)?;
    one(
        site.input(0)?.dtype,
        resized(&shape, axis, found(shape[axis].minimum(conditions))),
    )
}

fn unique_rule(site: &Site) -> Facts {
    let (shape, axis) = sliced(site)?;
    let distinct = found(shape[axis].clone());
    let list = |length: &Dim| tensor(DType::I64, [length]);
    Ok(vec![
        tensor(site.input(0)?.dtype, resized(&shape, axis, &distinct)),
        list(&distinct),
        list(&shape[axis]),
        list(&distinct),
    ])
}

/// The order of numbers, with NaNs above all others.
pub(crate) fn order<L: Number>(a: L, b: L) -> Ordering {
    a.partial_cmp(&b)
        .unwrap_or_else(|| a.is_unordered().cmp(&b.is_unordered()))
}

fn top_k_kernel(site: &Site) -> Result<Kernel> {
    let x = site.input(0)?;
    let line = Type::new(DType::U64, [&x.shape[site.axis(-1, x.rank())?]]);
    Ok(in_lanes!(site; f32, f64, i64, u64 => top_k::<L>)?.with_scratch(site, &line))
}

fn top_k<L: Number>(call: &mut Call) -> Result<()> {
    let site = call.site();
    let x = call.elements::<L>(0);
    let shape = call.input(0)?.shape();
    let axis = site.axis(-1, shape.len())?;
    let is_largest = site.flag("largest", true);
    let (outer, size, inner) = around(shape, axis);
    let k = site.scalar("k", 1)?.map_or(0, |k| planned(&site, &k));
    let values = call.output::<L>(0)?;
    let indices = call.output::<i64>(1)?;
    let ranking = call.scratch::<usize>(size)?;
    for (slab, line) in (0..outer).flat_map(|slab| (0..inner).map(move |line| (slab, line))) {
        let element = |index: usize| x[(slab * size + index) * inner + line];
        let compare = |a: &usize, b: &usize| {
            let rising = order(element(*a), element(*b));
            if is_largest { rising.reverse() } else { rising }.then(a.cmp(b))
        };
        for (index, entry) in ranking.iter_mut().enumerate() {
            *entry = index;
        }
        ranking.select_nth_unstable_by(k - 1, compare);
        ranking[..k].sort_unstable_by(compare);
        for (rank, &index) in ranking[..k].iter().enumerate() {
            let at = (slab * k + rank) * inner + line;
            if let Some(value) = values.get_mut(at) {
                *value = element(index);
            }
            if let Some(entry) = indices.get_mut(at) {
                *entry = index as i64;
            }
        }
    }
    Ok(())
}

/// The positions of an operand's elements that are not 0.
fn positions<'a>(x: &Operand<'a>) -> impl Iterator<Item = usize> + use<'a> {
    x.numbers::<f64>()
        .enumerate()
        .filter(|(_, number)| *number != 0.0)
        .map(|(position, _)| position)
}

fn non_zero(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let total = positions(x).count();
    call.set_shape(0, vec![x.shape().len(), total]);
    let target = call.output::<i64>(0)?;
    for (column, position) in positions(x).enumerate() {
        for (axis, index) in coordinates(position, x.shape()) {
            target[axis * total + column] = index as i64;
        }
    }
    Ok(())
}

/// Makes the first output from these slices of the operand.
fn copy_slices<I: Iterator<Item = usize>>(call: &mut Call, indices: impl Fn() -> I) -> Result<()> {
    let x = call.input(0)?;
    let (mut shape, axis) = running_slices(&call.site())?;
    let (outer, size, inner) = around(&shape, axis);
    shape[axis] = indices().count();
    call.set_shape(0, shape);
    let length = inner * width(x);
    let starts = (0..outer).flat_map(|slab| indices().map(move |index| slab * size + index));
    for (target, start) in call.output::<u8>(0)?.chunks_mut(length.max(1)).zip(starts) {
        target.copy_from_slice(&x.elements()[start * length..][..length]);
    }
    Ok(())
}

fn compress(call: &mut Call) -> Result<()> {
    let (shape, axis) = running_slices(&call.site())?;
    let conditions = call.input(1)?;
    ensure!(
        conditions.dtype() == DType::Bool,
        "type mismatch: the condition must be bool, but is {}",
        conditions.ty()
    );
    copy_slices(call, || positions(conditions).take_while(|&index| index < shape[axis]))
}

fn unique<L: Number>(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let (shape, axis) = running_slices(&call.site())?;
    let (outer, size, inner) = around(&shape, axis);
    let slice =
        |index: usize| (0..outer * inner).map(move |at| x.get::<L>((at / inner * size + index) * inner + at % inner));
    let compare = |a: usize, b: usize| {
        slice(a)
            .zip(slice(b))
            .map(|(a, b)| order(a, b))
            .find(|order| order.is_ne())
    };
    let (sorted, groups) = call.scratch::<usize>(3 * size)?.split_at_mut(size);
    for (index, entry) in sorted.iter_mut().enumerate() {
        *entry = index;
    }
    sorted.sort_unstable_by(|&a, &b| compare(a, b).unwrap_or(a.cmp(&b)));
    // Where each group of equal slices starts and ends among the sorted.
    let groups = groups.as_chunks_mut::<2>().0;
    let mut distinct = 0;
    let mut end = 0;
    for members in sorted.chunk_by(|&a, &b| compare(a, b).is_none()) {
        groups[distinct] = [end, end + members.len()];
        distinct += 1;
        end += members.len();
    }
    let groups = &mut groups[..distinct];
    if !call.site().flag("sorted", true) {
        groups.sort_unstable_by_key(|[start, _]| sorted[*start]);
    }
    let firsts = || groups.iter().map(|[start, _]| sorted[*start]);
    copy_slices(call, firsts)?;
    for output in [1, 3] {
        call.set_shape(output, vec![distinct]);
    }
    call.write(1, firsts().map(|first| first as i64))?;
    call.write(3, groups.iter().map(|[start, end]| (end - start) as i64))?;
    let inverse = call.output::<i64>(2)?;
    for (group, &[start, end]) in groups.iter().enumerate() {
        for &index in &sorted[start..end] {
            if let Some(entry) = inverse.get_mut(index) {
                *entry = group as i64;
            }
        }
    }
    Ok(())
}
