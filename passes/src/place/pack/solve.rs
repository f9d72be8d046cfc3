//! Shares the work between greedy packings and searches.

use lowtide_core::Work;

use super::advice::Advice;
use super::greedy::Greedy;
use super::problem::Problem;
use super::search::{Outcome, Search};

/// The most that sticking out of a greedy packing adds to the priority of an item.
const PROMOTION: f32 = 0.3;
/// The dead ends that the shortest search may meet.
const PATIENCE: u64 = 50;

/// Returns the offsets of the lowest packing found, and a lower bound.
pub fn solve(problem: &Problem, mut bound: u64, capacity: u64, work: &mut Work) -> (Vec<u64>, u64) {
    let mut greedy = Greedy::new(problem);
    let (mut greedy_advice, mut advice) = (Advice::new(problem, 0), Advice::new(problem, 1));
    let mut last = greedy.pack(&greedy_advice.priorities, work);
    let mut best = last.clone();
    let (mut greedy_work, mut search_work, mut round, mut stride) = (0, 0, 0u64, 0.5);
    while problem.height(&best) > bound.max(capacity) && !work.is_spent() {
        let (goal, height, before) = (bound.max(capacity), problem.height(&best), work.left());
        if 2 * greedy_work < search_work {
            for item in (0..last.len()).filter(|&item| last[item] + problem.items[item].size > goal) {
                greedy_advice.promote(item, PROMOTION);
            }
            last = greedy.pack(&greedy_advice.priorities, work);
            if problem.height(&last) < height {
                best.clone_from(&last);
            }
            greedy_work += before - work.left();
            continue;
        }
        round += 1;
        let is_direct = round % 2 == 0;
        let target = if is_direct { goal } else { height - 1 - ((height - 1 - goal) as f64 * stride) as u64 };
        match Search::new(problem, target, &mut advice).run(PATIENCE * luby(round.div_ceil(2)), work) {
            Outcome::Fits(offsets) => (best, stride) = (offsets, f64::min(2.0 * stride, 0.5)),
            Outcome::Impossible => bound = target + 1,
            Outcome::Undecided if is_direct => {}
            Outcome::Undecided => stride = if stride < 0.025 { 0.5 } else { 0.8 * stride },
        }
        search_work += before - work.left();
    }
    (best, bound)
}

/// Luby's sequence of restart lengths, from index 1: 1, 1, 2, 1, 1, 2, 4, ...
fn luby(mut index: u64) -> u64 {
    while !(index + 1).is_power_of_two() {
        index -= (1 << index.ilog2()) - 1;
    }
    index.div_ceil(2)
}
