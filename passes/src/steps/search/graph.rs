//! A problem with the indexes that the searches share.
//!
//! Two extra tasks frame every plan: `start` writes the inputs and `end` reads the kept tensors. Every copy then has
//! a writer and ends at its last use, with no special cases.

use super::{Problem, Task};

/// The total cost in ticks, roughly. Whole ticks add up without drift.
const TOTAL_TICKS: f64 = (1u64 << 40) as f64;

pub(super) struct Graph<'a> {
    pub problem: &'a Problem,
    frame: [Task; 2],
    /// Per tensor.
    pub writer: Vec<usize>,
    /// Per tensor, in the given order and without `end`.
    pub readers: Vec<Vec<usize>>,
    /// Per task: its cost, rounded up to whole ticks.
    pub ticks: Vec<i64>,
    ticks_per_cost: f64,
    /// The bytes of the inputs that nothing needs, which weigh on the first step only.
    pub unread_bytes: u64,
    /// Tasks, reads and writes: what one walk over the graph visits.
    pub size: u64,
}

impl<'a> Graph<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let (tensors, start) = (&problem.tensors, problem.tasks.len());
        let mut writer = vec![start; tensors.len()];
        let mut readers = vec![Vec::new(); tensors.len()];
        for (index, task) in problem.tasks.iter().enumerate() {
            task.writes.iter().for_each(|&tensor| writer[tensor] = index);
            task.reads.iter().for_each(|&tensor| readers[tensor].push(index));
        }
        let kept = (0..tensors.len()).filter(|&tensor| tensors[tensor].kept).collect();
        let (inputs, unread): (Vec<_>, Vec<_>) = (0..tensors.len())
            .filter(|&tensor| writer[tensor] == start)
            .partition(|&tensor| tensors[tensor].kept || !readers[tensor].is_empty());

        // Scaling by a power of two is exact.
        let cost = |task: &Task| if task.repeatable { task.cost } else { 0.0 };
        let total = problem.tasks.iter().map(cost).sum::<f64>().clamp(1e-200, f64::MAX);
        let ticks_per_cost = libm::ldexp(1.0, libm::ilogb(TOTAL_TICKS / total));
        let ticks = |task| (cost(task) * ticks_per_cost).ceil().clamp(0.0, TOTAL_TICKS) as i64;
        Self {
            problem,
            frame: [Task { writes: inputs, ..Task::default() }, Task { reads: kept, ..Task::default() }],
            writer,
            readers,
            ticks: problem.tasks.iter().map(ticks).chain([0, 0]).collect(),
            ticks_per_cost,
            unread_bytes: problem.bytes_of(&unread),
            size: problem.tasks.iter().map(|task| (1 + task.reads.len() + task.writes.len()) as u64).sum(),
        }
    }

    /// The number of tasks, without the frame.
    pub fn len(&self) -> usize {
        self.problem.tasks.len()
    }

    pub fn start(&self) -> usize {
        self.len()
    }

    pub fn end(&self) -> usize {
        self.len() + 1
    }

    pub fn task(&self, task: usize) -> &Task {
        self.problem.tasks.get(task).unwrap_or_else(|| &self.frame[task - self.len()])
    }

    pub fn bytes(&self, tensor: usize) -> i64 {
        self.problem.tensors[tensor].bytes as i64
    }

    /// The tasks whose outputs `task` reads, without `start`.
    pub fn predecessors(&self, task: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.task(task).reads.iter().map(|&tensor| self.writer[tensor]).filter(|&writer| writer != self.start())
    }

    pub fn ticks_within(&self, cost: f64) -> i64 {
        (cost * self.ticks_per_cost) as i64
    }
}
