//! Packs everything without looking back, in near-linear time.
//!
//! The items placed so far form a *skyline*. A *valley* is a flat stretch of it with higher *walls* on both sides. The
//! most urgent item that fits between the walls goes on the valley's floor; when none does, the valley is filled up to
//! its lower wall. When a pin is in an item's way, the skyline rises over the pin instead. Items that end too high are
//! more urgent in the next pass.

use lowtide_core::Work;

use super::charge;
use super::history::FailureHistory;
use super::pins::Rectangle;
use super::portfolio::{Improver, Incumbent};
use super::problem::{ItemOffsets, PackProblem, Sections};
use super::waiting::WaitingItems;

/// The most that ending above the target adds to the priority of an item.
const PROMOTION: f32 = 0.3;
/// The height of the walls at both ends of time.
const OUTER_WALL: u64 = u64::MAX;

pub struct Greedy<'a> {
    problem: &'a PackProblem,
    waiting: WaitingItems<'a>,
    history: FailureHistory,
}

impl Improver for Greedy<'_> {
    fn improve(&mut self, best: &mut Incumbent, target: u64, work: &mut Work) -> bool {
        let offsets = self.pack(work);
        for (id, item) in self.problem.items.iter() {
            if offsets[id] + item.size > target {
                self.history.promote(id, PROMOTION);
            }
        }
        best.offer(self.problem, offsets)
    }
}

impl<'a> Greedy<'a> {
    pub fn new(problem: &'a PackProblem) -> Self {
        Self {
            problem,
            waiting: WaitingItems::new(&problem.items),
            history: FailureHistory::new(problem, 0),
        }
    }

    /// One pass. It finishes even if the work runs out.
    fn pack(&mut self, work: &mut Work) -> ItemOffsets {
        let PackProblem {
            items,
            pins,
            section_count,
            ..
        } = self.problem;
        let mut offsets: ItemOffsets = items.values().map(|item| item.pin.unwrap_or(0)).collect();
        let mut plateaus = Plateaus::flat(*section_count);
        self.waiting.refill(&self.history.priorities);
        while !self.waiting.is_empty() {
            let valley = plateaus.take_first_valley();
            let Some(id) = self.waiting.most_urgent_within(&valley.span) else {
                plateaus.put_back(&valley, &valley.span, valley.lower_wall);
                continue;
            };
            let item = &items[id];
            let offset = item.offset_above(valley.floor);
            let area = Rectangle {
                span: item.span(),
                bytes: offset..offset + item.padded,
            };
            if let Some(pin) = pins.lowest_in(&area) {
                plateaus.put_back(&valley, &pin.span, pin.bytes.end);
            } else {
                offsets[id] = offset;
                self.waiting.remove(id);
                plateaus.put_back(&valley, &area.span, area.bytes.end);
            }
            work.spend(charge::raise_valley(pins));
        }
        work.spend(charge::use_waiting_tree(items.len(), self.waiting.visited_nodes));
        offsets
    }
}

/// A flat stretch of the skyline, which reaches to the start of the next.
#[derive(Clone, Copy)]
struct Plateau {
    start: usize,
    floor: u64,
}

struct Valley {
    span: Sections,
    floor: u64,
    lower_wall: u64,
}

/// The skyline, as two stacks whose tops meet at a cursor.
struct Plateaus {
    /// The plateaus before the cursor. They only descend, so there is no valley among them.
    left: Vec<Plateau>,
    /// The others. At the bottom is the wall at the end of time.
    right: Vec<Plateau>,
}

impl Plateaus {
    fn flat(section_count: usize) -> Self {
        let wall = Plateau {
            start: section_count,
            floor: OUTER_WALL,
        };
        Self {
            left: Vec::new(),
            right: vec![wall, Plateau { start: 0, floor: 0 }],
        }
    }

    /// Moves the cursor to the earliest valley, joining plateaus of equal height on the way, and takes it out.
    fn take_first_valley(&mut self) -> Valley {
        let mut here = self.pop_right();
        // Raising the last valley may have turned the plateau before it into one.
        while let Some(previous) = self.left.pop_if(|previous| previous.floor <= here.floor) {
            if previous.floor < here.floor {
                self.right.push(here);
            }
            here = previous;
        }
        loop {
            let next = self.pop_right();
            if next.floor > here.floor {
                self.right.push(next);
                let left_wall = self.left.last().map_or(OUTER_WALL, |plateau| plateau.floor);
                return Valley {
                    span: here.start..next.start,
                    floor: here.floor,
                    lower_wall: left_wall.min(next.floor),
                };
            }
            if next.floor < here.floor {
                self.left.push(here);
                here = next;
            }
        }
    }

    fn pop_right(&mut self) -> Plateau {
        self.right
            .pop()
            .expect("the cursor never passes the wall at the end of time")
    }

    /// Puts back the valley just taken, with the part of it that is in `raised` at the height `level`.
    fn put_back(&mut self, valley: &Valley, raised: &Sections, level: u64) {
        if raised.end < valley.span.end {
            self.right.push(Plateau {
                start: raised.end,
                floor: valley.floor,
            });
        }
        self.right.push(Plateau {
            start: raised.start.max(valley.span.start),
            floor: level,
        });
        if valley.span.start < raised.start {
            self.right.push(Plateau {
                start: valley.span.start,
                floor: valley.floor,
            });
        }
    }
}
