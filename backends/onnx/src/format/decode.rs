//! Decodes a model, and says what a file is instead if it is not one.

use bytes::{Buf, Bytes};
use lowtide_core::{Error, Result};
use lowtide_formats::limits::{require_nodes, too_deep};
use prost::Message;

use super::proto::Model;
use super::skimmed::Skimmed;

/// Whether the bytes start as every writer starts a model, with its `ir_version`. No text does.
pub fn looks_like_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..0x40, ..])
}

/// A model with nothing but the number of its nodes, which takes no memory.
#[derive(Message)]
struct Outline {
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphOutline>,
}

#[derive(Message)]
struct GraphOutline {
    #[prost(message, repeated, tag = "1")]
    node: Vec<()>,
}

/// The model, which has a graph.
pub fn decode(bytes: &Bytes) -> Result<Model> {
    let mut outline = Outline::default();
    // The full decoder below says what is wrong with a damaged model.
    _ = outline.merge(Skimmed::new(bytes));
    require_nodes(outline.graph.map_or(0, |graph| graph.node.len()))?;
    let truncated = |how: String| Error::new(format!("the model is truncated: {how}")).with_help("fetch it again");
    let lacks = |part: &str| truncated(format!("it ends after {} bytes, without its {part}", bytes.len()));
    Err(match Model::decode(Skimmed::new(bytes)) {
        Ok(model) if model.graph.is_some() && (model.ir_version < 3 || !model.opset_import.is_empty()) => {
            return Ok(model);
        }
        _ if bytes.is_empty() => Error::new("the file is empty"),
        _ if bytes != &b"\x08"[..] && !looks_like_onnx(bytes) => Error::new(foreign(bytes)),
        Ok(model) => lacks(if model.graph.is_some() {
            "opset imports"
        } else {
            "graph"
        }),
        // prost keeps the kinds of its errors to itself.
        Err(error) if error.to_string().ends_with("recursion limit reached") => too_deep(),
        Err(error) => match promised_length(bytes) {
            Some(length) if length > bytes.len() as u64 => {
                truncated(format!("it has {} bytes, of at least {length}", bytes.len()))
            }
            _ => Error::new(format!("the model is malformed: {error}")),
        },
    })
}

/// The files that are most often mistaken for a model are called what they are.
fn foreign(bytes: &[u8]) -> &'static str {
    match bytes {
        [b'P', b'K', 3, 4, ..] => "this is not an ONNX model, but a zip archive, such as a PyTorch checkpoint",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "this is not an ONNX model, but a TensorFlow Lite model",
        _ if bytes.trim_ascii_start().starts_with(b"<") => "this is not an ONNX model, but a web page",
        _ => "this is not an ONNX model",
    }
}

/// The length that the outermost fields add up to, unless they make no sense.
fn promised_length(bytes: &[u8]) -> Option<u64> {
    let mut rest = bytes;
    while !rest.is_empty() {
        let mut number = || {
            if rest.iter().take(10).any(|&byte| byte < 0x80) {
                prost::encoding::decode_varint(&mut rest).ok()
            } else {
                None
            }
        };
        let (key, Some(value)) = (number().unwrap_or(8), number()) else {
            return (rest.len() < 10).then_some(bytes.len() as u64 + 1);
        };
        match (key >> 3, key & 7) {
            (1.., 0) => {}
            (1.., 2) if value <= rest.len() as u64 => rest.advance(value as usize),
            (1.., 2) => return ((bytes.len() - rest.len()) as u64).checked_add(value),
            _ => return None,
        }
    }
    Some(bytes.len() as u64)
}
