//! Finds when each value is needed, and where: in the main space, in another, or in either.
//!
//! *Time* 0 is the start, at which the inputs are there. Step `n` is at time `n + 1`, and after the last step comes
//! the end, at which the outputs are taken.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness};
use lowtide_core::ir::{DType, Graph, IdMap, NodeId, Share, Space, ValueId};

use super::job::Job;
use super::problem::VariableId;

/// Where a value must be for one use.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Main,
    /// Anywhere. From another space, this many bytes are streamed in this many pieces.
    Either(u64, u64),
    Elsewhere,
}

/// A value that takes room in the main space, at least while it is used.
pub struct Variable {
    pub value: ValueId,
    pub bytes: u64,
    /// In order. The first is its definition.
    pub uses: Vec<(usize, Need)>,
    /// A value outside the main space that holds the same from the start, which may be itself.
    pub home: Option<ValueId>,
    /// The times at which it cannot leave.
    pub held: Vec<Range<usize>>,
}

impl Variable {
    /// The times from its first to its last in the main space, if it never leaves.
    pub fn stay(&self) -> Option<RangeInclusive<usize>> {
        let (defined, need) = self.uses[0];
        let first = match need {
            Need::Elsewhere => self.uses.iter().find(|(_, need)| *need == Need::Main)?.0,
            _ => defined,
        };
        let &(last, _) = self.uses.iter().rfind(|(_, need)| *need != Need::Elsewhere)?;
        Some(first..=last)
    }

    /// Whether some use needs it in another space, whatever is chosen.
    pub fn is_needed_elsewhere(&self) -> bool {
        self.uses.iter().any(|(_, need)| *need == Need::Elsewhere)
    }
}

pub struct Survey<'a> {
    job: &'a Job,
    /// The graph with the sharing that it will have in any case. Its ids are those of the graph that is planned.
    pub graph: &'a Graph,
    aliasing: Rc<Aliasing>,
    pub liveness: Rc<Liveness>,
    budget: u64,
    pub variables: IdMap<VariableId, Variable>,
    pub variable_of: IdMap<ValueId, Option<VariableId>>,
    /// For a view that a node claims, the variable that it looks into and the time at which it was made.
    claimed: IdMap<ValueId, Option<(VariableId, usize)>>,
    /// The nodes whose subgraphs are too large, and so will be spilled in their turn.
    pub oversized: Vec<NodeId>,
    /// Where each use needs its operand, by slot.
    pub needs: IdMap<NodeId, Vec<Need>>,
    /// The outputs that end up outside the main space.
    pub leaving: Vec<ValueId>,
    can_store: bool,
}

impl<'a> Survey<'a> {
    pub fn new(job: &'a Job, analyses: &Analyses<'a>, budget: u64, leaving: Vec<ValueId>) -> Self {
        let graph = analyses.graph();
        let mut survey = Self {
            job,
            graph,
            aliasing: analyses.get(),
            liveness: analyses.get(),
            budget,
            variables: IdMap::default(),
            variable_of: graph.value_map(None),
            claimed: graph.value_map(None),
            oversized: Vec::new(),
            needs: graph.node_map(Vec::new()),
            leaving,
            can_store: graph.spaces().iter().any(Space::is_backing),
        };
        for &value in graph.inputs().iter().chain(graph.weights()).chain(graph.captures()) {
            survey.define(value, 0, Need::Main);
        }
        for (id, _) in graph.nodes() {
            survey.add_step(id);
        }
        survey.add_end();
        survey
    }

    pub fn end(&self) -> usize {
        self.liveness.order().len() + 1
    }

    pub fn time(&self, id: NodeId) -> usize {
        self.liveness.step(id) + 1
    }

    /// The bytes that a node needs while it runs. If its results leave, its body cannot write into their slices.
    pub fn workspace(&self, id: NodeId) -> u64 {
        let mut bytes = self.liveness.workspace(id);
        for body in self.graph.node(id).bodies.values().filter(|_| self.can_store) {
            let slices = body
                .slices()
                .iter()
                .filter(|&&output| body.space_of(output) == Space::MAIN);
            bytes += slices.map(|&output| body.bytes(output)).sum::<u64>();
        }
        self.job.padded(bytes)
    }

    /// Whether nodes can use a value where it lies, outside the memory that is planned.
    fn is_free(&self, value: ValueId) -> bool {
        let buffer = self.aliasing.buffer_of(value);
        let is_reachable = self.graph.is_direct(&buffer.space) || self.graph.is_immediate(buffer.opener);
        buffer.is_apart && is_reachable
    }

    fn define(&mut self, value: ValueId, time: usize, need: Need) {
        let graph = self.graph;
        if self.is_free(value) {
            return;
        }
        let is_at_home = graph.space_of(value) != Space::MAIN;
        let mut variable = Variable {
            value,
            bytes: self.job.padded(graph.bytes(value)),
            uses: vec![(time, if is_at_home { Need::Elsewhere } else { need })],
            home: Some(value).filter(|_| is_at_home).or_else(|| self.loaded_from(value)),
            held: Vec::new(),
        };
        if !is_at_home && !self.can_leave(value) {
            variable.held.push(0..usize::MAX);
        }
        self.variable_of[value] = Some(self.variables.push(variable));
    }

    /// The source of a value that the graph loads already.
    fn loaded_from(&self, value: ValueId) -> Option<ValueId> {
        let graph = self.graph;
        let id = graph.producer(value).filter(|&id| graph.site(id).is_move())?;
        let source = graph.node(id).operand(0)?;
        let is_lasting = !graph.is_state(source) && !graph.is_output(value);
        Some(source).filter(|_| is_lasting && !graph.is_direct(graph.space_of(source)))
    }

    /// Whether a copy could stand in for a value of the main space.
    fn can_leave(&self, value: ValueId) -> bool {
        let graph = self.graph;
        let fact = graph.fact(value);
        let is_plain = !fact.is_provisional && fact.ty.dtype != DType::Opaque && graph.bytes(value) > 0;
        let is_kept = graph.producer(value).is_none() && self.liveness.last_use(value) == self.liveness.step_count();
        let has_way_out = self.can_store || self.loaded_from(value).is_some();
        is_plain && !is_kept && has_way_out && graph.pin_of(value).is_none()
    }

    /// Whether a value is outside the main space, or can be put there.
    fn can_be_elsewhere(&self, value: ValueId) -> bool {
        self.variable_of[value].is_some_and(|id| self.variables[id].home.is_some() || self.can_leave(value))
    }

    fn add_use(&mut self, value: ValueId, time: usize, need: Need) {
        if let Some(id) = self.variable_of[value] {
            self.variables[id].uses.push((time, need));
        } else if let Some((id, made)) = self.claimed[value] {
            self.variables[id].uses.push((time, Need::Main));
            self.variables[id].held.push(made..time + 1);
        }
    }

    fn add_step(&mut self, id: NodeId) {
        let graph = self.graph;
        let site = graph.site(id);
        let node = site.node();
        let time = self.time(id);
        let can_deliver = site.delivers() && !site.is_move() && node.results().all(|(_, value)| self.can_leave(value));
        let results: u64 = node
            .results()
            .map(|(_, value)| self.job.padded(graph.bytes(value)))
            .sum();
        let least = self.set_needs(id, false) + self.workspace(id);
        let is_oversized = least
            + if can_deliver || node.space.is_some() {
                0
            } else {
                results
            }
            > self.budget;
        if is_oversized && !node.bodies.is_empty() && site.group().is_none() {
            self.oversized.push(id);
            self.set_needs(id, true);
        }
        for (slot, value) in node.reads() {
            self.add_use(value, time, self.needs[id][slot]);
        }
        // The results of one node lie in one space.
        let written = match node.results().count() {
            _ if !can_deliver => Need::Main,
            _ if least + results > self.budget => Need::Elsewhere,
            1 => Need::Either(0, 0),
            _ => Need::Main,
        };
        for (index, value) in node.results() {
            match node.claims.views.get(&index).and_then(|&slot| node.operand(slot)) {
                Some(source) => {
                    self.claimed[value] = self.claimed[source].or(self.variable_of[source].map(|root| (root, time)));
                }
                None => self.define(value, time, written),
            }
        }
    }

    /// Notes where a node needs its operands, and gives the bytes of those that it needs in the main space.
    fn set_needs(&mut self, id: NodeId, is_oversized: bool) -> u64 {
        let node = self.graph.node(id);
        let mut needs = vec![Need::Main; node.inputs.len() + node.captures.len()];
        let mut in_main = Vec::new();
        for (slot, value) in node.reads() {
            needs[slot] = self.need(id, slot, value, is_oversized);
            if needs[slot] == Need::Main {
                in_main.extend(self.variable_of[value].or(self.claimed[value].map(|(root, _)| root)));
            }
        }
        self.needs[id] = needs;
        in_main.sort_unstable();
        in_main.dedup();
        in_main.iter().map(|&id| self.variables[id].bytes).sum()
    }

    fn need(&self, id: NodeId, slot: usize, value: ValueId, is_oversized: bool) -> Need {
        let graph = self.graph;
        let site = graph.site(id);
        let node = site.node();
        if !site.fetches(slot) || !self.can_be_elsewhere(value) {
            return Need::Main;
        }
        let is_at_home = graph.space_of(value) != Space::MAIN;
        let goes_along = is_oversized && (is_at_home || !graph.fact(value).is_small());
        let is_fetched = match slot.checked_sub(node.inputs.len()) {
            Some(capture) => node
                .bodies
                .values()
                .all(|body| is_only_fetched(body, body.captures()[capture])),
            None => node.bodies.values().all(|body| {
                let input = body.inputs().get(slot);
                input.is_some_and(|&input| body.is_window_on_operand(input))
            }),
        };
        if goes_along || (is_at_home && is_fetched) {
            return Need::Elsewhere;
        }
        match (site.streamed_bytes(slot), site.trips()) {
            (Some(bytes), Some(trips)) => Need::Either(bytes, trips),
            _ if site.reads_only_sizes(slot) => Need::Either(0, 0),
            _ => Need::Main,
        }
    }

    fn add_end(&mut self) {
        let graph = self.graph;
        let end = self.end();
        for value in graph.values() {
            let is_at_home = graph.space_of(value) != Space::MAIN;
            if self.liveness.last_use(value) == self.liveness.step_count() && !is_at_home {
                let leaves = self.leaving.contains(&value) && self.can_be_elsewhere(value);
                self.add_use(value, end, if leaves { Need::Elsewhere } else { Need::Main });
            }
        }
        // An input that nothing reads is still there at the first step.
        for &input in graph
            .inputs()
            .iter()
            .filter(|&&input| graph.space_of(input) == Space::MAIN)
        {
            if self.variable_of[input].is_some_and(|id| self.variables[id].uses.len() == 1) {
                self.add_use(input, 1, Need::Main);
            }
        }
    }

    /// The bytes that a step saves by putting its results into the buffers of operands that it is the last to use.
    pub fn reused_bytes(&self, id: NodeId) -> u64 {
        let site = self.graph.site(id);
        let node = site.node();
        let time = self.time(id);
        let mut taken = Vec::new();
        for (index, result) in node.results() {
            let Some(written) = self.variable_of[result].filter(|_| node.space.is_none()) else {
                continue;
            };
            let operands = if let Some(Share::View(slot)) = node.share(index) {
                Vec::from_iter(node.operand(slot))
            } else {
                let storage = |value| {
                    (
                        self.aliasing.storage(value).buffer,
                        &self.aliasing.storage(value).layout,
                    )
                };
                let takeable = site.takeable_operands(index, storage);
                takeable.into_iter().map(|(_, operand)| operand).collect()
            };
            let can_take = |operand: &VariableId| {
                let variable = &self.variables[*operand];
                let fits = |bytes| bytes == self.graph.bytes(result);
                let is_pinned = self.graph.pin_of(result).is_some();
                fits(self.graph.bytes(variable.value))
                    && fits(self.aliasing.buffer_of(variable.value).bytes)
                    && variable.stay().is_some_and(|stay| *stay.end() == time)
                    && !is_pinned
                    && taken.iter().all(|(other, _)| other != operand)
            };
            let operand = operands
                .iter()
                .filter_map(|&operand| self.variable_of[operand])
                .find(can_take);
            taken.extend(operand.map(|operand| (operand, self.variables[written].bytes)));
        }
        taken.iter().map(|&(_, bytes)| bytes).sum()
    }
}

/// Whether all the nodes that use a capture can take it from another space.
fn is_only_fetched(body: &Graph, capture: ValueId) -> bool {
    body.nodes().all(|(id, node)| {
        let mut slots = node.reads().filter(|&(_, value)| value == capture);
        slots.all(|(slot, _)| match slot.checked_sub(node.inputs.len()) {
            Some(index) => node
                .bodies
                .values()
                .all(|inner| is_only_fetched(inner, inner.captures()[index])),
            None => body.site(id).fetches(slot),
        })
    })
}
