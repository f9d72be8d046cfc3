//! **All that this pass knows of ONNX's ops by name.** Whatever else it needs, it asks of an op's definition.
//!
//! Most of it is the canonical form of attributes, which spares a rule the many ways to spell a node. In that form
//!
//! - what ONNX passes as constant operands, such as the `starts` of a `Slice`, are attributes,
//! - defaults are filled in,
//! - axes count from the back, and
//! - `shape` is the shape of the result, with no 0 or -1 standing in for a size.
//!
//! [`read_node`] and [`canonicalize`] lead from a node to that form, and [`spell_attrs`] leads back.

use std::collections::BTreeMap;

use lowtide_core::ir::{Attrs, DType, Dim, Graph, Node, NodeId, Tensor, Type, ValueId};
use lowtide_ops::Builder;

use super::egraph::Head;
use super::rules::RuleValue;

/// The first opset whose `Softmax` works on the last axis unless told otherwise.
const OPSET_OF_LAST_AXIS: u32 = 13;

const CONSTANT: &str = "Constant";

const SLICE_LISTS: [&str; 4] = ["starts", "ends", "axes", "steps"];

// Families of ops.

pub fn is_constant(op: &str) -> bool {
    op == CONSTANT
}

fn is_reduction(op: &str) -> bool {
    op.strip_prefix("Reduce").is_some_and(|kind| {
        matches!(
            kind,
            "Sum" | "Mean" | "Max" | "Min" | "Prod" | "L1" | "L2" | "SumSquare" | "LogSum" | "LogSumExp"
        )
    })
}

/// Whether an op does nothing but give its operand the shape in its attribute `shape`.
fn sets_shape(op: &str) -> bool {
    op == "Reshape" || is_broadcast(op)
}

pub fn is_broadcast(op: &str) -> bool {
    op == "Expand"
}

/// Whether an op sums products of its operands' elements.
pub fn is_product(op: &str) -> bool {
    matches!(op, "MatMul" | "Gemm" | "Einsum" | "Conv" | "ConvTranspose")
}

/// Whether a mask in an op's operands leaves no large number in its result.
pub fn is_bounded(op: &str) -> bool {
    let is_normalization = matches!(
        op,
        "LayerNormalization" | "RMSNormalization" | "InstanceNormalization" | "GroupNormalization"
    );
    is_normalization
        || matches!(
            op,
            "Softmax" | "Attention" | "Sigmoid" | "HardSigmoid" | "Tanh" | "Erf" | "Sin" | "Cos"
        )
}

/// Whether an op turns a mask of 0 and 1 into one of -inf and 0.
pub fn may_make_a_mask(op: &str) -> bool {
    op == "Log"
}

// Operands and attributes.

/// The attributes that an op's operands after the first stand for.
fn operand_attrs(op: &str) -> &'static [&'static str] {
    match op {
        "Slice" => &SLICE_LISTS,
        "Squeeze" | "Unsqueeze" => &["axes"],
        _ if is_reduction(op) => &["axes"],
        _ if sets_shape(op) => &["shape"],
        _ => &[],
    }
}

/// The attribute that names axes of an op's first operand.
pub fn axis_attr(op: &str) -> Option<&'static str> {
    match op {
        "Concat" | "Gather" | "Softmax" | "LogSoftmax" | "LayerNormalization" => Some("axis"),
        "Slice" | "Squeeze" => Some("axes"),
        _ if is_reduction(op) => Some("axes"),
        _ => None,
    }
}

/// The element type of an operand that holds indices or a condition rather than data.
pub fn operand_dtype(op: &str, slot: usize) -> Option<DType> {
    match (op, slot) {
        ("Gather", 1) => Some(DType::I64),
        ("Where", 0) => Some(DType::Bool),
        _ => None,
    }
}

/// The attributes that a node has unless it says otherwise.
pub fn default_attrs(head: &Head, operands: &[&Type], opset: u32) -> Vec<(&'static str, RuleValue)> {
    let Some(data) = data_operand(head, operands) else {
        return Vec::new();
    };
    let rank = data.rank() as i64;
    match head.op.as_str() {
        "Transpose" => vec![("perm", RuleValue::list((0..rank).rev()))],
        "Concat" | "Gather" => vec![("axis", (-rank).into())],
        "Softmax" | "LogSoftmax" if opset < OPSET_OF_LAST_AXIS => vec![("axis", (1 - rank).into())],
        "Softmax" | "LogSoftmax" | "LayerNormalization" => vec![("axis", (-1).into())],
        "Slice" => {
            let count = head
                .attrs
                .get("starts")
                .and_then(RuleValue::items)
                .map_or(0, <[_]>::len);
            let first_axes = RuleValue::list(-rank..count as i64 - rank);
            vec![("axes", first_axes), ("steps", RuleValue::list(vec![1; count]))]
        }
        "Cast" => vec![("saturate", 1.into())],
        "Conv" => vec![("group", 1.into())],
        "Gemm" => {
            let one = RuleValue::float(1.0);
            vec![
                ("alpha", one.clone()),
                ("beta", one),
                ("transA", 0.into()),
                ("transB", 0.into()),
            ]
        }
        op if is_reduction(op) => vec![("axes", RuleValue::list(-rank..0)), ("keepdims", 1.into())],
        _ => Vec::new(),
    }
}

/// The operand that the attributes speak of. There is none if some attributes are operands known only at run time.
fn data_operand<'a>(head: &Head, operands: &[&'a Type]) -> Option<&'a Type> {
    let has_run_time_attrs = !operand_attrs(&head.op).is_empty() && operands.len() > 1;
    if has_run_time_attrs {
        None
    } else {
        operands.first().copied()
    }
}

/// The shape that a head gives its operand, if that is all it does.
pub fn result_shape(head: &Head) -> Option<Vec<Dim>> {
    if sets_shape(&head.op) {
        head.attrs.get("shape")?.dims()
    } else {
        None
    }
}

/// One axis or a list of them, counted from the back. An axis past the last stays out of range.
pub fn axes_from_the_back(axes: &RuleValue, rank: usize) -> Option<RuleValue> {
    let rank = rank as i64;
    map_axes(axes, |axis| if (0..rank).contains(&axis) { axis - rank } else { axis })
}

fn axes_from_the_front(axes: &RuleValue, rank: usize) -> Option<RuleValue> {
    let rank = rank as i64;
    map_axes(axes, |axis| if (-rank..0).contains(&axis) { axis + rank } else { axis })
}

fn map_axes(axes: &RuleValue, map: impl Fn(i64) -> i64) -> Option<RuleValue> {
    match axes.int() {
        Some(axis) => Some(map(axis).into()),
        None => Some(RuleValue::list(axes.ints()?.into_iter().map(map))),
    }
}

// From a node to the canonical form.

/// A node's head, and the operands that are left once the constant ones have become attributes.
///
/// A node that omits an operand before its last has none.
pub fn read_node(graph: &Graph, id: NodeId) -> Option<(Head, Vec<ValueId>)> {
    let node = graph.node(id);
    let result = graph.type_of(node.output(0)?);
    let mut head = Head::new(&node.op);
    head.attrs = node
        .attrs
        .iter()
        .map(|(name, attr)| (name.clone(), attr.into()))
        .collect();
    let mut operands = node.inputs.clone();
    if node.def().is_none() {
        head.ty = Some(result.clone());
    } else if sets_shape(&node.op) {
        head.attrs = BTreeMap::from([("shape".into(), RuleValue::list(result.shape.iter()))]);
        operands.truncate(1);
    } else if node.op == "Cast" {
        head.attrs.insert("to".into(), result.dtype.name().into());
    } else if let Some(attrs) = operands_as_attrs(graph, node) {
        head.attrs.extend(attrs);
        operands.truncate(1);
    }
    while operands.last() == Some(&None) {
        operands.pop();
    }
    let operands = operands.into_iter().collect::<Option<_>>()?;
    Some((head, operands))
}

/// The attributes that a node's operands after the first stand for, if its op has such and all are known.
fn operands_as_attrs(graph: &Graph, node: &Node) -> Option<Vec<(String, RuleValue)>> {
    let names = operand_attrs(&node.op);
    if names.is_empty() {
        return None;
    }
    let mut attrs = Vec::new();
    for (&name, &operand) in names.iter().zip(node.inputs.iter().skip(1)) {
        let Some(operand) = operand else { continue };
        let list = graph.fact(operand).dims()?;
        if list.iter().any(|item| item.fixed().is_none()) {
            return None;
        }
        attrs.push((name.to_owned(), RuleValue::list(&list)));
    }
    Some(attrs)
}

/// The canonical form of a head for these operands, unless the attributes are malformed or leave the op nothing to do.
pub fn canonicalize(mut head: Head, operands: &[&Type], opset: u32) -> Option<Head> {
    let Some(data) = data_operand(&head, operands) else {
        return Some(head);
    };
    if is_reduction(&head.op) {
        // An empty list of axes means the same as none.
        head.attrs.retain(|_, value| value.items() != Some(&[]));
        let flag = head.attrs.remove("noop_with_empty_axes");
        let is_noop_without_axes = flag.and_then(|flag| flag.truth()) == Some(true);
        if is_noop_without_axes && !head.attrs.contains_key("axes") {
            return None;
        }
    }
    for (name, value) in default_attrs(&head, operands, opset) {
        head.attrs.entry(name.into()).or_insert(value);
    }
    if let Some(name) = axis_attr(&head.op)
        && let Some(axes) = head.attrs.get_mut(name)
    {
        *axes = axes_from_the_back(axes, data.rank())?;
    }
    if head.op == "Slice" {
        canonicalize_slice(&mut head, data)?;
    } else if is_reduction(&head.op) {
        let mut axes = head.attrs.get("axes")?.ints()?;
        axes.sort_unstable();
        head.attrs.insert("axes".into(), RuleValue::list(axes));
    }
    Some(head)
}

/// What a `Slice` takes of one axis.
struct AxisSlice {
    start: i64,
    end: i64,
    axis: i64,
    step: i64,
}

/// Sorts a slice's lists by axis. Where it goes forward along an axis of fixed size, its ends come to lie in `0..=size`.
fn canonicalize_slice(head: &mut Head, data: &Type) -> Option<()> {
    let list = |name: &str| head.attrs.get(name)?.ints();
    let starts = list("starts")?;
    let ends = list("ends")?;
    let axes = list("axes")?;
    let steps = list("steps")?;
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) {
        return None;
    }
    let mut slices = Vec::new();
    for (i, &axis) in axes.iter().enumerate() {
        let mut slice = AxisSlice {
            start: starts[i],
            end: ends[i],
            axis,
            step: steps[i],
        };
        let from_the_front = usize::try_from(axis.checked_add(data.rank() as i64)?).ok()?;
        if let Some(size) = data.shape.get(from_the_front)?.fixed()
            && slice.step > 0
        {
            slice.start = clamp_index(slice.start, size);
            slice.end = clamp_index(slice.end, size);
        }
        slices.push(slice);
    }
    slices.sort_by_key(|slice| slice.axis);
    head.attrs
        .insert("starts".into(), RuleValue::list(slices.iter().map(|slice| slice.start)));
    head.attrs
        .insert("ends".into(), RuleValue::list(slices.iter().map(|slice| slice.end)));
    head.attrs
        .insert("axes".into(), RuleValue::list(slices.iter().map(|slice| slice.axis)));
    head.attrs
        .insert("steps".into(), RuleValue::list(slices.iter().map(|slice| slice.step)));
    Some(())
}

fn clamp_index(index: i64, size: i64) -> i64 {
    let from_the_front = if index < 0 { index + size } else { index };
    from_the_front.clamp(0, size)
}

// From the canonical form to a node.

/// The attributes of a node that does what a head says, unless no attributes say it at every size.
pub fn spell_attrs(head: &Head, operands: &[&Type], opset: u32) -> Option<Attrs> {
    let mut attrs = head.attrs.clone();
    for (name, default) in default_attrs(head, operands, opset) {
        // These tell a reader most, and `Concat` has no default in ONNX.
        let is_always_written = matches!(name, "axis" | "axes" | "perm");
        if !is_always_written && head.has_attr(name, &default) {
            attrs.remove(name);
        }
    }
    if let Some(data) = operands.first() {
        if let Some(name) = axis_attr(&head.op)
            && let Some(axes) = attrs.get_mut(name)
        {
            *axes = axes_from_the_front(axes, data.rank())?;
        }
        if let Some(shape) = result_shape(head) {
            let list = if is_broadcast(&head.op) {
                expand_list(&data.shape, &shape)?
            } else {
                reshape_list(&data.shape, &shape)?
            };
            attrs.insert("shape".into(), RuleValue::list(list));
            if head.op == "Reshape" && has_zero(&shape) {
                if opset < Builder::OPSET_OF_ALLOWZERO {
                    return None;
                }
                attrs.insert("allowzero".into(), 1.into());
            }
        }
    }
    attrs
        .into_iter()
        .map(|(name, value)| Some((name, value.to_attr()?)))
        .collect()
}

fn has_zero(shape: &[Dim]) -> bool {
    shape.iter().any(|dim| *dim == 0)
}

/// The `shape` of an `Expand`, in which 1 keeps the operand's size.
fn expand_list(from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let mut list = Vec::new();
    for (axis, dim) in to.iter().enumerate() {
        // Broadcasting aligns the last axes.
        let old_dim = (axis + from.len())
            .checked_sub(to.len())
            .and_then(|old_axis| from.get(old_axis));
        match dim.fixed() {
            Some(size) => list.push(size),
            None if old_dim == Some(dim) => list.push(1),
            None => return None,
        }
    }
    Some(list)
}

/// The `shape` of a `Reshape`, in which 0 keeps the operand's size and -1 takes what is left.
fn reshape_list(from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let symbolic = to.iter().filter(|dim| dim.fixed().is_none()).count();
    let mut list = Vec::new();
    for (axis, dim) in to.iter().enumerate() {
        match dim.fixed() {
            Some(size) => list.push(size),
            // Under `allowzero`, neither 0 nor -1 stands for a size.
            None if has_zero(to) => return None,
            None if from.get(axis) == Some(dim) => list.push(0),
            // Beside another size that may be 0, -1 would be ambiguous.
            None if symbolic == 1 => list.push(-1),
            None => return None,
        }
    }
    Some(list)
}

// Nodes that the pass writes of its own accord.

pub fn identity_node(operand: ValueId) -> Node {
    Node::new("Identity", [operand])
}

/// The node that a number in a pattern stands for, if the element type has room for it.
pub fn scalar_node(number: &RuleValue, dtype: DType) -> Option<Node> {
    Some(Node::new(CONSTANT, None::<ValueId>).with_attr("value", scalar(number, dtype)?))
}

/// The head of a [`scalar_node`].
pub fn scalar_head(number: &RuleValue, dtype: DType) -> Option<Head> {
    let mut head = Head::new(CONSTANT);
    head.attrs
        .insert("value".into(), RuleValue::Attr(scalar(number, dtype)?.into()));
    Some(head)
}

fn scalar(number: &RuleValue, dtype: DType) -> Option<Tensor> {
    if dtype.is_float() {
        Tensor::from_floats(dtype, Vec::new(), [number.number()?]).ok()
    } else {
        Tensor::from_ints(dtype, Vec::new(), [number.int()?.into()]).ok()
    }
}
