//! The numbers that ONNX gives to element types.

use lowtide_core::ir::DType::{self, *};

/// The types in the order of their numbers, which start at 1. Strings and the floats of 6 bits are opaque.
const NUMBERED: [DType; 28] = [
    F32, U8, I8, U16, I16, I32, I64, Opaque, Bool, F16, F64, U32, U64, C64, C128, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2,
    F8E5M2FNUZ, U4, I4, F4E2M1, F8E8M0, U2, I2, Opaque, Opaque,
];

/// The element type that ONNX means by this number. Its strings and 6-bit floats are [`DType::Opaque`].
pub fn dtype_from_onnx(number: i64) -> Option<DType> {
    NUMBERED.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

/// ONNX's number for an element type.
pub fn dtype_to_onnx(dtype: DType) -> Option<i32> {
    (1..)
        .zip(NUMBERED)
        .find_map(|(number, numbered)| (numbered == dtype).then_some(number))
}
