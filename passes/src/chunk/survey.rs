//! The graph as the search sees it: steps, the bytes live at each, and the ways in which each can be cut.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use lowtide_core::Settings;
use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Timeline, Uses};
use lowtide_core::ir::{Graph, Id, IdMap, Node, NodeId, Origin, Share, ValueId};

use super::member::Member;

/// What is counted towards the level of a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counting {
    All,
    /// Leaves out the values that idle, where recomputation could drop them.
    WithoutIdle,
}

/// A value that is no view, together with its views.
#[derive(Clone, Copy, Default)]
pub(super) struct Root {
    /// Its size, unless it is counted apart.
    pub bytes: u64,
    /// What it counts for at the steps that do not touch it.
    pub idle_bytes: u64,
    /// The last step that reads it or a view of it.
    pub last_use: usize,
}

pub(super) struct Survey {
    /// The graph with the sharing that it will end up with. Its ids are those of the graph that is being chunked.
    pub graph: Graph,
    pub aliasing: Rc<Aliasing>,
    pub liveness: Rc<Liveness>,
    uses: Rc<Uses>,
    /// By step: the live bytes, the cost, and the [nominal](lowtide_core::op::Site::nominal_cost) cost.
    pub levels: Vec<u64>,
    pub costs: Vec<f64>,
    pub nominal_costs: Vec<f64>,
    /// The size of each value, which is slow to work out from its type.
    pub bytes: IdMap<ValueId, u64>,
    /// The value that each one is a view of, or else itself.
    pub root_of: IdMap<ValueId, ValueId>,
    pub roots: IdMap<ValueId, Root>,
    /// The bytes of the outputs, where they are live at every step.
    pub reserved: u64,
    /// The idle bytes of the roots that exist before each step, and are needed in or after it.
    pub entering: Vec<u64>,
    /// The step that computes each value.
    producers: IdMap<ValueId, Option<usize>>,
    /// By step: whether it is not pure, and the steps that compute its operands.
    pub is_effect: Vec<bool>,
    pub sources: Vec<Vec<usize>>,
    ways: Vec<OnceCell<Vec<Rc<Member>>>>,
    /// The number of operands that the steps before each one read.
    reads_before: Vec<u64>,
}

impl Survey {
    pub fn new(graph: Graph, settings: &Settings, counting: Counting) -> Self {
        let analyses = Analyses::new(&graph, settings);
        let liveness = analyses.get::<Liveness>();
        let mut survey = Self {
            aliasing: analyses.get(),
            uses: analyses.get(),
            levels: analyses.get::<Timeline>().live().to_vec(),
            costs: Vec::new(),
            nominal_costs: Vec::new(),
            bytes: graph.value_map(0),
            root_of: graph.value_map(ValueId::from_index(0)),
            roots: graph.value_map(Root::default()),
            reserved: 0,
            entering: Vec::new(),
            producers: graph.value_map(None),
            is_effect: Vec::new(),
            sources: Vec::new(),
            ways: vec![OnceCell::new(); liveness.step_count()],
            reads_before: vec![0],
            liveness,
            graph,
        };
        for (step, (id, node)) in survey.graph.nodes().enumerate() {
            let site = survey.graph.site(id).on(settings.target);
            let cost = site.cost().unwrap_or(0.0);
            survey.costs.push(cost);
            survey
                .nominal_costs
                .push(node.claims.cost.and_then(|_| site.nominal_cost()).unwrap_or(cost));
            survey
                .reads_before
                .push(survey.reads_before[step] + node.reads().count() as u64);
            survey.is_effect.push(!site.is_pure());
            let sources = node.reads().filter_map(|(_, value)| survey.producers[value]);
            survey.sources.push(sources.collect());
            for (_, value) in node.results() {
                survey.producers[value] = Some(step);
            }
        }
        survey.find_roots();
        survey.count_roots(counting, settings.reserves_outputs());
        if counting == Counting::WithoutIdle {
            for step in survey.steps() {
                survey.levels[step] = survey.levels[step].min(survey.level(step, survey.entering[step]));
            }
        }
        survey
    }

    fn find_roots(&mut self) {
        for value in self.graph.values() {
            let mut root = value;
            if let Origin::Result(id, index) = *self.graph.origin(value)
                && let Some(Share::View(slot)) = self.graph.node(id).share(index)
                && let Some(source) = self.graph.node(id).operand(slot)
            {
                root = self.root_of[source];
            }
            self.root_of[value] = root;
            self.bytes[value] = self.graph.bytes(value);
            self.roots[root].last_use = self.roots[root].last_use.max(self.liveness.last_use(value));
        }
    }

    fn count_roots(&mut self, counting: Counting, reserves_outputs: bool) {
        let end = self.levels.len();
        let mut changes = vec![0_i64; end + 2];
        for value in self.graph.values() {
            if self.root_of[value] != value || self.aliasing.buffer_of(value).is_apart {
                continue;
            }
            let bytes = self.bytes[value];
            let last_use = self.roots[value].last_use;
            let can_be_dropped = counting == Counting::WithoutIdle
                && last_use < end
                && self.step_of(value).is_some_and(|step| self.is_repeatable(step));
            let is_reserved = reserves_outputs && self.graph.is_output(value);
            if is_reserved {
                self.reserved += bytes;
            }
            let idle_bytes = if can_be_dropped || is_reserved { 0 } else { bytes };
            self.roots[value] = Root {
                bytes,
                idle_bytes,
                last_use,
            };
            changes[self.step_of(value).map_or(0, |step| step + 1)] += idle_bytes as i64;
            changes[last_use + 1] -= idle_bytes as i64;
        }
        let mut live = 0;
        for change in changes {
            live += change;
            self.entering.push(live as u64);
        }
    }

    /// The level of a step, if the roots that exist before it count for this many idle bytes.
    pub fn level(&self, step: usize, idle_bytes: u64) -> u64 {
        let node = self.node(step);
        let mut read: Vec<_> = node.reads().map(|(_, value)| self.root_of[value]).collect();
        read.sort_unstable();
        read.dedup();
        let woken: u64 = read
            .iter()
            .map(|&root| self.roots[root].bytes - self.roots[root].idle_bytes)
            .sum();
        let fresh = node.results().filter(|&(index, _)| node.share(index).is_none());
        let written: u64 = fresh.map(|(_, value)| self.roots[value].bytes).sum();
        idle_bytes + woken + written + self.liveness.workspace(self.id(step))
    }

    pub fn steps(&self) -> Range<usize> {
        0..self.costs.len()
    }

    pub fn peak(&self) -> u64 {
        self.levels.iter().copied().max().unwrap_or(0)
    }

    /// The bytes of the inputs or of the outputs, below which no plan goes.
    pub fn floor(&self) -> u64 {
        let bytes = |values: &[ValueId]| values.iter().map(|&value| self.roots[value].bytes).sum::<u64>();
        bytes(self.graph.inputs()).max(bytes(self.graph.outputs()))
    }

    /// How many operands these steps read.
    pub fn reads(&self, steps: &Range<usize>) -> u64 {
        self.reads_before[steps.end] - self.reads_before[steps.start]
    }

    pub fn id(&self, step: usize) -> NodeId {
        self.liveness.order()[step]
    }

    pub fn node(&self, step: usize) -> &Node {
        self.graph.node(self.id(step))
    }

    pub fn is_repeatable(&self, step: usize) -> bool {
        !self.is_effect[step] && self.graph.site(self.id(step)).cost().is_some()
    }

    /// The step that computes a value.
    pub fn step_of(&self, value: ValueId) -> Option<usize> {
        self.producers[value]
    }

    pub fn readers(&self, value: ValueId) -> impl Iterator<Item = usize> {
        self.uses.readers(value).iter().map(|&id| self.liveness.step(id))
    }

    /// The bytes of the largest value that a step reads or writes, of those that count.
    pub fn largest_value(&self, step: usize) -> u64 {
        let node = self.node(step);
        let values = node.reads().chain(node.results());
        values
            .map(|(_, value)| self.roots[self.root_of[value]].bytes)
            .max()
            .unwrap_or(0)
    }

    /// The ways in which a step can be cut, each at its finest.
    pub fn ways(&self, step: usize) -> &[Rc<Member>] {
        self.ways[step].get_or_init(|| {
            Member::ways(&self.graph.site(self.id(step)))
                .into_iter()
                .map(Rc::new)
                .collect()
        })
    }
}
