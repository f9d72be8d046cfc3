//! The sharing that depends on the order: overwrites, views of a part, and results assembled in place.
//!
//! Each kind finds the merges that are sound at a node, and [`MergedBuffers`] makes those that pay.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Uses};
use lowtide_core::ir::{Editor, Graph, IdMap, Layout, Node, NodeId, Share, Space, ValueId};
use lowtide_core::pass::Change;
use smallvec::SmallVec;

use super::buffers::MergedBuffers;
use super::views::can_be_view;

/// What is decided for one node.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Sharing {
    /// Each with the position of its output, in rising order.
    pub shares: SmallVec<[(usize, Share); 1]>,
    /// The slots of the operands that are written where they belong in the result.
    pub assembled: BTreeSet<usize>,
}

impl Sharing {
    pub fn of(node: &Node) -> Self {
        let shares = node
            .results()
            .filter_map(|(index, _)| Some((index, node.decided_share(index)?)));
        Self {
            shares: shares.collect(),
            assembled: node.assembled().clone(),
        }
    }

    pub fn apply(&self, edit: &mut Editor, id: NodeId) {
        let shares = self.shares.iter().copied().collect();
        edit.set_sharing(id, shares, self.assembled.iter().copied());
    }

    fn position(&self, output: usize) -> Result<usize, usize> {
        self.shares.binary_search_by_key(&output, |&(index, _)| index)
    }

    fn add(&mut self, output: usize, share: Share) {
        if let Err(position) = self.position(output) {
            self.shares.insert(position, (output, share));
        }
    }
}

/// The buffers that an output may overwrite.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    OfItsSize,
    Larger,
}

pub(super) struct Merges<'a> {
    graph: &'a Graph,
    aliasing: Rc<Aliasing>,
    liveness: Rc<Liveness>,
    uses: Rc<Uses>,
    buffers: MergedBuffers,
    /// The layouts of the values that became views here.
    layouts: BTreeMap<ValueId, Layout>,
    sharing: IdMap<NodeId, Sharing>,
}

impl<'a> Merges<'a> {
    /// Rounds 2 and 3, for a graph that has its safe views. Nothing is assembled if a planner is still to `change` it.
    pub fn decide(analyses: &Analyses<'a>, change: Change) -> Self {
        let graph = analyses.graph();
        let mut merges = Self {
            graph,
            aliasing: analyses.get(),
            liveness: analyses.get(),
            uses: analyses.get(),
            buffers: MergedBuffers::new(analyses),
            layouts: BTreeMap::new(),
            sharing: graph.node_map(Sharing::default()),
        };
        for (id, node) in graph.nodes() {
            merges.sharing[id] = Sharing::of(node);
        }
        for (id, _) in graph.nodes() {
            merges.overwrite(id, Fit::OfItsSize);
        }
        for (id, _) in graph.nodes() {
            merges.overwrite(id, Fit::Larger);
            merges.view_parts(id);
            if change == Change::Nothing {
                merges.assemble(id);
            }
        }
        merges
    }

    pub fn into_sharing(self) -> IdMap<NodeId, Sharing> {
        self.sharing
    }

    fn layout(&self, value: ValueId) -> &Layout {
        self.layouts.get(&value).unwrap_or(&self.aliasing.storage(value).layout)
    }

    /// The outputs of a node that still open buffers of their own, with their positions.
    fn unshared(&self, id: NodeId) -> SmallVec<[(usize, ValueId); 2]> {
        let node = self.graph.node(id);
        let is_unshared = |&(index, value): &(usize, ValueId)| {
            node.share(index).is_none() && self.sharing[id].position(index).is_err() && !self.buffers.of(value).is_apart
        };
        node.results().filter(is_unshared).collect()
    }

    /// The operands, with their slots, that the op could write this output over. They need not die here.
    fn takeable(&self, id: NodeId, output: usize) -> Vec<(usize, ValueId)> {
        self.graph
            .site(id)
            .takeable_operands(output, |value| (self.buffers.root(value), self.layout(value)))
    }

    /// Lets outputs take the buffers of operands that die at this node.
    fn overwrite(&mut self, id: NodeId, fit: Fit) {
        let step = self.liveness.step(id);
        for (index, output) in self.unshared(id) {
            let mut operands = self.takeable(id, index);
            operands.retain(|&(_, operand)| self.can_take(output, operand, step, fit));
            let into_state = if fit == Fit::OfItsSize {
                self.way_into_state(id, output, &operands)
            } else {
                None
            };
            let temporary = operands.iter().find(|&&(_, operand)| {
                let buffer = self.buffers.of(operand);
                !buffer.is_apart && !buffer.is_state
            });
            let over_temporary = temporary.map(|&(slot, operand)| (Share::Overwrite(slot), operand));
            let Some((share, host)) = into_state.or(over_temporary) else {
                continue;
            };
            let is_merged = self.buffers.try_merge(host, &[output]);
            if is_merged {
                self.buffers.note_overwrite(host, step);
                self.sharing[id].add(index, share);
            }
        }
    }

    /// Whether the buffer of `operand` dies at `step`, is not yet taken there, and has the right size for `output`.
    fn can_take(&self, output: ValueId, operand: ValueId, step: usize, fit: Fit) -> bool {
        let buffer = self.buffers.of(operand);
        let needed = self.buffers.of(output).bytes;
        let layout = self.layout(operand);
        let is_dying = buffer.last == step && buffer.last_overwrite < Some(step);
        // A smaller result within a view of unknown layout has an unknown layout too, which only claims accept.
        let goes_by_claims = |&reader: &NodeId| self.graph.node(reader).def().is_none();
        let is_readable = || *layout == Layout::Dense || self.uses.readers(output).iter().all(goes_by_claims);
        let is_right_size = match fit {
            Fit::OfItsSize => buffer.bytes == needed,
            Fit::Larger => buffer.bytes > needed && is_readable(),
        };
        is_dying && is_right_size && (self.graph.bytes(operand) >= needed || *layout == Layout::Unknown)
    }

    /// How an output that updates state can be written there at once: directly, or over one of these operands.
    fn way_into_state(&self, id: NodeId, output: ValueId, operands: &[(usize, ValueId)]) -> Option<(Share, ValueId)> {
        let state = *self.graph.updates().get(&output)?;
        let space = self.graph.space_of(state);
        if space != Space::MAIN && (space != Space::WEIGHTS || !self.graph.is_direct(space)) {
            return None;
        }
        let is_in_state = |value| self.buffers.root(value) == self.buffers.root(state);
        let is_read = self.graph.node(id).reads().any(|(_, operand)| is_in_state(operand));
        if !is_read && self.buffers.of(state).last <= self.liveness.step(id) {
            return Some((Share::State, state));
        }
        let &(slot, operand) = operands.iter().find(|&&(_, operand)| is_in_state(operand))?;
        Some((Share::Overwrite(slot), operand))
    }

    /// Makes outputs views of a larger operand. They go together, since the operand lives while any of them does.
    fn view_parts(&mut self, id: NodeId) {
        let site = self.graph.site(id);
        let Some(source) = site.node().operand(0).filter(|_| site.may_view()) else {
            return;
        };
        let host = self.buffers.of(source);
        if host.last_overwrite >= Some(self.liveness.step(id)) {
            return;
        }
        let mut views = Vec::new();
        for (index, value) in self.unshared(id) {
            let Some((_, layout)) = site.view(index, self.layout(source)) else {
                continue;
            };
            // The views already made of this value took it to be dense, and not to be state.
            let is_viewed = self
                .uses
                .readers(value)
                .iter()
                .any(|&reader| !self.sharing[reader].shares.is_empty());
            if self.buffers.of(value).last_overwrite.is_none()
                && (!is_viewed || (layout == Layout::Dense && !host.is_state))
                && can_be_view(self.graph, &self.uses, value, &layout, host.is_state)
            {
                views.push((index, value, layout));
            }
        }
        if views.is_empty() {
            return;
        }
        let guests: Vec<_> = views.iter().map(|&(_, value, _)| value).collect();
        let is_merged = self.buffers.try_merge(source, &guests);
        if is_merged {
            for (index, value, layout) in views {
                self.sharing[id].add(index, Share::View(0));
                self.layouts.insert(value, layout);
            }
        }
    }

    /// Has the parts of a concatenation written straight into their places.
    fn assemble(&mut self, id: NodeId) {
        let Some(&(0, whole)) = self.unshared(id).first() else {
            return;
        };
        if self.graph.site(id).parts().is_none() {
            return;
        }
        // A buffer can lie in one place only, so it goes with the first slot that reads it.
        let mut parts = BTreeMap::new();
        for (slot, part) in self.graph.node(id).reads() {
            if self.can_be_part(part, whole, self.liveness.step(id)) {
                parts.entry(self.buffers.root(part)).or_insert((slot, part));
            }
        }
        if parts.is_empty() {
            return;
        }
        let (slots, guests): (BTreeSet<_>, Vec<_>) = parts.into_values().unzip();
        let is_merged = self.buffers.try_merge(whole, &guests);
        if is_merged {
            self.sharing[id].assembled = slots;
        }
    }

    /// Whether `part` has a whole buffer that may move into that of `whole`, which is put together at `step`.
    fn can_be_part(&self, part: ValueId, whole: ValueId, step: usize) -> bool {
        let buffer = self.buffers.of(part);
        let fills_buffer =
            *self.layout(part) == Layout::Dense && buffer.bytes == self.graph.bytes(part) && buffer.bytes > 0;
        let stays_intact = buffer.last_overwrite < Some(step)
            && (buffer.last <= step || self.buffers.of(whole).last_overwrite.is_none());
        // A part as large as the whole could later be taken for it.
        let is_proper = buffer.bytes < self.graph.bytes(whole);
        fills_buffer && stays_intact && is_proper && !buffer.is_fixed && !buffer.is_apart
    }

    /// Why the first output overwrites nothing, if its op would have let it.
    pub fn refusal(&self, id: NodeId) -> Option<String> {
        let Some((0, _)) = self.unshared(id).first() else {
            return None;
        };
        let site = self.graph.site(id);
        let is_candidate = |&(slot, value): &(usize, ValueId)| {
            site.may_overwrite(0, slot, &Layout::Dense) && !self.aliasing.buffer_of(value).is_apart
        };
        let (_, operand) = site.node().reads().find(is_candidate)?;
        let buffer = self.liveness.buffer(self.aliasing.storage(operand).buffer)?;
        let reason = if buffer.is_kept {
            "must outlast the graph".into()
        } else if buffer.last > self.liveness.step(id) {
            format!(
                "is still needed by `{}`",
                self.graph.label(self.liveness.order()[buffer.last])
            )
        } else if self.takeable(id, 0).is_empty() {
            "is read in another layout than it would be written".into()
        } else {
            "lies in a buffer of another size, or one that is needed longer".into()
        };
        Some(format!("`{}` {reason}", self.graph.name_of(operand)))
    }
}
