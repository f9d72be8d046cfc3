//! Graph files. Every format goes through one [`Document`], in which values are names, and one builder of graphs.

mod attr;
mod build;
mod document;
mod dump;
mod exchange;
mod freeze;
mod hints;
mod mapping;
mod onnx;
mod order;
mod print;
pub(crate) mod text;
mod tokens;
mod weights;

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use bytes::Bytes;
use document::{Document, Fault};
pub(crate) use document::{Map, serialize_cost};
pub(crate) use exchange::Exchange;
pub(crate) use hints::UNREAD;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result, ensure};
use text::Text;
use weights::{Neighbours, Sidecar};

/// How a graph is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// RON, for people.
    Ron,
    /// JSON, for programs.
    Json,
    /// An ONNX model.
    Onnx,
}

impl Format {
    /// The format that a path's extension stands for, unless it has none.
    pub(crate) fn of(path: &Path) -> Result<Option<Self>> {
        let Some(extension) = path.extension() else { return Ok(None) };
        match extension.to_string_lossy().to_lowercase().as_str() {
            "ron" => Ok(Some(Self::Ron)),
            "json" => Ok(Some(Self::Json)),
            "onnx" => Ok(Some(Self::Onnx)),
            other => Err(Error::unknown("kind of graph file", other, ["ron", "json", "onnx"]).within(path.display())),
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
        Format::of(path)?;
        Self::from_bytes(path, &map_bytes(path)?, sizes)
    }

    pub(crate) fn from_bytes(path: &Path, bytes: &Bytes, sizes: &Sizes) -> Result<Self> {
        let format = Format::of(path).unwrap_or(None);
        onnx::refuse_lfs_pointer(bytes).map_err(|error| error.within(path.display()))?;
        match format.map_or(onnx::looks_like_onnx(bytes), |format| format == Format::Onnx) {
            true => Self::from_onnx(path, bytes, sizes),
            false => Self::from_text(path, bytes, format, sizes),
        }
    }

    /// Reads a graph from RON or JSON text. `name` stands for the file in error messages.
    pub fn parse(name: &str, text: &str, sizes: &Sizes) -> Result<Self> {
        Self::from_text(Path::new(name), text.as_bytes(), None, sizes)
    }

    fn from_text(path: &Path, bytes: &[u8], format: Option<Format>, sizes: &Sizes) -> Result<Self> {
        let text = Text::decode(path, bytes)?;
        let format = format.unwrap_or(if text.looks_like_json() { Format::Json } else { Format::Ron });
        text.require_version(document::VERSION)?;
        let blame = |_: &Document, fault: Fault| text.blame(&fault.path, &fault.error);
        Self::from_document(path, &mut text.parse(format)?, format, sizes, blame)
    }

    fn from_onnx(path: &Path, bytes: &Bytes, sizes: &Sizes) -> Result<Self> {
        let mut document = onnx::read(bytes, sizes).map_err(|error| error.within(path.display()))?;
        let blame = |document: &Document, fault| onnx::blame(document, fault).within(path.display());
        let mut file = Self::from_document(path, &mut document, Format::Onnx, sizes, blame)?;
        onnx::keep_declared_types(&mut file.graph, &document);
        Ok(file)
    }

    fn from_document(
        path: &Path,
        document: &mut Document,
        format: Format,
        sizes: &Sizes,
        blame: impl Fn(&Document, Fault) -> Error,
    ) -> Result<Self> {
        let mut neighbours = Neighbours::of(path);
        neighbours.attach(document).map_err(|fault| blame(document, fault))?;
        let mut notes = neighbours.notes().collect();
        let graph = build::build(document, sizes, &mut notes).map_err(|fault| blame(document, fault))?;
        notes.dedup();
        let unsized_because =
            graph.require_sizes().err().map(|(name, error)| blame(document, document.fault_at_value(&name, error)));
        Ok(Self { graph, format, notes, unsized_because })
    }

    /// Pins the inputs' dimensions to the sizes that are planned for, so that the graph is no longer dynamic.
    pub fn freeze(&mut self) -> Result<()> {
        let document = freeze::frozen(&self.graph);
        self.graph = build::build(&document, &Sizes::new(), &mut self.notes).map_err(|fault| fault.error)?;
        self.unsized_because = self.graph.require_sizes().err().map(|(_, error)| error);
        Ok(())
    }

    /// Checks that every value has a size, as analyses and passes need.
    pub fn require_sizes(&self) -> Result<()> {
        self.unsized_because.clone().map_or(Ok(()), Err)
    }
}

/// A graph as RON or JSON text, with one node on a line. Weights that are in a file keep the name they have for it.
pub fn to_text(graph: &Graph, format: Format) -> Result<String> {
    ensure!(format != Format::Onnx, "ONNX is not text");
    print::print(&dump::dump(graph), format)
}

/// Writes a graph, whole or not at all, in the format that the path's extension stands for.
///
/// Weights that are in a file outside the path's folder, or are too large for the format, go to `<path>.data`.
pub fn write_graph(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let format = Format::of(path)?.unwrap_or(Format::Ron);
    let prepare = || {
        let mut graph = Cow::Borrowed(graph);
        if format == Format::Onnx {
            lowtide_passes::unplan(&mut graph.to_mut().edit())?;
            graph.to_mut().edit().clear_storage();
        }
        let mut document = dump::dump(&graph);
        let sidecar = Sidecar::plan(&mut document, path, format)?;
        Ok::<_, Error>(match format {
            Format::Onnx => (sidecar, onnx::write(document, &graph)?),
            _ => (sidecar, vec![print::print(&document, format)?.into()]),
        })
    };
    let (sidecar, pieces) = prepare().map_err(|error| error.within(format!("cannot write {}", path.display())))?;
    sidecar.write()?;
    stream_whole(path, |file| {
        let mut file = BufWriter::new(file);
        pieces.iter().try_for_each(|piece| mapping::write_mapped(&mut file, piece)).and_then(|()| file.flush())
    })
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map(|_| bytes).map_err(|error| unreadable(path, error))
}

/// Likewise, but a file is read only where it is touched.
pub(crate) fn map_bytes(path: &Path) -> Result<Bytes> {
    match path == Path::new("-") {
        true => read_bytes(path).map(Bytes::from),
        false => mapping::map(path).map_err(|error| unreadable(path, error)),
    }
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::new(error).within(format!("cannot read {}", path.display()))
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
    stream_whole(path, |file| file.write_all(bytes))
}

fn stream_whole(path: &Path, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let old = std::fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            // Renaming over a device or a pipe would replace it.
            return fill(&mut File::create(path)?);
        }
        // A link is written through, not replaced.
        let path = path.canonicalize().unwrap_or(path.into());
        let create = |path: &Path| File::create_new(path);
        let mut file = tempfile::Builder::new().prefix(".lowtide").make_in(folder_of(&path), create)?;
        old.iter().try_for_each(|old| file.as_file().set_permissions(old.permissions()))?;
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| Error::new(error).within(format!("cannot write {}", path.display())))
}
