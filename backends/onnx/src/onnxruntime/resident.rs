//! Predicts what ONNX Runtime really takes, by replaying two runs in a model of its [allocator](super::allocator).
//!
//! The first run of a graph takes each buffer from the arena, and the later ones take one block for all, laid out by a
//! *memory pattern*. The arena seldom has a free chunk that large, so patterns about double the memory.

use lowtide_core::ir::{Graph, IdMap, Node, NodeId, Share, Type, ValueId};
use rustc_hash::FxHashMap;

use super::allocator::{Arena, Chunk, Pattern};
use super::fusion::{Fate, Fusion};
use super::{scratch, unpattern};

/// A buffer smaller than this is left out.
const NEGLIGIBLE: u64 = 4 << 10;

/// What a run does to the allocator.
enum Event {
    /// Takes the buffer of this number. One that `is_planned` lies in the pattern's block.
    Take {
        buffer: usize,
        bytes: u64,
        is_planned: bool,
    },
    Give {
        buffer: usize,
    },
    /// Runs a subgraph, again and again.
    Run(Trace),
}

#[derive(Default)]
struct Trace {
    events: Vec<Event>,
    buffers: usize,
}

/// The bytes beyond the loaded session and the inputs. Outputs count.
pub(super) fn predict(graph: &Graph) -> u64 {
    let mut arena = Arena::default();
    Tracer::trace(graph, &[], true).replay(&mut arena, !unpattern::is_wrapped(graph));
    arena.resident_bytes()
}

impl Trace {
    fn replay(&self, arena: &mut Arena, has_patterns: bool) {
        let mut pattern = Pattern::default();
        let mut places = vec![None; self.buffers];
        for event in self.events.iter().filter(|_| has_patterns) {
            match *event {
                Event::Take {
                    buffer,
                    bytes,
                    is_planned: true,
                } => places[buffer] = Some(pattern.take(bytes)),
                Event::Give { buffer } => {
                    if let Some(place) = places[buffer] {
                        pattern.give(place);
                    }
                }
                _ => {}
            }
        }
        for has_block in [false, has_patterns] {
            let block = has_block.then(|| arena.take(pattern.bytes));
            let mut chunks: Vec<Option<Chunk>> = vec![None; self.buffers];
            for event in &self.events {
                match *event {
                    Event::Take { is_planned: true, .. } if has_block => {}
                    Event::Take { buffer, bytes, .. } => chunks[buffer] = Some(arena.take(bytes)),
                    Event::Give { buffer } => {
                        if let Some(chunk) = chunks[buffer].take() {
                            arena.give(chunk);
                        }
                    }
                    Event::Run(ref body) => body.replay(arena, has_patterns),
                }
            }
            for chunk in chunks.into_iter().flatten().chain(block) {
                arena.give(chunk);
            }
        }
    }
}

struct Buffer {
    /// The reads of its values that are still to come.
    reads: usize,
    /// Its type, where the runtime knows that ahead.
    shape: Option<(Type, bool)>,
    /// The position of the event that gives it back.
    given: usize,
}

struct Tracer<'a> {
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
    fn trace(graph: &'a Graph, constant_captures: &[bool], is_main: bool) -> Trace {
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
        for (id, node) in graph.nodes() {
            this.step(id, node);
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
                None if !self.is_main && graph.is_output(value) => None,
                None => self.open(value, self.fusion.bytes(value), self.fusion.is_blocked[value], reads),
            };
            unread.push(self.homes[value]);
        }

        let scratch = self.take(scratch::of(&graph.site(id)) + node.claims.workspace, false, None, 1);
        let constant_captures: Vec<_> = node
            .captures
            .iter()
            .map(|&value| self.fusion.is_constant(value))
            .collect();
        for body in node.bodies.values() {
            self.events
                .push(Some(Event::Run(Tracer::trace(body, &constant_captures, false))));
        }
        for home in operands
            .into_iter()
            .map(|(_, home)| home)
            .chain(unread)
            .chain([scratch])
        {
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
        let shape = (ty.fixed_shape().is_some() && !is_output && !is_stack).then(|| (ty.clone(), is_blocked));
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
