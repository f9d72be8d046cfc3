//! The steps from a document to a graph that every format shares.

use lowtide_core::format::Reading;
use lowtide_core::ir::Graph;
use lowtide_core::{Error, Result};

use super::document::{Document, Fault};
use super::weights::Neighbours;
use super::{build, freeze};

/// Checks a document's limits, maps its weights and builds its graph. `blame` says where in the file a fault is.
pub fn load(
    document: &mut Document,
    reading: &mut Reading,
    blame: impl Fn(&Document, Fault) -> Error,
) -> Result<Graph> {
    let blame = |document: &Document, fault: Fault| fault.blamed(|fault| blame(document, fault));
    document.require_limits(0).map_err(|fault| blame(document, fault))?;
    let mut neighbours = Neighbours::of(reading.path);
    neighbours.attach(document).map_err(|fault| blame(document, fault))?;
    reading.weight_files.extend(neighbours.paths());
    reading.notes.extend(neighbours.notes());
    let graph = build::build(document, reading.sizes, &mut reading.notes).map_err(|fault| blame(document, fault))?;
    reading.notes.dedup();
    if let Err((name, mut error)) = graph.require_sizes() {
        if freeze::would_settle_sizes(&graph) {
            error = error.with_note("or add --freeze, which settles them, for a model of these sizes alone");
        }
        reading.unsized_because = Some(blame(document, document.fault_at_value(&name, error)));
    }
    Ok(graph)
}
