//! Extraction: chooses e-nodes, and turns the choice into patches.
//!
//! The *roots* are the values of a fragment that must remain. One after another, each gets the
//! [cheapest](super::cheapest) DAG, in which the values chosen before are free. Where that DAG has the graph's own
//! node, the node stays. Where it departs from the graph, there is a replacement.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lowtide_core::ir::{NodeId, ValueId};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::base::BaseGraph;
use super::cheapest::{Dag, cheapest_dag};
use super::price::Policy;
use crate::rewrite::egraph::{ClassId, ENode, Original, TensorEGraph};
use crate::rewrite::patch::{NewNode, Patch, Replacement, ValueRef};

/// The patches that a policy proposes for a saturated e-graph. They are independent of each other.
pub fn extract(egraph: &TensorEGraph, base: BaseGraph, policy: Policy) -> Vec<Patch> {
    let mut extractor = Extractor::new(egraph, base, policy);
    let values = egraph.originals().iter().map(|original| original.value);
    let roots: Vec<_> = values.filter(|&value| extractor.is_root(value)).collect();
    for &root in &roots {
        if let Some(dag) = extractor.cheapest(root) {
            extractor.choose(root, &dag);
        }
    }
    extractor.into_patches(&roots)
}

struct Extractor<'a, 'e, 'r> {
    egraph: &'a TensorEGraph<'e, 'r>,
    base: BaseGraph<'a>,
    policy: Policy,
    /// The first original that is each e-node.
    original_of_enode: FxHashMap<&'a ENode, &'a Original>,
    /// The values for which a way to compute them has been chosen.
    chosen: FxHashSet<ValueId>,
    /// The value that was chosen first in each e-class.
    chosen_in_class: FxHashMap<ClassId, ValueId>,
    /// By the value that each replaces.
    replacements: BTreeMap<ValueId, Replacement>,
}

/// The new nodes of a replacement, while they are collected.
struct PartialReplacement {
    old: ValueId,
    new_nodes: Vec<NewNode>,
    emitted: FxHashMap<ENode, ValueRef>,
}

impl<'a, 'e, 'r> Extractor<'a, 'e, 'r> {
    fn new(egraph: &'a TensorEGraph<'e, 'r>, base: BaseGraph<'a>, policy: Policy) -> Self {
        let mut original_of_enode = FxHashMap::default();
        for original in egraph.originals() {
            original_of_enode.entry(&original.enode).or_insert(original);
        }
        Self {
            egraph,
            base,
            policy,
            original_of_enode,
            chosen: FxHashSet::default(),
            chosen_in_class: FxHashMap::default(),
            replacements: BTreeMap::new(),
        }
    }

    /// Whether a value must remain whatever becomes of the fragment's other nodes.
    fn is_root(&self, value: ValueId) -> bool {
        let readers = self.base.uses.readers(value);
        self.base.graph.is_output(value)
            || readers.is_empty()
            || (readers.len() > 1 && self.policy.keeps_shared_values)
            || !readers.iter().all(|&reader| self.reads_within_egraph(reader, value))
    }

    /// Whether a node is an original that has this value as an operand, and not as an attribute.
    fn reads_within_egraph(&self, reader: NodeId, value: ValueId) -> bool {
        let original = self
            .base
            .graph
            .node(reader)
            .output(0)
            .and_then(|result| self.egraph.original(result));
        original.is_some_and(|original| original.operands.contains(&value))
    }

    /// The cheapest way that is found to compute a root from what comes before it.
    fn cheapest(&self, root: ValueId) -> Option<Rc<Dag>> {
        let free_value = |class| {
            let leaves = self.egraph.enodes(class).iter().filter_map(ENode::leaf_value);
            let chosen = self.chosen_in_class.get(&class).copied();
            leaves.chain(chosen).find(|&value| self.base.is_before(value, root))
        };
        cheapest_dag(self.egraph, self.egraph.class_of(root), free_value, |enode| {
            self.price(enode)
        })
    }

    fn price(&self, enode: &ENode) -> Option<f64> {
        let operators = self.egraph.operators();
        if let Some(original) = self.original_of_enode.get(enode) {
            let node = self.base.graph.node(original.id);
            return Some(self.policy.price_of_original(&operators[original.operator], node));
        }
        let operator = self.egraph.writable_operator(enode)?;
        Some(self.policy.price_of_new(&operators[operator]))
    }

    /// Has the result of an original computed as `dag` says, unless it is chosen already.
    fn choose(&mut self, value: ValueId, dag: &Dag) {
        let Some(original) = self.egraph.original(value) else {
            return;
        };
        if self.chosen.contains(&value) {
            return;
        }
        self.chosen.insert(value);
        match dag {
            Dag::Node { enode, children, .. } if *enode == original.enode => {
                for (&operand, child) in original.operands.iter().zip(children) {
                    self.choose(operand, child);
                }
            }
            _ => {
                let mut partial = PartialReplacement {
                    old: value,
                    new_nodes: Vec::new(),
                    emitted: FxHashMap::default(),
                };
                if let Some(result) = self.emit(dag, &mut partial) {
                    self.replacements
                        .insert(value, Replacement::new(value, partial.new_nodes, result));
                }
            }
        }
        self.chosen_in_class.entry(self.egraph.class_of(value)).or_insert(value);
    }

    /// Adds the new nodes that compute a DAG just before the old value, unless one needs a value that comes later.
    fn emit(&mut self, dag: &Dag, partial: &mut PartialReplacement) -> Option<ValueRef> {
        let (enode, children) = match dag {
            Dag::Free(value) if self.base.is_before(*value, partial.old) => return Some(ValueRef::Existing(*value)),
            Dag::Free(_) => return None,
            Dag::Node { enode, children, .. } => (enode, children),
        };
        if let Some(&original) = self.original_of_enode.get(enode)
            && self.base.is_before(original.value, partial.old)
        {
            self.choose(original.value, dag);
            return Some(ValueRef::Existing(original.value));
        }
        if let Some(&value) = partial.emitted.get(enode) {
            return Some(value);
        }
        let operator = self.egraph.writable_operator(enode)?;
        let mut operands = Vec::new();
        for child in children {
            operands.push(self.emit(child, partial)?);
        }
        let value = ValueRef::New(partial.new_nodes.len());
        partial.new_nodes.push(NewNode { operator, operands });
        partial.emitted.insert(enode.clone(), value);
        Some(value)
    }

    /// Groups the replacements into patches, the latest first.
    ///
    /// A node that is no longer needed goes only once all its readers have gone, so it ties them into one patch.
    fn into_patches(mut self, roots: &[ValueId]) -> Vec<Patch> {
        let originals = self.egraph.originals();
        let mut needed: FxHashSet<_> = roots.iter().copied().collect();
        // Both know an original by its position.
        let mut groups = UnionFind::new(originals.len());
        let mut removed = FxHashMap::default();
        for (position, original) in originals.iter().enumerate().rev() {
            // It goes with its readers, or is replaced, or stays.
            if !needed.contains(&original.value) {
                self.replacements.remove(&original.value);
                for reader in self.base.uses.readers(original.value) {
                    if let Some(&position_of_reader) = removed.get(reader) {
                        groups.union(position, position_of_reader);
                    }
                }
                removed.insert(original.id, position);
            } else if let Some(replacement) = self.replacements.get(&original.value) {
                needed.extend(replacement.inputs());
                removed.insert(original.id, position);
            } else {
                needed.extend(&original.operands);
            }
        }

        let mut members = vec![Vec::new(); originals.len()];
        for (position, original) in originals.iter().enumerate() {
            if removed.contains_key(&original.id) {
                members[groups.find(position)].push(original);
            }
        }
        members.retain(|group| !group.is_empty());
        members.sort_by_key(|group| self.base.liveness.step(group[0].id));

        let mut patches = Vec::new();
        for group in members.into_iter().rev() {
            let mut replacements = Vec::new();
            let mut nodes = BTreeSet::new();
            for original in group {
                nodes.insert(original.id);
                if let Some(replacement) = self.replacements.remove(&original.value) {
                    replacements.push(replacement);
                }
            }
            patches.push(Patch::new(replacements, nodes, self.egraph));
        }
        patches
    }
}
