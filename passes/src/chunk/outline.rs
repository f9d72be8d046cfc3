//! What a region would be as one node: its operands and outputs, the steps around it, and its halo.
//!
//! The other steps in its span run before it if it needs them or they came before its seed, and otherwise after it.
//! Those that only carry on from a total of its chunks run after it wherever they came.
//! A member whose result such an early step needs stays in the graph as well, and is computed again in each chunk. That
//! is how a mask or a skip connection is rebuilt where it is used, rather than held.

use lowtide_core::ir::{Dim, ValueId};
use lowtide_core::op::Part;
use rustc_hash::FxHashMap;

use super::member::Cut;
use super::region::Region;
use super::terrain::Terrain;

/// What becomes of a step in the region's span.
#[derive(Clone, Copy, Default)]
pub(super) struct Fate {
    pub is_member: bool,
    /// It runs whole, before the region.
    pub is_early: bool,
    /// It runs in each chunk.
    pub is_in_body: bool,
}

impl Fate {
    pub fn is_late(self) -> bool {
        !self.is_member && !self.is_early
    }
}

pub(super) struct Outline {
    /// The first step of the span.
    pub start: usize,
    pub fates: Vec<Fate>,
    pub inputs: Vec<(ValueId, Cut)>,
    pub outputs: Vec<(ValueId, Part)>,
    /// The region's axis, in units.
    pub length: Dim,
    pub halo: [u64; 2],
}

impl Outline {
    /// `None` if the seed would have to stay whole, or the cuts do not add up to an axis that can be walked.
    pub fn of(terrain: &Terrain, region: &Region) -> Option<Self> {
        let fate = |step| Fate {
            is_member: region.member(step).is_some(),
            ..Fate::default()
        };
        let start = region.span.start;
        let fates = region.span.clone().map(fate).collect();
        let mut outline = Self {
            start,
            fates,
            inputs: Vec::new(),
            outputs: Vec::new(),
            length: 0.into(),
            halo: [0, 0],
        };
        outline.decide_fates(terrain, region);
        let seed = outline.fate(region.seed);
        if !seed.is_in_body || seed.is_early {
            return None;
        }
        outline.measure_axis(terrain, region).map(|()| outline)
    }

    /// Steps past the span are late, and those before it early.
    pub fn fate(&self, step: usize) -> Fate {
        let outside = Fate {
            is_early: step < self.start,
            ..Fate::default()
        };
        step.checked_sub(self.start)
            .and_then(|index| self.fates.get(index).copied())
            .unwrap_or(outside)
    }

    pub fn span(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.fates.len()
    }

    pub fn body(&self) -> impl Iterator<Item = usize> {
        self.span().filter(|&step| self.fate(step).is_in_body)
    }

    /// For each step from the start to the seed, whether it depends on a result that a member accumulates.
    fn awaiting_totals(&self, terrain: &Terrain, region: &Region) -> Vec<bool> {
        let mut awaits = vec![false; region.seed - self.start];
        for step in self.start..region.seed {
            let is_awaited = |value| {
                terrain
                    .step_of(value)
                    .filter(|&source| source >= self.start)
                    .is_some_and(|source| {
                        let is_total = region.member(source).is_some() && region.cut_of(terrain, value).is_none();
                        is_total || awaits[source - self.start]
                    })
            };
            awaits[step - self.start] = terrain.node(step).reads().any(|(_, value)| is_awaited(value));
        }
        awaits
    }

    fn decide_fates(&mut self, terrain: &Terrain, region: &Region) {
        let awaits = self.awaiting_totals(terrain, region);
        let mut effects_are_early = false;
        for step in self.span().rev() {
            let node = terrain.node(step);
            let mut fate = self.fate(step);
            let member = region.member(step);
            if let Some(member) = member.filter(|_| !fate.is_early) {
                for (index, value) in node.results() {
                    if terrain.graph.is_output(value) || terrain.readers(value).any(|step| self.fate(step).is_late()) {
                        self.outputs.push((value, member.axis.outputs[index]));
                        fate.is_in_body = true;
                    }
                }
            } else if member.is_none() {
                let is_effect = !terrain.graph.site(terrain.id(step)).is_pure();
                fate.is_early |= (step < region.seed && !awaits[step - self.start]) || (is_effect && effects_are_early);
                effects_are_early |= is_effect && fate.is_early;
            }
            self.fates[step - self.start] = fate;

            let member = member.filter(|_| fate.is_in_body);
            for (slot, value) in node.reads() {
                let is_inner = member.is_some_and(|member| region.is_inner(terrain, member, slot, value));
                let cut = member.and_then(|member| member.cut(slot)).filter(|_| !is_inner);
                self.inputs.extend(cut.map(|cut| (value, cut.clone())));
                if let Some(source) = terrain.step_of(value).and_then(|step| step.checked_sub(self.start)) {
                    self.fates[source].is_in_body |= is_inner;
                    self.fates[source].is_early |= fate.is_early || (member.is_some() && !is_inner);
                }
            }
        }
        self.outputs.reverse();
        self.inputs
            .sort_by_key(|(value, cut)| (*value, cut.axis, cut.pace.clone()));
        self.inputs.dedup();
    }

    /// Finds the length that all outputs agree on, and the halo that keeps the edges of a window out of its chunk.
    fn measure_axis(&mut self, terrain: &Terrain, region: &Region) -> Option<()> {
        let extent = |value, cut: &Cut| &terrain.graph.type_of(value).shape[cut.axis];
        let units = |value, cut: &Cut| (extent(value, cut) - 1) / &cut.pace + 1;
        let joined: Vec<_> = self
            .outputs
            .iter()
            .filter_map(|&(v, _)| Some((v, region.cut_of(terrain, v)?)))
            .collect();
        let (value, cut) = joined
            .first()
            .copied()
            .or(self.inputs.first().map(|(value, cut)| (*value, cut)))?;
        if self.inputs.is_empty() {
            return None;
        }
        if self.body().all(|step| region[step].axis.halo.is_none()) {
            self.length = extent(value, cut) / &cut.pace;
            let mut ends = joined
                .iter()
                .copied()
                .chain(self.inputs.iter().map(|(value, cut)| (*value, cut)));
            return ends
                .all(|(value, cut)| &self.length * &cut.pace == *extent(value, cut))
                .then_some(());
        }

        if joined.len() != self.outputs.len() {
            return None;
        }
        self.length = units(value, cut);
        let spoiled = self.spoiled_edges(terrain, region)?;
        for (value, cut) in joined {
            if units(value, cut) != self.length {
                return None;
            }
            // Where the last unit is not full, every window comes out that much short.
            let pace = cut.pace.fixed()?;
            let missing = (&self.length * pace - extent(value, cut)).fixed().unwrap_or(pace - 1);
            for (side, spoiled) in [spoiled[&value][0], spoiled[&value][1] + missing as u64]
                .into_iter()
                .enumerate()
            {
                self.halo[side] = self.halo[side].max(spoiled.div_ceil(pace as u64));
            }
        }
        Some(())
    }

    /// For each value, the elements at the start and the end of a window that are wrong for want of their neighbours.
    fn spoiled_edges(&self, terrain: &Terrain, region: &Region) -> Option<FxHashMap<ValueId, [u64; 2]>> {
        let mut spoiled = FxHashMap::<ValueId, [u64; 2]>::default();
        for step in self.body() {
            let node = terrain.node(step);
            let member = &region[step];
            for (index, result) in node.results() {
                let to = member.outputs[index].as_ref()?.pace.fixed()? as u64;
                let mut edges = [0, 0];
                for (slot, value) in node.reads() {
                    let Some(cut) = member.cut(slot) else { continue };
                    let from = cut.pace.fixed()? as u64;
                    let given = spoiled
                        .get(&value)
                        .filter(|_| region.is_inner(terrain, member, slot, value));
                    for (side, given) in given.copied().unwrap_or_default().into_iter().enumerate() {
                        edges[side] = edges[side].max(match member.axis.halo {
                            Some(halo) => (given + halo.reach[side]).div_ceil(halo.stride) * halo.growth,
                            // The node works on whole steps of the coarser side.
                            None => given.div_ceil((from / to).max(1)) * (to / from).max(1),
                        });
                    }
                }
                spoiled.insert(result, edges);
            }
        }
        Some(spoiled)
    }
}
