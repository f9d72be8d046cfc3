//! The memory of one graph, in the figures that reports show.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Analyses, Cost, Liveness, LowerBound, Timeline, Traffic};
use lowtide_core::ir::Graph;
use lowtide_core::pass::Figures;
use lowtide_formats::text::serialize_cost;
use serde::{Deserialize, Serialize};

use super::regions::Unlowered;
use super::{layers, peak, spaces};
use crate::{LayerSize, LiveValue, Region, Saving, SpaceUsage};

const HOTSPOTS: usize = 10;

/// The most points in [`MemoryAnalysis::timeline`].
const TIMELINE_POINTS: usize = 60;

/// The memory of a graph. Sizes are in bytes, and leave out the weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryAnalysis {
    /// The number of nodes.
    pub nodes: usize,
    /// The sum of all buffers and workspaces: what the graph would take if nothing were ever freed.
    pub total_memory_usage: u64,
    /// The most that is live at once.
    pub peak_memory_usage: u64,
    /// A peak that no order, sharing, fusion or recomputation of these nodes goes below.
    pub peak_lower_bound: u64,
    /// The size of the arena, if the graph is placed.
    pub arena_bytes: Option<u64>,
    /// An estimate of what the target's runtime really takes beyond the loaded model, where the target has one.
    pub resident_bytes: Option<u64>,
    /// Whether a budget is on that, rather than on the planned buffers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) resident_is_budgeted: bool,
    /// An estimate, on the high side, of what a whole process takes in that runtime.
    pub process_bytes: Option<u64>,
    /// `1 - peak / arena`, if the graph is placed.
    pub fragmentation_ratio: Option<f64>,
    /// The weights and constants, which are counted apart.
    pub weight_bytes: u64,
    /// The memories besides the main one, by name.
    pub spaces: BTreeMap<String, SpaceUsage>,
    /// If there are any, an estimate of how long the steps wait for transfers, in the unit of cost.
    #[serde(serialize_with = "serialize_cost")]
    pub stall: Option<f64>,
    /// The sum of the costs that are known; `None` if none is.
    #[serde(serialize_with = "serialize_cost")]
    pub cost: Option<f64>,
    /// The number of nodes that `cost` leaves out.
    pub nodes_of_unknown_cost: usize,
    /// Whether `cost` holds estimates, rather than only what the nodes declare.
    pub cost_is_estimated: bool,
    /// `total_memory_usage` by the op that first writes each buffer. Inputs are under `(input)`.
    pub memory_by_operation: BTreeMap<String, u64>,
    /// The bytes live at the peak, by the scope of the node that first writes them, within regions too. Inputs are
    /// under `(input)`, and nodes without a scope under `(no scope)`.
    pub memory_by_scope: BTreeMap<String, u64>,
    /// The size of each layer. The scopes within a numbered block, such as `layer1.0`, count as that block.
    pub layers: BTreeMap<String, LayerSize>,
    /// The chunked regions and other nodes with subgraphs in order, each followed by those within it.
    pub regions: Vec<Region>,
    /// The names and sizes of the ten largest buffers that are live at the peak.
    pub memory_hotspots: Vec<(String, u64)>,
    /// The words of each of `savings`, and then any advice that was not measured.
    pub optimization_suggestions: Vec<String>,
    /// What would lower the peak, most first.
    pub savings: Vec<Saving>,
    /// The node at which the peak is first reached.
    pub peak_node: Option<String>,
    /// Every buffer that is live at the peak, largest first.
    pub live_at_peak: Vec<LiveValue>,
    /// The highest live bytes in each of up to 60 equal stretches of the steps.
    pub timeline: Vec<u64>,
}

impl MemoryAnalysis {
    /// Measures a graph. The suggestions take more time, and are left for [`Self::set_savings`].
    pub(crate) fn measure(analyses: &Analyses, unlowered: &Unlowered) -> Self {
        let graph = analyses.graph();
        let liveness = analyses.get::<Liveness>();
        let timeline = analyses.get::<Timeline>();
        let cost = analyses.get::<Cost>();
        let mut memory_by_operation = BTreeMap::new();
        for buffer in liveness.buffers() {
            let op = peak::writer(graph, buffer).map_or(peak::INPUT, |id| &graph.node(id).op);
            *memory_by_operation.entry(op).or_default() += buffer.bytes;
        }
        let live_at_peak = peak::live_at_peak(analyses, unlowered);
        let arena_bytes = graph.arena().map(|arena| arena.bytes);
        let figures = Figures::of(analyses);
        Self {
            resident_bytes: figures.resident,
            resident_is_budgeted: figures.resident.is_some() && analyses.settings().target.budgets_resident(),
            process_bytes: figures.process,
            nodes: liveness.order().len(),
            total_memory_usage: memory_by_operation.values().sum(),
            peak_memory_usage: timeline.peak(),
            // Where bytes are freed by range, a node need not hold all of its operands and results at once.
            peak_lower_bound: analyses.get::<LowerBound>().bytes().min(timeline.peak()),
            arena_bytes,
            fragmentation_ratio: arena_bytes
                .map(|arena| arena.saturating_sub(timeline.peak()) as f64 / arena.max(1) as f64),
            weight_bytes: graph.with_bodies().into_iter().map(weight_bytes).sum(),
            spaces: spaces::measure(analyses),
            stall: graph.has_several_spaces().then(|| analyses.get::<Traffic>().stall()),
            cost: cost.total(),
            nodes_of_unknown_cost: cost.unknown_nodes(),
            cost_is_estimated: graph
                .nodes()
                .any(|(id, node)| node.claims.cost.is_none() && analyses.cost(id).is_some()),
            memory_by_operation: memory_by_operation
                .into_iter()
                .map(|(op, bytes)| (op.into(), bytes))
                .collect(),
            memory_by_scope: peak::by_scope(&live_at_peak),
            layers: layers::measure(graph),
            regions: unlowered.regions(analyses),
            memory_hotspots: live_at_peak
                .iter()
                .take(HOTSPOTS)
                .map(|value| (value.name.clone(), value.bytes))
                .collect(),
            optimization_suggestions: Vec::new(),
            savings: Vec::new(),
            peak_node: liveness
                .order()
                .get(timeline.peak_step())
                .map(|&id| graph.label(id).into()),
            live_at_peak,
            timeline: stretches(timeline.live()),
        }
    }

    /// What a budget applies to: what the runtime takes if it says so, or else the arena, or else the peak.
    pub(crate) fn bytes(&self) -> u64 {
        self.budgeted_resident()
            .or(self.arena_bytes)
            .unwrap_or(self.peak_memory_usage)
    }

    pub(crate) fn budgeted_resident(&self) -> Option<u64> {
        self.resident_bytes.filter(|_| self.resident_is_budgeted)
    }

    pub(crate) fn set_savings(&mut self, savings: Vec<Saving>) {
        self.optimization_suggestions = savings.iter().map(|saving| saving.advice.clone()).collect();
        self.savings = savings;
    }
}

/// The highest live bytes in each of some equal stretches of the steps.
fn stretches(live: &[u64]) -> Vec<u64> {
    let count = live.len().min(TIMELINE_POINTS);
    let start = |stretch: usize| stretch * live.len() / count;
    (0..count)
        .filter_map(|stretch| live[start(stretch)..start(stretch + 1)].iter().copied().max())
        .collect()
}

fn weight_bytes(graph: &Graph) -> u64 {
    let constants = graph
        .nodes()
        .filter(|&(id, _)| graph.site(id).is_constant())
        .flat_map(|(_, node)| node.results());
    graph
        .weights()
        .iter()
        .copied()
        .chain(constants.map(|(_, value)| value))
        .map(|value| graph.bytes(value))
        .sum()
}
