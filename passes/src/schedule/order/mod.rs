//! Lowers the peak by reordering alone.
//!
//! The search keeps the best order so far and a lower bound, and stops if they meet. It starts from the better of the
//! given order and a [depth-first](precedence) one. Then two methods take turns, in rounds that grow longer:
//!
//! - A [beam] search reorders the [subproblem](subproblems) that holds the peak. Each time that it fails, its beam
//!   gets wider, until the result is exact or another subproblem holds the peak.
//! - [Annealing](anneal) shifts single steps. It is never exact, but it can carry a step from one subproblem to another.

mod anneal;
mod beam;
mod precedence;
mod subproblems;

use std::collections::BinaryHeap;

use lowtide_core::Work;

use super::charge;
use super::problem::{Dag, Plan, Problem, TaskId, simulate};
use anneal::anneal_order;
use beam::BeamSearch;
pub use precedence::Precedence;
use subproblems::{Boundaries, divide};

/// Up to this many tasks are ordered exactly, whatever the allowance.
pub const ALWAYS_EXACT: usize = 20;
/// In each round, annealing gets one part in this many of the allowance.
const ROUND_DIVISORS: [u64; 4] = [64, 16, 4, 2];
/// The beam searches of a round get one part in this many of what annealing gets.
const BEAM_DIVISOR: u64 = 4;
const FIRST_WIDTH: usize = 4;
const WIDTH_GROWTH: usize = 4;
/// Bounds the memory of a beam search.
const MAX_WIDTH: usize = 1 << 14;

/// A permutation of the tasks: the given order, unless another has a lower peak.
pub fn find_order(problem: &Problem, work: &mut Work) -> Plan {
    let dag = Dag::new(problem);
    let precedence = Precedence::new(&dag);
    let mut search = OrderSearch {
        dag: &dag,
        precedence,
        best: Plan::given(problem),
        lower_bound: dag.step_bound(),
    };
    search.raise_lower_bound();
    if !search.is_solved() {
        search.offer(search.precedence.depth_first_order());
        work.spend(charge::try_depth_first_order(dag.size));
    }

    let allowance = work.left();
    for (round, divisor) in ROUND_DIVISORS.into_iter().enumerate() {
        if search.is_solved() {
            break;
        }
        search.run_beams(work, allowance / divisor / BEAM_DIVISOR);
        if search.is_solved() || work.is_spent() {
            break;
        }
        let seed = round as u64;
        let orders = anneal_order(&dag, &search.best, search.lower_bound, work, allowance / divisor, seed);
        for order in orders {
            search.offer(order);
        }
        search.raise_lower_bound();
        // The work follows what is left to gain: a round that took 1/n is the last if the gap is under 1/n.
        if search.gap() * (divisor as f64) < 1.0 {
            break;
        }
    }
    Plan {
        is_optimal: search.is_solved(),
        ..search.best
    }
}

struct OrderSearch<'a> {
    dag: &'a Dag<'a>,
    precedence: Precedence<'a>,
    best: Plan,
    /// No order has a lower peak.
    lower_bound: u64,
}

/// A subproblem that waits for a beam search. The one with the highest peak goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    peak: u64,
    subproblem: usize,
    /// The width of the next search, or `None` if the subproblem has been solved exactly.
    width: Option<usize>,
}

impl OrderSearch<'_> {
    fn is_solved(&self) -> bool {
        self.best.peak <= self.lower_bound
    }

    /// The share of the peak that might still be saved.
    fn gap(&self) -> f64 {
        (self.best.peak - self.lower_bound) as f64 / self.best.peak as f64
    }

    fn offer(&mut self, order: Vec<TaskId>) {
        let plan = Plan::new(self.dag.problem, order);
        if plan.peak < self.best.peak {
            self.best = plan;
        }
    }

    /// Tries the bound of one task, since each takes linear time. The task at the peak is the most promising.
    fn raise_lower_bound(&mut self) {
        let usage = simulate(self.dag.problem, &self.best.steps);
        if let Some(step) = usage.iter().position(|&bytes| bytes == self.best.peak) {
            self.lower_bound = self
                .lower_bound
                .max(self.precedence.least_live_bytes(self.best.steps[step]));
        }
    }

    /// Searches whichever subproblem holds the peak, until that one can go no lower or `allowance` is spent.
    fn run_beams(&mut self, work: &mut Work, allowance: u64) {
        let dag = self.dag;
        let mut order = self.best.steps.clone();
        let usage = simulate(dag.problem, &order);
        let subproblems = divide(dag, &order, &usage);
        let boundaries = Boundaries::new(dag, &order);
        work.spend(charge::divide_into_subproblems(dag.size));
        let stop_at = work.left().saturating_sub(allowance);

        let must_be_exact = dag.task_count() <= ALWAYS_EXACT;
        let first_width = if must_be_exact { usize::MAX } else { FIRST_WIDTH };
        let mut queue = BinaryHeap::new();
        for (index, subproblem) in subproblems.iter().enumerate() {
            let peak = usage[subproblem.steps.clone()].iter().copied().max().unwrap_or(0);
            queue.push(Pending {
                peak,
                subproblem: index,
                width: Some(first_width),
            });
        }

        while let Some(mut pending) = queue.pop() {
            let Some(width) = pending.width else { break };
            let is_out_of_means = width > MAX_WIDTH || work.left() <= stop_at;
            if pending.peak <= self.lower_bound || (is_out_of_means && !must_be_exact) {
                break;
            }
            let subproblem = &subproblems[pending.subproblem];
            let beam = BeamSearch::new(dag, &order, subproblem.steps.clone(), &boundaries, work);
            let mut unlimited = Work::new(u64::MAX);
            let beam_work = if must_be_exact { &mut unlimited } else { &mut *work };
            let result = beam.run(self.lower_bound..pending.peak, width, beam_work);

            if let Some(better) = result.better {
                order[subproblem.steps.clone()].copy_from_slice(&better.tasks);
                pending.peak = better.peak;
            } else {
                pending.width = Some(width.saturating_mul(WIDTH_GROWTH));
            }
            if result.is_exact {
                pending.width = None;
                // Every order has to get through a whole piece.
                if subproblem.is_whole_piece {
                    self.lower_bound = pending.peak;
                }
            }
            queue.push(pending);
        }
        self.offer(order);
    }
}
