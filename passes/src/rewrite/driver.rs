//! Runs a set of rules as a pass: searches, commits what was found, applies the forced rules, and reports.
//!
//! This is the only file that edits the real graph.

use std::collections::BTreeSet;

use lowtide_core::Result;
use lowtide_core::ir::{Graph, NodeId};
use lowtide_core::pass::{Context, Pass};

use super::direct::DirectMatcher;
use super::egraph::OperatorTable;
use super::ids::RuleId;
use super::patch::{Patcher, Proposal};
use super::remarks;
use super::rules::Rules;
use super::search::{MinGain, search};

pub struct Driver<'a> {
    pub rules: &'a Rules,
    pub min_gain: MinGain,
    /// Whether to say why a rule was not applied where its ops are.
    pub explains_misses: bool,
}

impl Pass for Driver<'_> {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let mut rules = self.rules.clone();
        if cx.settings().exact {
            rules.drop_reordering();
        }
        let mut operators = OperatorTable::new(&rules, cx.graph(), cx.settings().target);
        let nodes_before = cx.graph().order();

        let result = search(cx, &mut operators, self.min_gain);
        let mut committed = BTreeSet::new();
        for round in &result.rounds {
            let progress = commit(cx, round, &operators, &mut committed)?;
            if progress == Progress::LimitReached {
                break;
            }
        }
        for (id, rule) in rules.iter() {
            if rule.is_forced {
                force(cx, id, &mut operators, &mut committed)?;
            }
        }

        remarks::note_forbidden_forced_rules(cx, self.rules);
        remarks::note_reordering(cx, &rules, &committed);
        remarks::remark_on_refusals(cx, &rules, &result.refusals, self.explains_misses);
        if self.explains_misses {
            let unrefused = nodes_before.into_iter().filter(|id| !result.refusals.contains_key(id));
            remarks::remark_on_misses(cx, &unrefused.collect(), &mut operators);
            if committed.is_empty() {
                remarks::note_no_gain(cx, &rules, &result.matched);
            }
        }
        Ok(())
    }
}

/// Whether `--rewrite-limit` let a round be made in full.
#[derive(PartialEq, Eq)]
enum Progress {
    Done,
    LimitReached,
}

/// Applies a round of patches that were drawn up against the graph as it stands, and adds their rules to `committed`.
fn commit(
    cx: &mut Context,
    round: &[Proposal],
    operators: &OperatorTable,
    committed: &mut BTreeSet<RuleId>,
) -> Result<Progress> {
    let base = cx.graph().clone();
    let mut patcher = Patcher::new(&base, operators);
    for proposal in round {
        let Some(old) = proposal.patch.last_node(cx.graph()) else {
            continue;
        };
        let label = cx.graph().label(old).to_owned();
        let outcome = cx.rewrite("rewrites made", |edit| patcher.apply(edit, &proposal.patch))?;
        if outcome.is_none() {
            return Ok(Progress::LimitReached);
        }
        // A new node has taken the old one's name, unless an existing value took its place.
        let new = cx.graph().find(&label).and_then(|value| cx.graph().producer(value));
        cx.remark(
            new.unwrap_or(old),
            format!("rewritten by {}", operators.rules.names(&proposal.rules)),
        );
        committed.extend(&proposal.rules);
    }
    let outcome = cx.rewrite("", |edit| {
        patcher.remove_orphans(edit);
        Ok(())
    })?;
    Ok(if outcome.is_some() {
        Progress::Done
    } else {
        Progress::LimitReached
    })
}

/// Applies a rule wherever it matches, except at the nodes that it makes itself. Overlapping matches take turns.
fn force(
    cx: &mut Context,
    rule: RuleId,
    operators: &mut OperatorTable,
    committed: &mut BTreeSet<RuleId>,
) -> Result<()> {
    let mut waiting: BTreeSet<_> = cx.graph().order().into_iter().collect();
    loop {
        let round = forced_round(cx.graph(), rule, operators, &mut waiting);
        if round.is_empty() {
            return Ok(());
        }
        // A forced rewrite stands even if the graph was smaller without it.
        cx.insist();
        let progress = commit(cx, &round, operators, committed)?;
        if progress == Progress::LimitReached {
            return Ok(());
        }
    }
}

/// A rule's matches at the `waiting` nodes, but for those that cover the root of an earlier one. Their roots wait no more.
fn forced_round(
    graph: &Graph,
    rule: RuleId,
    operators: &mut OperatorTable,
    waiting: &mut BTreeSet<NodeId>,
) -> Vec<Proposal> {
    let mut matcher = DirectMatcher::of_rewritable_nodes(graph, operators);
    let mut round = Vec::new();
    let mut roots = BTreeSet::new();
    for id in matcher.nodes() {
        if !waiting.contains(&id) {
            continue;
        }
        let Ok(patch) = matcher.patch_at(rule, id) else {
            continue;
        };
        if patch.removed.is_disjoint(&roots) {
            waiting.remove(&id);
            roots.insert(id);
            round.push(Proposal {
                patch,
                rules: BTreeSet::from([rule]),
            });
        }
    }
    round
}
