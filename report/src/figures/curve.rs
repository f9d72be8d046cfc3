//! The curve of memory against cost.

use lowtide_core::check::{Results, Trust};
use lowtide_core::pass::Outcome;
use lowtide_formats::text::serialize_cost;
use serde::Serialize;

use crate::{Check, Report};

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
    pub(crate) cost: Option<f64>,
    /// Over the cost of the graph as it was given, if both are known.
    pub extra_cost_percent: Option<f64>,
    #[serde(skip)]
    bytes: u64,
    #[serde(skip)]
    results: Results,
    #[serde(skip)]
    trusted: Vec<Trust>,
}

impl Point {
    /// The plan that `opt` came to with these flags.
    pub fn of(outcome: &Outcome, flags: &[String]) -> Self {
        let costs = outcome
            .before
            .cost
            .filter(|&before| before > 0.0)
            .zip(outcome.after.cost);
        Self {
            flags: flags.join(" "),
            peak_memory_usage: outcome.after.peak,
            arena_bytes: outcome.after.arena,
            bytes: outcome.after.bytes(),
            cost: outcome.after.cost,
            extra_cost_percent: costs.map(|(before, after)| 100.0 * (after - before) / before),
            results: outcome.results.clone(),
            trusted: outcome.trusted.clone(),
        }
    }

    /// What a budget applies to.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn known_cost(&self) -> f64 {
        self.cost.unwrap_or(0.0)
    }
}

impl Curve {
    /// Keeps the points that no other matches in both memory and cost.
    pub fn new(mut report: Report, mut points: Vec<Point>) -> Self {
        points.sort_by(|a, b| {
            a.bytes()
                .cmp(&b.bytes())
                .then(a.known_cost().total_cmp(&b.known_cost()))
        });
        points.dedup_by(|larger, smaller| larger.known_cost() >= smaller.known_cost());
        points.reverse();
        let results = points
            .iter()
            .map(|point| point.results.clone())
            .fold(Results::Proved, Results::and);
        let mut trusted: Vec<_> = points.iter().flat_map(|point| point.trusted.clone()).collect();
        trusted.sort();
        trusted.dedup();
        report.check = Some(Check::new(&Ok(()), &Ok(results)).trusting(&trusted));
        Self { report, points }
    }

    /// What the points' bytes are.
    pub fn measure(&self) -> &'static str {
        if self.points.iter().all(|point| point.arena_bytes.is_some()) {
            "arena"
        } else {
            "peak"
        }
    }

    /// That of the graph as it was given, unless a plan with other nodes has gone below it.
    pub fn lower_bound(&self) -> Option<u64> {
        Some(self.report.before.peak_lower_bound)
            .filter(|&bound| self.points.iter().all(|point| point.peak_memory_usage >= bound))
    }
}
