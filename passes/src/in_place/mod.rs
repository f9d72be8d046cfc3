//! `in-place`: decides which values share a buffer.
//!
//! The decisions come in three rounds. First the [views] that cannot prolong a larger buffer, which do not depend on
//! the order. Then overwrites of equal size, which cannot raise any step. The planners count on these two. Last come
//! the [merges] that trade one stretch of the timeline for another, each kept only if the simulation says that it pays.

mod merges;
mod views;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Graph, Layout, Share, ValueId};
use lowtide_core::op::Site;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, Settings, register_pass};
use serde::{Deserialize, Serialize};
use views::with_safe_views;

#[derive(Default, Serialize, Deserialize)]
struct InPlace;

register_pass!(
    "in-place",
    InPlace,
    about("makes values views of others, or lets them overwrite dead ones"),
    keeps_arithmetic()
);

impl Pass for InPlace {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let graph = with_safe_views(cx.graph(), cx.settings());
        let (decisions, refusals) = merges::decide(&Analyses::new(&graph, cx.settings()), true);
        refusals.into_iter().for_each(|(id, reason)| cx.remark(id, format!("not run in place: {reason}")));

        // Old and new decisions may not be sound together, so the old ones go first.
        let is_current = |id| {
            let (node, decision) = (cx.graph().node(id), &decisions[id]);
            let decided = node.results().filter(|(index, _)| !node.claims.views.contains_key(index));
            decided.filter_map(|(index, _)| Some((index, node.share(index)?))).eq(decision.shares.clone())
                && node.assembled().iter().eq(&decision.assembled)
        };
        if graph.order().into_iter().all(is_current) {
            return Ok(());
        }
        cx.rewrite("", |edit| {
            edit.clear_sharing();
            Ok(())
        })?;
        for id in graph.order() {
            let decision = &decisions[id];
            let what = match decision.shares.values().next() {
                Some(Share::View(_)) => "views made",
                Some(_) => "buffers reused",
                None => "results assembled in place",
            };
            cx.rewrite(what, |edit| {
                edit.set_sharing(id, decision.shares.clone(), decision.assembled.iter().copied());
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The graph with its safe views, and with all the sharing that this pass would decide in its subgraphs.
pub(crate) fn with_settled_sharing(graph: &Graph, settings: &Settings, assembles: bool) -> Graph {
    let mut graph = with_safe_views(graph, settings);
    for id in graph.order() {
        for (name, body) in graph.node(id).bodies.clone() {
            if graph.site(id).group().is_none() {
                graph.edit().set_body(id, &name, with_sharing(&body, &settings.for_body(), assembles));
            }
        }
    }
    graph
}

/// The graph with the sharing that this pass would decide, for passes that count on it.
///
/// Assembling in place can be left out. It holds bytes early to lower a later step, and pays only while that step is high.
pub(crate) fn with_sharing(graph: &Graph, settings: &Settings, assembles: bool) -> Graph {
    let mut graph = with_settled_sharing(graph, settings, assembles);
    let (decisions, _) = merges::decide(&Analyses::new(&graph, settings), assembles);
    for id in graph.order() {
        graph.edit().set_sharing(id, decisions[id].shares.clone(), decisions[id].assembled.iter().copied());
    }
    graph
}

/// The operands, with their slots, whose buffers an output could take if nothing needed them afterwards.
///
/// `storage` gives a value's buffer and layout. All operands in one buffer must be one value, in slots that allow it.
pub(crate) fn takeable<'a, B: Ord + Copy>(
    site: &Site,
    output: usize,
    storage: impl Fn(ValueId) -> (B, &'a Layout),
) -> Vec<(usize, ValueId)> {
    let allows = |&(slot, value): &(usize, ValueId)| site.may_overwrite(output, slot, storage(value).1);
    let mut operands: Vec<_> = site.node().reads().collect();
    operands.sort_by_key(|&(_, value)| storage(value).0);
    let by_buffer = operands.chunk_by(|a, b| storage(a.1).0 == storage(b.1).0);
    let mut takeable: Vec<_> =
        by_buffer.filter(|all| all.iter().all(|one| one.1 == all[0].1 && allows(one))).map(|all| all[0]).collect();
    takeable.sort_unstable();
    takeable
}
