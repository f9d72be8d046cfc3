//! A first plan for a budget, however deep.
//!
//! The sweep goes to the first step that is over budget and frees the idle tensor whose recipe costs least, per
//! byte and per step of waiting. The recipe lands further on, where the sweep will make room for it in turn. So
//! recipes nest, and a chain of layers ends up with checkpoints within checkpoints.

use lowtide_core::Work;

use super::moves::Dice;
use super::recipe::{Need, Recipes, awaited_by};
use super::timeline::{START, Timeline};

/// The idle tensors compared for one eviction.
const CANDIDATES: usize = 48;

/// Adds repeats until no step is above `budget`. Where nothing can be freed, the budget rises to that step.
/// Gives up when `work` is down to `reserve`, or at `max_ticks` of extra cost.
pub(super) fn sweep(timeline: &mut Timeline, mut budget: i64, max_ticks: i64, work: &mut Work, reserve: u64) {
    let mut recipes = Recipes::new(timeline);
    let mut residents =
        Residents { tensors: Vec::new(), is_listed: vec![false; timeline.graph.writer.len()], at: START };
    let mut dice = Dice::new(0);
    let power = 0.5_f64;
    while let Some((at, usage)) = timeline.profile.first_above(budget) {
        if !timeline.pay(work) || work.left() <= reserve || timeline.extra_ticks > max_ticks {
            return;
        }
        residents.move_to(timeline, at);
        recipes.reset(f64::INFINITY);
        let need = Need { at, bytes: i64::MAX, may_stretch: true };
        // A shuffle that stops early, and drops the dead as it meets them.
        let mut seen = 0;
        while seen < residents.tensors.len() && (seen < CANDIDATES || recipes.score.is_infinite()) {
            let drawn = seen + dice.below(residents.tensors.len() - seen);
            residents.tensors.swap(seen, drawn);
            let tensor = residents.tensors[seen];
            if let Some(reader) = awaited_by(timeline, tensor, at) {
                let wait = timeline.place(at).distance(timeline.place(reader)) + 1;
                recipes.consider(timeline, need, tensor, reader, libm::pow(wait as f64, -power), i64::MAX);
                seen += 1;
            } else {
                residents.is_listed[residents.tensors.swap_remove(seen)] = false;
            }
        }
        if !recipes.apply(timeline, true) {
            budget = usage;
        }
        residents.stay_on(timeline);
        timeline.commit();
    }
}

/// A list that includes every tensor idle at the step `at`.
struct Residents {
    tensors: Vec<usize>,
    is_listed: Vec<bool>,
    at: usize,
}

impl Residents {
    /// A tensor that is idle at only one of two steps is used by one of them, or between them.
    fn move_to(&mut self, timeline: &Timeline, to: usize) {
        let (first, last) = if timeline.place(self.at) < timeline.place(to) { (self.at, to) } else { (to, self.at) };
        for step in timeline.profile.steps_from(first).take_while(|&step| timeline.place(step) <= timeline.place(last))
        {
            self.add(timeline, step);
        }
        self.at = to;
    }

    fn add(&mut self, timeline: &Timeline, step: usize) {
        let task = timeline.graph.task(timeline.task(step));
        timeline.profile.charge(10 + 3 * (task.reads.len() + task.writes.len()));
        for &tensor in task.reads.iter().chain(&task.writes) {
            if timeline.graph.bytes(tensor) > 0 && !std::mem::replace(&mut self.is_listed[tensor], true) {
                self.tensors.push(tensor);
            }
        }
    }

    /// Follows the uncommitted edits, which may revive tensors or remove the step `at`.
    fn stay_on(&mut self, timeline: &Timeline) {
        for step in timeline.edited_steps() {
            self.add(timeline, step);
        }
        if !timeline.is_movable(self.at) {
            self.at = timeline.profile.last_before(timeline.place(self.at));
        }
    }
}
