//! Improves a plan with repeats by simulated annealing.
//!
//! A plan's energy is its [`expense`] plus a penalty on its overflow: the bytes above a limit, summed over the steps.
//! The penalty rises while the plan is over the limit and falls while it is not, so the search keeps crossing the
//! border, where the best plans lie.
//!
//! A move shifts a run, evicts a variable or drops repeats, and may then *repair* the overflow that it caused with more
//! evictions. That lets one move trade a dear repeat for several cheap ones.

use lowtide_core::Work;

use super::moves::Mover;
use super::objective::{Contender, Objective, Score, expense};
use crate::schedule::charge;
use crate::schedule::problem::{Dag, PlanEditor, Ticks};

/// The last temperature, in expenses of a typical repeat.
const COLD: f64 = 0.01;
/// Moves between two updates of the temperature, the penalty and the limit.
const MOVES_PER_UPDATE: u64 = 32;
/// The penalty falls faster than it rises, so the plan spends most of its time just over the limit.
const PENALTY_RISE: f64 = 1.05;
const PENALTY_FALL: f64 = 0.9;
/// Its bounds, as multiples of its first value.
const LEAST_PENALTY: f64 = 1e-4;
const MOST_PENALTY: f64 = 1e9;
/// How far under the best peak the limit starts, as a share of it, while the budget is not met.
const MARGIN: f64 = 0.03;

/// The chance that a move is a shift, and that a shift may be repaired.
const SHIFT: f64 = 0.4;
const REPAIR_SHIFT: f64 = 0.2;
/// The chance that any other move evicts, while the plan is over the limit and while it is not. The rest drop repeats.
const EVICT_WHEN_OVER: f64 = 0.5;
const EVICT_WHEN_UNDER: f64 = 0.3;
/// The most evictions that repair one move.
const MAX_REPAIRS: usize = 8;

/// The temperature at which annealing starts.
#[derive(Clone, Copy)]
pub enum Heat {
    /// Enough to leave a local optimum.
    Hot,
    /// Enough to find the bottom of one.
    Warm,
}

impl Heat {
    /// In expenses of a typical repeat.
    fn temperature(self) -> f64 {
        match self {
            Self::Hot => 12.0,
            Self::Warm => 0.5,
        }
    }
}

/// The best plan seen while annealing from `start` for `allowance` units of `work`.
pub fn anneal_plan(
    dag: &Dag,
    start: Contender,
    objective: Objective,
    heat: Heat,
    work: &mut Work,
    allowance: u64,
    seed: u64,
) -> Contender {
    if objective.is_met_by(start.score) {
        return start;
    }
    let mut annealer = PlanAnnealer::new(dag, start, objective, seed);
    let mut next_save = 0;
    let work_at_start = work.left();
    for round in 0u64.. {
        let spent = work_at_start - work.left();
        annealer.mover.editor.pay(work);
        if work.is_spent() || spent >= allowance {
            break;
        }
        if round % MOVES_PER_UPDATE == 0 {
            annealer.cool(heat, 1.0 - spent as f64 / allowance as f64);
        }
        let has_moved = annealer.try_move();
        // Saving every new best plan would take most of the time on a large graph.
        if has_moved && spent >= next_save && annealer.is_at_new_best() {
            annealer.save();
            next_save += charge::moves_per_save(annealer.best.steps.len());
            if objective.is_met_by(annealer.best.score) {
                break;
            }
        }
    }
    if annealer.is_at_new_best() {
        annealer.save();
    }
    annealer.best
}

struct PlanAnnealer<'a> {
    mover: Mover<'a>,
    objective: Objective,
    best: Contender,
    /// The scale of the temperature.
    typical_repeat: f64,
    /// The scale of the penalty.
    first_penalty: f64,
    /// In ticks.
    temperature: f64,
    /// In ticks for each byte of overflow.
    penalty: f64,
    limit: i64,
    /// That of the present plan.
    overflow: f64,
}

impl<'a> PlanAnnealer<'a> {
    fn new(dag: &'a Dag, start: Contender, objective: Objective, seed: u64) -> Self {
        // The scales count one more repeat, of a mean task, so that a plan without any has them too.
        let mean_repeat = expense(dag.total_ticks() / dag.task_count() as Ticks, 1);
        let ticks = (start.score.expense() + mean_repeat) as f64;
        let first_penalty = ticks / start.score.peak as f64;
        Self {
            mover: Mover::new(PlanEditor::new(dag, &start.steps), seed),
            objective,
            typical_repeat: ticks / (start.score.repeats + 1) as f64,
            best: start,
            first_penalty,
            temperature: 0.0,
            penalty: first_penalty,
            limit: 0,
            overflow: 0.0,
        }
    }

    /// Updates the temperature, the penalty and the limit, when the share `remaining` of the allowance is left.
    fn cool(&mut self, heat: Heat, remaining: f64) {
        self.temperature = self.typical_repeat * COLD * libm::pow(heat.temperature() / COLD, remaining);

        self.penalty *= if self.overflow > 0.0 {
            PENALTY_RISE
        } else {
            PENALTY_FALL
        };
        self.penalty = self
            .penalty
            .clamp(self.first_penalty * LEAST_PENALTY, self.first_penalty * MOST_PENALTY);

        // Until the budget is met, the limit stays a shrinking margin under the best peak.
        let peak = self.best.score.peak;
        let margin = 1 + (peak as f64 * MARGIN * remaining * remaining) as i64;
        self.limit = self.objective.budget.max(peak - margin);
        self.overflow = self.mover.editor.sequence.overflow(self.limit, f64::INFINITY);
    }

    fn is_at_new_best(&mut self) -> bool {
        self.objective.rank(Score::of(&mut self.mover.editor)) < self.objective.rank(self.best.score)
    }

    fn save(&mut self) {
        self.best = Contender::of(&mut self.mover.editor);
    }

    fn expense(&self) -> f64 {
        expense(self.mover.editor.extra_ticks(), self.mover.editor.repeats()) as f64
    }

    /// Tries one move, and says whether it stays.
    fn try_move(&mut self) -> bool {
        let energy = self.expense() + self.penalty * self.overflow;
        let max_energy = energy + self.mover.random.tolerance(self.temperature);
        let Some(max_repairs) = self.perturb(max_energy) else {
            return false;
        };
        let Some(overflow) = self.repair_until_acceptable(max_energy, max_repairs) else {
            self.mover.editor.roll_back();
            return false;
        };
        self.overflow = overflow;
        self.mover.editor.commit();
        true
    }

    /// Makes a random edit, and returns how many repairs may follow it. Returns `None` if it made none.
    fn perturb(&mut self, max_energy: f64) -> Option<usize> {
        if self.mover.random.chance(SHIFT) {
            if !self.mover.shift() {
                return None;
            }
            let may_repair = self.mover.random.chance(REPAIR_SHIFT);
            return Some(if may_repair { MAX_REPAIRS } else { 0 });
        }
        let evict = if self.overflow > 0.0 {
            EVICT_WHEN_OVER
        } else {
            EVICT_WHEN_UNDER
        };
        let has_edited = if self.mover.random.chance(evict) {
            self.mover.evict(self.limit, max_energy - self.expense())
        } else {
            self.mover.drop_repeats()
        };
        has_edited.then_some(MAX_REPAIRS)
    }

    /// Repairs the plan until its energy is within `max_energy`, and returns its overflow then.
    fn repair_until_acceptable(&mut self, max_energy: f64, mut repairs_left: usize) -> Option<f64> {
        loop {
            let slack = max_energy - self.expense();
            // On its way, the plan may cost up to twice what the objective allows.
            if slack < 0.0 || self.mover.editor.extra_ticks() / 2 > self.objective.max_ticks {
                return None;
            }
            let max_overflow = slack / self.penalty;
            let overflow = self.mover.editor.sequence.overflow(self.limit, max_overflow);
            if overflow <= max_overflow {
                return Some(overflow);
            }
            if repairs_left == 0 {
                return None;
            }
            repairs_left -= 1;
            if !self.mover.repair(self.limit, slack) {
                return None;
            }
        }
    }
}
