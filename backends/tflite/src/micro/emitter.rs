//! Adds the builtin ops that cut, pad and join the pieces of a region.
//!
//! Each op and each tensor takes some of the arena for good, so there are as few as will do.

use std::ops::Range;

use lowtide_core::ir::{Attr, DType, Editor, Node, NodeId, Tensor, Type, ValueId, Weight};
use lowtide_core::{Error, Result};
use rustc_hash::FxHashMap;

use crate::format::{carried, schema, table};
use crate::ops::{self, PREFIX, START};

/// The most operands of a `CONCATENATION`.
const MAX_PARTS: usize = 10;
/// The most axes that `PAD` and `SLICE` take.
const MAX_RANK: usize = 5;

/// In a loop, the value that counts its trips, and by how much. That is also the length of a row of each table.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub value: ValueId,
    pub step: usize,
}

pub(super) struct Emitter<'a> {
    pub edit: Editor<'a>,
    /// The node before which new ones go, unless they go last.
    before: Option<NodeId>,
    pub counter: Option<Counter>,
    constants: FxHashMap<(Tensor, Option<String>), ValueId>,
    lookups: FxHashMap<Vec<Vec<i64>>, ValueId>,
}

/// Whether the interpreter can slice, pad and join values of a type.
pub(super) fn can_cut(ty: &Type) -> bool {
    matches!(ty.dtype, DType::F32 | DType::I16 | DType::I8) && ty.rank() <= MAX_RANK
}

/// Whether rows along this axis lie one after another.
pub(super) fn is_outermost(shape: &[usize], axis: usize) -> bool {
    shape[..axis].iter().all(|&size| size == 1)
}

pub(super) fn shape_of(ty: &Type) -> Result<Vec<usize>> {
    ty.fixed_shape()
        .ok_or_else(|| Error::new(format!("{ty} has no fixed size")))
}

/// A tensor whose elements are all one number.
pub(super) fn filled(dtype: DType, shape: Vec<usize>, fill: f64) -> Result<Tensor> {
    let count = shape.iter().product();
    let one = if dtype.is_float() {
        Tensor::from_floats(dtype, Vec::new(), [fill])?
    } else {
        Tensor::from_ints(dtype, Vec::new(), [fill as i128])?
    };
    Tensor::new(dtype, shape, one.bytes().repeat(count))
}

fn builtin(name: &str, operands: impl IntoIterator<Item = ValueId>) -> Node {
    Node::new(format!("{PREFIX}{name}"), operands)
}

fn with_options(node: Node, tag: i64, options: impl IntoIterator<Item = (&'static str, i64)>) -> Node {
    let options = options.into_iter().map(|(name, value)| (name.into(), value.into()));
    node.with_attr(ops::FIELDS, Attr::Map(table::of([("options_type", tag.into())])))
        .with_attr(ops::OPTIONS, Attr::Map(options.collect()))
}

impl<'a> Emitter<'a> {
    pub fn new(edit: Editor<'a>, before: Option<NodeId>) -> Self {
        Self {
            edit,
            before,
            counter: None,
            constants: FxHashMap::default(),
            lookups: FxHashMap::default(),
        }
    }

    pub fn shape(&self, value: ValueId) -> Result<Vec<usize>> {
        shape_of(self.edit.graph().type_of(value))
    }

    pub fn quantization(&self, value: ValueId) -> Option<String> {
        carried::quantization(self.edit.graph(), value)
    }

    /// Adds a node with one output.
    pub fn add(&mut self, node: Node, name: &str, ty: Type, quantization: Option<&str>) -> Result<ValueId> {
        let id = self.edit.add(self.before, node, [(name, ty)])?;
        let value = self
            .edit
            .graph()
            .node(id)
            .output(0)
            .ok_or_else(|| Error::new("it has no output"))?;
        carried::quantize(&mut self.edit, value, quantization);
        Ok(value)
    }

    /// Adds a node whose output has elements like those of `like`.
    fn derive(&mut self, node: Node, like: ValueId, shape: &[usize]) -> Result<ValueId> {
        let graph = self.edit.graph();
        let ty = Type::new(graph.type_of(like).dtype, shape.iter().map(|&size| size as i64));
        let name = graph.name_of(like).split('#').next().unwrap_or_default().to_owned();
        let quantization = self.quantization(like);
        self.add(
            node,
            if name.is_empty() { "piece" } else { &name },
            ty,
            quantization.as_deref(),
        )
    }

    pub fn constant(&mut self, data: Tensor, quantization: Option<String>) -> ValueId {
        let key = (data, quantization);
        if let Some(&value) = self.constants.get(&key) {
            return value;
        }
        let mut weight = Weight::default();
        weight.data = Some(key.0.clone());
        let value = self.edit.add_weight("constant", key.0.ty(), weight);
        carried::quantize(&mut self.edit, value, key.1.as_deref());
        self.constants.insert(key, value);
        value
    }

    pub fn list(&mut self, numbers: impl IntoIterator<Item = i64>) -> Result<ValueId> {
        Ok(self.constant(table::ints(numbers)?, None))
    }

    /// The vector that is `lists[trip]` on each trip. Unless they are all the same, it is a row of a table.
    pub fn lookup(&mut self, lists: Vec<Vec<i64>>) -> Result<ValueId> {
        let Some(counter) = self.counter.filter(|_| lists.iter().any(|list| *list != lists[0])) else {
            return self.list(lists[0].iter().copied());
        };
        if let Some(&value) = self.lookups.get(&lists) {
            return Ok(value);
        }
        let mut rows = Vec::new();
        for list in &lists {
            rows.extend(list);
            rows.resize(rows.len() + counter.step - list.len(), 0);
        }
        let length = lists[0].len();
        let operands = [self.list(rows)?, counter.value, self.list([length as i64])?];
        let value = self.add(
            builtin("SLICE", operands),
            "rows",
            Type::new(DType::I32, [length as i64]),
            None,
        )?;
        self.lookups.insert(lists, value);
        Ok(value)
    }

    /// The counter on the next trip.
    pub fn advance(&mut self, counter: Counter) -> Result<ValueId> {
        let operands = [counter.value, self.list([counter.step as i64])?];
        self.derive(
            with_options(builtin("ADD", operands), schema::ADD_OPTIONS, []),
            counter.value,
            &[1],
        )
    }

    /// Some rows of a value, which may stay where they are.
    pub fn view(&mut self, value: ValueId, axis: usize, rows: Range<usize>) -> Result<ValueId> {
        let shape = self.shape(value)?;
        if rows == (0..shape[axis]) {
            return Ok(value);
        }
        let start = rows.start * shape[axis + 1..].iter().product::<usize>();
        let view = self.copy(value, axis, rows)?;
        if let Some(id) = self.edit.graph().producer(view).filter(|_| is_outermost(&shape, axis)) {
            self.edit.set_attr(id, START, Attr::from(start as i64));
        }
        Ok(view)
    }

    pub fn copy(&mut self, value: ValueId, axis: usize, rows: Range<usize>) -> Result<ValueId> {
        self.pick(value, axis, vec![rows.map(|row| row as i64).collect()])
    }

    /// The rows of a value that `lists[trip]` names on each trip.
    pub fn pick(&mut self, value: ValueId, axis: usize, lists: Vec<Vec<i64>>) -> Result<ValueId> {
        let mut shape = self.shape(value)?;
        let count = lists[0].len();
        // `GATHER` copies a row at a time, and `SLICE` an element at a time. But only that takes 16-bit integers.
        if self.edit.graph().type_of(value).dtype != DType::I16 {
            shape[axis] = count;
            let node = builtin("GATHER", [value, self.lookup(lists)?]);
            return self.derive(
                with_options(node, schema::GATHER_OPTIONS, [("axis", axis as i64)]),
                value,
                &shape,
            );
        }
        let mut parts = Vec::new();
        let mut start = 0;
        for end in 1..=count {
            if end < count && lists.iter().all(|list| list[end] == list[end - 1] + 1) {
                continue;
            }
            shape[axis] = end - start;
            let corners = lists.iter().map(|list| corner(shape.len(), axis, list[start]));
            parts.push(self.slice(value, corners.collect(), &shape)?);
            start = end;
        }
        self.join(&parts, axis)
    }

    /// A copy of a part of a value.
    pub fn crop(&mut self, value: ValueId, corner: Vec<i64>, shape: &[usize]) -> Result<ValueId> {
        self.slice(value, vec![corner], shape)
    }

    fn slice(&mut self, value: ValueId, corners: Vec<Vec<i64>>, shape: &[usize]) -> Result<ValueId> {
        let operands = [
            value,
            self.lookup(corners)?,
            self.list(shape.iter().map(|&size| size as i64))?,
        ];
        self.derive(builtin("SLICE", operands), value, shape)
    }

    pub fn join(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        if parts.len() > MAX_PARTS {
            let groups: Result<Vec<_>> = parts.chunks(MAX_PARTS).map(|group| self.join(group, axis)).collect();
            return self.join(&groups?, axis);
        }
        let (&first, others) = parts
            .split_first()
            .ok_or_else(|| Error::new("there is nothing to join"))?;
        if others.is_empty() {
            return Ok(first);
        }
        let mut shape = self.shape(first)?;
        for &part in others {
            shape[axis] += self.shape(part)?[axis];
        }
        let node = builtin("CONCATENATION", parts.iter().copied());
        self.derive(
            with_options(node, schema::CONCATENATION_OPTIONS, [("axis", axis as i64)]),
            first,
            &shape,
        )
    }

    /// `margins` has the elements before and after each axis.
    pub fn pad(&mut self, value: ValueId, margins: &[[i64; 2]], fill: f64) -> Result<ValueId> {
        if margins.iter().all(|margin| *margin == [0, 0]) {
            return Ok(value);
        }
        let mut shape = self.shape(value)?;
        for (size, [before, after]) in shape.iter_mut().zip(margins) {
            *size += (before + after) as usize;
        }
        let numbers = margins.iter().flatten().map(|&margin| margin.into());
        let table = self.constant(Tensor::from_ints(DType::I32, vec![margins.len(), 2], numbers)?, None);
        let tensor = carried::tensor(self.edit.graph(), value)?;
        let mut node = builtin("PAD", [value, table]);
        if fill != tensor.zero_point() as f64 {
            let fill = self.constant(filled(tensor.dtype(), vec![1], fill)?, self.quantization(value));
            node = builtin("PADV2", [value, table, fill]);
        }
        self.derive(node, value, &shape)
    }
}

/// The position of the first element of a row.
pub(super) fn corner(rank: usize, axis: usize, row: i64) -> Vec<i64> {
    let mut corner = vec![0; rank];
    corner[axis] = row;
    corner
}
