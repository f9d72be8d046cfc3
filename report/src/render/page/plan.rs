//! Every step and buffer of one graph, for the page to draw.

use lowtide_core::analysis::{Aliasing, Analyses, LiveBuffer, Liveness, Owner, Timeline};
use serde::Serialize;

use crate::words::{printable, type_text};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    label: &'static str,
    /// The label and op of each step's node.
    steps: Vec<(String, String)>,
    /// The live bytes at each step.
    live: Vec<u64>,
    peak_step: usize,
    arena: Option<u64>,
    buffers: Vec<Buffer>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Buffer {
    name: String,
    op: String,
    #[serde(rename = "type")]
    ty: String,
    bytes: u64,
    first: usize,
    last: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_kept: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_recomputed: bool,
    /// The other values that live in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tenants: Vec<String>,
}

impl Plan {
    pub fn of(label: &'static str, analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let timeline = analyses.get::<Timeline>();
        let mut tenants = graph.value_map(Vec::new());
        for value in graph
            .values()
            .filter(|&value| aliasing.buffer_of(value).opener != value)
        {
            tenants[aliasing.buffer_of(value).opener].push(printable(graph.name_of(value)));
        }
        let describe = |buffer: &LiveBuffer| {
            let arena = graph.arena();
            let (node, ty, offset, tenants) = match buffer.owner {
                Owner::Value(value) => (
                    graph.producer(value),
                    type_text(graph, value),
                    arena.and_then(|arena| arena.offsets.get(&value)),
                    std::mem::take(&mut tenants[value]),
                ),
                Owner::Workspace(node) => (
                    Some(node),
                    String::new(),
                    arena.and_then(|arena| arena.workspaces.get(&node)),
                    Vec::new(),
                ),
            };
            let node = node.map(|id| graph.node(id));
            Buffer {
                name: printable(&buffer.owner.name(graph)),
                op: printable(node.map_or("(input)", |node| &node.op)),
                ty: printable(&ty),
                bytes: buffer.bytes,
                first: buffer.first,
                last: buffer.last,
                offset: offset.copied(),
                is_kept: buffer.is_kept,
                is_recomputed: node.is_some_and(|node| node.recomputed),
                tenants,
            }
        };
        Self {
            label,
            steps: graph
                .nodes()
                .map(|(id, node)| (printable(graph.label(id)), printable(&node.op)))
                .collect(),
            live: timeline.live().into(),
            peak_step: timeline.peak_step(),
            arena: graph.arena().map(|arena| arena.bytes),
            buffers: liveness
                .buffers()
                .iter()
                .filter(|buffer| buffer.bytes > 0)
                .map(describe)
                .collect(),
        }
    }
}
