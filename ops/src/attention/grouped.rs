//! ONNX Runtime's causal attention over a cache, in which each sequence of the batch has its own length.

use super::rotary::Rotation;
use super::*;

const PAST: usize = 3;
/// The last position of each sequence, and the length of the longest.
const LAST_POSITIONS: usize = 5;
const TOTAL: usize = 6;
const COSINES: usize = 7;
const POSITIONS: usize = 9;
const SCORE_BIAS: usize = 10;

register_op!(
    OpDef::new("com.microsoft.GroupQueryAttention", 1..=17, rule)
        .takes(&[
            ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ALL_FLOATS, ANY, ANY, ALL_FLOATS, ALL_FLOATS, ANY,
            ALL_FLOATS, ANY
        ])
        .attrs(&[
            ("causal", Int),
            ("do_rotary", Int),
            ("k_norm_epsilon", Float),
            ("k_quant_type", Text),
            ("kv_cache_bit_width", Int),
            ("kv_num_heads", Int),
            ("local_window_size", Int),
            ("num_heads", Int),
            ("q_norm_epsilon", Float),
            ("qk_norm_epsilon", Float),
            ("qk_output", Int),
            ("rotary_interleaved", Int),
            ("scale", Float),
            ("sliding_window_cache", Int),
            ("smooth_softmax", Int),
            ("softcap", Float),
            ("v_quant_type", Text),
        ])
        .axes(batch_axis)
        .flops(|site| measure(site).ok()?.flops(site))
        .kernel(kernel),
);

/// The sizes, in which the keys are all that the present cache has room for.
fn measure(site: &Site) -> Result<Sizes> {
    let parts = if site.operand(1).is_some() {
        site.ranked::<3>(0).and(site.ranked::<3>(1)).and(site.ranked::<3>(2))?;
        [
            head_dims(site, 0, "num_heads")?,
            head_dims(site, 1, "kv_num_heads")?,
            head_dims(site, 2, "kv_num_heads")?,
        ]
    } else {
        let [batch, length, hidden] = site.ranked(0)?;
        let shared = site.positive("kv_num_heads", None)?;
        let heads = [site.positive("num_heads", None)?, shared, shared];
        let size = divided(site, hidden, heads.iter().sum())?;
        heads.map(|heads| [batch.clone(), heads.into(), length.clone(), size.clone()])
    };
    let sizes = Sizes::of(site, parts)?;
    let past = if site.operand(PAST).is_some() {
        site.ranked::<4>(PAST)?[2].clone()
    } else {
        0.into()
    };
    let keys = match site.scalar("total_sequence_length", TOTAL)? {
        _ if site.flag("sliding_window_cache", false) => past,
        Some(total) if !total.is_unnamed() => total.maximum(&past),
        _ => Dim::at_most(past + &sizes.keys),
    };
    Ok(Sizes { keys, ..sizes })
}

fn rule(site: &Site) -> Facts {
    let sizes = measure(site)?;
    let mut facts = sizes.facts(site.input(0)?.dtype);
    for (present, past) in facts[1..3]
        .iter_mut()
        .zip((PAST..).map_while(|slot| site.ranked::<4>(slot).and(site.input(slot)).ok()))
    {
        // The cache may be quantized.
        *present = tensor(past.dtype, resized(&past.shape, 2, &sizes.keys));
    }
    Ok(facts)
}

/// The batch alone: positions count from the start of the operand, and attributes count the heads.
fn batch_axis(site: &Site) -> Axes {
    let sizes = measure(site)?;
    // For a first prompt, ONNX Runtime counts every sequence's positions from the first id of the whole batch.
    let has_others = (12..17).chain([POSITIONS]).any(|slot| site.operand(slot).is_some());
    if has_others || !has_length(site, LAST_POSITIONS, 0, &sizes.batch) {
        return Ok(Vec::new());
    }
    let batch = carried(site, 0, 0).cutting(site, [1, 2, PAST, PAST + 1, LAST_POSITIONS], 0);
    Ok(Vec::from_iter(batch.cutting_broadcast(
        site,
        SCORE_BIAS,
        &sizes.scores(),
        0,
    )))
}

fn kernel(site: &Site) -> Result<Kernel> {
    let operands = [
        (11, "head_sink"),
        (12, "k_scale"),
        (13, "v_scale"),
        (14, "q_norm_weight"),
        (15, "k_norm_weight"),
        (16, "query_seqlens"),
    ];
    refuse(
        site,
        &operands,
        &["qk_output", "sliding_window_cache", "smooth_softmax"],
    )?;
    ensure!(site.flag("causal", true), "there is no kernel for `causal` 0");
    ensure!(
        site.has_output(1) && site.has_output(2),
        "there is no kernel for an omitted present"
    );
    let sizes = measure(site)?;
    sizes.past(site, PAST)?;
    if site.operand(SCORE_BIAS).is_some() {
        broadcasts_to(
            site,
            SCORE_BIAS,
            &resized(&sizes.scores(), 3, &site.ranked::<4>(SCORE_BIAS)?[3]),
        )?;
    }
    let queries = Type::new(DType::F32, resized(&sizes.scores(), 3, &sizes.key_size));
    let kernel = sizes.kernel(site, run)?;
    Ok(if site.flag("do_rotary", false) {
        kernel.with_scratch(site, &queries)
    } else {
        kernel
    })
}

fn run(call: &mut Call) -> Result<()> {
    let site = call.site();
    let all = measure(&call.site())?;
    let x = call.input(0)?;
    let [batch, heads, shared, queries, room, size] = [
        all.batch,
        all.heads,
        all.shared_heads,
        all.queries,
        all.keys,
        all.key_size,
    ]
    .map(|dim| planned(&site, &dim));
    let (mut q, new) = match call.operand(1) {
        Some(k) => (
            as_heads(x, heads),
            [as_heads(k, shared), as_heads(call.input(2)?, shared)],
        ),
        None => (
            split_heads(x, 0, heads, size),
            [heads, heads + shared].map(|before| split_heads(x, before * size, shared, size)),
        ),
    };
    ensure!(
        new.iter().all(|new| new.shape() == [batch, shared, queries, size]),
        "there is no kernel for keys or values of other sizes than the queries"
    );
    // A first prompt starts at 0, and may be padded at its end.
    let is_prompt = first(call, TOTAL) == Some(queries as i64);
    let past = |last: i64| {
        if is_prompt {
            Some(0)
        } else {
            usize::try_from(last.saturating_sub(queries as i64 - 1)).ok()
        }
    };
    let lasts: Vec<i64> = call.input(LAST_POSITIONS)?.numbers().collect();
    let stored = call.operand(PAST).map_or(0, |past| past.shape()[2]);
    let pasts: Vec<_> = lasts
        .iter()
        .filter_map(|&last| past(last))
        .filter(|&past| past <= stored && past + queries <= room)
        .collect();
    ensure!(
        pasts.len() == batch && lasts.len() == batch,
        "`seqlens_k` is {lasts:?}, which does not fit the cache"
    );
    let rotation = site
        .flag("do_rotary", false)
        .then(|| Rotation::new(call, COSINES, "rotary_interleaved", size))
        .transpose()?;
    let positions = call
        .operand(POSITIONS)
        .filter(|positions| !is_prompt && positions.count() == batch * queries);
    let rotate = |item: usize, rows: &mut [f32]| {
        let position = |row: usize| {
            positions.map_or((pasts[item] + row) as i64, |positions| {
                positions.get(item * queries + row)
            })
        };
        rotation.iter().try_for_each(|rotation| {
            rows.chunks_mut(size)
                .enumerate()
                .try_for_each(|(row, x)| rotation.apply(position(row), x))
        })
    };
    let mut caches = Vec::new();
    for (kind, new) in new.iter().enumerate() {
        let present = call.output::<f32>(1 + kind)?;
        let mut reader = new.reader();
        for (index, head) in present.chunks_mut(room * size).enumerate() {
            let (old, rest) = head.split_at_mut(pasts[index / shared] * size);
            let (added, unused) = rest.split_at_mut(queries * size);
            old.copy_from_slice(&call.elements(PAST + kind)[index * stored * size..][..old.len()]);
            reader.read(added);
            unused.fill(0.0);
            rotate(index / shared, if kind == 0 { added } else { &mut [] })?;
        }
        caches.push(staged(present, &[batch, shared, room, size]));
    }
    if rotation.is_some() && q.count() > 0 {
        let rotated = call.scratch::<f32>(q.count())?;
        q.reader().read(rotated);
        for (index, rows) in rotated.chunks_mut(queries * size).enumerate() {
            rotate(index / heads, rows)?;
        }
        q = staged(rotated, q.shape());
    }
    let window = site.int("local_window_size").filter(|window| *window >= 0);
    attend(
        call,
        [q, caches.remove(0), caches.remove(0)],
        |call, query @ [item, _, position], scores| {
            let end = (pasts[item] + position + 1) as i64;
            cap(&site, scores);
            add_bias(call, SCORE_BIAS, query, scores);
            show_only(
                scores,
                window.map_or(0, |window| end - window),
                end.min(lasts[item].saturating_add(1)),
            );
            normalize(scores);
        },
    )
}
