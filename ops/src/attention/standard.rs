//! The attention ops of the standard.

use super::*;

pub(super) const MASK: usize = 3;
pub(super) const PAST: usize = 4;
pub(super) const LENGTHS: usize = 6;

register_op!(
    OpDef::new("Attention", 3..=7, rule)
        .since(23)
        .takes(&[
            ALL_FLOATS,
            ALL_FLOATS,
            ALL_FLOATS,
            NUMBERS.and(&[BF16, Bool]),
            ALL_FLOATS,
            ALL_FLOATS,
            INT64
        ])
        .attrs(&[
            ("is_causal", Int),
            ("kv_num_heads", Int),
            ("left_window_size", Int),
            ("q_num_heads", Int),
            ("qk_matmul_output_mode", Int),
            ("right_window_size", Int),
            ("scale", Float),
            ("softcap", Float),
            ("softmax_precision", Any),
        ])
        .axes(attention_axes)
        .expands(expansions::with_explicit_mask)
        .flops(|site| measure(site).ok()?.flops(site))
        .kernel(|site| {
            require_present(site, PAST)?;
            measure(site)?.kernel(site, run)
        }),
    OpDef::new("LinearAttention", 3..=6, linear_rule)
        .since(27)
        .takes(&[FLOAT32.and(&[F16, BF16])])
        .attrs(&[
            ("chunk_size", Int),
            ("kv_num_heads", Int),
            ("q_num_heads", Int),
            ("scale", Float),
            ("update_rule", Text),
            ("v_num_heads", Int)
        ])
        .flops(|site| Some(per_output::<6>(site)? * work(site, &head_dims(site, 0, "q_num_heads").ok()?[3..])?)),
);

pub(super) fn measure(site: &Site) -> Result<Sizes> {
    let operands = [
        head_dims(site, 0, "q_num_heads")?,
        head_dims(site, 1, "kv_num_heads")?,
        head_dims(site, 2, "kv_num_heads")?,
    ];
    let sizes = Sizes::of(site, operands)?;
    Ok(Sizes {
        keys: sizes.past(site, PAST)? + &sizes.keys,
        ..sizes
    })
}

fn rule(site: &Site) -> Facts {
    let sizes = measure(site)?;
    if site.operand(MASK).is_some() {
        // A mask may end early, which hides the remaining keys.
        let mask = site.at_least(MASK, 1)?;
        broadcasts_to(site, MASK, &resized(&sizes.scores(), 3, &mask.shape[mask.rank() - 1]))?;
    }
    expect_shape(site, LENGTHS, std::slice::from_ref(&sizes.batch))?;
    let mut facts = sizes.facts(common_dtype(site, [0, 1, PAST])?);
    facts[2].ty.dtype = common_dtype(site, [2, PAST + 1])?;
    if site.input(0)?.rank() == 4 {
        facts[0].ty.shape = resized(&sizes.scores(), 3, sizes.value_size).into();
    }
    Ok(facts)
}

fn attention_axes(site: &Site) -> Axes {
    let sizes = measure(site)?;
    let masked = |axis: Axis, along| axis.cutting_broadcast(site, MASK, &sizes.scores(), along);
    let shared = [1, 2, PAST, PAST + 1];
    let mut axes = Vec::from_iter(masked(
        carried(site, 0, 0).cutting(site, shared, 0).cutting(site, [LENGTHS], 0),
        0,
    ));

    // Heads can be cut where they have an axis of their own, and no attribute counts them.
    let has_head_axis = (0..3).all(|slot| site.ranked::<4>(slot).is_ok());
    let is_counted = site.attr("q_num_heads").is_some() || site.attr("kv_num_heads").is_some();
    if has_head_axis && !is_counted && sizes.heads.fixed().is_some() {
        match sizes.shared_heads.fixed() {
            Some(1) if !has_present(site) => axes.extend(masked(carried(site, 1, 1), 1)),
            Some(2..) => axes.extend(masked(carried(site, 1, 1).cutting(site, shared, 1), 1)),
            _ => {}
        }
    }

    // These count a query's position from the start of the operand.
    let has_window = ["left_window_size", "right_window_size"]
        .iter()
        .any(|name| site.int(name) >= Some(0));
    if !site.flag("is_causal", false) && !has_window && !has_present(site) {
        let queries = site.input(0)?.rank() - 2;
        axes.extend(masked(giving(site, &[queries, 2, 2, 2]).cutting(site, [0], queries), 2));
    }
    Ok(axes)
}

fn linear_rule(site: &Site) -> Facts {
    let own = (site.int("v_num_heads") > Some(0)).then_some("v_num_heads");
    let [batch, heads, length, key_size] = head_dims(site, 0, "q_num_heads")?;
    let [_, value_heads, _, value_size] = head_dims(site, 2, own.unwrap_or("kv_num_heads"))?;
    let dtype = site.input(0)?.dtype;
    let hidden = if own.is_some() { &value_heads } else { &heads } * &value_size;
    let state = site.input(3).map_or(dtype, |past| past.dtype);
    Ok(vec![
        tensor(dtype, [&batch, &length, &hidden]),
        tensor(state, [&batch, &value_heads, &key_size, &value_size]),
        tensor(state, [batch, length, value_heads, key_size, value_size]),
    ])
}

fn run(call: &mut Call) -> Result<()> {
    let site = call.site();
    let sizes = measure(&call.site())?;
    let [heads, shared_heads, queries] =
        [&sizes.heads, &sizes.shared_heads, &sizes.queries].map(|dim| planned(&site, dim));
    let q = as_heads(call.input(0)?, heads);
    let k = as_heads(call.input(1)?, shared_heads);
    let v = as_heads(call.input(2)?, shared_heads);
    let k = extend_cache(call, PAST, k, 1)?;
    let v = extend_cache(call, PAST + 1, v, 2)?;
    let [left, right] = ["left_window_size", "right_window_size"].map(|name| site.int(name).filter(|size| *size >= 0));
    let right = if site.flag("is_causal", false) { Some(0) } else { right };
    let shown = call.output::<f32>(3)?;
    let shown_stage = site.int("qk_matmul_output_mode").unwrap_or(0);
    attend(call, [q, k, v], |call, query @ [item, head, position], scores| {
        let mut show = |stage, scores: &[f32]| {
            if stage == shown_stage.max(1) && !shown.is_empty() {
                shown[((item * heads + head) * queries + position) * scores.len()..][..scores.len()]
                    .copy_from_slice(scores);
            }
        };
        cap(&site, scores);
        show(1, scores);
        let length = call.operand(LENGTHS).map(|lengths| lengths.get::<i64>(item));
        let past = call.operand(PAST).map(|past| past.shape()[2] as i64);
        let own = past
            .or(length.map(|length| length.saturating_sub(queries as i64)))
            .unwrap_or(0)
            .saturating_add(position as i64);
        let mut end = right
            .map_or(i64::MAX, |right| own.saturating_add(right).saturating_add(1))
            .min(length.unwrap_or(i64::MAX));
        if let Some(mask) = call.operand(MASK) {
            end = end.min(mask.shape()[mask.shape().len() - 1] as i64);
            let bias = |entry: f32| if mask.dtype() == DType::Bool { entry.ln() } else { entry };
            for (score, entry) in scores.iter_mut().zip(row_of(mask, query)) {
                *score += bias(entry);
            }
        }
        show_only(scores, left.map_or(0, |left| own.saturating_sub(left)), end);
        show(2, scores);
        normalize(scores);
        show(3, scores);
    })
}
