//! The ops that move elements or reduce them, and so have axes or can share their operands' bytes.

use lowtide_core::ir::{Dim, Layout, Window};
use lowtide_core::op::{Axis, OpDef, Part, Site, UNPADDED};
use lowtide_core::{Result, ensure, register_op};

use super::{Facts, ZERO, axis_of, constant, declared, moved, op, option, result};

/// The attribute that says that a `GATHER` or a `SLICE` takes one unbroken run, from this element on.
pub const START: &str = "start";

/// The interpreter runs such an op all the same. In its operand's own place, it copies each element onto itself.
const fn reshaping(name: &'static str) -> OpDef {
    declared(name).view(|site, _, strides| {
        let is_whole = site.input(0).ok()?.elements() == site.output(0)?.elements();
        run_from(site, strides, 0).filter(|_| is_whole)
    })
}

const fn selecting(name: &'static str) -> OpDef {
    declared(name)
        .samples(&[0])
        .view(|site, _, strides| run_from(site, strides, site.int(START)?))
}

const fn reducing(name: &'static str) -> OpDef {
    op(name, 2..=2, reduced).axes(reducing_axes)
}

register_op!(
    reshaping("tflite.RESHAPE"),
    reshaping("tflite.SQUEEZE"),
    reshaping("tflite.EXPAND_DIMS"),
    selecting("tflite.GATHER"),
    selecting("tflite.SLICE"),
    reducing("tflite.MEAN"),
    reducing("tflite.SUM"),
    reducing("tflite.REDUCE_MAX"),
    op("tflite.PAD", 2..=3, padded).axes(padding_axes),
    op("tflite.TRANSPOSE", 2..=2, transposed).axes(|site| {
        let order = permutation(site)?.unwrap_or_default();
        Ok(order
            .into_iter()
            .enumerate()
            .map(|(to, from)| moved(from, to))
            .collect())
    }),
    op("tflite.CONCATENATION", 1..=usize::MAX, joined)
        .axes(joining_axes)
        .assembly(parts),
);

fn run_from(site: &Site, strides: &[Dim], start: i64) -> Option<Window> {
    let from = site.input(0).ok()?;
    let to = site.output(0)?;
    let is_dense = Layout::from_strides(&from.shape, strides.to_vec()) == Layout::Dense;
    (is_dense && from.dtype == to.dtype).then(|| Window::new(start, Layout::dense_strides(&to.shape)))
}

/// What a `PAD` puts before and after each axis, if that is a constant.
pub fn margins(site: &Site) -> Option<Vec<[i64; 2]>> {
    let numbers = constant(site, 1).filter(|_| site.node().op == "tflite.PAD" && site.operand(2).is_none())?;
    let mut margins = numbers.as_chunks().0.to_vec();
    if margins.len() != site.input(0).ok()?.rank() || numbers.iter().any(|&margin| margin < 0) {
        return None;
    }
    if let Some(axis) = site.int(UNPADDED) {
        *margins.get_mut(axis as usize)? = [0, 0];
    }
    Some(margins)
}

fn padded(site: &Site) -> Facts {
    let Some(margins) = margins(site) else {
        return Ok(Vec::new());
    };
    let sizes = site.input(0)?.shape.iter().zip(margins);
    result(site, sizes.map(|(size, [before, after])| size + (before + after)))
}

fn padding_axes(site: &Site) -> Result<Vec<Axis>> {
    let zero = site.int(ZERO).unwrap_or(0) as f64;
    let along = |(axis, margin): (usize, [i64; 2])| match margin {
        [0, 0] => moved(axis, axis),
        _ => moved(axis, axis)
            .with_halo(1, 1, margin.map(|elements| elements as u64))
            .with_padding(zero, 1),
    };
    Ok(margins(site).into_iter().flatten().enumerate().map(along).collect())
}

fn permutation(site: &Site) -> Result<Option<Vec<usize>>> {
    let Some(order) = constant(site, 1) else {
        return Ok(None);
    };
    let rank = site.input(0)?.rank();
    let axes: Vec<_> = order.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<_>>()?;
    let is_complete = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    ensure!(is_complete, "{order:?} is no order of {rank} axes");
    Ok(Some(axes))
}

fn transposed(site: &Site) -> Facts {
    let shape = &site.input(0)?.shape;
    match permutation(site)? {
        Some(order) => result(site, order.into_iter().map(|axis| shape[axis].clone())),
        None => Ok(Vec::new()),
    }
}

/// For each axis of a reduction's output, the operand's axis that it is, or `None` where that was reduced to 1.
fn survivors(site: &Site) -> Result<Option<Vec<Option<usize>>>> {
    let Some(listed) = constant(site, 1) else {
        return Ok(None);
    };
    let rank = site.input(0)?.rank();
    let reduced: Vec<_> = listed.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<_>>()?;
    let mut axes: Vec<_> = (0..rank)
        .map(|axis| (!reduced.contains(&axis)).then_some(axis))
        .collect();
    if option(site.node(), "keep_dims").unwrap_or(0) == 0 {
        axes.retain(Option::is_some);
    }
    Ok(Some(axes))
}

fn reduced(site: &Site) -> Facts {
    let shape = &site.input(0)?.shape;
    match survivors(site)? {
        Some(axes) => result(
            site,
            axes.into_iter()
                .map(|axis| axis.map_or(1.into(), |axis| shape[axis].clone())),
        ),
        None => Ok(Vec::new()),
    }
}

/// A total of pieces would round otherwise, so only the axes that survive can be cut.
fn reducing_axes(site: &Site) -> Result<Vec<Axis>> {
    let axes = survivors(site)?.into_iter().flatten().enumerate();
    Ok(axes.filter_map(|(to, from)| Some(moved(from?, to))).collect())
}

fn joining_axis(site: &Site) -> Result<usize> {
    axis_of(option(site.node(), "axis").unwrap_or(0), site.input(0)?.rank())
}

fn joined(site: &Site) -> Facts {
    let axis = joining_axis(site)?;
    let first = site.input(0)?;
    let mut shape = first.shape.to_vec();
    for slot in 1..site.node().inputs.len() {
        let part = site.input(slot)?;
        let agrees = |other: usize| other == axis || !site.differ(&shape[other], &part.shape[other]);
        let fits = (part.dtype, part.rank()) == (first.dtype, first.rank()) && (0..shape.len()).all(agrees);
        ensure!(fits, "shape mismatch: {part} cannot follow {first} along axis {axis}");
        shape[axis] = &shape[axis] + &part.shape[axis];
    }
    result(site, shape)
}

fn joining_axes(site: &Site) -> Result<Vec<Axis>> {
    let joined = joining_axis(site)?;
    let others = (0..site.input(0)?.rank()).filter(|&axis| axis != joined);
    Ok(others
        .map(|axis| Axis::new(vec![Some(axis); site.node().inputs.len()], [Part::Along(axis)]))
        .collect())
}

fn parts(site: &Site) -> Option<Vec<Dim>> {
    let axis = joining_axis(site).ok()?;
    if site.output(0)?.shape[..axis].iter().any(|size| *size != 1) {
        return None;
    }
    let mut starts = Vec::new();
    let mut next = Dim::from(0);
    for slot in 0..site.node().inputs.len() {
        starts.push(next.clone());
        next = next + site.input(slot).ok()?.elements();
    }
    Some(starts)
}
