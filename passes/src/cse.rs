//! `cse`: computes each value once, where that does not raise the peak.
//!
//! A forward walk finds each node's earlier twin. The decisions then go backwards, so that a repeated chain is weighed
//! by the value at its end, which is all that has to be held, and the rest of the chain goes for free.

use std::rc::Rc;

use lowtide_core::analysis::{Aliasing, Analyses, Levels, Liveness, Timeline};
use lowtide_core::ir::{Graph, Layout, NodeId, Space, ValueId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, register_pass};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Default, Serialize, Deserialize)]
struct Cse {
    /// Merges even where that raises the peak.
    always: bool,
}

register_pass!(
    "cse",
    Cse,
    about("merges nodes that compute the same, and drops plain copies"),
    decides(Decision::Merging),
    advised_as("Merging the nodes that compute the same"),
    keeps_arithmetic()
);

impl Pass for Cse {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        drop_copies(cx)?;
        // Twin views can merge only once their sources have, which takes a second round.
        for explains in [false, true] {
            let twins = find_twins(cx.graph());
            if twins.is_empty() {
                break;
            }
            self.merge_twins(cx, &twins, explains)?;
        }
        Ok(())
    }
}

fn drop_copies(cx: &mut Context) -> Result<()> {
    let aliasing = cx.analysis::<Aliasing>();
    for id in cx.graph().order() {
        let graph = cx.graph();
        let site = cx.graph().site(id);
        let node = site.node();
        if !site.is_copy() || site.spans_spaces() || !site.is_pure() || node.results().count() > 1 {
            continue;
        }
        let (Some(source), Some(copy)) = (node.operand(0), node.output(0)) else {
            continue;
        };
        let buffer = aliasing.buffer_of(source);
        let fills_buffer = aliasing.storage(source).layout == Layout::Dense && buffer.bytes == graph.bytes(source);
        // A copy of state keeps the old contents, and a copy out of a larger buffer lets that one go.
        let stays_put = [Space::MAIN, Space::WEIGHTS].contains(&graph.space_of(source)) && graph.pin_of(copy).is_none();
        if fills_buffer && stays_put && !graph.is_state(buffer.opener) && graph.can_replace(copy, source) {
            cx.rewrite("copies dropped", |edit| edit.replace_nodes(&[id], &[(copy, source)]))?;
        }
    }
    Ok(())
}

/// Each node that repeats an earlier one, with that one. Recomputed nodes and moves repeat on purpose, and take no part.
fn find_twins(graph: &Graph) -> FxHashMap<NodeId, NodeId> {
    let mut first_of = graph.value_map(None::<ValueId>);
    let mut seen = FxHashMap::<_, SmallVec<[NodeId; 1]>>::default();
    let mut twins = FxHashMap::default();
    for (id, node) in graph
        .nodes()
        .filter(|&(id, node)| !node.recomputed && graph.site(id).is_pure() && !graph.site(id).spans_spaces())
    {
        let operands: SmallVec<[_; 2]> = node
            .reads()
            .map(|(slot, value)| (slot as u32, first_of[value].unwrap_or(value)))
            .collect();
        let types: SmallVec<[_; 1]> = node
            .outputs()
            .iter()
            .map(|output| output.map(|value| graph.type_of(value)))
            .collect();
        let candidates = seen.entry((&node.op, &node.attrs, operands, types)).or_default();
        let is_twin =
            |&&other: &&NodeId| (&graph.node(other).claims, &graph.node(other).bodies) == (&node.claims, &node.bodies);
        // A constant that only declares its type could be any constant.
        let is_defined = !graph.site(id).is_constant() || !node.attrs.is_empty();
        match candidates.iter().rev().take(8).find(is_twin).filter(|_| is_defined) {
            Some(&twin) => {
                for (index, value) in node.results() {
                    first_of[value] = graph.node(twin).output(index);
                }
                twins.insert(id, twin);
            }
            None => candidates.push(id),
        }
    }
    twins
}

impl Cse {
    fn merge_twins(&self, cx: &mut Context, twins: &FxHashMap<NodeId, NodeId>, explains: bool) -> Result<()> {
        let mut graph = cx.graph().clone();
        graph.edit().clear_sharing();
        let mut memory = Memory::new(&cx.analyses().of_copy(&graph), self.always);
        let mut is_needed = graph.value_map(false);
        for &output in graph.outputs() {
            is_needed[output] = true;
        }
        for id in graph.order().into_iter().rev() {
            let node = graph.node(id);
            if let Some(&twin) = twins.get(&id) {
                let needed = node.results().filter(|&(_, value)| is_needed[value]);
                let pairs: Vec<_> = needed
                    .filter_map(|(index, old)| Some((old, graph.node(twin).output(index)?)))
                    .collect();
                let can_replace = pairs.iter().all(|&(old, new)| cx.graph().can_replace(old, new));
                let verdict = if can_replace {
                    memory.hold(&pairs)
                } else {
                    Err("both are outputs of the graph".into())
                };
                match verdict {
                    Ok(()) => {
                        cx.rewrite("nodes merged", |edit| edit.replace_nodes(&[id], &pairs))?;
                        continue;
                    }
                    Err(reason) if explains => {
                        cx.remark(id, format!("not merged with `{}`: {reason}", graph.label(twin)))
                    }
                    Err(_) => {}
                }
            }
            for (_, value) in node.reads() {
                is_needed[value] = true;
            }
        }
        Ok(())
    }
}

/// The memory that the merges so far have come to.
struct Memory {
    aliasing: Rc<Aliasing>,
    liveness: Rc<Liveness>,
    levels: Levels,
    ceiling: i64,
    /// The step through which each twin's buffer is now held.
    held_until: FxHashMap<ValueId, usize>,
}

impl Memory {
    fn new(analyses: &Analyses, is_unlimited: bool) -> Self {
        let timeline = analyses.get::<Timeline>();
        let ceiling = if is_unlimited { i64::MAX } else { timeline.peak() as i64 };
        Self {
            aliasing: analyses.get(),
            liveness: analyses.get(),
            levels: Levels::new(timeline.live()),
            ceiling,
            held_until: FxHashMap::default(),
        }
    }

    /// Holds each new value for as long as the old one lived, or says why not.
    fn hold(&mut self, pairs: &[(ValueId, ValueId)]) -> Result<(), String> {
        let Self { aliasing, liveness, .. } = self;
        let mut changes = Vec::new();
        let mut holds = Vec::new();
        for &(old, new) in pairs {
            let [from, to] = [old, new].map(|value| aliasing.storage(value).buffer);
            if from == to {
                continue;
            }
            let (Some(freed), Some(held)) = (liveness.buffer(from), liveness.buffer(to)) else {
                continue;
            };
            if aliasing.buffer_of(old).opener != old {
                return Err("they are views of different buffers".into());
            }
            let until = self.held_until.get(&new).copied().unwrap_or(held.last);
            changes.extend([
                (until + 1..freed.last + 1, held.bytes as i64),
                (freed.first..freed.last + 1, -(freed.bytes as i64)),
            ]);
            holds.push((new, until.max(freed.last)));
        }
        for (steps, bytes) in &changes {
            self.levels.add(steps.clone(), *bytes);
        }
        let excess = self
            .levels
            .highest(0..liveness.step_count())
            .unwrap_or(0)
            .saturating_sub(self.ceiling);
        if excess > 0 {
            for (steps, bytes) in changes {
                self.levels.add(steps, -bytes);
            }
            return Err(format!(
                "holding that would raise the peak by {}",
                format_bytes(excess as u64)
            ));
        }
        self.held_until.extend(holds);
        Ok(())
    }
}
