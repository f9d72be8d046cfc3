//! Turns a chunked region into a `Scan`, in the form that ONNX Runtime runs in the least memory and time.
//!
//! - **A loop, not copies of the body.** The runtime would run copies side by side, and pack the weights for each.
//! - **A `Scan`, not a `Loop`.** Its body writes each result straight into its place in the stack.
//! - **Every window has one length.** Only results of one shape can be stacked, so the last window reaches back
//!   instead of ending short. What it repeats is left out of a result, or masked out of a sum.
//! - **Windows are gathered, not sliced.** The shape of a `Gather` follows from those of its operands, so the body has
//!   exact shapes for anyone who reads the file.
//! - **The number of trips is hidden.** The runtime hands a buffer on to the next value of the same known shape,
//!   and holds it all the while in between.
//! - **The shape of what an activation overwrites is declared.** Otherwise the runtime gives it a buffer of its own.
//! - **Weights stay outside the body.** The runtime keeps a second copy of a subgraph's own weights.
//! - **But they are dequantized inside it.** The runtime finds an integer kernel only within one graph. For signed
//!   levels it also needs scales of that graph's own, and a quantizer and a dequantizer on either side of the kernel.
//! - **A convolution reads its weights through a `Reshape` to the same shape.** It gets the runtime's fast blocked
//!   layout only if they belong to the graph that it is in, and they do once the runtime has folded the `Reshape`.
//! - **So does an integer convolution, and in a nested loop a product with 4-bit weights.** The runtime packs a weight
//!   while loading only for its own graph and those just within it. Unpacked, these kernels take four times as long or more.
//! - **A value that was dequantized and then moved is copied before the body reads it.** The runtime would put a
//!   quantizer between the two, and aborts since a capture is no operand.

use lowtide_core::ir::{DType, Editor, Node, NodeId, Origin, Tensor, Type, ValueId};
use lowtide_core::op::Part;
use lowtide_core::{Result, ensure};
use lowtide_ops::{Builder, Chunking};
use rustc_hash::FxHashSet;

use super::join::Joins;
use super::quantized::{is_dequantized_weight, is_moved_dequantized};
use super::walk::Walk;

/// Gives the loop that takes the node's place.
pub(super) fn lower(edit: &mut Editor, id: NodeId, joins: &mut Joins) -> Result<NodeId> {
    let graph = edit.graph();
    let mut node = graph.node(id).clone();
    let (chunking, region) = Chunking::of(&graph.site(id)).map(|(chunking, region)| (chunking, region.clone()))?;
    // Sizes are named after values, so nested regions must not share a stem. They never share their `dim`.
    let mut stem = graph.label(id).to_owned();
    if chunking.dim != "chunk" {
        stem = format!("{stem}/{}", chunking.dim);
    }

    let sources = node.reads().flat_map(|(_, value)| joins.sources(value)).collect();
    let outer = &mut Builder::new(edit, Some(id), &stem, sources);
    for (slot, value) in node.reads().collect::<Vec<_>>() {
        if is_moved_dequantized(outer.graph(), value) {
            node.set_operand(slot, outer.op("Sum", [value])?);
        }
    }
    let length = node.inputs.get(chunking.windows(&region).len()).copied().flatten();
    if let Some(length) = length.filter(|&length| outer.graph().type_of(length).rank() == 0) {
        outer.remember(chunking.length.clone(), length);
    }
    let walk = Walk::new(outer, chunking, region)?;
    let (body, captures) = super::trip::body(&walk, outer, &node, joins, &format!("{stem}/trip"))?;

    let (joined, totals) = walk.outputs();
    let mut operands = Vec::new();
    for (_, part, ty) in &totals {
        let start = match part {
            Part::Max => f64::NEG_INFINITY,
            Part::Min => f64::INFINITY,
            _ => 0.0,
        };
        operands.push(filled(outer, ty, start)?);
    }
    for &state in walk.states() {
        operands.push(filled(outer, walk.region.type_of(state), 0.0)?);
    }
    let carried = operands.len();
    operands.push(trip_numbers(outer, &walk)?);
    let mut scan = Node::new("Scan", operands)
        .with_attr("num_scan_inputs", 1)
        .standing_for([&node]);
    scan.captures = captures;
    scan.recomputed = node.recomputed;
    scan.bodies.insert("body".into(), body.into());
    let name = format!("{stem}/chunks");
    let results = outer.add(scan, vec![name.as_str(); carried + joined.len()])?;
    let scan = outer.graph().producer(results[0]).unwrap_or(id);
    for &result in &results {
        let graph = outer.graph();
        let dtype = graph.type_of(result).dtype;
        let is_served = graph
            .node(scan)
            .def()
            .is_some_and(|def| def.operand_types(0).has(dtype, graph.opset()));
        ensure!(is_served, "a loop cannot give {dtype} at opset {}", graph.opset());
    }

    let mut replacements = Vec::new();
    for ((index, part, _), &total) in totals.into_iter().zip(&results) {
        let Some(old) = node.output(index) else { continue };
        let is_mean = part == Part::Mean;
        replacements.push((old, if is_mean { mean(outer, &walk, total)? } else { total }));
    }
    for ((index, ..), &stack) in joined.into_iter().zip(&results[carried..]) {
        let Some(old) = node.output(index) else { continue };
        replacements.push((old, joins.join(outer, &walk, index, stack, old)?));
    }
    edit.replace_nodes(&[id], &replacements)?;
    Ok(scan)
}

pub(super) fn scalar(builder: &mut Builder, dtype: DType, number: f64) -> Result<ValueId> {
    let tensor = if dtype.is_float() {
        Tensor::from_floats(dtype, Vec::new(), [number])?
    } else {
        let least = if dtype.name().starts_with('i') {
            -(1_i128 << (dtype.bits() - 1))
        } else {
            0
        };
        Tensor::from_ints(dtype, Vec::new(), [(number as i128).max(least)])?
    };
    builder.constant(tensor)
}

fn filled(outer: &mut Builder, ty: &Type, number: f64) -> Result<ValueId> {
    let number = scalar(outer, ty.dtype, number)?;
    let shape = outer.list(&ty.shape)?;
    outer.op("Expand", [number, shape])
}

/// The numbers of the trips. Where their count is fixed they come out of a `Loop`, which the runtime does not fold.
fn trip_numbers(outer: &mut Builder, walk: &Walk) -> Result<ValueId> {
    if walk.trips.fixed().is_none() {
        return outer.range(&walk.trips);
    }
    let mut body = outer.graph().empty_like("count");
    let mut edit = body.edit();
    let trip = edit.add_input("trip", Type::new(DType::I64, [0_i64; 0]));
    let goes_on = edit.add_input("goes_on", Type::new(DType::Bool, [0_i64; 0]));
    let mut inner = Builder::new(&mut edit, None, "count", Vec::new());
    for value in [goes_on, trip] {
        let copy = inner.op("Identity", [value])?;
        inner.edit.add_output(copy);
    }
    // The runtime cannot inline a branch that holds a loop without a condition.
    let operands = [outer.size(&walk.trips)?, scalar(outer, DType::Bool, 1.0)?];
    let mut counter = Node::new("Loop", operands);
    counter.bodies.insert("body".into(), body.into());
    outer.value(counter)
}

/// The mean of the whole, from the sum of the windows' means.
fn mean(outer: &mut Builder, walk: &Walk, sum: ValueId) -> Result<ValueId> {
    let dtype = outer.graph().type_of(sum).dtype;
    let window = outer.size(&walk.window)?;
    let window = outer.cast(window, dtype)?;
    // The runtime gives 0 for the mean of nothing.
    let length = outer.size(&walk.chunking.length.maximum(&1.into()))?;
    let length = outer.cast(length, dtype)?;
    let share = outer.op("Div", [window, length])?;
    outer.op("Mul", [sum, share])
}

/// Removes those of `values` that nothing reads now that the loops have their own. The runtime warns of an unread weight.
pub(super) fn remove_unread_copies(edit: &mut Editor, mut values: Vec<ValueId>) {
    let mut reads = edit.graph().value_map(0_usize);
    for (_, value) in edit.graph().nodes().flat_map(|(_, node)| node.reads()) {
        reads[value] += 1;
    }
    let mut removed = FxHashSet::default();
    while let Some(value) = values.pop() {
        let graph = edit.graph();
        if reads[value] > 0 || graph.is_output(value) || graph.is_state(value) || removed.contains(&value) {
            continue;
        }
        match *graph.origin(value) {
            Origin::Weight(ref weight) if !weight.overridable => {}
            Origin::Result(id, _) if graph.site(id).is_constant() || is_dequantized_weight(graph, id) => {
                for (_, operand) in graph.node(id).reads() {
                    reads[operand] -= 1;
                    values.push(operand);
                }
                edit.remove(id);
            }
            _ => continue,
        }
        removed.insert(value);
    }
    edit.retain_weights(|weight| !removed.contains(&weight));
}

/// Whether it is a product that is many times slower unless its weights were packed while the model loaded.
pub(super) fn needs_packing(node: &Node) -> bool {
    node.op == "com.microsoft.MatMulNBits"
}
