//! One trip of the `Loop` that a chunked region becomes. [`loops`](super::loops) says why it has this form.

use lowtide_core::ir::{DType, Dim, Editor, Graph, Node, NodeId, Tensor, Type, ValueId, ValueMap};
use lowtide_core::op::Part;
use lowtide_core::{Result, ensure};
use lowtide_ops::Builder;

use super::loops::Walk;

/// The body of the loop that `node` becomes, and the values of `outer` that it captures.
pub(super) fn body(walk: &Walk, outer: &mut Builder, node: &Node, stem: &str) -> Result<(Graph, Vec<ValueId>)> {
    let mut body = outer.graph().empty_like("chunk");
    let mut edit = body.edit();
    let mut trip = Trip {
        walk,
        outer,
        inner: Builder::new(&mut edit, None, stem, Vec::new()),
        captures: Vec::new(),
    };
    trip.build(node, stem)?;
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
    fn build(&mut self, node: &Node, stem: &str) -> Result<()> {
        let Walk {
            chunking,
            region,
            window,
            ..
        } = self.walk;
        let scalar = |dtype| Type::new(dtype, [0_i64; 0]);
        let trip = self.inner.edit.add_input("trip", scalar(DType::I64));
        let goes_on = self.inner.edit.add_input("goes_on", scalar(DType::Bool));
        let (joined, totals) = self.walk.outputs();
        // A dimension may be named after its value, and is then one size in the whole model.
        let name = format!("{stem}/so_far");
        let so_far: Vec<_> = totals
            .iter()
            .map(|(_, _, ty)| self.inner.edit.add_input(&name, ty.clone()))
            .collect();
        let (start, offset) = self.position(trip)?;

        let mut values = ValueMap::default();
        for (&input, &whole) in region.inputs().iter().zip(node.inputs.iter().flatten()) {
            let (axis, pace) = self.walk.cut(region.type_of(input))?;
            let ty = chunking.type_at(region.type_of(input), window);
            let whole = self.outside(whole);
            let indices = self.indices(start, &pace, &ty.shape[axis])?;
            values.insert(input, self.inner.gather(whole, axis, indices)?);
        }
        for (&inner, &outer) in region.captures().iter().zip(&node.captures) {
            values.insert(inner, self.outside(outer));
        }
        let terms = totals
            .iter()
            .filter(|(_, part, _)| matches!(part, Part::Sum | Part::Mean) && !self.walk.is_even);
        let summing: Vec<_> = terms
            .filter_map(|&(index, ..)| region.producer(region.outputs()[index]))
            .collect();
        for (id, member) in region.nodes() {
            let mut operands: Vec<_> = member.reads().map(|(_, value)| values[value]).collect();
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
            for operand in operands.iter_mut().skip(1).filter(|_| member.op == "Conv") {
                let shape = self.inner.graph().type_of(*operand).shape.clone();
                if self.inner.graph().captures().contains(operand) && shape.iter().all(|dim| dim.fixed().is_some()) {
                    *operand = self.inner.reshape(*operand, &shape)?;
                }
            }
            let mut copy = member.clone();
            for ((slot, _), operand) in member.reads().zip(operands) {
                copy.set_operand(slot, operand);
            }
            add_retyped(
                copy,
                region,
                id,
                &mut self.inner.edit,
                &|ty| chunking.type_at(ty, window),
                &mut values,
            )?;
        }

        let mut results = vec![self.inner.op("Identity", [goes_on])?];
        let result = |index: usize| values[region.outputs()[index]];
        for ((index, part, _), so_far) in totals.into_iter().zip(so_far) {
            let op = match part {
                Part::Max => "Max",
                Part::Min => "Min",
                _ => "Add",
            };
            results.push(self.inner.op(op, [so_far, result(index)])?);
        }
        for (index, _, ty) in joined {
            results.push(self.cropped(result(index), &ty, offset)?);
        }
        for result in results {
            self.inner.edit.add_output(result);
        }
        Ok(())
    }

    /// A value of the outer graph: a copy if it is a small constant, and otherwise a capture.
    fn outside(&mut self, value: ValueId) -> ValueId {
        let graph = self.outer.graph();
        let name = graph.name_of(value);
        let fact = graph.fact(value);
        let data = fact
            .data()
            .filter(|_| fact.is_small() && graph.producer(value).is_some());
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
        let first = self.with("Mul", trip, chunking.size as i64)?;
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
        if self.walk.is_even {
            return Ok(result);
        }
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
        let column: Vec<Dim> = (axis..ty.rank())
            .map(|other| if other == axis { -1 } else { 1 }.into())
            .collect();
        let is_counted = self
            .with("Less", places, 0)
            .and_then(|is_counted| self.inner.reshape(is_counted, &column))?;
        let zero = self.inner.constant(Tensor::from_floats(ty.dtype, Vec::new(), [0.0])?)?;
        self.inner.op("Where", [is_counted, zero, operand])
    }
}

/// Adds `copy`, which is made of a node of `from`, with every type changed, in its subgraphs too.
fn add_retyped(
    mut copy: Node,
    from: &Graph,
    id: NodeId,
    edit: &mut Editor,
    retype: &dyn Fn(&Type) -> Type,
    values: &mut ValueMap,
) -> Result<()> {
    let original = from.node(id);
    for (name, old) in &original.bodies {
        let mut body = old.empty_like(old.name());
        let mut body_edit = body.edit();
        let mut inner = ValueMap::default();
        for &input in old.inputs() {
            inner.insert(
                input,
                body_edit.add_input(old.name_of(input), retype(old.type_of(input))),
            );
        }
        for (&capture, &source) in old.captures().iter().zip(&copy.captures) {
            inner.insert(
                capture,
                body_edit.add_capture(old.name_of(capture), edit.graph().fact(source).clone()),
            );
        }
        for (member, _) in old.nodes() {
            add_retyped(
                old.mapped_node(member, &inner)?,
                old,
                member,
                &mut body_edit,
                retype,
                &mut inner,
            )?;
        }
        for &output in old.outputs() {
            body_edit.add_output(inner[output]);
        }
        copy.bodies.insert(name.clone(), body.into());
    }
    let types = original
        .outputs()
        .iter()
        .map(|output| output.map(|value| retype(from.type_of(value))));
    let outputs = from
        .outputs_like(id)
        .into_iter()
        .zip(types)
        .map(|(output, ty)| output.retyped(ty));
    let added = edit.push(copy, outputs)?;
    values.insert_results(original, edit.graph().node(added));
    Ok(())
}
