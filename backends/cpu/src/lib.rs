//! The CPU back end: an executor that runs a graph inside its plan, a pool of memory blocks, and profiles of runs.
//!
//! Depend on the `lowtide` crate: only what that re-exports is kept stable. It also links the `place` pass, which the
//! executor needs.

pub mod pool;
pub mod profile;
pub mod run;
mod target;
