//! A node as a member of a region: where its operands and outputs are cut, and at what pace.

use lowtide_core::ir::{Dim, Type};
use lowtide_core::op::{Axis, Halo, Part, Site};

/// A region grows across each operand in time that goes with their number, so a node with more of them is not cut.
const MAX_OPERANDS: usize = 4096;

/// An axis of a value, and the number of its elements to one unit of the region's axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub axis: usize,
    pub pace: Dim,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    /// By slot; `None` for an operand that is read whole.
    pub operands: Vec<Option<Cut>>,
    /// By position; `None` for an output that is accumulated or omitted.
    pub outputs: Vec<Option<Cut>>,
    pub axis: Axis,
    /// What it reads of the operands that are not cut, and of the matrices among those.
    pub whole_bytes: u64,
    pub matrix_bytes: u64,
}

/// `a / b`, if it leaves no remainder at any size.
pub(super) fn exact_quotient(a: &Dim, b: &Dim) -> Option<Dim> {
    Some(a / b).filter(|quotient| quotient * b == *a && !quotient.is_unnamed())
}

impl Member {
    /// The node's axes that are long enough to cut, each with the smallest paces that are whole numbers.
    pub fn ways(site: &Site) -> Vec<Self> {
        if site.node().inputs.len() > MAX_OPERANDS {
            return Vec::new();
        }
        let is_computed = site
            .node()
            .results()
            .all(|(index, _)| site.output(index).is_some_and(|ty| ty.dtype.bits() >= 8));
        let axes = site.axes().into_iter().filter(|_| is_computed && site.cost().is_some());
        axes.filter_map(|axis| Self::along(site, axis)).collect()
    }

    fn along(site: &Site, axis: Axis) -> Option<Self> {
        let node = site.node();
        let length = |ty: Option<&Type>, axis: Option<usize>| Some((axis?, ty?.shape.get(axis?)?.clone()));
        let operand = |slot| length(site.input(slot).ok(), axis.operands.get(slot).copied().flatten());
        let output = |index| match axis.outputs.get(index) {
            Some(&Part::Along(along)) => length(site.output(index), Some(along)),
            _ => None,
        };
        let operands: Vec<_> = (0..node.inputs.len()).map(operand).collect();
        let outputs: Vec<_> = (0..node.outputs().len()).map(output).collect();
        let lengths = operands.iter().chain(&outputs).flatten().map(|(_, length)| length);
        let shortest = lengths.min_by_key(|length| length.at(site.sizes()))?.clone();
        let is_addressable =
            |slot: usize| operands[slot].is_none() || site.input(slot).is_ok_and(|ty| ty.dtype.bits() >= 8);
        let is_complete = node.results().all(|(index, _)| index < axis.outputs.len());
        if shortest.at(site.sizes())? < 2 || !is_complete || !(0..operands.len()).all(is_addressable) {
            return None;
        }

        // An op ties operands of one planned length together only if it cannot run where their lengths differ.
        let tied = |length: &Dim| {
            let is_operand = |other: &Dim| operands.iter().flatten().any(|(_, own)| own == other);
            is_operand(length) && is_operand(&shortest) && length.at(site.sizes()) == shortest.at(site.sizes())
        };
        let cuts = |lengths: &[Option<(usize, Dim)>], halo_pace: fn(Halo) -> u64| -> Option<Vec<_>> {
            let mut cuts = Vec::new();
            for entry in lengths {
                let Some((along, length)) = entry else {
                    cuts.push(None);
                    continue;
                };
                let pace = match axis.halo {
                    Some(halo) => (halo_pace(halo) as i64).into(),
                    None if tied(length) => 1.into(),
                    None => exact_quotient(length, &shortest)?,
                };
                cuts.push(Some(Cut { axis: *along, pace }));
            }
            Some(cuts)
        };
        let mut uncut: Vec<_> = node.reads().map(|(slot, _)| slot).collect();
        uncut.retain(|&slot| operands.get(slot).is_none_or(Option::is_none));
        Some(Self {
            whole_bytes: uncut.iter().filter_map(|&slot| site.bytes_read(slot)).sum(),
            matrix_bytes: uncut.iter().map(|&slot| site.matrix_bytes_read(slot)).sum(),
            operands: cuts(&operands, |halo| halo.stride)?,
            outputs: cuts(&outputs, |halo| halo.growth)?,
            axis,
        })
    }

    /// The member in a region whose units are this many times as long.
    pub fn scaled(&self, factor: &Dim) -> Self {
        let scale = |cuts: &[Option<Cut>]| {
            cuts.iter()
                .map(|cut| {
                    cut.as_ref().map(|cut| Cut {
                        axis: cut.axis,
                        pace: &cut.pace * factor,
                    })
                })
                .collect()
        };
        Self {
            operands: scale(&self.operands),
            outputs: scale(&self.outputs),
            axis: self.axis.clone(),
            ..*self
        }
    }

    pub fn cut(&self, slot: usize) -> Option<&Cut> {
        self.operands.get(slot)?.as_ref()
    }

    /// Whether the operand in this slot only lists a shape, which a chunk replaces with its own.
    pub fn replaces(&self, slot: usize) -> bool {
        self.axis.shape_list.is_some_and(|(listed, _)| listed == slot)
    }
}
