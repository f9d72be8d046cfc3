//! The best order for a range of consecutive steps, by dynamic programming over sets of tasks.
//!
//! The bytes that are live after some tasks have run depend on which ones ran, not on their order. So of all the
//! [prefixes](Prefix) of an order that run the same set, only the one with the lowest peak matters. The search extends
//! them one step at a time, and a *layer* holds those of one length. It is exact as long as no layer has more prefixes
//! than the beam is wide. Beyond that, it keeps those with the fewest live bytes.

use std::collections::hash_map::Entry;
use std::ops::Range;

use lowtide_core::ir::{Id, IdMap};
use lowtide_core::{Work, define_id};
use rustc_hash::FxHashMap;

use super::subproblems::Boundaries;
use crate::schedule::charge;
use crate::schedule::problem::{Dag, Problem, Task, TaskId, VariableId};

/// The most tasks that one search orders.
pub const MAX_TASKS: usize = 256;

define_id!(
    /// Names a task among those that one search orders.
    LocalId
);

/// A bit set that is cheap to copy and to hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct TaskSet([u64; MAX_TASKS / 64]);

impl TaskSet {
    fn with(mut self, task: LocalId) -> Self {
        self.insert(task);
        self
    }

    fn without(mut self, task: LocalId) -> Self {
        self.0[task.index() / 64] &= !(1 << (task.index() % 64));
        self
    }

    fn insert(&mut self, task: LocalId) {
        self.0[task.index() / 64] |= 1 << (task.index() % 64);
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn includes(&self, other: &Self) -> bool {
        let mut missing = 0;
        for (mine, theirs) in self.0.iter().zip(other.0) {
            missing |= theirs & !mine;
        }
        missing == 0
    }

    /// The members, lowest first.
    fn iter(mut self) -> impl Iterator<Item = LocalId> {
        let mut word = 0;
        std::iter::from_fn(move || {
            while *self.0.get(word)? == 0 {
                word += 1;
            }
            let bit = self.0[word].trailing_zeros() as usize;
            self.0[word] &= !(1 << bit);
            Some(LocalId::from_index(64 * word + bit))
        })
    }
}

/// A task, with what the search asks of it worked out beforehand.
struct LocalTask<'a> {
    id: TaskId,
    task: &'a Task,
    predecessors: TaskSet,
    successors: TaskSet,
    /// The bytes of its results and its workspace.
    rise: u64,
    /// The bytes of those results that are needed later.
    lasting: u64,
    /// Its operands that die within the range.
    dying: Vec<DyingOperands>,
}

/// Operands with the same readers, which die once all of those have run. Grouping keeps many operands cheap.
struct DyingOperands {
    readers: TaskSet,
    bytes: u64,
}

/// The first steps of an order.
#[derive(Clone, Copy)]
struct Prefix {
    done: TaskSet,
    /// The tasks that can run next.
    ready: TaskSet,
    /// The live bytes after it.
    live: u64,
    peak: u64,
    link: Backlink,
}

/// How a prefix came about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Backlink {
    /// The index, in the layer before, of the prefix that it extends.
    parent: u32,
    last_task: LocalId,
}

pub struct BeamResult {
    /// An order with a lower peak than before, if one was found.
    pub better: Option<BetterOrder>,
    /// Whether the search has proved that nothing is better still.
    pub is_exact: bool,
}

pub struct BetterOrder {
    pub tasks: Vec<TaskId>,
    pub peak: u64,
}

pub struct BeamSearch<'a> {
    problem: &'a Problem,
    tasks: IdMap<LocalId, LocalTask<'a>>,
    /// The readers of each variable that dies within the range.
    readers: FxHashMap<VariableId, TaskSet>,
    live_before: u64,
    /// The bytes that weigh on the first step only.
    unread_bytes: u64,
}

impl<'a> BeamSearch<'a> {
    /// Prepares to reorder `steps` of `order`.
    pub fn new(dag: &'a Dag, order: &[TaskId], steps: Range<usize>, boundaries: &Boundaries, work: &mut Work) -> Self {
        let problem = dag.problem;
        let ids: IdMap<LocalId, TaskId> = order[steps.clone()].iter().copied().collect();
        work.spend(
            ids.values()
                .map(|&id| charge::prepare_beam_task(dag.task(id).reads.len()))
                .sum(),
        );

        let mut readers: FxHashMap<VariableId, TaskSet> = FxHashMap::default();
        for (local, &id) in ids.iter() {
            for &operand in &dag.task(id).reads {
                if !boundaries.is_needed_after(operand, &steps) {
                    readers.entry(operand).or_default().insert(local);
                }
            }
        }
        let is_read =
            |result: &&VariableId| readers.contains_key(result) || boundaries.is_needed_after(**result, &steps);

        let local_ids: FxHashMap<TaskId, LocalId> = ids.iter().map(|(local, &id)| (id, local)).collect();
        let mut tasks: IdMap<LocalId, LocalTask> = IdMap::default();
        for &id in ids.values() {
            let task = dag.task(id);
            let local = tasks.push(LocalTask {
                id,
                task,
                predecessors: TaskSet::default(),
                successors: TaskSet::default(),
                rise: problem.total_bytes(&task.writes) + task.workspace,
                lasting: problem.total_bytes(task.writes.iter().filter(is_read)),
                dying: dying_operands(problem, task, &readers),
            });
            for &writer in dag.predecessors(id).filter_map(|writer| local_ids.get(&writer)) {
                tasks[local].predecessors.insert(writer);
                tasks[writer].successors.insert(local);
            }
        }

        let unread_bytes = if steps.start == 0 { dag.unread_bytes } else { 0 };
        Self {
            problem,
            tasks,
            readers,
            live_before: boundaries.live_bytes_before(&steps),
            unread_bytes,
        }
    }

    /// Looks for the lowest peak in the range `peaks`. Any that is under the range counts as its start.
    pub fn run(&self, peaks: Range<u64>, width: usize, work: &mut Work) -> BeamResult {
        let mut layer = vec![self.empty_prefix(peaks.start)];
        let mut backlinks = Vec::new();
        let mut is_exact = true;
        let mut index_of_set = FxHashMap::default();
        let mut extensions = Vec::new();
        for _ in 0..self.tasks.len() {
            let mut next_layer = Vec::new();
            index_of_set.clear();
            for (index, prefix) in layer.iter().enumerate() {
                extensions.clear();
                let units = self.extend(prefix, index, peaks.end, &mut extensions);
                work.spend(units + charge::merge_prefixes(extensions.len()));
                if work.is_spent() {
                    return BeamResult {
                        better: None,
                        is_exact: false,
                    };
                }
                for &extension in &extensions {
                    keep_lowest_of_set(&mut next_layer, &mut index_of_set, extension);
                }
            }
            if next_layer.len() > width {
                is_exact = false;
                narrow(&mut next_layer, width);
            }
            for prefix in &mut next_layer {
                self.release_successors(prefix);
            }
            backlinks.push(next_layer.iter().map(|prefix| prefix.link).collect());
            layer = next_layer;
        }
        // All complete orders run the same set, so at most one is left.
        let better = layer.first().map(|complete| BetterOrder {
            tasks: self.trace(&backlinks),
            peak: complete.peak,
        });
        BeamResult { better, is_exact }
    }

    fn empty_prefix(&self, peak: u64) -> Prefix {
        let mut ready = TaskSet::default();
        for (local, task) in self.tasks.iter() {
            if task.predecessors.is_empty() {
                ready.insert(local);
            }
        }
        let never_followed = Backlink {
            parent: 0,
            last_task: LocalId::from_index(0),
        };
        Prefix {
            done: TaskSet::default(),
            ready,
            live: self.live_before,
            peak,
            link: never_followed,
        }
    }

    /// Lists the prefixes that add one step to `prefix` and stay under `ceiling`. Returns the charge for that.
    fn extend(&self, prefix: &Prefix, index: usize, ceiling: u64, extensions: &mut Vec<Prefix>) -> u64 {
        let unread_bytes = if prefix.done.is_empty() { self.unread_bytes } else { 0 };
        let mut units = charge::EXPAND_PREFIX;
        for local in prefix.ready.iter() {
            let LocalTask {
                task,
                rise,
                lasting,
                dying,
                ..
            } = &self.tasks[local];
            units += charge::try_ready_task(dying.len(), task.overwrites.len());
            let done = prefix.done.with(local);
            let dies = |read| self.readers.get(&read).is_some_and(|readers| done.includes(readers));
            let usage = prefix.live + unread_bytes + rise - self.problem.shared_bytes(task, dies);
            if usage >= ceiling {
                continue;
            }

            let dead = dying.iter().filter(|operands| done.includes(&operands.readers));
            let freed: u64 = dead.map(|operands| operands.bytes).sum();
            let extension = Prefix {
                done,
                ready: prefix.ready.without(local),
                live: prefix.live + lasting - freed,
                peak: prefix.peak.max(usage),
                link: Backlink {
                    parent: index as u32,
                    last_task: local,
                },
            };
            // A step that raises neither the peak nor the live bytes gains nothing by waiting, so it is the only choice.
            if extension.live <= prefix.live && extension.peak == prefix.peak {
                extensions.clear();
                extensions.push(extension);
                break;
            }
            extensions.push(extension);
        }
        units
    }

    /// Adds the tasks that the prefix's last step has made ready. That is put off until the prefix is sure to stay.
    fn release_successors(&self, prefix: &mut Prefix) {
        for successor in self.tasks[prefix.link.last_task].successors.iter() {
            if prefix.done.includes(&self.tasks[successor].predecessors) {
                prefix.ready.insert(successor);
            }
        }
    }

    /// The order that leads to the first prefix of the last layer.
    fn trace(&self, backlinks: &[Vec<Backlink>]) -> Vec<TaskId> {
        let mut order = Vec::with_capacity(backlinks.len());
        let mut index = 0;
        for layer in backlinks.iter().rev() {
            order.push(self.tasks[layer[index].last_task].id);
            index = layer[index].parent as usize;
        }
        order.reverse();
        order
    }
}

fn dying_operands(problem: &Problem, task: &Task, readers: &FxHashMap<VariableId, TaskSet>) -> Vec<DyingOperands> {
    let mut operands = Vec::new();
    for &operand in &task.reads {
        if let Some(&readers) = readers.get(&operand) {
            operands.push(DyingOperands {
                readers,
                bytes: problem.bytes(operand),
            });
        }
    }
    operands.sort_unstable_by_key(|operand| operand.readers);
    let groups = operands.chunk_by(|a, b| a.readers == b.readers);
    let merged = |group: &[DyingOperands]| DyingOperands {
        readers: group[0].readers,
        bytes: group.iter().map(|operand| operand.bytes).sum(),
    };
    groups.map(merged).collect()
}

/// Adds `prefix` to the layer, unless that has one for the same set whose peak is no higher.
fn keep_lowest_of_set(layer: &mut Vec<Prefix>, index_of_set: &mut FxHashMap<TaskSet, usize>, prefix: Prefix) {
    match index_of_set.entry(prefix.done) {
        Entry::Vacant(entry) => {
            entry.insert(layer.len());
            layer.push(prefix);
        }
        Entry::Occupied(entry) => {
            let rival = &mut layer[*entry.get()];
            if prefix.peak < rival.peak {
                *rival = prefix;
            }
        }
    }
}

/// Keeps the `width` prefixes with the fewest live bytes. The link breaks every tie, so the result is always the same.
fn narrow(layer: &mut Vec<Prefix>, width: usize) {
    let key = |prefix: &Prefix| (prefix.live, prefix.peak, prefix.link);
    layer.select_nth_unstable_by_key(width, key);
    layer.truncate(width);
    layer.sort_unstable_by_key(key);
}
