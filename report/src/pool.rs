//! Tries every policy and strategy at several caps, and picks one.

use std::cmp::Reverse;

use lowtide_core::units::{format_bytes, format_count};
use lowtide_cpu::pool::{AdaptiveStrategy, MemoryEvictionPolicy, MemoryPoolStats, PoolConfig, Traffic};
use serde::Serialize;

use crate::{Table, VERSION};

/// The caps to try, in sixteenths of what a pool without one comes to hold.
const CAP_SIXTEENTHS: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
/// Without a budget, a pool is good enough if it reuses this share of the bytes that one without a cap does.
const ENOUGH_REUSE: f64 = 0.9;

/// Pools on one graph, beside its arena.
#[derive(Serialize)]
pub struct Comparison {
    version: u32,
    runs: u32,
    /// `None` for a target that places the values itself.
    arena_bytes: Option<u64>,
    budget_bytes: Option<u64>,
    /// Whether the recommended pool is within the budget, if there is one.
    pub fits: bool,
    recommended: MemoryPoolStats,
    uncapped: MemoryPoolStats,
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
        let uncapped = pool(traffic.sizes.iter().sum(), MemoryEvictionPolicy::LRU, AdaptiveStrategy::Fixed);
        let own_caps = CAP_SIXTEENTHS.map(|share| uncapped.peak_memory_usage_bytes.div_ceil(16) * share);
        let mut pools = Vec::new();
        for &cap in if caps.is_empty() { &own_caps } else { caps } {
            for &(policy, _) in MemoryEvictionPolicy::NAMED {
                pools.extend(AdaptiveStrategy::NAMED.iter().map(|&(strategy, _)| pool(cap, policy, strategy)));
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
    fn best(&self, admits: impl Fn(&MemoryPoolStats) -> bool) -> Option<&MemoryPoolStats> {
        self.pools.iter().filter(|pool| admits(pool)).min_by_key(|pool| {
            let (footprint, reuse) = (pool.peak_footprint_bytes, Reverse(pool.reused_bytes));
            match self.budget_bytes {
                Some(budget) => (footprint.saturating_sub(budget as usize), 0, reuse, footprint),
                None => (self.enough_reuse().saturating_sub(pool.reused_bytes), footprint, reuse, 0),
            }
        })
    }

    fn enough_reuse(&self) -> usize {
        (self.uncapped.reused_bytes as f64 * ENOUGH_REUSE) as usize
    }

    /// For a terminal.
    pub fn to_text(&self) -> String {
        let mut table = Table::new("<<>>>>>");
        table.row(["policy", "strategy", "cap", "footprint", "hits", "bytes reused", "evictions"]);
        if let Some(bytes) = self.arena_bytes {
            table.row(["(arena)", "", "", &format_bytes(bytes)]);
        }
        table.row(["(no cap)".into(), String::new(), String::new()].into_iter().chain(figures(&self.uncapped)));
        for &(policy, name) in MemoryEvictionPolicy::NAMED {
            let best = |&(strategy, _)| self.best(|p| (p.eviction_policy, p.adaptive_strategy) == (policy, strategy));
            for pool in AdaptiveStrategy::NAMED.iter().filter_map(best) {
                let cap = format_bytes(pool.max_size_bytes as u64);
                table.row(
                    [name.into(), name_of(pool.adaptive_strategy, AdaptiveStrategy::NAMED).into(), cap]
                        .into_iter()
                        .chain(figures(pool)),
                );
            }
        }
        format!("{} runs, with each pool at its best cap\n\n{table}\n{}", self.runs, self.advice())
    }

    fn advice(&self) -> String {
        let pool = &self.recommended;
        let why = match self.budget_bytes.map(format_bytes) {
            Some(budget) if self.fits => format!("The pool that reuses most within {budget}"),
            Some(budget) => format!("No pool fits in {budget}. The smallest"),
            None if pool.reused_bytes < self.enough_reuse() => "The pool that reuses most".into(),
            None => format!("The smallest pool with {}% of the reuse that is possible", ENOUGH_REUSE * 100.0),
        };
        let ratio = |arena: u64| format!(", {:.2} times the arena", pool.peak_footprint_bytes as f64 / arena as f64);
        format!(
            "  {why} holds {}{}. Use:\n    --allocator pool --cap {} --policy {} --strategy {}\n",
            format_bytes(pool.peak_footprint_bytes as u64),
            self.arena_bytes.filter(|&arena| arena > 0).map(ratio).unwrap_or_default(),
            pool.max_size_bytes,
            name_of(pool.eviction_policy, MemoryEvictionPolicy::NAMED),
            name_of(pool.adaptive_strategy, AdaptiveStrategy::NAMED),
        )
    }
}

fn name_of<T: PartialEq>(choice: T, named: &[(T, &'static str)]) -> &'static str {
    named.iter().find(|(other, _)| *other == choice).map_or("", |(_, name)| name)
}

fn figures(pool: &MemoryPoolStats) -> [String; 4] {
    let reused = pool.reused_bytes as f64 / (pool.reused_bytes as f64 + pool.allocated_bytes as f64).max(1.0);
    [
        format_bytes(pool.peak_footprint_bytes as u64),
        format!("{:.1}%", 100.0 * pool.hit_rate),
        format!("{:.1}%", 100.0 * reused),
        format_count(pool.total_evictions as u64),
    ]
}
