//! Writes a graph in any format, together with its weights.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lowtide_core::format::{Sidecar, Writing};
use lowtide_core::ir::Graph;
use lowtide_core::{Result, bail};

use super::draft::Draft;
use super::mapping::write_mapped;
use super::{Format, dump, print};

/// A graph as RON or JSON text, with one node on a line. Weights that are in a file keep the name they have for it.
pub fn to_text(graph: &Graph, format: Format) -> Result<String> {
    match format {
        Format::Ron | Format::Json => print::print(&dump(graph), format),
        Format::Onnx => bail!("ONNX is not text"),
        Format::Other(name) => bail!("the format `{name}` can only be written to a file"),
    }
}

/// Writes a graph, whole or not at all, in the format that the path's extension stands for.
///
/// Weights that are in a file outside the path's folder, or are too large for the format, go to `<path>.data`.
pub fn write_graph(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    write_sparing(graph, path.as_ref(), &[])
}

/// The `spared` files are not replaced.
pub(super) fn write_sparing(graph: &Graph, path: &Path, spared: &[PathBuf]) -> Result<()> {
    let def = Format::of(path)?.unwrap_or(Format::Ron).def()?;
    let mut writing = Writing::new(path, spared);
    def.write(graph, &mut writing)
        .map_err(|error| error.within(format!("cannot write {}", path.display())))?;
    // None replaces an old file until all are on the disk.
    let mut drafts = Vec::new();
    for sidecar in &writing.sidecars {
        drafts.push(Draft::write(&sidecar.path, |file| write_sidecar(file, sidecar))?);
    }
    drafts.push(Draft::write(path, |file| write_pieces(file, &writing.pieces))?);
    for draft in drafts {
        draft.publish()?;
    }
    Ok(())
}

fn write_sidecar(file: &mut File, sidecar: &Sidecar) -> io::Result<()> {
    for (offset, piece) in &sidecar.pieces {
        file.set_len(*offset)?;
        file.seek(SeekFrom::End(0))?;
        write_mapped(file, piece)?;
    }
    Ok(())
}

fn write_pieces(file: &mut File, pieces: &[Bytes]) -> io::Result<()> {
    let mut file = BufWriter::new(file);
    for piece in pieces {
        write_mapped(&mut file, piece)?;
    }
    file.flush()
}
