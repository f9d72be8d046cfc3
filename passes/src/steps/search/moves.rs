//! Random edits that keep a plan valid, for the annealers to try.

use super::recipe::{Need, Recipes, awaited_by};
use super::timeline::{START, Timeline};

/// The most steps that one shift drags along.
const MAX_GROUP: usize = 12;
/// Random draws before a move gives up on finding something to edit.
const MAX_DRAWS: usize = 48;
/// The most recipes compared for one eviction. Each move draws its own number, so some are greedy and some are not.
const MAX_QUOTES: usize = 12;

/// Seeded random numbers.
pub(super) struct Dice(oorandom::Rand32);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(oorandom::Rand32::new(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u64::from(self.0.rand_u32()) * bound as u64) >> 32) as usize
    }

    pub fn fraction(&mut self) -> f64 {
        self.0.rand_float().into()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.fraction() < probability
    }

    /// How much worse a move may be at a temperature of one.
    pub fn tolerance(&mut self) -> f64 {
        -f64::from(libm::logf(1.0 - self.0.rand_float()))
    }

    /// An offset of up to about `reach` either way, with every order of magnitude as likely.
    fn offset(&mut self, reach: usize) -> isize {
        let magnitude = 2 << self.below(reach.ilog2() as usize + 1);
        let distance = 1 + self.below(magnitude) as isize;
        if self.chance(0.5) { distance } else { -distance }
    }
}

pub(super) struct Mover<'a> {
    pub timeline: Timeline<'a>,
    pub dice: Dice,
    recipes: Recipes,
    group: Vec<usize>,
}

impl<'a> Mover<'a> {
    pub fn new(timeline: Timeline<'a>, seed: u64) -> Self {
        Self { recipes: Recipes::new(&timeline), timeline, dice: Dice::new(seed), group: Vec::new() }
    }

    fn any_step(&mut self) -> usize {
        self.dice.below(self.timeline.capacity())
    }

    pub fn step_near(&mut self, step: usize) -> Option<usize> {
        self.timeline.profile.charge(20);
        self.timeline.profile.near(step, self.dice.offset(self.timeline.capacity()))
    }

    fn tensor_of(&mut self, step: usize) -> Option<usize> {
        let task = self.timeline.graph.task(self.timeline.task(step));
        let index = self.dice.below(task.reads.len() + task.writes.len());
        task.reads.get(index).or_else(|| task.writes.get(index - task.reads.len())).copied()
    }

    /// Moves `step` next to another use of one of its tensors, or by a random distance.
    pub fn shift(&mut self) -> Option<()> {
        let step = self.any_step();
        self.timeline.profile.charge(40);
        self.timeline.is_movable(step).then_some(())?;
        let target = if self.dice.chance(0.5) {
            let tensor = self.tensor_of(step)?;
            let (before, after) = self.timeline.uses_around(tensor, step);
            if self.dice.chance(0.5) {
                self.timeline.profile.steps_from(*before.last()?).nth(1).filter(|&next| next != step)?
            } else {
                *after.get(1)?
            }
        } else {
            self.step_near(step)?
        };
        self.shift_before(step, target)
    }

    /// Moves `step` to just before `target`, together with the steps that it may not pass.
    fn shift_before(&mut self, step: usize, target: usize) -> Option<()> {
        let Self { timeline, group, .. } = self;
        (target != START && target != step).then_some(())?;
        let place = timeline.place(target);
        let is_delay = timeline.place(step) < place;
        group.clear();
        group.push(step);
        let mut next = 0;
        while let Some(&member) = group.get(next) {
            next += 1;
            let task = timeline.graph.task(timeline.task(member));
            for &tensor in if is_delay { &task.writes } else { &task.reads } {
                let (before, after) = timeline.uses_around(tensor, member);
                let mut drag = |other| {
                    group.extend((!group.contains(&other)).then_some(other));
                    (group.len() <= MAX_GROUP).then_some(())
                };
                if is_delay {
                    let readers = after[1..].iter().copied().take_while(|&other| !timeline.writes(other, tensor));
                    readers.take_while(|&reader| timeline.place(reader) < place).try_for_each(drag)?;
                } else {
                    let passed = before.iter().rev().copied().take_while(|&other| timeline.place(other) >= place);
                    let mut passed = passed.inspect(|_| timeline.profile.charge(3));
                    passed.find(|&other| timeline.writes(other, tensor)).map_or(Some(()), &mut drag)?;
                }
            }
        }
        group.sort_unstable_by_key(|&member| timeline.place(member));
        for &member in group.iter() {
            timeline.insert(timeline.task(member), target);
        }
        group.iter().for_each(|&member| timeline.remove(member));
        timeline.settle();
        Some(())
    }

    /// Removes a random repeat and at times some near it. Their readers fall back on earlier copies.
    pub fn drop_repeats(&mut self) -> Option<()> {
        let mut dropped = None;
        for _ in 0..MAX_DRAWS {
            self.timeline.profile.charge(8);
            let step = match dropped {
                None => self.any_step(),
                Some(run) => self.step_near(run).unwrap_or(START),
            };
            if let Some(repeat) = self.timeline.next_run(step) {
                self.timeline.remove(repeat);
                self.timeline.settle();
                dropped = Some(step);
                if !self.timeline.is_movable(step) || !self.dice.chance(0.3) {
                    break;
                }
            }
        }
        dropped.map(|_| ())
    }

    /// Frees the best of a few tensors that idle at the peak, for at most `max_ticks`.
    /// With `must_mend`, only at a price that could bring the peak near `limit`.
    pub fn evict(&mut self, limit: i64, max_ticks: f64, must_mend: bool) -> Option<()> {
        let peak = self.timeline.profile.peak();
        let (at, _) = self.timeline.profile.first_above(peak - 1)?;
        let bytes = if peak > limit && self.dice.chance(0.5) { peak - limit } else { i64::MAX };
        let need = Need { at, bytes, max_ticks: max_ticks as i64, weighs_time: self.dice.chance(0.5) };
        let ceiling = if must_mend { 3.0 * max_ticks / (peak - limit) as f64 } else { f64::INFINITY };
        let mut best = None;
        let mut wanted = 1 + self.dice.below(MAX_QUOTES);
        for _ in 0..MAX_DRAWS {
            self.timeline.profile.charge(8);
            let tensor = if self.dice.chance(0.3) {
                self.step_near(at).and_then(|step| self.tensor_of(step))
            } else {
                Some(self.dice.below(self.timeline.graph.writer.len()))
            };
            if let Some(tensor) = tensor
                && let Some(reader) = awaited_by(&self.timeline, tensor, at)
            {
                best = self.recipes.find(&self.timeline, need, tensor, reader, best.unwrap_or(ceiling)).or(best);
                wanted -= 1;
                if wanted == 0 {
                    break;
                }
            }
        }
        best?;
        self.recipes.apply(&mut self.timeline, if self.dice.chance(0.8) { usize::MAX } else { 0 });
        Some(())
    }
}
