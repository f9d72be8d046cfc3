//! How a graph carries what only ONNX can spell, so that it survives a trip through RON or JSON.

use lowtide_core::ir::Attr;

use super::document::Map;

/// The key that marks an attribute as a map which only the file's own runtime can read.
pub const CARRIED: &str = "onnx";

/// Whether only the runtime can read the attribute.
pub fn is_carried(attr: &Attr) -> bool {
    matches!(attr, Attr::Map(entries) if entries.contains_key(CARRIED))
}

/// Whether the data of a graph's weight is in its metadata.
pub(crate) fn carries_weight(metadata: &Map<String>, name: &str) -> bool {
    metadata.0.contains_key(&format!("onnx.weight.{name}"))
}

/// Drops the types that the file gave its values, so that the inferred ones are written.
pub(crate) fn forget_declared_types(metadata: &mut Map<String>) {
    metadata.0.retain(|key, _| !key.starts_with("onnx.type."));
}
