//! The bytes that ONNX Runtime's kernels take besides their operands and outputs.

use lowtide_core::ir::DType;
use lowtide_core::op::{Part, Site};

pub(super) fn of(site: &Site) -> u64 {
    if site.node().bodies.is_empty() {
        of_attention(site).unwrap_or(0)
    } else {
        of_loop(site)
    }
}

/// The fused attentions hold all their scores, but for the plainest uses of the two that have a kernel which works in tiles.
fn of_attention(site: &Site) -> Option<u64> {
    let length =
        |slot: usize, axis: usize| Some(site.input(slot).ok()?.shape.get(axis)?.at(site.sizes())?.max(0) as f64);
    let elements = |slot: usize| {
        site.input(slot)
            .ok()
            .and_then(|ty| ty.elements_at(site.sizes()))
            .unwrap_or(0) as f64
    };
    let is_set = |name| site.int(name).is_some_and(|flag| flag != 0);
    let rank = |slot| site.input(slot).map_or(0, |ty| ty.rank());
    let tokens = |slot| length(slot, if rank(slot) == 4 { 2 } else { 1 });
    let floats = match site.node().op.as_str() {
        "Attention" => {
            let heads = if rank(0) == 4 {
                length(0, 1)?
            } else {
                site.int("q_num_heads")? as f64
            };
            let pairs = tokens(0)? * (tokens(1)? + length(4, 2).unwrap_or(0.0));
            let is_converted = is_set("is_causal") || site.input(3).is_ok_and(|mask| mask.dtype == DType::Bool);
            let mask = if is_converted { elements(3).max(pairs) } else { 0.0 };
            length(0, 0)? * heads * pairs + mask
        }
        "com.microsoft.MultiHeadAttention" => {
            let pairs = length(0, 0)? * length(0, 1)? * (tokens(1).or(length(0, 1))? + length(6, 2).unwrap_or(0.0));
            let is_masked = is_set("unidirectional") || (4..7).any(|slot| site.operand(slot).is_some());
            let is_tiled = !is_masked && rank(1) < 4 && !(1..4).any(|index| site.has_output(index));
            let scores = pairs * (site.int("num_heads")? as f64 + f64::from(is_masked)) + elements(0);
            elements(0) + elements(1) + elements(2) + if is_tiled { 0.0 } else { scores }
        }
        "com.microsoft.GroupQueryAttention" => {
            let is_capped = site.float("softcap").is_some_and(|cap| cap != 0.0);
            let has_sink = site.int("smooth_softmax") == Some(1) || site.operand(11).is_some();
            let is_tiled = site.input(0).ok()?.dtype == DType::F32 && !is_capped && !has_sink && !site.has_output(3);
            let keys = site.output(1)?.shape.get(2)?.at(site.sizes())? as f64;
            let scores = length(0, 0)? * length(0, 1)? * keys * site.int("num_heads")? as f64;
            elements(0) + elements(1) + elements(2) + if is_tiled { 0.0 } else { scores }
        }
        op @ ("com.microsoft.Attention" | "com.microsoft.QAttention") => {
            let past = length(if op.ends_with("QAttention") { 8 } else { 4 }, 3).unwrap_or(0.0);
            let rows = length(0, 0)? * length(0, 1)?;
            rows * (site.int("num_heads")? as f64 * (length(0, 1)? + past) + 4.0 * length(1, 1)? / 3.0)
        }
        _ => return None,
    };
    Some((4.0 * floats).min(1e17) as u64)
}

/// The bytes that the runtime holds for a loop besides its outputs.
///
/// A `Loop` collects the results of each trip before it copies them into one, and a `Scan` has two buffers for each state.
/// A region is counted as the `Scan` that it will be, which also holds the start of each total.
fn of_loop(site: &Site) -> u64 {
    let node = site.node();
    let bytes = |index| site.output(index).and_then(|ty| ty.bytes_at(site.sizes())).unwrap_or(0);
    match node.op.as_str() {
        // The operands are the count, the condition and what is carried. The outputs after those are stacked.
        "Loop" => (node.inputs.len().saturating_sub(2)..node.outputs().len())
            .map(bytes)
            .sum(),
        "Scan" => {
            let scanned = site.int("num_scan_inputs").unwrap_or(1) as usize;
            (0..node.inputs.len().saturating_sub(scanned)).map(bytes).sum()
        }
        _ => {
            let parts = site.tiling().map_or(Vec::new(), |(tiling, _)| tiling.parts);
            let totals = (0..parts.len()).filter(|&index| !matches!(parts[index], Part::Along(_)));
            2 * totals.map(bytes).sum::<u64>()
        }
    }
}
