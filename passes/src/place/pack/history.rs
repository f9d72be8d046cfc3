//! What a method has learnt from its failures, and carries from one attempt to the next.

use lowtide_core::ir::IdMap;
use oorandom::Rand32;

use super::problem::{Item, ItemId, PackProblem};

/// An item's first priority is the logarithm of its length times its size to this power.
const SIZE_WEIGHT: f32 = 0.5;

pub struct FailureHistory {
    /// How urgent it is to place each item low. It is always positive.
    pub priorities: IdMap<ItemId, f32>,
    /// For each section, how many conflicts there have been in it.
    pub conflicts: Vec<f32>,
    random: Rand32,
}

impl FailureHistory {
    pub fn new(problem: &PackProblem, seed: u64) -> Self {
        Self {
            priorities: problem.items.values().map(first_priority).collect(),
            conflicts: vec![0.0; problem.section_count],
            random: Rand32::new(seed),
        }
    }

    /// Raises an item's priority by a random amount up to `most`, so that attempts do not go in circles.
    pub fn promote(&mut self, item: ItemId, most: f32) {
        self.priorities[item] += most * self.random.rand_float();
    }
}

/// Long items go first, since they need a long flat floor, and then large ones.
fn first_priority(item: &Item) -> f32 {
    1.0 + libm::logf(item.span().len() as f32) + SIZE_WEIGHT * libm::logf(item.size as f32)
}
