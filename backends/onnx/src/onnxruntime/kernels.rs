//! The element types that ONNX allows an op, and that ONNX Runtime has no CPU kernel for.
//!
//! The runtime computes in `f32` where it lacks `f16`, so that type is never missing.

use lowtide_core::ir::DType::{self, *};

use super::fusion::is_among;

/// The ops that only move elements, and so have a kernel for `bf16`. Nothing computes in it.
const WITH_BF16: &str = "Cast CastLike Compress Concat Flatten Gather GatherElements GatherND \
    Identity Reshape ScatterElements ScatterND Shape Slice Split Squeeze Transpose Unsqueeze";

/// The ops that have a kernel for 8-bit floats and for types narrower than a byte.
const WITH_NARROW: &str = "Cast CastLike DequantizeLinear Transpose";

/// Further types, each with the ops that lack them.
const LACKING: [(&[DType], &str); 12] = [
    (
        &[F64],
        "Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Clip Col2Im Conv ConvTranspose Cosh Det Elu Erf Gelu \
         GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish Hardmax InstanceNormalization \
         LRN LeakyRelu LpPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Mish Multinomial NonZero OneHot PRelu \
         RNN Resize Selu Sinh Softplus Softsign Tan ThresholdedRelu",
    ),
    (
        &[U64, U32],
        "ArgMax ArgMin CumSum Einsum EyeLike NonZero OneHot ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax \
         ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Resize SplitToSequence TopK Trilu Unique",
    ),
    (&[U16], "TopK"),
    (
        &[I16, U16],
        "ArgMax ArgMin Clip Einsum EyeLike Max Min NonZero OneHot Pad Relu Resize SplitToSequence Trilu Unique Where",
    ),
    (
        &[I8, U8],
        "Col2Im Einsum Erf EyeLike GridSample OneHot SplitToSequence Trilu",
    ),
    (
        &[I64, I32, I16, U64, U32, U16],
        "Col2Im DepthToSpace Erf Gemm GridSample PRelu SpaceToDepth",
    ),
    (
        &[Bool],
        "BitCast Col2Im DepthToSpace EyeLike GridSample Resize SpaceToDepth Unique Where",
    ),
    (&[I64], "Relu Resize"),
    (&[I32], "QuantizeLinear Unique"),
    (&[I8], "NonZero"),
    (&[U8], "Unique"),
    (&[U64], "Where"),
];

/// The operand that holds the data chooses the kernel.
pub(super) fn has_kernel(op: &str, slot: usize, dtype: DType) -> bool {
    let data_slot = usize::from(op == "Where");
    match dtype {
        _ if slot != data_slot || op.contains('.') => true,
        F32 | F16 | Opaque => true,
        F4E2M1 | F8E8M0 | C64 | C128 => false,
        BF16 => is_among(op, WITH_BF16),
        _ if dtype.bits() < 8 || (dtype.is_float() && dtype.bits() == 8) => is_among(op, WITH_NARROW),
        _ => !LACKING
            .iter()
            .any(|(dtypes, ops)| dtypes.contains(&dtype) && is_among(op, ops)),
    }
}
