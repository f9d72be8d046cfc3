//! `spill`: fits the main space into the budget by moving values to the others, and adds the moves that a graph lacks.
//!
//! A [survey] finds when each value is needed where. That is [translated](translate) into a bare [problem], which a
//! [search] solves for the least cost of traffic. The moves are [emitted](emit), subgraphs that are too large get
//! their turn, and last the loads are [started early](prefetch). `docs/design/spill.md` works through an example.

mod emit;
mod job;
mod prefetch;
mod problem;
mod room;
mod search;
mod survey;
mod translate;

use lowtide_core::analysis::{Analyses, Cost, Timeline};
use lowtide_core::check::check_access;
use lowtide_core::ir::{Graph, Space};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

use job::{Job, Plan, UNLIMITED};

/// The work of one search at default effort.
const WORK: u64 = 250_000_000;
/// Where the goal is a cost, this many budgets are tried, each with a share of the work.
const BISECTIONS: u64 = 8;

#[derive(Serialize, Deserialize)]
struct Spill {
    /// Whether loads start early, where there is room.
    prefetch: bool,
}

impl Default for Spill {
    fn default() -> Self {
        Self { prefetch: true }
    }
}

register_pass!(
    "spill",
    Spill,
    about("moves values to a slower space and back, to meet the budget with the least traffic"),
    decides(Decision::Spilling),
    keeps_arithmetic()
);

impl Pass for Spill {
    fn run(&self, cx: &mut Context) -> Result<()> {
        if !cx.graph().has_several_spaces() {
            cx.note("there is no other space to move values to; --space declares one");
            return Ok(());
        }
        let main = cx.graph().space(Space::MAIN);
        let alignment = main.and_then(|main| main.alignment).unwrap_or(cx.settings().alignment);
        let job = Job {
            settings: cx.settings().clone(),
            sharing: cx.sharing_to_come(),
            padding: if cx.will_decide(Decision::Offsets) {
                alignment
            } else {
                1
            },
            prefetches: self.prefetch,
        };
        if check_access(cx.graph()).is_err() {
            cx.insist();
        }
        let plan = plan_for_goal(cx, &job)?;
        if plan.graph == *cx.graph() {
            return Ok(());
        }
        let added = count_moves(&plan.graph).saturating_sub(count_moves(cx.graph()));
        let made = cx.rewrite_many("moves added", added, |edit| {
            edit.replace_graph(plan.graph);
            Ok(())
        })?;
        if made.is_some() {
            cx.count("loads started early", plan.prefetches as u64);
        }
        Ok(())
    }
}

fn count_moves(graph: &Graph) -> usize {
    let in_one = |graph: &Graph| graph.nodes().filter(|&(id, _)| graph.site(id).is_move()).count();
    graph.with_bodies().into_iter().map(in_one).sum()
}

/// The plan for the goal's budget. If there is none, or that plan costs too much, the smallest within the goal's cost.
fn plan_for_goal(cx: &Context, job: &Job) -> Result<Plan> {
    let goal = cx.goal();
    let figures = |plan: &Plan| {
        let shared = job.foresee(&plan.graph);
        let analyses = Analyses::new(&shared, &job.settings);
        let cost = analyses.get::<Cost>().total().unwrap_or(0.0);
        (
            analyses.get::<Timeline>().peak(),
            goal.cost.is_none_or(|limit| cost <= limit),
        )
    };
    if let Some(budget) = goal.bytes {
        let mut plan = job.plan(cx.graph(), budget, Vec::new(), &mut cx.work(WORK))?;
        // Where some step is too large in any case, the others need go no lower than it.
        let (peak, _) = figures(&plan);
        if peak > budget {
            let eased = job.plan(cx.graph(), peak, Vec::new(), &mut cx.work(WORK))?;
            if figures(&eased).0 <= peak {
                plan = eased;
            }
        }
        if figures(&plan).1 {
            return Ok(plan);
        }
    }
    let mut best = job.plan(cx.graph(), UNLIMITED, Vec::new(), &mut cx.work(0))?;
    let mut low = goal.bytes.unwrap_or(0);
    let mut high = figures(&best).0;
    for _ in 0..BISECTIONS {
        let budget = low.midpoint(high);
        let plan = job.plan(cx.graph(), budget, Vec::new(), &mut cx.work(WORK / BISECTIONS))?;
        match figures(&plan) {
            (peak, true) if peak < high => {
                high = peak;
                best = plan;
            }
            _ => low = budget,
        }
    }
    Ok(best)
}
