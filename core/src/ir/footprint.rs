//! The memory that a graph itself takes.

use std::collections::BTreeMap;

use smallvec::{Array, SmallVec};

use super::{Attr, Graph, Known, Metadata, Node, Origin, Weight};

/// The bytes of a graph's own tables and of all that they point to.
///
/// It counts what is allocated for lists and text, and the entries of maps. It leaves out the data of tensors, which
/// may be on disk, and the allocator's and the maps' own bookkeeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// For the nodes, with their operands and attributes.
    pub nodes: usize,
    /// For the values, with their names and types.
    pub values: usize,
    /// For the interface, the sizes and the arena.
    pub rest: usize,
}

fn list<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// A short list lies within its owner, and is counted with that.
fn short_list<A: Array>(items: &SmallVec<A>) -> usize {
    if items.spilled() {
        items.capacity() * size_of::<A::Item>()
    } else {
        0
    }
}

fn entries<K, V>(map: &BTreeMap<K, V>) -> usize {
    map.len() * size_of::<(K, V)>()
}

fn named<V>(map: &BTreeMap<String, V>, owned: impl Fn(&V) -> usize) -> usize {
    entries(map)
        + map
            .iter()
            .map(|(name, value)| name.capacity() + owned(value))
            .sum::<usize>()
}

fn texts(metadata: &Metadata) -> usize {
    named(metadata, String::capacity)
}

fn attr(value: &Attr) -> usize {
    match value {
        Attr::Text(text) => text.capacity(),
        Attr::List(items) => list(items) + items.iter().map(attr).sum::<usize>(),
        Attr::Map(map) => named(map, attr),
        _ => 0,
    }
}

fn node(node: &Node) -> usize {
    let slots = list(&node.inputs) + list(&node.captures) + short_list(&node.outputs);
    let sharing = short_list(&node.shares)
        + entries(&node.claims.views)
        + size_of::<usize>() * (node.assembled.len() + node.claims.may_overwrite.len());
    let words = node.op.capacity() + node.label.as_ref().map_or(0, String::capacity) + texts(&node.metadata);
    size_of::<Node>() + slots + sharing + words + named(&node.attrs, attr) + named(&node.bodies, |_| 0)
}

impl Graph {
    /// Counts the memory of this graph and its subgraphs.
    pub fn footprint(&self) -> Footprint {
        let mut total = Footprint::default();
        for graph in self.with_bodies() {
            total.nodes +=
                graph.steps.allocated() + graph.steps.iter().map(|(_, step)| node(&step.node)).sum::<usize>();
            total.values += graph.values.allocated() + graph.facts.allocated();
            total.values += graph
                .names
                .iter()
                .next()
                .map_or(0, |(name, id)| size_of_val(name) + size_of_val(id))
                * graph.names.capacity();
            for (id, value) in graph.values.iter() {
                let known = if let Some(Known::Dims(dims)) = &graph.facts[id].known {
                    size_of_val(&**dims)
                } else {
                    0
                };
                let weight = if let Origin::Weight(_) = value.origin {
                    size_of::<Weight>()
                } else {
                    0
                };
                total.values += value.name.len() + size_of_val(&*graph.facts[id].ty.shape) + known + weight;
            }
            let interface: usize = [&graph.inputs, &graph.weights, &graph.captures, &graph.outputs]
                .into_iter()
                .map(list)
                .sum();
            let arena = graph
                .arena
                .as_ref()
                .map_or(0, |arena| entries(&arena.offsets) + entries(&arena.workspaces));
            total.rest += size_of::<Self>() + graph.name.capacity() + interface + entries(&graph.updates) + arena;
            total.rest += named(&graph.sizes, |_| 0) + texts(&graph.metadata);
        }
        total
    }
}
