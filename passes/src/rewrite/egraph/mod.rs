//! The e-graph of some nodes of a graph: every way that the rules know to compute their values.
//!
//! egg keeps the e-classes, closes them under congruence and explains their equalities. Its patterns cannot bind an op,
//! an attribute or a run of operands, so [`ematch`], [`instantiate`] and the loop of [`saturate`] are our own.

mod bind;
mod ematch;
mod head;
mod instantiate;
mod language;
mod magnitude;
mod operators;
mod saturate;

use std::collections::BTreeSet;

pub use bind::Mismatch;
use egg::{EGraph, Language};
pub use head::{Head, Overrides};
use language::TensorAnalysis;
pub use language::{ClassData, ENode};
use lowtide_core::ir::{Graph, NodeId, Type, ValueId};
pub use magnitude::{Magnitudes, magnitudes};
pub use operators::{Operator, OperatorTable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::OperatorId;
use super::op_forms;
use super::rules::{OpPattern, RuleValue, Rules};

/// Names an e-class, once [`EGraph::find`] has made it canonical.
pub type ClassId = egg::Id;

/// Names the very term that was added, rather than its e-class. Explanations lead from term to term.
pub type TermId = egg::Id;

/// A node of the graph that the e-graph was built from.
pub struct Original {
    pub id: NodeId,
    /// Its result.
    pub value: ValueId,
    /// Its operands, apart from those that became attributes. They pair with the children of `enode`.
    pub operands: Vec<ValueId>,
    pub operator: OperatorId,
    pub enode: ENode,
}

/// An e-graph, with the way back from its terms to the graph.
pub struct TensorEGraph<'a, 'r> {
    egg: EGraph<ENode, TensorAnalysis<'a, 'r>>,
    /// In the order in which they run.
    originals: Vec<Original>,
    /// Where among the originals the producer of a value is.
    positions: FxHashMap<ValueId, usize>,
    /// The term of each original's result and of each leaf.
    terms: FxHashMap<ValueId, TermId>,
}

/// Building.
impl<'a, 'r> TensorEGraph<'a, 'r> {
    /// The e-graph of these nodes, which are in order. One that has no operator is left out, and so becomes a leaf.
    pub fn new(operators: &'a mut OperatorTable<'r>, graph: &Graph, magnitudes: &Magnitudes, nodes: &[NodeId]) -> Self {
        let analysis = TensorAnalysis {
            operators,
            leaves: FxHashMap::default(),
        };
        let mut egraph = Self {
            egg: EGraph::new(analysis)
                .with_explanations_enabled()
                .without_explanation_length_optimization(),
            originals: Vec::new(),
            positions: FxHashMap::default(),
            terms: FxHashMap::default(),
        };
        for &id in nodes {
            let Some(original) = egraph.translate(graph, magnitudes, id) else {
                continue;
            };
            let term = egraph.egg.add_uncanonical(original.enode.clone());
            egraph.terms.insert(original.value, term);
            egraph.positions.insert(original.value, egraph.originals.len());
            egraph.originals.push(original);
        }
        egraph.egg.rebuild();
        egraph
    }

    /// Finds the e-node for a node of the graph, and adds the leaves that it reads.
    fn translate(&mut self, graph: &Graph, magnitudes: &Magnitudes, id: NodeId) -> Option<Original> {
        let (head, operands) = op_forms::read_node(graph, id)?;
        let value = graph.node(id).output(0)?;
        let mut children = Vec::new();
        for &operand in &operands {
            children.push(self.term_or_new_leaf(graph, magnitudes, operand)?);
        }
        let operator = self.intern_operator(head, &children)?;
        // Sizes that depend on data come out under other names.
        if self.operators()[operator].result.ty() != graph.type_of(value) {
            return None;
        }
        Some(Original {
            id,
            value,
            operands,
            operator,
            enode: ENode::new(operator, children),
        })
    }

    fn term_or_new_leaf(&mut self, graph: &Graph, magnitudes: &Magnitudes, value: ValueId) -> Option<TermId> {
        if let Some(&term) = self.terms.get(&value) {
            return Some(term);
        }
        let fact = self.egg.analysis.operators.intern_fact(graph.fact(value))?;
        self.egg.analysis.leaves.insert(
            value,
            ClassData {
                fact,
                magnitude: magnitudes[value],
            },
        );
        let term = self.egg.add_uncanonical(ENode::leaf(value));
        self.terms.insert(value, term);
        Some(term)
    }

    /// The operator for a head and its operands, if they fit each other.
    fn intern_operator(&mut self, head: Head, children: &[TermId]) -> Option<OperatorId> {
        let facts = children
            .iter()
            .map(|&child| self.egg[child].data.fact.clone())
            .collect();
        self.egg.analysis.operators.intern(head, facts)
    }

    pub fn add_term(&mut self, operator: OperatorId, children: Vec<TermId>) -> TermId {
        self.egg.add_uncanonical(ENode::new(operator, children))
    }

    /// Brings the originals' e-nodes up to date after unions, so that they compare equal to those in the e-classes.
    fn canonicalize_originals(&mut self) {
        for original in &mut self.originals {
            original.enode.update_children(|child| self.egg.find(child));
        }
    }
}

/// E-classes and terms.
impl<'r> TensorEGraph<'_, 'r> {
    pub fn rules(&self) -> &'r Rules {
        self.egg.analysis.operators.rules
    }

    pub fn operators(&self) -> &OperatorTable<'r> {
        self.egg.analysis.operators
    }

    /// The operator of an e-node that is no leaf.
    fn operator(&self, enode: &ENode) -> Option<&Operator> {
        Some(&self.operators()[enode.operator()?])
    }

    /// The operator of an e-node, if a new node can be written for it.
    pub fn writable_operator(&self, enode: &ENode) -> Option<OperatorId> {
        enode.operator().filter(|&id| self.operators()[id].template.is_some())
    }

    /// Whether an e-node has an op that this pattern stands for.
    pub fn has_op(&self, enode: &ENode, pattern: &OpPattern) -> bool {
        let Some(operator) = self.operator(enode) else {
            return false;
        };
        self.rules()
            .admits(pattern, &operator.head.op, operator.traits.is_elementwise)
    }

    /// The number of e-nodes.
    pub fn size(&self) -> usize {
        self.egg.total_size()
    }

    pub fn find(&self, term: TermId) -> ClassId {
        self.egg.find(term)
    }

    pub fn enodes(&self, class: ClassId) -> &[ENode] {
        &self.egg[class].nodes
    }

    /// The e-node that a term was added as. Its children are terms too.
    pub fn enode_of_term(&self, term: TermId) -> &ENode {
        self.egg.id_to_node(term)
    }

    pub fn type_of(&self, class: ClassId) -> &Type {
        self.egg[class].data.fact.ty()
    }

    /// An e-class as the value of a variable.
    pub fn tensor(&self, class: ClassId) -> RuleValue {
        RuleValue::Tensor(self.egg.find(class), self.egg[class].data.clone())
    }

    /// Some e-classes as the value of a `?rest..`.
    pub fn tensors(&self, classes: &[ClassId]) -> RuleValue {
        RuleValue::list(classes.iter().map(|&class| self.tensor(class)))
    }
}

/// The way back to the graph.
impl TensorEGraph<'_, '_> {
    /// In the order in which they run.
    pub fn originals(&self) -> &[Original] {
        &self.originals
    }

    /// The original that computes a value, if one does.
    pub fn original(&self, value: ValueId) -> Option<&Original> {
        Some(&self.originals[*self.positions.get(&value)?])
    }

    /// The term of an original's result or of a leaf.
    pub fn term_of(&self, value: ValueId) -> TermId {
        self.terms[&value]
    }

    /// The e-class of an original's result or of a leaf.
    pub fn class_of(&self, value: ValueId) -> ClassId {
        self.find(self.term_of(value))
    }

    /// The originals that go into a value, in order. The walk back from it stops short of the e-classes in `boundary`.
    pub fn cone(&self, value: ValueId, boundary: &FxHashSet<ClassId>) -> Vec<&Original> {
        let mut cone = BTreeSet::new();
        let mut stack = vec![value];
        while let Some(value) = stack.pop() {
            let Some(&position) = self.positions.get(&value) else {
                continue;
            };
            if cone.contains(&position) || boundary.contains(&self.class_of(value)) {
                continue;
            }
            cone.insert(position);
            stack.extend(&self.originals[position].operands);
        }
        cone.into_iter().map(|position| &self.originals[position]).collect()
    }
}
