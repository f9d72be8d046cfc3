//! Counts and times by node and by tensor, in the JSON that tensorlogic reads and writes too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use lowtide_core::ir::{Graph, NodeId};
use lowtide_core::{Error, Result};
use lowtide_formats::Format;
use lowtide_formats::text::{Kind, Text, VERSION};
use serde::{Deserialize, Serialize};

use super::{GraphIdentity, Measurement};

/// What runs of a graph came to. Nodes are numbered in their order, and tensors as [`Graph::values`] lists them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExecutionProfile {
    /// The graph that ran. Profiles from other tools do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) graph: Option<GraphIdentity>,
    /// The figures of each node.
    pub node_stats: BTreeMap<usize, NodeStats>,
    /// The figures of each tensor.
    pub tensor_stats: BTreeMap<usize, TensorStats>,
    /// The runs of the whole graph.
    pub total_executions: u64,
    /// The chain of nodes, each reading the one before, that takes longest.
    pub critical_path: Vec<usize>,
    /// The accesses to tensors so far, which is the clock of [`TensorStats::last_access_time`].
    #[serde(default)]
    total_accesses: u64,
}

/// What the runs of one node came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStats {
    /// How often it ran.
    pub execution_count: u64,
    /// The time of all runs.
    pub total_time: Duration,
    /// The time of the fastest.
    pub min_time: Duration,
    /// The time of the slowest.
    pub max_time: Duration,
    /// The bytes that all runs allocated.
    pub memory_allocated: u64,
    /// The most bytes that one run allocated.
    pub peak_memory: u64,
    /// The misses in the processor's caches, which lowtide does not measure.
    pub cache_misses: Option<u64>,
    /// The arithmetic of one run, by its op's formula.
    pub flops: Option<u64>,
}

/// How one tensor was used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorStats {
    /// The largest size seen.
    pub size_bytes: usize,
    /// Its reads and writes.
    pub access_count: u64,
    /// How many accesses to any tensor there had been by its last one.
    pub last_access_time: u64,
}

impl NodeStats {
    /// Adds one run, which allocated `memory` bytes.
    pub fn record_execution(&mut self, time: Duration, memory: u64) {
        let total_time = time;
        let min_time = time;
        let max_time = time;
        self.merge(&Self {
            execution_count: 1,
            total_time,
            min_time,
            max_time,
            memory_allocated: memory,
            peak_memory: memory,
            ..Self::default()
        });
    }

    /// The mean time of a run, or zero if there was none.
    pub fn avg_time(&self) -> Duration {
        let nanoseconds = self
            .total_time
            .as_nanos()
            .checked_div(self.execution_count.into())
            .unwrap_or(0);
        Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX))
    }

    /// How much slower the slowest run was than the fastest.
    pub fn time_variance(&self) -> Duration {
        self.max_time.saturating_sub(self.min_time)
    }

    /// Whether it ran at least this often.
    pub fn is_hot(&self, threshold: u64) -> bool {
        self.execution_count >= threshold
    }

    /// What there is to gain at this node: its total time in seconds.
    pub fn performance_score(&self) -> f64 {
        self.total_time.as_secs_f64()
    }

    fn merge(&mut self, other: &Self) {
        let ran = [&*self, other].into_iter().filter(|stats| stats.execution_count > 0);
        self.min_time = ran.map(|stats| stats.min_time).min().unwrap_or_default();
        self.max_time = self.max_time.max(other.max_time);
        self.execution_count = self.execution_count.saturating_add(other.execution_count);
        self.total_time = self.total_time.saturating_add(other.total_time);
        self.memory_allocated = self.memory_allocated.saturating_add(other.memory_allocated);
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        self.cache_misses = self
            .cache_misses
            .into_iter()
            .chain(other.cache_misses)
            .reduce(u64::saturating_add);
        self.flops = self.flops.or(other.flops);
    }
}

impl TensorStats {
    /// Adds one read or write, which is the `time`th access to any tensor.
    pub fn record_access(&mut self, size_bytes: usize, time: u64) {
        self.merge(
            &Self {
                size_bytes,
                access_count: 1,
                last_access_time: time,
            },
            0,
        );
    }

    /// Whether it was accessed at least this often.
    pub fn is_reused(&self, threshold: u64) -> bool {
        self.access_count >= threshold
    }

    /// Adds accesses that came after `earlier` others.
    fn merge(&mut self, other: &Self, earlier: u64) {
        self.size_bytes = self.size_bytes.max(other.size_bytes);
        self.access_count = self.access_count.saturating_add(other.access_count);
        self.last_access_time = earlier.saturating_add(other.last_access_time);
    }
}

impl ExecutionProfile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// The profile of these runs of a graph.
    pub fn of(graph: &Graph, runs: &[Measurement]) -> Self {
        let mut this = Self {
            graph: Some(GraphIdentity::of(graph)),
            total_executions: runs.len() as u64,
            ..Self::new()
        };
        let mut numbers = graph.value_map(0);
        for (number, value) in graph.values().enumerate() {
            numbers[value] = number;
        }
        for run in runs {
            for (position, ((id, node), step)) in graph.nodes().zip(&run.steps).enumerate() {
                this.record_node(position, step.time, step.allocated_bytes);
                this.node_stats.entry(position).or_default().flops = graph.site(id).flops().map(|flops| flops as u64);
                for (_, value) in node.reads().chain(node.results()) {
                    this.record_tensor_access(numbers[value], graph.bytes(value) as usize);
                }
            }
        }
        this.find_critical_path(graph);
        this
    }

    /// Adds one run of a node, which allocated `memory` bytes.
    pub fn record_node(&mut self, node: usize, time: Duration, memory: u64) {
        self.node_stats.entry(node).or_default().record_execution(time, memory);
    }

    /// Adds one read or write of a tensor.
    pub fn record_tensor_access(&mut self, tensor: usize, size_bytes: usize) {
        self.total_accesses = self.total_accesses.saturating_add(1);
        self.tensor_stats
            .entry(tensor)
            .or_default()
            .record_access(size_bytes, self.total_accesses);
    }

    /// The `count` nodes that took longest, slowest first, each with its seconds.
    pub fn get_hot_nodes(&self, count: usize) -> Vec<(usize, f64)> {
        let mut nodes: Vec<_> = self.node_stats.iter().collect();
        nodes.sort_by_key(|(_, stats)| Reverse(stats.total_time));
        nodes
            .into_iter()
            .take(count)
            .map(|(&node, stats)| (node, stats.performance_score()))
            .collect()
    }

    /// The nodes that allocated at least `threshold` bytes in one run, largest first.
    pub fn get_memory_intensive_nodes(&self, threshold: u64) -> Vec<usize> {
        let mut nodes: Vec<_> = self
            .node_stats
            .iter()
            .filter(|(_, stats)| stats.peak_memory >= threshold)
            .collect();
        nodes.sort_by_key(|(_, stats)| Reverse(stats.peak_memory));
        nodes.into_iter().map(|(&node, _)| node).collect()
    }

    /// Adds later runs of the same graph. Of the two critical paths, the one that is longer over all runs stays.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        for (theirs, own) in other.graph.iter().zip(&self.graph) {
            theirs.require(own)?;
        }
        self.graph = self.graph.take().or_else(|| other.graph.clone());
        for (&node, stats) in &other.node_stats {
            self.node_stats.entry(node).or_default().merge(stats);
        }
        for (&tensor, stats) in &other.tensor_stats {
            self.tensor_stats
                .entry(tensor)
                .or_default()
                .merge(stats, self.total_accesses);
        }
        self.total_executions = self.total_executions.saturating_add(other.total_executions);
        self.total_accesses = self.total_accesses.saturating_add(other.total_accesses);
        if self.time_along(&other.critical_path) > self.time_along(&self.critical_path) {
            self.critical_path.clone_from(&other.critical_path);
        }
        Ok(())
    }

    /// Sets the critical path from the mean times and the graph's dataflow.
    pub fn find_critical_path(&mut self, graph: &Graph) {
        // For each node: when it would end if nothing waited needlessly, its position, and the node that it waits for.
        let mut chains = graph.node_map((Duration::ZERO, 0, None::<NodeId>));
        for (position, (id, node)) in graph.nodes().enumerate() {
            let awaited = node
                .reads()
                .filter_map(|(_, value)| graph.producer(value))
                .max_by_key(|&id| chains[id]);
            let start = awaited.map_or(Duration::ZERO, |id| chains[id].0);
            chains[id] = (start.saturating_add(self.time_along(&[position])), position, awaited);
        }
        let last = graph.order().into_iter().max_by_key(|&id| chains[id]);
        self.critical_path = std::iter::successors(last, |&id| chains[id].2)
            .map(|id| chains[id].1)
            .collect();
        self.critical_path.reverse();
    }

    /// Whether it says which graph it is of.
    #[doc(hidden)]
    pub fn names_its_graph(&self) -> bool {
        self.graph.is_some()
    }

    /// The mean times of these nodes together.
    #[doc(hidden)]
    pub fn time_along(&self, nodes: &[usize]) -> Duration {
        let times = nodes
            .iter()
            .filter_map(|node| self.node_stats.get(node))
            .map(NodeStats::avg_time);
        times.fold(Duration::ZERO, Duration::saturating_add)
    }

    /// The profile as JSON.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct File<'a> {
            version: u32,
            #[serde(flatten)]
            profile: &'a ExecutionProfile,
        }
        serde_json::to_string_pretty(&File {
            version: VERSION,
            profile: self,
        })
        .map_err(Error::new)
    }

    /// Reads what [`Self::to_json`] or tensorlogic wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::from_bytes(Path::new("<text>"), text.as_bytes())
    }

    /// Reads the bytes that were at `path`.
    #[doc(hidden)]
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        Kind::PROFILE.parse(&Text::decode(path, bytes)?, Format::Json)
    }
}
