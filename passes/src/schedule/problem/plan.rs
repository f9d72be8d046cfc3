//! A problem's answers, and the memory model that scores them.

use lowtide_core::ir::IdMap;

use super::{Problem, TaskId, VariableId};

/// The task of each step, and what running them takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub steps: Vec<TaskId>,
    pub peak: u64,
    /// The cost of the repeats.
    pub extra_cost: f64,
    /// Whether the search has proved that it could find no better.
    pub is_optimal: bool,
}

impl Plan {
    pub fn new(problem: &Problem, steps: Vec<TaskId>) -> Self {
        // Without steps, every variable is an input, and those take their room all the same.
        let all_inputs = || problem.variables.values().map(|variable| variable.bytes).sum();
        let peak = simulate(problem, &steps).into_iter().max().unwrap_or_else(all_inputs);

        let mut has_run = problem.tasks.with_all(false);
        let mut extra_cost = 0.0;
        for &task in &steps {
            if has_run[task] {
                extra_cost += problem.tasks[task].cost;
            }
            has_run[task] = true;
        }
        Self {
            steps,
            peak,
            extra_cost,
            is_optimal: false,
        }
    }

    /// Each task once, in the order of the problem.
    pub fn given(problem: &Problem) -> Self {
        Self::new(problem, problem.tasks.ids().collect())
    }
}

/// The live bytes at each step.
///
/// This is the usual backward liveness analysis: a variable comes to life at its last read, and dies at its write.
pub fn simulate(problem: &Problem, steps: &[TaskId]) -> Vec<u64> {
    let kept = || problem.variables.values().filter(|variable| variable.is_kept);
    let mut live_bytes: u64 = kept().map(|variable| variable.bytes).sum();
    let mut is_live: IdMap<VariableId, bool> = problem.variables.values().map(|variable| variable.is_kept).collect();
    let mut was_ever_live = is_live.clone();

    let mut usage = vec![0; steps.len()];
    for (step, &task) in steps.iter().enumerate().rev() {
        let task = &problem.tasks[task];
        let shared = problem.shared_bytes(task, |read| !is_live[read]);
        for variable in task.variables() {
            if !is_live[variable] {
                is_live[variable] = true;
                was_ever_live[variable] = true;
                live_bytes += problem.bytes(variable);
            }
        }
        usage[step] = live_bytes + task.workspace - shared;
        for &variable in &task.writes {
            is_live[variable] = false;
            live_bytes -= problem.bytes(variable);
        }
    }

    // An input that nothing needs is live at the first step only.
    if let Some(first) = usage.first_mut() {
        let unread_inputs = problem.variables.ids().filter(|&variable| !was_ever_live[variable]);
        *first += unread_inputs.map(|input| problem.bytes(input)).sum::<u64>();
    }
    usage
}
