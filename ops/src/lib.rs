//! The standard ops, with the names and meanings that ONNX gives them.
