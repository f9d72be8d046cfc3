//! `.tflite` files, and the same bytes as a C array.
//!
//! Reading goes from bytes over [tables](table) and a [`Model`] to a graph, and writing goes back.

pub mod carried;
mod codes;
mod decode;
mod encode;
mod export;
mod import;
mod model;
pub mod schema;
pub mod table;

use std::fmt::Write;

use bytes::Bytes;
pub use encode::encode;
pub use export::export;
use lowtide_core::format::{FormatDef, Reading, Writing};
use lowtide_core::ir::Graph;
use lowtide_core::{Result, register_format};
pub use model::{Model, Operator, Subgraph, Tensor};

use crate::micro::{self, TARGET};

/// What the error starts with where a plan fails its replay, which is always a fault of lowtide's.
pub const UNSOUND_PLAN: &str = "the plan is not sound";
const IDENTIFIER: &str = "TFL3";
/// The name of the metadata in which the interpreter looks for offsets.
const PLAN: &str = "OfflineMemoryAllocation";
/// The start and the length of the record that ends a zip archive.
const ZIP_END: (&[u8], usize) = (b"PK\x05\x06", 22);
const BYTES_PER_LINE: usize = 16;

register_format!(
    FormatDef::new("tflite", &["tflite"], read, write)
        .recognized_by(is_tflite)
        .with_own_target(TARGET)
);

register_format!(FormatDef::only_written("tflite-array", &["c", "cc", "cpp"], write_array).with_default_target(TARGET));

fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(IDENTIFIER.as_bytes())
}

fn read(reading: &mut Reading) -> Result<Graph> {
    let bytes = reading.bytes;
    let model = decode::decode(bytes)?;
    if bytes[bytes.len().saturating_sub(ZIP_END.1)..].starts_with(ZIP_END.0) {
        let note = "the zip archive at the end of the file, such as one of labels, is left out";
        reading.notes.push(note.into());
    }
    let name = reading.path.file_stem().unwrap_or_default().to_string_lossy();
    import::import(model, &name, reading.sizes, bytes.len())
}

/// The file for a graph. The interpreter does not check a plan, so a new one is replayed from the very bytes.
fn checked_bytes(graph: &Graph) -> Result<Bytes> {
    let bytes = Bytes::from(encode(&export(graph)?)?);
    if graph.arena().is_some() {
        micro::replay(&decode::decode(&bytes)?).map_err(|error| error.within(UNSOUND_PLAN))?;
    }
    Ok(bytes)
}

fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    writing.push(checked_bytes(graph)?);
    Ok(())
}

/// The array is named after the file, and compiles as C and as C++.
fn write_array(graph: &Graph, writing: &mut Writing) -> Result<()> {
    let bytes = checked_bytes(graph)?;
    let stem = writing.path.file_stem().unwrap_or_default().to_string_lossy();
    let name = format!(
        "g_{}",
        stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
    );
    let mut text = format!(
        "// A TFLite model, written by lowtide.\n\n\
         #ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n\
         extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n\n\
         const unsigned int {name}_len = {};\n\
         alignas(16) const unsigned char {name}[] = {{\n",
        bytes.len()
    );
    for line in bytes.chunks(BYTES_PER_LINE) {
        text.push_str("   ");
        for byte in line {
            _ = write!(text, " {byte:#04x},");
        }
        text.push('\n');
    }
    text.push_str("};\n");
    writing.push(text);
    Ok(())
}
