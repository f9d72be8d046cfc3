//! The profile for people: time and memory by layer, and what follows from them.

use std::collections::BTreeMap;

use lowtide_core::ir::Graph;
use lowtide_core::units::format_bytes;
use serde::{Deserialize, Serialize};

use super::{ExecutionProfile, Measurement, format_ms};

/// The bytes in the unit of a profile's sizes.
pub const MEBIBYTE: f64 = 1_048_576.0;
/// The share of the time from which a layer or an op is worth a line.
const NOTABLE_SHARE: f64 = 0.15;

/// Time, memory and throughput of a graph. Times are means over the runs, and "mb" is 2^20 bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelProfile {
    /// The graph's name.
    pub model_name: String,
    /// The time of a run.
    pub total_inference_time_ms: f64,
    /// What all layers allocate together.
    pub total_memory_mb: f64,
    /// The heap's peak, or where that is not counted, the most that was live at once.
    pub peak_memory_mb: f64,
    /// `batch_size` over the time of a run.
    pub throughput_samples_per_sec: f64,
    /// The samples in a run: the first dimension of the first input with more than one, or else 1.
    pub batch_size: u64,
    /// The number of runs measured.
    pub runs: usize,
    /// The time of the slowest chain of layers that read each other.
    pub critical_path_ms: f64,
    /// One entry for each node, in order.
    pub layer_profiles: Vec<LayerProfile>,
    /// Where the time and the memory go.
    pub bottlenecks: Vec<String>,
    /// What would help, with the figures that say so.
    pub recommendations: Vec<String>,
}

/// Time and memory of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerProfile {
    /// The node's label.
    pub layer_name: String,
    /// Its op.
    pub layer_type: String,
    /// Its time.
    pub forward_time_ms: f64,
    /// Always `None`: a graph that trains has its backward steps as layers of their own.
    pub backward_time_ms: Option<f64>,
    /// The buffers and the workspace that it opens, and what its kernel takes from the heap.
    pub memory_allocated_mb: f64,
    /// All that is live while it runs.
    pub memory_peak_mb: f64,
    /// Its arithmetic, by its op's formula.
    pub flops: Option<u64>,
    /// Its rate of arithmetic, as a percentage of the best rate of any layer. `None` if it does none.
    pub utilization_percent: Option<f64>,
}

impl LayerProfile {
    fn rate(&self) -> Option<f64> {
        self.flops
            .filter(|&flops| flops > 0 && self.forward_time_ms > 0.0)
            .map(|flops| flops as f64 / self.forward_time_ms)
    }
}

/// A figure in "mb" as text.
pub fn format_mb(mebibytes: f64) -> String {
    format_bytes((mebibytes * MEBIBYTE).round() as u64)
}

impl ModelProfile {
    /// The profile of these runs of a graph.
    pub fn of(graph: &Graph, runs: &[Measurement]) -> Self {
        let execution = ExecutionProfile::of(graph, runs);
        let layer = |(id, (&position, stats)): (_, (&usize, &super::NodeStats))| LayerProfile {
            layer_name: graph.label(id).into(),
            layer_type: graph.node(id).op.clone(),
            forward_time_ms: stats.avg_time().as_secs_f64() * 1e3,
            memory_allocated_mb: stats.peak_memory as f64 / MEBIBYTE,
            memory_peak_mb: runs.iter().map(|run| run.steps[position].live_bytes).max().unwrap_or(0) as f64 / MEBIBYTE,
            flops: stats.flops,
            ..LayerProfile::default()
        };
        let mut layers: Vec<_> = graph
            .order()
            .into_iter()
            .zip(&execution.node_stats)
            .map(layer)
            .collect();
        let best_rate = layers.iter().filter_map(LayerProfile::rate).fold(0.0, f64::max);
        for layer in &mut layers {
            layer.utilization_percent = layer.rate().map(|rate| 100.0 * (rate / best_rate));
        }

        let seconds = runs.iter().map(|run| run.time.as_secs_f64()).sum::<f64>() / runs.len().max(1) as f64;
        let batched = graph
            .inputs()
            .iter()
            .map(|&input| graph.type_of(input))
            .find(|ty| ty.rank() > 1);
        let batch_size = batched.and_then(|ty| ty.shape[0].at(graph.sizes())).unwrap_or(1) as u64;
        let heap_peak = runs
            .iter()
            .filter_map(|run| run.heap_peak_bytes)
            .max()
            .map(|bytes| bytes as f64 / MEBIBYTE);
        let mut this = Self {
            model_name: graph.name().into(),
            total_inference_time_ms: seconds * 1e3,
            total_memory_mb: layers.iter().map(|layer| layer.memory_allocated_mb).sum(),
            peak_memory_mb: heap_peak
                .unwrap_or_else(|| layers.iter().map(|layer| layer.memory_peak_mb).fold(0.0, f64::max)),
            throughput_samples_per_sec: batch_size as f64 / seconds.max(1e-9),
            batch_size,
            runs: runs.len(),
            critical_path_ms: execution.time_along(&execution.critical_path).as_secs_f64() * 1e3,
            layer_profiles: layers,
            ..Self::default()
        };
        (this.bottlenecks, this.recommendations) = (this.find_bottlenecks(), this.recommend(graph));
        this
    }

    /// The layers, slowest first.
    #[doc(hidden)]
    pub fn slowest_layers(&self) -> Vec<&LayerProfile> {
        let mut layers: Vec<_> = self.layer_profiles.iter().collect();
        layers.sort_by(|a, b| b.forward_time_ms.total_cmp(&a.forward_time_ms));
        layers
    }

    /// Each op with the number of its layers and their milliseconds, slowest first.
    #[doc(hidden)]
    pub fn time_by_op(&self) -> Vec<(&str, usize, f64)> {
        let mut ops = BTreeMap::<&str, (usize, f64)>::new();
        for layer in &self.layer_profiles {
            let (count, time) = ops.entry(&layer.layer_type).or_default();
            *count += 1;
            *time += layer.forward_time_ms;
        }
        let mut ops: Vec<_> = ops.into_iter().map(|(op, (count, time))| (op, count, time)).collect();
        ops.sort_by(|a, b| b.2.total_cmp(&a.2));
        ops
    }

    /// Some milliseconds as a share of a run.
    #[doc(hidden)]
    pub fn share(&self, milliseconds: f64) -> f64 {
        milliseconds / self.total_inference_time_ms.max(f64::MIN_POSITIVE)
    }

    fn spent(&self, milliseconds: f64) -> String {
        format!(
            "{} ({:.0}% of a run)",
            format_ms(milliseconds),
            100.0 * self.share(milliseconds)
        )
    }

    fn peak_layer(&self) -> Option<&LayerProfile> {
        self.layer_profiles
            .iter()
            .rev()
            .max_by(|a, b| a.memory_peak_mb.total_cmp(&b.memory_peak_mb))
    }

    fn find_bottlenecks(&self) -> Vec<String> {
        let layers = self
            .slowest_layers()
            .into_iter()
            .filter(|layer| self.share(layer.forward_time_ms) >= NOTABLE_SHARE);
        let layers = layers.map(|l| {
            format!(
                "{} `{}` takes {}",
                l.layer_type,
                l.layer_name,
                self.spent(l.forward_time_ms)
            )
        });
        let ops = self
            .time_by_op()
            .into_iter()
            .filter(|&(_, count, time)| count > 1 && self.share(time) >= NOTABLE_SHARE);
        let ops = ops.map(|(op, count, time)| format!("the {count} {op} layers take {}", self.spent(time)));
        let peak = self.peak_layer().map(|layer| {
            let live = format_mb(layer.memory_peak_mb);
            let own = format_mb(layer.memory_allocated_mb);
            format!(
                "memory peaks at {} `{}`, with {live} live, of which it allocates {own}",
                layer.layer_type, layer.layer_name
            )
        });
        ops.chain(layers).chain(peak).collect()
    }

    fn recommend(&self, graph: &Graph) -> Vec<String> {
        let mut copies = 0.0;
        let mut sweeps = 0.0;
        let mut repeats = 0.0;
        for ((id, node), layer) in graph.nodes().zip(&self.layer_profiles) {
            let site = graph.site(id);
            let follows_sweep = node
                .reads()
                .filter_map(|(_, value)| graph.producer(value))
                .any(|id| graph.site(id).is_elementwise());
            let time_if = |applies: bool| if applies { layer.forward_time_ms } else { 0.0 };
            copies += time_if(site.may_view() && node.share(0).is_none());
            sweeps += time_if(site.is_elementwise() && follows_sweep);
            repeats += time_if(node.recomputed);
        }
        let by_time = [
            (
                copies,
                "copies that may become views",
                "`lowtide opt` makes them so where it can",
            ),
            (
                sweeps,
                "element-wise layers that read another",
                "`lowtide opt` fuses them where that costs no memory",
            ),
            (
                repeats,
                "recomputed layers",
                "a higher --budget repeats fewer, and --profile picks cheaper ones",
            ),
        ];
        let by_time = by_time
            .into_iter()
            .filter(|(time, ..)| self.share(*time) >= NOTABLE_SHARE / 5.0);
        let mut lines: Vec<_> = by_time
            .map(|(time, what, cure)| format!("{what} take {}; {cure}", self.spent(time)))
            .collect();
        let Some(peak) = self
            .peak_layer()
            .map(|layer| layer.memory_peak_mb)
            .filter(|&peak| peak >= 1.0)
        else {
            return lines;
        };
        let near = self
            .layer_profiles
            .iter()
            .filter(|layer| layer.memory_peak_mb > peak / 2.0);
        let time: f64 = near.map(|layer| layer.forward_time_ms).sum();
        if self.share(time) < 0.5 {
            lines.push(format!(
                "over half the peak is live for only {}; try `lowtide opt --budget 50%`",
                self.spent(time)
            ));
        }
        if self.peak_memory_mb > 1.25 * peak + 1.0 {
            let held = format_mb(self.peak_memory_mb);
            let live = format_mb(peak);
            lines.push(format!(
                "{held} is held for at most {live} in use; `lowtide pool` compares the allocators"
            ));
        }
        lines
    }
}
