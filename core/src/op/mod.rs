//! The open set of ops.
//!
//! Passes ask a [`Site`] what a node is, never what it is called. The answers come from the node's own
//! [`Claims`](crate::ir::Claims), then from the [`OpDef`] registered under its op's name, and are otherwise cautious.
//!
//! To run a node, get its [`Kernel`] beforehand. At its step, make an [`Instance`] from the [`Operand`]s at hand, and
//! either take [views](Instance::view) or [run](Kernel::run) the kernel. [`Site::evaluate`] does all that on tensors.
//! Ops with subgraphs have kernels too: they steer, and ask their caller to [run a body](RunBody).

mod axes;
mod cost;
pub(crate) mod def;
mod dtypes;
mod expansion;
mod follow;
mod infer;
mod progress;
mod site;
mod tiling;
mod traits;
mod transfer;

pub use axes::{Axis, Halo, Padding, Part, UNPADDED};
pub use cost::Prices;
pub use def::{AttrKind, OpDef};
pub use dtypes::{DTypes, Repertoire};
pub(crate) use infer::infer;
pub use progress::Progress;
pub use site::Site;
pub use tiling::{Keep, Kept, Tiling};
pub use transfer::Transfer;

pub use crate::kernel::{
    Call, Formula, Instance, Kernel, Lane, Offsets, OnTensors, Operand, Reader, RunBody, convert, count, vectorized,
};
