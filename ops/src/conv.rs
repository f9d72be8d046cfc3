//! Convolution and its transpose.

use crate::activation::followed_by_activation;
use crate::convolve::Convolution;
use crate::gemm::Multiply;
use crate::grid::Grid;
use crate::prelude::*;
use crate::window::{Slide, output_shape, window_attrs};

pub(crate) const CONV_ATTRS: Signature = window_attrs![("group", Int)];

register_op!(
    OpDef::new("Conv", 2..=3, conv_rule)
        .takes(&[FLOATS_22])
        .attrs(CONV_ATTRS)
        .requires(windows_fit)
        .axes(conv_axes)
        .flops(conv_flops::<1>)
        .kernel(|site| {
            let kernel = in_lanes!(site; f32, f64 => |call| conv::<L>(call).map(drop))?;
            Ok(convolution(site, 1)?.with_scratch(kernel, site, site.input(0)?.dtype))
        }),
    OpDef::new("ConvTranspose", 2..=3, transposed_rule)
        .takes(&[FLOATS_22])
        .attrs(window_attrs![
            ("group", Int),
            ("output_padding", Ints),
            ("output_shape", Ints)
        ])
        .axes(transposed_axes)
        .flops(|site| Some(per_input::<2>(site)? * work(site, &site.input(1).ok()?.shape[1..])?))
        .kernel(|site| {
            let kernel = in_lanes!(site; f32, f64 => conv_transpose::<L>)?;
            Ok(transposed(site)?.with_scratch(kernel, site, site.input(0)?.dtype))
        }),
    OpDef::new("DeformConv", 3..=5, |site| one(
        common_dtype(site, 0..5)?,
        conv_shape(site, 1, 3)?
    ))
    .since(19)
    .takes(&[FLOATS_22])
    .attrs(window_attrs![("group", Int), ("offset_group", Int)])
    .flops(conv_flops::<1>),
    OpDef::new("com.microsoft.FusedConv", 2..=4, conv_rule)
        .attrs(window_attrs![
            ("group", Int),
            ("activation", Text),
            ("activation_params", Floats)
        ])
        .axes(fused_axes)
        .flops(conv_flops::<1>)
        .kernel(|site| Ok(convolution(site, 1)?.with_scratch(followed_by_activation(site, conv)?, site, DType::F32))),
);

fn conv_rule(site: &Site) -> Facts {
    let shape = conv_shape(site, 1, 2)?;
    broadcasts_to(site, 3, &shape)?;
    one(common_dtype(site, 0..4)?, shape)
}

/// Along each spatial axis that is not empty, at least one window fits.
fn windows_fit(site: &Site) -> Vec<Dim> {
    let (Ok(x), Some(y)) = (site.input(0), site.output(0)) else {
        return Vec::new();
    };
    x.shape
        .iter()
        .zip(y.shape.iter())
        .skip(2)
        .map(|(input, output)| output - input.minimum(&1.into()))
        .collect()
}

/// The image, the filters in the slot `filters`, and the number of groups.
fn operands<'a>(site: &Site<'a>, filters: usize) -> Result<(&'a Type, &'a Type, i64)> {
    let x = site.at_least(0, 3)?;
    let w = site.input(filters)?;
    let groups = site.positive("group", Some(1))?;
    ensure!(
        x.rank() == w.rank(),
        "shape mismatch: {x} and its filters {w} differ in rank"
    );
    let stated = site.list("kernel_shape", MANY)?.or([]).unwrap_or_default();
    ensure!(
        stated.is_empty() || agree(site, &stated, &w.shape[2..]),
        "shape mismatch: `kernel_shape` is {stated:?}, but the filters are {w}"
    );
    ensure!(
        !site.differ(&(&w.shape[0] / groups * groups), &w.shape[0]),
        "shape mismatch: {w} has no {groups} equal groups"
    );
    Ok((x, w, groups))
}

/// The shape of a convolution of the first operand, with its filters and bias in these slots.
pub(crate) fn conv_shape(site: &Site, filters: usize, bias: usize) -> Result<Vec<Dim>> {
    let (x, w, groups) = operands(site, filters)?;
    let channels = &w.shape[1] * groups;
    ensure!(
        !site.differ(&x.shape[1], &channels),
        "shape mismatch: the filters {w} take {channels} channels, but get {x}"
    );
    expect_shape(site, bias, &w.shape[..1])?;
    Ok(output_shape(
        &x.shape[0],
        &w.shape[0],
        Slide::forward(site, &x.shape[2..], &w.shape[2..])?,
    ))
}

/// The batch and the spatial axes of a convolution with the filters in this slot, which pads with `fill`.
pub(crate) fn image_axes(site: &Site, filters: usize, fill: Option<f64>) -> Axes {
    let (x, w, _) = operands(site, filters)?;
    let slides = Slide::forward(site, &x.shape[2..], &w.shape[2..])?;
    let spatial = Slide::forward_axes(site, &slides, fill);
    Ok([carried(site, 0, 0)].into_iter().chain(spatial).collect())
}

/// Whether a convolution has one group. The channels of any other cannot be cut, as a piece would need another `group`.
pub(crate) fn is_dense(site: &Site) -> bool {
    site.int("group").unwrap_or(1) == 1
}

/// The output's and the input's channels, which lie along these axes of the filters.
fn channel_axes(site: &Site, [outputs, inputs]: [usize; 2]) -> Vec<Axis> {
    let mut axes = Vec::new();
    if is_dense(site) {
        axes.push(giving(site, &[1]).cutting(site, [1], outputs).cutting(site, [2], 0));
        // Each term would add the bias again.
        if site.operand(2).is_none() && can_accumulate(site) {
            axes.push(Axis::new([Some(1), Some(inputs)], [Part::Sum]));
        }
    }
    axes
}

fn conv_axes(site: &Site) -> Axes {
    Ok([image_axes(site, 1, Some(0.0))?, channel_axes(site, [0, 1])].concat())
}

/// The axes of a convolution that an addend and an activation follow.
fn fused_axes(site: &Site) -> Axes {
    let shape = conv_shape(site, 1, 2)?;
    let with_addend = |axis: Axis| match axis.outputs[..] {
        // The addend would have to move at the output's pace, and the image at its own.
        _ if axis.halo.is_some() && site.operand(3).is_some() => None,
        [Part::Along(along)] => axis.cutting_broadcast(site, 3, &shape, along),
        _ => None,
    };
    Ok(conv_axes(site)?.into_iter().filter_map(with_addend).collect())
}

fn transposed_axes(site: &Site) -> Axes {
    let (x, w, _) = operands(site, 1)?;
    let slides = Slide::backward(site, &x.shape[2..], &w.shape[2..])?;
    let spatial = slides
        .iter()
        .zip(2..)
        .filter_map(|(slide, axis)| slide.backward_axis(site, axis));
    Ok([carried(site, 0, 0)]
        .into_iter()
        .chain(spatial)
        .chain(channel_axes(site, [1, 0]))
        .collect())
}

pub(crate) fn conv_flops<const FILTERS: usize>(site: &Site) -> Option<f64> {
    Some(per_output::<2>(site)? * work(site, &site.input(FILTERS).ok()?.shape[1..])?)
}

fn transposed_rule(site: &Site) -> Facts {
    let (x, w, groups) = operands(site, 1)?;
    ensure!(
        !site.differ(&x.shape[1], &w.shape[0]),
        "shape mismatch: the filters {w} take {} channels, but get {x}",
        w.shape[0]
    );
    let channels = [&w.shape[1] * groups];
    expect_shape(site, 2, &channels)?;
    let slides = Slide::backward(site, &x.shape[2..], &w.shape[2..])?;
    one(
        common_dtype(site, 0..3)?,
        output_shape(&x.shape[0], &channels[0], slides),
    )
}

/// The convolution of the first operand with the filters in this slot, at the sizes to plan for.
pub(crate) fn convolution(site: &Site, filters: usize) -> Result<Convolution> {
    let (x, w, groups) = operands(site, filters)?;
    let grid = Grid::forward(site, &Slide::forward(site, &x.shape[2..], &w.shape[2..])?);
    Ok(Convolution::new(
        grid,
        groups as usize,
        [0, 1].map(|axis| planned(site, &w.shape[axis])),
        false,
    ))
}

fn transposed(site: &Site) -> Result<Convolution> {
    let (x, w, groups) = operands(site, 1)?;
    let grid = Grid::backward(site, &Slide::backward(site, &x.shape[2..], &w.shape[2..])?);
    Ok(Convolution::new(
        grid,
        groups as usize,
        [0, 1].map(|axis| planned(site, &w.shape[axis])),
        true,
    ))
}

fn conv<'a, L: Multiply>(call: &mut Call<'a>) -> Result<&'a mut [L]> {
    let shape = call.shape(0);
    let target = call.output::<L>(0)?;
    convolution(&call.site(), 1)?.run([0, 1, 2].map(|slot| call.elements(slot)), target, call)?;
    if let Some(addend) = call.operand(3) {
        target
            .iter_mut()
            .zip(addend.broadcast(&shape).numbers())
            .for_each(|(sum, addend)| *sum = sum.plus(addend));
    }
    Ok(target)
}

fn conv_transpose<L: Multiply>(call: &mut Call) -> Result<()> {
    transposed(&call.site())?.run([0, 1, 2].map(|slot| call.elements::<L>(slot)), call.output(0)?, call)
}
