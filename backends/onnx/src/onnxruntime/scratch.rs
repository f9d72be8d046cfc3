//! The bytes that ONNX Runtime's kernels take besides their operands and outputs.

use lowtide_core::ir::{DType, Dim, Type};
use lowtide_core::op::{Part, Site};

/// Before this opset, a softmax is over all the axes from its own on.
const OPSET_OF_ONE_AXIS: u32 = 13;
/// Sums of a few such sizes still fit in 64 bits.
const MOST_BYTES: f64 = 1e17;

/// The size of each buffer, in the order in which the kernel takes them.
pub(super) fn buffers(site: &Site) -> Vec<u64> {
    if !site.node().bodies.is_empty() {
        return vec![of_loop(site)];
    }
    let sizes = of_attention(site).or_else(|| of_staging(site)).unwrap_or_default();
    sizes.into_iter().map(|bytes| bytes.min(MOST_BYTES) as u64).collect()
}

/// The kernels that put a whole operand or result into another form first.
fn of_staging(site: &Site) -> Option<Vec<f64>> {
    let count = |axes: &[Dim]| -> Option<f64> {
        axes.iter()
            .map(|length| Some(length.at(site.sizes())? as f64))
            .product()
    };
    let bytes = |ty: &Type| Some(ty.bytes_at(site.sizes())? as f64);
    let input = site.input(0).ok()?;
    let weights = site.input(1).map_or(&[][..], |ty| &ty.shape);
    Some(match site.node().op.as_str() {
        // The windows of one image and one group, unfolded.
        "ConvTranspose" => vec![4.0 * count(weights.get(1..)?)? * count(input.shape.get(2..)?)?],
        "ConvInteger" => {
            let image = site.output(0)?.shape.get(2..)?;
            if count(weights.get(2..)?)? == 1.0 && image == input.shape.get(2..)? {
                return None;
            }
            vec![count(&weights[1..])? * count(image)?]
        }
        // The gates of every step.
        "LSTM" | "GRU" => vec![4.0 * count(input.shape.get(..2)?)? * count(weights.get(..2)?)?],
        // The operand and the result, with the axis last.
        "Softmax" | "LogSoftmax" if site.opset() >= OPSET_OF_ONE_AXIS => {
            let axis = site.int("axis").unwrap_or(-1);
            if axis == -1 || axis == input.rank() as i64 - 1 {
                return None;
            }
            vec![bytes(input)?; 2]
        }
        // The operands as matrices, and their product before and after it is put in order.
        "Einsum" => {
            let operands = (0..site.node().inputs.len()).filter_map(|slot| site.input(slot).ok());
            operands.chain([site.output(0)?; 2]).filter_map(bytes).collect()
        }
        _ => return None,
    })
}

/// The fused attentions hold all their scores, but for the plainest uses of the two that have a kernel which works in tiles.
fn of_attention(site: &Site) -> Option<Vec<f64>> {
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
            vec![length(0, 0)? * heads * pairs + mask]
        }
        "com.microsoft.MultiHeadAttention" => {
            let pairs = length(0, 0)? * length(0, 1)? * (tokens(1).or(length(0, 1))? + length(6, 2).unwrap_or(0.0));
            let is_masked = is_set("unidirectional") || (4..7).any(|slot| site.operand(slot).is_some());
            let is_tiled = !is_masked && rank(1) < 4 && !(1..4).any(|index| site.has_output(index));
            let mut floats = vec![elements(0), elements(1), elements(2)];
            if is_masked {
                floats.push(pairs);
            }
            if !is_tiled {
                floats.extend([pairs * site.int("num_heads")? as f64, elements(0)]);
            }
            floats
        }
        "com.microsoft.GroupQueryAttention" => {
            let is_capped = site.float("softcap").is_some_and(|cap| cap != 0.0);
            let has_sink = site.int("smooth_softmax") == Some(1) || site.operand(11).is_some();
            let is_tiled = site.input(0).ok()?.dtype == DType::F32 && !is_capped && !has_sink && !site.has_output(3);
            let keys = site.output(1)?.shape.get(2)?.at(site.sizes())? as f64;
            let scores = length(0, 0)? * length(0, 1)? * keys * site.int("num_heads")? as f64;
            vec![
                elements(0),
                elements(1),
                elements(2),
                if is_tiled { 0.0 } else { scores },
            ]
        }
        op @ ("com.microsoft.Attention" | "com.microsoft.QAttention") => {
            let past = length(if op.ends_with("QAttention") { 8 } else { 4 }, 3).unwrap_or(0.0);
            let rows = length(0, 0)? * length(0, 1)?;
            vec![rows * (site.int("num_heads")? as f64 * (length(0, 1)? + past) + 4.0 * length(1, 1)? / 3.0)]
        }
        _ => return None,
    };
    Some(floats.into_iter().map(|count| 4.0 * count).collect())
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
