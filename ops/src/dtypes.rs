//! The sets of element types that the standard ops take. A number in a name is the opset that added `bf16`.

pub(crate) use lowtide_core::ir::DType::{
    BF16, Bool, C64, C128, F4E2M1, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F16, F32, F64, I2, I4, I8, I16,
    I32, I64, U2, U4, U8, U16, U32, U64,
};
pub(crate) use lowtide_core::op::DTypes;

use crate::prelude::DType;

pub(crate) const INTEGERS: &[DType] = &[I64, I32, I16, I8, U64, U32, U16, U8];
pub(crate) const WIDE_INTEGERS: &[DType] = &[I64, I32, U64, U32];
pub(crate) const FLOAT8: &[DType] = &[F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ];

pub(crate) const ANY: DTypes = DTypes::ANY;
pub(crate) const BOOL: DTypes = DTypes::of(&[Bool]);
pub(crate) const BYTES: DTypes = DTypes::of(&[I8, U8]);
pub(crate) const INT32: DTypes = DTypes::of(&[I32]);
pub(crate) const INT64: DTypes = DTypes::of(&[I64]);
pub(crate) const INDICES: DTypes = DTypes::of(&[I64, I32]);
pub(crate) const BITS: DTypes = DTypes::of(INTEGERS);
pub(crate) const FLOAT32: DTypes = DTypes::of(&[F32]);
pub(crate) const FLOATS: DTypes = DTypes::of(&[F64, F32, F16]);
pub(crate) const FLOATS_13: DTypes = FLOATS.since(13, &[BF16]);
pub(crate) const FLOATS_22: DTypes = FLOATS.since(22, &[BF16]);
pub(crate) const ALL_FLOATS: DTypes = FLOATS.and(&[BF16]);
pub(crate) const WIDE_NUMBERS: DTypes = FLOATS_13.and(WIDE_INTEGERS);
pub(crate) const NUMBERS: DTypes = FLOATS.and(INTEGERS);
pub(crate) const NUMBERS_13: DTypes = NUMBERS.since(13, &[BF16]);
pub(crate) const TENSORS: DTypes = NUMBERS.and(&[Bool, C64, C128]);
pub(crate) const TENSORS_13: DTypes = TENSORS.since(13, &[BF16]);

/// Adds the types that opsets 21 to 25 brought, to all the ops that got them.
pub(crate) const fn with_narrow(dtypes: DTypes) -> DTypes {
    dtypes
        .since(21, &[I4, U4])
        .since(23, &[F4E2M1])
        .since(24, &[F8E8M0])
        .since(25, &[I2, U2])
}
