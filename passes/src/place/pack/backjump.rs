//! Decides whether the items fit under a given height.
//!
//! Any packing can be lowered until each item rests on another. So it is enough to build a [skyline](super::skyline)
//! from the bottom up, and to ask of each item in a valley whether it rests on the floor or not. The search is
//! complete, so it can also prove a height too low. It borrows from SAT solvers:
//!
//! - A *decision* places an item. Banning it instead, and filling a valley that has no candidates, are forced moves.
//! - It decides in the section that has had the most conflicts and has the fewest options.
//! - A *conflict* is a section that cannot be completed. The items that found no room there are promoted.
//! - From a conflict it *backjumps* to the latest decision that touched the sections to blame, and bans that item.

use std::collections::BinaryHeap;

use lowtide_core::Work;

use super::charge;
use super::history::FailureHistory;
use super::problem::{ItemId, ItemOffsets, PackProblem, Sections};
use super::ranges::{hull, overlap};
use super::skyline::{Assessment, Move, Skyline};

/// The most that a conflict adds to the priority of an item.
const PROMOTION: f32 = 0.05;

pub enum Feasibility {
    Fits(ItemOffsets),
    Impossible,
    /// There were too many conflicts.
    Unknown,
}

struct Conflict {
    section: usize,
    /// The sections whose state is to blame.
    reason: Sections,
}

struct TrailEntry {
    made: Move,
    /// The sections whose state allowed or forced the move.
    reason: Sections,
}

/// A valley that waits for a decision. The most pressing goes first, and of equals the latest to be assessed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenValley {
    /// The bits of a float that is not negative, which order as it does.
    pressure: u32,
    assessed_at: u64,
    /// Its most pressing section.
    section: usize,
    start: usize,
    end: usize,
}

pub struct BackjumpSearch<'a> {
    problem: &'a PackProblem,
    pub height: u64,
    conflicts_left: u64,
    skyline: Skyline<'a>,
    /// The moves that stand, oldest first.
    trail: Vec<TrailEntry>,
    /// Where valleys may have changed since they were assessed.
    stale: Vec<Sections>,
    /// It holds outdated entries too, which `assessed_at` tells apart.
    open_valleys: BinaryHeap<OpenValley>,
    /// Counts the changes to the skyline.
    clock: u64,
    /// For each section, the time at which its plateau was last looked at.
    assessed_at: Vec<u64>,
    /// Charges that are still to be paid.
    unpaid: u64,
}

impl<'a> BackjumpSearch<'a> {
    pub fn new(problem: &'a PackProblem, height: u64, max_conflicts: u64) -> Self {
        let everywhere = 0..problem.section_count;
        Self {
            problem,
            height,
            conflicts_left: max_conflicts,
            skyline: Skyline::new(problem, height),
            trail: Vec::new(),
            stale: vec![everywhere],
            open_valleys: BinaryHeap::new(),
            clock: 1,
            assessed_at: vec![0; problem.section_count],
            unpaid: charge::start_search(problem.items.len()),
        }
    }

    /// Goes on for about `allowance` units of `work`. Without an answer by then, it can be run again.
    pub fn run(&mut self, history: &mut FailureHistory, allowance: u64, work: &mut Work) -> Option<Feasibility> {
        let pause_at = work.left().saturating_sub(allowance);
        loop {
            work.spend(self.unpaid);
            self.unpaid = 0;
            if work.left() <= pause_at {
                return None;
            }
            if let Err(conflict) = self.propagate(history) {
                self.learn(conflict.section, history);
                self.conflicts_left -= 1;
                if !self.backjump(conflict.reason) {
                    return Some(Feasibility::Impossible);
                }
                if self.conflicts_left == 0 {
                    return Some(Feasibility::Unknown);
                }
            } else if let Some(valley) = self.pop_most_pressing() {
                self.decide(&valley, history);
            } else {
                return Some(Feasibility::Fits(std::mem::take(&mut self.skyline.offsets)));
            }
        }
    }

    /// Assesses every valley that may have changed, and fills those that must be filled.
    fn propagate(&mut self, history: &FailureHistory) -> Result<(), Conflict> {
        while let Some(stale) = self.stale.pop() {
            let Some(section) = stale.clone().find(|&section| self.assessed_at[section] != self.clock) else {
                continue;
            };
            let plateau = self.skyline.plateau_around(section);
            self.stale.push(plateau.end..stale.end);
            self.assessed_at[plateau.clone()].fill(self.clock);
            self.unpaid += charge::find_plateau(plateau.len());
            if self.skyline.is_valley(&plateau) {
                self.assess(plateau, history)?;
            }
        }
        Ok(())
    }

    fn assess(&mut self, valley: Sections, history: &FailureHistory) -> Result<(), Conflict> {
        self.unpaid += charge::assess_valley(valley.len(), self.problem.count_starting_in(valley.clone()));
        let reason = self.skyline.with_walls(&valley);
        match self.skyline.assess(&valley, &history.conflicts) {
            Assessment::Open { section, pressure } => self.open_valleys.push(OpenValley {
                pressure: pressure.to_bits(),
                assessed_at: self.clock,
                section,
                start: valley.start,
                end: valley.end,
            }),
            Assessment::MustFill { level } => {
                let filled = self.skyline.fill(valley, level);
                self.record(filled, reason);
            }
            Assessment::Conflict { section } => {
                // It has no entry among the open valleys, so it must be assessed again after the backjump.
                self.stale.push(valley);
                return Err(Conflict { section, reason });
            }
        }
        Ok(())
    }

    /// There is none once every item is placed.
    fn pop_most_pressing(&mut self) -> Option<OpenValley> {
        let is_current = |valley: &OpenValley| valley.assessed_at == self.assessed_at[valley.section];
        // At most one entry for each section is current, so this at least halves the heap.
        if self.open_valleys.len() > 2 * self.problem.section_count {
            self.open_valleys.retain(is_current);
        }
        while let Some(valley) = self.open_valleys.pop() {
            if is_current(&valley) {
                return Some(valley);
            }
        }
        None
    }

    /// Places the valley's best candidate, or bans it if that is plainly hopeless.
    fn decide(&mut self, valley: &OpenValley, history: &FailureHistory) {
        self.unpaid += charge::pick_candidate(self.problem.count_starting_in(valley.start..valley.end));
        self.unpaid += charge::look_for_pin(&self.problem.pins);
        let item = self.best_candidate(valley, history);
        let made = if self.skyline.is_blocked(item) {
            self.skyline.ban(item)
        } else {
            self.skyline.place(item)
        };
        self.record(made, self.problem.items[item].span());
    }

    fn best_candidate(&self, valley: &OpenValley, history: &FailureHistory) -> ItemId {
        let items = &self.problem.items;
        let span = valley.start..valley.end;
        let floor = self.skyline.floor(valley.section);
        // A section under no pressure is no more pressing than the others, so then the whole valley is open.
        let is_pressed = valley.pressure > 0;
        let is_eligible = |&id: &ItemId| {
            (!is_pressed || items[id].span().contains(&valley.section)) && self.skyline.is_candidate(id, floor)
        };
        let merit = |id: ItemId| match items[id].pin {
            // A pin that is on the floor comes first. The others come last, from the lowest up.
            Some(pin) if pin == floor => f32::MAX,
            Some(pin) => -(pin as f32),
            // An item that touches a wall leaves no narrow gap beside it.
            None if is_pressed => {
                let walls_touched = u8::from(items[id].start == span.start) + u8::from(items[id].end == span.end);
                history.priorities[id] + f32::from(walls_touched)
            }
            None => history.priorities[id],
        };
        let rated = self
            .skyline
            .unplaced_within(&span)
            .filter(is_eligible)
            .map(|id| (id, merit(id)));
        let (best, _) = rated
            .max_by(|(_, a), (_, b)| a.total_cmp(b))
            .expect("a pressing section has a candidate");
        best
    }

    /// The items that found no room in a section should have come earlier.
    fn learn(&mut self, section: usize, history: &mut FailureHistory) {
        history.conflicts[section] += 1.0;
        self.unpaid += charge::learn_from_conflict(self.problem.count_starting_in(0..section + 1));
        for (id, _) in self.problem.live_in(section..section + 1) {
            if !self.skyline.is_placed(id) {
                history.promote(id, PROMOTION);
            }
        }
    }

    /// Undoes moves up to the latest decision that is to blame, and bans its item. Returns false if there is none.
    fn backjump(&mut self, mut blamed: Sections) -> bool {
        while let Some(TrailEntry { made, reason }) = self.trail.pop() {
            let extent = self.skyline.extent(&made);
            self.skyline.undo(&made);
            self.mark_stale(&extent);
            if !overlap(&extent, &blamed) {
                continue;
            }
            // Whatever led to a move that is to blame shares the blame.
            blamed = hull(&blamed, &reason);
            if let Move::Placed { item, .. } = made {
                let banned = self.skyline.ban(item);
                self.record(banned, blamed);
                return true;
            }
        }
        false
    }

    fn record(&mut self, made: Move, reason: Sections) {
        self.mark_stale(&self.skyline.extent(&made));
        self.trail.push(TrailEntry { made, reason });
    }

    /// Notes that the skyline has changed in `extent`. That also concerns the neighbours, whose walls are there.
    fn mark_stale(&mut self, extent: &Sections) {
        self.stale
            .push(extent.start.saturating_sub(1)..self.problem.section_count.min(extent.end + 1));
        self.clock += 1;
        self.unpaid += charge::change_skyline(extent.len());
    }
}
