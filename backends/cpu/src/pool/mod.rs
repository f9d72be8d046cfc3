//! A caching pool of memory blocks. Its clock counts requests, so its figures are the same on any machine.

mod cap;
mod eviction;
mod replay;

use std::collections::{BTreeMap, VecDeque};

pub use cap::AdaptiveStrategy;
use cap::Cap;
pub use eviction::MemoryEvictionPolicy;
use eviction::{Bucket, Evictor};
pub(crate) use replay::Turn;
pub use replay::{Traffic, replay};
use serde::{Deserialize, Serialize};

/// How a pool behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolConfig {
    /// The most idle bytes that it keeps. An adaptive cap stays between a sixteenth of this and all of it.
    pub max_size_bytes: usize,
    /// Which idle block goes when it is over its cap.
    pub eviction_policy: MemoryEvictionPolicy,
    /// How its cap moves.
    pub adaptive_strategy: AdaptiveStrategy,
}

impl Default for PoolConfig {
    fn default() -> Self {
        let (eviction_policy, adaptive_strategy) = Default::default();
        Self {
            max_size_bytes: 1 << 30,
            eviction_policy,
            adaptive_strategy,
        }
    }
}

/// What a pool holds, and what it has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryPoolStats {
    /// The idle blocks.
    pub total_tensors: usize,
    /// The different sizes among them.
    pub total_shapes: usize,
    /// Their bytes.
    pub current_size_bytes: usize,
    /// The most bytes that were idle at once.
    pub peak_memory_usage_bytes: usize,
    /// The configured cap on idle bytes.
    pub max_size_bytes: usize,
    /// The cap as the strategy has it now.
    pub dynamic_max_size_bytes: usize,
    /// The idle bytes over that cap.
    pub utilization: f64,
    /// The blocks asked for.
    pub total_requests: usize,
    /// The requests that an idle block served.
    pub cache_hits: usize,
    /// The requests that took a new block.
    pub cache_misses: usize,
    /// The blocks given back to the system.
    pub total_evictions: usize,
    /// Hits over requests, or 0 before the first.
    pub hit_rate: f64,
    /// Misses over requests, or 0 before the first.
    pub miss_rate: f64,
    /// The policy in use.
    pub eviction_policy: MemoryEvictionPolicy,
    /// The strategy in use.
    pub adaptive_strategy: AdaptiveStrategy,
    /// The most bytes held at once, in use or idle. This is the figure to set beside an arena.
    pub peak_footprint_bytes: usize,
    /// The bytes of all hits.
    pub reused_bytes: usize,
    /// The bytes of all misses.
    pub allocated_bytes: usize,
}

/// Keeps blocks of type `B` that were given back, and hands them out again for requests of exactly their size.
///
/// ```
/// use lowtide::pool::{MemoryPool, PoolConfig};
///
/// let mut pool = MemoryPool::new(PoolConfig::default());
/// let block = pool.take(1024).unwrap_or_else(|| vec![0_u8; 1024]);
/// pool.give(1024, block);
/// assert!(pool.take(1024).is_some());
/// assert_eq!(pool.get_stats().hit_rate, 0.5);
/// ```
pub struct MemoryPool<B> {
    /// The idle blocks by size.
    idle: BTreeMap<usize, Idle<B>>,
    in_use: usize,
    /// Counts requests and returns.
    clock: u64,
    evictor: Evictor,
    cap: Cap,
    counts: MemoryPoolStats,
}

/// Blocks of one size, oldest first, each with the time of its return.
type Idle<B> = VecDeque<(u64, B)>;

impl<B> MemoryPool<B> {
    /// An empty pool.
    pub fn new(config: PoolConfig) -> Self {
        let PoolConfig {
            max_size_bytes,
            eviction_policy,
            adaptive_strategy,
        } = config;
        Self {
            idle: BTreeMap::new(),
            in_use: 0,
            clock: 0,
            evictor: Evictor::new(eviction_policy),
            cap: Cap::new(adaptive_strategy, max_size_bytes),
            counts: MemoryPoolStats {
                max_size_bytes,
                eviction_policy,
                adaptive_strategy,
                ..Default::default()
            },
        }
    }

    /// Requests a block. If none of that size is idle, the caller makes one, which counts as the pool's from then on.
    pub fn take(&mut self, bytes: usize) -> Option<B> {
        let block = self.remove(bytes, VecDeque::pop_back);
        self.clock += 1;
        self.in_use += bytes;
        let counts = &mut self.counts;
        let (requests, total) = match block {
            Some(_) => (&mut counts.cache_hits, &mut counts.reused_bytes),
            None => (&mut counts.cache_misses, &mut counts.allocated_bytes),
        };
        *requests += 1;
        *total = total.saturating_add(bytes);
        self.evictor
            .requested(bytes, block.is_some(), self.cap.bytes(self.in_use));
        self.cap.requested(bytes, block.is_some());
        self.trim();
        block
    }

    /// Gives back a block that was requested with this size.
    pub fn give(&mut self, bytes: usize, block: B) {
        self.clock += 1;
        self.in_use = self.in_use.saturating_sub(bytes);
        self.cap.returned(bytes);
        // A block that could never stay must not flush the others.
        if bytes > self.cap.bytes(self.in_use) {
            self.counts.total_evictions += 1;
            return;
        }
        self.idle.entry(bytes).or_default().push_back((self.clock, block));
        self.counts.current_size_bytes += bytes;
        self.trim();
    }

    /// The figures so far.
    pub fn get_stats(&self) -> MemoryPoolStats {
        let MemoryPoolStats {
            cache_hits,
            cache_misses,
            current_size_bytes,
            ..
        } = self.counts;
        let total_requests = cache_hits + cache_misses;
        let cap = self.cap.bytes(self.in_use);
        let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        MemoryPoolStats {
            total_tensors: self.idle.values().map(VecDeque::len).sum(),
            total_shapes: self.idle.len(),
            dynamic_max_size_bytes: cap,
            utilization: ratio(current_size_bytes, cap),
            total_requests,
            hit_rate: ratio(cache_hits, total_requests),
            miss_rate: ratio(cache_misses, total_requests),
            ..self.counts
        }
    }

    fn remove(&mut self, bytes: usize, pop: fn(&mut Idle<B>) -> Option<(u64, B)>) -> Option<B> {
        let blocks = self.idle.get_mut(&bytes)?;
        let (_, block) = pop(blocks)?;
        if blocks.is_empty() {
            self.idle.remove(&bytes);
        }
        self.counts.current_size_bytes -= bytes;
        Some(block)
    }

    /// Evicts down to the cap, and notes the peaks.
    fn trim(&mut self) {
        let cap = self.cap.bytes(self.in_use);
        while self.counts.current_size_bytes > cap {
            let buckets = self.idle.iter().map(|(&bytes, blocks)| Bucket {
                bytes,
                blocks: blocks.len(),
                since: blocks[0].0,
            });
            let Some(bytes) = self.evictor.choose(buckets, self.clock, cap) else {
                break;
            };
            self.remove(bytes, VecDeque::pop_front);
            self.counts.total_evictions += 1;
        }
        let counts = &mut self.counts;
        counts.peak_memory_usage_bytes = counts.peak_memory_usage_bytes.max(counts.current_size_bytes);
        counts.peak_footprint_bytes = counts.peak_footprint_bytes.max(counts.current_size_bytes + self.in_use);
    }
}
