//! The blocks in the form that the solvers work on.
//!
//! Time is cut into *sections*, one for each maximal set of blocks that are live together, so two blocks meet exactly
//! when they share a section. Sections are the coordinates of time from here on.
//!
//! Every offset is a multiple of the *grain*, the greatest common divisor of the alignments, so sizes are padded to it.
//! Only the top block of a section gets its padding back.
//!
//! An *item* is a block in these terms. Items are sorted, which makes the order of the blocks irrelevant.

use std::collections::BinaryHeap;
use std::ops::Range;

use lowtide_core::define_id;
use lowtide_core::ir::{Id, IdMap};
use num_integer::gcd;

use super::pins::Pins;
use super::ranges::coverage;
use super::{Block, BlockId};

define_id!(
    /// Names an item. Ids follow the items' starts, so those that start in a range of sections are a range of ids.
    ItemId
);

pub type Sections = Range<usize>;
pub type ItemOffsets = IdMap<ItemId, u64>;

/// A block that takes room, live in the sections `start..end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub start: usize,
    pub end: usize,
    pub size: u64,
    /// The size rounded up to the grain.
    pub padded: u64,
    pub alignment: u64,
    pub pin: Option<u64>,
}

impl Item {
    pub fn span(&self) -> Sections {
        self.start..self.end
    }

    /// The sections in which it is live, and was in the section before.
    pub fn span_after_start(&self) -> Sections {
        self.start + 1..self.end
    }

    pub fn lies_within(&self, sections: &Sections) -> bool {
        sections.start <= self.start && self.end <= sections.end
    }

    pub fn padding(&self) -> u64 {
        self.padded - self.size
    }

    /// Where the item lies when the highest thing beneath it ends at `floor`.
    pub fn offset_above(&self, floor: u64) -> u64 {
        self.pin.unwrap_or_else(|| floor.next_multiple_of(self.alignment))
    }
}

pub struct PackProblem {
    pub items: IdMap<ItemId, Item>,
    pub blocks: IdMap<ItemId, BlockId>,
    /// The item before, if the two are *twins*: the same in every way.
    pub earlier_twin: IdMap<ItemId, Option<ItemId>>,
    pub section_count: usize,
    pub grain: u64,
    /// For each section, its *load*: the padded sizes of its items added up.
    pub loads: Vec<u64>,
    /// For each section and for the end of time, how many items are live both in it and in the section before.
    pub crossings: Vec<u64>,
    pub pins: Pins,
    /// For each section and for the end of time, the first item that starts there or later.
    first_items: Vec<ItemId>,
}

impl PackProblem {
    pub fn new(blocks: &IdMap<BlockId, Block>) -> Self {
        let solid_blocks = blocks.values().filter(|block| block.takes_room());
        let grain = solid_blocks.map(|block| block.alignment).reduce(gcd).unwrap_or(1);
        let (spans, section_count) = cut_into_sections(blocks);
        let sorted = sorted_items(blocks, &spans, grain);
        let items: IdMap<ItemId, Item> = sorted.iter().map(|&(item, _)| item).collect();

        let mut earlier_twin = items.with_all(None);
        for (earlier, later) in items.ids().zip(items.ids().skip(1)) {
            if items[earlier] == items[later] {
                earlier_twin[later] = Some(earlier);
            }
        }
        let boundaries = section_count + 1;
        let started_before = coverage(boundaries, items.values().map(|item| (item.start + 1..boundaries, 1)));
        Self {
            blocks: sorted.iter().map(|&(_, block)| block).collect(),
            earlier_twin,
            section_count,
            grain,
            loads: coverage(section_count, items.values().map(|item| (item.span(), item.padded))),
            crossings: coverage(boundaries, items.values().map(|item| (item.span_after_start(), 1))),
            pins: Pins::new(items.values()),
            first_items: started_before
                .into_iter()
                .map(|count| ItemId::from_index(count as usize))
                .collect(),
            items,
        }
    }

    /// The ids of the items that start in `sections`.
    pub fn starting_in(&self, sections: Sections) -> Range<ItemId> {
        self.first_items[sections.start]..self.first_items[sections.end]
    }

    pub fn count_starting_in(&self, sections: Sections) -> usize {
        let ids = self.starting_in(sections);
        ids.end.index() - ids.start.index()
    }

    /// The items that are live in some of `sections`. It scans all that start before their end.
    pub fn live_in(&self, sections: Sections) -> impl Iterator<Item = (ItemId, &Item)> {
        let started = self.items.range(self.starting_in(0..sections.end));
        started.filter(move |(_, item)| item.end > sections.start)
    }

    pub fn height(&self, offsets: &ItemOffsets) -> u64 {
        self.items
            .values()
            .zip(offsets.values())
            .map(|(item, offset)| offset + item.size)
            .max()
            .unwrap_or(0)
    }

    /// A lower bound on the height: that of the fullest section, with its most padded item on top.
    pub fn max_load(&self) -> u64 {
        let mut max_load = 0;
        // The padding and the end of each item that has started. Those that have ended are dropped when they surface.
        let mut paddings = BinaryHeap::new();
        for (section, load) in self.loads.iter().enumerate() {
            for (_, item) in self.items.range(self.starting_in(section..section + 1)) {
                if item.padding() > 0 {
                    paddings.push((item.padding(), item.end));
                }
            }
            while paddings.peek().is_some_and(|&(_, end)| end <= section) {
                paddings.pop();
            }
            let most_padding = paddings.peek().map_or(0, |&(padding, _)| padding);
            max_load = max_load.max(load - most_padding);
        }
        max_load
    }
}

/// The item of each block that takes room.
fn sorted_items(blocks: &IdMap<BlockId, Block>, spans: &IdMap<BlockId, Sections>, grain: u64) -> Vec<(Item, BlockId)> {
    let mut items = Vec::new();
    for (id, block) in blocks.iter().filter(|(_, block)| block.takes_room()) {
        let item = Item {
            start: spans[id].start,
            end: spans[id].end,
            size: block.size,
            padded: block.size.next_multiple_of(grain),
            alignment: block.alignment,
            pin: block.pin,
        };
        items.push((item, id));
    }
    items.sort_unstable();
    items
}

/// One end of a block's live range. Events sort by time, and ends before starts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    time: u64,
    pub edge: Edge,
    pub block: BlockId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    End,
    Start,
}

/// The events of those among `blocks` that take room, in order.
pub fn events<'a>(blocks: impl Iterator<Item = (BlockId, &'a Block)>) -> Vec<Event> {
    let mut events = Vec::new();
    for (id, block) in blocks.filter(|(_, block)| block.takes_room()) {
        events.push(Event {
            time: block.live_range.start,
            edge: Edge::Start,
            block: id,
        });
        events.push(Event {
            time: block.live_range.end,
            edge: Edge::End,
            block: id,
        });
    }
    events.sort_unstable();
    events
}

/// The sections of each block, and how many there are. A section closes at the first end after a start.
fn cut_into_sections(blocks: &IdMap<BlockId, Block>) -> (IdMap<BlockId, Sections>, usize) {
    let mut spans = blocks.with_all(0..0);
    let mut closed = 0;
    let mut previous_edge = Edge::End;
    for Event { edge, block, .. } in events(blocks.iter()) {
        if previous_edge == Edge::Start && edge == Edge::End {
            closed += 1;
        }
        match edge {
            Edge::Start => spans[block].start = closed,
            Edge::End => spans[block].end = closed,
        }
        previous_edge = edge;
    }
    (spans, closed)
}
