//! A region's curve: the bytes that are live in its span, and what it adds to the cost, for each size of chunk.

use lowtide_core::ir::{BufferId, ValueId};
use lowtide_core::op::{Part, Prices};
use lowtide_core::{Target, Upkeep};
use lowtide_ops::Chunking;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::outline::Outline;
use super::region::Region;
use super::relay::Relay;
use super::survey::Survey;

/// The search for a size that divides the axis tries up to half as many chunks again, or half this many more.
const MORE_CHUNKS: u64 = 256;

#[derive(Clone)]
pub(super) struct Curve {
    length: u64,
    pub halo: [u64; 2],
    /// Where it keeps its halos, the units by which it starts early.
    pub warm_up: Option<u64>,
    /// The bytes that are live while it runs, however small the chunks are.
    pub base: u64,
    /// The bytes of the results that the target copies in order to join them, and of those that it copies twice.
    joined: u64,
    transposed: u64,
    /// The bytes of the results that take the place of dying operands, and so are not in `base`.
    overlap: u64,
    upkeep: Upkeep,
    /// The highest level of the other steps in its span, once they have made way.
    neighbours: u64,
    /// The peak of the body, were its window the whole axis.
    body: u64,
    nodes: usize,
    /// The cost that the chunks share out.
    work: f64,
    /// The cost that keeping halos adds to it.
    delay_work: f64,
    /// The bytes that every chunk reads in full, and those of them that are matrices.
    whole: u64,
    matrices: u64,
    /// The bytes that are cut or joined.
    copied: u64,
    prices: Prices,
}

impl Curve {
    pub fn of(survey: &Survey, region: &Region, outline: &Outline, target: &Target) -> Option<Self> {
        let length = u64::try_from(outline.length.at(survey.graph.sizes())?)
            .ok()
            .filter(|&length| length > 1)?;
        let mut joined = 0;
        let mut accumulated = 0;
        let mut transposed = 0;
        let mut in_order = 0;
        for &(value, part) in &outline.outputs {
            match part {
                Part::Along(axis) => {
                    joined += survey.bytes[value];
                    // Chunks that are stacked are joined a row at a time, and short rows take one more copy.
                    let shape = &survey.graph.type_of(value).shape;
                    if is_outermost(survey, value, axis) {
                        in_order += survey.bytes[value];
                    } else if target.joins_chunks() && shape[axis + 1..].iter().all(|dim| *dim == 1) {
                        transposed += survey.bytes[value];
                    }
                }
                _ => accumulated += survey.bytes[value],
            }
        }
        let cut: u64 = outline.inputs.iter().map(|&(value, _)| survey.bytes[value]).sum();
        let work = region.steps().map(|step| survey.costs[step]).sum();
        let nominal_work = region.steps().map(|step| survey.nominal_costs[step]).sum();
        let (held, surviving, mut neighbours) = LiveRoots::around(survey, region, outline);
        if target.joins_chunks() {
            // The operands are dead by the time that the chunks are copied into their whole.
            neighbours = neighbours.max(surviving + 2 * joined);
        }
        let mut overlap = 0;
        if target.frees_by_range() {
            let dying = outline.inputs.iter().filter(|(value, cut)| {
                survey.roots[*value].last_use < region.span().end && is_outermost(survey, *value, cut.axis)
            });
            overlap = dying
                .map(|&(value, _)| survey.roots[value].bytes)
                .sum::<u64>()
                .min(in_order)
                .min(held);
        }
        let mut upkeep = Upkeep::default();
        if target.budgets_resident() {
            let members: Vec<_> = region.steps().map(|step| survey.graph.site(survey.id(step))).collect();
            upkeep = target.upkeep(&members);
        }
        let totals = if target.joins_chunks() { 4 } else { 2 };
        Some(Self {
            length,
            halo: outline.halo,
            warm_up: None,
            base: survey.reserved + held + joined - overlap + totals * accumulated,
            overlap,
            upkeep,
            joined: if target.joins_chunks() { joined } else { 0 },
            transposed,
            neighbours: survey.reserved + neighbours,
            // A result trails its operand by a window, where the next window reaches back.
            body: body_peak(survey, region, outline) + if outline.halo == [0, 0] { 0 } else { overlap },
            nodes: region.count,
            work,
            delay_work: 0.0,
            whole: accumulated + region.steps().map(|step| region[step].whole_bytes).sum::<u64>(),
            matrices: region.steps().map(|step| region[step].matrix_bytes).sum(),
            copied: cut + joined + 2 * transposed,
            prices: target.prices().in_unit_of(work, nominal_work),
        })
    }

    /// The curve of the same region, where it keeps its halos.
    pub fn keeping(&self, survey: &Survey, relay: &Relay) -> Option<Self> {
        let mut curve = self.clone();
        curve.halo = [0, 0];
        curve.body -= self.overlap;
        curve.warm_up = Some(relay.warm_up);
        let mut widest_overlap = 0;
        for delay in &relay.delays {
            let bytes = survey.bytes[delay.value];
            let rows = survey.graph.type_of(delay.value).shape[delay.axis].at(survey.graph.sizes())?;
            let row = bytes / u64::try_from(rows).ok()?.max(1);
            let held = row * relay.held(delay) as u64;
            curve.base += held;
            curve.whole += held;
            curve.nodes += 1;
            curve.upkeep.region += self.upkeep.halo;
            // A delay copies its piece.
            curve.body = curve.body.max(2 * bytes);
            curve.delay_work += self.prices.byte * 2.0 * bytes as f64;
            widest_overlap = widest_overlap.max(row * delay.overlap as u64);
        }
        curve.base += widest_overlap;
        Some(curve)
    }

    /// The bytes that it holds or copies whole, which are few where its border is a good one.
    pub fn border(&self) -> u64 {
        self.base + self.overlap + self.joined + self.transposed
    }

    /// The bytes of the body at its peak, in chunks of this size.
    pub fn body_bytes(&self, size: u64) -> u64 {
        let window = self.length.min(size + self.halo[0] + self.halo[1]);
        (u128::from(self.body) * u128::from(window) / u128::from(self.length)) as u64
    }

    /// The highest level in the span, where the body takes this many bytes.
    pub fn level(&self, body_bytes: u64) -> u64 {
        self.neighbours.max(self.base + body_bytes)
    }

    /// The largest size that keeps to `level`, evened out over the chunks.
    ///
    /// A somewhat smaller one is better if it divides the axis, since then no chunk has to be padded or cropped.
    pub fn size_for(&self, level: u64) -> Option<u64> {
        if level < self.level(self.body_bytes(1)) {
            return None;
        }
        // The body's bytes are rounded down, so one more is still too few for a longer window.
        let room = u128::from(level - self.base + 1) * u128::from(self.length) - 1;
        let window = (room / u128::from(self.body.max(1))).min((self.length - 1).into()) as u64;
        let size = window
            .checked_sub(self.halo[0] + self.halo[1])
            .filter(|&size| size > 0)?;
        if let Some(warm_up) = self.warm_up {
            let length = self.length + warm_up;
            return Some(length.div_ceil(length.div_ceil(size)));
        }
        let fewest = self.length.div_ceil(size);
        let mut counts = fewest..=fewest + fewest.min(MORE_CHUNKS) / 2;
        let even = if self.halo == [0, 0] {
            counts.find(|&count| self.length.is_multiple_of(count))
        } else {
            None
        };
        Some(self.length.div_ceil(even.unwrap_or(fewest)))
    }

    /// The [size](Self::size_for) at which the body alone takes no more than this.
    pub fn size_within(&self, body_bytes: u64) -> Option<u64> {
        let alone = Self {
            base: 0,
            neighbours: 0,
            ..self.clone()
        };
        alone.size_for(body_bytes)
    }

    /// What the runtime keeps for it all the while, in chunks of this size.
    pub fn upkeep(&self, size: u64) -> u64 {
        let trips = (self.length + self.warm_up.unwrap_or(0)).div_ceil(size);
        self.upkeep.region + (trips - 1) * self.upkeep.trip
    }

    pub fn extra_cost(&self, size: u64) -> f64 {
        let mut length = self.length;
        let mut work = self.work;
        if let Some(warm_up) = self.warm_up {
            length = (length + warm_up).next_multiple_of(size);
            work = (work + self.delay_work) * length as f64 / self.length as f64;
        }
        let rereading = self.prices.rereading(self.whole, self.matrices);
        let trips = Chunking::overhead(self.prices, length, size, self.halo, self.nodes, work, rereading);
        self.prices.launch + self.prices.byte * self.copied as f64 + trips + (work - self.work)
    }
}

/// Whether the pieces of a value along this axis lie one after another.
fn is_outermost(survey: &Survey, value: ValueId, axis: usize) -> bool {
    survey.graph.type_of(value).shape[..axis].iter().all(|dim| *dim == 1)
}

/// Liveness within a region's span, in the order that its steps will have. It is worked out backwards from the end.
struct LiveRoots<'a> {
    survey: &'a Survey,
    end: usize,
    /// The roots that die within the span, and that a step passed so far reads.
    read: FxHashSet<ValueId>,
    idle_bytes: u64,
}

impl<'a> LiveRoots<'a> {
    /// The bytes of earlier values that are live while the region runs and after it, and the highest level of the other steps.
    fn around(survey: &'a Survey, region: &Region, outline: &Outline) -> (u64, u64, u64) {
        let end = region.span().end;
        let mut live = Self {
            survey,
            end,
            read: FxHashSet::with_capacity_and_hasher(region.span().len(), FxBuildHasher),
            idle_bytes: survey.entering[end],
        };
        let mut highest = 0;
        for &step in outline.after.iter().rev() {
            highest = highest.max(live.pass_step(step));
        }

        let mut operands = Vec::new();
        for step in region.steps() {
            live.pass_results(step);
            let outside = survey
                .node(step)
                .reads()
                .filter(|&(_, value)| !region.computes(survey, value));
            operands.extend(outside.map(|(_, value)| survey.root_of[value]));
        }
        let surviving = live.idle_bytes;
        operands.sort_unstable();
        operands.dedup();
        let mut woken = 0;
        for root in operands {
            live.pass_read(root);
            woken += survey.roots[root].bytes - survey.roots[root].idle_bytes;
        }
        let held = live.idle_bytes + woken;

        for &step in outline.before.iter().rev() {
            highest = highest.max(live.pass_step(step));
        }
        (held, surviving, highest)
    }

    /// Goes back over a step, and gives its level.
    fn pass_step(&mut self, step: usize) -> u64 {
        self.pass_results(step);
        for (_, value) in self.survey.node(step).reads() {
            self.pass_read(self.survey.root_of[value]);
        }
        self.survey.level(step, self.idle_bytes)
    }

    fn pass_results(&mut self, step: usize) {
        for (_, value) in self.survey.node(step).results() {
            if self.is_live(value) {
                self.idle_bytes -= self.survey.roots[value].idle_bytes;
            }
        }
    }

    fn pass_read(&mut self, root: ValueId) {
        if !self.is_live(root) {
            self.read.insert(root);
            self.idle_bytes += self.survey.roots[root].idle_bytes;
        }
    }

    fn is_live(&self, root: ValueId) -> bool {
        self.survey.roots[root].last_use >= self.end || self.read.contains(&root)
    }
}

/// A buffer of a region's body, with its first and last position among the members.
struct BodyBuffer {
    bytes: u64,
    first: usize,
    last: usize,
}

/// The most that is live in the body, where values share buffers as they do when they are whole.
fn body_peak(survey: &Survey, region: &Region, outline: &Outline) -> u64 {
    let mut buffers = FxHashMap::<BufferId, BodyBuffer>::with_capacity_and_hasher(region.count, FxBuildHasher);
    let mut touch = |value, bytes: u64, position: usize| {
        let new = BodyBuffer {
            bytes,
            first: position,
            last: position,
        };
        let buffer = buffers.entry(survey.aliasing.storage(value).buffer).or_insert(new);
        buffer.bytes = buffer.bytes.max(bytes);
        buffer.last = position;
    };
    let mut changes = vec![0_i64; region.count + 1];
    for &(value, _) in &outline.inputs {
        touch(value, survey.bytes[value], 0);
    }
    for (position, step) in region.steps().enumerate() {
        let node = survey.node(step);
        let member = &region[step];
        for (_, value) in node.reads().filter(|&(slot, _)| member.cut(slot).is_some()) {
            touch(value, 0, position);
        }
        for (_, value) in node.results().filter(|&(index, _)| member.outputs[index].is_some()) {
            touch(value, survey.roots[value].bytes, position);
        }
        let workspace = survey.liveness.workspace(survey.id(step)) as i64;
        changes[position] += workspace;
        changes[position + 1] -= workspace;
    }
    for &(value, _) in &outline.outputs {
        touch(value, 0, region.count - 1);
    }
    for buffer in buffers.into_values() {
        changes[buffer.first] += buffer.bytes as i64;
        changes[buffer.last + 1] -= buffer.bytes as i64;
    }
    let mut live = 0;
    let mut peak = 0;
    for change in changes {
        live += change;
        peak = peak.max(live);
    }
    peak as u64
}
