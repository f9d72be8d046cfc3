//! Spells out the shorthands that graph files allow on standard ops, and ONNX does not.

use lowtide_core::Result;
use lowtide_core::ir::{Attr, DType, Tensor, Type};
use lowtide_core::op::OpDef;
use lowtide_ops::dtype_to_onnx;

use crate::file::attr::{AttrValue, decode};
use crate::file::document::NodeEntry;

/// The settings that are operands from some opset on: the op, that opset, the first slot, and the names by slot.
///
/// An op that ends in `*` stands for all that start so.
const OPERANDS: [(&str, u32, usize, &[&str]); 16] = [
    ("Clip", 11, 1, &["min", "max"]),
    ("ConstantOfShape", 0, 0, &["shape"]),
    ("CumSum", 0, 1, &["axis"]),
    ("Dropout", 12, 1, &["ratio"]),
    ("Expand", 0, 1, &["shape"]),
    ("Pad", 11, 1, &["pads", "value", "axes"]),
    ("ReduceSum", 13, 1, &["axes"]),
    ("Reduce*", 18, 1, &["axes"]),
    ("Reshape", 5, 1, &["shape"]),
    ("Resize", 11, 1, &["roi", "scales", "sizes"]),
    ("Slice", 10, 1, &["starts", "ends", "axes", "steps"]),
    ("Split", 13, 1, &["split"]),
    ("Squeeze", 13, 1, &["axes"]),
    ("Tile", 6, 1, &["repeats"]),
    ("TopK", 10, 1, &["k"]),
    ("Unsqueeze", 13, 1, &["axes"]),
];

/// Rewrites the node's attributes, and takes out those that must be operands, each with its slot.
pub fn spell_out(entry: &mut NodeEntry, opset: u32) -> Result<Vec<(usize, &'static str, Tensor)>> {
    let first_output = entry.types.iter().flatten().next().and_then(|ty| ty.0.clone());
    let (Some(_), Some(output)) = (OpDef::named(&entry.op)?, first_output) else { return Ok(Vec::new()) };
    for (name, AttrValue(attr)) in &mut entry.attrs.0 {
        let dtype = attr.as_text().and_then(|text| dtype_to_onnx(text.parse().ok()?));
        if let Some(number) = dtype.filter(|_| name == "to" || name.ends_with("type")) {
            *attr = i64::from(number).into();
        }
    }
    if entry.op == "Split" && opset >= 18 && entry.inputs.len() == 1 && !entry.attrs.0.contains_key("split") {
        entry.attrs.0.insert("num_outputs".into(), AttrValue((entry.outputs.len() as i64).into()));
    }

    let is_op = |op: &str| op.strip_suffix('*').map_or(op == entry.op, |start| entry.op.starts_with(start));
    let row = OPERANDS.into_iter().find(|(op, ..)| is_op(op)).filter(|(_, since, ..)| opset >= *since);
    let mut operands = Vec::new();
    for (slot, &name) in row.into_iter().flat_map(|(_, _, first, names)| (first..).zip(names)) {
        let Some(AttrValue(attr)) = entry.attrs.0.remove(name) else { continue };
        let list = [attr.as_list().map_or(1, <[_]>::len) as i64];
        let (dtype, shape): (_, &[i64]) = match name {
            "min" | "max" | "value" => (output.dtype, &[]),
            "ratio" => (DType::F32, &[]),
            "roi" | "scales" => (DType::F32, &list),
            "axis" => (DType::I64, &[]),
            _ => (DType::I64, &list),
        };
        operands.push((slot, name, decode(&Type::new(dtype, shape.iter().copied()), &attr)?));
    }
    Ok(operands)
}

/// Writes a constant's value as the tensor that it comes to.
pub fn spell_constant(entry: &mut NodeEntry, data: Option<&Tensor>) -> Result<()> {
    let ty = entry.types.iter().flatten().next().and_then(|ty| ty.0.as_ref());
    let (Some(ty), Some(AttrValue(value))) = (ty, entry.attrs.0.get_mut("value")) else { return Ok(()) };
    *value = Attr::Tensor(match (entry.op.as_str(), data) {
        _ if value.as_tensor().is_some() => return Ok(()),
        ("Constant", Some(data)) => data.clone(),
        ("Constant", None) => decode(ty, &vec![value.clone(); ty.elements().fixed().unwrap_or(0) as usize].into())?,
        ("ConstantOfShape", _) => decode(&Type::new(ty.dtype, [1]), value)?,
        _ => return Ok(()),
    });
    Ok(())
}
