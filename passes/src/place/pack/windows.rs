//! Lowers a long packing one window of time after another.
//!
//! A search over everything must get all the hard stretches right in the same attempt, which becomes
//! hopeless as they grow in number. So the time around the highest item is cut out, at points that few
//! items cross, and repacked as a small problem of its own in which the items that reach outside are
//! pinned. After a failure the next window is wider, and after a failure at the widest, it gets more work.

use lowtide_core::Work;
use oorandom::Rand32;

use super::Block;
use super::descent::Descent;
use super::problem::{Problem, Sections, Solution, totals};
use super::solve::Strategy;

/// The least number of items by which a window reaches beyond its highest item, on average.
const NARROWEST: usize = 256;
/// The least work that a window may take for each of its items.
const LEAST_EFFORT: u64 = 10_000;
/// A search takes time for each pair of items, so a window can be only as wide as its effort allows.
const EFFORT_PER_WIDTH: u64 = 10;
/// Each success takes this part off the effort, so that one hard window does not slow down all later ones.
const RELIEF: u64 = 20;

pub struct Windows<'a> {
    problem: &'a Problem,
    /// For each section and for the end of time, how many items are live both in it and in the one before.
    crossings: Vec<u64>,
    random: Rand32,
    width: usize,
    effort: u64,
}

impl Strategy for Windows<'_> {
    fn improve(&mut self, best: &mut Solution, goal: u64, work: &mut Work) -> bool {
        let items = &self.problem.items;
        work.spend(4 * items.len() as u64);
        let highest = (0..items.len()).find(|&item| best.offsets[item] + items[item].size == best.height);
        let window = self.around(highest.expect("some item reaches the height"));
        if self.repack(&window, &mut best.offsets, goal, work) < best.height {
            best.height = self.problem.height(&best.offsets);
            self.effort = LEAST_EFFORT.max(self.effort - self.effort / RELIEF);
            return true;
        }
        self.width *= 2;
        if self.width > items.len() / 2 || self.width as u64 > self.effort / EFFORT_PER_WIDTH {
            (self.width, self.effort) = (NARROWEST, self.effort.saturating_mul(2));
        }
        false
    }
}

impl<'a> Windows<'a> {
    /// There are none if the problem is hardly larger than one.
    pub fn new(problem: &'a Problem) -> Option<Self> {
        (problem.items.len() >= 2 * NARROWEST).then(|| Self {
            problem,
            crossings: totals(problem.sections + 1, problem.items.iter().map(|item| (item.start + 1..item.end, 1))),
            random: Rand32::new(0),
            width: NARROWEST,
            effort: LEAST_EFFORT,
        })
    }

    /// The item's sections with a random margin on each side, which ends where the fewest items cross.
    fn around(&mut self, item: usize) -> Sections {
        let Problem { items, sections, .. } = self.problem;
        let within = self.problem.starting_in(items[item].span());
        let earlier = |count: usize| items[within.start.saturating_sub(count)].start;
        let later = |count: usize| items.get(within.end + count).map_or(*sections, |item| item.start);
        let leeway = self.width / 2;
        let [before, after] = [(); 2].map(|()| self.random.rand_range(0..leeway as u32) as usize);
        let start = (earlier(before + leeway)..=earlier(before)).rev().min_by_key(|&cut| self.crossings[cut]);
        let end = (later(after)..=later(after + leeway)).min_by_key(|&cut| self.crossings[cut]);
        start.unwrap_or(0)..end.unwrap_or(*sections)
    }

    /// Moves the items that lie within the window, if that lowers it, and returns its height.
    fn repack(&mut self, window: &Sections, offsets: &mut [u64], goal: u64, work: &mut Work) -> u64 {
        let Problem { items, grain, .. } = self.problem;
        let lifetime = |item: usize| items[item].start.max(window.start) as u64..items[item].end.min(window.end) as u64;
        let (free, mut fixed): (Vec<usize>, Vec<usize>) = (self.problem.starting_in(0..window.end))
            .filter(|&item| items[item].end > window.start)
            .partition(|&item| {
                window.start <= items[item].start && items[item].end <= window.end && items[item].pinned.is_none()
            });
        let mut blocks: Vec<_> =
            free.iter().map(|&item| Block::new(lifetime(item), items[item].size, items[item].alignment)).collect();

        // Thousands of items may pass through a window, but they lie in few piles.
        fixed.sort_by_key(|&item| offsets[item]);
        let mut bound = 0;
        for pile in fixed.chunk_by(|&a, &b| lifetime(a) == lifetime(b) && offsets[a] + items[a].padded == offsets[b]) {
            let (lowest, highest) = (pile[0], pile[pile.len() - 1]);
            let (bottom, top) = (offsets[lowest], offsets[highest] + items[highest].size);
            blocks.push(Block::new(lifetime(lowest), top - bottom, *grain).pinned_to(Some(bottom)));
            bound = bound.max(top);
        }
        work.spend(50 * fixed.len() as u64 + 300 * blocks.len() as u64);

        let part = Problem::new(&blocks);
        let offset_of = |&block: &usize| blocks[block].pinned.unwrap_or_else(|| offsets[free[block]]);
        let present: Vec<_> = part.origins.iter().map(offset_of).collect();
        let mut best = Solution { height: part.height(&present), offsets: present, bound };
        let mut descent = Descent::new(&part, self.random.rand_u32().into());
        let stop_at = work.left().saturating_sub(self.effort.saturating_mul(free.len() as u64));
        while let Some(goal) = best.goal(goal)
            && work.left() > stop_at
        {
            descent.improve(&mut best, goal, work);
        }
        for (&block, offset) in part.origins.iter().zip(best.offsets).filter(|&(&block, _)| block < free.len()) {
            offsets[free[block]] = offset;
        }
        best.height
    }
}
