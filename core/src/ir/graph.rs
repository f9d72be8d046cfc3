//! The graph: its tables, and everything that can be asked of it without an analysis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::shared::Shared;
use super::{Fact, IdMap, Node, NodeId, Origin, Sizes, Type, ValueId};
use crate::op::Site;

/// Text that lowtide carries along and never reads.
pub type Metadata = BTreeMap<String, String>;

/// The layers of a graph, lowest first. Each rests on those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Layer {
    /// The nodes, what they read, and the sizes.
    Dataflow,
    /// The order of the steps.
    Order,
    /// Which values share a buffer.
    Sharing,
    /// Where the buffers lie in the arena.
    Offsets,
}

/// The last edit to each layer. No two edits have the same stamp, even in different graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Revisions([u64; 4]);

impl Revisions {
    pub fn bump(&mut self, layer: Layer) {
        static NEXT_STAMP: AtomicU64 = AtomicU64::new(1);
        self.0[layer as usize] = NEXT_STAMP.fetch_add(1, Ordering::Relaxed);
    }

    pub fn lowest_change(self, earlier: Self) -> Option<Layer> {
        let layers = [Layer::Dataflow, Layer::Order, Layer::Sharing, Layer::Offsets];
        layers
            .into_iter()
            .find(|&layer| self.0[layer as usize] != earlier.0[layer as usize])
    }
}

/// One block of memory and the place of every buffer in it. It holds only at the graph's sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arena {
    /// The size of the block.
    pub bytes: u64,
    /// What every offset is a multiple of.
    pub alignment: u64,
    /// Each buffer's offset, under the value that first writes it.
    pub offsets: BTreeMap<ValueId, u64>,
    /// Each workspace's offset.
    pub workspaces: BTreeMap<NodeId, u64>,
}

impl Arena {
    /// An arena with nothing placed in it yet.
    pub fn new(bytes: u64, alignment: u64) -> Self {
        Self {
            bytes,
            alignment,
            offsets: BTreeMap::new(),
            workspaces: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Value {
    pub name: Arc<str>,
    pub origin: Origin,
    pub metadata: Option<Arc<Metadata>>,
}

/// A node and its neighbours in the order. A removed node keeps its entry, so that its id stays taken.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub node: Arc<Node>,
    pub previous: Option<NodeId>,
    pub next: Option<NodeId>,
    pub is_removed: bool,
}

/// A tensor computation, with whatever has been decided about its order and storage.
///
/// All changes go through [`Graph::edit`]. A clone is cheap: it shares each table until that is edited.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(super) name: String,
    pub(super) opset: u32,
    pub(super) sizes: Sizes,
    /// The names in `sizes` whose sizes follow from the others.
    pub(super) derived: BTreeSet<String>,
    /// For some names, a size below which a node cannot run.
    pub(super) least_sizes: Sizes,
    pub(super) metadata: Metadata,
    pub(super) inputs: Vec<ValueId>,
    pub(super) weights: Vec<ValueId>,
    pub(super) captures: Vec<ValueId>,
    pub(super) outputs: Vec<ValueId>,
    /// Where in `outputs` each of them stands.
    pub(super) output_positions: Shared<FxHashMap<ValueId, SmallVec<[usize; 1]>>>,
    pub(super) updates: BTreeMap<ValueId, ValueId>,
    pub(super) states: BTreeSet<ValueId>,
    pub(super) values: Shared<IdMap<ValueId, Value>>,
    pub(super) facts: Shared<IdMap<ValueId, Fact>>,
    /// This kind of map keeps its hashes, and so grows without reading each name again.
    pub(super) names: Shared<IndexMap<Arc<str>, ValueId, FxBuildHasher>>,
    pub(super) steps: Shared<IdMap<NodeId, Step>>,
    pub(super) first: Option<NodeId>,
    pub(super) last: Option<NodeId>,
    /// The nodes with decisions on sharing, so that dropping those does not take a walk over the graph.
    pub(super) sharing_nodes: Vec<NodeId>,
    pub(super) arena: Option<Arc<Arena>>,
    pub(super) spaces: super::space::Spaces,
    /// In the body of a tiled node, the outputs that are written straight into their slices of its results.
    pub(super) slices: BTreeSet<ValueId>,
    pub(super) revisions: Revisions,
    pub(super) scratchpad: Shared<super::editor::Scratchpad>,
}

impl Graph {
    /// The version of the standard ops where a file names none.
    pub const DEFAULT_OPSET: u32 = 21;

    /// An empty graph, whose standard ops are those of `opset` and whose memory is counted at `sizes`.
    pub fn new(name: impl Into<String>, opset: u32, sizes: Sizes) -> Self {
        Self {
            name: name.into(),
            opset,
            sizes,
            derived: BTreeSet::new(),
            least_sizes: Sizes::new(),
            metadata: Metadata::new(),
            inputs: Vec::new(),
            weights: Vec::new(),
            captures: Vec::new(),
            outputs: Vec::new(),
            output_positions: Shared::default(),
            updates: BTreeMap::new(),
            states: BTreeSet::new(),
            values: Shared::default(),
            facts: Shared::default(),
            names: Shared::default(),
            steps: Shared::default(),
            first: None,
            last: None,
            sharing_nodes: Vec::new(),
            arena: None,
            spaces: Default::default(),
            slices: BTreeSet::new(),
            revisions: Revisions::default(),
            scratchpad: Default::default(),
        }
    }

    /// The graph's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version of the standard ops.
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// The sizes at which memory is counted.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// Text that lowtide carries along and never reads.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The values that the caller supplies.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The values stored with the graph.
    pub fn weights(&self) -> &[ValueId] {
        &self.weights
    }

    /// In a subgraph, the stand-ins for its node's [`captures`](Node::captures).
    pub fn captures(&self) -> &[ValueId] {
        &self.captures
    }

    /// The values that the caller gets back.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// The outputs that are new state, each with the input or weight in whose bytes it must end up.
    pub fn updates(&self) -> &BTreeMap<ValueId, ValueId> {
        &self.updates
    }

    /// In the body of a tiled node, the outputs whose buffers are their slices of the node's results.
    ///
    /// Those take no room in the body, and need no copying. It is a decision on sharing.
    pub fn slices(&self) -> &BTreeSet<ValueId> {
        &self.slices
    }

    /// The placement in the main space, if there is one.
    pub fn arena(&self) -> Option<&Arena> {
        self.arena.as_deref()
    }

    /// The nodes, in the order in which they run.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        std::iter::successors(self.first, |&id| self.steps[id].next).map(|id| (id, self.node(id)))
    }

    /// The ids of the nodes in order, as a list that outlives edits.
    pub fn order(&self) -> Vec<NodeId> {
        self.nodes().map(|(id, _)| id).collect()
    }

    /// The number of nodes, with those of its subgraphs.
    pub fn node_count(&self) -> usize {
        let inner = |node: &Node| node.bodies.values().map(|body| body.node_count()).sum::<usize>();
        self.nodes().map(|(_, node)| 1 + inner(node)).sum()
    }

    /// Every value: inputs, weights, captures, and then results in order.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        let results = self
            .nodes()
            .flat_map(|(_, node)| node.results().map(|(_, value)| value));
        self.inputs
            .iter()
            .chain(&self.weights)
            .chain(&self.captures)
            .copied()
            .chain(results)
    }

    /// This graph and all the subgraphs within it, outer ones first.
    pub fn with_bodies(&self) -> Vec<&Self> {
        let mut graphs = vec![self];
        let mut next = 0;
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(
                graph
                    .nodes()
                    .flat_map(|(_, node)| node.bodies.values().map(Arc::as_ref)),
            );
            next += 1;
        }
        graphs
    }

    /// The node with this id.
    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.steps[id].node
    }

    /// The node in its surroundings, which answers what passes may assume of it.
    pub fn site(&self, id: NodeId) -> Site<'_> {
        self.site_of(self.node(id))
    }

    pub(crate) fn site_of<'a>(&'a self, node: &'a Node) -> Site<'a> {
        let mut site = Site::new(node, &self.facts, self.opset, &self.sizes).with_least_sizes(&self.least_sizes);
        site.graph = Some(self);
        site
    }

    /// What reports call a node: its label, its first output or its op.
    pub fn label(&self, id: NodeId) -> &str {
        let node = self.node(id);
        let first_output = node.results().next().map(|(_, value)| self.name_of(value));
        node.label.as_deref().or(first_output).unwrap_or(&node.op)
    }

    /// The value of this name.
    pub fn find(&self, name: &str) -> Option<ValueId> {
        self.names.get(name).copied()
    }

    /// A value's name, which no other value of this graph has.
    pub fn name_of(&self, value: ValueId) -> &str {
        &self.values[value].name
    }

    /// The text that is carried along with a value.
    pub fn metadata_of(&self, value: ValueId) -> &Metadata {
        static NONE: Metadata = Metadata::new();
        self.values[value].metadata.as_deref().unwrap_or(&NONE)
    }

    /// Where a value comes from.
    #[inline]
    pub fn origin(&self, value: ValueId) -> &Origin {
        &self.values[value].origin
    }

    /// The node that computes a value, if one does.
    #[inline]
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Origin::Result(node, _) = self.values[value].origin {
            Some(node)
        } else {
            None
        }
    }

    /// Whether the caller gets this value back.
    #[inline]
    pub fn is_output(&self, value: ValueId) -> bool {
        self.output_positions.contains_key(&value)
    }

    /// Whether an output updates this input or weight.
    pub fn is_state(&self, value: ValueId) -> bool {
        self.states.contains(&value)
    }

    /// A value's type, and its contents where they are known.
    #[inline]
    pub fn fact(&self, value: ValueId) -> &Fact {
        &self.facts[value]
    }

    /// A value's type.
    #[inline]
    pub fn type_of(&self, value: ValueId) -> &Type {
        &self.facts[value].ty
    }

    /// The bytes that a value takes when dense, at the graph's sizes.
    ///
    /// # Panics
    /// If a dimension is unbound, which [`Graph::require_sizes`] rules out before any pass or analysis runs.
    pub fn bytes(&self, value: ValueId) -> u64 {
        let bytes = self.type_of(value).bytes_at(&self.sizes);
        bytes.unwrap_or_else(|| panic!("`{}` has no size: {}", self.name_of(value), self.type_of(value)))
    }

    /// A copy for showing to people, in which the names of values and the labels of nodes are spelled another way.
    #[doc(hidden)]
    pub fn respelled(&self, spell: impl Fn(&str) -> String) -> Self {
        let mut copy = self.clone();
        for value in self.values() {
            copy.values[value].name = spell(self.name_of(value)).into();
        }
        for id in self.order() {
            Arc::make_mut(&mut copy.steps[id].node).label = Some(spell(self.label(id)));
        }
        copy
    }

    /// A table with `entry` for every value.
    pub fn value_map<T: Clone>(&self, entry: T) -> IdMap<ValueId, T> {
        self.values.with_all(entry)
    }

    /// A table with `entry` for every node.
    pub fn node_map<T: Clone>(&self, entry: T) -> IdMap<NodeId, T> {
        self.steps.with_all(entry)
    }

    pub(crate) fn revisions(&self) -> Revisions {
        self.revisions
    }
}

/// Graphs are equal when the same edits made them. [`check`](crate::check) compares what they compute.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        let values = |graph: &Self| -> Vec<_> {
            graph
                .values()
                .map(|id| {
                    (
                        graph.values[id].name.clone(),
                        graph.origin(id).clone(),
                        graph.fact(id).clone(),
                    )
                })
                .collect()
        };
        (self.opset, &self.outputs, &self.updates, &self.arena)
            == (other.opset, &other.outputs, &other.updates, &other.arena)
            && (&self.spaces, &self.slices) == (&other.spaces, &other.slices)
            && self.nodes().eq(other.nodes())
            && values(self) == values(other)
    }
}
