//! Puts the body of each tiled node in its place, as one window that spans the whole axis.
//!
//! That is done only where [`Windows`] or [`streams`] shows that the chunks add up to it, so the new graph computes what
//! the old one does. Inner tilings go first, and groups within a tiling are taken apart, so that each check sees plain nodes.

use std::sync::Arc;

use super::FindingId::BadTiling;
use super::streams;
use super::windows::Windows;
use crate::ir::{Editor, Graph, NodeId, Origin, Output, Sizes, Type, ValueId, ValueMap, Weight};
use crate::op::{Part, Tiling};
use crate::{Error, Result, bail};

/// Whether a graph has a tiled node, at any depth.
pub(super) fn has_tilings(graph: &Graph) -> bool {
    graph.nodes().any(|(id, _)| holds_tilings(graph, id))
}

fn holds_tilings(graph: &Graph, id: NodeId) -> bool {
    graph
        .node(id)
        .bodies
        .values()
        .any(|body| graph.site(id).tiling().is_some() || has_tilings(body))
}

/// What was seen on the way.
#[derive(Default)]
pub(super) struct Untiler {
    /// Whether a sum that was taken in pieces is now taken at once.
    pub reorders: bool,
    /// Why the first tiled node that had to stay as it is did.
    pub refusal: Option<Error>,
}

impl Untiler {
    /// The graph without its tilings and its decisions on storage, for sizes from `least` up.
    pub fn untile(&mut self, graph: &Graph, least: &Sizes) -> Result<Graph> {
        self.rebuild(graph, least, false)
    }

    fn rebuild(&mut self, graph: &Graph, least: &Sizes, is_tiled: bool) -> Result<Graph> {
        // Shapes come out in one form only if all are inferred from the same least sizes.
        let mut least = least.clone();
        for (name, &size) in graph.least_sizes() {
            let known = least.entry(name.clone()).or_default();
            *known = size.max(*known);
        }
        let mut copy = graph.empty_like(graph.name());
        let mut edit = copy.edit();
        edit.set_least_sizes(least);
        let mut values = ValueMap::default();
        for &input in graph.inputs() {
            values.insert(
                input,
                edit.add_input(graph.name_of(input), graph.type_of(input).clone()),
            );
        }
        for &capture in graph.captures() {
            values.insert(
                capture,
                edit.add_capture(graph.name_of(capture), graph.fact(capture).clone()),
            );
        }
        copy_weights(&mut edit, graph, &mut values);
        for &state in graph.updates().values() {
            edit.declare_state(values[state]);
        }
        for (id, _) in graph.nodes() {
            let results = self.copy_node(&mut edit, graph, id, &values, is_tiled)?;
            for (index, value) in graph.node(id).results() {
                let Some(result) = results.get(index).copied().flatten() else {
                    bail!("a subgraph lacks an output")
                };
                values.insert(value, result);
            }
        }
        for &output in graph.outputs() {
            edit.add_output(values[output]);
        }
        Ok(copy)
    }

    /// Adds a node, or the nodes that it stands for, and gives what stands for each of its outputs.
    fn copy_node(
        &mut self,
        edit: &mut Editor,
        graph: &Graph,
        id: NodeId,
        values: &ValueMap,
        is_tiled: bool,
    ) -> Result<Vec<Option<ValueId>>> {
        let site = graph.site(id);
        let mut node = graph.mapped_node(id, values)?;
        if site.is_move() && site.is_copy() {
            return Ok(vec![node.operand(0)]);
        } else if let Some((tiling, body)) = site.tiling() {
            let body = self.rebuild(body, edit.graph().least_sizes(), true)?;
            let operands = node.inputs.iter().flatten().take(body.inputs().len());
            let operands: Vec<_> = operands.chain(&node.captures).copied().collect();
            // What a failed attempt has added is dead.
            let widen = if tiling.kept.is_some() { streams::widen } else { widen };
            match widen(edit, &tiling, &body, &operands, graph.label(id)) {
                Ok(results) => {
                    self.reorders |= tiling.parts.iter().any(|part| matches!(part, Part::Sum | Part::Mean));
                    return Ok(results.into_iter().map(Some).collect());
                }
                Err(error) => {
                    let message = format!("in the chunks of `{}`, {}", graph.label(id), error.message());
                    self.refusal.get_or_insert(BadTiling.at(id, []).saying(message));
                }
            }
        } else if let Some(body) = site.group().filter(|_| is_tiled) {
            let operands: Vec<_> = node.reads().map(|(_, value)| value).collect();
            let members = edit.inline(&self.rebuild(body, edit.graph().least_sizes(), true)?, &operands, None)?;
            return Ok(members.outputs.into_iter().map(Some).collect());
        } else {
            for body in node.bodies.values_mut().filter(|body| has_tilings(body)) {
                *body = Arc::new(self.rebuild(body, edit.graph().least_sizes(), false)?);
            }
        }
        let copy = edit.push(node, graph.outputs_like(id))?;
        Ok(edit.graph().node(copy).outputs().to_vec())
    }
}

pub(super) fn copy_weights(edit: &mut Editor, from: &Graph, values: &mut ValueMap) {
    for &value in from.weights() {
        if let Origin::Weight(weight) = from.origin(value) {
            let copy = edit.add_weight(from.name_of(value), from.type_of(value).clone(), Weight::clone(weight));
            values.insert(value, copy);
        }
    }
}

/// Adds the body's nodes at full length, checks each against its window, and gives the outputs.
///
/// `operands` stand for the body's inputs and then for its captures. The new values are named after `stem`, which
/// leaves their own names to the values around them.
fn widen(edit: &mut Editor, tiling: &Tiling, body: &Graph, operands: &[ValueId], stem: &str) -> Result<Vec<ValueId>> {
    let sources = body.inputs().iter().chain(body.captures());
    let mut values: ValueMap = sources.copied().zip(operands.iter().copied()).collect();
    copy_weights(edit, body, &mut values);
    let operand_types: Vec<&Type> = operands.iter().map(|&operand| edit.graph().type_of(operand)).collect();
    let mut windows = Windows::new(tiling, body, &operand_types)?;

    let whole_output = |output: &Option<ValueId>| match *output {
        Some(value) => {
            let name = format!("{stem}/{}", body.name_of(value));
            Output::from((name, tiling.type_at(body.type_of(value), &tiling.length)))
        }
        None => Output::from(""),
    };
    for (id, piece) in body.nodes() {
        let mut node = body.mapped_node(id, &values)?;
        node.claims.workspace = whole_workspace(piece.claims.workspace, tiling, body);
        let copy = edit.push(node, piece.outputs().iter().map(whole_output))?;
        windows.follow(id, &edit.graph().site(copy))?;
        values.insert_results(piece, edit.graph().node(copy));
    }
    windows.require_cover()?;
    Ok(body.outputs().iter().map(|&output| values[output]).collect())
}

/// A workspace is a number of bytes at the sizes to plan for, of which a window may claim its share.
fn whole_workspace(bytes: u64, tiling: &Tiling, body: &Graph) -> u64 {
    let [length, window] = [&tiling.length, &tiling.window()].map(|dim| dim.at(body.sizes()).unwrap_or(1).max(1));
    let whole = (u128::from(bytes) * length as u128).div_ceil(window as u128);
    whole.try_into().unwrap_or(u64::MAX)
}
