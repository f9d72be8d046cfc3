//! Turns a chunked region into a `Loop`, in the form that ONNX Runtime runs in the least memory and time.
//!
//! - **A loop, not copies of the body.** The runtime would run copies side by side, and pack the weights for each.
//! - **Every window has one length.** A loop can only stack results of one shape, so the last window reaches back
//!   instead of ending short. What it repeats is cut off a result, or masked out of a sum.
//! - **Windows are gathered, not sliced.** The shape of a `Gather` follows from those of its operands, so the body has
//!   exact shapes for anyone who reads the file.
//! - **The shape of a joined result is hidden.** The runtime hands a buffer on to the next value of the same known shape,
//!   and holds it all the while in between.
//! - **Weights stay outside the body.** The runtime keeps a second copy of a subgraph's own weights.
//! - **A convolution reads its weights through a `Reshape` to the same shape.** It gets the runtime's fast blocked
//!   layout only if they belong to the graph that it is in, and they do once the runtime has folded the `Reshape`.

use lowtide_core::ir::{DType, Dim, Editor, Graph, IdMap, Node, NodeId, Output, Tensor, Type, ValueId};
use lowtide_core::op::{Part, Site};
use lowtide_core::{Error, Result, bail, ensure};
use lowtide_ops::Chunking;

use crate::builder::{Builder, FIRST_OPSET};

/// The bytes in which the runtime collects the results of each trip, before it copies them into one.
///
/// A region is counted as the loop that it will be, which also holds the start of each total and the total so far.
pub(super) fn scratch(site: &Site) -> u64 {
    let node = site.node();
    let parts =
        (node.op == lowtide_ops::CHUNKED).then(|| Chunking::of(site).ok()).flatten().map(|(walk, _)| walk.parts);
    let copies = |index: usize| match &parts {
        Some(parts) => 2 - u64::from(matches!(parts[index], Part::Along(_))),
        None => u64::from(node.op == "Loop" && index + 2 >= node.inputs.len()),
    };
    let results = node.results().map(|(index, _)| (index, copies(index))).filter(|&(_, copies)| copies > 0);
    results.filter_map(|(index, copies)| Some(copies * site.output(index)?.bytes_at(site.sizes())?)).sum()
}

/// Whether a node pools with `ceil_mode`, in a way whose last window the specification, ONNX's shape inference and the
/// runtime's kernel do not all count. The exact shapes of a loop would bring that to light, and the model would not load.
fn has_disputed_shape(site: &Site) -> bool {
    let [kernel, strides, pads] = ["kernel_shape", "strides", "pads"].map(|name| site.ints(name).unwrap_or_default());
    let may_start_in_padding = |(axis, &length): (usize, &i64)| {
        pads.get(kernel.len() + axis).unwrap_or(&0).saturating_add(*strides.get(axis).unwrap_or(&1)) > length
    };
    site.int("ceil_mode").is_some_and(|ceil_mode| ceil_mode != 0)
        && (site.text("auto_pad").is_some_and(|mode| mode != "NOTSET")
            || kernel.iter().enumerate().any(may_start_in_padding))
}

/// Gives the loop that takes the node's place.
pub(super) fn lower(edit: &mut Editor, id: NodeId) -> Result<NodeId> {
    let (graph, node) = (edit.graph(), edit.graph().node(id).clone());
    ensure!(graph.opset() >= FIRST_OPSET, "a chunked region needs opset {FIRST_OPSET} or later");
    for graph in graph.with_bodies() {
        if let Some((pool, _)) = graph.nodes().find(|&(id, _)| has_disputed_shape(&graph.site(id))) {
            bail!("ONNX Runtime may infer another shape for `{}` than it computes", graph.label(pool));
        }
    }
    let (chunking, region) = Chunking::of(&graph.site(id)).map(|(chunking, region)| (chunking, region.clone()))?;
    let (stem, body) = (graph.label(id).to_owned(), &mut Graph::new("chunk", graph.opset(), graph.sizes().clone()));

    let outer = &mut Builder::new(edit, Some(id), &stem, node.inputs.iter().flatten().copied().collect());
    let (window, size) = (chunking.longest_window(), chunking.length.minimum(&(chunking.size as i64).into()));
    let trips = ((&chunking.length - 1) / chunking.size as i64 + 1).maximum(&1.into());
    let is_even = &trips * &size == chunking.length && window == size;
    let walk = Walk { chunking, region, window, size, trips, is_even };
    let mut body_edit = body.edit();
    let inner = Builder::new(&mut body_edit, None, &format!("{stem}/trip"), Vec::new());
    let mut trip = Trip { walk: &walk, outer, inner, captures: Vec::new() };
    trip.build(&node)?;
    let captures = trip.captures;

    let (joined, totals): (Vec<_>, Vec<_>) = walk.outputs().partition(|(_, part, _)| matches!(part, Part::Along(_)));
    let mut operands = vec![Some(outer.size(&walk.trips)?), None];
    for (_, part, ty) in &totals {
        let start =
            [(Part::Max, f64::NEG_INFINITY), (Part::Min, f64::INFINITY)].into_iter().find(|(kind, _)| kind == part);
        let start = outer.constant(Tensor::from_floats(ty.dtype, Vec::new(), [start.map_or(0.0, |start| start.1)])?)?;
        operands.push(Some(outer.list(&ty.shape).and_then(|shape| outer.op("Expand", [start, shape]))?));
    }
    let mut looped = Node::new("Loop", operands);
    (looped.captures, looped.recomputed) = (captures, node.recomputed);
    crate::dce::remove_dead_nodes(body);
    body.edit().finish()?;
    looped.bodies.insert("body".into(), body.clone().into());
    let name = format!("{stem}/chunks");
    let results = outer.add(looped, vec![name.as_str(); joined.len() + totals.len()])?;
    let looped = outer.graph().producer(results[0]).unwrap_or(id);

    let mut renamed = Vec::new();
    for ((index, part, ty), result) in totals.into_iter().chain(joined).zip(results) {
        let Some(old) = node.output(index) else { continue };
        let whole = outer.graph().type_of(old).clone();
        renamed.push((walk.finish(outer, result, part, &ty, &whole)?, outer.graph().name_of(old).to_owned()));
        outer.edit.replace_value(old, renamed[renamed.len() - 1].0)?;
    }
    edit.remove(id);
    renamed.into_iter().for_each(|(value, name)| edit.rename(value, &name));
    remove_unread_constants(edit, &node.captures);
    Ok(looped)
}

/// Removes those of `values` that are constants, and that nothing reads now that the body has its own.
fn remove_unread_constants(edit: &mut Editor, values: &[ValueId]) {
    let graph = edit.graph();
    let mut is_read = graph.value_map(false);
    graph.nodes().flat_map(|(_, node)| node.reads()).for_each(|(_, value)| is_read[value] = true);
    let unread = values.iter().filter(|&&value| !is_read[value] && !graph.is_output(value));
    let constants: Vec<_> =
        unread.filter_map(|&value| graph.producer(value)).filter(|&id| graph.site(id).is_constant()).collect();
    constants.into_iter().for_each(|id| edit.remove(id));
}

struct Walk {
    chunking: Chunking,
    region: Graph,
    /// The units in every window and in every chunk, and the number of chunks.
    window: Dim,
    size: Dim,
    trips: Dim,
    /// Whether the windows tile the axis, so that each is its chunk.
    is_even: bool,
}

impl Walk {
    /// The position, the part and the type in the region of each output.
    fn outputs(&self) -> impl Iterator<Item = (usize, Part, Type)> {
        let outputs = self.region.outputs().iter().zip(&self.chunking.parts).enumerate();
        outputs.map(|(index, (&output, &part))| (index, part, self.region.type_of(output).clone()))
    }

    fn cut(&self, ty: &Type) -> Result<(usize, Dim)> {
        self.chunking.cut(ty).ok_or_else(|| Error::new(format!("{ty} is no chunk")))
    }

    /// Makes an output, of type `whole`, of what the loop gives for it.
    fn finish(&self, outer: &mut Builder, mut result: ValueId, part: Part, ty: &Type, whole: &Type) -> Result<ValueId> {
        if part == Part::Mean {
            let mut float = |dim| {
                let cast = Node::new("Cast", [outer.size(dim)?]).with_attr("to", onnx_number(whole.dtype)?);
                outer.value(cast)
            };
            let [window, length] = [float(&self.window)?, float(&self.chunking.length)?];
            return outer.op("Div", [window, length]).and_then(|share| outer.op("Mul", [result, share]));
        }
        let Part::Along(axis) = part else { return Ok(result) };
        // The runtime does not know the number of trips ahead, and so not that this is zero.
        let zero = outer.op("Size", [result]).and_then(|size| outer.op("Sub", [size, size]))?;
        if whole.shape[..axis].iter().any(|dim| *dim != 1) {
            let order = (1..=axis).chain([0]).chain(axis + 1..=whole.rank()).map(|axis| axis as i64);
            result = outer.value(Node::new("Transpose", [result]).with_attr("perm", order.collect::<Vec<_>>()))?;
        }
        let mut padded = whole.shape.to_vec();
        padded[axis] = &self.trips * &self.size * self.cut(ty)?.1;
        let hidden = outer.list(&padded).and_then(|shape| outer.op("Add", [shape, zero]))?;
        let mut reshape = Node::new("Reshape", [result, hidden]);
        outer.take_zeros_literally(&mut reshape);
        result = outer.value(reshape)?;
        if padded[axis] != whole.shape[axis] {
            result = outer.prefix(result, axis, &whole.shape[axis])?;
        }
        if outer.graph().type_of(result) == whole { Ok(result) } else { outer.reshape(result, &whole.shape) }
    }
}

fn onnx_number(dtype: DType) -> Result<i64> {
    lowtide_ops::dtype_to_onnx(dtype).map(i64::from).ok_or_else(|| Error::new(format!("ONNX has no {dtype}")))
}

/// The body of the loop, while it is built.
struct Trip<'a, 'b, 'c, 'd, 'e> {
    walk: &'a Walk,
    outer: &'a mut Builder<'b, 'c>,
    inner: Builder<'d, 'e>,
    captures: Vec<ValueId>,
}

impl Trip<'_, '_, '_, '_, '_> {
    fn build(&mut self, node: &Node) -> Result<()> {
        let Walk { chunking, region, window, .. } = self.walk;
        let scalar = |dtype| Type::new(dtype, [0_i64; 0]);
        let trip = self.inner.edit.add_input("trip", scalar(DType::I64));
        let goes_on = self.inner.edit.add_input("goes_on", scalar(DType::Bool));
        let (joined, totals): (Vec<_>, Vec<_>) =
            self.walk.outputs().partition(|(_, part, _)| matches!(part, Part::Along(_)));
        let so_far: Vec<_> = totals.iter().map(|(_, _, ty)| self.inner.edit.add_input("so_far", ty.clone())).collect();
        let (start, offset) = self.position(trip)?;

        let mut values = region.value_map(None);
        for (&input, &whole) in region.inputs().iter().zip(node.inputs.iter().flatten()) {
            let ((axis, pace), ty) =
                (self.walk.cut(region.type_of(input))?, chunking.type_at(region.type_of(input), window));
            let (whole, indices) = (self.outside(whole), self.indices(start, &pace, &ty.shape[axis])?);
            values[input] = Some(self.inner.gather(whole, axis, indices)?);
        }
        region
            .captures()
            .iter()
            .zip(&node.captures)
            .for_each(|(&inner, &outer)| values[inner] = Some(self.outside(outer)));
        let terms = totals.iter().filter(|(_, part, _)| matches!(part, Part::Sum | Part::Mean) && !self.walk.is_even);
        let summing: Vec<_> = terms.filter_map(|&(index, ..)| region.producer(region.outputs()[index])).collect();
        for (id, member) in region.nodes() {
            let mut operands: Vec<_> = member.reads().map(|(_, value)| values[value].unwrap_or(value)).collect();
            if summing.contains(&id) {
                ensure!(member.results().count() == 1, "`{}` cannot be summed in uneven chunks", region.label(id));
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
            copy_node(region, id, &operands, self.inner.edit, &|ty| chunking.type_at(ty, window), &mut values)?;
        }

        let mut results = vec![self.inner.op("Identity", [goes_on])?];
        let result = |index: usize| values[region.outputs()[index]].unwrap_or(trip);
        for ((index, part, _), so_far) in totals.into_iter().zip(so_far) {
            let op = [(Part::Max, "Max"), (Part::Min, "Min")].into_iter().find(|(kind, _)| *kind == part);
            results.push(self.inner.op(op.map_or("Add", |op| op.1), [so_far, result(index)])?);
        }
        for (index, _, ty) in joined {
            results.push(self.cropped(result(index), &ty, offset)?);
        }
        results.into_iter().for_each(|result| self.inner.edit.add_output(result));
        Ok(())
    }

    /// A value of the outer graph: a copy if it is a small constant, and otherwise a capture.
    fn outside(&mut self, value: ValueId) -> ValueId {
        let graph = self.outer.graph();
        let (name, fact) = (graph.name_of(value), graph.fact(value));
        let data = fact.data().filter(|_| fact.is_small() && graph.producer(value).is_some());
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
        let (is_within, limit) = (self.with(comparison, value, &limit)?, self.size(&limit)?);
        self.inner.op("Where", [is_within, value, limit])
    }

    /// The unit at which this trip's window starts, and its chunk's offset in that.
    fn position(&mut self, trip: ValueId) -> Result<(ValueId, ValueId)> {
        let Walk { chunking, window, .. } = self.walk;
        let first = self.with("Mul", trip, chunking.size as i64)?;
        let mut start = first;
        if chunking.halo[0] > 0 {
            start = self
                .with("Sub", first, chunking.halo[0] as i64)
                .and_then(|start| self.kept("Greater", start, 0.into()))?;
        }
        if !self.walk.is_even {
            start = self.kept("Less", start, &chunking.length - window)?;
        }
        Ok((start, self.inner.op("Sub", [first, start])?))
    }

    /// `count` indices in a row, from the unit `start` on.
    fn indices(&mut self, start: ValueId, pace: &Dim, count: &Dim) -> Result<ValueId> {
        let range = match count.fixed() {
            Some(_) => self.inner.range(count)?,
            None => self.outer.range(count).map(|range| self.outside(range))?,
        };
        let first = if *pace == 1 { start } else { self.with("Mul", start, pace)? };
        self.inner.op("Add", [range, first])
    }

    /// The chunk's own stretch of a result, whose type in the region is `ty`. Past the end, the last element repeats.
    fn cropped(&mut self, result: ValueId, ty: &Type, offset: ValueId) -> Result<ValueId> {
        if self.walk.is_even {
            return Ok(result);
        }
        let (axis, pace) = self.walk.cut(ty)?;
        let indices = self.indices(offset, &pace, &(&pace * &self.walk.size))?;
        let indices = self.kept("Less", indices, &self.walk.chunking.type_at(ty, &self.walk.window).shape[axis] - 1)?;
        self.inner.gather(result, axis, indices)
    }

    /// An operand of a sum, whose type in the region is `ty`, with zeros for what an earlier chunk has counted.
    fn masked(&mut self, operand: ValueId, ty: &Type, offset: ValueId) -> Result<ValueId> {
        let Some((axis, pace)) = self.walk.chunking.cut(ty) else { return Ok(operand) };
        let back = self.inner.op("Neg", [offset])?;
        let places = self.indices(back, &pace, &(&pace * &self.walk.window))?;
        let column: Vec<Dim> = (axis..ty.rank()).map(|other| if other == axis { -1 } else { 1 }.into()).collect();
        let is_counted = self.with("Less", places, 0).and_then(|is_counted| self.inner.reshape(is_counted, &column))?;
        let zero = self.inner.constant(Tensor::from_floats(ty.dtype, Vec::new(), [0.0])?)?;
        self.inner.op("Where", [is_counted, zero, operand])
    }
}

/// Adds a copy of a node, with these operands and with every type changed, in its subgraphs too.
fn copy_node(
    from: &Graph,
    id: NodeId,
    operands: &[ValueId],
    edit: &mut Editor,
    retype: &dyn Fn(&Type) -> Type,
    values: &mut IdMap<ValueId, Option<ValueId>>,
) -> Result<()> {
    let (original, mut node) = (from.node(id), from.node(id).clone());
    original.reads().zip(operands).for_each(|((slot, _), &operand)| node.set_operand(slot, operand));
    for (name, old) in &original.bodies {
        let (mut body, mut inner) = (Graph::new(old.name(), old.opset(), old.sizes().clone()), old.value_map(None));
        let mut body_edit = body.edit();
        for &input in old.inputs() {
            inner[input] = Some(body_edit.add_input(old.name_of(input), retype(old.type_of(input))));
        }
        for (&capture, &source) in old.captures().iter().zip(&node.captures) {
            inner[capture] = Some(body_edit.add_capture(old.name_of(capture), edit.graph().fact(source).clone()));
        }
        for (member, node) in old.nodes() {
            let operands: Vec<_> = node.reads().map(|(_, value)| inner[value].unwrap_or(value)).collect();
            copy_node(old, member, &operands, &mut body_edit, retype, &mut inner)?;
        }
        old.outputs().iter().filter_map(|&output| inner[output]).for_each(|output| body_edit.add_output(output));
        node.bodies.insert(name.clone(), body.into());
    }
    let declare = |output: &Option<ValueId>| -> Output {
        output.map_or("".into(), |value| (from.name_of(value), retype(from.type_of(value))).into())
    };
    let copy = edit.push(node, original.outputs().iter().map(declare))?;
    original.results().for_each(|(index, value)| values[value] = edit.graph().node(copy).output(index));
    Ok(())
}
