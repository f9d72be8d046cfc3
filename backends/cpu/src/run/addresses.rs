//! Lays the arenas of all spaces, and the buffers that lie in none, out in one run of addresses.

use std::ops::Range;

use lowtide_core::analysis::{Analyses, LiveBuffer, Liveness, Owner};
use lowtide_core::check::Memory;
use lowtide_core::ir::{Arena, Graph, IdMap, NodeId, Space, ValueId};

pub(super) struct AddressMap {
    top: usize,
    /// The address of each buffer, by its opener.
    pub bases: IdMap<ValueId, Option<usize>>,
    /// The workspace of each node in each of the spaces so far.
    pub workspaces: IdMap<NodeId, Vec<Range<usize>>>,
    /// For each step, the buffers outside the main space that are dead after it.
    pub freed: Vec<Vec<Range<usize>>>,
    /// Whether two buffers that are live together share addresses. That is sound if each uses its part at another time.
    pub is_overlaid: bool,
}

impl AddressMap {
    pub fn new(graph: &Graph, steps: usize) -> Self {
        Self {
            top: 0,
            bases: graph.value_map(None),
            workspaces: graph.node_map(Vec::new()),
            freed: vec![Vec::new(); steps],
            is_overlaid: false,
        }
    }

    /// Fresh addresses. They touch no others, so that even an empty range has a start of its own.
    pub fn claim(&mut self, bytes: usize) -> Range<usize> {
        let start = self.top;
        self.top += bytes + 1;
        start..start + bytes
    }

    /// Adds the buffers of the space that is analysed, whose arena is at `base`, and gives their addresses.
    pub fn add_space(&mut self, analyses: &Analyses, arena: Option<&Arena>, base: usize) -> Vec<Range<usize>> {
        let liveness = analyses.get::<Liveness>();
        for &id in liveness.order() {
            self.workspaces[id].push(0..0);
        }
        let mut ranges = Vec::new();
        for buffer in liveness.buffers() {
            let (offset, bytes) = match buffer.owner {
                Owner::Value(value) => (arena.and_then(|arena| arena.offsets.get(&value)), buffer.bytes),
                Owner::Workspace(id) => (
                    arena.and_then(|arena| arena.workspaces.get(&id)),
                    analyses.workspace_room(id),
                ),
            };
            let range = match offset {
                Some(&offset) => base + offset as usize..base + (offset + bytes) as usize,
                None => self.claim(bytes as usize),
            };
            match buffer.owner {
                Owner::Value(value) => self.bases[value] = Some(range.start),
                Owner::Workspace(id) => {
                    self.workspaces[id].pop();
                    self.workspaces[id].push(range.clone());
                }
            }
            if !buffer.is_kept && analyses.settings().space() != Space::MAIN {
                self.freed[buffer.last].push(range.clone());
            }
            ranges.push(range);
        }
        self.is_overlaid |= are_overlaid(liveness.buffers(), &ranges);
        ranges
    }
}

fn are_overlaid(buffers: &[LiveBuffer], ranges: &[Range<usize>]) -> bool {
    let mut placed: Vec<_> = buffers.iter().zip(ranges).collect();
    placed.sort_by_key(|(buffer, _)| buffer.first);
    let mut live_until = Memory::new();
    for (buffer, range) in placed {
        let bytes = range.start as i128..range.end as i128;
        if live_until.runs(&bytes).any(|(_, last)| last >= buffer.first) {
            return true;
        }
        live_until.write(&bytes, buffer.last);
    }
    false
}
