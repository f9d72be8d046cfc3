//! The `onnxruntime` target: a stock ONNX Runtime, which plans a model's memory itself.

mod allocator;
mod fusion;
mod join;
mod kernels;
mod loops;
mod pools;
mod quantized;
mod resident;
mod retype;
mod scratch;
mod sharing;
mod tracer;
mod trip;
pub(crate) mod unpattern;
mod unplan;
mod unroll;
mod walk;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{DType, Editor, Graph, NodeId, ValueId};
use lowtide_core::op::{Prices, Site};
use lowtide_core::pass::Decision;
use lowtide_core::{Runtime, Target, register_target};
use serde::{Deserialize, Serialize};
pub(crate) use sharing::overwritten_in_chunks;
pub use unplan::unplan;

/// The bytes of a weight that takes no time to copy.
const SMALL_WEIGHT: u64 = 256 << 10;

/// What a process takes before it loads a model, with Python and NumPy, and what it takes for each node.
const BARE_PROCESS: u64 = 80 << 20;
const BYTES_PER_NODE: u64 = 8 << 10;

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct OnnxRuntime {
    /// Whether the file may wrap the graph in an `If`, which switches off the runtime's memory patterns.
    wrap: bool,
    /// Whether the file may have any control flow. Without it, chunks are unrolled.
    loops: bool,
}

impl Default for OnnxRuntime {
    fn default() -> Self {
        Self {
            wrap: true,
            loops: true,
        }
    }
}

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

    /// It packs a matrix of weights while loading only for the subgraphs just within that matrix's graph. So in a loop
    /// within the wrapper, each trip packs it anew.
    fn prices(&self) -> Prices {
        let mut prices = Prices::FLOPS;
        prices.repack_byte = 5.0;
        prices
    }

    fn has_kernel(&self, op: &str, slot: usize, dtype: DType) -> bool {
        kernels::has_kernel(op, slot, dtype)
    }

    fn scratch(&self, site: &Site) -> u64 {
        scratch::buffers(site).into_iter().fold(0, u64::saturating_add)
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

    /// Each layer would leave the blocked layout of convolutions, which costs more than the halos do.
    fn keeps_halos(&self) -> bool {
        false
    }

    /// A window is a copy. That of a weight would cost a small input more than its work, that of a filter the blocked
    /// layout, and that of a dequantized value its integer kernel.
    fn can_cut(&self, graph: &Graph, reader: NodeId, slot: usize) -> bool {
        let node = graph.node(reader);
        let Some(value) = node.operand(slot) else { return true };
        let ty = graph.type_of(value);
        let is_filter = node.op == "Conv" && slot == 1 && ty.rank() == 4;
        let is_fixed_amid_dynamic = ty.fixed_shape().is_some() && !graph.sizes().is_empty();
        let is_large_weight = is_fixed_amid_dynamic && ty.rank() == 2 && graph.bytes(value) > SMALL_WEIGHT;
        !is_filter && !is_large_weight && !quantized::is_dequantized(graph, value)
    }

    fn resident(&self, analyses: &Analyses) -> Option<u64> {
        Some(resident::predict(analyses.graph()))
    }

    /// It errs on the high side. While a model loads, its weights are there as read and as packed, and some a third time:
    /// every filter of an image, where a loop or the wrapper reads it.
    fn process(&self, graph: &Graph, resident: u64) -> Option<u64> {
        // It widens `f16` weights and inputs.
        let bytes = |graph: &Graph, values: &[ValueId]| -> f64 {
            let widening = |value| {
                if graph.type_of(value).dtype == DType::F16 {
                    2.0
                } else {
                    1.0
                }
            };
            values
                .iter()
                .map(|&value| widening(value) * graph.bytes(value) as f64)
                .sum()
        };
        let graphs = graph.with_bodies();
        let weights: f64 = graphs.iter().map(|graph| bytes(graph, graph.weights())).sum();
        let nodes: u64 = graphs.iter().map(|graph| graph.nodes().count() as u64).sum();
        let is_filter = |&&weight: &&ValueId| graph.type_of(weight).rank() == 4;
        let filters: Vec<_> = graph.weights().iter().filter(is_filter).copied().collect();
        let loading = 2.3 * weights + 0.7 * bytes(graph, &filters);
        let margin = graphs.iter().map(|graph| margin(graph)).fold(0.0, f64::max);
        // Any small buffer may split the chunk that a kernel's scratch had, which the next run then takes again.
        let sites = graphs
            .iter()
            .flat_map(|graph| graph.nodes().map(|(id, _)| graph.site(id)));
        let kernels = sites.filter(|site| site.node().bodies.is_empty());
        let scratch = kernels.flat_map(|site| scratch::buffers(&site)).max().unwrap_or(0);
        let running = 1.3 * weights + bytes(graph, graph.inputs()) + margin * resident as f64 + scratch as f64;
        Some((loading.max(running) as u64).saturating_add(BARE_PROCESS + BYTES_PER_NODE * nodes))
    }

    fn passes(&self) -> &'static str {
        if self.wrap && self.loops { "unpattern" } else { "" }
    }

    fn lowering(&self) -> &'static str {
        match (self.loops, self.wrap) {
            (true, true) => "unplan",
            (true, false) => "unplan,unpattern{when=never}",
            (false, _) => "unplan{loops=false},fold,dce,unpattern{when=never}",
        }
    }
}

/// The most that the runtime takes for each byte that is predicted.
fn margin(graph: &Graph) -> f64 {
    let is_half = |(_, value)| graph.type_of(value).dtype == DType::F16;
    let mut computed = graph.nodes().filter(|&(id, _)| !graph.site(id).is_constant());
    if computed.any(|(_, node)| node.results().any(is_half)) {
        // Most kernels compute in `f32`, between casts that the prediction does not see.
        4.0
    } else if quantized::has_convolution(graph) {
        2.6
    } else {
        1.3
    }
}
