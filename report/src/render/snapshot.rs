//! The report as snapshots store it: exact integers, stable names, and no prose, timings, paths or step numbers.
//!
//! Nothing is lined up and each pass shows only its own change, so that a small change makes a small diff.

use crate::figures::peak::innermost;
use crate::words::printable;
use crate::{MemoryAnalysis, Report};

const SHOWN_AT_PEAK: usize = 5;

impl Report {
    /// The form that snapshots store: exact integers, and nothing that changes from run to run.
    pub fn to_snapshot(&self) -> String {
        stored_text(self.stored_facts(), self.stored_sections())
    }

    /// The figures of the sections that only the first release stored, so that its snapshots can be held to them.
    #[doc(hidden)]
    pub fn to_former_snapshot(&self) -> String {
        let passes = self.active_passes();
        let passes = passes.map(|pass| format!("{} {:+}", pass.name, pass.change_at_once()));
        let largest = self.last().live_at_peak.iter().take(SHOWN_AT_PEAK);
        let largest = largest.map(|value| value.bytes.to_string());
        stored_text(
            Vec::new(),
            [("passes", passes.collect()), ("largest at the peak", largest.collect())],
        )
    }

    fn stored_facts(&self) -> Vec<String> {
        let assumed = &self.assumptions;
        let mut lines = Vec::new();
        if let Some(pipeline) = &self.pipeline {
            lines.push(format!("pipeline: {pipeline}"));
        }
        lines.push(format!(
            "target: {}{}",
            assumed.target,
            if assumed.keep_inputs { ", inputs kept" } else { "" }
        ));
        lines.extend(assumed.dims.iter().map(|(name, size)| format!("dim: {name}={size}")));
        lines.extend(self.stored_figure("nodes", |analysis| Some(analysis.nodes)));
        lines.extend(self.stored_figure("weights", |analysis| Some(analysis.weight_bytes)));
        lines.extend(self.stored_figure("peak", |analysis| Some(analysis.peak_memory_usage)));
        lines.extend(self.stored_figure("arena", |analysis| analysis.arena_bytes));
        lines.extend(self.stored_figure("resident", |analysis| analysis.budgeted_resident()));
        lines.extend(self.stored_figure("cost", |analysis| analysis.cost));
        lines.extend(self.stored_figure("stall", |analysis| analysis.stall));
        lines.push(format!("lower bound: {}", self.last().peak_lower_bound));
        if let Some(budget) = &self.budget {
            lines.push(format!(
                "budget: {}, {}",
                budget.bytes,
                if budget.met { "met" } else { "MISSED" }
            ));
        }
        if let Some(check) = &self.check {
            lines.push(format!("results: {}", check.results.name()));
        }
        lines
    }

    /// A figure before and after, if either graph has it.
    fn stored_figure<T: ToString>(&self, title: &str, figure: fn(&MemoryAnalysis) -> Option<T>) -> Option<String> {
        let sides: Vec<_> = [&self.before].into_iter().chain(&self.after).map(figure).collect();
        if sides.iter().all(Option::is_none) {
            return None;
        }
        let shown: Vec<_> = sides
            .iter()
            .map(|side| side.as_ref().map_or("-".into(), T::to_string))
            .collect();
        Some(format!("{title}: {}", shown.join(" -> ")))
    }

    fn stored_sections(&self) -> [(&'static str, Vec<String>); 6] {
        let mut layers = Vec::new();
        for (name, size) in &self.before.layers {
            layers.push(format!(
                "{name} weights={} activations={}",
                size.weight_bytes, size.activation_bytes
            ));
        }
        let mut spaces = Vec::new();
        for (name, usage) in &self.last().spaces {
            let arena = usage.arena_bytes.map_or("-".into(), |bytes| bytes.to_string());
            spaces.push(format!(
                "{name} peak={} arena={arena} traffic={}",
                usage.peak_bytes, usage.traffic_bytes
            ));
        }
        let mut passes = Vec::new();
        for pass in self.active_passes() {
            let statistics = pass.summary(|count| count.to_string());
            passes.push(format!("{} {:+} {statistics}", pass.name, pass.change()));
        }
        let mut regions = Vec::new();
        for region in &self.last().regions {
            if let (Some(pieces), Some(axis)) = (region.pieces, &region.axis) {
                regions.push(format!("{pieces} along {axis}: {}", region.name));
            }
        }
        let mut largest = Vec::new();
        for value in innermost(&self.last().live_at_peak).iter().take(SHOWN_AT_PEAK) {
            let mut words = vec![value.bytes.to_string(), value.name.clone()];
            words.extend(value.shown_type().map(String::from));
            words.extend(value.scope.iter().map(|scope| format!("in {scope}")));
            words.extend(value.location.iter().map(|location| format!("at {location}")));
            largest.push(words.join(" "));
        }
        let remarks = if self.shows_all_remarks() {
            self.remarks()
        } else {
            Vec::new()
        };
        [
            ("spaces", spaces),
            ("layers", layers),
            ("change by pass", passes),
            ("pieces", regions),
            ("live at the peak", largest),
            ("remarks", remarks),
        ]
    }
}

fn stored_text(mut lines: Vec<String>, sections: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> String {
    for (title, entries) in sections {
        if !entries.is_empty() {
            lines.push(String::new());
            lines.push(format!("{title}:"));
            lines.extend(entries.iter().map(|entry| format!("  {}", entry.trim_end())));
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
