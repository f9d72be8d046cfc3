//! Shares the work among three methods of lowering a packing.
//!
//! Which of them pays depends on the instance, so they take short turns. The next turn goes to the one that has spent
//! the least, relative to its share, since it last made progress.

use lowtide_core::Work;

use super::greedy::Greedy;
use super::problem::{ItemOffsets, PackProblem};
use super::repack::Repacker;
use super::restarts::Restarts;

const MANY_ITEMS: usize = 50_000;

/// The lowest packing so far, and a height that none can be under.
pub struct Incumbent {
    pub offsets: ItemOffsets,
    pub height: u64,
    pub lower_bound: u64,
}

impl Incumbent {
    /// The height to aim for, unless the packing is within `capacity` or can be no lower.
    pub fn target(&self, capacity: u64) -> Option<u64> {
        let target = self.lower_bound.max(capacity);
        (target < self.height).then_some(target)
    }

    /// Takes these offsets if they are lower, and says so.
    pub fn offer(&mut self, problem: &PackProblem, offsets: ItemOffsets) -> bool {
        let height = problem.height(&offsets);
        if height >= self.height {
            return false;
        }
        self.offsets = offsets;
        self.height = height;
        true
    }
}

/// A method of lowering a packing.
pub trait Improver {
    /// Takes one turn at bringing `best` down to `target`, which it is above, and says whether that helped.
    fn improve(&mut self, best: &mut Incumbent, target: u64, work: &mut Work) -> bool;
}

struct Contestant<'a> {
    method: Box<dyn Improver + 'a>,
    share: u64,
    /// The work that it has taken since it last helped.
    spent_in_vain: u64,
}

impl<'a> Contestant<'a> {
    fn new(method: impl Improver + 'a, share: u64) -> Self {
        Self {
            method: Box::new(method),
            share,
            spent_in_vain: 0,
        }
    }
}

/// The methods and their shares. Of two that have an equal claim to a turn, the earlier gets it.
fn portfolio<'a>(problem: &'a PackProblem, greedy: Greedy<'a>) -> Vec<Contestant<'a>> {
    // One search over very many items takes hundreds of turns, none of which seems to help until the last.
    let share_of_restarts = if problem.items.len() > MANY_ITEMS { 12 } else { 3 };
    let mut portfolio = vec![
        // Good at small, tight instances. It alone can raise the lower bound.
        Contestant::new(Restarts::new(problem, 1), share_of_restarts),
        // Good at very large instances, where one search of the whole takes too long.
        Contestant::new(greedy, 1),
    ];
    if Repacker::suits(problem) {
        // Good at long instances with several hard stretches.
        portfolio.push(Contestant::new(Repacker::new(problem), 1));
    }
    portfolio
}

/// Stops at `capacity` or at the lower bound, which the search may raise. Even without work it packs once.
pub fn solve(problem: &PackProblem, lower_bound: u64, capacity: u64, work: &mut Work) -> Incumbent {
    let mut best = Incumbent {
        offsets: problem.items.with_all(0),
        height: u64::MAX,
        lower_bound,
    };
    let mut greedy = Greedy::new(problem);
    greedy.improve(&mut best, lower_bound.max(capacity), work);

    let mut portfolio = portfolio(problem, greedy);
    while let Some(target) = best.target(capacity)
        && !work.is_spent()
    {
        let next = portfolio
            .iter_mut()
            .min_by_key(|contestant| contestant.spent_in_vain / contestant.share);
        let next = next.expect("the portfolio is never empty");
        let work_before = work.left();
        let has_helped = next.method.improve(&mut best, target, work);
        if has_helped {
            next.spent_in_vain = 0;
        } else {
            next.spent_in_vain += work_before - work.left();
        }
    }
    best
}
