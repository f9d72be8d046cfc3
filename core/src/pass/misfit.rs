//! Says why a graph cannot run in its spaces.

use std::collections::BTreeSet;

use super::Figures;
use crate::analysis::{Aliasing, Analyses, Liveness};
use crate::check::{check_access, check_capacities};
use crate::ir::{Graph, Space};
use crate::units::format_bytes;
use crate::{Error, Goal, Result, Settings};

/// Fails where a node cannot reach a value, where a further space overflows, or where the main one is too small for a step.
pub(super) fn misfit(graph: &Graph, settings: &Settings, figures: Figures, goal: Goal) -> Result<()> {
    if !graph.has_several_spaces() {
        return Ok(());
    }
    check_access(graph).map_err(|error| error.with_help("the pass `spill` adds the moves"))?;
    check_capacities(graph, settings)?;
    let Some(budget) = goal.bytes.filter(|&budget| figures.peak > budget) else {
        return Ok(());
    };
    match largest_step(&Analyses::new(graph, settings)) {
        Some((bytes, step)) if bytes > budget => Err(Error::new(format!(
            "`{}` has {}, but {step} needs {} for its operands, results and workspace",
            Space::MAIN,
            format_bytes(budget),
            format_bytes(bytes)
        ))),
        _ => Ok(()),
    }
}

/// The step that needs the most memory by itself, in words, and that memory.
fn largest_step(analyses: &Analyses) -> Option<(u64, String)> {
    let graph = analyses.graph();
    let aliasing = analyses.get::<Aliasing>();
    let liveness = analyses.get::<Liveness>();
    let needs = graph.nodes().map(|(id, node)| {
        let values = node.reads().chain(node.results());
        let buffers: BTreeSet<_> = values.map(|(_, value)| aliasing.storage(value).buffer).collect();
        let counted = buffers.into_iter().filter_map(|buffer| liveness.buffer(buffer));
        (
            counted.map(|buffer| buffer.bytes).sum::<u64>() + liveness.workspace(id),
            id,
        )
    });
    // A move only serves a step of its size, and a region may have been left as large as another step has to be.
    let (bytes, id) =
        needs.max_by_key(|&(bytes, id)| (bytes, !graph.site(id).is_move(), graph.site(id).tiling().is_none()))?;
    Some((bytes, format!("the step `{}` ({})", graph.label(id), graph.node(id).op)))
}
