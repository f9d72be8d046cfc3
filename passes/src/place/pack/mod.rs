//! Gives each block an offset, so that blocks that are live together do not overlap.

mod advice;
mod greedy;
mod problem;
mod search;
mod skyline;
mod solve;
#[cfg(test)]
mod tests;
mod waiting;

use std::fmt;
use std::ops::Range;

use lowtide_core::Work;

use problem::{Problem, check_pins};
use solve::solve;

/// A piece of memory that is needed for a while.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// When it is live.
    pub lifetime: Range<u64>,
    /// Its size in bytes.
    pub size: u64,
    /// Its offset is a multiple of this, which may be any positive number.
    pub alignment: u64,
    /// The offset that it must have, if any.
    pub pinned: Option<u64>,
}

impl Block {
    /// A block that may go anywhere.
    pub fn new(lifetime: Range<u64>, size: u64, alignment: u64) -> Self {
        Self { lifetime, size, alignment, pinned: None }
    }

    fn takes_room(&self) -> bool {
        self.size > 0 && !self.lifetime.is_empty()
    }
}

/// Where the blocks go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packing {
    /// One offset for each block.
    pub offsets: Vec<u64>,
    /// The greatest offset plus size.
    pub height: u64,
    /// No packing is lower. Above the capacity, it proves that the blocks do not fit.
    pub lower_bound: u64,
}

/// Pins that no packing can honour. Blocks are named by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinError {
    /// This block's pin is not a multiple of its alignment.
    Misaligned(usize),
    /// These blocks are live together and pinned to overlapping bytes.
    Overlap(usize, usize),
}

impl fmt::Display for PinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misaligned(block) => write!(f, "block {block} is pinned to an offset that breaks its alignment"),
            Self::Overlap(a, b) => write!(f, "blocks {a} and {b} are live together and pinned to overlapping bytes"),
        }
    }
}

impl std::error::Error for PinError {}

/// Returns the lowest packing found, even if it is above `capacity`.
///
/// It stops when the packing fits the capacity, is proved to be the lowest, or the work is spent.
/// The sizes, alignments and pins must add up to less than 2⁶².
pub fn pack(blocks: &[Block], capacity: Option<u64>, work: &mut Work) -> Result<Packing, PinError> {
    check_pins(blocks)?;
    let problem = Problem::new(blocks);
    let mut offsets: Vec<u64> = blocks.iter().map(|block| block.pinned.unwrap_or(0)).collect();
    let height = |offsets: &[u64]| blocks.iter().zip(offsets).map(|(block, at)| at + block.size).max().unwrap_or(0);
    let (solution, lower_bound) =
        solve(&problem, height(&offsets).max(problem.max_load()), capacity.unwrap_or(0), work);
    for (&block, offset) in problem.origins.iter().zip(solution) {
        offsets[block] = offset;
    }
    Ok(Packing { height: height(&offsets), offsets, lower_bound })
}
