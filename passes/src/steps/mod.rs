//! `schedule` and `recompute`: the passes that choose the steps.
//!
//! Both turn the graph into a bare problem of [tasks], [search] it, and [emit] the plan that they find.

mod emit;
#[cfg(test)]
mod random_graph;
mod search;
mod tasks;
#[cfg(test)]
mod tests;

use lowtide_core::pass::{Context, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, Work, register_pass};
use search::{ALWAYS_EXACT, Aim, Plan};
use serde::{Deserialize, Serialize};
use tasks::Tasks;

/// A search gets this much work for each pair of tasks, which is enough to go through a small graph, up to its cap.
const WORK_PER_PAIR: u64 = 25_000;
const SCHEDULE_CAP: u64 = 400_000_000;
const RECOMPUTE_CAP: u64 = 450_000_000;
/// On top of that, so that large graphs get a few passes over each task.
const WORK_PER_TASK: u64 = 10_000;
/// With more tasks than this, an arena seldom comes down to the peak, and another attempt at the budget is slow.
const MANY_TASKS: usize = 5_000;
/// So they leave one part in this many of the budget for fragmentation.
const HEADROOM: u64 = 200;

fn allowance(cx: &Context, tasks: &Tasks, cap: u64) -> Work {
    let count = tasks.nodes.len() as u64;
    cx.work((WORK_PER_PAIR * count).saturating_mul(count).min(cap) + WORK_PER_TASK * count)
}

#[derive(Default, Serialize, Deserialize)]
struct Schedule;

register_pass!("schedule", Schedule, about("orders the nodes so that less is live at once"), keeps_arithmetic());

impl Pass for Schedule {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        // Where every node can be ordered exactly, views are too.
        let tasks = Tasks::of(cx, cx.graph().nodes().count() > ALWAYS_EXACT);
        let plan = search::schedule(&tasks.problem, &mut allowance(cx, &tasks, SCHEDULE_CAP));
        if plan.proved_optimal && tasks.is_exact && plan.peak <= tasks.peak {
            cx.note("the order is optimal");
        }
        if plan.peak < tasks.peak {
            cx.rewrite("orders changed", |edit| emit::emit(edit, &tasks, &plan.steps))?;
        }
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Recompute;

register_pass!(
    "recompute",
    Recompute,
    about("drops values and computes them again later, to meet the budget or within the overhead"),
    keeps_arithmetic()
);

impl Pass for Recompute {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let (tasks, goal) = (Tasks::of(cx, true), cx.goal());
        if goal.bytes.is_some_and(|budget| tasks.peak <= budget) {
            return Ok(());
        }
        let search = |aim| search::recompute(&tasks.problem, aim, &mut allowance(cx, &tasks, RECOMPUTE_CAP));
        let overhead = goal.cost.map(|cost| (cost - tasks.cost).max(0.0));
        let leaves_room = tasks.nodes.len() > MANY_TASKS && cx.runs_later("place");
        let aim = |budget| Aim::Budget(if leaves_room { budget - budget / HEADROOM } else { budget });
        let for_budget = goal.bytes.map(aim).map(search);
        let is_affordable = |plan: &Plan| overhead.is_none_or(|overhead| plan.extra_cost <= overhead);
        let plan = for_budget.filter(is_affordable).unwrap_or_else(|| search(Aim::Overhead(overhead.unwrap_or(0.0))));
        if goal.bytes.is_none_or(|budget| plan.peak > budget) {
            explain_peak(cx, &tasks, &plan);
        }
        if plan.peak < tasks.peak {
            let repeated = plan.steps.len() - tasks.nodes.len();
            cx.rewrite_many("nodes repeated", repeated, |edit| emit::emit(edit, &tasks, &plan.steps))?;
        }
        Ok(())
    }
}

/// Remarks on the nodes whose results idle across the plan's peak because they must not be repeated.
fn explain_peak(cx: &Context, tasks: &Tasks, plan: &Plan) {
    let problem = &tasks.problem;
    let Some(peak) = search::simulate(problem, &plan.steps).iter().position(|&bytes| bytes == plan.peak) else {
        return;
    };
    let mut is_idle = vec![false; problem.tensors.len()];
    for (step, &task) in plan.steps.iter().enumerate().skip(peak).rev() {
        problem.tasks[task].reads.iter().for_each(|&tensor| is_idle[tensor] = step > peak);
    }
    for &task in &plan.steps[..peak] {
        let idle = problem.tasks[task].writes.iter().filter(|&&tensor| is_idle[tensor]);
        let bytes: u64 = idle.map(|&tensor| problem.tensors[tensor].bytes).sum();
        if let (Some(obstacle), 1..) = (tasks.obstacles[task], bytes) {
            cx.remark(
                tasks.nodes[task],
                format!("not repeated, though {} idle across the peak: {obstacle}", format_bytes(bytes)),
            );
        }
    }
}
