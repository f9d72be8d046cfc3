//! Lowers the steps below the peak.
//!
//! Annealing cares only for the bytes above its limit, so it leaves runs wherever they last drifted, and most of a plan
//! ends up close to the peak. That is hard to place in an arena, and hard to read. So runs that free memory are
//! hoisted, and runs that take memory are sunk.

use crate::schedule::problem::{Dag, PlanEditor, RunId, TaskId};

/// The same runs in an order with no higher peak, and fewer bytes live on the whole.
pub fn tidy(dag: &Dag, steps: &[TaskId]) -> Vec<TaskId> {
    let mut editor = PlanEditor::new(dag, steps);
    let peak = editor.sequence.peak();

    let runs: Vec<_> = editor.sequence.runs().collect();
    for run in runs {
        try_motion(&mut editor, run, Motion::Hoist, peak);
    }
    let runs: Vec<_> = editor.sequence.runs().collect();
    for run in runs.into_iter().rev() {
        try_motion(&mut editor, run, Motion::Sink, peak);
    }
    editor.steps()
}

#[derive(Clone, Copy, PartialEq)]
enum Motion {
    /// Up to just after the last other use of any operand, where the run still frees the same ones.
    Hoist,
    /// Down to just before its first reader.
    Sink,
}

impl Motion {
    /// The motion by which a run leaves fewer bytes live.
    fn that_suits(editor: &PlanEditor, run: RunId) -> Self {
        if editor.sequence.delta(run).net < 0 {
            Self::Hoist
        } else {
            Self::Sink
        }
    }

    /// The run before which `run` would go.
    fn target(self, editor: &PlanEditor, run: RunId) -> Option<RunId> {
        let task = editor.task(run);
        match self {
            Self::Hoist => {
                let previous_uses = task
                    .reads
                    .iter()
                    .filter_map(|&operand| editor.uses_before(operand, run).last());
                let &latest = previous_uses.max_by_key(|&&other| editor.position(other))?;
                editor.sequence.run_after(latest).filter(|&next| next != run)
            }
            Self::Sink => {
                let readers = task.writes.iter().filter_map(|&result| editor.next_read(result, run));
                readers.min_by_key(|&reader| editor.position(reader))
            }
        }
    }
}

/// Moves `run`, if the motion suits it both before and after, and no step goes above `peak`.
fn try_motion(editor: &mut PlanEditor, run: RunId, motion: Motion, peak: i64) {
    if !editor.is_movable(run) || Motion::that_suits(editor, run) != motion {
        return;
    }
    let Some(target) = motion.target(editor, run) else {
        return;
    };
    let moved = editor.insert_before(target, editor.task_id(run));
    editor.remove(run);
    editor.finish_edits();
    if Motion::that_suits(editor, moved) == motion && editor.sequence.peak() <= peak {
        editor.commit();
    } else {
        editor.roll_back();
    }
}
