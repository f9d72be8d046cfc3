//! How a value's elements lie in its buffer.

use std::sync::Arc;

use super::Dim;

/// How a value's elements lie in its buffer, at every size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Row-major, without gaps.
    #[default]
    Dense,
    /// With this many elements between neighbours along each axis. A stride may be zero or negative.
    Strided(Arc<[Dim]>),
    /// As an op that only declares its views left them.
    Unknown,
}

impl Layout {
    /// The layout with these strides, which is dense if they are a dense tensor's.
    pub fn from_strides(shape: &[Dim], strides: Vec<Dim>) -> Self {
        let dense = Self::dense_strides(shape);
        let is_dense = (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense[axis]);
        if is_dense {
            Self::Dense
        } else {
            Self::Strided(strides.into())
        }
    }

    /// The strides of a dense tensor of this shape.
    pub fn dense_strides(shape: &[Dim]) -> Vec<Dim> {
        (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
    }

    /// The strides of a value of this shape, if they are known.
    pub fn strides(&self, shape: &[Dim]) -> Option<Vec<Dim>> {
        match self {
            Self::Dense => Some(Self::dense_strides(shape)),
            Self::Strided(strides) => Some(strides.to_vec()),
            Self::Unknown => None,
        }
    }
}

/// Where a view lies within its source, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// From the source's first element to the view's.
    pub offset: Dim,
    /// One stride for each axis of the view.
    pub strides: Vec<Dim>,
}

impl Window {
    /// The window with this offset and these strides.
    pub fn new(offset: impl Into<Dim>, strides: Vec<Dim>) -> Self {
        Self {
            offset: offset.into(),
            strides,
        }
    }
}
