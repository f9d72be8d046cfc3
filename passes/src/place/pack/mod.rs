//! Gives each block an offset, so that blocks that are live together do not overlap.

mod advice;
mod greedy;
mod problem;
mod search;
mod skyline;
#[cfg(test)]
mod tests;
mod waiting;

use std::fmt;
use std::ops::Range;

use lowtide_core::Work;

use advice::Advice;
use greedy::Greedy;
use problem::{Problem, check_pins};
use search::{Outcome, Search};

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

fn luby(mut i: u64) -> u64 {
    loop {
        let k = 64 - i.leading_zeros();
        if i == (1 << k) - 1 {
            return 1 << (k - 1);
        }
        i -= (1 << (k - 1)) - 1
    }
}
fn solve(problem: &Problem, mut lb: u64, capacity: u64, work: &mut Work) -> (Vec<u64>, u64) {
    let mut greedy = Greedy::new(problem);
    let mut swo = Advice::new(problem, (0.5_f32), 0);
    let mut advice = Advice::new(problem, (0.5_f32), 1);
    let mut last = greedy.pack(&swo.priorities, work);
    let mut best = last.clone();
    let mut h = problem.height(&best);
    let (mut gs, mut ss, mut round, mut ground) = (0f32, 0f32, 0, 0u64);
    let mut frac = 0.5f64;
    let n = problem.items.len();
    while h > lb.max(capacity) && !work.is_spent() {
        let goal = lb.max(capacity);
        let before = work.left();
        if gs < ss * (0.5_f32) + (0_f32) * n as f32 * 300. {
            ground += 1;
            if ground % (1e9_f32) as u64 == 0 {
                let a = swo.random.rand_float();
                swo = Advice::new(problem, a, ground);
            }
            let lh = problem.height(&last);
            if (0_f32) == 0. || (0_f32) == 2. && ground % 2 == 0 {
                for i in 0..n {
                    if last[i] + problem.items[i].size > goal {
                        swo.promote(i, (0.3_f32))
                    }
                }
            } else {
                let i = (0..n).find(|&i| last[i] + problem.items[i].size == lh).unwrap();
                let t = problem.items[i];
                for i in 0..n {
                    let x = &problem.items[i];
                    if x.start < t.end && t.start < x.end {
                        swo.promote(i, (0.3_f32))
                    }
                }
            }
            work.spend(10 * n as u64);
            last = greedy.pack(&swo.priorities, work);
            let lh = problem.height(&last);
            if lh < h {
                h = lh;
                best = last.clone();
            }
            gs += (before - work.left()) as f32;
            continue;
        }
        round += 1;
        if round % (1e9_f32) as u64 == 0 {
            let a = advice.random.rand_float();
            advice = Advice::new(problem, a, round);
        }
        if (1_f32) < 1. {
            let f = Advice::new(problem, if (0_f32) > 0. { advice.random.rand_float() } else { (0.5_f32) }, 0);
            for i in 0..n {
                advice.priorities[i] = f.priorities[i] + (advice.priorities[i] - f.priorities[i]) * (1_f32)
            }
        }
        for w in &mut advice.failures {
            *w *= (1_f32)
        }
        for i in 0..n {
            advice.promote(i, (0_f32))
        }
        let direct = round % (2_f32) as u64 == 0;
        let target = if direct { goal } else { h - 1 - ((h - 1 - goal) as f64 * frac) as u64 };
        let patience = ((50_f32) + (0_f32) * n as f32) as u64 * if (1_f32) > 0. { luby(round.div_ceil(2)) } else { 1 };
        match Search::new(problem, target, &mut advice, &best).run(patience, work) {
            Outcome::Fits(o) => {
                h = problem.height(&o);
                best = o;
                frac = (frac * 2.).min(0.5)
            }
            Outcome::Impossible => lb = target + 1,
            Outcome::Undecided => {
                if !direct {
                    frac *= (0.8_f32) as f64;
                    if frac < (0.02_f32) as f64 {
                        frac = 0.5
                    }
                }
            }
        }
        ss += (before - work.left()) as f32;
        if (0_f32) > 0. {
            eprintln!(
                "{round} pat {patience} target {} best {} work {}",
                target - goal,
                h.saturating_sub(goal),
                before - work.left()
            )
        }
    }
    (best, lb)
}
