//! What Wren can do, and at what price.

use lowtide::ir::Space;
use lowtide::op::Prices;
use lowtide::pass::Decision;
use lowtide::prelude::*;
use lowtide::{Runtime, Target, register_target};

/// The fields are the target's options.
#[derive(serde::Serialize, serde::Deserialize)]
struct Wren {
    sram: u64,
    lanes: u32,
    /// Cycles for each byte to or from DRAM.
    dma: f64,
}

impl Default for Wren {
    fn default() -> Self {
        Self {
            sram: 256 << 10,
            lanes: 64,
            dma: 1.0 / 16.0,
        }
    }
}

register_target!(Target::of::<Wren>("wren", "an imaginary accelerator"));

impl Runtime for Wren {
    fn honours(&self, decision: Decision) -> bool {
        !matches!(decision, Decision::Tiling | Decision::Fusion)
    }

    fn has_kernel(&self, _op: &str, _slot: usize, dtype: DType) -> bool {
        dtype == DType::I8
    }

    fn prices(&self) -> Prices {
        Prices::new("cycles", 0.5 / f64::from(self.lanes), 1.0 / 32.0, 200.0)
    }

    fn alignment(&self) -> u64 {
        32
    }

    fn budget(&self) -> Option<u64> {
        Some(self.sram)
    }

    /// The main space is the SRAM. Only the DMA engine reaches the DRAM, and the flash in which the weights lie.
    fn spaces(&self) -> Vec<Space> {
        let mut dram = Space::new("dram");
        dram.capacity = Some(16 << 20);
        dram.cost = Some(self.dma);
        dram.latency = 300.0;
        let mut flash = Space::new(Space::WEIGHTS);
        flash.cost = Some(1.0);
        vec![dram, flash]
    }
}
