//! When each range of a buffer's bytes is live, for a target that [frees by range](crate::Runtime::frees_by_range).
//!
//! A byte lives from its first touch to its last. So the rows of an operand die behind a loop that reads them, and a
//! concatenation is born part by part. Time is counted in *moments*: a step has one for each of its node's
//! [stages](crate::op::Progress).

use std::ops::Range;

use super::{Aliasing, Analyses, Analysis, LiveBuffer, Liveness, Owner, Timeline};
use crate::ir::{BufferId, Graph, IdMap, Layer, Layout, ValueId};

/// The lifetimes of the buffers of [`Liveness`], by range.
pub struct Spans {
    /// The first moment of each step, and the end of the last.
    starts: Vec<usize>,
    buffers: Vec<Vec<Span>>,
}

/// Some bytes of a buffer, for some moments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// From the start of the buffer.
    pub bytes: Range<u64>,
    /// When they are live.
    pub moments: Range<usize>,
}

impl Spans {
    /// For each of [`Liveness::buffers`], its spans. No two of them have a byte in common.
    pub fn buffers(&self) -> &[Vec<Span>] {
        &self.buffers
    }

    /// For each step, the most bytes that are live at one of its moments.
    pub(super) fn levels(&self) -> Vec<u64> {
        let live = self.live();
        let highest = |step: &[usize]| live[step[0]..step[1]].iter().copied().max().unwrap_or(0);
        self.starts.windows(2).map(highest).collect()
    }

    /// The live bytes at each moment.
    fn live(&self) -> Vec<u64> {
        let end = self.starts[self.starts.len() - 1];
        let mut live = vec![0; end + 1];
        let mut freed = vec![0; end + 1];
        for span in self.buffers.iter().flatten() {
            live[span.moments.start] += span.bytes.end - span.bytes.start;
            freed[span.moments.end] += span.bytes.end - span.bytes.start;
        }
        for moment in 1..end {
            live[moment] = live[moment] + live[moment - 1] - freed[moment];
        }
        live
    }
}

impl Analyses<'_> {
    /// The bytes that each of [`Liveness::buffers`] adds to the peak.
    #[doc(hidden)]
    pub fn bytes_at_peak(&self) -> Vec<u64> {
        let step = self.get::<Timeline>().peak_step();
        if !self.settings().target.frees_by_range() {
            let bytes = |buffer: &LiveBuffer| {
                if (buffer.first..=buffer.last).contains(&step) {
                    buffer.bytes
                } else {
                    0
                }
            };
            return self.get::<Liveness>().buffers().iter().map(bytes).collect();
        }
        let spans = self.get::<Spans>();
        let live = spans.live();
        let moment = (spans.starts[step]..spans.starts[step + 1])
            .max_by_key(|&moment| live[moment])
            .unwrap_or(0);
        let bytes = |spans: &Vec<Span>| {
            let current = spans.iter().filter(|span| span.moments.contains(&moment));
            current.map(|span| span.bytes.end - span.bytes.start).sum()
        };
        spans.buffers.iter().map(bytes).collect()
    }
}

struct Touches<'a> {
    graph: &'a Graph,
    aliasing: &'a Aliasing,
    by_buffer: IdMap<BufferId, Vec<Span>>,
}

impl Touches<'_> {
    /// Notes that a value is touched in these moments: all through them, or else stage by stage.
    fn add(&mut self, value: ValueId, moments: Range<usize>, stages: Option<&Vec<Range<u64>>>) {
        let storage = self.aliasing.storage(value);
        let touches = &mut self.by_buffer[storage.buffer];
        let size = self.graph.bytes(value);
        match (storage.offset.filter(|_| storage.layout == Layout::Dense), stages) {
            (Some(offset), Some(stages)) => {
                for (moment, bytes) in moments.zip(stages) {
                    touches.push(Span {
                        bytes: offset + bytes.start.min(size)..offset + bytes.end.min(size),
                        moments: moment..moment + 1,
                    });
                }
            }
            (Some(offset), None) => touches.push(Span {
                bytes: offset..offset + size,
                moments,
            }),
            (None, _) => touches.push(Span {
                bytes: 0..self.aliasing.buffer_of(value).bytes,
                moments,
            }),
        }
    }
}

/// Cuts a buffer at the ends of its touches, and gives each part the time from its first touch to its last.
fn lifetimes(touches: &[Span]) -> Vec<Span> {
    let mut cuts: Vec<_> = touches
        .iter()
        .flat_map(|touch| [touch.bytes.start, touch.bytes.end])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let mut times = vec![None::<Range<usize>>; cuts.len()];
    for touch in touches {
        let [first, end] = [touch.bytes.start, touch.bytes.end].map(|byte| cuts.partition_point(|&cut| cut < byte));
        for time in &mut times[first..end.max(first)] {
            let old = time.take().unwrap_or(touch.moments.clone());
            *time = Some(old.start.min(touch.moments.start)..old.end.max(touch.moments.end));
        }
    }
    let mut spans: Vec<Span> = Vec::new();
    for (ends, time) in cuts.windows(2).zip(times) {
        let Some(moments) = time else { continue };
        match spans.last_mut() {
            Some(last) if last.moments == moments && last.bytes.end == ends[0] => last.bytes.end = ends[1],
            _ => spans.push(Span {
                bytes: ends[0]..ends[1],
                moments,
            }),
        }
    }
    spans
}

impl Analysis for Spans {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let mut touches = Touches {
            graph,
            aliasing: &aliasing,
            by_buffer: aliasing.buffers().with_all(Vec::new()),
        };
        let mut starts = vec![0];
        let mut now = 0;
        for (id, node) in graph.nodes() {
            let progress = graph.site(id).progress();
            let moments = now..now + progress.stages();
            for (slot, value) in node.reads().filter(|&(slot, _)| !node.only_views(slot)) {
                touches.add(value, moments.clone(), progress.reads.get(&slot));
            }
            for (index, value) in node.results() {
                let is_own = node.share(index).is_none();
                touches.add(value, moments.clone(), progress.writes.get(&index).filter(|_| is_own));
            }
            now = moments.end;
            starts.push(now);
        }
        if now == 0 {
            now = 1;
            starts.push(now);
        }
        for value in graph.values() {
            let is_reserved = analyses.settings().reserves_outputs() && graph.is_output(value);
            if graph.producer(value).is_none() || is_reserved {
                touches.add(value, 0..1, None);
            }
            if liveness.last_use(value) == liveness.step_count() {
                touches.add(value, now - 1..now, None);
            }
        }

        let mut buffers = Vec::new();
        for buffer in liveness.buffers() {
            buffers.push(match buffer.owner {
                Owner::Value(opener) => lifetimes(&touches.by_buffer[aliasing.storage(opener).buffer]),
                Owner::Workspace(_) => vec![Span {
                    bytes: 0..buffer.bytes,
                    moments: starts[buffer.first]..starts[buffer.first + 1],
                }],
            });
        }
        Self { starts, buffers }
    }

    fn describe(&self, _: &Graph) -> String {
        self.buffers.iter().map(|spans| format!("{spans:?}\n")).collect()
    }
}
