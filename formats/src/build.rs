//! Builds a graph from a document.

use std::collections::BTreeMap;
use std::sync::Arc;

use lowtide_core::ir::{
    Arena, Fact, FileRange, Graph, Node, NodeId, Origin, Output, Share, Sizes, Type, ValueId, Weight,
};
use lowtide_core::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::attr::decode_tensor;
use super::claims::{claims, position_of, slot_of, slots_named, views};
use super::cuts;
use super::document::{ArenaEntry, At, Document, Fault, NodeEntry, TypeText, route};
use super::hints;
use super::op_entry::Declarations;

/// The graph of a document, planned at its `dims` except where `sizes` says otherwise.
pub fn build(document: &Document, sizes: &Sizes, notes: &mut Vec<String>) -> Result<Graph, Fault> {
    if document.opset == Some(0) {
        return Err(Error::new("there is no opset 0")).at(route!["opset"]);
    }
    let sizes: Sizes = document.dims.0.clone().into_iter().chain(sizes.clone()).collect();
    let ops = Declarations::of(document)?;
    let build = |least_sizes: Sizes, notes: &mut Vec<String>| {
        let mut graph = Graph::new(
            &document.name,
            document.opset.unwrap_or(Graph::DEFAULT_OPSET),
            sizes.clone(),
        );
        graph.edit().set_least_sizes(least_sizes);
        let progress = hints::Progress::default();
        Builder {
            document,
            ops,
            graph,
            values: FxHashMap::default(),
            notes,
            written_sizes: &document.dims.0,
            progress,
        }
        .build(&[], &[])
    };
    let mut graph = build(Sizes::new(), notes)?;
    if let Some(least_sizes) = graph.simplifying_least_sizes() {
        graph = build(least_sizes.clone(), &mut Vec::new())?;
    }
    graph.edit().derive_sizes();
    Ok(graph)
}

/// A name that a subgraph uses from outside, and what is known of it unless it is not defined there either.
type Capture<'a> = (&'a str, Option<Fact>);

struct Builder<'a, 'n> {
    document: &'a Document,
    ops: Declarations<'a>,
    graph: Graph,
    values: FxHashMap<&'a str, ValueId>,
    notes: &'n mut Vec<String>,
    /// The sizes in the file, at which an arena that names none was planned.
    written_sizes: &'a Sizes,
    progress: hints::Progress,
}

fn required(ty: &TypeText) -> Result<Type> {
    ty.0.clone().ok_or_else(|| Error::new("the type is missing"))
}

impl<'a> Builder<'a, '_> {
    /// `input_types` go before those in the document.
    fn build(mut self, captures: &[Capture<'a>], input_types: &[Option<Type>]) -> Result<Graph, Fault> {
        let document = self.document;
        let definitions = document.definitions()?;
        self.add_sources(input_types)?;
        for (name, fact) in captures.iter().filter_map(|(name, fact)| Some((*name, fact.clone()?))) {
            let capture = self.graph.edit().add_capture(name, fact);
            self.values.entry(name).or_insert(capture);
        }
        let order = document.sorted_nodes(&definitions, self.ops)?;
        if !order.is_sorted() {
            self.notes
                .push("the nodes were listed out of order, and have been sorted".into());
        }
        let mut ids = Vec::new();
        for &index in &order {
            ids.push(self.add_node(&document.nodes[index]).at(route!["nodes", index])?);
        }
        for (index, name) in document.outputs.iter().enumerate() {
            let output = self.value(name).at(route!["outputs", index])?;
            self.graph.edit().add_output(output);
        }
        for (output, state) in &document.updates.0 {
            let pair = self.value(output).and_then(|output| Ok((output, self.value(state)?)));
            let (output, state) = pair.at(route!["updates", output.as_str()])?;
            self.graph.edit().add_update(output, state);
        }
        for (&index, id) in order.iter().zip(ids) {
            self.add_decisions(id, &document.nodes[index])
                .at(route!["nodes", index])?;
        }
        for name in document.value_metadata.0.keys() {
            self.add_value_metadata(name)
                .at(route!["value_metadata", name.as_str()])?;
        }
        if let Some(arena) = &document.arena {
            self.add_arena(arena).at(route!["arena"])?;
        }
        self.graph.edit().set_metadata(document.metadata.0.clone());
        // All else that the verifier could object to has been refused above, in its place.
        self.graph
            .verify()
            .at(document.updates.0.keys().take(1).map(|_| "updates".into()))?;
        if let Some(fault) = self.progress.fault {
            let name = &document.name;
            self.notes.push(format!(
                "the subgraph `{name}` cannot run at these sizes, and is not counted in full: {}",
                fault.message()
            ));
        }
        Ok(self.graph)
    }

    fn value(&self, name: &str) -> Result<ValueId> {
        self.values.get(name).copied().ok_or_else(|| {
            let defined = self.document.definitions().unwrap_or_default().into_keys();
            Error::new(format!("the value `{name}` is not defined"))
                .suggesting(name, defined.chain(self.values.keys().copied()))
        })
    }

    fn add_value_metadata(&mut self, name: &str) -> Result<()> {
        let value = self.value(name).and_then(|value| {
            ensure!(
                *self.graph.origin(value) != Origin::Capture,
                "`{name}` belongs to a graph around this one"
            );
            Ok(value)
        });
        if value.is_err() && self.document.types_are_hints {
            return Ok(());
        }
        let value = value?;
        for (key, text) in &self.document.value_metadata.0[name].0 {
            self.graph.edit().set_value_metadata(value, key, text);
        }
        Ok(())
    }

    fn add_sources(&mut self, input_types: &[Option<Type>]) -> Result<(), Fault> {
        for (index, input) in self.document.inputs.iter().enumerate() {
            let ty = input_types
                .get(index)
                .cloned()
                .flatten()
                .map_or_else(|| required(&input.ty), Ok)
                .at(route!["inputs", index, "type"])?;
            self.values
                .insert(&input.name, self.graph.edit().add_input(&input.name, ty));
        }
        for (index, entry) in self.document.weights.iter().enumerate() {
            let ty = required(&entry.ty).at(route!["weights", index, "type"])?;
            let mut weight = Weight::default();
            weight.overridable = entry.overridable;
            weight.data = entry
                .data
                .as_ref()
                .map(|data| decode_tensor(&ty, &data.0))
                .transpose()
                .at(route!["weights", index, "data"])?;
            if let Some(path) = &entry.file {
                let file = weight.file.insert(FileRange::new(path, entry.offset));
                (file.found_at, weight.data) = entry.mapped.clone().unzip();
            }
            self.values
                .insert(&entry.name, self.graph.edit().add_weight(&entry.name, ty, weight));
        }
        for &state in self
            .document
            .updates
            .0
            .values()
            .filter_map(|state| self.values.get(state.as_str()))
        {
            self.graph.edit().declare_state(state);
        }
        Ok(())
    }

    fn add_node(&mut self, entry: &'a NodeEntry) -> Result<NodeId, Fault> {
        if entry.op.is_empty() {
            return Err(Error::new("the op has no name")).at(route!["op"]);
        }
        self.ops.require_known(&entry.op).at(route!["op"])?;
        let operand = |(slot, name): (usize, &String)| {
            (!name.is_empty())
                .then(|| self.value(name))
                .transpose()
                .at(route!["in", slot])
        };
        let mut node = Node::new(
            &entry.op,
            entry
                .inputs
                .iter()
                .enumerate()
                .map(operand)
                .collect::<Result<Vec<_>, _>>()?,
        );
        node.attrs = entry
            .attrs
            .0
            .iter()
            .map(|(name, attr)| (name.clone(), attr.0.clone()))
            .collect();
        let stated_cuts = cuts::take_stated(&mut node);
        node.claims = claims(entry, self.ops.get(&entry.op))?;
        node.label.clone_from(&entry.name);
        node.scope = entry.scope.as_deref().map(Arc::from);
        node.location = entry.location.as_deref().map(Arc::from);
        node.recomputed = entry.recomputed;
        node.metadata.clone_from(&entry.metadata.0);
        self.add_bodies(entry, &mut node)?;

        let outputs = self.outputs(entry, &node)?;
        let pushed = if self.document.types_are_hints {
            hints::push(&mut self.graph, node, entry, &mut self.progress)
        } else {
            push(&mut self.graph, node, outputs)
        };
        let id = pushed.map_err(|error| error.within(&entry.op))?;
        cuts::check_stated(&self.graph.site(id), &stated_cuts).at(route!["attrs"])?;
        self.values.extend(
            self.graph
                .node(id)
                .results()
                .map(|(index, value)| (entry.outputs[index].as_str(), value)),
        );
        Ok(id)
    }

    /// A node's outputs, with the types that it declares, or else those that its op does.
    fn outputs(&self, entry: &NodeEntry, node: &Node) -> Result<Vec<Output>, Fault> {
        if let Some(types) = &entry.types {
            if types.len() != entry.outputs.len() {
                let error = Error::new(format!(
                    "`types` has {}, but `out` has {}",
                    types.len(),
                    entry.outputs.len()
                ));
                return Err(error.with_help("give one type for each output, and \"\" for an omitted one"))
                    .at(route!["types"]);
            }
            return Ok(entry
                .outputs
                .iter()
                .zip(types)
                .map(|(name, ty)| (name, ty.0.clone()).into())
                .collect());
        }
        let mut outputs = Vec::new();
        for (index, name) in entry.outputs.iter().enumerate() {
            let rule = self.ops.get(&entry.op).types.get(index).filter(|_| !name.is_empty());
            let ty = rule
                .map(|rule| rule.apply(&self.graph, node))
                .transpose()
                .at(route!["in"])?;
            outputs.push((name, ty).into());
        }
        Ok(outputs)
    }

    fn add_bodies(&mut self, entry: &'a NodeEntry, node: &mut Node) -> Result<(), Fault> {
        let names = entry.captured_names();
        node.captures = names.iter().filter_map(|name| self.values.get(name).copied()).collect();
        let capture = |name: &'a str| (name, self.values.get(name).map(|&value| self.graph.fact(value).clone()));
        let captures: Vec<_> = names.into_iter().map(capture).collect();
        let ops = self.ops;
        for (name, document) in &entry.bodies.0 {
            if document.ops.is_some() {
                let error = Error::new("a subgraph cannot declare ops").with_help("move them to the top of the file");
                return Err(error).at(route!["bodies", name.as_str(), "ops"]);
            }
            let mut build = |input_types: &[Option<Type>]| {
                let graph = Graph::new(&document.name, self.graph.opset(), self.graph.sizes().clone());
                let values = FxHashMap::default();
                let notes = &mut *self.notes;
                let written_sizes = self.written_sizes;
                let progress = hints::Progress {
                    is_nested: true,
                    fault: None,
                };
                Builder {
                    document,
                    ops,
                    graph,
                    values,
                    notes,
                    written_sizes,
                    progress,
                }
                .build(&captures, input_types)
            };
            let body = if document.types_are_hints {
                hints::build_body(&self.graph, node, (name, document), build)
            } else {
                build(&[])
            };
            node.bodies
                .insert(name.clone(), body.at(route!["bodies", name.as_str()])?.into());
        }
        Ok(())
    }

    fn add_decisions(&mut self, id: NodeId, entry: &NodeEntry) -> Result<(), Fault> {
        let mut shares = BTreeMap::new();
        let views = views(entry, self.ops.get(&entry.op))?;
        if self.graph.node(id).def().is_some() {
            shares.extend(views.iter().map(|(&output, &slot)| (output, Share::View(slot))));
        }
        for (output, source) in &entry.overwrites.0 {
            let mut add = || {
                let index = position_of(entry, output)?;
                ensure!(
                    !views.contains_key(&index),
                    "`{output}` cannot both be a view and overwrite"
                );
                let is_update = self.document.updates.0.get(output) == Some(source) && !entry.inputs.contains(source);
                let share = if is_update {
                    Share::State
                } else {
                    Share::Overwrite(slot_of(entry, source)?)
                };
                shares.insert(index, share);
                Ok::<_, Error>(())
            };
            add().at(route!["overwrites", output.as_str()])?;
        }
        let slots = slots_named(entry, &entry.assembles).at(route!["assembles"])?;
        // A value that is there twice can be written into only one of its places.
        let firsts: BTreeMap<_, _> = slots
            .into_iter()
            .rev()
            .map(|slot| (&entry.inputs[slot], slot))
            .collect();
        self.graph.edit().set_sharing(id, shares, firsts.into_values());
        Ok(())
    }

    fn add_arena(&mut self, entry: &ArenaEntry) -> Result<(), Fault> {
        let planned_at = entry.dims.as_ref().map_or(self.written_sizes, |dims| &dims.0);
        let differs = |name| planned_at.get(name).or(self.written_sizes.get(name)) != self.graph.sizes().get(name);
        if let Some(name) = planned_at
            .keys()
            .chain(self.graph.sizes().keys())
            .find(|name| differs(*name))
        {
            self.notes.push(format!(
                "the arena was planned for another size of `{name}`, and has been dropped"
            ));
            return Ok(());
        }
        if entry.alignment == Some(0) {
            return Err(Error::new("the alignment must be at least 1")).at(route!["alignment"]);
        }
        let mut arena = Arena::new(entry.bytes, entry.alignment.unwrap_or(1));
        for (name, &offset) in &entry.offsets.0 {
            arena
                .offsets
                .insert(self.value(name).at(route!["offsets", name.as_str()])?, offset);
        }
        for (name, &offset) in &entry.workspaces.0 {
            let not_result = || Error::new(format!("`{name}` is not the output of a node"));
            let node = self
                .value(name)
                .and_then(|value| self.graph.producer(value).ok_or_else(not_result));
            arena
                .workspaces
                .insert(node.at(route!["workspaces", name.as_str()])?, offset);
        }
        self.graph.edit().set_arena(Some(arena));
        Ok(())
    }
}

/// Adds a node with the types that the file declares.
fn push(graph: &mut Graph, mut node: Node, outputs: Vec<Output>) -> Result<NodeId> {
    // Files of the first release have these ops as unknown ones, with types that their definitions may not bear out.
    if !node.op.starts_with("ai.onnx.ml.") {
        return graph.edit().push(node, outputs);
    }
    graph.edit().push(node.clone(), outputs.clone()).or_else(|error| {
        node.op.insert_str(0, hints::UNREAD);
        graph.edit().push(node, outputs).or(Err(error))
    })
}
