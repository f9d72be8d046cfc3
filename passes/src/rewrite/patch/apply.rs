//! Applies patches to their base, to a copy of it, or to an excerpt of it.

use std::rc::Rc;

use lowtide_core::ir::{Editor, Graph, Node, NodeId, Type, ValueId, ValueMap};
use lowtide_core::{Result, bail};

use super::inherit::inheriting_nodes;
use super::orphans::UnreadValues;
use super::{Patch, Replacement, ValueRef};
use crate::rewrite::egraph::OperatorTable;
use crate::rewrite::op_forms;

/// Applies patches that all have one base, one after another, to one graph.
#[derive(Clone)]
pub struct Patcher<'a> {
    base: &'a Graph,
    operators: &'a OperatorTable<'a>,
    /// What stands for the values of the base in an excerpt. A copy has the ids of the base.
    to_excerpt: Option<&'a ValueMap>,
    /// What has taken the place of each value that was replaced, since a later patch may read it.
    forwarded: ValueMap,
    /// As they were before the first patch.
    unread: Rc<UnreadValues>,
}

impl<'a> Patcher<'a> {
    /// For patching a graph that is equal to the base, ids included.
    pub fn new(base: &'a Graph, operators: &'a OperatorTable) -> Self {
        let unread = UnreadValues::of(base).into();
        Self {
            base,
            operators,
            to_excerpt: None,
            forwarded: ValueMap::default(),
            unread,
        }
    }

    /// For patching an excerpt, in which `values` stand for those of the base.
    pub fn for_excerpt(base: &'a Graph, operators: &'a OperatorTable, excerpt: &Graph, values: &'a ValueMap) -> Self {
        let unread = UnreadValues::of(excerpt).into();
        Self {
            base,
            operators,
            to_excerpt: Some(values),
            forwarded: ValueMap::default(),
            unread,
        }
    }

    /// The nodes that only the replaced ones read stay until [`Self::remove_orphans`], since a later patch may read them.
    pub fn apply(&mut self, edit: &mut Editor, patch: &Patch) -> Result<()> {
        for replacement in &patch.replacements {
            self.replace(edit, replacement)?;
        }
        Ok(())
    }

    /// Removes the nodes and weights that the patches have left without a reader.
    pub fn remove_orphans(&self, edit: &mut Editor) {
        self.unread.remove_orphans(edit);
    }

    fn replace(&mut self, edit: &mut Editor, replacement: &Replacement) -> Result<()> {
        let old = self.current(replacement.old);
        let Some(producer) = edit.graph().producer(old) else {
            bail!("`{}` is not the result of a node", edit.graph().name_of(old))
        };
        let nodes = inheriting_nodes(self.base, replacement, self.operators)?;
        let mut results = Vec::new();
        for (new_node, mut node) in replacement.new_nodes.iter().zip(nodes) {
            node.inputs = new_node
                .operands
                .iter()
                .map(|&operand| Some(self.resolve(operand, &results)))
                .collect();
            let ty = self.operators[new_node.operator].head.ty.clone();
            results.push(insert(edit, producer, old, node, ty)?);
        }

        let mut new = self.resolve(replacement.result, &results);
        if let ValueRef::New(_) = replacement.result {
            edit.replace_nodes(&[producer], &[(old, new)])?;
        } else {
            // An existing value keeps its name. Where an output of the graph cannot then keep its own, it gets a copy.
            if !edit.graph().can_replace(old, new) {
                new = insert(edit, producer, old, op_forms::identity_node(new), None)?;
            }
            edit.replace_value(old, new)?;
            edit.remove(producer);
        }
        self.forwarded.insert(old, new);
        Ok(())
    }

    fn resolve(&self, value: ValueRef, new_results: &[ValueId]) -> ValueId {
        match value {
            ValueRef::Existing(value) => self.current(value),
            ValueRef::New(position) => new_results[position],
        }
    }

    /// What now stands for a value of the base.
    fn current(&self, value: ValueId) -> ValueId {
        let mut value = self.to_excerpt.map_or(value, |values| values[value]);
        while let Some(next) = self.forwarded.get(value) {
            value = next;
        }
        value
    }
}

/// Adds a node just before the producer of `old`, and names its result after `old`.
fn insert(edit: &mut Editor, producer: NodeId, old: ValueId, node: Node, ty: Option<Type>) -> Result<ValueId> {
    let name = format!("{}.{}", edit.graph().name_of(old), node.op.to_lowercase());
    edit.insert_value(producer, node, (name, ty))
}
