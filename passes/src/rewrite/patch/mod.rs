//! Patches: changes to a graph, described apart from it so that they can be tried on excerpts and copies first.
//!
//! The graph that a patch was drawn up against, and whose ids it has, is its *base*.

mod apply;
mod inherit;
mod orphans;

use std::collections::BTreeSet;

pub use apply::Patcher;
use lowtide_core::ir::{Graph, NodeId, ValueId};
use rustc_hash::FxHashSet;

use super::egraph::{TensorEGraph, TermId};
use super::ids::{OperatorId, RuleId};

/// A patch, with the rules that it follows from.
pub struct Proposal {
    pub patch: Patch,
    pub rules: BTreeSet<RuleId>,
}

/// Replacements that pay only together, since it takes all of them for some node to go.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Patch {
    pub replacements: Vec<Replacement>,
    /// The nodes that it does away with.
    pub removed: BTreeSet<NodeId>,
}

/// Another way to compute one value, from values that come before it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Replacement {
    pub old: ValueId,
    /// In order. There are none if an existing value will do.
    new_nodes: Vec<NewNode>,
    /// What takes the place of `old`.
    result: ValueRef,
    /// The nodes that the new ones take over from, in order. Some may stay, for other readers.
    superseded: Vec<(NodeId, OperatorId)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NewNode {
    pub operator: OperatorId,
    pub operands: Vec<ValueRef>,
}

/// A value that a replacement reads or gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ValueRef {
    Existing(ValueId),
    /// The result of the replacement's new node at this position.
    New(usize),
}

impl Patch {
    /// The patch of replacements that come from this e-graph.
    pub fn new(mut replacements: Vec<Replacement>, removed: BTreeSet<NodeId>, egraph: &TensorEGraph) -> Self {
        replacements.sort_by_key(|replacement| replacement.old);
        for replacement in &mut replacements {
            replacement.superseded = replacement.find_superseded(&removed, egraph);
        }
        Self { replacements, removed }
    }

    /// The node that remarks about it go to.
    pub fn last_node(&self, graph: &Graph) -> Option<NodeId> {
        graph.producer(self.replacements.last()?.old)
    }

    /// The existing values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        self.replacements.iter().flat_map(Replacement::inputs)
    }

    /// The rules that it follows from, in the e-graph that it was extracted from.
    pub fn explain(&self, egraph: &mut TensorEGraph) -> BTreeSet<RuleId> {
        let mut rules = BTreeSet::new();
        for replacement in &self.replacements {
            let old = egraph.term_of(replacement.old);
            let new = replacement.add_as_term(egraph);
            rules.extend(egraph.explain(old, new));
        }
        rules
    }
}

impl Replacement {
    /// What it supersedes is found once it is part of a [`Patch`].
    pub fn new(old: ValueId, new_nodes: Vec<NewNode>, result: ValueRef) -> Self {
        Self {
            old,
            new_nodes,
            result,
            superseded: Vec::new(),
        }
    }

    /// The existing values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        let operands = self.new_nodes.iter().flat_map(|node| &node.operands);
        operands.chain([&self.result]).filter_map(|value| match value {
            ValueRef::Existing(value) => Some(*value),
            ValueRef::New(_) => None,
        })
    }

    /// The nodes on a path from its inputs to the old value, and those that feed such a path and are `removed`.
    fn find_superseded(&self, removed: &BTreeSet<NodeId>, egraph: &TensorEGraph) -> Vec<(NodeId, OperatorId)> {
        let inputs: FxHashSet<_> = self.inputs().map(|value| egraph.class_of(value)).collect();
        let cone = egraph.cone(self.old, &inputs);
        let mut reached = inputs;
        let mut superseded = Vec::new();
        for original in cone {
            let is_on_path = original
                .operands
                .iter()
                .any(|&operand| reached.contains(&egraph.class_of(operand)));
            if is_on_path {
                reached.insert(egraph.class_of(original.value));
            }
            if is_on_path || removed.contains(&original.id) {
                superseded.push((original.id, original.operator));
            }
        }
        superseded
    }

    fn add_as_term(&self, egraph: &mut TensorEGraph) -> TermId {
        let term_of = |value: ValueRef, egraph: &TensorEGraph, new_terms: &[TermId]| match value {
            ValueRef::Existing(value) => egraph.term_of(value),
            ValueRef::New(position) => new_terms[position],
        };
        let mut new_terms = Vec::new();
        for node in &self.new_nodes {
            let children = node
                .operands
                .iter()
                .map(|&operand| term_of(operand, egraph, &new_terms))
                .collect();
            new_terms.push(egraph.add_term(node.operator, children));
        }
        term_of(self.result, egraph, &new_terms)
    }
}
