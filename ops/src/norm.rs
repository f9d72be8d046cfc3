//! The normalisations. Most can run over their operand.

use crate::expansions::norm_in_two_passes;
use crate::math::{dot, sum};
use crate::prelude::*;
use crate::softmax::by_lines;

const fn norm(name: &'static str, operands: std::ops::RangeInclusive<usize>, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, operands, rule)
        .may_overwrite(&[0])
        .flops(per_input::<7>)
}

const LAYER_ATTRS: Signature = &[("axis", Int), ("epsilon", Float), ("stash_type", Any)];

register_op!(
    norm("LayerNormalization", 2..=3, layer_rule)
        .since(17)
        .takes(&[ALL_FLOATS])
        .attrs(LAYER_ATTRS)
        .axes(layer_axes)
        .kernel(|site| by_layers(site, Centre::Mean)),
    norm("RMSNormalization", 2..=2, rms_rule)
        .since(23)
        .takes(&[ALL_FLOATS])
        .attrs(LAYER_ATTRS)
        .axes(layer_axes)
        .kernel(|site| by_layers(site, Centre::Zero)),
    // ONNX Runtime's name for the same, which it puts among the standard ops.
    norm("SimplifiedLayerNormalization", 2..=2, rms_rule)
        .takes(&[ALL_FLOATS])
        .attrs(LAYER_ATTRS)
        .axes(layer_axes)
        .kernel(|site| by_layers(site, Centre::Zero)),
    norm("InstanceNormalization", 3..=3, channel_rule)
        .takes(&[FLOATS_22])
        .axes(|site| Ok(vec![carried(site, 0, 0), carried(site, 1, 1).cutting(site, 1..3, 0)]))
        .expands(norm_in_two_passes)
        .attrs(&[("epsilon", Float)])
        .kernel(|site| in_floats(site, by_groups)),
    norm("GroupNormalization", 3..=3, group_rule)
        .since(18)
        .takes(&[ALL_FLOATS])
        // A piece of the channels would need another `num_groups`.
        .axes(by_batch)
        .expands(norm_in_two_passes)
        .attrs(&[("epsilon", Float), ("num_groups", Int), ("stash_type", Any)])
        .kernel(|site| in_floats(site, by_groups)),
    norm("BatchNormalization", 5..=5, batch_rule)
        .takes(&[FLOATS.since(14, &[BF16])])
        .axes(batch_axes)
        .attrs(&[
            ("epsilon", Float),
            ("momentum", Float),
            ("spatial", Int),
            ("training_mode", Int)
        ])
        .flops(per_input::<2>)
        .kernel(batch_kernel),
    norm("LpNormalization", 1..=1, |site| site
        .axis(-1, site.input(0)?.rank())
        .and_then(|_| like_first(site)))
    .takes(&[FLOATS_22])
    .attrs(&[("axis", Int), ("p", Int)])
    .axes(beside_axis::<-1>)
    .kernel(lp_kernel),
    norm("MeanVarianceNormalization", 1..=1, like_first)
        .since(9)
        .takes(&[FLOATS_13])
        .attrs(&[("axes", Ints), ("epsilon", Float)])
        .axes(|site| {
            let busy = axes(site.list("axes", MANY)?.or([0, 2, 3]), site.input(0)?.rank())?.unwrap_or_default();
            untouched(site, 1, |axis| !busy.is_empty() && !busy.contains(&axis))
        }),
    OpDef::new("LRN", 1..=1, |site| site
        .at_least(0, 2)
        .and(site.positive("size", None))
        .and_then(|_| like_first(site)))
    .takes(&[FLOATS_13])
    .attrs(&[("alpha", Float), ("beta", Float), ("bias", Float), ("size", Int)])
    .axes(|site| untouched(site, 1, |axis| axis != 1))
    .flops(per_input::<20>)
    .kernel(|site| in_floats(site, local_response)),
);

fn layer_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(-1, x.rank())?;
    for slot in 1..3 {
        broadcasts_to(site, slot, &x.shape)?;
    }
    let kept = (0..x.rank()).map(|other| if other < axis { x.shape[other].clone() } else { 1.into() });
    let statistic = tensor(site.dtype("stash_type")?.unwrap_or(DType::F32), kept);
    Ok(vec![x.clone().into(), statistic.clone(), statistic])
}

fn layer_axes(site: &Site) -> Axes {
    let first_busy = site.axis(-1, site.input(0)?.rank())?;
    untouched(site, 3, |axis| axis < first_busy)
}

fn rms_rule(site: &Site) -> Facts {
    let mut facts = layer_rule(site)?;
    facts[0].ty.dtype = site.input(1)?.dtype;
    facts.pop();
    Ok(facts)
}

/// The rule where each operand but the first has one entry for each channel.
fn channel_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    for slot in 1..5 {
        expect_shape(site, slot, &x.shape[1..2])?;
    }
    like_first(site)
}

fn group_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    let groups = site.positive("num_groups", None)?;
    divided(site, &x.shape[1], groups)?;
    // Before opset 21, scale and bias had one entry for each group.
    let is_by_group = (1..3).all(|slot| expect_shape(site, slot, &[groups.into()]).is_ok());
    if is_by_group {
        like_first(site)
    } else {
        channel_rule(site)
    }
}

/// The axes along which a batch normalisation has statistics of their own: that of the channels, if there is one, and
/// under `spatial` 0 perhaps all after it.
fn featured_axes(site: &Site) -> Result<std::ops::Range<usize>> {
    let count = if site.flag("spatial", true) {
        1
    } else {
        site.input(1)?.rank()
    };
    Ok(1..site.at_least(0, 1)?.rank().min(1 + count))
}

fn batch_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axes = featured_axes(site)?;
    let features = if axes.is_empty() { &[1.into()] } else { &x.shape[axes] };
    for slot in 1..5 {
        expect_shape(site, slot, features)?;
    }
    Ok([vec![x.clone().into()], vec![site.input(3)?.clone().into(); 4]].concat())
}

fn batch_axes(site: &Site) -> Axes {
    if site.flag("training_mode", false) || (1..5).any(|index| site.has_output(index)) {
        return Ok(Vec::new());
    }
    let featured = featured_axes(site)?;
    let mut axes = untouched(site, 1, |axis| !featured.contains(&axis))?;
    axes.extend(featured.map(|axis| carried(site, axis, axis).cutting(site, 1..5, axis - 1)));
    Ok(axes)
}

/// The number of items in the batch, of features in an item, and of elements in a feature.
fn batch_sizes(call: &Call) -> Result<(usize, usize, usize)> {
    let shape = call.input(0)?.shape();
    let axes = featured_axes(&call.site())?;
    Ok((shape[0], count(&shape[axes.clone()]), count(&shape[axes.end..])))
}

/// What the spread of some numbers is measured from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Centre {
    Mean,
    Zero,
}

impl Centre {
    /// The centre of some numbers, and the inverse of their deviation from it.
    pub fn measure(self, numbers: &[f32], epsilon: f32) -> [f32; 2] {
        let count = numbers.len() as f32;
        wide! {
            let centre = if self == Self::Mean { sum(numbers, |x| x) / count } else { 0.0 };
            [centre, (sum(numbers, |x| (x - centre) * (x - centre)) / count + epsilon).sqrt().recip()]
        }
    }

    /// Normalises a row, scales it and adds the bias unless that is empty. It gives back what it measured.
    pub fn normalize(self, row: &mut [f32], scale: &[f32], bias: &[f32], epsilon: f32) -> [f32; 2] {
        let [centre, inverse] = self.measure(row, epsilon);
        for (x, scale) in row.iter_mut().zip(scale) {
            *x = (*x - centre) * inverse * scale;
        }
        for (x, bias) in row.iter_mut().zip(bias) {
            *x += bias;
        }
        [centre, inverse]
    }
}

fn epsilon(call: &Call) -> f32 {
    call.site().float("epsilon").unwrap_or(1e-5) as f32
}

fn by_layers(site: &Site, centre: Centre) -> Result<Kernel> {
    let x = site.input(0)?;
    ensure!(
        site.output(0).is_none_or(|y| y.dtype == x.dtype),
        "there is no kernel for a scale of another type"
    );
    let axis = site.axis(-1, x.rank())?;
    // Scale and bias are nearly always one row, and are otherwise broadcast one row at a time.
    let row = Type::new(DType::F32, &x.shape[axis..]);
    let is_plain = site.inputs()[1..].iter().all(|ty| ty.shape == row.shape);
    let kernel = in_floats(site, move |call| {
        let shape = call.shape(0);
        let epsilon = epsilon(call);
        let length = count(&shape[axis..]);
        let mut readers = [1, 2].map(|slot| call.operand(slot).map(|operand| operand.broadcast(&shape).reader()));
        let mut spread = Vec::new();
        for reader in readers.iter_mut().flatten().filter(|_| !is_plain) {
            spread.push((reader, call.scratch::<f32>(length)?));
        }
        let mut first = call.output::<f32>(1)?.iter_mut();
        let mut second = call.output::<f32>(2)?.iter_mut();
        for row in call.output(0)?.chunks_mut(length.max(1)) {
            for (reader, row) in &mut spread {
                reader.read(row);
            }
            let [scale, bias] = [0, 1].map(|at| spread.get(at).map_or(call.elements(at + 1), |(_, row)| &**row));
            let [mean, inverse] = centre.normalize(row, scale, bias, epsilon);
            if let Some(kept) = first.next() {
                *kept = if centre == Centre::Mean { mean } else { inverse };
            }
            if let Some(kept) = second.next() {
                *kept = inverse;
            }
        }
        Ok(())
    })?;
    Ok(if is_plain {
        kernel
    } else {
        kernel.with_scratch(site, &row).with_scratch(site, &row)
    })
}

fn rescale(numbers: &mut [f32], centre: f32, scale: f32, bias: f32) {
    wide! {
        for x in numbers {
            *x = (*x - centre) * scale + bias;
        }
    }
}

fn by_groups(call: &mut Call) -> Result<()> {
    let (_, channels, plane) = around(&call.shape(0), 1);
    let epsilon = epsilon(call);
    let scale = call.elements::<f32>(1);
    let bias = call.elements::<f32>(2);
    let members = call
        .site()
        .int("num_groups")
        .map_or(1, |groups| channels / groups as usize);
    for (index, group) in call.output(0)?.chunks_mut(members * plane).enumerate() {
        let [mean, inverse] = Centre::Mean.measure(group, epsilon);
        for (member, numbers) in group.chunks_mut(plane).enumerate() {
            let entry = (index * members + member) % channels * scale.len() / channels;
            rescale(numbers, mean, inverse * scale[entry], bias[entry]);
        }
    }
    Ok(())
}

fn batch_kernel(site: &Site) -> Result<Kernel> {
    ensure!(
        !site.has_output(3) && !site.has_output(4),
        "there is no kernel for `saved_mean` and `saved_var`"
    );
    if site.flag("training_mode", false) || site.has_output(1) || site.has_output(2) {
        return in_floats(site, by_batch_statistics);
    }
    in_floats(site, |call| {
        let (_, channels, plane) = batch_sizes(call)?;
        let epsilon = epsilon(call);
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|slot| call.elements::<f32>(slot));
        for (numbers, at) in call.output(0)?.chunks_mut(plane).zip((0..channels).cycle()) {
            rescale(numbers, mean[at], scale[at] / (variance[at] + epsilon).sqrt(), bias[at]);
        }
        Ok(())
    })
}

/// Normalises each channel by its own mean and variance, and blends those into the running ones.
fn by_batch_statistics(call: &mut Call) -> Result<()> {
    ensure!(call.site().has_output(0), "there is no kernel for an omitted `Y`");
    let (batch, channels, plane) = batch_sizes(call)?;
    let epsilon = epsilon(call);
    let momentum = call.site().float("momentum").unwrap_or(0.9) as f32;
    let numbers = call.output::<f32>(0)?;
    let mut running = [call.output::<f32>(1)?, call.output(2)?];
    for channel in 0..channels {
        let planes = || numbers.chunks(plane.max(1)).skip(channel).step_by(channels);
        let mean = planes().map(|x| sum(x, |x| x)).sum::<f32>() / (batch * plane) as f32;
        let variance = planes().map(|x| sum(x, |x| (x - mean) * (x - mean))).sum::<f32>() / (batch * plane) as f32;
        let [scale, bias, old_mean, old_variance] = [1, 2, 3, 4].map(|slot| call.elements::<f32>(slot)[channel]);
        for numbers in numbers.chunks_mut(plane.max(1)).skip(channel).step_by(channels) {
            rescale(numbers, mean, scale / (variance + epsilon).sqrt(), bias);
        }
        for (kept, [old, new]) in running.iter_mut().zip([[old_mean, mean], [old_variance, variance]]) {
            if let Some(kept) = kept.get_mut(channel) {
                *kept = old * momentum + new * (1.0 - momentum);
            }
        }
    }
    Ok(())
}

fn lp_kernel(site: &Site) -> Result<Kernel> {
    let axis = site.axis(-1, site.input(0)?.rank())?;
    let p = site.int("p").unwrap_or(2);
    ensure!(p == 1 || p == 2, "`p` must be 1 or 2, but is {p}");
    by_lines(site, axis..axis + 1, move |line: &mut [f32]| {
        let norm = if p == 1 {
            sum(line, f32::abs)
        } else {
            dot(line, line).sqrt()
        };
        for x in line.iter_mut() {
            *x = if norm == 0.0 { 0.0 } else { *x / norm };
        }
    })
}

fn local_response(call: &mut Call) -> Result<()> {
    let site = call.site();
    let (_, channels, plane) = around(&call.shape(0), 1);
    let x = call.elements::<f32>(0);
    let size = site.positive("size", None)? as usize;
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, default)| site.float(name).unwrap_or(default) as f32);
    for (index, sums) in call.output::<f32>(0)?.chunks_mut(plane).enumerate() {
        let channel = index % channels;
        sums.fill(0.0);
        for neighbour in channel.saturating_sub((size - 1) / 2)..channels.min(channel + size / 2 + 1) {
            for (sum, x) in sums.iter_mut().zip(&x[(index - channel + neighbour) * plane..]) {
                *sum += x * x;
            }
        }
        for (y, x) in sums.iter_mut().zip(&x[index * plane..]) {
            *y = x / (bias + alpha / size as f32 * *y).powf(beta);
        }
    }
    Ok(())
}
