//! What a region would save and cost, for any size of chunk.

use lowtide_core::Target;
use lowtide_core::ir::ValueId;
use lowtide_core::op::{Part, Prices};
use lowtide_ops::Chunking;
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::Outline;
use super::region::Region;
use super::terrain::Terrain;

/// The search for a size that divides the axis tries up to half as many chunks again, or half this many more.
const MORE_CHUNKS: u64 = 256;

pub(super) struct Estimate {
    length: u64,
    halo: [u64; 2],
    /// The bytes of the earlier values that are live while it runs.
    pub held: u64,
    /// The bytes that are live however small the chunks are.
    base: u64,
    /// The peak of the body, were its window the whole axis.
    body: u64,
    nodes: usize,
    /// The cost that the chunks share out.
    work: f64,
    /// The bytes that every chunk reads in full.
    whole: u64,
    /// The cost of the members that also run whole, and of cutting and joining.
    outlay: f64,
    prices: Prices,
}

impl Estimate {
    pub fn of(terrain: &Terrain, region: &Region, outline: &Outline, target: &Target) -> Option<Self> {
        let graph = &terrain.graph;
        let mut work = 0.0;
        let mut whole = 0;
        let mut outlay = 0.0;
        let mut nominal_work = 0.0;
        for step in outline.body() {
            nominal_work += terrain.nominal_costs[step];
            whole += region[step].whole_bytes;
            work += terrain.costs[step];
            outlay += if outline.fate(step).is_early {
                terrain.costs[step]
            } else {
                0.0
            };
        }
        let bytes = |is_wanted: fn(Part) -> bool| -> u64 {
            outline
                .outputs
                .iter()
                .filter(|(_, part)| is_wanted(*part))
                .map(|&(value, _)| terrain.sizes[value])
                .sum()
        };
        let joined = bytes(|part| matches!(part, Part::Along(_)));
        let accumulated = bytes(|part| !matches!(part, Part::Along(_)));
        let cut: u64 = outline.inputs.iter().map(|&(value, _)| terrain.sizes[value]).sum();
        let held = held(terrain, region, outline);
        let prices = target.prices().in_unit_of(work, nominal_work);
        Some(Self {
            held,
            length: outline
                .length
                .at(graph.sizes())?
                .try_into()
                .ok()
                .filter(|&length| length > 1)?,
            halo: outline.halo,
            base: terrain.reserved + held + (joined + 2 * accumulated) * (1 + u64::from(target.joins_chunks())),
            body: body_peak(terrain, region, outline),
            nodes: outline.body().count(),
            work,
            whole: whole + accumulated,
            outlay: outlay + prices.byte * (cut + joined) as f64,
            prices,
        })
    }

    /// The bytes that are live while it runs, in chunks of this size.
    pub fn level(&self, size: u64) -> u64 {
        let window = self.length.min(size + self.halo[0] + self.halo[1]);
        self.base + (u128::from(self.body) * u128::from(window) / u128::from(self.length)) as u64
    }

    /// The largest size that keeps to `level`, evened out over the chunks.
    ///
    /// A somewhat smaller one is better if it divides the axis, since then no chunk has to be padded or cropped.
    pub fn size_for(&self, level: u64) -> Option<u64> {
        let window = u128::from(level.checked_sub(self.base)?) * u128::from(self.length) / u128::from(self.body.max(1));
        let size = (window.min((self.length - 1).into()) as u64).checked_sub(self.halo[0] + self.halo[1])?;
        let fewest = (size > 0).then(|| self.length.div_ceil(size))?;
        let even = (fewest..=fewest + fewest.min(MORE_CHUNKS) / 2)
            .find(|&count| self.length.is_multiple_of(count) && self.halo == [0, 0]);
        Some(self.length.div_ceil(even.unwrap_or(fewest)))
    }

    /// Whether chunking the body in its turn could get it down to `level`.
    pub fn leaves_room(&self, level: u64) -> bool {
        self.halo == [0, 0] && self.base + (self.level(1) - self.base) / 16 < level
    }

    pub fn extra_cost(&self, size: u64) -> f64 {
        self.outlay
            + Chunking::overhead(
                self.prices,
                self.length,
                size,
                self.halo,
                self.nodes,
                self.work,
                self.whole,
            )
    }
}

/// The bytes of the values that exist before the region, and that it or a later step needs.
fn held(terrain: &Terrain, region: &Region, outline: &Outline) -> u64 {
    let mut read = FxHashSet::default();
    let mut waiting = FxHashSet::default();
    let is_earlier = |home: ValueId| terrain.step_of(home).is_none_or(|step| outline.fate(step).is_early);
    for step in outline.span() {
        let node = terrain.node(step);
        let fate = outline.fate(step);
        for (slot, value) in node.reads() {
            if fate.is_in_body && !region.is_inner(terrain, &region[step], slot, value) {
                read.insert(terrain.homes[value]);
            } else if fate.is_late() && is_earlier(terrain.homes[value]) {
                waiting.insert(terrain.homes[value]);
            }
        }
    }
    let mut idle = terrain.entering[outline.start];
    for step in outline.span() {
        let is_needed = |home: &ValueId| read.contains(home) || waiting.contains(home);
        let born = terrain
            .node(step)
            .results()
            .map(|(_, value)| value)
            .filter(|_| outline.fate(step).is_early);
        let kept = born.filter(|home| is_needed(home) || terrain.ends[*home] >= outline.span().end);
        idle += kept.map(|home| terrain.idle_bytes[home]).sum::<u64>();
        let older = terrain.ending[step]
            .iter()
            .filter(|&&home| terrain.step_of(home) < Some(outline.start));
        idle -= older
            .filter(|home| !is_needed(home))
            .map(|&home| terrain.idle_bytes[home])
            .sum::<u64>();
    }
    idle + read
        .into_iter()
        .map(|home| terrain.bytes[home] - terrain.idle_bytes[home])
        .sum::<u64>()
}

/// The most that is live in the body, where values share buffers as they do when they are whole.
fn body_peak(terrain: &Terrain, region: &Region, outline: &Outline) -> u64 {
    let steps = outline.fates.len();
    // For each buffer, its bytes and its first and last step.
    let mut buffers = FxHashMap::default();
    let mut touch = |value, bytes: u64, at: usize| {
        let entry = buffers
            .entry(terrain.aliasing.storage(value).buffer)
            .or_insert((0, at, at));
        *entry = (bytes.max(entry.0), at.min(entry.1), at.max(entry.2));
    };
    let mut changes = vec![0_i64; steps + 1];
    for &(value, _) in &outline.inputs {
        touch(value, terrain.sizes[value], 0);
    }
    for step in outline.body() {
        let node = terrain.node(step);
        let member = &region[step];
        let at = step - outline.start;
        for (_, value) in node.reads().filter(|&(slot, _)| member.cut(slot).is_some()) {
            touch(value, 0, at);
        }
        for (_, value) in node.results().filter(|&(index, _)| member.outputs[index].is_some()) {
            touch(value, terrain.bytes[value], at);
        }
        changes[at] += terrain.liveness.workspace(terrain.id(step)) as i64;
        changes[at + 1] -= terrain.liveness.workspace(terrain.id(step)) as i64;
    }
    for &(value, _) in &outline.outputs {
        touch(value, 0, steps - 1);
    }
    for (bytes, first, last) in buffers.into_values() {
        changes[first] += bytes as i64;
        changes[last + 1] -= bytes as i64;
    }
    changes
        .into_iter()
        .fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change)))
        .1 as u64
}
