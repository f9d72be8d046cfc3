//! Compiler passes that make tensor graphs need less memory.
//!
//! ```
//! use lowtide::{GraphFile, MemoryAnalyzer, Settings};
//!
//! let text = r#"Graph(
//!     inputs: [(name: "x", type: "f32[256]")],
//!     nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Exp", in: ["a"], out: ["y"])],
//!     outputs: ["y"],
//! )"#;
//! let graph = GraphFile::parse("example", text, &Default::default())?.graph;
//! assert_eq!(MemoryAnalyzer::analyze_memory_usage(&graph).analysis.peak_memory_usage, 2048);
//!
//! let outcome = lowtide::optimize(&graph, &Settings::default())?;
//! assert_eq!(outcome.after.arena, Some(1024));
//! # Ok::<(), lowtide::Error>(())
//! ```
//!
//! To build or change a graph, see [`ir`]; to write a pass, [`pass`]; to define an op, [`op`]; to run a graph, [`run`];
//! to bring a kind of file, [`mod@format`]; to show what a pipeline did, [`report`]. What these pages show is kept in
//! later releases. Hidden items are there for lowtide's own crates, and may change.

mod api;
mod buffers;
mod cli;
#[doc(hidden)]
pub mod fuzzing;
mod job;
mod meter;
mod plugin;
mod reduce;
mod snapshot;

pub use api::{analysis, check, format, ir, op, ops, pack, pass, pool, prelude, profile, report, run, units};
pub use cli::{main, main_with};
pub use job::{default_pipeline, optimize};
pub use lowtide_core::*;
pub use lowtide_formats::{Format, GraphFile, to_text, write_graph};
pub use lowtide_report::{
    Holder, LayerSize, LiveValue, MemoryAnalysis, MemoryAnalyzer, MemoryHotspot, MemoryUsageReport, Region, Saving,
    SpaceUsage,
};
pub use plugin::load_plugin;
pub use snapshot::{Snapshot, snapshots_of};

// Rust links only the crates that are named, and these are here for what they register.
use {lowtide_onnx as _, lowtide_passes as _, lowtide_tflite as _, lowtide_torch as _};
