//! `dce`: removes what no output and no effect depends on.

use lowtide_core::ir::{Graph, IdMap, NodeId, Origin, ValueId};
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Dce;

register_pass!("dce", Dce, about("removes the nodes and weights that nothing needs"), keeps_arithmetic());

impl Pass for Dce {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let (dead, is_needed) = find_dead(cx.graph());
        for id in dead {
            if cx.graph().site(id).is_pure() {
                cx.rewrite("nodes removed", |edit| {
                    edit.remove(id);
                    Ok(())
                })?;
            } else if cx.graph().node(id).results().next().is_some() {
                cx.remark(id, "kept although nothing reads it: it is not pure");
            }
        }

        let graph = cx.graph();
        let unused = graph.weights().iter().filter(|&&weight| !is_needed[weight]).count();
        cx.rewrite_many("weights removed", unused, |edit| {
            edit.retain_weights(|weight| is_needed[weight]);
            Ok(())
        })
        .map(drop)
    }
}

/// Removes the weights that nothing needs, from a graph that has no dead nodes.
pub(crate) fn remove_dead_weights(graph: &mut Graph) {
    let (_, is_needed) = find_dead(graph);
    graph.edit().retain_weights(|weight| is_needed[weight]);
}

/// Removes the pure nodes that nothing needs, for passes that leave some behind in a plan of their own.
pub fn remove_dead_nodes(graph: &mut Graph) {
    for id in find_dead(graph).0 {
        if graph.site(id).is_pure() {
            graph.edit().remove(id);
        }
    }
}

/// The nodes whose results nothing needs, last first, and whether each value is needed.
fn find_dead(graph: &Graph) -> (Vec<NodeId>, IdMap<ValueId, bool>) {
    let (mut dead, mut is_needed) = (Vec::new(), graph.value_map(false));
    graph.outputs().iter().chain(graph.updates().values()).for_each(|&value| is_needed[value] = true);
    for id in graph.order().into_iter().rev() {
        let node = graph.node(id);
        let is_dead = !node.results().any(|(_, value)| is_needed[value]);
        dead.extend(is_dead.then_some(id));
        if !is_dead || !graph.site(id).is_pure() {
            node.reads().for_each(|(_, value)| is_needed[value] = true);
        }
    }
    for &weight in graph.weights() {
        is_needed[weight] |= matches!(graph.origin(weight), Origin::Weight(data) if data.overridable);
    }
    (dead, is_needed)
}
