//! What each operation of the searches is charged, in units of [`Work`](lowtide_core::Work).
//!
//! A search ends when its allowance is spent, so these stand in for a clock. Each is a rough estimate of the
//! operation's time in nanoseconds: mostly a fixed part, and a part for each thing that it loops over. No plan's
//! validity depends on them. But changing one changes where the searches stop, and so which plans they find.

use std::cell::Cell;

/// Charges that are still to be paid. Questions are charged too, so a shared reference can add to it.
#[derive(Default)]
pub struct Meter(Cell<u64>);

impl Meter {
    pub fn add(&self, units: u64) {
        self.0.set(self.0.get() + units);
    }

    /// The bill for one round of a search on a plan of `runs` runs. It clears the meter.
    pub fn take_bill(&self, runs: usize) -> u64 {
        const ROUND: u64 = 20;
        /// A plan of this many runs is taken to fit the caches. Each doubling beyond adds half to every charge.
        const CACHED_RUNS: usize = 2048;
        let doublings = u64::from((runs / CACHED_RUNS).max(1).ilog2());
        let quarters = 5 + 2 * doublings;
        ROUND + self.0.take() * quarters / 4
    }
}

// The sequence of runs, and its tree.

pub const VISIT_TREE_NODE: u64 = 4;

pub fn fill_buckets(runs: usize) -> u64 {
    10 * runs as u64
}

pub fn renumber_bucket(runs: usize) -> u64 {
    runs as u64
}

/// Summing up a bucket, and the nodes above it.
pub fn repair_tree_path(runs: usize, depth: u32) -> u64 {
    20 + 2 * runs as u64 + 3 * u64::from(depth)
}

pub fn scan_bucket(runs: usize) -> u64 {
    3 * runs as u64
}

// The plan editor.

/// Looking at one use, on the way to the next run of a task.
pub const SCAN_FOR_NEXT_RUN: u64 = 2;

/// A binary search.
pub fn search_use_list(uses: usize) -> u64 {
    12 + 3 * u64::from((uses + 1).ilog2())
}

/// Inserting or removing a use, which moves those after it.
pub fn edit_use_list(later_uses: usize) -> u64 {
    20 + later_uses as u64 / 4
}

pub fn list_steps(runs: usize) -> u64 {
    4 * runs as u64
}

/// What an annealer must have spent on moves for each time that it saves a new best plan. It is not itself charged.
pub fn moves_per_save(steps: usize) -> u64 {
    32 * steps as u64
}

// Random moves.

pub const START_SHIFT: u64 = 40;
/// Looking at one use, on the way back to the write that it reads.
pub const SCAN_FOR_WRITE: u64 = 3;
pub const PICK_NEARBY_RUN: u64 = 20;
/// One random draw of a run to drop or a variable to evict.
pub const DRAW_FOR_MOVE: u64 = 8;

// The search for an order. `size` is that of the `Dag`.

pub const EXPAND_PREFIX: u64 = 60;

pub fn try_depth_first_order(size: u64) -> u64 {
    100 * size
}

pub fn divide_into_subproblems(size: u64) -> u64 {
    60 * size
}

pub fn prepare_beam_task(reads: usize) -> u64 {
    200 + 60 * reads as u64
}

/// Working out the live bytes during and after one ready task.
pub fn try_ready_task(reader_sets: usize, overwrites: usize) -> u64 {
    20 + 3 * reader_sets as u64 + 10 * overwrites as u64
}

/// Looking them up in a hash table, and later selecting among them.
pub fn merge_prefixes(count: usize) -> u64 {
    70 * count as u64
}

// Rematerialization.

/// One random draw from the variables that may be idle.
pub const DRAW_RESIDENT: u64 = 40;

pub fn add_task_to_recipe(reads: usize) -> u64 {
    30 + 4 * reads as u64
}

pub fn list_residents_of_run(variables: usize) -> u64 {
    10 + 3 * variables as u64
}
