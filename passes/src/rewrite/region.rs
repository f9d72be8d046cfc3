//! Cuts a graph into overlapping regions, each small enough for an e-graph of its own.

use std::collections::BTreeSet;

use lowtide_core::analysis::{Liveness, Uses};
use lowtide_core::ir::{Claims, Graph, NodeId, ValueId};
use rustc_hash::FxHashMap;

use super::magnitude::Magnitudes;
use super::rules::Rules;

/// The nodes that are a region's own. They follow each other in the order.
const CORE: usize = 32;

/// The most ancestors that a region takes in besides, so that no pattern is lost at a cut.
const MARGIN: usize = 16;

/// The graph that a region is part of.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub graph: &'a Graph,
    pub uses: &'a Uses,
    pub liveness: &'a Liveness,
    pub magnitudes: &'a Magnitudes,
}

impl Surroundings<'_> {
    pub fn is_before(&self, a: ValueId, b: ValueId) -> bool {
        let step = |value| self.graph.producer(value).map(|id| self.liveness.step(id));
        step(a) < step(b)
    }

    pub fn producers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.node(id).reads().filter_map(|(_, value)| self.graph.producer(value))
    }

    pub fn in_order(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let steps: BTreeSet<_> = nodes.into_iter().map(|id| self.liveness.step(id)).collect();
        steps.into_iter().map(|step| self.liveness.order()[step]).collect()
    }

    /// Regions that hold every node that the rules may rewrite, each in order.
    pub fn regions(&self, rules: &Rules) -> Vec<Vec<NodeId>> {
        let open = open_nodes(self.graph, rules);
        let mut is_open = self.graph.node_map(false);
        for &id in &open {
            is_open[id] = true;
        }
        let region = |core: &[NodeId]| {
            let (mut nodes, mut next) = (core.to_vec(), 0);
            while let Some(&id) = nodes.get(next) {
                for producer in self.producers(id) {
                    if is_open[producer] && nodes.len() < CORE + MARGIN && !nodes.contains(&producer) {
                        nodes.push(producer);
                    }
                }
                next += 1;
            }
            self.in_order(nodes)
        };
        open.chunks(CORE).map(region).collect()
    }
}

/// The nodes that the rules may rewrite, in order.
pub fn open_nodes(graph: &Graph, rules: &Rules) -> Vec<NodeId> {
    let mut mentions = FxHashMap::default();
    let mut open = Vec::new();
    for (id, node) in graph.nodes() {
        let is_mentioned = || rules.mentions(&node.op, graph.site(id).is_elementwise());
        if obstacle(graph, id).is_none() && *mentions.entry(&node.op).or_insert_with(is_mentioned) {
            open.push(id);
        }
    }
    open
}

/// Why no rule may rewrite a node.
pub fn obstacle(graph: &Graph, id: NodeId) -> Option<&'static str> {
    let (node, site) = (graph.node(id), graph.site(id));
    let mut plain = Claims::default();
    plain.pure = node.claims.pure;
    plain.cost = node.claims.cost;
    plain.workspace = node.claims.workspace;
    let obstacles = [
        (!site.is_pure() || site.is_random(), "it is not known to be pure"),
        (node.output(0).is_none() || node.results().count() > 1, "it has more than one output"),
        (!node.bodies.is_empty(), "it has subgraphs"),
        (site.is_constant(), "it is a constant"),
        (node.recomputed, "it repeats another node on purpose"),
        (node.def().is_some() && node.claims != plain, "it declares views, overwrites or axes of its own"),
    ];
    obstacles.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
}
