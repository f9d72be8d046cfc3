//! The memory of a graph, and what a pipeline made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::pass::{Outcome, Pipeline, Record, Registry};
use lowtide_core::{Result, Settings, Target};
use lowtide_formats::text::{VERSION, serialize_cost};
use serde::{Deserialize, Serialize};

use super::diff::difference;
use super::regions::Unlowered;
use super::{advice, obstacles};
use crate::document::Graphs;
use crate::words::title_of;
use crate::{Check, Measured, MemoryAnalysis};

/// All that `lowtide report` and `lowtide opt` say. It serializes to their JSON, and deserializes from it.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Of the JSON form.
    version: u32,
    /// The graph's name.
    #[serde(default)]
    name: String,
    /// The name of its file, where that says more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(default)]
    pub(crate) assumptions: Assumed,
    /// What else the reader should know.
    #[serde(default)]
    pub(crate) notes: Vec<String>,
    /// The lines of code that a program needs in order to run the last graph in the target's runtime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) instructions: Vec<String>,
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
    pub(crate) process_budget: Option<ProcessVerdict>,
    /// Why the plan cannot run in its spaces, if it has several and cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) misfit: Option<String>,
    /// The graph and the plan in the real runtime, if they were measured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) measured: Vec<Measured>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) check: Option<Check>,
    /// What holds the peak, where little was saved or the budget is missed.
    #[serde(default)]
    pub(crate) obstacles: Vec<String>,
    /// The outputs, inputs or weights, where they are the larger problem.
    #[serde(default)]
    pub(crate) model_limits: Vec<String>,
    #[serde(default)]
    pub(crate) next_steps: Vec<NextStep>,
    /// For advice and charts. A report that was read from JSON has none.
    #[serde(skip)]
    pub(crate) graphs: Option<Graphs>,
    /// Whether the forms for people show the remarks about single nodes too.
    #[serde(skip)]
    shows_remarks: bool,
    /// Whether they show the lowering, the whole of the check and each buffer at the peak.
    #[serde(skip)]
    pub(crate) shows_details: bool,
    /// The runtime that is to follow the advice, where that is not the target.
    #[serde(skip)]
    runtime: Option<&'static Target>,
}

/// Other settings, and the smaller plan that they gave when they were tried.
#[derive(Serialize, Deserialize)]
pub struct NextStep {
    /// All the flags with which `opt` makes this plan.
    pub(crate) flags: String,
    /// Those that differ, in words.
    pub(crate) change: String,
    pub(crate) peak_memory_usage: u64,
    pub(crate) arena_bytes: Option<u64>,
    pub(crate) resident_bytes: Option<u64>,
    #[serde(serialize_with = "serialize_cost")]
    pub(crate) cost: Option<f64>,
}

impl NextStep {
    /// The plan that `opt` came to with these flags, of which `change` names the new ones.
    pub fn of(outcome: &Outcome, flags: &[String], change: &str) -> Self {
        Self {
            flags: flags.join(" "),
            change: change.into(),
            peak_memory_usage: outcome.after.peak,
            arena_bytes: outcome.after.arena,
            resident_bytes: outcome.after.resident,
            cost: outcome.after.cost,
        }
    }

    /// Whether a plan leaves reason to look for one: it misses its budget, or has none and saves less than half.
    pub fn is_called_for(outcome: &Outcome) -> bool {
        match outcome.goal.bytes {
            Some(_) => !outcome.fits(),
            None if outcome.goal.process.is_some() => !outcome.fits(),
            None => outcome.after.peak > outcome.before.peak / 2,
        }
    }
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
    /// What it saves once the later passes have run. Reports of the first release do not say.
    #[serde(default)]
    pub saved_bytes: Option<i64>,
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
    #[serde(default)]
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

/// How a plan stands to the limit on a whole process.
#[derive(Serialize, Deserialize)]
pub struct ProcessVerdict {
    pub bytes: u64,
    /// By the measurement if there is one, and otherwise by the estimate.
    pub met: bool,
}

impl Report {
    /// The report on one graph. It is an error if a dimension has no size.
    pub fn of_graph(graph: &Graph, settings: &Settings) -> Result<Self> {
        graph.require_sizes().map_err(|(_, error)| error)?;
        let mut graph = graph.clone();
        settings.declare_spaces(&mut graph);
        let graph = &graph;
        let analyses = Analyses::new(graph, settings);
        let before = MemoryAnalysis::measure(&analyses, &Unlowered::default());
        Ok(Self {
            version: VERSION,
            name: graph.name().into(),
            file: None,
            assumptions: Assumed::of(graph, settings),
            notes: settings.target.notes().iter().map(|note| note.to_string()).collect(),
            instructions: settings.target.instructions(&analyses),
            model_limits: obstacles::of_the_model(&analyses, &before),
            before,
            after: None,
            pipeline: None,
            passes: None,
            budget: None,
            process_budget: None,
            misfit: None,
            measured: Vec::new(),
            check: None,
            obstacles: Vec::new(),
            next_steps: Vec::new(),
            graphs: Some(Graphs::of(graph, settings)),
            shows_remarks: false,
            shows_details: false,
            runtime: None,
        })
    }

    /// The report on a graph before and after a pipeline, which came to `outcome` under `settings`.
    pub fn of_outcome(graph: &Graph, outcome: &Outcome, settings: &Settings) -> Result<Self> {
        let mut report = Self::of_graph(graph, settings)?;
        let analyses = Analyses::new(&outcome.graph, settings);
        let unlowered = outcome.unlowered.as_ref().map(Unlowered::of).unwrap_or_default();
        let after = MemoryAnalysis::measure(&analyses, &unlowered);
        let passes: Vec<_> = outcome.records.iter().map(PassRun::of).collect();
        let was_planned = outcome.goal.bytes.is_some() || passes.iter().any(|pass| !pass.is_lowering);
        if was_planned && NextStep::is_called_for(outcome) {
            report.obstacles = obstacles::at_peak(&analyses, &after, outcome.goal.bytes);
        }
        report.misfit = outcome.misfit.as_ref().map(|error| error.lines().join("; "));
        if let Some(misfit) = &report.misfit {
            report.obstacles = vec![format!("{misfit}.")];
        }
        report.instructions = settings.target.instructions(&analyses);
        report.model_limits = obstacles::of_the_model(&analyses, &after);
        report.budget = outcome.goal.bytes.map(|bytes| BudgetVerdict {
            bytes,
            met: outcome.after.bytes() <= bytes,
            obstacles: report.obstacles.clone(),
        });
        report.process_budget = outcome.goal.process.map(|bytes| ProcessVerdict {
            bytes,
            met: outcome.goal.admits_process(&outcome.after),
        });
        report.after = Some(after);
        report.passes = Some(passes);
        report.check = Some(Check::new(&Ok(()), &Ok(outcome.results.clone())).trusting(&outcome.trusted));
        if let Some(graphs) = &mut report.graphs {
            graphs.after = Some(Arc::new(outcome.graph.clone()));
            graphs.unlowered = Arc::new(unlowered);
        }
        Ok(report)
    }

    /// Calls the graph by the name of its file, since exporters call every graph the same.
    #[must_use]
    pub fn with_file_name(mut self, name: &str) -> Self {
        self.file = Some(name.into());
        self
    }

    /// Keeps later advice to what this runtime can follow, whatever target the figures are counted for.
    #[doc(hidden)]
    #[must_use]
    pub fn with_runtime(mut self, runtime: &'static Target) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Says whether to show all that `--details` does.
    #[must_use]
    pub fn with_details(mut self, are_shown: bool) -> Self {
        self.shows_details = are_shown;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_next_steps(mut self, steps: Vec<NextStep>) -> Self {
        self.next_steps = steps;
        self
    }

    /// Adds what the graph and then the plan did in the real runtime, which has the last word on `process_budget`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_measured(mut self, measured: Vec<Measured>, process_budget: Option<u64>) -> Self {
        if let Some((bytes, process)) = process_budget.zip(measured.last().and_then(|plan| plan.process_bytes)) {
            let met = process <= bytes;
            self.process_budget = Some(ProcessVerdict { bytes, met });
        }
        self.measured = measured;
        self
    }

    /// Whether the budgets are met, or there are none.
    #[doc(hidden)]
    pub fn fits(&self) -> bool {
        self.misfit.is_none()
            && self.budget.as_ref().is_none_or(|budget| budget.met)
            && self.process_budget.as_ref().is_none_or(|budget| budget.met)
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
        self.shows_remarks = are_shown;
        self
    }

    /// Adds what would help the graph as it ends up, by trying the passes of `registry` on it.
    ///
    /// Those are the passes that ask to be advised, or for a place in the default pipeline. A report that was read from
    /// JSON has no graph to try them on, and stays as it is.
    #[must_use]
    pub fn with_advice(mut self, registry: &Registry) -> Self {
        let Some(graphs) = self.graphs.clone() else {
            return self;
        };
        match &graphs.after {
            None => self.advise_before(&graphs, registry, true),
            // A plan for another target is none that the runtime could go on from.
            Some(_) if self.runtime.is_some() => {}
            Some(graph) => {
                let savings = advice::savings(&Analyses::new(graph, &graphs.settings), Some(registry), "");
                self.after.as_mut().unwrap_or(&mut self.before).set_savings(savings);
            }
        }
        let last = graphs.after.as_ref().unwrap_or(&graphs.before);
        self.notes.extend(advice::excuse(last.node_count()));
        self
    }

    /// Likewise for the graph before the pipeline. Only JSON shows that advice.
    #[doc(hidden)]
    #[must_use]
    pub fn with_advice_before(mut self, registry: &Registry) -> Self {
        if let Some(graphs) = self.graphs.clone() {
            self.advise_before(&graphs, registry, false);
        }
        self
    }

    fn advise_before(&mut self, graphs: &Graphs, registry: &Registry, hints_at_chunks: bool) {
        let mut graph = graphs.before.clone();
        let mut settings = graphs.settings.clone();
        let mut flags = String::new();
        if let Some(runtime) = self.runtime {
            settings.target = runtime;
            runtime.settle(Arc::make_mut(&mut graph));
            flags = format!("--target {runtime} ");
        }
        let analyses = Analyses::new(&graph, &settings);
        self.before
            .set_savings(advice::savings(&analyses, Some(registry), &flags));
        if hints_at_chunks {
            self.before
                .optimization_suggestions
                .extend(advice::chunking(&analyses, &flags));
        }
    }

    pub(crate) fn shows_all_remarks(&self) -> bool {
        self.shows_remarks || self.shows_details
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

    /// The name of the file or the graph, or a stand-in.
    pub(crate) fn title(&self) -> &str {
        title_of(self.file.as_ref().unwrap_or(&self.name))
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
                chunk_dims.extend(site.tiling().map(|(tiling, _)| tiling.dim));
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
    fn of(record: &Record) -> Self {
        let remarks = record.remarks.iter().map(|remark| Remark {
            node: remark.node.clone(),
            message: remark.message.clone(),
        });
        Self {
            name: record.name.clone(),
            changed: record.changed.is_some(),
            peak_before: record.before.peak,
            peak_after: record.after.peak,
            saved_bytes: Some(record.saved_bytes),
            arena_bytes: record.after.arena,
            cost: record.after.cost,
            statistics: record.statistics.clone(),
            remarks: remarks.collect(),
            is_lowering: record.is_lowering,
        }
    }

    /// By how many bytes it raises the peak, once the later passes have run.
    pub fn change(&self) -> i64 {
        self.saved_bytes.map_or(self.change_at_once(), i64::saturating_neg)
    }

    /// By how many bytes the peak was higher just after it.
    pub fn change_at_once(&self) -> i64 {
        difference(self.peak_before, self.peak_after)
    }
}
