//! Changes to a graph, described apart from it so that they can be tried on excerpts and copies first.

use std::collections::BTreeSet;

use lowtide_core::ir::{Editor, Graph, Node, NodeId, Origin, ValueId};
use lowtide_core::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, OperatorId};
use super::inherit::new_nodes;
use super::space::{ENode, Label, Space};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Old(ValueId),
    /// The result of the step at this position.
    New(usize),
}

/// Another way to compute a value, from values that come before it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Replacement {
    pub old: ValueId,
    pub steps: Vec<(OperatorId, Vec<Source>)>,
    pub result: Source,
    /// The nodes that the steps take over from, in order. Some may stay, for other readers.
    pub replaced: Vec<(NodeId, OperatorId)>,
}

/// Replacements that pay only together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Change {
    pub replacements: Vec<Replacement>,
    /// The nodes that it does away with.
    pub removed: BTreeSet<NodeId>,
}

impl Change {
    /// The node that remarks about it go to.
    pub fn last_node(&self, graph: &Graph) -> Option<NodeId> {
        graph.producer(self.replacements.last()?.old)
    }
}

impl Replacement {
    pub fn old_sources(&self) -> impl Iterator<Item = ValueId> {
        let sources = self.steps.iter().flat_map(|(_, operands)| operands).chain([&self.result]);
        sources.filter_map(|source| if let Source::Old(value) = source { Some(*value) } else { None })
    }

    /// Finds the nodes between the old value and the sources, and those upstream that go with them.
    pub fn find_replaced(&mut self, space: &Space, removed: &BTreeSet<NodeId>) {
        let mut from_sources: FxHashSet<_> = self.old_sources().map(|value| space.class(value)).collect();
        let mut upstream = BTreeSet::new();
        let mut waiting = vec![self.old];
        while let Some(value) = waiting.pop() {
            if let Some(&position) = space.positions.get(&value)
                && !from_sources.contains(&space.class(value))
                && upstream.insert(position)
            {
                waiting.extend(&space.members[position].operands);
            }
        }
        for member in upstream.into_iter().map(|position| &space.members[position]) {
            let is_between = member.operands.iter().any(|&operand| from_sources.contains(&space.class(operand)));
            if is_between {
                from_sources.insert(space.class(member.value));
            }
            if (is_between || removed.contains(&member.id))
                && let Label::Apply(operator) = member.node.label
            {
                self.replaced.push((member.id, operator));
            }
        }
    }

    /// The rules that it follows from, in the e-graph that it was extracted from.
    pub fn rules(&self, space: &mut Space) -> BTreeSet<usize> {
        let mut terms = Vec::new();
        let term = |space: &Space, terms: &[_], source: &Source| match *source {
            Source::Old(value) => space.terms[&value],
            Source::New(step) => terms[step],
        };
        for (operator, operands) in &self.steps {
            let children = operands.iter().map(|source| term(space, &terms, source)).collect();
            terms.push(space.egraph.add_uncanonical(ENode { label: Label::Apply(*operator), children }));
        }
        space.explain(space.terms[&self.old], term(space, &terms, &self.result))
    }
}

/// Makes changes that were all drawn up against one graph, in that graph or in a likeness of it.
#[derive(Clone)]
pub struct Splicer<'a> {
    original: &'a Graph,
    /// What the values of that graph are in the likeness.
    likeness: FxHashMap<ValueId, ValueId>,
    /// What has taken the place of each value that was replaced.
    replaced: FxHashMap<ValueId, ValueId>,
}

impl<'a> Splicer<'a> {
    pub fn new(original: &'a Graph) -> Self {
        Self::through(original, FxHashMap::default())
    }

    pub fn through(original: &'a Graph, likeness: FxHashMap<ValueId, ValueId>) -> Self {
        Self { original, likeness, replaced: FxHashMap::default() }
    }

    fn current(&self, value: ValueId) -> ValueId {
        let start = self.likeness.get(&value).copied().unwrap_or(value);
        std::iter::successors(Some(start), |value| self.replaced.get(value).copied()).last().unwrap_or(start)
    }

    /// The nodes that only the replaced ones read are left for [`Unread::sweep`].
    pub fn apply(&mut self, edit: &mut Editor, change: &Change, catalog: &Catalog) -> Result<()> {
        change.replacements.iter().try_for_each(|replacement| self.replace(edit, replacement, catalog))
    }

    fn replace(&mut self, edit: &mut Editor, replacement: &Replacement, catalog: &Catalog) -> Result<()> {
        let old = self.current(replacement.old);
        let name = edit.graph().name_of(old).to_owned();
        let Some(anchor) = edit.graph().producer(old) else { bail!("`{name}` is not the result of a node") };
        let insert = |edit: &mut Editor, node: Node, ty| {
            let output = (format!("{name}.{}", node.op.to_lowercase()), ty);
            edit.insert_value(anchor, node, output)
        };
        let mut made = Vec::new();
        let value = |made: &[ValueId], source: &Source| match *source {
            Source::Old(value) => self.current(value),
            Source::New(step) => made[step],
        };
        let nodes = new_nodes(self.original, replacement, catalog)?;
        for ((operator, operands), mut node) in replacement.steps.iter().zip(nodes) {
            let operator = &catalog.operators[*operator];
            node.inputs = operands.iter().map(|source| Some(value(&made, source))).collect();
            made.push(insert(edit, node, operator.head.ty.clone())?);
        }
        let mut new = value(&made, &replacement.result);
        if !edit.graph().can_replace(old, new) {
            new = insert(edit, Node::new("Identity", [new]), None)?;
        }
        edit.replace_value(old, new)?;
        edit.remove(anchor);
        if made.contains(&new) {
            edit.rename(new, &name);
        }
        self.replaced.insert(old, new);
        Ok(())
    }
}

/// The values of a graph that nothing reads.
pub struct Unread(FxHashSet<ValueId>);

impl Unread {
    pub fn of(graph: &Graph) -> Self {
        let mut is_read = graph.value_map(false);
        graph.nodes().flat_map(|(_, node)| node.reads()).for_each(|(_, value)| is_read[value] = true);
        Self(graph.values().filter(|&value| !is_read[value]).collect())
    }

    /// Removes the nodes and weights that have lost their last reader since. What was dead before is for `dce`.
    pub fn sweep(&self, edit: &mut Editor) {
        let graph = edit.graph();
        let mut is_needed = graph.value_map(false);
        for value in graph.values() {
            let is_overridable = matches!(graph.origin(value), Origin::Weight(weight) if weight.overridable);
            is_needed[value] = graph.is_output(value) || graph.is_state(value) || is_overridable;
        }
        for id in graph.order().into_iter().rev() {
            let node = edit.graph().node(id);
            let results = || node.results().map(|(_, value)| value);
            let is_orphan = !results().any(|value| is_needed[value]) && results().any(|value| !self.0.contains(&value));
            if is_orphan && edit.graph().site(id).is_pure() {
                edit.remove(id);
            } else {
                node.reads().for_each(|(_, value)| is_needed[value] = true);
            }
        }
        edit.retain_weights(|weight| is_needed[weight] || self.0.contains(&weight));
    }
}
