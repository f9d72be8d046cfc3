//! Attributes: the settings of a node that are fixed before the graph runs.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use super::Tensor;

/// Attributes by name.
pub type Attrs = BTreeMap<String, Attr>;

/// The value of an attribute: anything that JSON can hold, or a tensor. Floats compare by their bits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Attr {
    /// Nothing.
    Null,
    /// A truth value.
    Bool(bool),
    /// An integer within `i64` or `u64`.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Text(String),
    /// A list, of any attributes.
    List(Vec<Attr>),
    /// Named attributes.
    Map(Attrs),
    /// A tensor with its data.
    Tensor(Tensor),
}

impl Attr {
    /// The integer, with truth values as 0 and 1.
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => number.try_into().ok(),
            Self::Bool(truth) => Some(truth.into()),
            _ => None,
        }
    }

    /// The number, whether it was written as an integer or not.
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number),
            Self::Int(number) => Some(number as f64),
            _ => None,
        }
    }

    /// The text.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The list.
    pub fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self {
            Some(items)
        } else {
            None
        }
    }

    /// The list, if it holds integers alone.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        self.as_list()?.iter().map(Self::as_int).collect()
    }

    /// The list, if it holds numbers alone.
    pub fn as_floats(&self) -> Option<Vec<f64>> {
        self.as_list()?.iter().map(Self::as_float).collect()
    }

    /// The tensor.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self {
            Some(tensor)
        } else {
            None
        }
    }
}

impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(truth) => truth.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
            Self::List(items) => items.hash(state),
            Self::Map(entries) => entries.hash(state),
            // The start tells most tensors apart, and leaves a large one on disk.
            Self::Tensor(tensor) => tensor.bytes()[..tensor.bytes().len().min(256)].hash(state),
        }
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident,)+) => {$(
        impl From<$source> for Attr {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

from! { bool => Bool, i64 => Int, f64 => Float, &str => Text, String => Text, Tensor => Tensor, }

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
