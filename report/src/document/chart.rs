//! What the page's charts are drawn from.

use std::sync::Arc;

use lowtide_core::Settings;
use lowtide_core::ir::Graph;
use serde::Serialize;

use crate::figures::regions::Unlowered;

pub enum Chart {
    /// Memory over time, the arena and the buffers. It is worked out only if it is drawn.
    Memory {
        graphs: Graphs,
        budget: Option<u64>,
        lower_bound: u64,
    },
    /// Extra cost against memory.
    Curve {
        measure: &'static str,
        points: Vec<CurvePoint>,
        peak_before: u64,
        lower_bound: Option<u64>,
    },
}

/// The graphs that a report is about.
#[derive(Clone)]
pub struct Graphs {
    pub before: Arc<Graph>,
    pub after: Option<Arc<Graph>>,
    /// The regions of `after`.
    pub unlowered: Arc<Unlowered>,
    pub settings: Settings,
}

#[derive(Clone, Serialize)]
pub struct CurvePoint {
    pub bytes: u64,
    /// The extra cost in percent, if that is known.
    pub extra: Option<f64>,
    pub flags: String,
}

impl Graphs {
    pub fn of(graph: &Graph, settings: &Settings) -> Self {
        Self {
            before: Arc::new(graph.clone()),
            after: None,
            unlowered: Arc::default(),
            settings: settings.clone(),
        }
    }
}
