//! Reports: how much before, how much after, at what price, who holds the peak, and what would help.
//!
//! A report is made in three steps, and none reads back what an earlier one has put into words:
//!
//! 1. `figures` measures. Each kind of report is a structure, which is also its JSON form.
//! 2. `compose` puts each kind into words, as one [`Document`](document::Document) of typed blocks.
//! 3. `render` lays any document out as text, Markdown or a web page.
//!
//! Depend on the `lowtide` crate: only what that re-exports is kept stable.

mod compose;
pub mod document;
mod figures;
mod render;
mod words;

pub use figures::advice::Saving;
pub use figures::analysis::MemoryAnalysis;
pub use figures::analyzer::{MemoryAnalyzer, MemoryHotspot, MemoryUsageReport};
pub use figures::check::Check;
pub use figures::curve::{Curve, Point};
pub use figures::diff::Diff;
pub use figures::layers::{LayerChange, LayerSize};
pub use figures::measured::{Measured, Measurements};
pub use figures::peak::{Holder, LiveValue};
pub use figures::pool::Comparison;
pub use figures::regions::Region;
pub use figures::report::{NextStep, Report};
pub use figures::run::RunReport;
pub use figures::spaces::SpaceUsage;
pub use render::dot::to_dot;
pub use render::text::{DEFAULT_WIDTH, Ink};
pub use render::to_json;
pub use words::{counted, printable};
