//! `place`: gives every buffer an offset in the arena of its space, by asking [`pack`](pack::pack).
//! `docs/design/place.md` works through an example.

pub mod pack;
mod pinned;
mod stairs;

use std::collections::BTreeMap;

use lowtide_core::analysis::{Analyses, LiveBuffer, Liveness, Owner, Spans, Timeline};
use lowtide_core::ir::{Arena, Pin, Space, ValueId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

use pack::{Block, Packing, pack};
use stairs::Stairs;

/// The work that the search may take at default effort. Most graphs reach their lower bound with a tenth of it.
const BASE_WORK: u64 = 150_000_000;
const WORK_PER_BUFFER: u64 = 30_000;
/// Past this much, each further buffer brings only half as much: enough for two searches of the whole.
const MUCH_WORK: u64 = 600_000_000;
/// The work of lowering a packing further, where bytes are freed by range.
const STAIRS_WORK: u64 = 150_000_000;
/// An arena within the budget is good enough when it is above the peak by no more than one part in this many.
const CLOSE_ENOUGH: u64 = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Place;

register_pass!(
    "place",
    Place,
    about("gives every buffer an offset in one arena"),
    decides(Decision::Offsets),
    keeps_arithmetic()
);

impl Pass for Place {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        for space in cx.graph().arena_spaces() {
            place_space(cx, &space)?;
        }
        Ok(())
    }
}

fn place_space(cx: &mut Context, space: &str) -> Result<()> {
    let is_main = space == Space::MAIN;
    let declared = cx.graph().space(space);
    let settings = cx.settings().in_space(space);
    let analyses = if is_main {
        cx.analyses()
    } else {
        Analyses::new(cx.graph(), &settings)
    };
    let liveness = analyses.get::<Liveness>();
    let buffers = liveness.buffers();
    if buffers.is_empty() && settings.is_for_body() && !is_main {
        return Ok(());
    }
    let alignment = declared.and_then(|space| space.alignment).unwrap_or(settings.alignment);
    let pins = pinned::buffer_pins(&analyses, alignment)?;
    let block = |buffer| block_for(&analyses, buffer, alignment, &pins);
    let blocks: Vec<_> = buffers.iter().map(block).collect();
    let peak = analyses.get::<Timeline>().peak();
    let budget = if is_main {
        cx.goal().bytes
    } else {
        Some(declared.and_then(|space| space.capacity).unwrap_or(u64::MAX))
    };
    let capacity = budget.map(|budget| budget.min(peak + peak / CLOSE_ENOUGH));
    let for_buffers = WORK_PER_BUFFER * blocks.len() as u64;
    let mut work = cx.work(BASE_WORK + for_buffers.min(for_buffers.midpoint(MUCH_WORK)));
    let mut packing = pack(&blocks, capacity, &mut work).map_err(|error| pinned::explain(&analyses, error))?;
    if is_main && pins.is_empty() && settings.target.frees_by_range() {
        lower_by_range(cx, &mut packing);
    }
    let is_as_good = |old: &Arena| old.alignment == alignment && old.bytes <= packing.height;
    if analyses.arena().is_some_and(is_as_good) {
        return Ok(());
    }
    let mut arena = Arena::new(packing.height, alignment);
    for (buffer, &offset) in buffers.iter().zip(&packing.offsets) {
        match buffer.owner {
            Owner::Value(value) => arena.offsets.insert(value, offset),
            Owner::Workspace(id) => arena.workspaces.insert(id, offset),
        };
    }
    cx.rewrite_many("buffers placed", blocks.len(), |edit| {
        edit.set_arena_in(space, Some(arena));
        Ok(())
    })?;
    if packing.height > packing.lower_bound && is_main {
        let gap = format_bytes(packing.height - packing.lower_bound);
        cx.note(format!("the arena may be up to {gap} above the smallest"));
    }
    Ok(())
}

fn block_for(analyses: &Analyses, buffer: &LiveBuffer, alignment: u64, pins: &BTreeMap<ValueId, Pin>) -> Block {
    let steps = buffer.first as u64..buffer.last as u64 + 1;
    let pin = match buffer.owner {
        Owner::Value(value) => pins.get(&value).copied().unwrap_or_default(),
        Owner::Workspace(_) => Pin::default(),
    };
    Block::new(steps, room_for(analyses, buffer), pin.alignment.unwrap_or(alignment)).pinned_to(pin.offset)
}

/// Lets buffers overlap where the bytes that they have in common live at different times.
fn lower_by_range(cx: &Context, packing: &mut Packing) {
    let analyses = cx.analyses();
    let spans = analyses.get::<Spans>();
    let mut buffers = Vec::new();
    let mut has_stairs = false;
    for (buffer, spans) in analyses.get::<Liveness>().buffers().iter().zip(spans.buffers()) {
        let size = room_for(&analyses, buffer);
        let mut spans = spans.clone();
        if let (Owner::Workspace(_), [span]) = (buffer.owner, &mut spans[..]) {
            span.bytes.end = size;
        }
        has_stairs |= spans.len() > 1;
        buffers.push(Stairs { size, spans });
    }
    if has_stairs {
        let peak = analyses.get::<Timeline>().peak();
        let mut work = cx.work(STAIRS_WORK);
        let alignment = cx.settings().alignment;
        (packing.offsets, packing.height) = stairs::lower(&buffers, &packing.offsets, alignment, &mut work);
        packing.lower_bound = peak;
    }
}

fn room_for(analyses: &Analyses, buffer: &LiveBuffer) -> u64 {
    match buffer.owner {
        Owner::Value(_) => buffer.bytes,
        // A subgraph needs its whole arena, which may be more than its peak.
        Owner::Workspace(id) => analyses.workspace_room(id),
    }
}
