//! ONNX Runtime's attention with padding masks, on given projections or with its own.

use super::*;

const PROJECTING_ATTRS: Signature = &[
    ("mask_filter_value", Float),
    ("num_heads", Int),
    ("scale", Float),
    ("unidirectional", Int),
    ("do_rotary", Int),
    ("past_present_share_buffer", Int),
    ("qkv_hidden_sizes", Ints),
    ("rotary_embedding_dim", Int),
];

register_op!(
    OpDef::new("com.microsoft.MultiHeadAttention", 1..=10, |site| Ok(
        measure(site)?.facts(site.input(0)?.dtype)
    ))
    .takes(&[
        ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ANY, ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ANY
    ])
    .attrs(PROJECTING_ATTRS.split_at(4).0)
    .axes(attention_axes)
    .expands(expansions::with_explicit_bias)
    .flops(|site| measure(site).ok()?.flops(site))
    .kernel(kernel),
    OpDef::new("com.microsoft.Attention", 2..=7, |site| projecting_rule(site, 4, 0))
        .takes(&[ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ANY, ALL_FLOATS, ALL_FLOATS, ANY])
        .attrs(PROJECTING_ATTRS)
        .axes(|site| {
            let scores = measure_projected(site, 4)?.scores();
            let batch = projecting_batch(site, 3, 4)?;
            Ok(Vec::from_iter(batch.and_then(|batch| {
                batch.cutting_broadcast(site, SCORE_BIAS, &scores, 0)
            })))
        })
        .expands(expansions::with_own_projection)
        .flops(|site| projecting_flops(site, 4))
        .kernel(projecting_kernel),
    OpDef::new("com.microsoft.QAttention", 5..=9, |site| projecting_rule(site, 8, 2))
        .attrs(PROJECTING_ATTRS)
        .axes(|site| projecting_batch(site, 5, 8).map(Vec::from_iter))
        .flops(|site| projecting_flops(site, 8)),
);

const BIAS: usize = 3;
const MASK: usize = 4;
/// The slot of what is added to the scores, in both ops.
pub(super) const SCORE_BIAS: usize = 5;
const PAST: usize = 6;
const PAST_LENGTH: usize = 8;

fn measure(site: &Site) -> Result<Sizes> {
    let part = |slot: usize| match &site.input(slot)?.shape[..] {
        // Keys and values may be packed with each other, and with the queries.
        [batch, length, heads, _, size] => Ok([batch, heads, length, size].map(Dim::clone)),
        _ => head_dims(site, slot, "num_heads"),
    };
    let given = |slot: usize| part((0..=slot).rfind(|&slot| site.operand(slot).is_some()).unwrap_or(0));
    let sizes = Sizes::of(site, [given(0)?, given(1)?, given(2)?])?;
    let past = sizes.past(site, PAST)?;
    let [queries, values] = [&sizes.key_size, &sizes.value_size].map(|size| size * &sizes.heads);
    expect_shape(site, BIAS, &[queries * 2 + values])?;
    Ok(Sizes {
        keys: if site.operand(PAST_LENGTH).is_some() {
            past
        } else {
            past + &sizes.keys
        },
        ..sizes
    })
}

/// The batch, and the queries. A piece of the heads would need another `num_heads`.
fn attention_axes(site: &Site) -> Axes {
    let sizes = measure(site)?;
    // Other masks list several numbers for each sequence, one list after the other.
    if !has_length(site, MASK, 0, &sizes.batch) || (PAST_LENGTH..10).any(|slot| site.operand(slot).is_some()) {
        return Ok(Vec::new());
    }
    let biased = |axis: Axis, along| axis.cutting_broadcast(site, SCORE_BIAS, &sizes.scores(), along);
    let mut axes = Vec::from_iter(biased(
        carried(site, 0, 0).cutting(site, [1, 2, MASK, PAST, PAST + 1], 0),
        0,
    ));

    let has_own_keys = site.operand(1).is_some() && site.operand(PAST).is_none() && !has_present(site);
    if has_own_keys && site.ranked::<3>(0).is_ok() && !site.flag("unidirectional", false) {
        let queries = giving(site, &[1, 2, 2, 2]).cutting(site, [0], 1);
        match site.input(MASK).map_or(0, Type::rank) {
            0..3 => axes.extend(biased(queries, 2)),
            3 if has_length(site, MASK, 1, &sizes.queries) => axes.extend(biased(queries.cutting(site, [MASK], 1), 2)),
            _ => {}
        }
    }
    Ok(axes)
}

/// The batch of an op that projects its operand, with its mask and its past in these slots.
fn projecting_batch(site: &Site, mask: usize, past: usize) -> Result<Option<Axis>> {
    let [batch, _, _] = site.ranked(0)?;
    let axis = giving(site, &[0, 1])
        .cutting(site, [0, mask], 0)
        .cutting(site, [past], 1);
    Ok(has_length(site, mask, 0, batch).then_some(axis))
}

/// The widths of the queries, keys and values that an op projects its operand to.
pub(super) fn widths(site: &Site) -> Result<[Dim; 3]> {
    let [_, _, depth] = site.ranked(0)?;
    let [_, columns] = site.ranked(1)?;
    let widths = match site.ints("qkv_hidden_sizes").as_deref() {
        Some(&[q, k, v]) if q.min(k).min(v) > 0 => [q, k, v].map(Dim::from),
        _ => [0; 3].map(|_| columns / 3),
    };
    expect_shape(site, 1, &[depth.clone(), widths.iter().sum()])?;
    expect_shape(site, 2, std::slice::from_ref(columns))?;
    Ok(widths)
}

fn measure_projected(site: &Site, past: usize) -> Result<Sizes> {
    let [batch, length, _] = site.ranked(0)?;
    let heads = site.positive("num_heads", None)?;
    let [q, k, v] = widths(site)?;
    let part = |width| {
        Ok::<_, Error>([
            batch.clone(),
            heads.into(),
            length.clone(),
            divided(site, &width, heads)?,
        ])
    };
    let sizes = Sizes::of(site, [part(q)?, part(k)?, part(v)?])?;
    let past = if site.operand(past).is_some() {
        site.ranked::<5>(past)?[3].clone()
    } else {
        0.into()
    };
    Ok(Sizes {
        keys: if site.flag("past_present_share_buffer", false) {
            past
        } else {
            past + length
        },
        ..sizes
    })
}

/// The rule of an op with its past in the slot `past`, whose results have the elements of the slot `typed`.
fn projecting_rule(site: &Site, past: usize, typed: usize) -> Facts {
    let sizes = measure_projected(site, past)?;
    let dtype = site.input(typed)?.dtype;
    let present = tensor(
        dtype,
        [2.into()].into_iter().chain(sizes.cache(&sizes.keys, &sizes.key_size)),
    );
    Ok(vec![sizes.facts(dtype).remove(0), present])
}

fn projecting_flops(site: &Site, past: usize) -> Option<f64> {
    let projection = per_input::<2>(site)? * work(site, &site.input(1).ok()?.shape[1..])?;
    Some(projection + measure_projected(site, past).ok()?.flops(site)?)
}

/// Checks that a mask has the length of each sequence, or an entry for each key, and that the bias fits the scores.
fn check_masks(site: &Site, sizes: &Sizes, slot: usize) -> Result<()> {
    let [batch, _, queries, keys] = sizes.scores();
    let forms = [
        vec![batch.clone()],
        vec![batch.clone(), keys.clone()],
        vec![batch, queries, keys],
    ];
    if let Some(mask) = site
        .input(slot)
        .ok()
        .filter(|mask| !forms.iter().any(|form| agree(site, &mask.shape, form)))
    {
        bail!("there is no kernel for the mask {mask}");
    }
    site.operand(SCORE_BIAS).map_or(Ok(()), |_| {
        site.ranked::<4>(SCORE_BIAS)
            .and(broadcasts_to(site, SCORE_BIAS, &sizes.scores()))
    })
}

fn kernel(site: &Site) -> Result<Kernel> {
    refuse(
        site,
        &[(PAST_LENGTH, "past_sequence_length"), (9, "cache_indirection")],
        &[],
    )?;
    ensure!(
        site.operand(2).is_some(),
        "there is no kernel for packed keys and values"
    );
    ensure!(!site.has_output(3), "there is no kernel for the output `qk`");
    let sizes = measure(site)?;
    require_present(site, PAST).and(check_masks(site, &sizes, MASK))?;
    let biased = site
        .inputs()
        .into_iter()
        .take(3)
        .filter(|x| x.rank() == 3 && site.operand(BIAS).is_some());
    Ok(biased.fold(sizes.kernel(site, run)?, |kernel, x| {
        kernel.with_scratch(site, &x.with_dtype(DType::F32))
    }))
}

fn projecting_kernel(site: &Site) -> Result<Kernel> {
    refuse(site, &[(4, "past")], &["do_rotary"])?;
    ensure!(!site.has_output(1), "there is no kernel for the output `present`");
    let sizes = measure_projected(site, 4)?;
    check_masks(site, &sizes, 3)?;
    let projected = Type::new(DType::F32, [&sizes.batch, &sizes.queries, &site.input(1)?.shape[1]]);
    Ok(sizes.kernel(site, run_projecting)?.with_scratch(site, &projected))
}

fn run(call: &mut Call) -> Result<()> {
    let heads = call.site().positive("num_heads", None)? as usize;
    let mut bias = call.elements::<f32>(BIAS);
    let mut biased = |slot: usize| {
        let x = call.input(slot)?;
        // Keys and values of rank 4 come from a cache, and have their bias already.
        let (3, Some(bias)) = (x.shape().len(), bias.split_off(..x.shape()[2])) else {
            return Ok(as_heads(x, heads));
        };
        let sums = call.scratch::<f32>(x.count())?;
        for ((sum, x), bias) in sums.iter_mut().zip(x.elements::<f32>()).zip(bias.iter().cycle()) {
            *sum = x + bias;
        }
        Ok::<_, Error>(as_heads(&staged(sums, x.shape()), heads))
    };
    let q = biased(0)?;
    let k = biased(1)?;
    let v = biased(2)?;
    let parts = [q, extend_cache(call, PAST, k, 1)?, extend_cache(call, PAST + 1, v, 2)?];
    attend_masked(call, parts, MASK)
}

fn run_projecting(call: &mut Call) -> Result<()> {
    let site = call.site();
    let [batch, length, depth] = sizes(call.input(0)?);
    let [_, columns] = sizes(call.input(1)?);
    let projected = call.scratch::<f32>(batch * length * columns)?;
    let rows = batch * length;
    let x = Matrix::rows(call.elements(0), [rows, depth], depth);
    let weights = Matrix::rows(call.elements(1), [depth, columns], columns);
    f32::multiply(x, weights, Blend::replacing(), projected, columns);
    for (sum, bias) in projected.iter_mut().zip(call.elements::<f32>(2).iter().cycle()) {
        *sum += bias;
    }
    let projected = staged(projected, &[batch, length, columns]);
    let heads = site.positive("num_heads", None)? as usize;
    let widths = widths(&site)?.map(|width| planned(&site, &width));
    attend_masked(
        call,
        [0, 1, 2].map(|part| split_heads(&projected, widths[..part].iter().sum(), heads, widths[part] / heads)),
        3,
    )
}

fn attend_masked(call: &mut Call, parts: [Operand; 3], mask: usize) -> Result<()> {
    let site = call.site();
    let past = parts[1].shape()[2] as i64 - parts[0].shape()[2] as i64;
    let penalty = site.float("mask_filter_value").unwrap_or(-10_000.0) as f32;
    let is_causal = site.flag("unidirectional", false);
    attend(call, parts, |call, query @ [item, _, position], scores| {
        add_bias(call, SCORE_BIAS, query, scores);
        match call.operand(mask).map(|mask| (mask, mask.shape().len())) {
            Some((lengths, 1)) => {
                for score in scores.iter_mut().skip(lengths.get::<u64>(item) as usize) {
                    *score += penalty;
                }
            }
            Some((mask, rank)) => {
                let row = row_of(mask, if rank == 2 { [0, 0, item] } else { [0, item, position] });
                for (score, _) in scores.iter_mut().zip(row).filter(|(_, entry)| *entry <= 0.0) {
                    *score += penalty;
                }
            }
            None => {}
        }
        show_only(
            scores,
            0,
            if is_causal {
                past + position as i64 + 1
            } else {
                i64::MAX
            },
        );
        normalize(scores);
    })
}
