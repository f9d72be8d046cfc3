//! Makes a graph follow a sequence of tasks. A node's first run is the node itself, and later runs are marked copies.

use lowtide_core::Result;
use lowtide_core::ir::{Editor, Graph, IdMap, NodeId, ValueId};

use super::tasks::Tasks;

pub(super) fn emit(edit: &mut Editor, tasks: &Tasks, steps: &[usize]) -> Result<()> {
    let original = edit.graph().clone();
    let mut emitter = Emitter {
        original: &original,
        tasks,
        latest: original.value_map(None),
        ran_at: original.node_map(None),
        written_at: vec![0; tasks.problem.tensors.len()],
        order: Vec::new(),
    };
    for &task in steps {
        let id = tasks.nodes[task];
        original.node(id).reads().try_for_each(|(_, value)| emitter.provide(edit, value))?;
        tasks.problem.tasks[task].writes.iter().for_each(|&tensor| emitter.written_at[tensor] = emitter.order.len());
        emitter.run(edit, id)?;
    }
    original.outputs().iter().try_for_each(|&output| emitter.provide(edit, output))?;
    original.outputs().iter().try_for_each(|&output| edit.replace_output(output, emitter.latest(output)))?;
    edit.set_order(&emitter.order)
}

struct Emitter<'a> {
    original: &'a Graph,
    tasks: &'a Tasks,
    /// The latest copy of each original value.
    latest: IdMap<ValueId, Option<ValueId>>,
    /// The position in `order` of each original node's latest run.
    ran_at: IdMap<NodeId, Option<usize>>,
    /// The position in `order` of each tensor's latest write.
    written_at: Vec<usize>,
    order: Vec<NodeId>,
}

impl Emitter<'_> {
    fn latest(&self, value: ValueId) -> ValueId {
        self.latest[value].unwrap_or(value)
    }

    /// The free node behind `value`, if it has not run since its sources were last written.
    fn outdated(&self, value: ValueId) -> Option<NodeId> {
        let id = self.original.producer(value).filter(|&id| self.tasks.is_free[id])?;
        let is_fresh = |ran| self.tasks.needs[value].iter().all(|&tensor| self.written_at[tensor] <= ran);
        (!self.ran_at[id].is_some_and(is_fresh)).then_some(id)
    }

    /// Runs the free nodes that `value` is waiting for.
    fn provide(&mut self, edit: &mut Editor, value: ValueId) -> Result<()> {
        let mut waiting = Vec::from_iter(self.outdated(value));
        while let Some(&id) = waiting.last() {
            match self.original.node(id).reads().find_map(|(_, operand)| self.outdated(operand)) {
                Some(source) => waiting.push(source),
                None => {
                    waiting.pop();
                    self.run(edit, id)?;
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, edit: &mut Editor, id: NodeId) -> Result<()> {
        let (graph, node) = (self.original, self.original.node(id));
        if self.ran_at[id].replace(self.order.len()).is_none() {
            node.reads().for_each(|(slot, value)| edit.set_operand(id, slot, self.latest(value)));
            self.order.push(id);
            return Ok(());
        }
        let mut copy = node.clone();
        copy.recomputed = true;
        node.reads().for_each(|(slot, value)| copy.set_operand(slot, self.latest(value)));
        let copy = edit.push(copy, graph.outputs_like(id))?;
        node.results().for_each(|(index, value)| self.latest[value] = edit.graph().node(copy).output(index));
        self.order.push(copy);
        Ok(())
    }
}
