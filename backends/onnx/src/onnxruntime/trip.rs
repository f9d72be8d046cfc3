//! One trip of the `Scan` that a chunked region becomes. [`loops`](super::loops) says why it has this form.

use lowtide_core::ir::{DType, Dim, Graph, Node, NodeId, Type, ValueId, ValueMap};
use lowtide_core::op::{Keep, Part, UNPADDED};
use lowtide_core::{Result, bail, ensure};
use lowtide_ops::{Builder, remaining_pads};

use super::join::{Joins, takes_whole_windows};
use super::loops::{needs_packing, scalar};
use super::quantized::{is_dequantized_weight, is_hidden_zero_point, meets_floats};
use super::retype::{add_retyped, copy_weights};
use super::walk::Walk;

/// What the bodies of these loops are called.
pub(crate) const BODY_NAME: &str = "chunk";

/// The body of the loop that `node` becomes, and the values of `outer` that it captures.
pub(super) fn body(
    walk: &Walk,
    outer: &mut Builder,
    node: &Node,
    joins: &Joins,
    stem: &str,
) -> Result<(Graph, Vec<ValueId>)> {
    let mut body = outer.graph().empty_like(BODY_NAME);
    let mut edit = body.edit();
    let mut trip = Trip {
        walk,
        outer,
        inner: Builder::new(&mut edit, None, stem, Vec::new()),
        captures: Vec::new(),
    };
    trip.build(node, joins, stem)?;
    let captures = trip.captures;
    body.edit().remove_dead_nodes();
    body.edit().finish()?;
    Ok((body, captures))
}

struct Trip<'a, 'outer> {
    walk: &'a Walk,
    outer: &'a mut Builder<'outer>,
    inner: Builder<'a>,
    captures: Vec<ValueId>,
}

impl Trip<'_, '_> {
    fn build(&mut self, node: &Node, joins: &Joins, stem: &str) -> Result<()> {
        let Walk {
            chunking,
            region,
            window,
            ..
        } = self.walk;
        let (joined, totals) = self.walk.outputs();
        // A dimension may be named after its value, and is then one size in the whole model.
        let name = format!("{stem}/so_far");
        let so_far: Vec<_> = totals
            .iter()
            .map(|(_, _, ty)| self.inner.edit.add_input(&name, ty.clone()))
            .collect();
        let mut values = ValueMap::default();
        copy_weights(&mut self.inner.edit, region, &mut values);
        for &state in self.walk.states() {
            values.insert(state, self.inner.edit.add_input(&name, region.type_of(state).clone()));
        }
        let trip = self.inner.edit.add_input("trip", Type::new(DType::I64, [0_i64; 0]));
        let (start, offset) = self.position(trip)?;

        for (&inner, &outer) in region.captures().iter().zip(&node.captures) {
            values.insert(inner, self.captured(outer, inner)?);
        }
        let windows = chunking.windows(region);
        if let Some(&first) = region.inputs().get(windows.len()) {
            values.insert(first, start);
        }
        for (slot, (&input, &whole)) in windows.iter().zip(node.inputs.iter().flatten()).enumerate() {
            let mut window = self.window(whole, slot, start, joins)?;
            if let Some((_, reader)) = region.nodes().find(|(_, reader)| reader.operand(0) == Some(input)) {
                window = self.requantized(window, reader, "DequantizeLinear", &values)?;
            }
            values.insert(input, window);
        }
        let terms = totals
            .iter()
            .filter(|(_, part, _)| matches!(part, Part::Sum | Part::Mean) && !self.walk.is_even);
        let summing: Vec<_> = terms
            .filter_map(|&(index, ..)| region.producer(region.outputs()[index]))
            .collect();
        for (id, member) in region.nodes() {
            let mut operands: Vec<_> = member.reads().map(|(_, value)| values[value]).collect();
            if let Some(keep) = region.site(id).keep() {
                let results = self.keep(keep, &operands)?;
                for (index, value) in member.results() {
                    values.insert(value, results[index]);
                }
                continue;
            }
            if summing.contains(&id) {
                ensure!(
                    member.results().count() == 1,
                    "`{}` cannot be summed in uneven chunks",
                    region.label(id)
                );
                for ((_, value), operand) in member.reads().zip(&mut operands) {
                    *operand = self.masked(*operand, region.type_of(value), offset)?;
                }
            }
            if self.needs_own_weights(member) {
                for operand in &mut operands[1..] {
                    *operand = self.own(*operand)?;
                }
            }
            let mut copy = member.clone();
            for ((slot, _), operand) in member.reads().zip(operands) {
                copy.set_operand(slot, operand);
            }
            if copy.attrs.remove(UNPADDED).is_some() {
                spell_pads(&mut copy, remaining_pads(&region.site(id))?);
            }
            let resize = |dim: &Dim| dim.substitute(&|name| (name == chunking.dim).then(|| window.clone()));
            add_retyped(copy, region, id, &mut self.inner.edit, None, &resize, &mut values)?;
        }

        let mut results = Vec::new();
        let result = |index: usize| values[region.outputs()[index]];
        for ((index, part, _), so_far) in totals.into_iter().zip(so_far) {
            let op = match part {
                Part::Max => "Max",
                Part::Min => "Min",
                _ => "Add",
            };
            results.push(self.inner.op(op, [so_far, result(index)])?);
        }
        results.extend((chunking.parts.len()..region.outputs().len()).map(result));
        for (index, _, ty) in joined {
            let mut piece = result(index);
            if let Some(id) = region.producer(region.outputs()[index]) {
                piece = self.requantized(piece, region.node(id), "QuantizeLinear", &values)?;
            }
            if !takes_whole_windows(region, self.walk, index)? {
                piece = self.cropped(piece, &ty, offset)?;
            }
            results.push(piece);
        }
        for result in results {
            self.inner.edit.add_output(result);
        }
        Ok(())
    }

    /// This trip's window on the operand in a slot.
    fn window(&mut self, whole: ValueId, slot: usize, start: ValueId, joins: &Joins) -> Result<ValueId> {
        let Walk {
            chunking,
            region,
            window,
            ..
        } = self.walk;
        let ty = region.type_of(region.inputs()[slot]);
        let (axis, pace) = self.walk.cut(ty)?;
        let mut indices = self.indices(start, &pace, &chunking.type_at(ty, window).shape[axis])?;
        if let Some(kept) = &chunking.kept {
            let last = &self.outer.graph().type_of(whole).shape[axis] - 1;
            indices = self.with("Add", indices, kept.operand_leads[slot])?;
            indices = self.kept("Less", indices, last)?;
            indices = self.kept("Greater", indices, 0.into())?;
        }
        let Some(stacked) = joins.stacked(whole) else {
            let whole = self.outside(whole);
            return self.inner.gather(whole, axis, indices);
        };
        let [rows, all] = [stacked.rows, stacked.indices].map(|value| self.outside(value));
        let indices = self.inner.gather(all, axis, indices)?;
        self.inner.gather(rows, 0, indices)
    }

    /// The same signed levels, dequantized and quantized again at the scale of `neighbour`, if that is an `op` with one scale.
    fn requantized(&mut self, levels: ValueId, neighbour: &Node, op: &str, values: &ValueMap) -> Result<ValueId> {
        let graph = self.inner.graph();
        let is_scalar = |&value: &ValueId| graph.type_of(value).rank() == 0 && graph.fact(value).data().is_some();
        let [scale, zero] = [1, 2].map(|slot| values.get(neighbour.operand(slot)?).filter(is_scalar));
        let has_convolution = self.walk.region.nodes().any(|(_, node)| node.op == "Conv");
        let (true, Some(scale), Some(zero)) = (neighbour.op == op && has_convolution, scale, zero) else {
            return Ok(levels);
        };
        if (graph.type_of(levels).dtype, graph.type_of(scale).dtype) != (DType::I8, DType::F32) {
            return Ok(levels);
        }
        let numbers = self.inner.op("DequantizeLinear", [levels, scale, zero])?;
        // The runtime would drop the two if they were neighbours.
        let numbers = self.inner.op("Sum", [numbers])?;
        self.inner.op("QuantizeLinear", [numbers, scale, zero])
    }

    /// The next state and the window of a node that keeps a halo.
    fn keep(&mut self, keep: Keep, operands: &[ValueId]) -> Result<[ValueId; 2]> {
        let &[state, piece, ..] = operands else {
            bail!("a kept halo lacks its piece")
        };
        let ty = self.inner.graph().type_of(piece).clone();
        let held = self.inner.graph().type_of(state).shape[keep.axis].clone();
        let fresh = &ty.shape[keep.axis];
        let both = self
            .inner
            .value(Node::new("Concat", [state, piece]).with_attr("axis", keep.axis as i64))?;
        let last = self.inner.range(&held)?;
        let last = self.with("Add", last, fresh)?;
        let next = self.inner.gather(both, keep.axis, last)?;
        let length = &held + fresh - keep.drop as i64;
        let mut window = both;
        if keep.drop > 0 {
            window = self.inner.prefix(both, keep.axis, &length)?;
        }
        if let (Some(fill), &[_, _, first, extent]) = (keep.fill, operands) {
            let places = self.indices(first, &(keep.pace as i64).into(), &length)?;
            let places = self.with("Add", places, keep.lead)?;
            let is_past_start = self.with("Greater", places, -1)?;
            let is_before_end = self.inner.op("Less", [places, extent])?;
            let is_inside = self.inner.op("And", [is_past_start, is_before_end])?;
            let is_inside = self.inner.reshape(is_inside, &column(keep.axis, ty.rank()))?;
            let fill = scalar(&mut self.inner, ty.dtype, fill)?;
            window = self.inner.op("Where", [is_inside, window, fill])?;
        }
        Ok([next, window])
    }

    /// What stands for a value that the region reads whole, as `capture`.
    fn captured(&mut self, value: ValueId, capture: ValueId) -> Result<ValueId> {
        let graph = self.outer.graph();
        let is_for_integer_kernel =
            |&id: &NodeId| is_dequantized_weight(graph, id) && !meets_floats(&self.walk.region, capture);
        let Some(id) = graph.producer(value).filter(is_for_integer_kernel) else {
            return Ok(self.outside(value));
        };
        let mut copy = graph.node(id).clone();
        let mut members = self.walk.region.nodes();
        let is_filter = members.any(|(_, member)| member.op == "Conv" && member.inputs.contains(&Some(capture)));
        for (slot, operand) in copy.clone().reads() {
            let mut operand = self.outside(operand);
            if is_filter {
                operand = self.own(operand)?;
            }
            copy.set_operand(slot, operand);
        }
        self.inner.value(copy)
    }

    /// Whether a member would lose its fast kernel with weights from outside.
    fn needs_own_weights(&self, member: &Node) -> bool {
        let is_nested = !self.outer.graph().captures().is_empty();
        matches!(member.op.as_str(), "Conv" | "QLinearConv") || (is_nested && needs_packing(member))
    }

    /// A captured weight in a form that the runtime folds into one of the body's own.
    fn own(&mut self, value: ValueId) -> Result<ValueId> {
        let graph = self.inner.graph();
        let ty = graph.type_of(value).clone();
        if !graph.captures().contains(&value) || ty.fixed_shape().is_none() || ty.dtype.bits() < 8 {
            return Ok(value);
        }
        self.inner.reshape(value, &ty.shape)
    }

    /// A value of the outer graph: a copy if it is a small constant, and otherwise a capture.
    fn outside(&mut self, value: ValueId) -> ValueId {
        let graph = self.outer.graph();
        let name = graph.name_of(value);
        let fact = graph.fact(value);
        let data = fact
            .data()
            .filter(|_| fact.is_small() && !is_hidden_zero_point(graph, value));
        let copy = data.and_then(|data| self.inner.constant(data.clone()).ok());
        copy.unwrap_or_else(|| match self.captures.iter().position(|&other| other == value) {
            Some(position) => self.inner.graph().captures()[position],
            None => {
                self.captures.push(value);
                self.inner.edit.add_capture(name, fact.clone())
            }
        })
    }

    fn size(&mut self, dim: &Dim) -> Result<ValueId> {
        match dim.fixed() {
            Some(_) => self.inner.size(dim),
            None => self.outer.size(dim).map(|size| self.outside(size)),
        }
    }

    fn with(&mut self, op: &str, value: ValueId, dim: impl Into<Dim>) -> Result<ValueId> {
        let size = self.size(&dim.into())?;
        self.inner.op(op, [value, size])
    }

    /// `value` where it is `Less` or `Greater` than `limit`, and otherwise `limit`. `Min` takes integers only from opset 12.
    fn kept(&mut self, comparison: &str, value: ValueId, limit: Dim) -> Result<ValueId> {
        let is_within = self.with(comparison, value, &limit)?;
        let limit = self.size(&limit)?;
        self.inner.op("Where", [is_within, value, limit])
    }

    /// The unit at which this trip's window starts, and its chunk's offset in that.
    fn position(&mut self, trip: ValueId) -> Result<(ValueId, ValueId)> {
        let chunking = &self.walk.chunking;
        let mut first = self.with("Mul", trip, &self.walk.size)?;
        if let Some(kept) = &chunking.kept {
            first = self.with("Sub", first, kept.warm_up as i64)?;
        }
        let mut start = first;
        if chunking.halo[0] > 0 {
            start = self
                .with("Sub", first, chunking.halo[0] as i64)
                .and_then(|start| self.kept("Greater", start, 0.into()))?;
        }
        if !self.walk.is_even {
            let last_start = self.last_start()?;
            start = self.kept("Less", start, last_start)?;
        }
        Ok((start, self.inner.op("Sub", [first, start])?))
    }

    /// The unit at which the last window starts. Within a subgraph, the length may be at hand where its terms are not.
    fn last_start(&mut self) -> Result<Dim> {
        let Walk { chunking, window, .. } = self.walk;
        let last_start = &chunking.length - window;
        let by_terms = self.size(&last_start);
        if by_terms.is_err() {
            let operands = [self.outer.size(&chunking.length)?, self.outer.size(window)?];
            let difference = self.outer.op("Sub", operands)?;
            self.outer.remember(last_start.clone(), difference);
        }
        Ok(last_start)
    }

    /// `count` indices in a row, from the unit `start` on.
    fn indices(&mut self, start: ValueId, pace: &Dim, count: &Dim) -> Result<ValueId> {
        let range = match count.fixed() {
            Some(_) => self.inner.range(count)?,
            None => self.outer.range(count).map(|range| self.outside(range))?,
        };
        let first = if *pace == 1 {
            start
        } else {
            self.with("Mul", start, pace)?
        };
        self.inner.op("Add", [range, first])
    }

    /// The chunk's own stretch of a result, whose type in the region is `ty`. Past the end, the last element repeats.
    fn cropped(&mut self, result: ValueId, ty: &Type, offset: ValueId) -> Result<ValueId> {
        let (axis, pace) = self.walk.cut(ty)?;
        let indices = self.indices(offset, &pace, &(&pace * &self.walk.size))?;
        let indices = self.kept(
            "Less",
            indices,
            &self.walk.chunking.type_at(ty, &self.walk.window).shape[axis] - 1,
        )?;
        self.inner.gather(result, axis, indices)
    }

    /// An operand of a sum, whose type in the region is `ty`, with zeros for what an earlier chunk has counted.
    fn masked(&mut self, operand: ValueId, ty: &Type, offset: ValueId) -> Result<ValueId> {
        let Some((axis, pace)) = self.walk.chunking.cut(ty) else {
            return Ok(operand);
        };
        let back = self.inner.op("Neg", [offset])?;
        let places = self.indices(back, &pace, &(&pace * &self.walk.window))?;
        let is_counted = self
            .with("Less", places, 0)
            .and_then(|is_counted| self.inner.reshape(is_counted, &column(axis, ty.rank())))?;
        let zero = scalar(&mut self.inner, ty.dtype, 0.0)?;
        self.inner.op("Where", [is_counted, zero, operand])
    }
}

/// The shape of a vector that lies along one axis of a tensor.
fn column(axis: usize, rank: usize) -> Vec<Dim> {
    (axis..rank)
        .map(|other| if other == axis { -1 } else { 1 }.into())
        .collect()
}

fn spell_pads(node: &mut Node, pads: Vec<i64>) {
    node.attrs.remove("auto_pad");
    node.attrs.remove("ceil_mode");
    node.attrs.insert("pads".into(), pads.into());
    if node.op == "Pad" {
        node.attrs.remove("axes");
        node.inputs.truncate(3);
        if let Some(listed) = node.inputs.get_mut(1) {
            *listed = None;
        }
    }
}
