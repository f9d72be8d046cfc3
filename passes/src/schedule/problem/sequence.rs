//! A sequence of runs that knows its live bytes while runs come and go.
//!
//! A run records only its own [`Delta`] to the live bytes, so lengthening a live range changes two runs however many
//! lie between them. Deltas form a monoid. Runs sit in short buckets under a segment tree, whose nodes hold the deltas
//! of all the runs beneath them. An edit marks its bucket as stale, and the next question repairs the paths from the
//! stale buckets to the root: both take logarithmic time.

use std::ops::ControlFlow;

use lowtide_core::define_id;
use lowtide_core::ir::{Id, IdMap};

use crate::schedule::charge::{self, Meter};

define_id!(
    /// Names one run of a task. Unlike the number of its step, it stays the same while other runs come and go.
    /// The id of a removed run is used again.
    RunId
);
define_id!(
    /// Names a bucket of consecutive runs. Ids follow the order of the runs.
    BucketId
);

/// The runs in a bucket, when they have just been spread evenly.
const BUCKET_SIZE: usize = 8;
/// A bucket with more runs than this is overfull.
const OVERFULL: usize = 2 * BUCKET_SIZE;
/// Spreading the runs again costs about as much as renumbering this many for each bucket.
const SPREAD_COST_PER_BUCKET: usize = 16 * BUCKET_SIZE;
const ROOT: usize = 1;

/// What some consecutive runs do to the live bytes, relative to the level before them.
#[derive(Clone, Copy, PartialEq)]
pub struct Delta {
    /// The level after them.
    pub net: i64,
    /// The highest level during them.
    pub rise: i64,
}

impl Delta {
    const NONE: Self = Self { net: 0, rise: 0 };

    fn then(self, next: Self) -> Self {
        Self {
            net: self.net + next.net,
            rise: self.rise.max(self.net + next.rise),
        }
    }
}

/// Where a run is. Edits change positions, but never how those of two runs compare.
///
/// The bucket is in the high half and the index within it in the low half, so that comparing is one instruction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunPosition(u64);

impl RunPosition {
    fn new(bucket: BucketId, index: usize) -> Self {
        Self((bucket.index() as u64) << 32 | index as u64)
    }

    fn bucket(self) -> BucketId {
        BucketId::from_index((self.0 >> 32) as usize)
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }

    /// The number of its step, if every bucket had the usual size.
    fn rough_step(self) -> usize {
        self.bucket().index() * BUCKET_SIZE + self.index().min(BUCKET_SIZE)
    }

    /// About how many steps apart two positions are.
    pub fn distance(self, other: Self) -> usize {
        self.rough_step().abs_diff(other.rough_step())
    }
}

#[derive(Default)]
pub struct Sequence {
    positions: IdMap<RunId, RunPosition>,
    deltas: IdMap<RunId, Delta>,
    buckets: IdMap<BucketId, Vec<RunId>>,
    /// The children of node `n` are `2n` and `2n + 1`. The second half has a leaf for each bucket, and some to spare.
    tree: Vec<Delta>,
    /// The buckets that have changed since the tree was repaired.
    stale: Vec<BucketId>,
    is_stale: IdMap<BucketId, bool>,
    /// How many runs too many were renumbered in overfull buckets, since the runs were last spread.
    crowding: usize,
    pub meter: Meter,
}

/// The order of the runs.
impl Sequence {
    /// The first `count` ids in order, without any delta yet.
    pub fn new(count: usize) -> Self {
        let deltas: IdMap<RunId, Delta> = std::iter::repeat_n(Delta::NONE, count).collect();
        let runs: Vec<_> = deltas.ids().collect();
        let mut sequence = Self {
            positions: deltas.with_all(RunPosition(0)),
            deltas,
            ..Self::default()
        };
        sequence.spread(&runs);
        sequence
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.buckets.values().flatten().copied()
    }

    /// `run` and those after it.
    pub fn runs_from(&self, run: RunId) -> impl Iterator<Item = RunId> {
        let position = self.positions[run];
        let in_same_bucket = &self.buckets[position.bucket()][position.index()..];
        let in_later_buckets = self.buckets.values().skip(position.bucket().index() + 1).flatten();
        in_same_bucket.iter().chain(in_later_buckets).copied()
    }

    pub fn run_after(&self, run: RunId) -> Option<RunId> {
        self.runs_from(run).nth(1)
    }

    /// The first run of the position's bucket, or of the nearest earlier one that is not empty. The position itself may
    /// be vacant by now.
    pub fn run_not_after(&self, position: RunPosition) -> Option<RunId> {
        let buckets = self.buckets.values().take(position.bucket().index() + 1);
        buckets.rev().find_map(|bucket| bucket.first().copied())
    }

    /// A run about `offset` steps after `run`.
    pub fn run_near(&self, run: RunId, offset: isize) -> Option<RunId> {
        let position = self.positions[run];
        let in_same_bucket = self.buckets[position.bucket()].get(position.index().wrapping_add_signed(offset));
        if let Some(&near) = in_same_bucket {
            return Some(near);
        }
        let step = (position.bucket().index() * BUCKET_SIZE + position.index()).checked_add_signed(offset)?;
        let bucket = self.buckets.values().nth(step / BUCKET_SIZE)?;
        // Buckets differ in size, so any run of that one will do, as long as each has its chance.
        let arbitrary = offset.unsigned_abs() + run.index();
        Some(bucket[arbitrary.checked_rem(bucket.len())?])
    }

    pub fn position(&self, run: RunId) -> RunPosition {
        self.positions[run]
    }

    /// Puts `run`, which is a removed run or the next new id, before whatever is at `position`.
    pub fn insert(&mut self, run: RunId, position: RunPosition) {
        if run.index() == self.positions.len() {
            self.positions.push(position);
            self.deltas.push(Delta::NONE);
        }
        self.buckets[position.bucket()].insert(position.index(), run);
        self.renumber_from(position);
    }

    pub fn remove(&mut self, run: RunId) {
        let position = self.positions[run];
        self.buckets[position.bucket()].remove(position.index());
        self.renumber_from(position);
    }

    fn renumber_from(&mut self, position: RunPosition) {
        let bucket = position.bucket();
        let runs = &self.buckets[bucket];
        for (index, &run) in runs.iter().enumerate().skip(position.index()) {
            self.positions[run] = RunPosition::new(bucket, index);
        }
        self.crowding += runs.len().saturating_sub(OVERFULL);
        self.meter.add(charge::renumber_bucket(runs.len()));
        self.mark_stale(bucket);
    }

    /// Evens out the buckets, once crowding has cost as much as that does. Remembered positions become meaningless.
    pub fn rebalance(&mut self) {
        if self.crowding > SPREAD_COST_PER_BUCKET * self.buckets.len() {
            let runs: Vec<_> = self.runs().collect();
            self.spread(&runs);
        }
    }

    fn spread(&mut self, runs: &[RunId]) {
        self.buckets = runs.chunks(BUCKET_SIZE).map(<[RunId]>::to_vec).collect();
        for (bucket, runs) in self.buckets.iter() {
            for (index, &run) in runs.iter().enumerate() {
                self.positions[run] = RunPosition::new(bucket, index);
            }
        }
        self.tree = vec![Delta::NONE; 2 * self.buckets.len().next_power_of_two()];
        self.stale = self.buckets.ids().collect();
        self.is_stale = self.buckets.with_all(true);
        self.crowding = 0;
        self.meter.add(charge::fill_buckets(runs.len()));
    }
}

/// The live bytes.
impl Sequence {
    pub fn delta(&self, run: RunId) -> Delta {
        self.deltas[run]
    }

    pub fn delta_mut(&mut self, run: RunId) -> &mut Delta {
        self.mark_stale(self.positions[run].bucket());
        &mut self.deltas[run]
    }

    pub fn peak(&mut self) -> i64 {
        self.repair_tree();
        self.tree[ROOT].rise
    }

    /// The first run whose live bytes are above `limit`, and those bytes.
    pub fn first_above(&mut self, limit: i64) -> Option<(RunId, i64)> {
        self.visit_above(limit, |run, usage| ControlFlow::Break((run, usage)))
            .break_value()
    }

    /// The *overflow*: the bytes above `limit`, summed over the runs. Counting stops once it passes `cutoff`.
    pub fn overflow(&mut self, limit: i64, cutoff: f64) -> f64 {
        let mut sum = 0.0;
        _ = self.visit_above(limit, |_, usage| {
            sum += (usage - limit) as f64;
            if sum <= cutoff {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        sum
    }

    /// Shows `visit` each run above `limit` and its live bytes, in order. Subtrees that stay under it are skipped.
    pub fn visit_above<T>(
        &mut self,
        limit: i64,
        mut visit: impl FnMut(RunId, i64) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        self.repair_tree();
        let mut node = ROOT;
        // The live bytes before the runs beneath `node`.
        let mut level = 0;
        loop {
            self.meter.add(charge::VISIT_TREE_NODE);
            if level + self.tree[node].rise > limit {
                if node < self.first_leaf() {
                    node *= 2;
                    continue;
                }
                let runs = self.runs_of_leaf(node);
                self.meter.add(charge::scan_bucket(runs.len()));
                let mut before = level;
                for &run in runs {
                    let Delta { net, rise } = self.deltas[run];
                    if before + rise > limit {
                        visit(run, before + rise)?;
                    }
                    before += net;
                }
            }
            level += self.tree[node].net;
            // On to the next subtree: up past every right child, which is odd, then one to the right.
            node >>= node.trailing_ones();
            if node < ROOT {
                return ControlFlow::Continue(());
            }
            node += 1;
        }
    }

    fn first_leaf(&self) -> usize {
        self.tree.len() / 2
    }

    fn runs_of_leaf(&self, leaf: usize) -> &[RunId] {
        self.buckets
            .values()
            .nth(leaf - self.first_leaf())
            .map_or(&[], Vec::as_slice)
    }

    fn mark_stale(&mut self, bucket: BucketId) {
        if !self.is_stale[bucket] {
            self.is_stale[bucket] = true;
            self.stale.push(bucket);
        }
    }

    fn repair_tree(&mut self) {
        while let Some(bucket) = self.stale.pop() {
            self.is_stale[bucket] = false;
            let runs = &self.buckets[bucket];
            let mut node = self.first_leaf() + bucket.index();
            let mut delta = runs.iter().fold(Delta::NONE, |sum, &run| sum.then(self.deltas[run]));
            self.meter.add(charge::repair_tree_path(runs.len(), node.ilog2()));
            // Above a node that stays the same, nothing changes.
            while self.tree[node] != delta {
                self.tree[node] = delta;
                if node == ROOT {
                    break;
                }
                node /= 2;
                delta = self.tree[2 * node].then(self.tree[2 * node + 1]);
            }
        }
    }
}
