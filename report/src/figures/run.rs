//! All that `lowtide run` says.

use lowtide_core::ir::Sizes;
use lowtide_cpu::pool::MemoryPoolStats;
use lowtide_cpu::profile::ModelProfile;
use serde::Serialize;

/// All that `run` says. Its JSON form is this structure.
#[derive(Serialize)]
pub struct RunReport {
    /// Of the JSON form.
    pub version: u32,
    /// The sizes that it ran at.
    pub dims: Sizes,
    /// The runs before those that were measured.
    pub warmup_runs: u32,
    /// The size of the arena.
    pub arena_bytes: u64,
    /// The heap's peak, where it is counted.
    pub measured_peak_bytes: Option<u64>,
    /// The figures of the pool, if one served the run.
    pub pool: Option<MemoryPoolStats>,
    /// What else the reader should know.
    pub notes: Vec<String>,
    /// Where the time and memory went.
    pub model: ModelProfile,
}
