//! Lowers the peak by reordering alone.
//!
//! A task that every other one must precede or follow is a cut point, and the pieces between cut points can be
//! ordered apart. The piece that holds the peak goes to a beam search, wider each time, until the result is exact or
//! another piece holds the peak. A piece too long for that is searched in windows, and since windows cannot carry a
//! step far, annealing takes turns with them. The work spent follows the gap to a lower bound.

use std::collections::BinaryHeap;
use std::ops::Range;

use lowtide_core::Work;

use super::beam::{MAX_WINDOW, Window};
use super::bounds::{order_bound, step_bound};
use super::graph::Graph;
use super::moves::Mover;
use super::timeline::Timeline;
use super::{Plan, Problem, simulate};

/// Up to this many tasks are ordered exactly, whatever the allowance.
pub(crate) const ALWAYS_EXACT: usize = 20;
/// Bounds the memory of a beam search.
const MAX_WIDTH: usize = 1 << 14;

/// A permutation of the tasks: the given order, unless another has a lower peak.
pub(crate) fn schedule(problem: &Problem, work: &mut Work) -> Plan {
    let graph = Graph::new(problem);
    let mut search = Search { graph: &graph, best: Plan::given(problem), floor: step_bound(&graph) };
    search.raise_floor();
    if !search.is_solved() {
        search.offer(depth_first(&graph));
        work.spend(100 * graph.size);
    }
    let allowance = work.left();
    for (round, share) in [64, 16, 4, 2].into_iter().enumerate() {
        if search.is_solved() {
            break;
        }
        search.search_windows(work, allowance / share / 4);
        if search.is_solved() || work.is_spent() {
            break;
        }
        search.anneal(work, allowance / share, round as u64);
        search.raise_floor();
        let gap = (search.best.peak - search.floor) as f64 / search.best.peak as f64;
        if gap * (share as f64) < 1.0 {
            break;
        }
    }
    Plan { proved_optimal: search.is_solved(), ..search.best }
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    best: Plan,
    /// No order has a lower peak.
    floor: u64,
}

impl Search<'_> {
    fn is_solved(&self) -> bool {
        self.best.peak <= self.floor
    }

    fn offer(&mut self, order: Vec<usize>) {
        let plan = Plan::new(self.graph.problem, order);
        if plan.peak < self.best.peak {
            self.best = plan;
        }
    }

    fn raise_floor(&mut self) {
        let usage = simulate(self.graph.problem, &self.best.steps);
        if let Some(step) = usage.iter().position(|&bytes| bytes == self.best.peak) {
            self.floor = self.floor.max(order_bound(self.graph, self.best.steps[step]));
        }
    }

    fn search_windows(&mut self, work: &mut Work, allowance: u64) {
        let (graph, mut order) = (self.graph, self.best.steps.clone());
        let usage = simulate(graph.problem, &order);
        let (last_use, live_before) = lifetimes(graph, &order);
        let windows = windows(graph, &order, &usage);
        work.spend(60 * graph.size);
        let reserve = work.left().saturating_sub(allowance);
        let is_tiny = graph.len() <= ALWAYS_EXACT;
        let first_width = if is_tiny { usize::MAX } else { 4 };
        let peak_of = |range: &Range<usize>| usage[range.clone()].iter().copied().max().unwrap_or(0);
        let mut queue: BinaryHeap<_> =
            windows.iter().enumerate().map(|(index, (range, _))| (peak_of(range), index, first_width)).collect();
        while let Some((peak, index, width)) = queue.pop().filter(|&(peak, ..)| peak > self.floor) {
            if width == 0 || !is_tiny && (width > MAX_WIDTH || work.left() <= reserve) {
                break;
            }
            let (range, is_piece) = windows[index].clone();
            let unread = if range.start == 0 { graph.unread_bytes } else { 0 };
            let dies = |tensor: usize| last_use[tensor] < range.end;
            let window = Window::new(graph, &order[range.clone()], live_before[range.start], unread, dies);
            work.spend(order[range.clone()].iter().map(|&task| 200 + 60 * graph.task(task).reads.len() as u64).sum());
            let outcome = window.search(self.floor, peak, width, (!is_tiny).then_some(&mut *work));
            let lowest = outcome.better.as_ref().map_or(peak, |(peak, _)| *peak);
            let next_width = if outcome.is_exact {
                0
            } else if lowest < peak {
                width
            } else {
                width * 4
            };
            if let Some((_, tasks)) = outcome.better {
                order[range].copy_from_slice(&tasks);
            }
            if outcome.is_exact && is_piece {
                self.floor = lowest;
            }
            queue.push((lowest, index, next_width));
        }
        self.offer(order);
    }

    /// Shifts steps so as to shrink the bytes above a level a little under the best peak.
    fn anneal(&mut self, work: &mut Work, allowance: u64, seed: u64) {
        let mut mover = Mover::new(Timeline::new(self.graph, &self.best.steps), seed);
        let tensors = &self.graph.problem.tensors;
        let typical = tensors.iter().map(|tensor| tensor.bytes).sum::<u64>() as f64 / tensors.len() as f64;
        let (mut lowest, mut best) = (self.best.peak as i64, None);
        let begin = work.left();
        let (mut limit, mut overflow, mut temperature) = (0, 0.0, 0.0);
        let mut saved = 0;
        for round in 0u64.. {
            let spent = begin - work.left();
            if !mover.timeline.pay(work) || spent >= allowance || lowest <= self.floor as i64 {
                break;
            }
            if round % 256 == 0 {
                let progress = spent as f64 / allowance as f64;
                temperature = typical * 2.0 * libm::pow(0.02, progress);
                limit =
                    lowest.min(mover.timeline.profile.peak()) - 1 - (typical * 3.0 * libm::pow(0.1, progress)) as i64;
                limit = limit.max(0);
                overflow = mover.timeline.profile.overflow(limit, f64::INFINITY);
            }
            if mover.shift().is_none() {
                continue;
            }
            let threshold = overflow + temperature * mover.dice.tolerance();
            let now = mover.timeline.profile.overflow(limit, threshold);
            if now > threshold {
                mover.timeline.roll_back();
                continue;
            }
            overflow = now;
            mover.timeline.commit();
            if mover.timeline.profile.peak() < lowest && saved <= spent {
                saved += 32 * self.graph.len() as u64;
                (lowest, best) = (mover.timeline.profile.peak(), Some(mover.timeline.plan()));
            }
        }
        best.into_iter().chain([mover.timeline.plan()]).for_each(|order| self.offer(order));
    }
}

/// Runs each task only when a result needs it, which undoes a given order that opens many branches at once.
fn depth_first(graph: &Graph) -> Vec<usize> {
    let is_final = |&task: &usize| graph.task(task).writes.iter().all(|&tensor| graph.readers[tensor].is_empty());
    let mut stack: Vec<_> = (0..graph.len()).rev().filter(is_final).map(|task| (task, false)).collect();
    let mut is_opened = vec![false; graph.len()];
    let mut order = Vec::with_capacity(graph.len());
    while let Some((task, is_ready)) = stack.pop() {
        if is_ready {
            order.push(task);
        } else if !std::mem::replace(&mut is_opened[task], true) {
            stack.push((task, true));
            stack.extend(graph.predecessors(task).rev().map(|writer| (writer, false)));
        }
    }
    order
}

/// The last step that needs each tensor, and the bytes that are live before each step.
fn lifetimes(graph: &Graph, order: &[usize]) -> (Vec<usize>, Vec<u64>) {
    let mut last_use = vec![0; graph.writer.len()];
    let uses = |task| graph.task(task).reads.iter().chain(&graph.task(task).writes);
    for (step, &task) in order.iter().chain(&[graph.end()]).enumerate() {
        uses(task).for_each(|&tensor| last_use[tensor] = step);
    }
    let mut live_before = vec![graph.problem.bytes_of(&graph.task(graph.start()).writes)];
    for (step, &task) in order.iter().enumerate() {
        let freed: i64 =
            uses(task).filter(|&&tensor| last_use[tensor] == step).map(|&tensor| graph.bytes(tensor)).sum();
        live_before.push(live_before[step] + graph.problem.bytes_of(&graph.task(task).writes) - freed as u64);
    }
    (last_use, live_before)
}

/// Divides the steps into windows, and says of each whether it is a whole piece between cut points.
fn windows(graph: &Graph, order: &[usize], usage: &[u64]) -> Vec<(Range<usize>, bool)> {
    let count = order.len();
    let mut position = vec![0; count];
    order.iter().enumerate().for_each(|(step, &task)| position[task] = step);
    // A step is a cut point if no earlier one waits past it for a successor, and no later one is ready before it.
    let mut first_successor = vec![count; count];
    let mut ready_from = vec![count; count + 1];
    for (step, &task) in order.iter().enumerate().rev() {
        graph.predecessors(task).for_each(|writer| first_successor[position[writer]] = step);
        let ready = graph.predecessors(task).map(|writer| position[writer] + 1).max().unwrap_or(0);
        ready_from[step] = ready_from[step + 1].min(ready);
    }
    let mut windows = Vec::new();
    let (mut start, mut awaited) = (0, 0);
    for step in 0..count {
        if step + 1 == count || awaited <= step && ready_from[step + 1] > step {
            let piece = start..step + 1;
            start = piece.end;
            if piece.len() <= MAX_WINDOW {
                windows.push((piece, true));
            } else {
                // One window is centred on the highest step.
                let top = piece.clone().max_by_key(|&step| usage[step]).unwrap_or(step);
                let is_edge = |&step: &usize| step.abs_diff(top) % MAX_WINDOW == MAX_WINDOW / 2;
                let inner = (piece.start + 1..piece.end).filter(is_edge);
                let edges: Vec<_> = [piece.start].into_iter().chain(inner).chain([piece.end]).collect();
                windows.extend(edges.windows(2).map(|pair| (pair[0]..pair[1], false)));
            }
        }
        awaited = awaited.max(first_successor[step]);
    }
    windows
}
