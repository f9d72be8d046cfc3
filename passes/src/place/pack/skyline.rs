//! A partial packing under a fixed height, built from the bottom up, whose steps can be undone.
//!
//! Each section has a *floor*, below which nothing more will go. A *valley* is a run of sections with
//! one floor and higher walls on both sides; only the items that lie within it can rest on that
//! floor. A valley is hopeless when some section of it is bound to waste more room than it can spare.

use super::pins::Rectangle;
use super::problem::{Item, Problem, Sections, totals};

/// The offset of an item not yet placed, the ban of one never banned, and the wall that no item crosses.
const NONE: u64 = u64::MAX / 2;

#[derive(Clone, Copy)]
struct Section {
    floor: u64,
    /// The padded sizes of its unplaced items, added up.
    load: u64,
    /// How many of those items could stay under the height while their padding sticks out.
    toppers: u32,
    /// How many of those items are also live in the section before.
    arrivals: u32,
}

/// A step, with what it takes to undo it.
pub enum Step {
    Placed { item: usize, floor: u64 },
    Banned { item: usize, before: u64 },
    Filled { valley: Sections, floor: u64 },
}

/// What is to be done about a valley.
pub enum Verdict {
    /// This section cannot be completed.
    Hopeless(usize),
    /// No item may rest on the floor, which therefore rises to this level.
    Fill(u64),
    /// This section is the most pressing one.
    Choose { section: usize, pressure: f32 },
}

pub struct Skyline<'a> {
    problem: &'a Problem,
    height: u64,
    /// The height rounded down to the grain.
    roof: u64,
    sections: Vec<Section>,
    pub offsets: Vec<u64>,
    /// For each item, the latest floor on which it was forbidden to rest.
    bans: Vec<u64>,
    /// For each item, its end, or the maximum once it is placed. Most of the search's time goes into scanning this.
    open_ends: Vec<u32>,
    /// Scratch: by how much the load and the number of candidates change from one section to the next.
    changes: Vec<(i64, i32)>,
}

impl<'a> Skyline<'a> {
    pub fn new(problem: &'a Problem, height: u64) -> Self {
        let Problem { items, sections: count, grain, loads, .. } = problem;
        let mut skyline = Self {
            problem,
            height,
            roof: height - height % grain,
            sections: Vec::new(),
            offsets: vec![NONE; items.len()],
            bans: vec![NONE; items.len()],
            open_ends: items.iter().map(|item| item.end as u32).collect(),
            changes: vec![(0, 0); count + 1],
        };
        let toppers = totals(*count, items.iter().map(|item| (item.span(), skyline.is_topper(item).into())));
        let arrivals = totals(*count, items.iter().map(|item| (item.start + 1..item.end, 1)));
        let section =
            |s: usize| Section { floor: 0, load: loads[s], toppers: toppers[s] as u32, arrivals: arrivals[s] as u32 };
        skyline.sections = (0..*count).map(section).collect();
        skyline
    }

    fn is_topper(&self, item: &Item) -> bool {
        self.roof + self.problem.grain - (item.padded - item.size) <= self.height
    }

    /// The level that the padded items of a section must not pass.
    fn ceiling(&self, section: &Section) -> u64 {
        self.roof + if section.toppers > 0 { self.problem.grain } else { 0 }
    }

    pub fn is_placed(&self, item: usize) -> bool {
        self.open_ends[item] == u32::MAX
    }

    pub fn floor(&self, section: usize) -> u64 {
        self.sections[section].floor
    }

    /// Whether an unplaced item is live both in this section and in the one before.
    fn is_joined(&self, section: usize) -> bool {
        self.sections.get(section).is_some_and(|section| section.arrivals > 0)
    }

    /// The longest run of joined sections around this one that share its floor.
    pub fn plateau(&self, section: usize) -> Sections {
        let floor = self.floor(section);
        let before = self.sections[..=section].windows(2).rev();
        let start = section - before.take_while(|pair| pair[1].arrivals > 0 && pair[0].floor == floor).count();
        let after = self.sections[section + 1..].iter();
        let end = section + 1 + after.take_while(|next| next.arrivals > 0 && next.floor == floor).count();
        start..end
    }

    /// A plateau and the neighbours that it is joined to.
    pub fn with_walls(&self, plateau: &Sections) -> Sections {
        plateau.start - usize::from(self.is_joined(plateau.start))
            ..plateau.end + usize::from(self.is_joined(plateau.end))
    }

    fn lower_wall(&self, plateau: &Sections) -> u64 {
        let left = if self.is_joined(plateau.start) { self.floor(plateau.start - 1) } else { NONE };
        let right = if self.is_joined(plateau.end) { self.floor(plateau.end) } else { NONE };
        left.min(right)
    }

    pub fn is_valley(&self, plateau: &Sections) -> bool {
        self.sections[plateau.start].load > 0 && self.lower_wall(plateau) > self.floor(plateau.start)
    }

    /// The unplaced items that lie within the valley.
    pub fn within(&self, valley: &Sections) -> impl Iterator<Item = usize> {
        let starting = self.problem.starting_in(valley.clone());
        let ends = &self.open_ends[starting.clone()];
        starting.zip(ends).filter(|&(_, &end)| end as usize <= valley.end).map(|(item, _)| item)
    }

    /// Whether the item may rest on this floor. Identical items go in order, as swapping them gains nothing.
    #[inline]
    pub fn is_candidate(&self, item: usize, floor: u64) -> bool {
        self.bans[item] != floor && (!self.problem.repeats[item] || self.is_placed(item - 1))
    }

    /// Judges a valley. A section is pressing when it has often failed and has few ways to go on.
    pub fn judge(&mut self, valley: &Sections, failures: &[f32]) -> Verdict {
        let (floor, wall) = (self.floor(valley.start), self.lower_wall(valley));
        let mut changes = std::mem::take(&mut self.changes);
        changes[valley.start..=valley.end].fill((0, 0));
        let (mut smallest, mut may_fill) = (NONE, wall != NONE);
        for index in self.within(valley) {
            let item = &self.problem.items[index];
            let candidate = self.is_candidate(index, floor);
            changes[item.start].0 += item.padded as i64;
            changes[item.end].0 -= item.padded as i64;
            changes[item.start].1 += i32::from(candidate);
            changes[item.end].1 -= i32::from(candidate);
            if candidate {
                smallest = smallest.min(item.padded);
            } else if may_fill {
                // Filling must not bury a pin, and is pointless if an item could drop into the hole.
                may_fill = item.pinned.map_or_else(|| item.offset_above(floor) + item.padded > wall, |pin| pin >= wall);
            }
        }
        self.changes = changes;

        // Where no item rests on the floor, the lowest one lies on the wall or on a candidate.
        let next_floor = wall.min(floor + smallest);
        let (mut inner_load, mut candidates, mut most_pressing) = (0, 0, (valley.start, -1.0));
        for s in valley.clone() {
            let (section, ceiling) = (&self.sections[s], self.ceiling(&self.sections[s]));
            inner_load += self.changes[s].0;
            candidates += self.changes[s].1;
            let outer_load = section.load - inner_load as u64;
            let options = candidates + i32::from(next_floor + section.load <= ceiling);
            if options == 0 || (outer_load > 0 && wall + outer_load > ceiling) {
                return Verdict::Hopeless(s);
            }
            let pressure = if options == 1 { f32::MAX } else { failures[s] / options as f32 };
            if candidates > 0 && pressure > most_pressing.1 {
                most_pressing = (s, pressure);
            }
        }
        match most_pressing {
            (section, pressure) if smallest != NONE => Verdict::Choose { section, pressure },
            _ if may_fill => Verdict::Fill(wall),
            _ => Verdict::Hopeless(valley.start.midpoint(valley.end)),
        }
    }

    /// Whether the item, if it rested on the floor, would hit or bury a pin, or leave too little room.
    pub fn is_blocked(&self, index: usize) -> bool {
        let Problem { items, pins, grain, .. } = self.problem;
        let item = &items[index];
        let offset = item.offset_above(self.floor(item.start));
        let topper = u32::from(self.is_topper(item));
        let overflows = |section: &Section| {
            let topped = section.toppers > topper || (topper == 1 && section.load == item.padded);
            offset + section.load > self.roof + if topped { *grain } else { 0 }
        };
        let bytes = self.floor(item.start)..item.pinned.unwrap_or(offset + item.padded);
        pins.lowest_in(Rectangle { span: item.span(), bytes }).is_some()
            || self.sections[item.span()].iter().any(overflows)
    }

    pub fn place(&mut self, index: usize) -> Step {
        let item = &self.problem.items[index];
        let (floor, topper) = (self.floor(item.start), u32::from(self.is_topper(item)));
        let offset = item.offset_above(floor);
        (self.offsets[index], self.open_ends[index]) = (offset, u32::MAX);
        for section in &mut self.sections[item.span()] {
            section.floor = offset + item.padded;
            section.load -= item.padded;
            section.toppers -= topper;
        }
        self.sections[item.start + 1..item.end].iter_mut().for_each(|section| section.arrivals -= 1);
        Step::Placed { item: index, floor }
    }

    /// Forbids the item to rest on its present floor.
    pub fn ban(&mut self, item: usize) -> Step {
        let floor = self.floor(self.problem.items[item].start);
        Step::Banned { item, before: std::mem::replace(&mut self.bans[item], floor) }
    }

    pub fn fill(&mut self, valley: Sections, level: u64) -> Step {
        let floor = self.floor(valley.start);
        self.sections[valley.clone()].iter_mut().for_each(|section| section.floor = level);
        Step::Filled { valley, floor }
    }

    pub fn undo(&mut self, step: &Step) {
        match *step {
            Step::Placed { item: index, floor } => {
                let item = &self.problem.items[index];
                let topper = u32::from(self.is_topper(item));
                (self.offsets[index], self.open_ends[index]) = (NONE, item.end as u32);
                for section in &mut self.sections[item.span()] {
                    section.floor = floor;
                    section.load += item.padded;
                    section.toppers += topper;
                }
                self.sections[item.start + 1..item.end].iter_mut().for_each(|section| section.arrivals += 1);
            }
            Step::Banned { item, before } => self.bans[item] = before,
            Step::Filled { ref valley, floor } => _ = self.fill(valley.clone(), floor),
        }
    }

    /// The sections whose state a step changes.
    pub fn extent(&self, step: &Step) -> Sections {
        match step {
            Step::Placed { item, .. } | Step::Banned { item, .. } => self.problem.items[*item].span(),
            Step::Filled { valley, .. } => valley.clone(),
        }
    }
}
