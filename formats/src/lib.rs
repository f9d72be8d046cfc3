//! The files of lowtide: graphs, their weights, arrays and lists of buffers.
//!
//! The built-in formats go through one [`Document`](document::Document), in which values are names: [`load()`] builds
//! its graph, and [`dump()`] describes a graph as one.
//!
//! Depend on the `lowtide` crate, which has all of this in `lowtide::format`.

#[doc(hidden)]
pub mod arrays;
mod attr;
#[doc(hidden)]
pub mod branches;
#[doc(hidden)]
pub mod buffers;
mod build;
mod carried;
mod claims;
mod cuts;
pub mod document;
mod draft;
mod dump;
mod exchange;
mod format;
mod freeze;
#[doc(hidden)]
pub mod hints;
mod kind;
pub mod limits;
mod load;
mod machine;
mod mapping;
mod native;
mod op_entry;
mod order;
mod plan;
mod print;
mod read;
mod recovery;
mod spaces;
pub mod text;
mod tokens;
pub mod weights;
mod write;

use std::path::Path;

pub use dump::dump;
#[doc(hidden)]
pub use exchange::Exchange;
pub use format::Format;
pub use load::load;
pub use read::GraphFile;
pub use write::{to_text, write_graph};

pub mod files {
    //! Reads files without loading them, and writes them whole or not at all.

    #[doc(hidden)]
    pub use crate::draft::{require_distinct, require_writable, resolved, write_whole};
    pub use crate::mapping::release_pages;
    #[doc(hidden)]
    pub use crate::read::read_bytes;
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
