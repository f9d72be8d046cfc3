//! Lowers a packing by a series of short [searches](super::backjump), each for one height.
//!
//! A search that has gone wrong early rarely recovers. So each may have few conflicts, by Luby's schedule, and hands
//! what it learnt to the next. Every other one aims straight at the target, where the lack of slack prunes hardest. The
//! rest aim part of the way there, in case it is out of reach.

use lowtide_core::Work;

use super::backjump::{BackjumpSearch, Feasibility};
use super::history::FailureHistory;
use super::portfolio::{Improver, Incumbent};
use super::problem::PackProblem;

/// The conflicts that the shortest search may have.
const CONFLICTS_PER_UNIT: u64 = 50;
/// The work after which a search pauses, so that one over many items cannot use up the allowance.
const WORK_PER_TURN: u64 = 2_000_000;
/// The bounds of the stride. It shrinks with each failure, starts over when it gets too short, and grows with a success.
const LONGEST_STRIDE: f64 = 0.5;
const SHORTEST_STRIDE: f64 = 0.02;
const STRIDE_DECAY: f64 = 0.8;
const STRIDE_GROWTH: f64 = 2.0;

pub struct Restarts<'a> {
    problem: &'a PackProblem,
    history: FailureHistory,
    paused: Option<BackjumpSearch<'a>>,
    searches_started: u64,
    /// The share of the way to the target that a search aims for, unless it aims all the way.
    stride: f64,
}

impl Improver for Restarts<'_> {
    fn improve(&mut self, best: &mut Incumbent, target: u64, work: &mut Work) -> bool {
        let mut search = match self.paused.take() {
            // Another method may have got as low in the meantime.
            Some(search) if search.height < best.height => search,
            _ => self.restart(target, best.height),
        };
        match search.run(&mut self.history, WORK_PER_TURN, work) {
            Some(Feasibility::Fits(offsets)) => {
                self.stride = LONGEST_STRIDE.min(STRIDE_GROWTH * self.stride);
                return best.offer(self.problem, offsets);
            }
            Some(Feasibility::Impossible) => best.lower_bound = search.height + 1,
            Some(Feasibility::Unknown) if self.aims_all_the_way() => {}
            Some(Feasibility::Unknown) => {
                let shorter = STRIDE_DECAY * self.stride;
                self.stride = if shorter < SHORTEST_STRIDE {
                    LONGEST_STRIDE
                } else {
                    shorter
                };
            }
            None => self.paused = Some(search),
        }
        false
    }
}

impl<'a> Restarts<'a> {
    pub fn new(problem: &'a PackProblem, seed: u64) -> Self {
        let history = FailureHistory::new(problem, seed);
        Self {
            problem,
            history,
            paused: None,
            searches_started: 0,
            stride: LONGEST_STRIDE,
        }
    }

    /// A new search for a height from `target` up to just under `reached`.
    fn restart(&mut self, target: u64, reached: u64) -> BackjumpSearch<'a> {
        self.searches_started += 1;
        let highest = reached - 1;
        let part_of_the_way = highest - ((highest - target) as f64 * self.stride) as u64;
        let height = if self.aims_all_the_way() {
            target
        } else {
            part_of_the_way
        };
        // Each of the two kinds of search goes through the whole schedule.
        BackjumpSearch::new(
            self.problem,
            height,
            CONFLICTS_PER_UNIT * luby(self.searches_started.div_ceil(2)),
        )
    }

    /// Whether the latest search aims at the target itself.
    fn aims_all_the_way(&self) -> bool {
        self.searches_started.is_multiple_of(2)
    }
}

/// The sequence 1, 1, 2, 1, 1, 2, 4, 1, ..., from index 1.
fn luby(mut index: u64) -> u64 {
    while !(index + 1).is_power_of_two() {
        index -= (1 << index.ilog2()) - 1;
    }
    index.div_ceil(2)
}
