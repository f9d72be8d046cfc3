//! Lays a document out as RON or JSON. serde writes each entry; this puts them one on a line, so that diffs stay small.

use std::io;

use lowtide_core::{Error, Result};
use serde::Serialize;

use super::Format;
use super::document::{ArenaEntry, Document, Map, NodeEntry};
use super::text::ron_options;

pub fn print(document: &Document, format: Format) -> Result<String> {
    Ok(Printer {
        is_json: format == Format::Json,
    }
    .graph(document)?
        + "\n")
}

struct Printer {
    is_json: bool,
}

impl Printer {
    fn graph(&self, document: &Document) -> Result<String> {
        let Document {
            version,
            name,
            opset,
            dims,
            metadata,
            inputs,
            weights,
            nodes,
            outputs,
            updates,
            arena,
            slices,
            ..
        } = document;
        let nodes = nodes.iter().map(|node| self.node(node)).collect::<Result<_>>()?;
        let fields = [
            ("version", version.map(|version| version.to_string())),
            ("name", (!name.is_empty()).then(|| self.inline(name)).transpose()?),
            ("opset", opset.map(|opset| opset.to_string())),
            ("dims", (!dims.is_empty()).then(|| self.inline(dims)).transpose()?),
            ("metadata", self.map(metadata)?),
            ("spaces", self.map(&document.spaces.clone().unwrap_or_default())?),
            ("inputs", Some(self.list(inputs)?)),
            (
                "weights",
                (!weights.is_empty()).then(|| self.list(weights)).transpose()?,
            ),
            ("nodes", Some(self.block("[", nodes, "]"))),
            ("outputs", Some(self.inline(outputs)?)),
            ("updates", self.map(updates)?),
            ("slices", (!slices.is_empty()).then(|| self.inline(slices)).transpose()?),
            ("pins", self.map(&document.pins)?),
            ("value_metadata", self.map(&document.value_metadata)?),
            ("arena", arena.as_ref().map(|arena| self.arena(arena)).transpose()?),
            ("arenas", self.arenas(&document.arenas)?),
        ];
        Ok(self.record("Graph", fields))
    }

    fn node(&self, node: &NodeEntry) -> Result<String> {
        let mut line = self.inline(node)?;
        if !node.bodies.is_empty() {
            let body = |(name, body)| Ok(format!("{}: {}", self.inline(name)?, self.graph(body)?));
            let bodies = self.block("{", node.bodies.0.iter().map(body).collect::<Result<_>>()?, "}");
            line.insert_str(line.len() - 1, &format!(", {}", self.field("bodies", &bodies)));
        }
        Ok(line)
    }

    fn arenas(&self, arenas: &Map<ArenaEntry>) -> Result<Option<String>> {
        let mut entries = Vec::new();
        for (space, arena) in &arenas.0 {
            entries.push(format!("{}: {}", self.inline(space)?, self.arena(arena)?));
        }
        Ok(Some(self.block("{", entries, "}")).filter(|_| !arenas.is_empty()))
    }

    fn arena(&self, arena: &ArenaEntry) -> Result<String> {
        let fields = [
            ("bytes", Some(arena.bytes.to_string())),
            ("alignment", arena.alignment.map(|alignment| alignment.to_string())),
            ("dims", arena.dims.as_ref().map(|dims| self.inline(dims)).transpose()?),
            ("offsets", self.map(&arena.offsets)?.or(Some("{}".into()))),
            ("workspaces", self.map(&arena.workspaces)?),
        ];
        Ok(self.record("", fields))
    }

    fn record<const N: usize>(&self, name: &str, fields: [(&str, Option<String>); N]) -> String {
        let lines = fields
            .into_iter()
            .filter_map(|(key, value)| Some(self.field(key, &value?)))
            .collect();
        if self.is_json {
            self.block("{", lines, "}")
        } else {
            self.block(&format!("{name}("), lines, ")")
        }
    }

    fn field(&self, key: &str, value: &str) -> String {
        if self.is_json {
            format!("\"{key}\": {value}")
        } else {
            format!("{key}: {value}")
        }
    }

    fn list(&self, items: &[impl Serialize]) -> Result<String> {
        Ok(self.block(
            "[",
            items.iter().map(|item| self.inline(item)).collect::<Result<_>>()?,
            "]",
        ))
    }

    /// Nothing, for an empty map.
    fn map(&self, map: &Map<impl Serialize>) -> Result<Option<String>> {
        let lines = map
            .0
            .iter()
            .map(|(key, value)| Ok(format!("{}: {}", self.inline(key)?, self.inline(value)?)));
        Ok(Some(self.block("{", lines.collect::<Result<_>>()?, "}")).filter(|_| !map.is_empty()))
    }

    fn block(&self, open: &str, entries: Vec<String>, close: &str) -> String {
        if entries.is_empty() {
            return format!("{open}{close}");
        }
        // Line breaks within strings are escaped, so these are all the layout's own.
        let indented = entries.join(",\n").replace('\n', "\n    ");
        format!("{open}\n    {indented}{}\n{close}", if self.is_json { "" } else { "," })
    }

    fn inline(&self, value: &impl Serialize) -> Result<String> {
        if !self.is_json {
            let text = ron_options().to_string_pretty(value, ron::ser::PrettyConfig::new().depth_limit(0));
            return text.map(with_plain_apostrophes).map_err(Error::new);
        }
        let mut bytes = Vec::new();
        value
            .serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Spaced))
            .map_err(Error::new)?;
        String::from_utf8(bytes).map_err(Error::new)
    }
}

/// ron escapes apostrophes, which it need not, and names such as `x'` are common.
fn with_plain_apostrophes(text: String) -> String {
    if !text.contains('\'') {
        return text;
    }
    text.split(r"\\")
        .map(|part| part.replace(r"\'", "'"))
        .collect::<Vec<_>>()
        .join(r"\\")
}

/// JSON on one line, with a space after each comma and colon.
struct Spaced;

impl serde_json::ser::Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        writer.write_all(if is_first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
