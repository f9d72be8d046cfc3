//! Searches for an order of steps, with or without repeats, that needs little memory.
//!
//! The solvers see a bare [`Problem`] and know nothing of the IR. [`simulate`] defines the memory model, and
//! every plan is scored by it before it is returned. Results depend on the arguments alone: randomness is seeded,
//! and effort is counted in units of work of about a nanosecond each.

mod anneal;
mod beam;
mod bounds;
mod graph;
mod model;
mod moves;
mod profile;
mod recipe;
mod recompute;
mod schedule;
mod sweep;
#[cfg(test)]
mod tests;
mod tidy;
mod timeline;

pub(crate) use model::{Aim, Plan, Problem, Task, Tensor, simulate};
pub(crate) use recompute::recompute;
pub(crate) use schedule::{ALWAYS_EXACT, schedule};
