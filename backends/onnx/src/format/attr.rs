//! Attributes, to and from their messages.
//!
//! One that has no counterpart in a graph file, such as a type or a sparse tensor, becomes `{"onnx": "<its bytes>"}`.
//! One that has none in ONNX, such as a map, becomes a string of JSON.

use lowtide_core::ir::Attr;
use lowtide_core::op::AttrKind;
use lowtide_core::{Error, Result, ensure};
use lowtide_formats::document::AttrValue;
use lowtide_formats::hints::{CARRIED, is_carried};

use super::carried::{pack, unpack};
use super::proto::Attribute;
use super::types::{numeric, read_tensor, write_tensor};

/// The `doc_string` of an attribute that holds JSON.
const JSON: &str = "lowtide: JSON";

/// `kind` is what the op's definition expects, if it has one.
pub fn read_attr(attribute: &Attribute, kind: Option<AttrKind>) -> Result<Attr> {
    ensure!(attribute.graphs.is_empty(), "lists of graphs are not supported");
    let text = |bytes: &Vec<u8>| std::str::from_utf8(bytes).ok().map(Attr::from);
    let floats = || attribute.floats.iter().copied().map(float).collect::<Vec<_>>().into();
    let strings = || {
        attribute
            .strings
            .iter()
            .map(text)
            .collect::<Option<_>>()
            .map(Attr::List)
    };
    let attr = match (attribute.kind, &attribute.t) {
        (Attribute::FLOAT, _) => Some(float(attribute.f())),
        (Attribute::INT, _) => Some(attribute.i().into()),
        (Attribute::STRING, _) if attribute.doc_string == JSON => {
            serde_json::from_slice(attribute.s()).ok().map(|AttrValue(attr)| attr)
        }
        (Attribute::STRING, _) => text(&attribute.s().into()),
        (Attribute::TENSOR, Some(tensor)) if numeric(tensor.data_type).is_some() => Some(read_tensor(tensor)?.into()),
        (Attribute::INTS, _) => Some(attribute.ints.clone().into()),
        // An empty list does not show what it is a list of.
        (Attribute::FLOATS, _) if !attribute.floats.is_empty() || kind == Some(AttrKind::Floats) => Some(floats()),
        (Attribute::STRINGS, _) if !attribute.strings.is_empty() || kind == Some(AttrKind::Texts) => strings(),
        _ => None,
    };
    Ok(attr.unwrap_or_else(|| Attr::Map([(CARRIED.into(), pack(attribute).into())].into())))
}

/// The shortest decimal that is this `f32`.
fn float(number: f32) -> Attr {
    let short = number
        .to_string()
        .parse()
        .ok()
        .filter(|&short: &f64| short as f32 == number);
    short.unwrap_or(number.into()).into()
}

pub fn write_attr(name: &str, attr: &Attr, kind: Option<AttrKind>) -> Result<Attribute> {
    let of = |kind| Attribute {
        name: name.into(),
        kind,
        ..Attribute::default()
    };
    let texts = |items: &[Attr]| {
        items
            .iter()
            .map(|item| Some(item.as_text()?.into()))
            .collect::<Option<Vec<_>>>()
    };
    let is_fraction = |attr: &Attr| !matches!(attr, Attr::Int(_));
    Ok(match (attr, kind) {
        (Attr::Map(entries), _) if is_carried(attr) => Attribute {
            name: name.into(),
            ..unpack(entries[CARRIED].as_text().unwrap_or_default())?
        },
        (Attr::Float(_), _) | (_, Some(AttrKind::Float)) => Attribute {
            f: attr.as_float().map(|number| number as f32),
            ..of(Attribute::FLOAT)
        },
        (Attr::Text(text), _) => Attribute {
            s: Some(text.clone().into()),
            ..of(Attribute::STRING)
        },
        (Attr::Tensor(tensor), _) => Attribute {
            t: Some(write_tensor(tensor)?.into()),
            ..of(Attribute::TENSOR)
        },
        _ if attr.as_int().is_some() => Attribute {
            i: attr.as_int(),
            ..of(Attribute::INT)
        },
        _ => match (attr.as_ints(), attr.as_floats(), attr.as_list().and_then(texts)) {
            (Some(ints), ..) if !matches!(kind, Some(AttrKind::Floats | AttrKind::Texts)) => Attribute {
                ints,
                ..of(Attribute::INTS)
            },
            (_, Some(floats), _)
                if kind == Some(AttrKind::Floats) || attr.as_list().unwrap_or_default().iter().any(is_fraction) =>
            {
                Attribute {
                    floats: floats.into_iter().map(|number| number as f32).collect(),
                    ..of(Attribute::FLOATS)
                }
            }
            (.., Some(strings)) => Attribute {
                strings,
                ..of(Attribute::STRINGS)
            },
            _ => {
                let json = serde_json::to_vec(&AttrValue(attr.clone())).map_err(Error::new)?;
                Attribute {
                    s: Some(json),
                    doc_string: JSON.into(),
                    ..of(Attribute::STRING)
                }
            }
        },
    })
}
