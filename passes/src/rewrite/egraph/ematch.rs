//! E-matching: finds the `from` of a rule in the e-graph, by a top-down search with backtracking.

use super::{ClassId, ENode, TensorEGraph, TermId};
use crate::rewrite::ids::{RuleId, Var};
use crate::rewrite::rules::{NodePattern, Pattern, Subst};

/// The most partial matches of one pattern at one e-node that are followed up.
const MAX_BRANCHES: usize = 64;

/// A match of a rule's pattern, or of its first parts while the search goes on.
#[derive(Clone)]
pub struct Match {
    pub rule: RuleId,
    /// The e-node of each node pattern, outer ones first.
    pub enodes: Vec<ENode>,
    pub subst: Subst,
}

impl TensorEGraph<'_, '_> {
    /// The matches of a rule's pattern whose root is this e-node of this e-class. Conditions are left to the caller.
    pub(super) fn match_rule(&self, rule: RuleId, class: ClassId, enode: &ENode) -> Vec<Match> {
        let pattern = &self.rules()[rule].from;
        if !self.may_match(pattern, enode) {
            return Vec::new();
        }
        let empty = Match {
            rule,
            enodes: Vec::new(),
            subst: self.subst_at(rule, class),
        };
        self.match_enode(pattern, enode, empty)
    }

    /// The substitution that a match at this e-class starts with, in which only `?out` and the options are bound.
    pub fn subst_at(&self, rule: RuleId, class: ClassId) -> Subst {
        let mut subst = self.rules().initial_subst(rule);
        subst.set(Var::OUT, self.tensor(class));
        subst
    }

    /// Whether the ops are right, two deep. Most patterns fail here, before anything is allocated.
    fn may_match(&self, pattern: &NodePattern, enode: &ENode) -> bool {
        if !self.has_op_and_arity(pattern, enode) {
            return false;
        }
        pattern
            .operands
            .iter()
            .zip(&enode.children)
            .all(|(operand, &class)| match operand {
                Pattern::Node(inner) => self
                    .enodes(class)
                    .iter()
                    .any(|enode| self.has_op_and_arity(inner, enode)),
                Pattern::Var(_) | Pattern::Number(_) => true,
            })
    }

    fn has_op_and_arity(&self, pattern: &NodePattern, enode: &ENode) -> bool {
        pattern.takes(enode.children.len()) && self.has_op(enode, &pattern.op)
    }

    /// The ways to extend a partial match by an e-node that [may match](Self::may_match) the pattern.
    fn match_enode(&self, pattern: &NodePattern, enode: &ENode, mut partial: Match) -> Vec<Match> {
        let Some(operator) = self.operator(enode) else {
            return Vec::new();
        };
        let Ok(()) = partial.subst.bind_head(pattern, operator) else {
            return Vec::new();
        };
        if let Some(rest) = pattern.rest {
            let others = self.tensors(&enode.children[pattern.operands.len()..]);
            let Ok(()) = partial.subst.bind(rest, others) else {
                return Vec::new();
            };
        }
        partial.enodes.push(enode.clone());

        let mut branches = vec![partial];
        for (operand, &class) in pattern.operands.iter().zip(&enode.children) {
            let mut extended = Vec::new();
            for branch in branches {
                self.match_class(operand, class, branch, &mut extended);
            }
            extended.truncate(MAX_BRANCHES);
            branches = extended;
        }
        branches
    }

    /// Adds to `extended` the ways to extend a partial match by an e-class.
    fn match_class(&self, pattern: &Pattern, class: ClassId, mut partial: Match, extended: &mut Vec<Match>) {
        match pattern {
            Pattern::Var(var) => {
                let outcome = partial.subst.bind(*var, self.tensor(class));
                if outcome.is_ok() {
                    extended.push(partial);
                }
            }
            Pattern::Number(number) => {
                if self.tensor(class).match_number(number).is_ok() {
                    extended.push(partial);
                }
            }
            Pattern::Node(pattern) => {
                for enode in self.enodes(class) {
                    if extended.len() >= MAX_BRANCHES {
                        break;
                    }
                    if self.may_match(pattern, enode) {
                        extended.extend(self.match_enode(pattern, enode, partial.clone()));
                    }
                }
            }
        }
    }

    /// Adds the very term that a pattern stood for, so that explanations name each rule on the way to it.
    ///
    /// `enodes` goes through those of the match.
    pub(super) fn add_matched_term(
        &mut self,
        pattern: &NodePattern,
        enodes: &mut std::slice::Iter<ENode>,
    ) -> Option<TermId> {
        let mut enode = enodes.next()?.clone();
        for (operand, child) in pattern.operands.iter().zip(&mut enode.children) {
            if let Pattern::Node(inner) = operand {
                *child = self.add_matched_term(inner, enodes)?;
            }
        }
        Some(self.egg.add_uncanonical(enode))
    }
}
