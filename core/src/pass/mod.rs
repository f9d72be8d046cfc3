//! Passes, pipelines of them, and the manager that runs those.

mod context;
mod credit;
mod decision;
mod fit;
mod manager;
mod misfit;
pub(crate) mod options;
mod pipeline;
mod record;
mod registry;
mod trial;
mod turn;

pub use context::Context;
pub use decision::{Change, Decision, SharingToCome};
pub use manager::{Failure, Manager, Outcome};
pub use options::Options;
pub use pipeline::{Pipeline, Step};
pub use record::{Figures, Record, Remark};
#[doc(hidden)]
pub use registry::Registration;
pub use registry::{PassDef, Position, Registry};

use crate::ir::Graph;
use crate::{Result, Settings};

/// A change to a graph. Its fields are its options.
///
/// A pass need not say what it changed or preserved: the manager sees that from its edits, verifies the graph and
/// measures the memory.
pub trait Pass {
    /// Runs it on the graph that `cx` holds.
    fn run(&self, cx: &mut Context) -> Result<()>;

    /// For a pass that decides on sharing, a quick answer to [`SharingToCome::applied_to`].
    ///
    /// Without one, earlier passes find out by running it on a copy.
    fn foresee_sharing(&self, _graph: &Graph, _settings: &Settings, _change: Change) -> Option<Graph> {
        None
    }
}
