//! Adds standard ops to a graph, among them those that work out a [`Dim`] while the graph runs.

use std::collections::BTreeSet;

use lowtide_core::ir::{DType, Dim, Editor, Graph, Node, NodeId, Operation, Output, Tensor, ValueId};
use lowtide_core::{Error, Result, bail, ensure};
use rustc_hash::FxHashMap;

/// Adds standard ops to a graph, all in one place, and works out sizes while the graph runs.
pub struct Builder<'a> {
    /// The editor of the graph, for other changes.
    pub edit: Editor<'a>,
    /// The node before which the new ones go; without one they go last.
    anchor: Option<NodeId>,
    /// What the new values are named after.
    stem: String,
    /// The values whose shapes may be asked for.
    sources: Vec<ValueId>,
    sizes: FxHashMap<Dim, ValueId>,
    lists: FxHashMap<Vec<Dim>, ValueId>,
}

impl<'a> Builder<'a> {
    /// The first opset that has every op used here, in the form in which it is used.
    pub const FIRST_OPSET: u32 = 11;

    /// The first opset whose `Reshape` can be told that 0 means 0.
    pub const OPSET_OF_ALLOWZERO: u32 = 14;

    /// A builder whose nodes go before `anchor`, or last, and whose values are named after `stem`.
    ///
    /// Sizes are read off `sources`, and failing that off the graph's inputs and captures.
    pub fn new(edit: &'a mut Editor, anchor: Option<NodeId>, stem: &str, mut sources: Vec<ValueId>) -> Self {
        sources.extend(edit.graph().inputs().iter().chain(edit.graph().captures()));
        Self {
            edit: edit.reborrow(),
            anchor,
            stem: stem.into(),
            sources,
            sizes: FxHashMap::default(),
            lists: FxHashMap::default(),
        }
    }

    /// The graph as it stands.
    pub fn graph(&self) -> &Graph {
        self.edit.graph()
    }

    /// Adds a node, and gives its results.
    pub fn add(&mut self, node: Node, outputs: impl IntoIterator<Item = impl Into<Output>>) -> Result<Vec<ValueId>> {
        let id = self.edit.add(self.anchor, node, outputs)?;
        Ok(self.graph().node(id).results().map(|(_, value)| value).collect())
    }

    /// Adds a node with one output.
    pub fn value(&mut self, node: Node) -> Result<ValueId> {
        let name = format!("{}/{}", self.stem, node.op);
        Ok(self.add(node, [name.as_str()])?[0])
    }

    /// Adds a node that has one output and no attributes.
    pub fn op<const N: usize>(&mut self, op: &str, operands: [ValueId; N]) -> Result<ValueId> {
        self.value(Node::new(op, operands))
    }

    /// A `Constant` with this tensor in it.
    pub fn constant(&mut self, tensor: Tensor) -> Result<ValueId> {
        self.value(Node::new("Constant", [None; 0]).with_attr("value", tensor))
    }

    /// The elements at these indices along an axis.
    pub fn gather(&mut self, data: ValueId, axis: usize, indices: ValueId) -> Result<ValueId> {
        self.value(Node::new("Gather", [data, indices]).with_attr("axis", axis as i64))
    }

    /// The same numbers in another element type.
    pub fn cast(&mut self, data: ValueId, dtype: DType) -> Result<ValueId> {
        let Some(number) = crate::dtype_to_onnx(dtype) else {
            bail!("ONNX has no {dtype}")
        };
        self.value(Node::new("Cast", [data]).with_attr("to", i64::from(number)))
    }

    /// The same elements in another shape.
    pub fn reshape(&mut self, data: ValueId, shape: &[Dim]) -> Result<ValueId> {
        let mut node = Node::new("Reshape", [data, self.list(shape)?]);
        if shape.iter().any(|dim| dim.fixed().is_none()) {
            self.take_zeros_literally(&mut node);
        }
        self.value(node)
    }

    /// Makes a 0 in a computed shape mean an empty axis, where the opset allows.
    pub fn take_zeros_literally(&self, node: &mut Node) {
        if node.op == "Reshape" && self.graph().opset() >= Self::OPSET_OF_ALLOWZERO {
            node.attrs.insert("allowzero".into(), 1.into());
        }
    }

    /// The first `length` elements along an axis.
    pub fn prefix(&mut self, data: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
        let [start, end, axis] = [0.into(), length.clone(), (axis as i64).into()].map(|dim| self.list(&[dim]));
        self.op("Slice", [data, start?, end?, axis?])
    }

    /// The numbers from 0 up to `length`.
    pub fn range(&mut self, length: &Dim) -> Result<ValueId> {
        let [start, end, step] = [&0.into(), length, &1.into()].map(|dim| self.size(dim));
        self.op("Range", [start?, end?, step?])
    }

    /// Says that `value`, a scalar, is this size.
    pub fn remember(&mut self, dim: Dim, value: ValueId) {
        self.sizes.insert(dim, value);
    }

    /// A scalar with this size in it.
    pub fn size(&mut self, dim: &Dim) -> Result<ValueId> {
        // All such expressions are one and the same unknown, so what was remembered of one says nothing.
        ensure!(!dim.is_unnamed(), "the expression for a size has grown too long");
        if let Some(&value) = self.sizes.get(dim) {
            return Ok(value);
        }
        let value = if let Some(number) = dim.fixed() {
            self.constant(Tensor::from_ints(DType::I64, Vec::new(), [number.into()])?)?
        } else if let Some((source, axis)) = self.holder(dim) {
            self.length(source, axis)?
        } else if let Some(line) = self.line(dim) {
            self.solve(&line)?
        } else if let Some((operation, a, b)) = dim.operation() {
            self.apply(operation, &a, &b)?
        } else {
            bail!("no input has the size {dim}");
        };
        self.remember(dim.clone(), value);
        Ok(value)
    }

    /// A vector with these sizes in it.
    pub fn list(&mut self, dims: &[Dim]) -> Result<ValueId> {
        if let Some(&value) = self.lists.get(dims) {
            return Ok(value);
        }
        let numbers: Option<Vec<_>> = dims.iter().map(|dim| dim.fixed().map(i128::from)).collect();
        let value = match (numbers, dims) {
            (Some(numbers), _) => self.constant(Tensor::from_ints(DType::I64, vec![dims.len()], numbers)?)?,
            (_, [dim]) => self.size(dim).and_then(|size| self.reshape(size, &[1.into()]))?,
            _ => {
                let entries = dims.chunks(1).map(|dim| self.list(dim)).collect::<Result<Vec<_>>>()?;
                self.value(Node::new("Concat", entries).with_attr("axis", 0))?
            }
        };
        self.lists.insert(dims.to_vec(), value);
        Ok(value)
    }

    /// The length of a value along an axis.
    pub fn length(&mut self, value: ValueId, axis: usize) -> Result<ValueId> {
        let shape = self.op("Shape", [value])?;
        let axis = self.size(&(axis as i64).into())?;
        self.gather(shape, 0, axis)
    }

    /// A source that has this length, and the axis along which it does.
    fn holder(&self, dim: &Dim) -> Option<(ValueId, usize)> {
        self.sources.iter().find_map(|&source| {
            let axis = self
                .graph()
                .type_of(source)
                .shape
                .iter()
                .position(|length| length == dim)?;
            Some((source, axis))
        })
    }

    /// A length at hand to work a size back from, if the size cannot be put together from its names.
    fn line(&self, dim: &Dim) -> Option<Line> {
        let has_parts = dim.operation().is_some();
        if has_parts && dim.names().iter().all(|name| self.holder(&Dim::named(name)).is_some()) {
            return None;
        }
        let lengths = self
            .sources
            .iter()
            .flat_map(|&source| self.graph().type_of(source).shape.iter());
        let computed: BTreeSet<_> = self.sizes.keys().collect();
        lengths.chain(computed).find_map(|length| Line::through(dim, length))
    }

    fn solve(&mut self, line: &Line) -> Result<ValueId> {
        let length = self.size(&line.length)?;
        let offset = self.size(&line.offset.into())?;
        let slope = self.size(&line.slope.into())?;
        let multiple = self.op("Sub", [length, offset])?;
        self.op("Div", [multiple, slope])
    }

    fn apply(&mut self, operation: Operation, a: &Dim, b: &Dim) -> Result<ValueId> {
        let op = match operation {
            Operation::Add => "Add",
            Operation::Mul => "Mul",
            Operation::Div if a.is_at_least(&0.into()) => "Div",
            Operation::Div => return self.floor_quotient(a, b),
            Operation::Min if self.graph().opset() >= 12 => "Min",
            Operation::Max if self.graph().opset() >= 12 => "Max",
            Operation::Min => return self.in_floats("Min", a, b),
            Operation::Max => return self.in_floats("Max", a, b),
            _ => return Err(Error::new(format!("no op computes {operation:?}"))),
        };
        let operands = [self.size(a)?, self.size(b)?];
        self.op(op, operands)
    }

    /// `Div` rounds towards zero, so it is given a multiple of the divisor.
    fn floor_quotient(&mut self, a: &Dim, b: &Dim) -> Result<ValueId> {
        let dividend = self.size(a)?;
        let divisor = self.size(b)?;
        let remainder = self.op("Mod", [dividend, divisor])?;
        let multiple = self.op("Sub", [dividend, remainder])?;
        self.op("Div", [multiple, divisor])
    }

    /// Before opset 12, `Min` and `Max` take floats only. An `f64` holds every size exactly.
    fn in_floats(&mut self, op: &str, a: &Dim, b: &Dim) -> Result<ValueId> {
        let a = self.size(a)?;
        let b = self.size(b)?;
        let operands = [self.cast(a, DType::F64)?, self.cast(b, DType::F64)?];
        let result = self.op(op, operands)?;
        self.cast(result, DType::I64)
    }
}

/// A length that is `slope` times some size, plus `offset`.
struct Line {
    length: Dim,
    slope: i64,
    offset: i64,
}

impl Line {
    /// A size for every name, so large that no quotient in a shape is still 0.
    const FAR: i64 = 1 << 12;

    fn through(size: &Dim, length: &Dim) -> Option<Self> {
        let at = |dim: &Dim, point: i64| dim.substitute(&|_| Some(point.into())).fixed();
        let growth = |dim: &Dim| at(dim, Self::FAR)?.checked_sub(at(dim, 0)?);
        let slope = growth(length)?.checked_div(growth(size)?)?;
        let offset = (length - size * slope).fixed()?;
        (slope > 0).then(|| Self {
            length: length.clone(),
            slope,
            offset,
        })
    }
}
