//! Trades cost for memory by running tasks again.

use lowtide_core::Work;

use super::anneal::anneal;
use super::bounds::step_bound;
use super::graph::Graph;
use super::sweep::sweep;
use super::timeline::Timeline;
use super::{Aim, Plan, Problem};

/// Both aims in one form: stay within `max_ticks`, then get down to `budget`, then spend little.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub budget: i64,
    pub max_ticks: i64,
}

impl Goal {
    /// Lower is better.
    pub fn rank(self, peak: i64, ticks: i64, repeats: i64) -> (bool, i64, i64) {
        (ticks > self.max_ticks, peak.max(self.budget), ticks + repeats)
    }
}

/// A plan that serves `aim` at least as well as the given order.
pub(crate) fn recompute(problem: &Problem, aim: Aim, work: &mut Work) -> Plan {
    let given = Plan::given(problem);
    let graph = Graph::new(problem);
    let floor = step_bound(&graph);
    let goal = match aim {
        Aim::Budget(bytes) => Goal { budget: bytes.clamp(floor, given.peak) as i64, max_ticks: i64::MAX },
        Aim::Overhead(cost) => Goal { budget: floor as i64, max_ticks: graph.ticks_within(cost).max(0) },
    };
    if given.peak as i64 <= goal.budget {
        return Plan { proved_optimal: true, ..given };
    }
    let rank = |t: &mut Timeline| goal.rank(t.profile.peak(), t.extra_ticks, t.repeats);
    let mut best = Timeline::new(&graph, &given.steps);
    let reserve = work.left() / 2;
    let (mut low, mut target) =
        (goal.budget, if goal.budget > floor as i64 { goal.budget } else { (goal.budget + given.peak as i64) / 2 });
    for _ in 0..12 {
        let mut trial = Timeline::new(&graph, &given.steps);
        let stop = work.left() - work.left().saturating_sub(reserve) / 2;
        sweep(&mut trial, target, goal.max_ticks, work, stop);
        if trial.profile.peak() > target || trial.extra_ticks > goal.max_ticks {
            low = target;
        }
        if rank(&mut trial) < rank(&mut best) {
            best = trial;
        }
        let high = best.profile.peak();
        if high <= low || work.left() <= reserve {
            break;
        }
        target = low + (high - low) / 2;
    }
    let allowance = work.left().min((graph.len() as u64).pow(2).saturating_mul(30_000));
    let plan = Plan::new(problem, anneal(best, goal, work, allowance, 0.0_f64 as u64));
    Plan { proved_optimal: plan.peak as i64 <= goal.budget && plan.extra_cost == 0.0, ..plan }
}
