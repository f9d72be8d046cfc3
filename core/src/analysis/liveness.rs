//! When each buffer is live. Together with the target, this is the memory model.

use serde_json::{Value, json};

use super::{Aliasing, Analyses, Analysis, Flights, Timeline};
use crate::ir::{Arena, BufferId, Graph, IdMap, Layer, NodeId, Space, ValueId};

/// The steps, and the lifetime of every buffer that counts towards the peak.
pub struct Liveness {
    order: Vec<NodeId>,
    steps: IdMap<NodeId, usize>,
    last_uses: IdMap<ValueId, usize>,
    workspaces: IdMap<NodeId, u64>,
    buffers: Vec<LiveBuffer>,
    positions: IdMap<BufferId, Option<usize>>,
}

crate::register_analysis!("liveness", Liveness, "the first and last step of each buffer");

/// A buffer that counts towards the peak.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBuffer {
    /// Whose it is.
    pub owner: Owner,
    /// Its size.
    pub bytes: u64,
    /// The step that first writes it.
    pub first: usize,
    /// The last step at which it is live.
    pub last: usize,
    /// Whether it must outlast the graph: an output, state, or an input that is kept.
    pub is_kept: bool,
}

/// What a buffer is for. There will be no other kinds: an [`Arena`](crate::ir::Arena) has a table for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Values, of which this one is written first.
    Value(ValueId),
    /// The workspace of this node.
    Workspace(NodeId),
}

impl Owner {
    /// What reports call the buffer.
    pub fn name(self, graph: &Graph) -> String {
        match self {
            Self::Value(value) => graph.name_of(value).into(),
            Self::Workspace(node) => format!("workspace of {}", graph.label(node)),
        }
    }
}

impl Liveness {
    /// The node of each step.
    #[inline]
    pub fn order(&self) -> &[NodeId] {
        &self.order
    }

    /// The number of steps. A graph without nodes has one, in which its inputs are live.
    pub fn step_count(&self) -> usize {
        self.order.len().max(1)
    }

    /// The step at which a node runs.
    #[inline]
    pub fn step(&self, node: NodeId) -> usize {
        self.steps[node]
    }

    /// The last step that needs this very value, or [`Self::step_count`] if it must outlast the graph.
    #[inline]
    pub fn last_use(&self, value: ValueId) -> usize {
        self.last_uses[value]
    }

    /// The bytes that a node needs only while it runs: its own, its target's scratch and its subgraphs' peak.
    pub fn workspace(&self, node: NodeId) -> u64 {
        self.workspaces[node]
    }

    /// Every buffer that counts: those of values in the order of their first writes, then the workspaces.
    pub fn buffers(&self) -> &[LiveBuffer] {
        &self.buffers
    }

    /// The lifetime of a buffer, unless it is counted apart.
    pub fn buffer(&self, buffer: BufferId) -> Option<&LiveBuffer> {
        self.positions[buffer].map(|position| &self.buffers[position])
    }
}

impl<'a> Analyses<'a> {
    /// The placement in the space that is counted, if there is one.
    pub fn arena(&self) -> Option<&'a Arena> {
        self.graph().arena_in(self.settings().space())
    }

    /// The bytes to set aside in an arena for a node's workspace. A placed subgraph needs its whole arena.
    pub fn workspace_room(&self, id: NodeId) -> u64 {
        self.workspace(id, |body| {
            body.arena()
                .map_or_else(|| body.get::<Timeline>().peak(), |arena| arena.bytes)
        })
    }

    fn workspace(&self, id: NodeId, measure: fn(&Analyses) -> u64) -> u64 {
        let site = self.graph().site(id);
        // A sweep holds no intermediate whole.
        let bodies = site.node().bodies.values().filter(|_| !site.is_elementwise());
        let inner = bodies
            .map(|body| measure(&Analyses::new(body, &self.settings().for_body())))
            .max();
        if self.settings().space() != Space::MAIN {
            return inner.unwrap_or(0);
        }
        // Without an output, no kernel runs.
        let scratch = site
            .node()
            .results()
            .next()
            .map_or(0, |_| self.settings().target.scratch(&site));
        site.node().claims.workspace + scratch + inner.unwrap_or(0)
    }
}

impl Analysis for Liveness {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let order = graph.order();
        let end = order.len().max(1);
        let mut steps = graph.node_map(0);
        let mut last_uses = graph.value_map(0);
        for (step, (id, node)) in graph.nodes().enumerate() {
            steps[id] = step;
            for (_, value) in node.reads().chain(node.results()) {
                last_uses[value] = step;
            }
        }
        for flight in analyses.get::<Flights>().all() {
            last_uses[flight.source] = last_uses[flight.source].max(flight.due - 1);
        }
        let placed_weights = graph.weights().iter();
        let placed_weights = placed_weights.filter(|&&weight| graph.space_of(weight) != Space::WEIGHTS);
        let kept_inputs = graph.inputs().iter().filter(|_| analyses.settings().keep_inputs);
        let kept = graph
            .outputs()
            .iter()
            .chain(graph.updates().values())
            .chain(placed_weights)
            .chain(kept_inputs);
        for &value in kept {
            last_uses[value] = end;
        }

        let mut ends = aliasing.buffers().with_all(0);
        for value in graph.values() {
            let buffer = aliasing.storage(value).buffer;
            ends[buffer] = last_uses[value].max(ends[buffer]);
        }
        let mut buffers = Vec::new();
        let mut positions = ends.with_all(None);
        for (id, buffer) in aliasing.buffers().iter().filter(|(_, buffer)| !buffer.is_apart) {
            positions[id] = Some(buffers.len());
            let is_reserved = analyses.settings().reserves_outputs() && graph.is_output(buffer.opener);
            buffers.push(LiveBuffer {
                owner: Owner::Value(buffer.opener),
                bytes: buffer.bytes,
                first: graph
                    .producer(buffer.opener)
                    .filter(|_| !is_reserved)
                    .map_or(0, |node| steps[node]),
                last: ends[id].min(end - 1),
                is_kept: ends[id] == end,
            });
        }
        let mut workspaces = graph.node_map(0);
        for (step, &id) in order.iter().enumerate() {
            let bytes = analyses.workspace(id, |body| body.get::<Timeline>().peak());
            workspaces[id] = bytes;
            if bytes > 0 {
                buffers.push(LiveBuffer {
                    owner: Owner::Workspace(id),
                    bytes,
                    first: step,
                    last: step,
                    is_kept: false,
                });
            }
        }
        Self {
            order,
            steps,
            last_uses,
            workspaces,
            buffers,
            positions,
        }
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |b: &LiveBuffer| {
            format!(
                "{}: {} bytes, steps {} to {}\n",
                b.owner.name(graph),
                b.bytes,
                b.first,
                b.last
            )
        };
        self.buffers.iter().map(line).collect()
    }

    fn to_json(&self, graph: &Graph) -> Value {
        let entry = |buffer: &LiveBuffer| {
            let (name, is_workspace) = match buffer.owner {
                Owner::Value(value) => (graph.name_of(value), false),
                Owner::Workspace(node) => (graph.label(node), true),
            };
            json!({
                "name": name,
                "is_workspace": is_workspace,
                "bytes": buffer.bytes,
                "first": buffer.first,
                "last": buffer.last,
                "is_kept": buffer.is_kept,
            })
        };
        self.buffers.iter().map(entry).collect()
    }
}
