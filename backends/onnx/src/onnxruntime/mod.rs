//! The `onnxruntime` target: a stock ONNX Runtime, which plans a model's memory itself.

mod kernels;
mod loops;
mod sharing;
mod trip;
mod unplan;

use lowtide_core::ir::{DType, Editor};
use lowtide_core::op::Site;
use lowtide_core::pass::Decision;
use lowtide_core::{Runtime, Target, register_target};
use serde::{Deserialize, Serialize};
pub use unplan::unplan;

/// The figures are those of `docs/onnxruntime.md`.
const NOTES: [&str; 2] = [
    "these are live bytes; on twelve models, ONNX Runtime's allocator was measured to take about 1 to 5 times as much",
    "`enable_mem_pattern = False` in the session's options about halves that, and `enable_cpu_mem_arena = False` \
     gives the memory back between runs",
];

#[derive(Default, Serialize, Deserialize)]
struct OnnxRuntime;

register_target!(Target::of::<OnnxRuntime>(
    "onnxruntime",
    "ONNX Runtime, which orders the nodes and places the values itself"
));

impl Runtime for OnnxRuntime {
    /// It sorts the nodes in its own way, merges copies back together, and has no way to be told of fused nodes,
    /// shared buffers or offsets.
    fn honours(&self, decision: Decision) -> bool {
        matches!(decision, Decision::Merging | Decision::Tiling)
    }

    fn has_kernel(&self, op: &str, slot: usize, dtype: DType) -> bool {
        kernels::has_kernel(op, slot, dtype)
    }

    fn scratch(&self, site: &Site) -> u64 {
        loops::scratch(site)
    }

    fn settle(&self, edit: &mut Editor) {
        sharing::decide(edit);
    }

    /// The caller owns them, so they are left out of the block that it plans for the other values.
    fn reserves_outputs(&self) -> bool {
        true
    }

    fn joins_chunks(&self) -> bool {
        true
    }

    /// It fuses activations into the nodes before them, and its allocator rounds, so a smaller saving is lost.
    fn least_gain(&self) -> f64 {
        0.4
    }

    fn lowering(&self) -> &'static str {
        "unplan"
    }

    fn notes(&self) -> &'static [&'static str] {
        &NOTES
    }
}
