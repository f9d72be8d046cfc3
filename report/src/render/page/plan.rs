//! Every step and buffer of one graph, and of the subgraphs in it, for the page to draw.

use lowtide_core::analysis::{Aliasing, Analyses, LiveBuffer, Liveness, Owner, Timeline};
use lowtide_core::ir::{Graph, Node, NodeId, ValueId};
use serde::Serialize;

use crate::figures::peak::{INPUT, writer};
use crate::figures::regions::{Unlowered, with_largest_body};
use crate::words::{planned_type_text, printable};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    label: String,
    /// The label, op and scope of each step's node.
    steps: Vec<(String, String, String)>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<String>,
    bytes: u64,
    first: usize,
    last: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_kept: bool,
    /// Whether any value in it is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_recomputed: bool,
    /// The other values that live in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tenants: Vec<String>,
    /// For the workspace of a region, which has the region's name: how that runs, and its own plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    manner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inner: Option<Plan>,
}

impl Plan {
    pub fn of(label: &str, analyses: &Analyses, unlowered: &Unlowered) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let timeline = analyses.get::<Timeline>();
        let mut tenants = graph.value_map(Vec::new());
        for value in graph.values() {
            let opener = aliasing.buffer_of(value).opener;
            if opener != value {
                tenants[opener].push(value);
            }
        }
        let mut buffers = Vec::new();
        for live in analyses
            .get::<Liveness>()
            .buffers()
            .iter()
            .filter(|live| live.bytes > 0)
        {
            let mut buffer = Buffer::of(graph, live);
            match live.owner {
                Owner::Value(value) => buffer.hold(graph, value, &tenants[value]),
                Owner::Workspace(id) => buffer.serve(analyses, id, unlowered),
            }
            buffers.push(buffer);
        }
        let step = |(id, node): (NodeId, &Node)| {
            let scope = node.scope.as_deref().unwrap_or_default();
            (printable(graph.label(id)), printable(&node.op), printable(scope))
        };
        Self {
            label: label.into(),
            steps: graph.nodes().map(step).collect(),
            live: timeline.live().into(),
            peak_step: timeline.peak_step(),
            arena: analyses.arena().map(|arena| arena.bytes),
            buffers,
        }
    }
}

impl Buffer {
    fn of(graph: &Graph, live: &LiveBuffer) -> Self {
        let node = writer(graph, live).map(|id| graph.node(id));
        Self {
            name: printable(&live.owner.name(graph)),
            op: printable(node.map_or(INPUT, |node| &node.op)),
            ty: String::new(),
            scope: node.and_then(|node| node.scope.as_deref()).map(printable),
            location: node.and_then(|node| node.location.as_deref()).map(printable),
            bytes: live.bytes,
            first: live.first,
            last: live.last,
            offset: None,
            is_kept: live.is_kept,
            is_recomputed: node.is_some_and(|node| node.recomputed),
            tenants: Vec::new(),
            manner: None,
            inner: None,
        }
    }

    /// Makes it the buffer that `opener` first writes.
    fn hold(&mut self, graph: &Graph, opener: ValueId, tenants: &[ValueId]) {
        self.ty = printable(&planned_type_text(graph, opener));
        let arena = graph.arena_in(graph.space_of(opener));
        self.offset = arena.and_then(|arena| arena.offsets.get(&opener).copied());
        for &tenant in tenants {
            self.tenants.push(printable(graph.name_of(tenant)));
            self.is_recomputed |= graph.producer(tenant).is_some_and(|id| graph.node(id).recomputed);
        }
    }

    /// Makes it the workspace of a node.
    fn serve(&mut self, analyses: &Analyses, id: NodeId, unlowered: &Unlowered) {
        let arena = analyses.arena();
        self.offset = arena.and_then(|arena| arena.workspaces.get(&id).copied());
        if let Some(region) = unlowered.region(analyses, id) {
            self.name = printable(&region.name);
            self.manner = Some(printable(&region.manner()));
            self.inner = with_largest_body(analyses, id, |body| Plan::of(&self.name, body, unlowered));
        }
    }
}
