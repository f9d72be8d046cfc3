//! Predicts what ONNX Runtime really takes, by replaying two runs in a model of its [allocator](super::allocator).
//!
//! The first run of a graph takes each buffer from the arena, and the later ones take one block for all, laid out by a
//! *memory pattern*. The arena seldom has a free chunk that large, so patterns about double the memory.

use lowtide_core::ir::Graph;

use super::allocator::{Arena, Chunk, Pattern};
use super::tracer::Tracer;
use super::trip::BODY_NAME;
use super::{BYTES_PER_NODE, unpattern};

/// What the replay does not see, such as most kernels' scratch, was measured to add about one part in this many.
const UNSEEN_SHARE: u64 = 8;

/// Subgraphs deeper than this are replayed once, since each level doubles the work.
const DEEPEST_RERUN: usize = 3;

/// What a run does to the allocator.
pub(super) enum Event {
    /// Takes the buffer of this number. One that `is_planned` lies in the pattern's block.
    Take {
        buffer: usize,
        bytes: u64,
        is_planned: bool,
    },
    Give {
        buffer: usize,
    },
    /// Runs a subgraph, again and again. Its node's outputs are taken only when the first run gets to them.
    Run {
        body: Trace,
        outputs: Vec<Event>,
    },
    /// The point at which a subgraph writes its first output.
    Return,
}

pub(super) struct Trace {
    pub events: Vec<Event>,
    pub buffers: usize,
}

/// The bytes beyond the loaded session and the inputs. Outputs count, and so does what a plan's loops add to the session.
pub(super) fn predict(graph: &Graph) -> u64 {
    let mut arena = Arena::default();
    Tracer::trace(graph, &[], true).replay(&mut arena, !unpattern::is_wrapped(graph), 0, &mut |_| {});
    let replayed = arena.resident_bytes();
    let loops = graph.with_bodies().into_iter().filter(|body| body.name() == BODY_NAME);
    let loop_nodes: usize = loops.map(|body| body.nodes().count()).sum();
    replayed + replayed / UNSEEN_SHARE + BYTES_PER_NODE * loop_nodes as u64
}

/// `chunks` are those that the buffers of one run have.
fn apply(event: &Event, arena: &mut Arena, chunks: &mut [Option<Chunk>], has_block: bool) {
    match *event {
        Event::Take { is_planned: true, .. } if has_block => {}
        Event::Take { buffer, bytes, .. } => chunks[buffer] = Some(arena.take(bytes)),
        Event::Give { buffer } => {
            if let Some(chunk) = chunks[buffer].take() {
                arena.give(chunk);
            }
        }
        _ => {}
    }
}

impl Trace {
    fn pattern_bytes(&self) -> u64 {
        let mut pattern = Pattern::default();
        let mut places = vec![None; self.buffers];
        for step in &self.events {
            let events = if let Event::Run { outputs, .. } = step {
                outputs
            } else {
                std::slice::from_ref(step)
            };
            for event in events {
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
        }
        pattern.bytes
    }

    /// `on_return` takes the outputs of the node whose subgraph this is.
    fn replay(&self, arena: &mut Arena, has_patterns: bool, depth: usize, on_return: &mut dyn FnMut(&mut Arena)) {
        let runs = if depth <= DEEPEST_RERUN { 2 } else { 1 };
        for has_block in [false, has_patterns].into_iter().take(runs) {
            let block_bytes = if has_block { self.pattern_bytes() } else { 0 };
            let block = (block_bytes > 0).then(|| arena.take(block_bytes));
            let mut chunks = vec![None; self.buffers];
            for event in &self.events {
                match event {
                    Event::Return => on_return(arena),
                    Event::Run { body, outputs } => {
                        let mut pending = outputs.iter();
                        body.replay(arena, has_patterns, depth + 1, &mut |arena| {
                            for event in pending.by_ref() {
                                apply(event, arena, &mut chunks, has_block);
                            }
                        });
                    }
                    _ => apply(event, arena, &mut chunks, has_block),
                }
            }
            on_return(arena);
            for chunk in chunks.into_iter().flatten().chain(block) {
                arena.give(chunk);
            }
        }
    }
}
