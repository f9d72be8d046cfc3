//! The `onnxruntime` target: a stock ONNX Runtime, which plans a model's memory itself.

mod kernels;
mod loops;
mod sharing;
mod trip;
mod unplan;

use lowtide_core::{Target, register_target};
pub use unplan::unplan;

/// The figures are those of `docs/onnxruntime.md`.
const NOTES: [&str; 2] = [
    "these are live bytes; on twelve models, ONNX Runtime's allocator was measured to take about 1 to 5 times as much",
    "`enable_mem_pattern = False` in the session's options about halves that, and `enable_cpu_mem_arena = False` \
     gives the memory back between runs",
];

// It sorts the nodes in its own way, merges copies back together, and has no way to be told of fused nodes, shared
// buffers or offsets.
register_target!(
    Target::new("onnxruntime", "ONNX Runtime, which orders the nodes and places the values itself")
        .skipping(&["schedule", "fuse", "recompute", "in-place", "place"])
        .with_planner(sharing::decide)
        .with_notes(&NOTES)
        .with_kernels(kernels::has_kernel)
        // The caller owns them, so they are left out of the block that it plans for the other values.
        .reserving_outputs()
        // It fuses activations into the nodes before them, and its allocator rounds, so a smaller saving is lost.
        .with_least_gain(0.4)
        .joining_chunks()
        .with_scratch(loops::scratch)
        .with_lowering("unplan")
);
