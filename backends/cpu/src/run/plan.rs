//! Completes a graph's plan for the `cpu` target, and changes nothing that it has decided.

use std::ops::Range;

use lowtide_core::analysis::{Analyses, Liveness, Owner};
use lowtide_core::ir::{Arena, Graph, Space};
use lowtide_core::pass::{Decision, Manager, Registry};
use lowtide_core::{Result, Settings, bail};

/// The widest alignment that any element needs.
const WORD: u64 = 8;

/// The graph with an arena, in it and in every subgraph that runs step by step.
pub fn complete(graph: &Graph, settings: &Settings) -> Result<Graph> {
    let mut planned = graph.clone();
    let inner = settings.for_body();
    for (id, node) in graph.nodes().filter(|&(id, _)| !graph.site(id).is_elementwise()) {
        for (name, body) in &node.bodies {
            planned.edit().set_body(id, name, complete(body, &inner)?);
        }
    }
    planned.edit().set_arena(None);
    for space in graph.arena_spaces() {
        let settings_there = settings.in_space(&space);
        let analyses = Analyses::new(&planned, &settings_there);
        let arena = match graph.arena_in(&space).filter(|arena| suits_kernels(graph, arena)) {
            Some(arena) => with_workspaces(arena, &analyses),
            None if &*space != Space::MAIN && analyses.get::<Liveness>().buffers().is_empty() => continue,
            None => return place(&planned, settings),
        };
        planned.edit().set_arena_in(&space, Some(arena));
    }
    Ok(planned)
}

/// Whether every buffer is aligned to the elements in it.
fn suits_kernels(graph: &Graph, arena: &Arena) -> bool {
    let width = |value| u64::from(graph.type_of(value).dtype.bits().div_ceil(8)).min(WORD);
    arena
        .offsets
        .iter()
        .all(|(&value, offset)| offset.is_multiple_of(width(value)))
}

fn place(graph: &Graph, settings: &Settings) -> Result<Graph> {
    let mut settings = settings.clone();
    settings.alignment = word_aligned(settings.alignment);
    let mut graph = graph.clone();
    for mut space in graph.spaces().to_vec() {
        space.alignment = space.alignment.map(word_aligned);
        graph.edit().declare_space(space);
    }
    let registry = Registry::linked()?;
    let Some(placer) = registry.decider(Decision::Offsets) else {
        bail!("the graph has no arena to run in, and no pass that decides offsets is linked")
    };
    let outcome = Manager::new(&registry, &settings).run(&graph, &placer.name.parse()?);
    let placed = outcome.map_err(|failure| failure.error)?.graph;
    // A target with a planner of its own drops the arena, and a pool can do without one.
    if placed.arena().is_none() && !settings.target.has_planner() {
        bail!("`{}` gave the graph no arena to run in", placer.name);
    }
    Ok(placed)
}

fn word_aligned(alignment: u64) -> u64 {
    alignment.saturating_mul(WORD >> alignment.trailing_zeros().min(WORD.ilog2()))
}

/// Keeps every value's offset, and puts each workspace in the lowest gap that holds it, or else on top.
///
/// A plan for another target has set aside no scratch for our kernels.
fn with_workspaces(old: &Arena, analyses: &Analyses) -> Arena {
    let liveness = analyses.get::<Liveness>();
    let mut arena = old.clone();
    let values = liveness.buffers().iter().filter_map(|buffer| match buffer.owner {
        Owner::Value(value) if buffer.bytes > 0 => Some((buffer, *old.offsets.get(&value)?)),
        _ => None,
    });
    let mut values = values.peekable();
    let mut live = Vec::<(Range<u64>, usize)>::new();
    for (step, &id) in liveness.order().iter().enumerate() {
        while let Some((buffer, offset)) = values.next_if(|(buffer, _)| buffer.first <= step) {
            live.push((offset..offset.saturating_add(buffer.bytes), buffer.last));
        }
        let room = analyses.workspace_room(id);
        if room == 0 {
            continue;
        }
        live.retain(|&(_, last)| last >= step);
        live.sort_by_key(|(bytes, _)| bytes.start);
        let mut offset = 0_u64;
        for (bytes, _) in &live {
            if offset.saturating_add(room) > bytes.start {
                let above = bytes.end.checked_next_multiple_of(word_aligned(old.alignment));
                offset = offset.max(above.unwrap_or(u64::MAX));
            }
        }
        arena.workspaces.insert(id, offset);
        arena.bytes = arena.bytes.max(offset.saturating_add(room));
    }
    arena
}
