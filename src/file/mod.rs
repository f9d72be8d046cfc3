//! Graph files. Every format goes through one [`Document`], in which values are names, and one builder of graphs.

mod attr;
mod build;
mod document;
mod dump;
mod order;
mod print;
pub(crate) mod text;
mod tokens;

use std::io::{Read, Write};
use std::path::Path;

use document::{Document, Fault};
pub(crate) use document::{Map, serialize_cost};
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result, ensure};
use text::Text;

/// How a graph is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// RON, for people.
    Ron,
    /// JSON, for programs.
    Json,
}

impl Format {
    /// The format that a path's extension stands for, unless it has none.
    pub(crate) fn of(path: &Path) -> Result<Option<Self>> {
        let Some(extension) = path.extension() else { return Ok(None) };
        match extension.to_string_lossy().to_lowercase().as_str() {
            "ron" => Ok(Some(Self::Ron)),
            "json" => Ok(Some(Self::Json)),
            other => Err(Error::unknown("kind of graph file", other, ["ron", "json"]).within(path.display())),
        }
    }
}

/// A graph that was read, and what there is to say about its file.
#[derive(Debug)]
#[non_exhaustive]
pub struct GraphFile {
    /// The graph. It is valid, but its dimensions may be unbound and its storage has not been checked.
    pub graph: Graph,
    /// The format that it was in.
    pub format: Format,
    /// What was mended or dropped on the way, such as nodes that were out of order.
    pub notes: Vec<String>,
    /// Why memory cannot be counted, with its place in the file.
    unsized_because: Option<Error>,
}

impl GraphFile {
    /// Reads the file at `path`, or standard input for `-`. `sizes` go before the file's own `dims`.
    pub fn read(path: impl AsRef<Path>, sizes: &Sizes) -> Result<Self> {
        let path = path.as_ref();
        let format = Format::of(path)?;
        Self::from_text(&Text::decode(path, &read_bytes(path)?)?, format, sizes)
    }

    /// Reads a graph from RON or JSON text. `name` stands for the file in error messages.
    pub fn parse(name: &str, text: &str, sizes: &Sizes) -> Result<Self> {
        Self::from_text(&Text::decode(Path::new(name), text.as_bytes())?, None, sizes)
    }

    pub(crate) fn from_text(text: &Text, format: Option<Format>, sizes: &Sizes) -> Result<Self> {
        let format = format.unwrap_or(if text.looks_like_json() { Format::Json } else { Format::Ron });
        text.require_version(document::VERSION)?;
        let document: Document = text.parse(format)?;
        Self::from_document(&document, format, sizes, |fault| text.blame(&fault.path, &fault.error))
    }

    fn from_document(
        document: &Document,
        format: Format,
        sizes: &Sizes,
        blame: impl Fn(Fault) -> Error,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let graph = build::build(document, sizes, &mut notes).map_err(&blame)?;
        let unsized_because =
            graph.require_sizes().err().map(|(name, error)| blame(document.fault_at_value(&name, error)));
        Ok(Self { graph, format, notes, unsized_because })
    }

    /// Checks that every value has a size, as analyses and passes need.
    pub fn require_sizes(&self) -> Result<()> {
        self.unsized_because.clone().map_or(Ok(()), Err)
    }
}

/// A graph as RON or JSON text, with one node on a line.
pub fn to_text(graph: &Graph, format: Format) -> Result<String> {
    print::print(&dump::dump(graph), format)
}

/// Writes a graph, whole or not at all, in the format that the path's extension stands for.
pub fn write_graph(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    write_whole(path, to_text(graph, Format::of(path)?.unwrap_or(Format::Ron))?.as_bytes())
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map(|_| bytes).map_err(|error| Error::new(error).within(format!("cannot read {}", path.display())))
}

/// Checks that there is a folder to write `path` in, before the work that makes its contents.
pub(crate) fn require_writable(path: &Path) -> Result<()> {
    ensure!(folder_of(path).is_dir(), "cannot write {}: its folder does not exist", path.display());
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes beside `path` and renames, so that a failure leaves whatever was there.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let old = std::fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            // Renaming over a device or a pipe would replace it.
            return std::fs::write(path, bytes);
        }
        // A link is written through, not replaced.
        let path = path.canonicalize().unwrap_or(path.into());
        let create = |path: &Path| std::fs::File::create_new(path);
        let mut file = tempfile::Builder::new().prefix(".lowtide").make_in(folder_of(&path), create)?;
        old.iter().try_for_each(|old| file.as_file().set_permissions(old.permissions()))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| Error::new(error).within(format!("cannot write {}", path.display())))
}
