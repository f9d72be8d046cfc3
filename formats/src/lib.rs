//! The files of lowtide: graphs, their weights, arrays and lists of buffers.
//!
//! The built-in formats go through one [`Document`](document::Document), in which values are names: [`load()`] builds
//! its graph, and [`dump()`] describes a graph as one.
//!
//! Depend on the `lowtide` crate: only what that re-exports is kept stable.

pub mod arrays;
pub mod attr;
pub mod buffers;
mod build;
pub mod carried;
pub mod document;
mod draft;
mod dump;
mod encoding;
mod exchange;
mod format;
mod freeze;
pub mod hints;
mod kind;
pub mod limits;
mod load;
pub mod machine;
pub mod mapping;
mod native;
mod order;
mod print;
mod read;
pub mod text;
mod tokens;
pub mod weights;
mod write;

use std::path::Path;

pub use document::{Map, serialize_cost};
pub use draft::{require_distinct, require_writable, resolved, write_whole};
pub use dump::dump;
pub use exchange::Exchange;
pub use format::Format;
pub use hints::UNREAD;
pub use kind::Kind;
pub use load::load;
pub use read::{GraphFile, read_bytes};
pub use write::{to_text, write_graph};

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
