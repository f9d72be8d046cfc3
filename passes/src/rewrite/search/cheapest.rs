//! Greedy DAG extraction: a cheap way to compute one e-class, in which a shared node is paid for once.
//!
//! Each e-class, from the leaves up, takes the e-node that is cheapest over the DAGs that its children have taken. That
//! is not optimal, since two children do not agree on what to share, but the optimum is NP-hard.

use std::rc::Rc;

use lowtide_core::ir::ValueId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rewrite::egraph::{ClassId, ENode, TensorEGraph};

/// How often the e-classes are gone through. Only cycles in the e-graph call for a second time.
const MAX_ITERATIONS: usize = 4;

/// One way to compute an e-class.
pub enum Dag {
    /// A value that is there anyway.
    Free(ValueId),
    Node {
        enode: ENode,
        children: Vec<Rc<Dag>>,
        /// The price of each e-class in the DAG, sorted by e-class.
        prices: Vec<(ClassId, f64)>,
        total: f64,
    },
}

impl Dag {
    fn prices(&self) -> &[(ClassId, f64)] {
        match self {
            Self::Free(_) => &[],
            Self::Node { prices, .. } => prices,
        }
    }

    fn total(&self) -> f64 {
        match self {
            Self::Free(_) => 0.0,
            Self::Node { total, .. } => *total,
        }
    }
}

/// The cheapest DAG so far of each e-class.
type BestDags = FxHashMap<ClassId, Rc<Dag>>;

/// The cheapest DAG that is found for `root`.
///
/// `free_value` gives a value for the e-classes that need not be computed, and `price` is `None` for an e-node that
/// cannot be used.
pub fn cheapest_dag(
    egraph: &TensorEGraph,
    root: ClassId,
    free_value: impl Fn(ClassId) -> Option<ValueId>,
    price: impl Fn(&ENode) -> Option<f64>,
) -> Option<Rc<Dag>> {
    let (to_compute, mut best) = classes_below(egraph, root, free_value);
    // An e-node is priced again only if a child has improved in this iteration or the last.
    let mut improved: FxHashSet<_> = to_compute.iter().chain(best.keys()).copied().collect();
    for _ in 0..MAX_ITERATIONS {
        let improved_last = std::mem::take(&mut improved);
        for &class in &to_compute {
            for enode in egraph.enodes(class) {
                let has_improved = |child| improved_last.contains(child) || improved.contains(child);
                if !enode.children.is_empty() && !enode.children.iter().any(has_improved) {
                    continue;
                }
                let Some(own_price) = price(enode) else { continue };
                if let Some(dag) = cheaper_dag(class, enode, own_price, &best) {
                    best.insert(class, dag.into());
                    improved.insert(class);
                }
            }
        }
    }
    best.remove(&root)
}

/// Walks from `root` down to the free e-classes. It gives those on the way in postorder, and the DAGs of the free ones.
fn classes_below(
    egraph: &TensorEGraph,
    root: ClassId,
    free_value: impl Fn(ClassId) -> Option<ValueId>,
) -> (Vec<ClassId>, BestDags) {
    enum Visit {
        Enter(ClassId),
        Leave(ClassId),
    }
    let mut postorder = Vec::new();
    let mut free = BestDags::default();
    let mut entered = FxHashSet::default();
    let mut stack = vec![Visit::Enter(root)];
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Leave(class) => postorder.push(class),
            Visit::Enter(class) if entered.contains(&class) => {}
            Visit::Enter(class) => {
                entered.insert(class);
                if let Some(value) = free_value(class) {
                    free.insert(class, Rc::new(Dag::Free(value)));
                    continue;
                }
                stack.push(Visit::Leave(class));
                for enode in egraph.enodes(class) {
                    stack.extend(enode.children.iter().map(|&child| Visit::Enter(child)));
                }
            }
        }
    }
    (postorder, free)
}

/// An e-node over the best DAGs of its children, if that has no cycle and beats the best of its e-class.
fn cheaper_dag(class: ClassId, enode: &ENode, own_price: f64, best: &BestDags) -> Option<Dag> {
    let to_beat = best.get(&class).map_or(f64::INFINITY, |dag| dag.total());
    // Most e-nodes lose on one child alone, before anything is allocated.
    let may_win = |child| best.get(child).is_some_and(|dag| own_price + dag.total() < to_beat);
    if !enode.children.iter().all(may_win) {
        return None;
    }
    let children: Vec<_> = enode.children.iter().map(|child| best[child].clone()).collect();
    let mut prices: Vec<_> = children.iter().flat_map(|child| child.prices()).copied().collect();
    if prices.iter().any(|&(inner, _)| inner == class) {
        return None;
    }
    prices.push((class, own_price));
    prices.sort_by_key(|&(class, _)| class);
    prices.dedup_by_key(|&mut (class, _)| class);
    let total = prices.iter().map(|(_, price)| price).sum();
    (total < to_beat).then(|| Dag::Node {
        enode: enode.clone(),
        children,
        prices,
        total,
    })
}
