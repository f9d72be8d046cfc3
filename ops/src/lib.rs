//! The standard ops, with the names and meanings that ONNX gives them.
//!
//! Linking this crate registers them. Each file holds a family, and each definition all that is known of its op.

mod activation;
mod args;
mod attention;
mod builder;
mod chunked;
mod constant;
mod control;
mod conv;
mod convolve;
mod cumulative;
mod cuts;
mod detection;
mod dtypes;
mod einsum;
mod element_type;
mod elementwise;
mod expansions;
mod fused;
mod gemm;
mod generate;
mod grid;
mod index;
mod keep;
mod lanes;
mod layers;
mod loss;
mod math;
mod matmul;
mod minifloat;
mod ml;
mod movement;
mod norm;
mod packed;
mod pool;
mod quantize;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod repetition;
mod resize;
mod select;
mod sequence;
mod shapes;
mod slice;
mod softmax;
mod spectral;
mod stencil;
mod transfer;
mod view;
mod warp;
mod window;

pub use builder::Builder;
pub use chunked::{CHUNKED, Chunking};
pub use element_type::{dtype_from_onnx, dtype_to_onnx};
pub use fused::FUSED;
pub use keep::{keep_node, remaining_pads};
pub use transfer::MOVE;

/// What nearly every definition needs.
mod prelude {
    pub(crate) use lowtide_core::ir::{Attr, DType, Dim, Fact, Layout, Tensor, Type, Window};
    pub(crate) use lowtide_core::op::AttrKind::{self, *};
    pub(crate) use lowtide_core::op::{Axis, Call, Formula, Kernel, Lane, OpDef, Operand, Part, Site, count};
    pub(crate) use lowtide_core::{Error, Result, bail, ensure, register_op};

    pub(crate) use crate::args::*;
    pub(crate) use crate::cuts::*;
    pub(crate) use crate::dtypes::*;
    pub(crate) use crate::lanes::*;
    pub(crate) use crate::shapes::*;

    /// The attributes that an op takes.
    pub(crate) type Signature = &'static [(&'static str, AttrKind)];

    /// The most operands of an op that takes any number.
    pub(crate) const MANY: usize = usize::MAX;
}
