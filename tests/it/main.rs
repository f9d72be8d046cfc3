//! End-to-end tests. They are one binary, so that lowtide is linked once.

mod bad_input;
mod chunk;
mod commands;
mod common;
mod fuzzing;
mod limits;
mod manager;
mod manual;
mod mishaps;
mod mutation;
mod onnx;
mod place;
mod plugins;
mod pool;
mod profile;
mod properties;
mod random_graph;
mod random_network;
mod released;
mod review;
mod rewrite;
mod run;
mod scale;
mod snapshots;
mod sweep;
mod terminal;
