//! Makes a region's result of the stack that its loop gives, with at most one copy.
//!
//! The stack is read as a list of *rows*, each of which is all that lies after the axis. One `Gather` then puts them in order
//! and leaves out what the last trip repeats. Where only loops read the result, each takes its rows straight from the stack.

use lowtide_core::Result;
use lowtide_core::ir::{Dim, Editor, Graph, Node, NodeId, Type, ValueId};
use lowtide_ops::Builder;
use rustc_hash::FxHashMap;

use super::walk::Walk;

/// Rows of fewer elements than this are not worth an index each.
const SHORTEST_ROW: i64 = 16;

/// A result as it lies in a stack: `Gather(rows, indices)`.
#[derive(Clone, Copy)]
pub(super) struct Stacked {
    pub rows: ValueId,
    pub indices: ValueId,
}

/// How a region's result is read, where that is only by regions that cut it, and for its shape.
#[derive(Default)]
struct Readers {
    last_axis: usize,
    shapes: Vec<NodeId>,
}

/// The joins of one graph.
#[derive(Default)]
pub(super) struct Joins {
    readers: FxHashMap<ValueId, Readers>,
    stacked: FxHashMap<ValueId, Stacked>,
}

impl Joins {
    pub fn of(graph: &Graph) -> Self {
        let mut readers = FxHashMap::<ValueId, Readers>::default();
        for (id, node) in graph.nodes() {
            let tiling = graph.site(id).tiling();
            for (slot, value) in node.reads() {
                let Some(known) = readers.get_mut(&value) else { continue };
                let window = tiling.as_ref().filter(|_| slot < node.inputs.len());
                match window.and_then(|(tiling, body)| tiling.cut(body.type_of(*body.inputs().get(slot)?))) {
                    Some((axis, _)) => known.last_axis = known.last_axis.max(axis),
                    None if node.op == "Shape" && node.results().all(|(_, shape)| !graph.is_output(shape)) => {
                        known.shapes.push(id);
                    }
                    None => {
                        readers.remove(&value);
                    }
                }
            }
            for (_, value) in node
                .results()
                .filter(|&(_, value)| tiling.is_some() && !graph.is_output(value))
            {
                readers.insert(value, Readers::default());
            }
        }
        Self {
            readers,
            ..Self::default()
        }
    }

    /// Where a value is to be read from, if it is never joined.
    pub fn stacked(&self, value: ValueId) -> Option<Stacked> {
        self.stacked.get(&value).copied()
    }

    /// The values whose shapes give that of this one.
    pub fn sources(&self, value: ValueId) -> Vec<ValueId> {
        self.stacked(value)
            .map_or(vec![value], |Stacked { rows, indices }| vec![indices, rows])
    }

    /// Gives what stands for `old`, which is the output at `index` of a region.
    pub fn join(
        &mut self,
        outer: &mut Builder,
        walk: &Walk,
        index: usize,
        stack: ValueId,
        old: ValueId,
    ) -> Result<ValueId> {
        let whole = outer.graph().type_of(old).clone();
        let join = Join::new(outer.graph(), walk, index, &whole)?;
        if !join.is_by_rows {
            return join.by_transposing(outer, stack);
        }
        let rows = join.rows(outer, stack)?;
        let indices = join.indices(outer)?;
        let result = outer.gather(rows, 0, indices)?;
        if *outer.graph().type_of(result) != whole {
            return outer.reshape(result, &whole.shape);
        }
        let Some(readers) = self.readers.get(&old).filter(|readers| readers.last_axis <= join.axis) else {
            return Ok(result);
        };
        for &id in &readers.shapes {
            let Some(shape) = outer.graph().node(id).output(0) else {
                continue;
            };
            let Some(Ok(list)) = outer.graph().fact(shape).dims().map(|dims| outer.list(&dims)) else {
                return Ok(result);
            };
            outer.edit.replace_uses(shape, list);
            outer.edit.remove(id);
        }
        self.stacked.insert(result, Stacked { rows, indices });
        Ok(result)
    }

    /// Removes the joins that no loop reads any more.
    pub fn finish(self, edit: &mut Editor) {
        for value in self.stacked.into_keys() {
            if let Some(id) = edit.graph().producer(value) {
                edit.remove(id);
            }
        }
    }
}

/// Whether the body hands a result over with what the last trip repeats, since the join will leave that out.
pub(super) fn takes_whole_windows(graph: &Graph, walk: &Walk, index: usize) -> Result<bool> {
    let ty = walk.region.type_of(walk.region.outputs()[index]);
    let whole = walk.chunking.type_at(ty, &walk.chunking.length);
    Ok(walk.is_even || (walk.chunking.halo == [0, 0] && Join::new(graph, walk, index, &whole)?.is_by_rows))
}

struct Join<'a> {
    walk: &'a Walk,
    whole: &'a Type,
    axis: usize,
    /// The elements along the axis that each trip gives, and those that come before the result's first.
    piece: Dim,
    skipped: i64,
    /// Before `allowzero`, a 0 in a shape stands for the operand's own length, so each axis has to keep its position.
    keeps_rank: bool,
    is_by_rows: bool,
}

impl<'a> Join<'a> {
    fn new(graph: &Graph, walk: &'a Walk, index: usize, whole: &'a Type) -> Result<Self> {
        let (axis, pace) = walk.cut(walk.region.type_of(walk.region.outputs()[index]))?;
        let piece = &pace * &walk.size;
        let kept = walk.chunking.kept.as_ref().zip(pace.fixed());
        let planes: Dim = whole.shape[..axis].iter().product();
        let row: Dim = whole.shape[axis + 1..].iter().product();
        let keeps_rank = graph.opset() < Builder::OPSET_OF_ALLOWZERO && whole.fixed_shape().is_none();
        let is_in_order = planes == 1 && &walk.trips * &piece == whole.shape[axis];
        Ok(Self {
            walk,
            whole,
            axis,
            piece,
            skipped: kept.map_or(0, |(kept, pace)| kept.warm_up as i64 * pace - kept.result_leads[index]),
            keeps_rank,
            is_by_rows: !is_in_order
                && row.at(graph.sizes()) >= Some(SHORTEST_ROW)
                && (!keeps_rank || planes.fixed().is_some()),
        })
    }

    fn planes(&self) -> Dim {
        self.whole.shape[..self.axis].iter().product()
    }

    fn rows(&self, outer: &mut Builder, stack: ValueId) -> Result<ValueId> {
        let spare = if self.keeps_rank { self.axis + 1 } else { 0 };
        let mut shape = vec![1.into(); spare];
        shape.push(&self.walk.trips * self.planes() * &self.piece);
        shape.extend_from_slice(&self.whole.shape[self.axis + 1..]);
        let rows = outer.reshape(stack, &shape)?;
        if spare == 0 {
            return Ok(rows);
        }
        outer.value(Node::new("Squeeze", [rows]).with_attr("axes", Vec::from_iter(0..spare as i64)))
    }

    /// The positions along the axis, counted from the first that the loop gives.
    fn positions(&self, outer: &mut Builder) -> Result<ValueId> {
        let positions = outer.range(&self.whole.shape[self.axis])?;
        if self.skipped == 0 {
            return Ok(positions);
        }
        let skipped = outer.size(&self.skipped.into())?;
        outer.op("Add", [positions, skipped])
    }

    /// The row of the stack for each position on the axes up to the one that is cut.
    fn indices(&self, outer: &mut Builder) -> Result<ValueId> {
        let positions = self.positions(outer)?;
        let piece = outer.size(&self.piece)?;
        // The runtime refuses to divide by 0, even where there is nothing to divide.
        let divisor = outer.size(&self.piece.maximum(&1.into()))?;
        let trips = outer.op("Div", [positions, divisor])?;
        let mut starts = outer.op("Mul", [trips, piece])?;
        if !self.walk.is_even && self.walk.chunking.halo == [0, 0] {
            let extent = outer.size(&self.whole.shape[self.axis])?;
            let last_start = outer.op("Sub", [extent, piece])?;
            let is_within = outer.op("Less", [starts, last_start])?;
            starts = outer.op("Where", [is_within, starts, last_start])?;
        }
        let within = outer.op("Sub", [positions, starts])?;
        let stride = outer.size(&(self.planes() * &self.piece))?;
        let earlier = outer.op("Mul", [trips, stride])?;
        let indices = outer.op("Add", [earlier, within])?;
        if self.axis == 0 {
            return Ok(indices);
        }
        let planes = outer.range(&self.planes())?;
        let planes = outer.op("Mul", [planes, piece])?;
        let mut column = self.whole.shape[..self.axis].to_vec();
        column.push(1.into());
        let planes = outer.reshape(planes, &column)?;
        outer.op("Add", [planes, indices])
    }

    /// A stack that is in order takes no copy.
    fn by_transposing(&self, outer: &mut Builder, mut result: ValueId) -> Result<ValueId> {
        let Self { whole, axis, .. } = *self;
        if self.planes() != 1 {
            let order = (1..=axis)
                .chain([0])
                .chain(axis + 1..=whole.rank())
                .map(|axis| axis as i64);
            result = outer.value(Node::new("Transpose", [result]).with_attr("perm", order.collect::<Vec<_>>()))?;
        }
        let mut padded = whole.shape.to_vec();
        padded[axis] = &self.walk.trips * &self.piece;
        let mut asked = padded.clone();
        if self.keeps_rank {
            asked.insert(axis, 1.into());
        }
        result = outer.reshape(result, &asked)?;
        if self.keeps_rank {
            result = outer.value(Node::new("Squeeze", [result]).with_attr("axes", vec![axis as i64]))?;
        }
        if self.skipped > 0 {
            let positions = self.positions(outer)?;
            result = outer.gather(result, axis, positions)?;
        } else if padded[axis] != whole.shape[axis] {
            result = outer.prefix(result, axis, &whole.shape[axis])?;
        }
        if outer.graph().type_of(result) == whole {
            Ok(result)
        } else {
            outer.reshape(result, &whole.shape)
        }
    }
}
