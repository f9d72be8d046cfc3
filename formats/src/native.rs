//! Our own two formats, RON and JSON, which spell a [`Document`] as it is.

use std::path::Path;

use lowtide_core::format::{FormatDef, Reading, Writing};
use lowtide_core::ir::Graph;
use lowtide_core::{Error, Result, register_format};

use super::document::Document;
use super::recovery::further_errors;
use super::text::{Kind, Text};
use super::weights::{Embedding, place_weights};
use super::{Format, dump, limits, load, print};

register_format!(
    FormatDef::new(
        "ron",
        &["ron"],
        |file| read(file, Format::Ron),
        |graph, out| write(graph, out, Format::Ron)
    )
    .naming_the_file()
);

register_format!(
    FormatDef::new(
        "json",
        &["json"],
        |file| read(file, Format::Json),
        |graph, out| write(graph, out, Format::Json)
    )
    .recognized_by(looks_like_json)
    .naming_the_file()
);

pub fn looks_like_json(bytes: &[u8]) -> bool {
    // Decoding would copy a binary file, which may be large.
    let may_be_text = bytes.first().is_some_and(|&first| first >= b'\t');
    may_be_text && Text::decode(Path::new(""), bytes).is_ok_and(|text| text.looks_like_json())
}

fn read(reading: &mut Reading, format: Format) -> Result<Graph> {
    let text = Text::decode(reading.path, reading.bytes)?;
    limits::require_nodes_in_text(text.as_str()).map_err(|error| text.blame(&[], &error))?;
    let mut document: Document = Kind::GRAPH.parse(&text, format).map_err(|first| {
        let others = further_errors(&text, format, reading.sizes);
        others.into_iter().fold(first, Error::and)
    })?;
    load(&mut document, reading, |_, fault| text.blame(&fault.path, &fault.error))
}

fn write(graph: &Graph, writing: &mut Writing, format: Format) -> Result<()> {
    let mut document = dump(graph);
    place_weights(&mut document, writing, Embedding::Text)?;
    writing.push(print::print(&document, format)?);
    Ok(())
}
