//! One call that says all there is to say about a graph's memory.

use lowtide_core::Settings;
use lowtide_core::analysis::Analyses;
use lowtide_core::ir::Graph;
use lowtide_core::pass::Registry;
use lowtide_core::units::format_bytes;
use serde::{Deserialize, Serialize};

use super::advice;
use super::regions::Unlowered;
use crate::{Holder, LiveValue, MemoryAnalysis};

/// Reports on the memory of graphs.
///
/// ```
/// let graph = lowtide::GraphFile::read("../examples/tour.ron", &Default::default())?.graph;
/// let report = lowtide::MemoryAnalyzer::analyze_memory_usage(&graph);
/// assert_eq!(report.hotspots[0].location, "unused");
/// assert!(report.analysis.savings[0].bytes > 0);
/// # Ok::<(), lowtide::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemoryAnalyzer;

/// The memory of a graph's tensors, and of the graph itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryUsageReport {
    /// The memory that running the graph takes.
    pub analysis: MemoryAnalysis,
    /// The largest buffers at the peak, largest first.
    pub hotspots: Vec<MemoryHotspot>,
    /// The lower bound over the arena, or over the peak if there is no arena. At 1, no plan is smaller.
    pub memory_efficiency: f64,
    /// What would lower the peak, each with the bytes that it would save.
    pub recommendations: Vec<String>,
    /// The bytes that the IR holds for its nodes.
    pub node_data_size: usize,
    /// The bytes that the IR holds for its values, which are its edges.
    pub edge_data_size: usize,
    /// The bytes that the IR holds for all else: the interface, the sizes and the arena.
    pub metadata_size: usize,
    /// The sum of those three. See [`Graph::footprint`] for how they are counted.
    pub total_size_bytes: usize,
}

/// A large buffer that is live at the peak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryHotspot {
    /// The value that first writes it.
    pub location: String,
    /// Its size.
    pub size_bytes: u64,
    /// Its share of the peak, from 0 to 100.
    pub percentage: f64,
    /// What would take it out of the peak, if anything can.
    pub optimization_suggestions: Vec<String>,
}

impl MemoryAnalyzer {
    /// Reports on a graph under the default settings.
    ///
    /// # Panics
    /// If a dimension is unbound, which [`GraphFile::require_sizes`](lowtide_formats::GraphFile::require_sizes) rules out.
    pub fn analyze_memory_usage(graph: &Graph) -> MemoryUsageReport {
        Self::analyze_with(graph, &Settings::default())
    }

    /// Reports on a graph under these settings. It panics as [`Self::analyze_memory_usage`] does.
    pub fn analyze_with(graph: &Graph, settings: &Settings) -> MemoryUsageReport {
        let analyses = Analyses::new(graph, settings);
        let mut analysis = MemoryAnalysis::measure(&analyses, &Unlowered::default());
        analysis.set_savings(advice::savings(&analyses, Registry::linked().ok().as_ref(), ""));
        let hotspot = |value: &LiveValue| MemoryHotspot {
            location: value.name.clone(),
            size_bytes: value.bytes,
            percentage: 100.0 * value.bytes as f64 / analysis.peak_memory_usage as f64,
            optimization_suggestions: remedy(value).into_iter().collect(),
        };
        let footprint = graph.footprint();
        MemoryUsageReport {
            hotspots: analysis
                .live_at_peak
                .iter()
                .take(analysis.memory_hotspots.len())
                .map(hotspot)
                .collect(),
            memory_efficiency: match analysis.bytes() {
                0 => 1.0,
                bytes => analysis.peak_lower_bound as f64 / bytes as f64,
            },
            recommendations: analysis.optimization_suggestions.clone(),
            node_data_size: footprint.nodes,
            edge_data_size: footprint.values,
            metadata_size: footprint.rest,
            total_size_bytes: footprint.nodes + footprint.values + footprint.rest,
            analysis,
        }
    }
}

fn remedy(value: &LiveValue) -> Option<String> {
    let until = value.until.as_ref()?;
    let op = value.op.as_ref()?;
    let size = format_bytes(value.bytes);
    let condition = match value.holder {
        Holder::Idle => String::new(),
        Holder::Impure => format!("If {op} is pure, say so on its node. "),
        Holder::UnknownCost => format!("Give the {op} node a cost. "),
        _ => return None,
    };
    Some(format!(
        "{condition}It idles until `{until}`; recomputing it there would free up to {size} at the peak."
    ))
}
