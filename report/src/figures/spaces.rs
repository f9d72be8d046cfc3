//! The figures of the memories besides the main one.

use std::collections::BTreeMap;

use lowtide_core::analysis::Analyses;
use serde::{Deserialize, Serialize};

/// One further space. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SpaceUsage {
    /// The most that is live in it at once.
    pub peak_bytes: u64,
    /// The size of its arena, if the graph is placed and it has one.
    pub arena_bytes: Option<u64>,
    /// What it has room for, if that is limited.
    pub capacity_bytes: Option<u64>,
    /// An estimate of what is moved in and out in one run.
    pub traffic_bytes: u64,
}

pub(super) fn measure(analyses: &Analyses) -> BTreeMap<String, SpaceUsage> {
    let mut spaces = BTreeMap::new();
    for figures in analyses.further_spaces() {
        let usage = SpaceUsage {
            peak_bytes: figures.peak,
            arena_bytes: figures.arena,
            capacity_bytes: figures.space.capacity,
            traffic_bytes: figures.traffic,
        };
        spaces.insert(figures.space.name.to_string(), usage);
    }
    spaces
}
