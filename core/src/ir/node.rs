//! Nodes: one step of a graph each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Attr, Attrs, Graph, Metadata, ValueId};
use crate::op::OpDef;

/// An op applied to values. A *slot* counts along `inputs` and then along `captures`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The op's name: ONNX's for a standard op, and anything else for others.
    pub op: String,
    /// The operands; `None` is an omitted optional one.
    pub inputs: Vec<Option<ValueId>>,
    /// The attributes.
    pub attrs: Attrs,
    /// The subgraphs, such as the branches of a condition.
    pub bodies: BTreeMap<String, Arc<Graph>>,
    /// The values that the subgraphs use. Each subgraph has one capture for each, in this order.
    pub captures: Vec<ValueId>,
    /// What the node says of itself. It goes before what its op's definition says.
    pub claims: Claims,
    /// A label for reports, where the first output's name will not do.
    pub label: Option<String>,
    /// The layer that it belongs to, as a dotted path: `layer1.0.conv3`.
    pub scope: Option<Arc<str>>,
    /// Where it was written: `model.py:15`.
    pub location: Option<Arc<str>>,
    /// The [space](super::Space) that its outputs lie in, unless that is the main one.
    pub space: Option<Arc<str>>,
    /// Whether it repeats an earlier node in order to save memory, so that it must not be merged back.
    pub recomputed: bool,
    /// Text that lowtide carries along and never reads.
    pub metadata: Metadata,
    pub(super) def: Option<&'static OpDef>,
    pub(super) outputs: SmallVec<[Option<ValueId>; 2]>,
    /// By the position of each output, in rising order.
    pub(super) shares: SmallVec<[(usize, Share); 1]>,
    pub(super) assembled: BTreeSet<usize>,
}

/// What passes may assume of a node, on its author's word.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Claims {
    /// Same inputs, same outputs, no effects.
    pub pure: Option<bool>,
    /// The work it does.
    pub cost: Option<f64>,
    /// The bytes it needs only while it runs.
    pub workspace: u64,
    /// The outputs that always are windows on an operand, each with that operand's slot.
    pub views: BTreeMap<usize, usize>,
    /// The slots of the operands whose bytes the first output may take.
    pub may_overwrite: BTreeSet<usize>,
    /// Its [axes](crate::op::Axis), as a word for each axis of each operand and output: `m k, k n -> m n`.
    ///
    /// `_` is an axis that cannot be cut. An output that lacks a word is the sum of its pieces along it.
    pub axes: Option<String>,
}

/// Why an output has no buffer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Share {
    /// It is a window on the operand in this slot.
    View(usize),
    /// It takes the bytes of the operand in this slot.
    Overwrite(usize),
    /// It is written straight into the state that it updates, which the node does not read.
    State,
}

impl Node {
    /// A node for an [`Editor`](super::Editor) to add.
    pub fn new(op: impl Into<String>, inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>) -> Self {
        Self {
            op: op.into(),
            inputs: inputs.into_iter().map(Into::into).collect(),
            attrs: Attrs::new(),
            bodies: BTreeMap::new(),
            captures: Vec::new(),
            claims: Claims::default(),
            label: None,
            scope: None,
            location: None,
            space: None,
            recomputed: false,
            metadata: Metadata::new(),
            def: None,
            outputs: SmallVec::new(),
            shares: SmallVec::new(),
            assembled: BTreeSet::new(),
        }
    }

    /// Sets an attribute.
    #[must_use]
    pub fn with_attr(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.attrs.insert(name.into(), value.into());
        self
    }

    /// Gives it the innermost scope that holds these nodes, or else the last of theirs, and the first of their locations.
    #[must_use]
    pub fn standing_for<'a>(mut self, nodes: impl IntoIterator<Item = &'a Self>) -> Self {
        let nodes: Vec<_> = nodes.into_iter().collect();
        self.location = nodes.iter().find_map(|node| node.location.clone());
        let mut scopes = nodes.iter().filter_map(|node| node.scope.as_deref());
        let common = scopes.clone().reduce(common_scope).filter(|scope| !scope.is_empty());
        self.scope = common.or(scopes.next_back()).map(Arc::from);
        self
    }

    /// The op's registered definition, if it has one and the node is part of a graph.
    pub fn def(&self) -> Option<&'static OpDef> {
        self.def
    }

    /// The value read in this slot.
    #[inline]
    pub fn operand(&self, slot: usize) -> Option<ValueId> {
        self.inputs
            .get(slot)
            .copied()
            .unwrap_or_else(|| self.captures.get(slot - self.inputs.len()).copied())
    }

    /// Every use of a value, captures and repeats included, with its slot.
    #[inline]
    pub fn reads(&self) -> impl Iterator<Item = (usize, ValueId)> {
        let operands = self
            .inputs
            .iter()
            .copied()
            .chain(self.captures.iter().copied().map(Some));
        operands.enumerate().filter_map(|(slot, value)| Some((slot, value?)))
    }

    /// Changes the value read in a slot.
    pub fn set_operand(&mut self, slot: usize, value: ValueId) {
        match slot.checked_sub(self.inputs.len()) {
            None => self.inputs[slot] = Some(value),
            Some(capture) => self.captures[capture] = value,
        }
    }

    /// The outputs; `None` is an omitted optional one.
    pub fn outputs(&self) -> &[Option<ValueId>] {
        &self.outputs
    }

    /// The output at this position.
    pub fn output(&self, index: usize) -> Option<ValueId> {
        self.outputs.get(index).copied().flatten()
    }

    /// The outputs that are not omitted, each with its position.
    #[inline]
    pub fn results(&self) -> impl Iterator<Item = (usize, ValueId)> {
        self.outputs
            .iter()
            .enumerate()
            .filter_map(|(index, value)| Some((index, (*value)?)))
    }

    /// Whose bytes an output shares, by the node's claim or by a pass's decision.
    #[inline]
    pub fn share(&self, output: usize) -> Option<Share> {
        self.claims
            .views
            .get(&output)
            .map(|&slot| Share::View(slot))
            .or_else(|| self.recorded_share(output))
    }

    #[inline]
    fn recorded_share(&self, output: usize) -> Option<Share> {
        let position = self.shares.binary_search_by_key(&output, |&(index, _)| index).ok()?;
        Some(self.shares[position].1)
    }

    /// Whose bytes an output shares by a pass's decision alone.
    pub fn decided_share(&self, output: usize) -> Option<Share> {
        self.recorded_share(output)
            .filter(|_| !self.claims.views.contains_key(&output))
    }

    /// Whether a pass has made all its outputs views of the operand in this slot, so that it needs no more of that.
    pub(crate) fn only_views(&self, slot: usize) -> bool {
        let is_view = |(index, _)| self.decided_share(index) == Some(Share::View(slot));
        self.results().next().is_some() && self.results().all(is_view)
    }

    /// The slots of the operands that are written where they belong in the first output, and so need no copying.
    pub fn assembled(&self) -> &BTreeSet<usize> {
        &self.assembled
    }
}

fn common_scope<'a>(a: &'a str, b: &'a str) -> &'a str {
    let shared = a.split('.').zip(b.split('.')).take_while(|(a, b)| a == b);
    let length: usize = shared.map(|(part, _)| part.len() + 1).sum();
    &a[..length.saturating_sub(1)]
}
