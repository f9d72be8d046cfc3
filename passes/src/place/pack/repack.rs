//! Lowers a long packing one window of time after another: a large neighbourhood search.
//!
//! A search over everything must get all the hard stretches right in the same attempt, which becomes hopeless as they
//! grow in number. So the time around the highest item is cut out, at points that few items cross, and repacked as a
//! small problem of its own, in which the items that reach outside are pinned. After a failure the next window is wider,
//! and after a failure at the widest, windows start over with more work.

use lowtide_core::Work;
use lowtide_core::ir::{Id, IdMap};
use oorandom::Rand32;

use super::portfolio::{Improver, Incumbent};
use super::problem::{Item, ItemId, ItemOffsets, PackProblem, Sections};
use super::restarts::Restarts;
use super::{Block, BlockId, charge};

const LEAST_WIDTH: usize = 256;
const LEAST_WORK_PER_ITEM: u64 = 10_000;
/// A search takes time for each pair of items, so a window can be only as wide as its work per item allows.
const WORK_PER_PAIR: u64 = 10;
/// Each success takes one part in this many off the work, so that one hard window does not slow down all later ones.
const RELIEF: u64 = 20;

pub struct Repacker<'a> {
    problem: &'a PackProblem,
    random: Rand32,
    /// By how many items a window reaches beyond its highest item, on average and on both sides together.
    width: usize,
    /// The work that a window may take for each item that can move.
    work_per_item: u64,
}

impl Improver for Repacker<'_> {
    fn improve(&mut self, best: &mut Incumbent, target: u64, work: &mut Work) -> bool {
        let items = &self.problem.items;
        work.spend(charge::find_highest_item(items.len()));
        let highest = items
            .iter()
            .find(|&(id, item)| best.offsets[id] + item.size == best.height);
        let (_, highest) = highest.expect("some item reaches the height");
        let window = self.window_around(highest);
        let window_height = self.repack(&window, &mut best.offsets, target, work);

        // A lower window counts as help even if another stretch is just as high.
        if window_height < best.height {
            best.height = self.problem.height(&best.offsets);
            self.work_per_item = LEAST_WORK_PER_ITEM.max(self.work_per_item - self.work_per_item / RELIEF);
            return true;
        }
        self.width *= 2;
        if self.width > items.len() / 2 || self.width as u64 > self.work_per_item / WORK_PER_PAIR {
            self.width = LEAST_WIDTH;
            self.work_per_item = self.work_per_item.saturating_mul(2);
        }
        false
    }
}

impl<'a> Repacker<'a> {
    /// Whether the problem is much larger than one window.
    pub fn suits(problem: &PackProblem) -> bool {
        problem.items.len() >= 2 * LEAST_WIDTH
    }

    pub fn new(problem: &'a PackProblem) -> Self {
        Self {
            problem,
            random: Rand32::new(0),
            width: LEAST_WIDTH,
            work_per_item: LEAST_WORK_PER_ITEM,
        }
    }

    /// The item's sections with a margin on each side. Margins are measured in the items that start in them.
    ///
    /// Each has a random least size, and ends where the fewest items cross within half the width beyond that.
    fn window_around(&mut self, item: &Item) -> Sections {
        let PackProblem {
            items,
            section_count,
            crossings,
            ..
        } = self.problem;
        let inner = self.problem.starting_in(item.span());
        let start_of = |index: usize| items.values().nth(index).map_or(*section_count, |item| item.start);
        let start_with_margin = |margin: usize| start_of(inner.start.index().saturating_sub(margin));
        let end_with_margin = |margin: usize| start_of(inner.end.index() + margin);

        let leeway = self.width / 2;
        let before = self.random.rand_range(0..leeway as u32) as usize;
        let after = self.random.rand_range(0..leeway as u32) as usize;
        // Of equally good cuts, the nearest wins.
        let starts = (start_with_margin(before + leeway)..=start_with_margin(before)).rev();
        let ends = end_with_margin(after)..=end_with_margin(after + leeway);
        let start = starts.min_by_key(|&cut| crossings[cut]).unwrap_or(0);
        let end = ends.min_by_key(|&cut| crossings[cut]).unwrap_or(*section_count);
        start..end
    }

    /// Moves the items that lie within the window, if that lowers it, and returns its height.
    fn repack(&mut self, window: &Sections, offsets: &mut ItemOffsets, target: u64, work: &mut Work) -> u64 {
        let Cutout {
            blocks,
            movable,
            fixed_height,
        } = Cutout::new(self.problem, window, offsets, work);
        let part = PackProblem::new(&blocks);
        let present_offset = |&block: &BlockId| blocks[block].pin.unwrap_or_else(|| offsets[movable[block]]);
        let present = part.blocks.values().map(present_offset).collect();
        let mut best = Incumbent {
            height: part.height(&present),
            offsets: present,
            lower_bound: fixed_height,
        };

        let mut restarts = Restarts::new(&part, self.random.rand_u32().into());
        let stop_at = work
            .left()
            .saturating_sub(self.work_per_item.saturating_mul(movable.len() as u64));
        while let Some(target) = best.target(target)
            && work.left() > stop_at
        {
            restarts.improve(&mut best, target, work);
        }

        for (item, &block) in part.blocks.iter() {
            if blocks[block].pin.is_none() {
                offsets[movable[block]] = best.offsets[item];
            }
        }
        best.height
    }
}

/// What is live in a window, as blocks whose unit of time is the section.
struct Cutout {
    /// First those that can move, and then pinned ones.
    blocks: IdMap<BlockId, Block>,
    /// The item of each block that can move.
    movable: IdMap<BlockId, ItemId>,
    /// The height of the pinned blocks.
    fixed_height: u64,
}

impl Cutout {
    fn new(problem: &PackProblem, window: &Sections, offsets: &ItemOffsets, work: &mut Work) -> Self {
        let items = &problem.items;
        let live_range = |id: ItemId| items[id].start.max(window.start) as u64..items[id].end.min(window.end) as u64;
        let mut cutout = Self {
            blocks: IdMap::default(),
            movable: IdMap::default(),
            fixed_height: 0,
        };
        let mut fixed = Vec::new();
        for (id, item) in problem.live_in(window.clone()) {
            if item.lies_within(window) && item.pin.is_none() {
                cutout
                    .blocks
                    .push(Block::new(live_range(id), item.size, item.alignment));
                cutout.movable.push(id);
            } else {
                fixed.push(id);
            }
        }

        // Thousands of items may pass through a window, but they lie in few piles, and a pile can be one block.
        fixed.sort_by_key(|&id| offsets[id]);
        let is_piled = |&lower: &ItemId, &upper: &ItemId| {
            live_range(lower) == live_range(upper) && offsets[lower] + items[lower].padded == offsets[upper]
        };
        for pile in fixed.chunk_by(is_piled) {
            let lowest = pile[0];
            let highest = pile[pile.len() - 1];
            let bottom = offsets[lowest];
            let top = offsets[highest] + items[highest].size;
            cutout
                .blocks
                .push(Block::new(live_range(lowest), top - bottom, problem.grain).pinned_to(Some(bottom)));
            cutout.fixed_height = cutout.fixed_height.max(top);
        }
        work.spend(charge::cut_out_window(fixed.len(), cutout.blocks.len()));
        cutout
    }
}
