//! The `torch` target: PyTorch's own kernels and allocator, which the Python package's backend drives.

mod defer;

use lowtide_core::ir::DType;
use lowtide_core::op::{Part, Prices, Site};
use lowtide_core::pass::Decision;
use lowtide_core::{Runtime, Target, register_target};
use lowtide_ops::{CHUNKED, Chunking};
use serde::{Deserialize, Serialize};

/// What an accelerator computes in the ten microseconds or so that it takes PyTorch to start a kernel, in FLOPs.
const ACCELERATOR_LAUNCH: f64 = 1e8;

/// A chunk is widened in this many parts as it is added to a wider total.
const WIDENED_PARTS: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
struct Torch {
    /// Whether the kernels run on a GPU or the like.
    accelerator: bool,
}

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

    /// A chunked region keeps its totals in `f32` at least.
    fn scratch(&self, site: &Site) -> u64 {
        if site.node().op != CHUNKED {
            return 0;
        }
        let Ok((chunking, body)) = Chunking::of(site) else {
            return 0;
        };
        let mut bytes = 0;
        for (&output, part) in body.outputs().iter().zip(&chunking.parts) {
            if *part == Part::Sum && matches!(body.type_of(output).dtype, DType::F16 | DType::BF16) {
                let narrow = body.bytes(output);
                bytes += narrow + 2 * narrow / WIDENED_PARTS;
            }
        }
        bytes
    }

    fn prices(&self) -> Prices {
        let mut prices = Prices::FLOPS;
        if self.accelerator {
            prices.relaunch = ACCELERATOR_LAUNCH;
        }
        prices
    }

    fn lowering(&self) -> &'static str {
        "defer"
    }
}
