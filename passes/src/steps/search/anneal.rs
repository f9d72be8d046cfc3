//! Improves a plan with repeats by simulated annealing.
//!
//! A plan's energy is its extra cost plus a fine on the bytes above a limit. The fine rises while the plan is over
//! the limit and falls while it is not, so the search keeps crossing the border, where the best plans lie. A move
//! drops repeats, adds a recipe or shifts a step, and may then mend the overflow it caused with more recipes. That
//! lets one move trade an expensive repeat for several cheap ones. How much worse a move may be is drawn beforehand,
//! so most hopeless ones end early.

use lowtide_core::Work;

use super::graph::Graph;
use super::moves::Mover;
use super::timeline::Timeline;

/// Temperatures, in costs of a typical repeat. A walk falls from one of the first two to the last.
pub(super) const HOT: f64 = 12.0;
pub(super) const WARM: f64 = 0.5;
const COLD: f64 = 0.01;
/// Moves between two updates of the temperature, the fine and the limit.
const MOVES_PER_UPDATE: u64 = 32;
/// The fine falls faster than it rises, so the walk spends most of its time just over the limit.
const FINE_RISE: f64 = 1.05;
const FINE_FALL: f64 = 0.9;
/// How far below the best peak the limit starts, as a share of it, while the budget is not met.
const MARGIN: f64 = 0.03;
/// The most recipes that one move may add to mend an overflow.
const MAX_MENDS: usize = 8;

/// Stay within `max_ticks`, then get the peak down to `budget`, then spend little.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub budget: i64,
    pub max_ticks: i64,
    /// A peak that ends the search, whatever it costs.
    pub enough: i64,
}

impl Goal {
    pub fn is_met_by(self, candidate: &Candidate) -> bool {
        candidate.peak <= self.enough || candidate.peak <= self.budget && candidate.repeats == 0
    }

    fn rank(self, peak: i64, ticks: i64, repeats: i64) -> (bool, i64, i64) {
        (ticks > self.max_ticks, peak.max(self.budget), ticks + repeats)
    }
}

/// A plan at rest.
#[derive(Clone)]
pub(super) struct Candidate {
    pub steps: Vec<usize>,
    pub peak: i64,
    pub ticks: i64,
    pub repeats: i64,
}

impl Candidate {
    pub fn of(timeline: &mut Timeline) -> Self {
        let peak = timeline.profile.peak();
        Self { steps: timeline.plan(), peak, ticks: timeline.extra_ticks, repeats: timeline.repeats }
    }

    pub fn effort(&self) -> i64 {
        self.ticks + self.repeats
    }

    /// Lower is better.
    pub fn rank(&self, goal: Goal) -> (bool, i64, i64) {
        goal.rank(self.peak, self.ticks, self.repeats)
    }
}

/// The best plan seen on a walk from `best` that starts at `heat` and takes `allowance` units of `work`.
pub(super) fn anneal(
    graph: &Graph,
    mut best: Candidate,
    goal: Goal,
    work: &mut Work,
    allowance: u64,
    heat: f64,
    seed: u64,
) -> Candidate {
    if goal.is_met_by(&best) {
        return best;
    }
    let begin = work.left();
    let ticks = (best.effort() + 1 + graph.ticks.iter().sum::<i64>() / graph.len() as i64) as f64;
    let (typical_repeat, typical_fine) = (ticks / (best.repeats + 1) as f64, ticks / best.peak as f64);
    let mover = Mover::new(Timeline::new(graph, &best.steps), seed);
    let mut walk = Walk { mover, max_ticks: goal.max_ticks, limit: 0, overflow: 0.0, fine: typical_fine };
    let mut temperature = 0.0;
    let mut copying = 0;
    for round in 0u64.. {
        let spent = begin - work.left();
        if !walk.mover.timeline.pay(work) || spent >= allowance {
            break;
        }
        if round % MOVES_PER_UPDATE == 0 {
            let rest = 1.0 - spent as f64 / allowance as f64;
            temperature = typical_repeat * COLD * libm::pow(heat / COLD, rest);
            walk.fine *= if walk.overflow > 0.0 { FINE_RISE } else { FINE_FALL };
            walk.fine = walk.fine.clamp(typical_fine * 1e-4, typical_fine * 1e9);
            // Until the budget is met, the limit stays a shrinking margin below the best peak.
            walk.limit = goal.budget.max(best.peak - 1 - (best.peak as f64 * MARGIN * rest * rest) as i64);
            walk.overflow = walk.mover.timeline.profile.overflow(walk.limit, f64::INFINITY);
        }
        // Copying every new best plan would take most of the time on a large graph.
        if walk.step(temperature) && copying <= spent && keep_if_better(&mut best, &mut walk.mover.timeline, goal) {
            copying += 32 * best.steps.len() as u64;
            if goal.is_met_by(&best) {
                break;
            }
        }
    }
    keep_if_better(&mut best, &mut walk.mover.timeline, goal);
    best
}

fn keep_if_better(best: &mut Candidate, timeline: &mut Timeline, goal: Goal) -> bool {
    let is_better = goal.rank(timeline.profile.peak(), timeline.extra_ticks, timeline.repeats) < best.rank(goal);
    if is_better {
        *best = Candidate::of(timeline);
    }
    is_better
}

struct Walk<'a> {
    mover: Mover<'a>,
    max_ticks: i64,
    limit: i64,
    /// The bytes above the limit, summed over the steps.
    overflow: f64,
    /// In ticks per byte of overflow.
    fine: f64,
}

impl Walk<'_> {
    /// Each repeat counts one tick more than it costs, so that free ones do not pile up.
    fn ticks(&self) -> f64 {
        (self.mover.timeline.extra_ticks + self.mover.timeline.repeats) as f64
    }

    /// Tries one move, and says whether it stays.
    fn step(&mut self, temperature: f64) -> bool {
        let threshold = self.ticks() + self.fine * self.overflow + temperature * self.mover.dice.tolerance();
        let Some(mends) = self.perturb(threshold) else { return false };
        for mend in 0..=mends {
            let slack = threshold - self.ticks();
            if slack < 0.0 || self.mover.timeline.extra_ticks / 2 > self.max_ticks {
                break;
            }
            let overflow = self.mover.timeline.profile.overflow(self.limit, slack / self.fine);
            if overflow <= slack / self.fine {
                self.overflow = overflow;
                self.mover.timeline.commit();
                return true;
            }
            if mend == mends || self.mover.evict(self.limit, slack, true).is_none() {
                break;
            }
        }
        self.mover.timeline.roll_back();
        false
    }

    /// Makes a random edit, and returns how many recipes may follow it.
    fn perturb(&mut self, threshold: f64) -> Option<usize> {
        let slack = threshold - self.ticks();
        let mover = &mut self.mover;
        if mover.dice.chance(0.4) {
            mover.shift()?;
            return Some(if mover.dice.chance(0.2) { MAX_MENDS } else { 0 });
        }
        if mover.dice.chance(if self.overflow > 0.0 { 0.5 } else { 0.3 }) {
            mover.evict(self.limit, slack, false)?;
        } else {
            mover.drop_repeats()?;
        }
        Some(MAX_MENDS)
    }
}
