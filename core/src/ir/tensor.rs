//! Tensors whose contents are at hand: weights, constants and attributes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};

use super::{DType, Type};
use crate::{Result, bail, ensure};

/// Dense little-endian data with its type. Cloning shares the bytes, which may be a mapped file at any alignment.
#[derive(Clone, Debug, Eq)]
pub struct Tensor(Arc<Contents>);

/// Behind a pointer, since every value of a graph has room for a tensor and few have one.
#[derive(Debug, PartialEq, Eq)]
struct Contents {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        // Shared bytes are equal without being read from disk.
        (self.0.dtype, &self.0.shape) == (other.0.dtype, &other.0.shape)
            && (self.0.bytes.as_ptr() == other.0.bytes.as_ptr() || self.0.bytes == other.0.bytes)
    }
}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.dtype, &self.0.shape, &self.0.bytes).hash(state);
    }
}

impl Tensor {
    /// A tensor over these bytes, which must be as many as the type takes.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Result<Self> {
        let tensor = Self(Arc::new(Contents {
            dtype,
            shape,
            bytes: bytes.into(),
        }));
        let ty = tensor.ty();
        let found = tensor.0.bytes.len() as u64;
        let Some(wanted) = ty.bytes_at(&Default::default()) else {
            bail!("the size of {ty} does not fit in 64 bits")
        };
        ensure!(found == wanted, "{ty} takes {wanted} bytes, but the data has {found}");
        Ok(tensor)
    }

    /// A tensor of integers or booleans. A number that the type cannot hold is an error.
    pub fn from_ints(dtype: DType, shape: Vec<usize>, numbers: impl IntoIterator<Item = i128>) -> Result<Self> {
        ensure!(
            dtype.bits() >= 8 && (dtype.is_integer() || dtype == DType::Bool),
            "{dtype} is not a whole-byte integer"
        );
        let mut bytes = Vec::new();
        for number in numbers {
            let element = &number.to_le_bytes()[..dtype.bits() as usize / 8];
            ensure!(
                decode_int(dtype, element) == Some(number),
                "{dtype} cannot hold {number}"
            );
            bytes.extend_from_slice(element);
        }
        Self::new(dtype, shape, bytes)
    }

    /// A tensor of `f64`, `f32`, `f16` or `bf16`, with each number rounded to the nearest.
    pub fn from_floats(dtype: DType, shape: Vec<usize>, numbers: impl IntoIterator<Item = f64>) -> Result<Self> {
        let numbers = numbers.into_iter();
        let bytes: Vec<u8> = match dtype {
            DType::F64 => numbers.flat_map(f64::to_le_bytes).collect(),
            DType::F32 => numbers.flat_map(|number| (number as f32).to_le_bytes()).collect(),
            DType::F16 => numbers.flat_map(|number| f16::from_f64(number).to_le_bytes()).collect(),
            DType::BF16 => numbers
                .flat_map(|number| bf16::from_f64(number).to_le_bytes())
                .collect(),
            _ => bail!("{dtype} cannot be given as floating-point numbers"),
        };
        Self::new(dtype, shape, bytes)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The elements and the shape as a [`Type`].
    pub fn ty(&self) -> Type {
        Type::new(self.0.dtype, self.0.shape.iter().map(|&size| size as i64))
    }

    /// The raw data.
    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// The elements, if they are whole-byte integers or booleans.
    pub fn ints(&self) -> Option<Vec<i128>> {
        decode_int(self.0.dtype, &[0])?;
        self.elements()
            .map(|element| decode_int(self.0.dtype, element))
            .collect()
    }

    /// The elements, if they are `f64`, `f32`, `f16` or `bf16`.
    pub fn floats(&self) -> Option<Vec<f64>> {
        let decode: fn(&[u8]) -> f64 = match self.0.dtype {
            DType::F64 => bytemuck::pod_read_unaligned,
            DType::F32 => |element| bytemuck::pod_read_unaligned::<f32>(element).into(),
            DType::F16 => |element| bytemuck::pod_read_unaligned::<f16>(element).into(),
            DType::BF16 => |element| bytemuck::pod_read_unaligned::<bf16>(element).into(),
            _ => return None,
        };
        Some(self.elements().map(decode).collect())
    }

    fn elements(&self) -> impl Iterator<Item = &[u8]> {
        self.0.bytes.chunks_exact(self.0.dtype.bits() as usize / 8)
    }
}

fn decode_int(dtype: DType, element: &[u8]) -> Option<i128> {
    let mut wide = [0; 16];
    wide[..element.len()].copy_from_slice(element);
    let unsigned = i128::from_le_bytes(wide);
    let spare = 128 - dtype.bits();
    match dtype {
        DType::I64 | DType::I32 | DType::I16 | DType::I8 => Some(unsigned << spare >> spare),
        DType::U64 | DType::U32 | DType::U16 | DType::U8 => Some(unsigned),
        DType::Bool => Some((unsigned != 0).into()),
        _ => None,
    }
}
