//! What the pass tells the user, besides the rewrites that it made.

use std::collections::BTreeSet;

use lowtide_core::ir::NodeId;
use lowtide_core::pass::Context;

use super::direct::{DirectMatcher, Miss};
use super::egraph::OperatorTable;
use super::ids::RuleId;
use super::rules::Rules;
use super::search::{Refusals, obstacle};

pub fn note_forbidden_forced_rules(cx: &Context, rules: &Rules) {
    for (_, rule) in rules.iter() {
        if rule.is_forced && rule.reorders && cx.settings().exact {
            cx.note(format!(
                "{} is forced, but it reorders arithmetic, which --exact forbids",
                rule.name
            ));
        }
    }
}

pub fn note_reordering(cx: &Context, rules: &Rules, committed: &BTreeSet<RuleId>) {
    let reordering: BTreeSet<_> = committed.iter().copied().filter(|&id| rules[id].reorders).collect();
    if !reordering.is_empty() {
        let names = rules.names(&reordering);
        cx.note(format!(
            "floating-point arithmetic is reordered by {names}; --exact forbids that"
        ));
    }
}

/// For when nothing was rewritten.
pub fn note_no_gain(cx: &Context, rules: &Rules, matched: &BTreeSet<RuleId>) {
    if !matched.is_empty() {
        let names = rules.names(matched);
        cx.note(format!(
            "{names} matched, but lowered neither the peak nor the cost; `force: true` overrides that"
        ));
    }
}

/// Says which patches the search refused and, `with_obstacles`, which nodes with a rule's op it could not touch.
pub fn remark_on_refusals(cx: &Context, rules: &Rules, refusals: &Refusals, with_obstacles: bool) {
    let mentioned = rules.mentioned_ops();
    for (id, node) in cx.graph().nodes() {
        if let Some(refusal) = refusals.get(&id) {
            cx.remark(
                id,
                format!(
                    "not rewritten by {}: {}",
                    rules.names(&refusal.rules),
                    refusal.objection
                ),
            );
        } else if with_obstacles
            && mentioned.contains(&node.op, false)
            && let Some(reason) = obstacle(cx.graph(), id)
        {
            cx.remark(id, format!("no rule may rewrite it: {reason}"));
        }
    }
}

/// Says of each of these nodes that is still there why the rules whose ops it has did not rewrite it.
pub fn remark_on_misses(cx: &Context, nodes: &BTreeSet<NodeId>, operators: &mut OperatorTable) {
    let rules = operators.rules;
    let mut matcher = DirectMatcher::of_rewritable_nodes(cx.graph(), operators);
    for node in matcher.nodes() {
        if !nodes.contains(&node) {
            continue;
        }
        for (id, rule) in rules.iter() {
            let reason = match matcher.patch_at(id, node) {
                Err(Miss::Near(reason)) => reason,
                Ok(_) if !rule.is_forced => "the search found no gain in it".into(),
                Ok(_) | Err(Miss::OtherOps) => continue,
            };
            cx.remark(node, format!("not rewritten by {}: {reason}", rule.name));
        }
    }
}
