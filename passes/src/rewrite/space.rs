//! The e-graph of one region: every way that the rules know to compute its values.
//!
//! egg keeps the classes, closes them under congruence and explains their equalities. The loop and the matcher are our
//! own, since egg's patterns cannot bind an op, an attribute or a run of operands, and its runner watches a clock.

use std::collections::BTreeSet;
use std::rc::Rc;

use egg::{DidMerge, EGraph, Id, Language, TreeTerm};
use lowtide_core::ir::{Graph, NodeId, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, Kind, Operator, OperatorId};
use super::head::Head;
use super::magnitude::{Magnitude, Magnitudes};

/// The most rounds of matching, which is also the most rules that can build on each other.
const MAX_ITERATIONS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// A value from outside the region.
    Leaf(ValueId),
    Apply(OperatorId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ENode {
    pub label: Label,
    pub children: Vec<Id>,
}

impl Language for ENode {
    type Discriminant = Label;

    fn discriminant(&self) -> Label {
        self.label
    }

    fn matches(&self, other: &Self) -> bool {
        self.label == other.label
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

/// What is known of the tensor that a class stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClassData {
    pub kind: Kind,
    pub magnitude: Magnitude,
}

/// Gives each class its data.
pub struct Kinds<'a, 'r> {
    pub catalog: &'a mut Catalog<'r>,
    leaves: FxHashMap<ValueId, ClassData>,
}

impl egg::Analysis<ENode> for Kinds<'_, '_> {
    type Data = ClassData;

    fn make(egraph: &mut EGraph<ENode, Self>, node: &ENode, _: Id) -> ClassData {
        match node.label {
            Label::Leaf(value) => egraph.analysis.leaves[&value].clone(),
            Label::Apply(operator) => {
                let operator = &egraph.analysis.catalog.operators[operator];
                let operands = node.children.iter().map(|&child| egraph[child].data.magnitude);
                ClassData { kind: operator.result.clone(), magnitude: operator.transfer.apply(operands) }
            }
        }
    }

    /// Only classes of one type are merged, so either kind will do.
    fn merge(&mut self, kept: &mut ClassData, other: ClassData) -> DidMerge {
        egg::merge_max(&mut kept.magnitude, other.magnitude)
    }
}

/// A node of the graph that the e-graph holds.
pub struct Member {
    pub id: NodeId,
    pub value: ValueId,
    /// Its operands, apart from its settings.
    pub operands: Vec<ValueId>,
    pub node: ENode,
}

pub struct Space<'a, 'r> {
    pub egraph: EGraph<ENode, Kinds<'a, 'r>>,
    /// In the order in which they run.
    pub members: Vec<Member>,
    /// Where among them each of their results is.
    pub positions: FxHashMap<ValueId, usize>,
    /// The term of each member and leaf, as the graph has it.
    pub terms: FxHashMap<ValueId, Id>,
}

impl<'a, 'r> Space<'a, 'r> {
    /// The e-graph of these nodes, which are in order. One that has no canonical form is left out.
    pub fn new(catalog: &'a mut Catalog<'r>, graph: &Graph, magnitudes: &Magnitudes, region: &[NodeId]) -> Self {
        let egraph = EGraph::new(Kinds { catalog, leaves: FxHashMap::default() });
        let egraph = egraph.with_explanations_enabled().without_explanation_length_optimization();
        let mut space =
            Self { egraph, members: Vec::new(), positions: FxHashMap::default(), terms: FxHashMap::default() };
        region.iter().for_each(|&id| _ = space.add_member(graph, magnitudes, id));
        space.egraph.rebuild();
        space
    }

    fn add_member(&mut self, graph: &Graph, magnitudes: &Magnitudes, id: NodeId) -> Option<()> {
        let ((head, operands), value) = (Head::of_node(graph, id)?, graph.node(id).output(0)?);
        let children =
            operands.iter().map(|&operand| self.term(graph, operand, magnitudes[operand])).collect::<Option<_>>()?;
        let node = self.node(head, children).filter(|node| {
            // Sizes that depend on data come out under other names.
            self.operator(node).is_some_and(|operator| operator.result.ty() == graph.type_of(value))
        })?;
        self.terms.insert(value, self.egraph.add_uncanonical(node.clone()));
        self.positions.insert(value, self.members.len());
        self.members.push(Member { id, value, operands, node });
        Some(())
    }

    fn term(&mut self, graph: &Graph, value: ValueId, magnitude: Magnitude) -> Option<Id> {
        if !self.terms.contains_key(&value) {
            let kind = self.egraph.analysis.catalog.kind(graph.fact(value))?;
            self.egraph.analysis.leaves.insert(value, ClassData { kind, magnitude });
            let leaf = self.egraph.add_uncanonical(ENode { label: Label::Leaf(value), children: Vec::new() });
            self.terms.insert(value, leaf);
        }
        Some(self.terms[&value])
    }

    /// The member that computes a value, if one does.
    pub fn member(&self, value: ValueId) -> Option<&Member> {
        Some(&self.members[*self.positions.get(&value)?])
    }

    /// The class of a member's result or of a leaf.
    pub fn class(&self, value: ValueId) -> Id {
        self.egraph.find(self.terms[&value])
    }

    /// The e-node for a head and its operands, if they fit each other.
    pub fn node(&mut self, head: Head, children: Vec<Id>) -> Option<ENode> {
        let kinds = children.iter().map(|&child| self.egraph[child].data.kind.clone()).collect();
        Some(ENode { label: Label::Apply(self.egraph.analysis.catalog.operator(head, kinds)?), children })
    }

    pub fn operator(&self, node: &ENode) -> Option<&Rc<Operator>> {
        let Label::Apply(operator) = node.label else { return None };
        Some(&self.egraph.analysis.catalog.operators[operator])
    }

    /// Applies the rules until nothing is new or there are `limit` e-nodes, and gives those that told it something.
    pub fn saturate(&mut self, limit: usize) -> BTreeSet<usize> {
        let (mut seen, mut applied) = (FxHashSet::default(), BTreeSet::new());
        for _ in 0..MAX_ITERATIONS {
            let room = limit.saturating_sub(self.egraph.total_size());
            let matches = self.matches(limit, room, |found| seen.insert((found.rule, found.nodes.clone())));
            for found in &matches {
                if self.egraph.total_size() < limit
                    && let Some((old, new)) = self.sides(found)
                    && self.egraph.union_trusted(old, new, found.rule.to_string())
                {
                    applied.insert(found.rule);
                }
            }
            self.egraph.rebuild();
            if matches.is_empty() || self.egraph.total_size() >= limit {
                break;
            }
        }
        for member in &mut self.members {
            member.node.update_children(|child| self.egraph.find(child));
        }
        applied
    }

    /// The rules that make two terms of one class equal.
    pub fn explain(&mut self, old: Id, new: Id) -> BTreeSet<usize> {
        let explanation = self.egraph.explain_id_equivalence(old, new);
        let (mut rules, mut seen) = (BTreeSet::new(), FxHashSet::default());
        let mut waiting: Vec<&Rc<TreeTerm<ENode>>> = explanation.explanation_trees.iter().collect();
        while let Some(step) = waiting.pop() {
            if seen.insert(Rc::as_ptr(step)) {
                rules.extend(
                    step.forward_rule.or(step.backward_rule).and_then(|rule| rule.as_str().parse::<usize>().ok()),
                );
                waiting.extend(step.child_proofs.iter().flatten());
            }
        }
        rules
    }
}
