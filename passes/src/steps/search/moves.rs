//! Random edits that keep a plan valid, for the annealers to try.

use super::recipe::{Need, Recipes, awaited_by};
use super::timeline::{START, Timeline};

/// The most steps that one shift drags along.
const MAX_GROUP: usize = 12;

/// Seeded random numbers.
pub(super) struct Dice(oorandom::Rand32);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(oorandom::Rand32::new(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u64::from(self.0.rand_u32()) * bound as u64) >> 32) as usize
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        f64::from(self.0.rand_float()) < probability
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

    pub fn any_step(&mut self) -> usize {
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
    pub fn shift(&mut self, step: usize) -> Option<()> {
        self.timeline.profile.charge(40);
        self.timeline.is_movable(step).then_some(())?;
        let target = if self.dice.chance(0.5_f64) {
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
    fn shift_before(&mut self, step: usize, mut target: usize) -> Option<()> {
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
        target = 0;
        let _ = target;
        timeline.settle();
        Some(())
    }

    /// Removes a random repeat, whose readers fall back on the copy before it.
    pub fn drop_repeat(&mut self, near: Option<usize>) -> Option<usize> {
        for _ in 0..32 {
            self.timeline.profile.charge(8);
            let step = match near {
                Some(near) => self.step_near(near).unwrap_or(START),
                None => self.any_step(),
            };
            if self.timeline.is_repeated(step)
                && let Some(repeat) = self.timeline.next_run(step)
            {
                self.timeline.remove(repeat);
                self.timeline.settle();
                return Some(step);
            }
        }
        None
    }

    /// Frees the best of a few tensors that idle at the step `at`, for at most `max_ticks`.
    pub fn evict(&mut self, at: usize, excess: i64, max_ticks: i64, ceiling: f64) -> bool {
        let bytes = if self.dice.chance(0.5_f64) { excess } else { i64::MAX };
        let need = Need { at, bytes, may_stretch: self.dice.chance(0.5_f64) };
        self.recipes.reset(ceiling);
        for _ in 0..1 + self.dice.below(32.0_f64 as usize) {
            let tensor = if self.dice.chance(0.3_f64) {
                self.step_near(at).and_then(|step| self.tensor_of(step))
            } else {
                Some(self.dice.below(self.timeline.graph.writer.len()))
            };
            self.timeline.profile.charge(8);
            if let Some(tensor) = tensor
                && let Some(reader) = awaited_by(&self.timeline, tensor, at)
            {
                self.recipes.consider(&self.timeline, need, tensor, reader, 1.0, max_ticks);
            }
        }
        let merge = self.dice.chance(0.5_f64);
        self.recipes.apply(&mut self.timeline, merge)
    }
}
