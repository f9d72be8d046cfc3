//! End-to-end tests. They are one binary, so that lowtide is linked once.

mod bad_input;
mod commands;
mod common;
mod manager;
mod onnx;
mod place;
mod pool;
mod profile;
mod properties;
mod random_graph;
mod review;
mod run;
mod plugins;
mod properties;
mod random_graph;
mod rewrite;
mod snapshots;
mod sweep;
