//! Compares snapshots by their facts, so that a release which finds the same plan may put it in other words.
//!
//! A snapshot has lines of `key: value`, then sections of indented rows, and perhaps a graph. Of a row, only the leading
//! figures are facts. Names, statistics, remarks and notes are there to explain a difference, and never make one.

use std::collections::BTreeMap;

use lowtide_core::ir::{Editor, Sizes};
use lowtide_report::{LayerChange, LayerSize};

use crate::{Format, GraphFile, to_text};

/// The keys that say how a graph was run.
const SETTINGS: [&str; 3] = ["pipeline", "target", "dim"];
/// The keys of the figures before and after, as `1024 -> 512`.
const FIGURES: [&str; 7] = ["nodes", "weights", "peak", "arena", "resident", "cost", "stall"];

/// The sections that have facts, each with the number of words that its rows begin with which are such.
const SECTIONS: [(&str, usize); 4] = [
    ("spaces", 4),
    ("change by pass", 2),
    ("pieces", 1),
    ("live at the peak", 1),
];
/// Those of the first release, which has no `results`.
const FORMER_SECTIONS: [(&str, usize); 2] = [("passes", 2), ("largest at the peak", 1)];

/// A snapshot's text, taken apart.
pub struct Facts<'a> {
    /// The values of each key, and the rows of each section.
    entries: BTreeMap<&'a str, Vec<&'a str>>,
    graph: Option<&'a str>,
}

impl<'a> Facts<'a> {
    /// `former` has the sections of the first release, for a text that is to be compared with one of those.
    pub fn read(text: &'a str, former: &'a str) -> Self {
        let (report, graph) = match text.find("\nGraph(") {
            Some(at) => (&text[..at], Some(text[at..].trim())),
            None => (text, None),
        };
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        let mut section = "";
        for line in report.lines().chain(former.lines()) {
            if let Some(row) = line.strip_prefix("  ") {
                entries.entry(section).or_default().push(row.trim());
            } else if let Some((key, value)) = line.split_once(": ") {
                entries.entry(key).or_default().push(value.trim());
            } else {
                section = line.trim_end().trim_end_matches(':');
            }
        }
        Self { entries, graph }
    }

    /// Whether `new` has the facts that these stored ones do.
    pub fn hold_for(&self, new: &Facts) -> bool {
        let is_former = self.get("results").is_empty();
        let sections: &[_] = if is_former { &FORMER_SECTIONS } else { &SECTIONS };
        let mut keys = SETTINGS.iter().chain(&FIGURES).chain(&["budget"]);
        keys.all(|key| self.get(key) == new.get(key))
            && (is_former || self.get("results") == new.get("results"))
            && sections
                .iter()
                .all(|&(title, words)| self.leading(title, words) == new.leading(title, words))
            && (self.graph == new.graph || self.plan().is_some_and(|plan| Some(plan) == new.plan()))
    }

    /// What lies behind a difference, if the facts tell: a layer of the graph, or lowtide itself.
    pub fn explain(&self, new: &Facts) -> Option<String> {
        let changes = LayerChange::between(&self.layers(), &new.layers());
        if let Some(summary) = LayerChange::summary(&changes) {
            return Some(summary + ".");
        }
        let is_same_job = SETTINGS.iter().all(|key| self.get(key) == new.get(key))
            && self.budget() == new.budget()
            && FIGURES.iter().all(|key| self.sides(key).0 == new.sides(key).0);
        // The first release did not store the verdict.
        let keeps_verdict = self.get("results").is_empty() || self.get("results") == new.get("results");
        if !is_same_job || !keeps_verdict {
            return None;
        }
        let (old, new) = self.standing().zip(new.standing())?;
        let plan = if new < old {
            "a better plan"
        } else if new > old {
            "a worse plan"
        } else {
            return None;
        };
        Some(format!(
            "The graph measures as it did, so it is the tool that changed, or its settings: lowtide now finds {plan}."
        ))
    }

    fn get(&self, key: &str) -> &[&'a str] {
        self.entries.get(key).map_or(&[], Vec::as_slice)
    }

    /// The first words of each row. A pass that changes nothing about the peak is as good as one that did not run.
    fn leading(&self, title: &str, words: usize) -> Vec<Vec<&str>> {
        let rows = self.get(title).iter();
        rows.map(|row| row.split(' ').take(words).collect::<Vec<_>>())
            .filter(|row| row.last() != Some(&"+0"))
            .collect()
    }

    /// A figure before and after, where it is known.
    fn sides(&self, key: &str) -> (Option<f64>, Option<f64>) {
        match self.get(key).first().and_then(|sides| sides.split_once(" -> ")) {
            Some((before, after)) => (before.parse().ok(), after.parse().ok()),
            None => (None, None),
        }
    }

    fn budget(&self) -> Option<f64> {
        self.get("budget").first()?.split(',').next()?.parse().ok()
    }

    /// Better plans sort first: within a budget the cheaper, and otherwise the smaller.
    fn standing(&self) -> Option<(f64, Option<f64>, f64, Option<f64>)> {
        let peak = self.sides("peak").1;
        let bytes = self.sides("resident").1.or(self.sides("arena").1).or(peak)?;
        let over = (bytes - self.budget().unwrap_or(0.0)).max(0.0);
        Some((over, self.sides("cost").1, bytes, peak))
    }

    fn layers(&self) -> BTreeMap<String, LayerSize> {
        let layer = |row: &&str| {
            let (rest, activations) = row.rsplit_once(" activations=")?;
            let (name, weights) = rest.rsplit_once(" weights=")?;
            Some((
                name.into(),
                LayerSize::new(weights.parse().ok()?, activations.parse().ok()?),
            ))
        };
        self.get("layers").iter().filter_map(layer).collect()
    }

    /// The graph as this release spells it, without what only leads back to the model.
    fn plan(&self) -> Option<String> {
        let mut graph = GraphFile::parse("snapshot", self.graph?, &Sizes::new()).ok()?.graph;
        forget_sources(&mut graph.edit());
        to_text(&graph, Format::Ron).ok()
    }
}

fn forget_sources(edit: &mut Editor) {
    let spaces = edit.graph().arena_spaces();
    let arenas: Vec<_> = spaces
        .iter()
        .map(|space| edit.graph().arena_in(space).cloned())
        .collect();
    for id in edit.graph().order() {
        edit.set_source(id, None, None);
        edit.edit_bodies(id, forget_sources);
    }
    // Editing a subgraph drops the offsets, though no size has changed.
    for (space, arena) in spaces.iter().zip(arenas) {
        edit.set_arena_in(space, arena);
    }
}
