//! A folder of snapshots in insta's format: `NAME.snap` is accepted, and `NAME.snap.new` waits for review.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lowtide_core::{Error, Result};
use lowtide_formats::files::write_whole;

use super::{Snapshot, is_graph};

/// The two files that a snapshot can have.
#[derive(Clone, Copy)]
pub enum Slot {
    Accepted,
    Pending,
}

impl Slot {
    fn suffix(self) -> &'static str {
        match self {
            Self::Accepted => ".snap",
            Self::Pending => ".snap.new",
        }
    }
}

pub struct Store {
    pub folder: PathBuf,
}

impl Store {
    /// Whether it has the snapshot of some graph in or below this folder.
    pub fn serves(&self, folder: &Path) -> bool {
        let is_there = |name: &String| {
            [name, &name.replace("__", "/")]
                .iter()
                .any(|path| folder.join(path).is_file())
        };
        self.names(Slot::Accepted).is_ok_and(|names| names.iter().any(is_there))
    }

    pub fn path(&self, name: &str, slot: Slot) -> PathBuf {
        self.folder.join(format!("{name}{}", slot.suffix()))
    }

    /// The snapshots that are named after graphs. Any others belong to someone else's tests, and are left alone.
    pub fn names(&self, slot: Slot) -> Result<BTreeSet<String>> {
        let entries = self.folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = if_found(entries, "read", &self.folder)?.unwrap_or_default();
        let name =
            |entry: &std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(slot.suffix())?.to_owned());
        Ok(entries
            .iter()
            .filter_map(name)
            .filter(|name| is_graph(Path::new(name)))
            .collect())
    }

    /// The accepted report, if there is one, as [`normalized`] text.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name, Slot::Accepted);
        let Some(bytes) = if_found(std::fs::read(&path), "read", &path)? else {
            return Ok(None);
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = normalized(&text);
        let body = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
        Ok(Some(body.map_or(&*text, |(_header, body)| body).into()))
    }

    pub fn write(&self, snapshot: &Snapshot, slot: Slot) -> Result<()> {
        std::fs::create_dir_all(&self.folder).map_err(|error| failed(error, "create", &self.folder))?;
        let is_plain = snapshot
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        // A JSON string is a YAML string too.
        let source = if is_plain {
            snapshot.name.clone()
        } else {
            serde_json::json!(snapshot.name).to_string()
        };
        let text = format!("---\nsource: {source}\n---\n{}", normalized(&snapshot.text));
        write_whole(&self.path(&snapshot.name, slot), text.as_bytes())
    }

    pub fn remove(&self, name: &str, slot: Slot) -> Result<()> {
        let path = self.path(name, slot);
        if_found(std::fs::remove_file(&path), "remove", &path)?;
        Ok(())
    }
}

/// Text as insta compares it, to which line endings and blanks at the end make no difference.
pub fn normalized(text: &str) -> String {
    text.trim_end().replace("\r\n", "\n") + "\n"
}

fn if_found<T>(result: std::io::Result<T>, verb: &str, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| failed(error, verb, path)),
    }
}

fn failed(error: std::io::Error, verb: &str, path: &Path) -> Error {
    Error::from(error).within(format!("cannot {verb} {}", path.display()))
}
