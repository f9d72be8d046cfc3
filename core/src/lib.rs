//! The heart of lowtide: the IR, the op and pass interfaces, the analyses, the pass manager and the checker.
//!
//! This crate does no I/O and knows no op by name. Depend on the `lowtide` crate, which re-exports all of it.

pub mod analysis;
pub mod check;
mod error;
pub mod format;
pub mod ir;
mod kernel;
mod numbering;
pub mod op;
pub mod pass;
mod registry;
mod settings;
mod target;
pub mod units;
mod work;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use inventory;
pub use petgraph;
pub use serde_json;
pub use settings::{Budget, Effort, Goal, Settings};
pub use target::{Runtime, Target, Upkeep};
pub use work::{Watcher, Work};
