//! What a change did to memory, and why: the buffers that entered or left the peak.

mod peak;

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::Budget;
use lowtide_formats::text::VERSION;
pub use peak::{Match, PeakChanges};
use serde::Serialize;

use crate::words::exact_bytes;
use crate::{MemoryAnalysis, Report};

/// Two reports compared, each by the graph that it ends with. Its JSON form is this structure.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Diff {
    version: u32,
    pub(crate) name: String,
    pub(crate) peak_memory_usage: Change,
    pub(crate) arena_bytes: Change,
    pub(crate) weight_bytes: Change,
    pub(crate) nodes: Change,
    pub(crate) cost: Pair<f64>,
    pub(crate) peak_node: Pair<String>,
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
    /// A percentage, or a number of bytes.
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
        let by_operation = unequal(&old.memory_by_operation, &new.memory_by_operation)
            .map(|(op, bytes)| (op, Change::new(bytes.old.or(Some(0)), bytes.new.or(Some(0)))));
        Self {
            version: VERSION,
            name: new_report.title().into(),
            peak_memory_usage: peak,
            arena_bytes: arena,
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
            at_peak: PeakChanges::between(&old.live_at_peak, &new.live_at_peak),
            passes: unequal(&effects(old_report), &effects(new_report)).collect(),
            memory_by_operation: by_operation.filter(|(_, bytes)| bytes.change != Some(0)).collect(),
            notes: notes(old_report, new_report),
            gate: limit.map(|limit| Gate::new(limit, [("peak", peak), ("arena", arena)])),
        }
    }

    /// By how many bytes the peak grew. It is negative if the peak shrank.
    pub fn peak_change(&self) -> i64 {
        self.peak_memory_usage.change.unwrap_or(0)
    }

    /// Whether memory grew by no more than the limit, if there is one.
    pub fn passed(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.passed)
    }
}

impl Gate {
    fn new(limit: Budget, figures: [(&str, Change); 2]) -> Self {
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
    for pass in report
        .passes()
        .iter()
        .filter(|pass| pass.peak_before != pass.peak_after)
    {
        let effect = effects.entry(pass.name.clone()).or_default();
        *effect = effect.saturating_add(difference(pass.peak_before, pass.peak_after));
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
