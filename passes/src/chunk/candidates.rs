//! Finds the regions that are worth cutting, whatever the goal.
//!
//! Each step that handles a large value seeds a [growth](Growth) along each of its axes. On the way, the bytes that the
//! region holds whole go up and down, and it is kept where they are low: that is where its border runs through the
//! narrow places of the graph.

use std::ops::Range;
use std::rc::Rc;

use lowtide_core::ir::NodeId;
use lowtide_core::op::Axis;
use lowtide_core::{Settings, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::curve::Curve;
use super::member::Member;
use super::outline::Outline;
use super::region::{Growth, Region};
use super::relay::Relay;
use super::survey::Survey;

/// A growth goes on until it has this many members more than twice those of the narrowest region so far.
const PATIENCE: usize = 48;
/// A step is a seed if its largest value is at least one part in this many of its level.
const SEED_SHARE: u64 = 16;
/// How many earlier seeds of its kind a seed is compared with, to find the layer that it repeats.
const PRECEDENTS: usize = 8;
/// The work of judging a region, for each operand that is read in its span.
const WORK_PER_READ: u64 = 50;

pub(super) struct Candidate {
    pub region: Region,
    pub curve: Curve,
}

/// What came of a seed.
struct Precedent {
    seed: usize,
    /// The span of the largest region that was tried.
    explored: Range<usize>,
    regions: Vec<Region>,
    /// The first region on the way that held less than the next.
    core: Option<Region>,
}

struct Finder<'a> {
    survey: &'a Survey,
    settings: &'a Settings,
    must_be_cut: &'a FxHashSet<NodeId>,
    work: &'a mut Work,
    candidates: Vec<Candidate>,
    /// The spans, sizes and first cuts of the candidates, by which one is known when another growth comes to it.
    seen: FxHashSet<(Range<usize>, usize, Vec<Option<usize>>)>,
    /// The axes along which each step is in the core of a growth, and along which any growth reached it.
    served: Vec<Vec<Axis>>,
    reached: Vec<Vec<Axis>>,
    /// By the seed's op, the bytes of its largest value, and the position of its way.
    precedents: FxHashMap<(&'a str, u64, usize), Vec<Precedent>>,
}

/// The candidates of a graph. None has a node that `must_be_cut` in its span but not among its members.
pub(super) fn find(
    survey: &Survey,
    settings: &Settings,
    must_be_cut: &FxHashSet<NodeId>,
    work: &mut Work,
) -> Vec<Candidate> {
    let mut finder = Finder {
        survey,
        settings,
        must_be_cut,
        work,
        candidates: Vec::new(),
        seen: FxHashSet::default(),
        served: vec![Vec::new(); survey.steps().len()],
        reached: vec![Vec::new(); survey.steps().len()],
        precedents: FxHashMap::default(),
    };
    for seed in seeds(survey) {
        for (position, way) in survey.ways(seed).iter().enumerate() {
            if finder.work.is_spent() {
                return finder.candidates;
            }
            if !finder.served[seed].contains(&way.axis) {
                finder.explore(seed, position, way);
            }
            if settings.target.frees_by_range() {
                finder.explore_forwards(seed, way);
            }
        }
    }
    finder.candidates
}

/// The steps to grow from, the highest first.
fn seeds(survey: &Survey) -> Vec<usize> {
    let floor = survey.floor();
    let mut seeds: Vec<_> = survey.steps().collect();
    seeds.retain(|&step| {
        survey.levels[step] > floor
            && survey.largest_value(step) >= survey.levels[step].saturating_sub(survey.reserved) / SEED_SHARE
    });
    seeds.sort_by_key(|&step| std::cmp::Reverse(survey.levels[step]));
    seeds
}

impl Finder<'_> {
    fn explore(&mut self, seed: usize, position: usize, way: &Rc<Member>) {
        let survey = self.survey;
        let kind = (survey.node(seed).op.as_str(), survey.largest_value(seed), position);
        let earlier = self.precedents.get(&kind).into_iter().flatten().rev().take(PRECEDENTS);
        let repeated = earlier.into_iter().find(|precedent| repeats(survey, precedent, seed));
        let (found, core) = if let Some(precedent) = repeated {
            let core = precedent.core.as_ref().map(|core| core.moved_to(seed));
            let regions: Vec<_> = precedent.regions.iter().map(|region| region.moved_to(seed)).collect();
            let judged = regions.into_iter().filter_map(|region| {
                Some(Candidate {
                    curve: self.judge(&region)?,
                    region,
                })
            });
            (judged.collect(), core)
        } else {
            let (found, precedent) = self.grow(seed, way);
            let core = precedent.core.clone();
            self.precedents.entry(kind).or_default().push(precedent);
            (found, core)
        };
        // Another seed within it would only grow into it again.
        if let Some(core) = &core {
            mark(&mut self.served, core);
        }
        for candidate in found {
            self.keep(candidate);
        }
    }

    /// Where results grow into operands, a large operand is no harm. So a region may start at any seed, and end
    /// wherever its results are no larger than just before or after.
    fn explore_forwards(&mut self, seed: usize, way: &Rc<Member>) {
        let mut growth = Growth::new(self.survey, seed, way.clone());
        growth.earliest = seed;
        let mut previous_border = u64::MAX;
        let mut current = self.judge(&growth.region);
        while let Some(curve) = current.take() {
            let region = growth.region.clone();
            if region.count < PATIENCE {
                current = growth.grow(|region| self.judge(region));
            }
            let border = curve.border();
            let is_crest = border > previous_border && current.as_ref().is_some_and(|next| border >= next.border());
            if !is_crest {
                self.keep(Candidate { region, curve });
            }
            previous_border = border;
        }
    }

    /// The regions on the way that hold less than those just before or after them.
    fn grow(&mut self, seed: usize, way: &Rc<Member>) -> (Vec<Candidate>, Precedent) {
        // The first growth along an axis follows it to its end, which may be that of the whole graph.
        let is_first = !self.reached[seed].contains(&way.axis);
        let mut growth = Growth::new(self.survey, seed, way.clone());
        let mut found = Vec::new();
        let mut precedent = Precedent {
            seed,
            explored: seed..seed + 1,
            regions: Vec::new(),
            core: None,
        };
        let Some(mut curve) = self.judge(&growth.region) else {
            return (found, precedent);
        };
        let mut narrowest = (u64::MAX, 0);
        let mut previous_base = u64::MAX;
        loop {
            let region = growth.region.clone();
            let is_record = curve.border() < narrowest.0;
            if is_record {
                narrowest = (curve.border(), region.count);
            }
            let is_stale = !is_first && region.count > 2 * narrowest.1 + PATIENCE;
            let next = if is_stale {
                None
            } else {
                growth.grow(|region| self.judge(region))
            };
            let next_base = next.as_ref().map_or(u64::MAX, Curve::border);
            let base = curve.border();
            let is_trough = base <= previous_base.min(next_base) && base < previous_base.max(next_base);
            if precedent.core.is_none() && next_base > base && region.count > 1 {
                precedent.core = Some(region.clone());
            }
            if is_record || is_trough || next.is_none() {
                precedent.regions.push(region.clone());
                found.push(Candidate { region, curve });
            }
            previous_base = base;
            let Some(next) = next else { break };
            curve = next;
        }
        mark(&mut self.reached, &growth.region);
        precedent.explored = growth.region.span();
        (found, precedent)
    }

    fn judge(&mut self, region: &Region) -> Option<Curve> {
        let span = region.span();
        let has_work = self
            .work
            .spend(WORK_PER_READ * (span.len() as u64 + self.survey.reads(&span)));
        if !has_work {
            return None;
        }
        let outline = Outline::of(self.survey, region)?;
        if self.settings.exact && outline.sums() {
            return None;
        }
        Curve::of(self.survey, region, &outline, self.settings.target)
    }

    fn keep(&mut self, Candidate { region, curve }: Candidate) {
        let highest = self.survey.levels[region.span()].iter().copied().max().unwrap_or(0);
        let must_be_cut = |&step: &usize| self.must_be_cut.contains(&self.survey.id(step));
        let mut due = region.span().filter(must_be_cut).peekable();
        let helps = curve.level(0) < highest || due.peek().is_some();
        if !helps || !due.all(|step| region.member(step).is_some()) {
            return;
        }
        if !region.suits(self.survey, self.settings.target) {
            return;
        }
        let first_cuts = region[region.span().start].axis.operands.clone();
        let is_new = self.seen.insert((region.span(), region.count, first_cuts));
        if !is_new {
            return;
        }
        if let Some(curve) = self.keeping_halos(&region, &curve) {
            let region = region.clone();
            self.candidates.push(Candidate { region, curve });
        }
        self.candidates.push(Candidate { region, curve });
    }

    fn keeping_halos(&self, region: &Region, curve: &Curve) -> Option<Curve> {
        if curve.halo == [0, 0] || !self.settings.target.keeps_halos() {
            return None;
        }
        let outline = Outline::of(self.survey, region)?;
        curve.keeping(self.survey, &Relay::of(self.survey, region, &outline)?)
    }
}

fn mark(axes: &mut [Vec<Axis>], region: &Region) {
    for step in region.steps() {
        if !axes[step].contains(&region[step].axis) {
            axes[step].push(region[step].axis.clone());
        }
    }
}

/// Whether the steps around `seed` are a copy of those around a precedent's: the same ops, cuts, sizes and wiring.
fn repeats(survey: &Survey, precedent: &Precedent, seed: usize) -> bool {
    let old_span = &precedent.explored;
    let Some(start) = (old_span.start + seed).checked_sub(precedent.seed) else {
        return false;
    };
    let new_span = start..start + old_span.len();
    if new_span.end > survey.steps().end {
        return false;
    }
    let operands = |step: usize, span: &Range<usize>| {
        let start = span.start;
        let position = move |value| survey.step_of(value)?.checked_sub(start);
        survey
            .node(step)
            .reads()
            .map(move |(slot, value)| (slot, survey.bytes[value], position(value)))
    };
    old_span.clone().zip(new_span.clone()).all(|(old, new)| {
        survey.node(old).op == survey.node(new).op
            && survey
                .node(old)
                .results()
                .map(|(index, _)| index)
                .eq(survey.node(new).results().map(|(index, _)| index))
            && operands(old, old_span).eq(operands(new, &new_span))
            && survey.ways(old) == survey.ways(new)
    })
}
