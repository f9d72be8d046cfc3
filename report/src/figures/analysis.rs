//! The memory of one graph, in the figures that reports show.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Aliasing, Analyses, Cost, LiveBuffer, Liveness, LowerBound, Owner, Timeline};
use lowtide_core::ir::{Graph, ValueId};
use lowtide_core::pass::Figures;
use lowtide_formats::text::serialize_cost;
use serde::{Deserialize, Serialize};

use crate::Saving;
use crate::words::type_text;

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
    /// An estimate, on the high side, of what a whole process takes in that runtime.
    pub process_bytes: Option<u64>,
    /// `1 - peak / arena`, if the graph is placed.
    pub fragmentation_ratio: Option<f64>,
    /// The weights and constants, which are counted apart.
    pub weight_bytes: u64,
    /// The sum of the costs that are known; `None` if none is.
    #[serde(serialize_with = "serialize_cost")]
    pub cost: Option<f64>,
    /// The number of nodes that `cost` leaves out.
    pub nodes_of_unknown_cost: usize,
    /// Whether `cost` holds estimates, rather than only what the nodes declare.
    pub cost_is_estimated: bool,
    /// `total_memory_usage` by the op that first writes each buffer. Inputs are under `(input)`.
    pub memory_by_operation: BTreeMap<String, u64>,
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

/// A buffer that is live at the peak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveValue {
    /// The value that first writes the buffer, or whose workspace it is.
    pub name: String,
    /// The buffer's size.
    pub bytes: u64,
    /// The value's type; `None` for a workspace.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// The op that first writes it; `None` for an input.
    pub op: Option<String>,
    /// The last node that needs it; `None` if it outlasts the graph.
    pub until: Option<String>,
    /// Why it is live just then.
    pub holder: Holder,
}

/// Why a buffer is live at the peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Holder {
    /// The node at the peak reads or writes it.
    PeakNode,
    /// It is an input, which cannot be made again.
    Input,
    /// It is an output, waiting for the end.
    Output,
    /// It idles, and its node is not pure, so cannot be repeated.
    Impure,
    /// It idles, and its node's cost is not known, so it is not repeated.
    UnknownCost,
    /// It idles, and its node could be repeated.
    Idle,
}

impl Holder {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::PeakNode => "in use by the node at the peak",
            Self::Input => "in inputs that are needed later",
            Self::Output => "in outputs that are already made",
            Self::Impure => "from nodes that are not `pure`, and so cannot be repeated",
            Self::UnknownCost => "from nodes without a `cost`, which are not repeated",
            Self::Idle => "in values that wait for a later node",
        }
    }
}

impl MemoryAnalysis {
    /// Measures a graph. The suggestions take more time, and are left for [`Self::set_savings`].
    pub(crate) fn measure(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let liveness = analyses.get::<Liveness>();
        let timeline = analyses.get::<Timeline>();
        let cost = analyses.get::<Cost>();
        let mut memory_by_operation = BTreeMap::new();
        for buffer in liveness.buffers() {
            *memory_by_operation
                .entry(op_of(graph, buffer).unwrap_or("(input)"))
                .or_default() += buffer.bytes;
        }
        let live_at_peak = live_at_peak(analyses);
        let arena_bytes = graph.arena().map(|arena| arena.bytes);
        let figures = Figures::of(analyses);
        Self {
            resident_bytes: figures.resident,
            process_bytes: figures.process,
            nodes: liveness.order().len(),
            total_memory_usage: memory_by_operation.values().sum(),
            peak_memory_usage: timeline.peak(),
            peak_lower_bound: analyses.get::<LowerBound>().bytes(),
            arena_bytes,
            fragmentation_ratio: arena_bytes
                .map(|arena| arena.saturating_sub(timeline.peak()) as f64 / arena.max(1) as f64),
            weight_bytes: graph.with_bodies().into_iter().map(weight_bytes).sum(),
            cost: cost.total(),
            nodes_of_unknown_cost: cost.unknown_nodes(),
            cost_is_estimated: graph
                .nodes()
                .any(|(id, node)| node.claims.cost.is_none() && analyses.cost(id).is_some()),
            memory_by_operation: memory_by_operation
                .into_iter()
                .map(|(op, bytes)| (op.into(), bytes))
                .collect(),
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

fn op_of<'a>(graph: &'a Graph, buffer: &LiveBuffer) -> Option<&'a str> {
    let node = match buffer.owner {
        Owner::Value(value) => graph.producer(value)?,
        Owner::Workspace(node) => node,
    };
    Some(&graph.node(node).op)
}

fn live_at_peak(analyses: &Analyses) -> Vec<LiveValue> {
    let graph = analyses.graph();
    let aliasing = analyses.get::<Aliasing>();
    let liveness = analyses.get::<Liveness>();
    let step = analyses.get::<Timeline>().peak_step();
    let mut is_in_use = aliasing.buffers().with_all(false);
    if let Some(&id) = liveness.order().get(step) {
        let node = graph.node(id);
        for (_, value) in node.reads().chain(node.results()) {
            is_in_use[aliasing.storage(value).buffer] = true;
        }
    }
    let holder = |value: ValueId, is_kept| match graph.producer(value).map(|id| graph.site(id)) {
        _ if is_in_use[aliasing.storage(value).buffer] => Holder::PeakNode,
        None => Holder::Input,
        Some(_) if is_kept => Holder::Output,
        Some(site) if !site.is_pure() => Holder::Impure,
        Some(site) if site.on(analyses.settings().target).cost().is_none() => Holder::UnknownCost,
        Some(_) => Holder::Idle,
    };
    let describe = |buffer: &LiveBuffer| {
        let value = if let Owner::Value(value) = buffer.owner {
            Some(value)
        } else {
            None
        };
        LiveValue {
            name: buffer.owner.name(graph),
            bytes: buffer.bytes,
            ty: value.map(|value| type_text(graph, value)),
            op: op_of(graph, buffer).map(String::from),
            until: liveness
                .order()
                .get(buffer.last)
                .filter(|_| !buffer.is_kept)
                .map(|&id| graph.label(id).into()),
            holder: value.map_or(Holder::PeakNode, |value| holder(value, buffer.is_kept)),
        }
    };
    let is_live = |buffer: &&LiveBuffer| buffer.bytes > 0 && (buffer.first..=buffer.last).contains(&step);
    let mut live: Vec<_> = liveness.buffers().iter().filter(is_live).map(describe).collect();
    live.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.name.cmp(&b.name)));
    live
}
