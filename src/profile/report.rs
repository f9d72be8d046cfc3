//! All that `lowtide run` says.

use lowtide_core::ir::Sizes;
use lowtide_core::units::{format_bytes, format_count};
use serde::Serialize;

use super::model::format_mb;
use super::{ModelProfile, format_ms};
use crate::pool::MemoryPoolStats;
use crate::report::{Table, printable};

const SHOWN_ROWS: usize = 8;

/// Its JSON form is this structure.
#[derive(Serialize)]
pub(crate) struct RunReport {
    pub version: u32,
    pub dims: Sizes,
    pub warmup_runs: u32,
    pub arena_bytes: u64,
    pub measured_peak_bytes: Option<u64>,
    pub pool: Option<MemoryPoolStats>,
    pub notes: Vec<String>,
    pub model: ModelProfile,
}

/// A titled table, whose first row names the columns if it has several.
pub(crate) struct Section {
    pub title: &'static str,
    /// As for a [`Table`].
    pub alignments: &'static str,
    pub rows: Vec<Vec<String>>,
}

impl RunReport {
    pub fn headline(&self) -> String {
        let ModelProfile { model_name, layer_profiles, runs, .. } = &self.model;
        let counted = |count: usize, noun: &str| {
            format!("{} {noun}{}", format_count(count as u64), if count == 1 { "" } else { "s" })
        };
        let mut parts = vec![counted(layer_profiles.len(), "node")];
        parts.extend(self.dims.iter().map(|(name, size)| format!("{name}={size}")));
        parts.push(match self.warmup_runs {
            0 => format!("{} without warm-up", counted(*runs, "run")),
            count => format!("{} after {count} to warm up", counted(*runs, "run")),
        });
        format!("{}: {}", if model_name.is_empty() { "graph" } else { model_name }, parts.join(", "))
    }

    /// What there is to show, with at most `limit` ops and layers.
    pub fn sections(&self, limit: usize) -> Vec<Section> {
        let model = &self.model;
        let share = |time: f64| format!("{:.1}%", 100.0 * model.share(time));
        let ops = model.time_by_op().into_iter();
        let ops =
            ops.map(|(op, count, time)| vec![op.into(), format_count(count as u64), format_ms(time), share(time)]);
        let layers = model.slowest_layers().into_iter().map(|layer| {
            let (time, utilization) = (layer.forward_time_ms, layer.utilization_percent);
            let (allocated, live) = (format_mb(layer.memory_allocated_mb), format_mb(layer.memory_peak_mb));
            let utilization = utilization.map_or("-".into(), |percent| format!("{percent:.0}%"));
            vec![
                layer.layer_name.clone(),
                layer.layer_type.clone(),
                format_ms(time),
                share(time),
                allocated,
                live,
                utilization,
            ]
        });
        let table = |title, alignments, heads: &[&str], rows: Vec<Vec<String>>| {
            let heads = rows.first().map(|_| heads.iter().map(|&head| head.into()).collect());
            Section { title, alignments, rows: heads.into_iter().chain(rows).collect() }
        };
        let list = |title, lines: &[String]| Section {
            title,
            alignments: "<",
            rows: lines.iter().map(|line| vec![line.clone()]).collect(),
        };
        let layer_heads = ["layer", "op", "time", "share", "allocates", "live", "utilization"];
        let sections = [
            table("Measured", "<><", &["", "", ""], self.figures()),
            table("Time by op", "<>>>", &["op", "layers", "time", "share"], ops.take(limit).collect()),
            table("Slowest layers", "<<>>>>>", &layer_heads, layers.take(limit).collect()),
            list("Bottlenecks", &model.bottlenecks),
            list("What would help", &model.recommendations),
            list("Notes", &self.notes),
        ];
        sections.into_iter().filter(|section| !section.rows.is_empty()).collect()
    }

    fn figures(&self) -> Vec<Vec<String>> {
        let (model, bytes) = (&self.model, |bytes: usize| format_bytes(bytes as u64));
        let row = |title: &str, figure: String, comment: String| vec![title.into(), figure, comment];
        let speed = format!(
            "{:.1} samples/s at a batch of {}; critical path {}",
            model.throughput_samples_per_sec,
            model.batch_size,
            format_ms(model.critical_path_ms)
        );
        let mut rows = vec![
            row("time", format_ms(model.total_inference_time_ms), speed),
            match self.measured_peak_bytes {
                Some(peak) => row("heap peak", format_bytes(peak), "beyond the weights and the caller's arrays".into()),
                None => row("heap peak", "-".into(), "this program has no CountingAllocator".into()),
            },
            row(
                "arena",
                format_bytes(self.arena_bytes),
                if self.pool.is_some() { "not used" } else { "as planned" }.into(),
            ),
        ];
        rows.extend(self.pool.iter().map(|pool| {
            let comment = format!(
                "{:?}, {:?}, cap {}; {:.1}% of {} requests hit, {} evictions",
                pool.eviction_policy,
                pool.adaptive_strategy,
                bytes(pool.max_size_bytes),
                100.0 * pool.hit_rate,
                format_count(pool.total_requests as u64),
                format_count(pool.total_evictions as u64),
            );
            row("pool", bytes(pool.peak_footprint_bytes), comment)
        }));
        rows
    }

    pub fn to_text(&self) -> String {
        let section = |Section { title, alignments, rows }| {
            let mut table = Table::new(alignments);
            rows.into_iter().for_each(|row| table.row(row));
            let lines: String =
                table.to_string().lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n")).collect();
            format!("\n  {title}\n{lines}")
        };
        format!(
            "{}\n{}",
            printable(&self.headline()),
            self.sections(SHOWN_ROWS).into_iter().map(section).collect::<String>()
        )
    }
}
