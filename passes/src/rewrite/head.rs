//! Ops with their attributes in one canonical form, so that a rule need not know the many ways to spell a node.
//!
//! In that form, settings that ONNX passes as constant operands are attributes, defaults are filled in, axes count
//! from the back, and `shape` is the shape of the result.

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::ir::{Attr, Attrs, Dim, Graph, Metadata, NodeId, Type, ValueId};

use super::rules::value::Value;
use lowtide_ops::Builder;

/// A node without its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Head {
    pub op: String,
    pub attrs: BTreeMap<String, Value>,
    /// For an op with no definition, the result's type.
    pub ty: Option<Type>,
    pub stated: Stated,
}

/// What a rule says of a node that it makes, in place of what the node would inherit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stated {
    pub workspace: Option<u64>,
    /// A float cannot be hashed, so these are its bits.
    pub cost_bits: Option<u64>,
    pub may_overwrite: Option<BTreeSet<usize>>,
    pub metadata: Metadata,
}

impl Stated {
    pub fn cost(&self) -> Option<f64> {
        self.cost_bits.map(f64::from_bits)
    }
}

/// The first opset whose `Softmax` works on the last axis unless told otherwise.
const OPSET_OF_LAST_AXIS: u32 = 13;

/// The attributes that an op's operands after the first stand for.
fn settings(op: &str) -> &'static [&'static str] {
    match op {
        "Slice" => &["starts", "ends", "axes", "steps"],
        "Reshape" | "Expand" => &["shape"],
        "Squeeze" | "Unsqueeze" => &["axes"],
        _ if is_reduction(op) => &["axes"],
        _ => &[],
    }
}

fn is_reduction(op: &str) -> bool {
    op.strip_prefix("Reduce").is_some_and(|kind| {
        matches!(kind, "Sum" | "Mean" | "Max" | "Min" | "Prod" | "L1" | "L2" | "SumSquare" | "LogSum" | "LogSumExp")
    })
}

/// Whether an op sums products of its operands' elements.
pub fn is_product(op: &str) -> bool {
    matches!(op, "MatMul" | "Gemm" | "Einsum" | "Conv" | "ConvTranspose")
}

/// Whether a mask in an op's operands leaves no large number in its result.
pub fn is_bounded(op: &str) -> bool {
    let is_normalization =
        matches!(op, "LayerNormalization" | "RMSNormalization" | "InstanceNormalization" | "GroupNormalization");
    is_normalization
        || matches!(op, "Softmax" | "Attention" | "Sigmoid" | "HardSigmoid" | "Tanh" | "Erf" | "Sin" | "Cos")
}

/// Whether an op turns a mask of 0 and 1 into one of -inf and 0.
pub fn may_make_a_mask(op: &str) -> bool {
    op == "Log"
}

/// The attribute that names axes of an op's first operand.
pub fn axis_attr(op: &str) -> Option<&'static str> {
    match op {
        "Concat" | "Gather" | "Softmax" | "LogSoftmax" | "LayerNormalization" => Some("axis"),
        _ if matches!(op, "Slice" | "Squeeze") || is_reduction(op) => Some("axes"),
        _ => None,
    }
}

/// One axis or a list of them, each changed.
fn map_axes(axes: &Value, change: impl Fn(i64) -> i64) -> Option<Value> {
    axes.int().map(|axis| change(axis).into()).or_else(|| Some(Value::list(axes.ints()?.into_iter().map(change))))
}

pub fn from_the_back(axes: &Value, rank: usize) -> Option<Value> {
    // An axis past the last stays out of range.
    map_axes(axes, |axis| if (0..rank as i64).contains(&axis) { axis - rank as i64 } else { axis })
}

impl Head {
    pub fn new(op: &str) -> Self {
        Self { op: op.into(), attrs: BTreeMap::new(), ty: None, stated: Stated::default() }
    }

    /// A node's head, and the operands that are left once its settings have become attributes.
    pub fn of_node(graph: &Graph, id: NodeId) -> Option<(Self, Vec<ValueId>)> {
        let node = graph.node(id);
        let (mut head, mut operands) = (Self::new(&node.op), node.inputs.clone());
        let result = graph.type_of(node.output(0)?);
        head.attrs = node.attrs.iter().map(|(name, attr)| (name.clone(), attr.into())).collect();
        let setting = |(name, operand): (&&str, &Option<ValueId>)| {
            let list = graph.fact((*operand)?).dims().filter(|dims| dims.iter().all(|dim| dim.fixed().is_some()));
            Some(list.map(|dims| (name.to_string(), Value::list(&dims))))
        };
        let names = settings(&node.op);
        if node.def().is_none() {
            head.ty = Some(result.clone());
        } else if names == ["shape"] {
            head.attrs = [("shape".into(), Value::list(result.shape.iter()))].into();
            operands.truncate(1);
        } else if node.op == "Cast" {
            head.attrs.insert("to".into(), result.dtype.name().into());
        } else if let [_, given @ ..] = &operands[..]
            && !names.is_empty()
            && let Some(lists) = names.iter().zip(given).filter_map(setting).collect::<Option<Vec<_>>>()
        {
            head.attrs.extend(lists);
            operands.truncate(1);
        }
        while operands.pop_if(|operand| operand.is_none()).is_some() {}
        Some((head, operands.into_iter().collect::<Option<_>>()?))
    }

    /// Whether some of its settings are operands, which leaves their meaning unknown.
    fn has_open_settings(&self, operands: &[&Type]) -> bool {
        !settings(&self.op).is_empty() && operands.len() > 1
    }

    /// The attributes that a node has unless it says otherwise.
    pub fn defaults(&self, operands: &[&Type], opset: u32) -> Vec<(&'static str, Value)> {
        let Some(first) = operands.first().filter(|_| !self.has_open_settings(operands)) else { return Vec::new() };
        let rank = first.rank() as i64;
        let cuts = self.attrs.get("starts").and_then(Value::items).map_or(0, <[_]>::len);
        match self.op.as_str() {
            "Transpose" => vec![("perm", Value::list((0..rank).rev()))],
            "Concat" | "Gather" => vec![("axis", (-rank).into())],
            "Softmax" | "LogSoftmax" if opset < OPSET_OF_LAST_AXIS => vec![("axis", (1 - rank).into())],
            "Softmax" | "LogSoftmax" | "LayerNormalization" => vec![("axis", (-1).into())],
            "Slice" => vec![("axes", Value::list(-rank..cuts as i64 - rank)), ("steps", Value::list(vec![1; cuts]))],
            "Cast" => vec![("saturate", 1.into())],
            "Conv" => vec![("group", 1.into())],
            "Gemm" => {
                let one = Value::float(1.0);
                vec![("alpha", one.clone()), ("beta", one), ("transA", 0.into()), ("transB", 0.into())]
            }
            op if is_reduction(op) => vec![("axes", Value::list(-rank..0)), ("keepdims", 1.into())],
            _ => Vec::new(),
        }
    }

    /// The canonical form for these operands, unless the attributes are malformed or leave the op nothing to do.
    pub fn canonical(mut self, operands: &[&Type], opset: u32) -> Option<Self> {
        let Some(first) = operands.first().filter(|_| !self.has_open_settings(operands)) else { return Some(self) };
        if is_reduction(&self.op) {
            self.attrs.retain(|_, value| value.items() != Some(&[]));
            let is_idle_without_axes = self.attrs.remove("noop_with_empty_axes").and_then(|flag| flag.truth());
            if is_idle_without_axes == Some(true) && !self.attrs.contains_key("axes") {
                return None;
            }
        }
        for (name, value) in self.defaults(operands, opset) {
            self.attrs.entry(name.into()).or_insert(value);
        }
        if let Some(axes) = axis_attr(&self.op).and_then(|name| self.attrs.get_mut(name)) {
            *axes = from_the_back(axes, first.rank())?;
        }
        if self.op == "Slice" {
            self.order_cuts(first)?;
        } else if let Some(axes) = self.attrs.get_mut("axes").filter(|_| is_reduction(&self.op)) {
            let mut sorted = axes.ints()?;
            sorted.sort_unstable();
            *axes = Value::list(sorted);
        }
        Some(self)
    }

    /// Sorts a slice's lists by axis, and brings forward cuts of fixed axes within their bounds.
    fn order_cuts(&mut self, operand: &Type) -> Option<()> {
        let names = settings("Slice");
        let lists: Vec<_> = names.iter().map(|name| self.attrs.get(*name)?.ints()).collect::<Option<_>>()?;
        let mut cuts = Vec::new();
        for position in 0..lists.iter().map(Vec::len).max()? {
            let [start, end, axis, step] = [0, 1, 2, 3].map(|list| lists[list].get(position).copied());
            let size = operand.shape.get(usize::try_from(axis?.checked_add(operand.rank() as i64)?).ok()?)?.fixed();
            let bounded = |index: i64| match size.filter(|_| step > Some(0)) {
                Some(size) => (if index < 0 { index + size } else { index }).clamp(0, size),
                None => index,
            };
            cuts.push([bounded(start?), bounded(end?), axis?, step?]);
        }
        cuts.sort_by_key(|[_, _, axis, _]| *axis);
        for (list, name) in names.iter().enumerate() {
            self.attrs.insert(name.to_string(), Value::list(cuts.iter().map(|cut| cut[list])));
        }
        Some(())
    }

    /// The attributes of a node that does this, unless no attributes say it at every size.
    pub fn spell(&self, operands: &[&Type], opset: u32) -> Option<Attrs> {
        let mut attrs = self.attrs.clone();
        // These tell a reader most, and `Concat` has no default in ONNX.
        let is_shown = |name| matches!(name, "axis" | "axes" | "perm");
        for (name, default) in self.defaults(operands, opset).into_iter().filter(|(name, _)| !is_shown(name)) {
            attrs.retain(|key, value| key != name || value.equals(&default) != Some(true));
        }
        if let (Some(axes), Some(first)) = (axis_attr(&self.op).and_then(|name| attrs.get_mut(name)), operands.first())
        {
            let rank = first.rank() as i64;
            *axes = map_axes(axes, |axis| if (-rank..0).contains(&axis) { axis + rank } else { axis })?;
        }
        if let (Some(shape), Some(first)) = (self.result_shape(), operands.first()) {
            let (spelled, allows_zero) = match self.op.as_str() {
                "Expand" => (spell_expansion(&first.shape, &shape)?, false),
                _ => spell_reshaping(&first.shape, &shape)
                    .filter(|spelled| !spelled.1 || opset >= Builder::OPSET_OF_ALLOWZERO)?,
            };
            attrs.insert("shape".into(), Value::list(spelled));
            attrs.extend(allows_zero.then(|| ("allowzero".into(), 1.into())));
        }
        attrs.into_iter().map(|(name, value)| Some((name, value.to_attr()?))).collect::<Option<BTreeMap<_, Attr>>>()
    }

    /// The shape that it gives its operand, if that is all it does.
    pub fn result_shape(&self) -> Option<Vec<Dim>> {
        self.attrs.get("shape").filter(|_| settings(&self.op) == ["shape"])?.dims()
    }
}

fn spell_expansion(from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let old = |axis: usize| from.get((axis + from.len()).checked_sub(to.len())?);
    to.iter().enumerate().map(|(axis, dim)| dim.fixed().or((old(axis) == Some(dim)).then_some(1))).collect()
}

/// The list for a `Reshape`, and whether a 0 in it means 0 rather than the operand's size there.
fn spell_reshaping(from: &[Dim], to: &[Dim]) -> Option<(Vec<i64>, bool)> {
    let open = to.iter().filter(|dim| dim.fixed().is_none()).count();
    let is_empty = to.iter().any(|dim| *dim == 0);
    let entry = |(axis, dim): (usize, &Dim)| match dim.fixed() {
        Some(size) => Some(size),
        None if is_empty => None,
        None if from.get(axis) == Some(dim) => Some(0),
        // Beside a size that may be 0, -1 would be ambiguous.
        None => (open == 1).then_some(-1),
    };
    Some((to.iter().enumerate().map(entry).collect::<Option<_>>()?, is_empty))
}
