//! Works out which buffers ONNX Runtime takes and gives back in one run of a graph, and in what order.

use lowtide_core::ir::{Graph, IdMap, Node, NodeId, Share, Type, ValueId};
use rustc_hash::FxHashMap;

use super::fusion::{Fate, Fusion};
use super::resident::{Event, Trace};
use super::scratch;
use crate::format::is_declared;

/// A buffer smaller than this is left out.
const NEGLIGIBLE: u64 = 4 << 10;

/// The nodes in the runtime's order: depth first from the ends, and of several the one that is written last.
fn depth_first(graph: &Graph) -> Vec<NodeId> {
    let written = graph.order();
    let mut positions = graph.node_map(0);
    let mut is_read = graph.node_map(false);
    for (position, &id) in written.iter().enumerate() {
        positions[id] = position;
        for source in graph.node(id).reads().filter_map(|(_, value)| graph.producer(value)) {
            is_read[source] = true;
        }
    }
    let mut pending: Vec<_> = written
        .into_iter()
        .filter(|&id| !is_read[id])
        .map(|id| (id, false))
        .collect();
    let mut is_entered = graph.node_map(false);
    let mut order = Vec::new();
    while let Some((id, is_leaving)) = pending.pop() {
        if is_leaving {
            order.push(id);
        } else if !is_entered[id] {
            is_entered[id] = true;
            pending.push((id, true));
            let mut sources: Vec<_> = graph
                .node(id)
                .reads()
                .filter_map(|(_, value)| graph.producer(value))
                .collect();
            sources.sort_by_key(|&source| positions[source]);
            pending.extend(sources.into_iter().map(|source| (source, false)));
        }
    }
    order
}

struct Buffer {
    /// The reads of its values that are still to come.
    reads: usize,
    /// Its type, where the runtime knows that ahead.
    shape: Option<(Type, bool)>,
    /// The position of the event that gives it back.
    given: usize,
}

pub(super) struct Tracer<'a> {
    graph: &'a Graph,
    fusion: Fusion<'a>,
    is_main: bool,
    events: Vec<Option<Event>>,
    buffers: Vec<Buffer>,
    homes: IdMap<ValueId, Option<usize>>,
    reads: IdMap<ValueId, usize>,
    /// The dead buffers of each known type, which the runtime holds for the next value of that type.
    dead: FxHashMap<(Type, bool), Vec<usize>>,
}

impl<'a> Tracer<'a> {
    pub fn trace(graph: &'a Graph, constant_captures: &[bool], is_main: bool) -> Trace {
        let mut this = Self {
            graph,
            fusion: Fusion::of(graph, constant_captures),
            is_main,
            events: Vec::new(),
            buffers: Vec::new(),
            homes: graph.value_map(None),
            reads: graph.value_map(0),
            dead: FxHashMap::default(),
        };
        let read = graph.nodes().flat_map(|(_, node)| node.reads().map(|(_, value)| value));
        for value in read.chain(graph.outputs().iter().copied()) {
            this.reads[value] += 1;
        }
        for id in depth_first(graph) {
            this.step(id, graph.node(id));
        }
        Trace {
            buffers: this.buffers.len(),
            events: this.events.into_iter().flatten().collect(),
        }
    }

    fn step(&mut self, id: NodeId, node: &Node) {
        let graph = self.graph;
        // The buffers that it reads, some of them as copies in the other layout.
        let mut operands = Vec::new();
        for (_, value) in node.reads() {
            let mut home = self.homes[value];
            if self.fusion.reorders(node, value) {
                let copy = self.open(value, graph.bytes(value), !self.fusion.is_blocked[value], 1);
                self.release(home);
                home = copy;
            }
            operands.push((value, home));
        }

        let first_output = self.events.len();
        let mut unread = Vec::new();
        for (index, value) in node.results() {
            let shared = match (self.fusion.fates[value], node.share(index)) {
                (Fate::Nowhere, _) => continue,
                (Fate::With(host), _) => Some(host),
                (_, Some(Share::View(slot) | Share::Overwrite(slot))) => node.operand(slot),
                _ => None,
            };
            let reads = self.reads[value] + 1;
            self.homes[value] = match operands.iter().find(|(operand, _)| Some(*operand) == shared) {
                Some(&(_, home)) => home.inspect(|&home| self.buffers[home].reads += reads),
                // A subgraph writes into its node's outputs.
                None if !self.is_main && graph.is_output(value) => {
                    self.events.push(Some(Event::Return));
                    None
                }
                None => self.open(value, self.fusion.bytes(value), self.fusion.is_blocked[value], reads),
            };
            unread.push(self.homes[value]);
        }

        let mut outputs = Vec::new();
        if !node.bodies.is_empty() {
            outputs.extend(self.events.drain(first_output..).flatten());
            // An output that is the subgraph's own output too is taken by the node around both.
            if outputs.iter().any(|event| matches!(event, Event::Return)) {
                self.events.push(Some(Event::Return));
            }
        }
        let mut scratch = Vec::new();
        for bytes in scratch::buffers(&graph.site(id))
            .into_iter()
            .chain([node.claims.workspace])
        {
            scratch.push(self.take(bytes, false, None, 1));
        }
        let constant_captures: Vec<_> = node
            .captures
            .iter()
            .map(|&value| self.fusion.is_constant(value))
            .collect();
        for body in node.bodies.values() {
            let body = Tracer::trace(body, &constant_captures, false);
            let outputs = std::mem::take(&mut outputs);
            self.events.push(Some(Event::Run { body, outputs }));
        }
        for home in operands.into_iter().map(|(_, home)| home).chain(unread).chain(scratch) {
            self.release(home);
        }
    }

    fn open(&mut self, value: ValueId, bytes: u64, is_blocked: bool, reads: usize) -> Option<usize> {
        let ty = self.graph.type_of(value);
        let is_output = self.graph.is_output(value);
        let is_stack = self
            .graph
            .producer(value)
            .is_some_and(|id| self.graph.node(id).op == "Scan");
        let is_known = ty.fixed_shape().is_some() || (!is_blocked && is_declared(self.graph, value));
        let shape = (is_known && !is_output && !is_stack).then(|| (ty.clone(), is_blocked));
        if let Some(buffer) = shape.as_ref().and_then(|shape| self.dead.get_mut(shape)?.pop()) {
            self.events[self.buffers[buffer].given] = None;
            self.buffers[buffer].reads = reads;
            return Some(buffer);
        }
        self.take(bytes, !is_output, shape, reads)
    }

    fn take(&mut self, bytes: u64, is_planned: bool, shape: Option<(Type, bool)>, reads: usize) -> Option<usize> {
        if bytes < NEGLIGIBLE {
            return None;
        }
        let buffer = self.buffers.len();
        self.buffers.push(Buffer { reads, shape, given: 0 });
        self.events.push(Some(Event::Take {
            buffer,
            bytes,
            is_planned,
        }));
        Some(buffer)
    }

    fn release(&mut self, home: Option<usize>) {
        let Some(position) = home else { return };
        let buffer = &mut self.buffers[position];
        buffer.reads -= 1;
        if buffer.reads > 0 {
            return;
        }
        buffer.given = self.events.len();
        self.events.push(Some(Event::Give { buffer: position }));
        if let Some(shape) = buffer.shape.clone() {
            self.dead.entry(shape).or_default().push(position);
        }
    }
}
