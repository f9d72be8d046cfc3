//! The report as one web page that needs no network.
//!
//! The page is a list of [`Section`]s in JSON, and `page.js` has a function that draws each kind.

mod plan;
mod run;
mod section;

use lowtide_core::Settings;
use lowtide_core::analysis::Analyses;
use lowtide_core::ir::Graph;
use lowtide_core::units::{format_bytes, format_count};
use plan::Plan;
use section::{Card, Cells, Column, Section};
use serde_json::json;

use super::{Curve, Point, Report, escape_xml, printable};

/// In this order, each needs only those before it.
const SCRIPTS: [&str; 8] = [
    include_str!("util.js"),
    include_str!("plot.js"),
    include_str!("table.js"),
    include_str!("timeline.js"),
    include_str!("arena.js"),
    include_str!("memory.js"),
    include_str!("curve.js"),
    include_str!("page.js"),
];

/// A report as one HTML page.
pub struct Page {
    title: String,
    /// What the figures assume.
    tags: Vec<String>,
    sections: Vec<Section>,
    /// What a browser without scripts shows.
    fallback: String,
}

impl Page {
    /// `graphs` has the graph before, and the graph after if the report has one.
    pub fn of(report: &Report, graphs: &[&Graph], settings: &Settings, with_remarks: bool) -> Self {
        let labels: &[_] = if graphs.len() > 1 { &["before", "after"] } else { &["live"] };
        let plans = labels.iter().zip(graphs).map(|(label, graph)| Plan::of(label, &Analyses::new(graph, settings)));
        let (last, budget) = (report.last(), report.budget.as_ref());
        let sections = [
            Some(Section::Cards { cards: cards(report) }),
            Section::list("What stands in the way", report.obstacles()),
            Some(Section::Memory {
                plans: plans.collect(),
                budget: budget.map(|budget| budget.bytes),
                lower_bound: last.peak_lower_bound,
            }),
            passes(report),
            Section::list("What would help", &last.optimization_suggestions),
            Section::list("Remarks", report.remarks(with_remarks)),
            Section::list("Notes", report.caveats()),
            Section::list("Checked", report.check.iter().map(|check| &check.summary)),
        ];
        Self::new(report.title(), &report.circumstances(), sections, report.to_text(with_remarks))
    }

    /// The page of a sweep.
    pub fn of_curve(curve: &Curve) -> Self {
        let point =
            |point: &Point| json!({"bytes": point.bytes(), "extra": point.extra_cost_percent, "flags": point.flags});
        let report = &curve.report;
        let sections = [
            Some(Section::Curve {
                measure: curve.measure(),
                points: curve.points.iter().map(point).collect(),
                peak_before: report.before.peak_memory_usage,
                lower_bound: curve.lower_bound(),
            }),
            Section::list("Notes", report.caveats()),
            Section::list("Checked", report.check.iter().map(|check| &check.summary)),
        ];
        Self::new(report.title(), &report.circumstances(), sections, curve.to_text())
    }

    fn new(
        title: &str,
        tags: &[String],
        sections: impl IntoIterator<Item = Option<Section>>,
        fallback: String,
    ) -> Self {
        Self {
            title: printable(title),
            tags: tags.iter().map(|tag| printable(tag)).collect(),
            sections: sections.into_iter().flatten().collect(),
            fallback,
        }
    }

    /// The whole page, which needs no other file.
    pub fn to_html(&self) -> String {
        let data = json!({"title": self.title, "tags": self.tags, "sections": self.sections});
        format!(
            include_str!("page.html"),
            title = escape_xml(&self.title),
            style = include_str!("page.css"),
            fallback = escape_xml(&self.fallback),
            // Only a `<` could end the element that holds the data, and JSON has none outside its strings.
            data = data.to_string().replace('<', r"\u003c"),
            script = SCRIPTS.join("\n"),
        )
    }
}

fn cards(report: &Report) -> Vec<Card> {
    let card = |[title, before, after, change, comment]: [String; 5]| {
        let comments: Vec<_> = comment.split("; ").filter(|comment| !comment.starts_with("budget")).collect();
        let (value, was) = if after.is_empty() { (before, None) } else { (after, Some(before)) };
        let was = was.filter(|was| was != "-" && !change.is_empty());
        let is_good = (!change.is_empty() && title != "cost").then(|| change.starts_with('-'));
        let value = if value == "-" { "unknown".into() } else { value };
        Card { title, value, was, badge: change, is_good, comment: comments.join("; ") }
    };
    let last = report.last();
    let mut cards: Vec<_> = report.figure_rows().into_iter().map(card).collect();
    cards.extend(report.budget.iter().map(|budget| {
        let gap = last.arena_bytes.unwrap_or(last.peak_memory_usage).abs_diff(budget.bytes);
        Card {
            title: "budget".into(),
            value: format_bytes(budget.bytes),
            badge: if budget.met { "met" } else { "missed" }.into(),
            is_good: Some(budget.met),
            comment: format!("{} {}", format_bytes(gap), if budget.met { "to spare" } else { "over" }),
            ..Card::default()
        }
    }));
    cards.extend((report.budget.is_none() && last.weight_bytes > 0).then(|| Card {
        title: "weights".into(),
        value: format_bytes(last.weight_bytes),
        comment: "counted apart".into(),
        ..Card::default()
    }));
    cards
}

fn passes(report: &Report) -> Option<Section> {
    let columns = vec![
        Column::new("pass", Cells::Name),
        Column::new("peak", Cells::Bytes),
        Column::new("change", Cells::BytesChange),
        Column::new("peak before and after", Cells::Step),
        Column::new("what it did", Cells::Text),
    ];
    let rows = report.active_passes().map(|pass| {
        let (name, summary) = (printable(&pass.name), printable(&pass.summary(format_count)));
        json!([name, pass.peak_after, pass.change(), [pass.peak_before, pass.peak_after], summary])
    });
    Section::table("Change per pass", columns, rows)
}
