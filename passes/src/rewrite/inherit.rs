//! The one place where new nodes take over from the nodes that they replace.
//!
//! A new node succeeds the replaced nodes that have its op. Those whose op is gone, as when two ops are fused, pass to
//! the new nodes that succeed no other, or to all if there are no such. A new node inherits whatever its
//! *predecessors* declared, except for what its rule states.

use lowtide_core::ir::{Graph, Layout, Node, NodeId, ValueId};
use lowtide_core::{Result, bail};

use super::catalog::{Catalog, Operator};
use super::change::{Replacement, Source};
use super::head::Stated;

/// A node that is replaced.
struct Predecessor<'a> {
    id: NodeId,
    node: &'a Node,
    operator: &'a Operator,
    /// How many new nodes succeed it.
    heirs: usize,
}

/// The node for each step of a replacement that was drawn up against `graph`. The operands are left to the caller.
pub fn new_nodes(graph: &Graph, replacement: &Replacement, catalog: &Catalog) -> Result<Vec<Node>> {
    let heirs: Vec<&Operator> = replacement.steps.iter().map(|(operator, _)| &*catalog.operators[*operator]).collect();
    let replaced: Vec<&Node> = replacement.replaced.iter().map(|&(id, _)| graph.node(id)).collect();
    let is_constant = |heir: &Operator| heir.head.op == "Constant";
    let is_new_op = |heir: &Operator| !is_constant(heir) && replaced.iter().all(|node| node.op != heir.head.op);
    let succeeds = |heir: &Operator, old: &Node| {
        if heirs.iter().any(|heir| heir.head.op == old.op) {
            heir.head.op == old.op
        } else if heirs.iter().any(|heir| is_new_op(heir)) {
            is_new_op(heir)
        } else {
            !is_constant(heir)
        }
    };

    let mut nodes = Vec::new();
    for (heir, (_, operands)) in heirs.iter().zip(&replacement.steps) {
        let mut predecessors = Vec::new();
        for &(id, operator) in &replacement.replaced {
            let node = graph.node(id);
            if succeeds(heir, node) {
                let heirs = heirs.iter().filter(|heir| succeeds(heir, node)).count();
                predecessors.push(Predecessor { id, node, operator: &catalog.operators[operator], heirs });
            }
        }
        let Some(mut node) = heir.node.clone() else { bail!("`{}` cannot be written", heir.head.op) };
        inherit(&mut node, heir, &predecessors);
        if !heir.is_defined && heirs.iter().filter(|heir| !is_constant(heir)).count() == 1 {
            for (slot, operand) in operands.iter().enumerate() {
                if matches!(*operand, Source::Old(value) if could_run_in_place(graph, &predecessors, value)) {
                    node.claims.may_overwrite.insert(slot);
                }
            }
        }
        state(&mut node, &heir.head.stated);
        nodes.push(node);
    }
    Ok(nodes)
}

/// `predecessors` are in the order in which they run.
fn inherit(node: &mut Node, heir: &Operator, predecessors: &[Predecessor]) {
    for old in predecessors {
        node.claims.workspace = node.claims.workspace.max(old.node.claims.workspace);
        node.metadata.extend(old.node.metadata.clone());
    }
    node.claims.cost = inherited_cost(heir, predecessors);

    // These speak of one op's operands by position, so they hold only for a node that is that op and no more.
    let Some(last) = predecessors.last() else { return };
    let is_same_op = |old: &Predecessor| old.node.op == node.op && old.node.inputs.len() == node.inputs.len();
    if predecessors.iter().all(|old| is_same_op(old) && old.node.claims.views == last.node.claims.views) {
        node.claims.views = last.node.claims.views.clone();
    }
    if predecessors.len() == 1 && is_same_op(last) && last.node.attrs == node.attrs {
        node.claims.may_overwrite = last.node.claims.may_overwrite.clone();
        if last.operator.ranks == heir.ranks && last.operator.result.ty().rank() == heir.result.ty().rank() {
            node.claims.axes = last.node.claims.axes.clone();
        }
    }
}

/// The cost that a new node claims, if any of its predecessors claimed one.
///
/// Claims may be in any unit. Where the ops estimate their own work, the new estimate is converted at the rate of the
/// old claims to the old estimates. Otherwise each old cost is shared out evenly.
fn inherited_cost(heir: &Operator, predecessors: &[Predecessor]) -> Option<f64> {
    if predecessors.iter().all(|old| old.node.claims.cost.is_none()) {
        return None;
    }
    // The 1 keeps the rate defined where tensors are empty.
    let estimate = |operator: &Operator| Some(operator.cost? + 1.0);
    let old_estimate: Option<f64> = predecessors.iter().map(|old| estimate(old.operator)).sum();
    if let (Some(new_estimate), Some(old_estimate)) = (estimate(heir), old_estimate) {
        let old_cost: f64 = predecessors.iter().filter_map(|old| old.node.claims.cost.or(old.operator.cost)).sum();
        return Some(old_cost * (new_estimate / old_estimate));
    }
    let share = |old: &Predecessor| {
        // A view costs nothing once `in-place` has made it one.
        let estimate = old.operator.cost.filter(|_| !old.operator.may_view);
        Some(old.node.claims.cost.or(estimate)? / old.heirs as f64)
    };
    Some(predecessors.iter().filter_map(share).sum())
}

/// Whether the predecessors form a chain from `operand` on, in which each may overwrite what the one before gives it.
///
/// The first must say so itself, since that also vouches for the operand's layout.
fn could_run_in_place(graph: &Graph, predecessors: &[Predecessor], operand: ValueId) -> bool {
    let mut value = operand;
    let mut last_reader = None;
    loop {
        let mut readers = predecessors.iter().filter(|old| old.node.inputs.contains(&Some(value)));
        let Some(reader) = readers.next() else {
            return last_reader.is_some() && last_reader == predecessors.last().map(|old| old.id);
        };
        let may_overwrite = |slot| {
            reader.node.claims.may_overwrite.contains(&slot)
                || (last_reader.is_some() && graph.site(reader.id).may_overwrite(0, slot, &Layout::Dense))
        };
        let mut reads = reader.node.reads().filter(|&(_, read)| read == value);
        if readers.next().is_some() || !reads.all(|(slot, _)| may_overwrite(slot)) {
            return false;
        }
        let Some(result) = reader.node.output(0) else { return false };
        value = result;
        last_reader = Some(reader.id);
    }
}

fn state(node: &mut Node, stated: &Stated) {
    if let Some(workspace) = stated.workspace {
        node.claims.workspace = workspace;
    }
    if let Some(cost) = stated.cost() {
        node.claims.cost = Some(cost);
    }
    if let Some(slots) = &stated.may_overwrite {
        node.claims.may_overwrite = slots.clone();
    }
    node.metadata.extend(stated.metadata.clone());
}
