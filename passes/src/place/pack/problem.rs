//! The blocks in the form that the solvers work on.
//!
//! Time is cut into *sections*, one for each maximal set of blocks that are live together, so two
//! blocks meet exactly when they share a section. Every offset is a multiple of the *grain*, the
//! greatest common divisor of the alignments, so sizes are padded to it; only the top block of a
//! section gets its padding back. Items are sorted, which makes the order of the input irrelevant.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::pins::Pins;
use super::{Block, PackError};

pub type Sections = Range<usize>;

/// A block that takes room, live in the sections `start..end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub start: usize,
    pub end: usize,
    pub size: u64,
    pub padded: u64,
    pub alignment: u64,
    pub pinned: Option<u64>,
}

impl Item {
    pub fn span(&self) -> Sections {
        self.start..self.end
    }

    /// Where the item lies when the highest thing beneath it ends at `floor`.
    pub fn offset_above(&self, floor: u64) -> u64 {
        self.pinned.unwrap_or_else(|| floor.next_multiple_of(self.alignment))
    }
}

pub struct Problem {
    pub items: Vec<Item>,
    /// For each item, the index of its block.
    pub origins: Vec<usize>,
    pub sections: usize,
    pub grain: u64,
    /// For each section, the padded sizes of its items added up.
    pub loads: Vec<u64>,
    pub pins: Pins,
    /// For each item, whether it equals the one before.
    pub repeats: Vec<bool>,
    /// For each section and for the end of time, how many items start earlier.
    started: Vec<usize>,
}

impl Problem {
    pub fn new(blocks: &[Block]) -> Self {
        let solid = || blocks.iter().enumerate().filter(|(_, block)| block.takes_room());
        let grain = solid().fold(0, |grain, (_, block)| gcd(grain, block.alignment)).max(1);
        let (spans, sections) = cut_into_sections(blocks);
        let mut sorted: Vec<(Item, usize)> = solid()
            .map(|(index, &Block { size, alignment, pinned, .. })| {
                let Range { start, end } = spans[index];
                (Item { start, end, size, padded: size.next_multiple_of(grain), alignment, pinned }, index)
            })
            .collect();
        sorted.sort_unstable();
        let (items, origins): (Vec<Item>, Vec<usize>) = sorted.into_iter().unzip();
        let loads = totals(sections, items.iter().map(|item| (item.span(), item.padded)));
        let pins = Pins::new(&items);
        let repeats = (0..items.len()).map(|index| index > 0 && items[index - 1] == items[index]).collect();
        let started = totals(sections + 1, items.iter().map(|item| (item.start + 1..sections + 1, 1)));
        let started = started.into_iter().map(|count| count as usize).collect();
        Self { items, origins, sections, grain, loads, pins, repeats, started }
    }

    /// The items that start in `sections`.
    pub fn starting_in(&self, sections: Sections) -> Range<usize> {
        self.started[sections.start]..self.started[sections.end]
    }

    pub fn height(&self, offsets: &[u64]) -> u64 {
        self.items.iter().zip(offsets).map(|(item, offset)| offset + item.size).max().unwrap_or(0)
    }

    /// The height of the fullest section with its most padded item on top.
    pub fn max_load(&self) -> u64 {
        let paddings = self.maxima(|item| item.padded - item.size);
        self.loads.iter().zip(paddings).map(|(load, padding)| load - padding).max().unwrap_or(0)
    }

    /// For each section, the greatest `value` among its items.
    fn maxima(&self, value: impl Fn(&Item) -> u64) -> Vec<u64> {
        let mut live = BinaryHeap::new();
        let maximum = |section| {
            let starting = &self.items[self.starting_in(section..section + 1)];
            live.extend(starting.iter().map(|item| (value(item), item.end)).filter(|&(value, _)| value > 0));
            while live.peek().is_some_and(|&(_, end)| end <= section) {
                live.pop();
            }
            live.peek().map_or(0, |&(value, _)| value)
        };
        (0..self.sections).map(maximum).collect()
    }
}

/// The lowest packing so far, and a height that none can be under.
pub struct Solution {
    pub offsets: Vec<u64>,
    pub height: u64,
    pub bound: u64,
}

impl Solution {
    /// The height to aim for, unless this is low enough or can be no lower.
    pub fn goal(&self, enough: u64) -> Option<u64> {
        Some(self.bound.max(enough)).filter(|&goal| goal < self.height)
    }

    /// Takes these offsets if they are lower, and says so.
    pub fn offer(&mut self, problem: &Problem, offsets: Vec<u64>) -> bool {
        let height = problem.height(&offsets);
        let is_lower = height < self.height;
        if is_lower {
            (self.offsets, self.height) = (offsets, height);
        }
        is_lower
    }
}

/// For each of `count` positions, the sum of the amounts whose range covers it.
pub fn totals(count: usize, amounts: impl Iterator<Item = (Range<usize>, u64)>) -> Vec<u64> {
    let mut totals = vec![0u64; count + 1];
    for (range, amount) in amounts {
        totals[range.start] = totals[range.start].wrapping_add(amount);
        totals[range.end] = totals[range.end].wrapping_sub(amount);
    }
    totals.pop();
    for position in 1..count {
        totals[position] = totals[position].wrapping_add(totals[position - 1]);
    }
    totals
}

pub fn check_blocks(blocks: &[Block]) -> Result<(), PackError> {
    let stacked: u128 = blocks.iter().map(|block| u128::from(block.size) + u128::from(block.alignment)).sum();
    if stacked + u128::from(blocks.iter().filter_map(|block| block.pinned).max().unwrap_or(0)) >= 1 << 62 {
        return Err(PackError::TooLarge);
    }
    let misaligned = |block: &Block| block.pinned.is_some_and(|offset| !offset.is_multiple_of(block.alignment));
    if let Some(block) = blocks.iter().position(misaligned) {
        return Err(PackError::Misaligned(block));
    }
    let mut live = BTreeMap::<u64, usize>::new();
    for (_, starts, index) in events(blocks, |block| block.pinned.is_some()) {
        let offset = blocks[index].pinned.unwrap_or_default();
        if !starts {
            live.remove(&offset);
        } else if let Some((below, &other)) = live.range(..offset + blocks[index].size).next_back()
            && below + blocks[other].size > offset
        {
            return Err(PackError::Overlap(other.min(index), other.max(index)));
        } else {
            live.insert(offset, index);
        }
    }
    Ok(())
}

/// `(time, starts, block)` for both ends of each chosen block that takes room, in order of time.
fn events(blocks: &[Block], chosen: impl Fn(&Block) -> bool) -> Vec<(u64, bool, usize)> {
    let mut events: Vec<_> = (blocks.iter().enumerate())
        .filter(|(_, block)| block.takes_room() && chosen(block))
        .flat_map(|(index, block)| [(block.lifetime.start, true, index), (block.lifetime.end, false, index)])
        .collect();
    events.sort_unstable();
    events
}

/// The sections of each block, and their number. A section closes at the first end after a start.
fn cut_into_sections(blocks: &[Block]) -> (Vec<Range<usize>>, usize) {
    let mut spans = vec![0..0; blocks.len()];
    let (mut sections, mut open) = (0, false);
    for (_, starts, index) in events(blocks, |_| true) {
        if starts {
            spans[index].start = sections;
        } else {
            sections += usize::from(open);
            spans[index].end = sections;
        }
        open = starts;
    }
    (spans, sections)
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
