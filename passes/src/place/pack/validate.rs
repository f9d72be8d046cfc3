//! Refuses blocks that no packing could serve.

use std::collections::BTreeMap;

use lowtide_core::ir::{Id, IdMap};

use super::problem::{Edge, events};
use super::{Block, BlockId, PackError};

/// Under this, the solvers can add a few heights together without overflow.
const MAX_HEIGHT: u128 = 1 << 62;

pub fn validate(blocks: &IdMap<BlockId, Block>) -> Result<(), PackError> {
    let highest_pin = blocks.values().filter_map(|block| block.pin).max().unwrap_or(0);
    let all_stacked: u128 = blocks
        .values()
        .map(|block| u128::from(block.size) + u128::from(block.alignment))
        .sum();
    if u128::from(highest_pin) + all_stacked >= MAX_HEIGHT {
        return Err(PackError::TooLarge);
    }
    for (id, block) in blocks.iter() {
        if block.pin.is_some_and(|pin| !pin.is_multiple_of(block.alignment)) {
            return Err(PackError::Misaligned(id.index()));
        }
    }
    check_pins_are_apart(blocks)
}

fn check_pins_are_apart(blocks: &IdMap<BlockId, Block>) -> Result<(), PackError> {
    // The pinned blocks that are live, by offset. They are apart, so a new one need only be held to one of them.
    let mut live = BTreeMap::<u64, BlockId>::new();
    for event in events(blocks.iter().filter(|(_, block)| block.pin.is_some())) {
        let block = &blocks[event.block];
        let offset = block.pin.expect("only pinned blocks have events");
        if event.edge == Edge::End {
            live.remove(&offset);
            continue;
        }
        if let Some((&other_offset, &other)) = live.range(..offset + block.size).next_back()
            && other_offset + blocks[other].size > offset
        {
            return Err(PackError::Overlap(
                other.min(event.block).index(),
                other.max(event.block).index(),
            ));
        }
        live.insert(offset, event.block);
    }
    Ok(())
}
