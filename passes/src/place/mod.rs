//! `place`: gives every buffer an offset in one arena, by asking [`pack`](pack::pack).
//! `docs/design/place.md` works through an example.

pub mod pack;
mod stairs;

use lowtide_core::analysis::{Analyses, LiveBuffer, Liveness, Owner, Spans, Timeline};
use lowtide_core::ir::Arena;
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Error, Result, register_pass};
use serde::{Deserialize, Serialize};

use pack::{Block, Packing, pack};
use stairs::Stairs;

/// The work that the search may take at default effort. Most graphs reach their lower bound with a tenth of it.
const BASE_WORK: u64 = 150_000_000;
const WORK_PER_BUFFER: u64 = 30_000;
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
        let liveness = cx.analysis::<Liveness>();
        let buffers = liveness.buffers();
        let alignment = cx.settings().alignment;
        let blocks: Vec<_> = buffers.iter().map(|buffer| block_for(&cx.analyses(), buffer)).collect();

        let peak = cx.analysis::<Timeline>().peak();
        let capacity = cx.goal().bytes.map(|budget| budget.min(peak + peak / CLOSE_ENOUGH));
        let mut work = cx.work(BASE_WORK + WORK_PER_BUFFER * blocks.len() as u64);
        let mut packing = pack(&blocks, capacity, &mut work).map_err(Error::new)?;
        if cx.settings().target.frees_by_range() {
            lower_by_range(cx, &mut packing);
        }
        let is_as_good = |old: &Arena| old.alignment == alignment && old.bytes <= packing.height;
        if cx.graph().arena().is_some_and(is_as_good) {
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
            edit.set_arena(Some(arena));
            Ok(())
        })?;
        if packing.height > packing.lower_bound {
            let gap = format_bytes(packing.height - packing.lower_bound);
            cx.note(format!("the arena may be up to {gap} above the smallest"));
        }
        Ok(())
    }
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

fn block_for(analyses: &Analyses, buffer: &LiveBuffer) -> Block {
    Block::new(
        buffer.first as u64..buffer.last as u64 + 1,
        room_for(analyses, buffer),
        analyses.settings().alignment,
    )
}
