//! Trades cost for memory by running tasks again: rematerialization.
//!
//! There are two tools. [Greedy eviction](greedy) builds a plan for a budget, by freeing variables at each step that is
//! over it and inserting a [recipe] that computes them again. [Annealing](anneal) improves a plan by random [moves].
//! The search uses them in four phases:
//!
//! 1. One greedy attempt. It meets most budgets, and is made whatever the allowance.
//! 2. Failing that, or without a budget: *lower the peak*. Greedy attempts bisect it, and annealing pushes it further.
//! 3. *Lower the cost* at the peak that was reached, by more greedy attempts and more annealing.
//! 4. [Tidy] the order.
//!
//! Different [strategies](strategy) lead to different local optima, which annealing rarely leaves. So phases 2 and 3
//! each keep a shortlist of the best few greedy plans, anneal each briefly, and the winner at length.

mod anneal;
mod greedy;
mod moves;
mod objective;
mod recipe;
mod strategy;
mod tidy;

use std::cmp::min_by_key;

use lowtide_core::Work;

use super::problem::{Dag, Plan, PlanEditor, Problem, Ticks};
use anneal::{Heat, anneal_plan};
use greedy::{Limits, evict_greedily};
#[cfg(test)]
pub use moves::Mover;
use objective::{Contender, Objective, Score, Shortlist};
use strategy::EvictionStrategy;
use tidy::tidy;

/// The work per task for the first greedy attempt, which is not taken from the allowance.
const FIRST_ATTEMPT_WORK_PER_TASK: u64 = 15_000;
/// A greedy attempt that needs more work than this for each step of its plan is going nowhere.
const GREEDY_WORK_PER_STEP: u64 = 30_000;
/// Whatever the size of its plan, a greedy attempt may take between these shares of the work that is left.
const LEAST_GREEDY_SHARE: f64 = 0.04;
const MOST_GREEDY_SHARE: f64 = 0.6;
/// The most greedy attempts in a phase.
const MAX_GREEDY_ATTEMPTS: u64 = 200;

/// On a graph with more tasks, a first attempt that only does harm is the last.
const MANY_TASKS: usize = 50_000;

const MAX_CONTENDERS: u64 = 3;
/// The work per task below which annealing one more contender does not pay.
const WORK_PER_CONTENDER: u64 = 60_000;
/// The share of a phase's annealing that goes into picking the winner.
const TRIALS_SHARE: f64 = 0.45;

/// How a phase uses the work. Each figure is a share of what is left by then.
struct Phase {
    greedy: f64,
    annealing: f64,
}

const LOWERING_THE_PEAK: Phase = Phase {
    greedy: 0.35,
    annealing: 0.7,
};
const LOWERING_THE_COST: Phase = Phase {
    greedy: 0.2,
    annealing: 1.0,
};

/// The bisection has closed when its ends are within one part in this many.
const BISECTION_PRECISION: i64 = 128;
/// It then reopens by one part in this many.
const BISECTION_REOPENING: i64 = 4;

/// What to trade between memory and cost.
#[derive(Clone, Copy, Debug)]
pub enum Tradeoff {
    /// The least extra cost within this peak; if that is out of reach, the lowest peak.
    Budget(u64),
    /// The lowest peak within this extra cost.
    Overhead(f64),
}

/// A plan that is no worse than the given order. It is the given order if that meets the budget.
pub fn rematerialize(problem: &Problem, tradeoff: Tradeoff, work: &mut Work) -> Plan {
    let given = Plan::given(problem);
    let dag = Dag::new(problem);
    let lower_bound = dag.step_bound();
    let (budget, max_ticks) = match tradeoff {
        Tradeoff::Budget(bytes) => (bytes.max(lower_bound), Ticks::MAX),
        Tradeoff::Overhead(cost) => (lower_bound, dag.ticks_within(cost).max(0)),
    };
    if given.peak <= budget {
        return Plan {
            is_optimal: true,
            ..given
        };
    }

    let budget = budget as i64;
    let mut search = PlanSearch::new(&dag, given, work);

    // Phases 1 and 2.
    let lowest_peak = Objective {
        budget: lower_bound as i64,
        max_ticks,
        stop_at_peak: Some(budget),
    };
    let rank = |contender: &Contender| lowest_peak.rank(contender.score);
    let mut lowest = search.given.clone();
    if let Tradeoff::Budget(_) = tradeoff {
        let first = search.first_greedy_attempt(budget);
        if first.score.peak > lowest.score.peak && search.is_short_of_work() {
            search.give_up_on_eviction();
        }
        lowest = min_by_key(lowest, first, rank);
    }
    if !lowest_peak.is_met_by(lowest.score) {
        lowest = min_by_key(search.lower_the_peak(lowest_peak), lowest, rank);
    }

    // Phases 3 and 4.
    let least_cost = Objective {
        budget: budget.max(lowest.score.peak),
        max_ticks,
        stop_at_peak: None,
    };
    let cheapest = search.lower_the_cost(least_cost, lowest);
    let plan = Plan::new(problem, tidy(&dag, &cheapest.steps));
    Plan {
        is_optimal: plan.peak as i64 <= budget && plan.extra_cost == 0.0,
        ..plan
    }
}

struct PlanSearch<'a> {
    dag: &'a Dag<'a>,
    given: Contender,
    work: &'a mut Work,
    shortlist_length: usize,
    /// The most in each phase.
    greedy_attempts: u64,
    /// How often it has annealed, which is the seed for the next time.
    annealings: u64,
}

impl<'a> PlanSearch<'a> {
    fn new(dag: &'a Dag, given: Plan, work: &'a mut Work) -> Self {
        let score = Score {
            peak: given.peak as i64,
            extra_ticks: 0,
            repeats: 0,
        };
        let affordable = work.left() / dag.task_count() as u64 / WORK_PER_CONTENDER;
        let shortlist_length = affordable.clamp(1, MAX_CONTENDERS) as usize;
        Self {
            dag,
            given: Contender {
                steps: given.steps,
                score,
            },
            work,
            shortlist_length,
            greedy_attempts: MAX_GREEDY_ATTEMPTS,
            annealings: 0,
        }
    }

    fn share_of_work(&self, share: f64) -> u64 {
        (self.work.left() as f64 * share) as u64
    }

    fn work_for_first_attempt(&self) -> u64 {
        FIRST_ATTEMPT_WORK_PER_TASK * self.dag.task_count() as u64
    }

    /// Whether the graph is large, and no later attempt can have as much work as the first.
    fn is_short_of_work(&self) -> bool {
        self.dag.task_count() > MANY_TASKS && self.work.left() < self.work_for_first_attempt()
    }

    /// Leaves the rest to annealing, and saves the work that another attempt would have taken.
    fn give_up_on_eviction(&mut self) {
        self.greedy_attempts = 0;
        self.work.spend(self.share_of_work(MOST_GREEDY_SHARE));
    }

    fn first_greedy_attempt(&self, budget: i64) -> Contender {
        let allowance = self.work_for_first_attempt();
        let limits = Limits {
            budget,
            max_ticks: Ticks::MAX,
            allowance,
        };
        let mut editor = PlanEditor::new(self.dag, &self.given.steps);
        evict_greedily(&mut editor, limits, EvictionStrategy::nth(0), &mut Work::new(allowance));
        Contender::of(&mut editor)
    }

    /// Bisects between the lowest peak reached and the highest budget missed. Each miss brings in the next strategy.
    fn lower_the_peak(&mut self, objective: Objective) -> Contender {
        let mut shortlist = Shortlist::new(objective, self.shortlist_length, self.given.clone());
        let stop_at = self.work.left() - self.share_of_work(LOWERING_THE_PEAK.greedy);
        // A plan that is somewhat too dear is still worth finishing, since its last pass takes repeats back.
        let max_ticks = objective.max_ticks.saturating_mul(2);
        let mut missed = objective.budget;
        let mut misses = 0;
        for _ in 0..self.greedy_attempts {
            let reached = shortlist.best().score.peak;
            // As long as every attempt succeeds, the bisection may take more than its share.
            if objective.stops_at(reached) || (misses > 0 && self.work.left() <= stop_at) {
                break;
            }
            // An attempt can miss by bad luck, so the bisection reopens when it has closed.
            if reached - missed <= reached / BISECTION_PRECISION {
                missed = objective.budget.max(reached - reached / BISECTION_REOPENING);
            }
            let budget = missed.midpoint(reached);
            let strategy = EvictionStrategy::nth(misses);
            let start = if strategy.is_gradual() {
                shortlist.best()
            } else {
                &self.given
            };
            let contender = self.greedy_attempt(PlanEditor::new(self.dag, &start.steps), budget, max_ticks, strategy);
            if contender.score.peak > budget || contender.score.extra_ticks > objective.max_ticks {
                missed = budget;
                misses += 1;
            }
            shortlist.offer(contender);
        }
        self.anneal_shortlist(shortlist, self.share_of_work(LOWERING_THE_PEAK.annealing))
    }

    /// Tries one strategy after another at the same budget, each from the given order.
    fn lower_the_cost(&mut self, objective: Objective, start: Contender) -> Contender {
        let mut shortlist = Shortlist::new(objective, self.shortlist_length, start);
        let stop_at = self.work.left() - self.share_of_work(LOWERING_THE_COST.greedy);
        for index in 0..self.greedy_attempts {
            let best = shortlist.best().score;
            if best.repeats == 0 || self.work.left() <= stop_at {
                break;
            }
            // A plan that grows this much dearer than the best will not catch up.
            let max_ticks = best.expense().saturating_mul(4);
            let editor = PlanEditor::new(self.dag, &self.given.steps);
            let contender =
                self.greedy_attempt(editor, objective.budget, max_ticks, EvictionStrategy::nth_noisy(index));
            shortlist.offer(contender);
        }
        self.anneal_shortlist(shortlist, self.share_of_work(LOWERING_THE_COST.annealing))
    }

    /// Evicts from the plan in `editor` until it meets `budget`, costs more than `max_ticks` or has had its work.
    fn greedy_attempt(
        &mut self,
        mut editor: PlanEditor,
        budget: i64,
        max_ticks: Ticks,
        strategy: EvictionStrategy,
    ) -> Contender {
        let wanted = GREEDY_WORK_PER_STEP * editor.id_count() as u64;
        let allowance = wanted.clamp(
            self.share_of_work(LEAST_GREEDY_SHARE),
            self.share_of_work(MOST_GREEDY_SHARE),
        );
        let limits = Limits {
            budget,
            max_ticks,
            allowance,
        };
        evict_greedily(&mut editor, limits, strategy, self.work);
        Contender::of(&mut editor)
    }

    /// Anneals each contender briefly, and then the winner: first hot, if it is within the budget, and then warm.
    /// Where the work allows for only one contender, all of it goes into the last of these.
    fn anneal_shortlist(&mut self, mut shortlist: Shortlist, mut allowance: u64) -> Contender {
        let objective = shortlist.objective;
        if self.shortlist_length == 1 {
            return self.anneal(shortlist.into_best(), objective, Heat::Warm, allowance);
        }

        // Where order matters more than repeats, it is best to start without any.
        let mut entrants = shortlist.contenders().to_vec();
        entrants.push(self.given.clone());
        let trial = (allowance as f64 * TRIALS_SHARE) as u64 / entrants.len() as u64;
        allowance -= trial * entrants.len() as u64;
        for entrant in entrants {
            if !objective.is_met_by(shortlist.best().score) {
                shortlist.offer(self.anneal(entrant, objective, Heat::Warm, trial));
            }
        }

        let mut winner = shortlist.into_best();
        if winner.score.peak <= objective.budget {
            let hot_allowance = allowance / 3;
            allowance -= hot_allowance;
            winner = self.anneal(winner, objective, Heat::Hot, hot_allowance);
        }
        self.anneal(winner, objective, Heat::Warm, allowance)
    }

    fn anneal(&mut self, start: Contender, objective: Objective, heat: Heat, allowance: u64) -> Contender {
        self.annealings += 1;
        anneal_plan(self.dag, start, objective, heat, self.work, allowance, self.annealings)
    }
}
