//! `place`: gives every buffer an offset in one arena.

pub mod pack;

use lowtide_core::analysis::{Liveness, Owner};
use lowtide_core::ir::Arena;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Error, Result, register_pass};
use pack::{Block, pack};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Place;

register_pass!("place", Place, about("gives every buffer an offset in one arena"), keeps_arithmetic());

impl Pass for Place {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let (liveness, alignment) = (cx.analysis::<Liveness>(), cx.settings().alignment);
        let block = |buffer: &lowtide_core::analysis::LiveBuffer| {
            let size =
                if let Owner::Workspace(id) = buffer.owner { cx.analyses().workspace_room(id) } else { buffer.bytes };
            Block::new(buffer.first as u64..buffer.last as u64 + 1, size, alignment)
        };
        let blocks: Vec<_> = liveness.buffers().iter().map(block).collect();
        let work = 200_000_000 + 50_000 * blocks.len() as u64;
        let packing = pack(&blocks, None, &mut cx.work(work)).map_err(Error::new)?;
        if cx.graph().arena().is_some_and(|old| old.alignment == alignment && old.bytes <= packing.height) {
            return Ok(());
        }

        let mut arena = Arena::new(packing.height, alignment);
        for (buffer, &offset) in liveness.buffers().iter().zip(&packing.offsets) {
            match buffer.owner {
                Owner::Value(value) => arena.offsets.insert(value, offset),
                Owner::Workspace(id) => arena.workspaces.insert(id, offset),
            };
        }
        let placed = cx.rewrite("", |edit| {
            edit.set_arena(Some(arena));
            Ok(blocks.len() as u64)
        })?;
        cx.count("buffers placed", placed.unwrap_or(0));
        if packing.height > packing.lower_bound {
            cx.note(format!(
                "the arena may be up to {} above the smallest",
                format_bytes(packing.height - packing.lower_bound)
            ));
        }
        Ok(())
    }
}
