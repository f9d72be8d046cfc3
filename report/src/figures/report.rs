//! The memory of a graph, and what a pipeline made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::pass::{Outcome, Pipeline, Record, Registry};
use lowtide_core::{Result, Settings};
use lowtide_formats::text::{VERSION, serialize_cost};
use serde::{Deserialize, Serialize};

use super::advice;
use super::diff::difference;
use crate::document::Graphs;
use crate::words::title_of;
use crate::{Check, MemoryAnalysis};

/// All that `lowtide report` and `lowtide opt` say. It serializes to their JSON, and deserializes from it.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Of the JSON form.
    version: u32,
    /// The graph's name.
    #[serde(default)]
    name: String,
    #[serde(default)]
    pub(crate) assumptions: Assumed,
    /// What else the reader should know.
    #[serde(default)]
    pub(crate) notes: Vec<String>,
    /// The graph as it was given.
    pub before: MemoryAnalysis,
    /// The graph after the pipeline, if one ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<MemoryAnalysis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pipeline: Option<String>,
    /// What each pass did, in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    passes: Option<Vec<PassRun>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) budget: Option<BudgetVerdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) check: Option<Check>,
    /// For advice and charts. A report that was read from JSON has none.
    #[serde(skip)]
    pub(crate) graphs: Option<Graphs>,
    /// Whether the forms for people show the remarks about single nodes too.
    #[serde(skip)]
    pub(crate) shows_all_remarks: bool,
}

/// What a report's memory was counted under.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Assumed {
    /// The target's name, with the options that it was given.
    pub target: String,
    /// Whether the inputs stay intact.
    pub keep_inputs: bool,
    /// What offsets are multiples of.
    pub alignment: u64,
    /// The sizes planned for.
    pub dims: Sizes,
    /// The dimensions that depend on data, and are counted at their upper bounds.
    pub bounded_dims: Vec<String>,
    /// The ops that have no definition and whose nodes do not say that they are pure.
    pub unknown_ops: BTreeSet<String>,
}

/// One run of one pass.
#[derive(Serialize, Deserialize)]
pub struct PassRun {
    /// The pass.
    pub name: String,
    /// Whether it changed the graph.
    pub changed: bool,
    /// The peak before it, in bytes.
    pub peak_before: u64,
    /// The peak after it.
    pub peak_after: u64,
    /// The arena after it, if there is one.
    pub arena_bytes: Option<u64>,
    /// The cost after it, if that is known.
    #[serde(serialize_with = "serialize_cost")]
    pub cost: Option<f64>,
    /// What it counted.
    pub statistics: BTreeMap<String, u64>,
    /// What it had to say.
    pub remarks: Vec<Remark>,
    /// Whether the target demands it, so that a rise is nobody's fault.
    #[serde(skip)]
    pub is_lowering: bool,
}

/// What a pass said.
#[derive(Serialize, Deserialize)]
pub struct Remark {
    /// The node that it is about, unless it is about the whole graph.
    pub node: Option<String>,
    /// The words.
    pub message: String,
}

/// How a plan stands to its budget.
#[derive(Serialize, Deserialize)]
pub struct BudgetVerdict {
    /// The budget.
    pub bytes: u64,
    /// Whether the plan is within it.
    pub met: bool,
    /// Why not.
    pub obstacles: Vec<String>,
}

impl Report {
    /// The report on one graph. It is an error if a dimension has no size.
    pub fn of_graph(graph: &Graph, settings: &Settings) -> Result<Self> {
        graph.require_sizes().map_err(|(_, error)| error)?;
        Ok(Self {
            version: VERSION,
            name: graph.name().into(),
            assumptions: Assumed::of(graph, settings),
            notes: settings.target.notes().iter().map(|note| note.to_string()).collect(),
            before: MemoryAnalysis::measure(&Analyses::new(graph, settings)),
            after: None,
            pipeline: None,
            passes: None,
            budget: None,
            check: None,
            graphs: Some(Graphs::of(graph, settings)),
            shows_all_remarks: false,
        })
    }

    /// The report on a graph before and after a pipeline, which came to `outcome` under `settings`.
    pub fn of_outcome(graph: &Graph, outcome: &Outcome, settings: &Settings) -> Result<Self> {
        let mut report = Self::of_graph(graph, settings)?;
        let analyses = Analyses::new(&outcome.graph, settings);
        let after = MemoryAnalysis::measure(&analyses);
        if let Some(bytes) = outcome.goal.bytes {
            let met = outcome.fits();
            let obstacles = if met {
                Vec::new()
            } else {
                advice::obstacles(&analyses, &after, bytes)
            };
            report.budget = Some(BudgetVerdict { bytes, met, obstacles });
        }
        report.after = Some(after);
        report.passes = Some(
            outcome
                .records
                .iter()
                .map(|record| PassRun::of(record, settings))
                .collect(),
        );
        report.check = Some(Check::new(&Ok(()), &Ok(outcome.results.clone())).trusting(&outcome.trusted));
        if let Some(graphs) = &mut report.graphs {
            graphs.after = Some(Arc::new(outcome.graph.clone()));
        }
        Ok(report)
    }

    /// Names the pipeline that ran, for JSON, snapshots and diffs.
    #[must_use]
    pub fn with_pipeline(mut self, pipeline: &Pipeline) -> Self {
        self.pipeline = Some(pipeline.to_string());
        self
    }

    /// Puts these notes before those that it has.
    #[must_use]
    pub fn with_notes(mut self, mut notes: Vec<String>) -> Self {
        notes.append(&mut self.notes);
        self.notes = notes;
        self
    }

    /// Says whether to show the passes' remarks about single nodes, as `--remarks` does. JSON always has them.
    #[must_use]
    pub fn with_remarks(mut self, are_shown: bool) -> Self {
        self.shows_all_remarks = are_shown;
        self
    }

    /// Adds what would help the graph as it ends up, by trying the passes of `registry` on it.
    ///
    /// Those are the passes that ask to be advised, or for a place in the default pipeline. A report that was read from
    /// JSON has no graph to try them on, and stays as it is.
    #[must_use]
    pub fn with_advice(mut self, registry: &Registry) -> Self {
        let Some(Graphs {
            before,
            after,
            settings,
        }) = self.graphs.clone()
        else {
            return self;
        };
        let analyses = Analyses::new(after.as_ref().unwrap_or(&before), &settings);
        let last = self.after.as_mut().unwrap_or(&mut self.before);
        last.set_savings(advice::savings(&analyses, Some(registry)));
        if after.is_none() {
            last.optimization_suggestions.extend(advice::chunking(&analyses));
        }
        self.notes.extend(advice::excuse(last.nodes));
        self
    }

    /// Likewise for the graph before the pipeline. Only JSON shows that advice.
    #[must_use]
    pub fn with_advice_before(mut self, registry: &Registry) -> Self {
        if let Some(graphs) = &self.graphs {
            let analyses = Analyses::new(&graphs.before, &graphs.settings);
            self.before.set_savings(advice::savings(&analyses, Some(registry)));
        }
        self
    }

    /// The graph as it ends up.
    pub(crate) fn last(&self) -> &MemoryAnalysis {
        self.after.as_ref().unwrap_or(&self.before)
    }

    pub(crate) fn passes(&self) -> &[PassRun] {
        self.passes.as_deref().unwrap_or_default()
    }

    /// The passes that changed or counted something.
    pub(crate) fn active_passes(&self) -> impl Iterator<Item = &PassRun> {
        self.passes()
            .iter()
            .filter(|pass| pass.changed || !pass.statistics.is_empty())
    }

    /// The graph's name, or a stand-in.
    pub(crate) fn title(&self) -> &str {
        title_of(&self.name)
    }
}

impl Assumed {
    fn of(graph: &Graph, settings: &Settings) -> Self {
        let mut unknown_ops = BTreeSet::new();
        // The length of a chunk has a bound too, but does not depend on data.
        let mut chunk_dims = BTreeSet::new();
        for graph in graph.with_bodies() {
            for (id, node) in graph.nodes() {
                let site = graph.site(id);
                if site.is_opaque() {
                    unknown_ops.insert(node.op.clone());
                }
                if node.op == lowtide_ops::CHUNKED {
                    chunk_dims.extend(site.text("dim"));
                }
            }
        }
        let (_, bounded) = graph.dimension_names();
        let depends_on_data = |name: &String| !graph.sizes().contains_key(name) && !chunk_dims.contains(name.as_str());
        Self {
            target: settings.target.to_string(),
            keep_inputs: settings.keep_inputs,
            alignment: settings.alignment,
            dims: graph.sizes().clone(),
            bounded_dims: bounded.into_iter().filter(depends_on_data).collect(),
            unknown_ops,
        }
    }
}

impl PassRun {
    fn of(record: &Record, settings: &Settings) -> Self {
        let lowering: Pipeline = settings.target.lowering().parse().unwrap_or_default();
        let remarks = record.remarks.iter().map(|remark| Remark {
            node: remark.node.clone(),
            message: remark.message.clone(),
        });
        Self {
            name: record.name.clone(),
            changed: record.changed.is_some(),
            peak_before: record.before.peak,
            peak_after: record.after.peak,
            arena_bytes: record.after.arena,
            cost: record.after.cost,
            statistics: record.statistics.clone(),
            remarks: remarks.collect(),
            is_lowering: lowering.passes().iter().any(|&(name, _)| name == record.name),
        }
    }

    /// By how many bytes it raised the peak.
    pub fn change(&self) -> i64 {
        difference(self.peak_before, self.peak_after)
    }
}
