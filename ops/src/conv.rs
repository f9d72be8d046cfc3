//! Convolution and its transpose.

use crate::prelude::*;
use crate::window::{Slide, output_shape};

/// The attributes of a transposed convolution. A plain one takes all but the last two.
const ALL_ATTRS: Signature = &[
    ("auto_pad", Text),
    ("dilations", Ints),
    ("group", Int),
    ("kernel_shape", Ints),
    ("pads", Ints),
    ("strides", Ints),
    ("output_padding", Ints),
    ("output_shape", Ints),
];
pub(crate) const CONV_ATTRS: Signature = ALL_ATTRS.split_at(6).0;

register_op! {
    OpDef::new("Conv", 2..=3, |site| one(common_dtype(site, 0..3)?, conv_shape(site, 1, 2)?))
        .attrs(CONV_ATTRS)
        .flops(conv_flops::<1>),
    OpDef::new("ConvTranspose", 2..=3, transposed_rule)
        .attrs(ALL_ATTRS)
        .flops(|site| Some(per_input::<2>(site)? * work(site, &site.input(1).ok()?.shape[1..])?)),
}

/// The image, the filters in the slot `filters`, and the number of groups.
fn operands<'a>(site: &Site<'a>, filters: usize) -> Result<(&'a Type, &'a Type, i64)> {
    let (x, w, groups) = (site.at_least(0, 3)?, site.input(filters)?, site.positive("group", Some(1))?);
    ensure!(x.rank() == w.rank(), "shape mismatch: {x} and its filters {w} differ in rank");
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
    Ok(output_shape(&x.shape[0], &w.shape[0], Slide::forward(site, &x.shape[2..], &w.shape[2..])?))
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
    one(common_dtype(site, 0..3)?, output_shape(&x.shape[0], &channels[0], slides))
}
