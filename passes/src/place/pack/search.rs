//! Decides whether the items fit under a given height.

use std::collections::BinaryHeap;

use lowtide_core::Work;

use super::advice::Advice;
use super::problem::Problem;
use super::skyline::{Sections, Skyline, Step, Verdict};

/// The most that a dead end adds to the priority of an item.
const PROMOTION: f32 = 0.05;

pub enum Outcome {
    Fits(Vec<u64>),
    Impossible,
    Undecided,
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
}

pub struct Search<'a> {
    problem: &'a Problem,
    advice: &'a mut Advice,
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
    pub fn new(problem: &'a Problem, height: u64, advice: &'a mut Advice) -> Self {
        Self {
            problem,
            advice,
            skyline: Skyline::new(problem, height),
            trail: Vec::new(),
            stale: Vec::from_iter(Some(0..problem.sections)),
            choices: BinaryHeap::new(),
            clock: 1,
            judged_at: vec![0; problem.sections],
            cost: 30 * problem.items.len() as u64,
        }
    }

    /// Gives up after `patience` dead ends.
    pub fn run(mut self, mut patience: u64, work: &mut Work) -> Outcome {
        while patience > 0 && work.spend(std::mem::take(&mut self.cost)) {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return Outcome::Fits(self.skyline.offsets),
                Err(DeadEnd { section, reason }) => {
                    self.learn(section);
                    if !self.jump_back(reason) {
                        return Outcome::Impossible;
                    }
                    patience -= 1;
                }
            }
        }
        Outcome::Undecided
    }

    /// Places an item in the most pressing valley, or returns false as all are placed.
    fn advance(&mut self) -> Result<bool, DeadEnd> {
        self.judge_stale_valleys()?;
        let is_current = |choice: &Choice| choice.judged_at == self.judged_at[choice.section];
        if self.choices.len() > 2 * self.problem.sections {
            self.choices.retain(is_current);
        }
        let Some(choice) = std::iter::from_fn(|| self.choices.pop()).find(is_current) else { return Ok(false) };
        let item = self.best_candidate(choice.section, choice.pressure);
        let span = self.problem.items[item].span();
        self.cost += 3 * self.problem.pins.len() as u64;
        if self.skyline.obstacle(item).is_some() {
            let step = self.skyline.ban(item);
            self.record(step, span);
        } else {
            let step = self.skyline.place(item);
            self.record(step, span);
        }
        Ok(true)
    }

    fn judge_stale_valleys(&mut self) -> Result<(), DeadEnd> {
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
            match self.skyline.judge(&plateau, &self.advice.failures) {
                Verdict::Choose { section, pressure } => {
                    self.choices.push(Choice { pressure: pressure.to_bits(), judged_at: self.clock, section });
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

    /// The item to try first on the floor of this section.
    fn best_candidate(&mut self, section: usize, pressure: u32) -> usize {
        let (valley, floor) = (self.skyline.plateau(section), self.skyline.floor(section));
        self.cost += 50 + 3 * self.problem.starting_in(valley.clone()).len() as u64;
        let items = &self.problem.items;
        let any = pressure == 0;
        let merit = |index: usize| {
            let item = &items[index];
            if let Some(pin) = item.pinned {
                return if pin == floor { f32::MAX } else { -(pin as f32) };
            }
            let walls_touched = u8::from(item.start == valley.start) + u8::from(item.end == valley.end);
            self.advice.priorities[index] + if any { 0.0 } else { f32::from(walls_touched) }
        };
        (self.skyline.within(&valley))
            .filter(|&item| (any || items[item].span().contains(&section)) && self.skyline.is_candidate(item, floor))
            .map(|item| (merit(item), item))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .expect("a section is only chosen when it has a candidate")
            .1
    }

    /// The items that found no room in a section should have come earlier.
    fn learn(&mut self, section: usize) {
        self.advice.failures[section] += 1.0;
        let earlier = self.problem.starting_in(0..section + 1);
        self.cost += 50 + earlier.len() as u64;
        for item in earlier.filter(|&item| self.problem.items[item].end > section && !self.skyline.is_placed(item)) {
            self.advice.promote(item, PROMOTION);
        }
    }

    /// Undoes steps up to the latest placement that is to blame, and bans it. False if there is none.
    fn jump_back(&mut self, mut reason: Sections) -> bool {
        while let Some((step, cause)) = self.trail.pop() {
            self.skyline.undo(&step);
            let extent = self.touch(&step);
            if extent.start < reason.end && reason.start < extent.end {
                reason = reason.start.min(cause.start)..reason.end.max(cause.end);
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
