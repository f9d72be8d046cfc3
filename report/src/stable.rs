//! The report as snapshots store it: exact integers, stable names, and no timings, paths or step numbers.
//!
//! Nothing is lined up and each pass shows only its own change, so that a small change makes a small diff.

use super::{MemoryAnalysis, Report, printable};

const SHOWN_AT_PEAK: usize = 5;

impl Report {
    /// The remarks about single nodes are in it only if `with_remarks`.
    pub fn to_stable_text(&self, with_remarks: bool) -> String {
        let assumed = &self.assumptions;
        let mut lines = Vec::from_iter(self.pipeline.as_ref().map(|pipeline| format!("pipeline: {pipeline}")));
        lines.push(format!("target: {}{}", assumed.target, if assumed.keep_inputs { ", inputs kept" } else { "" }));
        lines.extend(assumed.dims.iter().map(|(name, size)| format!("dim: {name}={size}")));
        let mut figure = |title: &str, of: &dyn Fn(&MemoryAnalysis) -> Option<String>| {
            let figures: Vec<_> = [Some(&self.before), self.after.as_ref()].into_iter().flatten().map(of).collect();
            if figures.iter().any(Option::is_some) {
                let shown: Vec<_> = figures.into_iter().map(|figure| figure.unwrap_or("-".into())).collect();
                lines.push(format!("{title}: {}", shown.join(" -> ")));
            }
        };
        figure("nodes", &|a| Some(a.nodes.to_string()));
        figure("weights", &|a| Some(a.weight_bytes.to_string()));
        figure("peak", &|a| Some(a.peak_memory_usage.to_string()));
        figure("arena", &|a| a.arena_bytes.map(|bytes| bytes.to_string()));
        figure("cost", &|a| a.cost.map(|cost| cost.to_string()));
        lines.push(format!("lower bound: {}", self.last().peak_lower_bound));
        lines.extend(
            self.budget.iter().map(|b| format!("budget: {}, {}", b.bytes, if b.met { "met" } else { "MISSED" })),
        );
        lines.extend(self.check.iter().map(|check| format!("checked: {}", check.summary)));

        let mut section = |title: &str, entries: Vec<String>| {
            lines.extend((!entries.is_empty()).then(|| [String::new(), format!("{title}:")]).into_iter().flatten());
            lines.extend(entries.into_iter().map(|entry| format!("  {}", entry.trim_end())));
        };
        let changed = self.active_passes();
        section(
            "passes",
            changed.map(|p| format!("{} {:+} {}", p.name, p.change(), p.summary(|n| n.to_string()))).collect(),
        );
        let largest = self.last().live_at_peak.iter().take(SHOWN_AT_PEAK);
        section(
            "largest at the peak",
            largest.map(|v| format!("{} {} {}", v.bytes, v.name, v.ty.as_deref().unwrap_or_default())).collect(),
        );
        section("remarks", self.remarks(true).filter(|_| with_remarks).collect());
        section("notes", self.caveats());
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}
