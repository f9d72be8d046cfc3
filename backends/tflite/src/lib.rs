//! The TFLite back end: the format `tflite`, its ops, and the target `tflite-micro` with its lowering.
//!
//! It exports nothing. Linking it registers them, and the `lowtide` crate does that.
//! `docs/design/tflite-micro.md` has a map of the files and a worked example.

mod format;
mod micro;
mod ops;

pub use format::UNSOUND_PLAN;
