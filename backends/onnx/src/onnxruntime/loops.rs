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
//! - **A value that was dequantized and then moved is copied before the body reads it.** The runtime would put a
//!   quantizer between the two, and aborts since a capture is no operand.

use lowtide_core::ir::{DType, Dim, Editor, Graph, Node, NodeId, Tensor, Type, ValueId};
use lowtide_core::op::{Part, Site};
use lowtide_core::{Error, Result, bail};
use lowtide_ops::{Builder, Chunking};

/// The bytes in which the runtime collects the results of each trip, before it copies them into one.
///
/// A region is counted as the loop that it will be, which also holds the start of each total and the total so far.
pub(super) fn scratch(site: &Site) -> u64 {
    let node = site.node();
    let bytes = |index| site.output(index).and_then(|ty| ty.bytes_at(site.sizes())).unwrap_or(0);
    if node.op == "Loop" {
        // The operands are the count, the condition and what is carried. The outputs after those are stacked.
        let carried = node.inputs.len().saturating_sub(2);
        return (carried..node.outputs().len()).map(bytes).sum();
    }
    if node.op != lowtide_ops::CHUNKED {
        return 0;
    }
    let Ok((chunking, _)) = Chunking::of(site) else {
        return 0;
    };
    let copies = |part: &Part| if matches!(part, Part::Along(_)) { 1 } else { 2 };
    chunking
        .parts
        .iter()
        .enumerate()
        .map(|(index, part)| copies(part) * bytes(index))
        .sum()
}

/// Whether a node pools in a way whose windows the specification, ONNX's shape inference and the runtime's kernel do not
/// all count alike. The exact shapes of a loop would bring that to light, and the model would fail.
fn has_disputed_shape(site: &Site) -> bool {
    let [kernel, strides, pads, dilations] =
        ["kernel_shape", "strides", "pads", "dilations"].map(|name| site.ints(name).unwrap_or_default());
    let auto_pad = site.text("auto_pad").unwrap_or("NOTSET");
    let may_start_in_padding = |(axis, &length): (usize, &i64)| {
        pads.get(kernel.len() + axis)
            .unwrap_or(&0)
            .saturating_add(*strides.get(axis).unwrap_or(&1))
            > length
    };
    let disputes_last = site.int("ceil_mode").is_some_and(|ceil_mode| ceil_mode != 0)
        && (auto_pad != "NOTSET" || kernel.iter().enumerate().any(may_start_in_padding));
    // The kernel pads for a window as if it were not dilated.
    let disputes_padding = auto_pad.starts_with("SAME") && dilations.iter().any(|&dilation| dilation > 1);
    site.node().op.ends_with("Pool") && (disputes_last || disputes_padding)
}

/// Whether a value comes from a `DequantizeLinear` by way of ops that the runtime carries quantization through.
fn is_moved_dequantized(graph: &Graph, mut value: ValueId) -> bool {
    const MOVES: [&str; 6] = ["MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];
    let mut is_moved = false;
    while let Some(id) = graph.producer(value) {
        let node = graph.node(id);
        if MOVES.contains(&node.op.as_str()) {
            is_moved = true;
        } else if !graph.site(id).is_copy() {
            return is_moved && node.op == "DequantizeLinear";
        }
        let Some(source) = node.operand(0) else { break };
        value = source;
    }
    false
}

/// Checks that a graph can bear loops.
pub(super) fn require_undisputed_shapes(graph: &Graph) -> Result<()> {
    for graph in graph.with_bodies() {
        if let Some((pool, _)) = graph.nodes().find(|&(id, _)| has_disputed_shape(&graph.site(id))) {
            bail!(
                "ONNX Runtime may infer another shape for `{}` than it computes",
                graph.label(pool)
            );
        }
    }
    Ok(())
}

/// Gives the loop that takes the node's place.
pub(super) fn lower(edit: &mut Editor, id: NodeId) -> Result<NodeId> {
    let graph = edit.graph();
    let mut node = graph.node(id).clone();
    let (chunking, region) = Chunking::of(&graph.site(id)).map(|(chunking, region)| (chunking, region.clone()))?;
    let stem = graph.label(id).to_owned();

    let outer = &mut Builder::new(edit, Some(id), &stem, node.reads().map(|(_, value)| value).collect());
    for (slot, value) in node.reads().collect::<Vec<_>>() {
        if is_moved_dequantized(outer.graph(), value) {
            node.set_operand(slot, outer.op("Sum", [value])?);
        }
    }
    let window = chunking.longest_window();
    let size = chunking.length.minimum(&(chunking.size as i64).into());
    let trips = ((&chunking.length - 1) / chunking.size as i64 + 1).maximum(&1.into());
    let is_even = &trips * &size == chunking.length && window == size;
    let walk = Walk {
        chunking,
        region,
        window,
        size,
        trips,
        is_even,
    };
    let (body, captures) = super::trip::body(&walk, outer, &node, &format!("{stem}/trip"))?;

    let (joined, totals) = walk.outputs();
    // The runtime cannot inline a branch that holds a loop without a condition.
    let always = outer.constant(Tensor::from_ints(DType::Bool, Vec::new(), [1])?)?;
    let mut operands = vec![Some(walk.count_trips(outer)?), Some(always)];
    for (_, part, ty) in &totals {
        let start = match part {
            Part::Max => f64::NEG_INFINITY,
            Part::Min => f64::INFINITY,
            _ => 0.0,
        };
        let start = outer.constant(Tensor::from_floats(ty.dtype, Vec::new(), [start])?)?;
        operands.push(Some(
            outer
                .list(&ty.shape)
                .and_then(|shape| outer.op("Expand", [start, shape]))?,
        ));
    }
    let mut looped = Node::new("Loop", operands);
    looped.captures = captures;
    looped.recomputed = node.recomputed;
    looped.bodies.insert("body".into(), body.into());
    let name = format!("{stem}/chunks");
    let results = outer.add(looped, vec![name.as_str(); joined.len() + totals.len()])?;
    let looped = outer.graph().producer(results[0]).unwrap_or(id);

    let mut replacements = Vec::new();
    for ((index, part, ty), result) in totals.into_iter().chain(joined).zip(results) {
        let Some(old) = node.output(index) else { continue };
        let whole = outer.graph().type_of(old).clone();
        replacements.push((old, walk.finish(outer, result, part, &ty, &whole)?));
    }
    edit.replace_nodes(&[id], &replacements)?;
    Ok(looped)
}

/// Removes those of `values` that are constants, and that nothing reads now that the loops have their own.
pub(super) fn remove_unread_constants(edit: &mut Editor, values: &[ValueId]) {
    let graph = edit.graph();
    let mut is_read = graph.value_map(false);
    for (_, value) in graph.nodes().flat_map(|(_, node)| node.reads()) {
        is_read[value] = true;
    }
    let unread = values
        .iter()
        .filter(|&&value| !is_read[value] && !graph.is_output(value));
    let constants: Vec<_> = unread
        .filter_map(|&value| graph.producer(value))
        .filter(|&id| graph.site(id).is_constant())
        .collect();
    for id in constants {
        edit.remove(id);
    }
}

/// The position, the part and the type in the region of some of its outputs.
type Outputs = Vec<(usize, Part, Type)>;

pub(super) struct Walk {
    pub chunking: Chunking,
    pub region: Graph,
    /// The units in every window and in every chunk, and the number of chunks.
    pub window: Dim,
    pub size: Dim,
    trips: Dim,
    /// Whether the windows tile the axis, so that each is its chunk.
    pub is_even: bool,
}

impl Walk {
    /// The outputs that are joined, and those that are totals.
    pub fn outputs(&self) -> (Outputs, Outputs) {
        let outputs = self.region.outputs().iter().zip(&self.chunking.parts).enumerate();
        outputs
            .map(|(index, (&output, &part))| (index, part, self.region.type_of(output).clone()))
            .partition(|(_, part, _)| matches!(part, Part::Along(_)))
    }

    /// The number of trips. Within a subgraph, the length may be at hand where the names in it are not.
    fn count_trips(&self, outer: &mut Builder) -> Result<ValueId> {
        outer.size(&self.trips).or_else(|_| {
            let size = self.chunking.size as i64;
            let dividend = outer.size(&(&self.chunking.length + (size - 1)))?;
            let divisor = outer.size(&size.into())?;
            let count = outer.op("Div", [dividend, divisor])?;
            outer.remember((&self.chunking.length - 1) / size + 1, count);
            outer.size(&self.trips)
        })
    }

    pub fn cut(&self, ty: &Type) -> Result<(usize, Dim)> {
        self.chunking
            .cut(ty)
            .ok_or_else(|| Error::new(format!("{ty} is no chunk")))
    }

    /// Makes an output, of type `whole`, of what the loop gives for it.
    fn finish(&self, outer: &mut Builder, mut result: ValueId, part: Part, ty: &Type, whole: &Type) -> Result<ValueId> {
        if part == Part::Mean {
            let window = outer.size(&self.window)?;
            let window = outer.cast(window, whole.dtype)?;
            // The runtime gives 0 for the mean of nothing.
            let length = outer.size(&self.chunking.length.maximum(&1.into()))?;
            let length = outer.cast(length, whole.dtype)?;
            return outer
                .op("Div", [window, length])
                .and_then(|share| outer.op("Mul", [result, share]));
        }
        let Part::Along(axis) = part else { return Ok(result) };
        // The runtime does not know the number of trips ahead, and so not that this is zero.
        let zero = outer
            .op("Size", [result])
            .and_then(|size| outer.op("Sub", [size, size]))?;
        if whole.shape[..axis].iter().any(|dim| *dim != 1) {
            let order = (1..=axis)
                .chain([0])
                .chain(axis + 1..=whole.rank())
                .map(|axis| axis as i64);
            result = outer.value(Node::new("Transpose", [result]).with_attr("perm", order.collect::<Vec<_>>()))?;
        }
        let mut padded = whole.shape.to_vec();
        padded[axis] = &self.trips * &self.size * self.cut(ty)?.1;
        // Before `allowzero`, a 0 stands for the operand's own length, so each axis has to keep its position.
        let keeps_rank = outer.graph().opset() < Builder::OPSET_OF_ALLOWZERO && whole.fixed_shape().is_none();
        let mut asked = padded.clone();
        if keeps_rank {
            asked.insert(axis, 1.into());
        }
        let hidden = outer.list(&asked).and_then(|shape| outer.op("Add", [shape, zero]))?;
        let mut reshape = Node::new("Reshape", [result, hidden]);
        outer.take_zeros_literally(&mut reshape);
        result = outer.value(reshape)?;
        if keeps_rank {
            result = outer.value(Node::new("Squeeze", [result]).with_attr("axes", vec![axis as i64]))?;
        }
        if padded[axis] != whole.shape[axis] {
            result = outer.prefix(result, axis, &whole.shape[axis])?;
        }
        if outer.graph().type_of(result) == whole {
            Ok(result)
        } else {
            outer.reshape(result, &whole.shape)
        }
    }
}
