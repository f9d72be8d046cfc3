//! What follows from the dependencies between tasks alone: a first order, and a lower bound.

use lowtide_core::ir::{Id, IdMap};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, IntoNeighbors, Reversed, Visitable, Walker};

use crate::schedule::problem::{Dag, TaskId, VariableId};

pub struct Precedence<'a> {
    dag: &'a Dag<'a>,
    /// A vertex for each task, with its index, and an edge from the writer to the reader for each read.
    edges: DiGraph<TaskId, ()>,
}

impl<'a> Precedence<'a> {
    pub fn new(dag: &'a Dag<'a>) -> Self {
        let mut edges = DiGraph::new();
        for task in dag.problem.tasks.ids() {
            let reader = edges.add_node(task);
            for writer in dag.predecessors(task) {
                edges.add_edge(vertex(writer), reader, ());
            }
        }
        Self { dag, edges }
    }

    /// Runs each task only when a result needs it, which undoes a given order that opens many branches at once.
    ///
    /// It is the post-order from the sinks. Sinks come in the given order, and operands in the order of their reads.
    pub fn depth_first_order(&self) -> Vec<TaskId> {
        let towards_operands = Reversed(&self.edges);
        let mut walk = DfsPostOrder::empty(towards_operands);
        let mut order = Vec::with_capacity(self.dag.task_count());
        for sink in self.edges.externals(Direction::Outgoing) {
            walk.move_to(sink);
            while let Some(vertex) = walk.next(towards_operands) {
                order.push(self.edges[vertex]);
            }
        }
        order
    }

    /// A lower bound on the peak of every plan without repeats: the bytes that are live at `task` in any order.
    ///
    /// Those are its own, and whatever an ancestor writes and a descendant reads.
    pub fn least_live_bytes(&self, task: TaskId) -> u64 {
        let dag = self.dag;
        let problem = dag.problem;
        let mut is_ancestor = self.reachable(Reversed(&self.edges), task);
        is_ancestor[dag.entry()] = true;
        let is_descendant = self.reachable(&self.edges, task);
        let is_live_across = |variable: VariableId| {
            let is_read_later = dag.readers[variable].iter().any(|&reader| is_descendant[reader]);
            is_ancestor[dag.writer[variable]] && (is_read_later || problem.variables[variable].is_kept)
        };
        let mut is_live: IdMap<VariableId, bool> = problem.variables.ids().map(is_live_across).collect();

        let own = dag.task(task);
        let shared = problem.shared_bytes(own, |read| !is_live[read]);
        for variable in own.variables() {
            is_live[variable] = true;
        }
        let live = problem.variables.ids().filter(|&variable| is_live[variable]);
        live.map(|variable| problem.bytes(variable)).sum::<u64>() + own.workspace - shared
    }

    /// Which other tasks a path along `edges` leads to from `start`.
    fn reachable(
        &self,
        edges: impl IntoNeighbors<NodeId = NodeIndex> + Visitable,
        start: TaskId,
    ) -> IdMap<TaskId, bool> {
        let mut is_reached = self.dag.task_map(false);
        for reached in Dfs::new(edges, vertex(start)).iter(edges) {
            is_reached[self.edges[reached]] = true;
        }
        is_reached[start] = false;
        is_reached
    }
}

fn vertex(task: TaskId) -> NodeIndex {
    NodeIndex::new(task.index())
}
