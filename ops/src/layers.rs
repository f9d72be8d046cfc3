//! Whole layers of transformers and diffusion models, which optimisers and exporters write as one op.

use crate::index::position;
use crate::norm::Centre;
use crate::prelude::*;

const fn skip_norm(name: &'static str, most_operands: usize) -> OpDef {
    OpDef::new(name, 3..=most_operands, skip_rule)
        .attrs(&[("epsilon", Float)])
        .may_overwrite(&[0])
        .axes(|site| {
            site.input(0)
                .and_then(|x| untouched(site, 2, |axis| axis + 1 < x.rank()))
        })
        .flops(per_input::<9>)
}

const fn group_norm(name: &'static str, operands: std::ops::RangeInclusive<usize>) -> OpDef {
    OpDef::new(name, operands, |site| Ok(vec![site.input(0)?.clone().into(); 2]))
        .attrs(&[
            ("activation", Int),
            ("channels_last", Int),
            ("epsilon", Float),
            ("groups", Int),
        ])
        .axes(group_norm_axes)
        .flops(per_input::<9>)
}

/// A mixture of experts. Its cost depends on how its weights are packed, and is left unknown.
const fn mixture(name: &'static str) -> OpDef {
    OpDef::new(name, 3..=21, like_first).flops(|_| None).attrs(&[
        ("accuracy_level", Int),
        ("activation_alpha", Float),
        ("activation_beta", Float),
        ("activation_type", Text),
        ("block_size", Int),
        ("expert_weight_bits", Int),
        ("fc1_expert_weight_bits", Int),
        ("fc2_expert_weight_bits", Int),
        ("fc3_expert_weight_bits", Int),
        ("k", Int),
        ("normalize_routing_weights", Int),
        ("quant_type", Text),
        ("swiglu_fusion", Int),
        ("swiglu_limit", Float),
        ("swiglu_limit_after_activation", Int),
        ("use_sparse_mixer", Int),
        ("weights_prepacked", Int),
    ])
}

register_op!(
    skip_norm("com.microsoft.SkipLayerNormalization", 5)
        .takes(&[ALL_FLOATS])
        .kernel(|site| in_floats(site, |call| skip(call, Centre::Mean))),
    skip_norm("com.microsoft.SkipSimplifiedLayerNormalization", 4)
        .takes(&[ALL_FLOATS])
        .kernel(|site| in_floats(site, |call| skip(call, Centre::Zero))),
    OpDef::new("com.microsoft.EmbedLayerNormalization", 1..=9, embed_rule)
        .attrs(&[("epsilon", Float), ("mask_index_type", Int)])
        .samples(&[2, 3, 4])
        .axes(embed_axes)
        .flops(per_output::<9>)
        .kernel(|site| by_lane!(site.input(2)?.dtype; f32 => converting(site, embed)?.in_lane::<L>(site, L::DTYPE))),
    group_norm("com.microsoft.GroupNorm", 3..=3),
    group_norm("com.microsoft.SkipGroupNorm", 4..=5),
    OpDef::new("com.microsoft.BiasSoftmax", 2..=2, like_first)
        .attrs(&[("axis", Int), ("is_inner_broadcast", Int)])
        .flops(per_input::<15>),
    OpDef::new("com.microsoft.BiasSplitGelu", 2..=2, |site| {
        let x = site.at_least(0, 1)?;
        one(
            x.dtype,
            resized(&x.shape, x.rank() - 1, divided(site, &x.shape[x.rank() - 1], 2)?),
        )
    })
    .axes(by_rows)
    .flops(per_output::<18>),
    mixture("com.microsoft.MoE"),
    mixture("com.microsoft.QMoE"),
    OpDef::new("GroupedMatMul", 3..=4, |site| {
        let [rows, _] = site.ranked(0)?;
        let weights = site.ranked::<3>(1)?;
        let [_, choices] = site.ranked(2)?;
        one(
            common_dtype(site, [0, 1, 3])?,
            [rows, choices, &weights[if site.flag("transB", false) { 1 } else { 2 }]],
        )
    })
    .since(29)
    .takes(&[ALL_FLOATS, ALL_FLOATS, INDICES, ALL_FLOATS])
    .attrs(&[("transB", Int)])
    .flops(crate::matmul::product_flops),
    OpDef::new("CausalConvWithState", 2..=4, |site| {
        let [batch, channels, _] = site.ranked(0)?;
        let [_, _, taps] = site.ranked(1)?;
        let x = site.input(0)?;
        let history = (taps - 1) * site.positive("dilation", Some(1))?;
        Ok(vec![x.clone().into(), tensor(x.dtype, [batch, channels, &history])])
    })
    .since(27)
    .takes(&[FLOAT32.and(&[F16, BF16])])
    .attrs(&[("activation", Text), ("dilation", Int)])
    .flops(crate::conv::conv_flops::<1>),
);

fn epsilon(call: &Call) -> f32 {
    call.site().float("epsilon").unwrap_or(1e-12) as f32
}

fn skip_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    let last = x.rank() - 1;
    broadcasts_to(site, 1, &x.shape)?;
    for slot in 2..5 {
        expect_shape(site, slot, &x.shape[last..])?;
    }
    let statistic = tensor(DType::F32, resized(&x.shape, last, 1));
    Ok(vec![x.clone().into(), statistic.clone(), statistic, x.clone().into()])
}

fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

fn skip(call: &mut Call, centre: Centre) -> Result<()> {
    let skipped = call.input(1)?.broadcast(&call.shape(0));
    let scale = call.elements::<f32>(2);
    let epsilon = epsilon(call);
    let last = skipped.shape().len() - 1;
    ensure!(
        skipped.strides()[last] == 1 || scale.len() == 1,
        "shape mismatch: operand 2 has no whole rows"
    );
    let [shift, bias] = if centre == Centre::Mean { [3, 4] } else { [MANY, 3] }.map(|slot| call.elements::<f32>(slot));
    let mut means = call.output::<f32>(1)?.iter_mut();
    let mut inverses = call.output::<f32>(2)?.iter_mut();
    let mut sums = call.output::<f32>(3)?.chunks_mut(scale.len().max(1));
    for (row, start) in call
        .output(0)?
        .chunks_mut(scale.len().max(1))
        .zip(skipped.along(0..last).offsets())
    {
        add(row, &skipped.storage()[start..]);
        add(row, bias);
        if let Some(sum) = sums.next() {
            sum.copy_from_slice(row);
        }
        let statistics = centre.normalize(row, scale, shift, epsilon);
        for (kept, new) in [means.next(), inverses.next()].into_iter().zip(statistics) {
            if let Some(kept) = kept {
                *kept = new;
            }
        }
    }
    Ok(())
}

fn embed_rule(site: &Site) -> Facts {
    let ids @ [batch, length] = site.ranked(0)?;
    let [_, hidden] = site.ranked(2)?;
    for table in [3, 4].into_iter().filter(|&slot| site.operand(slot).is_some()) {
        expect_shape(site, table, &[Dim::UNKNOWN, hidden.clone()])?;
    }
    for slot in [5, 6] {
        expect_shape(site, slot, std::slice::from_ref(hidden))?;
    }
    for slot in [1, 7, 8] {
        broadcasts_to(site, slot, ids)?;
    }
    let embedded = tensor(common_dtype(site, 2..7)?, [batch, length, hidden]);
    Ok(vec![embedded.clone(), tensor(DType::I32, [batch]), embedded])
}

fn embed_axes(site: &Site) -> Axes {
    let ids = site.ranked::<2>(0)?;
    let along = |axis| {
        let mut others = [1, 7, 8].into_iter();
        others.try_fold(carried(site, axis, axis), |cut, slot| {
            cut.cutting_broadcast(site, slot, ids, axis)
        })
    };
    let mut axes = Vec::from_iter(along(0));
    // Without ids, positions count from the start of the operand. The second output counts through a whole sequence.
    if site.operand(8).is_some() && !site.has_output(1) {
        axes.extend(along(1));
    }
    Ok(axes)
}

/// The batch, which leads in every form of the skipped operand. A piece of the channels would need other `groups`.
fn group_norm_axes(site: &Site) -> Axes {
    if !has_length(site, 3, 0, &site.at_least(0, 1)?.shape[0]) {
        return Ok(Vec::new());
    }
    Ok(vec![carried(site, 0, 0).cutting(site, [3], 0)])
}

fn embed(call: &mut Call) -> Result<()> {
    let ids = call.input(0)?.shape();
    let scale = call.input(5)?.elements::<f32>();
    let epsilon = epsilon(call);
    let [mut words, mut segments, mut mask, mut places] =
        [0, 1, 7, 8].map(|slot| call.operand(slot).map(|x| x.broadcast(ids).numbers::<i64>()));
    let mut sums = call.output::<f32>(2)?.chunks_mut(scale.len().max(1));
    for (index, row) in call.output::<f32>(0)?.chunks_mut(scale.len().max(1)).enumerate() {
        row.fill(0.0);
        let [word, place, segment] = [&mut words, &mut places, &mut segments].map(|ids| ids.as_mut()?.next());
        for (slot, id) in [(2, word), (3, place.or(Some((index % ids[1]) as i64))), (4, segment)] {
            if let (Some(table), Some(id)) = (call.operand(slot), id) {
                add(row, &table.elements()[position(id, table.shape()[0])? * row.len()..]);
            }
        }
        if let Some(sum) = sums.next() {
            sum.copy_from_slice(row);
        }
        Centre::Mean.normalize(row, scale, call.elements(6), epsilon);
    }
    let length = || {
        mask.as_mut()
            .map_or(0, |mask| mask.take(ids[1]).filter(|entry| *entry == 1).count() as i64)
    };
    call.write(1, std::iter::repeat_with(length))
}
