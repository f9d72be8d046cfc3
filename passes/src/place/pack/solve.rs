//! Shares the work among three ways of lowering a packing.
//!
//! Which of them pays depends on the instance, so they take short turns. The next turn goes to the one
//! that has spent the least, relative to its share, since it last made progress.

use lowtide_core::Work;

use super::descent::Descent;
use super::greedy::Greedy;
use super::problem::{Problem, Solution};
use super::windows::Windows;

/// A way of lowering a packing.
pub trait Strategy {
    /// Takes one turn at bringing `best` down to `goal`, which it is above, and says whether that helped.
    fn improve(&mut self, best: &mut Solution, goal: u64, work: &mut Work) -> bool;
}

struct Player<'a> {
    strategy: &'a mut dyn Strategy,
    share: u64,
    spent: u64,
}

/// Stops at `capacity` or at the lower bound, which starts as `bound`. Even without work it packs once.
pub fn solve(problem: &Problem, bound: u64, capacity: u64, work: &mut Work) -> Solution {
    let mut best = Solution { offsets: vec![0; problem.items.len()], height: u64::MAX, bound };
    let (mut greedy, mut descent, mut windows) =
        (Greedy::new(problem), Descent::new(problem, 1), Windows::new(problem));
    greedy.improve(&mut best, bound.max(capacity), work);

    let player = |strategy, share| Player { strategy, share, spent: 0 };
    let mut players = vec![player(&mut descent, 3), player(&mut greedy, 1)];
    players.extend(windows.as_mut().map(|windows| player(windows, 1)));
    while let Some(goal) = best.goal(capacity)
        && let Some(next) = players.iter_mut().min_by_key(|player| player.spent / player.share)
        && let before @ 1.. = work.left()
    {
        let has_helped = next.strategy.improve(&mut best, goal, work);
        next.spent = if has_helped { 0 } else { next.spent + (before - work.left()) };
    }
    best
}
