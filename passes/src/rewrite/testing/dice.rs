//! The random choices of rule tests. The same seed and the same sequence of calls give the same choices.

use oorandom::Rand32;

pub struct Dice(Rand32);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rand32::new(seed))
    }

    /// A number in `0..end`, or 0 if that is empty.
    pub fn below(&mut self, end: usize) -> usize {
        self.0.rand_range(0..end.max(1) as u32) as usize
    }

    /// A number in `start..end`, or `start` if that is empty.
    pub fn between(&mut self, start: i64, end: i64) -> i64 {
        start + self.below((end - start) as usize) as i64
    }

    /// A number in `0.0..1.0`.
    pub fn fraction(&mut self) -> f64 {
        self.0.rand_float().into()
    }

    /// True once in this many times.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// One of some choices, of which there must be any.
    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn shuffled(&mut self, items: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let mut items: Vec<_> = items.into_iter().collect();
        for last in 1..items.len() {
            let other = self.below(last + 1);
            items.swap(last, other);
        }
        items
    }
}
