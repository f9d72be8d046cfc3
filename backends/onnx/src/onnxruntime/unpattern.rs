//! `unpattern`: has the file switch off ONNX Runtime's memory patterns, where that pays.
//!
//! It only sets an entry of the graph's metadata. The [format](crate::format) then writes the wrapper that does it.

use std::collections::BTreeSet;

use lowtide_core::ir::{DType, Graph, Node, NodeId};
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use lowtide_ops::{Builder, CHUNKED};
use serde::{Deserialize, Serialize};

use super::fusion::{Fusion, has_settled_branch};
use super::loops::needs_packing;
use super::quantized::{is_dequantized_weight, meets_floats};
use super::resident::predict;

/// The key of the entry, and its text.
pub(crate) const ENTRY: (&str, &str) = ("lowtide.memory_pattern", "off");

/// What the names of the wrapper's values start with.
pub(crate) const MARK: &str = "lowtide.wrapper/";

/// It must save this many bytes, and one part in this many.
const LEAST_BYTES: u64 = 8 << 20;
const LEAST_SHARE: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Unpattern {
    when: When,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum When {
    #[default]
    Pays,
    Always,
    /// Takes a wrapper off, too.
    Never,
}

register_pass!(
    "unpattern",
    Unpattern,
    about("has an ONNX file switch off the runtime's memory patterns, where that pays"),
    keeps_arithmetic()
);

pub(crate) fn is_wrapped(graph: &Graph) -> bool {
    graph.metadata().get(ENTRY.0).is_some_and(|text| text == ENTRY.1) && can_be_wrapped(graph)
}

/// Whether the opset has sequences, an `If` of that opset can give every output, and every weight can stay outside.
fn can_be_wrapped(graph: &Graph) -> bool {
    let is_plain = |dtype: DType| {
        matches!(dtype, DType::F16 | DType::F32 | DType::F64 | DType::Bool) || (dtype.is_integer() && dtype.bits() >= 8)
    };
    let must_be_inside = |(id, node): (NodeId, &Node)| {
        is_dequantized_weight(graph, id) && node.output(0).is_some_and(|weight| meets_floats(graph, weight))
    };
    // One that was edited is read as it stands, and a second would take its names.
    let has_old_wrapper = |graph: &Graph| graph.values().any(|value| graph.name_of(value).starts_with(MARK));
    graph.opset() >= Builder::FIRST_OPSET
        && graph
            .outputs()
            .iter()
            .all(|&output| is_plain(graph.type_of(output).dtype))
        && !graph.nodes().any(must_be_inside)
        // Having inlined an `If` within a subgraph, the runtime loses track of who reads the results.
        && !has_settled_branch(graph)
        && !graph.with_bodies().into_iter().any(has_old_wrapper)
}

/// The bytes that the runtime folds from weights while loading. In a branch, it keeps them beside their packed copies.
fn folded_bytes(graph: &Graph) -> u64 {
    let fusion = Fusion::of(graph, &[]);
    let mut folded = BTreeSet::new();
    for (_, node) in graph.nodes() {
        if node.results().all(|(_, value)| fusion.is_constant(value)) {
            continue;
        }
        for (_, value) in node.reads() {
            let is_computed = graph.producer(value).is_some_and(|id| graph.node(id).op != "Constant");
            if is_computed && fusion.is_constant(value) && ["MatMul", "Gemm"].contains(&&*node.op) {
                folded.insert(value);
            }
        }
    }
    folded.into_iter().map(|value| graph.bytes(value)).sum()
}

/// Whether the wrapper would put a kernel two subgraphs away from weights that it needs packed.
fn slows_kernels(graph: &Graph) -> bool {
    let bodies = &graph.with_bodies()[1..];
    bodies
        .iter()
        .flat_map(|body| body.nodes())
        .any(|(_, node)| needs_packing(node))
}

impl Pass for Unpattern {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let graph = cx.graph();
        let mut metadata = graph.metadata().clone();
        if self.when == When::Never {
            metadata.remove(ENTRY.0);
            cx.rewrite("wrappers removed", |edit| {
                edit.set_metadata(metadata);
                Ok(())
            })?;
            return Ok(());
        }
        // A budget on live bytes that needs no chunks needs no change at all.
        let is_chunked = graph.nodes().any(|(_, node)| node.op == CHUNKED);
        if cx.goal().bytes.is_some() && cx.goal().process.is_none() && !is_chunked {
            return Ok(());
        }
        metadata.insert(ENTRY.0.into(), ENTRY.1.into());
        let mut wrapped = graph.clone();
        wrapped.edit().set_metadata(metadata.clone());
        let before = predict(graph);
        let after = predict(&wrapped).saturating_add(folded_bytes(graph));
        let pays = before.saturating_sub(after) >= LEAST_BYTES.max(before / LEAST_SHARE) && !slows_kernels(graph);
        if is_wrapped(&wrapped) && (pays || self.when == When::Always) {
            cx.rewrite("graphs wrapped", |edit| {
                edit.set_metadata(metadata);
                Ok(())
            })?;
            cx.note("the file switches off the runtime's memory patterns; `--target 'onnxruntime{wrap=false}'` leaves that out");
        }
        Ok(())
    }
}
