//! `rewrite`: equality saturation whose goal is memory.
//!
//! The graph is cut into [regions](region). In each, the [rules] fill an [e-graph](space) with other ways to compute the
//! same values, and [extraction](extract) proposes [changes](change). The [judge] keeps those under which the simulated
//! peak or the cost falls and neither rises. Regions that changed get another round.

mod catalog;
mod change;
mod direct;
mod extract;
mod head;
mod inherit;
mod judge;
mod magnitude;
mod matching;
mod region;
mod rules;
mod sample;
mod space;
mod testing;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use catalog::Catalog;
use change::{Change, Splicer, Unread};
use direct::Miss;
use extract::{Policy, extract};
use judge::{Gain, Judge, Measure};
use lowtide_core::analysis::{Analyses, Liveness, Uses};
use lowtide_core::ir::{DType, Graph, Node, NodeId};
use lowtide_core::op::Repertoire;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, Work, register_pass};
use magnitude::magnitudes;
use region::{Surroundings, obstacle, open_nodes};
pub use rules::{RuleFault, RuleText, Rules};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use space::Space;
pub use testing::RuleVerdict;

const MAX_ROUNDS: usize = 8;

/// The work of the whole pass at default effort, and that of one e-node from its making to its extraction.
const WORK: u64 = 400_000_000;
const WORK_PER_ENODE: u64 = 6_000;

/// The bounds on a region's limit of e-nodes. Between them it is the region's share of half the work that is left.
const MIN_ENODES: usize = 160;
const MAX_ENODES: usize = 3_000;

/// This many regions are searched whatever the effort, and the rest for as long as there is work left.
const SURE_REGIONS: usize = 500;

#[derive(Serialize, Deserialize)]
struct Rewrite {
    /// The names of rules to leave out.
    skip: String,
    /// The percentage of the peak or the cost that is worth giving up the proof of equal results for.
    min_gain: f64,
    /// Whether to reorder floating-point arithmetic in a quantized graph too.
    reorder_quantized: bool,
}

impl Default for Rewrite {
    fn default() -> Self {
        Self { skip: String::new(), min_gain: 0.1, reorder_quantized: false }
    }
}

register_pass!("rewrite", Rewrite, about("finds algebraically equal forms that need less memory or work"));

impl Pass for Rewrite {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let mut rules = Rules::built_in()?.without(&self.skip)?;
        if let Some(id) = quantized_node(cx.graph()).filter(|_| !self.reorder_quantized) {
            rules.rules.retain(|rule| !rule.reorders);
            cx.remark(id, "it is quantized and would magnify rounding errors, so no arithmetic is reordered");
        }
        let peak = self.min_gain / 100.0;
        // A runtime that fuses nodes in its own way does not pay the costs that we estimate.
        let cost = if !cx.settings().target.honours(lowtide_core::pass::Decision::Fusion) { 1.0 } else { peak };
        Application { rules: &rules, min_gain: Gain { peak, cost, nodes: false }, explains_misses: false }.run(cx)
    }
}

/// The first node that takes computed floats together with narrow integers, or turns them into such.
fn quantized_node(graph: &Graph) -> Option<NodeId> {
    let is_narrow = |value| {
        let dtype = graph.type_of(value).dtype;
        dtype.bits() <= 8 && !matches!(dtype, DType::Bool | DType::Opaque)
    };
    let is_computed_float = |value| {
        graph.type_of(value).dtype.is_float() && graph.producer(value).is_some_and(|id| !graph.site(id).is_constant())
    };
    let is_quantized = |node: &Node| {
        let operands = || node.reads().map(|(_, value)| value);
        (operands().any(is_computed_float) && operands().chain(node.results().map(|(_, value)| value)).any(is_narrow))
            || node.bodies.values().any(|body| quantized_node(body).is_some())
    };
    graph.nodes().find(|(_, node)| is_quantized(node)).map(|(id, _)| id)
}

/// A user's rules are applied for any gain, and the report says where they came to nothing.
impl Pass for Rules {
    fn run(&self, cx: &mut Context) -> Result<()> {
        Application { rules: self, min_gain: Gain::ANY, explains_misses: true }.run(cx)
    }
}

struct Application<'a> {
    rules: &'a Rules,
    min_gain: Gain,
    explains_misses: bool,
}

/// A change that pays where it is, with the rules behind it.
struct Proposal {
    change: Change,
    rules: BTreeSet<usize>,
    /// How much the peak and the cost fall nearby.
    gain: (u64, f64),
}

struct Search<'a> {
    catalog: Catalog<'a>,
    judge: Judge,
    min_gain: Gain,
    work: Work,
    /// The rules that offered anything.
    applied: BTreeSet<usize>,
    /// For some nodes, the rules that could have replaced them, and why they did not.
    refusals: BTreeMap<NodeId, (BTreeSet<usize>, String)>,
}

impl Pass for Application<'_> {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let mut rules = self.rules.clone();
        rules.rules.retain(|rule| !(rule.reorders && cx.settings().exact));
        let judge = Judge { settings: cx.settings().clone(), sharing: cx.sharing_to_come() };
        let target = cx.settings().target;
        let catalog = Catalog::new(&rules, cx.graph(), Repertoire::of(cx.graph(), target));
        let (applied, refusals) = Default::default();
        let mut search = Search { catalog, judge, min_gain: self.min_gain, work: cx.work(WORK), applied, refusals };

        let originals = cx.graph().order();
        let mut used = BTreeSet::new();
        for round in search.rounds(cx.graph()) {
            if !make(cx, round, &search.catalog, &mut used)? {
                break;
            }
        }

        for rule in (0..rules.rules.len()).filter(|&rule| rules.rules[rule].is_forced) {
            force(cx, rule, &mut search.catalog, &mut used)?;
        }
        for rule in self.rules.rules.iter().filter(|rule| rule.is_forced && rule.reorders && cx.settings().exact) {
            cx.note(format!("{} is forced, but it reorders arithmetic, which --exact forbids", rule.name));
        }

        let reordering: BTreeSet<_> = used.iter().copied().filter(|&rule| rules.rules[rule].reorders).collect();
        if !reordering.is_empty() {
            cx.note(format!(
                "floating-point arithmetic is reordered by {}; --exact forbids that",
                rules.names(&reordering)
            ));
        }
        for id in cx.graph().order() {
            if let Some((behind, reason)) = search.refusals.get(&id) {
                cx.remark(id, format!("not rewritten by {}: {reason}", rules.names(behind)));
            } else if self.explains_misses
                && rules.mentions(&cx.graph().node(id).op, false)
                && let Some(reason) = obstacle(cx.graph(), id)
            {
                cx.remark(id, format!("no rule may rewrite it: {reason}"));
            }
        }
        if self.explains_misses {
            let unrefused = originals.into_iter().filter(|id| !search.refusals.contains_key(id));
            explain_misses(cx, &unrefused.collect(), &mut search.catalog);
        }
        if self.explains_misses && used.is_empty() && !search.applied.is_empty() {
            let names = rules.names(&search.applied);
            cx.note(format!(
                "{names} matched, but lowered neither the peak nor the cost; `force: true` overrides that"
            ));
        }
        Ok(())
    }
}

/// Applies a rule wherever it matches, except at the nodes that it makes itself. Overlapping matches take turns.
fn force(cx: &mut Context, rule: usize, catalog: &mut Catalog, used: &mut BTreeSet<usize>) -> Result<()> {
    let mut waiting: BTreeSet<_> = cx.graph().order().into_iter().collect();
    loop {
        let graph = cx.graph();
        let mut space = Space::new(catalog, graph, &magnitudes(graph, &[]), &open_nodes(graph, catalog.rules));
        let roots: Vec<_> = space.members.iter().map(|member| (member.id, member.value)).collect();
        let mut round = Vec::new();
        let mut rewritten = BTreeSet::new();
        for (id, value) in roots {
            if waiting.contains(&id)
                && let Ok(change) = space.apply_at(graph, rule, value)
                && change.removed.is_disjoint(&rewritten)
            {
                waiting.remove(&id);
                rewritten.insert(id);
                round.push(Proposal { change, rules: BTreeSet::from([rule]), gain: (0, 0.0) });
            }
        }
        if round.is_empty() {
            return Ok(());
        }
        cx.insist();
        if !make(cx, round, catalog, used)? {
            return Ok(());
        }
    }
}

/// Says of each of these nodes that is still there why the rules whose ops it has did not rewrite it.
fn explain_misses(cx: &Context, nodes: &BTreeSet<NodeId>, catalog: &mut Catalog) {
    let graph = cx.graph();
    let rules = catalog.rules;
    let mut space = Space::new(catalog, graph, &magnitudes(graph, &[]), &open_nodes(graph, rules));
    let roots: Vec<_> = space.members.iter().map(|member| (member.id, member.value)).collect();
    for (id, value) in roots.into_iter().filter(|(id, _)| nodes.contains(id)) {
        for (index, rule) in rules.rules.iter().enumerate() {
            let reason = match space.apply_at(graph, index, value) {
                Err(Miss::Near(reason)) => reason,
                Ok(_) if !rule.is_forced => "the search found no gain in it".into(),
                Ok(_) | Err(Miss::OtherOps) => continue,
            };
            cx.remark(id, format!("not rewritten by {}: {reason}", rule.name));
        }
    }
}

/// Makes one round of changes and adds their rules to `used`. It says whether the limit on rewrites allowed them all.
fn make(cx: &mut Context, round: Vec<Proposal>, catalog: &Catalog, used: &mut BTreeSet<usize>) -> Result<bool> {
    let original = cx.graph().clone();
    let (unread, mut splicer) = (Unread::of(&original), Splicer::new(&original));
    for Proposal { change, rules, .. } in round {
        let Some(old) = change.last_node(cx.graph()) else { continue };
        let name = cx.graph().label(old).to_owned();
        if cx.rewrite("rewrites made", |edit| splicer.apply(edit, &change, catalog))?.is_none() {
            return Ok(false);
        }
        let new = cx.graph().find(&name).and_then(|value| cx.graph().producer(value));
        cx.remark(new.unwrap_or(old), format!("rewritten by {}", catalog.rules.names(&rules)));
        used.extend(rules);
    }
    let swept = cx.rewrite("", |edit| {
        unread.sweep(edit);
        Ok(())
    })?;
    Ok(swept.is_some())
}

impl Search<'_> {
    /// The changes to make, round by round. The editor gives out ids in order, so they fit the graph as they did its copy.
    fn rounds(&mut self, original: &Graph) -> Vec<Vec<Proposal>> {
        let (mut graph, mut earlier) = (original.clone(), None);
        let (mut rounds, mut measures) = (Vec::new(), None::<[Measure; 2]>);
        while rounds.len() < MAX_ROUNDS && (rounds.is_empty() || !self.work.is_spent()) {
            let proposals = self.propose(&graph, earlier.as_ref());
            if proposals.is_empty() {
                break;
            }
            earlier = Some(graph.clone());
            let [_, measure] = measures.get_or_insert_with(|| [self.judge.measure(original); 2]);
            let changes: Vec<_> = proposals.iter().map(|proposal| &proposal.change).collect();
            let kept = self.judge.try_together((&mut graph, measure), &changes, &self.catalog, &mut self.work);
            let mut round = Vec::new();
            for (position, proposal) in proposals.into_iter().enumerate() {
                match kept.binary_search(&position) {
                    Ok(_) => round.push(proposal),
                    Err(_) => self.refuse(&graph, &proposal, "the whole graph might come out worse"),
                }
            }
            rounds.push(round);
        }
        if measures.is_some_and(|[before, after]| !after.gains(&before, self.min_gain)) {
            let reason = "the whole graph would gain too little";
            rounds.drain(..).take(1).flatten().for_each(|proposal| self.refuse(original, &proposal, reason));
        }
        rounds
    }

    fn refuse(&mut self, graph: &Graph, proposal: &Proposal, reason: &str) {
        self.refusals.extend(proposal.change.last_node(graph).map(|id| (id, (proposal.rules.clone(), reason.into()))));
    }

    /// Changes that do not get in each other's way, in the regions that differ from an `earlier` graph.
    fn propose(&mut self, graph: &Graph, earlier: Option<&Graph>) -> Vec<Proposal> {
        let settings = self.judge.settings.clone();
        let analyses = Analyses::new(graph, &settings);
        let around = Surroundings {
            graph,
            uses: &analyses.get::<Uses>(),
            liveness: &analyses.get::<Liveness>(),
            magnitudes: &magnitudes(graph, &[]),
        };
        let mut is_changed = graph.node_map(true);
        earlier.iter().flat_map(|it| it.nodes()).for_each(|(id, node)| is_changed[id] = graph.node(id) != node);
        let mut regions = around.regions(self.catalog.rules);
        regions.retain(|region| region.iter().any(|&id| is_changed[id]));

        let (mut proposals, mut seen) = (Vec::new(), FxHashSet::default());
        let share = (self.work.left() / 2 / WORK_PER_ENODE) as usize / regions.len().max(1);
        for (index, region) in regions.iter().enumerate() {
            if index >= SURE_REGIONS && self.work.is_spent() {
                break;
            }
            proposals.extend(self.propose_in(around, region, share.clamp(MIN_ENODES, MAX_ENODES), &mut seen));
        }
        proposals.sort_by(|a, b| b.gain.0.cmp(&a.gain.0).then(b.gain.1.total_cmp(&a.gain.1)));
        let mut taken = BTreeSet::new();
        proposals.retain(|Proposal { change, .. }| {
            change.removed.is_disjoint(&taken).then(|| taken.extend(change.removed.iter().copied())).is_some()
        });
        proposals.sort_by_key(|proposal| proposal.change.last_node(graph).map(|id| around.liveness.step(id)));
        proposals
    }

    fn propose_in(
        &mut self,
        around: Surroundings,
        region: &[NodeId],
        limit: usize,
        seen: &mut FxHashSet<Change>,
    ) -> Vec<Proposal> {
        let mut space = Space::new(&mut self.catalog, around.graph, around.magnitudes, region);
        let applied = space.saturate(limit);
        self.work.spend(WORK_PER_ENODE * space.egraph.total_size() as u64);
        let shares = space.members.iter().any(|member| around.uses.readers(member.value).len() > 1);
        let policies = Policy::all(shares, self.judge.sharing.is_some()).filter(|_| !applied.is_empty());
        let mut changes: Vec<_> = policies.flat_map(|policy| extract(&space, around, policy)).collect();
        changes.retain(|change| seen.insert(change.clone()));
        self.applied.extend(applied);

        let mut proposals = Vec::new();
        for change in changes {
            let Ok([old, new]) = self.judge.try_nearby(around, &change, space.egraph.analysis.catalog) else {
                continue;
            };
            let objection = new.objection(&old);
            if objection.is_none() && !new.gains(&old, self.min_gain.however_small()) {
                continue;
            }
            let rules: BTreeSet<_> = change.replacements.iter().flat_map(|it| it.rules(&mut space)).collect();
            match objection {
                // Equal nodes fall into one class without any rule. Whether to merge them is for `cse` to say.
                _ if rules.is_empty() => {}
                Some(reason) => self.refusals.extend(change.last_node(around.graph).map(|id| (id, (rules, reason)))),
                None => proposals.push(Proposal { change, rules, gain: (old.peak - new.peak, old.cost - new.cost) }),
            }
        }
        proposals
    }
}
