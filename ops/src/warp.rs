//! Ops that rearrange an image by its geometry.

use crate::prelude::*;
use crate::resize::cubic;

register_op!(
    OpDef::new("GridSample", 2..=2, sample_rule)
        .since(16)
        .takes(&[TENSORS.since(22, &[BF16]), FLOATS_22])
        .attrs(&[("align_corners", Int), ("mode", Text), ("padding_mode", Text)])
        .axes(sample_axes)
        .flops(per_output::<12>)
        .kernel(sample_kernel),
    OpDef::new("AffineGrid", 2..=2, affine_rule)
        .since(20)
        .takes(&[ALL_FLOATS, INT64])
        .attrs(&[("align_corners", Int)])
        .flops(per_output::<6>)
        .kernel(|site| in_floats(site, affine)),
    OpDef::new("Col2Im", 3..=3, fold_rule)
        .since(18)
        .takes(&[TENSORS.and(&[BF16]), INT64])
        .attrs(&[("dilations", Ints), ("pads", Ints), ("strides", Ints)])
        .flops(per_input::<1>),
    OpDef::new("CenterCropPad", 2..=2, crop_rule)
        .since(18)
        .takes(&[TENSORS.and(&[BF16]), INDICES])
        .attrs(&[("axes", Ints)]),
);

fn sample_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 3)?;
    let grid = site.at_least(1, 3)?;
    let places = &grid.shape[1..grid.rank() - 1];
    expect_shape(
        site,
        1,
        &[&x.shape[..1], &unknown(x.rank() - 2), &[(x.rank() as i64 - 2).into()]].concat(),
    )?;
    one(x.dtype, x.shape[..2].iter().chain(places))
}

/// The batch, the channels, and the places of the grid, each of which may point anywhere in the image.
fn sample_axes(site: &Site) -> Axes {
    let mut axes = vec![carried(site, 0, 0).cutting(site, [1], 0), carried(site, 1, 1)];
    axes.extend((2..site.input(1)?.rank()).map(|axis| giving(site, &[axis]).cutting(site, [1], axis - 1)));
    Ok(axes)
}

fn affine_rule(site: &Site) -> Facts {
    let [batch, rank, _] = site.ranked(0)?;
    let Some(size) = site.required_list("size", 1)? else {
        return UNDECIDED;
    };
    let spatial = size.get(2..).unwrap_or(&[]);
    expect_shape(
        site,
        0,
        &[
            size.first().unwrap_or(batch).clone(),
            (spatial.len() as i64).into(),
            rank + 1,
        ],
    )?;
    one(site.input(0)?.dtype, [batch].into_iter().chain(spatial).chain([rank]))
}

fn fold_rule(site: &Site) -> Facts {
    let [batch, depth, _] = site.ranked(0)?;
    let image = site.required_list("image_shape", 1)?;
    let block = site.required_list("block_shape", 2)?;
    let (Some(image), Some(block)) = (image, block) else {
        return UNDECIDED;
    };
    one(
        site.input(0)?.dtype,
        [batch.clone(), depth / block.iter().product::<Dim>()]
            .into_iter()
            .chain(image),
    )
}

fn crop_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axes = axes(site.list("axes", MANY)?.or(0..x.rank() as i64), x.rank())?.unwrap_or_default();
    let sizes = site.required_list("shape", 1)?.unwrap_or_else(|| unknown(axes.len()));
    ensure!(
        sizes.len() == axes.len(),
        "`shape` must have {} entries, but is {sizes:?}",
        axes.len()
    );
    one(
        x.dtype,
        axes.into_iter()
            .zip(sizes)
            .fold(x.shape.to_vec(), |shape, (axis, size)| resized(&shape, axis, size)),
    )
}

#[derive(Clone, Copy)]
struct Sampler {
    mode: &'static str,
    padding: &'static str,
    aligns_corners: bool,
}

fn sample_kernel(site: &Site) -> Result<Kernel> {
    let sampler = Sampler {
        // The names had a prefix until opset 20.
        mode: site
            .choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?
            .trim_start_matches("bi"),
        padding: site.choice("padding_mode", &["zeros", "border", "reflection"])?,
        aligns_corners: site.flag("align_corners", false),
    };
    ensure!(
        site.input(0)?.dtype.is_float(),
        "there is no kernel for {}",
        site.input(0)?.dtype
    );
    in_floats(site, move |call| sampler.run(call))
}

impl Sampler {
    /// The coordinates that -1 and 1 stand for.
    fn bounds(self, size: usize) -> [f32; 2] {
        if self.aligns_corners {
            [0.0, size as f32 - 1.0]
        } else {
            [-0.5, size as f32 - 0.5]
        }
    }

    /// The coordinate whose element stands in for this one, unless that is 0.
    fn padded(self, at: f32, size: usize) -> Option<f32> {
        let [start, end] = self.bounds(size);
        let last = size as f32 - 1.0;
        match self.padding {
            _ if (0.0..=last).contains(&at) => Some(at),
            "zeros" => None,
            "reflection" if end > start => {
                Some((end - ((at - start).rem_euclid(2.0 * (end - start)) - (end - start)).abs()).clamp(0.0, last))
            }
            _ => Some(at.clamp(0.0, last)),
        }
    }

    /// The indices along one axis that a coordinate from -1 to 1 reads, with their weights.
    fn taps(self, normalized: f32, size: usize) -> impl Iterator<Item = (usize, f32)> + Clone {
        let [start, end] = self.bounds(size);
        let length = size as f32;
        let at = if self.aligns_corners {
            (normalized + 1.0) / 2.0 * end
        } else {
            ((normalized + 1.0) * length - 1.0) / 2.0
        };
        let at = if self.mode == "nearest" {
            at.round_ties_even()
        } else {
            at
        };
        let at = if (start..=end).contains(&at) {
            at
        } else {
            self.padded(at, size).filter(|_| self.mode != "cubic").unwrap_or(at)
        };
        (-1_i8..=2)
            .map(move |step| at.floor() + f32::from(step))
            .filter_map(move |near| {
                let distance = (near - at).abs();
                let weight = if self.mode == "cubic" {
                    cubic(-0.75, distance.into()) as f32
                } else {
                    (1.0 - distance).max(0.0)
                };
                Some((self.padded(near, size).filter(|_| weight != 0.0)? as usize, weight))
            })
    }

    fn run(self, call: &mut Call) -> Result<()> {
        let x = call.input(0)?;
        let shape = call.shape(0);
        let target = call.output::<f32>(0)?;
        ensure!(x.count() > 0, "the operand is empty");
        let sides = &x.shape()[2..];
        let places = count(&shape[2..]);
        let numbers = x.elements::<f32>();
        let mut taps = Vec::new();
        let mut grown = Vec::new();
        for (index, point) in call.elements::<f32>(1).chunks(sides.len()).enumerate() {
            taps.splice(.., [(0, 1.0)]);
            for (&size, &at) in sides.iter().zip(point.iter().rev()) {
                let along = self.taps(at, size);
                grown.extend(taps.drain(..).flat_map(|(outer, share)| {
                    along
                        .clone()
                        .map(move |(at, weight)| (outer * size + at, share * weight))
                }));
                std::mem::swap(&mut taps, &mut grown);
            }
            for plane in (0..shape[1]).map(|channel| index / places * shape[1] + channel) {
                let source = &numbers[plane * count(sides)..];
                target[plane * places + index % places] = taps.iter().map(|(at, weight)| weight * source[*at]).sum();
            }
        }
        Ok(())
    }
}

fn affine(call: &mut Call) -> Result<()> {
    let shape = call.shape(0);
    let aligns_corners = call.site().flag("align_corners", false);
    let sides = &shape[1..shape.len() - 1];
    let matrices = call.elements::<f32>(0);
    let normalized = |(axis, index): (usize, usize)| match (index as f32, sides[axis] as f32) {
        (index, size) if aligns_corners => 2.0 * index / (size - 1.0).max(1.0) - 1.0,
        (index, size) => (2.0 * index + 1.0) / size - 1.0,
    };
    let element = |at: usize| {
        let place = at / sides.len();
        let row = at % sides.len();
        let row = &matrices[(place / count(sides) * sides.len() + row) * (sides.len() + 1)..];
        coordinates(place, sides)
            .map(normalized)
            .chain([1.0])
            .zip(row)
            .map(|(at, weight)| at * weight)
            .sum::<f32>()
    };
    call.write(0, (0..).map(element))
}
