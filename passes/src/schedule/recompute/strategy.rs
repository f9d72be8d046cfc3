//! The portfolio of strategies for greedy eviction.
//!
//! A strategy is a handful of choices on which no setting suits every graph. Each choice has a table, and the nth
//! strategy takes the nth entry of each, going round. The lengths of the tables are coprime, so that one strategy after
//! another combines them in new ways. A setting that stands in its table more than once is tried more often. Noise is
//! apart from this: it changes only every few strategies.

use super::recipe::{Burden, LaterRun};

const DESCENTS: [Descent; 3] = [Descent::Halving, Descent::Direct, Descent::Direct];

const LATER_RUNS: [LaterRun; 2] = [LaterRun::RemoveIfNear, LaterRun::Keep];

const BURDENS: [Burden; 5] = [
    Burden::Whole,
    Burden::Whole,
    Burden::ByTime,
    Burden::ByTime,
    Burden::Whole,
];

const FORESIGHTS: [Foresight; 7] = [
    Foresight::BALANCED,
    Foresight::BALANCED,
    Foresight::BALANCED,
    Foresight::SLIGHT,
    Foresight::FULL,
    Foresight::NONE,
    Foresight::STRONG,
];

const NOISES: [Noise; 3] = [Noise::NONE, Noise::LOUD, Noise::SOFT];
/// How many strategies in a row have the same noise.
const STRATEGIES_PER_NOISE: usize = 4;

/// After this many strategies, the tables other than that of noise start over together.
const PERIOD: u64 = 60;

/// How the peak comes down to the budget.
#[derive(Clone, Copy, PartialEq)]
enum Descent {
    /// By half in each pass. That keeps recipes short, where one pass would be quadratic on a long chain.
    Halving,
    /// In one pass, so that no repeat is chosen for a looser budget than the real one.
    Direct,
}

/// How much a long wait for the next read speaks for evicting a variable: its price is divided by the wait to this power.
#[derive(Clone, Copy)]
pub struct Foresight(pub f64);

impl Foresight {
    /// Price alone, which suits a peak that is only a few steps wide.
    const NONE: Self = Self(0.0);
    const SLIGHT: Self = Self(0.25);
    /// A long wait relieves more steps, but not all of those were over the budget.
    const BALANCED: Self = Self(0.5);
    const STRONG: Self = Self(0.75);
    /// Price per byte and step, which suits a plan that is over the budget nearly everywhere.
    const FULL: Self = Self(1.0);
}

/// Each variable's price rises by a random multiple of itself, up to this.
#[derive(Clone, Copy)]
pub struct Noise(pub f64);

impl Noise {
    /// The greedy choice itself.
    const NONE: Self = Self(0.0);
    /// Changes the choice among variables of similar price.
    const SOFT: Self = Self(3.0);
    /// Lets a dear variable go first, which may spare many cheap ones.
    const LOUD: Self = Self(8.0);
}

#[derive(Clone, Copy)]
pub struct EvictionStrategy {
    descent: Descent,
    pub later_run: LaterRun,
    pub burden: Burden,
    pub foresight: Foresight,
    pub noise: Noise,
    pub seed: u64,
}

impl EvictionStrategy {
    /// The strategies without noise, in the order to try them.
    pub fn nth(index: u64) -> Self {
        let turn = (index % PERIOD) as usize;
        Self {
            descent: going_round(&DESCENTS, turn),
            later_run: going_round(&LATER_RUNS, turn),
            burden: going_round(&BURDENS, turn),
            foresight: going_round(&FORESIGHTS, turn),
            noise: Noise::NONE,
            seed: index,
        }
    }

    /// The same strategies, most of them with noise, for finding many different plans for one budget.
    pub fn nth_noisy(index: u64) -> Self {
        Self {
            noise: going_round(&NOISES, index as usize / STRATEGIES_PER_NOISE),
            ..Self::nth(index)
        }
    }

    /// Whether it lowers the peak in stages, and so may as well start from a plan that has some repeats.
    pub fn is_gradual(self) -> bool {
        self.descent == Descent::Halving
    }
}

fn going_round<T: Copy>(table: &[T], turn: usize) -> T {
    table[turn % table.len()]
}
