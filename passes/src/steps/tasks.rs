//! A graph as the searches see it: tasks that read and write whole buffers.
//!
//! Views and constants are *free*: they are no tasks, and are emitted wherever a task needs them. Reading a free value
//! reads the buffers behind it. An edge that carries no bytes, such as the order of two impure nodes, is an empty
//! tensor.

use lowtide_core::analysis::{Aliasing, Analyses, Cost, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Graph, IdMap, Layout, NodeId, Share, ValueId};
use lowtide_core::pass::Context;

use super::search::{Plan, Problem, Task, Tensor};
use crate::in_place::{takeable, with_settled_sharing};

/// The most tensors behind a free value. Past that, a chain of views would make the lists grow with its length.
const MAX_NEEDS: usize = 8;

pub(super) struct Tasks {
    pub problem: Problem,
    /// The node of each task.
    pub nodes: Vec<NodeId>,
    /// For each task that runs exactly once, the reason.
    pub obstacles: Vec<Option<&'static str>>,
    /// The tensors that must be there for each value to be read.
    pub needs: IdMap<ValueId, Vec<usize>>,
    pub is_free: IdMap<NodeId, bool>,
    /// The peak that the pipeline will come to if the steps stay as they are.
    pub peak: u64,
    /// The cost of running every node once.
    pub cost: f64,
    /// Whether the problem's live bytes are the graph's to the byte, in any order. Otherwise they are estimates.
    pub is_exact: bool,
}

impl Tasks {
    /// The tasks of the pass's graph, with the sharing that `in-place` will decide if it is still to run.
    /// Without `frees_views` every node is a task, which is more exact, but keeps what is viewed from being repeated.
    pub fn of(cx: &Context, frees_views: bool) -> Self {
        Self::new(&cx.analyses(), cx.runs_later("in-place"), frees_views)
    }

    pub fn new(analyses: &Analyses, will_share: bool, frees_views: bool) -> Self {
        let will_share = will_share && !analyses.settings().target.has_planner();
        let graph = if will_share {
            with_settled_sharing(analyses.graph(), analyses.settings(), true)
        } else {
            let mut unshared = analyses.graph().clone();
            unshared.edit().clear_sharing();
            unshared
        };
        let mut tasks = Builder::new(&Analyses::new(&graph, analyses.settings()), will_share).build(frees_views);
        tasks.peak = match will_share {
            true => Plan::given(&tasks.problem).peak,
            false => analyses.get::<Timeline>().peak(),
        };
        tasks
    }
}

struct Builder<'a> {
    analyses: &'a Analyses<'a>,
    graph: &'a Graph,
    aliasing: std::rc::Rc<Aliasing>,
    will_share: bool,
    tasks: Tasks,
    /// The tensor of each counted buffer.
    tensors: IdMap<BufferId, Option<usize>>,
    /// The task that writes each tensor.
    writers: Vec<Option<usize>>,
    last_effect: Option<usize>,
}

impl<'a> Builder<'a> {
    fn new(analyses: &'a Analyses, will_share: bool) -> Self {
        let (graph, aliasing) = (analyses.graph(), analyses.get::<Aliasing>());
        let tasks = Tasks {
            problem: Problem { tensors: Vec::new(), tasks: Vec::new() },
            nodes: Vec::new(),
            obstacles: Vec::new(),
            needs: graph.value_map(Vec::new()),
            is_free: graph.node_map(false),
            peak: 0,
            cost: analyses.get::<Cost>().total().unwrap_or(0.0),
            is_exact: graph.updates().is_empty() && !analyses.settings().target.has_planner(),
        };
        let tensors = aliasing.buffers().with_all(None);
        Self { analyses, graph, aliasing, will_share, tasks, tensors, writers: Vec::new(), last_effect: None }
    }

    fn build(mut self, frees_views: bool) -> Tasks {
        let (graph, uses, liveness) = (self.graph, self.analyses.get::<Uses>(), self.analyses.get::<Liveness>());
        graph.inputs().iter().for_each(|&input| self.tasks.needs[input] = vec![self.open(input, None)]);
        for (id, node) in graph.nodes() {
            let mut reads: Vec<_> =
                node.reads().flat_map(|(_, value)| self.tasks.needs[value].iter().copied()).collect();
            reads.sort_unstable();
            reads.dedup();
            let is_used = node.results().any(|(_, value)| graph.is_output(value) || !uses.readers(value).is_empty());
            let is_light = is_used && reads.len() <= MAX_NEEDS && liveness.workspace(id) == 0;
            self.tasks.is_exact &= !(self.will_share && self.may_share_in_part(id));
            if frees_views && is_light && self.can_be_free(id) {
                self.add_free(id, &reads);
            } else {
                self.add_task(id, reads, liveness.workspace(id), is_used);
            }
        }
        for value in graph.values().filter(|&value| liveness.last_use(value) == liveness.step_count()) {
            self.tasks.needs[value].iter().for_each(|&tensor| self.tasks.problem.tensors[tensor].kept = true);
        }
        for (task, obstacle) in self.tasks.problem.tasks.iter_mut().zip(&self.tasks.obstacles) {
            task.repeatable = obstacle.is_none();
        }
        // Inputs that nothing reads weigh on the first step, which might be a free node's.
        let is_unread = |&input: &ValueId| uses.readers(input).is_empty() && liveness.last_use(input) == 0;
        self.tasks.is_exact &= !frees_views || !graph.inputs().iter().any(is_unread);
        self.tasks
    }

    /// Whether `in-place` might put a value of this node into a larger buffer, which the searches do not foresee.
    fn may_share_in_part(&self, id: NodeId) -> bool {
        let (site, node) = (self.graph.site(id), self.graph.node(id));
        let is_counted = |value| !self.aliasing.buffer_of(value).is_apart;
        let could_lodge = |(index, value)| {
            let is_larger =
                |operand| is_counted(operand) && self.aliasing.buffer_of(operand).bytes > self.graph.bytes(value);
            let is_host = |(slot, operand)| {
                is_larger(operand) && (site.may_overwrite(index, slot, &Layout::Dense) || slot == 0 && site.may_view())
            };
            node.share(index).is_none() && is_counted(value) && (site.parts().is_some() || node.reads().any(is_host))
        };
        node.results().any(could_lodge)
    }

    fn add_tensor(&mut self, bytes: u64, writer: Option<usize>) -> usize {
        self.tasks.problem.tensors.push(Tensor { bytes, kept: false });
        self.writers.push(writer);
        self.writers.len() - 1
    }

    fn open(&mut self, value: ValueId, writer: Option<usize>) -> usize {
        let tensor = self.add_tensor(self.graph.bytes(value), writer);
        self.tensors[self.aliasing.storage(value).buffer] = Some(tensor);
        tensor
    }

    /// Opens an output that the target sets apart. Its bytes are live throughout, like an input that is kept.
    fn open_reserved(&mut self, value: ValueId, writer: usize) -> usize {
        let reservation = self.add_tensor(self.graph.bytes(value), None);
        self.tasks.problem.tensors[reservation].kept = true;
        // If `in-place` puts it into an operand's buffer, it is no longer set apart.
        self.tasks.is_exact &= !self.will_share;
        let written = self.add_tensor(0, Some(writer));
        self.tensors[self.aliasing.storage(value).buffer] = Some(written);
        written
    }

    fn tensor_of(&self, value: ValueId) -> Option<usize> {
        self.tensors[self.aliasing.storage(value).buffer]
    }

    /// Whether a node only makes windows on one buffer, and needs nothing else but shapes.
    fn can_be_free(&self, id: NodeId) -> bool {
        let (site, node) = (self.graph.site(id), self.graph.node(id));
        let mut homes = node.results().map(|(_, value)| self.tensor_of(value));
        let home = homes.next().flatten();
        let is_view = |(index, _)| matches!(node.share(index), Some(Share::View(_)));
        let is_incidental = |(_, value)| {
            let tensor = self.tensor_of(value);
            tensor.is_none() || tensor == home || self.graph.fact(value).known.is_some()
        };
        let only_views =
            node.results().all(is_view) && homes.all(|other| other == home) && node.reads().all(is_incidental);
        site.is_pure() && site.cost().is_some() && (site.is_constant() || only_views)
    }

    fn add_free(&mut self, id: NodeId, reads: &[usize]) {
        self.tasks.is_free[id] = true;
        for (_, value) in self.graph.node(id).results() {
            self.tasks.needs[value] = reads.to_vec();
            let home = self.tensor_of(value);
            self.tasks.is_exact &=
                reads.iter().all(|&tensor| Some(tensor) == home || self.tasks.problem.tensors[tensor].bytes == 0);
        }
        // It may have to be repeated whenever one of its sources is.
        for writer in reads.iter().filter_map(|&tensor| self.writers[tensor]) {
            self.tasks.problem.tasks[writer].cost += self.graph.site(id).cost().unwrap_or(0.0);
        }
    }

    fn add_task(&mut self, id: NodeId, mut reads: Vec<usize>, workspace: u64, is_used: bool) {
        let (site, task) = (self.graph.site(id), self.tasks.nodes.len());
        let mut obstacle = site.cost().is_none().then_some("its cost is not known");
        let (mut writes, mut overwrites) = (Vec::new(), Vec::new());
        for (index, value) in site.node().results() {
            let buffer = self.aliasing.buffer_of(value);
            let opens = buffer.opener == value && !buffer.is_apart;
            if opens && self.analyses.settings().reserves_outputs() && self.graph.is_output(value) {
                let written = self.open_reserved(value, task);
                self.tasks.needs[value] = vec![written];
                writes.push(written);
                obstacle.get_or_insert("the target sets its result apart");
            } else if opens {
                let written = self.open(value, Some(task));
                overwrites.extend(self.overwritable(id, index, value).into_iter().map(|read| (written, read)));
                self.tasks.needs[value] = vec![written];
                writes.push(written);
            } else if is_used {
                // A view that is a task stays tied to one copy of its source.
                let (done, source) = (self.add_tensor(0, Some(task)), self.tensor_of(value));
                self.tasks.needs[value] = source.into_iter().chain([done]).collect();
                writes.push(done);
                obstacle.get_or_insert("it makes a view as well");
                if let Some(writer) = source.and_then(|tensor| self.writers[tensor]) {
                    self.tasks.obstacles[writer].get_or_insert("a view of its result cannot be repeated");
                }
            }
        }
        if !site.is_pure() {
            let effect = self.add_tensor(0, Some(task));
            reads.extend(self.last_effect.replace(effect));
            writes.push(effect);
            obstacle = Some("it is not pure");
        }
        let cost = site.cost().unwrap_or(0.0);
        self.tasks.problem.tasks.push(Task { reads, writes, workspace, cost, repeatable: false, overwrites });
        self.tasks.nodes.push(id);
        self.tasks.obstacles.push(obstacle);
    }

    fn overwritable(&self, id: NodeId, output: usize, value: ValueId) -> Vec<usize> {
        if !self.will_share {
            return Vec::new();
        }
        let storage = |operand| (self.aliasing.storage(operand).buffer, &self.aliasing.storage(operand).layout);
        let operands = takeable(&self.graph.site(id), output, storage).into_iter().map(|(_, operand)| operand);
        let same_size = operands.filter(|&operand| self.aliasing.buffer_of(operand).bytes == self.graph.bytes(value));
        same_size.filter_map(|operand| self.tensor_of(operand)).collect()
    }
}
