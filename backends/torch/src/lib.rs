//! The `torch` target: PyTorch's own kernels and allocator, which the Python package's backend drives.

use lowtide_core::pass::Decision;
use lowtide_core::{Runtime, Target, register_target};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Torch;

register_target!(Target::of::<Torch>(
    "torch",
    "PyTorch, which follows the order and the sharing but places the values itself"
));

impl Runtime for Torch {
    /// It has no kernel for a fused node, and its allocator chooses every address. Merged nodes could leave two
    /// gradients in one storage, and autograd updates each in place.
    fn honours(&self, decision: Decision) -> bool {
        !matches!(
            decision,
            Decision::Merging | Decision::Fusion | Decision::Offsets | Decision::Spilling
        )
    }
}
