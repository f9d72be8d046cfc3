//! Spells out the shorthands that graph files allow on standard ops, and ONNX does not.

use lowtide_core::Result;
use lowtide_core::ir::{Attr, DType, Dim, Tensor, Type};
use lowtide_core::op::OpDef;
use lowtide_formats::document::{AttrValue, NodeEntry, decode_tensor};
use lowtide_ops::dtype_to_onnx;

/// The settings that are operands from some opset on: the op, that opset, the first slot, and the names by slot.
///
/// An op that ends in `*` stands for all that start so. The first row that fits holds.
const OPERANDS: [(&str, u32, usize, &[&str]); 21] = [
    ("Clip", 11, 1, &["min", "max"]),
    ("ConstantOfShape", 0, 0, &["shape"]),
    ("CumProd", 0, 1, &["axis"]),
    ("CumSum", 0, 1, &["axis"]),
    ("DFT", 20, 2, &["axis"]),
    ("Dropout", 12, 1, &["ratio", "training_mode"]),
    ("Expand", 0, 1, &["shape"]),
    ("Pad", 11, 1, &["pads", "value", "axes"]),
    ("ReduceSum", 13, 1, &["axes"]),
    ("Reduce*", 18, 1, &["axes"]),
    ("Reshape", 5, 1, &["shape"]),
    ("Resize", 11, 2, &["scales"]),
    ("Resize", 10, 1, &["scales"]),
    ("Slice", 10, 1, &["starts", "ends", "axes", "steps"]),
    ("Split", 13, 1, &["split"]),
    ("Squeeze", 13, 1, &["axes"]),
    ("Tile", 6, 1, &["repeats"]),
    ("TopK", 10, 1, &["k"]),
    ("Trilu", 0, 1, &["k"]),
    ("Unsqueeze", 13, 1, &["axes"]),
    ("Upsample", 9, 1, &["scales"]),
];

/// Rewrites the node's attributes, and takes out those that must be operands, each with its slot.
pub fn spell_out(entry: &mut NodeEntry, opset: u32) -> Result<Vec<(usize, &'static str, Tensor)>> {
    let first_output = entry.types.iter().flatten().next().and_then(|ty| ty.0.clone());
    let (Some(_), Some(output)) = (OpDef::named(&entry.op)?, first_output) else {
        return Ok(Vec::new());
    };
    for (name, attr) in implied(entry, &output, opset)? {
        entry.attrs.0.entry(name.into()).or_insert(AttrValue(attr));
    }
    for (name, AttrValue(attr)) in &mut entry.attrs.0 {
        let dtype = attr.as_text().and_then(|text| dtype_to_onnx(text.parse().ok()?));
        if let Some(number) = dtype.filter(|_| name == "to" || name.ends_with("type")) {
            *attr = i64::from(number).into();
        }
    }

    let is_op = |op: &str| {
        op.strip_suffix('*')
            .map_or(op == entry.op, |start| entry.op.starts_with(start))
    };
    let row = OPERANDS
        .into_iter()
        .find(|(op, since, ..)| is_op(op) && opset >= *since);
    let mut operands = Vec::new();
    for (slot, &name) in row.into_iter().flat_map(|(_, _, first, names)| (first..).zip(names)) {
        let Some(AttrValue(attr)) = entry.attrs.0.remove(name) else {
            continue;
        };
        let list = [attr.as_list().map_or(1, <[_]>::len) as i64];
        let (dtype, shape): (_, &[i64]) = match name {
            "min" | "max" | "value" => (output.dtype, &[]),
            "ratio" => (DType::F32, &[]),
            "training_mode" => (DType::Bool, &[]),
            "scales" => (DType::F32, &list),
            "axis" | "k" if entry.op != "TopK" => (DType::I64, &[]),
            _ => (DType::I64, &list),
        };
        operands.push((
            slot,
            name,
            decode_tensor(&Type::new(dtype, shape.iter().copied()), &attr)?,
        ));
    }
    // `roi` may be omitted only from opset 13 on.
    if entry.op == "Resize" && (11..13).contains(&opset) && entry.inputs.get(1).is_none_or(String::is_empty) {
        operands.push((1, "roi", Tensor::from_floats(DType::F32, vec![0], [])?));
    }
    Ok(operands)
}

/// The attributes that a graph file may leave to a default or to the node's `types`, and ONNX must be told.
fn implied(entry: &NodeEntry, output: &Type, opset: u32) -> Result<Vec<(&'static str, Attr)>> {
    let dtype = output.dtype.name().into();
    let has_settings = entry.inputs.iter().skip(1).any(|name| !name.is_empty());
    Ok(match entry.op.as_str() {
        "Cast" => vec![("to", dtype)],
        "Concat" if opset >= 4 => vec![("axis", 0.into())],
        "ConstantOfShape" if output.dtype != DType::F32 && !entry.attrs.0.contains_key("value") => {
            vec![(
                "value",
                Tensor::new(output.dtype, vec![1], vec![0; output.dtype.bits().div_ceil(8) as usize])?.into(),
            )]
        }
        "CumProd" | "CumSum" if !has_settings => vec![("axis", 0.into())],
        "RandomNormal" | "RandomUniform" => {
            let shape = output.shape.iter().map(Dim::fixed).collect::<Option<Vec<_>>>();
            let dtype = (output.dtype != DType::F32).then_some(("dtype", dtype));
            shape
                .map(|shape| ("shape", shape.into()))
                .into_iter()
                .chain(dtype)
                .collect()
        }
        "Split" if opset >= 18 && !has_settings && !entry.attrs.0.contains_key("split") => {
            vec![("num_outputs", (entry.outputs.len() as i64).into())]
        }
        _ => Vec::new(),
    })
}

/// Writes a constant's value as the tensor that it comes to.
pub fn spell_constant(entry: &mut NodeEntry, data: Option<&Tensor>) -> Result<()> {
    let ty = entry.types.iter().flatten().next().and_then(|ty| ty.0.as_ref());
    let (Some(ty), Some(AttrValue(value))) = (ty, entry.attrs.0.get_mut("value")) else {
        return Ok(());
    };
    *value = Attr::Tensor(match (entry.op.as_str(), data) {
        _ if value.as_tensor().is_some() => return Ok(()),
        ("Constant", Some(data)) => data.clone(),
        ("Constant", None) => decode_tensor(
            ty,
            &vec![value.clone(); ty.elements().fixed().unwrap_or(0) as usize].into(),
        )?,
        ("ConstantOfShape", _) => decode_tensor(&Type::new(ty.dtype, [1]), value)?,
        _ => return Ok(()),
    });
    Ok(())
}
