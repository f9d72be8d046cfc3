//! Holds a plan to its spaces: who may reach which, and what fits into each.
//!
//! A graph that breaks these rules is not unsound, only unfinished: a pass can still add the moves that it lacks.

use std::ops::Range;

use super::FindingId::{Misplaced, WrongSpace};
use super::finding::demand;
use crate::analysis::{Analyses, Liveness, Owner};
use crate::ir::{Graph, NodeId, Share, Space, ValueId};
use crate::units::format_bytes;
use crate::{Result, Settings};

/// Low enough that the sizes can still be added to it.
const MAX_OFFSET: u64 = 1 << 60;

/// Checks that each node can reach what it reads and writes, and that the outputs lie where they must.
pub fn check_access(graph: &Graph) -> Result<()> {
    if !graph.has_several_spaces() {
        return Ok(());
    }
    for (id, node) in graph.nodes() {
        check_node(graph, id)?;
        for (name, body) in &node.bodies {
            let within = |error: crate::Error| error.within(format!("in `{name}` of `{}`", graph.label(id)));
            check_access(body).map_err(within)?;
        }
    }
    let Some(wanted) = graph.output_space() else {
        return Ok(());
    };
    // New state ends up where the old is.
    for &output in graph
        .outputs()
        .iter()
        .filter(|output| !graph.updates().contains_key(output))
    {
        let space = graph.space_of(output);
        demand!(
            space == wanted || space == Space::WEIGHTS || graph.producer(output).is_none(),
            WrongSpace.at(None, [output]),
            "the output `{}` lies in `{space}`, but must end up in `{wanted}`",
            graph.name_of(output)
        );
    }
    Ok(())
}

fn check_node(graph: &Graph, id: NodeId) -> Result<()> {
    let site = graph.site(id);
    let node = site.node();
    let label = graph.label(id);
    for (slot, value) in node.reads() {
        let space = graph.space_of(value);
        demand!(
            graph.is_direct(space) || graph.is_immediate(value) || site.fetches(slot),
            WrongSpace.at(id, [value]),
            "`{label}` reads `{}` in `{space}`, which only a move can reach",
            graph.name_of(value)
        );
    }
    for (index, value) in node.results().filter(|_| !site.is_constant()) {
        let is_state = node.share(index) == Some(Share::State);
        let space = graph.space_of(if is_state { graph.updates()[&value] } else { value });
        demand!(
            graph.is_direct(space) || site.delivers(),
            WrongSpace.at(id, [value]),
            "`{label}` writes `{}` in `{space}`, which only a move can reach",
            graph.name_of(value)
        );
    }
    Ok(())
}

/// Checks that no space besides the main one holds more than it has room for.
#[doc(hidden)]
pub fn check_capacities(graph: &Graph, settings: &Settings) -> Result<()> {
    if graph.spaces().iter().all(|space| space.capacity.is_none()) {
        return Ok(());
    }
    for figures in Analyses::new(graph, settings).further_spaces() {
        let Space { name, capacity, .. } = &figures.space;
        let bytes = figures.arena.unwrap_or(figures.peak);
        let capacity = capacity.unwrap_or(u64::MAX);
        demand!(
            bytes <= capacity,
            Misplaced.at(None, []),
            "`{name}` has {}, but must hold {}",
            format_bytes(capacity),
            format_bytes(bytes)
        );
    }
    Ok(())
}

/// Checks that the pins can be kept in the graph as it stands: each is aligned, and no two overlap while both are live.
#[doc(hidden)]
pub fn check_pins(graph: &Graph, settings: &Settings) -> Result<()> {
    if graph.pins().next().is_none() {
        return Ok(());
    }
    for space in graph.arena_spaces() {
        let alignment = graph.space(&space).and_then(|space| space.alignment);
        let alignment = alignment.unwrap_or(settings.alignment);
        let settings = settings.in_space(&space);
        let liveness = Analyses::new(graph, &settings).get::<Liveness>();
        let mut live = Vec::<(ValueId, Range<u64>, usize)>::new();
        for buffer in liveness.buffers() {
            let Owner::Value(value) = buffer.owner else { continue };
            let Some(offset) = graph.pin_of(value).and_then(|pin| pin.offset) else {
                continue;
            };
            let name = graph.name_of(value);
            demand!(
                offset.is_multiple_of(alignment) && offset < MAX_OFFSET,
                Misplaced.at(None, [value]),
                "`{name}` is pinned to {offset}, but offsets in `{space}` are multiples of {alignment}, below 2^60"
            );
            let bytes = offset..offset + buffer.bytes;
            live.retain(|&(.., last)| last >= buffer.first);
            for (other, taken, _) in &live {
                demand!(
                    taken.start.max(bytes.start) >= taken.end.min(bytes.end),
                    Misplaced.at(None, [value, *other]),
                    "`{}` and `{name}` are live together, and pinned to overlapping bytes",
                    graph.name_of(*other)
                );
            }
            live.push((value, bytes, buffer.last));
        }
    }
    Ok(())
}
