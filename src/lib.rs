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

mod buffers;
mod cli;
mod diff;
mod file;
#[doc(hidden)]
pub mod fuzzing;
mod job;
mod plugin;
pub mod pool;
pub mod profile;
mod report;
pub mod run;
mod snapshot;

pub use cli::main;
pub use file::{Format, GraphFile, to_text, write_graph};
pub use job::optimize;
pub use lowtide_core::{
    Budget, Effort, Error, Goal, Result, Settings, Target, Watcher, Work, analysis, bail, check, ensure, ir, op, pass,
    register_analysis, register_op, register_pass, register_target, units,
};
pub use report::{Holder, LiveValue, MemoryAnalysis, MemoryAnalyzer, MemoryHotspot, MemoryUsageReport, Saving};
pub use snapshot::{Snapshot, snapshots_of};

/// What a pass usually needs.
pub mod prelude {
    pub use crate::analysis::{Aliasing, Analyses, Analysis, Cost, Liveness, LowerBound, Timeline, Uses};
    pub use crate::ir::{Attr, DType, Dim, Editor, Graph, Node, NodeId, Type, ValueId};
    pub use crate::op::{OpDef, Site};
    pub use crate::pass::{Context, Pass};
    pub use crate::{Error, Result, bail, ensure, register_analysis, register_op, register_pass};
}
