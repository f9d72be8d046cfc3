//! How to free a tensor at a crowded step: compute it again before its next read.
//!
//! The tensor's writer needs operands, and one that is gone by then must either be held across the crowded step,
//! which eats into the gain, or be computed again too, which adds cost. A recipe starts from the writer alone and
//! keeps taking in the writer of the largest operand held. The stage with the least cost per byte freed wins.

use std::collections::BinaryHeap;

use super::timeline::Timeline;

/// What a recipe is wanted for.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// The crowded step.
    pub at: usize,
    /// Freeing more than this earns nothing.
    pub bytes: i64,
    pub max_ticks: i64,
    /// Whether an operand is a burden in proportion to how much longer it is held, or always in full.
    pub weighs_time: bool,
}

/// Finds recipes, and holds the last one found.
pub(super) struct Recipes {
    tasks: Vec<usize>,
    reader: usize,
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
            reader: 0,
            draft: Vec::new(),
            held: BinaryHeap::new(),
            task_marks: vec![0; timeline.graph.len() + 2],
            tensor_marks: vec![0; timeline.graph.writer.len()],
            mark: 0,
        }
    }

    /// Looks for a way to compute `tensor` just before `reader`. Returns its ticks per byte, if under `ceiling`.
    pub fn find(&mut self, timeline: &Timeline, need: Need, tensor: usize, reader: usize, ceiling: f64) -> Option<f64> {
        let graph = timeline.graph;
        let price = |ticks: i64, gain: i128| ticks as f64 / (gain as i64).min(need.bytes) as f64;
        let (mut ticks, mut gain) = (0, 0);
        let (mut best_price, mut best_len) = (ceiling, 0);
        self.mark += 1;
        self.draft.clear();
        self.held.clear();
        let &previous = timeline.uses_around(tensor, reader).0.last()?;
        let [gap, wait] = [previous, need.at].map(|step| timeline.distance(step, reader));
        self.held.push((graph.bytes(tensor), tensor, timeline.writes(previous, tensor)));

        while let Some((bytes, wanted, is_orphan)) = self.held.pop() {
            let writer = graph.writer[wanted];
            let task = graph.task(writer);
            if !task.repeatable {
                continue;
            }
            gain += i128::from(bytes);
            if std::mem::replace(&mut self.task_marks[writer], self.mark) != self.mark {
                // A run that loses its readers goes away, so this one merely moves.
                let moves = is_orphan && task.writes.len() == 1;
                ticks += 1 + if moves { 0 } else { graph.ticks[writer] };
                if ticks > need.max_ticks || price(ticks, graph.bytes(tensor).into()) >= best_price {
                    break;
                }
                self.draft.push(writer);
                timeline.profile.charge(30 + 4 * task.reads.len());
                for &operand in &task.reads {
                    if std::mem::replace(&mut self.tensor_marks[operand], self.mark) == self.mark {
                        continue;
                    }
                    let (before, after) = timeline.uses_around(operand, reader);
                    let Some(&last) = before.last().filter(|_| timeline.leading_read(operand, after).is_none()) else {
                        continue;
                    };
                    let stretch = timeline.distance(last, reader);
                    let share = match need.weighs_time {
                        false => 1.0,
                        true if timeline.place(last) < timeline.place(need.at) => (stretch / gap).max(1.0),
                        true => (stretch / wait).min(1.0),
                    };
                    let burden = (graph.bytes(operand) as f64 * share) as i64;
                    let is_read_once = matches!(before, [.., write, _] if timeline.writes(*write, operand));
                    if burden > 0 {
                        gain -= i128::from(burden);
                        self.held.push((burden, operand, moves && is_read_once));
                    }
                }
            }
            if gain > 0 && price(ticks, gain) < best_price {
                (best_price, best_len) = (price(ticks, gain), self.draft.len());
            }
        }
        (best_len > 0).then(|| {
            self.draft.truncate(best_len);
            std::mem::swap(&mut self.tasks, &mut self.draft);
            self.reader = reader;
            best_price
        })
    }

    /// Inserts the last recipe found. With `merge`, its steps replace the next runs of their tasks.
    pub fn apply(&mut self, timeline: &mut Timeline, reach: usize) {
        self.tasks.sort_unstable();
        for &task in &self.tasks {
            let step = timeline.insert(task, self.reader);
            if reach > 0
                && let Some(later) = timeline.next_run(step)
                && timeline.place(later).distance(timeline.place(step)) / self.tasks.len() < reach
            {
                timeline.remove(later);
            }
        }
        timeline.settle();
    }
}

/// The next reader of `tensor`, if it is live at the step `at` without being used there.
pub(super) fn awaited_by(timeline: &Timeline, tensor: usize, at: usize) -> Option<usize> {
    timeline.leading_read(tensor, timeline.uses_around(tensor, at).1).filter(|&reader| reader != at)
}
