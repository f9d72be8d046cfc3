//! `chunk`: computes the regions around the peak piece by piece, so that their large values never exist whole.
//!
//! Given a level, a [descent] covers every step above it with [regions](region), each the cheapest for the bytes that
//! it takes off. A budget is that level; without one, bisection finds the lowest level that the overhead pays for.
//! Where `recompute` follows, there are also descents that leave idle values to it, and the plans are compared by
//! what the rest of the pipeline makes of them.

mod descent;
mod emit;
mod estimate;
mod member;
mod outline;
mod region;
mod terrain;

use descent::{Aim, Descent};
use lowtide_core::ir::{DType, Fact, Graph, NodeId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::{Error, Result, register_pass};
use lowtide_ops::{Builder, CHUNKED};
use serde::{Deserialize, Serialize};
use terrain::Counting;

const WORK: u64 = 4_000_000_000;

/// Each region takes a survey of the whole graph, so on a larger one the work would be spent after a few.
const MAX_NODES: usize = 30_000;

/// Bisection stops when the bytes of the temporaries are known to within this factor.
const PRECISION: f64 = 1.08;

/// How often a budget is aimed at, where the lowered plan comes out above it.
const ATTEMPTS: usize = 4;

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
        } else if cx.graph().opset() < Builder::FIRST_OPSET {
            cx.note(format!(
                "chunks need opset {} or later, to which `onnx.version_converter` can take a model",
                Builder::FIRST_OPSET
            ));
            return Ok(());
        } else if cx.graph().nodes().count() > MAX_NODES {
            cx.note(format!("a graph of over {MAX_NODES} nodes is not chunked"));
            return Ok(());
        }
        let (plain, bounded) = cx.graph().dimension_names();
        let is_free = |dim: &String| {
            !plain
                .iter()
                .chain(&bounded)
                .any(|name| name.trim_end_matches('_') == dim)
        };
        let dim = ["chunk".to_owned()]
            .into_iter()
            .chain((2..).map(|n| format!("chunk{n}")))
            .find(is_free)
            .unwrap_or_default();
        let descent = Descent {
            work: cx.work(WORK),
            sharing: cx.sharing_to_come(),
            dim,
            obstacle: None,
        };
        let mut search = Search {
            cx,
            descent,
            base: with_shapes_from_inputs(cx.graph()),
            refusal: None,
        };
        let mut plans = search.plans()?;
        let Search { descent, refusal, .. } = search;
        if let Some(error) = refusal {
            cx.note(format!(
                "a plan was dropped, since the target cannot take it: {}",
                error.message()
            ));
        } else if let Some((label, reason)) = descent.obstacle {
            cx.note(format!("the peak is not chunked lower at `{label}`: {reason}"));
        }

        if cx.will_decide(Decision::Recomputation) && !plans.is_empty() {
            let rank = |graph: &Graph| {
                cx.outlook(graph.clone())
                    .map(|end| cx.goal().rank(end.peak, end.cost.unwrap_or(0.0)))
            };
            let mut best = rank(cx.graph())?;
            for plan in std::mem::take(&mut plans) {
                let rank = rank(&plan)?;
                if rank < best {
                    best = rank;
                    plans = vec![plan];
                }
            }
        }
        let Some(mut plan) = plans.pop() else { return Ok(()) };
        // A runtime warns of each stored shape that the chunks no longer read.
        plan.edit().remove_dead_code();
        let regions = |graph: &Graph| {
            graph
                .with_bodies()
                .iter()
                .flat_map(|g| g.nodes())
                .filter(|(_, n)| n.op == CHUNKED)
                .count()
        };
        cx.rewrite_many(
            "regions chunked",
            regions(&plan).saturating_sub(regions(cx.graph())),
            |edit| {
                edit.replace_graph(plan);
                Ok(())
            },
        )
        .map(drop)
    }
}

struct Search<'a, 'c> {
    cx: &'a Context<'c>,
    descent: Descent,
    base: Graph,
    /// Why the target could not take a plan.
    refusal: Option<Error>,
}

impl Search<'_, '_> {
    fn plans(&mut self) -> Result<Vec<Graph>> {
        let budget = self.cx.goal().bytes;
        let peak = self.peak(Counting::All);
        if budget.is_some_and(|budget| peak <= budget) {
            return Ok(Vec::new());
        }
        let mut plans = Vec::from_iter(self.lowest(budget, peak)?);
        let firm = if self.cx.will_decide(Decision::Recomputation) {
            self.peak(Counting::Firm)
        } else {
            peak
        };
        if firm < peak - peak / 10 {
            // The lower the level, the more room is left for values that need not be recomputed.
            let highest = budget.unwrap_or(firm).min(firm - firm / 8);
            for level in [highest, highest / 2, highest / 4, highest / 8] {
                let Some((plan, _)) = self.reach(Counting::Firm, level)? else {
                    break;
                };
                plans.push(plan);
            }
        }
        Ok(plans)
    }

    fn peak(&mut self, counting: Counting) -> u64 {
        self.descent.survey(&self.base, self.cx.settings(), counting).peak()
    }

    /// A plan for the level, and its peak. Both that and its cost are those after the target's lowering.
    fn reach(&mut self, counting: Counting, level: u64) -> Result<Option<(Graph, u64)>> {
        let max_cost = self.cx.goal().cost.unwrap_or(f64::INFINITY);
        let plan = self.descent.reach(
            &self.base,
            self.cx.settings(),
            Aim {
                level,
                counting,
                max_cost,
            },
        )?;
        match plan {
            Some((plan, _)) if !self.cx.settings().target.lowering().is_empty() => {
                let end = self
                    .cx
                    .outlook(plan.clone())
                    .map_err(|error| self.refusal = Some(error))
                    .ok();
                Ok(end
                    .filter(|end| end.cost.is_none_or(|cost| cost <= max_cost))
                    .map(|end| (plan, end.peak)))
            }
            plan => Ok(plan),
        }
    }

    /// A plan within the budget. It aims lower by twice what a lowering has added.
    fn fitting(&mut self, budget: u64) -> Result<Option<Graph>> {
        let mut level = budget;
        for _ in 0..ATTEMPTS {
            match self.reach(Counting::All, level)? {
                Some((_, peak)) if peak > budget => level = level.saturating_sub(2 * (peak - budget)),
                plan => return Ok(plan.map(|(plan, _)| plan)),
            }
        }
        Ok(None)
    }

    /// The plan for the budget, or else the one with the lowest level.
    fn lowest(&mut self, budget: Option<u64>, peak: u64) -> Result<Option<Graph>> {
        if let Some(plan) = budget.map(|budget| self.fitting(budget)).transpose()?.flatten() {
            return Ok(Some(plan));
        }
        // No plan goes below the outputs, so the search is over what it may hold besides.
        let outputs = self
            .base
            .outputs()
            .iter()
            .map(|&output| self.base.bytes(output))
            .sum::<u64>()
            .min(peak);
        let first = ((peak - outputs) as f64 * (1.0 - self.cx.settings().target.least_gain())) as u64;
        let plan = if first > 0 {
            self.reach(Counting::All, outputs + first)?
        } else {
            None
        };
        let Some((mut best, reached)) = plan.filter(|&(_, reached)| reached < peak) else {
            return Ok(None);
        };
        let floor = budget.unwrap_or(0).saturating_sub(outputs);
        let mut reached = reached.saturating_sub(outputs).min(first);
        let mut failures = Vec::new();
        let mut has_leapt = false;
        while !self.descent.work.is_spent() {
            let failed = failures
                .iter()
                .copied()
                .filter(|&failed| failed < reached)
                .fold(floor, u64::max);
            let spare = if reached as f64 > failed as f64 * PRECISION && reached > failed + 1 {
                ((u128::from(reached) * u128::from(failed)).isqrt() as u64)
                    .max(reached / 3)
                    .max(failed + 1)
            } else if !std::mem::replace(&mut has_leapt, true) && reached / 3 * 2 > floor {
                // A descent is greedy, so it can fail at one level and still reach a lower one.
                reached / 3 * 2
            } else {
                break;
            };
            match self
                .reach(Counting::All, outputs + spare)?
                .filter(|&(_, peak)| peak < outputs + reached)
            {
                Some((plan, peak)) => (best, reached) = (plan, peak.saturating_sub(outputs).min(spare)),
                None => failures.push(spare),
            }
        }
        Ok(Some(best))
    }
}

/// The graph with shapes read off its inputs, at the start, so that no value has to exist whole for its shape's sake.
fn with_shapes_from_inputs(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    let order = graph.order();
    let mut edit = graph.edit();
    let mut builder = Builder::new(&mut edit, order.first().copied(), "shape", Vec::new());
    for id in order {
        let (graph, node): (_, _) = (builder.graph(), builder.graph().node(id));
        let Some(shape) = node.output(0).filter(|_| asks_for_shape(graph, id)) else {
            continue;
        };
        // A size that depends on data stays where it is asked for.
        if let Some(Ok(list)) = graph.fact(shape).dims().map(|dims| builder.list(&dims))
            && builder.graph().fact(list) == builder.graph().fact(shape)
        {
            builder.edit.replace_uses(shape, list);
        }
    }
    edit.remove_dead_nodes();
    graph
}

/// Whether a node gives a vector that is known beforehand, from a result that is not.
fn asks_for_shape(graph: &Graph, id: NodeId) -> bool {
    let node = graph.node(id);
    let is_vector = |fact: &Fact| fact.settled().is_some() && (fact.ty.dtype, fact.ty.rank()) == (DType::I64, 1);
    matches!(node.outputs(), &[Some(value)] if is_vector(graph.fact(value)))
        && node
            .reads()
            .any(|(_, value)| graph.fact(value).known.is_none() && graph.producer(value).is_some())
}
