//! Buffers that are merged, and the live bytes that come of it.
//!
//! A merge puts one or more *guests* into the bytes of a *host*. The merged buffer is as large as the host, and lives
//! from the first step of any of them to the last.

use std::ops::Range;
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Levels, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Id, IdMap, ValueId};
use lowtide_core::petgraph::unionfind::UnionFind;

#[derive(Clone, Copy, Default)]
pub(super) struct MergedBuffer {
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
    /// Whether it holds a value with a pin, and so can be a host but no guest.
    is_pinned: bool,
}

pub(super) struct MergedBuffers {
    aliasing: Rc<Aliasing>,
    /// By the index of each buffer.
    sets: UnionFind<usize>,
    /// Up to date for the root of each set.
    buffers: IdMap<BufferId, MergedBuffer>,
    /// The live bytes, once a merge has had to be weighed. Most need not be.
    levels: Option<Levels>,
    /// Until then, by how much they rise at each step.
    rises: Vec<i64>,
    step_count: usize,
    /// Then a guest keeps only its own bytes of a host alive, and every merge pays.
    frees_by_range: bool,
}

impl MergedBuffers {
    /// The buffers of the graph as it stands, with none merged yet.
    pub fn new(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let uses = analyses.get::<Uses>();
        let mut buffers = aliasing.buffers().with_all(MergedBuffer::default());
        for (id, buffer) in aliasing.buffers().iter() {
            let producer = graph.producer(buffer.opener);
            let first = producer.map_or(0, |node| liveness.step(node));
            buffers[id] = MergedBuffer {
                bytes: buffer.bytes,
                first,
                last: first,
                last_overwrite: None,
                is_apart: buffer.is_apart,
                is_state: graph.is_state(buffer.opener),
                is_fixed: producer.is_none(),
                is_pinned: false,
            };
        }
        for value in graph.values() {
            // The bytes of state outlast the graph, but its old contents need not.
            let last = if graph.is_state(value) {
                uses.readers(value).last().map_or(0, |&reader| liveness.step(reader))
            } else {
                liveness.last_use(value)
            };
            let buffer = &mut buffers[aliasing.storage(value).buffer];
            buffer.last = buffer.last.max(last);
            buffer.is_pinned |= graph.pin_of(value).is_some();
        }
        let sets = UnionFind::new(buffers.iter().len());
        let mut rises = vec![0; liveness.step_count() + 1];
        for (step, &bytes) in analyses.get::<Timeline>().live().iter().enumerate() {
            rises[step] += bytes as i64;
            rises[step + 1] -= bytes as i64;
        }
        Self {
            aliasing,
            sets,
            buffers,
            levels: None,
            rises,
            step_count: liveness.step_count(),
            frees_by_range: analyses.settings().target.frees_by_range(),
        }
    }

    /// The one id that stands for all the buffers that a value's has been merged with.
    pub fn root(&self, value: ValueId) -> BufferId {
        BufferId::from_index(self.sets.find(self.aliasing.storage(value).buffer.index()))
    }

    pub fn of(&self, value: ValueId) -> MergedBuffer {
        self.buffers[self.root(value)]
    }

    pub fn note_overwrite(&mut self, value: ValueId, step: usize) {
        let root = self.root(value);
        let buffer = &mut self.buffers[root];
        buffer.last_overwrite = buffer.last_overwrite.max(Some(step));
    }

    /// Merges the buffers of `guests` into that of `host`, if that pays, and says whether it did.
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

        if members[1..].iter().any(|guest| guest.is_pinned) {
            return false;
        }
        if !self.frees_by_range && !self.try_exchange(&members, merged) {
            return false;
        }
        for &guest in guests {
            self.sets.union(self.root(host).index(), self.root(guest).index());
        }
        let root = self.root(host);
        self.buffers[root] = merged;
        true
    }

    /// Puts `merged` into the live bytes in the place of its members, of which the host is the first, if that pays.
    fn try_exchange(&mut self, members: &[MergedBuffer], merged: MergedBuffer) -> bool {
        // No step gets higher if the host lives no longer than it did, or takes over from guests of its own size.
        let host_lives_no_longer = self.steps(&merged) == self.steps(&members[0]);
        let are_of_one_size = members.iter().all(|member| member.bytes == merged.bytes);
        if host_lives_no_longer || are_of_one_size {
            self.exchange(members, &[merged]);
            return true;
        }

        // Any other merge must lower the highest step of the guests' lives.
        let guests_steps = self.hull(&members[1..]);
        let highest_before = self.levels().highest(guests_steps.clone());
        self.exchange(members, &[merged]);
        if self.levels().highest(guests_steps) >= highest_before {
            self.exchange(&[merged], members);
            return false;
        }
        true
    }

    /// Takes some buffers out of the live bytes, and puts others in.
    fn exchange(&mut self, old: &[MergedBuffer], new: &[MergedBuffer]) {
        for buffer in old.iter().filter(|buffer| !buffer.is_apart) {
            self.add(self.steps(buffer), -(buffer.bytes as i64));
        }
        for buffer in new.iter().filter(|buffer| !buffer.is_apart) {
            self.add(self.steps(buffer), buffer.bytes as i64);
        }
    }

    fn add(&mut self, steps: Range<usize>, bytes: i64) {
        if let Some(levels) = &mut self.levels {
            levels.add(steps, bytes);
        } else if !steps.is_empty() {
            self.rises[steps.start] += bytes;
            self.rises[steps.end] -= bytes;
        }
    }

    fn levels(&mut self) -> &Levels {
        self.levels.get_or_insert_with(|| {
            let mut level = 0;
            let mut live = Vec::new();
            for rise in &self.rises[..self.step_count] {
                level += rise;
                live.push(level as u64);
            }
            Levels::new(&live)
        })
    }

    /// The steps at which it takes room.
    fn steps(&self, buffer: &MergedBuffer) -> Range<usize> {
        if buffer.is_state {
            return buffer.first..self.step_count;
        }
        buffer.first..self.step_count.min(buffer.last + 1)
    }

    /// The shortest run of steps in which all of these buffers live.
    fn hull(&self, buffers: &[MergedBuffer]) -> Range<usize> {
        let all = buffers.iter().map(|buffer| self.steps(buffer));
        all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default()
    }
}
