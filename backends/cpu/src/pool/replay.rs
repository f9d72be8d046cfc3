//! What a graph asks of an allocator, and what a pool makes of that.

use lowtide_core::analysis::{Analyses, Analysis, Liveness, Owner};
use lowtide_core::ir::Graph;
use lowtide_core::register_analysis;

use super::{MemoryPool, MemoryPoolStats, PoolConfig};

/// The buffers that one run opens and closes, by their positions in [`Liveness::buffers`]. Empty ones are left out.
pub struct Traffic {
    /// The bytes of each buffer.
    pub sizes: Vec<usize>,
    /// It opens the inputs before the first step, and closes what is kept after the last.
    pub(crate) whole: Turn,
    pub(crate) steps: Vec<Turn>,
}

/// The buffers opened before a stretch of work, and those closed after it.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    pub opens: Vec<usize>,
    pub closes: Vec<usize>,
}

impl Traffic {
    /// That of the analysed graph.
    pub fn of(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let liveness = analyses.get::<Liveness>();
        let mut this = Self {
            sizes: Vec::new(),
            whole: Turn::default(),
            steps: vec![Turn::default(); liveness.order().len()],
        };
        for (position, buffer) in liveness.buffers().iter().enumerate() {
            let (bytes, is_input) = match buffer.owner {
                Owner::Workspace(id) => (analyses.workspace_room(id), false),
                Owner::Value(value) => (buffer.bytes, graph.producer(value).is_none()),
            };
            this.sizes.push(bytes as usize);
            if bytes > 0 {
                this.turn(Some(buffer.first).filter(|_| !is_input)).opens.push(position);
                this.turn(Some(buffer.last).filter(|_| !buffer.is_kept))
                    .closes
                    .push(position);
            }
        }
        this
    }

    fn turn(&mut self, step: Option<usize>) -> &mut Turn {
        step.and_then(|step| self.steps.get_mut(step))
            .unwrap_or(&mut self.whole)
    }

    /// The bytes of these buffers together.
    pub(crate) fn bytes(&self, buffers: &[usize]) -> usize {
        buffers.iter().map(|&buffer| self.sizes[buffer]).sum()
    }

    /// The figures of a pool that serves this many runs.
    pub fn replay(&self, config: PoolConfig, runs: u32) -> MemoryPoolStats {
        let mut pool = MemoryPool::new(config);
        let steps = self.steps.iter().map(|turn| (&turn.opens[..], &turn.closes[..]));
        let run = [(&self.whole.opens[..], &[][..])]
            .into_iter()
            .chain(steps)
            .chain([(&[][..], &self.whole.closes[..])]);
        for (opens, closes) in (0..runs).flat_map(|_| run.clone()) {
            for &buffer in opens {
                pool.take(self.sizes[buffer]);
            }
            for &buffer in closes {
                pool.give(self.sizes[buffer], ());
            }
        }
        pool.get_stats()
    }
}

/// The figures of a pool that serves this many runs of a graph, without running it.
///
/// ```
/// use lowtide::analysis::Analyses;
/// use lowtide::pool::{PoolConfig, replay};
///
/// let graph = lowtide::GraphFile::read("../../examples/tour.ron", &Default::default())?.graph;
/// let stats = replay(&Analyses::new(&graph, &Default::default()), PoolConfig::default(), 10);
/// assert!(stats.hit_rate > 0.9);
/// # Ok::<(), lowtide::Error>(())
/// ```
pub fn replay(analyses: &Analyses, config: PoolConfig, runs: u32) -> MemoryPoolStats {
    Traffic::of(analyses).replay(config, runs)
}

struct Replay(MemoryPoolStats);

register_analysis!("pool", Replay, "the figures of the default caching pool after one run");

impl Analysis for Replay {
    fn compute(analyses: &Analyses) -> Self {
        Self(replay(analyses, PoolConfig::default(), 1))
    }

    fn describe(&self, _: &Graph) -> String {
        serde_json::to_string_pretty(&self.0).unwrap_or_default()
    }
}
