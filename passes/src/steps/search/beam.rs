//! The best order for a window of consecutive steps.
//!
//! The bytes that are live after some tasks have run depend on which ones ran, not on their order. So the search
//! goes through sets of finished tasks, one size at a time, and remembers only the lowest peak that leads to each.
//! It is exact as long as each size has no more sets than the beam is wide. Beyond that it keeps the lightest.

use std::collections::hash_map::Entry;

use lowtide_core::Work;
use rustc_hash::FxHashMap;

use super::graph::Graph;

/// The most tasks in a window.
pub(super) const MAX_WINDOW: usize = 256;

/// A set of tasks, by their index in the window.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Set([u64; MAX_WINDOW / 64]);

impl Set {
    fn toggled(mut self, member: usize) -> Self {
        self.0[member / 64] ^= 1 << (member % 64);
        self
    }

    fn insert(&mut self, member: usize) {
        self.0[member / 64] |= 1 << (member % 64);
    }

    fn includes(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |missing, (mine, theirs)| missing | theirs & !mine) == 0
    }

    fn members(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(word, bits)| {
            let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * word + rest.trailing_zeros() as usize)
        })
    }
}

#[derive(Clone, Default)]
struct Member {
    predecessors: Set,
    successors: Set,
    /// Outputs and workspace.
    rise: u64,
    /// The outputs that are needed later.
    lasting: u64,
    /// The bytes freed once a set of readers has run.
    frees: Vec<(Set, u64)>,
}

#[derive(Clone, Copy)]
struct State {
    done: Set,
    ready: Set,
    live: u64,
    peak: u64,
    /// The state that it came from, and the member that ran.
    link: (u32, u32),
}

pub(super) struct Window<'a> {
    graph: &'a Graph<'a>,
    tasks: &'a [usize],
    members: Vec<Member>,
    /// The readers of each tensor that dies in the window.
    readers: FxHashMap<usize, Set>,
    live_before: u64,
    /// Bytes that weigh on the first step only.
    unread: u64,
}

/// What a search found.
pub(super) struct Outcome {
    /// An order below the ceiling, with its peak.
    pub better: Option<(u64, Vec<usize>)>,
    /// No order has a lower peak, unless it is below the floor.
    pub is_exact: bool,
}

impl<'a> Window<'a> {
    /// `dies` says whether a tensor is needed no more after the window.
    pub fn new(
        graph: &'a Graph,
        tasks: &'a [usize],
        live_before: u64,
        unread: u64,
        dies: impl Fn(usize) -> bool,
    ) -> Self {
        let index_of: FxHashMap<usize, usize> = tasks.iter().copied().zip(0..).collect();
        let mut members = vec![Member::default(); tasks.len()];
        let mut readers: FxHashMap<usize, Set> = FxHashMap::default();
        for (index, &task) in tasks.iter().enumerate() {
            for &writer in graph.predecessors(task).filter_map(|writer| index_of.get(&writer)) {
                members[index].predecessors.insert(writer);
                members[writer].successors.insert(index);
            }
            for &tensor in graph.task(task).reads.iter().filter(|&&tensor| dies(tensor)) {
                readers.entry(tensor).or_default().insert(index);
            }
        }
        for (member, task) in members.iter_mut().zip(tasks.iter().map(|&task| graph.task(task))) {
            let bytes = |tensor: &usize| graph.problem.tensors[*tensor].bytes;
            member.rise = graph.problem.bytes_of(&task.writes) + task.workspace;
            member.lasting =
                task.writes.iter().filter(|&&out| readers.contains_key(&out) || !dies(out)).map(bytes).sum();
            member.frees = task.reads.iter().filter_map(|read| Some((*readers.get(read)?, bytes(read)))).collect();
            // Tensors with the same readers die together, which keeps tasks with many operands cheap.
            member.frees.sort_unstable_by_key(|(readers, _)| readers.0);
            member.frees.dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 += next.1).is_some());
        }
        Self { graph, tasks, members, readers, live_before, unread }
    }

    /// Looks for the lowest peak below `ceiling`, where all peaks up to `floor` are as good.
    /// Without `work`, the search is never cut short.
    pub fn search(&self, floor: u64, ceiling: u64, width: usize, mut work: Option<&mut Work>) -> Outcome {
        let mut ready = Set::default();
        let sources = (0..self.tasks.len()).filter(|&index| self.members[index].predecessors == Set::default());
        sources.for_each(|index| ready.insert(index));
        let mut layer = vec![State { done: Set::default(), ready, live: self.live_before, peak: floor, link: (0, 0) }];
        let mut links: Vec<Vec<(u32, u32)>> = Vec::new();
        let mut is_exact = true;
        let mut seen = FxHashMap::default();
        let mut children = Vec::new();
        for _ in self.tasks {
            let mut next: Vec<State> = Vec::new();
            seen.clear();
            for (parent, state) in layer.iter().enumerate() {
                let effort = self.expand(state, parent, ceiling, &mut children);
                if work.as_mut().is_some_and(|work| !work.spend(effort + 70 * children.len() as u64)) {
                    return Outcome { better: None, is_exact: false };
                }
                for child in children.drain(..) {
                    match seen.entry(child.done) {
                        Entry::Vacant(entry) => _ = (entry.insert(next.len()), next.push(child)),
                        Entry::Occupied(entry) if child.peak < next[*entry.get()].peak => next[*entry.get()] = child,
                        Entry::Occupied(_) => {}
                    }
                }
            }
            if next.len() > width {
                is_exact = false;
                let key = |state: &State| (state.live, state.peak, state.link);
                next.select_nth_unstable_by_key(width, key);
                next.truncate(width);
                next.sort_unstable_by_key(key);
            }
            next.iter_mut().for_each(|state| self.release_successors(state));
            links.push(next.iter().map(|state| state.link).collect());
            layer = next;
        }
        Outcome { better: layer.first().map(|last| (last.peak, self.trace(&links))), is_exact }
    }

    /// Lists the states one step on from `state`, and returns the effort taken.
    fn expand(&self, state: &State, parent: usize, ceiling: u64, children: &mut Vec<State>) -> u64 {
        let is_first = state.done == Set::default();
        let unread = if is_first { self.unread } else { 0 };
        let mut effort = 60;
        for index in state.ready.members() {
            let (member, done) = (&self.members[index], state.done.toggled(index));
            let task = self.graph.task(self.tasks[index]);
            effort += 20 + 3 * member.frees.len() as u64 + 10 * task.overwrites.len() as u64;
            let dies = |read| self.readers.get(&read).is_some_and(|readers| done.includes(readers));
            let usage = state.live + unread + member.rise - task.shared_bytes(&self.graph.problem.tensors, dies);
            if usage >= ceiling {
                continue;
            }
            let freed: u64 = member.frees.iter().filter(|(readers, _)| done.includes(readers)).map(|pair| pair.1).sum();
            let (live, peak) = (state.live + member.lasting - freed, state.peak.max(usage));
            let link = (parent as u32, index as u32);
            let child = State { done, ready: state.ready.toggled(index), live, peak, link };
            // A step that raises neither the peak nor the live bytes gains nothing by waiting.
            if live <= state.live && peak == state.peak {
                children.clear();
                children.push(child);
                break;
            }
            children.push(child);
        }
        effort
    }

    fn release_successors(&self, state: &mut State) {
        for successor in self.members[state.link.1 as usize].successors.members() {
            if state.done.includes(&self.members[successor].predecessors) {
                state.ready.insert(successor);
            }
        }
    }

    fn trace(&self, links: &[Vec<(u32, u32)>]) -> Vec<usize> {
        let mut order = vec![0; links.len()];
        let mut state = 0;
        for (task, layer) in order.iter_mut().zip(links).rev() {
            let (parent, index) = layer[state];
            (*task, state) = (self.tasks[index as usize], parent as usize);
        }
        order
    }
}
