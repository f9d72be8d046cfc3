//! Formats: the ways in which a graph is stored.
//!
//! A format turns bytes into a graph and back. Its caller opens the file, and writes the new ones whole or not at all.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::ir::{Graph, Sizes};
use crate::registry::{Registered, Table};
use crate::{Error, Result};

/// A kind of graph file.
#[derive(Debug)]
pub struct FormatDef {
    name: &'static str,
    extensions: &'static [&'static str],
    read: Option<fn(&mut Reading) -> Result<Graph>>,
    write: fn(&Graph, &mut Writing) -> Result<()>,
    recognizes: fn(&[u8]) -> bool,
    default_target: Option<&'static str>,
    reads_for_target: bool,
    names_file: bool,
}

inventory::collect!(&'static FormatDef);

/// Registers a [`FormatDef`](crate::format::FormatDef), which a file's extension then selects.
#[macro_export]
macro_rules! register_format {
    ($format:expr) => {
        $crate::inventory::submit!(&const { $format } as &'static $crate::format::FormatDef);
    };
}

impl Registered for FormatDef {
    const KIND: [&str; 2] = ["format", "formats"];

    fn name(&self) -> &str {
        self.name
    }
}

impl FormatDef {
    /// A format for files with these extensions, which are in lower case and have no dot.
    pub const fn new(
        name: &'static str,
        extensions: &'static [&'static str],
        read: fn(&mut Reading) -> Result<Graph>,
        write: fn(&Graph, &mut Writing) -> Result<()>,
    ) -> Self {
        Self {
            read: Some(read),
            ..Self::only_written(name, extensions, write)
        }
    }

    /// A format that cannot be read back, such as source code.
    pub const fn only_written(
        name: &'static str,
        extensions: &'static [&'static str],
        write: fn(&Graph, &mut Writing) -> Result<()>,
    ) -> Self {
        Self {
            name,
            extensions,
            read: None,
            write,
            recognizes: |_| false,
            default_target: None,
            reads_for_target: false,
            names_file: false,
        }
    }

    /// Sets the test that tells this format by its bytes, for standard input and files without an extension.
    pub const fn recognized_by(self, recognizes: fn(&[u8]) -> bool) -> Self {
        Self { recognizes, ..self }
    }

    /// Names the target to plan for when the result is written in this format and the user names none.
    pub const fn with_default_target(self, target: &'static str) -> Self {
        Self {
            default_target: Some(target),
            ..self
        }
    }

    /// Names the target that its files are made for. That is the [default](Self::with_default_target) when one is read too.
    pub const fn with_own_target(self, target: &'static str) -> Self {
        Self {
            reads_for_target: true,
            ..self.with_default_target(target)
        }
    }

    /// Says that the reader's errors name the file themselves, as with a line. Otherwise its path is put before them.
    #[doc(hidden)]
    pub const fn naming_the_file(self) -> Self {
        Self {
            names_file: true,
            ..self
        }
    }

    /// Every registered format, by name.
    pub fn all() -> Vec<&'static Self> {
        Self::table().iter().copied().collect()
    }

    /// The registered format of this name. Two of them are an error.
    pub fn named(name: &str) -> Result<&'static Self> {
        Self::table().get(name).copied()
    }

    fn table() -> Table<&'static Self> {
        inventory::iter::<&'static Self>().copied().collect()
    }

    /// The registered format that an extension stands for, in any case. Two of them are an error.
    pub fn with_extension(extension: &str) -> Result<&'static Self> {
        let extension = extension.to_lowercase();
        let all = Self::all();
        let found: Vec<_> = all
            .iter()
            .copied()
            .filter(|format| format.extensions.contains(&&*extension))
            .collect();
        match found[..] {
            [] => {
                let known = all.iter().flat_map(|format| format.extensions).copied();
                Err(Error::unknown("kind of graph file", &extension, known))
            }
            [format] => Ok(format),
            [first, second, ..] => Err(Error::new(format!(
                "the formats `{}` and `{}` both claim `.{extension}`",
                first.name, second.name
            ))),
        }
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The extensions of its files.
    pub fn extensions(&self) -> &'static [&'static str] {
        self.extensions
    }

    /// Whether it is not [only written](Self::only_written).
    pub fn is_readable(&self) -> bool {
        self.read.is_some()
    }

    /// See [`Self::with_default_target`].
    pub fn default_target(&self) -> Option<&'static str> {
        self.default_target
    }

    /// See [`Self::with_own_target`].
    #[doc(hidden)]
    pub fn own_target(&self) -> Option<&'static str> {
        self.default_target.filter(|_| self.reads_for_target)
    }

    /// See [`Self::recognized_by`].
    pub fn recognizes(&self, bytes: &[u8]) -> bool {
        (self.recognizes)(bytes)
    }

    /// Reads a graph, which is then verified. Every error names the file.
    pub fn read(&self, reading: &mut Reading) -> Result<Graph> {
        let path = reading.path;
        let in_file = |error: Error| error.within(path.display());
        let placed = |error: Error| if self.names_file { error } else { in_file(error) };
        let Some(read) = self.read else {
            return Err(in_file(Error::new(format!(
                "the format `{}` is only written",
                self.name
            ))));
        };
        let mut graph = read(reading).map_err(placed)?;
        graph.verify().map_err(in_file)?;
        reading.unsized_because = reading.unsized_because.take().map(placed);
        if reading.unsized_because.is_none() && graph.require_sizes().is_err() {
            graph.edit().derive_sizes();
            reading.unsized_because = graph.require_sizes().err().map(|(_, error)| in_file(error));
        }
        Ok(graph)
    }

    /// Adds to `writing` the bytes that store a graph.
    pub fn write(&self, graph: &Graph, writing: &mut Writing) -> Result<()> {
        (self.write)(graph, writing)
    }
}

/// A file that is being read, and what its reader has to say besides the graph.
#[non_exhaustive]
pub struct Reading<'a> {
    /// Where the file is, or `-` for standard input.
    pub path: &'a Path,
    /// Its contents. They are mapped into memory, so a weight that is a slice of them stays on disk.
    pub bytes: &'a Bytes,
    /// The sizes to plan for, which go before the file's own.
    pub sizes: &'a Sizes,
    /// What was mended or dropped on the way.
    pub notes: Vec<String>,
    /// The other files that the weights lie in, as canonical paths. No output will replace them.
    pub weight_files: Vec<PathBuf>,
    /// Why some value has no size. A reader need set it only to show the place in the file.
    pub unsized_because: Option<Error>,
}

impl<'a> Reading<'a> {
    /// The start of reading the bytes that were at `path`.
    pub fn new(path: &'a Path, bytes: &'a Bytes, sizes: &'a Sizes) -> Self {
        Self {
            path,
            bytes,
            sizes,
            notes: Vec::new(),
            weight_files: Vec::new(),
            unsized_because: None,
        }
    }
}

/// The files that are to store a graph. None replaces an old one until all are on the disk.
#[non_exhaustive]
pub struct Writing<'a> {
    /// Where the graph's own file will be.
    pub path: &'a Path,
    /// The files that must not be replaced, as canonical paths.
    pub spared: &'a [PathBuf],
    /// The graph's own file, in pieces so that weights need not be copied.
    pub pieces: Vec<Bytes>,
    /// The files that go with it.
    pub sidecars: Vec<Sidecar>,
}

impl<'a> Writing<'a> {
    /// The start of writing a graph to `path`.
    pub fn new(path: &'a Path, spared: &'a [PathBuf]) -> Self {
        Self {
            path,
            spared,
            pieces: Vec::new(),
            sidecars: Vec::new(),
        }
    }

    /// Appends to the graph's own file.
    pub fn push(&mut self, piece: impl Into<Bytes>) {
        self.pieces.push(piece.into());
    }
}

/// A file that is written beside a graph, such as one of weights.
#[non_exhaustive]
pub struct Sidecar {
    /// Where it will be.
    pub path: PathBuf,
    /// Its pieces by rising offset, with zeros between them.
    pub pieces: Vec<(u64, Bytes)>,
}

impl Sidecar {
    /// An empty file at `path`.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            pieces: Vec::new(),
        }
    }
}
