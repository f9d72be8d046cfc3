//! The document of `report` and `opt`.

use lowtide_core::Error;
use lowtide_core::op::OpDef;
use lowtide_core::units::{format_bytes, format_count};

use super::{measured, peak};
use crate::document::{
    Allowance, Block, Cell, Chart, Column, Document, Figure, Headline, Label, Line, Section, Sides, Table, Tone,
};
use crate::figures::report::PassRun;
use crate::words::{counted, format_cost, percent_change, statistic};
use crate::{Check, MemoryAnalysis, Report};

impl From<&Report> for Document {
    fn from(report: &Report) -> Self {
        let last = report.last();
        let mut document = Self::about(report.title(), report.gist(), report.tags());
        document.opening = Some(report.verdict());
        document.add(Section::headline(report.headline()));
        if !report.measured.is_empty() {
            document.add(Section::table("Measured", measured::table(&report.measured)).lead());
        }
        let steps = report.next_steps.iter().map(|step| report.next_step_words(step));
        document.add(Section::list("Next", steps).lead());
        document.add(Section::list("What stands in the way", &report.obstacles).lead());
        document.add(Section::list("What only a change to the model can save", &report.model_limits).lead());
        if let Some(graphs) = &report.graphs {
            let budget = report.budget.as_ref().map(|budget| budget.bytes);
            let lower_bound = last.peak_lower_bound;
            document.add(Section::chart(Chart::Memory {
                graphs: graphs.clone(),
                budget,
                lower_bound,
            }));
        }
        document.add(report.space_table());
        for chart in report.graphs.iter().flat_map(|graphs| report.space_charts(graphs)) {
            document.add(chart);
        }
        document.add(Section::new("", Block::Sketch(report.sparklines())).charted());
        document.add(peak::layers_at_peak(last).charted());
        if report.shows_details {
            document.add(peak::buffers_at_peak(last).detail().charted());
        }
        document.add(peak::chunked_regions(last).detail().charted());
        document.add(Section::table(Label::implied("Change per pass"), report.pass_table()).detail());
        document.add(Section::list("What would help", &last.optimization_suggestions));
        document.add(Section::list("Remarks", report.remarks().into_iter().chain(report.remarks_hint())).detail());
        document.add(Section::new("To run it", Block::Code(report.instructions.clone())));
        document.add(Section::list("Notes", report.caveats()));
        document.assurance = report.check.as_ref().map(|check| {
            let assurance = if report.shows_details {
                Check::assurance
            } else {
                Check::plain_assurance
            };
            assurance(check, "--check numeric")
        });
        document
    }
}

impl Report {
    fn gist(&self) -> String {
        let before = self.before.peak_memory_usage;
        let after = self.last().peak_memory_usage;
        let change = percent_change(before as f64, after as f64);
        if change.is_empty() {
            format!("peak {}", format_bytes(before))
        } else {
            format!("peak {} → {} ({change})", format_bytes(before), format_bytes(after))
        }
    }

    /// The graph's size and the assumptions, in a few words each.
    pub(super) fn tags(&self) -> Vec<String> {
        let Self {
            assumptions, before, ..
        } = self;
        let mut tags = vec![counted(before.nodes, "node")];
        tags.extend(assumptions.dims.iter().map(|(name, size)| format!("{name}={size}")));
        tags.push(format!("target {}", assumptions.target));
        tags.push(
            if assumptions.keep_inputs {
                "inputs kept"
            } else {
                "inputs reusable"
            }
            .into(),
        );
        if before.weight_bytes > 0 {
            tags.push(format!("weights {} (counted apart)", format_bytes(before.weight_bytes)));
        }
        tags
    }

    fn headline(&self) -> Headline {
        let before = &self.before;
        let last = self.last();
        let mut peak = size_figure("peak", Some(before.peak_memory_usage), Some(last.peak_memory_usage));
        peak.comments
            .push(format!("lower bound {}", format_bytes(last.peak_lower_bound)));
        let mut arena = size_figure("arena", before.arena_bytes, last.arena_bytes);
        if let Some(ratio) = last.fragmentation_ratio {
            arena.comments.push(format!("{:.1}% fragmentation", 100.0 * ratio));
        }
        let mut resident = size_figure("resident", before.resident_bytes, last.resident_bytes);
        resident.comments.push("estimated, in the runtime".into());
        if let Some(budget) = &self.budget {
            let gap = last.bytes().abs_diff(budget.bytes);
            let budgeted = if last.resident_is_budgeted {
                &mut resident
            } else if last.arena_bytes.is_some() {
                &mut arena
            } else {
                &mut peak
            };
            budgeted.budget = Some(Allowance {
                bytes: budget.bytes,
                is_met: budget.met,
                gap,
            });
        }

        let mut figures = Vec::new();
        if last.resident_bytes.is_some() {
            figures.push(resident);
        }
        figures.push(peak);
        if before.arena_bytes.is_some() || last.arena_bytes.is_some() {
            figures.push(arena);
        }
        figures.push(self.cost_figure());
        figures.extend(self.stall_figure());
        let mut extras = Vec::new();
        if self.budget.is_none() && last.weight_bytes > 0 {
            extras.push(Figure::new(
                "weights",
                Some(format_bytes(last.weight_bytes)),
                "counted apart",
            ));
        }
        let sides = if self.after.is_some() {
            Sides::BeforeAndAfter
        } else {
            Sides::One("")
        };
        Headline { sides, figures, extras }
    }

    fn cost_figure(&self) -> Figure {
        let last = self.last();
        let mut figure = Figure {
            title: "cost",
            value: last.cost.map(format_cost),
            before: self.before.cost.map(format_cost),
            ..Figure::default()
        };
        if let (Some(before), Some(after)) = (self.before.cost, last.cost) {
            figure.change = percent_change(before, after);
        }
        if last.cost_is_estimated {
            figure.comments.push(self.estimate_words());
        }
        if last.nodes_of_unknown_cost > 0 {
            let count = format_count(last.nodes_of_unknown_cost as u64);
            figure.comments.push(format!("unknown for {count} of the nodes"));
        }
        figure
    }

    /// That a cost is an estimate, and in which unit. JSON does not hold the unit.
    pub(super) fn estimate_words(&self) -> String {
        match &self.graphs {
            Some(graphs) => format!("estimated, in {}", graphs.settings.target.prices().unit),
            None => "estimated".into(),
        }
    }

    fn sparklines(&self) -> Table {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let top = u128::from(self.before.peak_memory_usage.max(self.last().peak_memory_usage).max(1));
        let bar = |&bytes: &u64| BARS[((u128::from(bytes) * 8).div_ceil(top) as usize).clamp(1, 8) - 1];
        let line = |analysis: &MemoryAnalysis| analysis.timeline.iter().map(bar).collect::<String>();
        let mut table = Table::of_text(2);
        if let Some(after) = &self.after {
            table.row(["before", &line(&self.before)]);
            table.row(["after", &line(after)]);
        } else {
            table.row(["live", &line(&self.before)]);
        }
        table
    }

    fn pass_table(&self) -> Table {
        let mut table = Table::new([
            Column::text("pass"),
            Column::figures("peak"),
            Column::figures("change"),
            Column::chart("peak before and after"),
            Column::text(Label::implied("what it did")),
        ]);
        let has_fallen = self.last().peak_memory_usage < self.before.peak_memory_usage;
        let mut peak = self.before.peak_memory_usage;
        for pass in self.active_passes() {
            let before = peak;
            peak = peak.saturating_add_signed(pass.change());
            if pass.is_lowering && pass.change() == 0 && !self.shows_details {
                continue;
            }
            let mut summary = vec![Line::from(pass.summary(format_count))];
            // A rise may be what lets a later pass save.
            if pass.change() > 0 && !pass.is_lowering && !has_fallen {
                summary.push(Line::default().toned(Tone::Bad, "THE PEAK ROSE"));
            }
            summary.retain(|part| !part.is_empty());
            table.row([
                Cell::Name(pass.name.clone()),
                Cell::Bytes(peak),
                Cell::BytesChange(pass.change()),
                Cell::Step(before, peak),
                Cell::Text(Line::join(summary, ", ")),
            ]);
        }
        table
    }

    /// The remarks about the whole graph, and those about single nodes if they are asked for.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for pass in self.passes() {
            for remark in &pass.remarks {
                match &remark.node {
                    None => lines.push(format!("{}: {}", pass.name, remark.message)),
                    Some(node) if self.shows_all_remarks() => {
                        lines.push(format!("{}: {node}: {}", pass.name, remark.message));
                    }
                    Some(_) => {}
                }
            }
        }
        lines
    }

    fn remarks_hint(&self) -> Option<String> {
        let count = self
            .passes()
            .iter()
            .flat_map(|pass| &pass.remarks)
            .filter(|remark| remark.node.is_some())
            .count();
        if count == 0 || self.shows_all_remarks() {
            return None;
        }
        Some(format!(
            "--remarks shows {} about single nodes",
            format_count(count as u64)
        ))
    }

    /// The notes, and what the figures take on trust.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let mut caveats = self.notes.clone();
        let unknown_ops: Vec<_> = self.assumptions.unknown_ops.iter().map(String::as_str).collect();
        if !unknown_ops.is_empty() {
            let ops = unknown_ops.join(", ");
            caveats.push(format!(
                "these ops are not known to be pure, so each runs once and in order: {ops}"
            ));
        }
        if !self.assumptions.bounded_dims.is_empty() {
            let dims = self.assumptions.bounded_dims.join(", ");
            caveats.push(format!(
                "these sizes depend on data, and are counted at their upper bounds: {dims}"
            ));
        }
        caveats.extend(unknown_ops.into_iter().filter_map(near_miss));
        caveats
    }
}

impl PassRun {
    /// The statistics on one line.
    pub fn summary(&self, show: fn(u64) -> String) -> String {
        let parts = self
            .statistics
            .iter()
            .map(|(what, &count)| statistic(count, what, show));
        Vec::from_iter(parts).join(", ")
    }
}

/// A figure of which less is better.
fn size_figure(title: &'static str, before: Option<u64>, after: Option<u64>) -> Figure {
    let mut figure = Figure {
        title,
        value: after.map(format_bytes),
        before: before.map(format_bytes),
        ..Figure::default()
    };
    if let (Some(before), Some(after)) = (before, after) {
        figure.change = percent_change(before as f64, after as f64);
        if !figure.change.is_empty() {
            figure.tone = if after < before { Tone::Good } else { Tone::Bad };
        }
    }
    figure
}

/// The standard op that one without a domain may be a misspelling of.
fn near_miss(op: &str) -> Option<String> {
    if op.contains(['.', ':']) {
        return None;
    }
    let error = Error::unknown("op", op, OpDef::all().map(OpDef::name));
    Some(format!(
        "`{op}` is no standard op: did you mean `{}`?",
        error.suggestion()?
    ))
}
