//! Gives each block an offset, so that blocks that are live together do not overlap: dynamic storage allocation.
//!
//! Picture each block as a rectangle, with time across and bytes upwards. It can slide up and down but not sideways,
//! and the packing is to be as low as possible.
//!
//! The blocks are [validated](validate) and reduced to a [problem]. A [greedy] pass packs real programs at or near
//! their lower bound, in near-linear time. What it leaves is taken up by a [portfolio] of three methods:
//!
//! - more greedy passes, which learn from their [history];
//! - a complete search that [backjumps](backjump) over a [skyline], with frequent [restarts];
//! - the same search on a window of time around the highest block, to [repack] it.
//!
//! Results depend on the arguments alone: random numbers are seeded, and effort is counted in [charges](charge).
//! `docs/design/place.md` has a map of the files, the words that they use, and a worked example.

mod backjump;
mod charge;
mod greedy;
mod history;
mod pins;
mod portfolio;
mod problem;
mod ranges;
mod repack;
mod restarts;
mod skyline;
#[cfg(test)]
mod tests;
mod validate;
mod waiting;

use std::fmt;
use std::ops::Range;

use lowtide_core::ir::{Id, IdMap};
use lowtide_core::{Work, define_id};

use problem::PackProblem;

define_id!(
    /// Names a block by its index among those given.
    BlockId
);

/// A piece of memory that is needed for a while, for [`pack`] to place.
#[derive(Clone, Debug)]
pub struct Block {
    live_range: Range<u64>,
    size: u64,
    alignment: u64,
    pin: Option<u64>,
}

impl Block {
    /// A block of `size` bytes that is live during `live_range`, and may lie at any multiple of `alignment`.
    ///
    /// Time is in any unit, and the range excludes its end: a block live in `0..3` may share its bytes with one live in
    /// `3..5`. The alignment need not be a power of two, and zero counts as one.
    ///
    /// A block whose size is zero or whose range is empty overlaps nothing. It goes to offset 0, unless it is pinned,
    /// and still counts towards the [height](Packing::height).
    pub fn new(live_range: Range<u64>, size: u64, alignment: u64) -> Self {
        Self {
            live_range,
            size,
            alignment: alignment.max(1),
            pin: None,
        }
    }

    /// The same block, which must lie at `offset` if there is one, and is free to move otherwise.
    #[must_use]
    pub fn pinned_to(self, offset: Option<u64>) -> Self {
        Self { pin: offset, ..self }
    }

    fn takes_room(&self) -> bool {
        self.size > 0 && !self.live_range.is_empty()
    }
}

/// Where [`pack`] has put the blocks. The packing is proved to be the lowest if `height` equals `lower_bound`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packing {
    /// One offset for each block, in the order of the blocks.
    pub offsets: Vec<u64>,
    /// The greatest offset plus size: the bytes that the arena needs.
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
    /// These blocks are live together and pinned to overlapping bytes. The lower index comes first.
    Overlap(usize, usize),
}

impl fmt::Display for PackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => write!(f, "the buffers are too large: together they must stay under 2^62 bytes"),
            Self::Misaligned(block) => write!(f, "block {block} is pinned to an offset that breaks its alignment"),
            Self::Overlap(a, b) => write!(
                f,
                "blocks {a} and {b} are live together and pinned to overlapping bytes"
            ),
        }
    }
}

impl std::error::Error for PackError {}

/// Gives each block an offset in one arena, so that no two blocks that are live together overlap.
///
/// The search stops when the packing fits `capacity`, when it is proved to be the lowest, or when `work` is spent. It
/// returns the lowest packing found, even if that is above the capacity, and finds one even without any work. The same
/// arguments always give the same packing, and the order of the blocks does not affect its height.
///
/// # Errors
///
/// If the pins cannot be kept, or the blocks are too large to count: see [`PackError`].
///
/// # Example
///
/// ```
/// # use lowtide_core::Work;
/// # use lowtide_passes::{Block, pack};
/// let blocks = [
///     Block::new(0..9, 8, 4).pinned_to(Some(0)),
///     Block::new(0..3, 4, 4),
///     Block::new(3..9, 4, 4),
/// ];
/// let packing = pack(&blocks, None, &mut Work::new(1_000_000))?;
/// assert_eq!(packing.offsets, [0, 8, 8]);
/// assert_eq!((packing.height, packing.lower_bound), (12, 12));
/// # Ok::<(), lowtide_passes::PackError>(())
/// ```
pub fn pack(blocks: &[Block], capacity: Option<u64>, work: &mut Work) -> Result<Packing, PackError> {
    let blocks: IdMap<BlockId, Block> = blocks.iter().cloned().collect();
    validate::validate(&blocks)?;
    let height_of = |offsets: &[u64]| {
        let tops = blocks.values().zip(offsets).map(|(block, offset)| offset + block.size);
        tops.max().unwrap_or(0)
    };

    // No block can lie lower than this, and those that take no room stay there.
    let mut offsets: Vec<u64> = blocks.values().map(|block| block.pin.unwrap_or(0)).collect();
    let problem = PackProblem::new(&blocks);
    let lower_bound = height_of(&offsets).max(problem.max_load());
    let best = portfolio::solve(&problem, lower_bound, capacity.unwrap_or(0), work);
    for (item, &block) in problem.blocks.iter() {
        offsets[block.index()] = best.offsets[item];
    }
    Ok(Packing {
        height: height_of(&offsets),
        offsets,
        lower_bound: best.lower_bound,
    })
}
