//! The few types that kernels compute in, and conversion to and from the many that tensors are stored in.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use crate::ir::DType;

/// A type that kernels compute in: `f32`, `f64`, `i64` or `u64`.
pub trait Lane: Pod + PartialOrd + Default + Send + Sync {
    /// The element type that needs no conversion.
    const DTYPE: DType;

    /// Converts elements of a type that [has a lane](DType::lane). They may be at any alignment.
    fn load(dtype: DType, bytes: &[u8], numbers: &mut [Self]);

    /// Converts back. Floats round to the nearest; integers are truncated towards zero and wrap around.
    fn store(numbers: &[Self], dtype: DType, bytes: &mut [u8]);
}

impl DType {
    /// The type of the [`Lane`] that holds every value of this type, if there is one.
    pub fn lane(self) -> Option<Self> {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => Some(Self::F32),
            Self::F64 | Self::U64 => Some(self),
            _ => ((self.is_integer() && self.bits() >= 8) || self == Self::Bool).then_some(Self::I64),
        }
    }
}

fn decode<const WIDTH: usize, L>(bytes: &[u8], numbers: &mut [L], convert: impl Fn([u8; WIDTH]) -> L) {
    for (number, element) in numbers.iter_mut().zip(bytes.as_chunks().0) {
        *number = convert(*element);
    }
}

fn encode<const WIDTH: usize, L: Copy>(numbers: &[L], bytes: &mut [u8], convert: impl Fn(L) -> [u8; WIDTH]) {
    for (number, element) in numbers.iter().zip(bytes.as_chunks_mut().0) {
        *element = convert(*number);
    }
}

macro_rules! lanes {
    ($($lane:ty => $dtype:ident),+) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Lane for $lane {
            const DTYPE: DType = DType::$dtype;

            fn load(dtype: DType, bytes: &[u8], numbers: &mut [Self]) {
                match dtype {
                    DType::F64 => decode(bytes, numbers, |b| f64::from_le_bytes(b) as Self),
                    DType::F32 => decode(bytes, numbers, |b| f32::from_le_bytes(b) as Self),
                    DType::F16 => decode(bytes, numbers, |b| f16::from_le_bytes(b).to_f32() as Self),
                    DType::BF16 => decode(bytes, numbers, |b| bf16::from_le_bytes(b).to_f32() as Self),
                    DType::I64 => decode(bytes, numbers, |b| i64::from_le_bytes(b) as Self),
                    DType::I32 => decode(bytes, numbers, |b| i32::from_le_bytes(b) as Self),
                    DType::I16 => decode(bytes, numbers, |b| i16::from_le_bytes(b) as Self),
                    DType::I8 => decode(bytes, numbers, |b| i8::from_le_bytes(b) as Self),
                    DType::U64 => decode(bytes, numbers, |b| u64::from_le_bytes(b) as Self),
                    DType::U32 => decode(bytes, numbers, |b| u32::from_le_bytes(b) as Self),
                    DType::U16 => decode(bytes, numbers, |b| u16::from_le_bytes(b) as Self),
                    DType::U8 => decode(bytes, numbers, |[b]| b as Self),
                    DType::Bool => decode(bytes, numbers, |[b]| u8::from(b != 0) as Self),
                    _ => unreachable!("{dtype} has no lane"),
                }
            }

            fn store(numbers: &[Self], dtype: DType, bytes: &mut [u8]) {
                match dtype {
                    DType::F64 => encode(numbers, bytes, |n| (n as f64).to_le_bytes()),
                    DType::F32 => encode(numbers, bytes, |n| (n as f32).to_le_bytes()),
                    DType::F16 => encode(numbers, bytes, |n| f16::from_f32(n as f32).to_le_bytes()),
                    DType::BF16 => encode(numbers, bytes, |n| bf16::from_f32(n as f32).to_le_bytes()),
                    DType::I64 => encode(numbers, bytes, |n| (n as i64).to_le_bytes()),
                    DType::U64 => encode(numbers, bytes, |n| (n as u64).to_le_bytes()),
                    DType::I32 | DType::U32 => encode(numbers, bytes, |n| (n as i64 as u32).to_le_bytes()),
                    DType::I16 | DType::U16 => encode(numbers, bytes, |n| (n as i64 as u16).to_le_bytes()),
                    DType::I8 | DType::U8 => encode(numbers, bytes, |n| [n as i64 as u8]),
                    DType::Bool => encode(numbers, bytes, |n| [u8::from(n != Self::default())]),
                    _ => unreachable!("{dtype} has no lane"),
                }
            }
        }
    )+};
}

lanes!(f32 => F32, f64 => F64, i64 => I64, u64 => U64);

/// Converts dense elements between two types that [have lanes](DType::lane).
pub fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    match from.lane() {
        _ if source.is_empty() => {}
        Some(DType::F32) => convert_through::<f32>(from, source, to, target),
        Some(DType::F64) => convert_through::<f64>(from, source, to, target),
        Some(DType::U64) => convert_through::<u64>(from, source, to, target),
        _ => convert_through::<i64>(from, source, to, target),
    }
}

fn convert_through<L: Lane>(from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    const PIECE: usize = 256;
    if to == L::DTYPE {
        return L::load(from, source, cast_slice_mut(target));
    } else if from == L::DTYPE {
        return L::store(cast_slice(source), to, target);
    }
    let mut numbers = [L::default(); PIECE];
    let bytes = |dtype: DType| PIECE * dtype.bits() as usize / 8;
    for (source, target) in source.chunks(bytes(from)).zip(target.chunks_mut(bytes(to))) {
        L::load(from, source, &mut numbers);
        L::store(&numbers, to, target);
    }
}

/// Runs `work` with the CPU's wider vectors, if it has any. The results are the same either way.
///
/// This reaches only code that is inlined, so mark the closure and all that it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the CPU has just been found to have AVX2.
        #[allow(unsafe_code)]
        return unsafe { with_avx2(work) };
    }
    work()
}
