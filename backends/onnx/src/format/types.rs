//! Types and tensors, to and from their messages.

use bytes::Bytes;
use lowtide_core::ir::{DType, Dim, Sizes, Tensor, Type};
use lowtide_core::{Error, Result, bail, ensure};
use lowtide_formats::document::{AttrValue, WeightEntry};
use lowtide_ops::{dtype_from_onnx, dtype_to_onnx};

use super::proto;

/// The element type, unless it is a string or newer than this release.
pub fn numeric(number: i32) -> Option<DType> {
    dtype_from_onnx(number.into()).filter(|&dtype| dtype != DType::Opaque)
}

/// The type, if it is an array of numbers whose rank is given.
///
/// A dimension is read as an expression only over the names in `known`. Any other text is one name.
pub fn read_type(info: &proto::ValueInfo, known: &Sizes) -> Option<Type> {
    let tensor = info.ty.as_ref()?.tensor.as_ref()?;
    let dim = |dim: &proto::Dimension| match (dim.dim_value, dim.dim_param.as_str()) {
        (Some(size @ 0..), _) => size.into(),
        (_, "" | "?") => Dim::UNKNOWN,
        (_, text) => {
            let is_sound = |dim: &Dim| !known.contains_key(text) && dim.fixed().is_none() && dim.at(known).is_some();
            text.parse().ok().filter(is_sound).unwrap_or_else(|| Dim::named(text))
        }
    };
    let dims = tensor
        .shape
        .as_ref()
        .map(|shape| &shape.dim)
        .filter(|dims| dims.len() <= Type::MAX_RANK)?;
    Some(Type::new(numeric(tensor.elem_type)?, dims.iter().map(dim)))
}

/// Puts a type into a value's description, unless it is opaque. Denotations stay.
pub fn write_type(info: &mut proto::ValueInfo, ty: &Type) {
    let Some(elem_type) = dtype_to_onnx(ty.dtype).filter(|_| ty.dtype != DType::Opaque) else {
        return;
    };
    let tensor = info.ty.get_or_insert_default().tensor.get_or_insert_default();
    tensor.elem_type = elem_type;
    let dims = &mut tensor.shape.get_or_insert_default().dim;
    dims.resize_with(ty.rank(), Default::default);
    for (axis, (written, dim)) in dims.iter_mut().zip(ty.shape.iter()).enumerate() {
        written.dim_value = dim.fixed();
        written.dim_param = match dim.name() {
            _ if dim.fixed().is_some() || dim.is_unnamed() => String::new(),
            // Reading the file gives an unnamed dimension this name again.
            Some(name) if name == format!("{}.{axis}", info.name) => String::new(),
            Some(name) => name.into(),
            None => dim.to_string(),
        };
    }
}

pub fn fixed_type(data_type: i32, dims: &[i64]) -> Result<Type> {
    let Some(dtype) = numeric(data_type) else {
        bail!("the element type {data_type} is not supported here")
    };
    ensure!(
        dims.iter().all(|&size| size >= 0),
        "the shape {dims:?} has a negative dimension"
    );
    ensure!(
        dims.len() <= Type::MAX_RANK,
        "a tensor has at most {} axes",
        Type::MAX_RANK
    );
    Ok(Type::new(dtype, dims.iter().copied()))
}

/// The data within the message. Raw data and packed floats are not copied.
pub fn read_tensor(tensor: &proto::Tensor) -> Result<Tensor> {
    let dtype = fixed_type(tensor.data_type, &tensor.dims)?.dtype;
    // Elements narrower than a byte come packed, a byte to an integer.
    let width = dtype.bits().div_ceil(8) as usize;
    let runs: Vec<_> = tensor
        .raw_data
        .iter()
        .chain(&tensor.float_data)
        .chain(&tensor.double_data)
        .collect();
    let bytes = match runs[..] {
        [] => {
            let signed = tensor
                .int32_data
                .iter()
                .map(|&number| i64::from(number))
                .chain(tensor.int64_data.clone());
            let numbers = signed.map(i64::cast_unsigned).chain(tensor.uint64_data.iter().copied());
            numbers
                .flat_map(|number| number.to_le_bytes().into_iter().take(width))
                .collect()
        }
        [whole] => whole.clone(),
        _ => runs.into_iter().flatten().copied().collect::<Bytes>(),
    };
    Tensor::new(dtype, tensor.dims.iter().map(|&size| size as usize).collect(), bytes)
}

fn header(ty: &Type) -> Result<proto::Tensor> {
    let (Some(shape), Some(data_type)) = (ty.fixed_shape(), dtype_to_onnx(ty.dtype)) else {
        return Err(Error::new(format!("ONNX cannot store {ty}, whose size is not fixed")).with_help("add --freeze"));
    };
    ensure!(ty.dtype != DType::Opaque, "ONNX cannot store {ty}");
    Ok(proto::Tensor {
        dims: shape.into_iter().map(|size| size as i64).collect(),
        data_type,
        ..Default::default()
    })
}

pub fn write_tensor(tensor: &Tensor) -> Result<proto::Tensor> {
    Ok(proto::Tensor {
        raw_data: Some(tensor.bytes().clone()),
        ..header(&tensor.ty())?
    })
}

pub fn read_weight(name: String, tensor: &proto::Tensor) -> Result<WeightEntry> {
    let ty = fixed_type(tensor.data_type, &tensor.dims)?;
    let mut weight = WeightEntry::new(name, ty.clone());
    if !tensor.is_external {
        weight.data = Some(AttrValue(read_tensor(tensor)?.into()));
        return Ok(weight);
    }
    let text = |key: &str| {
        tensor
            .external_data
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| &entry.value)
    };
    let number = |key: &str| match text(key) {
        Some(text) => text
            .parse::<u64>()
            .map_err(|_| Error::new(format!("its {key} `{text}` is not a whole number"))),
        None => Ok(0),
    };
    let length = number("length")?;
    ensure!(
        length == 0 || Some(length) == ty.bytes_at(&Sizes::new()),
        "{ty} does not take {length} bytes"
    );
    weight.file = Some(
        text("location")
            .ok_or_else(|| Error::new("its external data has no location"))?
            .clone(),
    );
    weight.offset = number("offset")?;
    Ok(weight)
}

pub fn write_weight(weight: &WeightEntry, ty: &Type) -> Result<proto::Tensor> {
    let mut tensor = proto::Tensor {
        name: weight.name.clone(),
        ..header(ty)?
    };
    tensor.raw_data = weight.tensor().map(|data| data.bytes().clone());
    if let Some(file) = &weight.file {
        let length = ty.bytes_at(&Sizes::new()).unwrap_or(0);
        let place = [
            ("location", file.clone()),
            ("offset", weight.offset.to_string()),
            ("length", length.to_string()),
        ];
        tensor.external_data = place.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
        tensor.is_external = true;
    }
    Ok(tensor)
}
