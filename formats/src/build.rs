//! Builds a graph from a document.

use std::collections::BTreeMap;

use lowtide_core::ir::{
    Arena, Claims, Fact, FileRange, Graph, Node, NodeId, Output, Share, Sizes, Type, ValueId, Weight,
};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::attr::decode;
use super::document::{ArenaEntry, At, Document, Fault, NodeEntry, TypeText, route};
use super::hints;

/// The graph of a document, planned at its `dims` except where `sizes` says otherwise.
pub fn build(document: &Document, sizes: &Sizes, notes: &mut Vec<String>) -> Result<Graph, Fault> {
    if document.opset == Some(0) {
        return Err(Error::new("there is no opset 0")).at(route!["opset"]);
    }
    let sizes: Sizes = document.dims.0.clone().into_iter().chain(sizes.clone()).collect();
    let build = |least_sizes: Sizes, notes: &mut Vec<String>| {
        let mut graph = Graph::new(&document.name, document.opset.unwrap_or(Graph::DEFAULT_OPSET), sizes.clone());
        graph.edit().set_least_sizes(least_sizes);
        let progress = hints::Progress::default();
        Builder { document, graph, values: FxHashMap::default(), notes, written_sizes: &document.dims.0, progress }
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
        let order = document.sorted_nodes(&definitions)?;
        if !order.is_sorted() {
            self.notes.push("the nodes were listed out of order, and have been sorted".into());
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
            self.add_decisions(id, &document.nodes[index]).at(route!["nodes", index])?;
        }
        document.arena.iter().try_for_each(|arena| self.add_arena(arena)).at(route!["arena"])?;
        self.graph.edit().set_metadata(document.metadata.0.clone());
        // All else that the verifier could object to has been refused above, in its place.
        self.graph.verify().at(document.updates.0.keys().take(1).map(|_| "updates".into()))?;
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

    fn add_sources(&mut self, input_types: &[Option<Type>]) -> Result<(), Fault> {
        for (index, input) in self.document.inputs.iter().enumerate() {
            let ty = input_types
                .get(index)
                .cloned()
                .flatten()
                .map_or_else(|| required(&input.ty), Ok)
                .at(route!["inputs", index, "type"])?;
            self.values.insert(&input.name, self.graph.edit().add_input(&input.name, ty));
        }
        for (index, entry) in self.document.weights.iter().enumerate() {
            let ty = required(&entry.ty).at(route!["weights", index, "type"])?;
            let mut weight = Weight::default();
            weight.overridable = entry.overridable;
            weight.data = entry
                .data
                .as_ref()
                .map(|data| decode(&ty, &data.0))
                .transpose()
                .at(route!["weights", index, "data"])?;
            if let Some(path) = &entry.file {
                let file = weight.file.insert(FileRange::new(path, entry.offset));
                (file.found_at, weight.data) = entry.mapped.clone().unzip();
            }
            self.values.insert(&entry.name, self.graph.edit().add_weight(&entry.name, ty, weight));
        }
        for &state in self.document.updates.0.values().filter_map(|state| self.values.get(state.as_str())) {
            self.graph.edit().declare_state(state);
        }
        Ok(())
    }

    fn add_node(&mut self, entry: &'a NodeEntry) -> Result<NodeId, Fault> {
        let operand = |(slot, name): (usize, &String)| {
            (!name.is_empty()).then(|| self.value(name)).transpose().at(route!["in", slot])
        };
        let mut node =
            Node::new(&entry.op, entry.inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>, _>>()?);
        node.attrs = entry.attrs.0.iter().map(|(name, attr)| (name.clone(), attr.0.clone())).collect();
        node.claims = claims(entry)?;
        (node.label, node.recomputed, node.metadata) = (entry.name.clone(), entry.recomputed, entry.metadata.0.clone());
        self.add_bodies(entry, &mut node)?;

        let types = entry.types.as_deref().unwrap_or_default();
        if entry.types.is_some() && types.len() != entry.outputs.len() {
            let error = Error::new(format!("`types` has {}, but `out` has {}", types.len(), entry.outputs.len()));
            return Err(error.with_help("give one type for each output, and \"\" for an omitted one"))
                .at(route!["types"]);
        }
        let output =
            |(index, name): (usize, &String)| Output::from((name, types.get(index).and_then(|ty| ty.0.clone())));
        let pushed = if self.document.types_are_hints {
            hints::push(&mut self.graph, node, entry, &mut self.progress)
        } else {
            push(&mut self.graph, node, entry.outputs.iter().enumerate().map(output).collect())
        };

        let id = pushed.map_err(|error| error.within(&entry.op))?;
        self.values.extend(self.graph.node(id).results().map(|(index, value)| (entry.outputs[index].as_str(), value)));
        Ok(id)
    }

    fn add_bodies(&mut self, entry: &'a NodeEntry, node: &mut Node) -> Result<(), Fault> {
        let names = entry.captured_names();
        node.captures = names.iter().filter_map(|name| self.values.get(name).copied()).collect();
        let capture = |name: &'a str| (name, self.values.get(name).map(|&value| self.graph.fact(value).clone()));
        let captures: Vec<_> = names.into_iter().map(capture).collect();
        for (name, document) in &entry.bodies.0 {
            let mut build = |input_types: &[Option<Type>]| {
                let graph = Graph::new(&document.name, self.graph.opset(), self.graph.sizes().clone());
                let (values, notes, written_sizes) = (FxHashMap::default(), &mut *self.notes, self.written_sizes);
                let progress = hints::Progress { is_nested: true, fault: None };
                Builder { document, graph, values, notes, written_sizes, progress }.build(&captures, input_types)
            };
            let body = match document.types_are_hints {
                true => hints::build_body(&self.graph, node, (name, document), build),
                false => build(&[]),
            };
            node.bodies.insert(name.clone(), body.at(route!["bodies", name.as_str()])?.into());
        }
        Ok(())
    }

    fn add_decisions(&mut self, id: NodeId, entry: &NodeEntry) -> Result<(), Fault> {
        let mut shares = BTreeMap::new();
        if self.graph.node(id).def().is_some() {
            shares.extend(views(entry)?.into_iter().map(|(output, slot)| (output, Share::View(slot))));
        }
        for (output, source) in &entry.overwrites.0 {
            let mut add = || {
                ensure!(!entry.views.0.contains_key(output), "`{output}` cannot both be a view and overwrite");
                let is_update = self.document.updates.0.get(output) == Some(source) && !entry.inputs.contains(source);
                let share = if is_update { Share::State } else { Share::Overwrite(slot_of(entry, source)?) };
                shares.insert(position_of(entry, output)?, share);
                Ok::<_, Error>(())
            };
            add().at(route!["overwrites", output.as_str()])?;
        }
        let slots = slots_named(entry, &entry.assembles).at(route!["assembles"])?;
        // A value that is there twice can be written into only one of its places.
        let firsts: BTreeMap<_, _> = slots.into_iter().rev().map(|slot| (&entry.inputs[slot], slot)).collect();
        self.graph.edit().set_sharing(id, shares, firsts.into_values());
        Ok(())
    }

    fn add_arena(&mut self, entry: &ArenaEntry) -> Result<(), Fault> {
        let planned_at = entry.dims.as_ref().map_or(self.written_sizes, |dims| &dims.0);
        let differs = |name| planned_at.get(name).or(self.written_sizes.get(name)) != self.graph.sizes().get(name);
        if let Some(name) = planned_at.keys().chain(self.graph.sizes().keys()).find(|name| differs(*name)) {
            self.notes.push(format!("the arena was planned for another size of `{name}`, and has been dropped"));
            return Ok(());
        }
        if entry.alignment == Some(0) {
            return Err(Error::new("the alignment must be at least 1")).at(route!["alignment"]);
        }
        let mut arena = Arena::new(entry.bytes, entry.alignment.unwrap_or(1));
        for (name, &offset) in &entry.offsets.0 {
            arena.offsets.insert(self.value(name).at(route!["offsets", name.as_str()])?, offset);
        }
        for (name, &offset) in &entry.workspaces.0 {
            let not_result = || Error::new(format!("`{name}` is not the output of a node"));
            let node = self.value(name).and_then(|value| self.graph.producer(value).ok_or_else(not_result));
            arena.workspaces.insert(node.at(route!["workspaces", name.as_str()])?, offset);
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

fn claims(entry: &NodeEntry) -> Result<Claims, Fault> {
    let refuse = |field: &str, cause: &str| Err(Error::new(cause)).at(route![field]);
    let has_first_output = entry.outputs.first().is_some_and(|name| !name.is_empty());
    if entry.op.is_empty() {
        return refuse("op", "the op has no name");
    } else if entry.cost.is_some_and(|cost| !(0.0..1e100).contains(&cost)) {
        return refuse("cost", "a cost must be at least 0, and below 1e100");
    } else if entry.workspace > 0 && entry.outputs.iter().all(String::is_empty) {
        return refuse("workspace", "a node with a workspace needs an output to name it by");
    } else if !has_first_output && entry.may_overwrite.len() + entry.assembles.len() > 0 {
        return refuse("out", "the node has no first output to take its operands' bytes");
    }
    let mut claims = Claims::default();
    (claims.pure, claims.cost, claims.workspace) = (entry.pure, entry.cost, entry.workspace);
    claims.axes.clone_from(&entry.axes);
    claims.may_overwrite.extend(slots_named(entry, &entry.may_overwrite).at(route!["may_overwrite"])?);
    if OpDef::named(&entry.op)?.is_none() {
        claims.pure = claims.pure.filter(|&is_pure| is_pure);
        claims.views = views(entry)?;
        // An author who has an op of their own run in place vouches that it can.
        let taken = entry
            .outputs
            .first()
            .and_then(|first| entry.overwrites.0.get(first))
            .filter(|_| entry.may_overwrite.is_empty());
        claims
            .may_overwrite
            .extend((0..entry.inputs.len()).filter(|&slot| has_first_output && Some(&entry.inputs[slot]) == taken));
    }
    Ok(claims)
}

fn views(entry: &NodeEntry) -> Result<BTreeMap<usize, usize>, Fault> {
    let view = |(output, source): (&String, &String)| {
        let pair = position_of(entry, output).and_then(|index| Ok((index, slot_of(entry, source)?)));
        pair.at(route!["views", output.as_str()])
    };
    entry.views.0.iter().map(view).collect()
}

fn find_name(what: &str, names: &[String], name: &str) -> Result<usize> {
    let found = names.iter().position(|other| other == name && !name.is_empty());
    found.ok_or_else(|| Error::unknown(what, name, names.iter().map(String::as_str)))
}

fn position_of(entry: &NodeEntry, output: &str) -> Result<usize> {
    find_name("output of this node", &entry.outputs, output)
}

fn slot_of(entry: &NodeEntry, operand: &str) -> Result<usize> {
    find_name("operand of this node", &entry.inputs, operand)
}

/// Every slot that holds one of `names`, all of which must be operands.
fn slots_named(entry: &NodeEntry, names: &[String]) -> Result<Vec<usize>> {
    let mut is_found: BTreeMap<_, _> = names.iter().map(|name| (name, false)).collect();
    let mut is_named = |name: &String| !name.is_empty() && is_found.get_mut(name).map(|found| *found = true).is_some();
    let slots = (0..entry.inputs.len()).filter(|&slot| is_named(&entry.inputs[slot])).collect();
    is_found.into_iter().filter(|(_, found)| !found).try_for_each(|(name, _)| slot_of(entry, name).map(drop))?;
    Ok(slots)
}
