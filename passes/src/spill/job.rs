//! Plans one graph for one budget, subgraphs included.

use lowtide_core::analysis::{Analyses, Liveness};
use lowtide_core::check::check_access;
use lowtide_core::ir::{Graph, NodeId, Space, ValueId};
use lowtide_core::pass::{Change, SharingToCome};
use lowtide_core::{Result, Settings, Work};

use super::room::Room;
use super::survey::Survey;
use super::{emit, prefetch, search, translate};

/// Prefetching leaves one part in this many of the budget for the gaps in an arena.
const HEADROOM: u64 = 8;
/// A budget under which only the moves that a graph lacks are added.
pub const UNLIMITED: u64 = 1 << 62;

/// What holds for every plan of one graph.
pub struct Job {
    pub settings: Settings,
    pub sharing: Option<SharingToCome>,
    /// Each buffer counts as a multiple of this.
    pub padding: u64,
    pub prefetches: bool,
}

pub struct Plan {
    pub graph: Graph,
    pub prefetches: usize,
}

impl Job {
    pub fn padded(&self, bytes: u64) -> u64 {
        bytes.next_multiple_of(self.padding)
    }

    pub fn padded_levels(&self, liveness: &Liveness) -> Vec<u64> {
        let mut live = vec![0; liveness.step_count()];
        let mut freed = live.clone();
        for buffer in liveness.buffers() {
            live[buffer.first] += self.padded(buffer.bytes);
            freed[buffer.last] += self.padded(buffer.bytes);
        }
        for step in 1..live.len() {
            live[step] += live[step - 1] - freed[step - 1];
        }
        live
    }

    /// The spaces that values can be stored in, the cheapest first.
    pub fn backing_spaces<'g>(&self, graph: &'g Graph) -> Vec<&'g Space> {
        let mut spaces: Vec<_> = graph.spaces().iter().filter(|space| space.is_backing()).collect();
        let price = |space: &Space| space.transfer_cost(1, 0, self.settings.target.prices());
        spaces.sort_by(|a, b| price(a).total_cmp(&price(b)).then(a.latency.total_cmp(&b.latency)));
        spaces
    }

    /// The graph with the sharing that it will end up with.
    pub fn foresee(&self, graph: &Graph) -> Graph {
        self.with_sharing(graph, Change::Nothing)
    }

    pub fn with_sharing(&self, graph: &Graph, change: Change) -> Graph {
        if let Some(sharing) = &self.sharing {
            return sharing.applied_to(graph, &self.settings, change);
        }
        let mut unshared = graph.clone();
        unshared.edit().clear_sharing();
        unshared
    }

    /// The graph with the moves that bring it down to a budget. `leaving` are outputs that should end up elsewhere.
    pub fn plan(&self, given: &Graph, budget: u64, leaving: Vec<ValueId>, work: &mut Work) -> Result<Plan> {
        let budget = budget.min(UNLIMITED);
        let mut graph = given.clone();
        let mut oversized = Vec::new();
        if check_access(given).is_err() || !leaving.is_empty() || !self.fits(given, budget) {
            oversized = self.add_moves(&mut graph, budget, leaving, work)?;
        }
        let mut prefetches = 0;
        for id in graph.order() {
            let site = graph.site(id);
            if oversized.contains(&id) {
                prefetches += self.plan_oversized(&mut graph, id, budget, work)?;
            } else if site.group().is_none() {
                for (name, body) in site.node().bodies.clone() {
                    if check_access(&body).is_err() {
                        let inner = self.for_body().plan(&body, UNLIMITED, Vec::new(), work)?;
                        graph.edit().set_body(id, &name, inner.graph);
                    }
                }
            }
        }
        if self.prefetches {
            let headroom = if self.padding > 1 { budget / HEADROOM } else { 0 };
            let limit = if budget == UNLIMITED { 0 } else { budget - headroom };
            prefetches += prefetch::prefetch(self, &mut graph, limit)?;
        }
        Ok(Plan { graph, prefetches })
    }

    fn fits(&self, graph: &Graph, budget: u64) -> bool {
        let shared = self.sharing.as_ref().map(|_| self.foresee(graph));
        let liveness = Analyses::new(shared.as_ref().unwrap_or(graph), &self.settings).get();
        self.padded_levels(&liveness).iter().all(|&level| level <= budget)
    }

    /// Adds the moves of one graph, and gives the nodes whose subgraphs are too large.
    fn add_moves(
        &self,
        graph: &mut Graph,
        budget: u64,
        mut leaving: Vec<ValueId>,
        work: &mut Work,
    ) -> Result<Vec<NodeId>> {
        write_through_main(graph)?;
        let outputs = graph.outputs().iter();
        leaving.extend(outputs.filter(|&&output| destination(graph, output).is_some_and(|space| space != Space::MAIN)));
        // Where the inputs or the outputs alone are too much, the caller must find the largest in another space.
        if !self.backing_spaces(graph).is_empty() && !self.settings.is_for_body() {
            self.lodge_inputs(graph, budget);
            if graph.output_space().is_none() {
                leaving.extend(self.surplus(graph, graph.outputs(), budget));
            }
        }
        let shared = self.with_sharing(graph, Change::Order);
        let survey = Survey::new(self, &Analyses::new(&shared, &self.settings), budget, leaving);
        let problem = translate::translate(self, &survey, budget);
        let choice = search::solve(&problem, budget, work);
        emit::emit(&mut graph.edit(), self, &survey, &problem, &choice)?;
        graph.edit().finish()?;
        Ok(survey.oversized)
    }

    /// Puts each input that the budget has no room for into the cheapest space that has, or else the emptiest.
    fn lodge_inputs(&self, graph: &mut Graph, budget: u64) {
        let inputs = self.surplus(graph, graph.inputs(), budget);
        if inputs.is_empty() {
            return;
        }
        let mut rooms = Room::all(self, graph);
        // It may be needed up to any step.
        let times = 0..graph.nodes().count() + 2;
        for input in inputs {
            let space = Room::take(&mut rooms, graph.bytes(input), times.clone(), None);
            graph.edit().set_space(input, &space);
        }
    }

    /// The largest of these values that are free to lie anywhere, as many as must for the rest to fit.
    fn surplus(&self, graph: &Graph, values: &[ValueId], budget: u64) -> Vec<ValueId> {
        let mut values = values.to_vec();
        values.retain(|&value| graph.space_of(value) == Space::MAIN);
        values.sort_by_key(|&value| (std::cmp::Reverse(graph.bytes(value)), value));
        values.dedup();
        let mut total: u64 = values.iter().map(|&value| self.padded(graph.bytes(value))).sum();
        let is_declared = graph.space(Space::MAIN).is_some_and(|main| main.holds_inputs);
        let mut surplus = Vec::new();
        for value in values {
            let is_stated = graph.stated_space(value).is_some() || (is_declared && graph.producer(value).is_none());
            if total > budget && !is_stated && graph.pin_of(value).is_none() {
                total -= self.padded(graph.bytes(value));
                surplus.push(value);
            }
        }
        surplus
    }

    /// Plans the subgraphs of a node in the room that is left at its step, and counts their prefetches.
    fn plan_oversized(&self, graph: &mut Graph, id: NodeId, budget: u64, work: &mut Work) -> Result<usize> {
        let shared = self.with_sharing(graph, Change::Peak);
        let liveness = Analyses::new(&shared, &self.settings).get::<Liveness>();
        let outside = self.padded_levels(&liveness)[liveness.step(id)] - self.padded(liveness.workspace(id));
        let room = budget.saturating_sub(outside + graph.node(id).claims.workspace);
        let mut prefetches = 0;
        for (name, body) in graph.node(id).bodies.clone() {
            let site = graph.site(id);
            let mut body = Graph::clone(&body);
            let mut leaving = Vec::new();
            if site.tiling().is_some() {
                for (slot, input) in body.inputs().to_vec().into_iter().enumerate() {
                    let space = site
                        .node()
                        .operand(slot)
                        .map_or(Space::MAIN, |operand| graph.space_of(operand));
                    if !graph.is_direct(space) && site.can_lend_windows(slot) {
                        body.edit().set_space(input, space);
                    }
                }
                let results = site.node().outputs().len().min(body.outputs().len());
                leaving = self.surplus(&body, &body.outputs()[..results], room);
                let goes_into_slice = |index| site.node().space.is_some() && site.has_plain_slices(index);
                let outputs = body.outputs().iter().enumerate();
                let straight = outputs.filter(|&(index, _)| goes_into_slice(index) && self.sharing.is_some());
                leaving.extend(straight.map(|(_, &output)| output));
            }
            let inner = self.for_body().plan(&body, room, leaving, work)?;
            prefetches += inner.prefetches;
            graph.edit().set_body(id, &name, inner.graph);
        }
        Ok(prefetches)
    }

    fn for_body(&self) -> Self {
        Self {
            settings: self.settings.for_body(),
            sharing: self.sharing.clone(),
            ..*self
        }
    }
}

/// The space that an output must end up in, if it must: that of the state which it updates, or that of all outputs.
pub fn destination(graph: &Graph, output: ValueId) -> Option<&str> {
    match graph.updates().get(&output) {
        Some(&state) => Some(graph.space_of(state)).filter(|&space| graph.space(space).is_some_and(Space::is_backing)),
        None => graph.output_space(),
    }
}

/// Has each node that names a space which it cannot reach write the main one, and adds a store after it.
fn write_through_main(graph: &mut Graph) -> Result<()> {
    let order = graph.order();
    for (step, &id) in order.iter().enumerate() {
        let site = graph.site(id);
        let Some(space) = site.node().space.clone() else {
            continue;
        };
        if graph.is_direct(&space) || site.delivers() {
            continue;
        }
        let results: Vec<_> = site.node().results().map(|(_, value)| value).collect();
        let mut edit = graph.edit();
        for value in results {
            let name = edit.graph().name_of(value).to_owned();
            edit.set_space(value, Space::MAIN);
            let stored = emit::add_move(&mut edit, value, value, &space, order.get(step + 1).copied())?;
            edit.replace_value(value, stored)?;
            if let Some(store) = edit.graph().producer(stored) {
                edit.set_operand(store, 0, value);
            }
            edit.rename(value, &format!("{name}@{}", Space::MAIN));
            edit.rename(stored, &name);
        }
    }
    Ok(())
}
