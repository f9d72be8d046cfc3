//! A model as the interpreter sees it: subgraphs of numbered tensors, with buffers, op codes and the plan resolved.
//!
//! Each part keeps the fields that lowtide has no use for as its `rest`.

use bytes::Bytes;
use lowtide_core::ir::{Attr, Attrs, DType};

use super::{codes, table};

#[derive(Clone, Default)]
pub struct Model {
    /// The first is the one that runs.
    pub subgraphs: Vec<Subgraph>,
    /// Each entry with its data. The plan is not among them, but in the tensors.
    pub metadata: Vec<(Attrs, Bytes)>,
    /// The metadata of old files, which has no names.
    pub unnamed_metadata: Vec<Bytes>,
    pub rest: Attrs,
}

#[derive(Clone, Default)]
pub struct Subgraph {
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator>,
    pub rest: Attrs,
}

#[derive(Clone, Default)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub type_code: i64,
    /// Empty unless it is a constant.
    pub data: Bytes,
    pub quantization: Attrs,
    /// Its place in the arena, unless the interpreter is to choose one.
    pub offset: Option<u64>,
    pub rest: Attrs,
}

#[derive(Clone, Default)]
pub struct Operator {
    /// As [`codes::op_name`] spells it.
    pub name: String,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Tensors that only say how the op quantizes within itself.
    pub intermediates: Vec<usize>,
    pub options: Attrs,
    /// With the `version` of its op code.
    pub rest: Attrs,
}

impl Model {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.subgraphs.iter().flat_map(|subgraph| &subgraph.tensors)
    }

    /// Every operator, with its subgraph.
    pub fn operators(&self) -> impl Iterator<Item = (&Subgraph, &Operator)> {
        let subgraphs = self.subgraphs.iter();
        subgraphs.flat_map(|subgraph| subgraph.operators.iter().map(move |operator| (subgraph, operator)))
    }

    pub fn has_plan(&self) -> bool {
        self.tensors().any(|tensor| tensor.offset.is_some())
    }
}

impl Tensor {
    pub fn dtype(&self) -> DType {
        codes::dtype(self.type_code).unwrap_or(DType::Opaque)
    }

    pub fn elements(&self) -> u64 {
        self.shape
            .iter()
            .fold(1, |product, &size| product.saturating_mul(size as u64))
    }

    /// What it takes in the arena. The handle of a resource is a 32-bit number.
    pub fn bytes(&self) -> u64 {
        let dtype = if self.dtype() == DType::Opaque {
            DType::I32
        } else {
            self.dtype()
        };
        dtype.bytes(self.elements()).unwrap_or(u64::MAX)
    }

    pub fn name(&self) -> &str {
        table::text(&self.rest, "name")
    }

    /// Whether it keeps its contents from one run to the next.
    pub fn is_variable(&self) -> bool {
        table::int(&self.rest, "is_variable") != 0
    }

    /// The number of its scales, which is 0 unless it is quantized.
    pub fn scales(&self) -> u64 {
        let count = |name| {
            self.quantization
                .get(name)
                .and_then(Attr::as_tensor)
                .map_or(0, |list| list.shape()[0])
        };
        if count("zero_point") == 0 {
            0
        } else {
            count("scale") as u64
        }
    }

    pub fn zero_point(&self) -> i64 {
        let list = self.quantization.get("zero_point").and_then(Attr::as_tensor);
        let first = list.and_then(|list| list.bytes().first_chunk().copied());
        first
            .filter(|_| self.dtype().is_integer())
            .map_or(0, i64::from_le_bytes)
    }
}

impl Operator {
    /// The subgraphs that it runs, in the order in which the interpreter plans them.
    pub fn callees(&self) -> Vec<usize> {
        let fields: &[&str] = match self.name.as_str() {
            "IF" => &["then_subgraph", "else_subgraph"],
            "WHILE" => &["cond_subgraph", "body_subgraph"],
            "CALL_ONCE" => &["init_subgraph"],
            _ => &[],
        };
        fields
            .iter()
            .map(|field| table::int(&self.options, field) as usize)
            .collect()
    }

    /// Its inputs and outputs.
    pub fn tensors(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().flatten().chain(&self.outputs).copied()
    }
}
