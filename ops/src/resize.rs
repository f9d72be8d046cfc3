//! Resampling along axes.

use crate::prelude::*;

/// How many columns of the output have their taps worked out at a time.
const COLUMNS: usize = 512;

/// The largest denominator of a fraction that a scale is taken for.
const MAX_DENOMINATOR: i64 = 4096;

const COORDINATES: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

const fn resizer(name: &'static str, most_operands: usize) -> OpDef {
    OpDef::new(name, 1..=most_operands, rule)
        .axes(resize_axes)
        .flops(per_output::<8>)
        .kernel(kernel)
        .attrs(&[
            ("antialias", Int),
            ("axes", Ints),
            ("coordinate_transformation_mode", Text),
            ("cubic_coeff_a", Float),
            ("exclude_outside", Int),
            ("extrapolation_value", Float),
            ("keep_aspect_ratio_policy", Text),
            ("mode", Text),
            ("nearest_mode", Text),
            ("scales", Floats),
        ])
}

register_op!(
    resizer("Resize", 4)
        .since(10)
        .expands(crate::expansions::resize_by_axis)
        .takes(&[TENSORS_13, FLOATS, FLOAT32, INT64]),
    resizer("Upsample", 2).takes(&[TENSORS, FLOAT32])
);

/// Whether the node has the form of before opset 11: only scales, measured from the corner.
fn is_old(site: &Site) -> bool {
    site.opset() < 11 || site.node().op == "Upsample"
}

/// What becomes of one axis.
#[derive(Clone)]
struct Stretch {
    size: Dim,
    /// The scale, where it is not simply the ratio of the sizes.
    scale: Option<f64>,
}

fn resized_axes(site: &Site) -> Result<Vec<usize>> {
    let rank = site.input(0)?.rank();
    Ok(axes(site.list("axes", MANY)?.or(0..rank as i64), rank)?.unwrap_or_default())
}

fn stretches(site: &Site) -> Result<Vec<Stretch>> {
    let x = site.input(0)?;
    let axes = resized_axes(site)?;
    let slot = if is_old(site) { 1 } else { 2 };
    let old: Vec<_> = axes.iter().map(|&axis| &x.shape[axis]).collect();
    let scales = site
        .attr("scales")
        .and_then(Attr::as_floats)
        .or(site.numbers(slot))
        .filter(|scales| !scales.is_empty());
    let new = match (site.list("sizes", 3)?, scales) {
        (List::Given(sizes), _) if !sizes.is_empty() => sized(site, &old, sizes)?,
        (_, Some(scales)) => {
            let is_valid = scales.len() == axes.len() && scales.iter().all(|scale| *scale > 0.0);
            ensure!(
                is_valid,
                "`scales` must be {} positive numbers, but is {scales:?}",
                axes.len()
            );
            old.iter()
                .zip(scales)
                .map(|(size, scale)| Stretch {
                    size: scaled(size, scale as f32),
                    scale: Some(scale),
                })
                .collect()
        }
        (List::Absent, _) if site.input(slot).ok().is_none_or(|ty| ty.elements() == 0) => {
            bail!("it needs `scales` or `sizes`")
        }
        _ => vec![
            Stretch {
                size: Dim::UNKNOWN,
                scale: None
            };
            axes.len()
        ],
    };
    let mut all: Vec<_> = x
        .shape
        .iter()
        .map(|size| Stretch {
            size: size.clone(),
            scale: None,
        })
        .collect();
    for (axis, stretch) in axes.into_iter().zip(new) {
        all[axis] = stretch;
    }
    Ok(all)
}

/// The size times the scale, in single precision and rounded down.
fn scaled(size: &Dim, scale: f32) -> Dim {
    if let Some(size) = size.fixed() {
        return ((size as f32 * scale) as i64).into();
    }
    let mut fractions = (1..=MAX_DENOMINATOR).map(|below| ((f64::from(scale) * below as f64).round(), below as f64));
    match fractions.find(|(above, below)| (above / below) as f32 == scale) {
        Some((above, below)) if f64::from(scale) >= above / below => size * above as i64 / below as i64,
        // A scale that was rounded down may fall just short of a whole number.
        Some((above, below)) => Dim::at_most(size * above as i64 / below as i64),
        None => Dim::at_most(size * (f64::from(scale) * MAX_DENOMINATOR as f64).ceil() as i64 / MAX_DENOMINATOR),
    }
}

fn sized(site: &Site, old: &[&Dim], sizes: Vec<Dim>) -> Result<Vec<Stretch>> {
    ensure!(
        sizes.len() == old.len(),
        "`sizes` must have {} entries, but is {sizes:?}",
        old.len()
    );
    let policy = site.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let ratios: Option<Vec<_>> = sizes
        .iter()
        .zip(old)
        .map(|(new, old)| Some(new.fixed()? as f64 / old.fixed()? as f64))
        .collect();
    let scale = ratios.and_then(|ratios| {
        ratios
            .into_iter()
            .reduce(if policy == "not_larger" { f64::min } else { f64::max })
    });
    let stretch = |(new, old): (Dim, &&Dim)| match (policy, scale.zip(old.fixed())) {
        ("stretch", _) => Stretch { size: new, scale: None },
        (_, Some((scale, old))) => Stretch {
            size: ((scale * old as f64 + 0.5) as i64).into(),
            scale: Some(scale),
        },
        ("not_larger", _) => Stretch {
            size: Dim::at_most(new),
            scale: None,
        },
        _ => Stretch {
            size: Dim::UNKNOWN,
            scale: None,
        },
    };
    Ok(sizes.into_iter().zip(old).map(stretch).collect())
}

/// The axes that keep their size, or grow by a whole factor in a way that is the same all along them.
fn resize_axes(site: &Site) -> Axes {
    let x = site.input(0)?;
    let stretches = stretches(site)?;
    let coordinates = if is_old(site) {
        "asymmetric"
    } else {
        site.choice("coordinate_transformation_mode", COORDINATES)?
    };
    let has_sizes = site.input(3).is_ok_and(|sizes| sizes.elements() != 0);
    let is_plain =
        !has_sizes || (site.attr("axes").is_none() && stretches.iter().all(|stretch| stretch.scale.is_none()));
    let reach = match (site.text("mode"), site.text("nearest_mode")) {
        (None | Some("nearest"), Some("floor")) if coordinates == "asymmetric" => 0,
        (Some("cubic"), _) => 2,
        _ => 1,
    };
    let listed = resized_axes(site)?;
    let along = |(axis, Stretch { size, scale }): (usize, Stretch)| {
        if !listed.contains(&axis) && coordinates != "tf_half_pixel_for_nn" {
            return Some(carried(site, axis, axis));
        }
        let factor = (&size / &x.shape[axis])
            .fixed()
            .filter(|&factor| factor > 0 && &x.shape[axis] * factor == size)?;
        let axis = match (factor, coordinates) {
            _ if !is_plain || scale.is_some_and(|scale| scale != factor as f64) => return None,
            (_, "tf_crop_and_resize" | "tf_half_pixel_for_nn") | (2.., "align_corners") => return None,
            (1, _) => carried(site, axis, axis),
            _ => carried(site, axis, axis).with_halo(1, factor as u64, [reach; 2]),
        };
        Some(if has_sizes {
            axis.with_shape_list(3, "sizes")
        } else {
            axis
        })
    };
    Ok(stretches.into_iter().enumerate().filter_map(along).collect())
}

fn rule(site: &Site) -> Facts {
    one(
        site.input(0)?.dtype,
        stretches(site)?.into_iter().map(|stretch| stretch.size),
    )
}

#[derive(Clone, Copy)]
struct Filter {
    mode: &'static str,
    rounding: &'static str,
    coordinates: &'static str,
    cubic: f64,
    is_antialiased: bool,
    excludes_outside: bool,
}

fn kernel(site: &Site) -> Result<Kernel> {
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let filter = Filter {
        mode: site.choice("mode", &["nearest", "linear", "cubic"])?,
        rounding: if is_old(site) {
            "old"
        } else {
            site.choice("nearest_mode", &roundings)?
        },
        coordinates: if is_old(site) {
            "asymmetric"
        } else {
            site.choice("coordinate_transformation_mode", COORDINATES)?
        },
        cubic: site.float("cubic_coeff_a").unwrap_or(-0.75),
        is_antialiased: site.flag("antialias", false),
        excludes_outside: site.flag("exclude_outside", false),
    };
    let dtype = site.at_least(0, 1)?.dtype;
    let is_exact = dtype.lane() == Some(DType::F32) || (dtype.bits() <= 16 && filter.mode == "nearest");
    ensure!(is_exact, "there is no kernel for {dtype}");
    converting(site, move |call| resize(call, filter))?.in_lane::<f32>(site, dtype)
}

/// One axis while the node runs.
struct Sampling {
    old: f64,
    new: f64,
    scale: f64,
    region: [f64; 2],
}

/// The weight of an element at this distance in Keys' cubic interpolation, with `a` as its slope at distance 1.
pub(crate) fn cubic(a: f64, distance: f64) -> f64 {
    match distance {
        x @ ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x @ ..2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

impl Filter {
    /// Where an index of the output lies in the operand, unless that is outside the region to crop.
    fn source(
        &self,
        &Sampling {
            old,
            new,
            scale,
            region: [start, end],
        }: &Sampling,
        index: f64,
    ) -> Option<f64> {
        // In single precision, so that ties between two nearest elements fall as they do in runtimes.
        let unscaled = |at: f64| {
            if self.mode == "nearest" {
                f64::from(at as f32 / scale as f32)
            } else {
                at / scale
            }
        };
        let fraction = |length: f64| {
            if new > 1.0 {
                index * length / (new - 1.0)
            } else {
                length / 2.0
            }
        };
        Some(match self.coordinates {
            "align_corners" | "pytorch_half_pixel" if new == 1.0 => 0.0,
            "align_corners" => fraction(old - 1.0),
            "asymmetric" => unscaled(index),
            "tf_half_pixel_for_nn" => unscaled(index + 0.5),
            "half_pixel_symmetric" => (old - new / scale) / 2.0 + unscaled(index + 0.5) - 0.5,
            "tf_crop_and_resize" => Some(start * (old - 1.0) + fraction((end - start) * (old - 1.0)))
                .filter(|at| (0.0..=old - 1.0).contains(at))?,
            _ => unscaled(index + 0.5) - 0.5,
        })
    }

    fn weight(&self, distance: f64) -> f64 {
        if self.mode == "linear" {
            (1.0 - distance).max(0.0)
        } else {
            cubic(self.cubic, distance)
        }
    }

    /// Appends the indices that an index of the output reads, each with its weight. Outside the region there are none.
    fn taps(&self, axis: &Sampling, index: usize, taps: &mut Vec<(usize, f32)>) {
        let within = |at: f64| at.clamp(0.0, axis.old - 1.0) as usize;
        let is_unchanged = axis.scale == 1.0 && axis.region == [0.0, 1.0];
        let Some(at) = (if is_unchanged {
            Some(index as f64)
        } else {
            self.source(axis, index as f64)
        }) else {
            return;
        };
        if self.mode == "nearest" || is_unchanged {
            let nearest = match self.rounding {
                "round_prefer_floor" => (at - 0.5).ceil(),
                "round_prefer_ceil" => (at + 0.5).floor(),
                "ceil" => at.ceil(),
                "old" if axis.scale < 1.0 => at.ceil(),
                _ => at.floor(),
            };
            return taps.push((within(nearest), 1.0));
        }
        let zoom = if self.is_antialiased { axis.scale.min(1.0) } else { 1.0 };
        let reach = if self.mode == "linear" { 1.0 } else { 2.0 } / zoom;
        let near = ((at - reach).ceil() as i64..=(at + reach).floor() as i64).map(|near| near as f64);
        let counted = near.filter(|near| !self.excludes_outside || (0.0..axis.old).contains(near));
        let weighed = counted
            .map(|near| (near, self.weight((near - at).abs() * zoom)))
            .filter(|(_, weight)| *weight != 0.0);
        let total: f64 = weighed.clone().map(|(_, weight)| weight).sum();
        taps.extend(weighed.map(|(near, weight)| (within(near), (weight / total) as f32)));
    }
}

fn running_axes(call: &Call, filter: Filter) -> Result<Vec<Sampling>> {
    let site = call.site();
    let axis = |(&old, stretch): (&usize, Stretch)| {
        let old = old as f64;
        let new = planned(&site, &stretch.size) as f64;
        Sampling {
            old,
            new,
            scale: stretch.scale.unwrap_or(new / old),
            region: [0.0, 1.0],
        }
    };
    let mut all: Vec<_> = call.input(0)?.shape().iter().zip(stretches(&site)?).map(axis).collect();
    if filter.coordinates == "tf_crop_and_resize" {
        let axes = resized_axes(&site)?;
        let region = site.numbers(1).unwrap_or_default();
        ensure!(
            region.len() == 2 * axes.len(),
            "`roi` must have {} entries, but is {region:?}",
            2 * axes.len()
        );
        for (entry, &axis) in axes.iter().enumerate() {
            all[axis].region = [region[entry], region[axes.len() + entry]];
        }
    }
    Ok(all)
}

fn resize(call: &mut Call, filter: Filter) -> Result<()> {
    let x = call.input(0)?;
    let shape = call.shape(0);
    let axes = running_axes(call, filter)?;
    ensure!(x.count() > 0, "the operand is empty");
    let numbers = x.elements::<f32>();
    let target = call.output::<f32>(0)?;
    let last = shape.len() - 1;
    let outside = call.site().float("extrapolation_value").unwrap_or(0.0) as f32;
    let mut columns = Vec::new();
    let mut ends = Vec::new();
    let mut rows = Vec::new();
    let mut taps = Vec::new();
    for start in (0..shape[last]).step_by(COLUMNS) {
        columns.clear();
        ends.splice(.., [0]);
        for column in start..shape[last].min(start + COLUMNS) {
            filter.taps(&axes[last], column, &mut columns);
            ends.push(columns.len());
        }
        for (row, target) in target.chunks_mut(shape[last]).enumerate() {
            // The rows of the operand that this one mixes: every combination of the taps along the other axes.
            rows.splice(.., [(0, 1.0)]);
            for (axis, index) in coordinates(row, &shape[..last]) {
                taps.clear();
                filter.taps(&axes[axis], index, &mut taps);
                let earlier = rows.len();
                let stride = x.strides()[axis] as usize;
                for at in 0..earlier {
                    let (offset, share) = rows[at];
                    rows.extend(
                        taps.iter()
                            .map(|(index, weight)| (offset + index * stride, share * weight)),
                    );
                }
                rows.drain(..earlier);
            }
            for (element, ends) in target[start..].iter_mut().zip(ends.windows(2)) {
                let taps = &columns[ends[0]..ends[1]];
                let mixed = |offset: usize| {
                    taps.iter()
                        .map(|(index, weight)| weight * numbers[offset + index])
                        .sum::<f32>()
                };
                let is_inside = !taps.is_empty() && !rows.is_empty();
                *element = if is_inside {
                    rows.iter().map(|&(offset, share)| share * mixed(offset)).sum()
                } else {
                    outside
                };
            }
        }
    }
    Ok(())
}
