//! A graph's way to another program and back, as JSON. Large weights stay behind, and are put back by name.

use std::collections::BTreeMap;
use std::path::Path;

use lowtide_core::Result;
use lowtide_core::ir::{Fact, Graph, Sizes};
use lowtide_core::op::OpDef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::document::{Document, NodeEntry, WeightEntry};
use super::text::Text;
use super::{Format, build, dump, print};

/// A graph that has been sent to a program as JSON, whose reply is awaited. Large weights stay behind.
#[non_exhaustive]
pub struct Exchange {
    /// What the program gets.
    pub request: String,
    original: Document,
    sizes: Sizes,
}

/// The weights of a graph and of its subgraphs, each under a path that tells it from the others.
fn weights<'a>(document: &'a mut Document, scope: &[&str]) -> BTreeMap<Vec<String>, &'a mut WeightEntry> {
    let path = |name: &str| scope.iter().copied().chain([name]).map(String::from).collect();
    let mut all: BTreeMap<_, _> = document
        .weights
        .iter_mut()
        .map(|weight| (path(&weight.name), weight))
        .collect();
    for node in &mut document.nodes {
        let owner = node.outputs.concat();
        for (name, body) in &mut node.bodies.0 {
            all.extend(weights(body, &[scope, &[&owner, name]].concat()));
        }
    }
    all
}

impl Exchange {
    /// Prepares the request.
    pub fn new(graph: &Graph) -> Result<Self> {
        let mut sent = dump(graph);
        for weight in weights(&mut sent, &[]).into_values() {
            weight
                .data
                .take_if(|_| !weight.ty.0.clone().is_some_and(|ty| Fact::from(ty).is_small()));
        }
        let request = print::print(&sent, Format::Json)?;
        Ok(Self {
            request,
            original: dump(graph),
            sizes: graph.given_sizes(),
        })
    }

    /// The graph that the program printed, unless it is the one that it got.
    pub fn reply(mut self, bytes: &[u8]) -> Result<Option<Graph>> {
        let text = Text::decode(Path::new("<its output>"), bytes)?;
        let mut document: Document = text.parse(Format::Json)?;
        if document.ops.is_none() && print::print(&document, Format::Json)? == self.request {
            return Ok(None);
        }
        drop_stale_plan(&mut document, &self.original);
        carry_notes(&mut document, &self.original);
        let mut originals = weights(&mut self.original, &[]);
        for (path, weight) in weights(&mut document, &[])
            .into_iter()
            .filter(|(_, weight)| weight.data.is_none())
        {
            if let Some(original) = originals.remove(&path).filter(|original| original.ty.0 == weight.ty.0) {
                original.overridable = weight.overridable;
                std::mem::swap(weight, original);
            }
        }
        let graph = build::build(&document, &self.sizes, &mut Vec::new());
        graph
            .map(Some)
            .map_err(|fault| fault.blamed(|fault| text.blame(&fault.path, &fault.error)))
    }
}

/// Does as the editor would have: a node in another's place keeps its source, and a removed value loses its metadata.
fn carry_notes(document: &mut Document, original: &Document) {
    let defined: FxHashSet<_> = document.definitions().producers.into_keys().map(String::from).collect();
    document
        .value_metadata
        .0
        .retain(|name, _| defined.contains(name) || !original.value_metadata.0.contains_key(name));

    let by_outputs: FxHashMap<_, _> = original.nodes.iter().map(|node| (&node.outputs, node)).collect();
    for node in &mut document.nodes {
        let Some(old) = by_outputs.get(&node.outputs) else {
            continue;
        };
        if node.scope.is_none() && node.location.is_none() && !node.outputs.is_empty() {
            node.scope.clone_from(&old.scope);
            node.location.clone_from(&old.location);
        }
        for (name, body) in &mut node.bodies.0 {
            if let Some(old_body) = old.bodies.0.get(name) {
                carry_notes(body, old_body);
            }
        }
    }
}

/// Drops the decisions on storage that were made before the program changed the steps, as the editor would have.
fn drop_stale_plan(document: &mut Document, original: &Document) {
    let is_same = |(a, b): (&NodeEntry, &NodeEntry)| (&a.op, &a.inputs, &a.outputs) == (&b.op, &b.inputs, &b.outputs);
    let keeps_steps =
        document.nodes.len() == original.nodes.len() && document.nodes.iter().zip(&original.nodes).all(is_same);
    // The views of an op with no definition are its author's claims.
    let decides_views = |node: &NodeEntry| matches!(OpDef::named(&node.op), Ok(Some(_)));
    let is_planned = |node: &NodeEntry| {
        !node.overwrites.is_empty() || !node.assembles.is_empty() || (node.views.is_some() && decides_views(node))
    };
    if keeps_steps || (original.arena.is_none() && !original.nodes.iter().any(is_planned)) {
        return;
    }
    document.arena = None;
    for node in &mut document.nodes {
        node.overwrites.0.clear();
        node.assembles.clear();
        if decides_views(node) {
            node.views = None;
        }
    }
}
