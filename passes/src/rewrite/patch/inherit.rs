//! What the new nodes of a replacement take over from the nodes that they supersede.
//!
//! A superseded node passes to the new nodes that have its op, which are its *heirs*. If there are none, as when two ops
//! are fused, its heirs are the new nodes with ops that no superseded node has, or else all. A new node inherits whatever
//! its *donors* declared, except for what its rule overrides.

use lowtide_core::ir::{Graph, Layout, Node, NodeId, ValueId};
use lowtide_core::{Result, bail};

use super::{Replacement, ValueRef};
use crate::rewrite::egraph::{Operator, OperatorTable, Overrides};
use crate::rewrite::op_forms::is_constant;

/// A node that is superseded.
struct Donor<'a> {
    id: NodeId,
    node: &'a Node,
    operator: &'a Operator,
    /// Its heirs' positions among the new nodes.
    heirs: Vec<usize>,
}

/// The node to write for each new node of a replacement. The operands are left to the caller.
pub fn inheriting_nodes(base: &Graph, replacement: &Replacement, operators: &OperatorTable) -> Result<Vec<Node>> {
    let new_ops: Vec<_> = replacement
        .new_nodes
        .iter()
        .map(|new| operators[new.operator].head.op.as_str())
        .collect();
    let old_ops: Vec<_> = replacement
        .superseded
        .iter()
        .map(|&(id, _)| base.node(id).op.as_str())
        .collect();
    let mut all_donors = Vec::new();
    for &(id, operator) in &replacement.superseded {
        let node = base.node(id);
        all_donors.push(Donor {
            id,
            node,
            operator: &operators[operator],
            heirs: heirs(&node.op, &old_ops, &new_ops),
        });
    }
    let is_one_kernel = new_ops.iter().filter(|op| !is_constant(op)).count() == 1;

    let mut nodes = Vec::new();
    for (position, new) in replacement.new_nodes.iter().enumerate() {
        let operator = &operators[new.operator];
        let Some(mut node) = operator.template.clone() else {
            bail!("`{}` cannot be written", operator.head.op)
        };
        let donors: Vec<_> = all_donors
            .iter()
            .filter(|donor| donor.heirs.contains(&position))
            .collect();
        node = node.standing_for(donors.iter().map(|donor| donor.node));
        for donor in &donors {
            node.claims.workspace = node.claims.workspace.max(donor.node.claims.workspace);
            node.metadata.extend(donor.node.metadata.clone());
        }
        node.claims.cost = inherited_cost(operator, &donors);
        inherit_operand_claims(&mut node, operator, &donors);
        // A fused op has no definition to say what it may overwrite.
        if !operator.is_defined && is_one_kernel {
            for (slot, &operand) in new.operands.iter().enumerate() {
                if let ValueRef::Existing(value) = operand
                    && could_run_in_place(base, &donors, value)
                {
                    node.claims.may_overwrite.insert(slot);
                }
            }
        }
        apply_overrides(&mut node, &operator.head.overrides);
        nodes.push(node);
    }
    Ok(nodes)
}

/// The positions of the heirs of a superseded node that has this op.
fn heirs(op: &str, old_ops: &[&str], new_ops: &[&str]) -> Vec<usize> {
    let positions_of = |is_heir: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..new_ops.len())
            .filter(|&position| is_heir(new_ops[position]))
            .collect()
    };
    let with_same_op = positions_of(&|new| new == op);
    if !with_same_op.is_empty() {
        return with_same_op;
    }
    let with_novel_op = positions_of(&|new| !is_constant(new) && !old_ops.contains(&new));
    if !with_novel_op.is_empty() {
        return with_novel_op;
    }
    positions_of(&|new| !is_constant(new))
}

/// Views, overwrites and axes speak of one op's operands by position, so they hold only for a node that is that op.
fn inherit_operand_claims(node: &mut Node, operator: &Operator, donors: &[&Donor]) {
    let Some(first) = donors.first() else { return };
    if donors
        .iter()
        .any(|donor| donor.node.op != node.op || donor.node.inputs.len() != node.inputs.len())
    {
        return;
    }
    if donors
        .iter()
        .all(|donor| donor.node.claims.views == first.node.claims.views)
    {
        node.claims.views = first.node.claims.views.clone();
    }
    if donors.len() > 1 || first.node.attrs != node.attrs {
        return;
    }
    node.claims.may_overwrite = first.node.claims.may_overwrite.clone();
    let has_same_ranks = first.operator.operand_ranks == operator.operand_ranks
        && first.operator.result.ty().rank() == operator.result.ty().rank();
    if has_same_ranks {
        node.claims.axes = first.node.claims.axes.clone();
    }
}

/// The cost that a new node claims, if any of its donors claimed one.
///
/// Claims may be in any unit. Where the ops estimate their own work, the new estimate is converted at the rate of the
/// old claims to the old estimates. Otherwise each old cost is shared out evenly among the heirs.
fn inherited_cost(operator: &Operator, donors: &[&Donor]) -> Option<f64> {
    if donors.iter().all(|donor| donor.node.claims.cost.is_none()) {
        return None;
    }
    // The 1 keeps the rate defined where tensors are empty.
    let estimate = |operator: &Operator| Some(operator.traits.cost? + 1.0);
    let old_estimate: Option<f64> = donors.iter().map(|donor| estimate(donor.operator)).sum();
    if let Some(old_estimate) = old_estimate
        && let Some(new_estimate) = estimate(operator)
    {
        let old_costs = donors
            .iter()
            .filter_map(|donor| donor.node.claims.cost.or(donor.operator.traits.cost));
        return Some(old_costs.sum::<f64>() * (new_estimate / old_estimate));
    }
    let mut total = 0.0;
    for donor in donors {
        // A view costs nothing once it has been made one.
        let estimate = if donor.operator.traits.may_view {
            None
        } else {
            donor.operator.traits.cost
        };
        if let Some(cost) = donor.node.claims.cost.or(estimate) {
            total += cost / donor.heirs.len() as f64;
        }
    }
    Some(total)
}

/// Whether the donors form a chain from `operand` on, in which each may overwrite what the one before gives it.
///
/// The first must say so itself, since that also vouches for the operand's layout.
fn could_run_in_place(base: &Graph, donors: &[&Donor], operand: ValueId) -> bool {
    let mut value = operand;
    let mut previous = None;
    loop {
        let readers: Vec<_> = donors
            .iter()
            .filter(|donor| donor.node.inputs.contains(&Some(value)))
            .collect();
        let reader = match readers[..] {
            [] => return donors.last().is_some_and(|last| previous == Some(last.id)),
            [reader] => reader,
            _ => return false,
        };
        for (slot, read) in reader.node.reads() {
            let may_overwrite = || {
                reader.node.claims.may_overwrite.contains(&slot)
                    || (previous.is_some() && base.site(reader.id).may_overwrite(0, slot, &Layout::Dense))
            };
            if read == value && !may_overwrite() {
                return false;
            }
        }
        let Some(result) = reader.node.output(0) else {
            return false;
        };
        value = result;
        previous = Some(reader.id);
    }
}

fn apply_overrides(node: &mut Node, overrides: &Overrides) {
    if let Some(workspace) = overrides.workspace {
        node.claims.workspace = workspace;
    }
    if let Some(cost) = overrides.cost() {
        node.claims.cost = Some(cost);
    }
    if let Some(slots) = &overrides.may_overwrite {
        node.claims.may_overwrite = slots.clone();
    }
    node.metadata.extend(overrides.metadata.clone());
}
