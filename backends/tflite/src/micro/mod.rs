//! The `tflite-micro` target: a stock TFLite Micro interpreter, which takes its offsets from the file.

mod arena;
mod emitter;
mod firmware;
mod kernels;
mod lower;
mod pads;
mod planner;
mod region;
mod replay;
mod trip;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Dim, Graph, NodeId};
use lowtide_core::op::{Prices, Site};
use lowtide_core::pass::Decision;
use lowtide_core::{Runtime, Target, Upkeep, register_target};
pub use replay::replay;
use serde::{Deserialize, Serialize};

use crate::format::{self, carried};

pub const TARGET: &str = "tflite-micro";
/// What the interpreter aligns each buffer to, and rounds its size up to.
const ALIGNMENT: u64 = 16;
/// About how much of the arena a loop takes for good, each halo that it keeps, and an op with its tensor: on 64 bits and on 32.
const LOOP_BYTES: [u64; 2] = [1300, 750];
const HALO_BYTES: [u64; 2] = [850, 500];
const OP_BYTES: [u64; 2] = [180, 130];

/// The build of the interpreter, which settles the size of its structures and the scratch of its kernels.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Device {
    /// 32 bits, and CMSIS-NN with the DSP extension.
    #[default]
    CortexM4,
    /// 32 bits, and CMSIS-NN with Helium.
    CortexM55,
    /// 64 bits and the reference kernels, as in the Python package.
    Host,
}

impl Device {
    const ALL: [Self; 3] = [Self::CortexM4, Self::CortexM55, Self::Host];

    /// The size of a structure, given on 64 bits and on 32.
    fn size(self, [wide, narrow]: [u64; 2]) -> u64 {
        if self == Self::Host { wide } else { narrow }
    }
}

#[derive(Serialize, Deserialize)]
struct Micro {
    device: Device,
    loops: bool,
}

impl Default for Micro {
    fn default() -> Self {
        Self {
            device: Device::default(),
            loops: true,
        }
    }
}

register_target!(Target::of::<Micro>(
    TARGET,
    "TFLite Micro, whose whole arena the budget is on"
));

impl Runtime for Micro {
    /// It has no fused kernels, and each further node takes room in the arena for good. Equal numbers may differ in
    /// their scales, so they are not merged.
    fn honours(&self, decision: Decision) -> bool {
        matches!(
            decision,
            Decision::Order | Decision::Tiling | Decision::Sharing | Decision::Offsets
        )
    }

    fn scratch(&self, site: &Site) -> u64 {
        let buffers = kernels::scratch_at(site, self.device);
        buffers.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
    }

    /// Copies and launches count for little, and only break ties.
    fn prices(&self) -> Prices {
        Prices::new("MACs", 0.5, 1.0 / 1024.0, 0.5)
    }

    fn alignment(&self) -> u64 {
        ALIGNMENT
    }

    fn keeps_halos(&self) -> bool {
        self.loops
    }

    /// A scale for each channel would have to be cut too.
    fn can_cut(&self, graph: &Graph, reader: NodeId, slot: usize) -> bool {
        let Some(value) = graph.node(reader).operand(slot) else {
            return false;
        };
        emitter::can_cut(graph.type_of(value)) && carried::tensor(graph, value).is_ok_and(|tensor| tensor.scales() <= 1)
    }

    fn frees_by_range(&self) -> bool {
        true
    }

    fn resident(&self, analyses: &Analyses) -> Option<u64> {
        let model = format::export(analyses.graph()).ok()?;
        Some(arena::predict(&model, self.device).bytes)
    }

    fn budgets_resident(&self) -> bool {
        true
    }

    /// These are typical of what the lowering adds. A stripe repeats each op, and a convolution keeps two numbers for each
    /// channel every time.
    fn upkeep(&self, members: &[Site]) -> Upkeep {
        if self.loops {
            return Upkeep::new(self.device.size(LOOP_BYTES), self.device.size(HALO_BYTES), 0);
        }
        let mut stripe = 2 * self.device.size(OP_BYTES);
        for site in members {
            stripe += self.device.size(OP_BYTES);
            if let Some(image) = site.output(0).filter(|_| site.node().op.ends_with("CONV_2D")) {
                stripe += 8 * image.shape.last().and_then(Dim::fixed).unwrap_or(0) as u64;
            }
        }
        Upkeep::new(3 * self.device.size(OP_BYTES), 0, stripe)
    }

    fn least_gain(&self) -> f64 {
        0.0
    }

    fn preparation(&self) -> &'static str {
        "tflite-pads"
    }

    fn lowering(&self) -> &'static str {
        if self.loops {
            "tflite-lower"
        } else {
            "tflite-lower{loops=false}"
        }
    }

    fn instructions(&self, analyses: &Analyses) -> Vec<String> {
        firmware::instructions(analyses.graph(), self.device).unwrap_or_default()
    }
}
