//! What must run before what, as a graph for petgraph's algorithms.

use std::ops::Deref;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use serde_json::{Value, json};

use super::{Analyses, Analysis};
use crate::ir::{Graph, IdMap, Layer, NodeId, ValueId};

/// The nodes of a graph, with an edge for each read and one from each effect to the next.
///
/// It dereferences to a [`DiGraph`] without cycles, in which vertices are numbered in the order of the steps. Every
/// vertex can be reached from the [entry](Self::entry), so that is the root for dominators. Those that an output or an
/// effect needs reach the [exit](Self::exit).
///
/// Some of petgraph's algorithms recurse, and overflow the stack on a long chain: `tarjan_scc`, `is_cyclic_directed`
/// and `depth_first_search`. Use `kosaraju_scc`, `toposort` and `Dfs` instead.
pub struct Dependencies {
    graph: DiGraph<Vertex, Dependency>,
    vertices: IdMap<NodeId, NodeIndex>,
}

crate::register_analysis!("dependencies", Dependencies, "the nodes that each node must wait for");

/// A vertex of the [`Dependencies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vertex {
    /// Where the inputs, the weights and the captures come from.
    Entry,
    /// A step.
    Node(NodeId),
    /// Where the outputs go.
    Exit,
}

/// Why one vertex must come before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependency {
    /// It gives this value, which the other reads.
    Read(ValueId),
    /// Both may have effects, which keep their order.
    Effect,
    /// It is the entry, and the other waits for nothing else.
    Start,
}

impl Dependencies {
    /// The first vertex.
    pub fn entry(&self) -> NodeIndex {
        NodeIndex::new(0)
    }

    /// The last vertex.
    pub fn exit(&self) -> NodeIndex {
        NodeIndex::new(self.graph.node_count() - 1)
    }

    /// The vertex of a node.
    pub fn vertex(&self, node: NodeId) -> NodeIndex {
        self.vertices[node]
    }

    /// The node of a vertex, unless that is the entry or the exit.
    pub fn node(&self, vertex: NodeIndex) -> Option<NodeId> {
        if let Vertex::Node(node) = self.graph[vertex] {
            Some(node)
        } else {
            None
        }
    }

    pub(super) fn of(graph: &Graph) -> Self {
        let mut this = Self {
            graph: DiGraph::new(),
            vertices: graph.node_map(NodeIndex::end()),
        };
        let mut last_effect = this.graph.add_node(Vertex::Entry);
        for (id, node) in graph.nodes() {
            let vertex = this.graph.add_node(Vertex::Node(id));
            this.vertices[id] = vertex;
            for (_, value) in node.reads() {
                this.add_read(graph, value, vertex);
            }
            if !graph.site(id).is_pure() {
                this.graph.add_edge(last_effect, vertex, Dependency::Effect);
                last_effect = vertex;
            } else if node.reads().next().is_none() {
                this.graph.add_edge(this.entry(), vertex, Dependency::Start);
            }
        }
        let exit = this.graph.add_node(Vertex::Exit);
        // Without effects, an edge from the entry would pass by every dominator of the exit.
        if last_effect != this.entry() || graph.outputs().is_empty() {
            this.graph.add_edge(last_effect, exit, Dependency::Effect);
        }
        for &output in graph.outputs() {
            this.add_read(graph, output, exit);
        }
        this
    }

    fn add_read(&mut self, graph: &Graph, value: ValueId, reader: NodeIndex) {
        let source = graph
            .producer(value)
            .map_or(self.entry(), |producer| self.vertices[producer]);
        self.graph.add_edge(source, reader, Dependency::Read(value));
    }
}

impl Deref for Dependencies {
    type Target = DiGraph<Vertex, Dependency>;

    fn deref(&self) -> &Self::Target {
        &self.graph
    }
}

impl Analysis for Dependencies {
    const READS: Layer = Layer::Order;

    fn compute(analyses: &Analyses) -> Self {
        Self::of(analyses.graph())
    }

    fn describe(&self, graph: &Graph) -> String {
        let mut text = String::new();
        for edge in self.graph.edge_references() {
            let (Some(earlier), Some(later)) = (self.node(edge.source()), self.node(edge.target())) else {
                continue;
            };
            let reason = match edge.weight() {
                Dependency::Read(value) => graph.name_of(*value),
                _ => "its effects",
            };
            text += &format!(
                "{} waits for {}, for {reason}\n",
                graph.label(later),
                graph.label(earlier)
            );
        }
        text
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let step = |vertex: NodeIndex| self.node(vertex).map(|_| vertex.index() - 1);
        let mut edges = Vec::new();
        for edge in self.graph.edge_references() {
            let (Some(earlier), Some(later)) = (step(edge.source()), step(edge.target())) else {
                continue;
            };
            let value = match edge.weight() {
                Dependency::Read(value) => Some(graph.name_of(*value)),
                _ => None,
            };
            edges.push(json!({"from": earlier, "to": later, "value": value}));
        }
        edges.into()
    }
}
