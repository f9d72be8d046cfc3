//! A problem with the indexes that the searches share.
//!
//! Two extra tasks frame every plan: the *entry* writes the inputs, and the *exit* reads the variables that are kept.
//! Every live range then starts at a write and ends at its last use, with no special cases.

use lowtide_core::ir::{Id, IdMap};
use smallvec::SmallVec;

use super::{Problem, Task, TaskId, VariableId};

/// Cost in fixed point. Whole ticks can be added and taken away again without drift.
pub type Ticks = i64;

/// About this many ticks are the cost of repeating every task once.
const TOTAL_TICKS: f64 = (1u64 << 40) as f64;

pub struct Dag<'a> {
    pub problem: &'a Problem,
    /// The entry and the exit, whose ids follow those of the problem's tasks.
    frame: [Task; 2],
    pub writer: IdMap<VariableId, TaskId>,
    /// In the given order, and without the exit.
    pub readers: IdMap<VariableId, SmallVec<[TaskId; 4]>>,
    /// The cost of a repeat, rounded up. It is zero for the entry and the exit.
    pub ticks: IdMap<TaskId, Ticks>,
    ticks_per_cost: f64,
    /// The bytes of the inputs that nothing needs. The entry leaves them out, as they weigh on the first step only.
    pub unread_bytes: u64,
    /// The number of tasks, reads and writes: what one walk over the problem visits.
    pub size: u64,
}

impl<'a> Dag<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let entry_id = TaskId::from_index(problem.tasks.len());
        let mut writer = problem.variables.with_all(entry_id);
        let mut readers = problem.variables.with_all(SmallVec::new());
        for (id, task) in problem.tasks.iter() {
            for &variable in &task.writes {
                writer[variable] = id;
            }
            for &variable in &task.reads {
                readers[variable].push(id);
            }
        }

        let mut entry = Task::default();
        let mut exit = Task::default();
        let mut unread_bytes = 0;
        for (id, variable) in problem.variables.iter() {
            if variable.is_kept {
                exit.reads.push(id);
            }
            let is_input = writer[id] == entry_id;
            if is_input && (variable.is_kept || !readers[id].is_empty()) {
                entry.writes.push(id);
            } else if is_input {
                unread_bytes += variable.bytes;
            }
        }

        let frame = [entry, exit];
        let ticks_per_cost = ticks_per_cost(problem);
        let in_ticks = |task| (repeat_cost(task) * ticks_per_cost).ceil().clamp(0.0, TOTAL_TICKS) as Ticks;
        let ticks = problem.tasks.values().chain(&frame).map(in_ticks).collect();
        let size = problem
            .tasks
            .values()
            .map(|task| 1 + task.variable_count() as u64)
            .sum();
        Self {
            problem,
            frame,
            writer,
            readers,
            ticks,
            ticks_per_cost,
            unread_bytes,
            size,
        }
    }

    /// The number of tasks, without the entry and the exit.
    pub fn task_count(&self) -> usize {
        self.problem.tasks.len()
    }

    pub fn entry(&self) -> TaskId {
        TaskId::from_index(self.task_count())
    }

    pub fn exit(&self) -> TaskId {
        TaskId::from_index(self.task_count() + 1)
    }

    /// Whether this is the entry or the exit.
    pub fn is_frame(&self, task: TaskId) -> bool {
        task.index() >= self.task_count()
    }

    pub fn task(&self, task: TaskId) -> &Task {
        if self.is_frame(task) {
            &self.frame[task.index() - self.task_count()]
        } else {
            &self.problem.tasks[task]
        }
    }

    /// A table with this value for every task, the entry and the exit among them.
    pub fn task_map<T: Clone>(&self, value: T) -> IdMap<TaskId, T> {
        self.ticks.with_all(value)
    }

    /// The size of a variable, signed for use in differences.
    pub fn bytes(&self, variable: VariableId) -> i64 {
        self.problem.bytes(variable) as i64
    }

    /// The writers of what `task` reads, in the order of its reads, and without the entry.
    pub fn predecessors(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        let writers = self.task(task).reads.iter().map(|&variable| self.writer[variable]);
        writers.filter(|&writer| writer != self.entry())
    }

    /// The cost of repeating every task once.
    pub fn total_ticks(&self) -> Ticks {
        self.ticks.values().sum()
    }

    /// The most ticks that do not exceed `cost`.
    pub fn ticks_within(&self, cost: f64) -> Ticks {
        (cost * self.ticks_per_cost) as Ticks
    }

    /// A lower bound on the peak of every plan, even with repeats: each step needs its own variables.
    pub fn step_bound(&self) -> u64 {
        let inputs = self.own_bytes(self.entry()) + self.unread_bytes;
        let tasks = self.problem.tasks.ids().chain([self.exit()]);
        tasks.map(|task| self.own_bytes(task)).fold(inputs, u64::max)
    }

    /// The bytes that `task` itself needs, if it works in place wherever it may.
    fn own_bytes(&self, task: TaskId) -> u64 {
        let task = self.task(task);
        let variables = self.problem.total_bytes(&task.reads) + self.problem.total_bytes(&task.writes);
        variables + task.workspace - self.problem.shared_bytes(task, |_| true)
    }
}

fn repeat_cost(task: &Task) -> f64 {
    if task.is_repeatable { task.cost } else { 0.0 }
}

/// A power of two, so that scaling by it is exact.
fn ticks_per_cost(problem: &Problem) -> f64 {
    let total: f64 = problem.tasks.values().map(repeat_cost).sum();
    // The quotient must be neither infinite nor zero.
    let scale = TOTAL_TICKS / total.clamp(1e-200, f64::MAX);
    libm::ldexp(1.0, libm::ilogb(scale))
}
