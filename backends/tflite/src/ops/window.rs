//! The ops that slide a window over an image, or enlarge it.

use lowtide_core::ir::{DType, Dim};
use lowtide_core::op::{Axis, OpDef, Site, UNPADDED};
use lowtide_core::{Result, bail, ensure, register_op};

use super::{Facts, ZERO, count, moved, op, option, products, result};

/// The values of the option `padding`.
pub const SAME: i64 = 0;
pub const VALID: i64 = 1;
/// The attribute with the factors by which a resizing enlarges the height and the width. It goes before the operand.
pub const SCALES: &str = "scales";

const fn sliding(name: &'static str) -> OpDef {
    op(name, 1..=3, slid).axes(sliding_axes)
}

register_op!(
    sliding("tflite.CONV_2D").flops(|site| products(site, site.output(0)?, 1, 1)),
    sliding("tflite.DEPTHWISE_CONV_2D").flops(|site| {
        let taps = count(site, site.input(1).ok()?.shape.get(1..3)?)?;
        Some(2.0 * taps * count(site, &site.output(0)?.shape)?)
    }),
    sliding("tflite.MAX_POOL_2D"),
    sliding("tflite.AVERAGE_POOL_2D"),
    op("tflite.RESIZE_NEAREST_NEIGHBOR", 2..=2, resized).axes(|site| Ok(resizing_axes(site, 0))),
    op("tflite.RESIZE_BILINEAR", 2..=2, resized).axes(|site| Ok(resizing_axes(site, 1))),
);

/// How a window moves along the height or the width.
pub struct Slide {
    pub axis: usize,
    pub stride: i64,
    /// The elements from its first tap to its last.
    pub span: i64,
    /// What the op pads with, before and after.
    pub padding: [i64; 2],
    pub output: Dim,
}

impl Slide {
    /// `None` unless the node slides a window over an image.
    pub fn of(site: &Site) -> Result<Option<[Self; 2]>> {
        let taps = match site.node().op.as_str() {
            "tflite.CONV_2D" | "tflite.DEPTHWISE_CONV_2D" => match site.input(1)?.fixed_shape().as_deref() {
                Some(&[_, height, width, _]) => [height as i64, width as i64],
                _ => return Ok(None),
            },
            "tflite.MAX_POOL_2D" | "tflite.AVERAGE_POOL_2D" => {
                ["filter_h", "filter_w"].map(|name| option(site.node(), name).unwrap_or(0))
            }
            _ => return Ok(None),
        };
        let image = site.input(0)?;
        ensure!(image.rank() == 4, "it takes an image with four axes, not {image}");
        Ok(Some([Self::along(site, 1, taps[0])?, Self::along(site, 2, taps[1])?]))
    }

    fn along(site: &Site, axis: usize, taps: i64) -> Result<Self> {
        let node = site.node();
        let names = if axis == 1 {
            ["stride_h", "dilation_h"]
        } else {
            ["stride_w", "dilation_w"]
        };
        let [stride, dilation] = names.map(|name| option(node, name).unwrap_or(1));
        let is_in_range = [taps, stride, dilation]
            .iter()
            .all(|number| (1..=i16::MAX.into()).contains(number));
        ensure!(
            is_in_range,
            "its window has {taps} taps, a stride of {stride} and a dilation of {dilation}"
        );
        let span = (taps - 1) * dilation + 1;
        let size = &site.input(0)?.shape[axis];
        let mut slide = Self {
            axis,
            stride,
            span,
            padding: [0, 0],
            output: (size - span + stride) / stride,
        };
        if option(node, "padding").unwrap_or(SAME) == SAME && site.int(UNPADDED) != Some(axis as i64) {
            slide.output = (size + (stride - 1)) / stride;
            let Some(missing) = ((&slide.output - 1) * stride + span - size).fixed() else {
                bail!("its padding depends on {size}")
            };
            slide.padding = halves(missing);
        }
        Ok(slide)
    }

    /// Whether padding an image of this size by `before` is what [`SAME`] would do, for the same output.
    pub fn is_same_as(&self, size: i64, before: i64) -> bool {
        let output = (size + self.stride - 1) / self.stride;
        self.output == output && halves((output - 1) * self.stride + self.span - size)[0] == before
    }

    /// What a node that slides pads with. An average leaves its padding out, which no number stands for.
    pub fn fill(site: &Site) -> Option<f64> {
        match site.node().op.as_str() {
            "tflite.AVERAGE_POOL_2D" => None,
            "tflite.MAX_POOL_2D" => Some(match site.input(0).ok()?.dtype {
                DType::I8 => i8::MIN.into(),
                DType::I16 => i16::MIN.into(),
                _ => f32::MIN.into(),
            }),
            _ => Some(site.int(ZERO).unwrap_or(0) as f64),
        }
    }
}

/// The odd element goes after.
fn halves(missing: i64) -> [i64; 2] {
    let total = missing.max(0);
    [total / 2, total - total / 2]
}

fn slid(site: &Site) -> Facts {
    let Some([rows, columns]) = Slide::of(site)? else {
        return Ok(Vec::new());
    };
    let image = &site.input(0)?.shape;
    let channels = match site.node().op.as_str() {
        "tflite.CONV_2D" => &site.input(1)?.shape[0],
        "tflite.DEPTHWISE_CONV_2D" => &site.input(1)?.shape[3],
        _ => &image[3],
    };
    result(site, [image[0].clone(), rows.output, columns.output, channels.clone()])
}

/// The axis to cut an image along. Only its rows lie one after another, unless it has just one, as sound often does.
fn outer_axis(site: &Site) -> usize {
    let is_one_row = site.input(0).is_ok_and(|image| image.shape[1] == 1);
    if is_one_row { 2 } else { 1 }
}

fn sliding_axes(site: &Site) -> Result<Vec<Axis>> {
    let Some(slides) = Slide::of(site)? else {
        return Ok(Vec::new());
    };
    let slide = &slides[outer_axis(site) - 1];
    let mut axis = moved(slide.axis, slide.axis);
    if slide.span > 1 || slide.stride > 1 {
        axis = axis.with_halo(slide.stride as u64, 1, slide.padding.map(|elements| elements as u64));
        let pads_nothing = slides.iter().all(|slide| slide.padding == [0, 0]);
        if let Some(fill) = Slide::fill(site).or(pads_nothing.then_some(0.0)) {
            axis = axis.with_padding(fill, slide.span as u64);
        }
    }
    Ok(vec![moved(0, 0), axis])
}

/// The factors between two images, if they are powers of two. With others, a piece's positions would round differently.
pub fn exact_scales(input: &[usize], output: &[usize]) -> Option<Vec<i64>> {
    /// The integer kernels count positions in 1,024ths, and need half of a step.
    const MAX_SCALE: usize = 512;
    let scale = |axis: usize| {
        let scale = output[axis].checked_div(input[axis])?;
        (scale.is_power_of_two() && scale <= MAX_SCALE && scale * input[axis] == output[axis]).then_some(scale as i64)
    };
    if input.len() != 4 || output.len() != 4 {
        return None;
    }
    Some(vec![scale(1)?, scale(2)?])
}

fn resized(site: &Site) -> Facts {
    match (&site.input(0)?.shape[..], site.ints(SCALES).as_deref()) {
        ([batch, height, width, channels], Some(&[down @ 1..=512, across @ 1..=512])) => {
            result(site, [batch.clone(), height * down, width * across, channels.clone()])
        }
        (_, Some(_)) => bail!("`{SCALES}` must be two factors for an image"),
        (_, None) => Ok(Vec::new()),
    }
}

/// `reach` is the number of neighbours that an output is mixed from, on either side.
fn resizing_axes(site: &Site, reach: u64) -> Vec<Axis> {
    let Some(scales) = site
        .ints(SCALES)
        .filter(|_| option(site.node(), "align_corners").unwrap_or(0) == 0)
    else {
        return Vec::new();
    };
    let axis = outer_axis(site);
    vec![
        moved(0, 0),
        moved(axis, axis).with_halo(1, scales[axis - 1] as u64, [reach; 2]),
    ]
}
