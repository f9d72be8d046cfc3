//! Live bytes over the steps.

use serde_json::{Value, json};

use super::{Analyses, Analysis, Liveness, Spans};
use crate::ir::{Graph, Layer};

/// The sum of the live buffers at each step, without padding.
pub struct Timeline {
    live: Vec<u64>,
    peak_step: usize,
}

crate::register_analysis!("timeline", Timeline, "the live bytes at each step, and their peak");

impl Timeline {
    /// The live bytes at each step.
    pub fn live(&self) -> &[u64] {
        &self.live
    }

    /// The most bytes that are live at once.
    pub fn peak(&self) -> u64 {
        self.live[self.peak_step]
    }

    /// The first step that reaches the peak.
    pub fn peak_step(&self) -> usize {
        self.peak_step
    }
}

impl Analysis for Timeline {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let liveness = analyses.get::<Liveness>();
        let mut live = vec![0; liveness.step_count()];
        let mut freed = vec![0; liveness.step_count()];
        for buffer in liveness.buffers() {
            live[buffer.first] += buffer.bytes;
            freed[buffer.last] += buffer.bytes;
        }
        for step in 1..live.len() {
            live[step] += live[step - 1] - freed[step - 1];
        }
        if analyses.settings().target.frees_by_range() {
            live = analyses.get::<Spans>().levels();
        }
        let peak_step = (0..live.len()).rev().max_by_key(|&step| live[step]).unwrap_or(0);
        Self { live, peak_step }
    }

    fn describe(&self, graph: &Graph) -> String {
        graph
            .nodes()
            .zip(&self.live)
            .map(|((id, _), bytes)| format!("{}: {bytes} bytes\n", graph.label(id)))
            .collect()
    }

    fn to_json(&self, _: &Graph) -> Value {
        json!({"live": self.live, "peak": self.peak(), "peak_step": self.peak_step})
    }
}
