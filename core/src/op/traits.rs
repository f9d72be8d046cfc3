//! The questions that passes ask of a node. Where neither the node nor its op has an answer, it is the cautious one.

use std::collections::BTreeSet;

use super::Site;
use super::def::Role;
use crate::ir::{Dim, Graph, Layout, Share};

impl<'a> Site<'a> {
    /// What moving a byte to or from memory costs, in FLOPs: about the ratio of the two rates on one CPU core.
    pub const FLOPS_PER_BYTE: f64 = 10.0;

    pub(super) fn role(&self) -> Role {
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

    pub(super) fn has_no_effects(&self) -> bool {
        let is_pure = |body: &Graph| body.nodes().all(|(id, _)| body.site(id).is_pure());
        self.node().claims.pure.unwrap_or_else(|| self.def().is_some_and(|def| (def.is_pure)(self)))
            && self.node().bodies.values().all(|body| is_pure(body))
    }

    /// Whether what is known of an operand or a result is [provisional](crate::ir::Fact::is_provisional).
    pub(super) fn is_provisional(&self) -> bool {
        let node = self.node();
        node.reads().chain(node.results()).any(|(_, value)| self.fact(value).is_provisional)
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

    /// The subgraph that it stands for, if it is only a group of other nodes.
    pub fn group(&self) -> Option<&'a Graph> {
        self.node().bodies.values().next().filter(|_| matches!(self.role(), Role::Group)).map(AsRef::as_ref)
    }

    /// Whether it makes its outputs in one sweep, each element from the operands' elements at that place.
    pub fn is_elementwise(&self) -> bool {
        let Some(body) = self.group() else { return matches!(self.role(), Role::Elementwise) };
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
        let Some(index) = slot.checked_sub(self.node().inputs.len()) else { return self.reads_strided() };
        let accepts = |body: &Graph| {
            body.nodes().all(|(id, node)| {
                let (site, claims) = (body.site(id), &node.claims);
                // A subgraph's own sharing is planned for dense captures.
                let shares = site.may_view() || !claims.views.is_empty() || !claims.may_overwrite.is_empty();
                let mut reads = node.reads().filter(|(_, value)| body.captures().get(index) == Some(value));
                reads.all(|(slot, _)| !shares && site.reads_strided_at(slot))
            })
        };
        self.reads_strided() && self.node().bodies.values().all(|body| accepts(body))
    }

    /// Whether a pass may decide to make its outputs views of its first operand.
    pub fn may_view(&self) -> bool {
        matches!(self.role(), Role::View(_))
    }

    /// An output as a view of a first operand with this layout: its offset in elements, and its own layout.
    pub fn view(&self, output: usize, source: &Layout) -> Option<(Dim, Layout)> {
        let Role::View(rule) = self.role() else { return None };
        let (from, to) = (self.input(0).ok()?, self.output(output)?);
        let window = rule(self, output, &source.strides(&from.shape)?)?;
        let layout = Layout::from_strides(&to.shape, window.strides);
        // Elements narrower than a byte have no address of their own.
        let is_addressable = from.dtype.bits() >= 8 || (layout == Layout::Dense && window.offset == 0);
        (is_addressable && window.offset.at(self.sizes()).is_some()).then_some((window.offset, layout))
    }

    /// The element of the first output at which each operand starts, if that output is the operands side by side.
    pub fn parts(&self) -> Option<Vec<Dim>> {
        let Role::Assembly(offsets) = self.role() else { return None };
        offsets(self).filter(|_| self.output(0).is_some_and(|ty| ty.dtype.bits() >= 8))
    }

    /// Whether an output may take the bytes of the operand in `slot`, which has this layout, once nothing needs them.
    ///
    /// If other slots read those bytes, they must hold the same value and be allowed too.
    pub fn may_overwrite(&self, output: usize, slot: usize, layout: &Layout) -> bool {
        let (Some(to), Ok(from)) = (self.output(output), self.input(slot)) else { return false };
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

    /// Its cost: as it claims, or else an estimate in FLOPs of its arithmetic and its memory traffic.
    pub fn cost(&self) -> Option<f64> {
        self.node().claims.cost.or_else(|| Some(self.flops()? + Self::FLOPS_PER_BYTE * self.traffic()? as f64))
    }

    /// The arithmetic that it does besides moving bytes, where its op says.
    pub fn flops(&self) -> Option<f64> {
        match self.group() {
            Some(body) => body.nodes().map(|(id, _)| body.site(id).flops()).sum(),
            None => (self.def()?.flops)(self),
        }
    }

    /// The bytes that it reads of an operand: all of them, unless it only [samples](super::OpDef::samples) it.
    pub fn bytes_read(&self, slot: usize) -> Option<u64> {
        let whole = self.bytes(self.node().operand(slot)?)?;
        if !self.def().is_some_and(|def| def.sampled.contains(&slot)) {
            return Some(whole);
        }
        Some(whole.min(self.node().results().map(|(_, value)| self.bytes(value)).sum::<Option<_>>()?))
    }

    /// The bytes read and written. Views and assembled operands move none.
    fn traffic(&self) -> Option<u64> {
        let node = self.node();
        let copied = node.results().filter(|&(index, _)| !matches!(node.share(index), Some(Share::View(_))));
        let written: u64 = copied.map(|(_, value)| self.bytes(value)).sum::<Option<_>>()?;
        // Merging can leave a value captured twice, which a file cannot say.
        let mut captured = BTreeSet::new();
        let distinct = node.reads().filter(|&(slot, value)| slot < node.inputs.len() || captured.insert(value));
        let unassembled = distinct.filter(|(slot, _)| !node.assembled().contains(slot));
        let read: u64 = unassembled.map(|(slot, _)| self.bytes_read(slot)).sum::<Option<_>>()?;
        Some(match self.role() {
            Role::Constant => 0,
            Role::View(_) => 2 * written,
            Role::Assembly(_) => 2 * read,
            _ => read + written,
        })
    }
}
