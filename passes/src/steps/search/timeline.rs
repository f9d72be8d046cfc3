//! A plan under edit, with exact live bytes and undo.
//!
//! Each tensor lists the steps that use it, in order. A write opens a copy, and a use frees it unless the next use
//! is a read. Adding or removing a step therefore affects only its neighbours in those lists, whose new effects go
//! to the [`Profile`]. Keeping the plan valid is up to the caller.

use lowtide_core::Work;

use super::graph::Graph;
use super::profile::{Effect, Place, Profile};

/// The step of the task that writes the inputs.
pub(super) const START: usize = 0;

enum Edit {
    Inserted(usize),
    Removed(usize, Place),
}

pub(super) struct Timeline<'a> {
    pub graph: &'a Graph<'a>,
    pub profile: Profile,
    /// Per step. Steps keep their numbers while others come and go.
    tasks: Vec<usize>,
    is_present: Vec<bool>,
    spare_steps: Vec<usize>,
    /// Per tensor.
    uses: Vec<Vec<usize>>,
    /// Per task.
    runs: Vec<u32>,
    /// The cost of the repeats.
    pub extra_ticks: i64,
    pub repeats: i64,
    /// The step that bears the unread inputs.
    first: usize,
    /// Steps that may have lost their last reader.
    suspects: Vec<usize>,
    journal: Vec<Edit>,
}

impl<'a> Timeline<'a> {
    pub fn new(graph: &'a Graph<'a>, plan: &[usize]) -> Self {
        let tasks = [&[graph.start()], plan, &[graph.end()]].concat();
        let mut timeline = Self {
            graph,
            profile: Profile::new(tasks.len()),
            is_present: vec![false; tasks.len()],
            tasks,
            spare_steps: Vec::new(),
            uses: vec![Vec::new(); graph.writer.len()],
            runs: vec![0; graph.len() + 2],
            extra_ticks: -graph.ticks.iter().sum::<i64>(),
            repeats: -(graph.len() as i64 + 2),
            first: START,
            suspects: Vec::new(),
            journal: Vec::new(),
        };
        for step in 0..timeline.tasks.len() {
            timeline.link(step);
        }
        timeline.settle();
        timeline.commit();
        timeline
    }

    /// The task of each step, without the frame.
    pub fn plan(&self) -> Vec<usize> {
        self.profile.charge(4 * self.tasks.len());
        self.profile.steps().map(|step| self.tasks[step]).filter(|&task| task < self.graph.len()).collect()
    }

    /// Pays for the work done so far, and says whether any is left.
    pub fn pay(&self, work: &mut Work) -> bool {
        // The larger a plan, the more of its edits miss the caches.
        let quarters = 5 + 2 * u64::from((self.capacity() >> 11).max(1).ilog2());
        work.spend(20 + self.profile.effort.take() * quarters / 4)
    }

    /// One more than the highest step number.
    pub fn capacity(&self) -> usize {
        self.tasks.len()
    }

    /// Whether `step` is in the plan, and not part of the frame.
    pub fn is_movable(&self, step: usize) -> bool {
        self.is_present[step] && self.tasks[step] < self.graph.len()
    }

    pub fn task(&self, step: usize) -> usize {
        self.tasks[step]
    }

    pub fn is_repeated(&self, step: usize) -> bool {
        self.is_present[step] && self.runs[self.tasks[step]] > 1
    }

    pub fn place(&self, step: usize) -> Place {
        self.profile.place(step)
    }

    /// About how many steps it takes to go from one step to another, both included.
    pub fn distance(&self, from: usize, to: usize) -> f64 {
        (self.place(from).distance(self.place(to)) + 1) as f64
    }

    pub fn writes(&self, step: usize, tensor: usize) -> bool {
        self.tasks[step] == self.graph.writer[tensor]
    }

    /// The uses of `tensor` before `step`, and those from `step` on.
    pub fn uses_around(&self, tensor: usize, step: usize) -> (&[usize], &[usize]) {
        let (uses, place) = (&self.uses[tensor], self.place(step));
        self.profile.charge(12 + 3 * (uses.len() + 1).ilog2() as usize);
        uses.split_at(uses.partition_point(|&other| self.place(other) < place))
    }

    /// The first of `uses`, if it is a read and so keeps the copy before it alive.
    pub fn leading_read(&self, tensor: usize, uses: &[usize]) -> Option<usize> {
        uses.first().copied().filter(|&step| !self.writes(step, tensor))
    }

    /// Whether `step`, which uses `tensor`, is the last to use that copy.
    pub fn frees(&self, step: usize, tensor: usize) -> bool {
        self.leading_read(tensor, &self.uses_around(tensor, step).1[1..]).is_none()
    }

    /// The next step with the same task.
    pub fn next_run(&self, step: usize) -> Option<usize> {
        self.is_repeated(step).then_some(())?;
        let &tensor = self.graph.task(self.tasks[step]).writes.first()?;
        let later = self.uses_around(tensor, step).1[1..].iter().copied();
        later.inspect(|_| self.profile.charge(2)).find(|&other| self.writes(other, tensor))
    }

    /// Runs `task` just before the step `before`.
    pub fn insert(&mut self, task: usize, before: usize) -> usize {
        let step = self.spare_steps.pop().unwrap_or_else(|| {
            self.tasks.push(task);
            self.is_present.push(false);
            self.tasks.len() - 1
        });
        self.tasks[step] = task;
        self.profile.insert(step, self.place(before));
        self.link(step);
        self.journal.push(Edit::Inserted(step));
        step
    }

    pub fn remove(&mut self, step: usize) {
        self.journal.push(Edit::Removed(step, self.place(step)));
        self.unlink(step);
    }

    /// Ends a series of edits: removes the repeats that nothing reads, and those that only they read.
    pub fn settle(&mut self) {
        while let Some(step) = self.suspects.pop() {
            let outputs = &self.graph.task(self.tasks[step]).writes;
            if self.is_repeated(step) && outputs.iter().all(|&tensor| self.frees(step, tensor)) {
                self.remove(step);
            }
        }
        if self.graph.unread_bytes > 0 {
            let first = self.profile.steps().nth(1).unwrap_or(START);
            for step in [std::mem::replace(&mut self.first, first), first] {
                if self.is_present[step] {
                    self.update_rise(step);
                }
            }
        }
    }

    /// The steps inserted or removed since the last commit.
    pub fn edited_steps(&self) -> impl Iterator<Item = usize> {
        self.journal.iter().map(|&(Edit::Inserted(step) | Edit::Removed(step, _))| step)
    }

    pub fn commit(&mut self) {
        for edit in self.journal.drain(..) {
            if let Edit::Removed(step, _) = edit {
                self.spare_steps.push(step);
            }
        }
        self.profile.tidy();
    }

    /// Undoes every edit since the last commit.
    pub fn roll_back(&mut self) {
        while let Some(edit) = self.journal.pop() {
            match edit {
                Edit::Inserted(step) => {
                    self.unlink(step);
                    self.spare_steps.push(step);
                }
                Edit::Removed(step, place) => {
                    self.profile.insert(step, place);
                    self.link(step);
                }
            }
        }
        self.suspects.clear();
        self.settle();
    }

    fn link(&mut self, step: usize) {
        let task = self.graph.task(self.tasks[step]);
        let mut net = self.graph.problem.bytes_of(&task.writes) as i64;
        for &tensor in task.reads.iter().chain(&task.writes) {
            let (before, after) = self.uses_around(tensor, step);
            let (index, previous) = (before.len(), before.last().copied());
            let is_read_later = self.leading_read(tensor, after).is_some();
            self.profile.charge(20 + after.len() / 4);
            self.uses[tensor].insert(index, step);
            net -= if is_read_later { 0 } else { self.graph.bytes(tensor) };
            if let Some(previous) = previous.filter(|_| is_read_later == self.writes(step, tensor)) {
                self.set_frees(previous, tensor, is_read_later);
            }
        }
        *self.profile.effect_mut(step) = Effect { net, rise: 0 };
        self.update_rise(step);
        self.suspects.push(step);
        self.count(step, true);
    }

    fn unlink(&mut self, step: usize) {
        let task = self.graph.task(self.tasks[step]);
        for &tensor in task.reads.iter().chain(&task.writes) {
            let (before, after) = self.uses_around(tensor, step);
            let (index, previous) = (before.len(), before.last().copied());
            let is_read_later = self.leading_read(tensor, &after[1..]).is_some();
            self.profile.charge(20 + after.len() / 4);
            self.uses[tensor].remove(index);
            if let Some(previous) = previous.filter(|_| is_read_later == self.writes(step, tensor)) {
                self.set_frees(previous, tensor, !is_read_later);
            }
        }
        self.profile.remove(step);
        self.count(step, false);
    }

    fn count(&mut self, step: usize, is_present: bool) {
        let (task, change) = (self.tasks[step], if is_present { 1 } else { -1 });
        self.is_present[step] = is_present;
        self.runs[task] = self.runs[task].wrapping_add_signed(change);
        self.repeats += i64::from(change);
        self.extra_ticks += i64::from(change) * self.graph.ticks[task];
    }

    /// Records that `step` has become the last use of a copy, or has ceased to be.
    fn set_frees(&mut self, step: usize, tensor: usize, frees: bool) {
        let bytes = self.graph.bytes(tensor);
        self.profile.effect_mut(step).net += if frees { -bytes } else { bytes };
        if self.writes(step, tensor) {
            self.suspects.extend(frees.then_some(step));
        } else if self.graph.task(self.tasks[step]).overwrites.iter().any(|&(_, read)| read == tensor) {
            self.update_rise(step);
        }
    }

    fn update_rise(&mut self, step: usize) {
        let (problem, task) = (self.graph.problem, self.graph.task(self.tasks[step]));
        let shared = task.shared_bytes(&problem.tensors, |read| self.frees(step, read));
        let unread = if step == self.first { self.graph.unread_bytes } else { 0 };
        self.profile.effect_mut(step).rise = (problem.bytes_of(&task.writes) + task.workspace + unread - shared) as i64;
    }
}
