//! Graph files. Every format goes through one [`Document`], in which values are names, and one builder of graphs.

mod attr;
mod build;
mod document;
mod draft;
mod dump;
mod encoding;
mod exchange;
mod freeze;
mod hints;
mod kind;
mod limits;
mod mapping;
mod onnx;
mod order;
mod print;
pub(crate) mod text;
mod tokens;
mod weights;
mod write;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use document::{Document, Fault};
pub(crate) use document::{Map, serialize_cost};
pub(crate) use draft::{require_distinct, require_writable, resolved, write_whole};
pub(crate) use exchange::Exchange;
pub(crate) use hints::UNREAD;
pub(crate) use kind::Kind;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result, ensure};
use text::Text;
use weights::Neighbours;
pub use write::{to_text, write_graph};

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
///
/// ```
/// use lowtide::{Format, GraphFile};
///
/// let file = GraphFile::read("examples/tour.ron", &[("batch".into(), 8)].into())?;
/// file.require_sizes()?;
/// let json = lowtide::to_text(&file.graph, Format::Json)?;
/// assert!(json.contains(r#""dims": {"batch": 8}"#));
/// # Ok::<(), lowtide::Error>(())
/// ```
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
    /// Where the files of its weights are.
    weight_files: Vec<PathBuf>,
    /// Where its own file is.
    path: PathBuf,
}

impl GraphFile {
    /// Reads the file at `path`, or standard input for `-`. `sizes` go before the file's own `dims`.
    pub fn read(path: impl AsRef<Path>, sizes: &Sizes) -> Result<Self> {
        let path = path.as_ref();
        Format::of(path)?;
        Self::from_bytes(path, &read_bytes(path)?, sizes)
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
        limits::require_nodes_in_text(text.as_str()).map_err(|error| text.blame(&[], &error))?;
        let blame = |_: &Document, fault: Fault| text.blame(&fault.path, &fault.error);
        Self::from_document(path, &mut Kind::GRAPH.parse(&text, format)?, format, sizes, blame)
    }

    fn from_onnx(path: &Path, bytes: &Bytes, sizes: &Sizes) -> Result<Self> {
        let mut document =
            onnx::read(bytes, sizes, &mut Neighbours::of(path)).map_err(|error| error.within(path.display()))?;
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
        document.require_limits(0).map_err(|fault| blame(document, fault))?;
        let mut neighbours = Neighbours::of(path);
        neighbours.attach(document).map_err(|fault| blame(document, fault))?;
        let mut notes = neighbours.notes().collect();
        let graph = build::build(document, sizes, &mut notes).map_err(|fault| blame(document, fault))?;
        notes.dedup();
        let mut unsized_because = None;
        if let Err((name, mut error)) = graph.require_sizes() {
            if freeze::would_settle_sizes(&graph) {
                error = error.with_note("or add --freeze, which settles them, for a model of these sizes alone");
            }
            unsized_because = Some(blame(document, document.fault_at_value(&name, error)));
        }

        Ok(Self {
            graph,
            format,
            notes,
            unsized_because,
            weight_files: neighbours.paths().collect(),
            path: resolved(path),
        })
    }

    /// Pins the inputs' dimensions to the sizes that are planned for, so that the graph is no longer dynamic.
    pub fn freeze(&mut self) -> Result<()> {
        let document = freeze::frozen(&self.graph);
        self.graph = build::build(&document, &Sizes::new(), &mut self.notes).map_err(|fault| fault.error)?;
        self.unsized_because = self.graph.require_sizes().err().map(|(_, error)| error);
        Ok(())
    }

    /// Checks that a report or other by-product at `path` would not replace this graph or its weights.
    pub(crate) fn require_spared(&self, path: &Path) -> Result<()> {
        let target = resolved(path);
        let is_source = target == self.path || self.weight_files.contains(&target);
        ensure!(!is_source, "cannot write {}: it holds the graph that was read, or its weights", path.display());
        Ok(())
    }

    /// Like [`write_graph`] for a graph made from this one, whose weights stay intact even if `graph` has lost them.
    pub(crate) fn write_successor(&self, graph: &Graph, path: &Path) -> Result<()> {
        write::write_sparing(graph, path, &self.weight_files)
    }

    /// Checks that every value has a size, as analyses and passes need.
    pub fn require_sizes(&self) -> Result<()> {
        self.unsized_because.clone().map_or(Ok(()), Err)
    }
}

/// The bytes of a file, or of standard input for `-`. A file is read only where it is touched.
pub(crate) fn read_bytes(path: &Path) -> Result<Bytes> {
    read_up_to(path, limits::MAX_FILE_BYTES)
}

pub(crate) fn read_up_to(path: &Path, limit: u64) -> Result<Bytes> {
    let bytes = if path == Path::new("-") { mapping::read(std::io::stdin(), limit) } else { mapping::map(path, limit) };
    bytes.map_err(|error| Error::new(error).within(format!("cannot read {}", path.display())))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
