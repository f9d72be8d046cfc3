//! The open set of ops.
//!
//! Passes ask a [`Site`] what a node is, never what it is called. The answers come from the node's own
//! [`Claims`](crate::ir::Claims), then from the [`OpDef`] registered under its op's name, and are otherwise cautious.
//!
//! To run a node, get its [`Kernel`] beforehand. At its step, make an [`Instance`] from the [`Operand`]s at hand, and
//! either take [views](Instance::view) or [run](Kernel::run) the kernel. [`Site::evaluate`] does all that on tensors.
//! Ops with subgraphs have kernels too: they steer, and ask their caller to [run a body](RunBody).

mod axes;
mod call;
mod def;
mod dtypes;
mod evaluate;
mod follow;
mod infer;
mod instance;
mod kernel;
mod lane;
mod operand;
mod site;
mod sweep;
mod traits;

pub use axes::{Axis, Halo, Part};
pub use call::{Call, OnTensors, RunBody};
pub use def::{AttrKind, OpDef};
pub use dtypes::{DTypes, Repertoire};
pub(crate) use infer::infer;
pub use instance::Instance;
pub use kernel::Kernel;
pub use lane::{Lane, convert, vectorized};
pub use operand::{Offsets, Operand, Reader, count};
pub use site::Site;
pub use sweep::Formula;
