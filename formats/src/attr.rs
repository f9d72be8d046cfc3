//! Attributes and tensor data in graph files.
//!
//! Two shapes of map have a meaning: `{"type": ..., "data": ...}` is a tensor, and `{"float": "inf"}` is a number that
//! JSON cannot spell. Data is a list of elements, or a string of hexadecimal bytes where a list would not be exact.

use std::fmt;

use lowtide_core::ir::{Attr, DType, Tensor, Type};
use lowtide_core::{Error, Result, bail, ensure};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::document::distinct_entries;
use super::text::serde_error;

/// An attribute as graph files spell it.
#[derive(Clone)]
pub struct AttrValue(pub Attr);

struct Borrowed<'a>(&'a Attr);

impl Serialize for AttrValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Borrowed(&self.0).serialize(serializer)
    }
}

impl Serialize for Borrowed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Attr::Bool(truth) => serializer.serialize_bool(*truth),
            &Attr::Int(number @ ..0) => serializer.serialize_i64(number as i64),
            &Attr::Int(number) => serializer.serialize_u64(number as u64),
            Attr::Float(number) if number.is_finite() => serializer.serialize_f64(*number),
            Attr::Float(number) => serializer.collect_map([("float", number.to_string())]),
            Attr::Text(text) => serializer.serialize_str(text),
            Attr::List(items) => serializer.collect_seq(items.iter().map(Borrowed)),
            Attr::Map(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, Borrowed(value)))),
            Attr::Tensor(tensor) => {
                let ty = tensor.ty().to_string().into();
                let data = encode(tensor);
                serializer.collect_map([("type", Borrowed(&ty)), ("data", Borrowed(&data))])
            }
            _ => serializer.serialize_none(),
        }
    }
}

/// Writes a weight's data without its type, which stands beside it.
pub(crate) fn serialize_data<S: Serializer>(data: &Option<AttrValue>, serializer: S) -> Result<S::Ok, S::Error> {
    match data {
        Some(AttrValue(Attr::Tensor(tensor))) => Borrowed(&encode(tensor)).serialize(serializer),
        _ => data.serialize(serializer),
    }
}

fn encode(tensor: &Tensor) -> Attr {
    let float = |number: f64| match tensor.dtype() {
        _ if !number.is_finite() => number.to_string().into(),
        DType::F64 => number.into(),
        // The shortest decimal that is this `f32`, not the long one that is its `f64`.
        _ => (number as f32).to_string().parse().unwrap_or(number).into(),
    };
    let int = |number| {
        if tensor.dtype() == DType::Bool {
            Attr::Bool(number != 0)
        } else {
            Attr::Int(number)
        }
    };
    let ints = tensor.ints().map(|numbers| numbers.into_iter().map(int).collect());
    let list = ints
        .or_else(|| Some(tensor.floats()?.into_iter().map(float).collect()))
        .map(Attr::List);
    list.filter(|list| decode_tensor(&tensor.ty(), list).as_ref() == Ok(tensor))
        .unwrap_or_else(|| hex::encode(tensor.bytes()).into())
}

fn from_hex(text: &str) -> Result<Vec<u8>> {
    hex::decode(text).map_err(|_| Error::new("data in a string must be pairs of hexadecimal digits"))
}

/// The tensor of this type that `data` spells: as a list of elements, as hexadecimal bytes, or as a tensor.
pub fn decode_tensor(ty: &Type, data: &Attr) -> Result<Tensor> {
    let Some(shape) = ty.fixed_shape() else {
        bail!("data needs a type of fixed size, not {ty}")
    };
    let mut elements = Vec::new();
    match data {
        Attr::Tensor(tensor) => return Tensor::new(ty.dtype, shape, tensor.bytes().clone()),
        Attr::Text(hex) => return Tensor::new(ty.dtype, shape, from_hex(hex)?),
        _ => flatten(data, &mut elements),
    }
    ensure!(
        ty.elements() == elements.len() as i64,
        "{ty} has {} elements, but the data has {}",
        ty.elements(),
        elements.len()
    );
    let not_number = || Error::new(format!("the data holds something that is not an element of {ty}"));
    if ty.dtype.is_float() {
        let number = |element: &Attr| element.as_float().or_else(|| element.as_text()?.parse().ok());
        Tensor::from_floats(
            ty.dtype,
            shape,
            elements
                .into_iter()
                .map(number)
                .collect::<Option<Vec<_>>>()
                .ok_or_else(not_number)?,
        )
    } else {
        let number = |element: &Attr| {
            if let Attr::Int(number) = element {
                Some(*number)
            } else {
                element.as_int().map(i128::from)
            }
        };
        Tensor::from_ints(
            ty.dtype,
            shape,
            elements
                .into_iter()
                .map(number)
                .collect::<Option<Vec<_>>>()
                .ok_or_else(not_number)?,
        )
    }
}

fn flatten<'a>(data: &'a Attr, elements: &mut Vec<&'a Attr>) {
    match data {
        Attr::List(items) => {
            for item in items {
                flatten(item, elements);
            }
        }
        _ => elements.push(data),
    }
}

impl<'de> Deserialize<'de> for AttrValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyAttr).map(Self)
    }
}

struct AnyAttr;

impl<'de> Visitor<'de> for AnyAttr {
    type Value = Attr;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number within 64 bits, a truth value, a string, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Attr, E> {
        Ok(Attr::Null)
    }

    fn visit_none<E>(self) -> Result<Attr, E> {
        Ok(Attr::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Attr, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Attr, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Attr, E> {
        Ok(Attr::Int(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Attr, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Attr, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Attr, A::Error> {
        let items = std::iter::from_fn(|| access.next_element().transpose());
        items
            .map(|item| item.map(|AttrValue(attr)| attr))
            .collect::<Result<_, _>>()
            .map(Attr::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<Attr, A::Error> {
        let entries: lowtide_core::ir::Attrs = distinct_entries(access)?
            .into_iter()
            .map(|(key, AttrValue(attr))| (key, attr))
            .collect();
        let text = |key| entries.get(key).and_then(Attr::as_text);
        match (
            entries.len(),
            text("type"),
            entries.get("data"),
            text("float").and_then(|text| text.parse::<f64>().ok()),
        ) {
            (2, Some(ty), Some(data), _) => ty
                .parse()
                .and_then(|ty| decode_tensor(&ty, data))
                .map(Attr::Tensor)
                .map_err(serde_error),
            (1, _, _, Some(number)) if !number.is_finite() => Ok(number.into()),
            _ => Ok(Attr::Map(entries)),
        }
    }
}
