//! `schedule` and `recompute`: the passes that choose the steps.
//!
//! Both turn the graph into a bare problem of [tasks], [search] it, and [emit] the plan that they find.

mod emit;
mod search;
mod tasks;

use lowtide_core::pass::{Context, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, register_pass};
use search::{Aim, Plan};
use serde::{Deserialize, Serialize};
use tasks::Tasks;

#[derive(Default, Serialize, Deserialize)]
struct Schedule;

register_pass!("schedule", Schedule, about("orders the nodes so that less is live at once"), keeps_arithmetic());

impl Pass for Schedule {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let tasks = Tasks::of(cx);
        let plan = search::schedule(&tasks.problem, &mut cx.work(1_000_000_000));
        if plan.proved_optimal && tasks.is_exact {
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
        let (tasks, goal) = (Tasks::of(cx), cx.goal());
        if goal.bytes.is_some_and(|budget| tasks.peak <= budget) {
            return Ok(());
        }
        let search = |aim| search::recompute(&tasks.problem, aim, &mut cx.work(500_000_000));
        let allowance = goal.cost.map(|cost| (cost - tasks.cost).max(0.0));
        let for_budget = goal.bytes.map(|budget| search(Aim::Budget(budget)));
        let is_affordable = |plan: &Plan| allowance.is_none_or(|allowance| plan.extra_cost <= allowance);
        let plan = for_budget.filter(is_affordable).unwrap_or_else(|| search(Aim::Overhead(allowance.unwrap_or(0.0))));
        if goal.bytes.is_none_or(|budget| plan.peak > budget) {
            explain_peak(cx, &tasks, &plan);
        }
        if plan.peak < tasks.peak {
            let repeated = cx.rewrite("", |edit| emit::emit(edit, &tasks, &plan.steps))?;
            cx.count("nodes repeated", repeated.map_or(0, |()| (plan.steps.len() - tasks.nodes.len()) as u64));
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
