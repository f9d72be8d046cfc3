//! End-to-end tests. They are one binary, so that lowtide is linked once.

mod common;
mod snapshots;
