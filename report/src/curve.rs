//! The curve of memory against cost.

use lowtide_core::check::Results;
use lowtide_core::pass::{Outcome, Pipeline};
use lowtide_core::units::format_bytes;
use lowtide_formats::text::serialize_cost;
use serde::Serialize;

use super::{Check, Markdown, Report, Table, format_cost, printable, screen, section};

const BAR_WIDTH: f64 = 20.0;

/// All that `sweep` says. Its JSON form is this structure.
#[derive(Serialize)]
pub struct Curve {
    /// About the graph as it was given.
    #[serde(flatten)]
    pub report: Report,
    /// From each to the next, memory falls and cost rises.
    pub points: Vec<Point>,
}

/// One plan.
#[derive(Serialize)]
pub struct Point {
    /// The flags with which `opt` makes this plan.
    pub flags: String,
    peak_memory_usage: u64,
    arena_bytes: Option<u64>,
    #[serde(serialize_with = "serialize_cost")]
    cost: Option<f64>,
    /// Over the cost of the graph as it was given, if both are known.
    pub extra_cost_percent: Option<f64>,
    #[serde(skip)]
    results: Results,
}

impl Point {
    /// The plan that `opt` came to with these flags.
    pub fn of(outcome: &Outcome, flags: &[String]) -> Self {
        let costs = outcome.before.cost.filter(|&before| before > 0.0).zip(outcome.after.cost);
        Self {
            flags: flags.join(" "),
            peak_memory_usage: outcome.after.peak,
            arena_bytes: outcome.after.arena,
            cost: outcome.after.cost,
            extra_cost_percent: costs.map(|(before, after)| 100.0 * (after - before) / before),
            results: outcome.results.clone(),
        }
    }

    /// What a budget applies to.
    pub fn bytes(&self) -> u64 {
        self.arena_bytes.unwrap_or(self.peak_memory_usage)
    }

    fn known_cost(&self) -> f64 {
        self.cost.unwrap_or(0.0)
    }
}

impl Curve {
    /// Keeps the points that no other matches in both memory and cost.
    pub fn new(mut report: Report, pipeline: &Pipeline, mut points: Vec<Point>) -> Self {
        points.sort_by(|a, b| a.bytes().cmp(&b.bytes()).then(a.known_cost().total_cmp(&b.known_cost())));
        points.dedup_by(|larger, smaller| larger.known_cost() >= smaller.known_cost());
        points.reverse();
        let doubt = points.iter().map(|point| &point.results).find(|&results| *results != Results::Proved);
        report.check = Some(Check::new(&Ok(()), &Ok(doubt.cloned().unwrap_or(Results::Proved))));
        report.pipeline = Some(pipeline.to_string());
        Self { report, points }
    }

    /// What the points' bytes are.
    pub fn measure(&self) -> &'static str {
        if self.points.iter().all(|point| point.arena_bytes.is_some()) { "arena" } else { "peak" }
    }

    /// A point's bytes, as a share of the peak before.
    fn share(&self, point: &Point) -> f64 {
        point.bytes() as f64 / self.report.before.peak_memory_usage.max(1) as f64
    }

    /// That of the graph as it was given, unless a plan with other nodes has gone below it.
    pub fn lower_bound(&self) -> Option<u64> {
        Some(self.report.before.peak_lower_bound)
            .filter(|&bound| self.points.iter().all(|point| point.peak_memory_usage >= bound))
    }

    fn gist(&self) -> String {
        let before = &self.report.before;
        let peak = format_bytes(before.peak_memory_usage);
        let bound =
            self.lower_bound().map(|bytes| format!(", lower bound {}", format_bytes(bytes))).unwrap_or_default();
        let estimated = if before.cost_is_estimated { " (estimated, in FLOPs)" } else { "" };
        format!("peak {peak} before{bound}, cost {}{estimated}", cost_text(before.cost))
    }

    fn rows(&self) -> Vec<[String; 6]> {
        let row = |point: &Point| {
            let filled = (self.share(point).min(1.0) * BAR_WIDTH).ceil() as usize;
            [
                format_bytes(point.bytes()),
                format!("{:.1}%", 100.0 * self.share(point)),
                "█".repeat(filled),
                cost_text(point.cost),
                point.extra_cost_percent.map(|percent| format!("{percent:+.2}%")).unwrap_or_default(),
                point.flags.clone(),
            ]
        };
        let header = [self.measure(), "share", "", "cost", "extra", "flags for opt"].map(String::from);
        [header].into_iter().chain(self.points.iter().map(row)).collect()
    }

    fn verdict(&self) -> String {
        self.report.check.iter().map(|check| format!("Checked, for each plan: {}.", check.summary)).collect()
    }

    /// For a terminal.
    pub fn to_text(&self) -> String {
        let sections = [
            format!("  {}\n", self.gist()),
            Table::of(">><>><", self.rows()).to_string(),
            section("Notes", self.report.caveats()),
            format!("  {}\n", printable(&self.verdict())),
        ];
        screen(self.report.title(), &self.report.circumstances().join(", "), sections)
    }

    /// As Markdown.
    pub fn to_markdown(&self) -> String {
        let mut page = Markdown::new(self.report.title(), "memory against cost");
        page.paragraph(&format!("{}; {}.", self.report.circumstances().join(", "), self.gist()));
        page.table("", ">><>>`", &self.rows());
        page.list("Notes", self.report.caveats());
        page.paragraph(&self.verdict());
        page.finish()
    }
}

fn cost_text(cost: Option<f64>) -> String {
    cost.map_or("unknown".into(), format_cost)
}
