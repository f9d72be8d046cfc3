//! `in-place`: decides which values share a buffer.
//!
//! The decisions come in three rounds. First the [views] that cannot prolong a larger buffer, which do not depend on
//! the order. Then overwrites of equal size, which cannot raise any step. Earlier passes count on these two. Last
//! come the [merges] that trade one stretch of the timeline for another, each kept only if it pays in the [buffers].
//!
//! `docs/design/in-place.md` works through an example.

mod buffers;
mod merges;
mod slices;
mod views;

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Graph, Share};
use lowtide_core::pass::{Change, Context, Decision, Pass};
use lowtide_core::{Result, Settings, register_pass};
use merges::{Merges, Sharing};
use serde::{Deserialize, Serialize};
use slices::bodies_with_slices;
use views::with_safe_views;

#[derive(Default, Serialize, Deserialize)]
struct InPlace;

register_pass!(
    "in-place",
    InPlace,
    about("makes values views of others, or lets them overwrite dead ones"),
    decides(Decision::Sharing),
    advised_as("Making views and running nodes in place"),
    keeps_arithmetic()
);

impl Pass for InPlace {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        for id in cx.graph().order() {
            for (name, body) in bodies_with_slices(cx.graph(), id, cx.settings()) {
                cx.rewrite_many("results chunked in place", body.slices().len(), |edit| {
                    edit.set_body(id, &name, body);
                    Ok(())
                })?;
            }
        }
        let graph = with_safe_views(cx.graph(), cx.settings());
        let analyses = cx.analyses().of_copy(&graph);
        let merges = Merges::decide(&analyses, Change::Nothing);
        for (id, _) in graph.nodes() {
            if let Some(reason) = merges.refusal(id) {
                cx.remark(id, format!("not run in place: {reason}"));
            }
        }
        let sharing = merges.into_sharing();
        drop(analyses);
        let is_unchanged = cx.graph().nodes().all(|(id, node)| Sharing::of(node) == sharing[id]);
        if is_unchanged {
            return Ok(());
        }

        // Old and new decisions may not be sound together, so the old ones go first.
        cx.rewrite("", |edit| {
            edit.clear_sharing();
            Ok(())
        })?;
        drop(graph);
        for id in cx.graph().order() {
            let what = match sharing[id].shares.first() {
                Some((_, Share::View(_))) => "views made",
                Some(_) => "buffers reused",
                None => "results assembled in place",
            };
            cx.rewrite(what, |edit| {
                sharing[id].apply(edit, id);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn foresee_sharing(&self, graph: &Graph, settings: &Settings, change: Change) -> Option<Graph> {
        Some(with_sharing(graph, settings, change))
    }
}

/// The graph with as much of this pass's sharing as survives a change.
fn with_sharing(graph: &Graph, settings: &Settings, change: Change) -> Graph {
    let mut graph = with_safe_views(graph, settings);
    // Reordering a graph leaves its subgraphs as they are.
    let change_within = if change == Change::Order {
        Change::Nothing
    } else {
        change
    };
    for id in graph.order() {
        if !graph.node(id).bodies.is_empty() && graph.site(id).group().is_none() {
            for (name, body) in graph.node(id).bodies.clone() {
                let body = with_sharing(&body, &settings.for_body(), change_within);
                graph.edit().set_body(id, &name, body);
            }
            for (name, body) in bodies_with_slices(&graph, id, settings) {
                graph.edit().set_body(id, &name, body);
            }
        }
    }
    if change == Change::Order {
        return graph;
    }
    let sharing = Merges::decide(&Analyses::new(&graph, settings), change).into_sharing();
    for id in graph.order() {
        sharing[id].apply(&mut graph.edit(), id);
    }
    graph
}
