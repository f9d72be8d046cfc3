//! How to free a tensor at a crowded step: compute it again before its next read.
//!
//! The tensor's writer needs operands, and one that is gone by then must either be held across the crowded step,
//! which eats into the gain, or be computed again too, which adds cost. A recipe starts from the writer alone and
//! keeps taking in the writer of the largest operand held. The stage with the least cost per byte freed wins.

use std::collections::BinaryHeap;

use super::timeline::Timeline;

/// What a search for a recipe is after.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// The crowded step.
    pub at: usize,
    /// Freeing more than this earns nothing.
    pub bytes: i64,
    /// Whether an operand that dies after the crowded step may be held longer for free.
    pub may_stretch: bool,
}

/// The best recipe on offer since the last `reset`.
pub(super) struct Recipes {
    tasks: Vec<usize>,
    before: usize,
    pub score: f64,
    draft: Vec<usize>,
    /// Operands as `(bytes, tensor, whether its present copy would lose its only reader)`.
    held: BinaryHeap<(i64, usize, bool)>,
    /// Per task and per tensor: the last draft that took it in.
    task_marks: Vec<u64>,
    tensor_marks: Vec<u64>,
    mark: u64,
}

impl Recipes {
    pub fn new(timeline: &Timeline) -> Self {
        Self {
            tasks: Vec::new(),
            before: 0,
            score: f64::INFINITY,
            draft: Vec::new(),
            held: BinaryHeap::new(),
            task_marks: vec![0; timeline.graph.len() + 2],
            tensor_marks: vec![0; timeline.graph.writer.len()],
            mark: 0,
        }
    }

    /// Forgets the best recipe, and from now on ignores those that score `ceiling` or more.
    pub fn reset(&mut self, ceiling: f64) {
        self.tasks.clear();
        self.score = ceiling;
    }

    /// Scores the recipes for `tensor` by `weight` times ticks per byte. They run just before `reader`.
    pub fn consider(&mut self, timeline: &Timeline, need: Need, tensor: usize, reader: usize, weight: f64, cap: i64) {
        let graph = timeline.graph;
        let since = timeline.place(if need.may_stretch { need.at } else { reader });
        let score = |ticks: i64, gain: i64| weight * ticks as f64 / gain.min(need.bytes) as f64;
        let (mut ticks, mut gain, mut best_len) = (0, 0, 0);
        self.mark += 1;
        self.draft.clear();
        self.held.clear();
        let is_unread =
            timeline.uses_around(tensor, reader).0.last().is_some_and(|&last| timeline.writes(last, tensor));
        self.held.push((graph.bytes(tensor), tensor, is_unread));

        while let Some((bytes, wanted, is_orphan)) = self.held.pop() {
            let writer = graph.writer[wanted];
            let task = graph.task(writer);
            if !task.repeatable {
                continue;
            }
            gain += bytes;
            if std::mem::replace(&mut self.task_marks[writer], self.mark) != self.mark {
                // A run that loses its readers goes away, so this one merely moves.
                let moves = is_orphan && task.writes.len() == 1;
                ticks += 1 + if moves { 0 } else { graph.ticks[writer] };
                if ticks > cap || score(ticks, graph.bytes(tensor)) >= self.score {
                    break;
                }
                self.draft.push(writer);
                timeline.profile.charge(30 + 4 * task.reads.len());
                for &operand in &task.reads {
                    if std::mem::replace(&mut self.tensor_marks[operand], self.mark) == self.mark {
                        continue;
                    }
                    let (before, after) = timeline.uses_around(operand, reader);
                    let is_gone = before.last().is_some_and(|&last| timeline.place(last) < since);
                    if is_gone && timeline.leading_read(operand, after).is_none() {
                        let is_read_once = matches!(before, [.., write, _] if timeline.writes(*write, operand));
                        gain -= graph.bytes(operand);
                        self.held.push((graph.bytes(operand), operand, moves && is_read_once));
                    }
                }
            }
            if gain > 0 && score(ticks, gain) < self.score {
                (self.score, best_len) = (score(ticks, gain), self.draft.len());
            }
        }
        if best_len > 0 {
            self.tasks.clear();
            self.tasks.extend(&self.draft[..best_len]);
            self.before = reader;
        }
    }

    /// Inserts the best recipe, if there is one. With `merge`, its steps replace the next runs of their tasks.
    pub fn apply(&mut self, timeline: &mut Timeline, merge: bool) -> bool {
        self.tasks.sort_unstable();
        for &task in &self.tasks {
            let step = timeline.insert(task, self.before);
            if merge && let Some(later) = timeline.next_run(step) {
                timeline.remove(later);
            }
        }
        timeline.settle();
        !self.tasks.is_empty()
    }
}

/// The next reader of `tensor`, if it is live at the step `at` without being used there.
pub(super) fn awaited_by(timeline: &Timeline, tensor: usize, at: usize) -> Option<usize> {
    timeline.leading_read(tensor, timeline.uses_around(tensor, at).1).filter(|&reader| reader != at)
}
