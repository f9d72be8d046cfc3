//! What a change did to memory, and why: the buffers that entered or left the peak.

mod peak;

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::Budget;
use lowtide_formats::text::VERSION;
pub use peak::{Match, PeakChanges};
use serde::Serialize;

use super::layers::block_of;
use super::peak::{INPUT, NO_SCOPE, innermost};
use crate::words::{exact_bytes, percent_change};
use crate::{LayerChange, MemoryAnalysis, Report};

/// Two reports compared, each by the graph that it ends with. Its JSON form is this structure.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Diff {
    version: u32,
    pub(crate) name: String,
    pub(crate) peak_memory_usage: Change,
    pub(crate) arena_bytes: Change,
    /// What the runtime takes, where that is what a budget is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resident_bytes: Option<Change>,
    pub(crate) weight_bytes: Change,
    pub(crate) nodes: Change,
    pub(crate) cost: Pair<f64>,
    pub(crate) peak_node: Pair<String>,
    /// The layers that differ in the graphs as they were given, and then those that only hold more or less at the peak.
    pub(crate) layers: Vec<LayerChange>,
    pub(crate) at_peak: PeakChanges,
    /// The passes whose effect on the peak is not the same.
    pub(crate) passes: BTreeMap<String, Pair<i64>>,
    /// The ops that allocate more or less, over the whole graph.
    pub(crate) memory_by_operation: BTreeMap<String, Change>,
    /// What else differs, and may explain the figures.
    pub(crate) notes: Vec<String>,
    pub(crate) gate: Option<Gate>,
}

/// One thing on both sides. It is `None` on a side that does not have it.
#[derive(Clone, Copy, Serialize)]
pub struct Pair<T> {
    pub old: Option<T>,
    pub new: Option<T>,
}

/// A size or count on both sides, and `new - old` where there are both.
#[derive(Clone, Copy, Serialize)]
pub struct Change {
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub change: Option<i64>,
}

impl Change {
    fn new(old: Option<u64>, new: Option<u64>) -> Self {
        Self {
            old,
            new,
            change: old.zip(new).map(|(old, new)| difference(old, new)),
        }
    }
}

pub fn difference(old: u64, new: u64) -> i64 {
    (i128::from(new) - i128::from(old)).clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64
}

/// The verdict of `--fail-above`.
#[derive(Serialize)]
pub struct Gate {
    /// Each limit as `--fail-above` takes it, with commas between them.
    limit: String,
    pub passed: bool,
    /// The verdict in words.
    pub summary: String,
}

impl Diff {
    /// With a `limit`, neither the peak nor the arena may grow by more than that.
    pub fn new(old_report: &Report, new_report: &Report, limit: Option<Budget>) -> Self {
        let old = old_report.last();
        let new = new_report.last();
        let change = |figure: fn(&MemoryAnalysis) -> Option<u64>| Change::new(figure(old), figure(new));
        let peak = change(|a| Some(a.peak_memory_usage));
        let arena = change(|a| a.arena_bytes);
        let resident = change(MemoryAnalysis::budgeted_resident);
        let by_operation = unequal(&old.memory_by_operation, &new.memory_by_operation)
            .map(|(op, bytes)| (op, Change::new(bytes.old.or(Some(0)), bytes.new.or(Some(0)))));
        Self {
            version: VERSION,
            name: new_report.title().into(),
            peak_memory_usage: peak,
            arena_bytes: arena,
            resident_bytes: resident.old.or(resident.new).map(|_| resident),
            weight_bytes: change(|a| Some(a.weight_bytes)),
            nodes: change(|a| Some(a.nodes as u64)),
            cost: Pair {
                old: old.cost,
                new: new.cost,
            },
            peak_node: Pair {
                old: old.peak_node.clone(),
                new: new.peak_node.clone(),
            },
            at_peak: PeakChanges::between(&innermost(&old.live_at_peak), &innermost(&new.live_at_peak)),
            layers: layer_changes(old_report, new_report),
            passes: unequal(&effects(old_report), &effects(new_report)).collect(),
            memory_by_operation: by_operation.filter(|(_, bytes)| bytes.change != Some(0)).collect(),
            notes: notes(old_report, new_report),
            gate: limit.map(|limit| Gate::new(limit, [("peak", peak), ("arena", arena), ("resident", resident)])),
        }
    }

    /// Also holds the growth of the cost to this percentage. Under a fixed budget, that is where a regression shows.
    #[must_use]
    pub fn with_cost_limit(mut self, percent: f64) -> Self {
        let gate = Gate::on_cost(percent, self.cost);
        self.gate = Some(match self.gate {
            Some(memory) => memory.and(gate),
            None => gate,
        });
        self
    }

    /// By how many bytes the peak grew. It is negative if the peak shrank.
    pub fn peak_change(&self) -> i64 {
        self.peak_memory_usage.change.unwrap_or(0)
    }

    /// Whether nothing grew by more than its limit.
    pub fn passed(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.passed)
    }
}

impl Gate {
    fn new(limit: Budget, figures: [(&str, Change); 3]) -> Self {
        let exceeded = figures.into_iter().find_map(|(title, figure)| {
            let (old, new) = figure.old.zip(figure.new)?;
            new.checked_sub(old)
                .filter(|&growth| growth > limit.bytes(old))
                .map(|growth| (title, growth))
        });
        let allowed = if let Budget::Bytes(bytes) = limit {
            exact_bytes(bytes)
        } else {
            limit.to_string()
        };
        let summary = match exceeded {
            Some((title, growth)) => {
                format!(
                    "FAILED: the {title} grew by {}, which is more than {allowed}.",
                    exact_bytes(growth)
                )
            }
            None => format!("Passed: memory grew by no more than {allowed}."),
        };
        Self {
            limit: limit.to_string(),
            passed: exceeded.is_none(),
            summary,
        }
    }

    fn on_cost(percent: f64, cost: Pair<f64>) -> Self {
        // Sums of fractional costs differ in their last bits with the order of the steps.
        let is_within = |old: f64, new: f64| new <= old * (1.0 + percent / 100.0) * (1.0 + 1e-12);
        let (passed, summary) = match cost.old.zip(cost.new) {
            None => (false, "FAILED: the cost is not known on both sides.".into()),
            Some((old, new)) if is_within(old, new) => {
                (true, format!("Passed: the cost grew by no more than {percent}%."))
            }
            Some((old, new)) => {
                let growth = Some(percent_change(old, new)).filter(|growth| !growth.is_empty());
                let growth = growth.unwrap_or("from 0".into());
                (
                    false,
                    format!("FAILED: the cost grew by more than {percent}% ({growth})."),
                )
            }
        };
        Self {
            limit: format!("cost={percent}%"),
            passed,
            summary,
        }
    }

    /// Both gates, in the words of those that decide.
    fn and(self, other: Self) -> Self {
        let passed = self.passed && other.passed;
        let deciding = [&self, &other].into_iter().filter(|gate| gate.passed == passed);
        Self {
            limit: format!("{},{}", self.limit, other.limit),
            passed,
            summary: Vec::from_iter(deciding.map(|gate| gate.summary.as_str())).join(" "),
        }
    }
}

/// A plan spreads a change to one layer over all those that are chunked with it, so sizes are taken before the plan.
fn layer_changes(old: &Report, new: &Report) -> Vec<LayerChange> {
    let mut changes = LayerChange::between(&old.before.layers, &new.before.layers);
    if old.before.layers.is_empty() || new.before.layers.is_empty() {
        return changes;
    }
    let held = |report: &Report| {
        let mut blocks = BTreeMap::<String, u64>::new();
        for (scope, &bytes) in &report.last().memory_by_scope {
            if ![INPUT, NO_SCOPE].contains(&scope.as_str()) {
                let held = blocks.entry(block_of(scope).into()).or_default();
                *held = held.saturating_add(bytes);
            }
        }
        blocks
    };
    let mut at_peak: BTreeMap<_, _> = unequal(&held(old), &held(new))
        .map(|(layer, bytes)| (layer, difference(bytes.old.unwrap_or(0), bytes.new.unwrap_or(0))))
        .collect();
    for change in &mut changes {
        change.peak_bytes = at_peak.remove(&change.layer).unwrap_or(0);
    }
    let mut rest = Vec::from_iter(at_peak);
    rest.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.unsigned_abs()));
    changes.extend(rest.into_iter().map(|(layer, peak_bytes)| LayerChange {
        layer,
        weight_bytes: 0,
        activation_bytes: 0,
        peak_bytes,
    }));
    changes
}

/// The entries that are not the same in both maps.
fn unequal<T: Clone + PartialEq>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> impl Iterator<Item = (String, Pair<T>)> + use<T> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let pair = |key: &String| {
        (
            key.clone(),
            Pair {
                old: old.get(key).cloned(),
                new: new.get(key).cloned(),
            },
        )
    };
    keys.into_iter()
        .map(pair)
        .filter(|(_, pair)| pair.old != pair.new)
        .collect::<Vec<_>>()
        .into_iter()
}

/// What each pass that moved the peak did to it, over all its runs.
fn effects(report: &Report) -> BTreeMap<String, i64> {
    let mut effects = BTreeMap::<_, i64>::new();
    for pass in report.passes().iter().filter(|pass| pass.change() != 0) {
        let effect = effects.entry(pass.name.clone()).or_default();
        *effect = effect.saturating_add(pass.change());
    }
    effects
}

fn notes(old: &Report, new: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for (what, Pair { old, new }) in unequal(&circumstances(old), &circumstances(new)) {
        notes.push(format!(
            "{what}: {} → {}",
            old.as_deref().unwrap_or("none"),
            new.as_deref().unwrap_or("none")
        ));
    }
    notes
}

/// What a report's figures depend on besides the graph, by what it is called.
fn circumstances(report: &Report) -> BTreeMap<String, String> {
    let assumed = &report.assumptions;
    let mut all = BTreeMap::from([
        ("the target".into(), assumed.target.clone()),
        ("the alignment".into(), assumed.alignment.to_string()),
        (
            "the inputs".into(),
            if assumed.keep_inputs { "kept" } else { "reusable" }.into(),
        ),
    ]);
    for (name, size) in &assumed.dims {
        all.insert(format!("dimension `{name}`"), size.to_string());
    }
    all.insert(
        "the nodes that the cost leaves out".into(),
        report.last().nodes_of_unknown_cost.to_string(),
    );
    if let Some(pipeline) = &report.pipeline {
        all.insert("the pipeline".into(), format!("`{pipeline}`"));
    }
    if let Some(budget) = &report.budget {
        let verdict = if budget.met { "met" } else { "MISSED" };
        all.insert("the budget".into(), format!("{}, {verdict}", exact_bytes(budget.bytes)));
    }
    if let Some(check) = &report.check {
        all.insert("the check of the results".into(), check.results.name().into());
    }
    all
}
