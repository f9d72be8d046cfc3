//! Builds a graph from a document.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lowtide_core::ir::{
    Arena, Fact, FileRange, Graph, Node, NodeId, Origin, Output, Share, Sizes, Space, Type, ValueId, Weight,
};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attr::decode_tensor;
use super::claims::{claims, position_of, slot_of, slots_named, views};
use super::cuts;
use super::document::{ArenaEntry, At, Document, Fault, MAX_FAULTS, NodeEntry, TypeText, WeightEntry, route};
use super::hints;
use super::op_entry::Declarations;
use super::spaces::declare_spaces;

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
        declare_spaces(document, &mut graph.edit())?;
        let progress = hints::Progress::default();
        Builder {
            document,
            ops,
            graph,
            values: FxHashMap::default(),
            notes,
            written_sizes: &document.dims.0,
            progress,
            faults: Vec::new(),
            lost: document.lost_names.iter().map(String::as_str).collect(),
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
    /// The faults so far. Building goes on after one, to find those that do not follow from it.
    faults: Vec<Fault>,
    /// The values that a fault has left without a type. Their readers cannot be judged.
    lost: FxHashSet<&'a str>,
}

fn required(ty: &TypeText) -> Result<Type> {
    ty.0.clone().ok_or_else(|| Error::new("the type is missing"))
}

fn weight(entry: &WeightEntry) -> Result<(Type, Weight), Fault> {
    let ty = required(&entry.ty).at(route!["type"])?;
    let mut weight = Weight::default();
    weight.overridable = entry.overridable;
    let data = entry.data.as_ref().map(|data| decode_tensor(&ty, &data.0));
    weight.data = data.transpose().at(route!["data"])?;
    if let Some(path) = &entry.file {
        let file = weight.file.insert(FileRange::new(path, entry.offset));
        (file.found_at, weight.data) = entry.mapped.clone().unzip();
    }
    Ok((ty, weight))
}

impl<'a> Builder<'a, '_> {
    /// `input_types` go before those in the document.
    fn build(mut self, captures: &[Capture<'a>], input_types: &[Option<Type>]) -> Result<Graph, Fault> {
        let document = self.document;
        let ids = match self.add_dataflow(captures, input_types) {
            Ok(ids) => ids,
            Err(fault) => {
                self.faults.push(fault);
                Vec::new()
            }
        };
        if let Some(fault) = Fault::of_all(std::mem::take(&mut self.faults)) {
            return Err(fault);
        }
        if !self.lost.is_empty() {
            // Whoever lost the names reports that, and has no use for a graph.
            return Ok(self.graph);
        }
        for (output, state) in &document.updates.0 {
            let pair = self.value(output).and_then(|output| Ok((output, self.value(state)?)));
            let (output, state) = pair.at(route!["updates", output.as_str()])?;
            self.graph.edit().add_update(output, state);
        }
        for (name, entry) in &document.pins.0 {
            let value = self.value(name).at(route!["pins", name.as_str()])?;
            self.graph
                .edit()
                .set_pin(value, entry.pin().at(route!["pins", name.as_str()])?);
        }
        for (index, id) in ids {
            self.add_decisions(id, &document.nodes[index])
                .at(route!["nodes", index])?;
        }
        for name in document.value_metadata.0.keys() {
            self.add_value_metadata(name)
                .at(route!["value_metadata", name.as_str()])?;
        }
        self.add_slices().at(route!["slices"])?;
        if let Some(arena) = &document.arena {
            self.add_arena(Space::MAIN, arena).at(route!["arena"])?;
        }
        for (space, arena) in &document.arenas.0 {
            let backing = self.graph.arena_spaces().split_off(1);
            if !backing.contains(&space.as_str().into()) {
                let error = Error::unknown("further space", space, backing.iter().map(AsRef::as_ref));
                return Err(error).at(route!["arenas", space.as_str()]);
            }
            self.add_arena(space, arena).at(route!["arenas", space.as_str()])?;
        }
        self.graph.edit().set_metadata(document.metadata.0.clone());
        // All else that the verifier could object to has been refused above, in its place.
        self.graph
            .verify()
            .at(document.updates.0.keys().take(1).map(|_| "updates".into()))?;
        // A subgraph is built once. What its later nodes rule out must reach the earlier ones now, not after some pass.
        if self.progress.is_nested && self.progress.fault.is_none() && self.graph.simplifying_least_sizes().is_some() {
            self.graph.edit().finish().at(route!["nodes"])?;
        }
        if let Some(fault) = self.progress.fault {
            let name = &document.name;
            self.notes.push(format!(
                "the subgraph `{name}` cannot run at these sizes, and is not counted in full: {}",
                fault.message()
            ));
        }
        Ok(self.graph)
    }

    /// Adds the values, the nodes and the outputs. Gives each node's position in the document, with its id.
    fn add_dataflow(
        &mut self,
        captures: &[Capture<'a>],
        input_types: &[Option<Type>],
    ) -> Result<Vec<(usize, NodeId)>, Fault> {
        let document = self.document;
        let definitions = document.definitions();
        self.lost.retain(|name| !definitions.producers.contains_key(name));
        for (name, fault) in definitions.faults {
            self.lost.insert(name);
            self.faults.push(fault);
        }
        self.values.reserve(definitions.producers.len());
        self.add_sources(input_types);
        for (name, fact) in captures.iter().filter_map(|(name, fact)| Some((*name, fact.clone()?))) {
            let capture = self.graph.edit().add_capture(name, fact);
            self.values.entry(name).or_insert(capture);
        }
        let order = document.sorted_nodes(&definitions.producers, self.ops)?;
        drop(definitions.producers);
        if !order.is_sorted() {
            self.notes
                .push("the nodes were listed out of order, and have been sorted".into());
        }
        let mut ids = Vec::new();
        for index in order {
            let entry = &document.nodes[index];
            let added = self.add_node(entry).at(route!["nodes", index]);
            match self.note(added).flatten() {
                Some(id) => ids.push((index, id)),
                None if self.faults.len() >= MAX_FAULTS => return Ok(ids),
                None => self.stand_in_for(entry),
            }
        }
        for (index, name) in document.outputs.iter().enumerate() {
            if self.faults.len() < MAX_FAULTS && !self.lost.contains(name.as_str()) {
                let output = self.value(name).at(route!["outputs", index]);
                if let Some(output) = self.note(output) {
                    self.graph.edit().add_output(output);
                }
            }
        }
        Ok(ids)
    }

    fn note<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.faults.push(fault)).ok()
    }

    /// Lets the readers of a node that could not be added be judged by the types that it declares, if it is of an op
    /// that has no other source for them.
    fn stand_in_for(&mut self, entry: &'a NodeEntry) {
        let is_believed = !self.document.types_are_hints && matches!(OpDef::named(&entry.op), Ok(None));
        let types = entry.types.as_deref().filter(|_| is_believed).unwrap_or_default();
        for (index, name) in entry.outputs.iter().enumerate() {
            if let Some(TypeText(Some(ty))) = types.get(index) {
                self.values.insert(name, self.graph.edit().add_input(name, ty.clone()));
            } else {
                self.lost.insert(name);
            }
        }
    }

    fn value(&self, name: &str) -> Result<ValueId> {
        self.values.get(name).copied().ok_or_else(|| {
            let defined = self.document.definitions().producers.into_keys();
            Error::new(format!("the value `{name}` is not defined"))
                .suggesting(name, defined.chain(self.values.keys().copied()))
        })
    }

    fn add_slices(&mut self) -> Result<()> {
        let mut slices = Vec::new();
        for name in &self.document.slices {
            ensure!(self.document.outputs.contains(name), "`{name}` is not an output");
            slices.push(self.value(name)?);
        }
        self.graph.edit().set_slices(slices);
        Ok(())
    }

    /// The name of a space, if there is one of that name.
    fn space<'s>(&self, name: &'s Option<String>) -> Result<Option<&'s str>> {
        let Some(name) = name else { return Ok(None) };
        Space::new(name).verify()?;
        let declared = self.graph.spaces().iter().map(|space| &*space.name);
        let known: BTreeSet<_> = declared.chain([Space::MAIN, Space::WEIGHTS]).collect();
        if !known.contains(name.as_str()) {
            return Err(Error::unknown("space", name, known));
        }
        Ok(Some(name))
    }

    /// Puts an input or a weight in the space that it names.
    fn place_source(&mut self, name: &str, space: &Option<String>) -> Result<()> {
        if let Some(space) = self.space(space)? {
            let value = self.value(name)?;
            self.graph.edit().set_space(value, space);
        }
        Ok(())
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

    fn add_sources(&mut self, input_types: &[Option<Type>]) {
        for (index, input) in self.document.inputs.iter().enumerate() {
            let given = input_types.get(index).cloned().flatten();
            let ty = given.map_or_else(|| required(&input.ty), Ok);
            if let Some(ty) = self.note(ty.at(route!["inputs", index, "type"])) {
                self.values
                    .insert(&input.name, self.graph.edit().add_input(&input.name, ty));
                let placed = self.place_source(&input.name, &input.space);
                self.note(placed.at(route!["inputs", index, "space"]));
            } else {
                self.lost.insert(&input.name);
            }
        }
        for (index, entry) in self.document.weights.iter().enumerate() {
            if let Some((ty, weight)) = self.note(weight(entry).at(route!["weights", index])) {
                self.values
                    .insert(&entry.name, self.graph.edit().add_weight(&entry.name, ty, weight));
                let placed = self.place_source(&entry.name, &entry.space);
                self.note(placed.at(route!["weights", index, "space"]));
            } else {
                self.lost.insert(&entry.name);
            }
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
    }

    /// It adds nothing where the node reads a value that is lost.
    fn add_node(&mut self, entry: &'a NodeEntry) -> Result<Option<NodeId>, Fault> {
        if entry.op.is_empty() {
            return Err(Error::new("the op has no name")).at(route!["op"]);
        }
        self.ops.require_known(&entry.op).at(route!["op"])?;
        let mut operands = Vec::with_capacity(entry.inputs.len());
        for (slot, name) in entry.inputs.iter().enumerate() {
            let is_absent = name.is_empty() || self.lost.contains(name.as_str());
            let operand = (!is_absent).then(|| self.value(name)).transpose();
            operands.push(operand.at(route!["in", slot])?);
        }
        if !self.lost.is_empty() && entry.used_names().iter().any(|name| self.lost.contains(name)) {
            return Ok(None);
        }
        let mut node = Node::new(&entry.op, operands);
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
        node.space = self.space(&entry.space).at(route!["space"])?.map(Arc::from);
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
        Ok(Some(id))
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
            for (field, is_there) in [("ops", document.ops.is_some()), ("spaces", document.spaces.is_some())] {
                if is_there {
                    let error = Error::new(format!("a subgraph cannot declare {field}"));
                    return Err(error.with_help("move them to the top of the file")).at(route![
                        "bodies",
                        name.as_str(),
                        field
                    ]);
                }
            }
            let mut build = |input_types: &[Option<Type>]| {
                let mut graph = Graph::new(&document.name, self.graph.opset(), self.graph.sizes().clone());
                for space in self.graph.empty_like("").spaces() {
                    graph.edit().declare_space(space.clone());
                }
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
                    faults: Vec::new(),
                    lost: FxHashSet::default(),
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

    fn add_arena(&mut self, space: &str, entry: &ArenaEntry) -> Result<(), Fault> {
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
        self.graph.edit().set_arena_in(space, Some(arena));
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
