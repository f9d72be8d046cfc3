//! The caching pool: its policies and strategies, its replay, and the command that compares them.

use lowtide::analysis::Analyses;
use lowtide::pool::AdaptiveStrategy::{self, Fixed, HitRate, MemoryPressure, Predictive};
use lowtide::pool::MemoryEvictionPolicy::{self, ARC, Hybrid, LFU, LRU, SizeBased};
use lowtide::pool::{MemoryPool, PoolConfig, replay};
use lowtide::run::{Arrays, Executor, Options};

use crate::common::{Folder, graph, repo};
use crate::random_graph::{Ops, random_graph};

const POLICIES: [MemoryEvictionPolicy; 5] = [LRU, LFU, SizeBased, ARC, Hybrid];
const STRATEGIES: [AdaptiveStrategy; 4] = [Fixed, HitRate, MemoryPressure, Predictive];

fn config(cap: usize, policy: MemoryEvictionPolicy, strategy: AdaptiveStrategy) -> PoolConfig {
    let mut config = PoolConfig::default();
    config.max_size_bytes = cap;
    config.eviction_policy = policy;
    config.adaptive_strategy = strategy;
    config
}

/// Takes and gives back a block, this many times.
fn cycle(pool: &mut MemoryPool<()>, bytes: usize, times: usize) {
    for _ in 0..times {
        pool.take(bytes);
        pool.give(bytes, ());
    }
}

/// The policies that evict this size from a pool in which each of them has its own reason to pick another.
fn policies_that_evict(bytes: usize) -> Vec<MemoryEvictionPolicy> {
    let evicts = |&policy: &MemoryEvictionPolicy| {
        let mut pool = MemoryPool::new(config(245, policy, Fixed));
        cycle(&mut pool, 10, 5);
        for _ in 0..2 {
            pool.take(20);
        }
        for _ in 0..2 {
            pool.give(20, ());
        }
        for (bytes, times) in [(90, 2), (5, 1), (100, 20), (1, 1)] {
            cycle(&mut pool, bytes, times);
        }
        assert_eq!(pool.get_stats().total_evictions, 1);
        245 + 1 - pool.get_stats().current_size_bytes == bytes
    };
    POLICIES.into_iter().filter(evicts).collect()
}

#[test]
fn only_lru_evicts_the_block_that_has_been_idle_longest() {
    assert_eq!(policies_that_evict(10), [LRU]);
}

#[test]
fn only_lfu_evicts_the_size_that_is_requested_least() {
    assert_eq!(policies_that_evict(5), [LFU]);
}

#[test]
fn only_size_based_evicts_the_largest_block() {
    assert_eq!(policies_that_evict(100), [SizeBased]);
}

#[test]
fn only_arc_evicts_the_oldest_block_that_was_never_reused() {
    assert_eq!(policies_that_evict(20), [ARC]);
}

#[test]
fn only_hybrid_evicts_the_block_that_is_large_and_old_and_rare() {
    assert_eq!(policies_that_evict(90), [Hybrid]);
}

#[test]
fn arc_makes_room_for_new_sizes_after_a_miss_on_a_ghost() {
    let mut pool = MemoryPool::new(config(100, ARC, Fixed));
    cycle(&mut pool, 60, 2);
    cycle(&mut pool, 50, 1);
    assert_eq!(pool.get_stats().current_size_bytes, 60, "the reused size stays");
    assert!(pool.take(50).is_none());
    cycle(&mut pool, 45, 1);
    assert_eq!(pool.get_stats().current_size_bytes, 45, "now the new size stays");
}

/// Where each strategy has a cap of at most 1600 after this traffic.
fn caps_after(traffic: impl Fn(&mut MemoryPool<()>)) -> [usize; 4] {
    STRATEGIES.map(|strategy| {
        let mut pool = MemoryPool::new(config(1600, LRU, strategy));
        traffic(&mut pool);
        pool.get_stats().dynamic_max_size_bytes
    })
}

#[test]
fn only_the_fixed_cap_never_moves() {
    let [fixed, others @ ..] = caps_after(|pool| {
        cycle(pool, 50, 64);
        pool.take(500);
    });
    assert!(
        fixed == 1600 && others.iter().all(|&cap| cap < 1600),
        "{fixed}, {others:?}"
    );
}

#[test]
fn the_hit_rate_cap_falls_with_hits_and_rises_with_misses() {
    assert_eq!(caps_after(|pool| cycle(pool, 50, 96)), [1600, 1372, 1600, 100]);
    let caps = caps_after(|pool| {
        cycle(pool, 50, 96);
        for bytes in 1..=32 {
            cycle(pool, bytes, 1);
        }
    });
    assert_eq!(caps[..3], [1600, 1510, 1600]);
}

#[test]
fn only_the_memory_pressure_cap_yields_to_the_bytes_in_use() {
    assert_eq!(caps_after(|pool| _ = pool.take(1000)), [1600, 1600, 600, 1600]);
    let mut pool = MemoryPool::new(config(1600, LRU, MemoryPressure));
    cycle(&mut pool, 900, 1);
    pool.take(1000);
    assert_eq!(
        pool.get_stats().peak_footprint_bytes,
        1000,
        "the idle block goes before the new one comes"
    );
}

#[test]
fn only_the_predictive_cap_runs_ahead_of_a_growing_demand() {
    let caps = caps_after(|pool| {
        for bytes in [200, 400] {
            cycle(pool, bytes, 32);
        }
    });
    assert_eq!(caps, [1600, 1444, 1600, 600]);
}

#[test]
fn a_block_over_the_cap_does_not_flush_the_others() {
    let mut pool = MemoryPool::new(config(100, LRU, Fixed));
    cycle(&mut pool, 25, 4);
    cycle(&mut pool, 101, 1);
    let stats = pool.get_stats();
    assert_eq!(
        (stats.total_tensors, stats.total_shapes, stats.total_evictions),
        (1, 1, 1)
    );
    assert_eq!(
        (stats.total_requests, stats.hit_rate, stats.miss_rate, stats.utilization),
        (5, 0.6, 0.4, 0.25)
    );
}

#[test]
fn a_replay_counts_what_the_executor_does() {
    let mut evictions = 0;
    for seed in 0..100 {
        let config = config(100 * (seed % 7), POLICIES[seed % 5], STRATEGIES[seed % 4]);
        let mut options = Options::default();
        options.pool = Some(config);
        let graph = graph(&random_graph(seed as u64, Ops::Standard));
        // A few return state that they also update, which no plan can do.
        let Ok(mut executor) = Executor::new(&graph, &Arrays::new(), &options) else {
            continue;
        };
        for _ in 0..5 {
            drop(executor.run().unwrap());
        }
        let replayed = replay(&Analyses::new(executor.graph(), executor.settings()), config, 5);
        evictions += replayed.total_evictions;
        assert_eq!(executor.pool_stats(), Some(replayed), "seed {seed}");
    }
    assert!(evictions > 1000, "{evictions}");
}

#[test]
fn the_recommended_flags_give_the_recommended_pool() {
    let folder = Folder::new();
    let tour = repo("examples/tour.ron");
    let compare = ["pool", &tour, "--dim", "batch=64", "--budget", "125%"];
    let comparison = folder
        .run(&[&compare[..], &["--format", "json"]].concat())
        .exits(0)
        .json();
    let text = folder.run(&compare).says("(arena)").stdout;
    let flags: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
    let run = folder
        .run(&[&["run", &tour, "--dim", "batch=64", "--format", "json"], &flags[..]].concat())
        .exits(0)
        .json();
    assert_eq!(run["pool"], comparison["recommended"]);
    let [footprint, measured] =
        [&run["pool"]["peak_footprint_bytes"], &run["measured_peak_bytes"]].map(|n| n.as_u64().unwrap());
    assert!(footprint <= comparison["budget_bytes"].as_u64().unwrap());
    // The rest is what the matrix product packs.
    assert!(
        (footprint..footprint + (512 << 10)).contains(&measured),
        "{measured} for {footprint}"
    );
    assert_eq!(comparison["pools"].as_array().unwrap().len(), 8 * 5 * 4);

    folder
        .run(&["pool", &tour, "--budget", "1MiB"])
        .exits(1)
        .says("No pool fits in 1 MiB");
    folder
        .run(&["run", &tour, "--policy", "lru"])
        .exits(2)
        .says("need --allocator pool");
}
