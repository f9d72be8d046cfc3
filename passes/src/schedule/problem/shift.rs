//! The random move that both annealers use to change the order.
//!
//! A *shift* takes one run to just before another, the target. To keep the plan valid, it drags along the runs that it
//! may not pass: going forwards its readers, going backwards the writers of its operands, and theirs in turn.

use super::{PlanEditor, RunId, VariableId};
use crate::schedule::charge;
use crate::schedule::random::Random;

/// The most runs that one shift moves.
const MAX_GROUP: usize = 12;

/// The shift would have to drag along too many runs.
struct GroupTooLarge;

#[derive(Default)]
pub struct Shifter {
    /// The runs that move. It is a field only so that its memory is used again.
    group: Vec<RunId>,
}

impl Shifter {
    /// Shifts a random run, and leaves the edits uncommitted. Returns false, without any edit, if the draw was no use.
    pub fn shift(&mut self, editor: &mut PlanEditor, random: &mut Random) -> bool {
        editor.charge(charge::START_SHIFT);
        let run = editor.random_run(random);
        if !editor.is_movable(run) {
            return false;
        }
        let Some(target) = random_target(editor, run, random) else {
            return false;
        };
        if target == run || target == PlanEditor::entry_run() {
            return false;
        }
        if self.gather_group(editor, run, target).is_err() {
            return false;
        }

        self.group.sort_unstable_by_key(|&member| editor.position(member));
        for &member in &self.group {
            editor.insert_before(target, editor.task_id(member));
        }
        for &member in &self.group {
            editor.remove(member);
        }
        editor.finish_edits();
        true
    }

    /// Finds the runs that must move with `run`, breadth first.
    fn gather_group(&mut self, editor: &PlanEditor, run: RunId, target: RunId) -> Result<(), GroupTooLarge> {
        let goes_forwards = editor.is_before(run, target);
        self.group.clear();
        self.group.push(run);
        let mut visited = 0;
        while let Some(&member) = self.group.get(visited) {
            visited += 1;
            if goes_forwards {
                for &result in &editor.task(member).writes {
                    self.drag_readers(editor, member, result, target)?;
                }
            } else {
                for &operand in &editor.task(member).reads {
                    self.drag_writer(editor, member, operand, target)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the runs before `target` that read what `writer` wrote.
    fn drag_readers(
        &mut self,
        editor: &PlanEditor,
        writer: RunId,
        variable: VariableId,
        target: RunId,
    ) -> Result<(), GroupTooLarge> {
        for &later in editor.uses_after(variable, writer) {
            if editor.writes(later, variable) || !editor.is_before(later, target) {
                break;
            }
            self.drag(later)?;
        }
        Ok(())
    }

    /// Adds the run that wrote what `reader` reads, unless it is before `target`.
    fn drag_writer(
        &mut self,
        editor: &PlanEditor,
        reader: RunId,
        variable: VariableId,
        target: RunId,
    ) -> Result<(), GroupTooLarge> {
        for &earlier in editor.uses_before(variable, reader).iter().rev() {
            if editor.is_before(earlier, target) {
                break;
            }
            editor.charge(charge::SCAN_FOR_WRITE);
            if editor.writes(earlier, variable) {
                return self.drag(earlier);
            }
        }
        Ok(())
    }

    fn drag(&mut self, run: RunId) -> Result<(), GroupTooLarge> {
        if !self.group.contains(&run) {
            self.group.push(run);
        }
        if self.group.len() > MAX_GROUP {
            Err(GroupTooLarge)
        } else {
            Ok(())
        }
    }
}

/// Half of the time, a target that puts `run` next to another use of one of its variables, since that tends to shorten
/// a live range. Otherwise a target at a random distance.
fn random_target(editor: &PlanEditor, run: RunId, random: &mut Random) -> Option<RunId> {
    if !random.chance(0.5) {
        return editor.random_run_near(run, random);
    }
    let variable = editor.random_variable_of(run, random)?;
    if random.chance(0.5) {
        let &previous_use = editor.uses_before(variable, run).last()?;
        editor.sequence.run_after(previous_use)
    } else {
        editor.uses_after(variable, run).first().copied()
    }
}
