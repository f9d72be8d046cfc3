//! Gives a graph's inputs and weights their data, and notes the names of those that are seeded.

use std::sync::Arc;

use lowtide_core::Result;
use lowtide_core::ir::{Editor, Graph, Tensor, ValueId};

use super::program::data_of;
use super::{Arrays, seeded, sizes};

/// The data for each of `values`: as given, or else seeded.
pub(super) fn supply(
    graph: &Graph,
    values: &[ValueId],
    given: &Arrays,
    seed: u64,
    seeded: &mut Vec<String>,
) -> Result<Vec<Tensor>> {
    let array = |value: ValueId| given.get(graph.name_of(value));
    for &value in values {
        array(value).map_or(Ok(()), |array| sizes::require_type(graph, value, array))?;
    }
    let missing: Vec<_> = values.iter().copied().filter(|&value| array(value).is_none()).collect();
    if missing
        .iter()
        .any(|&value| graph.type_of(value).bytes_at(graph.sizes()).is_none())
    {
        graph.require_sizes().map_err(|(_, error)| error)?;
    }
    seeded.extend(missing.iter().map(|&value| graph.name_of(value).to_owned()));
    let mut drawn = seeded::seeded(graph, &missing, seed)?.into_iter();
    Ok(values
        .iter()
        .filter_map(|&value| array(value).cloned().or_else(|| drawn.next()))
        .collect())
}

/// The graph at the sizes of the `given` inputs, and those together with seeded ones for the others.
pub fn complete_inputs(graph: &Graph, given: &Arrays, seed: u64) -> Result<(Graph, Arrays)> {
    let mut graph = graph.clone();
    let sizes = sizes::from_shapes(&graph, given);
    graph.edit().set_sizes(&sizes);
    let inputs = supply(&graph, graph.inputs(), given, seed, &mut Vec::new())?;
    let names = graph.inputs().iter().map(|&input| graph.name_of(input).to_owned());
    let inputs = names.zip(inputs).collect();
    Ok((graph, inputs))
}

/// Gives every weight data, in subgraphs too, and keeps the plan.
pub(super) fn supply_weights(edit: &mut Editor, given: &Arrays, seed: u64, seeded: &mut Vec<String>) -> Result<()> {
    let graph = edit.graph();
    let with_arena = |space: Arc<str>| Some((graph.arena_in(&space)?.clone(), space));
    let arenas: Vec<_> = graph.arena_spaces().into_iter().filter_map(with_arena).collect();
    let is_open = |&weight: &ValueId| data_of(graph, weight).is_none() || given.contains_key(graph.name_of(weight));
    let open: Vec<_> = graph.weights().iter().copied().filter(is_open).collect();
    for (&weight, data) in open.iter().zip(supply(graph, &open, given, seed, seeded)?) {
        edit.set_weight_data(weight, data);
    }
    for id in edit.graph().order() {
        let supplied = edit.edit_bodies(id, |body| supply_weights(body, &Arrays::new(), seed, seeded));
        supplied.into_iter().collect::<Result<()>>()?;
    }
    for (arena, space) in arenas {
        edit.set_arena_in(&space, Some(arena));
    }
    Ok(())
}
