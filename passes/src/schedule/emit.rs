//! Makes a graph follow a plan.
//!
//! A node's first run is the node itself, and each later run is a copy marked as recomputed. Every run reads the latest
//! copy of its operands. A floating node runs just before its first reader, and again once its sources are rewritten.

use lowtide_core::Result;
use lowtide_core::ir::{Editor, Graph, IdMap, NodeId, ValueId, ValueMap};

use super::problem::{TaskId, VariableId};
use super::translate::Translation;

pub fn emit(edit: &mut Editor, translation: &Translation, steps: &[TaskId]) -> Result<()> {
    let original = edit.graph().clone();
    let mut emitter = PlanEmitter {
        original: &original,
        translation,
        order: Vec::new(),
        latest_copies: ValueMap::default(),
        ran_at: original.node_map(None),
        written_at: translation.problem.variables.with_all(0),
    };
    for &task in steps {
        emitter.run_task(edit, task)?;
    }
    for &output in original.outputs() {
        emitter.run_floating_nodes_for(edit, output)?;
    }
    for &output in original.outputs() {
        edit.replace_output(output, emitter.latest(output))?;
    }
    edit.set_order(&emitter.order)
}

struct PlanEmitter<'a> {
    original: &'a Graph,
    translation: &'a Translation,
    /// The nodes emitted so far.
    order: Vec<NodeId>,
    /// For each original value that has been computed again, its latest copy.
    latest_copies: ValueMap,
    /// The step in `order` of each original node's latest run.
    ran_at: IdMap<NodeId, Option<usize>>,
    /// The step in `order` of each variable's latest write.
    written_at: IdMap<VariableId, usize>,
}

impl PlanEmitter<'_> {
    fn latest(&self, value: ValueId) -> ValueId {
        self.latest_copies.get(value).unwrap_or(value)
    }

    fn run_task(&mut self, edit: &mut Editor, task: TaskId) -> Result<()> {
        let id = self.translation.nodes[task];
        for (_, operand) in self.original.node(id).reads() {
            self.run_floating_nodes_for(edit, operand)?;
        }
        for &variable in &self.translation.problem.tasks[task].writes {
            self.written_at[variable] = self.order.len();
        }
        self.run_node(edit, id)
    }

    /// Brings `value` up to date, sources first. The stack is explicit, since a chain of views can be very long.
    fn run_floating_nodes_for(&mut self, edit: &mut Editor, value: ValueId) -> Result<()> {
        let Some(producer) = self.outdated_producer(value) else {
            return Ok(());
        };
        let mut stack = vec![producer];
        while let Some(&id) = stack.last() {
            let mut operands = self.original.node(id).reads();
            if let Some(source) = operands.find_map(|(_, operand)| self.outdated_producer(operand)) {
                stack.push(source);
            } else {
                stack.pop();
                self.run_node(edit, id)?;
            }
        }
        Ok(())
    }

    /// The producer of `value`, if it floats and has not run since its sources were last written.
    fn outdated_producer(&self, value: ValueId) -> Option<NodeId> {
        let id = self
            .original
            .producer(value)
            .filter(|&id| self.translation.is_floating[id])?;
        let sources = &self.translation.sources[value];
        let is_current =
            self.ran_at[id].is_some_and(|ran| sources.iter().all(|&source| self.written_at[source] <= ran));
        if is_current { None } else { Some(id) }
    }

    fn run_node(&mut self, edit: &mut Editor, id: NodeId) -> Result<()> {
        let has_run = self.ran_at[id].is_some();
        self.ran_at[id] = Some(self.order.len());
        if has_run {
            let copy = edit.repeat_node(self.original, id, &mut self.latest_copies, None)?;
            self.order.push(copy);
        } else {
            for (slot, operand) in self.original.node(id).reads() {
                edit.set_operand(id, slot, self.latest(operand));
            }
            self.order.push(id);
        }
        Ok(())
    }
}
