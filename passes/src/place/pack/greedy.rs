//! Packs everything once, without looking back, in near-linear time.
//!
//! The items placed so far form a skyline. A *valley* is a flat stretch of it with higher ground on
//! both sides. The most urgent item that fits between the walls goes on the valley's floor; when
//! none does, the valley is filled up to its lower wall. Pinned items are the initial skyline.

use lowtide_core::Work;

use super::problem::Problem;
use super::waiting::Waiting;

/// A flat stretch of the skyline, which reaches to the start of the next.
#[derive(Clone, Copy)]
struct Stretch {
    start: usize,
    floor: u64,
}

pub struct Greedy<'a> {
    problem: &'a Problem,
    waiting: Waiting<'a>,
    /// The initial skyline from right to left, beginning with a wall at the end of time.
    ground: Vec<Stretch>,
}

impl<'a> Greedy<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let floors = problem.maxima(|item| item.pinned.map_or(0, |offset| offset + item.padded));
        let mut ground: Vec<_> = (0..).zip(floors).map(|(start, floor)| Stretch { start, floor }).collect();
        ground.dedup_by_key(|stretch| stretch.floor);
        ground.push(Stretch { start: problem.sections, floor: u64::MAX });
        ground.reverse();
        Self { problem, waiting: Waiting::new(&problem.items), ground }
    }

    /// Returns an offset for each item. It finishes even if the work runs out.
    pub fn pack(&mut self, priorities: &[f32], work: &mut Work) -> Vec<u64> {
        let items = &self.problem.items;
        let mut offsets: Vec<u64> = items.iter().map(|item| item.offset_above(0)).collect();
        self.waiting.refill(priorities);
        // The skyline is two stacks that meet at the stretch in hand, and `left` only descends.
        let (mut left, mut right) = (Vec::<Stretch>::new(), self.ground.clone());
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
            } else if let Some(index) = self.waiting.take_within(here.start..next.start) {
                let item = &items[index];
                offsets[index] = item.offset_above(here.floor);
                right.extend((item.end < next.start).then_some(Stretch { start: item.end, ..here }));
                right.push(Stretch { start: item.start, floor: offsets[index] + item.padded });
                right.extend((here.start < item.start).then_some(here));
            } else {
                right.push(Stretch { floor: left_wall.min(next.floor), ..here });
            }
        }
        work.spend(100 * items.len() as u64 + 8 * self.waiting.visits);
        offsets
    }
}
