//! Reads the plan for a goal off the frontier.
//!
//! The frontier has estimates. So the plans near the goal are written out and sent through the rest of the pipeline and
//! the target's lowering, and what they come to there decides.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use lowtide_core::ir::Graph;
use lowtide_core::pass::{Context, Figures};
use lowtide_core::{Error, Goal, Result, Work};

use super::frontier::Frontier;

/// Where all the plans together have no more nodes than this, each is tried. On small graphs the estimates are worst.
const FEW_NODES: usize = 1_000;
/// A plan may come out below its estimate. Those that are over a budget by up to one part in this many are tried.
const LEEWAY: u64 = 8;
/// A plan that could save no more than this share of the cost is not tried.
const NEGLIGIBLE: f64 = 0.003;
/// Where the budget is out of reach, a plan is as good as the smallest if it is larger by up to one part in this many.
const AS_SMALL: u64 = 100;
/// Where the target predicts its memory, this many more affordable plans are tried: the smallest may not take the least.
const RIVALS: usize = 4;
/// In a runtime, a hundredth of the given peak is not worth this share of the cost. The last bytes take the thinnest
/// chunks, whose time is underestimated most.
const DEAR: f64 = 0.05;
/// The further work of trying a plan, for each node, where the goal is on all that a runtime takes.
const LOWERING_WORK_PER_NODE: u64 = 1_500_000;
/// The work of trying a plan, for each node of the graph.
const WORK_PER_NODE: u64 = 60_000;

/// A graph, and what it comes to in the end.
#[derive(Clone)]
pub(super) struct Trial {
    /// `None` for the graph as it was given.
    pub graph: Option<Graph>,
    /// What a budget is held against: its peak, unless the target has that on all that its runtime takes.
    pub peak: u64,
    pub cost: f64,
    /// What the target's runtime is predicted to take, or else the peak.
    pub real: u64,
    fits_process: bool,
}

impl Trial {
    fn new(graph: Option<Graph>, figures: Figures, cx: &Context) -> Self {
        let goal = cx.goal();
        let is_on_all = cx.settings().target.budgets_resident();
        Self {
            graph,
            peak: if is_on_all { figures.bytes() } else { figures.peak },
            cost: figures.cost.unwrap_or(0.0),
            real: figures.resident.unwrap_or(figures.peak),
            fits_process: goal.admits_process(&figures),
        }
    }
}

pub(super) struct Chooser<'a, 'c> {
    cx: &'a Context<'c>,
    goal: Goal,
    work: Work,
    pub given: Trial,
    /// The bytes of its planned buffers.
    given_buffers: u64,
    /// Whether the target predicts what its runtime takes, which the estimates know nothing of.
    has_prediction: bool,
    tried: Vec<Trial>,
    /// Why the target could not take a plan.
    pub refusal: Option<Error>,
}

/// The plans of one frontier that have been tried, by position: each one's peak and cost, unless it was refused.
type Tried = BTreeMap<usize, Option<(u64, f64)>>;

impl<'a, 'c> Chooser<'a, 'c> {
    pub fn new(cx: &'a Context<'c>, work: Work) -> Result<Self> {
        let figures = cx.outlook(cx.graph().clone())?;
        Ok(Self {
            cx,
            goal: cx.goal(),
            work,
            given: Trial::new(None, figures, cx),
            given_buffers: figures.arena.unwrap_or(figures.peak),
            has_prediction: figures.resident.is_some(),
            tried: Vec::new(),
            refusal: None,
        })
    }

    /// Whether a trial of this graph takes only a small part of the `work`.
    pub fn has_work_to_spare(cx: &Context, work: &Work) -> bool {
        WORK_PER_NODE * cx.graph().nodes().count() as u64 <= work.left() / 8
    }

    /// Tries the plans that might be the best for the goal.
    pub fn search(&mut self, frontier: &Frontier) {
        let mut tried = Tried::new();
        if self.cx.settings().target.budgets_resident() {
            self.most_promising_first(frontier, &mut tried);
            return;
        }
        if frontier.plans.len() * self.cx.graph().nodes().count() <= FEW_NODES {
            for position in 0..frontier.plans.len() {
                self.figures(frontier, position, &mut tried);
            }
            return;
        }
        if self.goal.process.is_some() {
            self.cheapest_for_process(frontier, &mut tried);
        }
        let fitting = self
            .goal
            .bytes
            .and_then(|budget| self.cheapest_fitting(frontier, budget, &mut tried));
        // The smallest plans may have come out far above their estimates, and no smaller than cheaper ones.
        if fitting.is_none()
            && self.goal.bytes.is_some()
            && let Some(least) = tried.values().flatten().map(|&(peak, _)| peak).min()
        {
            self.cheapest_fitting(frontier, least + least / AS_SMALL, &mut tried);
        }
        if fitting.is_none_or(|cost| !self.is_affordable(cost)) {
            self.smallest_affordable(frontier, &mut tried);
        }
    }

    /// Tries the cheapest plans for a few levels from `highest` down. A later pass is to close the gap to the goal.
    pub fn sample(&mut self, frontier: &Frontier, highest: u64) {
        let mut tried = Tried::new();
        for level in [highest, highest / 2, highest / 4, highest / 8] {
            let position = frontier.plans.iter().position(|plan| plan.level <= level);
            self.figures(frontier, position.unwrap_or(frontier.plans.len() - 1), &mut tried);
            if self.work.is_spent() {
                return;
            }
        }
    }

    /// Tries ever smaller plans until none can beat one that fits, and gives the cost of that.
    fn cheapest_fitting(&mut self, frontier: &Frontier, budget: u64, tried: &mut Tried) -> Option<f64> {
        let plans = &frontier.plans;
        let reach = budget.max(plans.last()?.level);
        let first = plans.partition_point(|plan| plan.level > reach.saturating_add(reach / LEEWAY));
        let mut cheapest = None::<f64>;
        // What the graph comes to apart from its chunks. A plan above the budget would add the cost of closing the gap.
        let mut base_cost = None::<f64>;
        for (position, plan) in plans.iter().enumerate().skip(first) {
            let least_cost = base_cost.map_or(0.0, |base| base * (1.0 + NEGLIGIBLE) + plan.extra_cost);
            if cheapest.is_some_and(|cost| cost <= least_cost || self.work.is_spent()) {
                break;
            }
            // Without work to spare, only a plan that should fit is tried, or else the smallest.
            if self.work.is_spent() && plan.level > reach {
                continue;
            }
            let Some((peak, cost)) = self.figures(frontier, position, tried) else {
                continue;
            };
            if peak <= budget {
                cheapest = Some(cheapest.map_or(cost, |other| other.min(cost)));
            }
            if plan.level <= reach {
                let base = (cost - plan.extra_cost).min(self.given.cost);
                base_cost = Some(base_cost.map_or(base, |other| other.min(base)));
            }
        }

        // Later passes may bring plans that look too large within the budget too.
        let mut cheapest = cheapest?;
        for position in (0..first).rev() {
            let fits = |figures: Option<(u64, f64)>| figures.filter(|&(peak, _)| peak <= budget);
            if self.work.is_spent() || fits(tried.get(&(position + 1)).copied().flatten()).is_none() {
                break;
            }
            if let Some((_, cost)) = fits(self.figures(frontier, position, tried)) {
                cheapest = cheapest.min(cost);
            }
        }
        Some(cheapest)
    }

    /// Where the goal is on all that the runtime takes, tries plans for as long as one may beat the best so far.
    fn most_promising_first(&mut self, frontier: &Frontier, tried: &mut Tried) {
        let overhead = self.given.real.saturating_sub(self.given_buffers);
        let mut hopes = Vec::new();
        for (position, plan) in frontier.plans.iter().enumerate() {
            let bytes = overhead + plan.level - plan.level / LEEWAY;
            hopes.push((self.goal.rank(bytes, self.given.cost + plan.extra_cost), position));
        }
        hopes.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        let mut best = self.goal.rank(self.given.peak, self.given.cost);
        for (hope, position) in hopes {
            if hope >= best
                || !self
                    .work
                    .spend(LOWERING_WORK_PER_NODE * self.cx.graph().nodes().count() as u64)
            {
                return;
            }
            if let Some((bytes, cost)) = self.figures(frontier, position, tried)
                && self.goal.rank(bytes, cost) < best
            {
                best = self.goal.rank(bytes, cost);
            }
        }
    }

    /// Halves the frontier, down to the cheapest plan that keeps to the limit on the whole process.
    fn cheapest_for_process(&mut self, frontier: &Frontier, tried: &mut Tried) {
        let mut open = 0..frontier.plans.len();
        while !self.given.fits_process && !open.is_empty() {
            let middle = open.start.midpoint(open.end);
            let earlier = self.tried.len();
            self.figures(frontier, middle, tried);
            if self.tried.get(earlier).is_some_and(|trial| trial.fits_process) {
                open.end = middle;
            } else {
                open.start = middle + 1;
            }
        }
    }

    /// Tries ever larger plans, from the smallest that looks affordable, until one is.
    fn smallest_affordable(&mut self, frontier: &Frontier, tried: &mut Tried) {
        let Some(limit) = self.goal.cost else { return };
        let allowance = limit - self.given.cost.min(frontier.given_cost);
        let mut end = frontier.plans.partition_point(|plan| plan.extra_cost <= allowance);
        while end > 0 && self.is_too_dear(frontier, end - 1) {
            end -= 1;
        }
        let mut rivals = if self.has_prediction { RIVALS } else { 0 };
        while end > 0 {
            let figures = self.figures(frontier, end - 1, tried);
            if figures.is_some_and(|(_, cost)| self.is_affordable(cost)) {
                // One that was underestimated may be larger than the next.
                let is_smallest = |peak| end < 2 || peak <= frontier.plans[end - 2].level;
                if self.work.is_spent() || (rivals == 0 && figures.is_some_and(|(peak, _)| is_smallest(peak))) {
                    return;
                }
                rivals = rivals.saturating_sub(1);
            }
            end = if self.work.is_spent() { end / 2 } else { end - 1 };
        }
    }

    /// Whether no budget asks for a plan, and a far cheaper one would look the same in the runtime.
    fn is_too_dear(&self, frontier: &Frontier, position: usize) -> bool {
        if !self.has_prediction || self.goal.bytes.is_some() || self.goal.process.is_some() {
            return false;
        }
        let plans = &frontier.plans;
        let as_small = plans[position].level + self.given.peak / AS_SMALL;
        let cheapest = plans.partition_point(|plan| plan.level > as_small);
        plans[position].extra_cost - plans[cheapest].extra_cost > DEAR * self.given.cost
    }

    fn is_affordable(&self, cost: f64) -> bool {
        self.goal.cost.is_none_or(|limit| cost <= limit * (1.0 + 1e-12))
    }

    fn figures(&mut self, frontier: &Frontier, position: usize, tried: &mut Tried) -> Option<(u64, f64)> {
        let plan = &frontier.plans[position];
        if let Some(&known) = tried.get(&position) {
            return known;
        }
        let mut figures = Some((self.given.peak, self.given.cost));
        if plan.changes_graph() {
            self.work.spend(WORK_PER_NODE * self.cx.graph().nodes().count() as u64);
            match frontier.graph_of(plan).and_then(|graph| self.trial(graph)) {
                Ok(trial) => {
                    figures = Some((trial.peak, trial.cost));
                    self.tried.push(trial);
                }
                Err(error) => {
                    figures = None;
                    self.refusal = Some(error);
                }
            }
        }
        tried.insert(position, figures);
        figures
    }

    fn trial(&self, mut graph: Graph) -> Result<Trial> {
        // A runtime warns of each stored shape that the chunks no longer read.
        graph.edit().remove_dead_code();
        let figures = self.cx.outlook(graph.clone())?;
        Ok(Trial::new(Some(graph), figures, self.cx))
    }

    /// The best of all that were tried.
    pub fn best(&self) -> &Trial {
        let is_met = |trial: &Trial| {
            let has_budget = self.goal.bytes.is_some() || self.goal.process.is_some();
            has_budget && trial.fits_process && self.goal.bytes.is_none_or(|budget| trial.peak <= budget)
        };
        // A budget is on the peak. Without one, what counts is what the runtime takes.
        let bytes = |trial: &Trial| {
            if self.goal.bytes.is_some() {
                trial.peak
            } else {
                trial.real
            }
        };
        let rank = |trial: &Trial| {
            let miss = if is_met(trial) { 0 } else { bytes(trial) };
            (
                !self.is_affordable(trial.cost),
                !is_met(trial),
                self.goal.rank(miss, trial.cost),
                bytes(trial),
            )
        };
        let mut best = &self.given;
        for trial in &self.tried {
            if rank(trial) < rank(best) {
                best = trial;
            }
        }
        if is_met(best) {
            return best;
        }
        let as_small = self
            .all()
            .filter(|trial| bytes(trial) <= bytes(best) + bytes(best) / AS_SMALL);
        cheapest(as_small).unwrap_or(best)
    }

    fn all(&self) -> impl Iterator<Item = &Trial> {
        [&self.given].into_iter().chain(&self.tried)
    }

    /// The cheapest of all that were tried with no higher peak than this.
    pub fn cheapest_within(&self, peak: u64) -> Option<&Trial> {
        cheapest(self.all().filter(|trial| trial.peak <= peak))
    }
}

fn cheapest<'a>(trials: impl Iterator<Item = &'a Trial>) -> Option<&'a Trial> {
    trials.min_by(|a, b| a.cost.total_cmp(&b.cost).then(a.peak.cmp(&b.peak)))
}
