//! The open set of ops.
//!
//! Passes ask a [`Site`] what a node is, never what it is called. The answers come from the node's own
//! [`Claims`](crate::ir::Claims), then from the [`OpDef`] registered under its op's name, and are otherwise cautious.

mod def;
mod infer;
mod site;
mod traits;

pub use def::{AttrKind, OpDef};
pub(crate) use infer::infer;
pub use site::Site;
