//! The bare problem of spilling, which knows nothing of the IR.
//!
//! A *variable* may leave the main memory for any of its *gaps*, the stretches between two of its uses. It is stored
//! once, however many gaps it sits out, and loaded again after each. The cheapest gaps that bring every level down to
//! a limit are wanted. That is a covering problem with fixed charges, and is NP-hard.

use std::ops::Range;

use lowtide_core::define_id;
use lowtide_core::ir::IdMap;

define_id!(
    /// Names something that can leave as a whole.
    VariableId
);
define_id!(
    /// Names a stretch that a variable may sit out.
    GapId
);

#[derive(Clone)]
pub struct Gap {
    pub variable: VariableId,
    pub times: Range<usize>,
    pub bytes: u64,
    /// What sitting it out costs besides the store.
    pub cost: f64,
}

#[derive(Default)]
pub struct Problem {
    /// The live bytes at each time, if nothing leaves.
    pub levels: Vec<u64>,
    pub store_costs: IdMap<VariableId, f64>,
    pub gaps: IdMap<GapId, Gap>,
}

/// For each gap, whether it is sat out.
pub type Choice = IdMap<GapId, bool>;

impl Problem {
    /// The live bytes at each time.
    pub fn levels_with(&self, choice: &Choice) -> Vec<u64> {
        let mut changes = vec![0_i64; self.levels.len() + 1];
        for (_, gap) in self.gaps.iter().filter(|&(id, _)| choice[id]) {
            changes[gap.times.start] += gap.bytes as i64;
            changes[gap.times.end] -= gap.bytes as i64;
        }
        let mut away = 0;
        let mut levels = Vec::new();
        for (level, change) in self.levels.iter().zip(changes) {
            away += change;
            levels.push(level.saturating_sub(away as u64));
        }
        levels
    }

    /// The live bytes at each time, if all that can leave does.
    pub fn floors(&self) -> Vec<u64> {
        self.levels_with(&self.gaps.with_all(true))
    }
}
