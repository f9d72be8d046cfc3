//! The bytes that a run works in.
//!
//! They form one space of addresses, made of segments: an arena for each memory, the slices that a body is lent, a
//! pool's blocks, and weights that are state. A step
//! [carves](Memory::carve) out what it writes and can only read the rest, so even a wrong plan is memory-safe.

use std::collections::BTreeMap;
use std::ops::Range;

use lowtide_core::ir::{DType, Tensor};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, bail, ensure};

use crate::pool::MemoryPool;

/// What dead bytes are filled with: NaN in every float type that has one, and -1 in signed integers.
const POISON: u8 = 0xff;
const CACHE_LINE: usize = 64;

/// Zeroed bytes that start on a cache line.
pub(super) struct Block {
    bytes: Box<[u8]>,
    usable: Range<usize>,
}

impl Block {
    pub fn new(length: usize) -> Result<Self> {
        let Ok(bytes) = bytemuck::try_zeroed_slice_box::<u8>(length.saturating_add(CACHE_LINE)) else {
            bail!("this machine cannot give {} of memory", format_bytes(length as u64));
        };
        let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Ok(Self {
            bytes,
            usable: start..start + length,
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[self.usable.clone()]
    }

    pub fn into_tensor(self, dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
        Tensor::new(dtype, shape, bytes::Bytes::from(self.bytes).slice(self.usable))
    }
}

/// The segments of one run of one graph.
pub(super) struct Memory<'a> {
    /// The arenas and slices, by rising address.
    pub segments: Vec<(usize, &'a mut [u8])>,
    /// The segments above those, by address.
    pub blocks: &'a mut BTreeMap<usize, Block>,
    /// Where buffers come from, if they are not in the arena.
    pub pool: Option<&'a mut MemoryPool<Block>>,
    pub poisons: bool,
}

impl Memory<'_> {
    /// Poisons all that is not in use yet.
    pub fn prepare(&mut self) {
        if self.poisons {
            for (_, bytes) in &mut self.segments {
                bytes.fill(POISON);
            }
        }
    }

    pub fn open(&mut self, buffer: Range<usize>) -> Result<()> {
        let Some(pool) = &mut self.pool else { return Ok(()) };
        let block = pool.take(buffer.len()).map_or_else(|| Block::new(buffer.len()), Ok)?;
        self.blocks.insert(buffer.start, block);
        self.poison(buffer)
    }

    pub fn close(&mut self, buffer: Range<usize>) -> Result<()> {
        self.poison(buffer.clone())?;
        if let Some(pool) = &mut self.pool
            && let Some(block) = self.blocks.remove(&buffer.start)
        {
            pool.give(buffer.len(), block);
        }
        Ok(())
    }

    pub fn poison(&mut self, buffer: Range<usize>) -> Result<()> {
        if self.poisons {
            self.bytes_mut(buffer)?.fill(POISON);
        }
        Ok(())
    }

    pub fn readable(&self) -> Readable<'_> {
        Readable::of(
            self.segments.iter().map(|(start, bytes)| (*start, &**bytes)),
            self.blocks,
        )
    }

    /// A planned range, without what reaches past the slice of a shorter chunk.
    pub fn clip(&self, range: Range<usize>, slices: &[(usize, usize)]) -> Range<usize> {
        let is_slice = slices.iter().any(|&(_, start)| start == range.start);
        match self
            .segments
            .iter()
            .find(|(start, _)| is_slice && *start == range.start)
        {
            Some((start, bytes)) => range.start..range.end.min(start + bytes.len()),
            None => range,
        }
    }

    pub fn bytes_mut(&mut self, range: Range<usize>) -> Result<&mut [u8]> {
        Ok(self.carve(&[range])?.0.swap_remove(0))
    }

    /// Splits the memory into the ranges to write, which must not overlap, and the rest.
    pub fn carve(&mut self, writes: &[Range<usize>]) -> Result<(Vec<&mut [u8]>, Readable<'_>)> {
        let mut order: Vec<_> = (0..writes.len()).filter(|&index| !writes[index].is_empty()).collect();
        order.sort_by_key(|&index| writes[index].start);
        let mut order = order.into_iter().peekable();
        let (mut written, mut rest): (Vec<&mut [u8]>, _) =
            (writes.iter().map(|_| Default::default()).collect(), Vec::new());
        let blocks = self.blocks.iter_mut().map(|(&start, block)| (start, block.bytes()));
        let segments = self.segments.iter_mut().map(|(start, bytes)| (*start, &mut **bytes));
        for (mut start, mut bytes) in segments.chain(blocks) {
            while let Some(index) = order.next_if(|&i| start <= writes[i].start && writes[i].end <= start + bytes.len())
            {
                let (before, after) = bytes.split_at_mut(writes[index].start - start);
                rest.push((start, &*before));
                (written[index], bytes) = after.split_at_mut(writes[index].len());
                start = writes[index].end;
            }
            rest.push((start, bytes));
        }
        ensure!(
            order.next().is_none(),
            "what it writes overlaps, or lies outside the plan"
        );
        Ok((written, Readable(rest)))
    }
}

/// Runs of bytes by rising address.
pub(super) struct Readable<'a>(Vec<(usize, &'a [u8])>);

impl<'a> Readable<'a> {
    pub fn of(segments: impl Iterator<Item = (usize, &'a [u8])>, blocks: &'a BTreeMap<usize, Block>) -> Self {
        let blocks = blocks
            .iter()
            .map(|(&start, block)| (start, &block.bytes[block.usable.clone()]));
        Self(segments.chain(blocks).collect())
    }

    pub fn get(&self, range: Range<usize>) -> Option<&'a [u8]> {
        let (start, bytes) = self.0[..self.0.partition_point(|(start, _)| *start <= range.start)].last()?;
        bytes.get(range.start - start..range.end - start)
    }
}
