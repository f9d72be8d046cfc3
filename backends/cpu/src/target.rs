//! The `cpu` target: the rules of lowtide's own executor.

use lowtide_core::op::{Kernel, Site};
use lowtide_core::{Runtime, Target, register_target};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Cpu;

register_target!(Target::of::<Cpu>(
    "cpu",
    "an arena that also holds the scratch of lowtide's own kernels"
));

impl Runtime for Cpu {
    fn scratch(&self, site: &Site) -> u64 {
        Kernel::of(site).map_or(0, |kernel| kernel.scratch_bytes())
    }
}
