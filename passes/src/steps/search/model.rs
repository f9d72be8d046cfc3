//! The problem, its answers, and the memory model that scores them.
//!
//! Each step writes a fresh copy of its task's outputs and reads the latest copy of its operands. A copy is live
//! from its step through its last reader.

/// A buffer that tasks write and read.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub bytes: u64,
    /// Its last copy stays live through the last step.
    pub kept: bool,
}

/// A unit of computation, which a plan runs at least once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    /// Distinct tensors.
    pub reads: Vec<usize>,
    /// A tensor has at most one writer. One with none is an input, live from the first step.
    pub writes: Vec<usize>,
    /// Bytes that are live only during the step.
    pub workspace: u64,
    pub cost: f64,
    /// Whether it may run more than once.
    pub repeatable: bool,
    /// Pairs `(written, read)` of equal size that share their bytes if the step is the last to read that copy.
    /// They are taken in order, each tensor once.
    pub overwrites: Vec<(usize, usize)>,
}

/// Tasks in a valid order, over numbered tensors.
#[derive(Clone, Debug, Default)]
pub(crate) struct Problem {
    pub tensors: Vec<Tensor>,
    pub tasks: Vec<Task>,
}

/// The task of each step, and what running them takes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Plan {
    pub steps: Vec<usize>,
    pub peak: u64,
    /// The cost of the repeats.
    pub extra_cost: f64,
    /// No plan serves the aim better.
    pub proved_optimal: bool,
}

/// What to trade between memory and cost.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Aim {
    /// The least extra cost within this peak; if that is out of reach, the lowest peak.
    Budget(u64),
    /// The lowest peak within this extra cost.
    Overhead(f64),
}

impl Task {
    /// The bytes that working in place saves, given which operands this step is the last to read.
    pub(super) fn shared_bytes(&self, tensors: &[Tensor], dies: impl Fn(usize) -> bool) -> u64 {
        if let [(_, read)] = self.overwrites[..] {
            return if dies(read) { tensors[read].bytes } else { 0 };
        }
        let mut taken = rustc_hash::FxHashSet::default();
        let mut shared = 0;
        for &(written, read) in &self.overwrites {
            if !taken.contains(&written) && !taken.contains(&read) && dies(read) {
                taken.extend([written, read]);
                shared += tensors[read].bytes;
            }
        }
        shared
    }
}

impl Problem {
    pub(super) fn bytes_of(&self, tensors: &[usize]) -> u64 {
        tensors.iter().map(|&tensor| self.tensors[tensor].bytes).sum()
    }
}

impl Plan {
    pub(crate) fn new(problem: &Problem, steps: Vec<usize>) -> Self {
        // Without steps, every tensor is an input, and those take their room all the same.
        let all_inputs = || problem.tensors.iter().map(|tensor| tensor.bytes).sum();
        let peak = simulate(problem, &steps).into_iter().max().unwrap_or_else(all_inputs);
        let mut has_run = vec![false; problem.tasks.len()];
        let repeats = steps.iter().filter(|&&task| std::mem::replace(&mut has_run[task], true));
        let extra_cost = repeats.fold(0.0, |sum, &task| sum + problem.tasks[task].cost);
        Self { steps, peak, extra_cost, proved_optimal: false }
    }

    pub(crate) fn given(problem: &Problem) -> Self {
        Self::new(problem, (0..problem.tasks.len()).collect())
    }
}

/// The live bytes at each step.
pub(crate) fn simulate(problem: &Problem, steps: &[usize]) -> Vec<u64> {
    // Walking backwards, a copy comes to life at its last reader and ends at its writer.
    let mut needed: Vec<bool> = problem.tensors.iter().map(|tensor| tensor.kept).collect();
    let mut live: u64 = problem.tensors.iter().filter(|tensor| tensor.kept).map(|tensor| tensor.bytes).sum();
    let mut usage = vec![0; steps.len()];
    let mut touched = needed.clone();
    for (step, task) in steps.iter().map(|&task| &problem.tasks[task]).enumerate().rev() {
        let shared = task.shared_bytes(&problem.tensors, |read| !needed[read]);
        for &tensor in task.reads.iter().chain(&task.writes) {
            live += if needed[tensor] { 0 } else { problem.tensors[tensor].bytes };
            (needed[tensor], touched[tensor]) = (true, true);
        }
        usage[step] = live + task.workspace - shared;
        live -= problem.bytes_of(&task.writes);
        task.writes.iter().for_each(|&tensor| needed[tensor] = false);
    }
    if let Some(first) = usage.first_mut() {
        let unread_inputs = problem.tensors.iter().zip(touched).filter(|(_, touched)| !touched);
        *first += unread_inputs.map(|(tensor, _)| tensor.bytes).sum::<u64>();
    }
    usage
}
