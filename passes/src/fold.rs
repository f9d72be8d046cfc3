//! `fold`: stores what can be computed before the graph runs, where that makes the file no larger.
//!
//! Stored values are counted apart, so folding never raises the peak. The decisions go backwards, so that a chain is
//! weighed by the value at its end against all that it lets go. Only what is the same at every size is folded.

use lowtide_core::ir::{DType, Editor, Graph, IdMap, Node, NodeId, Origin, Tensor, ValueId, Weight};
use lowtide_core::op::{Kernel, Site};
use lowtide_core::pass::{Context, Pass};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, register_pass};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// About what a node takes in a file, beyond what a weight's name and type do.
const NODE_BYTES: u64 = 64;
/// The most that computing one value may cost, which bounds the time and the memory of the pass.
const MAX_COST: f64 = 2e9;
/// How many nodes are counted towards what one value saves.
const MAX_COUNTED: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Fold {
    /// The bytes by which each folded value may grow the file.
    max_growth: u64,
    /// The ops to leave alone, with `+` between them. Runtimes find a model's quantized kernels by the default one.
    keep: String,
}

impl Default for Fold {
    fn default() -> Self {
        Self {
            max_growth: 0,
            keep: "DequantizeLinear".into(),
        }
    }
}

register_pass!(
    "fold",
    Fold,
    about("stores the values that can be computed ahead, unless that grows the file")
);

impl Pass for Fold {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let is_foldable = self.foldable(cx.graph());
        let mut readers = Readers::of(cx.graph());
        let mut released = FxHashSet::default();
        for id in cx.graph().order().into_iter().rev().filter(|&id| is_foldable[id]) {
            let graph = cx.graph();
            let needed: Vec<_> = graph
                .node(id)
                .results()
                .map(|(_, value)| value)
                .filter(|&v| readers.0[v] > 0)
                .collect();
            if needed.is_empty() || graph.site(id).is_constant() {
                continue;
            }
            let added = needed
                .iter()
                .map(|&value| graph.bytes(value))
                .sum::<u64>()
                .saturating_sub(self.max_growth);
            let saved: u64 = readers
                .losses(graph, id, MAX_COUNTED)
                .iter()
                .map(|loss| loss.bytes(graph))
                .sum();
            if added > saved {
                cx.remark(
                    id,
                    format!(
                        "not folded: that would grow the file by {}",
                        format_bytes(added - saved)
                    ),
                );
                continue;
            }
            let Some(data) = needed
                .iter()
                .map(|&value| graph.constant(value))
                .collect::<Option<Vec<_>>>()
            else {
                cx.remark(id, "not folded: it fails on these operands");
                continue;
            };
            let losses = readers.losses(graph, id, usize::MAX);
            cx.rewrite("values stored", |edit| {
                for (&value, data) in needed.iter().zip(data) {
                    store(edit, id, value, data)?;
                }
                for loss in losses {
                    match loss {
                        Loss::Node(node) => readers.remove(edit, node),
                        Loss::Weight(weight) => {
                            released.insert(weight);
                        }
                    }
                }
                Ok(())
            })?;
        }
        cx.rewrite("", |edit| {
            edit.retain_weights(|weight| !released.contains(&weight));
            Ok(())
        })?;
        Ok(())
    }
}

impl Fold {
    /// The nodes whose results are known, or follow from stored data at a bearable cost.
    fn foldable(&self, graph: &Graph) -> IdMap<NodeId, bool> {
        let mut is_foldable = graph.node_map(false);
        let mut costs = graph.value_map(None);
        let sources = graph.weights().iter().chain(graph.captures());
        for &value in sources {
            costs[value] = graph.fact(value).data().map(|_| 0.0);
        }
        for (id, node) in graph
            .nodes()
            .filter(|(_, node)| self.keep.split('+').all(|op| op != node.op))
        {
            let site = graph.site(id);
            let is_known = node.results().all(|(_, value)| graph.fact(value).data().is_some());
            let computed = || {
                let cost = node.reads().map(|(_, value)| costs[value]).sum::<Option<f64>>()? + site.cost()?;
                let is_fixed = node
                    .results()
                    .all(|(_, value)| graph.type_of(value).fixed_shape().is_some());
                let can_run = node.bodies.is_empty() && !site.is_random() && Kernel::of(&site).is_ok();
                (cost <= MAX_COST && is_fixed && can_run).then_some(cost)
            };
            let can_go = site.is_pure() && !rounds_early(&site) && !site.spans_spaces();
            let cost = if is_known { Some(0.0) } else { computed() }.filter(|_| can_go);
            // New state must be written by a node.
            is_foldable[id] = cost.is_some() && node.results().all(|(_, value)| !graph.updates().contains_key(&value));
            for (_, value) in node.results() {
                costs[value] = cost;
            }
        }
        is_foldable
    }
}

/// Whether a node computes in half precision. Runtimes keep more digits between such nodes than a stored value could.
fn rounds_early(site: &Site) -> bool {
    site.output(0)
        .is_some_and(|ty| matches!(ty.dtype, DType::F16 | DType::BF16))
        && site.flops() != Some(0.0)
}

/// Puts `data` in the place of a result of the node `id`, under its name.
fn store(edit: &mut Editor, id: NodeId, value: ValueId, data: Tensor) -> Result<()> {
    let name = edit.graph().name_of(value).to_owned();
    edit.rename(value, &format!("{name} before folding"));
    let stored = if edit.graph().is_output(value) {
        // Only a node's result can take over the name of an output.
        let constant = edit.insert_before(id, Node::new("Constant", [None; 0]).with_attr("value", data), [&*name])?;
        edit.graph().node(constant).output(0).unwrap_or(value)
    } else {
        let ty = data.ty();
        let mut weight = Weight::default();
        weight.data = Some(data);
        edit.add_weight(&name, ty, weight)
    };
    for (key, text) in edit.graph().metadata_of(value).clone() {
        edit.set_value_metadata(stored, &key, &text);
    }
    edit.replace_value(value, stored)
}

/// Something that goes once a node is folded.
enum Loss {
    Node(NodeId),
    Weight(ValueId),
}

impl Loss {
    /// What the graph's file shrinks by. A weight in a file of its own stays there.
    fn bytes(&self, graph: &Graph) -> u64 {
        match *self {
            Self::Node(id) => {
                let tensors = graph.node(id).attrs.values().filter_map(|attr| attr.as_tensor());
                NODE_BYTES + tensors.map(|tensor| tensor.bytes().len() as u64).sum::<u64>()
            }
            Self::Weight(value) => match graph.origin(value) {
                Origin::Weight(weight) if weight.file.is_none() => graph.bytes(value),
                _ => 0,
            },
        }
    }
}

/// How often each value of the original graph is still read. Being an output or state counts as once.
struct Readers(IdMap<ValueId, usize>);

impl Readers {
    fn of(graph: &Graph) -> Self {
        let mut counts = graph.value_map(0);
        let read = graph.nodes().flat_map(|(_, node)| node.reads().map(|(_, value)| value));
        for value in read.chain(graph.outputs().iter().chain(graph.updates().values()).copied()) {
            counts[value] += 1;
        }
        Self(counts)
    }

    /// The node, and up to about `limit` nodes and weights that only it needs.
    fn losses(&self, graph: &Graph, id: NodeId, limit: usize) -> Vec<Loss> {
        let mut losses = Vec::new();
        let mut pending = vec![id];
        let mut lost = FxHashMap::<ValueId, usize>::default();
        while let Some(id) = pending.pop().filter(|_| losses.len() < limit) {
            losses.push(Loss::Node(id));
            for (_, value) in graph.node(id).reads() {
                *lost.entry(value).or_default() += 1;
                let is_unread = |value| self.0[value] == lost.get(&value).copied().unwrap_or(0);
                match graph.origin(value) {
                    Origin::Weight(weight) if is_unread(value) && !weight.overridable => {
                        losses.push(Loss::Weight(value))
                    }
                    &Origin::Result(node, _)
                        if graph.site(node).is_pure()
                            && graph.node(node).results().all(|(_, value)| is_unread(value)) =>
                    {
                        pending.push(node);
                    }
                    _ => {}
                }
            }
        }
        losses
    }

    fn remove(&mut self, edit: &mut Editor, id: NodeId) {
        for (_, value) in edit.graph().node(id).reads() {
            self.0[value] -= 1;
        }
        edit.remove(id);
    }
}
