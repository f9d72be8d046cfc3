//! The interpreter's own planner, which places what the file's plan leaves open: kernel scratch, or every tensor.
//!
//! It takes the largest buffer first, and puts each into the lowest gap among those that are live with it.

use std::cmp::Reverse;

use lowtide_core::ir::DType;

use super::ALIGNMENT;
use crate::format::Model;

/// The time of a buffer that nothing writes, or that nothing uses.
const NEVER: i64 = -1;

#[derive(Clone)]
pub(super) struct Buffer {
    pub bytes: u64,
    /// `None` for one that is not in the planned part of the arena.
    pub offset: Option<u64>,
    pub is_planned: bool,
    first: i64,
    last: i64,
}

/// Where everything lies in the planned part of the arena.
pub(super) struct Layout {
    /// By subgraph and tensor.
    pub tensors: Vec<Vec<Buffer>>,
    /// By subgraph and operator.
    pub scratch: Vec<Vec<Vec<Buffer>>>,
    /// Its size.
    pub bytes: u64,
}

impl Buffer {
    fn new(bytes: u64, offset: Option<u64>, is_planned: bool) -> Self {
        Self {
            bytes,
            offset: offset.filter(|_| is_planned),
            is_planned,
            first: NEVER,
            last: NEVER,
        }
    }

    fn write(&mut self, time: i64) {
        if self.first == NEVER {
            self.first = time;
        }
        self.last = time;
    }

    fn padded(&self) -> u64 {
        self.bytes.next_multiple_of(ALIGNMENT)
    }
}

impl Layout {
    /// `scratch` has the sizes that each operator of each subgraph asks for.
    pub fn of(model: &Model, scratch: Vec<Vec<Vec<u64>>>) -> Self {
        let mut layout = Self {
            tensors: Vec::new(),
            scratch: Vec::new(),
            bytes: 0,
        };
        for (subgraph, requests) in model.subgraphs.iter().zip(scratch) {
            let mut buffers = Vec::new();
            for tensor in &subgraph.tensors {
                let is_planned = if tensor.is_variable() {
                    tensor.offset.is_some()
                } else {
                    // The op that makes the handle of a resource also holds it.
                    tensor.data.is_empty() && tensor.bytes() > 0 && tensor.dtype() != DType::Opaque
                };
                buffers.push(Buffer::new(tensor.bytes(), tensor.offset, is_planned));
            }
            layout.tensors.push(buffers);
            let buffers = |sizes: Vec<u64>| sizes.into_iter().map(|bytes| Buffer::new(bytes, None, true)).collect();
            layout.scratch.push(requests.into_iter().map(buffers).collect());
        }
        let mut walk = Walk {
            model,
            time: 0,
            callers: Vec::new(),
        };
        walk.mark(&mut layout, 0);
        layout.place();
        layout
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.tensors
            .iter()
            .flatten()
            .chain(self.scratch.iter().flatten().flatten())
    }

    fn place(&mut self) {
        let all = self
            .tensors
            .iter_mut()
            .flatten()
            .chain(self.scratch.iter_mut().flatten().flatten());
        let (mut placed, mut open): (Vec<_>, Vec<_>) = all
            .filter(|buffer| buffer.is_planned)
            .partition(|buffer| buffer.offset.is_some());
        placed.sort_by_key(|buffer| buffer.offset);
        // Of two that are as large, the later goes first.
        open.reverse();
        open.sort_by_key(|buffer| Reverse(buffer.padded()));
        for buffer in open {
            let mut offset = 0;
            for other in placed
                .iter()
                .filter(|other| other.first <= buffer.last && buffer.first <= other.last)
            {
                let start = other.offset.unwrap_or(0);
                if start >= offset + buffer.padded() {
                    break;
                }
                offset = offset.max(start + other.padded());
            }
            buffer.offset = Some(offset);
            placed.insert(placed.partition_point(|other| other.offset <= buffer.offset), buffer);
        }
        let ends = placed.iter().map(|buffer| buffer.offset.unwrap_or(0) + buffer.padded());
        self.bytes = ends.max().unwrap_or(0);
    }
}

/// Counts time through the operators, and through each subgraph where it is run.
struct Walk<'a> {
    model: &'a Model,
    time: i64,
    callers: Vec<usize>,
}

impl Walk<'_> {
    /// Subgraphs that run each other could take for ever, in a file that no interpreter would load.
    const MAX_TIME: i64 = 1 << 22;
    const MAX_DEPTH: usize = 64;

    fn mark(&mut self, layout: &mut Layout, index: usize) {
        if self.callers.contains(&index) || self.callers.len() > Self::MAX_DEPTH || self.time > Self::MAX_TIME {
            return;
        }
        self.callers.push(index);
        let subgraph = &self.model.subgraphs[index];
        for &input in &subgraph.inputs {
            layout.tensors[index][input].write(self.time);
        }
        for (position, operator) in subgraph.operators.iter().enumerate() {
            self.time += 1;
            for &output in &operator.outputs {
                layout.tensors[index][output].write(self.time);
            }
            for buffer in &mut layout.scratch[index][position] {
                buffer.write(self.time);
            }
            for callee in operator.callees() {
                self.time += 1;
                self.mark(layout, callee);
            }
            for tensor in operator.tensors() {
                layout.tensors[index][tensor].last = self.time;
            }
        }
        for &output in &subgraph.outputs {
            layout.tensors[index][output].write(self.time);
        }
        self.callers.pop();
    }
}
