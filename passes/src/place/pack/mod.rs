//! Gives each block an offset, so that blocks that are live together do not overlap.
//!
//! A [greedy] pass over a skyline packs real programs at or near their lower bound, in near-linear time. What
//! it leaves is taken up by a complete [search], restarted often in a [descent] towards the bound, both on
//! the whole problem and on [windows] of time around its highest points.

mod advice;
mod descent;
mod greedy;
mod pins;
mod problem;
mod search;
mod skyline;
mod solve;
#[cfg(test)]
mod tests;
mod waiting;
mod windows;

use std::fmt;
use std::ops::Range;

use lowtide_core::Work;

use problem::{Problem, check_blocks};
use solve::solve;

/// A piece of memory that is needed for a while.
#[derive(Clone, Debug)]
pub struct Block {
    lifetime: Range<u64>,
    size: u64,
    alignment: u64,
    pinned: Option<u64>,
}

impl Block {
    /// A block that is live during `lifetime`, and may lie at any multiple of `alignment`. Zero counts as one.
    pub fn new(lifetime: Range<u64>, size: u64, alignment: u64) -> Self {
        Self { lifetime, size, alignment: alignment.max(1), pinned: None }
    }

    /// The same block, which must lie at `offset` if there is one.
    #[must_use]
    pub fn pinned_to(self, offset: Option<u64>) -> Self {
        Self { pinned: offset, ..self }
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

/// Why blocks cannot be packed at all. They are named by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PackError {
    /// The sizes, the alignments and the highest pin add up to 2⁶² or more.
    TooLarge,
    /// This block's pin is not a multiple of its alignment.
    Misaligned(usize),
    /// These blocks are live together and pinned to overlapping bytes.
    Overlap(usize, usize),
}

impl fmt::Display for PackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => write!(f, "the buffers are too large: together they must stay under 2^62 bytes"),
            Self::Misaligned(block) => write!(f, "block {block} is pinned to an offset that breaks its alignment"),
            Self::Overlap(a, b) => write!(f, "blocks {a} and {b} are live together and pinned to overlapping bytes"),
        }
    }
}

impl std::error::Error for PackError {}

/// Returns the lowest packing found, even if it is above `capacity`.
///
/// It stops when the packing fits the capacity, is proved to be the lowest, or the work is spent.
pub fn pack(blocks: &[Block], capacity: Option<u64>, work: &mut Work) -> Result<Packing, PackError> {
    check_blocks(blocks)?;
    let problem = Problem::new(blocks);
    let mut offsets: Vec<u64> = blocks.iter().map(|block| block.pinned.unwrap_or(0)).collect();
    let height = |offsets: &[u64]| blocks.iter().zip(offsets).map(|(block, at)| at + block.size).max().unwrap_or(0);
    let solution = solve(&problem, height(&offsets).max(problem.max_load()), capacity.unwrap_or(0), work);
    for (&block, offset) in problem.origins.iter().zip(solution.offsets) {
        offsets[block] = offset;
    }
    Ok(Packing { height: height(&offsets), offsets, lower_bound: solution.bound })
}
