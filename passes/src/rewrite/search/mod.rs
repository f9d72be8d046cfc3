//! Searches for patches that pay. It works on a copy of the graph, in rounds.
//!
//! A round saturates an e-graph for each [`fragment`], and [`extract`]s patches from it. Those that pay on an
//! [`excerpt`] are candidates. The best candidates that do not overlap are then tried on the whole copy, and kept unless
//! it comes out worse ([`cost_check`]). The next round looks again at the fragments that changed.

mod base;
mod cheapest;
mod cost_check;
mod excerpt;
mod extract;
mod fragment;
mod measurement;
mod price;

use std::collections::{BTreeMap, BTreeSet};

use base::BaseGraph;
use cost_check::{CostCheck, MeasuredGraph};
use extract::extract;
use fragment::fragments;
pub use fragment::{obstacle, rewritable_nodes};
use lowtide_core::Work;
use lowtide_core::analysis::{Analyses, Liveness, Uses};
use lowtide_core::ir::{Graph, NodeId};
use lowtide_core::pass::Context;
pub use measurement::MinGain;
use measurement::Objection;
use price::Policy;
use rustc_hash::FxHashSet;

use super::egraph::{OperatorTable, Original, TensorEGraph, magnitudes};
use super::ids::RuleId;
use super::patch::{Patch, Proposal};

const MAX_ROUNDS: usize = 8;

/// The work of the whole search at default effort, and that of one e-node from its making to its extraction.
const WORK: u64 = 400_000_000;
const WORK_PER_ENODE: u64 = 6_000;

/// The bounds on a fragment's limit of e-nodes. Between them it is the fragment's share of half the work that is left.
const MIN_ENODES: usize = 160;
const MAX_ENODES: usize = 3_000;

/// This many fragments of a round are searched whatever the effort, and the rest for as long as there is work left.
const MIN_FRAGMENTS: usize = 500;

#[derive(Default)]
pub struct SearchResult {
    /// The patches to apply. The base of each round is the graph that the rounds before it leave.
    ///
    /// The editor gives out ids in order, so they fit the real graph as they did its copy.
    pub rounds: Vec<Vec<Proposal>>,
    /// The rules that offered anything.
    pub matched: BTreeSet<RuleId>,
    pub refusals: Refusals,
}

/// For some nodes, the last patch that could have replaced them and did not.
pub type Refusals = BTreeMap<NodeId, Refusal>;

pub struct Refusal {
    pub rules: BTreeSet<RuleId>,
    pub objection: Objection,
}

/// Finds the patches that the rules of `operators` offer for the graph of `cx`, if together they gain enough.
pub fn search(cx: &Context, operators: &mut OperatorTable, min_gain: MinGain) -> SearchResult {
    let check = CostCheck {
        settings: cx.settings(),
        sharing: cx.sharing_to_come(),
    };
    let mut search = PatchSearch {
        operators,
        check: &check,
        min_gain,
        work: cx.work(WORK),
        result: SearchResult::default(),
    };
    search.result.rounds = search.rounds(&cx.analyses());
    search.result
}

struct PatchSearch<'a, 'r> {
    operators: &'a mut OperatorTable<'r>,
    check: &'a CostCheck<'a>,
    min_gain: MinGain,
    work: Work,
    result: SearchResult,
}

/// A proposal that pays on its excerpt, and by how much.
struct Candidate {
    proposal: Proposal,
    peak_saved: u64,
    cost_saved: f64,
}

impl PatchSearch<'_, '_> {
    fn rounds(&mut self, analyses: &Analyses) -> Vec<Vec<Proposal>> {
        let graph = analyses.graph();
        let mut proposals = self.propose(analyses, None);
        if proposals.is_empty() {
            return Vec::new();
        }
        let before = self.check.measure(graph);
        let mut current = MeasuredGraph {
            graph: graph.clone(),
            measurement: before,
        };
        let mut rounds = Vec::new();
        while !proposals.is_empty() {
            let base = current.graph.clone();
            rounds.push(self.keep_harmless(proposals, &base, &mut current));
            if rounds.len() == MAX_ROUNDS || self.work.is_spent() {
                break;
            }
            proposals = self.propose(&analyses.of_copy(&current.graph), Some(&base));
        }
        if !current.measurement.gains_over(&before, self.min_gain) {
            // Only the first round speaks of nodes of the real graph.
            for proposal in &rounds[0] {
                self.result.refuse(graph, proposal, Objection::TooLittleGain);
            }
            return Vec::new();
        }
        rounds
    }

    /// Applies to `current`, which is equal to `base`, the proposals that leave the whole of it no worse, and gives them.
    fn keep_harmless(&mut self, proposals: Vec<Proposal>, base: &Graph, current: &mut MeasuredGraph) -> Vec<Proposal> {
        let is_applied = self
            .check
            .apply_harmless(&proposals, base, current, self.operators, &mut self.work);
        let mut kept = Vec::new();
        for (proposal, is_applied) in proposals.into_iter().zip(is_applied) {
            if is_applied {
                kept.push(proposal);
            } else {
                self.result.refuse(base, &proposal, Objection::WholeGraphWorse);
            }
        }
        kept
    }

    /// Proposals that do not overlap, in the order of the steps, from the fragments that differ from an `earlier` graph.
    fn propose(&mut self, analyses: &Analyses, earlier: Option<&Graph>) -> Vec<Proposal> {
        let graph = analyses.graph();
        let base = BaseGraph {
            graph,
            uses: &analyses.get::<Uses>(),
            liveness: &analyses.get::<Liveness>(),
            magnitudes: &magnitudes(graph, &[]),
        };
        let mut fragments = fragments(base, self.operators.rules);
        if let Some(earlier) = earlier {
            let mut is_changed = graph.node_map(true);
            for (id, node) in earlier.nodes() {
                is_changed[id] = graph.node(id) != node;
            }
            fragments.retain(|fragment| fragment.iter().any(|&id| is_changed[id]));
        }

        let affordable_enodes = (self.work.left() / 2 / WORK_PER_ENODE) as usize;
        let enode_limit = (affordable_enodes / fragments.len().max(1)).clamp(MIN_ENODES, MAX_ENODES);
        let mut candidates = Vec::new();
        let mut seen = FxHashSet::default();
        for (position, fragment) in fragments.iter().enumerate() {
            if position >= MIN_FRAGMENTS && self.work.is_spent() {
                break;
            }
            candidates.extend(self.candidates_in(base, fragment, enode_limit, &mut seen));
        }

        let mut proposals = best_disjoint(candidates);
        proposals.sort_by_key(|proposal| proposal.patch.last_node(graph).map(|id| base.liveness.step(id)));
        proposals
    }

    /// The candidates of one fragment, apart from the patches that another policy or fragment has given before.
    fn candidates_in(
        &mut self,
        base: BaseGraph,
        fragment: &[NodeId],
        enode_limit: usize,
        seen: &mut FxHashSet<Patch>,
    ) -> Vec<Candidate> {
        let mut egraph = TensorEGraph::new(self.operators, base.graph, base.magnitudes, fragment);
        let matched = egraph.saturate(enode_limit);
        self.work.spend(WORK_PER_ENODE * egraph.size() as u64);
        if matched.is_empty() {
            return Vec::new();
        }
        self.result.matched.extend(matched);

        let is_shared = |original: &Original| base.uses.readers(original.value).len() > 1;
        let has_shared_values = egraph.originals().iter().any(is_shared);
        let counts_on_views = self.check.sharing.is_some();
        let mut patches = Vec::new();
        for policy in Policy::all(has_shared_values, counts_on_views, self.check.settings.target.prices()) {
            for patch in extract(&egraph, base, policy) {
                let is_new = seen.insert(patch.clone());
                if is_new {
                    patches.push(patch);
                }
            }
        }

        let mut candidates = Vec::new();
        for patch in patches {
            let Ok((old, new)) = self.check.measure_on_excerpt(base, &patch, egraph.operators()) else {
                continue;
            };
            let objection = new.objection_against(&old);
            if objection.is_none() && !new.gains_over(&old, self.min_gain.however_small()) {
                continue;
            }
            let rules = patch.explain(&mut egraph);
            // Equal nodes fall into one e-class without any rule. Merging them is another pass's decision.
            if rules.is_empty() {
                continue;
            }
            let proposal = Proposal { patch, rules };
            if let Some(objection) = objection {
                self.result.refuse(base.graph, &proposal, objection);
                continue;
            }
            candidates.push(Candidate {
                proposal,
                peak_saved: old.peak - new.peak,
                cost_saved: old.cost - new.cost,
            });
        }
        candidates
    }
}

/// Takes the candidates from the best down, unless one removes a node that a better one removes too.
fn best_disjoint(mut candidates: Vec<Candidate>) -> Vec<Proposal> {
    candidates.sort_by(|a, b| {
        b.peak_saved
            .cmp(&a.peak_saved)
            .then(b.cost_saved.total_cmp(&a.cost_saved))
    });
    let mut removed = BTreeSet::new();
    let mut proposals = Vec::new();
    for Candidate { proposal, .. } in candidates {
        if proposal.patch.removed.is_disjoint(&removed) {
            removed.extend(&proposal.patch.removed);
            proposals.push(proposal);
        }
    }
    proposals
}

impl SearchResult {
    fn refuse(&mut self, base: &Graph, proposal: &Proposal, objection: Objection) {
        if let Some(id) = proposal.patch.last_node(base) {
            self.refusals.insert(
                id,
                Refusal {
                    rules: proposal.rules.clone(),
                    objection,
                },
            );
        }
    }
}
