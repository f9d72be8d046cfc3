//! Buffers that are merged into groups, and the live bytes that come of it.
//!
//! A group is one buffer to be. It is as large as its host, and lives from its members' first step to their last.

use std::ops::Range;
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Levels, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Id, IdMap, ValueId};
use lowtide_core::petgraph::unionfind::UnionFind;

#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    pub bytes: u64,
    first: usize,
    /// The last step that reads it. That is past the end if it is kept for the caller.
    pub last: usize,
    /// The last step that writes a value over another in it.
    pub last_overwrite: Option<usize>,
    /// Whether it is counted apart, as weights are.
    pub is_apart: bool,
    pub is_state: bool,
    /// Whether it holds an input, whose place is not ours to choose.
    pub is_fixed: bool,
}

pub(super) struct Groups {
    aliasing: Rc<Aliasing>,
    /// By the index of each buffer.
    sets: UnionFind<usize>,
    /// Up to date for the root of each set.
    groups: IdMap<BufferId, Group>,
    levels: Levels,
    step_count: usize,
}

impl Groups {
    /// A group for each buffer.
    pub fn new(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let uses = analyses.get::<Uses>();
        let mut groups = aliasing.buffers().with_all(Group::default());
        for (id, buffer) in aliasing.buffers().iter() {
            let producer = graph.producer(buffer.opener);
            let first = producer.map_or(0, |node| liveness.step(node));
            groups[id] = Group {
                bytes: buffer.bytes,
                first,
                last: first,
                last_overwrite: None,
                is_apart: buffer.is_apart,
                is_state: graph.is_state(buffer.opener),
                is_fixed: producer.is_none(),
            };
        }
        for value in graph.values() {
            // The bytes of state outlast the graph, but its old contents need not.
            let last = if graph.is_state(value) {
                uses.readers(value).last().map_or(0, |&reader| liveness.step(reader))
            } else {
                liveness.last_use(value)
            };
            let group = &mut groups[aliasing.storage(value).buffer];
            group.last = group.last.max(last);
        }
        let sets = UnionFind::new(groups.iter().len());
        let levels = Levels::new(analyses.get::<Timeline>().live());
        Self {
            aliasing,
            sets,
            groups,
            levels,
            step_count: liveness.step_count(),
        }
    }

    /// The buffer that stands for a value's group.
    pub fn root(&self, value: ValueId) -> BufferId {
        BufferId::from_index(self.sets.find(self.aliasing.storage(value).buffer.index()))
    }

    pub fn of(&self, value: ValueId) -> Group {
        self.groups[self.root(value)]
    }

    pub fn note_overwrite(&mut self, value: ValueId, step: usize) {
        let root = self.root(value);
        let group = &mut self.groups[root];
        group.last_overwrite = group.last_overwrite.max(Some(step));
    }

    /// Merges the groups of `guests` into that of `host`, if that pays, and says whether it did.
    pub fn try_merge(&mut self, host: ValueId, guests: &[ValueId]) -> bool {
        let mut members = vec![self.of(host)];
        let mut merged = self.of(host);
        for &guest in guests {
            let guest = self.of(guest);
            merged.first = merged.first.min(guest.first);
            merged.last = merged.last.max(guest.last);
            merged.last_overwrite = merged.last_overwrite.max(guest.last_overwrite);
            members.push(guest);
        }

        let guests_steps = self.hull(&members[1..]);
        let highest_before = self.levels.highest(guests_steps.clone());
        self.exchange(&members, &[merged]);
        let host_lives_no_longer = self.steps(&merged) == self.steps(&members[0]);
        let are_of_one_size = members.iter().all(|member| member.bytes == merged.bytes);
        if !host_lives_no_longer && !are_of_one_size && self.levels.highest(guests_steps) >= highest_before {
            self.exchange(&[merged], &members);
            return false;
        }

        for &guest in guests {
            self.sets.union(self.root(host).index(), self.root(guest).index());
        }
        let root = self.root(host);
        self.groups[root] = merged;
        true
    }

    /// Takes some groups out of the live bytes, and puts others in.
    fn exchange(&mut self, old: &[Group], new: &[Group]) {
        for group in old.iter().filter(|group| !group.is_apart) {
            self.levels.add(self.steps(group), -(group.bytes as i64));
        }
        for group in new.iter().filter(|group| !group.is_apart) {
            self.levels.add(self.steps(group), group.bytes as i64);
        }
    }

    fn steps(&self, group: &Group) -> Range<usize> {
        group.first..if group.is_state {
            self.step_count
        } else {
            self.step_count.min(group.last + 1)
        }
    }

    /// The shortest run of steps in which all of these groups live.
    fn hull(&self, groups: &[Group]) -> Range<usize> {
        let all = groups.iter().map(|group| self.steps(group));
        all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default()
    }
}
