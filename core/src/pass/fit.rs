//! `fit(...)`: the group that owns the goal.
//!
//! Its passes plan in live bytes, but a budget is on the final arena, which padding and fragmentation make larger. So
//! it runs them, and while the arena misses the budget runs them again with a tighter aim. It judges each attempt only
//! at its end, so that a step which pays off later is not undone, and keeps the best attempt or none. Each
//! retry searches half as long as the last, so all of them together take no longer than the first attempt.

use super::manager::{Manager, Run, State};
use super::pipeline::{Invocation, passes};
use super::{Figures, Record, Step};
use crate::Goal;
use crate::ir::Layer;

const MAX_ATTEMPTS: u32 = 5;
/// The first retry leaves room for the waste that it saw, and for up to one part in this many of the budget besides.
const MARGIN: u64 = 200;

/// Better plans sort first. Whatever the goal, a higher peak than at the start is no gain.
fn rank(figures: Figures, start: Figures, goal: Goal) -> impl PartialOrd {
    (
        figures.peak > start.peak,
        goal.rank(figures.bytes(), figures.cost.unwrap_or(0.0)),
    )
}

/// The passes among `steps` that changed the offsets and nothing below them, by the records of their runs.
fn placers(steps: &[Step], records: &[Record]) -> Vec<Step> {
    let mut placers = Vec::new();
    for (name, options) in passes(steps) {
        let has_placed = |record: &Record| record.name == name && record.changed == Some(Layer::Offsets);
        if records.iter().any(has_placed) {
            placers.push(Step::Pass(name.into(), options.clone()));
        }
    }
    placers
}

impl Manager<'_> {
    pub(super) fn run_fit(&self, state: &mut State, steps: &[Step], goal: Goal, later: &[Invocation]) -> Run {
        let start = state.figures;
        let mut attempt_with = |aim, retry| -> Run<State> {
            let mut attempt = state.fork();
            let outer = self.retries.replace(retry);
            let run = self.run_steps(&mut attempt, steps, aim, later);
            self.retries.set(outer);
            run?;
            Ok(attempt)
        };
        let mut best = attempt_with(goal, self.retries.get())?;
        let mut aim = goal;
        let mut last = best.figures;
        // What a runtime really takes is known only after the lowering, which the passes try out for themselves.
        let attempts = if self.settings.target.budgets_resident() {
            1
        } else {
            MAX_ATTEMPTS
        };
        for retry in 1..attempts {
            // Aiming lower helps only if the passes met their last aim and the arena spoiled it.
            let Some(budget) = goal
                .bytes
                .filter(|&budget| last.bytes() > budget && Some(last.peak) <= aim.bytes)
            else {
                break;
            };
            let waste = last.bytes() - last.peak;
            let margin = waste.min(budget / MARGIN).saturating_mul(3_u64.pow(retry - 1));
            aim.bytes = Some(
                budget
                    .saturating_sub(waste)
                    .saturating_sub(margin)
                    .min(last.peak.saturating_sub(1)),
            );
            let attempt = attempt_with(aim, retry)?;
            last = attempt.figures;
            if rank(last, start, goal) < rank(best.figures, start, goal) {
                best = attempt;
            }
        }
        self.keep_better(state, best, steps, goal)
    }

    /// Moves on to `attempt`, which `steps` made of `state`, unless `state` is better as it is.
    pub(super) fn keep_better(&self, state: &mut State, attempt: State, steps: &[Step], goal: Goal) -> Run {
        let start = state.figures;
        let is_no_worse = |other: Figures| rank(attempt.figures, start, goal) <= rank(other, start, goal);
        let is_needed = attempt.records[state.records.len()..]
            .iter()
            .any(|record| record.insists);
        // Bisection needs to see what the rewrites so far have made.
        if !is_no_worse(start) && !is_needed && self.rewrites_left.get() > 0 {
            // A bare peak is no fair rival to an arena, so the graph as it is gets placed too.
            if start.arena.is_none() && attempt.figures.arena.is_some() {
                let placers = placers(steps, &attempt.records[state.records.len()..]);
                self.run_steps(state, &placers, goal, &[])?;
            }
            if !is_no_worse(state.figures) {
                state.note(
                    "fit",
                    "the graph is kept as it was, since the passes made no better plan of it".into(),
                );
                return Ok(());
            }
        }
        *state = attempt;
        Ok(())
    }
}
