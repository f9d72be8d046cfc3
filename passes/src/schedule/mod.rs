//! `schedule` and `recompute`: the passes that choose the steps. `docs/design/schedule.md` works through an example.
//!
//! Both [translate] the graph into a bare [problem] of tasks, search for a plan, and [emit] it. `schedule` looks for
//! the best [order] of the tasks. [`recompute`] may also run a task again, so that its result need not be held in the
//! meantime, which is known as rematerialization.
//!
//! The searches know nothing of the IR. Their results depend on their arguments alone: [random] numbers are seeded, and
//! effort is counted in [charges](charge) and not in time.

mod charge;
mod emit;
mod order;
mod problem;
mod random;
mod recompute;
mod sharing;
#[cfg(test)]
mod tests;
mod translate;

use lowtide_core::analysis::Timeline;
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, Work, register_pass};
use serde::{Deserialize, Serialize};

use emit::emit;
use order::{ALWAYS_EXACT, find_order};
use problem::{Plan, Problem, simulate};
use recompute::{Tradeoff, rematerialize};
use translate::{Translation, Views};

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
/// Where spilling competes, recomputation is tried for each multiple of one part in this many of what it can save.
const SHARES: u64 = 4;

#[derive(Default, Serialize, Deserialize)]
struct Schedule;

register_pass!(
    "schedule",
    Schedule,
    about("orders the nodes so that less is live at once"),
    decides(Decision::Order),
    advised_as("Running the nodes in another order"),
    keeps_arithmetic()
);

impl Pass for Schedule {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        // Where every node can be ordered exactly, views are too.
        let views = if cx.graph().nodes().count() <= ALWAYS_EXACT {
            Views::AsTasks
        } else {
            Views::Floating
        };
        let translation = translate(cx, views);
        let problem = &translation.problem;

        let plan = find_order(problem, &mut allowance(cx, problem, SCHEDULE_CAP));
        if plan.is_optimal && translation.is_exact && plan.peak <= translation.given_peak {
            cx.note("the order is optimal");
        }
        if plan.peak < translation.given_peak {
            cx.rewrite("orders changed", |edit| emit(edit, &translation, &plan.steps))?;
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
    decides(Decision::Recomputation),
    advised_as("Recomputing values that idle across the peak"),
    keeps_arithmetic()
);

impl Pass for Recompute {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let budget = cx.goal().bytes;
        let meets_budget = |peak| budget.is_some_and(|budget| peak <= budget);
        if meets_budget(cx.analysis::<Timeline>().peak()) {
            return Ok(());
        }
        // The sharing that is to come may be enough.
        let translation = translate(cx, Views::Floating);
        if meets_budget(translation.given_peak) {
            return Ok(());
        }

        let mut plan = plan_for_goal(cx, &translation);
        if cx.will_spill() {
            plan = share_with_spilling(cx, &translation, plan)?;
        } else if !meets_budget(plan.peak) {
            explain_peak(cx, &translation, &plan);
        }
        if plan.peak < translation.given_peak {
            let repeats = plan.steps.len() - translation.problem.tasks.len();
            cx.rewrite_many("nodes repeated", repeats, |edit| emit(edit, &translation, &plan.steps))?;
        }
        Ok(())
    }
}

/// The problem of a graph. Its prefetches stay, unless the budget leaves no room for them.
fn translate(cx: &Context, views: Views) -> Translation {
    let mut translation = Translation::new(&cx.analyses(), cx.sharing_to_come().as_ref(), views);
    if cx.goal().bytes.is_none_or(|budget| translation.given_peak <= budget) {
        translation.keep_prefetches(&cx.analyses());
    }
    translation
}

/// The plan that comes out best once a later pass has spilled the rest: the `lowest`, none at all, or one in between.
fn share_with_spilling(cx: &Context, translation: &Translation, lowest: Plan) -> Result<Plan> {
    let problem = &translation.problem;
    let mut plans = vec![Plan::given(problem)];
    let saving = translation.given_peak.saturating_sub(lowest.peak);
    if saving == 0 {
        return Ok(lowest);
    }
    for part in 1..SHARES {
        let tradeoff = Tradeoff::Budget(translation.given_peak - saving / SHARES * part);
        plans.push(rematerialize(
            problem,
            tradeoff,
            &mut allowance(cx, problem, RECOMPUTE_CAP / SHARES),
        ));
    }
    plans.push(lowest);
    let mut best = None;
    for mut plan in plans {
        let mut graph = cx.graph().clone();
        if plan.extra_cost > 0.0 || plan.peak < translation.given_peak {
            emit(&mut graph.edit(), translation, &plan.steps)?;
        } else {
            plan.peak = translation.given_peak;
        }
        let figures = cx.outlook(graph)?;
        let rank = cx.goal().rank(figures.peak, figures.cost.unwrap_or(0.0));
        if best.as_ref().is_none_or(|(best, _)| rank < *best) {
            best = Some((rank, plan));
        }
    }
    Ok(best.map_or_else(|| Plan::given(problem), |(_, plan)| plan))
}

fn allowance(cx: &Context, problem: &Problem, cap: u64) -> Work {
    let tasks = problem.tasks.len() as u64;
    let for_pairs = (WORK_PER_PAIR * tasks).saturating_mul(tasks);
    cx.work(for_pairs.min(cap) + WORK_PER_TASK * tasks)
}

/// The cheapest plan for the goal's budget. If there is no budget, or that plan costs more than the goal allows, the
/// lowest plan within the goal's cost.
fn plan_for_goal(cx: &Context, translation: &Translation) -> Plan {
    let problem = &translation.problem;
    let search = |tradeoff| rematerialize(problem, tradeoff, &mut allowance(cx, problem, RECOMPUTE_CAP));
    let overhead = cx.goal().cost.map(|cost| (cost - translation.given_cost).max(0.0));
    if let Some(mut budget) = cx.goal().bytes {
        if problem.tasks.len() > MANY_TASKS && cx.will_decide(Decision::Offsets) {
            budget -= budget / HEADROOM;
        }
        let plan = search(Tradeoff::Budget(budget));
        if overhead.is_none_or(|overhead| plan.extra_cost <= overhead) {
            return plan;
        }
    }
    search(Tradeoff::Overhead(overhead.unwrap_or(0.0)))
}

/// Remarks on the nodes whose results idle across the plan's peak because they must not be repeated.
fn explain_peak(cx: &Context, translation: &Translation, plan: &Plan) {
    let problem = &translation.problem;
    let Some(peak_step) = simulate(problem, &plan.steps)
        .iter()
        .position(|&bytes| bytes == plan.peak)
    else {
        return;
    };
    // A variable idles if it is read after the peak, but not at it.
    let mut is_idle = problem.variables.with_all(false);
    for &task in &plan.steps[peak_step + 1..] {
        for &variable in &problem.tasks[task].reads {
            is_idle[variable] = true;
        }
    }
    for &variable in &problem.tasks[plan.steps[peak_step]].reads {
        is_idle[variable] = false;
    }

    for &task in &plan.steps[..peak_step] {
        let Some(obstacle) = translation.obstacles[task] else {
            continue;
        };
        let idle = problem.tasks[task].writes.iter().filter(|&&variable| is_idle[variable]);
        let bytes = problem.total_bytes(idle);
        if bytes > 0 {
            let remark = format!(
                "not repeated, though {} idle across the peak: {obstacle}",
                format_bytes(bytes)
            );
            cx.remark(translation.nodes[task], remark);
        }
    }
}
