//! The built-in passes. They are written against the public API alone, and register as a user's passes would.
//!
//! Depend on the `lowtide` crate, which links them. What this one exports is for that crate, and may change.

mod chunk;
mod cse;
mod dce;
mod fold;
mod fuse;
mod in_place;
mod place;
mod rewrite;
mod schedule;
mod spill;

// Tests plan for their targets, too.
pub use place::pack::{Block, PackError, Packing, pack};
pub use rewrite::{RuleFault, RuleText, RuleVerdict, Rules};
#[cfg(test)]
use {lowtide_cpu as _, lowtide_onnx as _};

/// The pipeline that runs when the user names none, before plugins take their places in it.
///
/// `schedule` goes before `fuse`, because a fused node holds all its operands at once and so ties the scheduler's hands.
pub const DEFAULT_PIPELINE: &str = "dce,cse,fold,rewrite,fit(schedule,chunk,fuse,recompute,spill,in-place,place)";

/// Those of its passes that only take away what a graph does not need.
pub const TIDYING: [&str; 3] = ["dce", "cse", "fold"];
