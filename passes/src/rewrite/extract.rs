//! Chooses e-nodes, and turns the choice into changes to the graph.
//!
//! The values that must remain are settled in their order. Each gets the cheapest DAG that a greedy search finds, in
//! which a shared node is paid for once and whatever is settled already is free. A peak is no sum of prices, so several
//! [`Policy`]s propose changes, and the simulation decides.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use egg::Id;
use lowtide_core::ir::ValueId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::change::{Change, Replacement, Source};
use super::region::Surroundings;
use super::space::{ENode, Label, Member, Space};

/// What a byte of a result is taken to cost where an op's cost is unknown: it is written and read again.
const COST_PER_BYTE: f64 = 20.0;

/// The share of its price that a node pays if it may become a view. Not every reader will take one.
const VIEW_SHARE: f64 = 1.0 / 16.0;

/// What a new node costs for each unit that an old one does, so that ties leave the graph as it is.
const NOVELTY: f64 = 1.0001;

/// The most sweeps of the search. Only cycles in the e-graph call for a second.
const MAX_SWEEPS: usize = 4;

#[derive(Clone, Copy)]
pub struct Policy {
    /// Whether a node's price is the bytes of its result, rather than its cost.
    prices_bytes: bool,
    /// Whether values with several readers remain. Otherwise each reader may find its own way round one.
    keeps_shared: bool,
    /// Whether views will be free.
    counts_on_views: bool,
}

impl Policy {
    /// `shares` says whether any value has several readers. If none has, half the policies would repeat the others.
    pub fn all(shares: bool, counts_on_views: bool) -> impl Iterator<Item = Self> {
        [(true, false), (true, true), (false, false), (false, true)]
            .into_iter()
            .filter(move |&(_, keeps_shared)| shares || !keeps_shared)
            .map(move |(prices_bytes, keeps_shared)| Self { prices_bytes, keeps_shared, counts_on_views })
    }
}

/// One way to compute a class.
enum Pick {
    Value(ValueId),
    Node {
        node: ENode,
        children: Vec<Rc<Pick>>,
        /// The price of each class in the DAG, sorted by class.
        prices: Vec<(Id, f64)>,
        total: f64,
    },
}

impl Pick {
    fn prices(&self) -> &[(Id, f64)] {
        if let Self::Node { prices, .. } = self { prices } else { &[] }
    }

    fn total(&self) -> f64 {
        if let Self::Node { total, .. } = self { *total } else { 0.0 }
    }
}

struct Extraction<'a, 's, 'r> {
    space: &'a Space<'s, 'r>,
    around: Surroundings<'a>,
    policy: Policy,
    members: FxHashMap<ValueId, &'a Member>,
    /// The first member that is each e-node.
    originals: FxHashMap<&'a ENode, ValueId>,
    settled: FxHashSet<ValueId>,
    /// A settled value of each class that has one.
    available: FxHashMap<Id, ValueId>,
    replacements: BTreeMap<ValueId, Replacement>,
}

/// The changes that a policy proposes. They are independent of each other.
pub fn extract(space: &Space, around: Surroundings, policy: Policy) -> Vec<Change> {
    let mut extraction = Extraction {
        space,
        around,
        policy,
        members: space.members.iter().map(|member| (member.value, member)).collect(),
        originals: space.members.iter().rev().map(|member| (&member.node, member.value)).collect(),
        settled: FxHashSet::default(),
        available: FxHashMap::default(),
        replacements: BTreeMap::new(),
    };
    let values = space.members.iter().map(|member| member.value);
    let remaining: Vec<_> = values.filter(|&value| extraction.must_remain(value)).collect();
    for &value in &remaining {
        if let Some(pick) = extraction.search(value) {
            extraction.settle(value, &pick);
        }
    }
    extraction.into_changes(remaining.into_iter().collect())
}

impl Extraction<'_, '_, '_> {
    fn class(&self, value: ValueId) -> Id {
        self.space.class(value)
    }

    fn must_remain(&self, value: ValueId) -> bool {
        let Surroundings { graph, uses, .. } = self.around;
        let member = |&reader| self.members.get(&graph.node(reader).output(0)?);
        let is_inside = |reader| member(reader).is_some_and(|member| member.operands.contains(&value));
        let readers = uses.readers(value);
        graph.is_output(value)
            || readers.is_empty()
            || (readers.len() > 1 && self.policy.keeps_shared)
            || !readers.iter().all(is_inside)
    }

    /// The cheapest way that is found to compute a value from what comes before it.
    fn search(&self, value: ValueId) -> Option<Rc<Pick>> {
        let egraph = &self.space.egraph;
        let (mut best, mut seen, mut open) = (FxHashMap::default(), FxHashSet::default(), Vec::new());
        let mut waiting = vec![(self.class(value), false)];
        while let Some((class, is_expanded)) = waiting.pop() {
            if is_expanded {
                open.push(class);
            } else if seen.insert(class) {
                let leaf = |node: &ENode| if let Label::Leaf(leaf) = node.label { Some(leaf) } else { None };
                let mut free = egraph[class].iter().filter_map(leaf).chain(self.available.get(&class).copied());
                if let Some(free) = free.find(|&other| self.around.is_before(other, value)) {
                    best.insert(class, Rc::new(Pick::Value(free)));
                    continue;
                }
                waiting.push((class, true));
                waiting.extend(egraph[class].iter().flat_map(|node| &node.children).map(|&child| (child, false)));
            }
        }
        // The classes whose picks have improved since each was last looked at tell which e-nodes to price again.
        let mut improved: FxHashSet<Id> = seen;
        for _ in 0..MAX_SWEEPS {
            let earlier = std::mem::take(&mut improved);
            for (&class, node) in open.iter().flat_map(|class| egraph[*class].iter().map(move |node| (class, node))) {
                let is_news = |child| earlier.contains(child) || improved.contains(child);
                if (node.children.is_empty() || node.children.iter().any(is_news))
                    && let Some(pick) = self.pick(class, node, &best)
                {
                    best.insert(class, pick.into());
                    improved.insert(class);
                }
            }
        }
        best.remove(&self.class(value))
    }

    /// An e-node over the best picks for its operands, if that beats the best for its class.
    fn pick(&self, class: Id, node: &ENode, best: &FxHashMap<Id, Rc<Pick>>) -> Option<Pick> {
        let (own, limit) = (self.price(node)?, best.get(&class).map_or(f64::INFINITY, |pick| pick.total()));
        let is_hopeful = |child| best.get(child).is_some_and(|pick| own + pick.total() < limit);
        if !node.children.iter().all(is_hopeful) {
            return None;
        }
        let children: Vec<_> = node.children.iter().map(|child| best[child].clone()).collect();
        let mut prices: Vec<_> = children.iter().flat_map(|child| child.prices()).copied().collect();
        if prices.iter().any(|&(inner, _)| inner == class) {
            return None;
        }
        prices.push((class, own));
        prices.sort_by_key(|&(class, _)| class);
        prices.dedup_by_key(|&mut (class, _)| class);
        let total = prices.iter().map(|(_, price)| price).sum();
        (total < limit).then(|| Pick::Node { node: node.clone(), children, prices, total })
    }

    fn price(&self, node: &ENode) -> Option<f64> {
        let original = self.originals.get(node).map(|value| self.around.graph.node(self.members[value].id));
        let is_original = original.is_some();
        let operator = self.space.operator(node).filter(|operator| is_original || operator.node.is_some())?;
        // What a new node will inherit is not known yet. The simulation sees it.
        let (workspace, cost) = match original {
            Some(original) => (original.claims.workspace, operator.cost.or(original.claims.cost)),
            None => (operator.head.stated.workspace.unwrap_or(0), operator.head.stated.cost().or(operator.cost)),
        };
        let bytes = operator.result.bytes() as f64 + workspace as f64;
        let price = if self.policy.prices_bytes { bytes } else { cost.unwrap_or(COST_PER_BYTE * bytes) };
        let share = if operator.may_view && self.policy.counts_on_views { VIEW_SHARE } else { 1.0 };
        Some((price * share + 1.0) * if is_original { 1.0 } else { NOVELTY })
    }

    /// Has a value of the graph computed as `pick` says. Its node stays if that is the one picked.
    fn settle(&mut self, value: ValueId, pick: &Pick) {
        let Some(&member) = self.members.get(&value).filter(|_| self.settled.insert(value)) else { return };
        match pick {
            Pick::Node { node, children, .. } if *node == member.node => {
                member.operands.iter().zip(children).for_each(|(&operand, child)| self.settle(operand, child));
            }
            _ => {
                let mut steps = Vec::new();
                if let Some(result) = self.source(pick, value, &mut steps, &mut FxHashMap::default()) {
                    self.replacements.insert(value, Replacement { old: value, steps, result, replaced: Vec::new() });
                }
            }
        }
        self.available.entry(self.class(value)).or_insert(value);
    }

    /// Adds the steps that compute `pick` just before `old`, unless one needs a value that comes later.
    fn source(
        &mut self,
        pick: &Pick,
        old: ValueId,
        steps: &mut Vec<(usize, Vec<Source>)>,
        made: &mut FxHashMap<ENode, Source>,
    ) -> Option<Source> {
        let (node, children) = match pick {
            Pick::Value(value) => return self.around.is_before(*value, old).then_some(Source::Old(*value)),
            Pick::Node { node, children, .. } => (node, children),
        };
        if let Some(&value) = self.originals.get(node).filter(|&&value| self.around.is_before(value, old)) {
            self.settle(value, pick);
            return Some(Source::Old(value));
        } else if let Some(&source) = made.get(node) {
            return Some(source);
        }
        let (Label::Apply(operator), Some(_)) = (node.label, &self.space.operator(node)?.node) else { return None };
        let operands = children.iter().map(|child| self.source(child, old, steps, made)).collect::<Option<_>>()?;
        steps.push((operator, operands));
        Some(*made.entry(node.clone()).or_insert(Source::New(steps.len() - 1)))
    }

    /// Puts replacements into one change where it takes all of them for a node to go.
    fn into_changes(mut self, mut needed: FxHashSet<ValueId>) -> Vec<Change> {
        let mut changes: Vec<Change> = Vec::new();
        for member in self.space.members.iter().rev() {
            let replacement = self.replacements.remove(&member.value).filter(|_| needed.contains(&member.value));
            let mut change = Change { replacements: Vec::new(), removed: BTreeSet::from([member.id]) };
            if let Some(replacement) = replacement {
                needed.extend(replacement.old_sources());
                change.replacements.push(replacement);
            } else if needed.contains(&member.value) {
                needed.extend(&member.operands);
                continue;
            } else {
                let readers = self.around.uses.readers(member.value);
                for other in changes.extract_if(.., |other| readers.iter().any(|id| other.removed.contains(id))) {
                    change.replacements.extend(other.replacements);
                    change.removed.extend(other.removed);
                }
            }
            changes.push(change);
        }
        for change in &mut changes {
            change.replacements.sort_by_key(|replacement| replacement.old);
            for replacement in &mut change.replacements {
                replacement.find_replaced(self.space, &change.removed);
            }
        }
        changes
    }
}
