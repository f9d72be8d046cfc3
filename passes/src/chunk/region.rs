//! Grows regions: sets of nodes that are all cut along one axis.
//!
//! A region starts as one node. What it holds whole is what crosses its border, so it grows across the largest such
//! value first: backwards by taking in the producer, and forwards by taking in a reader. Each region on the way is a
//! candidate. No op is named here; the nodes' axes say who can join, and where the axis runs through them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, Range};
use std::rc::Rc;

use lowtide_core::ir::{Dim, Origin, ValueId};

use super::member::{Cut, Member, exact_quotient};
use super::terrain::Terrain;

/// Judging a region takes time in step with its size, so from this many members on it grows by a share at a time.
const LARGE: usize = 512;
/// That share is one part in this many.
const LEAP: usize = 8;

#[derive(Clone)]
pub(super) struct Region {
    /// The step that it grew from, at which it will run.
    pub seed: usize,
    /// By step.
    members: Vec<Option<Rc<Member>>>,
    /// From its first member to its last.
    pub span: Range<usize>,
    pub count: usize,
}

impl Index<usize> for Region {
    type Output = Member;

    fn index(&self, step: usize) -> &Member {
        self.member(step)
            .unwrap_or_else(|| unreachable!("step {step} is no member"))
    }
}

impl Region {
    pub fn member(&self, step: usize) -> Option<&Member> {
        self.members[step].as_deref()
    }

    fn add(&mut self, step: usize, member: Member) {
        self.members[step] = Some(member.into());
        self.span = self.span.start.min(step)..self.span.end.max(step + 1);
        self.count += 1;
    }

    /// How a member cuts this result of its own.
    pub fn cut_of(&self, terrain: &Terrain, value: ValueId) -> Option<&Cut> {
        let &Origin::Result(id, index) = terrain.graph.origin(value) else {
            return None;
        };
        self.member(terrain.liveness.step(id))?.outputs[index].as_ref()
    }

    /// Whether a member gets an operand from another one, chunk by chunk.
    pub fn is_inner(&self, terrain: &Terrain, member: &Member, slot: usize, value: ValueId) -> bool {
        member
            .cut(slot)
            .is_some_and(|cut| self.cut_of(terrain, value) == Some(cut))
    }
}

/// A step that may join across a value, ordered by the value's bytes and then by nearness to the seed.
type Crossing = (u64, Reverse<usize>, usize, ValueId, usize);

#[derive(Clone)]
pub(super) struct Growth<'a> {
    terrain: &'a Terrain,
    pub region: Region,
    crossings: BinaryHeap<Crossing>,
}

impl<'a> Growth<'a> {
    pub fn new(terrain: &'a Terrain, seed: usize, way: &Member) -> Self {
        let mut region = Region {
            seed,
            members: vec![None; terrain.costs.len()],
            span: seed..seed,
            count: 0,
        };
        region.add(seed, way.clone());
        let mut growth = Self {
            terrain,
            region,
            crossings: BinaryHeap::new(),
        };
        growth.note_crossings(seed);
        growth
    }

    /// Takes in more nodes, such that `judge` has an answer, and gives that answer.
    pub fn grow<T>(&mut self, mut judge: impl FnMut(&Region) -> Option<T>) -> Option<T> {
        if self.region.count < LARGE {
            return self.take_one(judge);
        }
        let mut stride = self.region.count / LEAP;
        while stride > 0 {
            let mut grown = self.clone();
            let taken = (0..stride).map_while(|_| grown.take_one(|_| Some(()))).count();
            if let Some(answer) = (taken > 0).then(|| judge(&grown.region)).flatten() {
                *self = grown;
                return Some(answer);
            }
            stride = taken / 2;
        }
        self.take_one(judge)
    }

    fn take_one<T>(&mut self, mut judge: impl FnMut(&Region) -> Option<T>) -> Option<T> {
        while let Some((_, _, step, value, from)) = self.crossings.pop() {
            let Some((member, factor)) = self.joining(step, value, from) else {
                continue;
            };
            let before = (factor != 1).then(|| self.region.clone());
            if before.is_some() {
                for member in self.region.members.iter_mut().flatten() {
                    *member = member.scaled(&factor).into();
                }
            }
            let span = self.region.span.clone();
            let count = self.region.count;
            self.region.add(step, member);
            if let Some(answer) = judge(&self.region) {
                self.note_crossings(step);
                return Some(answer);
            }
            self.region.members[step] = None;
            self.region.span = span;
            self.region.count = count;
            if let Some(before) = before {
                self.region = before;
            }
        }
        None
    }

    fn note_crossings(&mut self, from: usize) {
        let terrain = self.terrain;
        let member = &self.region[from];
        let node = terrain.node(from);
        let operands = node.reads().filter(|&(slot, _)| member.cut(slot).is_some());
        let backward = operands.filter_map(|(_, value)| Some((terrain.step_of(value)?, value)));
        let results = node.results().filter(|&(index, _)| member.outputs[index].is_some());
        let forward = results.flat_map(|(_, value)| terrain.readers(value).map(move |step| (step, value)));
        for (step, value) in backward.chain(forward) {
            let distance = Reverse(step.abs_diff(self.region.seed));
            self.crossings.push((terrain.sizes[value], distance, step, value, from));
        }
    }

    /// The step as a member that cuts `value` as the member `from` does, and the factor by which units must grow.
    fn joining(&self, step: usize, value: ValueId, from: usize) -> Option<(Member, Dim)> {
        if self.region.member(step).is_some() {
            return None;
        }
        let cut_by = |step: usize, member: &Member| -> Vec<Cut> {
            let node = self.terrain.node(step);
            let read = node
                .reads()
                .filter(|&(_, other)| other == value)
                .filter_map(|(slot, _)| member.cut(slot));
            let written = node.results().filter(|&(_, other)| other == value);
            read.chain(written.filter_map(|(index, _)| member.outputs[index].as_ref()))
                .cloned()
                .collect()
        };
        let wanted = cut_by(from, &self.region[from]).into_iter().next()?;
        self.terrain.ways(step).iter().find_map(|way| {
            let own = cut_by(step, way).into_iter().find(|cut| cut.axis == wanted.axis)?.pace;
            let factor = match (own.fixed(), wanted.pace.fixed()) {
                (Some(own), Some(wanted)) => (own / num_integer::gcd(own, wanted)).into(),
                _ if exact_quotient(&wanted.pace, &own).is_some() => 1.into(),
                _ => exact_quotient(&own, &wanted.pace).unwrap_or(own.clone()),
            };
            Some((way.scaled(&exact_quotient(&(&wanted.pace * &factor), &own)?), factor))
        })
    }
}
