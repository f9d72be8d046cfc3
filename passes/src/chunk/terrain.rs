//! The graph as the search sees it: steps, the bytes live at each, and the ways in which each can be cut.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use lowtide_core::Settings;
use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Timeline, Uses};
use lowtide_core::ir::{Graph, Id, IdMap, Node, NodeId, Origin, Share, ValueId};

use super::member::Member;

/// A step with more operands than this is as much work as that many steps.
const FEW_OPERANDS: usize = 8;

/// What is counted towards the level of a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counting {
    All,
    /// Leaves out the values that idle, where `recompute` could drop them.
    Firm,
}

pub(super) struct Terrain {
    /// The graph with the sharing that it will end up with. Its ids are those of the graph that is being chunked.
    pub graph: Graph,
    pub aliasing: Rc<Aliasing>,
    pub liveness: Rc<Liveness>,
    uses: Rc<Uses>,
    pub levels: Vec<u64>,
    pub costs: Vec<f64>,
    pub nominal_costs: Vec<f64>,
    /// The bytes of each value, which are slow to work out from its type.
    pub sizes: IdMap<ValueId, u64>,
    /// The bytes of the outputs, where they are live at every step.
    pub reserved: u64,
    /// The value that each one is a view of, or else itself.
    pub homes: IdMap<ValueId, ValueId>,
    /// For each home, its bytes unless they are counted apart.
    pub bytes: IdMap<ValueId, u64>,
    /// For each home, the bytes that it counts for while it idles.
    pub idle_bytes: IdMap<ValueId, u64>,
    /// For each home, the last step that reads it or a view of it.
    pub ends: IdMap<ValueId, usize>,
    /// The homes that end at each step.
    pub ending: Vec<Vec<ValueId>>,
    /// The idle bytes of the homes that exist before each step, and are needed in or after it.
    pub entering: Vec<u64>,
    ways: Vec<OnceCell<Vec<Member>>>,
    /// The running total of [`Self::breadth`].
    breadths: Vec<u64>,
}

impl Terrain {
    pub fn new(graph: Graph, settings: &Settings, counting: Counting) -> Self {
        let analyses = Analyses::new(&graph, settings);
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let uses = analyses.get();
        let levels = analyses.get::<Timeline>().live().to_vec();
        let count = liveness.step_count();
        let mut breadths = vec![0];
        for (step, (_, node)) in graph.nodes().enumerate() {
            let operands = node.reads().count();
            breadths.push(breadths[step] + if operands > FEW_OPERANDS { operands as u64 } else { 1 });
        }
        let mut costs = Vec::new();
        let mut nominal_costs = Vec::new();
        for (id, node) in graph.nodes() {
            let site = graph.site(id).on(settings.target);
            let cost = site.cost().unwrap_or(0.0);
            costs.push(cost);
            nominal_costs.push(node.claims.cost.and_then(|_| site.nominal_cost()).unwrap_or(cost));
        }
        let mut terrain = Self {
            breadths,
            costs,
            nominal_costs,
            sizes: graph.value_map(0),
            reserved: 0,
            homes: graph.value_map(ValueId::from_index(0)),
            bytes: graph.value_map(0),
            idle_bytes: graph.value_map(0),
            ends: graph.value_map(0),
            ending: vec![Vec::new(); count + 1],
            entering: vec![0; count + 2],
            ways: vec![OnceCell::new(); count],
            graph,
            aliasing,
            liveness,
            uses,
            levels,
        };
        terrain.find_homes(counting, settings.reserves_outputs());
        if counting == Counting::Firm {
            terrain.discount_idle_values();
        }
        terrain
    }

    fn find_homes(&mut self, counting: Counting, reserves_outputs: bool) {
        let graph = &self.graph;
        for value in graph.values() {
            let source = match *graph.origin(value) {
                Origin::Result(id, index) => match graph.node(id).share(index) {
                    Some(Share::View(slot)) => graph.node(id).operand(slot),
                    _ => None,
                },
                _ => None,
            };
            let home = source.map_or(value, |source| self.homes[source]);
            (self.homes[value], self.sizes[value]) = (home, graph.bytes(value));
            self.ends[home] = self.ends[home].max(self.liveness.last_use(value));
        }
        let homes = graph
            .values()
            .filter(|&v| self.homes[v] == v && !self.aliasing.buffer_of(v).is_apart);
        for home in homes.collect::<Vec<_>>() {
            let is_repeatable = graph
                .producer(home)
                .map(|id| graph.site(id))
                .is_some_and(|s| s.is_pure() && s.cost().is_some());
            let can_be_dropped = counting == Counting::Firm && is_repeatable && self.ends[home] < self.levels.len();
            let is_reserved = reserves_outputs && graph.is_output(home);
            let idle = if can_be_dropped || is_reserved {
                0
            } else {
                self.sizes[home]
            };
            self.bytes[home] = self.sizes[home];
            self.idle_bytes[home] = idle;
            self.reserved += if is_reserved { self.sizes[home] } else { 0 };
            self.ending[self.ends[home]].push(home);
            let from = self.step_of(home).map_or(0, |step| step + 1);
            let to = self.ends[home] + 1;
            self.entering[from] = self.entering[from].wrapping_add(idle);
            self.entering[to] = self.entering[to].wrapping_sub(idle);
        }
        for step in 1..self.entering.len() {
            self.entering[step] = self.entering[step].wrapping_add(self.entering[step - 1]);
        }
    }

    fn discount_idle_values(&mut self) {
        for (step, &id) in self.liveness.order().iter().enumerate() {
            let node = self.graph.node(id);
            let mut homes: Vec<_> = node.reads().map(|(_, value)| self.homes[value]).collect();
            homes.sort_unstable();
            homes.dedup();
            let read: u64 = homes
                .into_iter()
                .map(|home| self.bytes[home] - self.idle_bytes[home])
                .sum();
            let fresh = node.results().filter(|&(index, _)| node.share(index).is_none());
            let written: u64 = fresh.map(|(_, value)| self.bytes[value]).sum();
            self.levels[step] =
                self.levels[step].min(self.entering[step] + read + written + self.liveness.workspace(id));
        }
    }

    pub fn peak(&self) -> u64 {
        self.levels.iter().copied().max().unwrap_or(0)
    }

    /// How much there is to walk through in these steps.
    pub fn breadth(&self, steps: &Range<usize>) -> u64 {
        self.breadths[steps.end] - self.breadths[steps.start]
    }

    pub fn id(&self, step: usize) -> NodeId {
        self.liveness.order()[step]
    }

    pub fn node(&self, step: usize) -> &Node {
        self.graph.node(self.id(step))
    }

    /// The step that computes a value.
    pub fn step_of(&self, value: ValueId) -> Option<usize> {
        self.graph.producer(value).map(|id| self.liveness.step(id))
    }

    pub fn readers(&self, value: ValueId) -> impl Iterator<Item = usize> {
        self.uses.readers(value).iter().map(|&id| self.liveness.step(id))
    }

    /// The ways in which a step can be cut, each at its finest.
    pub fn ways(&self, step: usize) -> &[Member] {
        self.ways[step].get_or_init(|| Member::ways(&self.graph.site(self.id(step))))
    }

    /// The steps around which to look for a region that lowers `step`.
    pub fn seeds(&self, step: usize) -> Vec<usize> {
        let is_live =
            |&home: &ValueId| self.step_of(home).is_some_and(|first| first <= step) && self.ends[home] >= step;
        let largest = self.graph.values().filter(is_live).max_by_key(|&home| self.bytes[home]);
        let node = self.node(step);
        let handled = node
            .reads()
            .chain(node.results())
            .map(|(_, value)| self.bytes[self.homes[value]])
            .max();
        let mut seeds = vec![step];
        // A step that handles only small values, or cannot be cut, may merely lie between those that matter.
        if let Some(home) = largest.filter(|&home| self.ways(step).is_empty() || handled < Some(self.bytes[home] / 2)) {
            seeds.extend(
                self.step_of(home)
                    .into_iter()
                    .chain([self.ends[home]])
                    .filter(|&s| s != step && s < self.levels.len()),
            );
        }
        seeds
    }
}
