//! Cuts the rewritable nodes of a graph into overlapping fragments, each small enough for an e-graph of its own.

use lowtide_core::ir::{Claims, Graph, IdMap, NodeId};

use super::base::BaseGraph;
use crate::rewrite::rules::Rules;

/// The nodes that are a fragment's own. They follow each other in the order.
const OWN_NODES: usize = 32;

/// The most nodes of a fragment. It is filled up with the nearest ancestors of its own, for the patterns that span a cut.
const MAX_NODES: usize = 48;

/// Fragments that hold every rewritable node, each in order.
pub fn fragments(base: BaseGraph, rules: &Rules) -> Vec<Vec<NodeId>> {
    let rewritable = rewritable_nodes(base.graph, rules);
    let mut is_rewritable = base.graph.node_map(false);
    for &id in &rewritable {
        is_rewritable[id] = true;
    }
    rewritable
        .chunks(OWN_NODES)
        .map(|own| with_ancestors(base, own, &is_rewritable))
        .collect()
}

fn with_ancestors(base: BaseGraph, own: &[NodeId], is_rewritable: &IdMap<NodeId, bool>) -> Vec<NodeId> {
    // Breadth first, with the fragment itself as the queue.
    let mut nodes = own.to_vec();
    let mut next = 0;
    while let Some(&id) = nodes.get(next) {
        for producer in base.producers(id) {
            if is_rewritable[producer] && nodes.len() < MAX_NODES && !nodes.contains(&producer) {
                nodes.push(producer);
            }
        }
        next += 1;
    }
    base.in_order(nodes)
}

/// The nodes whose ops some rule mentions and that have no [`obstacle`], in order.
pub fn rewritable_nodes(graph: &Graph, rules: &Rules) -> Vec<NodeId> {
    let mentioned = rules.mentioned_ops();
    let mut rewritable = Vec::new();
    for (id, node) in graph.nodes() {
        let is_mentioned = || mentioned.contains(&node.op, graph.site(id).is_elementwise());
        if obstacle(graph, id).is_none() && is_mentioned() {
            rewritable.push(id);
        }
    }
    rewritable
}

/// Why no rule may rewrite a node.
pub fn obstacle(graph: &Graph, id: NodeId) -> Option<&'static str> {
    let node = graph.node(id);
    let site = graph.site(id);
    if !site.is_pure() || site.is_random() {
        Some("it is not known to be pure")
    } else if node.output(0).is_none() || node.results().count() > 1 {
        Some("it has more than one output")
    } else if !node.bodies.is_empty() {
        Some("it has subgraphs")
    } else if site.is_constant() {
        Some("it is a constant")
    } else if site.spans_spaces() {
        Some("it moves data between spaces")
    } else if node.recomputed {
        Some("it repeats another node on purpose")
    } else if node.def().is_some() && !are_plain(&node.claims) {
        Some("it declares views, overwrites or axes of its own")
    } else {
        None
    }
}

/// Whether these claims say nothing but purity, cost and workspace.
fn are_plain(claims: &Claims) -> bool {
    let mut plain = Claims::default();
    plain.pure = claims.pure;
    plain.cost = claims.cost;
    plain.workspace = claims.workspace;
    *claims == plain
}
