//! Tries every policy and strategy at several caps, and picks one.

use std::cmp::Reverse;

use lowtide_cpu::pool::{AdaptiveStrategy, MemoryEvictionPolicy, MemoryPoolStats, PoolConfig, Traffic};
use lowtide_formats::text::VERSION;
use serde::Serialize;

/// The caps to try, in sixteenths of what a pool without one comes to hold.
const CAP_SIXTEENTHS: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
/// Without a budget, a pool is good enough if it reuses this share of the bytes that one without a cap does.
pub const ENOUGH_REUSE: f64 = 0.9;

/// Pools on one graph, beside its arena.
#[derive(Serialize)]
pub struct Comparison {
    version: u32,
    pub(crate) runs: u32,
    /// `None` for a target that places the values itself.
    pub(crate) arena_bytes: Option<u64>,
    pub(crate) budget_bytes: Option<u64>,
    /// Whether the recommended pool is within the budget, if there is one.
    pub fits: bool,
    pub(crate) recommended: MemoryPoolStats,
    pub(crate) uncapped: MemoryPoolStats,
    pools: Vec<MemoryPoolStats>,
}

impl Comparison {
    /// With no `caps`, it chooses some.
    pub fn new(
        traffic: &Traffic,
        runs: u32,
        caps: &[usize],
        arena_bytes: Option<u64>,
        budget_bytes: Option<u64>,
    ) -> Self {
        let pool = |max_size_bytes, eviction_policy, adaptive_strategy| {
            let mut config = PoolConfig::default();
            config.max_size_bytes = max_size_bytes;
            config.eviction_policy = eviction_policy;
            config.adaptive_strategy = adaptive_strategy;
            traffic.replay(config, runs)
        };
        let uncapped = pool(
            traffic.sizes.iter().sum(),
            MemoryEvictionPolicy::LRU,
            AdaptiveStrategy::Fixed,
        );
        let own_caps = CAP_SIXTEENTHS.map(|share| uncapped.peak_memory_usage_bytes.div_ceil(16) * share);
        let mut pools = Vec::new();
        for &cap in if caps.is_empty() { &own_caps } else { caps } {
            for &(policy, _) in MemoryEvictionPolicy::NAMED {
                pools.extend(
                    AdaptiveStrategy::NAMED
                        .iter()
                        .map(|&(strategy, _)| pool(cap, policy, strategy)),
                );
            }
        }
        let mut this = Self {
            version: VERSION,
            runs,
            arena_bytes,
            budget_bytes,
            fits: true,
            recommended: uncapped.clone(),
            uncapped,
            pools,
        };
        this.recommended = this.best(|_| true).unwrap_or(&this.uncapped).clone();
        this.fits = budget_bytes.is_none_or(|budget| this.recommended.peak_footprint_bytes as u64 <= budget);
        this
    }

    /// The pool that reuses most within the budget, or else the smallest that reuses enough.
    pub(crate) fn best(&self, admits: impl Fn(&MemoryPoolStats) -> bool) -> Option<&MemoryPoolStats> {
        self.pools.iter().filter(|pool| admits(pool)).min_by_key(|pool| {
            let footprint = pool.peak_footprint_bytes;
            let reuse = Reverse(pool.reused_bytes);
            match self.budget_bytes {
                Some(budget) => (footprint.saturating_sub(budget as usize), 0, reuse, footprint),
                None => (
                    self.enough_reuse().saturating_sub(pool.reused_bytes),
                    footprint,
                    reuse,
                    0,
                ),
            }
        })
    }

    pub(crate) fn enough_reuse(&self) -> usize {
        (self.uncapped.reused_bytes as f64 * ENOUGH_REUSE) as usize
    }
}
