//! Values: where they come from, and what is known of them before the graph runs.

use std::path::PathBuf;
use std::sync::Arc;

use super::{DType, Dim, NodeId, Tensor, Type};

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Origin {
    /// The caller supplies it.
    Input,
    /// It is stored with the graph, and lies in the space of the weights unless it names another.
    Weight(Arc<Weight>),
    /// It belongs to the graph around this subgraph.
    Capture,
    /// It is this output of this node.
    Result(NodeId, usize),
}

/// Where a weight's data is. Planning needs none of it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Weight {
    /// The data, if it was given or its file was found.
    pub data: Option<Tensor>,
    /// The place of the data, if it is kept in a file of its own.
    pub file: Option<FileRange>,
    /// Whether a caller may supply another value, so that the data is only a default.
    pub overridable: bool,
}

/// The start of a weight's data in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileRange {
    /// The path, relative to the graph's folder.
    pub path: String,
    /// The position of the first byte.
    pub offset: u64,
    /// Where the file was found, so that a graph written elsewhere can take its weights along.
    pub found_at: Option<PathBuf>,
}

impl FileRange {
    /// The data at `offset` in `path`.
    pub fn new(path: impl Into<String>, offset: u64) -> Self {
        Self {
            path: path.into(),
            offset,
            found_at: None,
        }
    }
}

/// The contents of a value, where they do not depend on the data that the graph runs on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Known {
    /// The same at every size.
    Data(Tensor),
    /// Integers that follow the sizes, as a shape does.
    Dims(Arc<[Dim]>),
    /// Only that it is a sequence of this many tensors: the type of each, or else one type whose unnamed dimensions vary.
    Items(Dim, Arc<[Type]>),
}

/// A value's type, and its contents where they are known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fact {
    /// The type.
    pub ty: Type,
    /// The contents.
    pub known: Option<Known>,
    /// Whether all this is true only at the sizes to plan for, as the rank of an `If` between two ranks is.
    ///
    /// Whatever is computed from such a value is provisional too. Memory is counted by it, but no pass may build on it.
    pub is_provisional: bool,
}

impl Fact {
    /// The most elements of a value whose contents are followed through the graph.
    pub const SMALL: usize = 256;

    /// A value whose elements are these integers. It is [`Known::Data`] if they are all fixed.
    pub fn of_dims(ty: Type, elements: Vec<Dim>) -> Self {
        let numbers: Option<Vec<i128>> = elements.iter().map(|dim| dim.fixed().map(i128::from)).collect();
        let known = match (numbers, ty.fixed_shape()) {
            (Some(numbers), Some(shape)) if ty.dtype.is_float() => {
                Tensor::from_floats(ty.dtype, shape, numbers.into_iter().map(|n| n as f64))
                    .ok()
                    .map(Known::Data)
            }
            (Some(numbers), Some(shape)) => Tensor::from_ints(ty.dtype, shape, numbers).ok().map(Known::Data),
            _ if elements.iter().all(Dim::is_unnamed) => None,
            _ => Some(Known::Dims(elements.into())),
        };
        Self {
            ty,
            known,
            is_provisional: false,
        }
    }

    /// The same, marked as [provisional](Self::is_provisional).
    #[must_use]
    pub fn provisional(self) -> Self {
        Self {
            is_provisional: true,
            ..self
        }
    }

    /// The data, if it is the same at every size.
    pub fn data(&self) -> Option<&Tensor> {
        if let Some(Known::Data(tensor)) = &self.known {
            Some(tensor)
        } else {
            None
        }
    }

    /// Whether the value has at most [`Self::SMALL`] elements, at every size.
    pub fn is_small(&self) -> bool {
        self.ty
            .elements()
            .fixed()
            .is_some_and(|count| count <= Self::SMALL as i64)
    }

    /// The elements of a known integer or boolean value. Single ones among them may be [`Dim::UNKNOWN`].
    pub fn dims(&self) -> Option<Vec<Dim>> {
        match self.known.as_ref()? {
            Known::Dims(dims) => Some(dims.to_vec()),
            Known::Items(..) => None,
            Known::Data(tensor) => tensor
                .ints()?
                .into_iter()
                .map(|n| i64::try_from(n).ok().map(Dim::from))
                .collect(),
        }
    }

    /// The contents, if they are small and every element is known, at every size.
    pub fn settled(&self) -> Option<&Known> {
        self.known.as_ref().filter(|known| match known {
            _ if self.is_provisional => false,
            Known::Data(tensor) => self.is_small() && tensor.dtype() != DType::Opaque,
            Known::Dims(dims) => !dims.iter().any(Dim::is_unnamed),
            Known::Items(..) => false,
        })
    }
}

impl From<Type> for Fact {
    fn from(ty: Type) -> Self {
        Self {
            ty,
            known: None,
            is_provisional: false,
        }
    }
}

impl From<Tensor> for Fact {
    fn from(tensor: Tensor) -> Self {
        Self {
            ty: tensor.ty(),
            known: Some(Known::Data(tensor)),
            is_provisional: false,
        }
    }
}
