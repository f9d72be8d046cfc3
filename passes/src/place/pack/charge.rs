//! What each operation of the packer is charged, in units of [`Work`](lowtide_core::Work).
//!
//! These stand in for a clock: they decide when a method's turn is over, and when the search ends. Each is a rough
//! estimate of the operation's time in nanoseconds. No packing's validity depends on them, but changing one changes
//! which packings are found.

use super::pins::Pins;

pub fn look_for_pin(pins: &Pins) -> u64 {
    6 * pins.group_count() as u64
}

// The greedy pass.

pub fn raise_valley(pins: &Pins) -> u64 {
    100 + look_for_pin(pins)
}

/// Filling the tree of waiting items, and all the queries of one pass.
pub fn use_waiting_tree(items: usize, visited_nodes: u64) -> u64 {
    20 * items as u64 + 8 * visited_nodes
}

// The complete search. `items` counts those that are scanned.

pub fn start_search(items: usize) -> u64 {
    30 * items as u64
}

pub fn find_plateau(sections: usize) -> u64 {
    15 + sections as u64
}

pub fn assess_valley(sections: usize, items: usize) -> u64 {
    50 + 3 * (sections + items) as u64
}

pub fn pick_candidate(items: usize) -> u64 {
    50 + 3 * items as u64
}

pub fn learn_from_conflict(items: usize) -> u64 {
    50 + items as u64
}

/// Making a move or undoing it.
pub fn change_skyline(sections: usize) -> u64 {
    20 + 2 * sections as u64
}

// Repacking a window.

pub fn find_highest_item(items: usize) -> u64 {
    4 * items as u64
}

/// Sorting the fixed items into piles, and making a problem of the blocks.
pub fn cut_out_window(fixed_items: usize, blocks: usize) -> u64 {
    50 * fixed_items as u64 + 300 * blocks as u64
}
