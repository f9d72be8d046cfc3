//! A partial packing under a fixed height, built from the bottom up by moves that can be undone.
//!
//! Each section has a *floor*, below which nothing more will go. Two neighbouring sections are *joined* while some
//! unplaced item is live in both; where they are not, the two sides no longer affect each other. A *plateau* is a run
//! of joined sections with one floor. It is a *valley* if its *walls*, the sections that it is joined to, are higher.
//! Only the items that lie within a valley can rest on its floor, and those that are not banned from it are its
//! *candidates*.
//!
//! Floors and loads count padded sizes. The padding of a section's top item is not part of the height, so an item with
//! enough padding may *overhang*: end one grain higher than the others could.

use lowtide_core::ir::IdMap;

use super::pins::Rectangle;
use super::problem::{Item, ItemId, ItemOffsets, PackProblem, Sections};
use super::ranges::coverage;

/// The wall on a side where a plateau is joined to nothing. It is above any floor, and a load can still be added to it.
const ENDLESS_WALL: u64 = u64::MAX / 2;
/// In the place of the floor from which an item is banned.
const NOT_BANNED: u64 = u64::MAX;
/// In the place of an unplaced item's end. It is past every valley.
const PLACED: u32 = u32::MAX;

/// A section's floor, and what is still to go above it.
#[derive(Clone, Copy)]
struct SectionState {
    floor: u64,
    /// The padded sizes of its unplaced items, added up.
    load: u64,
    /// How many of those items may overhang.
    overhangers: u32,
    /// How many of those items are also live in the section before.
    crossings: u32,
}

/// A change to the skyline, with what it takes to undo it.
pub enum Move {
    Placed { item: ItemId, old_floor: u64 },
    Banned { item: ItemId, old_ban: u64 },
    Filled { valley: Sections, old_floor: u64 },
}

/// What is to be done about a valley.
pub enum Assessment {
    /// This section cannot be completed.
    Conflict { section: usize },
    /// No item may rest on the floor, which must therefore rise to the lower wall.
    MustFill { level: u64 },
    /// There is a choice of candidates, and this section is the most pressing one.
    Open { section: usize, pressure: f32 },
}

/// By how much the unplaced items within a valley differ between a section and the one before.
#[derive(Clone, Copy, Default)]
struct Difference {
    load: i64,
    candidates: i32,
}

/// What the unplaced items within a valley come to.
struct ValleySurvey {
    /// The padded size of the smallest candidate.
    smallest_candidate: Option<u64>,
    /// Whether the items that are not candidates allow the valley to be filled.
    may_fill: bool,
}

pub struct Skyline<'a> {
    problem: &'a PackProblem,
    height: u64,
    /// The height rounded down to the grain.
    aligned_height: u64,
    sections: Vec<SectionState>,
    /// Those of unplaced items mean nothing.
    pub offsets: ItemOffsets,
    /// For each item, the latest floor on which it was forbidden to rest.
    bans: IdMap<ItemId, u64>,
    /// For each item, its end or [`PLACED`]. Most of the search's time goes into scanning this, so it is kept compact.
    unplaced_ends: IdMap<ItemId, u32>,
    /// For each section of the valley last surveyed.
    differences: Vec<Difference>,
}

/// The shape of the skyline.
impl<'a> Skyline<'a> {
    pub fn new(problem: &'a PackProblem, height: u64) -> Self {
        let items = &problem.items;
        let mut skyline = Self {
            problem,
            height,
            aligned_height: height - height % problem.grain,
            sections: Vec::new(),
            offsets: items.with_all(0),
            bans: items.with_all(NOT_BANNED),
            unplaced_ends: items.values().map(|item| item.end as u32).collect(),
            differences: vec![Difference::default(); problem.section_count + 1],
        };
        let overhanging = items.values().filter(|item| skyline.may_overhang(item));
        let overhangers = coverage(problem.section_count, overhanging.map(|item| (item.span(), 1)));
        let empty_section = |section: usize| SectionState {
            floor: 0,
            load: problem.loads[section],
            overhangers: overhangers[section] as u32,
            crossings: problem.crossings[section] as u32,
        };
        skyline.sections = (0..problem.section_count).map(empty_section).collect();
        skyline
    }

    fn may_overhang(&self, item: &Item) -> bool {
        self.ceiling(true) - item.padding() <= self.height
    }

    /// The level that the padded items of a section must not pass.
    fn ceiling(&self, top_overhangs: bool) -> u64 {
        if top_overhangs {
            self.aligned_height + self.problem.grain
        } else {
            self.aligned_height
        }
    }

    pub fn is_placed(&self, item: ItemId) -> bool {
        self.unplaced_ends[item] == PLACED
    }

    pub fn floor(&self, section: usize) -> u64 {
        self.sections[section].floor
    }

    fn is_joined_to_previous(&self, section: usize) -> bool {
        self.sections.get(section).is_some_and(|state| state.crossings > 0)
    }

    pub fn plateau_around(&self, section: usize) -> Sections {
        let floor = self.floor(section);
        let pairs_before = self.sections[..=section].windows(2).rev();
        let before = pairs_before
            .take_while(|pair| pair[1].crossings > 0 && pair[0].floor == floor)
            .count();
        let later = self.sections[section + 1..].iter();
        let after = later
            .take_while(|next| next.crossings > 0 && next.floor == floor)
            .count();
        section - before..section + 1 + after
    }

    pub fn with_walls(&self, plateau: &Sections) -> Sections {
        let start = if self.is_joined_to_previous(plateau.start) {
            plateau.start - 1
        } else {
            plateau.start
        };
        let end = if self.is_joined_to_previous(plateau.end) {
            plateau.end + 1
        } else {
            plateau.end
        };
        start..end
    }

    fn lower_wall(&self, plateau: &Sections) -> u64 {
        let left = if self.is_joined_to_previous(plateau.start) {
            self.floor(plateau.start - 1)
        } else {
            ENDLESS_WALL
        };
        let right = if self.is_joined_to_previous(plateau.end) {
            self.floor(plateau.end)
        } else {
            ENDLESS_WALL
        };
        left.min(right)
    }

    /// A section with nothing left to place is finished, and no valley.
    pub fn is_valley(&self, plateau: &Sections) -> bool {
        self.sections[plateau.start].load > 0 && self.lower_wall(plateau) > self.floor(plateau.start)
    }

    pub fn unplaced_within(&self, valley: &Sections) -> impl Iterator<Item = ItemId> {
        let starting = self.unplaced_ends.range(self.problem.starting_in(valley.clone()));
        starting
            .filter(|&(_, &end)| end as usize <= valley.end)
            .map(|(item, _)| item)
    }

    /// Whether an item within a valley may rest on its floor. Twins go in order, as swapping them gains nothing.
    #[inline]
    pub fn is_candidate(&self, item: ItemId, floor: u64) -> bool {
        self.bans[item] != floor && self.problem.earlier_twin[item].is_none_or(|twin| self.is_placed(twin))
    }
}

/// Pruning.
impl Skyline<'_> {
    /// Looks for a section of the valley that is bound to waste more room than it can spare.
    ///
    /// Failing that, it finds the most pressing one: that with the most `conflicts` so far for each of its *options*.
    /// Those are its candidates, and resting none on its floor if there is room for that.
    pub fn assess(&mut self, valley: &Sections, conflicts: &[f32]) -> Assessment {
        let floor = self.floor(valley.start);
        let wall = self.lower_wall(valley);
        let survey = self.survey(valley, floor, wall);
        // In a section where no item rests on the floor, the lowest one lies on the wall or on a candidate.
        let floor_if_skipped = survey.smallest_candidate.map_or(wall, |size| wall.min(floor + size));

        let mut load_within = 0;
        let mut candidates = 0;
        let mut most_pressing = valley.start;
        let mut highest_pressure = -1.0;
        for section in valley.clone() {
            load_within += self.differences[section].load;
            candidates += self.differences[section].candidates;
            let state = &self.sections[section];
            let ceiling = self.ceiling(state.overhangers > 0);

            // Either one of the candidates rests on the floor here, or none does.
            let may_skip = floor_if_skipped + state.load <= ceiling;
            let options = candidates + i32::from(may_skip);
            // The items that reach out of the valley lie no lower than its wall.
            let load_over_wall = state.load - load_within as u64;
            if options == 0 || (load_over_wall > 0 && wall + load_over_wall > ceiling) {
                return Assessment::Conflict { section };
            }
            let pressure = if options == 1 {
                f32::MAX
            } else {
                conflicts[section] / options as f32
            };
            if candidates > 0 && pressure > highest_pressure {
                most_pressing = section;
                highest_pressure = pressure;
            }
        }

        if survey.smallest_candidate.is_some() {
            Assessment::Open {
                section: most_pressing,
                pressure: highest_pressure,
            }
        } else if survey.may_fill {
            Assessment::MustFill { level: wall }
        } else {
            // No one section is to blame.
            Assessment::Conflict {
                section: valley.start.midpoint(valley.end),
            }
        }
    }

    /// Goes through the unplaced items within the valley, and leaves their sums in `differences`.
    fn survey(&mut self, valley: &Sections, floor: u64, wall: u64) -> ValleySurvey {
        let mut differences = std::mem::take(&mut self.differences);
        differences[valley.start..=valley.end].fill(Difference::default());
        let mut smallest = u64::MAX;
        let mut may_fill = wall != ENDLESS_WALL;
        for id in self.unplaced_within(valley) {
            let item = &self.problem.items[id];
            differences[item.start].load += item.padded as i64;
            differences[item.end].load -= item.padded as i64;
            if self.is_candidate(id, floor) {
                differences[item.start].candidates += 1;
                differences[item.end].candidates -= 1;
                smallest = smallest.min(item.padded);
            } else if may_fill {
                may_fill = match item.pin {
                    // Filling must not bury a pin.
                    Some(pin) => pin >= wall,
                    // It is pointless if the item could drop into the hole: that packing has been ruled out.
                    None => item.offset_above(floor) + item.padded > wall,
                };
            }
        }
        self.differences = differences;
        ValleySurvey {
            smallest_candidate: (smallest != u64::MAX).then_some(smallest),
            may_fill,
        }
    }

    /// Whether the item, if it rested on the floor, would hit or bury a pin, or leave too little room above it.
    pub fn is_blocked(&self, id: ItemId) -> bool {
        let item = &self.problem.items[id];
        let floor = self.floor(item.start);
        let offset = item.offset_above(floor);
        // A pinned item meets no other pin, so only the room beneath it matters.
        let claimed = Rectangle {
            span: item.span(),
            bytes: floor..item.pin.unwrap_or(offset + item.padded),
        };
        if self.problem.pins.lowest_in(&claimed).is_some() {
            return true;
        }
        let overhangs = self.may_overhang(item);
        self.sections[item.span()].iter().any(|state| {
            let is_top = state.load == item.padded;
            let another_overhangs = state.overhangers > u32::from(overhangs);
            offset + state.load > self.ceiling(another_overhangs || (is_top && overhangs))
        })
    }
}

/// Moves.
impl Skyline<'_> {
    /// Rests the item on its floor.
    pub fn place(&mut self, id: ItemId) -> Move {
        let item = &self.problem.items[id];
        let old_floor = self.floor(item.start);
        let offset = item.offset_above(old_floor);
        let overhangers = u32::from(self.may_overhang(item));
        self.offsets[id] = offset;
        self.unplaced_ends[id] = PLACED;
        for state in &mut self.sections[item.span()] {
            state.floor = offset + item.padded;
            state.load -= item.padded;
            state.overhangers -= overhangers;
        }
        for state in &mut self.sections[item.span_after_start()] {
            state.crossings -= 1;
        }
        Move::Placed { item: id, old_floor }
    }

    /// Forbids the item to rest on its present floor.
    pub fn ban(&mut self, item: ItemId) -> Move {
        let old_ban = self.bans[item];
        self.bans[item] = self.floor(self.problem.items[item].start);
        Move::Banned { item, old_ban }
    }

    /// Gives up the room in a valley below `level`.
    pub fn fill(&mut self, valley: Sections, level: u64) -> Move {
        let old_floor = self.floor(valley.start);
        self.set_floor(&valley, level);
        Move::Filled { valley, old_floor }
    }

    /// Undoes the latest move that still stands.
    pub fn undo(&mut self, latest: &Move) {
        match *latest {
            Move::Placed { item, old_floor } => self.unplace(item, old_floor),
            Move::Banned { item, old_ban } => self.bans[item] = old_ban,
            Move::Filled { ref valley, old_floor } => self.set_floor(valley, old_floor),
        }
    }

    /// The sections whose state a move changes.
    pub fn extent(&self, of: &Move) -> Sections {
        match of {
            Move::Placed { item, .. } | Move::Banned { item, .. } => self.problem.items[*item].span(),
            Move::Filled { valley, .. } => valley.clone(),
        }
    }

    fn unplace(&mut self, id: ItemId, old_floor: u64) {
        let item = &self.problem.items[id];
        let overhangers = u32::from(self.may_overhang(item));
        self.unplaced_ends[id] = item.end as u32;
        for state in &mut self.sections[item.span()] {
            state.floor = old_floor;
            state.load += item.padded;
            state.overhangers += overhangers;
        }
        for state in &mut self.sections[item.span_after_start()] {
            state.crossings += 1;
        }
    }

    fn set_floor(&mut self, sections: &Sections, floor: u64) {
        for state in &mut self.sections[sections.clone()] {
            state.floor = floor;
        }
    }
}
