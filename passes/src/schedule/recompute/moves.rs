//! Random edits that keep a plan valid, for the annealer to try.
//!
//! Each leaves its edits uncommitted and returns true, or finds nothing to do and returns false.

use lowtide_core::ir::Id;

use super::recipe::{Burden, IdleVariable, LaterRun, RecipeFinder, Request};
use crate::schedule::charge;
use crate::schedule::problem::{PlanEditor, RunId, Shifter, Ticks, VariableId};
use crate::schedule::random::Random;

/// Random draws before a move gives up on finding something to edit.
const MAX_DRAWS: usize = 48;
/// The most recipes compared for one eviction. Each move draws its own number, so some are greedy and some are not.
const MAX_COMPARED: usize = 12;
/// The chance of going on to drop a repeat near the one just dropped.
const DROP_ANOTHER: f64 = 0.3;
/// The chance of drawing a variable that is used near the crowded step, and not any variable.
const DRAW_NEARBY: f64 = 0.3;
/// The chance that a recipe's runs replace the next runs of their tasks.
const REPLACE_LATER_RUNS: f64 = 0.8;
/// A repair may cost this many times as much for each byte as would just remove the excess with the ticks at hand.
const REPAIR_LENIENCE: f64 = 3.0;

pub struct Mover<'a> {
    pub editor: PlanEditor<'a>,
    pub random: Random,
    shifter: Shifter,
    recipes: RecipeFinder,
}

impl<'a> Mover<'a> {
    pub fn new(editor: PlanEditor<'a>, seed: u64) -> Self {
        let recipes = RecipeFinder::new(editor.dag);
        Self {
            editor,
            random: Random::new(seed),
            shifter: Shifter::default(),
            recipes,
        }
    }

    /// Moves a random run elsewhere.
    pub fn shift(&mut self) -> bool {
        self.shifter.shift(&mut self.editor, &mut self.random)
    }

    /// Removes a random repeat, and at times some near it.
    pub fn drop_repeats(&mut self) -> bool {
        // The run whose next repeat was the last to be dropped.
        let mut survivor = None;
        for _ in 0..MAX_DRAWS {
            self.editor.charge(charge::DRAW_FOR_MOVE);
            let drawn = match survivor {
                None => Some(self.editor.random_run(&mut self.random)),
                Some(survivor) => self.editor.random_run_near(survivor, &mut self.random),
            };
            let Some(run) = drawn else { continue };
            let Some(repeat) = self.editor.next_repeat(run) else {
                continue;
            };
            self.editor.remove(repeat);
            self.editor.finish_edits();
            survivor = Some(run);
            if !self.editor.is_movable(run) || !self.random.chance(DROP_ANOTHER) {
                break;
            }
        }
        survivor.is_some()
    }

    /// Evicts the cheapest of a few variables that idle at the peak, for at most `max_ticks`.
    pub fn evict(&mut self, limit: i64, max_ticks: f64) -> bool {
        self.evict_under_price(limit, max_ticks, f64::INFINITY)
    }

    /// Evicts likewise, but only at a price at which `max_ticks` could bring the peak near `limit`.
    pub fn repair(&mut self, limit: i64, max_ticks: f64) -> bool {
        let excess = self.editor.sequence.peak() - limit;
        self.evict_under_price(limit, max_ticks, REPAIR_LENIENCE * max_ticks / excess as f64)
    }

    fn evict_under_price(&mut self, limit: i64, max_ticks: f64, mut ceiling: f64) -> bool {
        let peak = self.editor.sequence.peak();
        let Some((crowded, _)) = self.editor.sequence.first_above(peak - 1) else {
            return false;
        };
        // Half of the moves look for the cheapest way to remove the excess, and half for the cheapest bytes.
        let wanted_bytes = if peak > limit && self.random.chance(0.5) {
            peak - limit
        } else {
            i64::MAX
        };
        let burden = if self.random.chance(0.5) {
            Burden::ByTime
        } else {
            Burden::Whole
        };
        let request = Request {
            crowded,
            wanted_bytes,
            max_ticks: max_ticks as Ticks,
            burden,
        };

        let mut left_to_compare = 1 + self.random.below(MAX_COMPARED);
        let mut has_recipe = false;
        for _ in 0..MAX_DRAWS {
            let Some(idle) = self.draw_idle_variable(crowded) else {
                continue;
            };
            if let Some(price) = self.recipes.find(&self.editor, request, idle, ceiling) {
                has_recipe = true;
                ceiling = price;
            }
            left_to_compare -= 1;
            if left_to_compare == 0 {
                break;
            }
        }
        if has_recipe {
            let later_run = if self.random.chance(REPLACE_LATER_RUNS) {
                LaterRun::Remove
            } else {
                LaterRun::Keep
            };
            self.recipes.apply(&mut self.editor, later_run);
        }
        has_recipe
    }

    /// Draws one variable, and returns it if it is idle at `crowded`.
    fn draw_idle_variable(&mut self, crowded: RunId) -> Option<IdleVariable> {
        self.editor.charge(charge::DRAW_FOR_MOVE);
        let variable = if self.random.chance(DRAW_NEARBY) {
            let run = self.editor.random_run_near(crowded, &mut self.random)?;
            self.editor.random_variable_of(run, &mut self.random)?
        } else {
            VariableId::from_index(self.random.below(self.editor.dag.problem.variables.len()))
        };
        IdleVariable::at(&self.editor, variable, crowded)
    }
}
