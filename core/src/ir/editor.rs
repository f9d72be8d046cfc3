//! The one way to change a graph.
//!
//! Each edit notes the layer it touched and drops the decisions above it that it could invalidate. That makes passes
//! safe in any order, and tells the pass manager what changed without asking the pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::graph::{Step, Value};
use super::{
    Arena, Attr, Dim, Fact, Graph, Known, Layer, Metadata, Node, NodeId, Origin, Share, Sizes, Space, Tensor, Type,
    ValueId, Weight,
};
use crate::op::{OpDef, infer};
use crate::{Error, Result, ensure};

/// Changes a graph. The graph need only be valid again when the pass, or [`Editor::finish`], ends.
pub struct Editor<'a> {
    pub(super) graph: &'a mut Graph,
}

/// An output of a node that is being added: a name, with a type unless that can be inferred.
///
/// It converts from `"name"` and from `("name", ty)`. An empty name omits the output, and a name that is taken gets
/// a suffix.
#[derive(Clone, Debug)]
pub struct Output {
    pub(crate) name: String,
    pub(crate) ty: Option<Type>,
    pub(super) metadata: Option<Arc<Metadata>>,
}

impl Output {
    /// The same output with another type, or with the one that is inferred.
    #[must_use]
    pub fn retyped(self, ty: impl Into<Option<Type>>) -> Self {
        Self { ty: ty.into(), ..self }
    }
}

impl From<&str> for Output {
    fn from(name: &str) -> Self {
        (name, None).into()
    }
}

impl<S: Into<String>, T: Into<Option<Type>>> From<(S, T)> for Output {
    fn from((name, ty): (S, T)) -> Self {
        Self {
            name: name.into(),
            ty: ty.into(),
            metadata: None,
        }
    }
}

/// Nodes, each with one of its slots.
type Slots = SmallVec<[(NodeId, u32); 2]>;

/// What keeps a long run of edits linear in time.
#[derive(Clone, Debug, Default)]
pub(super) struct Scratchpad {
    /// The slots that read each value, built on first need. Stale entries are skipped rather than removed.
    uses: Option<FxHashMap<ValueId, Slots>>,
    /// The last suffix given to each name.
    suffixes: FxHashMap<String, u32>,
}

impl Graph {
    /// An editor of this graph. Passes get theirs from [`Context::rewrite`](crate::pass::Context::rewrite).
    pub fn edit(&mut self) -> Editor<'_> {
        Editor { graph: self }
    }

    /// Whether [`Editor::replace_value`] can leave `old` without any use.
    pub fn can_replace(&self, old: ValueId, new: ValueId) -> bool {
        !self.is_output(old) || (self.producer(old).is_some() && self.producer(new).is_some() && !self.is_output(new))
    }
}

/// The interface.
impl Editor<'_> {
    /// The graph as it stands.
    pub fn graph(&self) -> &Graph {
        self.graph
    }

    /// An editor of the same graph, for a shorter while.
    pub fn reborrow(&mut self) -> Editor<'_> {
        Editor { graph: self.graph }
    }

    /// Adds a value that the caller supplies.
    pub fn add_input(&mut self, name: &str, ty: Type) -> ValueId {
        let value = self.add_value(name, ty.into(), Origin::Input);
        self.graph.inputs.push(value);
        value
    }

    /// Adds a value that is stored with the graph.
    pub fn add_weight(&mut self, name: &str, ty: Type, weight: Weight) -> ValueId {
        let known = weight.data.clone().filter(|_| !weight.overridable).map(Known::Data);
        let value = self.add_value(name, Fact { known, ..ty.into() }, Origin::Weight(weight.into()));
        self.graph.weights.push(value);
        value
    }

    /// Gives a weight other data of its type.
    pub fn set_weight_data(&mut self, value: ValueId, data: Tensor) {
        let Origin::Weight(weight) = &mut self.graph.values[value].origin else {
            return;
        };
        let overridable = weight.overridable;
        *weight = Weight {
            data: Some(data.clone()),
            overridable,
            ..Weight::default()
        }
        .into();
        self.graph.facts[value].known = (!overridable && !self.graph.is_state(value)).then_some(Known::Data(data));
        self.touch_keeping_sharing(Layer::Dataflow);
    }

    /// Removes the weights for which `is_needed` says no.
    pub fn retain_weights(&mut self, is_needed: impl Fn(ValueId) -> bool) {
        let mut emptied = Vec::new();
        for weight in self.graph.weights.extract_if(.., |weight| !is_needed(*weight)) {
            self.graph.names.swap_remove(&self.graph.values[weight].name);
            if let Some(space) = self.graph.spaces.sources.remove(&weight) {
                emptied.push(space);
            }
            self.graph.revisions.bump(Layer::Dataflow);
        }
        for space in emptied {
            self.set_arena_in(&space, None);
        }
    }

    /// In a subgraph, adds the stand-in for the next of its node's captures.
    pub fn add_capture(&mut self, name: &str, fact: Fact) -> ValueId {
        let value = self.add_value(name, fact, Origin::Capture);
        self.graph.captures.push(value);
        value
    }

    /// Hands a value back to the caller.
    pub fn add_output(&mut self, value: ValueId) {
        self.touch(Layer::Dataflow);
        self.graph
            .output_positions
            .entry(value)
            .or_default()
            .push(self.graph.outputs.len());
        self.graph.outputs.push(value);
    }

    /// Says that an input or weight is state, so that nothing is inferred from its data. Call it before adding readers.
    pub fn declare_state(&mut self, state: ValueId) {
        self.touch(Layer::Dataflow);
        self.graph.facts[state].known = None;
        self.graph.states.insert(state);
    }

    /// Says that `output` must end up in the bytes of `state`.
    pub fn add_update(&mut self, output: ValueId, state: ValueId) {
        self.declare_state(state);
        self.graph.updates.insert(output, state);
    }

    /// Sets the text that is carried along with the graph.
    pub fn set_metadata(&mut self, metadata: Metadata) {
        if self.graph.metadata != metadata {
            self.graph.revisions.bump(Layer::Dataflow);
            self.graph.metadata = metadata;
        }
    }

    /// Changes the sizes at which memory is counted, here and in every subgraph.
    ///
    /// Sizes that were [derived](Self::derive_sizes) are derived anew, unless they are changed themselves.
    pub fn set_sizes(&mut self, sizes: &Sizes) {
        let old = &self.graph.sizes;
        if old == sizes {
            return;
        }
        let had_derived = !self.graph.derived.is_empty();
        self.graph
            .derived
            .retain(|name| sizes.get(name).is_none_or(|size| old.get(name) == Some(size)));
        self.replace_sizes(sizes);
        if had_derived {
            self.derive_sizes();
        }
    }

    pub(super) fn replace_sizes(&mut self, sizes: &Sizes) {
        self.touch_keeping_sharing(Layer::Dataflow);
        self.graph.sizes = sizes.clone();
        for id in self.graph.order() {
            self.edit_bodies(id, |body| body.replace_sizes(sizes));
        }
    }

    fn add_value(&mut self, name: &str, mut fact: Fact, origin: Origin) -> ValueId {
        self.touch(Layer::Dataflow);
        let name = self.free_name(name);
        if fact.ty.shape.iter().any(Dim::is_unnamed) {
            let christen = |(axis, dim): (usize, &Dim)| {
                if dim.is_unnamed() {
                    dim.christened(&format!("{name}.{axis}"))
                } else {
                    dim.clone()
                }
            };
            fact.ty.shape = fact.ty.shape.iter().enumerate().map(christen).collect();
        }
        self.graph.facts.push(fact);
        let value = self.graph.values.push(Value {
            name: name.clone(),
            origin,
            metadata: None,
        });
        self.graph.names.insert(name, value);
        value
    }

    fn free_name(&mut self, wanted: &str) -> Arc<str> {
        let mut name = Arc::from(wanted);
        while self.graph.names.contains_key(&name) {
            let suffix = self.graph.scratchpad.suffixes.entry(wanted.into()).or_insert(1);
            *suffix += 1;
            name = format!("{wanted}#{suffix}").into();
        }
        name
    }
}

/// The dataflow.
impl Editor<'_> {
    /// Adds a node as the last step, and infers its outputs' types.
    pub fn push(&mut self, node: Node, outputs: impl IntoIterator<Item = impl Into<Output>>) -> Result<NodeId> {
        self.add(None, node, outputs)
    }

    /// Adds a node just before `anchor`, and infers its outputs' types.
    ///
    /// A new node that has no scope and no location gets the anchor's.
    pub fn insert_before(
        &mut self,
        anchor: NodeId,
        node: Node,
        outputs: impl IntoIterator<Item = impl Into<Output>>,
    ) -> Result<NodeId> {
        self.add(Some(anchor), node, outputs)
    }

    /// [Inserts](Self::insert_before) a node, or without an anchor [pushes](Self::push) it.
    pub fn add(
        &mut self,
        before: Option<NodeId>,
        mut node: Node,
        outputs: impl IntoIterator<Item = impl Into<Output>>,
    ) -> Result<NodeId> {
        if let Some(anchor) = before {
            ensure!(
                !self.graph.steps[anchor].is_removed,
                "`{}` was removed",
                self.graph.label(anchor)
            );
            let is_copy = !node.outputs.is_empty();
            if !is_copy && node.scope.is_none() && node.location.is_none() {
                node = node.standing_for([self.graph.node(anchor)]);
            }
        }
        self.add_node(before, node, outputs.into_iter().map(Into::into).collect())
    }

    /// Adds a node with one output just before `anchor`, and gives that output.
    pub fn insert_value(&mut self, anchor: NodeId, node: Node, output: impl Into<Output>) -> Result<ValueId> {
        let id = self.insert_before(anchor, node, [output])?;
        self.graph
            .node(id)
            .output(0)
            .ok_or_else(|| Error::new("the output has no name"))
    }

    fn add_node(&mut self, before: Option<NodeId>, mut node: Node, outputs: Vec<Output>) -> Result<NodeId> {
        node.def = OpDef::named(&node.op)?;
        node.outputs = smallvec![None; outputs.len()];
        node.shares.clear();
        node.assembled.clear();
        node.space.take_if(|space| &**space == Space::MAIN);
        let facts = infer(self.graph.site_of(&node), &outputs)?;
        self.touch(Layer::Dataflow);
        let id = self.graph.steps.push(Step {
            node: node.into(),
            previous: None,
            next: None,
            is_removed: false,
        });
        for (index, (output, fact)) in outputs.iter().zip(facts).enumerate() {
            let value = fact.map(|fact| self.add_value(&output.name, fact, Origin::Result(id, index)));
            self.node_mut(id).outputs[index] = value;
            if let Some(value) = value {
                self.graph.values[value].metadata = output.metadata.clone();
            }
        }
        if let Some(uses) = &mut self.graph.scratchpad.uses {
            for (slot, value) in self.graph.steps[id].node.reads() {
                uses.entry(value).or_default().push((id, slot as u32));
            }
        }
        let previous = before.map_or(self.graph.last, |anchor| self.graph.steps[anchor].previous);
        self.link(previous, Some(id));
        self.link(Some(id), before);
        self.graph.raise_least_sizes(id);
        self.graph.share_spaces(id);
        Ok(id)
    }

    /// Removes a node, and frees the names of its outputs. Nothing may still read them when the pass ends.
    pub fn remove(&mut self, id: NodeId) {
        let Step {
            node,
            previous,
            next,
            is_removed: false,
        } = self.graph.steps[id].clone()
        else {
            return;
        };
        if node.shares.is_empty() && node.assembled.is_empty() {
            self.touch_keeping_sharing(Layer::Dataflow);
        } else {
            self.touch(Layer::Dataflow);
        }
        self.link(previous, next);
        self.graph.steps[id].is_removed = true;
        for (_, value) in node.results() {
            self.graph.names.swap_remove(&self.graph.values[value].name);
        }
    }

    /// Changes the value that a node reads in one slot.
    pub fn set_operand(&mut self, id: NodeId, slot: usize, value: ValueId) {
        if self.graph.node(id).operand(slot) != Some(value) {
            self.touch(Layer::Dataflow);
            self.node_mut(id).set_operand(slot, value);
            if let Some(uses) = &mut self.graph.scratchpad.uses {
                uses.entry(value).or_default().push((id, slot as u32));
            }
        }
    }

    /// Changes the cost that a node claims. No decision on storage rests on it.
    pub fn set_cost(&mut self, id: NodeId, cost: f64) {
        self.graph.revisions.bump(Layer::Dataflow);
        self.node_mut(id).claims.cost = Some(cost);
    }

    /// Changes the bytes that a node claims to need while it runs.
    pub fn set_workspace(&mut self, id: NodeId, bytes: u64) {
        if self.graph.node(id).claims.workspace != bytes {
            self.touch_keeping_sharing(Layer::Dataflow);
            self.node_mut(id).claims.workspace = bytes;
        }
    }

    /// Sets or, with `None`, removes an attribute. The types of the node's outputs must stay as they are.
    pub fn set_attr(&mut self, id: NodeId, name: &str, value: impl Into<Option<Attr>>) {
        let value = value.into();
        if self.graph.node(id).attrs.get(name) != value.as_ref() {
            self.touch(Layer::Dataflow);
            match value {
                Some(value) => self.node_mut(id).attrs.insert(name.into(), value),
                None => self.node_mut(id).attrs.remove(name),
            };
        }
    }

    /// Sets an entry of the text that is carried along with a node.
    pub fn set_node_metadata(&mut self, id: NodeId, key: &str, text: &str) {
        self.graph.revisions.bump(Layer::Dataflow);
        self.node_mut(id).metadata.insert(key.into(), text.into());
    }

    /// Sets an entry of the text that is carried along with a value.
    pub fn set_value_metadata(&mut self, value: ValueId, key: &str, text: &str) {
        self.graph.revisions.bump(Layer::Dataflow);
        Arc::make_mut(self.graph.values[value].metadata.get_or_insert_default()).insert(key.into(), text.into());
    }

    /// Sets the [scope](Node::scope) and the [location](Node::location) of a node.
    pub fn set_source(&mut self, id: NodeId, scope: Option<Arc<str>>, location: Option<Arc<str>>) {
        self.graph.revisions.bump(Layer::Dataflow);
        let node = self.node_mut(id);
        node.scope = scope;
        node.location = location;
    }

    /// Says that a node is [recomputed](Node::recomputed).
    pub fn mark_recomputed(&mut self, id: NodeId) {
        self.graph.revisions.bump(Layer::Dataflow);
        self.node_mut(id).recomputed = true;
    }

    /// Makes one node read `new` wherever it reads `old`.
    pub fn replace_operand(&mut self, id: NodeId, old: ValueId, new: ValueId) {
        let slots: Vec<_> = self.graph.node(id).reads().filter(|&(_, value)| value == old).collect();
        for (slot, _) in slots {
            self.set_operand(id, slot, new);
        }
    }

    /// Makes every node that reads `old` read `new`. If `old` is an output of the graph, it stays one.
    pub fn replace_uses(&mut self, old: ValueId, new: ValueId) {
        let mut uses = self.graph.scratchpad.uses.take().unwrap_or_else(|| {
            let mut uses = FxHashMap::<_, Slots>::default();
            for (id, node) in self.graph.nodes() {
                for (slot, value) in node.reads() {
                    uses.entry(value).or_default().push((id, slot as u32));
                }
            }
            uses
        });
        let slots = uses.remove(&old).unwrap_or_default();
        self.graph.scratchpad.uses = Some(uses);
        for (id, slot) in slots {
            let slot = slot as usize;
            if !self.graph.steps[id].is_removed && self.graph.node(id).operand(slot) == Some(old) {
                self.set_operand(id, slot, new);
            }
        }
    }

    /// Makes `new` the graph's output in place of `old`. The two swap names, so that the output keeps its own.
    pub fn replace_output(&mut self, old: ValueId, new: ValueId) -> Result<()> {
        if old == new || !self.graph.is_output(old) {
            return Ok(());
        }
        let old_name = self.graph.name_of(old);
        let new_name = self.graph.name_of(new);
        ensure!(
            self.graph.can_replace(old, new),
            "`{new_name}` cannot take the name of the output `{old_name}`"
        );
        self.swap_names(old, new);
        let positions = self.graph.output_positions.remove(&old).unwrap_or_default();
        for &position in &positions {
            self.graph.outputs[position] = new;
        }
        self.graph.output_positions.insert(new, positions);
        if let Some(state) = self.graph.updates.remove(&old) {
            self.graph.updates.insert(new, state);
        }
        Ok(())
    }

    /// Replaces every use of `old`, as an operand and as an output. See [`Graph::can_replace`].
    ///
    /// If `new` has no metadata, it gets that of `old`.
    pub fn replace_value(&mut self, old: ValueId, new: ValueId) -> Result<()> {
        if self.graph.values[new].metadata.is_none() {
            self.graph.values[new].metadata = self.graph.values[old].metadata.clone();
        }
        self.replace_output(old, new)?;
        self.replace_uses(old, new);
        Ok(())
    }

    /// Gives a result another name, with a suffix if that one is taken. Outputs of the graph keep theirs.
    pub fn rename(&mut self, value: ValueId, name: &str) {
        if self.graph.name_of(value) != name && !self.graph.is_output(value) {
            self.touch_keeping_sharing(Layer::Dataflow);
            self.graph.names.swap_remove(&self.graph.values[value].name);
            let name = self.free_name(name);
            self.graph.names.insert(name.clone(), value);
            self.graph.values[value].name = name;
        }
    }

    fn swap_names(&mut self, a: ValueId, b: ValueId) {
        self.touch(Layer::Dataflow);
        let names = [b, a].map(|value| self.graph.values[value].name.clone());
        for (value, name) in [a, b].into_iter().zip(names) {
            self.graph.values[value].name = name.clone();
            if self
                .graph
                .producer(value)
                .is_none_or(|node| !self.graph.steps[node].is_removed)
            {
                self.graph.names.insert(name, value);
            } else {
                self.graph.names.swap_remove(&name);
            }
        }
    }

    /// Replaces a subgraph of a node with an edited copy of it.
    pub fn set_body(&mut self, id: NodeId, name: &str, body: Graph) {
        let old = self.graph.node(id).bodies.get(name);
        if let Some(layer) = old.map_or(Some(Layer::Dataflow), |old| body.revisions.lowest_change(old.revisions)) {
            self.touch_keeping_sharing(layer);
            self.node_mut(id).bodies.insert(name.into(), body.into());
            self.graph.share_spaces(id);
        }
    }

    /// Edits each subgraph of a node, and gives back what each edit does.
    pub fn edit_bodies<T>(&mut self, id: NodeId, mut change: impl FnMut(&mut Editor) -> T) -> Vec<T> {
        let mut answers = Vec::new();
        for (name, body) in self.graph.node(id).bodies.clone() {
            let mut body = Graph::clone(&body);
            answers.push(change(&mut body.edit()));
            self.set_body(id, &name, body);
        }
        answers
    }

    /// Replaces the whole graph, decisions included.
    pub fn replace_graph(&mut self, graph: Graph) {
        let revisions = self.graph.revisions;
        *self.graph = Graph { revisions, ..graph };
        self.graph.revisions.bump(Layer::Dataflow);
    }

    /// Verifies the graph, and brings what is known of its values up to date.
    pub fn finish(self) -> Result<()> {
        self.graph.scratchpad.uses = None;
        self.graph.verify()?;
        self.graph.infer_again()
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        Arc::make_mut(&mut self.graph.steps[id].node)
    }

    fn link(&mut self, earlier: Option<NodeId>, later: Option<NodeId>) {
        *earlier.map_or(&mut self.graph.first, |id| &mut self.graph.steps[id].next) = later;
        *later.map_or(&mut self.graph.last, |id| &mut self.graph.steps[id].previous) = earlier;
    }
}

/// The layers above the dataflow.
impl Editor<'_> {
    /// Runs the nodes in this order, which must name each of them once.
    pub fn set_order(&mut self, order: &[NodeId]) -> Result<()> {
        let mut old = self.graph.order();
        if old == order {
            return Ok(());
        }
        let mut new = order.to_vec();
        old.sort_unstable();
        new.sort_unstable();
        ensure!(old == new, "the new order does not name every node exactly once");
        self.touch(Layer::Order);
        let ids = || order.iter().copied().map(Some);
        for (earlier, later) in [None].into_iter().chain(ids()).zip(ids().chain([None])) {
            self.link(earlier, later);
        }
        Ok(())
    }

    /// Decides which outputs of a node share bytes, and the slots of the operands that it finds assembled.
    pub fn set_sharing(
        &mut self,
        id: NodeId,
        shares: BTreeMap<usize, Share>,
        assembled: impl IntoIterator<Item = usize>,
    ) {
        let node = self.graph.node(id);
        let shares: SmallVec<_> = shares.into_iter().collect();
        let assembled = assembled.into_iter().collect();
        if (&node.shares, &node.assembled) != (&shares, &assembled) {
            self.touch(Layer::Sharing);
            self.graph.slices.clear();
            self.graph.sharing_nodes.push(id);
            let node = self.node_mut(id);
            node.shares = shares;
            node.assembled = assembled;
        }
    }

    /// In the body of a tiled node, decides which outputs are written into their [slices](Graph::slices).
    pub fn set_slices(&mut self, outputs: impl IntoIterator<Item = ValueId>) {
        let slices = outputs.into_iter().collect();
        if self.graph.slices != slices {
            self.touch(Layer::Sharing);
            self.graph.slices = slices;
        }
    }

    /// Drops every decision on sharing, and with it the placement.
    pub fn clear_sharing(&mut self) {
        self.set_slices([]);
        for id in std::mem::take(&mut self.graph.sharing_nodes) {
            self.touch(Layer::Sharing);
            let node = self.node_mut(id);
            node.shares.clear();
            node.assembled.clear();
        }
    }

    /// Drops every decision on sharing and placement, here and in every subgraph.
    pub fn clear_storage(&mut self) {
        self.clear_sharing();
        self.set_arena(None);
        for id in self.graph.order() {
            self.edit_bodies(id, |body| body.clear_storage());
        }
    }

    /// Sets the placement in the main space, or drops that in every space.
    pub fn set_arena(&mut self, arena: Option<Arena>) {
        if arena.is_none() && !self.graph.spaces.arenas.is_empty() {
            self.graph.revisions.bump(Layer::Offsets);
            self.graph.spaces.arenas.clear();
        }
        self.set_arena_in(Space::MAIN, arena);
    }

    pub(super) fn touch(&mut self, layer: Layer) {
        self.touch_keeping_sharing(layer);
        if layer < Layer::Sharing {
            self.clear_sharing();
        }
    }

    pub(super) fn touch_keeping_sharing(&mut self, layer: Layer) {
        self.graph.revisions.bump(layer);
        self.set_arena(None);
    }
}
