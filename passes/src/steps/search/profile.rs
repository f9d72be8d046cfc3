//! A sequence of steps that knows its live bytes while steps come and go.
//!
//! A step records only its own effect on memory, so lengthening a lifetime changes two steps however many lie
//! between them. Steps sit in short blocks under a binary tree whose nodes sum up those effects. An edit marks its
//! block, and the next question repairs the marked paths: both take logarithmic time.

use std::cell::Cell;

/// The steps per block, when freshly spread.
const BLOCK: usize = 8;

/// What a run of steps does to the live bytes, relative to their level before it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Effect {
    /// The level after it.
    pub net: i64,
    /// The highest level during it.
    pub rise: i64,
}

impl Effect {
    pub const NONE: Self = Self { net: 0, rise: 0 };

    fn then(self, next: Self) -> Self {
        Self { net: self.net + next.net, rise: self.rise.max(self.net + next.rise) }
    }
}

/// Where a step is: its block, then its index there. Edits change places, but never how two of them compare.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64);

impl Place {
    fn new(block: usize, index: usize) -> Self {
        Self((block as u64) << 32 | index as u64)
    }

    fn block(self) -> usize {
        (self.0 >> 32) as usize
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }

    /// About how many steps lie between two places.
    pub fn distance(self, other: Self) -> usize {
        (self.block() * BLOCK + self.index().min(BLOCK)).abs_diff(other.block() * BLOCK + other.index().min(BLOCK))
    }
}

#[derive(Default)]
pub(super) struct Profile {
    places: Vec<Place>,
    effects: Vec<Effect>,
    blocks: Vec<Vec<usize>>,
    /// Node 1 is the root, and the second half has one leaf per block.
    tree: Vec<Effect>,
    stale: Vec<usize>,
    is_stale: Vec<bool>,
    /// The steps scanned in overfull blocks since they were last spread.
    crowding: usize,
    /// Work done and not yet paid for.
    pub effort: Cell<u64>,
}

impl Profile {
    /// Steps `0..count` in order, without any effect yet.
    pub fn new(count: usize) -> Self {
        let places = vec![Place(0); count];
        let mut profile = Self { places, effects: vec![Effect::NONE; count], ..Self::default() };
        profile.spread(&(0..count).collect::<Vec<_>>());
        profile
    }

    fn spread(&mut self, steps: &[usize]) {
        self.blocks = steps.chunks(BLOCK).map(<[usize]>::to_vec).collect();
        for (position, &step) in steps.iter().enumerate() {
            self.places[step] = Place::new(position / BLOCK, position % BLOCK);
        }
        self.tree = vec![Effect::NONE; 2 * self.blocks.len().next_power_of_two()];
        self.stale = (0..self.blocks.len()).collect();
        self.is_stale = vec![true; self.blocks.len()];
        self.crowding = 0;
        self.charge(10 * steps.len());
    }

    /// Evens out the blocks, once crowding has cost as much as that does. Remembered places become meaningless.
    pub fn tidy(&mut self) {
        if self.crowding > 16 * BLOCK * self.blocks.len() {
            self.spread(&self.steps().collect::<Vec<_>>());
        }
    }

    pub fn charge(&self, units: usize) {
        self.effort.set(self.effort.get() + units as u64);
    }

    pub fn steps(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().flatten().copied()
    }

    pub fn steps_from(&self, step: usize) -> impl Iterator<Item = usize> {
        let place = self.places[step];
        let later = self.blocks[place.block() + 1..].iter().flatten();
        self.blocks[place.block()][place.index()..].iter().chain(later).copied()
    }

    /// A step at the start of the block of `place` or before it, even if `place` itself is vacant by now.
    pub fn last_before(&self, place: Place) -> usize {
        self.blocks[..=place.block()].iter().rev().find_map(|block| block.first().copied()).unwrap_or(0)
    }

    pub fn place(&self, step: usize) -> Place {
        self.places[step]
    }

    /// A step about `offset` steps after `step`.
    pub fn near(&self, step: usize, offset: isize) -> Option<usize> {
        let place = self.places[step];
        if let Some(&step) = self.blocks[place.block()].get(place.index().wrapping_add_signed(offset)) {
            return Some(step);
        }
        let position = (place.block() * BLOCK + place.index()).checked_add_signed(offset)?;
        let block = self.blocks.get(position / BLOCK)?;
        block.get(offset.unsigned_abs().wrapping_add(step).checked_rem(block.len())?).copied()
    }

    /// Puts `step`, which is an unused number or the next one, before whatever is at `place`.
    pub fn insert(&mut self, step: usize, place: Place) {
        if step == self.places.len() {
            self.places.push(place);
            self.effects.push(Effect::NONE);
        }
        self.blocks[place.block()].insert(place.index(), step);
        self.renumber(place);
    }

    pub fn remove(&mut self, step: usize) {
        let place = self.places[step];
        self.blocks[place.block()].remove(place.index());
        self.renumber(place);
    }

    fn renumber(&mut self, from: Place) {
        for (index, &step) in self.blocks[from.block()].iter().enumerate().skip(from.index()) {
            self.places[step] = Place::new(from.block(), index);
        }
        self.crowding += self.blocks[from.block()].len().saturating_sub(2 * BLOCK);
        self.charge(self.blocks[from.block()].len());
        self.mark(from.block());
    }

    pub fn effect(&self, step: usize) -> Effect {
        self.effects[step]
    }

    pub fn effect_mut(&mut self, step: usize) -> &mut Effect {
        self.mark(self.places[step].block());
        &mut self.effects[step]
    }

    fn mark(&mut self, block: usize) {
        if !std::mem::replace(&mut self.is_stale[block], true) {
            self.stale.push(block);
        }
    }

    fn leaves(&self) -> usize {
        self.tree.len() / 2
    }

    fn refresh(&mut self) {
        while let Some(block) = self.stale.pop() {
            self.is_stale[block] = false;
            let mut node = self.leaves() + block;
            let mut effect = self.blocks[block].iter().fold(Effect::NONE, |sum, &step| sum.then(self.effects[step]));
            self.charge(20 + 2 * self.blocks[block].len() + 3 * node.ilog2() as usize);
            while std::mem::replace(&mut self.tree[node], effect) != effect && node > 1 {
                node /= 2;
                effect = self.tree[2 * node].then(self.tree[2 * node + 1]);
            }
        }
    }

    pub fn peak(&mut self) -> i64 {
        self.refresh();
        self.tree[1].rise
    }

    /// Shows `visit` each step above `limit` and its live bytes, in order, for as long as it returns true.
    pub fn visit_above(&mut self, limit: i64, mut visit: impl FnMut(usize, i64) -> bool) {
        self.refresh();
        let (mut node, mut level) = (1, 0);
        while node > 0 {
            self.charge(4);
            if level + self.tree[node].rise > limit {
                if node < self.leaves() {
                    node *= 2;
                    continue;
                }
                let block = self.blocks.get(node - self.leaves()).map_or(&[][..], Vec::as_slice);
                self.charge(3 * block.len());
                let mut before = level;
                for &step in block {
                    let usage = before + self.effects[step].rise;
                    if usage > limit && !visit(step, usage) {
                        return;
                    }
                    before += self.effects[step].net;
                }
            }
            level += self.tree[node].net;
            // On to the next subtree: up past every right child, then one to the right.
            node >>= node.trailing_ones();
            node += usize::from(node > 0);
        }
    }

    /// The first step above `limit`, and its live bytes.
    pub fn first_above(&mut self, limit: i64) -> Option<(usize, i64)> {
        let mut first = None;
        self.visit_above(limit, |step, usage| first.replace((step, usage)).is_some());
        first
    }

    /// The bytes above `limit`, summed over the steps. Counting stops once it passes `enough`.
    pub fn overflow(&mut self, limit: i64, enough: f64) -> f64 {
        let mut sum = 0.0;
        self.visit_above(limit, |_, usage| {
            sum += (usage - limit) as f64;
            sum <= enough
        });
        sum
    }
}
