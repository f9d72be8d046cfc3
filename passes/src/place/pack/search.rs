//! Decides whether the items fit under a given height.
//!
//! Any packing can be lowered until each item rests on another, so it is enough to build a skyline
//! from the bottom up and ask of each item in a valley whether it lies on the floor or not. The search
//! borrows from SAT solvers. It works on the section that has failed most and has the fewest options,
//! and promotes the items that found no room. From a dead end it jumps straight back to the latest
//! placement that touched the sections to blame. It is complete, so it can also prove a height too low.

use std::collections::BinaryHeap;

use lowtide_core::Work;

use super::advice::Advice;
use super::pins::{hull, overlap};
use super::problem::{Problem, Sections};
use super::skyline::{Skyline, Step, Verdict};

/// The most that a dead end adds to the priority of an item.
const PROMOTION: f32 = 0.05;

pub enum Outcome {
    Fits(Vec<u64>),
    Impossible,
    /// Too many dead ends.
    GaveUp,
}

/// A section that cannot be completed, and the sections whose state is to blame.
struct DeadEnd {
    section: usize,
    reason: Sections,
}

/// A valley that waits for a decision.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    /// The bits of a positive float, which order as it does.
    pressure: u32,
    judged_at: u64,
    section: usize,
    valley_start: usize,
    valley_end: usize,
}

pub struct Search<'a> {
    problem: &'a Problem,
    pub height: u64,
    /// How many more dead ends it will take.
    patience: u64,
    skyline: Skyline<'a>,
    /// The steps taken, each with the sections whose state allowed or forced it.
    trail: Vec<(Step, Sections)>,
    /// Where valleys may have changed since they were judged.
    stale: Vec<Sections>,
    /// Holds outdated choices too, which `judged_at` tells apart.
    choices: BinaryHeap<Choice>,
    /// Ticks whenever the skyline changes.
    clock: u64,
    /// For each section, when its plateau was last looked at.
    judged_at: Vec<u64>,
    /// Work done and not yet paid for.
    cost: u64,
}

impl<'a> Search<'a> {
    pub fn new(problem: &'a Problem, height: u64, patience: u64) -> Self {
        Self {
            problem,
            height,
            patience,
            skyline: Skyline::new(problem, height),
            trail: Vec::new(),
            stale: Vec::from_iter(Some(0..problem.sections)),
            choices: BinaryHeap::new(),
            clock: 1,
            judged_at: vec![0; problem.sections],
            cost: 30 * problem.items.len() as u64,
        }
    }

    /// Goes on for about `slice` units of work. Without an outcome by then, it can be run again.
    pub fn run(&mut self, advice: &mut Advice, slice: u64, work: &mut Work) -> Option<Outcome> {
        let pause_at = work.left().saturating_sub(slice);
        while work.spend(std::mem::take(&mut self.cost)) && work.left() > pause_at {
            match self.advance(advice) {
                Ok(true) => {}
                Ok(false) => return Some(Outcome::Fits(std::mem::take(&mut self.skyline.offsets))),
                Err(DeadEnd { section, reason }) => {
                    self.learn(section, advice);
                    self.patience -= 1;
                    if !self.jump_back(reason) {
                        return Some(Outcome::Impossible);
                    } else if self.patience == 0 {
                        return Some(Outcome::GaveUp);
                    }
                }
            }
        }
        None
    }

    /// Places an item in the most pressing valley, or returns false as all are placed.
    fn advance(&mut self, advice: &Advice) -> Result<bool, DeadEnd> {
        self.judge_stale_valleys(advice)?;
        let is_current = |choice: &Choice| choice.judged_at == self.judged_at[choice.section];
        if self.choices.len() > 2 * self.problem.sections {
            self.choices.retain(is_current);
        }
        let Some(choice) = std::iter::from_fn(|| self.choices.pop()).find(is_current) else { return Ok(false) };
        let item = self.best_candidate(&choice, advice);
        let span = self.problem.items[item].span();
        self.cost += self.problem.pins.cost();
        let step = if self.skyline.is_blocked(item) { self.skyline.ban(item) } else { self.skyline.place(item) };
        self.record(step, span);
        Ok(true)
    }

    fn judge_stale_valleys(&mut self, advice: &Advice) -> Result<(), DeadEnd> {
        while let Some(stale) = self.stale.pop() {
            let Some(section) = stale.clone().find(|&s| self.judged_at[s] != self.clock) else { continue };
            let plateau = self.skyline.plateau(section);
            self.stale.push(plateau.end..stale.end);
            self.judged_at[plateau.clone()].fill(self.clock);
            self.cost += 15 + plateau.len() as u64;
            if !self.skyline.is_valley(&plateau) {
                continue;
            }
            self.cost += 50 + 3 * (plateau.len() + self.problem.starting_in(plateau.clone()).len()) as u64;
            let reason = self.skyline.with_walls(&plateau);
            match self.skyline.judge(&plateau, &advice.failures) {
                Verdict::Choose { section, pressure } => {
                    let (pressure, valley_start, valley_end) = (pressure.to_bits(), plateau.start, plateau.end);
                    self.choices.push(Choice { pressure, judged_at: self.clock, section, valley_start, valley_end });
                }
                Verdict::Fill(level) => {
                    let step = self.skyline.fill(plateau, level);
                    self.record(step, reason);
                }
                Verdict::Hopeless(section) => {
                    self.stale.push(plateau);
                    return Err(DeadEnd { section, reason });
                }
            }
        }
        Ok(())
    }

    /// The item to try first on the floor of the chosen section.
    fn best_candidate(&mut self, choice: &Choice, advice: &Advice) -> usize {
        let (section, valley) = (choice.section, choice.valley_start..choice.valley_end);
        let floor = self.skyline.floor(section);
        self.cost += 50 + 3 * self.problem.starting_in(valley.clone()).len() as u64;
        let items = &self.problem.items;
        // A section under no pressure is no better than the others, so the whole valley is open.
        let any = choice.pressure == 0;
        let merit = |index: usize| {
            let item = &items[index];
            if let Some(pin) = item.pinned {
                return if pin == floor { f32::MAX } else { -(pin as f32) };
            }
            let walls_touched = u8::from(item.start == valley.start) + u8::from(item.end == valley.end);
            advice.priorities[index] + if any { 0.0 } else { f32::from(walls_touched) }
        };
        (self.skyline.within(&valley))
            .filter(|&item| (any || items[item].span().contains(&section)) && self.skyline.is_candidate(item, floor))
            .map(|item| (merit(item), item))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .expect("a section is only chosen when it has a candidate")
            .1
    }

    /// The items that found no room in a section should have come earlier.
    fn learn(&mut self, section: usize, advice: &mut Advice) {
        advice.failures[section] += 1.0;
        let earlier = self.problem.starting_in(0..section + 1);
        self.cost += 50 + earlier.len() as u64;
        for item in earlier.filter(|&item| self.problem.items[item].end > section && !self.skyline.is_placed(item)) {
            advice.promote(item, PROMOTION);
        }
    }

    /// Undoes steps up to the latest placement that is to blame, and bans it. False if there is none.
    fn jump_back(&mut self, mut reason: Sections) -> bool {
        while let Some((step, cause)) = self.trail.pop() {
            self.skyline.undo(&step);
            let extent = self.touch(&step);
            if overlap(&extent, &reason) {
                reason = hull(&reason, &cause);
                if let Step::Placed { item, .. } = step {
                    let ban = self.skyline.ban(item);
                    self.record(ban, reason);
                    return true;
                }
            }
        }
        false
    }

    fn record(&mut self, step: Step, cause: Sections) {
        self.touch(&step);
        self.trail.push((step, cause));
    }

    /// Notes that a step was taken or undone, and returns its extent.
    fn touch(&mut self, step: &Step) -> Sections {
        let extent = self.skyline.extent(step);
        self.stale.push(extent.start.saturating_sub(1)..self.problem.sections.min(extent.end + 1));
        self.clock += 1;
        self.cost += 20 + 2 * extent.len() as u64;
        extent
    }
}
