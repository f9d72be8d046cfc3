//! What a change did to memory, and why: the buffers that entered or left the peak.

mod peak;
mod show;

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::Budget;
use peak::PeakChanges;
use serde::Serialize;

use crate::{MemoryAnalysis, Report, VERSION};

/// Two reports compared, each by the graph that it ends with. Its JSON form is this structure.
#[derive(Serialize)]
pub struct Diff {
    version: u32,
    name: String,
    peak_memory_usage: Change,
    arena_bytes: Change,
    weight_bytes: Change,
    nodes: Change,
    cost: Pair<f64>,
    peak_node: Pair<String>,
    at_peak: PeakChanges,
    /// The passes whose effect on the peak is not the same.
    passes: BTreeMap<String, Pair<i64>>,
    /// The ops that allocate more or less, over the whole graph.
    memory_by_operation: BTreeMap<String, Change>,
    /// What else differs, and may explain the figures.
    notes: Vec<String>,
    gate: Option<Gate>,
}

/// One thing on both sides. It is `None` on a side that does not have it.
#[derive(Clone, Copy, Serialize)]
struct Pair<T> {
    old: Option<T>,
    new: Option<T>,
}

/// A size or count on both sides, and `new - old` where there are both.
#[derive(Clone, Copy, Serialize)]
struct Change {
    old: Option<u64>,
    new: Option<u64>,
    change: Option<i64>,
}

impl Change {
    fn new(old: Option<u64>, new: Option<u64>) -> Self {
        Self { old, new, change: old.zip(new).map(|(old, new)| difference(old, new)) }
    }
}

fn difference(old: u64, new: u64) -> i64 {
    (i128::from(new) - i128::from(old)).clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64
}

/// The verdict of `--fail-above`.
#[derive(Serialize)]
struct Gate {
    /// A percentage, or a number of bytes.
    limit: String,
    passed: bool,
    /// The verdict in words.
    summary: String,
}

impl Diff {
    /// With a `limit`, neither the peak nor the arena may grow by more than that.
    pub fn new(old_report: &Report, new_report: &Report, limit: Option<Budget>) -> Self {
        let (old, new) = (old_report.last(), new_report.last());
        let change = |figure: fn(&MemoryAnalysis) -> Option<u64>| Change::new(figure(old), figure(new));
        let (peak, arena) = (change(|a| Some(a.peak_memory_usage)), change(|a| a.arena_bytes));
        let by_operation = unequal(&old.memory_by_operation, &new.memory_by_operation)
            .map(|(op, bytes)| (op, Change::new(bytes.old.or(Some(0)), bytes.new.or(Some(0)))));
        Self {
            version: VERSION,
            name: new_report.title().into(),
            peak_memory_usage: peak,
            arena_bytes: arena,
            weight_bytes: change(|a| Some(a.weight_bytes)),
            nodes: change(|a| Some(a.nodes as u64)),
            cost: Pair { old: old.cost, new: new.cost },
            peak_node: Pair { old: old.peak_node.clone(), new: new.peak_node.clone() },
            at_peak: PeakChanges::between(&old.live_at_peak, &new.live_at_peak),
            passes: unequal(&effects(old_report), &effects(new_report)).collect(),
            memory_by_operation: by_operation.filter(|(_, bytes)| bytes.change != Some(0)).collect(),
            notes: notes(old_report, new_report),
            gate: limit.map(|limit| Gate::new(limit, [("peak", peak), ("arena", arena)])),
        }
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
            new.checked_sub(old).filter(|&growth| growth > limit.bytes(old)).map(|growth| (title, growth))
        });
        let allowed = show::limit(limit);
        let summary = match exceeded {
            Some((title, growth)) => {
                format!("FAILED: the {title} grew by {}, which is more than {allowed}.", show::exact_bytes(growth))
            }
            None => format!("Passed: memory grew by no more than {allowed}."),
        };
        Self { limit: limit.to_string(), passed: exceeded.is_none(), summary }
    }
}

/// The entries that are not the same in both maps.
fn unequal<T: Clone + PartialEq>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> impl Iterator<Item = (String, Pair<T>)> + use<T> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let pair = |key: &String| (key.clone(), Pair { old: old.get(key).cloned(), new: new.get(key).cloned() });
    keys.into_iter().map(pair).filter(|(_, pair)| pair.old != pair.new).collect::<Vec<_>>().into_iter()
}

/// What each pass that moved the peak did to it, over all its runs.
fn effects(report: &Report) -> BTreeMap<String, i64> {
    let mut effects = BTreeMap::<_, i64>::new();
    for pass in report.passes().iter().filter(|pass| pass.peak_before != pass.peak_after) {
        let effect = effects.entry(pass.name.clone()).or_default();
        *effect = effect.saturating_add(difference(pass.peak_before, pass.peak_after));
    }
    effects
}

fn notes(old: &Report, new: &Report) -> Vec<String> {
    let circumstances = |report: &Report| -> BTreeMap<String, String> {
        let assumed = &report.assumptions;
        let mut all = vec![
            ("the target".into(), assumed.target.clone()),
            ("the alignment".into(), assumed.alignment.to_string()),
            ("the inputs".into(), if assumed.keep_inputs { "kept" } else { "reusable" }.into()),
        ];
        all.extend(assumed.dims.iter().map(|(name, size)| (format!("dimension `{name}`"), size.to_string())));
        all.extend(report.pipeline.iter().map(|pipeline| ("the pipeline".into(), format!("`{pipeline}`"))));
        all.extend(report.budget.iter().map(|budget| {
            let verdict = if budget.met { "met" } else { "MISSED" };
            ("the budget".into(), format!("{}, {verdict}", show::exact_bytes(budget.bytes)))
        }));
        all.extend(report.check.iter().map(|check| ("the check of the results".into(), check.results.clone())));
        all.into_iter().collect()
    };
    let note = |(what, Pair { old, new }): (String, Pair<String>)| {
        format!("{what}: {} → {}", old.unwrap_or("none".into()), new.unwrap_or("none".into()))
    };
    unequal(&circumstances(old), &circumstances(new)).map(note).collect()
}
