//! `chunk`: computes the regions around the peak piece by piece, so that their large values never exist whole.
//!
//! It finds [candidate](candidates) regions once, each with its [curve] of bytes against cost. For each level it takes
//! the cheapest [cover] of the steps above that level, and those plans form the [frontier]. Only then does the goal come
//! in, as a [choice] among them, so that no two goals get answers that contradict each other.
//!
//! `docs/design/chunk.md` works through an example.

mod candidates;
mod choice;
mod cover;
mod curve;
mod emit;
mod frontier;
mod member;
mod outline;
mod rebuild;
mod region;
mod relay;
mod shapes;
mod sizing;
mod staging;
mod survey;
mod variant;

use choice::{Chooser, Trial};
use frontier::{Frontier, Plan, Search};
use lowtide_core::analysis::{Liveness, Timeline};
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, register_pass};
use lowtide_ops::{Builder, CHUNKED};
use serde::{Deserialize, Serialize};
use survey::Counting;

/// The work of building a frontier, and of trying its plans.
const FRONTIER_WORK: u64 = 6_000_000_000;
const CHOICE_WORK: u64 = 6_000_000_000;

/// Plans that leave idle values to recomputation are tried if those are more than one part in this many of the peak.
const MUCH_IDLE: u64 = 10;
/// Unless the others are less than one part in this many of the budget.
const LITTLE_BUSY: u64 = 100;
/// A value is small if it is less than one part in this many of the peak.
const SMALL_VALUE: u64 = 1_000;
/// Another plan is worth a remark if it is smaller by one part in this many.
const MUCH_SMALLER: u64 = 10;

#[derive(Default, Serialize, Deserialize)]
struct Chunk;

register_pass!(
    "chunk",
    Chunk,
    about("computes the regions around the peak piece by piece"),
    decides(Decision::Tiling)
);

impl Pass for Chunk {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let has_axes = |graph: &&Graph| graph.nodes().any(|(id, _)| !graph.site(id).axes().is_empty());
        if !cx.graph().with_bodies().iter().any(has_axes) {
            return Ok(());
        }
        if cx.graph().opset() < Builder::FIRST_OPSET {
            let opset = Builder::FIRST_OPSET;
            cx.note(format!(
                "chunks need opset {opset} or later, to which `onnx.version_converter` can take a model"
            ));
            return Ok(());
        }
        if is_for_recomputation(cx) {
            cx.note("on a graph this large, a peak of many small values is left to recomputation");
            return Ok(());
        }
        let mut plan = choose(cx)?;
        if cx.will_spill() {
            plan = staging::better_plan(cx, plan)?;
        }
        let Some(plan) = plan else { return Ok(()) };
        let added = count_regions(&plan).saturating_sub(count_regions(cx.graph()));
        cx.rewrite_many("regions chunked", added, |edit| {
            edit.replace_graph(plan);
            Ok(())
        })?;
        Ok(())
    }
}

/// Whether the search would spend all its work on regions that span much of the graph, to do what recomputation does.
fn is_for_recomputation(cx: &Context) -> bool {
    if !cx.will_decide(Decision::Recomputation)
        || cx.will_spill()
        || Chooser::has_work_to_spare(cx, &cx.work(CHOICE_WORK))
    {
        return false;
    }
    let liveness = cx.analysis::<Liveness>();
    let largest = liveness.buffers().iter().map(|buffer| buffer.bytes).max();
    largest.unwrap_or(0) < cx.analysis::<Timeline>().peak() / SMALL_VALUE
}

/// The chunked graph that is best for the goal, unless that is the graph as it is.
fn choose(cx: &Context) -> Result<Option<Graph>> {
    let budget = cx.goal().bytes;
    let sharing = cx.sharing_to_come();
    let mut work = cx.work(FRONTIER_WORK);
    let mut search = Search {
        settings: cx.settings().clone(),
        sharing: sharing.as_ref(),
        counting: Counting::All,
        work: &mut work,
        dim: free_dimension(cx.graph()),
        is_in_region: false,
    };
    let survey = search.survey(cx.graph());
    let peak = survey.peak();
    let fits = budget.is_some_and(|budget| peak <= budget) && cx.settings().target.lowering().is_empty();
    if fits || peak <= survey.floor() {
        return Ok(None);
    }
    let frontier = Frontier::new(&mut search, cx.graph());
    let busy = busy_frontier(cx, &mut search, peak);
    let work = cx.work(CHOICE_WORK);
    // Without a plan, a trial would serve only the remarks.
    if !frontier.plans.iter().any(Plan::changes_graph) && busy.is_none() && !Chooser::has_work_to_spare(cx, &work) {
        return Ok(None);
    }
    let mut chooser = Chooser::new(cx, work)?;
    chooser.search(&frontier);
    if let Some((frontier, highest)) = &busy {
        chooser.sample(frontier, *highest);
    }

    let mut best = chooser.best();
    if budget.is_none() && cx.goal().process.is_none() && !shows_in_runtime(cx, &chooser.given, best) {
        best = &chooser.given;
    }
    if let Some(error) = &chooser.refusal {
        cx.note(format!(
            "a plan was dropped, since the target cannot take it: {}",
            error.message()
        ));
    }
    let interface = cx.graph().inputs().iter().chain(cx.graph().outputs());
    let floor = interface.map(|&value| cx.graph().bytes(value)).sum();
    if best.peak > budget.unwrap_or(0).max(floor) && !cx.will_spill() {
        explain(cx, &frontier, &chooser, best);
    }
    Ok(best.graph.clone())
}

/// The plans that leave idle values to recomputation, if those may pay, and the highest level that is worth a try.
fn busy_frontier(cx: &Context, search: &mut Search, peak: u64) -> Option<(Frontier, u64)> {
    if !cx.will_decide(Decision::Recomputation) {
        return None;
    }
    search.counting = Counting::WithoutIdle;
    let busy_peak = search.survey(cx.graph()).peak();
    let budget = cx.goal().bytes;
    if busy_peak >= peak - peak / MUCH_IDLE || busy_peak < budget.unwrap_or(0) / LITTLE_BUSY {
        return None;
    }
    // The lower the level, the more room is left for values that need not be recomputed.
    let highest = budget.unwrap_or(u64::MAX).min(busy_peak - busy_peak / MUCH_IDLE);
    Some((Frontier::new(search, cx.graph()), highest))
}

/// A name that no dimension has, with or without the underscores that nested regions add.
fn free_dimension(graph: &Graph) -> String {
    let (plain, bounded) = graph.dimension_names();
    let is_free = |dim: &String| {
        !plain
            .iter()
            .chain(&bounded)
            .any(|name| name.trim_end_matches('_') == dim)
    };
    let numbered = (2..).map(|number| format!("chunk{number}"));
    std::iter::once("chunk".to_owned())
        .chain(numbered)
        .find(is_free)
        .unwrap_or_default()
}

/// Whether a plan saves enough of the temporaries to show in the target's real memory.
fn shows_in_runtime(cx: &Context, given: &Trial, plan: &Trial) -> bool {
    let outputs: u64 = cx
        .graph()
        .outputs()
        .iter()
        .map(|&output| cx.graph().bytes(output))
        .sum();
    let temporaries = given.real.saturating_sub(outputs);
    given.real.saturating_sub(plan.real) as f64 >= temporaries as f64 * cx.settings().target.least_gain()
}

/// Says what keeps a plan from being smaller.
fn explain(cx: &Context, frontier: &Frontier, chooser: &Chooser, best: &Trial) {
    let much_smaller = best.peak - best.peak / MUCH_SMALLER;
    if let Some(next) = chooser
        .cheapest_within(much_smaller)
        .filter(|next| next.cost > best.cost && best.cost > 0.0)
    {
        let more = 100.0 * (next.cost / best.cost - 1.0);
        cx.note(format!(
            "other chunks would reach {}, for {more:.1}% more cost",
            format_bytes(next.peak)
        ));
    } else if cx.goal().cost.is_some() && frontier.cheapest_within(much_smaller).is_some() {
        cx.note("smaller chunks would cost more than is allowed");
    } else if let Some((label, has_axes)) = &frontier.obstacle {
        let reason = if !has_axes {
            "it has no axis to cut"
        } else if cx.settings().exact {
            "what must stay whole is too large, along each axis that --exact lets it cut"
        } else {
            "along each of its axes, what must stay whole is too large"
        };
        cx.note(format!("the peak is not chunked lower at `{label}`: {reason}"));
    }
}

fn count_regions(graph: &Graph) -> usize {
    let graphs = graph.with_bodies();
    graphs
        .iter()
        .flat_map(|graph| graph.nodes())
        .filter(|(_, node)| node.op == CHUNKED)
        .count()
}
