//! A plan under edit, with exact live bytes and undo.
//!
//! Each variable has a *use list*: the runs that read or write it, in order. A write starts a live range, and a use
//! ends it unless the next use is a read. So inserting or removing a run affects only the run before it in each of its
//! use lists, whose new delta goes to the [`Sequence`].
//!
//! A search makes some edits, calls [`PlanEditor::finish_edits`], looks at the result, and then commits or rolls back.
//! Keeping the plan valid is up to the search.

use lowtide_core::Work;
use lowtide_core::ir::{Id, IdMap};
use smallvec::SmallVec;

use super::sequence::{Delta, RunId, RunPosition, Sequence};
use super::{Dag, Task, TaskId, Ticks, VariableId};
use crate::schedule::charge;
use crate::schedule::random::Random;

enum JournalEntry {
    Inserted(RunId),
    Removed(RunId, RunPosition),
}

pub struct PlanEditor<'a> {
    pub dag: &'a Dag<'a>,
    /// It begins with a run of the entry, and ends with one of the exit.
    pub sequence: Sequence,
    task_of: IdMap<RunId, TaskId>,
    is_present: IdMap<RunId, bool>,
    /// The ids of runs that are gone for good.
    spare_ids: Vec<RunId>,
    use_lists: IdMap<VariableId, SmallVec<[RunId; 4]>>,
    run_counts: IdMap<TaskId, u32>,
    /// The number and the cost of all the runs that are present.
    total_runs: i64,
    total_ticks: Ticks,
    /// The cost of running each task once.
    base_ticks: Ticks,
    /// The run after the entry's, on which the unread inputs weigh.
    first_run: RunId,
    /// Runs whose results may have lost their last reader.
    maybe_dead: Vec<RunId>,
    /// The edits since the last commit.
    journal: Vec<JournalEntry>,
}

/// Questions.
impl<'a> PlanEditor<'a> {
    pub fn new(dag: &'a Dag<'a>, steps: &[TaskId]) -> Self {
        let task_of: IdMap<RunId, TaskId> = [&[dag.entry()], steps, &[dag.exit()]].concat().into_iter().collect();
        let mut editor = Self {
            dag,
            sequence: Sequence::new(task_of.len()),
            is_present: task_of.with_all(false),
            task_of,
            spare_ids: Vec::new(),
            use_lists: dag.problem.variables.with_all(SmallVec::new()),
            run_counts: dag.task_map(0),
            total_runs: 0,
            total_ticks: 0,
            base_ticks: dag.total_ticks(),
            first_run: Self::entry_run(),
            maybe_dead: Vec::new(),
            journal: Vec::new(),
        };
        for run in editor.task_of.ids() {
            editor.link(run);
        }
        editor.finish_edits();
        editor.commit();
        editor
    }

    pub fn entry_run() -> RunId {
        RunId::from_index(0)
    }

    /// The task of each step, without the entry and the exit.
    pub fn steps(&self) -> Vec<TaskId> {
        self.charge(charge::list_steps(self.id_count()));
        self.sequence
            .runs()
            .map(|run| self.task_of[run])
            .filter(|&task| !self.dag.is_frame(task))
            .collect()
    }

    /// The number of runs beyond the first of each task.
    pub fn repeats(&self) -> i64 {
        self.total_runs - self.run_counts.len() as i64
    }

    /// The cost of the repeats.
    pub fn extra_ticks(&self) -> Ticks {
        self.total_ticks - self.base_ticks
    }

    /// The number of run ids, which is the most runs that there have been at once.
    pub fn id_count(&self) -> usize {
        self.task_of.len()
    }

    pub fn task_id(&self, run: RunId) -> TaskId {
        self.task_of[run]
    }

    pub fn task(&self, run: RunId) -> &'a Task {
        self.dag.task(self.task_of[run])
    }

    /// Whether `run` is present, and neither the entry's nor the exit's.
    pub fn is_movable(&self, run: RunId) -> bool {
        self.is_present[run] && !self.dag.is_frame(self.task_of[run])
    }

    /// Whether `run` is present, and its task has another.
    pub fn is_repeated(&self, run: RunId) -> bool {
        self.is_present[run] && self.run_counts[self.task_of[run]] > 1
    }

    pub fn position(&self, run: RunId) -> RunPosition {
        self.sequence.position(run)
    }

    pub fn is_before(&self, run: RunId, other: RunId) -> bool {
        self.position(run) < self.position(other)
    }

    /// About how many steps it takes to go from one run to another, both included.
    pub fn span(&self, from: RunId, to: RunId) -> f64 {
        (self.position(from).distance(self.position(to)) + 1) as f64
    }

    pub fn writes(&self, run: RunId, variable: VariableId) -> bool {
        self.task_of[run] == self.dag.writer[variable]
    }

    /// The use list of `variable` in two parts: before `run`, and from `run` on.
    pub fn split_uses(&self, variable: VariableId, run: RunId) -> (&[RunId], &[RunId]) {
        let uses = &self.use_lists[variable];
        let position = self.position(run);
        self.charge(charge::search_use_list(uses.len()));
        uses.split_at(uses.partition_point(|&other| self.position(other) < position))
    }

    pub fn uses_before(&self, variable: VariableId, run: RunId) -> &[RunId] {
        let (before, _) = self.split_uses(variable, run);
        before
    }

    /// The uses of `variable` after `run`, which must itself be one.
    pub fn uses_after(&self, variable: VariableId, run: RunId) -> &[RunId] {
        let (_, onward) = self.split_uses(variable, run);
        &onward[1..]
    }

    /// The first of `uses`, if it is a read. The variable is then live just before them.
    pub fn leading_read(&self, variable: VariableId, uses: &[RunId]) -> Option<RunId> {
        uses.first().copied().filter(|&run| !self.writes(run, variable))
    }

    /// The next read in the live range that `run` uses. There is none if `run` ends it.
    pub fn next_read(&self, variable: VariableId, run: RunId) -> Option<RunId> {
        self.leading_read(variable, self.uses_after(variable, run))
    }

    /// The next run of the same task.
    pub fn next_repeat(&self, run: RunId) -> Option<RunId> {
        if !self.is_repeated(run) {
            return None;
        }
        let &result = self.task(run).writes.first()?;
        for &later in self.uses_after(result, run) {
            self.charge(charge::SCAN_FOR_NEXT_RUN);
            if self.writes(later, result) {
                return Some(later);
            }
        }
        None
    }

    /// The runs inserted or removed since the last commit.
    pub fn edited_runs(&self) -> impl Iterator<Item = RunId> {
        self.journal.iter().map(|entry| match *entry {
            JournalEntry::Inserted(run) | JournalEntry::Removed(run, _) => run,
        })
    }

    pub fn charge(&self, units: u64) {
        self.sequence.meter.add(units);
    }

    /// Takes all that has been charged from `work`.
    pub fn pay(&self, work: &mut Work) {
        work.spend(self.sequence.meter.take_bill(self.id_count()));
    }
}

/// Random draws.
impl PlanEditor<'_> {
    /// Any run, which need not be present.
    pub fn random_run(&self, random: &mut Random) -> RunId {
        RunId::from_index(random.below(self.id_count()))
    }

    /// Any run, but more likely one that is close to `run`.
    pub fn random_run_near(&self, run: RunId, random: &mut Random) -> Option<RunId> {
        self.charge(charge::PICK_NEARBY_RUN);
        self.sequence.run_near(run, random.offset(self.id_count()))
    }

    pub fn random_variable_of(&self, run: RunId, random: &mut Random) -> Option<VariableId> {
        let task = self.task(run);
        task.variables().nth(random.below(task.variable_count()))
    }
}

/// Edits.
impl PlanEditor<'_> {
    /// Adds a run of `task` just before `anchor`.
    pub fn insert_before(&mut self, anchor: RunId, task: TaskId) -> RunId {
        let run = if let Some(spare) = self.spare_ids.pop() {
            self.task_of[spare] = task;
            spare
        } else {
            self.is_present.push(false);
            self.task_of.push(task)
        };
        self.sequence.insert(run, self.position(anchor));
        self.link(run);
        self.journal.push(JournalEntry::Inserted(run));
        run
    }

    /// Removes a run. Its readers fall back on an earlier run of its task.
    pub fn remove(&mut self, run: RunId) {
        self.journal.push(JournalEntry::Removed(run, self.position(run)));
        self.unlink(run);
        self.sequence.remove(run);
    }

    /// Ends a series of edits, by removing dead code: runs of repeated tasks that nothing reads, and so on upwards.
    pub fn finish_edits(&mut self) {
        while let Some(run) = self.maybe_dead.pop() {
            let is_unread = |&result: &VariableId| self.next_read(result, run).is_none();
            if self.is_repeated(run) && self.task(run).writes.iter().all(is_unread) {
                self.remove(run);
            }
        }
        // The unread inputs weigh on whichever run is first now.
        if self.dag.unread_bytes > 0 {
            let former = self.first_run;
            self.first_run = self
                .sequence
                .run_after(Self::entry_run())
                .expect("the exit follows the entry");
            for run in [former, self.first_run] {
                if self.is_present[run] {
                    self.update_rise(run);
                }
            }
        }
    }

    pub fn commit(&mut self) {
        for entry in self.journal.drain(..) {
            if let JournalEntry::Removed(run, _) = entry {
                self.spare_ids.push(run);
            }
        }
        self.sequence.rebalance();
    }

    /// Undoes every edit since the last commit.
    pub fn roll_back(&mut self) {
        while let Some(entry) = self.journal.pop() {
            match entry {
                JournalEntry::Inserted(run) => {
                    self.unlink(run);
                    self.sequence.remove(run);
                    self.spare_ids.push(run);
                }
                JournalEntry::Removed(run, position) => {
                    self.sequence.insert(run, position);
                    self.link(run);
                }
            }
        }
        self.maybe_dead.clear();
        self.finish_edits();
    }

    /// Enters a run of the sequence in its use lists, and works out its delta.
    fn link(&mut self, run: RunId) {
        let task = self.task(run);
        let mut net = self.dag.problem.total_bytes(&task.writes) as i64;
        for variable in task.variables() {
            let (before, after) = self.split_uses(variable, run);
            let index = before.len();
            let previous = before.last().copied();
            let is_read_later = self.leading_read(variable, after).is_some();
            self.charge(charge::edit_use_list(after.len()));
            self.use_lists[variable].insert(index, run);
            if !is_read_later {
                net -= self.dag.bytes(variable);
            }

            // The use before ends its live range if this run writes, and did so until now if no read came next.
            let previous_was_last = !is_read_later;
            let previous_is_last = self.writes(run, variable);
            if let Some(previous) = previous
                && previous_is_last != previous_was_last
            {
                self.set_ends_live_range(previous, variable, previous_is_last);
            }
        }
        *self.sequence.delta_mut(run) = Delta { net, rise: 0 };
        self.update_rise(run);
        self.maybe_dead.push(run);

        self.is_present[run] = true;
        self.run_counts[self.task_of[run]] += 1;
        self.total_runs += 1;
        self.total_ticks += self.dag.ticks[self.task_of[run]];
    }

    /// The reverse of [`Self::link`].
    fn unlink(&mut self, run: RunId) {
        for variable in self.task(run).variables() {
            let (before, onward) = self.split_uses(variable, run);
            let index = before.len();
            let previous = before.last().copied();
            let is_read_later = self.leading_read(variable, &onward[1..]).is_some();
            self.charge(charge::edit_use_list(onward.len()));
            self.use_lists[variable].remove(index);

            let previous_was_last = self.writes(run, variable);
            let previous_is_last = !is_read_later;
            if let Some(previous) = previous
                && previous_is_last != previous_was_last
            {
                self.set_ends_live_range(previous, variable, previous_is_last);
            }
        }

        self.is_present[run] = false;
        self.run_counts[self.task_of[run]] -= 1;
        self.total_runs -= 1;
        self.total_ticks -= self.dag.ticks[self.task_of[run]];
    }

    /// Records that `run` has become the last use in a live range of `variable`, or has ceased to be.
    fn set_ends_live_range(&mut self, run: RunId, variable: VariableId, ends: bool) {
        let bytes = self.dag.bytes(variable);
        self.sequence.delta_mut(run).net += if ends { -bytes } else { bytes };
        if self.writes(run, variable) {
            if ends {
                self.maybe_dead.push(run);
            }
            return;
        }
        let overwrites = &self.task(run).overwrites;
        if overwrites.iter().any(|overwrite| overwrite.read == variable) {
            self.update_rise(run);
        }
    }

    /// Works out what a run needs on top of the bytes that are live before it.
    fn update_rise(&mut self, run: RunId) {
        let problem = self.dag.problem;
        let task = self.task(run);
        let shared = problem.shared_bytes(task, |read| self.next_read(read, run).is_none());
        let unread = if run == self.first_run {
            self.dag.unread_bytes
        } else {
            0
        };
        let rise = problem.total_bytes(&task.writes) + task.workspace + unread - shared;
        self.sequence.delta_mut(run).rise = rise as i64;
    }
}
