//! `expect` in `lowtide.ron`: single properties that a plan must have, whatever its snapshot says.

use std::collections::BTreeSet;

use lowtide_core::check::Results;
use lowtide_core::ir::Graph;
use lowtide_core::op::OpDef;
use lowtide_core::pass::{Outcome, Registry};
use lowtide_core::units::parse_percent;
use lowtide_core::{Budget, Error, Result};
use serde::Deserialize;

use super::config::parsed;

/// What is expected of a plan. A percentage is of the graph as it was given.
#[derive(Clone, Default, Deserialize)]
#[serde(rename = "Expect", default, deny_unknown_fields)]
pub struct Expect {
    #[serde(deserialize_with = "parsed")]
    peak_at_most: Option<Budget>,
    #[serde(deserialize_with = "parsed")]
    arena_at_most: Option<Budget>,
    #[serde(deserialize_with = "parsed")]
    cost_at_most: Option<CostLimit>,
    budget_met: Option<bool>,
    /// This verdict on the results, or a stronger one.
    #[serde(deserialize_with = "parsed")]
    verdict: Option<Verdict>,
    /// Passes that must change the graph, and those that must not.
    acted: Vec<String>,
    not_acted: Vec<String>,
    /// Ops that the plan must have, in subgraphs or not, and those that it must not.
    present: Vec<String>,
    absent: Vec<String>,
}

#[derive(Clone, Copy)]
enum CostLimit {
    Amount(f64),
    Percent(f64),
}

impl std::str::FromStr for CostLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('%') {
            return parse_percent(text).map(Self::Percent);
        }
        match text.trim().parse() {
            Ok(amount) if (0.0..f64::INFINITY).contains(&amount) => Ok(Self::Amount(amount)),
            _ => Err(Error::new(format!("`{text}` is not a cost")).with_help("write 1200, 1.5e9 or \"105%\"")),
        }
    }
}

/// Weakest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Verdict {
    Unchecked,
    Tested,
    Reordered,
    Proved,
}

impl Verdict {
    const ALL: [Self; 4] = [Self::Unchecked, Self::Tested, Self::Reordered, Self::Proved];

    fn of(results: &Results) -> Self {
        match results {
            Results::Proved => Self::Proved,
            Results::Reordered => Self::Reordered,
            Results::Tested { .. } => Self::Tested,
            _ => Self::Unchecked,
        }
    }

    fn name(self) -> &'static str {
        ["unchecked", "tested", "reordered", "proved"][self as usize]
    }
}

impl std::str::FromStr for Verdict {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|verdict| verdict.name() == text);
        found.ok_or_else(|| Error::unknown("verdict", text, Self::ALL.map(Self::name)))
    }
}

impl Expect {
    /// These expectations, and those of `outer` on which they say nothing.
    pub fn over(self, outer: Self) -> Self {
        let merged = |own: &[String], opposite: &[String], mut outer: Vec<String>| {
            outer.retain(|name| !own.contains(name) && !opposite.contains(name));
            [own, &outer].concat()
        };
        Self {
            peak_at_most: self.peak_at_most.or(outer.peak_at_most),
            arena_at_most: self.arena_at_most.or(outer.arena_at_most),
            cost_at_most: self.cost_at_most.or(outer.cost_at_most),
            budget_met: self.budget_met.or(outer.budget_met),
            verdict: self.verdict.or(outer.verdict),
            acted: merged(&self.acted, &self.not_acted, outer.acted),
            not_acted: merged(&self.not_acted, &self.acted, outer.not_acted),
            present: merged(&self.present, &self.absent, outer.present),
            absent: merged(&self.absent, &self.present, outer.absent),
        }
    }

    /// Refuses a misspelt pass or standard op, which would be idle or absent for ever.
    pub fn require_known(&self, registry: &Registry, graph: &Graph) -> Result<()> {
        for pass in self.acted.iter().chain(&self.not_acted) {
            registry.get(pass)?;
        }
        let own = ops_of(graph);
        for op in &self.absent {
            if !op.contains('.') && !own.contains(op.as_str()) && OpDef::named(op)?.is_none() {
                let error = Error::unknown("op", op, own.iter().copied().chain(OpDef::all().map(|def| def.name())));
                if error.suggestion().is_some() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// A line for each expectation that the plan does not meet.
    pub fn unmet(&self, outcome: &Outcome) -> Vec<String> {
        let mut unmet = self.unmet_figures(outcome);
        if let Some(least) = self.verdict
            && Verdict::of(&outcome.results) < least
        {
            let found = Verdict::of(&outcome.results).name();
            unmet.push(format!("verdict: the results are {found}, not {}", least.name()));
        }
        let has_acted = |pass: &String| {
            let mut records = outcome.records.iter();
            records.any(|record| record.name == *pass && record.changed.is_some())
        };
        for pass in self.acted.iter().filter(|pass| !has_acted(pass)) {
            unmet.push(format!("acted: `{pass}` did not change the graph"));
        }
        for pass in self.not_acted.iter().filter(|pass| has_acted(pass)) {
            unmet.push(format!("not_acted: `{pass}` changed the graph"));
        }
        let ops = ops_of(&outcome.graph);
        for op in self.present.iter().filter(|op| !ops.contains(op.as_str())) {
            unmet.push(format!("present: the plan has no `{op}`"));
        }
        for op in self.absent.iter().filter(|op| ops.contains(op.as_str())) {
            unmet.push(format!("absent: the plan has a `{op}`"));
        }
        unmet
    }

    fn unmet_figures(&self, outcome: &Outcome) -> Vec<String> {
        let Outcome { before, after, .. } = outcome;
        let mut unmet = Vec::new();
        let sizes = [
            ("peak", self.peak_at_most, Some(after.peak)),
            ("arena", self.arena_at_most, after.arena),
        ];
        for (what, limit, found) in sizes {
            match (limit.map(|limit| limit.bytes(before.peak)), found) {
                (Some(limit), Some(found)) if found > limit => {
                    unmet.push(format!("{what}_at_most: the {what} is {found} bytes, over {limit}"));
                }
                (Some(_), None) => unmet.push(format!("{what}_at_most: the plan has no {what}")),
                _ => {}
            }
        }
        if let Some(limit) = self.cost_at_most {
            let limit = match limit {
                CostLimit::Amount(amount) => Some(amount),
                CostLimit::Percent(percent) => before.cost.map(|cost| cost * percent / 100.0),
            };
            match limit.zip(after.cost) {
                // Sums of fractional costs differ in their last bits with the order of the steps.
                Some((limit, cost)) if cost <= limit * (1.0 + 1e-12) => {}
                Some((limit, cost)) => unmet.push(format!("cost_at_most: the cost is {cost}, over {limit}")),
                None => unmet.push("cost_at_most: the cost is not known".into()),
            }
        }
        match (self.budget_met, outcome.goal.bytes) {
            (Some(_), None) => unmet.push("budget_met: there is no budget".into()),
            (Some(expected), Some(budget)) if expected != outcome.fits() => {
                let side = if expected { "over" } else { "within" };
                unmet.push(format!(
                    "budget_met: the plan takes {} bytes, {side} {budget}",
                    after.bytes()
                ));
            }
            _ => {}
        }
        unmet
    }
}

fn ops_of(graph: &Graph) -> BTreeSet<&str> {
    let nodes = graph.with_bodies().into_iter().flat_map(Graph::nodes);
    nodes.map(|(_, node)| node.op.as_str()).collect()
}
