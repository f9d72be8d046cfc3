//! The report as snapshots store it: exact integers, stable names, and no timings, paths or step numbers.
//!
//! Nothing is lined up and each pass shows only its own change, so that a small change makes a small diff.

use crate::words::printable;
use crate::{MemoryAnalysis, Report};

const SHOWN_AT_PEAK: usize = 5;

impl Report {
    /// The form that snapshots store: exact integers, and nothing that changes from run to run.
    pub fn to_snapshot(&self) -> String {
        let mut lines = self.stored_facts();
        for (title, entries) in self.stored_sections() {
            if !entries.is_empty() {
                lines.push(String::new());
                lines.push(format!("{title}:"));
                lines.extend(entries.iter().map(|entry| format!("  {}", entry.trim_end())));
            }
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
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
        lines.extend(self.stored_figure("cost", |analysis| analysis.cost));
        lines.push(format!("lower bound: {}", self.last().peak_lower_bound));
        if let Some(budget) = &self.budget {
            lines.push(format!(
                "budget: {}, {}",
                budget.bytes,
                if budget.met { "met" } else { "MISSED" }
            ));
        }
        if let Some(check) = &self.check {
            lines.push(format!("checked: {}", check.stable_summary()));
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

    fn stored_sections(&self) -> [(&'static str, Vec<String>); 4] {
        let mut passes = Vec::new();
        for pass in self.active_passes() {
            passes.push(format!(
                "{} {:+} {}",
                pass.name,
                pass.change(),
                pass.summary(|count| count.to_string())
            ));
        }
        let mut largest = Vec::new();
        for value in self.last().live_at_peak.iter().take(SHOWN_AT_PEAK) {
            largest.push(format!(
                "{} {} {}",
                value.bytes,
                value.name,
                value.ty.as_deref().unwrap_or_default()
            ));
        }
        let remarks = if self.shows_all_remarks {
            self.remarks()
        } else {
            Vec::new()
        };
        [
            ("passes", passes),
            ("largest at the peak", largest),
            ("remarks", remarks),
            ("notes", self.caveats()),
        ]
    }
}
