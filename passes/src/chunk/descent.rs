//! Brings every step of a graph down to a level, one region after another.
//!
//! It goes from the last step to the first. A later region may rebuild a value rather than wait for it, which shortens
//! that value's life and so spares the steps before it. Where a step cannot be lowered at a bearable cost, the
//! regions after it may be waiting for too much, so they are taken back one by one and made to hold less or cover more.

use std::collections::VecDeque;

use lowtide_core::analysis::{Analyses, Timeline};
use lowtide_core::ir::Graph;
use lowtide_core::op::Part;
use lowtide_core::pass::{Change, SharingToCome};
use lowtide_core::{Result, Settings, Work};
use lowtide_ops::Chunking;

use super::emit::Emitter;
use super::estimate::Estimate;
use super::outline::Outline;
use super::region::{Growth, Region};
use super::terrain::{Counting, Terrain};

/// A region goes on growing until it has this many members more than twice those of the best one so far.
const PATIENCE: usize = 64;

/// The work of judging a region, for each step in its span, and of surveying the graph, for each of its steps.
const WORK_PER_SPAN: u64 = 100;
const WORK_PER_STEP: u64 = 6_000;

/// How many regions one descent may take back, and how many it tries at one stage.
const RETREATS: usize = 12;
const TRIES: usize = 4;

/// How often a region is built again with smaller chunks, where the estimate of its body was too low.
const CORRECTIONS: usize = 3;

pub(super) struct Descent {
    pub work: Work,
    pub sharing: Option<SharingToCome>,
    /// The name for the length of a window, which nested regions extend.
    pub dim: String,
    /// Why the last descent that failed did so: the node, and the reason.
    pub obstacle: Option<(String, String)>,
}

/// What a descent is to reach.
#[derive(Clone, Copy)]
pub(super) struct Aim {
    pub level: u64,
    pub counting: Counting,
    pub max_cost: f64,
}

/// A graph on the way down.
struct Stage {
    graph: Graph,
    terrain: Terrain,
    /// Of each region that was tried here, the bytes that it held of earlier values, and those that it took off.
    tried: Vec<(u64, u64)>,
}

impl Stage {
    /// Whether a region would leave the steps before it an easier task than each that has failed them.
    fn is_new(&self, held: u64, excess: u64) -> bool {
        self.tried
            .iter()
            .all(|&(old_held, old_excess)| held < old_held - old_held / 8 || excess > old_excess + old_excess / 16)
    }
}

struct Candidate {
    region: Region,
    estimate: Estimate,
    size: u64,
    /// The bytes by which its steps are above the level, in all.
    excess: u64,
    /// Whether it reaches the level only if its body is chunked too, and its cost for each byte that it takes off.
    rank: (bool, f64),
}

impl Descent {
    pub fn survey(&mut self, graph: &Graph, settings: &Settings, counting: Counting) -> Terrain {
        let planned = if let Some(sharing) = &self.sharing {
            sharing.applied_to(graph, settings, Change::Peak)
        } else {
            let mut settled = graph.clone();
            settled.edit().clear_storage();
            settings.target.settle(&mut settled);
            settled
        };
        self.work.spend(
            WORK_PER_STEP
                * graph
                    .with_bodies()
                    .iter()
                    .map(|g| g.nodes().count() as u64)
                    .sum::<u64>(),
        );
        Terrain::new(planned, settings, counting)
    }

    fn stage(&mut self, graph: Graph, settings: &Settings, aim: Aim) -> Stage {
        Stage {
            terrain: self.survey(&graph, settings, aim.counting),
            graph,
            tried: Vec::new(),
        }
    }

    /// The graph with no step above the level, and its peak.
    pub fn reach(&mut self, graph: &Graph, settings: &Settings, aim: Aim) -> Result<Option<(Graph, u64)>> {
        let mut stage = self.stage(graph.clone(), settings, aim);
        let mut earlier = VecDeque::new();
        let mut retreats = 0;
        loop {
            let terrain = &stage.terrain;
            let step = (0..terrain.costs.len()).rfind(|&step| terrain.levels[step] > aim.level);
            let is_too_costly = terrain.costs.iter().sum::<f64>() > aim.max_cost;
            let is_nested = step.is_some_and(|step| {
                !terrain.node(step).bodies.is_empty() && terrain.graph.site(terrain.id(step)).group().is_none()
            });
            let lowered = match step {
                _ if is_too_costly => self.give_up(terrain, step, "smaller chunks would cost more than is allowed"),
                None => return Ok((terrain.peak() <= aim.level).then(|| (stage.graph, stage.terrain.peak()))),
                _ if self.work.is_spent() => return Ok(self.give_up(terrain, step, "the effort is spent")),
                Some(step) if is_nested => self.lower_bodies(&stage, step, settings, aim)?,
                Some(step) => self.lower(&mut stage, step, settings, aim),
            };
            match lowered {
                Some(lowered) if is_nested => stage = lowered,
                Some(lowered) => {
                    earlier.push_front(std::mem::replace(&mut stage, lowered));
                    earlier.truncate(RETREATS);
                }
                None => {
                    // Where many regions have run up the cost, the last few are not to blame. A body is slow to redo.
                    let is_hopeless = (is_nested && retreats > 0) || (is_too_costly && earlier.len() > RETREATS / 3);
                    let before =
                        std::iter::from_fn(|| earlier.pop_front()).find(|stage: &Stage| stage.tried.len() < TRIES);
                    let Some(before) = before.filter(|_| retreats < RETREATS && !is_hopeless) else {
                        return Ok(None);
                    };
                    stage = before;
                    retreats += 1;
                }
            }
        }
    }

    fn give_up<T>(&mut self, terrain: &Terrain, step: Option<usize>, reason: impl ToString) -> Option<T> {
        let step = step
            .or(terrain.levels.iter().position(|&level| level == terrain.peak()))
            .filter(|&s| s < terrain.costs.len());
        self.obstacle = step.map(|step| (terrain.graph.label(terrain.id(step)).into(), reason.to_string()));
        None
    }

    fn lower_bodies(&mut self, stage: &Stage, step: usize, settings: &Settings, aim: Aim) -> Result<Option<Stage>> {
        let terrain = &stage.terrain;
        let id = terrain.id(step);
        let inner = settings.for_body();
        let mut graph = stage.graph.clone();
        let peaks = terrain
            .node(step)
            .bodies
            .values()
            .map(|body| Analyses::new(body, &inner).get::<Timeline>().peak());
        let Some(level @ 1..) = peaks
            .max()
            .and_then(|peak| peak.checked_sub(terrain.levels[step] - aim.level))
        else {
            return Ok(self.give_up(terrain, Some(step), "what it needs whole is too large"));
        };
        for (name, body) in graph.node(id).bodies.clone() {
            self.dim.push('_');
            let lowered = self.reach(
                &body,
                &inner,
                Aim {
                    level,
                    counting: Counting::All,
                    ..aim
                },
            );
            self.dim.pop();
            let Some((mut lowered, _)) = lowered? else {
                return Ok(None);
            };
            lowered.edit().finish()?;
            graph.edit().set_body(id, &name, lowered);
        }
        Ok(Some(self.stage(graph, settings, aim)))
    }

    /// Chunks the best region around a step that has not been tried.
    fn lower(&mut self, stage: &mut Stage, step: usize, settings: &Settings, aim: Aim) -> Option<Stage> {
        let terrain = &stage.terrain;
        let mut candidates = Vec::new();
        for seed in terrain.seeds(step) {
            for way in terrain.ways(seed) {
                candidates.extend(self.best_region(stage, Growth::new(terrain, seed, way), settings, aim));
            }
        }
        candidates.sort_by(|a, b| a.rank.0.cmp(&b.rank.0).then(a.rank.1.total_cmp(&b.rank.1)));
        let mut reason = match terrain.ways(step) {
            [] => "it has no axis to cut".to_owned(),
            _ if settings.exact => "what must stay whole is too large, along each axis that --exact lets it cut".into(),
            _ => "along each of its axes, what must stay whole is too large".into(),
        };
        for candidate in candidates {
            let traits = (candidate.estimate.held, candidate.excess);
            match self.apply(stage, candidate, settings, aim) {
                Ok(lowered) => {
                    stage.tried.push(traits);
                    return Some(lowered);
                }
                Err(error) => reason = error.message().into(),
            }
        }
        // The step that forced a retreat is the obstacle.
        if stage.tried.is_empty() {
            self.give_up(terrain, Some(step), reason)
        } else {
            None
        }
    }

    fn best_region(&mut self, stage: &Stage, mut growth: Growth, settings: &Settings, aim: Aim) -> Option<Candidate> {
        let terrain = &stage.terrain;
        let work = &mut self.work;
        let mut judge = |region: &Region| {
            if !work.spend(WORK_PER_SPAN * terrain.breadth(&region.span)) {
                return None;
            }
            let outline = Outline::of(terrain, region)?;
            let is_exact = outline
                .outputs
                .iter()
                .all(|(_, part)| !matches!(part, Part::Sum | Part::Mean));
            if !is_exact && settings.exact {
                return None;
            }
            let dropped = outline.body().filter(|&step| !outline.fate(step).is_early);
            let excess: u64 = dropped.map(|step| terrain.levels[step].saturating_sub(aim.level)).sum();
            Some((Estimate::of(terrain, region, &outline, settings.target)?, excess))
        };
        let mut best = None::<Candidate>;
        let mut verdict = judge(&growth.region);
        loop {
            if let Some((estimate, excess @ 1..)) =
                verdict.filter(|(estimate, excess)| stage.is_new(estimate.held, *excess))
            {
                let size = estimate.size_for(aim.level);
                let rank = (size.is_none(), estimate.extra_cost(size.unwrap_or(1)) / excess as f64);
                if (size.is_some() || estimate.leaves_room(aim.level))
                    && best.as_ref().is_none_or(|best| rank < best.rank)
                {
                    best = Some(Candidate {
                        region: growth.region.clone(),
                        estimate,
                        size: size.unwrap_or(1),
                        excess,
                        rank,
                    });
                }
            }
            let is_stale = |best: &Candidate| growth.region.count > 2 * best.region.count + PATIENCE;
            verdict = if best.as_ref().is_some_and(is_stale) {
                None
            } else {
                growth.grow(&mut judge)
            };
            if verdict.is_none() {
                return best;
            }
        }
    }

    fn apply(&mut self, stage: &Stage, candidate: Candidate, settings: &Settings, aim: Aim) -> Result<Stage> {
        let Stage { graph, terrain, .. } = stage;
        let Candidate {
            region,
            estimate,
            mut size,
            ..
        } = candidate;
        let outline = &Outline::of(terrain, &region).unwrap_or_else(|| unreachable!("a candidate has been outlined"));
        for attempt in 0.. {
            let parts = outline.outputs.iter().map(|&(_, part)| part).collect();
            let chunking = Chunking::new(&self.dim, outline.length.clone(), size, outline.halo, parts);
            let mut chunked = graph.clone();
            let result = Emitter {
                terrain,
                region: &region,
                outline,
                chunking,
            }
            .emit(&mut chunked.edit())?;
            chunked.edit().remove_dead_nodes();
            let after = self.stage(chunked, settings, aim);
            let level = after
                .terrain
                .step_of(result)
                .map_or(0, |step| after.terrain.levels[step]);
            let smaller = estimate
                .level(size)
                .checked_sub(level.saturating_sub(aim.level))
                .and_then(|level| estimate.size_for(level));
            match smaller.filter(|_| level > aim.level && size > 1 && attempt < CORRECTIONS) {
                Some(smaller) => size = smaller.min(size - 1),
                None => return Ok(after),
            }
        }
        unreachable!("the last attempt is kept")
    }
}
