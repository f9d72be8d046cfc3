//! Reports: how much before, how much after, at what price, who holds the peak, and what would help.
//!
//! Depend on the `lowtide` crate: only what that re-exports is kept stable.

mod advice;
mod analysis;
mod analyzer;
mod curve;
mod diff;
mod dot;
mod markdown;
mod page;
mod pool;
mod run;
mod screen;
mod stable;
mod text;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use advice::Saving;
pub use analysis::{Holder, LiveValue, MemoryAnalysis};
pub use analyzer::{MemoryAnalyzer, MemoryHotspot, MemoryUsageReport};
pub use curve::{Curve, Point};
pub use diff::Diff;
pub use dot::to_dot;
use lowtide_core::Settings;
use lowtide_core::analysis::Analyses;
use lowtide_core::check::Results;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::pass::{Outcome, Pipeline, Record};
use lowtide_core::units::{format_bytes, format_count};
use lowtide_formats::text::{VERSION, serialize_cost};
pub(crate) use markdown::Markdown;
pub use page::Page;
pub use pool::Comparison;
pub use run::RunReport;
pub use screen::Table;
pub(crate) use screen::{screen, section, titled};
use serde::{Deserialize, Serialize};
use words::{counted, escape_xml};
pub(crate) use words::{format_cost, percent_change, signed_bytes};
pub use words::{printable, title_of};

/// All that `report` and `opt` say. Its JSON form is this structure.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// Of the JSON form.
    pub version: u32,
    /// The graph's name.
    #[serde(default)]
    pub name: String,
    /// What memory was counted under.
    #[serde(default)]
    pub assumptions: Assumed,
    /// What else the reader should know.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The graph as it was given.
    pub before: MemoryAnalysis,
    /// The graph after the pipeline, if one ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<MemoryAnalysis>,
    /// That pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    /// What each pass did, in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passes: Option<Vec<PassRun>>,
    /// Whether the budget was met, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetVerdict>,
    /// What the checker found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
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

/// The checker's two verdicts.
#[derive(Serialize, Deserialize)]
pub struct Check {
    /// `sound` or `unsound`.
    pub storage: String,
    /// `proved`, `tested`, `different` or `unchecked`.
    pub results: String,
    /// Both verdicts in words, with the reasons.
    pub summary: String,
}

impl Check {
    /// `results` is an error where the graphs are known to differ.
    pub fn new(storage: &lowtide_core::Result<()>, results: &lowtide_core::Result<Results>) -> Self {
        let (storage, storage_words) = match storage {
            Ok(()) => ("sound", "storage is sound".into()),
            Err(fault) => ("unsound", format!("storage is NOT sound: {fault}")),
        };
        let (results, results_words) = match results {
            Ok(Results::Proved) => ("proved", "results are proved the same".into()),
            Ok(Results::Tested { tolerance: None, .. }) => {
                ("tested", "results are proved the same, and tested bit for bit".into())
            }
            Ok(Results::Tested { error, tolerance: Some(tolerance) }) => (
                "tested",
                format!("results are tested the same, to {error:.1e} of the largest ({tolerance:e} allowed)"),
            ),
            Ok(Results::Unchecked(reason)) => ("unchecked", format!("results are NOT proved the same: {reason}")),
            Ok(other) => ("unchecked", format!("results are {other:?}")),
            Err(difference) => ("different", format!("results are NOT the same: {difference}")),
        };
        Self { storage: storage.into(), results: results.into(), summary: format!("{storage_words}; {results_words}") }
    }
}

impl Report {
    /// The report on one graph, without advice.
    pub fn of_graph(graph: &Graph, settings: &Settings, mut notes: Vec<String>) -> Self {
        let opaque_ops = |graph: &Graph| -> Vec<_> {
            graph.nodes().filter(|&(id, _)| graph.site(id).is_opaque()).map(|(_, node)| node.op.clone()).collect()
        };
        let regions = graph.with_bodies().into_iter().flat_map(|graph| graph.nodes().map(|(id, _)| graph.site(id)));
        let windows: BTreeSet<_> =
            regions.filter(|site| site.node().op == lowtide_ops::CHUNKED).filter_map(|site| site.text("dim")).collect();
        notes.extend(settings.target.notes().iter().map(|note| note.to_string()));
        let assumptions = Assumed {
            target: settings.target.to_string(),
            keep_inputs: settings.keep_inputs,
            alignment: settings.alignment,
            dims: graph.sizes().clone(),
            bounded_dims: graph
                .dimension_names()
                .1
                .into_iter()
                .filter(|name| !graph.sizes().contains_key(name) && !windows.contains(name.as_str()))
                .collect(),
            unknown_ops: graph.with_bodies().into_iter().flat_map(opaque_ops).collect(),
        };
        let before = MemoryAnalysis::measure(&Analyses::new(graph, settings));
        Self { version: VERSION, name: graph.name().into(), assumptions, notes, before, ..Self::default() }
    }

    /// Adds what a pipeline made of the graph.
    pub fn with_outcome(self, pipeline: &Pipeline, outcome: &Outcome, settings: &Settings) -> Self {
        let analyses = Analyses::new(&outcome.graph, settings);
        let after = MemoryAnalysis::measure(&analyses);
        let verdict = |bytes| {
            let obstacles = if outcome.fits() { Vec::new() } else { advice::obstacles(&analyses, &after, bytes) };
            BudgetVerdict { bytes, met: outcome.fits(), obstacles }
        };
        Self {
            pipeline: Some(pipeline.to_string()),
            passes: Some(outcome.records.iter().map(|record| PassRun::of(record, settings)).collect()),
            budget: outcome.goal.bytes.map(verdict),
            check: Some(Check::new(&Ok(()), &Ok(outcome.results.clone()))),
            after: Some(after),
            ..self
        }
    }

    /// Adds the savings that are open to the graph before, and to the graph after, where each is given.
    pub fn with_advice(mut self, before: Option<&Graph>, after: Option<&Graph>, settings: &Settings) -> Self {
        for (analysis, graph) in [(Some(&mut self.before), before), (self.after.as_mut(), after)] {
            if let (Some(analysis), Some(graph)) = (analysis, graph) {
                let analyses = Analyses::new(graph, settings);
                *analysis = std::mem::take(analysis).with_savings(advice::savings(&analyses));
                if after.is_none() {
                    analysis.optimization_suggestions.extend(advice::chunking(&analyses));
                }
            }
        }
        self.notes.extend(advice::excuse(self.last().nodes));
        self
    }

    /// The graph as it ends up.
    pub fn last(&self) -> &MemoryAnalysis {
        self.after.as_ref().unwrap_or(&self.before)
    }

    /// The runs of passes, if there were any.
    pub fn passes(&self) -> &[PassRun] {
        self.passes.as_deref().unwrap_or_default()
    }

    /// The remarks of all passes: those about nodes too, or only those about the whole graph.
    fn remarks(&self, with_nodes: bool) -> impl Iterator<Item = String> {
        self.passes().iter().flat_map(move |pass| pass.remark_lines(with_nodes))
    }

    /// Why the budget was missed, if it was.
    fn obstacles(&self) -> &[String] {
        self.budget.as_ref().map_or(&[], |budget| &budget.obstacles)
    }

    /// The heads of the columns, and then the passes that did something.
    fn pass_rows(&self) -> Vec<[String; 4]> {
        let row = |pass: &PassRun| {
            [pass.name.clone(), format_bytes(pass.peak_after), signed_bytes(pass.change()), pass.summary(format_count)]
        };
        [["pass", "peak", "change", ""].map(String::from)].into_iter().chain(self.active_passes().map(row)).collect()
    }

    /// The passes that changed or counted something.
    fn active_passes(&self) -> impl Iterator<Item = &PassRun> {
        self.passes().iter().filter(|pass| pass.changed || !pass.statistics.is_empty())
    }

    /// The graph's name, or a stand-in.
    pub fn title(&self) -> &str {
        title_of(&self.name)
    }
}

impl PassRun {
    fn of(record: &Record, settings: &Settings) -> Self {
        let lowering: Pipeline = settings.target.lowering().parse().unwrap_or_default();
        let remarks =
            record.remarks.iter().map(|remark| Remark { node: remark.node.clone(), message: remark.message.clone() });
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
        self.peak_after as i64 - self.peak_before as i64
    }

    /// The statistics on one line, and a flag if the peak rose.
    pub fn summary(&self, number: fn(u64) -> String) -> String {
        let counts = self.statistics.iter().map(|(what, &count)| match (count, what.split_once(' ')) {
            (1, Some((things, verb))) => format!("1 {} {verb}", singular(things)),
            _ => format!("{} {what}", number(count)),
        });
        counts
            .chain((self.change() > 0 && !self.is_lowering).then(|| "THE PEAK ROSE".into()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn remark_lines(&self, with_nodes: bool) -> impl Iterator<Item = String> {
        self.remarks.iter().filter_map(move |Remark { node, message }| match node {
            Some(node) => with_nodes.then(|| format!("{}: {node}: {message}", self.name)),
            None => Some(format!("{}: {message}", self.name)),
        })
    }
}

fn singular(plural: &str) -> String {
    plural
        .strip_suffix("ies")
        .map_or_else(|| plural.strip_suffix('s').unwrap_or(plural).into(), |stem| format!("{stem}y"))
}
