//! Which idle block a pool gives up.
//!
//! Blocks of one size are interchangeable, so a policy picks a size, and the oldest block of that size goes.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

/// Which idle block goes when a pool is over its cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MemoryEvictionPolicy {
    /// The one that has been idle longest.
    LRU,
    /// One of the size that is requested least often.
    LFU,
    /// The largest.
    SizeBased,
    /// Adaptive replacement: sizes seen once and sizes reused share the cap, as misses on evicted ones suggest.
    ARC,
    /// The one with the fewest requests for its size and idle time.
    #[default]
    Hybrid,
}

impl MemoryEvictionPolicy {
    /// Each, with its name on the command line.
    #[doc(hidden)]
    pub const NAMED: &[(Self, &str)] = &[
        (Self::LRU, "lru"),
        (Self::LFU, "lfu"),
        (Self::SizeBased, "size-based"),
        (Self::ARC, "arc"),
        (Self::Hybrid, "hybrid"),
    ];
}

/// The idle blocks of one size.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    pub bytes: usize,
    pub blocks: usize,
    /// When the oldest was given back.
    pub since: u64,
}

#[derive(Clone, Copy, Default)]
struct History {
    requests: u64,
    /// Whether the last request found a block or its ghost, which puts the size in ARC's second list.
    is_reused: bool,
}

/// The sizes that ARC evicted from one of its lists, oldest first.
#[derive(Default)]
struct Ghosts {
    sizes: VecDeque<usize>,
    bytes: usize,
}

impl Ghosts {
    fn add(&mut self, bytes: usize, cap: usize) {
        self.sizes.push_back(bytes);
        self.bytes += bytes;
        while self.bytes > cap {
            self.bytes -= self.sizes.pop_front().unwrap_or(self.bytes);
        }
    }

    fn take(&mut self, bytes: usize) -> bool {
        let found = self
            .sizes
            .iter()
            .rposition(|&size| size == bytes)
            .and_then(|at| self.sizes.remove(at));
        self.bytes -= found.unwrap_or(0);
        found.is_some()
    }
}

pub(super) struct Evictor {
    policy: MemoryEvictionPolicy,
    histories: BTreeMap<usize, History>,
    /// Of the sizes seen once, and of those reused.
    ghosts: [Ghosts; 2],
    /// The idle bytes that ARC grants to sizes seen once.
    target: usize,
}

impl Evictor {
    pub fn new(policy: MemoryEvictionPolicy) -> Self {
        Self {
            policy,
            histories: BTreeMap::new(),
            ghosts: Default::default(),
            target: 0,
        }
    }

    pub fn requested(&mut self, bytes: usize, is_hit: bool, cap: usize) {
        let is_reused = is_hit || self.learn_from_ghost(bytes, cap);
        let history = self.histories.entry(bytes).or_default();
        *history = History {
            requests: history.requests + 1,
            is_reused,
        };
    }

    /// A miss on a ghost shows that its list was too short.
    fn learn_from_ghost(&mut self, bytes: usize, cap: usize) -> bool {
        let [once, reused] = &mut self.ghosts;
        let step = |own: &Ghosts, other: &Ghosts| bytes.saturating_mul((other.bytes / own.bytes.max(1)).max(1));
        let up = step(once, reused);
        let down = step(reused, once);
        if once.take(bytes) {
            self.target = self.target.saturating_add(up).min(cap);
        } else if reused.take(bytes) {
            self.target = self.target.saturating_sub(down);
        } else {
            return false;
        }
        true
    }

    /// The size to evict a block of.
    pub fn choose(&mut self, buckets: impl Iterator<Item = Bucket> + Clone, now: u64, cap: usize) -> Option<usize> {
        let history = |bucket: &Bucket| self.histories.get(&bucket.bytes).copied().unwrap_or_default();
        let victim = match self.policy {
            MemoryEvictionPolicy::LRU => buckets.min_by_key(|bucket| bucket.since)?,
            MemoryEvictionPolicy::LFU => buckets.min_by_key(|bucket| (history(bucket).requests, bucket.since))?,
            MemoryEvictionPolicy::SizeBased => buckets.max_by_key(|bucket| bucket.bytes)?,
            MemoryEvictionPolicy::ARC => {
                let seen_once = buckets.clone().filter(|bucket| !history(bucket).is_reused);
                let spares_reused = seen_once.map(|bucket| bucket.bytes * bucket.blocks).sum::<usize>() > self.target;
                let victim = buckets.min_by_key(|bucket| (history(bucket).is_reused == spares_reused, bucket.since))?;
                self.ghosts[usize::from(history(&victim).is_reused)].add(victim.bytes, cap);
                victim
            }
            MemoryEvictionPolicy::Hybrid => {
                let worth = |b: &Bucket| history(b).requests as f64 / (b.bytes as f64 * (now - b.since + 1) as f64);
                buckets.min_by(|a, b| worth(a).total_cmp(&worth(b)))?
            }
        };
        Some(victim.bytes)
    }
}
