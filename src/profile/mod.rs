//! Where a run's time and memory went. Every figure here is measured by the [executor](crate::run::Executor).
//!
//! ```
//! use lowtide::profile::{ExecutionProfile, ModelProfile};
//! use lowtide::run::{Arrays, Executor, Options};
//!
//! let mut graph = lowtide::GraphFile::read("examples/tour.ron", &[("batch".into(), 8)].into())?.graph;
//! let mut executor = Executor::new(&graph, &Arrays::new(), &Options::default())?;
//! let runs = [executor.run()?.measurement, executor.run()?.measurement];
//!
//! // For people.
//! let model = ModelProfile::of(executor.graph(), &runs);
//! assert_eq!(model.layer_profiles[0].layer_type, "MatMul");
//!
//! // For passes, which then plan with the measured times.
//! let stored = ExecutionProfile::of(executor.graph(), &runs).to_json()?;
//! assert!(ExecutionProfile::from_json(&stored)?.apply_costs(&mut graph)? > 0);
//! # Ok::<(), lowtide::Error>(())
//! ```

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
pub(crate) use model::{MEBIBYTE, format_mb};
pub(crate) use trace::to_trace;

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
pub(crate) fn format_ms(milliseconds: f64) -> String {
    let (amount, unit) = match milliseconds {
        1e3.. => (milliseconds / 1e3, "s"),
        1.0.. => (milliseconds, "ms"),
        _ => (milliseconds * 1e3, "µs"),
    };
    format!("{amount:.0$} {unit}", usize::from(amount < 100.0) + usize::from(amount < 10.0))
}
