//! What a region would be as one node: its operands and outputs, the steps around it, and its halo.
//!
//! The other steps in its span make way. One that a member needs runs before it, and one that needs a member runs after
//! it. A step that is both would have to run in the middle of a chunk, and then the members form no region.

use lowtide_core::ir::{Dim, ValueId};
use lowtide_core::op::Part;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::member::Cut;
use super::region::Region;
use super::survey::Survey;

pub(super) struct Outline {
    /// The other steps in the span that run before the region, and those that run after it.
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    pub inputs: Vec<(ValueId, Cut)>,
    pub outputs: Vec<(ValueId, Part)>,
    /// The region's axis, in units.
    pub length: Dim,
    pub halo: [u64; 2],
}

impl Outline {
    /// `None` if the members cannot run as one step, or their cuts do not add up to an axis that can be walked.
    pub fn of(survey: &Survey, region: &Region) -> Option<Self> {
        let (before, after) = make_way(survey, region)?;
        let mut outline = Self {
            before,
            after,
            inputs: Vec::new(),
            outputs: Vec::new(),
            length: 0.into(),
            halo: [0, 0],
        };
        outline.find_ends(survey, region)?;
        outline.measure_axis(survey, region)?;
        Some(outline)
    }

    /// Whether it adds up terms, and so reorders arithmetic.
    pub fn sums(&self) -> bool {
        self.outputs
            .iter()
            .any(|(_, part)| matches!(part, Part::Sum | Part::Mean))
    }

    fn find_ends(&mut self, survey: &Survey, region: &Region) -> Option<()> {
        for step in region.steps() {
            let node = survey.node(step);
            let member = &region[step];
            for (slot, value) in node.reads() {
                if !region.computes(survey, value) {
                    self.inputs.extend(member.cut(slot).map(|cut| (value, cut.clone())));
                } else if member.cut(slot).is_none() || member.cut(slot) != region.cut_of(survey, value) {
                    // It needs all of what another member gives piece by piece.
                    return None;
                }
            }
            for (index, value) in node.results() {
                if survey.graph.is_output(value) || survey.readers(value).any(|step| region.member(step).is_none()) {
                    self.outputs.push((value, member.axis.outputs[index]));
                }
            }
        }
        self.inputs
            .sort_by_key(|(value, cut)| (*value, cut.axis, cut.pace.clone()));
        self.inputs.dedup();
        if self.inputs.is_empty() || self.outputs.is_empty() {
            None
        } else {
            Some(())
        }
    }

    /// Finds the length that all outputs agree on, and the halo that keeps the edges of a window out of its chunk.
    fn measure_axis(&mut self, survey: &Survey, region: &Region) -> Option<()> {
        let extent = |value, cut: &Cut| &survey.graph.type_of(value).shape[cut.axis];
        let joined: Vec<_> = self
            .outputs
            .iter()
            .filter_map(|&(value, _)| Some((value, region.cut_of(survey, value)?)))
            .collect();
        let mut ends = joined
            .iter()
            .copied()
            .chain(self.inputs.iter().map(|(value, cut)| (*value, cut)));
        let (value, cut) = ends.clone().next()?;
        if region.steps().all(|step| region[step].axis.halo.is_none()) {
            self.length = extent(value, cut) / &cut.pace;
            return ends
                .all(|(value, cut)| &self.length * &cut.pace == *extent(value, cut))
                .then_some(());
        }

        // Windows overlap, so a total would count some elements twice.
        if joined.len() < self.outputs.len() {
            return None;
        }
        let units = |value, cut: &Cut| (extent(value, cut) - 1) / &cut.pace + 1;
        self.length = units(value, cut);
        let wrong_edges = wrong_edges(survey, region)?;
        for (value, cut) in joined {
            if units(value, cut) != self.length {
                return None;
            }
            // Where the last unit is not full, every window comes out that much short.
            let pace = cut.pace.fixed()?;
            let missing = (&self.length * pace - extent(value, cut)).fixed().unwrap_or(pace - 1);
            let [start, end] = wrong_edges[&value];
            self.halo[0] = self.halo[0].max(start.div_ceil(pace as u64));
            self.halo[1] = self.halo[1].max((end + missing as u64).div_ceil(pace as u64));
        }
        Some(())
    }
}

/// The other steps in the span that run before the region and after it. Those that could do either keep to their side
/// of the seed.
fn make_way(survey: &Survey, region: &Region) -> Option<(Vec<usize>, Vec<usize>)> {
    let span = region.span();
    let is_member = |step| region.member(step).is_some();
    let is_effect = |step: usize| survey.is_effect[step];
    let sources = |step: usize| {
        let producers = survey.sources[step].iter();
        producers.filter_map(|producer| producer.checked_sub(span.start))
    };

    let mut is_early = vec![false; span.len()];
    let mut effects_are_early = false;
    for step in span.clone().rev() {
        let index = step - span.start;
        if !is_member(step) && is_effect(step) {
            effects_are_early |= is_early[index];
            is_early[index] = effects_are_early;
        }
        if is_member(step) || is_early[index] {
            for source in sources(step) {
                is_early[source] = true;
            }
        }
    }

    let mut before = Vec::new();
    let mut after = Vec::new();
    let mut is_late = vec![false; span.len()];
    let mut effects_are_late = false;
    for step in span.clone().filter(|&step| !is_member(step)) {
        let index = step - span.start;
        let must_wait = sources(step).any(|source| is_late[source] || is_member(span.start + source))
            || (effects_are_late && is_effect(step));
        if must_wait && is_early[index] {
            return None;
        }
        if must_wait || (step > region.seed && !is_early[index]) {
            is_late[index] = true;
            effects_are_late |= is_effect(step);
            after.push(step);
        } else {
            before.push(step);
        }
    }
    Some((before, after))
}

/// For each result, the elements at the start and the end of a window that are wrong for want of their neighbours.
fn wrong_edges(survey: &Survey, region: &Region) -> Option<FxHashMap<ValueId, [u64; 2]>> {
    let mut wrong = FxHashMap::with_capacity_and_hasher(region.count, FxBuildHasher);
    for step in region.steps() {
        let node = survey.node(step);
        let member = &region[step];
        for (index, result) in node.results() {
            let to = member.outputs[index].as_ref()?.pace.fixed()? as u64;
            let mut edges = [0, 0];
            for (slot, operand) in node.reads() {
                let Some(cut) = member.cut(slot) else { continue };
                let from = cut.pace.fixed()? as u64;
                for (side, given) in wrong.get(&operand).copied().unwrap_or([0; 2]).into_iter().enumerate() {
                    let spread = match member.axis.halo {
                        Some(halo) => (given + halo.reach[side]).div_ceil(halo.stride) * halo.growth,
                        // The node works on whole steps of the coarser side.
                        None => given.div_ceil((from / to).max(1)) * (to / from).max(1),
                    };
                    edges[side] = edges[side].max(spread);
                }
            }
            wrong.insert(result, edges);
        }
    }
    Some(wrong)
}
