//! Reads a graph in any registered format.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use lowtide_core::format::{FormatDef, Reading};
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result, ensure};

use super::draft::{resolved, write_whole};
use super::{Format, build, freeze, limits, mapping, native, write};

/// A graph that was read, and what there is to say about its file.
///
/// ```
/// use lowtide::{Format, GraphFile};
///
/// let file = GraphFile::read("../examples/tour.ron", &[("batch".into(), 8)].into())?;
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

    /// Reads the bytes that were at `path`.
    pub fn from_bytes(path: &Path, bytes: &Bytes, sizes: &Sizes) -> Result<Self> {
        refuse_lfs_pointer(bytes).map_err(|error| error.within(path.display()))?;
        Self::in_format(Format::of_file(path, bytes).def()?, Reading::new(path, bytes, sizes))
    }

    /// Reads a graph from RON or JSON text. `name` stands for the file in error messages.
    pub fn parse(name: &str, text: &str, sizes: &Sizes) -> Result<Self> {
        let bytes = Bytes::copy_from_slice(text.as_bytes());
        let format = if native::looks_like_json(&bytes) {
            Format::Json
        } else {
            Format::Ron
        };
        Self::in_format(format.def()?, Reading::new(Path::new(name), &bytes, sizes))
    }

    fn in_format(def: &FormatDef, mut reading: Reading) -> Result<Self> {
        let graph = def.read(&mut reading)?;
        let Reading {
            path,
            notes,
            unsized_because,
            weight_files,
            ..
        } = reading;
        Ok(Self {
            graph,
            format: def.into(),
            notes,
            unsized_because,
            weight_files,
            path: resolved(path),
        })
    }

    /// Pins the inputs' dimensions to the sizes that are planned for, so that the graph is no longer dynamic.
    pub fn freeze(&mut self) -> Result<()> {
        let document = freeze::frozen(&self.graph);
        self.graph = build::build(&document, &Sizes::new(), &mut self.notes).map_err(|fault| fault.error)?;
        if self.graph.given_sizes().is_empty() {
            crate::branches::replace_avoidable_faults(&mut self.graph.edit());
            self.graph.edit().finish()?;
        }
        self.unsized_because = self.graph.require_sizes().err().map(|(_, error)| error);
        Ok(())
    }

    /// Checks that a report or other by-product at `path` would not replace this graph or its weights.
    #[doc(hidden)]
    pub fn require_spared(&self, path: &Path) -> Result<()> {
        let target = resolved(path);
        let is_source = target == self.path || self.weight_files.contains(&target);
        ensure!(
            !is_source,
            "cannot write {}: it holds the graph that was read, or its weights",
            path.display()
        );
        Ok(())
    }

    /// Like [`write_graph`](crate::write_graph) for a graph made from this one, whose weights stay intact even if `graph` has lost them.
    #[doc(hidden)]
    pub fn write_successor(&self, graph: &Graph, path: &Path) -> Result<()> {
        write::write_sparing(graph, path, &self.weight_files)
    }

    /// Writes `bytes`, which this was read from, to `path`. It does not, and says so, if they would mean something else there.
    #[doc(hidden)]
    pub fn write_as_read(&self, bytes: &[u8], path: &Path) -> Result<bool> {
        let target = resolved(path);
        let finds_weights = self.weight_files.is_empty() || target.parent() == self.path.parent();
        if Format::of(path)? != Some(self.format) || !finds_weights || self.weight_files.contains(&target) {
            return Ok(false);
        }
        write_whole(path, bytes)?;
        Ok(true)
    }

    /// Checks that every value has a size, as analyses and passes need.
    pub fn require_sizes(&self) -> Result<()> {
        self.unsized_because.clone().map_or(Ok(()), Err)
    }
}

/// The bytes of a file, or of standard input for `-`. A file is read only where it is touched.
pub fn read_bytes(path: &Path) -> Result<Bytes> {
    read_up_to(path, limits::MAX_FILE_BYTES)
}

pub(crate) fn read_up_to(path: &Path, limit: u64) -> Result<Bytes> {
    let bytes = if path == Path::new("-") {
        mapping::read(std::io::stdin(), limit)
    } else {
        mapping::map(path, limit)
    };
    bytes.map_err(|error| Error::from(error).within(format!("cannot read {}", path.display())))
}

/// Says what to do about the stand-in that Git leaves for a large file.
pub(crate) fn refuse_lfs_pointer(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(b"version https://git-lfs") {
        Err(Error::new("this is a Git LFS pointer, not the file itself").with_help("run `git lfs pull`"))
    } else {
        Ok(())
    }
}
