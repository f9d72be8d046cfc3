//! How to evict a variable from a crowded step: compute it again just before its next read.
//!
//! A *recipe* is the set of tasks that run there. The variable's writer needs operands, and one that is dead by then
//! must either be *held* across the crowded step, which eats into the gain, or be computed again too, which adds cost.
//! So a recipe starts from the writer alone, and keeps taking in the writer of the most burdensome operand held. Of the
//! stages that it goes through, the one with the lowest *price* wins: the ticks for each byte gained.

use std::collections::BinaryHeap;

use lowtide_core::ir::{Id, IdMap};

use crate::schedule::charge;
use crate::schedule::problem::{Dag, PlanEditor, RunId, TaskId, Ticks, VariableId};

/// Where a later run counts as near: within this many steps for each task of the recipe.
const NEAR_STEPS_PER_TASK: usize = 2;

/// A variable that is live at a step which does not use it.
#[derive(Clone, Copy)]
pub struct IdleVariable {
    pub variable: VariableId,
    pub next_reader: RunId,
}

impl IdleVariable {
    pub fn at(editor: &PlanEditor, variable: VariableId, run: RunId) -> Option<Self> {
        let (_, onward) = editor.split_uses(variable, run);
        let next_reader = editor.leading_read(variable, onward)?;
        if next_reader == run {
            None
        } else {
            Some(Self { variable, next_reader })
        }
    }
}

/// What a recipe is wanted for.
#[derive(Clone, Copy)]
pub struct Request {
    /// The step that needs room.
    pub crowded: RunId,
    /// Gaining more bytes than this is worth nothing.
    pub wanted_bytes: i64,
    pub max_ticks: Ticks,
    pub burden: Burden,
}

/// How much of the gain is lost by holding an operand for longer.
#[derive(Clone, Copy, PartialEq)]
pub enum Burden {
    /// Its size. That is the safe guess, and suits a plan that is crowded in one place.
    Whole,
    /// Its size in proportion to how much longer it is held, which suits a plan that is crowded for long stretches.
    ByTime,
}

/// What becomes of the next run of a task, when a recipe adds an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub enum LaterRun {
    /// It stays, so no live range grows but those that the price allowed for. That suits a tight budget.
    Keep,
    /// It goes if it is near, where holding the result is a small matter. That spares cost where recipes overlap.
    RemoveIfNear,
    /// It goes, so that a repeat moves rather than doubles.
    Remove,
}

/// An operand that the recipe would hold. The greatest burden is the first to be computed again instead.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    burden: i64,
    variable: VariableId,
    /// Whether computing it again would leave its present run without a reader.
    orphans_writer: bool,
}

/// Finds recipes, and holds the last one found.
pub struct RecipeFinder {
    found: Vec<TaskId>,
    /// The run before which those tasks go.
    anchor: RunId,
    // The rest is the state of one call of `find`. It is kept only so that its memory is used again.
    growing: Vec<TaskId>,
    held: BinaryHeap<Held>,
    seen_tasks: Marks<TaskId>,
    seen_variables: Marks<VariableId>,
}

impl RecipeFinder {
    pub fn new(dag: &Dag) -> Self {
        Self {
            found: Vec::new(),
            anchor: PlanEditor::entry_run(),
            growing: Vec::new(),
            held: BinaryHeap::new(),
            seen_tasks: Marks::new(dag.task_map(0)),
            seen_variables: Marks::new(dag.writer.with_all(0)),
        }
    }

    /// Looks for a recipe for `idle` whose price is under `ceiling`, and returns that price.
    /// If there is none, the recipe found before stays.
    pub fn find(&mut self, editor: &PlanEditor, request: Request, idle: IdleVariable, ceiling: f64) -> Option<f64> {
        let dag = editor.dag;
        let &last_use = editor.uses_before(idle.variable, idle.next_reader).last()?;
        let gap = Gap::new(editor, request, last_use, idle.next_reader);
        let bytes = dag.bytes(idle.variable);
        let price = |ticks: Ticks, gain: i64| ticks as f64 / gain.min(request.wanted_bytes) as f64;

        self.growing.clear();
        self.held.clear();
        self.seen_tasks.clear();
        self.seen_variables.clear();
        // At first the variable itself is held, for no cost and no gain.
        let orphans_writer = editor.writes(last_use, idle.variable);
        self.held.push(Held {
            burden: bytes,
            variable: idle.variable,
            orphans_writer,
        });
        let mut ticks = 0;
        let mut gain = 0_i128;
        let mut best_price = ceiling;
        let mut best_length = 0;

        while let Some(held) = self.held.pop() {
            let writer = dag.writer[held.variable];
            if !dag.task(writer).is_repeatable {
                continue;
            }
            gain += i128::from(held.burden);
            if self.seen_tasks.insert(writer) {
                // A run that loses its readers goes away, so then the task merely moves.
                let merely_moves = held.orphans_writer && dag.task(writer).writes.len() == 1;
                ticks += if merely_moves { 1 } else { 1 + dag.ticks[writer] };
                // Ticks only grow, and no stage gains more than the variable's own size.
                if ticks > request.max_ticks || price(ticks, bytes) >= best_price {
                    break;
                }
                self.growing.push(writer);
                gain -= self.hold_operands(editor, &gap, writer, merely_moves);
            }
            if gain > 0 && price(ticks, gain as i64) < best_price {
                best_price = price(ticks, gain as i64);
                best_length = self.growing.len();
            }
        }

        if best_length == 0 {
            return None;
        }
        self.growing.truncate(best_length);
        std::mem::swap(&mut self.found, &mut self.growing);
        self.anchor = idle.next_reader;
        Some(best_price)
    }

    /// Holds those operands of `task` that would be dead at the end of the gap, and returns their burden.
    fn hold_operands(&mut self, editor: &PlanEditor, gap: &Gap, task: TaskId, task_merely_moves: bool) -> i128 {
        let operands = &editor.dag.task(task).reads;
        editor.charge(charge::add_task_to_recipe(operands.len()));
        let mut total = 0;
        for &operand in operands {
            if !self.seen_variables.insert(operand) {
                continue;
            }
            let (before, onward) = editor.split_uses(operand, gap.end);
            let is_live_anyway = editor.leading_read(operand, onward).is_some();
            if is_live_anyway {
                continue;
            }
            let Some(&last_use) = before.last() else { continue };
            let burden = gap.burden_of_holding(editor, operand, last_use);
            if burden > 0 {
                let is_read_once = matches!(before, &[.., earlier, _] if editor.writes(earlier, operand));
                self.held.push(Held {
                    burden,
                    variable: operand,
                    orphans_writer: task_merely_moves && is_read_once,
                });
                total += i128::from(burden);
            }
        }
        total
    }

    /// Inserts the last recipe found, and leaves the edits uncommitted.
    pub fn apply(&mut self, editor: &mut PlanEditor, later_run: LaterRun) {
        // The order of the ids is a valid one.
        self.found.sort_unstable();
        for &task in &self.found {
            let run = editor.insert_before(self.anchor, task);
            if later_run == LaterRun::Keep {
                continue;
            }
            let Some(later) = editor.next_repeat(run) else { continue };
            let is_near =
                editor.position(later).distance(editor.position(run)) < NEAR_STEPS_PER_TASK * self.found.len();
            if is_near || later_run == LaterRun::Remove {
                editor.remove(later);
            }
        }
        editor.finish_edits();
    }
}

/// The stretch for which an evicted variable is dead: from its last use, past the crowded step, to its next read.
struct Gap {
    crowded: RunId,
    end: RunId,
    steps: f64,
    steps_from_crowded: f64,
    burden: Burden,
}

impl Gap {
    fn new(editor: &PlanEditor, request: Request, start: RunId, end: RunId) -> Self {
        let Request { crowded, burden, .. } = request;
        Self {
            crowded,
            end,
            steps: editor.span(start, end),
            steps_from_crowded: editor.span(crowded, end),
            burden,
        }
    }

    /// What it takes from the gain to hold `operand` from `last_use` to the end of the gap.
    fn burden_of_holding(&self, editor: &PlanEditor, operand: VariableId, last_use: RunId) -> i64 {
        let extension = editor.span(last_use, self.end);
        let share = match self.burden {
            Burden::Whole => 1.0,
            // It comes to weigh on the crowded step, and perhaps on more steps than the eviction relieves.
            Burden::ByTime if editor.is_before(last_use, self.crowded) => (extension / self.steps).max(1.0),
            // It is live at the crowded step in any case, and weighs only on some of the later ones.
            Burden::ByTime => (extension / self.steps_from_crowded).min(1.0),
        };
        (editor.dag.bytes(operand) as f64 * share) as i64
    }
}

/// A set of ids that is cleared in constant time: the members are those marked with the present generation.
struct Marks<K> {
    marks: IdMap<K, u64>,
    generation: u64,
}

impl<K: Id> Marks<K> {
    fn new(zeros: IdMap<K, u64>) -> Self {
        Self {
            marks: zeros,
            generation: 1,
        }
    }

    fn clear(&mut self) {
        self.generation += 1;
    }

    /// Adds `id`, and says whether it is new.
    fn insert(&mut self, id: K) -> bool {
        let is_new = self.marks[id] != self.generation;
        self.marks[id] = self.generation;
        is_new
    }
}
