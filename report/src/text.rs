//! The report for a terminal.

use lowtide_core::Error;
use lowtide_core::op::OpDef;
use lowtide_core::units::{format_bytes, format_count};

use super::{
    Check, MemoryAnalysis, Report, Table, counted, format_cost, percent_change, printable, screen, section, titled,
};

const SHOWN_AT_PEAK: usize = 6;

/// The standard op that one without a domain may be a misspelling of.
fn near_miss(op: &str) -> Option<String> {
    let error = Error::unknown("op", op, OpDef::all().map(OpDef::name));
    let meant = error.suggestion().filter(|_| !op.contains(['.', ':']))?;
    Some(format!("`{op}` is no standard op: did you mean `{meant}`?"))
}

/// Exporters name values by their whole path, of which the end says the most.
fn short(name: &str) -> String {
    const WIDTH: usize = 44;
    match name.chars().count().checked_sub(WIDTH + 1) {
        Some(excess) => {
            name.chars().take(WIDTH / 4).chain(['…']).chain(name.chars().skip(WIDTH / 4 + excess + 2)).collect()
        }
        None => name.into(),
    }
}

impl Check {
    /// `flag` is the one that would test results which are not proved.
    pub fn to_text(&self, indent: &str, flag: &str) -> String {
        let advice =
            (self.results == "unchecked").then(|| format!("{indent}{flag} runs both graphs and compares them.\n"));
        format!("{indent}Checked: {}.\n{}", printable(&self.summary), advice.unwrap_or_default())
    }
}

impl Report {
    /// One screen. The remarks about single nodes are in it only if `with_remarks`.
    pub fn to_text(&self, with_remarks: bool) -> String {
        let sections = [
            self.figures().to_string(),
            self.sparklines().to_string(),
            Table::headed("<>><", &self.pass_rows()).to_string(),
            self.peak_section(),
            section("What stands in the way", self.obstacles()),
            section("What would help", &self.last().optimization_suggestions),
            section("Remarks", self.remarks(with_remarks).chain(self.hint(with_remarks))),
            section("Notes", self.caveats()),
            self.check.iter().map(|check| check.to_text("  ", "--check numeric")).collect(),
        ];
        screen(self.title(), &self.circumstances().join(", "), sections)
    }

    /// The graph's size and the assumptions, in a few words each.
    pub(super) fn circumstances(&self) -> Vec<String> {
        let Self { assumptions, before, .. } = self;
        let mut parts = vec![counted(before.nodes, "node")];
        parts.extend(assumptions.dims.iter().map(|(name, size)| format!("{name}={size}")));
        parts.push(format!("target {}", assumptions.target));
        parts.push(if assumptions.keep_inputs { "inputs kept" } else { "inputs reusable" }.into());
        parts.extend(
            (before.weight_bytes > 0).then(|| format!("weights {} (counted apart)", format_bytes(before.weight_bytes))),
        );
        parts
    }

    /// The notes, and what the figures take on trust.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let list =
            |names: Vec<&str>, words: &str| (!names.is_empty()).then(|| format!("{words}: {}", names.join(", ")));
        let unknown = self.assumptions.unknown_ops.iter().map(String::as_str).collect();
        let bounded = self.assumptions.bounded_dims.iter().map(String::as_str).collect();
        let caveats = [
            list(unknown, "these ops are not known to be pure, so each runs once and in order"),
            list(bounded, "these sizes depend on data, and are counted at their upper bounds"),
        ];
        let near_misses = self.assumptions.unknown_ops.iter().filter_map(|op| near_miss(op));
        self.notes.iter().cloned().chain(caveats.into_iter().flatten()).chain(near_misses).collect()
    }

    fn hint(&self, with_remarks: bool) -> Option<String> {
        let count = self.passes().iter().flat_map(|pass| &pass.remarks).filter(|remark| remark.node.is_some()).count();
        (count > 0 && !with_remarks)
            .then(|| format!("--remarks shows {} about single nodes", format_count(count as u64)))
    }

    /// The rows for peak, arena and cost: a title, before, after, the change, and a comment.
    pub(crate) fn figure_rows(&self) -> Vec<[String; 5]> {
        let (before, last) = (&self.before, self.last());
        let row =
            |title: &str, figure: &dyn Fn(&MemoryAnalysis) -> Option<(f64, String)>, comments: Vec<Option<String>>| {
                let (old, new) = (figure(before), self.after.as_ref().map(figure));
                let change = old.as_ref().zip(new.clone().flatten()).map(|(old, new)| percent_change(old.0, new.0));
                let shown = |figure: Option<(f64, String)>| figure.map_or("-".into(), |(_, text)| text);
                let comments: Vec<_> = comments.into_iter().flatten().collect();
                [
                    title.into(),
                    shown(old),
                    new.map(shown).unwrap_or_default(),
                    change.unwrap_or_default(),
                    comments.join("; "),
                ]
            };
        let bytes = |bytes: u64| (bytes as f64, format_bytes(bytes));
        let budget = self.budget.as_ref().map(|budget| {
            let excess = last.arena_bytes.unwrap_or(last.peak_memory_usage).saturating_sub(budget.bytes);
            let verdict = if budget.met { "met".into() } else { format!("MISSED by {}", format_bytes(excess)) };
            format!("budget {} {verdict}", format_bytes(budget.bytes))
        });
        let (for_arena, for_peak) = if last.arena_bytes.is_some() { (budget, None) } else { (None, budget) };
        let bound = Some(format!("lower bound {}", format_bytes(last.peak_lower_bound)));
        let mut rows = vec![row("peak", &|a| Some(bytes(a.peak_memory_usage)), vec![for_peak, bound])];
        if before.arena_bytes.or(last.arena_bytes).is_some() {
            let fragmentation = last.fragmentation_ratio.map(|ratio| format!("{:.1}% fragmentation", 100.0 * ratio));
            rows.push(row("arena", &|a| a.arena_bytes.map(bytes), vec![for_arena, fragmentation]));
        }
        let unknown = (last.nodes_of_unknown_cost > 0)
            .then(|| format!("unknown for {} of the nodes", format_count(last.nodes_of_unknown_cost as u64)));
        let estimated = last.cost_is_estimated.then(|| "estimated, in FLOPs".into());
        rows.push(row("cost", &|a| a.cost.map(|cost| (cost, format_cost(cost))), vec![estimated, unknown]));
        rows
    }

    fn figures(&self) -> Table {
        let mut table = Table::new("<>>><");
        self.after.iter().for_each(|_| table.row(["", "before", "after"]));
        self.figure_rows().into_iter().for_each(|row| table.row(row));
        table
    }

    pub(super) fn sparklines(&self) -> Table {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let top = u128::from(self.before.peak_memory_usage.max(self.last().peak_memory_usage).max(1));
        let bar = |&bytes: &u64| BARS[((u128::from(bytes) * 8).div_ceil(top) as usize).clamp(1, 8) - 1];
        let line = |analysis: &MemoryAnalysis| analysis.timeline.iter().map(bar).collect::<String>();
        let mut table = Table::new("<<");
        table.row([if self.after.is_some() { "before" } else { "live" }, &line(&self.before)]);
        self.after.iter().for_each(|after| table.row(["after", &line(after)]));
        table
    }

    fn peak_section(&self) -> String {
        let MemoryAnalysis { live_at_peak, peak_node, .. } = self.last();
        let (shown, rest) = live_at_peak.split_at(live_at_peak.len().min(SHOWN_AT_PEAK));
        let mut table = Table::new("><<<");
        for value in shown {
            let until = format!("until {}", short(value.until.as_deref().unwrap_or("the end")));
            table.row([format_bytes(value.bytes), short(&value.name), value.ty.clone().unwrap_or_default(), until]);
        }
        if !rest.is_empty() {
            table.row([
                format_bytes(rest.iter().map(|value| value.bytes).sum()),
                format!("{} more", format_count(rest.len() as u64)),
            ]);
        }
        titled(
            &format!("Live at the peak{}", peak_node.as_ref().map(|node| format!(" ({node})")).unwrap_or_default()),
            &table,
        )
    }
}
