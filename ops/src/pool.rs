//! Pooling over a sliding window, and its inverse.

use crate::grid::Grid;
use crate::prelude::*;
use crate::stencil::{self, Stencil};
use crate::window::{Slide, kernel_shape, output_shape, window_attrs};

const fn pool(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 1..=1, rule).axes(pool_axes).flops(pool_flops)
}

register_op!(
    pool("MaxPool", max_pool_rule)
        .takes(&[FLOATS_22.since(12, &[I8, U8])])
        .attrs(window_attrs![("ceil_mode", Int), ("storage_order", Int)])
        .kernel(|site| {
            if site.has_output(1) {
                pooling(site, locate_maxima)
            } else {
                pooling(site, max_pool)
            }
        }),
    pool("AveragePool", pool_rule)
        .takes(&[FLOATS_22])
        .attrs(window_attrs![("ceil_mode", Int), ("count_include_pad", Int)])
        .kernel(|site| {
            Ok(pooling(site, average_pool)?.with_scratch(site, &piece(DType::F32, grid(site)?.places())))
        }),
    pool("LpPool", pool_rule)
        .takes(&[FLOATS_22])
        .attrs(window_attrs![("ceil_mode", Int), ("p", Int)])
        .kernel(|site| pooling(site, lp_pool)),
    OpDef::new("MaxUnpool", 2..=3, unpool_rule)
        .since(9)
        .takes(&[FLOATS_22, INT64])
        .attrs(window_attrs![])
        .kernel(|_| Ok(Kernel::new(unpool))),
);

/// The shape that pooling gives for an operand of this shape.
pub(crate) fn pooled(site: &Site, shape: &[Dim]) -> Result<Vec<Dim>> {
    Ok(output_shape(&shape[0], &shape[1], slides(site, shape)?))
}

fn slides(site: &Site, shape: &[Dim]) -> Result<Vec<Slide>> {
    Slide::pooling(site, &shape[2..], &kernel_shape(site, shape.len() - 2)?)
}

fn pool_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 3)?;
    one(x.dtype, pooled(site, &x.shape)?)
}

fn pool_axes(site: &Site) -> Axes {
    let slides = slides(site, &site.input(0)?.shape)?;
    let counts_padding = site.flag("count_include_pad", false) && !site.flag("ceil_mode", false);
    let fill = match site.node().op.as_str() {
        "MaxPool" => Some(f64::NEG_INFINITY),
        "AveragePool" if !counts_padding => None,
        _ => Some(0.0),
    };
    let spatial = Slide::forward_axes(site, &slides, fill);
    // The indices of maxima count through the whole operand.
    Ok([0, 1]
        .map(|axis| carried(site, axis, axis))
        .into_iter()
        .chain(spatial)
        .filter(|_| !site.has_output(1))
        .collect())
}

fn max_pool_rule(site: &Site) -> Facts {
    let mut facts = pool_rule(site)?;
    facts.push(facts[0].ty.with_dtype(DType::I64).into());
    Ok(facts)
}

fn unpool_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 3)?;
    let slides = Slide::backward(site, &x.shape[2..], &kernel_shape(site, x.rank() - 2)?)?;
    expect_shape(site, 1, &x.shape)?;
    ensure!(
        site.input(1)?.dtype.is_integer(),
        "type mismatch: the indices must be integers"
    );
    match site.list("output_shape", 2)? {
        List::Absent => one(x.dtype, output_shape(&x.shape[0], &x.shape[1], slides)),
        list => one(x.dtype, list.or([]).unwrap_or_else(|| unknown(x.rank()))),
    }
}

pub(crate) fn pool_flops(site: &Site) -> Option<f64> {
    Some(
        per_output::<1>(site)?
            * site
                .ints("kernel_shape")?
                .iter()
                .map(|&taps| taps as f64)
                .product::<f64>(),
    )
}

fn grid(site: &Site) -> Result<Grid> {
    Ok(Grid::forward(site, &slides(site, &site.input(0)?.shape)?))
}

fn pooling(site: &Site, run: fn(&Grid, &mut Call) -> Result<()>) -> Result<Kernel> {
    let dtype = site.input(0)?.dtype;
    ensure!(
        dtype == DType::F32 || dtype.bits() <= 16,
        "there is no kernel for {dtype}"
    );
    let kernel = converting(site, move |call| run(&grid(&call.site())?, call))?.in_lane::<f32>(site, dtype)?;
    let pieces = stencil::scratch(&grid(site)?).map(|count| piece(DType::F32, count));
    Ok(pieces
        .iter()
        .fold(kernel, |kernel, piece| kernel.with_scratch(site, piece)))
}

/// Folds each window from `start`, which also stands in for the padding, and hands each plane of results to `finish`.
fn fold_windows(
    grid: &Grid,
    call: &mut Call,
    start: f32,
    step: impl Fn(f32, f32) -> f32,
    finish: impl Fn(&mut [f32]),
) -> Result<()> {
    let x = call.elements(0);
    let mut stencil = Stencil::new(grid, start, call)?;
    let taps = vec![(); grid.taps()];
    for (index, target) in call.output(0)?.chunks_mut(grid.places()).enumerate() {
        stencil.load(&x[index * grid.field()..][..grid.field()]);
        stencil.fold(start, &taps, |folded, x, ()| step(folded, x), target);
        finish(target);
    }
    Ok(())
}

fn max_pool(grid: &Grid, call: &mut Call) -> Result<()> {
    fold_windows(grid, call, f32::NEG_INFINITY, Number::larger, |_| {})
}

fn average_pool(grid: &Grid, call: &mut Call) -> Result<()> {
    let counts = call.scratch::<f32>(grid.places())?;
    let with_padding = call.site().flag("count_include_pad", false);
    // ONNX's examples count what `ceil_mode` hangs over the edge as padding. PyTorch, which always writes `pads`, does not.
    let shape = call.shape(0);
    let counts_all = with_padding && call.site().attr("pads").is_none();
    for (place, count) in counts.iter_mut().enumerate() {
        let covered = |(axis, index): (usize, usize)| grid.tracks[axis].covered(index, with_padding) as f32;
        *count = if counts_all {
            grid.taps() as f32
        } else {
            coordinates(place, &shape[2..]).map(covered).product()
        };
    }
    fold_windows(grid, call, 0.0, Number::plus, |sums| {
        for (sum, count) in sums.iter_mut().zip(&*counts) {
            *sum /= count;
        }
    })
}

fn lp_pool(grid: &Grid, call: &mut Call) -> Result<()> {
    let p = call.site().positive("p", Some(2))? as i32;
    let root = |sums: &mut [f32]| {
        for sum in sums.iter_mut() {
            *sum = sum.powf((p as f32).recip());
        }
    };
    fold_windows(grid, call, 0.0, |sum, x| sum + x.abs().powi(p), root)
}

/// Max pooling that also says where each maximum is.
fn locate_maxima(grid: &Grid, call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let field = grid.field();
    let places = grid.places();
    let maxima = call.output::<f32>(0)?;
    let indices = call.output::<i64>(1)?;
    let numbers = x.elements::<f32>();
    indices.fill(-1);
    for (plane, indices) in indices.chunks_mut(places).enumerate() {
        for run in (0..grid.taps()).flat_map(|tap| grid.runs(tap, 0..places)) {
            for (best, at) in indices[run.place..][..run.length]
                .iter_mut()
                .zip((plane * field + run.element..).step_by(grid.step()))
            {
                if *best < 0 || numbers[at] > numbers[*best as usize] {
                    *best = at as i64;
                }
            }
        }
    }
    for (maximum, &at) in maxima.iter_mut().zip(&*indices) {
        *maximum = usize::try_from(at).map_or(f32::NEG_INFINITY, |at| numbers[at]);
    }
    if call.site().flag("storage_order", false) {
        for at in indices.iter_mut().filter(|at| **at >= 0) {
            let plane = *at as usize / field;
            let sides = &x.shape()[2..];
            *at =
                coordinates(*at as usize, sides).fold(plane, |outer, (axis, index)| outer * sides[axis] + index) as i64;
        }
    }
    Ok(())
}

fn unpool(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let target = call.output::<u8>(0)?;
    let width = width(x);
    target.fill(0);
    for (element, index) in x.elements::<u8>().chunks(width).zip(call.input(1)?.numbers()) {
        let at = crate::index::position(index, target.len() / width)?;
        target[at * width..][..width].copy_from_slice(element);
    }
    Ok(())
}
