//! The `torch` target: PyTorch's own kernels and allocator, which the Python package's backend drives.

use lowtide_core::{Target, register_target};

// It has no kernel for a fused node, and its allocator chooses every address. Merged nodes could leave two
// gradients in one storage, and autograd updates each in place.
register_target!(
    Target::new("torch", "PyTorch, which follows the order and the sharing but places the values itself")
        .skipping(&["cse", "fuse", "place"])
);
