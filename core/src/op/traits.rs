//! The questions that passes ask of a node. Where neither the node nor its op has an answer, it is the cautious one.

use smallvec::SmallVec;

use super::Site;
use super::def::Role;
use crate::ir::{Dim, Graph, Layout, ValueId};

impl<'a> Site<'a> {
    pub(crate) fn role(&self) -> Role {
        self.def().map_or(Role::Plain, |def| def.role)
    }

    /// Whether lowtide knows nothing of the node: its op is not registered, and it does not say whether it is pure.
    pub fn is_opaque(&self) -> bool {
        self.def().is_none() && self.node().claims.pure.is_none()
    }

    /// Whether it may be moved, repeated, merged or dropped.
    pub fn is_pure(&self) -> bool {
        self.has_no_effects() && !self.is_provisional()
    }

    pub(crate) fn has_no_effects(&self) -> bool {
        let is_pure = |body: &Graph| body.nodes().all(|(id, _)| body.site(id).is_pure());
        self.node()
            .claims
            .pure
            .unwrap_or_else(|| self.def().is_some_and(|def| (def.is_pure)(self)))
            && self.node().bodies.values().all(|body| is_pure(body))
    }

    /// Whether what is known of an operand or a result is [provisional](crate::ir::Fact::is_provisional).
    pub(crate) fn is_provisional(&self) -> bool {
        let node = self.node();
        node.reads()
            .chain(node.results())
            .any(|(_, value)| self.fact(value).is_provisional)
    }

    /// Whether it draws random numbers, which differ between runtimes even where a seed makes it pure.
    pub fn is_random(&self) -> bool {
        self.def().is_some_and(|def| def.is_random && !(def.is_copy)(self))
    }

    /// Whether its outputs are stored with the graph, like weights.
    pub fn is_constant(&self) -> bool {
        matches!(self.role(), Role::Constant)
    }

    /// Whether its first output is its first operand, bit for bit.
    pub fn is_copy(&self) -> bool {
        self.def().is_some_and(|def| (def.is_copy)(self))
            && self.output(0).is_some()
            && self.output(0) == self.input(0).ok()
            && !self.is_provisional()
    }

    /// Whether it is a [copy](Self::is_copy) whose purpose is to put its operand into another space.
    pub fn is_move(&self) -> bool {
        matches!(self.role(), Role::Move)
    }

    /// Whether it moves data or writes another space than the main one. Passes that change the arithmetic leave it be.
    pub fn spans_spaces(&self) -> bool {
        self.is_move() || self.node().space.is_some()
    }

    /// The subgraph that it stands for, if it is only a group of other nodes.
    pub fn group(&self) -> Option<&'a Graph> {
        self.node()
            .bodies
            .values()
            .next()
            .filter(|_| matches!(self.role(), Role::Group))
            .map(AsRef::as_ref)
    }

    /// Whether it makes its outputs in one sweep, each element from the operands' elements at that place.
    pub fn is_elementwise(&self) -> bool {
        let Some(body) = self.group() else {
            return matches!(self.role(), Role::Elementwise);
        };
        let mut shapes = body.outputs().iter().map(|&output| &body.type_of(output).shape);
        let shape = shapes.next();
        body.nodes().all(|(id, _)| body.site(id).is_elementwise()) && shapes.all(|other| Some(other) == shape)
    }

    /// Whether its operands need not be dense.
    pub fn reads_strided(&self) -> bool {
        self.def().is_some_and(|def| def.reads_strided) || self.is_elementwise()
    }

    /// Whether the operand in this slot may be strided. A capture may if its readers in the subgraphs take it so.
    pub fn reads_strided_at(&self, slot: usize) -> bool {
        let Some(index) = slot.checked_sub(self.node().inputs.len()) else {
            return self.reads_strided();
        };
        let accepts = |body: &Graph| {
            body.nodes().all(|(id, node)| {
                let site = body.site(id);
                let claims = &node.claims;
                // A subgraph's own sharing is planned for dense captures.
                let shares = site.may_view() || !claims.views.is_empty() || !claims.may_overwrite.is_empty();
                let mut reads = node
                    .reads()
                    .filter(|(_, value)| body.captures().get(index) == Some(value));
                reads.all(|(slot, _)| !shares && site.reads_strided_at(slot))
            })
        };
        self.reads_strided() && self.node().bodies.values().all(|body| accepts(body))
    }

    /// Whether a pass may decide to make its outputs views of its first operand.
    pub fn may_view(&self) -> bool {
        matches!(self.role(), Role::View(_)) && self.node().space.is_none()
    }

    /// An output as a view of a first operand with this layout: its offset in elements, and its own layout.
    pub fn view(&self, output: usize, source: &Layout) -> Option<(Dim, Layout)> {
        let Role::View(rule) = self.role() else { return None };
        let from = self.input(0).ok()?;
        let to = self.output(output)?;
        let window = rule(self, output, &source.strides(&from.shape)?)?;
        let layout = Layout::from_strides(&to.shape, window.strides);
        // Elements narrower than a byte have no address of their own.
        let is_addressable = from.dtype.bits() >= 8 || (layout == Layout::Dense && window.offset == 0);
        (is_addressable && window.offset.at(self.sizes()).is_some()).then_some((window.offset, layout))
    }

    /// The element of the first output at which each operand starts, if that output is the operands side by side.
    pub fn parts(&self) -> Option<Vec<Dim>> {
        let Role::Assembly(offsets) = self.role() else {
            return None;
        };
        offsets(self).filter(|_| self.output(0).is_some_and(|ty| ty.dtype.bits() >= 8))
    }

    /// Whether an output may take the bytes of the operand in `slot`, which has this layout, once nothing needs them.
    ///
    /// If other slots read those bytes, they must hold the same value and be allowed too.
    pub fn may_overwrite(&self, output: usize, slot: usize, layout: &Layout) -> bool {
        let (Some(to), Ok(from)) = (self.output(output), self.input(slot)) else {
            return false;
        };
        if self.node().claims.views.contains_key(&output) {
            return false;
        } else if output == 0 && self.node().claims.may_overwrite.contains(&slot) {
            return true;
        }
        let is_listed = output == 0 && self.def().is_some_and(|def| def.overwritable.contains(&slot)) && from == to;
        // A sweep's writes stay behind its reads as long as the elements do not widen.
        let is_swept = || from.shape == to.shape && from.dtype.bits() >= to.dtype.bits() && self.is_elementwise();
        *layout == Layout::Dense && (is_listed || is_swept())
    }

    /// The operands, with their slots, whose buffers an output could take if nothing needed them afterwards.
    ///
    /// `storage` gives a value's buffer and layout. All operands in one buffer must be one value, in slots that allow it.
    pub fn takeable_operands<'l, B: Ord + Copy>(
        &self,
        output: usize,
        storage: impl Fn(ValueId) -> (B, &'l Layout),
    ) -> Vec<(usize, ValueId)> {
        let buffer = |&(_, value): &(usize, ValueId)| storage(value).0;
        let mut reads: SmallVec<[_; 4]> = self.node().reads().collect();
        reads.sort_by_key(buffer);
        let mut takeable = Vec::new();
        for sharers in reads.chunk_by(|a, b| buffer(a) == buffer(b)) {
            let (_, first) = sharers[0];
            if sharers
                .iter()
                .all(|&(slot, value)| value == first && self.may_overwrite(output, slot, storage(value).1))
            {
                takeable.push(sharers[0]);
            }
        }
        takeable.sort_unstable();
        takeable
    }
}
