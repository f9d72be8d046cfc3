//! Where a run's time and memory went, as the [executor](crate::run::Executor) measured them.

mod costs;
mod execution;
mod identity;
mod model;
mod trace;

use std::time::Duration;

pub use execution::{ExecutionProfile, NodeStats, TensorStats};
use identity::GraphIdentity;
pub(crate) use identity::StableHash;
pub use model::{LayerProfile, ModelProfile};
pub use model::{MEBIBYTE, format_mb};
pub use trace::to_trace;

/// The time and memory of one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Measurement {
    /// From copying the inputs in to the end of the last step.
    pub time: Duration,
    /// The heap's peak, beyond the weights and the caller's arrays. It takes the
    /// [`CountingAllocator`](crate::run::CountingAllocator).
    pub heap_peak_bytes: Option<u64>,
    /// One entry for each node, in order.
    pub steps: Vec<StepMeasurement>,
}

/// The time and memory of one node in one run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepMeasurement {
    /// From the start of the run.
    pub start: Duration,
    /// How long it took.
    pub time: Duration,
    /// The buffers and the workspace that it opened, and the most that its kernel took from the heap.
    pub allocated_bytes: u64,
    /// Those bytes and all the other buffers in use.
    pub live_bytes: u64,
}

/// A time to three digits or so, such as `12.3 ms`.
pub fn format_ms(milliseconds: f64) -> String {
    let (amount, unit) = match milliseconds {
        1e3.. => (milliseconds / 1e3, "s"),
        1.0.. => (milliseconds, "ms"),
        _ => (milliseconds * 1e3, "µs"),
    };
    format!(
        "{amount:.0$} {unit}",
        usize::from(amount < 100.0) + usize::from(amount < 10.0)
    )
}
