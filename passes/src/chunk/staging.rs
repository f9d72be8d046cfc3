//! Chunks the steps that are too large for the main space by themselves, where a later pass can move all else away.
//!
//! A region can then take its windows from another space and put its chunks there, so that it needs room only for its
//! body and for what it reads whole. Regions grow as they otherwise do, but are judged by their traffic, and the
//! cheapest [cover](super::cover) of the large steps wins. Where no single axis will do, a step is cut along one, and its
//! body is planned in the same way.

use lowtide_core::Result;
use lowtide_core::ir::{Graph, NodeId, Space, ValueId};
use lowtide_core::op::{Part, Prices};
use lowtide_core::pass::Context;
use rustc_hash::FxHashSet;

use super::cover::{Offer, cheapest};
use super::curve::Curve;
use super::emit::{Emitter, emit_all};
use super::frontier::Search;
use super::outline::Outline;
use super::region::{Growth, Region};
use super::relay::Relay;
use super::shapes::with_shapes_from_inputs;
use super::survey::{Counting, Survey};

/// The most members of a region.
const MAX_MEMBERS: usize = 24;
/// The most members of one whose body is chunked in its turn, and how deep that goes.
const MAX_NESTED_MEMBERS: usize = 3;
const MAX_DEPTH: usize = 3;
/// One part in this many of the budget is left for the padding and the gaps in an arena.
const HEADROOM: u64 = 32;
/// A region that takes a sum in another order counts this many times its cost, and so is a last resort.
const REORDERING_PENALTY: f64 = 1000.0;
/// The work of the whole search. Each large step is tried by itself even when that is spent.
const WORK: u64 = 3_000_000_000;
/// The work of judging a region, for each member, and of writing one out.
const WORK_PER_MEMBER: u64 = 3_000;
const WORK_PER_TRIAL: u64 = 1_000_000;

/// The better of a plan for one memory, if there is one, and the plan that streams.
pub(super) fn better_plan(cx: &Context, plain: Option<Graph>) -> Result<Option<Graph>> {
    let Some(budget) = cx.goal().bytes else {
        return Ok(plain);
    };
    let sharing = cx.sharing_to_come();
    let search = &mut Search {
        settings: cx.settings().clone(),
        sharing: sharing.as_ref(),
        counting: Counting::All,
        work: &mut cx.work(WORK),
        dim: super::free_dimension(cx.graph()),
        is_in_region: false,
    };
    let graph = with_shapes_from_inputs(cx.graph());
    let Some((mut staged, _)) = plan(search, &graph, budget - budget / HEADROOM, 1) else {
        return Ok(plain);
    };
    if staged == graph {
        return Ok(plain);
    }
    staged.edit().remove_dead_code();
    let rank = |graph: &Graph| {
        let figures = cx.outlook(graph.clone())?;
        Ok::<_, lowtide_core::Error>(cx.goal().rank(figures.peak, figures.cost.unwrap_or(0.0)))
    };
    let is_better = rank(&staged)? < rank(plain.as_ref().unwrap_or(cx.graph()))?;
    Ok(if is_better { Some(staged) } else { plain })
}

/// The graph in which no step needs more than `room`, and an estimate of what that adds to its cost.
///
/// At the top, steps that cannot be helped are left as they are. In a body, one such step means that there is no plan.
fn plan(search: &mut Search, graph: &Graph, room: u64, depth: usize) -> Option<(Graph, f64)> {
    let survey = search.survey(graph);
    let prices = search.settings.target.prices();
    let spaces = graph.spaces().iter().filter(|space| &*space.name != Space::MAIN);
    let price = |space: &Space| (!space.is_backing(), space.transfer_cost(1, 0, prices));
    let space = spaces.min_by(|a, b| price(a).partial_cmp(&price(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    let mut stager = Stager {
        needs: survey.steps().map(|step| need(&survey, step)).collect(),
        survey: &survey,
        graph,
        scratch: graph.clone(),
        room,
        depth,
        space,
        prices,
        stages: Vec::new(),
    };
    stager.find_stages(search);
    loop {
        let (chosen, cost) = stager.cover()?;
        let mut are_sound = true;
        for &position in &chosen {
            are_sound &= stager.confirm(search, position);
        }
        if are_sound {
            return Some((stager.apply(search, &chosen).ok()?, cost));
        }
    }
}

/// The bytes that a value takes in the main space while it is used there.
fn counted_bytes(survey: &Survey, value: ValueId) -> u64 {
    let buffer = survey.aliasing.buffer_of(value);
    let is_reachable = &*buffer.space != Space::MAIN && survey.graph.is_direct(&buffer.space);
    if is_reachable || survey.graph.is_immediate(buffer.opener) {
        0
    } else {
        survey.bytes[value]
    }
}

/// The bytes that a step needs by itself. One with subgraphs is left to the pass that spills.
fn need(survey: &Survey, step: usize) -> u64 {
    let site = survey.graph.site(survey.id(step));
    let node = site.node();
    if site.is_constant() || site.is_move() || (!node.bodies.is_empty() && site.group().is_none()) {
        return 0;
    }
    let fresh = node.results().filter(|&(index, _)| node.share(index).is_none());
    let operands = node.reads().filter(|&(slot, _)| !site.reads_only_sizes(slot));
    let values: FxHashSet<_> = operands.chain(fresh).map(|(_, value)| value).collect();
    let bytes: u64 = values.into_iter().map(|value| counted_bytes(survey, value)).sum();
    bytes + survey.liveness.workspace(survey.id(step))
}

/// A region with a size of chunk.
struct Stage {
    region: Region,
    size: u64,
    keeps_halos: bool,
    /// The bytes that are left for its workspace.
    room: u64,
    cost: f64,
    /// Its body, if that is chunked in its turn.
    body: Option<Graph>,
    /// Whether it fits once it is written out, if that has been tried.
    is_sound: Option<bool>,
}

struct Stager<'a> {
    survey: &'a Survey,
    graph: &'a Graph,
    /// Where regions are written out on trial.
    scratch: Graph,
    needs: Vec<u64>,
    room: u64,
    depth: usize,
    space: &'a Space,
    prices: Prices,
    stages: Vec<Stage>,
}

impl Stager<'_> {
    fn large_steps(&self) -> Vec<usize> {
        self.survey
            .steps()
            .filter(|&step| self.needs[step] > self.room)
            .collect()
    }

    fn find_stages(&mut self, search: &mut Search) {
        let mut seen = FxHashSet::default();
        for seed in self.large_steps() {
            let mut small = Vec::new();
            let mut is_served = false;
            for way in self.survey.ways(seed) {
                let mut growth = Growth::new(self.survey, seed, way.clone());
                loop {
                    let region = &growth.region;
                    let cuts: Vec<_> = region
                        .steps()
                        .map(|step| (step, region[step].axis.operands.clone()))
                        .collect();
                    let is_new = seen.insert(cuts);
                    if is_new || region.count == 1 {
                        let first = self.stages.len();
                        self.add_flat_stages(search, region);
                        for position in (first..self.stages.len()).filter(|_| region.count == 1) {
                            is_served |= !self.sums(region) && self.confirm(search, position);
                        }
                    }
                    if region.count <= MAX_NESTED_MEMBERS {
                        small.push(region.clone());
                    }
                    let goes_on =
                        region.count < MAX_MEMBERS && search.work.spend(WORK_PER_MEMBER * region.count as u64);
                    if !goes_on || growth.grow(|region| Outline::of(self.survey, region)).is_none() {
                        break;
                    }
                }
            }
            if !is_served && self.depth < MAX_DEPTH {
                for region in small {
                    self.add_nested_stages(search, &region);
                }
            }
        }
    }

    fn sums(&self, region: &Region) -> bool {
        Outline::of(self.survey, region).is_some_and(|outline| outline.sums())
    }

    /// The outline and the curve of a region, unless it is not allowed or leaves a large step in its span uncut.
    fn judge(&self, search: &Search, region: &Region) -> Option<(Outline, Curve)> {
        let outline = Outline::of(self.survey, region)?;
        let others = outline.before.iter().chain(&outline.after);
        if (search.settings.exact && outline.sums()) || others.clone().any(|&step| self.needs[step] > self.room) {
            return None;
        }
        if !region.suits(self.survey, search.settings.target) {
            return None;
        }
        // Cutting a window again is no better than a shorter window.
        let shortened = |name: &str| search.dim.starts_with(name).then(|| 0.into());
        if outline.length.substitute(&shortened) != outline.length {
            return None;
        }
        let curve = Curve::of(self.survey, region, &outline, search.settings.target)?;
        Some((outline, curve))
    }

    /// The bytes of what the members read whole.
    fn captured_bytes(&self, region: &Region) -> u64 {
        let mut captured = FxHashSet::default();
        for step in region.steps() {
            let reads = self.survey.node(step).reads();
            captured.extend(
                reads
                    .filter(|&(slot, _)| region[step].cut(slot).is_none())
                    .map(|(_, value)| value),
            );
        }
        captured
            .into_iter()
            .map(|value| counted_bytes(self.survey, value))
            .sum()
    }

    fn border(&self, outline: &Outline) -> Border {
        let survey = self.survey;
        let mut border = Border::default();
        for &(value, _) in &outline.inputs {
            // A weight is loaded once in any case.
            let is_stored = survey.graph.space_of(value) == Space::WEIGHTS;
            border.cut += if is_stored { 0 } else { counted_bytes(survey, value) };
        }
        let joins = outline.outputs.iter().all(|(_, part)| matches!(part, Part::Along(_)));
        let results = outline.outputs.iter().map(|&(value, _)| survey.bytes[value]).sum();
        if joins && self.space.is_backing() {
            border.joined = results;
        } else {
            border.held = results;
        }
        if !self.space.is_backing() {
            border.held += std::mem::take(&mut border.cut);
        }
        border
    }

    /// Adds a region that computes its halos again, and one that keeps them.
    fn add_flat_stages(&mut self, search: &Search, region: &Region) -> Option<()> {
        let (outline, curve) = self.judge(search, region)?;
        self.stages.extend(self.flat_stage(region, &outline, &curve, 0));
        if outline.halo != [0, 0] && self.depth == 1 {
            let keeping = curve.keeping(self.survey, &Relay::of(self.survey, region, &outline)?)?;
            self.stages
                .extend(self.flat_stage(region, &outline, &keeping, keeping.base - curve.base));
        }
        Some(())
    }

    /// The bytes of a region's operands that a small step makes, and of its results that one reads.
    ///
    /// Such a step works in the main space, so streaming these takes a store or a load besides.
    fn bytes_for_small_steps(&self, region: &Region, outline: &Outline) -> [u64; 2] {
        let survey = self.survey;
        let is_small = |step: usize| region.member(step).is_none() && self.needs[step] <= self.room;
        let made = outline
            .inputs
            .iter()
            .filter(|(value, _)| survey.step_of(*value).is_some_and(is_small));
        let read = outline
            .outputs
            .iter()
            .filter(|(value, _)| survey.readers(*value).any(is_small));
        [
            made.map(|&(value, _)| survey.bytes[value]).sum(),
            read.map(|&(value, _)| survey.bytes[value]).sum(),
        ]
    }

    /// The cheapest size for a region, with its operands and its results in the main space or streamed.
    fn flat_stage(&self, region: &Region, outline: &Outline, curve: &Curve, kept_bytes: u64) -> Option<Stage> {
        let Border { cut, joined, held } = self.border(outline);
        let length = outline.length.at(self.survey.graph.sizes())? as u64;
        let captured = self.captured_bytes(region);
        let [stored, loaded] = self.bytes_for_small_steps(region, outline);
        let mut best = None::<Stage>;
        for (read, written) in [(cut, joined), (cut, 0), (0, joined), (0, 0)] {
            let room = self
                .room
                .saturating_sub(captured + held + (cut - read) + (joined - written));
            let Some(size) = curve.size_within(room.saturating_sub(kept_bytes)) else {
                continue;
            };
            let trips = length.div_ceil(size);
            let windows = match curve.halo {
                [0, 0] => length,
                [before, after] => trips * length.min(before + size + after),
            };
            let bytes = (read as f64 * windows as f64 / length as f64) as u64 + written;
            let bytes = bytes + stored.min(read) + loaded.min(written);
            let streams = u64::from(read > 0) + u64::from(written > 0);
            let traffic = self.space.transfer_cost(bytes, trips * streams, self.prices);
            let cost = penalized(outline, curve.extra_cost(size) + traffic);
            if best.as_ref().is_none_or(|best| cost < best.cost) {
                best = Some(Stage {
                    region: region.clone(),
                    size,
                    keeps_halos: curve.warm_up.is_some(),
                    room,
                    cost,
                    body: None,
                    is_sound: None,
                });
            }
        }
        best
    }

    /// Adds the region with the largest size, of halves and quarters and so on, at which its body can be planned.
    fn add_nested_stages(&mut self, search: &mut Search, region: &Region) -> Option<()> {
        let (outline, curve) = self.judge(search, region)?;
        let Border { cut, joined, held } = self.border(&outline);
        let room = self.room.checked_sub(held)?;
        let length = outline.length.at(self.survey.graph.sizes())? as u64;
        let mut size = length;
        let mut best = f64::INFINITY;
        while size > 1 && (region.count == 1 || !search.work.is_spent()) {
            size = size.div_ceil(2);
            let (owner, body) = self.write_out(search, region, size, false)?;
            let mut inner = search.for_body(&self.scratch.site(owner));
            let Some((body, inner_cost)) = plan(&mut inner, &body, room, self.depth + 1) else {
                continue;
            };
            let trips = length.div_ceil(size);
            let moved = cut + joined + (trips - 1) * self.captured_bytes(region);
            let traffic = self.space.transfer_cost(moved, trips, self.prices);
            let cost = penalized(&outline, curve.extra_cost(size) + traffic + trips as f64 * inner_cost);
            if cost >= best {
                break;
            }
            best = cost;
            self.stages.push(Stage {
                region: region.clone(),
                size,
                keeps_halos: false,
                room,
                cost,
                body: Some(body),
                is_sound: Some(true),
            });
        }
        Some(())
    }

    /// Writes a region into the graph that is thrown away, and gives its node and its body.
    fn write_out(
        &mut self,
        search: &mut Search,
        region: &Region,
        size: u64,
        keeps_halos: bool,
    ) -> Option<(NodeId, Graph)> {
        search.work.spend(WORK_PER_TRIAL);
        let emitter = Emitter::new(self.survey, region, &search.dim, size, keeps_halos)?;
        let results = emitter.add(&mut self.scratch.edit()).ok()?;
        let id = self.scratch.producer(results.first()?.1)?;
        Some((id, Graph::clone(self.scratch.node(id).bodies.values().next()?)))
    }

    /// Measures the body of a stage, makes its chunks smaller if they must be, and says whether it fits.
    fn confirm(&mut self, search: &mut Search, position: usize) -> bool {
        while self.stages[position].is_sound.is_none() {
            let Stage {
                size,
                room,
                keeps_halos,
                ..
            } = self.stages[position];
            let region = self.stages[position].region.clone();
            let peak = self.write_out(search, &region, size, keeps_halos).map(|(id, body)| {
                let site = self.scratch.site(id);
                search.settings.target.scratch(&site) + search.for_body(&site).survey(&body).peak()
            });
            let stage = &mut self.stages[position];
            match peak {
                Some(peak) if peak <= room => stage.is_sound = Some(true),
                Some(_) if size > 1 => stage.size -= size.div_ceil(8),
                _ => stage.is_sound = Some(false),
            }
        }
        self.stages[position].is_sound == Some(true)
    }

    /// The cheapest stages that take in all the large steps, from the last to the first, and their cost.
    fn cover(&self) -> Option<(Vec<usize>, f64)> {
        let mut offers = Vec::new();
        for (position, stage) in self.stages.iter().enumerate() {
            if stage.is_sound != Some(false) {
                offers.push(Offer {
                    span: stage.region.span(),
                    level: 0,
                    cost: stage.cost,
                    means: position,
                });
            }
        }
        offers.sort_by_key(|offer| offer.span.end);
        let mut needs = self.needs.clone();
        loop {
            match cheapest(&needs, &offers, self.room) {
                Ok(cover) => return Some((cover.means, cover.cost)),
                Err(step) if self.depth == 1 => needs[step] = 0,
                Err(_) => return None,
            }
        }
    }

    fn apply(&self, search: &Search, chosen: &[usize]) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let mut emitters = Vec::new();
        let mut bodies = Vec::new();
        for stage in chosen.iter().map(|&position| &self.stages[position]) {
            let Some(outline) = Outline::of(self.survey, &stage.region) else {
                continue;
            };
            let name = self.graph.name_of(outline.outputs[0].0);
            bodies.extend(stage.body.clone().map(|body| (name, body)));
            emitters.extend(Emitter::new(
                self.survey,
                &stage.region,
                &search.dim,
                stage.size,
                stage.keeps_halos,
            ));
        }
        let mut edit = graph.edit();
        emit_all(&mut edit, self.survey, &emitters)?;
        for (name, planned) in bodies {
            let Some(id) = edit.graph().find(name).and_then(|result| edit.graph().producer(result)) else {
                continue;
            };
            edit.edit_bodies(id, |body| body.replace_graph(planned.clone()));
        }
        if !emitters.is_empty() {
            edit.remove_dead_nodes();
            edit.finish()?;
        }
        Ok(graph)
    }
}

/// The bytes on a region's border.
#[derive(Default)]
struct Border {
    /// Of the operands that can be streamed, without the weights.
    cut: u64,
    /// Of the results that can be streamed.
    joined: u64,
    /// Of what must be in the main space, whole.
    held: u64,
}

fn penalized(outline: &Outline, cost: f64) -> f64 {
    if outline.sums() {
        REORDERING_PENALTY * cost
    } else {
        cost
    }
}
