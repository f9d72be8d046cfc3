//! What egg needs to be told: the language of e-nodes, and the e-class analysis.

use egg::{Analysis, DidMerge, EGraph, Language};
use lowtide_core::ir::ValueId;
use rustc_hash::FxHashMap;

use super::ClassId;
use super::magnitude::Magnitude;
use super::operators::{InternedFact, OperatorTable};
use crate::rewrite::ids::OperatorId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// A value that the e-graph's nodes read, and that none of them computes.
    Leaf(ValueId),
    Operator(OperatorId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ENode {
    pub label: Label,
    pub children: Vec<ClassId>,
}

impl ENode {
    pub fn new(operator: OperatorId, children: Vec<ClassId>) -> Self {
        Self {
            label: Label::Operator(operator),
            children,
        }
    }

    pub fn leaf(value: ValueId) -> Self {
        Self {
            label: Label::Leaf(value),
            children: Vec::new(),
        }
    }

    pub fn operator(&self) -> Option<OperatorId> {
        match self.label {
            Label::Operator(operator) => Some(operator),
            Label::Leaf(_) => None,
        }
    }

    pub fn leaf_value(&self) -> Option<ValueId> {
        match self.label {
            Label::Leaf(value) => Some(value),
            Label::Operator(_) => None,
        }
    }
}

impl Language for ENode {
    type Discriminant = Label;

    fn discriminant(&self) -> Label {
        self.label
    }

    fn matches(&self, other: &Self) -> bool {
        self.label == other.label
    }

    fn children(&self) -> &[ClassId] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [ClassId] {
        &mut self.children
    }
}

/// What is known of the tensor that an e-class stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClassData {
    pub fact: InternedFact,
    pub magnitude: Magnitude,
}

/// The e-class analysis, which gives each e-class its [`ClassData`].
pub struct TensorAnalysis<'a, 'r> {
    pub operators: &'a mut OperatorTable<'r>,
    pub leaves: FxHashMap<ValueId, ClassData>,
}

impl Analysis<ENode> for TensorAnalysis<'_, '_> {
    type Data = ClassData;

    fn make(egraph: &mut EGraph<ENode, Self>, enode: &ENode, _: ClassId) -> ClassData {
        match enode.label {
            Label::Leaf(value) => egraph.analysis.leaves[&value].clone(),
            Label::Operator(id) => {
                let operator = &egraph.analysis.operators[id];
                let operands = enode.children.iter().map(|&child| egraph[child].data.magnitude);
                ClassData {
                    fact: operator.result.clone(),
                    magnitude: operator.traits.transfer.apply(operands),
                }
            }
        }
    }

    /// Only e-classes of one type are merged, so either fact will do.
    fn merge(&mut self, kept: &mut ClassData, other: ClassData) -> DidMerge {
        egg::merge_max(&mut kept.magnitude, other.magnitude)
    }
}
