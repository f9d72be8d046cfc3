//! Element types and tensor types.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use super::dim_text::Parser;
use super::{Dim, Sizes};
use crate::{Error, Result, ensure};

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal,)+) => {
        /// The type of a tensor's elements. `opaque` stands for anything that is not an array of numbers, and counts
        /// in bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        impl DType {
            const ALL: &[(Self, &str, u32)] = &[$((Self::$variant, $name, $bits),)+];
        }
    };
}

dtypes! {
    F64 "f64" 64, F32 "f32" 32, F16 "f16" 16, BF16 "bf16" 16,
    F8E4M3FN "f8e4m3fn" 8, F8E4M3FNUZ "f8e4m3fnuz" 8, F8E5M2 "f8e5m2" 8, F8E5M2FNUZ "f8e5m2fnuz" 8,
    F8E8M0 "f8e8m0" 8, F4E2M1 "f4e2m1" 4,
    I64 "i64" 64, I32 "i32" 32, I16 "i16" 16, I8 "i8" 8, I4 "i4" 4, I2 "i2" 2,
    U64 "u64" 64, U32 "u32" 32, U16 "u16" 16, U8 "u8" 8, U4 "u4" 4, U2 "u2" 2,
    Bool "bool" 8, C64 "c64" 64, C128 "c128" 128, Opaque "opaque" 8,
}

impl DType {
    pub(crate) const COUNT: usize = Self::ALL.len();

    /// Every element type.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.iter().map(|entry| entry.0)
    }

    /// The spelling in graph files.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// The width of one element.
    pub fn bits(self) -> u32 {
        Self::ALL[self as usize].2
    }

    /// Whether it is a real floating-point type, of any width.
    pub fn is_float(self) -> bool {
        (Self::F64..=Self::F4E2M1).contains(&self)
    }

    /// Whether it is an integer type, signed or not.
    pub fn is_integer(self) -> bool {
        (Self::I64..=Self::U2).contains(&self)
    }

    /// The bytes that this many packed elements take, if that fits in 64 bits.
    #[inline]
    pub fn bytes(self, elements: u64) -> Option<u64> {
        (u128::from(elements) * u128::from(self.bits()))
            .div_ceil(8)
            .try_into()
            .ok()
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|entry| entry.1 == text).map(|entry| entry.0);
        found.ok_or_else(
            || match Error::unknown("element type", text, Self::ALL.iter().map(|entry| entry.1)) {
                error if error.help().is_some() => error,
                error => error.with_help("element types are spelled like f32, bf16, i64, u8 and bool"),
            },
        )
    }
}

/// An element type and a shape, written `f32[batch, 784]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: Arc<[Dim]>,
}

impl Type {
    /// The most axes that a tensor may have.
    pub const MAX_RANK: usize = 64;

    /// The type with these elements and dimensions.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self {
            dtype,
            shape: shape.into_iter().map(Into::into).collect(),
        }
    }

    /// The type of what a node would give if it could run at the sizes to plan for: no bytes, of no kind.
    pub fn never() -> Self {
        Self::new(DType::Opaque, [0])
    }

    /// The same shape with other elements.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self {
            dtype,
            shape: self.shape.clone(),
        }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, at any size.
    pub fn elements(&self) -> Dim {
        self.shape.iter().product()
    }

    /// Whether `other` is this type, but for the form of its dimensions. See [`Dim::agrees_with`].
    pub(crate) fn agrees_with(&self, other: &Self, sizes: &Sizes) -> bool {
        let mut dims = self.shape.iter().zip(other.shape.iter());
        self.dtype == other.dtype && self.rank() == other.rank() && dims.all(|(a, b)| a.agrees_with(b, sizes))
    }

    /// The shape as numbers, if it is the same at every size.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.fixed()?.try_into().ok()).collect()
    }

    /// The number of elements at these sizes; `None` if a dimension is unbound or negative, or 64 bits overflow.
    #[inline]
    pub fn elements_at(&self, sizes: &Sizes) -> Option<u64> {
        let mut product = Some(1_u64);
        for dim in self.shape.iter() {
            product = match dim.at(sizes)?.try_into().ok()? {
                // That makes up for an overflow.
                0 => Some(0),
                size => product.and_then(|product| product.checked_mul(size)),
            };
        }
        product
    }

    /// The bytes that a dense tensor takes at these sizes; `None` as for [`Self::elements_at`].
    #[inline]
    pub fn bytes_at(&self, sizes: &Sizes) -> Option<u64> {
        self.dtype.bytes(self.elements_at(sizes)?)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((dtype, dims)) = text.split_once('[') else {
            return Err(Error::new(format!("`{text}` is not a type")).with_help("write `f32[8, 256]`, or `f32[]`"));
        };
        let dtype: DType = dtype.trim().parse()?;
        let mut parser = Parser::new(dims);
        let mut shape = Vec::new();
        while !parser.eat("]") {
            let dim = parser.expression()?;
            ensure!(
                dim.fixed().is_none_or(|size| size >= 0),
                "the dimension {dim} is negative"
            );
            ensure!(
                shape.len() < Self::MAX_RANK,
                "a tensor has at most {} axes",
                Self::MAX_RANK
            );
            shape.push(dim);
            if !parser.eat(",") {
                parser.expect("]")?;
                break;
            }
        }
        parser.end()?;
        Ok(Self::new(dtype, shape))
    }
}
