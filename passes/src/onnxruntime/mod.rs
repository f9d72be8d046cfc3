//! The `onnxruntime` target: a stock ONNX Runtime, which plans a model's memory itself.

mod loops;
mod unplan;

use lowtide_core::{Target, register_target};
pub use unplan::unplan;

// It sorts the nodes in its own way, merges copies back together, and has no way to be told of fused nodes, shared
// buffers or offsets.
register_target!(
    Target::new("onnxruntime", "ONNX Runtime, which orders the nodes and places the values itself")
        .skipping(&["schedule", "fuse", "recompute", "in-place", "place"])
        .joining_chunks()
        .with_scratch(loops::joined_bytes)
        .with_lowering("unplan")
);
