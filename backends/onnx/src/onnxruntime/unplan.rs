//! `unplan`: spells our own ops, which ONNX does not have, with standard ones.

use lowtide_core::check::same_interface;
use lowtide_core::ir::{Editor, Graph, Node, NodeId};
use lowtide_core::op::Repertoire;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

use super::join::Joins;
use super::unroll::unroll;
use super::{loops, pools, quantized};

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Unplan {
    /// Whether a region becomes a loop, or else copies of its body.
    loops: bool,
}

impl Default for Unplan {
    fn default() -> Self {
        Self { loops: true }
    }
}

register_pass!(
    "unplan",
    Unplan,
    about("takes fused nodes apart, and turns chunked regions into loops")
);

impl Pass for Unplan {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let mut lowered = cx.graph().clone();
        let unrolled = if self.loops {
            0
        } else {
            unroll_all(&mut lowered.edit(), &mut 0)?
        };
        let count = unrolled + unplan(&mut lowered.edit())?;
        if count == 0 {
            return Ok(());
        }
        // `chunk` tries this pass out on its plans, unchecked, and must learn of one whose sizes do not come out alike.
        lowered.edit().finish()?;
        lowered.edit().derive_sizes();
        lowered.require_sizes().map_err(|(_, error)| error)?;
        same_interface(cx.graph(), &lowered)?;
        Repertoire::of(cx.graph(), cx.settings().target).require_all(&lowered)?;
        cx.rewrite_many("nodes lowered", count, |edit| {
            edit.replace_graph(lowered);
            Ok(())
        })?;
        Ok(())
    }
}

/// Puts each group's members in its place and a loop in that of each chunked region, in subgraphs too, and counts them.
pub fn unplan(edit: &mut Editor) -> Result<usize> {
    let mut count = 0;
    let mut pending = edit.graph().order();
    while let Some(id) = pending.pop() {
        if let Some(body) = edit.graph().site(id).group().cloned() {
            pending.extend(ungroup(edit, id, &body)?);
            count += 1;
        }
    }

    let is_region = |graph: &Graph, id| graph.node(id).op == lowtide_ops::CHUNKED;
    let has_region = |graph: &Graph| graph.nodes().any(|(id, _)| is_region(graph, id));
    if has_region(edit.graph()) {
        pools::require_undisputed_shapes(edit.graph())?;
    }
    if edit.graph().with_bodies().into_iter().any(has_region) {
        quantized::require_plain_sources(edit.graph())?;
    }
    let mut joins = Joins::of(edit.graph());
    let mut captured = Vec::new();
    for mut id in edit.graph().order() {
        if is_region(edit.graph(), id) {
            captured.extend_from_slice(&edit.graph().node(id).captures);
            id = loops::lower(edit, id, &mut joins)?;
            count += 1;
        }
        count += edit.edit_bodies(id, unplan).into_iter().sum::<Result<usize>>()?;
    }
    joins.finish(edit);
    loops::remove_unread_copies(edit, captured);
    Ok(count + quantized::shield_products(edit)?)
}

/// Unrolls every region, the outer ones first, and counts them.
fn unroll_all(edit: &mut Editor, added: &mut u64) -> Result<usize> {
    let mut count = 0;
    loop {
        let mut regions = edit.graph().order();
        regions.retain(|&id| edit.graph().node(id).op == lowtide_ops::CHUNKED);
        if regions.is_empty() {
            break;
        }
        count += regions.len();
        for id in regions {
            unroll(edit, id, added)?;
        }
    }
    for id in edit.graph().order() {
        count += edit
            .edit_bodies(id, |body| unroll_all(body, added))
            .into_iter()
            .sum::<Result<usize>>()?;
    }
    Ok(count)
}

/// Gives back the members.
fn ungroup(edit: &mut Editor, id: NodeId, body: &Graph) -> Result<Vec<NodeId>> {
    let group = edit.graph().node(id).clone();
    let operands: Vec<_> = group.reads().map(|(_, value)| value).collect();
    let members = edit.inline(body, &operands, Some(id))?;
    if group.recomputed {
        for &member in &members.nodes {
            edit.mark_recomputed(member);
        }
    }
    let mut replacements = Vec::new();
    for (index, old) in group.results() {
        let mut new = members.outputs[index];
        // Each result keeps its name, so it needs a value of its own.
        let is_own = edit
            .graph()
            .producer(new)
            .is_some_and(|node| members.nodes.contains(&node));
        if !is_own || replacements.iter().any(|&(_, taken)| taken == new) {
            let name = edit.graph().name_of(old).to_owned();
            new = edit.insert_value(id, Node::new("Identity", [new]), name.as_str())?;
        }
        replacements.push((old, new));
    }
    edit.replace_nodes(&[id], &replacements)?;
    Ok(members.nodes)
}
