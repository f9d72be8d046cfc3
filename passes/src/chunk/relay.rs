//! Lays a region out so that it keeps its halos: each layer runs ahead of the next, and holds its last rows for the next trip.
//!
//! Going backwards, each member's *lead* is the furthest that any reader needs it to be. A reader that needs earlier rows
//! than that, or a fill beyond the ends, gets them through a [`Delay`].

use lowtide_core::ir::{DType, ValueId};
use rustc_hash::FxHashMap;

use super::member::Member;
use super::outline::Outline;
use super::region::Region;
use super::survey::Survey;

/// The window that a reader needs of a value, where that is not the piece which the trip computes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Delay {
    pub value: ValueId,
    pub axis: usize,
    pub pace: i64,
    pub lead: i64,
    /// The elements that it has beyond one chunk.
    pub overlap: i64,
    pub fill: Option<f64>,
}

pub(super) struct Relay {
    /// Of the region's operands, and of its members' results.
    pub leads: FxHashMap<ValueId, i64>,
    pub delays: Vec<Delay>,
    /// By the step and slot that reads it, the position of a delay.
    pub delayed: FxHashMap<(usize, usize), usize>,
    pub warm_up: u64,
}

impl Relay {
    /// `None` if some member cannot run on a stream of pieces.
    pub fn of(survey: &Survey, region: &Region, outline: &Outline) -> Option<Self> {
        let graph = &survey.graph;
        let mut this = Self {
            leads: FxHashMap::default(),
            delays: Vec::new(),
            delayed: FxHashMap::default(),
            warm_up: 0,
        };
        let is_cut_twice = outline.inputs.windows(2).any(|pair| pair[0].0 == pair[1].0);
        if is_cut_twice {
            return None;
        }
        for &(value, _) in &outline.outputs {
            let cut = region.cut_of(survey, value)?;
            if graph.type_of(value).shape[cut.axis] != &cut.pace * &outline.length {
                return None;
            }
            this.leads.insert(value, 0);
        }

        let mut needs = Vec::new();
        for step in region.steps().rev() {
            for (slot, need) in this.lead_member(survey, step, &region[step])? {
                let lead = this.leads.entry(need.value).or_insert(i64::MIN);
                *lead = (need.lead + need.overlap).max(*lead);
                needs.push((step, slot, need));
            }
        }
        for (step, slot, need) in needs.into_iter().rev() {
            if need.lead == this.leads[&need.value] && need.fill.is_none() {
                continue;
            }
            if !this.delays.contains(&need) {
                this.delays.push(need);
                this.start_in_time(need.value, need.pace);
            }
            let position = this.delays.iter().position(|delay| *delay == need)?;
            this.delayed.insert((step, slot), position);
        }
        for &(value, _) in &outline.outputs {
            this.start_in_time(value, region.cut_of(survey, value)?.pace.fixed()?);
        }
        Some(this)
    }

    /// Settles the leads of a member's results, and gives what it needs of each operand that is cut.
    fn lead_member(&mut self, survey: &Survey, step: usize, member: &Member) -> Option<Vec<(usize, Delay)>> {
        let graph = &survey.graph;
        let node = survey.node(step);
        let axis = &member.axis;
        if node.def().is_none() || node.claims != Default::default() || axis.shape_list.is_some() {
            return None;
        }
        // A block is the least that is whole in all that the member cuts.
        let mut blocks_per_unit = 0;
        for cut in member.operands.iter().chain(&member.outputs).flatten() {
            blocks_per_unit = num_integer::gcd(blocks_per_unit, cut.pace.fixed()?);
        }
        let mut blocks = None;
        let mut results = Vec::new();
        for (index, value) in node.results() {
            let block = member.outputs[index].as_ref()?.pace.fixed()? / blocks_per_unit;
            blocks = blocks.max(self.leads.get(&value).map(|&lead| num_integer::div_ceil(lead, block)));
            results.push((value, block));
        }
        let blocks = blocks?;
        for &(value, block) in &results {
            self.leads.insert(value, blocks * block);
        }

        let mut needs = Vec::new();
        for (slot, value) in node.reads() {
            let Some(cut) = member.cut(slot) else { continue };
            // Junk is harmless in numbers, but not in indices.
            if graph.type_of(value).dtype == DType::I64 {
                return None;
            }
            let pace = cut.pace.fixed()?;
            let mut need = Delay {
                value,
                axis: cut.axis,
                pace,
                lead: blocks * (pace / blocks_per_unit),
                overlap: 0,
                fill: None,
            };
            let from = &graph.type_of(value).shape[cut.axis];
            let to = &graph.type_of(results[0].0).shape[member.outputs[0].as_ref()?.axis];
            match (axis.halo, axis.padding) {
                (Some(halo), Some(padding)) => {
                    let stays_within =
                        halo.reach == [0, 0] && *to == (from - padding.span as i64) / halo.stride as i64 + 1;
                    need.lead -= halo.reach[0] as i64;
                    need.overlap = padding.span.saturating_sub(halo.stride) as i64;
                    need.fill = (!stays_within).then_some(padding.fill);
                }
                (Some(halo), None) if halo.reach != [0, 0] || from * halo.growth as i64 != to * halo.stride as i64 => {
                    return None;
                }
                _ => {}
            }
            needs.push((slot, need));
        }
        Some(needs)
    }

    /// Makes the warm-up long enough for the first trip to give the start of a value.
    fn start_in_time(&mut self, value: ValueId, pace: i64) {
        let units = num_integer::div_ceil(self.leads[&value], pace);
        self.warm_up = self.warm_up.max(units.max(0) as u64);
    }

    /// The elements along the axis that a delay holds from trip to trip.
    pub fn held(&self, delay: &Delay) -> i64 {
        self.leads[&delay.value] - delay.lead
    }
}
