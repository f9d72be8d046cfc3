//! Where values lie during a run.
//!
//! A value may come out smaller than planned: where only a bound on its size is known, or where a body runs on a
//! shorter piece. So the plan gives each buffer its place, and shapes, strides and views are worked out as they come.

use std::collections::BTreeMap;
use std::ops::Range;

use lowtide_core::ir::{DType, Node, Tensor, ValueId};
use lowtide_core::op::{Operand, count};
use lowtide_core::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::memory::{Block, Readable};
use super::program::Program;

/// Where the values that are live lie.
pub(super) struct Values<'a> {
    pub program: &'a Program,
    pub captures: &'a [Operand<'a>],
    pub slots: FxHashMap<ValueId, Slot<'a>>,
}

#[derive(Clone)]
pub(super) struct Slot<'a> {
    /// The read-only bytes that `start` counts in, unless it is an address.
    pub stored: Option<&'a [u8]>,
    pub start: usize,
    dtype: DType,
    pub shape: Vec<usize>,
    /// In elements, unless it is dense.
    strides: Option<Vec<isize>>,
}

pub(super) fn width(dtype: DType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

pub(super) fn byte_count(dtype: DType, shape: &[usize]) -> usize {
    dtype
        .bytes(count(shape) as u64)
        .map_or(usize::MAX, |bytes| bytes as usize)
}

/// A dense, aligned copy.
pub(super) fn copy(operand: &Operand) -> Result<Tensor> {
    let mut block = Block::new(byte_count(operand.dtype(), operand.shape()))?;
    operand.copy_to(block.bytes());
    block.into_tensor(operand.dtype(), operand.shape().to_vec())
}

impl<'a> Slot<'a> {
    pub fn dense(start: usize, dtype: DType, shape: Vec<usize>) -> Self {
        Self {
            stored: None,
            start,
            dtype,
            shape,
            strides: None,
        }
    }

    pub fn stored(operand: &Operand<'a>) -> Self {
        Self::of(operand, Some(operand.storage()), 0)
    }

    /// The slot of an operand whose storage starts at `base`.
    fn of(operand: &Operand, stored: Option<&'a [u8]>, base: usize) -> Self {
        let start = base + operand.offsets().next().unwrap_or(0) * width(operand.dtype());
        let strides = (!operand.is_dense()).then(|| operand.strides().to_vec());
        Self {
            stored,
            start,
            dtype: operand.dtype(),
            shape: operand.shape().to_vec(),
            strides,
        }
    }

    /// From its lowest byte to its highest.
    pub fn extent(&self) -> Range<usize> {
        let Some(strides) = &self.strides else {
            return self.start..self.start + byte_count(self.dtype, &self.shape);
        };
        self.shape
            .iter()
            .zip(strides)
            .fold(self.start..self.start + width(self.dtype), |extent, (&size, stride)| {
                let reach = (size as isize - 1) * stride * width(self.dtype) as isize;
                extent.start.wrapping_add_signed(reach.min(0))..extent.end.wrapping_add_signed(reach.max(0))
            })
    }

    pub fn operand<'b>(&self, memory: &Readable<'b>) -> Result<Operand<'b>>
    where
        'a: 'b,
    {
        let extent = self.extent();
        let bytes = match self.stored {
            _ if extent.is_empty() => Some(&[][..]),
            Some(bytes) => bytes.get(extent.clone()),
            None => memory.get(extent.clone()),
        };
        let bytes = bytes.ok_or_else(|| Error::new("an operand lies in bytes that it writes, or outside the plan"))?;
        let first = (self.start - extent.start) / width(self.dtype);
        Ok(match &self.strides {
            Some(strides) => Operand::strided(self.dtype, self.shape.clone(), strides.clone(), first, bytes),
            None => Operand::dense(self.dtype, self.shape.clone(), bytes),
        })
    }

    /// The slot of a window on this one's [operand](Self::operand).
    pub fn window(&self, view: &Operand) -> Self {
        Self::of(view, self.stored, self.extent().start)
    }
}

impl<'a> Values<'a> {
    pub fn slot(&self, value: ValueId) -> Result<Slot<'a>> {
        let Program { graph, stored, .. } = self.program;
        let captured = || {
            graph
                .captures()
                .iter()
                .zip(self.captures)
                .find(|(capture, _)| **capture == value)
        };
        let read_only = || {
            stored
                .get(&value)
                .map(Operand::from)
                .or_else(|| Some(captured()?.1.clone()))
        };
        let slot = self
            .slots
            .get(&value)
            .cloned()
            .or_else(|| Some(Slot::stored(&read_only()?)));
        slot.ok_or_else(|| Error::new(format!("`{}` has no data", graph.name_of(value))))
    }

    /// The graph's outputs where they lie.
    pub fn outputs<'b>(&self, memory: &Readable<'b>) -> Result<Vec<Operand<'b>>>
    where
        'a: 'b,
    {
        self.program
            .graph
            .outputs()
            .iter()
            .map(|&output| self.slot(output)?.operand(memory))
            .collect()
    }

    /// The node's operands by slot. Those in `overwritten` are left in the outputs that take their bytes.
    pub fn operands<'b>(
        &self,
        node: &Node,
        memory: &Readable<'b>,
        overwritten: &BTreeMap<ValueId, usize>,
    ) -> Result<Vec<Option<Operand<'b>>>>
    where
        'a: 'b,
    {
        let operand = |value| match (self.slot(value)?, overwritten.get(&value)) {
            (
                Slot {
                    dtype,
                    shape,
                    strides: None,
                    ..
                },
                Some(&output),
            ) => Ok(Operand::in_output(dtype, shape, output)),
            (slot, _) => slot.operand(memory),
        };
        (0..node.inputs.len() + node.captures.len())
            .map(|slot| node.operand(slot).map(operand).transpose())
            .collect()
    }

    /// Notes that a value of this shape lies densely in the room planned for it.
    pub fn claim(&mut self, value: ValueId, dtype: DType, shape: Vec<usize>) -> Result<Slot<'a>> {
        let graph = &self.program.graph;
        let room = self.program.room(value);
        let name = graph.name_of(value);
        let planned = graph.type_of(value);
        let fits = dtype == planned.dtype && byte_count(dtype, &shape) <= room.len();
        ensure!(
            fits,
            "`{name}` is {dtype}{shape:?}, but was planned as {planned}, in {} bytes",
            room.len()
        );
        let slot = Slot::dense(room.start, dtype, shape);
        self.slots.insert(value, slot.clone());
        Ok(slot)
    }
}
