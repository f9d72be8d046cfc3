//! How many idle bytes a pool keeps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The requests between two changes of an adaptive cap.
const WINDOW: usize = 32;
/// `HitRate` raises the cap after a window with fewer hits than the first, and lowers it after more than the second.
const HIT_RATE_BAND: (f64, f64) = (0.85, 0.95);

/// How a pool's cap moves, between the maximum and a sixteenth of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AdaptiveStrategy {
    /// It stays at the maximum.
    Fixed,
    /// It rises while under 85% of the requests hit, and falls while over 95% do.
    #[default]
    HitRate,
    /// It is what the bytes in use leave of the maximum.
    MemoryPressure,
    /// It is the working set that the trend of the latest requests points to.
    Predictive,
}

impl AdaptiveStrategy {
    /// Each, with its name on the command line.
    #[doc(hidden)]
    pub const NAMED: &[(Self, &str)] = &[
        (Self::Fixed, "fixed"),
        (Self::HitRate, "hit-rate"),
        (Self::MemoryPressure, "memory-pressure"),
        (Self::Predictive, "predictive"),
    ];
}

/// The blocks of one size that are in use: now, and at most at a request within this window.
#[derive(Default)]
struct Demand {
    now: usize,
    most: usize,
}

pub(super) struct Cap {
    strategy: AdaptiveStrategy,
    max: usize,
    wanted: usize,
    requests: usize,
    hits: usize,
    demands: BTreeMap<usize, Demand>,
    last_working_set: Option<usize>,
}

impl Cap {
    pub fn new(strategy: AdaptiveStrategy, max: usize) -> Self {
        Self {
            strategy,
            max,
            wanted: max,
            requests: 0,
            hits: 0,
            demands: BTreeMap::new(),
            last_working_set: None,
        }
    }

    /// The cap while this many bytes are in use.
    pub fn bytes(&self, in_use: usize) -> usize {
        match self.strategy {
            AdaptiveStrategy::MemoryPressure => self.bounded(self.max.saturating_sub(in_use)),
            _ => self.wanted,
        }
    }

    pub fn requested(&mut self, bytes: usize, is_hit: bool) {
        let demand = self.demands.entry(bytes).or_default();
        demand.now += 1;
        demand.most = demand.most.max(demand.now);
        self.requests += 1;
        self.hits += usize::from(is_hit);
        if self.requests == WINDOW {
            self.adapt();
        }
    }

    pub fn returned(&mut self, bytes: usize) {
        self.demands
            .entry(bytes)
            .and_modify(|demand| demand.now = demand.now.saturating_sub(1));
    }

    fn adapt(&mut self) {
        let hit_rate = self.hits as f64 / WINDOW as f64;
        // What would have served the whole window.
        let working_set: usize = self.demands.iter().map(|(bytes, demand)| bytes * demand.most).sum();
        let growth = working_set.saturating_sub(self.last_working_set.unwrap_or(working_set));
        self.wanted = self.bounded(match self.strategy {
            AdaptiveStrategy::HitRate if hit_rate < HIT_RATE_BAND.0 => {
                self.wanted.saturating_add(self.wanted.div_ceil(10))
            }
            AdaptiveStrategy::HitRate if hit_rate > HIT_RATE_BAND.1 => self.wanted - self.wanted / 20,
            AdaptiveStrategy::Predictive => working_set.saturating_add(growth),
            _ => self.wanted,
        });
        self.requests = 0;
        self.hits = 0;
        self.last_working_set = Some(working_set);
        for demand in self.demands.values_mut() {
            demand.most = 0;
        }
        self.demands.retain(|_, demand| demand.now > 0);
    }

    fn bounded(&self, bytes: usize) -> usize {
        bytes.clamp(self.max / 16, self.max)
    }
}
