//! Passes, pipelines of them, and the manager that runs those.

mod context;
mod fit;
mod manager;
mod options;
mod pipeline;
mod record;
mod registry;

pub use context::Context;
pub use manager::{Failure, Manager, Outcome};
pub use options::Options;
pub use pipeline::{Pipeline, Step};
pub use record::{Figures, Record, Remark};
#[doc(hidden)]
pub use registry::Registration;
pub use registry::{PassDef, Position, Registry};

use crate::Result;

/// A change to a graph. Its fields are its options.
///
/// A pass need not say what it changed or preserved: the manager sees that from its edits, verifies the graph and
/// measures the memory.
pub trait Pass {
    /// Runs it on the graph that `cx` holds.
    fn run(&self, cx: &mut Context) -> Result<()>;
}
