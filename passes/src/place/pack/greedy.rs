//! Packs everything without looking back, in near-linear time.
//!
//! The items placed so far form a skyline. A *valley* is a flat stretch of it with higher ground on
//! both sides. The most urgent item that fits between the walls goes on the valley's floor; when
//! none does, the valley is filled up to its lower wall. When a pin is in an item's way, the
//! skyline rises over the pin instead. Items that end too high are more urgent the next time.

use lowtide_core::Work;

use super::advice::Advice;
use super::pins::Rectangle;
use super::problem::{Problem, Solution};
use super::solve::Strategy;
use super::waiting::Waiting;

/// The most that sticking out of a packing adds to the priority of an item.
const PROMOTION: f32 = 0.3;

/// A flat stretch of the skyline, which reaches to the start of the next.
#[derive(Clone, Copy)]
struct Stretch {
    start: usize,
    floor: u64,
}

pub struct Greedy<'a> {
    problem: &'a Problem,
    waiting: Waiting<'a>,
    advice: Advice,
}

impl Strategy for Greedy<'_> {
    fn improve(&mut self, best: &mut Solution, goal: u64, work: &mut Work) -> bool {
        let offsets = self.pack(work);
        for (index, item) in self.problem.items.iter().enumerate() {
            if offsets[index] + item.size > goal {
                self.advice.promote(index, PROMOTION);
            }
        }
        best.offer(self.problem, offsets)
    }
}

impl<'a> Greedy<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        Self { problem, waiting: Waiting::new(&problem.items), advice: Advice::new(problem, 0) }
    }

    /// Returns an offset for each item. It finishes even if the work runs out.
    fn pack(&mut self, work: &mut Work) -> Vec<u64> {
        let Problem { items, pins, .. } = self.problem;
        let mut offsets: Vec<u64> = items.iter().map(|item| item.offset_above(0)).collect();
        self.waiting.refill(&self.advice.priorities);
        // The skyline is two stacks that meet at the stretch in hand, and `left` only descends.
        let mut left = Vec::<Stretch>::new();
        let mut right = vec![Stretch { start: self.problem.sections, floor: u64::MAX }, Stretch { start: 0, floor: 0 }];
        while !self.waiting.is_empty() {
            let [.., next, here] = right[..] else { unreachable!("the last stretch is never passed") };
            let left_wall = left.last().map_or(u64::MAX, |stretch| stretch.floor);
            if left_wall <= here.floor {
                if left_wall == here.floor {
                    right.pop();
                }
                right.extend(left.pop());
                continue;
            }
            right.pop();
            if next.floor == here.floor {
                right.pop();
                right.push(here);
            } else if next.floor < here.floor {
                left.push(here);
            } else if let Some(index) = self.waiting.most_urgent_within(here.start..next.start) {
                let item = &items[index];
                let offset = item.offset_above(here.floor);
                let area = Rectangle { span: item.span(), bytes: offset..offset + item.padded };
                let Rectangle { span, bytes } = pins.lowest_in(area.clone()).cloned().unwrap_or_else(|| {
                    offsets[index] = offset;
                    self.waiting.remove(index);
                    area
                });
                right.extend((span.end < next.start).then_some(Stretch { start: span.end, ..here }));
                right.push(Stretch { start: span.start.max(here.start), floor: bytes.end });
                right.extend((here.start < span.start).then_some(here));
                work.spend(100 + pins.cost());
            } else {
                right.push(Stretch { floor: left_wall.min(next.floor), ..here });
            }
        }
        work.spend(20 * items.len() as u64 + 8 * self.waiting.visits);
        offsets
    }
}
