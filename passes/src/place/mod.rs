//! `place`: gives every buffer an offset in one arena, by asking [`pack`](pack::pack).
//! `docs/design/place.md` works through an example.

pub mod pack;

use lowtide_core::analysis::{Analyses, LiveBuffer, Liveness, Owner, Timeline};
use lowtide_core::ir::Arena;
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Error, Result, register_pass};
use serde::{Deserialize, Serialize};

use pack::{Block, pack};

/// The work that the search may take at default effort. Most graphs reach their lower bound with a tenth of it.
const BASE_WORK: u64 = 150_000_000;
const WORK_PER_BUFFER: u64 = 30_000;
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
        let packing = pack(&blocks, capacity, &mut work).map_err(Error::new)?;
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

fn block_for(analyses: &Analyses, buffer: &LiveBuffer) -> Block {
    let size = match buffer.owner {
        Owner::Value(_) => buffer.bytes,
        // A subgraph needs its whole arena, which may be more than its peak.
        Owner::Workspace(id) => analyses.workspace_room(id),
    };
    Block::new(
        buffer.first as u64..buffer.last as u64 + 1,
        size,
        analyses.settings().alignment,
    )
}
