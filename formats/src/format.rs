//! The registered formats as values to match on, and the choice among them for a file.

use std::path::Path;

use lowtide_core::Result;
use lowtide_core::format::FormatDef;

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
    /// Any other registered format, by its name.
    Other(&'static str),
}

impl Format {
    /// The format that a path's extension stands for, unless it has none.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let Some(extension) = path.extension() else {
            return Ok(None);
        };
        let def = FormatDef::with_extension(&extension.to_string_lossy());
        Ok(Some(def.map_err(|error| error.within(path.display()))?.into()))
    }

    /// The format of the file that was at `path`: by its extension, else by its bytes, else RON.
    #[doc(hidden)]
    pub fn of_file(path: &Path, bytes: &[u8]) -> Self {
        if let Ok(Some(format)) = Self::of(path) {
            return format;
        }
        let candidates = FormatDef::all()
            .into_iter()
            .filter(|def| def.recognizes(bytes))
            .map(Self::from);
        // Ours takes all JSON, some of which other formats may know as theirs.
        candidates
            .min_by_key(|&format| format == Self::Json)
            .unwrap_or(Self::Ron)
    }

    /// What is registered for it.
    pub fn def(self) -> Result<&'static FormatDef> {
        FormatDef::named(match self {
            Self::Ron => "ron",
            Self::Json => "json",
            Self::Onnx => "onnx",
            Self::Other(name) => name,
        })
    }
}

impl From<&FormatDef> for Format {
    fn from(def: &FormatDef) -> Self {
        match def.name() {
            "ron" => Self::Ron,
            "json" => Self::Json,
            "onnx" => Self::Onnx,
            name => Self::Other(name),
        }
    }
}
