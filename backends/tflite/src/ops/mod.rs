//! TFLite's ops, under names such as `tflite.CONV_2D`. Images are NHWC.
//!
//! They have no kernels here: the interpreter runs them. An op without a definition stays where it is, and runs once.

mod looping;
mod movement;
mod window;

pub use looping::{LOOP, Loop, Touches};
use lowtide_core::ir::{Attr, Attrs, Dim, Fact, Node, Type};
use lowtide_core::op::{AttrKind, Axis, OpDef, Part, Site, UNPADDED};
use lowtide_core::{Result, bail, ensure, register_op};
pub use movement::{START, margins};
pub use window::{SAME, SCALES, Slide, VALID};

use crate::format::Tensor;

pub const PREFIX: &str = "tflite.";

/// The attributes: an operator's builtin options, its other fields, and the positions of its intermediate tensors.
pub const OPTIONS: &str = "options";
pub const FIELDS: &str = "fields";
pub const INTERMEDIATES: &str = "intermediates";
/// A digest of the scales and zero points of its operands and outputs.
pub const QUANTIZATION: &str = "quantization";
/// The element type of its output, where that is not its operand's.
const TO: &str = "to";
/// The number that stands for zero in what it pads.
const ZERO: &str = "zero";

const ATTRS: &[(&str, AttrKind)] = &[
    (OPTIONS, AttrKind::Any),
    (FIELDS, AttrKind::Any),
    (INTERMEDIATES, AttrKind::Ints),
    (QUANTIZATION, AttrKind::Text),
    (TO, AttrKind::Text),
    (ZERO, AttrKind::Int),
    (SCALES, AttrKind::Ints),
    (START, AttrKind::Int),
    (UNPADDED, AttrKind::Int),
];

type Facts = Result<Vec<Fact>>;

const fn op(name: &'static str, operands: std::ops::RangeInclusive<usize>, infer: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, operands, infer).attrs(ATTRS)
}

/// A pure op whose outputs are as the file declares them.
const fn declared(name: &'static str) -> OpDef {
    op(name, 1..=usize::MAX, |_| Ok(Vec::new()))
}

/// Chunks compute junk beyond the edges, so an op that fails on some numbers, as `DIV` and `RSQRT` do, cannot be one.
const fn elementwise(name: &'static str) -> OpDef {
    op(name, 1..=2, broadcast).elementwise()
}

register_op!(
    elementwise("tflite.ABS"),
    elementwise("tflite.ADD"),
    elementwise("tflite.CAST"),
    elementwise("tflite.DEQUANTIZE"),
    elementwise("tflite.ELU"),
    elementwise("tflite.HARD_SWISH"),
    elementwise("tflite.LEAKY_RELU"),
    elementwise("tflite.LOGISTIC"),
    elementwise("tflite.MAXIMUM"),
    elementwise("tflite.MINIMUM"),
    elementwise("tflite.MUL"),
    elementwise("tflite.NEG"),
    elementwise("tflite.PRELU"),
    elementwise("tflite.QUANTIZE"),
    elementwise("tflite.RELU"),
    elementwise("tflite.RELU6"),
    elementwise("tflite.SQUARE"),
    elementwise("tflite.SQUARED_DIFFERENCE"),
    elementwise("tflite.SUB"),
    elementwise("tflite.TANH"),
    declared("tflite.FULLY_CONNECTED").flops(|site| products(site, site.output(0)?, 1, 1)),
    declared("tflite.TRANSPOSE_CONV").flops(|site| {
        let filter = &site.input(1).ok()?.shape;
        Some(2.0 * count(site, &site.input(2).ok()?.shape)? * count(site, filter.get(..3)?)?)
    }),
    declared("tflite.ARG_MAX"),
    declared("tflite.BATCH_TO_SPACE_ND"),
    declared("tflite.DEPTH_TO_SPACE"),
    declared("tflite.DIV"),
    declared("tflite.EXP"),
    declared("tflite.L2_NORMALIZATION"),
    declared("tflite.LOG"),
    declared("tflite.LOG_SOFTMAX"),
    declared("tflite.MIRROR_PAD"),
    declared("tflite.PACK"),
    declared("tflite.PADV2"),
    declared("tflite.RSQRT"),
    declared("tflite.SHAPE"),
    declared("tflite.SOFTMAX"),
    declared("tflite.SPACE_TO_BATCH_ND"),
    declared("tflite.SPACE_TO_DEPTH"),
    declared("tflite.SPLIT"),
    declared("tflite.SPLIT_V"),
    declared("tflite.SQRT"),
    declared("tflite.STRIDED_SLICE"),
    declared("tflite.UNPACK"),
);

/// Tells a node what its rules must know of its first operand and output, and cannot see in a piece of them.
pub fn annotate(node: &mut Node, input: &Tensor, output: &Tensor) {
    let Ok(Some(def)) = OpDef::named(&node.op) else { return };
    if def.has_axes() && input.dtype() != output.dtype() {
        node.attrs.insert(TO.into(), output.dtype().name().into());
    }
    let zero = match node.op.as_str() {
        "tflite.CONV_2D" | "tflite.DEPTHWISE_CONV_2D" => input.zero_point(),
        "tflite.PAD" => output.zero_point(),
        _ => 0,
    };
    if zero != 0 {
        node.attrs.insert(ZERO.into(), zero.into());
    }
    if node.op.starts_with("tflite.RESIZE_")
        && let Some(scales) = window::exact_scales(&input.shape, &output.shape)
    {
        node.attrs.insert(SCALES.into(), scales.into());
    }
}

/// A builtin option of a node.
pub fn option(node: &Node, name: &str) -> Option<i64> {
    match node.attrs.get(OPTIONS)? {
        Attr::Map(options) => options.get(name)?.as_int(),
        _ => None,
    }
}

pub fn set_option(node: &mut Node, name: &str, value: i64) {
    if let Attr::Map(options) = node.attrs.entry(OPTIONS.into()).or_insert(Attr::Map(Attrs::new())) {
        options.insert(name.into(), value.into());
    }
}

/// The numbers in an operand, if it is a small constant.
fn constant(site: &Site, slot: usize) -> Option<Vec<i64>> {
    let fact = site.operand(slot).filter(|fact| fact.is_small())?;
    let numbers = fact.data()?.ints()?;
    numbers
        .into_iter()
        .map(|number| i32::try_from(number).ok().map(i64::from))
        .collect()
}

/// The one output of a node, with this shape.
fn result(site: &Site, shape: impl IntoIterator<Item = Dim>) -> Facts {
    let dtype = match site.text(TO) {
        Some(name) => name.parse()?,
        None => site.input(0)?.dtype,
    };
    Ok(vec![Type::new(dtype, shape).into()])
}

fn broadcast(site: &Site) -> Facts {
    let first = site.input(0)?;
    let second = site.input(1).unwrap_or(first);
    let (long, short) = if first.rank() < second.rank() {
        (second, first)
    } else {
        (first, second)
    };
    let mut shape = long.shape.to_vec();
    for (size, other) in shape.iter_mut().rev().zip(short.shape.iter().rev()) {
        if *size == 1 {
            *size = other.clone();
        }
        ensure!(
            *other == 1 || !site.differ(size, other),
            "shape mismatch: {first} and {second} do not broadcast"
        );
    }
    result(site, shape)
}

fn count(site: &Site, shape: &[Dim]) -> Option<f64> {
    shape.iter().map(|size| Some(size.at(site.sizes())? as f64)).product()
}

/// The operations for an output of which each element takes a product with the axes of a filter from `first_axis` on.
fn products(site: &Site, output: &Type, slot: usize, first_axis: usize) -> Option<f64> {
    let filter = site.input(slot).ok()?.shape.get(first_axis..)?;
    Some(2.0 * count(site, &output.shape)? * count(site, filter)?)
}

/// An axis of the first operand that is one of the output.
fn moved(from: usize, to: usize) -> Axis {
    Axis::new([Some(from)], [Part::Along(to)])
}

/// An axis that may count from the end.
fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    if !(-rank..rank).contains(&axis) {
        bail!("there is no axis {axis} among {rank}");
    }
    Ok(axis.rem_euclid(rank) as usize)
}
