//! Grows regions: sets of nodes that are all cut along one axis.
//!
//! A region starts as one node, its seed. What it holds whole is what crosses its border, so it grows across the largest
//! such value first: backwards by taking in the producer, and forwards by taking in a reader. No op is named here; the
//! nodes' axes say who can join, and where the axis runs through them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::{Index, Range};
use std::rc::Rc;

use lowtide_core::Target;
use lowtide_core::ir::{Dim, Origin, ValueId};

use super::member::{Cut, Member, exact_quotient};
use super::survey::Survey;

/// Judging a region takes time in step with its size, so from this many members on it grows by a share at a time.
const LARGE: usize = 128;
/// That share is one part in this many.
const LEAP: usize = 6;
/// No step joins that lies further than this from the region. All that lies between would have to be moved aside.
const MAX_GAP: usize = 512;

#[derive(Clone)]
pub(super) struct Region {
    /// The step that it grew from, at which it will run.
    pub seed: usize,
    /// The step of the first member.
    start: usize,
    /// From the first member to the last.
    members: VecDeque<Option<Rc<Member>>>,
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
    /// From its first member to its last.
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.members.len()
    }

    pub fn member(&self, step: usize) -> Option<&Member> {
        self.members.get(step.checked_sub(self.start)?)?.as_deref()
    }

    /// The steps of its members.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.span().filter(|&step| self.member(step).is_some())
    }

    /// The same members around another seed, as in the next layer of a model.
    pub fn moved_to(&self, seed: usize) -> Self {
        Self {
            seed,
            start: self.start + seed - self.seed,
            ..self.clone()
        }
    }

    /// How a member cuts this result of its own.
    pub fn cut_of(&self, survey: &Survey, value: ValueId) -> Option<&Cut> {
        let &Origin::Result(id, index) = survey.graph.origin(value) else {
            return None;
        };
        self.member(survey.liveness.step(id))?.outputs[index].as_ref()
    }

    /// Whether a member computes this value.
    pub fn computes(&self, survey: &Survey, value: ValueId) -> bool {
        survey.step_of(value).is_some_and(|step| self.member(step).is_some())
    }

    /// Whether the target lets it take in pieces all the operands that it cuts.
    pub fn suits(&self, survey: &Survey, target: &Target) -> bool {
        self.steps().all(|step| {
            let mut cut = survey
                .node(step)
                .reads()
                .filter(|&(slot, _)| self[step].cut(slot).is_some());
            cut.all(|(slot, value)| {
                self.computes(survey, value) || target.can_cut(&survey.graph, survey.id(step), slot)
            })
        })
    }

    /// Adds a member, after making the units this many times as long.
    fn add(&mut self, step: usize, member: Member, factor: &Dim) {
        if *factor != 1 {
            for member in self.members.iter_mut().flatten() {
                *member = member.scaled(factor).into();
            }
        }
        while step < self.start {
            self.members.push_front(None);
            self.start -= 1;
        }
        while step >= self.span().end {
            self.members.push_back(None);
        }
        self.members[step - self.start] = Some(member.into());
        self.count += 1;
    }
}

/// A value on the border, and the step that may join across it. The largest go first, and of those the nearest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Crossing {
    bytes: u64,
    distance: Reverse<usize>,
    outsider: usize,
    value: ValueId,
    insider: usize,
}

#[derive(Clone)]
pub(super) struct Growth<'a> {
    survey: &'a Survey,
    pub region: Region,
    crossings: BinaryHeap<Crossing>,
    /// No earlier step joins.
    pub earliest: usize,
}

impl<'a> Growth<'a> {
    pub fn new(survey: &'a Survey, seed: usize, way: Rc<Member>) -> Self {
        let region = Region {
            seed,
            start: seed,
            members: [Some(way)].into(),
            count: 1,
        };
        let mut growth = Self {
            survey,
            region,
            crossings: BinaryHeap::new(),
            earliest: 0,
        };
        growth.note_crossings(seed);
        growth
    }

    /// Takes in more nodes, such that `judge` has an answer, and gives that answer.
    pub fn grow<T>(&mut self, mut judge: impl FnMut(&Region) -> Option<T>) -> Option<T> {
        let mut stride = if self.region.count < LARGE {
            0
        } else {
            self.region.count / LEAP
        };
        while stride > 1 {
            let mut grown = self.clone();
            let taken = grown.take(stride);
            if taken == 0 {
                return None;
            }
            if let Some(answer) = judge(&grown.region) {
                *self = grown;
                return Some(answer);
            }
            stride = taken / 2;
        }
        while let Some(crossing) = self.crossings.pop() {
            let Some((member, factor)) = self.joining(&crossing) else {
                continue;
            };
            let mut grown = self.region.clone();
            grown.add(crossing.outsider, member, &factor);
            if let Some(answer) = judge(&grown) {
                self.region = grown;
                self.note_crossings(crossing.outsider);
                return Some(answer);
            }
        }
        None
    }

    /// Takes in up to this many nodes unjudged, and counts them.
    fn take(&mut self, wanted: usize) -> usize {
        let mut taken = 0;
        while taken < wanted {
            let Some(crossing) = self.crossings.pop() else { break };
            if let Some((member, factor)) = self.joining(&crossing) {
                self.region.add(crossing.outsider, member, &factor);
                self.note_crossings(crossing.outsider);
                taken += 1;
            }
        }
        taken
    }

    fn note_crossings(&mut self, insider: usize) {
        let survey = self.survey;
        let member = &self.region[insider];
        let node = survey.node(insider);
        let operands = node.reads().filter(|&(slot, _)| member.cut(slot).is_some());
        let backward = operands.filter_map(|(_, value)| Some((survey.step_of(value)?, value)));
        let results = node.results().filter(|&(index, _)| member.outputs[index].is_some());
        let forward = results.flat_map(|(_, value)| survey.readers(value).map(move |step| (step, value)));
        for (outsider, value) in backward.chain(forward) {
            // Taking in the producer frees nothing while a later step needs the value, as each layer needs a mask.
            let is_needed_later = survey.liveness.last_use(value) >= self.region.span().end;
            let bytes = if outsider < insider && is_needed_later {
                0
            } else {
                survey.bytes[value]
            };
            let distance = Reverse(outsider.abs_diff(self.region.seed));
            self.crossings.push(Crossing {
                bytes,
                distance,
                outsider,
                value,
                insider,
            });
        }
    }

    /// The outsider as a member that cuts the value as the insider does, and the factor by which units must grow.
    fn joining(
        &self,
        &Crossing {
            outsider,
            value,
            insider,
            ..
        }: &Crossing,
    ) -> Option<(Member, Dim)> {
        let span = self.region.span();
        let is_near = outsider >= self.earliest && outsider + MAX_GAP >= span.start && outsider <= span.end + MAX_GAP;
        if self.region.member(outsider).is_some() || !is_near {
            return None;
        }
        let wanted = self.cuts_of(value, insider, &self.region[insider]).next()?;
        self.survey.ways(outsider).iter().find_map(|way| {
            let own = &self
                .cuts_of(value, outsider, way)
                .find(|cut| cut.axis == wanted.axis)?
                .pace;
            let factor = match (own.fixed(), wanted.pace.fixed()) {
                (Some(own), Some(wanted)) => (own / num_integer::gcd(own, wanted)).into(),
                _ if exact_quotient(&wanted.pace, own).is_some() => 1.into(),
                _ => exact_quotient(own, &wanted.pace).unwrap_or(own.clone()),
            };
            Some((way.scaled(&exact_quotient(&(&wanted.pace * &factor), own)?), factor))
        })
    }

    /// How a step, as this member, cuts a value that it reads or writes.
    fn cuts_of<'m>(&self, value: ValueId, step: usize, member: &'m Member) -> impl Iterator<Item = &'m Cut> {
        let node = self.survey.node(step);
        let read = node
            .reads()
            .filter(move |&(_, other)| other == value)
            .filter_map(|(slot, _)| member.cut(slot));
        let written = node.results().filter(move |&(_, other)| other == value);
        read.chain(written.filter_map(|(index, _)| member.outputs[index].as_ref()))
    }
}
