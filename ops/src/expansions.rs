//! The [forms](OpDef::expands) that let norms, ranges and resizings be cut along an axis that they work on.

use lowtide_core::ir::{Editor, Node, NodeId, ValueId};

use crate::Builder;
use crate::prelude::*;

/// A builder of the nodes that replace one. Their sizes come from the inputs, or else from `sources`.
pub(crate) fn builder_for<'a>(edit: &'a mut Editor, id: NodeId, sources: &[ValueId]) -> Builder<'a> {
    let stem = edit.graph().label(id).to_owned();
    Builder::new(edit, Some(id), &stem, sources.to_vec())
}

/// Replaces a node with these values, one for each of its first outputs.
pub(crate) fn replace(edit: &mut Editor, id: NodeId, values: &[ValueId]) -> Result<bool> {
    let results = edit.graph().node(id).results();
    let replacements: Vec<_> = results.map(|(index, old)| (old, values[index])).collect();
    for &(old, new) in &replacements {
        let [old, new] = [old, new].map(|value| edit.graph().type_of(value));
        ensure!(old == new, "its expansion gives {new}, not {old}");
    }
    edit.replace_nodes(&[id], &replacements)?;
    Ok(true)
}

pub(crate) fn number(builder: &mut Builder, dtype: DType, number: f64) -> Result<ValueId> {
    builder.constant(Tensor::from_floats(dtype, Vec::new(), [number])?)
}

/// The mean of each row, and the mean square of the distances from it.
fn moments(builder: &mut Builder, x: ValueId) -> Result<[ValueId; 2]> {
    let mean = row_means(builder, x)?;
    let centred = builder.op("Sub", [x, mean])?;
    let squares = builder.op("Mul", [centred, centred])?;
    Ok([mean, row_means(builder, squares)?])
}

fn row_means(builder: &mut Builder, x: ValueId) -> Result<ValueId> {
    builder.value(Node::new("ReduceMean", [x]).with_attr("axes", vec![-1]))
}

/// A norm by channel or group, in two passes: one for the moments of each row, and one that scales and shifts.
///
/// A group's variance is the mean of its rows' plus the variance of their means, so no sum is taken of raw squares.
pub(crate) fn norm_in_two_passes(edit: &mut Editor, id: NodeId) -> Result<bool> {
    let graph = edit.graph();
    let site = graph.site(id);
    let (&[Some(operand), Some(scale), Some(bias)], Some(result)) = (&site.node().inputs[..], site.node().output(0))
    else {
        return Ok(false);
    };
    let ty = site.at_least(0, 3)?.clone();
    let epsilon = site.float("epsilon").unwrap_or(1e-5);
    // Exporters spell a norm by groups as one by channels, between two reshapes.
    let reshaped = graph
        .producer(operand)
        .map(|id| graph.node(id))
        .filter(|node| node.op == "Reshape");
    let x = reshaped.and_then(|node| node.operand(0)).filter(|&source| {
        let shape = &graph.type_of(source).shape;
        let has_groups =
            shape.len() >= 3 && shape[0] == ty.shape[0] && &shape[1] / &ty.shape[1] * &ty.shape[1] == shape[1];
        has_groups && site.attr("num_groups").is_none()
    });
    let x = x.unwrap_or(operand);
    let shape = graph.type_of(x).shape.to_vec();
    let groups = site.int("num_groups").or(ty.shape[1].fixed());
    let (DType::F32, Some(groups @ 1..), Some(channels), Some(entries)) = (
        ty.dtype,
        groups,
        shape[1].fixed(),
        graph.type_of(scale).elements().fixed(),
    ) else {
        return Ok(false);
    };

    let [means, variances] = moments(&mut builder_for(edit, id, &[]), x)?;
    let builder = &mut builder_for(edit, id, &[means]);
    let rows = shape[2..shape.len() - 1].iter().product::<Dim>() * (channels / groups);
    let by_group = |last: Dim| [shape[0].clone(), groups.into(), last];
    let means = builder.reshape(means, &by_group(rows.clone()))?;
    let variances = builder.reshape(variances, &by_group(rows))?;
    let [mean, between] = moments(builder, means)?;
    let within = row_means(builder, variances)?;
    let variance = builder.op("Add", [within, between])?;
    let epsilon = number(builder, DType::F32, epsilon)?;
    let softened = builder.op("Add", [variance, epsilon])?;
    let deviation = builder.op("Sqrt", [softened])?;

    let scale = builder.reshape(scale, &[groups.into(), (entries / groups).into()])?;
    let bias = builder.reshape(bias, &[groups.into(), (entries / groups).into()])?;
    let factor = builder.op("Div", [scale, deviation])?;
    let offset = builder.op("Mul", [mean, factor])?;
    let shift = builder.op("Sub", [bias, offset])?;
    let members = builder.list(&[(channels / groups).into()])?;
    let mut by_channel = shape.clone();
    by_channel[2..].fill(1.into());
    let mut y = x;
    for (op, by_group) in [("Mul", factor), ("Add", shift)] {
        let repeated = builder.op("Expand", [by_group, members])?;
        let term = builder.reshape(repeated, &by_channel)?;
        y = builder.op(op, [y, term])?;
    }
    if x == operand {
        return replace(edit, id, &[y]);
    }

    let builder = &mut builder_for(edit, id, &[means]);
    let grouped = builder.reshape(y, &ty.shape)?;
    let graph = edit.graph();
    let reshapes = graph
        .nodes()
        .filter(|(_, node)| node.op == "Reshape" && node.operand(0) == Some(result));
    let back = reshapes
        .filter_map(|(_, node)| node.output(0))
        .filter(|&value| graph.type_of(value) == graph.type_of(y));
    for value in back.collect::<Vec<_>>() {
        edit.replace_uses(value, y);
    }
    replace(edit, id, &[grouped])
}

/// `DynamicQuantizeLinear` in two passes: one for the range, and one that quantizes.
pub(crate) fn quantizer_in_two_passes(edit: &mut Editor, id: NodeId) -> Result<bool> {
    let Some(x) = edit.graph().node(id).operand(0) else {
        return Ok(false);
    };
    let builder = &mut builder_for(edit, id, &[]);
    let zero = number(builder, DType::F32, 0.0)?;
    let mut end = |reduction: &str, op: &str| {
        let extreme = builder.value(Node::new(reduction, [x]).with_attr("keepdims", 0))?;
        builder.op(op, [extreme, zero])
    };
    let least = end("ReduceMin", "Min")?;
    let most = end("ReduceMax", "Max")?;
    let range = builder.op("Sub", [most, least])?;
    let levels = number(builder, DType::F32, 255.0)?;
    let step = builder.op("Div", [range, levels])?;
    let is_flat = builder.op("Equal", [most, least])?;
    let one = number(builder, DType::F32, 1.0)?;
    let step = builder.op("Where", [is_flat, one, step])?;
    let below = builder.op("Neg", [least])?;
    let zero_point = builder.op("Div", [below, step])?;
    let zero_point = builder.op("Round", [zero_point])?;
    let zero_point = builder.cast(zero_point, DType::U8)?;
    let y = builder.op("QuantizeLinear", [x, step, zero_point])?;
    replace(edit, id, &[y, step, zero_point])
}

/// A `Resize` to given sizes, one axis after another. Each can be cut along all the other axes, whatever its factor.
pub(crate) fn resize_by_axis(edit: &mut Editor, id: NodeId) -> Result<bool> {
    let site = edit.graph().site(id);
    let node = site.node().clone();
    let (Some(mut x), Some(sizes), Some(to)) = (node.operand(0), node.operand(3), site.output(0).cloned()) else {
        return Ok(false);
    };
    let mut shape = site.input(0)?.shape.to_vec();
    let resized: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] != to.shape[axis]).collect();
    let is_separable = !site.flag("antialias", false)
        && site.attr("axes").is_none()
        && site
            .text("keep_aspect_ratio_policy")
            .is_none_or(|policy| policy == "stretch")
        && site
            .text("coordinate_transformation_mode")
            .is_none_or(|mode| !mode.starts_with("tf_"))
        && (to.dtype == DType::F32 || site.text("mode").is_none_or(|mode| mode == "nearest"));
    if !is_separable || resized.len() < 2 || edit.graph().type_of(sizes).elements() == 0 {
        return Ok(false);
    }
    let is_cut = |axis: &Axis| axis.operands[0] == Some(resized[0]);
    if site.axes().iter().any(is_cut) {
        return Ok(false);
    }
    let builder = &mut builder_for(edit, id, &[]);
    for axis in resized {
        shape[axis] = to.shape[axis].clone();
        let mut step = node.clone();
        step.set_operand(0, x);
        step.set_operand(3, builder.list(&shape)?);
        x = builder.value(step)?;
    }
    replace(edit, id, &[x])
}
