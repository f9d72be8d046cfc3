//! Ops on boxes in an image.

use crate::prelude::*;
use crate::select::order;

/// The most samples along one side of a bin. Their square is the work for one element.
const MAX_SAMPLES: i64 = 1024;

register_op!(
    OpDef::new("NonMaxSuppression", 2..=5, suppression_rule)
        .since(10)
        .takes(&[FLOAT32, FLOAT32, INT64, FLOAT32])
        .attrs(&[("center_point_box", Int)])
        .flops(per_input::<50>)
        .kernel(|site| {
            Ok(in_floats(site, suppress)?.with_scratch(site, &Type::new(DType::U64, &site.input(0)?.shape[1..2])))
        }),
    OpDef::new("RoiAlign", 3..=3, align_rule)
        .since(10)
        .takes(&[FLOATS_22, FLOATS_22, INT64])
        .attrs(&[
            ("coordinate_transformation_mode", Text),
            ("mode", Text),
            ("output_height", Int),
            ("output_width", Int),
            ("sampling_ratio", Int),
            ("spatial_scale", Float),
        ])
        .flops(per_output::<40>)
        .kernel(|site| in_floats(site, align)),
    OpDef::new("MaxRoiPool", 2..=2, |site| {
        let [_, channels, _, _] = site.ranked(0)?;
        let [boxes, _] = site.ranked(1)?;
        let Some(&[height, width]) = site.ints("pooled_shape").as_deref() else {
            bail!("`pooled_shape` must have 2 entries")
        };
        one(
            site.input(0)?.dtype,
            [boxes.clone(), channels.clone(), height.into(), width.into()],
        )
    })
    .takes(&[FLOATS_22])
    .attrs(&[("pooled_shape", Ints), ("spatial_scale", Float)]),
);

fn suppression_rule(site: &Site) -> Facts {
    let [batch, classes, boxes] = site.ranked(1)?;
    expect_shape(site, 0, &[batch.clone(), boxes.clone(), 4.into()])?;
    let most = site.scalar("max_output_boxes_per_class", 2)?.unwrap_or(0.into());
    let each = if most.is_unnamed() {
        boxes.clone()
    } else {
        boxes.minimum(&positive_part(site, most))
    };
    one(DType::I64, [Dim::at_most(batch * classes * each), 3.into()])
}

/// The area that two boxes share over the area that they cover. Each is given by its extent along both axes.
fn overlap(a: [[f32; 2]; 2], b: [[f32; 2]; 2]) -> f32 {
    let area = |extents: [[f32; 2]; 2]| {
        extents
            .iter()
            .map(|[start, end]| (end - start).max(0.0))
            .product::<f32>()
    };
    let shared = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if shared > 0.0 {
        shared / (area(a) + area(b) - shared)
    } else {
        0.0
    }
}

fn suppress(call: &mut Call) -> Result<()> {
    let [_, classes, total] = sizes(call.input(1)?);
    let is_centred = call.site().flag("center_point_box", false);
    let boxes = call.elements::<[f32; 4]>(0);
    let scores = call.elements::<f32>(1);
    let ranking = call.scratch::<usize>(total)?;
    let most = first(call, 2).unwrap_or(0_i64);
    let most_overlap = first(call, 3).unwrap_or(0.0_f32);
    let threshold = first::<f32>(call, 4);
    // The plan may have room for only the boxes that are picked, which is less than the rule's bound.
    let room = call.room(0);
    let whole = room.len() - room.len() % size_of::<[i64; 3]>();
    let picks = bytemuck::try_cast_slice_mut::<_, [i64; 3]>(&mut room[..whole]).unwrap_or_default();
    let mut picked = 0;
    for (index, scores) in scores.chunks(total).enumerate() {
        let item = index / classes;
        let class = index % classes;
        let start = picked;
        let extents = |at: usize| {
            [0, 1].map(
                |axis| match [axis, axis + 2].map(|entry| boxes[item * total + at][entry]) {
                    [centre, size] if is_centred => [centre - size / 2.0, centre + size / 2.0],
                    [a, b] => [a.min(b), a.max(b)],
                },
            )
        };
        for (at, entry) in ranking.iter_mut().enumerate() {
            *entry = at;
        }
        ranking.sort_unstable_by(|&a, &b| order(scores[b], scores[a]).then(a.cmp(&b)));
        for &at in ranking
            .iter()
            .filter(|&&at| threshold.is_none_or(|threshold| scores[at] > threshold))
        {
            if (picked - start) as i64 >= most {
                break;
            } else if picks[start..picked]
                .iter()
                .all(|pick| overlap(extents(at), extents(pick[2] as usize)) <= most_overlap)
            {
                ensure!(
                    picked < picks.len(),
                    "it picks more boxes than the {picked} that were planned for"
                );
                picks[picked] = [item, class, at].map(|index| index as i64);
                picked += 1;
            }
        }
    }
    call.set_shape(0, vec![picked, 3]);
    Ok(())
}

fn align_rule(site: &Site) -> Facts {
    let [_, channels, _, _] = site.ranked(0)?;
    let [boxes] = site.ranked(2)?;
    expect_shape(site, 1, &[boxes.clone(), 4.into()])?;
    let height = site.positive("output_height", Some(1))?;
    let width = site.positive("output_width", Some(1))?;
    one(
        common_dtype(site, [0, 1])?,
        [boxes.clone(), channels.clone(), height.into(), width.into()],
    )
}

/// The two indices around a coordinate, with their weights. Far outside the axis, both weights are 0.
fn neighbours(at: f32, size: usize) -> [(usize, f32); 2] {
    let is_near = f32::from((-1.0..=size as f32).contains(&at));
    let at = at.max(0.0).min((size - 1) as f32);
    [
        (at as usize, is_near * (1.0 - at.fract())),
        ((at as usize + 1).min(size - 1), is_near * at.fract()),
    ]
}

fn align(call: &mut Call) -> Result<()> {
    let site = call.site();
    let shape = call.shape(0);
    let [batch, channels, height, width] = sizes(call.input(0)?);
    ensure!(height * width > 0, "the image is empty");
    let modes = if site.opset() < 16 {
        ["output_half_pixel", "half_pixel"]
    } else {
        ["half_pixel", "output_half_pixel"]
    };
    let is_shifted = site.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
    let is_max = site.choice("mode", &["avg", "max"])? == "max";
    let scale = site.float("spatial_scale").unwrap_or(1.0) as f32;
    let samples = site.int("sampling_ratio").filter(|&ratio| ratio > 0);
    for (index, bins) in call.output::<f32>(0)?.chunks_mut(shape[2] * shape[3]).enumerate() {
        let item = crate::index::position(call.input(2)?.get(index / channels), batch)?;
        let plane = &call.elements::<f32>(0)[(item * channels + index % channels) * height * width..];
        let corners =
            call.elements::<[f32; 4]>(1)[index / channels].map(|at| at * scale - if is_shifted { 0.5 } else { 0.0 });
        // The coordinates that a bin is sampled at along the rows or the columns.
        let points = |axis: usize, bin: usize| {
            let start = corners[1 - axis];
            let length = corners[3 - axis] - corners[1 - axis];
            let step = if is_shifted { length } else { length.max(1.0) } / shape[2 + axis] as f32;
            let count = samples.unwrap_or(step.ceil() as i64).max(0);
            ensure!(
                count <= MAX_SAMPLES,
                "a bin takes {count} samples along a side, over the limit of {MAX_SAMPLES}"
            );
            let at = move |point| start + bin as f32 * step + (f32::from(point) + 0.5) * step / count as f32;
            Ok::<_, Error>((0..count as u16).map(at))
        };
        for (bin, result) in bins.iter_mut().enumerate() {
            let rows = points(0, bin / shape[3])?;
            let columns = points(1, bin % shape[3])?;
            let count = (rows.len() * columns.len()).max(1) as f32;
            let terms = rows.flat_map(|y| neighbours(y, height)).flat_map(|(row, share)| {
                columns
                    .clone()
                    .flat_map(|x| neighbours(x, width))
                    .map(move |(column, weight)| share * weight * plane[row * width + column])
            });
            *result = if is_max {
                terms.reduce(f32::max).unwrap_or(0.0)
            } else {
                terms.sum::<f32>() / count
            };
        }
    }
    Ok(())
}
