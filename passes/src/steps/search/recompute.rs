//! Trades cost for memory by running tasks again.
//!
//! One sweep meets most budgets, and is made whatever the allowance. Failing that, the search descends: sweeps bisect
//! the peak, and annealing pushes the best of them lower. Then it economizes at the peak it has settled on. Sweeps in
//! different styles land in different valleys that annealing rarely leaves, so the best few are annealed briefly, and
//! the winner at length: first hot enough to leave its valley after all, and then warm.

use std::cmp::min_by_key;

use lowtide_core::Work;

use super::anneal::{Candidate, Goal, HOT, WARM, anneal};
use super::bounds::step_bound;
use super::graph::Graph;
use super::sweep::{Style, sweep};
use super::tidy::tidy;
use super::timeline::Timeline;
use super::{Aim, Plan, Problem};

const MAX_SWEEPS: u64 = 200;
/// The [`Style::whim`] of the sweeps that economize, four at a time.
const WHIMS: [f64; 3] = [0.0, 8.0, 3.0];
const MAX_CONTENDERS: u64 = 3;
/// The work per task below which annealing one more contender does not pay.
const WORK_PER_CONTENDER: u64 = 60_000;
/// A sweep that needs more work than this for each step of its plan is going nowhere.
const SWEEP_WORK_PER_STEP: u64 = 30_000;
/// The work per task for the first sweep, which is not taken from the allowance.
const FIRST_SWEEP_WORK: u64 = 15_000;

/// A plan that serves `aim` at least as well as the given order, which it is if that meets the budget.
pub(crate) fn recompute(problem: &Problem, aim: Aim, work: &mut Work) -> Plan {
    let given = Plan::given(problem);
    let graph = Graph::new(problem);
    let floor = step_bound(&graph);
    let (budget, max_ticks) = match aim {
        Aim::Budget(bytes) => (bytes.max(floor), i64::MAX),
        Aim::Overhead(cost) => (floor, graph.ticks_within(cost).max(0)),
    };
    if given.peak <= budget {
        return Plan { proved_optimal: true, ..given };
    }
    let tasks = graph.len() as u64;
    let mut search = Search {
        graph: &graph,
        given: Candidate { peak: given.peak as i64, ticks: 0, repeats: 0, steps: given.steps },
        contenders: (work.left() / tasks / WORK_PER_CONTENDER).clamp(1, MAX_CONTENDERS) as usize,
        work,
        seed: 0,
    };
    let downwards = Goal { budget: floor as i64, max_ticks, enough: budget as i64 };
    let mut lowest = search.given.clone();
    if let Aim::Budget(_) = aim {
        let mut timeline = Timeline::new(&graph, &lowest.steps);
        sweep(
            &mut timeline,
            budget as i64,
            max_ticks,
            Style::nth(0),
            &mut Work::new(FIRST_SWEEP_WORK * tasks),
            u64::MAX,
        );
        lowest = min_by_key(lowest, Candidate::of(&mut timeline), |candidate| candidate.rank(downwards));
    }
    if !downwards.is_met_by(&lowest) {
        lowest = min_by_key(search.descend(downwards), lowest, |candidate| candidate.rank(downwards));
    }
    let goal = Goal { budget: lowest.peak.max(budget as i64), max_ticks, enough: -1 };
    let plan = Plan::new(problem, tidy(&graph, &search.economize(goal, lowest).steps));
    Plan { proved_optimal: plan.peak <= budget && plan.extra_cost == 0.0, ..plan }
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    given: Candidate,
    work: &'a mut Work,
    contenders: usize,
    seed: u64,
}

impl Search<'_> {
    /// A fraction of the work that is left.
    fn share(&self, fraction: f64) -> u64 {
        (self.work.left() as f64 * fraction) as u64
    }

    fn descend(&mut self, goal: Goal) -> Candidate {
        let mut shortlist = vec![self.given.clone()];
        let stop = self.work.left() - self.share(0.35);
        let mut style = 0;
        let mut failed = goal.budget;
        for _ in 0..MAX_SWEEPS {
            let reached = shortlist[0].peak;
            if reached <= goal.enough || style > 0 && self.work.left() <= stop {
                break;
            }
            // A sweep can fail by bad luck, so the bisection reopens when it has closed.
            if reached - failed <= reached / 128 {
                failed = goal.budget.max(reached - reached / 4);
            }
            let target = failed.midpoint(reached);
            let start = Style::nth(style).is_gradual.then(|| &shortlist[0]);
            let candidate = self.sweep(start, target, goal.max_ticks.saturating_mul(2), Style::nth(style));
            if candidate.peak > target || candidate.ticks > goal.max_ticks {
                failed = target;
                style += 1;
            }
            self.enlist(&mut shortlist, candidate, goal);
        }
        self.compete(shortlist, goal, 0.7)
    }

    fn economize(&mut self, goal: Goal, start: Candidate) -> Candidate {
        let mut shortlist = vec![start];
        let stop = self.work.left() - self.share(0.2);
        for round in 0..MAX_SWEEPS {
            if shortlist[0].repeats == 0 || self.work.left() <= stop {
                break;
            }
            let mut style = Style::nth(round);
            style.whim = WHIMS[round as usize / 4 % WHIMS.len()];
            let candidate = self.sweep(None, goal.budget, shortlist[0].effort().saturating_mul(4), style);
            self.enlist(&mut shortlist, candidate, goal);
        }
        self.compete(shortlist, goal, 1.0)
    }

    fn sweep(&mut self, start: Option<&Candidate>, budget: i64, max_ticks: i64, style: Style) -> Candidate {
        let mut timeline = Timeline::new(self.graph, &start.unwrap_or(&self.given).steps);
        let allowance = (SWEEP_WORK_PER_STEP * timeline.capacity() as u64).clamp(self.share(0.04), self.share(0.6));
        sweep(&mut timeline, budget, max_ticks, style, self.work, allowance);
        Candidate::of(&mut timeline)
    }

    fn enlist(&self, shortlist: &mut Vec<Candidate>, candidate: Candidate, goal: Goal) {
        shortlist.push(candidate);
        shortlist.sort_by_key(|candidate| candidate.rank(goal));
        shortlist.dedup_by_key(|candidate| candidate.rank(goal));
        shortlist.truncate(self.contenders);
    }

    /// Anneals each contender briefly and the winner at length, on a `fraction` of the work that is left.
    fn compete(&mut self, mut shortlist: Vec<Candidate>, goal: Goal, fraction: f64) -> Candidate {
        let mut allowance = self.share(fraction);
        if self.contenders > 1 {
            // Where order matters more than repeats, it is best to start without any.
            let entrants: Vec<_> = shortlist.iter().chain([&self.given]).cloned().collect();
            let trial = (allowance as f64 * 0.45) as u64 / entrants.len() as u64;
            for entrant in entrants {
                if !goal.is_met_by(&shortlist[0]) {
                    let result = self.anneal(entrant, goal, trial, WARM);
                    self.enlist(&mut shortlist, result, goal);
                }
                allowance -= trial;
            }
            if shortlist[0].peak <= goal.budget {
                shortlist[0] = self.anneal(shortlist[0].clone(), goal, allowance / 3, HOT);
                allowance -= allowance / 3;
            }
        }
        self.anneal(shortlist.swap_remove(0), goal, allowance, WARM)
    }

    fn anneal(&mut self, start: Candidate, goal: Goal, allowance: u64, heat: f64) -> Candidate {
        self.seed += 1;
        anneal(self.graph, start, goal, self.work, allowance, heat, self.seed)
    }
}
