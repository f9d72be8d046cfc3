//! Applies one rule at one node of the graph as it stands, or says why it does not apply there.
//!
//! This is for forced rules, for remarks on near matches and for testing rules. The e-graph must not be saturated: it
//! serves only for the canonical forms of the nodes, and to infer the types of new ones.

use std::collections::BTreeSet;

use egg::Id;
use lowtide_core::ir::{Graph, NodeId, ValueId};
use rustc_hash::FxHashMap;

use super::change::{Change, Replacement, Source};
use super::matching::{Match, Mismatch};
use super::rules::syntax::{Apply, Term};
use super::rules::value::Value;
use super::space::{Label, Member, Space};

/// Why a rule does not apply at a node.
pub enum Miss {
    /// The ops there are not those of the pattern.
    OtherOps,
    /// They are, and this stands in the way.
    Near(String),
}

/// What a pattern covers of the graph.
struct Cover {
    found: Match,
    nodes: BTreeSet<NodeId>,
    /// The values that those nodes read.
    operands: Vec<ValueId>,
}

impl Space<'_, '_> {
    /// The change that a rule makes at the member that computes `root`.
    pub fn apply_at(&mut self, graph: &Graph, rule_index: usize, root: ValueId) -> Result<Change, Miss> {
        let rule = &self.egraph.analysis.catalog.rules.rules[rule_index];
        if !self.has_ops(&rule.from, root) {
            return Err(Miss::OtherOps);
        }
        let found = self.empty_match(rule_index, self.terms[&root]);
        let mut cover = Cover { found, nodes: BTreeSet::new(), operands: Vec::new() };
        self.cover(graph, &rule.from, root, &mut cover).map_err(Miss::Near)?;
        for condition in &rule.when {
            let fault = match condition.expr.evaluate(&cover.found.bound).and_then(|value| value.truth()) {
                Some(true) => continue,
                Some(false) => "does not hold",
                None => "has no answer that holds at every size",
            };
            return Err(Miss::Near(format!("the condition `{}` {fault}", condition.text)));
        }

        let malformed = || Miss::Near("its `to` is not well formed here".into());
        let new = self.build_replacement(&cover.found).ok_or_else(malformed)?;
        let old_type = graph.type_of(root);
        let new_type = self.egraph[new].data.kind.ty();
        if new_type != old_type {
            return Err(Miss::Near(format!("its `to` would be {new_type}, not {old_type}")));
        }
        if self.egraph.find(new) == self.class(root) {
            return Err(Miss::Near("its `to` is what is there already".into()));
        }
        let mut sources = cover.operands.iter().map(|&value| (self.class(value), Source::Old(value))).collect();
        let mut steps = Vec::new();
        let result = self.unfold(new, &mut sources, &mut steps).ok_or_else(malformed)?;
        let mut replacement = Replacement { old: root, steps, result, replaced: Vec::new() };
        replacement.find_replaced(self, &cover.nodes);
        Ok(Change { replacements: vec![replacement], removed: cover.nodes })
    }

    /// Whether the ops of a pattern are there, whatever their attributes and further operands.
    fn has_ops(&self, pattern: &Term, value: ValueId) -> bool {
        let Term::Apply(pattern) = pattern else { return true };
        let Some(member) = self.member(value) else { return false };
        let rules = self.egraph.analysis.catalog.rules;
        self.operator(&member.node).is_some_and(|it| rules.admits(&pattern.op, &it.head.op, it.is_elementwise))
            && pattern.operands.iter().zip(&member.operands).all(|(inner, &operand)| self.has_ops(inner, operand))
    }

    /// Matches a pattern at a value, or says in words why not.
    fn cover(&self, graph: &Graph, pattern: &Term, value: ValueId, cover: &mut Cover) -> Result<(), String> {
        let name = graph.name_of(value);
        let tensor = self.tensor(self.terms[&value]);
        let outcome = match (pattern, self.member(value)) {
            (Term::Var(var), _) => cover.found.bind(*var, tensor),
            (Term::Number(number), _) => Mismatch::unless_number(number, &tensor),
            (Term::Apply(pattern), Some(member)) => return self.cover_node(graph, pattern, member, cover),
            (Term::Apply(_), None) => return Err(format!("no rule may rewrite `{name}`")),
        };
        outcome.map_err(|mismatch| self.describe(mismatch, name, &cover.found))
    }

    fn cover_node(&self, graph: &Graph, pattern: &Apply, member: &Member, cover: &mut Cover) -> Result<(), String> {
        let name = graph.name_of(member.value);
        let wanted = pattern.operands.len();
        let given = member.operands.len();
        if !pattern.takes(given) {
            return Err(format!("the operands of `{name}` number {given}, and the pattern's {wanted}"));
        }
        if let Some(operator) = self.operator(&member.node) {
            cover.found.bind_head(pattern, operator).map_err(|mismatch| self.describe(mismatch, name, &cover.found))?;
        }
        if let Some(rest) = pattern.rest {
            let others = Value::list(member.node.children[wanted..].iter().map(|&class| self.tensor(class)));
            cover.found.bind(rest, others).map_err(|mismatch| self.describe(mismatch, name, &cover.found))?;
        }
        cover.nodes.insert(member.id);
        cover.operands.extend(&member.operands);
        for (inner, &operand) in pattern.operands.iter().zip(&member.operands) {
            self.cover(graph, inner, operand, cover)?;
        }
        Ok(())
    }

    fn describe(&self, mismatch: Mismatch, name: &str, found: &Match) -> String {
        match mismatch {
            Mismatch::Variable(var) => {
                let variable = &self.egraph.analysis.catalog.rules.rules[found.rule].variables[var];
                format!("?{variable} would stand for one thing at `{name}` and for another elsewhere")
            }
            Mismatch::Number => format!("`{name}` is not the constant that the pattern has"),
            Mismatch::Attribute(attr) => format!("the attribute `{attr}` of `{name}` is not as the pattern has it"),
            Mismatch::Unmentioned(attr) => {
                format!("`{name}` has the attribute `{attr}`, which the pattern does not mention")
            }
        }
    }

    /// Adds the steps that compute a term. `sources` has the classes that are computed already.
    fn unfold(
        &self,
        term: Id,
        sources: &mut FxHashMap<Id, Source>,
        steps: &mut Vec<(usize, Vec<Source>)>,
    ) -> Option<Source> {
        let class = self.egraph.find(term);
        if let Some(&source) = sources.get(&class) {
            return Some(source);
        }
        let enode = self.egraph.id_to_node(term);
        let Label::Apply(operator) = enode.label else { return None };
        self.operator(enode)?.node.as_ref()?;
        let operands = enode.children.iter().map(|&child| self.unfold(child, sources, steps)).collect::<Option<_>>()?;
        let source = Source::New(steps.len());
        steps.push((operator, operands));
        sources.insert(class, source);
        Some(source)
    }
}
