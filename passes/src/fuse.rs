//! `fuse`: turns a region of element-wise nodes into one node, which makes its outputs in a single sweep.
//!
//! The values within a region then take no memory, however it branches, and its outputs can overwrite its operands.
//! A region runs where its last member did, so it holds its operands until then. It is kept only if that raises no
//! step in between, and its own step is no higher than its members' were.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness, Timeline, Uses};
use lowtide_core::ir::{BufferId, Editor, Graph, IdMap, Layout, Node, NodeId, ValueId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::{Result, Target, register_pass};
use serde::{Deserialize, Serialize};

/// The most outputs of a region. Each may take any operand's bytes, so the choices grow with both numbers.
const MAX_OUTPUTS: usize = 8;

#[derive(Serialize, Deserialize)]
struct Fuse {
    /// The most nodes in one region.
    max_nodes: usize,
}

impl Default for Fuse {
    fn default() -> Self {
        Self { max_nodes: 256 }
    }
}

register_pass!(
    "fuse",
    Fuse,
    about("turns element-wise regions into one node that can run in place"),
    decides(Decision::Fusion),
    advised_as("Fusing element-wise nodes"),
    keeps_arithmetic()
);

impl Pass for Fuse {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        if !cx.graph().nodes().any(|(id, _)| is_fusable(cx.graph(), id)) {
            return Ok(());
        }
        let mut graph = cx.graph().clone();
        graph.edit().clear_sharing();
        let mut regions = Regions::new(
            &graph,
            &cx.analyses().of_copy(&graph),
            cx.will_decide(Decision::Sharing),
        );
        // Spilling can make room for a step, but cannot make the step itself smaller.
        let room = cx.goal().bytes.filter(|_| cx.will_spill());
        for anchor in (0..regions.liveness.order().len()).rev() {
            let mut members = regions.grow(anchor, self.max_nodes);
            let grown = members.len();
            while members.len() > 1
                && (!regions.pays(&members) || room.is_some_and(|room| regions.need(&members) > room))
            {
                // Long regions shrink by halves, which keeps the pass near linear.
                let kept = if members.len() > 16 {
                    members.len() / 2
                } else {
                    members.len() - 1
                };
                members = members.into_iter().rev().take(kept).collect();
            }
            if members.len() < grown {
                cx.remark(
                    regions.node(anchor),
                    "not fused with all that it could be: that would hold more at once",
                );
            }
            if members.len() > 1 {
                let outputs: Vec<_> = regions
                    .results(&members)
                    .filter(|&value| regions.escapes(value, &members))
                    .collect();
                let nodes: Vec<_> = members.iter().map(|&step| regions.node(step)).collect();
                regions.take(&members);
                if !outputs.is_empty() {
                    let target = cx.settings().target;
                    cx.rewrite_many("nodes fused", nodes.len(), |edit| {
                        replace(edit, &nodes, &outputs, target)
                    })?;
                }
            }
        }
        Ok(())
    }
}

fn is_fusable(graph: &Graph, id: NodeId) -> bool {
    let site = graph.site(id);
    let node = graph.node(id);
    // Known values are left where the shape rules and the checker can see them.
    let is_plain = |value| graph.fact(value).known.is_none() && graph.type_of(value).dtype.bits() >= 8;
    let has_claims =
        !node.claims.views.is_empty() || !node.claims.may_overwrite.is_empty() || node.claims.workspace > 0;
    node.bodies.is_empty()
        && site.is_elementwise()
        && site.is_pure()
        && !has_claims
        && !node.recomputed
        && !site.spans_spaces()
        && matches!(node.outputs(), &[Some(value)] if is_plain(value))
}

/// The steps of a region's members.
type Members = BTreeSet<usize>;

struct Regions<'a> {
    graph: &'a Graph,
    aliasing: Rc<Aliasing>,
    liveness: Rc<Liveness>,
    timeline: Rc<Timeline>,
    uses: Rc<Uses>,
    counts_on_sharing: bool,
    is_taken: Vec<bool>,
    /// The last step that reads each counted buffer, once the regions found so far have moved.
    last_reads: IdMap<BufferId, Option<usize>>,
}

impl<'a> Regions<'a> {
    fn new(graph: &'a Graph, analyses: &Analyses, counts_on_sharing: bool) -> Self {
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let mut last_reads = aliasing.buffers().with_all(None);
        for (id, _) in aliasing.buffers().iter() {
            last_reads[id] = liveness
                .buffer(id)
                .map(|buffer| buffer.last + usize::from(buffer.is_kept));
        }
        let is_taken = vec![false; liveness.order().len()];
        Self {
            graph,
            aliasing,
            liveness,
            timeline: analyses.get(),
            uses: analyses.get(),
            counts_on_sharing,
            is_taken,
            last_reads,
        }
    }

    fn node(&self, step: usize) -> NodeId {
        self.liveness.order()[step]
    }

    fn operands(&self, step: usize) -> impl Iterator<Item = ValueId> {
        self.graph.node(self.node(step)).reads().map(|(_, value)| value)
    }

    fn results(&self, members: &Members) -> impl Iterator<Item = ValueId> {
        members
            .iter()
            .filter_map(|&step| self.graph.node(self.node(step)).output(0))
    }

    fn readers(&self, value: ValueId) -> impl Iterator<Item = usize> {
        self.uses
            .readers(value)
            .iter()
            .map(|&reader| self.liveness.step(reader))
    }

    fn escapes(&self, value: ValueId, members: &Members) -> bool {
        self.graph.is_output(value) || self.readers(value).any(|step| !members.contains(&step))
    }

    /// The largest region that can run at `anchor`. Dropping its earliest members leaves one that still can.
    fn grow(&self, anchor: usize, max_nodes: usize) -> Members {
        let result = |step: usize| self.graph.node(self.node(step)).output(0);
        let shape = |step| result(step).map(|value| &self.graph.type_of(value).shape);
        let mut members = Members::new();
        let mut candidates = BinaryHeap::from([anchor]);
        let mut outputs = 0;
        while let Some(step) = candidates.pop().filter(|_| members.len() < max_nodes) {
            let can_wait = |value| {
                self.readers(value)
                    .all(|reader| reader > anchor || members.contains(&reader))
            };
            let is_free = !self.is_taken[step] && !members.contains(&step) && is_fusable(self.graph, self.node(step));
            if is_free && shape(step) == shape(anchor) && result(step).is_some_and(can_wait) {
                outputs += usize::from(result(step).is_some_and(|value| self.escapes(value, &members)));
                if outputs > MAX_OUTPUTS {
                    break;
                }
                members.insert(step);
                let producers = self.operands(step).filter_map(|value| self.graph.producer(value));
                candidates.extend(producers.map(|producer| self.liveness.step(producer)));
                // A neighbour with a common operand joins too, so that both can take their operands' bytes.
                let is_read_before = |value| {
                    self.uses
                        .readers(value)
                        .binary_search_by_key(&(step - 1), |&id| self.liveness.step(id))
                        .is_ok()
                };
                let is_counted = |&value: &ValueId| !self.aliasing.buffer_of(value).is_apart;
                if step > 0 && self.operands(step).filter(is_counted).any(is_read_before) {
                    candidates.push(step - 1);
                }
            }
        }
        members
    }

    /// The counted buffers that the members read and that none of them writes, each with an operand in it.
    fn sources(&self, members: &Members) -> BTreeMap<BufferId, ValueId> {
        let is_member = |value| {
            self.graph
                .producer(value)
                .is_some_and(|id| members.contains(&self.liveness.step(id)))
        };
        let operands = members
            .iter()
            .flat_map(|&step| self.operands(step))
            .filter(|&value| !is_member(value));
        let buffers = operands.map(|value| (self.aliasing.storage(value).buffer, value));
        buffers
            .filter(|&(buffer, _)| self.last_reads[buffer].is_some())
            .collect()
    }

    /// The change in live bytes that takes effect at each step, up to the region's own.
    fn changes(&self, members: &Members, anchor: usize) -> BTreeMap<usize, i64> {
        let mut changes = BTreeMap::new();
        let mut change =
            |step: usize, bytes: i64| *changes.entry(step).or_default() += if step <= anchor { bytes } else { 0 };
        for (&step, value) in members.iter().zip(self.results(members)) {
            let bytes = self.graph.bytes(value) as i64;
            change(step, -bytes);
            change(
                if self.escapes(value, members) {
                    anchor
                } else {
                    self.liveness.last_use(value) + 1
                },
                bytes,
            );
        }
        for (buffer, value) in self.sources(members) {
            change(
                self.last_reads[buffer].unwrap_or(anchor) + 1,
                self.aliasing.buffer_of(value).bytes as i64,
            );
        }
        changes
    }

    /// The bytes that the outputs of these members, run as one node, can take from operands that die with it.
    fn reuse(&self, members: &Members, anchor: usize) -> i64 {
        let dies = |&(buffer, value): &(BufferId, ValueId)| {
            self.last_reads[buffer] <= Some(anchor) && self.aliasing.storage(value).layout == Layout::Dense
        };
        let sources = self.sources(members).into_iter().filter(dies);
        let mut free: Vec<_> = sources.map(|(_, value)| self.aliasing.buffer_of(value).bytes).collect();
        let mut taken = 0;
        for output in self
            .results(members)
            .filter(|&value| self.counts_on_sharing && self.escapes(value, members))
        {
            if let Some(position) = free.iter().position(|&bytes| bytes == self.graph.bytes(output)) {
                taken += free.swap_remove(position);
            }
        }
        taken as i64
    }

    /// The bytes of the operands and outputs of these members, run as one node.
    fn need(&self, members: &Members) -> u64 {
        let results: BTreeSet<_> = self.results(members).collect();
        let mut values: BTreeSet<_> = members.iter().flat_map(|&step| self.operands(step)).collect();
        values.retain(|value| !results.contains(value));
        values.extend(results.into_iter().filter(|&value| self.escapes(value, members)));
        let bytes: u64 = values.into_iter().map(|value| self.graph.bytes(value)).sum();
        bytes.saturating_sub(members.last().map_or(0, |&anchor| self.reuse(members, anchor) as u64))
    }

    fn pays(&self, members: &Members) -> bool {
        let Some(&anchor) = members.last() else { return false };
        let changes = self.changes(members, anchor);
        let mut rise = 0;
        for (&step, bytes) in changes.range(..=anchor) {
            rise += bytes;
            let next = changes
                .range(step + 1..)
                .next()
                .map_or(anchor, |(&next, _)| next.min(anchor));
            if rise > 0 && (step..next).any(|between| !members.contains(&between)) {
                return false;
            }
        }
        let level = |step: usize| self.timeline.live()[step] as i64;
        let apart = members
            .iter()
            .map(|&step| level(step) - self.reuse(&Members::from([step]), step));
        Some(level(anchor) + rise - self.reuse(members, anchor)) <= apart.max()
    }

    fn take(&mut self, members: &Members) {
        for buffer in self.sources(members).into_keys() {
            self.last_reads[buffer] = self.last_reads[buffer].max(members.last().copied());
        }
        for &step in members {
            self.is_taken[step] = true;
        }
    }
}

/// Puts one node that computes `outputs` where the last of `members` is.
fn replace(edit: &mut Editor, members: &[NodeId], outputs: &[ValueId], target: &Target) -> Result<()> {
    let graph = edit.graph();
    let body = graph.outline(members, outputs)?;
    let mut fused = Node::new(lowtide_ops::FUSED, body.operands).standing_for(members.iter().map(|&id| graph.node(id)));
    if members.iter().any(|&member| graph.node(member).claims.cost.is_some()) {
        fused.claims.cost = members.iter().map(|&member| graph.site(member).on(target).cost()).sum();
    }
    fused.bodies.insert("body".into(), body.graph.into());
    let names: Vec<_> = outputs.iter().map(|&value| graph.name_of(value).to_owned()).collect();
    let id = edit.add(members.last().copied(), fused, names.iter().map(String::as_str))?;
    let results = edit.graph().node(id).results().map(|(_, value)| value);
    let replacements: Vec<_> = outputs.iter().copied().zip(results).collect();
    edit.replace_nodes(members, &replacements)
}
