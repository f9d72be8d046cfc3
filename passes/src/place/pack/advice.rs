//! What a solver has learnt from its failures, and carries from one attempt to the next.

use oorandom::Rand32;

use super::problem::Problem;

/// An item's first priority is the logarithm of its length times its size to this power.
const SIZE_WEIGHT: f32 = 0.5;

pub struct Advice {
    /// For each item, how urgent it is to place it low. It is always positive.
    pub priorities: Vec<f32>,
    /// For each section, how often it was a dead end.
    pub failures: Vec<f32>,
    random: Rand32,
}

impl Advice {
    pub fn new(problem: &Problem, seed: u64) -> Self {
        let priorities = (problem.items.iter())
            .map(|item| 1.0 + libm::logf(item.span().len() as f32) + SIZE_WEIGHT * libm::logf(item.size as f32))
            .collect();
        Self { priorities, failures: vec![0.0; problem.sections], random: Rand32::new(seed) }
    }

    /// Raises an item's priority by a random amount, so that attempts do not go in circles.
    pub fn promote(&mut self, item: usize, most: f32) {
        self.priorities[item] += most * self.random.rand_float();
    }
}
