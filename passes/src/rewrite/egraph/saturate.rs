//! Equality saturation, and the way back from an equality to the rules behind it.
//!
//! Each iteration finds matches, applies them and rebuilds. All limits are counts, so that results repeat.

use std::collections::BTreeSet;
use std::rc::Rc;

use egg::{Symbol, TreeTerm};
use lowtide_core::ir::Id;
use rustc_hash::FxHashSet;

use super::ematch::Match;
use super::{ENode, TensorEGraph, TermId};
use crate::rewrite::ids::{RuleId, Var};

/// The most iterations, which is also the most rules that can build on each other.
const MAX_ITERATIONS: usize = 10;

/// The matches of earlier iterations, each as its rule and its e-nodes.
type SeenMatches = FxHashSet<(RuleId, Vec<ENode>)>;

impl TensorEGraph<'_, '_> {
    /// Applies the rules that are not forced until nothing is new or there are `enode_limit` e-nodes.
    ///
    /// It gives the rules that merged any e-classes.
    pub fn saturate(&mut self, enode_limit: usize) -> BTreeSet<RuleId> {
        let mut seen = SeenMatches::default();
        let mut applied = BTreeSet::new();
        for _ in 0..MAX_ITERATIONS {
            let matches = self.new_matches(enode_limit, &mut seen);
            for found in &matches {
                if self.size() >= enode_limit {
                    break;
                }
                let Some((from, to)) = self.add_both_sides(found) else {
                    continue;
                };
                let did_merge = self.egg.union_trusted(from, to, justification(found.rule));
                if did_merge {
                    applied.insert(found.rule);
                }
            }
            self.egg.rebuild();
            if matches.is_empty() || self.size() >= enode_limit {
                break;
            }
        }
        self.canonicalize_originals();
        applied
    }

    /// Matches whose conditions hold and that were not seen before, about as many as there is room for e-nodes.
    ///
    /// A rule is tried no more once its pattern has matched `enode_limit` times, whatever came of those matches.
    fn new_matches(&self, enode_limit: usize, seen: &mut SeenMatches) -> Vec<Match> {
        let rules = self.rules();
        let room = enode_limit.saturating_sub(self.size());
        let mut match_counts = vec![0; rules.iter().count()];
        let mut matches = Vec::new();
        for class in self.egg.classes() {
            for enode in class.iter() {
                if matches.len() >= room {
                    return matches;
                }
                let Some(operator) = self.operator(enode) else { continue };
                for &rule in &operator.rules {
                    if rules[rule].is_forced || match_counts[rule.index()] >= enode_limit {
                        continue;
                    }
                    for found in self.match_rule(rule, class.id, enode) {
                        match_counts[rule.index()] += 1;
                        if !self.meets_conditions(&found) {
                            continue;
                        }
                        let is_new = seen.insert((rule, found.enodes.clone()));
                        if is_new {
                            matches.push(found);
                        }
                    }
                }
            }
        }
        matches
    }

    fn meets_conditions(&self, found: &Match) -> bool {
        self.rules()[found.rule]
            .when
            .iter()
            .all(|condition| condition.holds(&found.subst) == Some(true))
    }

    /// The terms for the `from` and the `to` of a match, provided that the `to` is well formed and of the same type.
    fn add_both_sides(&mut self, found: &Match) -> Option<(TermId, TermId)> {
        let to = self.instantiate(found.rule, &found.subst)?;
        let from = self.add_matched_term(&self.rules()[found.rule].from, &mut found.enodes.iter())?;
        let matched_type = found.subst.get(Var::OUT)?.ty()?;
        (self.type_of(to) == matched_type).then_some((from, to))
    }

    /// The rules that make two terms of one e-class equal.
    pub fn explain(&mut self, a: TermId, b: TermId) -> BTreeSet<RuleId> {
        let explanation = self.egg.explain_id_equivalence(a, b);
        let mut rules = BTreeSet::new();
        // A proof shares its parts, so it can be exponentially larger as a tree.
        let mut visited = FxHashSet::default();
        let mut stack: Vec<&Rc<TreeTerm<ENode>>> = explanation.explanation_trees.iter().collect();
        while let Some(step) = stack.pop() {
            let is_new = visited.insert(Rc::as_ptr(step));
            if !is_new {
                continue;
            }
            if let Some(rule) = step.forward_rule.or(step.backward_rule).and_then(rule_of_justification) {
                rules.insert(rule);
            }
            stack.extend(step.child_proofs.iter().flatten());
        }
        rules
    }
}

/// egg records the reason for a union only as a symbol.
fn justification(rule: RuleId) -> Symbol {
    rule.index().to_string().into()
}

fn rule_of_justification(symbol: Symbol) -> Option<RuleId> {
    symbol.as_str().parse().ok().map(RuleId::from_index)
}
