//! The [forms](OpDef::expands) of attention that can be cut by query: with causality as a mask, and the projections apart.

use lowtide_core::ir::{Editor, Node, NodeId, ValueId};

use super::*;
use crate::Builder;
use crate::expansions::{builder_for, number, replace};

/// Whether each query may see each key, where `past` keys come before the first query's own.
fn causal_mask(builder: &mut Builder, queries: &Dim, keys: &Dim, past: &Dim) -> Result<ValueId> {
    let positions = builder.range(queries)?;
    let next = builder.size(&(past + 1))?;
    let ends = builder.op("Add", [positions, next])?;
    let ends = builder.reshape(ends, &[queries.clone(), 1.into()])?;
    let keys = builder.range(keys)?;
    builder.op("Greater", [ends, keys])
}

/// The standard `Attention`, with its cache joined beforehand and a mask for `is_causal`.
pub(super) fn with_explicit_mask(edit: &mut Editor, id: NodeId) -> Result<bool> {
    use super::standard::{LENGTHS, MASK, PAST, measure};

    let site = edit.graph().site(id);
    let sizes = measure(&site)?;
    let past = sizes.past(&site, PAST)?;
    let mut node = site.node().clone();
    let is_causal = site.flag("is_causal", false);
    let has_cache = site.operand(PAST).is_some();
    let is_plain = site.operand(LENGTHS).is_none()
        && !site.has_output(3)
        && ["left_window_size", "right_window_size"]
            .iter()
            .all(|name| site.int(name) < Some(0))
        && site
            .input(MASK)
            .ok()
            .is_none_or(|mask| mask.shape.last() == Some(&sizes.keys))
        && (site.ranked::<4>(1).is_ok() || !(has_cache || has_present(&site)));
    if !is_plain || !(is_causal || has_cache) {
        return Ok(false);
    }

    let builder = &mut builder_for(edit, id, &[]);
    for slot in [1, 2] {
        if let (Some(old), Some(new)) = (node.operand(PAST + slot - 1), node.operand(slot)) {
            node.set_operand(
                slot,
                builder.value(Node::new("Concat", [old, new]).with_attr("axis", 2))?,
            );
        }
    }
    node.inputs.resize(MASK + 1, None);
    node.attrs.remove("is_causal");
    if is_causal {
        let allowed = causal_mask(builder, &sizes.queries, &sizes.keys, &past)?;
        node.inputs[MASK] = Some(
            match node.inputs[MASK].map(|mask| (mask, builder.graph().type_of(mask).dtype)) {
                None => allowed,
                Some((mask, DType::Bool)) => builder.op("And", [allowed, mask])?,
                Some((mask, dtype)) => {
                    let hidden = number(builder, dtype, f64::NEG_INFINITY)?;
                    builder.op("Where", [allowed, mask, hidden])?
                }
            },
        );
    }
    let cache: Vec<_> = node.inputs[1..3].iter().flatten().copied().collect();
    if node.inputs[MASK].is_none() {
        node.inputs.pop();
    }
    let y = builder.value(node)?;
    replace(edit, id, &[y, cache[0], cache[1]])
}

/// Whether a node of ONNX Runtime's has no cache, in these slots or among its outputs.
fn has_no_cache(site: &Site, slots: std::ops::Range<usize>) -> bool {
    slots.into_iter().all(|slot| site.operand(slot).is_none()) && (1..4).all(|index| !site.has_output(index))
}

/// Adds a `MultiHeadAttention` of some queries to as many keys, with a bias of the scores for `unidirectional`.
fn add_multi_head(builder: &mut Builder, mut node: Node, length: &Dim, dtype: DType) -> Result<ValueId> {
    use super::multi_head::SCORE_BIAS;

    if node
        .attrs
        .remove("unidirectional")
        .and_then(|flag| flag.as_int())
        .is_some_and(|flag| flag != 0)
    {
        let allowed = causal_mask(builder, length, length, &0.into())?;
        let shown = match node.operand(SCORE_BIAS) {
            Some(bias) => bias,
            None => builder.constant(Tensor::from_floats(dtype, vec![1; 4], [0.0])?)?,
        };
        let hidden = number(builder, dtype, f64::NEG_INFINITY)?;
        node.inputs.resize(SCORE_BIAS + 1, None);
        node.inputs[SCORE_BIAS] = Some(builder.op("Where", [allowed, shown, hidden])?);
    }
    builder.value(node)
}

/// `MultiHeadAttention`, with a bias for `unidirectional`.
pub(super) fn with_explicit_bias(edit: &mut Editor, id: NodeId) -> Result<bool> {
    let site = edit.graph().site(id);
    let [_, queries, _] = site.ranked(0)?;
    let [_, keys, _] = site.ranked(1)?;
    if !site.flag("unidirectional", false) || !has_no_cache(&site, 6..10) || queries != keys {
        return Ok(false);
    }
    let node = site.node().clone();
    let length = queries.clone();
    let dtype = site.input(0)?.dtype;
    let y = add_multi_head(&mut builder_for(edit, id, &[]), node, &length, dtype)?;
    replace(edit, id, &[y])
}

/// ONNX Runtime's `Attention`, as a product and a `MultiHeadAttention`.
pub(super) fn with_own_projection(edit: &mut Editor, id: NodeId) -> Result<bool> {
    let site = edit.graph().site(id);
    let [batch, length, _] = site.ranked(0)?.clone();
    let has_plain_mask = site
        .input(3)
        .ok()
        .is_none_or(|mask| mask.rank() < 4 && mask.shape.first() == Some(&batch));
    let is_plain = has_no_cache(&site, 4..5) && site.operand(6).is_none() && !site.flag("do_rotary", false);
    let widths = fixed(&super::multi_head::widths(&site)?);
    let old = site.node().clone();
    let (true, Some(widths), Some(x), Some(weights)) =
        (is_plain && has_plain_mask, widths, old.operand(0), old.operand(1))
    else {
        return Ok(false);
    };
    let dtype = site.input(0)?.dtype;

    let builder = &mut builder_for(edit, id, &[]);
    let projected = builder.op("MatMul", [x, weights])?;
    let split = Node::new("Split", [projected])
        .with_attr("axis", 2)
        .with_attr("split", widths);
    let names = ["q", "k", "v"].map(|part| format!("{}/{part}", builder.graph().label(id)));
    let parts = builder.add(split, names.iter().map(String::as_str))?;
    let mut operands: Vec<_> = parts
        .into_iter()
        .map(Some)
        .chain([2, 3, 5].map(|slot| old.operand(slot)))
        .collect();
    while operands.last() == Some(&None) {
        operands.pop();
    }
    let mut node = Node::new("com.microsoft.MultiHeadAttention", operands);
    node.attrs = old.attrs;
    node.attrs
        .retain(|name, _| ["mask_filter_value", "num_heads", "scale", "unidirectional"].contains(&name.as_str()));
    let y = add_multi_head(builder, node, &length, dtype)?;
    replace(edit, id, &[y])
}
