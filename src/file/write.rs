//! Writes a graph in any format, together with its weights.

use std::borrow::Cow;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use lowtide_core::ir::Graph;
use lowtide_core::{Error, Result, ensure};

use super::draft::Draft;
use super::weights::Sidecar;
use super::{Format, dump, mapping, onnx, print};

/// A graph as RON or JSON text, with one node on a line. Weights that are in a file keep the name they have for it.
pub fn to_text(graph: &Graph, format: Format) -> Result<String> {
    ensure!(format != Format::Onnx, "ONNX is not text");
    print::print(&dump::dump(graph), format)
}

/// Writes a graph, whole or not at all, in the format that the path's extension stands for.
///
/// Weights that are in a file outside the path's folder, or are too large for the format, go to `<path>.data`.
pub fn write_graph(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    write_sparing(graph, path.as_ref(), &[])
}

/// The `spared` files are not replaced.
pub(super) fn write_sparing(graph: &Graph, path: &Path, spared: &[PathBuf]) -> Result<()> {
    let format = Format::of(path)?.unwrap_or(Format::Ron);
    let prepare = || {
        let mut graph = Cow::Borrowed(graph);
        if format == Format::Onnx {
            lowtide_passes::unplan(&mut graph.to_mut().edit())?;
            graph.to_mut().edit().clear_storage();
        }
        let mut document = dump::dump(&graph);
        let sidecar = Sidecar::plan(&mut document, path, format, spared)?;
        Ok::<_, Error>(match format {
            Format::Onnx => (sidecar, onnx::write(document, &graph)?),
            _ => (sidecar, vec![print::print(&document, format)?.into()]),
        })
    };
    let (sidecar, pieces) = prepare().map_err(|error| error.within(format!("cannot write {}", path.display())))?;
    // Neither replaces an old file until both are on the disk.
    let weights = sidecar.write()?;
    let graph = Draft::write(path, |file| {
        let mut file = BufWriter::new(file);
        pieces.iter().try_for_each(|piece| mapping::write_mapped(&mut file, piece)).and_then(|()| file.flush())
    })?;
    weights.into_iter().chain([graph]).try_for_each(Draft::publish)
}
