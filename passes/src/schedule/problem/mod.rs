//! The problem that both searches solve, and the tools that they share.
//!
//! A *task* reads and writes *variables*. A [`Plan`] is a list of *steps*, each of which runs a task, and a task may
//! run more than once. Each write of a variable starts a *live range*, which lasts through the last step that reads
//! it before the next write. The live bytes of a step are those of the live ranges that cover it, and the *peak* is
//! their maximum. [`simulate`] is the definition of all this, and every plan is scored by it before it is returned.
//!
//! A [`Dag`] indexes a problem. A [`PlanEditor`] keeps the same live bytes up to date while a search edits a plan.

mod dag;
mod editor;
mod plan;
mod sequence;
mod shift;

use lowtide_core::define_id;
use lowtide_core::ir::IdMap;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use dag::{Dag, Ticks};
pub use editor::PlanEditor;
pub use plan::{Plan, simulate};
pub use sequence::RunId;
pub use shift::Shifter;

define_id!(
    /// Names a task. Ids follow the given order, so a task's id is above those of the tasks that it depends on.
    TaskId
);
define_id!(
    /// Names a variable.
    VariableId
);

/// A list that is seldom long.
pub type Variables = SmallVec<[VariableId; 4]>;

/// Tasks in a valid order, and the variables that they use.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub variables: IdMap<VariableId, Variable>,
    pub tasks: IdMap<TaskId, Task>,
}

/// Bytes that one task writes, each time that it runs. A variable that no task writes is an *input*, live from the
/// first step.
#[derive(Clone, Debug)]
pub struct Variable {
    pub bytes: u64,
    /// Whether its last live range lasts through the last step.
    pub is_kept: bool,
}

/// A unit of computation, which a plan runs at least once. Each further run is a *repeat*.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// Distinct variables.
    pub reads: Variables,
    pub writes: Variables,
    /// Bytes that are live only during the step.
    pub workspace: u64,
    pub cost: f64,
    pub is_repeatable: bool,
    /// The ways in which it can work in place. They are taken in order, each variable at most once.
    pub overwrites: SmallVec<[Overwrite; 2]>,
}

/// Two variables of equal size, which share their bytes at a step that ends the live range of `read`.
#[derive(Clone, Copy, Debug)]
pub struct Overwrite {
    pub written: VariableId,
    pub read: VariableId,
}

impl Task {
    /// The variables that it uses: those that it reads, then those that it writes.
    pub fn variables(&self) -> impl Iterator<Item = VariableId> {
        self.reads.iter().chain(&self.writes).copied()
    }

    pub fn variable_count(&self) -> usize {
        self.reads.len() + self.writes.len()
    }
}

impl Problem {
    pub fn bytes(&self, variable: VariableId) -> u64 {
        self.variables[variable].bytes
    }

    pub fn total_bytes<'a>(&self, variables: impl IntoIterator<Item = &'a VariableId>) -> u64 {
        variables.into_iter().map(|&variable| self.bytes(variable)).sum()
    }

    /// The bytes that a run of `task` saves by working in place. `dies` says whether it ends an operand's live range.
    pub fn shared_bytes(&self, task: &Task, dies: impl Fn(VariableId) -> bool) -> u64 {
        // The usual case needs no bookkeeping.
        if let [Overwrite { read, .. }] = task.overwrites[..] {
            return if dies(read) { self.bytes(read) } else { 0 };
        }
        let mut taken = FxHashSet::default();
        let mut shared = 0;
        for &Overwrite { written, read } in &task.overwrites {
            if !taken.contains(&written) && !taken.contains(&read) && dies(read) {
                taken.extend([written, read]);
                shared += self.bytes(read);
            }
        }
        shared
    }
}
