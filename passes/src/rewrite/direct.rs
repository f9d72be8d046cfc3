//! Applies one rule at one node of the graph as it stands, or says why it does not apply there.
//!
//! This is for forced rules, for remarks on near matches and for testing rules. There is no search: a pattern is laid
//! over the graph's own nodes. The e-graph is never saturated, and serves only for the canonical forms of those nodes
//! and to infer the types of new ones.

use std::collections::BTreeSet;

use lowtide_core::ir::{Graph, NodeId, ValueId};
use rustc_hash::FxHashMap;

use super::egraph::{ClassId, Magnitudes, Mismatch, OperatorTable, Original, TensorEGraph, TermId, magnitudes};
use super::ids::RuleId;
use super::patch::{NewNode, Patch, Replacement, ValueRef};
use super::rules::{NodePattern, Pattern, Rule, Subst};
use super::search::rewritable_nodes;

/// Why a rule does not apply at a node.
pub enum Miss {
    /// The ops there are not those of the pattern.
    OtherOps,
    /// They are, and this stands in the way.
    Near(String),
}

pub struct DirectMatcher<'a, 'r> {
    graph: &'a Graph,
    egraph: TensorEGraph<'a, 'r>,
}

/// What a rule's pattern covers of the graph so far.
struct Cover<'r> {
    rule: &'r Rule,
    subst: Subst,
    nodes: BTreeSet<NodeId>,
    /// The values that those nodes read.
    operands: Vec<ValueId>,
}

impl<'a, 'r> DirectMatcher<'a, 'r> {
    /// A matcher whose patterns may cover these nodes, which are in order.
    pub fn new(
        graph: &'a Graph,
        operators: &'a mut OperatorTable<'r>,
        magnitudes: &Magnitudes,
        nodes: &[NodeId],
    ) -> Self {
        Self {
            graph,
            egraph: TensorEGraph::new(operators, graph, magnitudes, nodes),
        }
    }

    pub fn of_rewritable_nodes(graph: &'a Graph, operators: &'a mut OperatorTable<'r>) -> Self {
        let nodes = rewritable_nodes(graph, operators.rules);
        Self::new(graph, operators, &magnitudes(graph, &[]), &nodes)
    }

    /// The nodes at which a rule may apply, in order.
    pub fn nodes(&self) -> Vec<NodeId> {
        self.egraph.originals().iter().map(|original| original.id).collect()
    }

    /// The patch that a rule makes with the root of its pattern at this node.
    pub fn patch_at(&mut self, rule: RuleId, root: NodeId) -> Result<Patch, Miss> {
        let old = self.graph.node(root).output(0).ok_or(Miss::OtherOps)?;
        if !self.has_ops(&self.egraph.rules()[rule].from, old) {
            return Err(Miss::OtherOps);
        }
        let cover = self.match_at(rule, old).map_err(Miss::Near)?;
        let replacement = self.replacement(rule, old, &cover).map_err(Miss::Near)?;
        Ok(Patch::new(vec![replacement], cover.nodes, &self.egraph))
    }

    /// Whether the ops of a pattern are there, whatever their attributes and further operands.
    fn has_ops(&self, pattern: &NodePattern, value: ValueId) -> bool {
        let Some(original) = self.egraph.original(value) else {
            return false;
        };
        if !self.egraph.has_op(&original.enode, &pattern.op) {
            return false;
        }
        pattern
            .operands
            .iter()
            .zip(&original.operands)
            .all(|(inner, &operand)| match inner {
                Pattern::Node(inner) => self.has_ops(inner, operand),
                Pattern::Var(_) | Pattern::Number(_) => true,
            })
    }
}

/// The `from` and the `when`. Errors are words for a remark.
impl<'r> DirectMatcher<'_, 'r> {
    fn match_at(&self, id: RuleId, root: ValueId) -> Result<Cover<'r>, String> {
        let rule = &self.egraph.rules()[id];
        let subst = self.egraph.subst_at(id, self.egraph.class_of(root));
        let mut cover = Cover {
            rule,
            subst,
            nodes: BTreeSet::new(),
            operands: Vec::new(),
        };
        self.match_node(&rule.from, root, &mut cover)?;
        for condition in &rule.when {
            let fault = match condition.holds(&cover.subst) {
                Some(true) => continue,
                Some(false) => "does not hold",
                None => "has no answer that holds at every size",
            };
            return Err(format!("the condition `{}` {fault}", condition.text));
        }
        Ok(cover)
    }

    fn match_value(&self, pattern: &Pattern, value: ValueId, cover: &mut Cover) -> Result<(), String> {
        let tensor = self.egraph.tensor(self.egraph.class_of(value));
        let outcome = match pattern {
            Pattern::Var(var) => cover.subst.bind(*var, tensor),
            Pattern::Number(number) => tensor.match_number(number),
            Pattern::Node(pattern) => return self.match_node(pattern, value, cover),
        };
        outcome.map_err(|mismatch| describe(mismatch, self.graph.name_of(value), cover.rule))
    }

    fn match_node(&self, pattern: &NodePattern, value: ValueId, cover: &mut Cover) -> Result<(), String> {
        let name = self.graph.name_of(value);
        let Some(original) = self.egraph.original(value) else {
            return Err(format!("no rule may rewrite `{name}`"));
        };
        let wanted = pattern.operands.len();
        let given = original.operands.len();
        if !pattern.takes(given) {
            return Err(format!(
                "the operands of `{name}` number {given}, and the pattern's {wanted}"
            ));
        }
        self.bind_head_and_rest(pattern, original, &mut cover.subst)
            .map_err(|mismatch| describe(mismatch, name, cover.rule))?;
        cover.nodes.insert(original.id);
        cover.operands.extend(&original.operands);
        for (inner, &operand) in pattern.operands.iter().zip(&original.operands) {
            self.match_value(inner, operand, cover)?;
        }
        Ok(())
    }

    fn bind_head_and_rest<'p>(
        &'p self,
        pattern: &'p NodePattern,
        original: &Original,
        subst: &mut Subst,
    ) -> Result<(), Mismatch<'p>> {
        subst.bind_head(pattern, &self.egraph.operators()[original.operator])?;
        if let Some(rest) = pattern.rest {
            subst.bind(
                rest,
                self.egraph.tensors(&original.enode.children[pattern.operands.len()..]),
            )?;
        }
        Ok(())
    }
}

/// The `to`. Errors are words for a remark.
impl DirectMatcher<'_, '_> {
    fn replacement(&mut self, rule: RuleId, old: ValueId, cover: &Cover) -> Result<Replacement, String> {
        const MALFORMED: &str = "its `to` is not well formed here";
        let term = self.egraph.instantiate(rule, &cover.subst).ok_or(MALFORMED)?;
        let old_type = self.graph.type_of(old);
        let new_type = self.egraph.type_of(term);
        if new_type != old_type {
            return Err(format!("its `to` would be {new_type}, not {old_type}"));
        }
        if self.egraph.find(term) == self.egraph.class_of(old) {
            return Err("its `to` is what is there already".into());
        }
        let mut computed = FxHashMap::default();
        for &value in &cover.operands {
            computed.insert(self.egraph.class_of(value), ValueRef::Existing(value));
        }
        let mut new_nodes = Vec::new();
        let result = self.emit(term, &mut computed, &mut new_nodes).ok_or(MALFORMED)?;
        Ok(Replacement::new(old, new_nodes, result))
    }

    /// Adds the new nodes that compute a term from the e-classes that are `computed` already.
    fn emit(
        &self,
        term: TermId,
        computed: &mut FxHashMap<ClassId, ValueRef>,
        new_nodes: &mut Vec<NewNode>,
    ) -> Option<ValueRef> {
        let class = self.egraph.find(term);
        if let Some(&value) = computed.get(&class) {
            return Some(value);
        }
        let enode = self.egraph.enode_of_term(term);
        let operator = self.egraph.writable_operator(enode)?;
        let mut operands = Vec::new();
        for &child in &enode.children {
            operands.push(self.emit(child, computed, new_nodes)?);
        }
        let value = ValueRef::New(new_nodes.len());
        new_nodes.push(NewNode { operator, operands });
        computed.insert(class, value);
        Some(value)
    }
}

/// Words for a mismatch at the value of this name.
fn describe(mismatch: Mismatch, name: &str, rule: &Rule) -> String {
    match mismatch {
        Mismatch::Variable(var) => {
            format!(
                "?{} would stand for one thing at `{name}` and for another elsewhere",
                rule.variables.name(var)
            )
        }
        Mismatch::Number => format!("`{name}` is not the constant that the pattern has"),
        Mismatch::Attribute(attr) => format!("the attribute `{attr}` of `{name}` is not as the pattern has it"),
        Mismatch::Unmentioned(attr) => {
            format!("`{name}` has the attribute `{attr}`, which the pattern does not mention")
        }
    }
}
