//! What a node claims, by position: its own fields, and for the rest its op's declaration.

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::ir::Claims;
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result};
use rustc_hash::FxHashSet;

use super::document::{At, Fault, NodeEntry, route};
use super::op_entry::{OpEntry, missing_operand, require_cost};

pub fn claims(entry: &NodeEntry, declared: &OpEntry) -> Result<Claims, Fault> {
    require_cost(entry.cost).at(route!["cost"])?;
    let mut claims = Claims::default();
    claims.pure = entry.pure.or(declared.pure);
    claims.cost = entry.cost.or(declared.cost);
    claims.workspace = entry.workspace.or(declared.workspace).unwrap_or(0);
    claims.axes = entry.axes.clone().or_else(|| declared.axes.clone());
    claims.may_overwrite = overwritable(entry, declared)?;

    let first_output = entry.outputs.first().filter(|name| !name.is_empty());
    if claims.workspace > 0 && entry.outputs.iter().all(String::is_empty) {
        return Err(Error::new("a node with a workspace needs an output to name it by")).at(route!["workspace"]);
    }
    if first_output.is_none() && !(claims.may_overwrite.is_empty() && entry.assembles.is_empty()) {
        return Err(Error::new("the node has no first output to take its operands' bytes")).at(route!["out"]);
    }
    if OpDef::named(&entry.op)?.is_some() {
        return Ok(claims);
    }
    claims.pure = claims.pure.filter(|&is_pure| is_pure);
    claims.views = views(entry, declared)?;
    // An author who has an op of their own run in place vouches that it can.
    if claims.may_overwrite.is_empty()
        && let Some(taken) = first_output.and_then(|first| entry.overwrites.0.get(first))
    {
        claims
            .may_overwrite
            .extend((0..entry.inputs.len()).filter(|&slot| entry.inputs[slot] == *taken));
    }
    Ok(claims)
}

fn overwritable(entry: &NodeEntry, declared: &OpEntry) -> Result<BTreeSet<usize>, Fault> {
    match &entry.may_overwrite {
        Some(names) => slots_named(entry, names).at(route!["may_overwrite"]),
        None => declared
            .may_overwrite
            .iter()
            .map(|&slot| declared_slot(entry, slot))
            .collect(),
    }
}

/// The position of each output that is a view, with the slot of its operand.
pub fn views(entry: &NodeEntry, declared: &OpEntry) -> Result<BTreeMap<usize, usize>, Fault> {
    let mut views = BTreeMap::new();
    if let Some(named) = &entry.views {
        for (output, source) in &named.0 {
            let index = position_of(entry, output).at(route!["views", output.as_str()])?;
            views.insert(index, slot_of(entry, source).at(route!["views", output.as_str()])?);
        }
    } else {
        for (&index, &slot) in &declared.views.0 {
            if is_given(&entry.outputs, index) {
                views.insert(index, declared_slot(entry, slot)?);
            }
        }
    }
    Ok(views)
}

fn is_given(names: &[String], position: usize) -> bool {
    names.get(position).is_some_and(|name| !name.is_empty())
}

fn declared_slot(entry: &NodeEntry, slot: usize) -> Result<usize, Fault> {
    if is_given(&entry.inputs, slot) {
        Ok(slot)
    } else {
        Err(missing_operand(slot)).at(route!["in"])
    }
}

fn find_name(what: &str, names: &[String], name: &str) -> Result<usize> {
    let found = names.iter().position(|other| other == name && !name.is_empty());
    found.ok_or_else(|| Error::unknown(what, name, names.iter().map(String::as_str)))
}

pub fn position_of(entry: &NodeEntry, output: &str) -> Result<usize> {
    find_name("output of this node", &entry.outputs, output)
}

pub fn slot_of(entry: &NodeEntry, operand: &str) -> Result<usize> {
    find_name("operand of this node", &entry.inputs, operand)
}

/// Every slot that holds one of `names`, all of which must be operands.
pub fn slots_named(entry: &NodeEntry, names: &[String]) -> Result<BTreeSet<usize>> {
    if names.is_empty() {
        return Ok(BTreeSet::new());
    }
    let operands: FxHashSet<_> = entry.inputs.iter().filter(|name| !name.is_empty()).collect();
    if let Some(stranger) = names.iter().find(|name| !operands.contains(name)) {
        return Err(Error::unknown(
            "operand of this node",
            stranger,
            entry.inputs.iter().map(String::as_str),
        ));
    }
    let names: FxHashSet<_> = names.iter().collect();
    Ok((0..entry.inputs.len())
        .filter(|&slot| names.contains(&entry.inputs[slot]))
        .collect())
}
