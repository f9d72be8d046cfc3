//! Divides an order into ranges of steps that can be reordered one at a time.
//!
//! Reordering a range changes neither which tasks run before it nor which run after, so it leaves the live bytes of all
//! other steps alone. The best places to divide are *cut points*: tasks that every other task must precede or follow.
//! No order carries a task across one, so the best order of each *piece* between them is part of a best order overall.
//! A piece that is too long for a beam search is divided further, and then that no longer holds.

use std::ops::Range;

use lowtide_core::ir::IdMap;

use super::beam::MAX_TASKS;
use crate::schedule::problem::{Dag, TaskId, VariableId};

pub struct Subproblem {
    pub steps: Range<usize>,
    /// Whether it reaches from one cut point to the next.
    pub is_whole_piece: bool,
}

/// Subproblems that cover `order`, whose live bytes are `usage`.
pub fn divide(dag: &Dag, order: &[TaskId], usage: &[u64]) -> Vec<Subproblem> {
    let mut subproblems = Vec::new();
    for piece in pieces(dag, order) {
        if piece.len() <= MAX_TASKS {
            subproblems.push(Subproblem {
                steps: piece,
                is_whole_piece: true,
            });
            continue;
        }
        // Ranges of `MAX_TASKS` steps, laid out so that one is centred on the highest step.
        let highest = piece.clone().max_by_key(|&step| usage[step]).unwrap_or(piece.start);
        let mut start = piece.start;
        for end in piece.start + 1..=piece.end {
            if end == piece.end || end.abs_diff(highest) % MAX_TASKS == MAX_TASKS / 2 {
                subproblems.push(Subproblem {
                    steps: start..end,
                    is_whole_piece: false,
                });
                start = end;
            }
        }
    }
    subproblems
}

/// The ranges of steps that end with a cut point, or with the last step.
///
/// A step is a cut point if every earlier one has a successor at or before it, and every later one has a predecessor
/// at or after it. By induction, all the earlier ones then lead to it, and it leads to all the later ones.
fn pieces(dag: &Dag, order: &[TaskId]) -> Vec<Range<usize>> {
    let count = order.len();
    let mut step_of = dag.task_map(0);
    for (step, &task) in order.iter().enumerate() {
        step_of[task] = step;
    }
    let mut first_successor = vec![count; count];
    // For each step, the earliest at which it or any later one has its operands.
    let mut earliest_ready = vec![count; count + 1];
    for (step, &task) in order.iter().enumerate().rev() {
        let mut ready = 0;
        for writer in dag.predecessors(task) {
            first_successor[step_of[writer]] = step;
            ready = ready.max(step_of[writer] + 1);
        }
        earliest_ready[step] = ready.min(earliest_ready[step + 1]);
    }

    let mut pieces = Vec::new();
    let mut start = 0;
    // The latest of the first successors of the steps so far.
    let mut awaited = 0;
    for step in 0..count {
        let is_cut_point = awaited <= step && earliest_ready[step + 1] > step;
        if is_cut_point || step + 1 == count {
            pieces.push(start..step + 1);
            start = step + 1;
        }
        awaited = awaited.max(first_successor[step]);
    }
    pieces
}

/// What is live where one subproblem ends and the next begins. Reordering within subproblems leaves it true.
pub struct Boundaries {
    /// The last step that uses each variable. It is past the end for one that is kept.
    last_use: IdMap<VariableId, usize>,
    live_before: Vec<u64>,
}

impl Boundaries {
    pub fn new(dag: &Dag, order: &[TaskId]) -> Self {
        let problem = dag.problem;
        let mut last_use = problem.variables.with_all(0);
        for (step, &task) in order.iter().chain(&[dag.exit()]).enumerate() {
            for variable in dag.task(task).variables() {
                last_use[variable] = step;
            }
        }

        let mut live = problem.total_bytes(&dag.task(dag.entry()).writes);
        let mut live_before = Vec::with_capacity(order.len());
        for (step, &task) in order.iter().enumerate() {
            live_before.push(live);
            live += problem.total_bytes(&dag.task(task).writes);
            for variable in dag.task(task).variables() {
                if last_use[variable] == step {
                    live -= problem.bytes(variable);
                }
            }
        }
        Self { last_use, live_before }
    }

    pub fn live_bytes_before(&self, steps: &Range<usize>) -> u64 {
        self.live_before[steps.start]
    }

    pub fn is_needed_after(&self, variable: VariableId, steps: &Range<usize>) -> bool {
        self.last_use[variable] >= steps.end
    }
}
