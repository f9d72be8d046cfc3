//! Lowers a packing by a series of short searches.
//!
//! A search that has gone wrong early rarely recovers, so each gets few dead ends, by Luby's
//! schedule, and hands what it learnt to the next. Every other one aims straight at the goal, where
//! the lack of slack prunes hardest. The rest aim part of the way there, in case it is out of reach.

use lowtide_core::Work;

use super::advice::Advice;
use super::problem::{Problem, Solution};
use super::search::{Outcome, Search};
use super::solve::Strategy;

/// The dead ends that the shortest search may meet.
const PATIENCE: u64 = 50;
/// The work after which a search pauses, so that one over many items cannot use up the allowance.
const SLICE: u64 = 2_000_000;
/// The share of the way to the goal that a search aims for. It shrinks with each failure, and then starts over.
const LONGEST_STRIDE: f64 = 0.5;
const SHORTEST_STRIDE: f64 = 0.02;
const STRIDE_DECAY: f64 = 0.8;

pub struct Descent<'a> {
    problem: &'a Problem,
    advice: Advice,
    /// The search that is paused, if any.
    search: Option<Search<'a>>,
    searches: u64,
    stride: f64,
}

impl Strategy for Descent<'_> {
    fn improve(&mut self, best: &mut Solution, goal: u64, work: &mut Work) -> bool {
        let paused = self.search.take().filter(|search| search.height < best.height);
        let mut search = paused.unwrap_or_else(|| self.restart(goal, best.height - 1));
        match search.run(&mut self.advice, SLICE, work) {
            None => self.search = Some(search),
            Some(Outcome::Fits(offsets)) => {
                self.stride = LONGEST_STRIDE.min(2.0 * self.stride);
                return best.offer(self.problem, offsets);
            }
            Some(Outcome::Impossible) => best.bound = search.height + 1,
            Some(Outcome::GaveUp) if self.aims_at_goal() => {}
            Some(Outcome::GaveUp) => {
                let shorter = STRIDE_DECAY * self.stride;
                self.stride = if shorter < SHORTEST_STRIDE { LONGEST_STRIDE } else { shorter };
            }
        }
        false
    }
}

impl<'a> Descent<'a> {
    pub fn new(problem: &'a Problem, seed: u64) -> Self {
        Self { problem, advice: Advice::new(problem, seed), search: None, searches: 0, stride: LONGEST_STRIDE }
    }

    fn restart(&mut self, goal: u64, highest: u64) -> Search<'a> {
        self.searches += 1;
        let height = if self.aims_at_goal() { goal } else { highest - ((highest - goal) as f64 * self.stride) as u64 };
        Search::new(self.problem, height, PATIENCE * luby(self.searches.div_ceil(2)))
    }

    fn aims_at_goal(&self) -> bool {
        self.searches.is_multiple_of(2)
    }
}

/// The sequence 1, 1, 2, 1, 1, 2, 4, 1, ..., from index 1.
fn luby(mut index: u64) -> u64 {
    while !(index + 1).is_power_of_two() {
        index -= (1 << index.ilog2()) - 1;
    }
    index.div_ceil(2)
}
