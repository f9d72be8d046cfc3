//! Turns a graph into a [`Problem`]: a task for each node, and a variable for each buffer that counts.
//!
//! Views and constants take no memory, so they need not be tasks. Their nodes *float*: they are emitted wherever a task
//! needs them, and whoever reads their values reads the variables behind them.
//!
//! A dependency that carries no bytes, such as that between two impure nodes, is a *token*: a variable of size zero.

use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Cost, Flights, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Graph, IdMap, NodeId, Share, ValueId};
use lowtide_core::pass::SharingToCome;
use smallvec::smallvec;

use super::problem::{Overwrite, Plan, Problem, Task, TaskId, Variable, VariableId, Variables};
use super::sharing::{may_share_in_part, overwritable_operands, with_certain_sharing};

/// The most variables behind a floating node. Past that, a chain of views would make the lists grow with its length.
const MAX_SOURCES: usize = 8;
/// The most steps that are kept between a load and its reader.
const MAX_COVER: usize = 64;

/// What becomes of views and constants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Views {
    /// They are tasks too. That is more often exact, but keeps what is viewed from being repeated.
    AsTasks,
    /// They float wherever they can.
    Floating,
}

/// A graph's problem, and the way back from one to the other.
pub struct Translation {
    pub problem: Problem,
    pub nodes: IdMap<TaskId, NodeId>,
    /// For each task that cannot be repeated, the reason.
    pub obstacles: IdMap<TaskId, Option<&'static str>>,
    /// The variables that must be live for each value to be read.
    pub sources: IdMap<ValueId, Variables>,
    pub is_floating: IdMap<NodeId, bool>,
    /// The peak that the pipeline will come to if the steps stay as they are.
    pub given_peak: u64,
    /// The cost of running every node once.
    pub given_cost: f64,
    /// Whether the problem's live bytes are the graph's to the byte, in any order. Otherwise they are estimates.
    pub is_exact: bool,
}

impl Translation {
    /// Keeps each load that starts early ahead of the steps that hide it, and those ahead of the step that waits for it.
    pub fn keep_prefetches(&mut self, analyses: &Analyses) {
        let graph = analyses.graph();
        let flights = analyses.get::<Flights>();
        let mut tasks = graph.node_map(None);
        for (task, &id) in self.nodes.iter() {
            tasks[id] = Some(task);
        }
        let order = graph.order();
        for load in flights.all().iter().filter(|flight| flight.is_load) {
            let cover = order[load.start + 1..load.due]
                .iter()
                .filter(|&&id| !graph.site(id).is_move());
            for &id in cover.take(MAX_COVER) {
                self.sequence(tasks[load.id], tasks[id]);
                self.sequence(tasks[id], order.get(load.due).and_then(|&reader| tasks[reader]));
            }
        }
    }

    fn sequence(&mut self, earlier: Option<TaskId>, later: Option<TaskId>) {
        if let (Some(earlier), Some(later)) = (earlier, later) {
            let token = self.problem.variables.push(Variable {
                bytes: 0,
                is_kept: false,
            });
            self.problem.tasks[earlier].writes.push(token);
            self.problem.tasks[later].reads.push(token);
            self.is_exact = false;
        }
    }

    /// The problem counts on the sharing that is still to come, if any is.
    pub fn new(given: &Analyses, sharing: Option<&SharingToCome>, views: Views) -> Self {
        let settings = given.settings();
        // A runtime that plans its own storage replaces those decisions.
        let sharing = sharing.filter(|_| !settings.target.has_planner());
        let will_share = sharing.is_some();
        let graph = with_certain_sharing(given.graph(), settings, sharing);
        let mut translation = Translator::new(&given.of_copy(&graph), will_share, views).translate();
        translation.given_peak = if will_share {
            Plan::given(&translation.problem).peak
        } else {
            given.get::<Timeline>().peak()
        };
        translation
    }
}

struct Translator<'a> {
    graph: &'a Graph,
    costs: Rc<Cost>,
    aliasing: Rc<Aliasing>,
    liveness: Rc<Liveness>,
    uses: Rc<Uses>,
    will_share: bool,
    views: Views,
    reserves_outputs: bool,
    /// The variable of each buffer that counts.
    variables: IdMap<BufferId, Option<VariableId>>,
    writers: IdMap<VariableId, Option<TaskId>>,
    /// The token of the latest impure node, which the next one reads.
    last_effect: Option<VariableId>,
    out: Translation,
}

impl<'a> Translator<'a> {
    fn new(analyses: &Analyses<'a>, will_share: bool, views: Views) -> Self {
        let graph = analyses.graph();
        let settings = analyses.settings();
        let aliasing = analyses.get::<Aliasing>();
        let out = Translation {
            problem: Problem::default(),
            nodes: IdMap::default(),
            obstacles: IdMap::default(),
            sources: graph.value_map(Variables::new()),
            is_floating: graph.node_map(false),
            given_peak: 0,
            given_cost: analyses.get::<Cost>().total().unwrap_or(0.0),
            // A problem knows neither of results that are written into state, nor of what a target shares by itself.
            is_exact: graph.updates().is_empty() && !settings.target.has_planner(),
        };
        Self {
            graph,
            costs: analyses.get(),
            variables: aliasing.buffers().with_all(None),
            aliasing,
            liveness: analyses.get(),
            uses: analyses.get(),
            will_share,
            views,
            reserves_outputs: settings.reserves_outputs(),
            writers: IdMap::default(),
            last_effect: None,
            out,
        }
    }

    fn translate(mut self) -> Translation {
        for &value in self.graph.inputs().iter().chain(self.graph.weights()) {
            if !self.aliasing.buffer_of(value).is_apart {
                self.add_input(value);
            }
        }
        for (id, _) in self.graph.nodes() {
            self.add_node(id);
        }
        for value in self.graph.values() {
            if self.liveness.last_use(value) == self.liveness.step_count() {
                for &variable in &self.out.sources[value] {
                    self.out.problem.variables[variable].is_kept = true;
                }
            }
        }
        self.out
    }

    fn add_input(&mut self, input: ValueId) {
        self.define(input, self.graph.bytes(input), None);
        // An input that nothing reads weighs on the first step, which might be a floating node's.
        let is_unread = self.uses.readers(input).is_empty() && self.liveness.last_use(input) == 0;
        if is_unread && self.views == Views::Floating {
            self.out.is_exact = false;
        }
    }

    fn add_node(&mut self, id: NodeId) {
        let mut reads = Variables::new();
        for (_, operand) in self.graph.node(id).reads() {
            reads.extend_from_slice(&self.out.sources[operand]);
        }
        reads.sort_unstable();
        reads.dedup();

        if self.will_share && may_share_in_part(self.graph, &self.aliasing, id) {
            self.out.is_exact = false;
        }
        if self.views == Views::Floating && reads.len() <= MAX_SOURCES && self.can_float(id) {
            self.add_floating(id, &reads);
        } else {
            self.add_task(id, reads);
        }
    }

    /// Whether a node takes no memory, may run any number of times, and has a reader that will call for it.
    fn can_float(&self, id: NodeId) -> bool {
        let site = self.graph.site(id);
        (site.is_constant() || self.only_views_one_buffer(id))
            && self.liveness.workspace(id) == 0
            && site.is_pure()
            && self.costs.of(id).is_some()
            && self.is_used(id)
    }

    /// Whether all the results of a node are views of one buffer, and it needs nothing else but weights and shapes.
    fn only_views_one_buffer(&self, id: NodeId) -> bool {
        let node = self.graph.node(id);
        let viewed = node.results().next().and_then(|(_, result)| self.variable_of(result));
        let is_view =
            |(output, result)| matches!(node.share(output), Some(Share::View(_))) && self.variable_of(result) == viewed;
        let is_incidental = |(_, operand)| {
            let variable = self.variable_of(operand);
            variable.is_none() || variable == viewed || self.graph.fact(operand).known.is_some()
        };
        node.results().all(is_view) && node.reads().all(is_incidental)
    }

    fn is_used(&self, id: NodeId) -> bool {
        let mut results = self.graph.node(id).results();
        results.any(|(_, result)| self.graph.is_output(result) || !self.uses.readers(result).is_empty())
    }

    fn add_floating(&mut self, id: NodeId, reads: &[VariableId]) {
        self.out.is_floating[id] = true;
        for (_, result) in self.graph.node(id).results() {
            self.out.sources[result] = reads.into();
            // An operand such as a shape dies at the node, but the problem holds it for as long as the view.
            let viewed = self.variable_of(result);
            if reads
                .iter()
                .any(|&read| Some(read) != viewed && self.out.problem.bytes(read) > 0)
            {
                self.out.is_exact = false;
            }
        }
        // It may have to be repeated whenever one of its sources is, so their writers bear its cost.
        let cost = self.costs.of(id).unwrap_or(0.0);
        for &read in reads {
            if let Some(writer) = self.writers[read] {
                self.out.problem.tasks[writer].cost += cost;
            }
        }
    }

    fn add_task(&mut self, id: NodeId, reads: Variables) {
        let site = self.graph.site(id);
        let cost = self.costs.of(id);
        let task = self.out.problem.tasks.push(Task {
            reads,
            workspace: self.liveness.workspace(id),
            cost: cost.unwrap_or(0.0),
            is_repeatable: true,
            ..Task::default()
        });
        self.out.nodes.push(id);
        self.out.obstacles.push(None);
        if !site.is_pure() {
            self.forbid_repeats(task, "it is not pure");
        } else if cost.is_none() {
            self.forbid_repeats(task, "its cost is not known");
        }

        let is_used = self.is_used(id);
        for (output, result) in site.node().results() {
            let buffer = self.aliasing.buffer_of(result);
            let has_own_buffer = buffer.opener == result && !buffer.is_apart;
            if has_own_buffer && self.reserves_outputs && self.graph.is_output(result) {
                self.add_reserved_result(task, result);
            } else if has_own_buffer {
                self.add_result(task, output, result);
            } else if is_used {
                self.add_view_result(task, result);
            }
        }
        if !site.is_pure() {
            if let Some(token) = self.last_effect {
                self.out.problem.tasks[task].reads.push(token);
            }
            self.last_effect = Some(self.add_variable(0, Some(task)));
        }
    }

    fn add_result(&mut self, task: TaskId, output: usize, result: ValueId) {
        let written = self.define(result, self.graph.bytes(result), Some(task));
        if !self.will_share {
            return;
        }
        for operand in overwritable_operands(self.graph, &self.aliasing, self.out.nodes[task], output) {
            if let Some(read) = self.variable_of(operand) {
                self.out.problem.tasks[task]
                    .overwrites
                    .push(Overwrite { written, read });
            }
        }
    }

    /// An output that the target sets apart is live throughout, like an input that is kept. Its task writes a token.
    fn add_reserved_result(&mut self, task: TaskId, result: ValueId) {
        let reservation = self.add_variable(self.graph.bytes(result), None);
        self.out.problem.variables[reservation].is_kept = true;
        self.define(result, 0, Some(task));
        self.forbid_repeats(task, "the target sets its result apart");
        // If the sharing to come puts it into an operand's buffer, it is no longer set apart.
        if self.will_share {
            self.out.is_exact = false;
        }
    }

    /// Whoever reads a view that does not float needs its source, and a token which says that the view has been made.
    /// The view stays tied to one live range of the source, so neither can be repeated.
    fn add_view_result(&mut self, task: TaskId, result: ValueId) {
        self.forbid_repeats(task, "it makes a view as well");
        if let Some(source) = self.variable_of(result) {
            self.out.sources[result].push(source);
            if let Some(writer) = self.writers[source] {
                self.forbid_repeats(writer, "a view of its result cannot be repeated");
            }
        }
        let token = self.add_variable(0, Some(task));
        self.out.sources[result].push(token);
    }

    /// The first obstacle is the one that is reported.
    fn forbid_repeats(&mut self, task: TaskId, obstacle: &'static str) {
        self.out.problem.tasks[task].is_repeatable = false;
        self.out.obstacles[task].get_or_insert(obstacle);
    }

    /// Adds the variable for the buffer that `value` is the first to be in.
    fn define(&mut self, value: ValueId, bytes: u64, writer: Option<TaskId>) -> VariableId {
        let variable = self.add_variable(bytes, writer);
        self.variables[self.aliasing.storage(value).buffer] = Some(variable);
        self.out.sources[value] = smallvec![variable];
        variable
    }

    fn add_variable(&mut self, bytes: u64, writer: Option<TaskId>) -> VariableId {
        let variable = self.out.problem.variables.push(Variable { bytes, is_kept: false });
        self.writers.push(writer);
        if let Some(task) = writer {
            self.out.problem.tasks[task].writes.push(variable);
        }
        variable
    }

    fn variable_of(&self, value: ValueId) -> Option<VariableId> {
        self.variables[self.aliasing.storage(value).buffer]
    }
}
