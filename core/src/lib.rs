//! The heart of lowtide: the IR, the op and pass interfaces, the analyses, the pass manager and the checker.
//!
//! This crate does no I/O and knows no op by name. Depend on the `lowtide` crate: only what that re-exports is
//! kept stable.

pub mod analysis;
pub mod check;
mod error;
pub mod format;
pub mod ir;
pub mod op;
pub mod pass;
mod settings;
mod target;
pub mod units;
mod work;

pub use error::{Error, Result};
#[doc(hidden)]
pub use inventory;
pub use settings::{Budget, Effort, Goal, Settings};
pub use target::Target;
pub use work::{Watcher, Work};
