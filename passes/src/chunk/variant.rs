//! One form of the graph, with all that can be chunked in it, and the plans that come of that.

use std::collections::BTreeMap;

use lowtide_core::Result;
use lowtide_core::ir::{Graph, NodeId};
use rustc_hash::FxHashSet;

use super::candidates::{self, Candidate};
use super::cover::{Cover, Offer, cheapest};
use super::emit::{Emitter, emit_all};
use super::frontier::{Frontier, Search};
use super::survey::Survey;

/// Each plan aims lower than the one before by at least one part in this many.
const LEVEL_STEP: u64 = 64;
/// Chunking the body of a region in its turn is hoped to leave one part in this many of it.
const NESTING_GAIN: u64 = 8;
/// A region that is opened has chunks of this many times its halo.
const HALOS_IN_OPENING: u64 = 8;

/// One thing that a plan does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// Cuts a candidate into chunks of this size.
    Cut { candidate: usize, size: u64 },
    /// Cuts a candidate as finely as its halo bears, so that its body can be cut along another axis.
    Open { candidate: usize, size: u64 },
    /// Brings the subgraphs of a step down to this level.
    Descend { step: usize, level: u64 },
}

/// A step with subgraphs.
struct Nest {
    /// The bytes that are live besides those of a subgraph.
    outside: u64,
    /// How often the subgraphs run.
    trips: f64,
    bodies: BTreeMap<String, Frontier>,
}

pub(super) struct Variant {
    pub graph: Graph,
    pub survey: Survey,
    /// Copies that a runtime would merge back with their originals, unless they lie in a region.
    pub must_be_cut: FxHashSet<NodeId>,
    candidates: Vec<Candidate>,
    /// For each candidate that has been tried, whether it can be written.
    is_writable: Vec<Option<bool>>,
    /// Where they are tried.
    scratch: Option<Graph>,
    nests: BTreeMap<usize, Nest>,
    dim: String,
    /// What a byte of [upkeep](Self::upkeep) counts for in the cost of a cover.
    pub price_of_upkeep: f64,
}

impl Variant {
    pub fn new(search: &mut Search, graph: Graph, must_be_cut: FxHashSet<NodeId>) -> Self {
        let survey = search.survey(&graph);
        let mut candidates = candidates::find(&survey, &search.settings, &must_be_cut, search.work);
        candidates.sort_by_key(|candidate| candidate.region.span().end);
        let nests = survey
            .steps()
            .filter_map(|step| Some((step, Nest::of(search, &graph, &survey, step)?)))
            .collect();
        let is_writable = vec![None; candidates.len()];
        Self {
            scratch: None,
            graph,
            survey,
            must_be_cut,
            candidates,
            is_writable,
            nests,
            dim: search.dim.clone(),
            price_of_upkeep: 0.0,
        }
    }

    /// The cheapest cover for each level from the peak down, and the step at which none went lower.
    ///
    /// With `opens`, some of them are only hopes, which hold an [`Action::Open`].
    pub fn covers(&mut self, opens: bool) -> (Vec<Cover<Action>>, Option<usize>) {
        let mut levels = self.survey.levels.clone();
        for step in self
            .survey
            .steps()
            .filter(|&step| self.must_be_cut.contains(&self.survey.id(step)))
        {
            levels[step] = u64::MAX;
        }
        let mut covers = Vec::new();
        let mut limit = self.survey.peak();
        let mut offers = self.offers(limit, opens);
        loop {
            let cover = match cheapest(&levels, &offers, limit) {
                Ok(cover) => cover,
                Err(step) => return (covers, Some(step).filter(|step| self.survey.steps().contains(step))),
            };
            if !self.try_writing(&cover.means) {
                offers = self.offers(limit, opens);
                continue;
            }
            let Some(lower) = cover.level.checked_sub(1) else {
                return (covers, None);
            };
            limit = lower.min(limit - limit.saturating_sub(self.survey.reserved) / LEVEL_STEP);
            covers.push(cover);
            offers = offers
                .iter()
                .filter_map(|offer| self.renewed(offer, limit, opens))
                .collect();
        }
    }

    /// What the runtime keeps for the regions of a plan all the while.
    pub fn upkeep(&self, actions: &[Action]) -> u64 {
        let regions = actions.iter().filter_map(|action| action.region());
        regions
            .map(|(candidate, size)| self.candidates[candidate].curve.upkeep(size))
            .sum()
    }

    /// Whether some candidate has both of these steps among its members.
    pub fn can_join(&self, a: usize, b: usize) -> bool {
        let mut regions = self.candidates.iter().map(|candidate| &candidate.region);
        regions.any(|region| region.member(a).is_some() && region.member(b).is_some())
    }

    /// The offers for a level, by their ends.
    fn offers(&self, limit: u64, opens: bool) -> Vec<Offer<Action>> {
        let writable = (0..self.candidates.len()).filter(|&candidate| self.is_writable[candidate] != Some(false));
        let mut offers: Vec<_> = writable
            .filter_map(|candidate| self.cut(candidate, limit, opens))
            .collect();
        offers.extend(self.nests.iter().filter_map(|(&step, nest)| nest.offer(step, limit)));
        offers.sort_by_key(|offer| offer.span.end);
        offers
    }

    /// An offer for a lower level than it was made for.
    fn renewed(&self, offer: &Offer<Action>, limit: u64, opens: bool) -> Option<Offer<Action>> {
        match offer.means {
            _ if offer.level <= limit => Some(offer.clone()),
            Action::Cut { candidate, .. } => self.cut(candidate, limit, opens),
            Action::Open { .. } => None,
            Action::Descend { step, .. } => self.nests[&step].offer(step, limit),
        }
    }

    fn cut(&self, candidate: usize, limit: u64, opens: bool) -> Option<Offer<Action>> {
        let Candidate { region, curve } = &self.candidates[candidate];
        let offer = |body_bytes, size, means| Offer {
            span: region.span(),
            level: curve.level(body_bytes),
            cost: curve.extra_cost(size) + self.price_of_upkeep * curve.upkeep(size) as f64,
            means,
        };
        if let Some(size) = curve.size_for(limit) {
            return Some(offer(curve.body_bytes(size), size, Action::Cut { candidate, size }));
        }
        let size = (HALOS_IN_OPENING * (curve.halo[0] + curve.halo[1])).max(1);
        let size = curve
            .size_for(curve.level(curve.body_bytes(size)))
            .filter(|_| opens && curve.warm_up.is_none())?;
        let body_bytes = curve.body_bytes(size);
        let is_promising = body_bytes > (curve.base - self.survey.reserved) / NESTING_GAIN;
        is_promising.then(|| offer(body_bytes / NESTING_GAIN, size, Action::Open { candidate, size }))
    }

    fn emitter(&self, candidate: usize, size: u64) -> Option<Emitter<'_>> {
        let Candidate { region, curve } = &self.candidates[candidate];
        Emitter::new(&self.survey, region, &self.dim, size, curve.warm_up.is_some())
    }

    /// Whether all the regions of a plan can be written. Each is tried once, on a graph that is thrown away.
    fn try_writing(&mut self, actions: &[Action]) -> bool {
        let mut are_writable = true;
        for &action in actions {
            let Some((candidate, size)) = action.region() else {
                continue;
            };
            if self.is_writable[candidate].is_none() {
                let mut scratch = self.scratch.take().unwrap_or_else(|| self.graph.clone());
                let emitter = self.emitter(candidate, size);
                let is_written = emitter.is_some_and(|emitter| emitter.add(&mut scratch.edit()).is_ok());
                self.scratch = Some(scratch);
                self.is_writable[candidate] = Some(is_written);
            }
            are_writable &= self.is_writable[candidate] == Some(true);
        }
        are_writable
    }

    /// The graph after these actions, which go from the last step to the first.
    pub fn apply(&self, actions: &[Action]) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let mut emitters = Vec::new();
        for &action in actions {
            if let Action::Descend { step, level } = action {
                for (name, frontier) in &self.nests[&step].bodies {
                    if let Some(plan) = frontier.cheapest_within(level).filter(|plan| plan.changes_graph()) {
                        graph
                            .edit()
                            .set_body(self.survey.id(step), name, frontier.graph_of(plan)?);
                    }
                }
            } else if let Some((candidate, size)) = action.region() {
                emitters.extend(self.emitter(candidate, size));
            }
        }
        let mut edit = graph.edit();
        emit_all(&mut edit, &self.survey, &emitters)?;
        edit.remove_dead_nodes();
        edit.finish()?;
        Ok(graph)
    }
}

impl Action {
    /// The candidate that it cuts, and the size of its chunks.
    fn region(self) -> Option<(usize, u64)> {
        match self {
            Self::Cut { candidate, size } | Self::Open { candidate, size } => Some((candidate, size)),
            Self::Descend { .. } => None,
        }
    }
}

impl Nest {
    fn of(search: &mut Search, graph: &Graph, survey: &Survey, step: usize) -> Option<Self> {
        let site = graph.site(survey.id(step));
        if site.node().bodies.is_empty() || site.group().is_some() {
            return None;
        }
        let mut bodies = BTreeMap::new();
        for (name, body) in &site.node().bodies {
            bodies.insert(name.clone(), Frontier::new(&mut search.for_body(&site), body));
        }
        let inside = bodies.values().map(|frontier| frontier.given_peak).max()?;
        let cost_once = bodies.values().map(|frontier| frontier.given_cost).fold(0.0, f64::max);
        let trips = if cost_once > 0.0 {
            (survey.costs[step] / cost_once).max(1.0)
        } else {
            1.0
        };
        Some(Self {
            outside: survey.levels[step].saturating_sub(inside),
            trips,
            bodies,
        })
    }

    fn offer(&self, step: usize, limit: u64) -> Option<Offer<Action>> {
        let room = limit.checked_sub(self.outside)?;
        let mut level = 0;
        let mut cost = 0.0;
        for frontier in self.bodies.values() {
            let plan = frontier.cheapest_within(room)?;
            level = level.max(plan.level);
            cost += self.trips * plan.extra_cost;
        }
        Some(Offer {
            span: step..step + 1,
            level: self.outside + level,
            cost,
            means: Action::Descend { step, level },
        })
    }
}
