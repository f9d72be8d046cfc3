//! The ONNX back end: the format `onnx`, and the target `onnxruntime` with its lowering.
//!
//! It exports nothing. Linking it registers them, and the `lowtide` crate does that.

mod format;
mod onnxruntime;
