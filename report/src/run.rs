//! All that `lowtide run` says.

use lowtide_core::ir::Sizes;
use lowtide_core::units::{format_bytes, format_count};
use lowtide_cpu::pool::MemoryPoolStats;
use lowtide_cpu::profile::{ModelProfile, format_mb, format_ms};
use serde::Serialize;

use super::{Markdown, Table, counted, screen, section, title_of, titled};

/// The ops and the layers that fit on a screen.
const SHOWN_ROWS: usize = 8;

/// All that `run` says. Its JSON form is this structure.
#[derive(Serialize)]
pub struct RunReport {
    /// Of the JSON form.
    pub version: u32,
    /// The sizes that it ran at.
    pub dims: Sizes,
    /// The runs before those that were measured.
    pub warmup_runs: u32,
    /// The size of the arena.
    pub arena_bytes: u64,
    /// The heap's peak, where it is counted.
    pub measured_peak_bytes: Option<u64>,
    /// The figures of the pool, if one served the run.
    pub pool: Option<MemoryPoolStats>,
    /// What else the reader should know.
    pub notes: Vec<String>,
    /// Where the time and memory went.
    pub model: ModelProfile,
}

impl RunReport {
    pub(super) fn title(&self) -> &str {
        title_of(&self.model.model_name)
    }

    /// What was run, and how often.
    pub(super) fn circumstances(&self) -> Vec<String> {
        let mut parts = vec![counted(self.model.layer_profiles.len(), "node")];
        parts.extend(self.dims.iter().map(|(name, size)| format!("{name}={size}")));
        parts.push(match self.warmup_runs {
            0 => format!("{} without warm-up", counted(self.model.runs, "run")),
            count => format!("{} after {count} to warm up", counted(self.model.runs, "run")),
        });
        parts
    }

    fn share(&self, milliseconds: f64) -> String {
        format!("{:.1}%", 100.0 * self.model.share(milliseconds))
    }

    /// The heads of the columns, and then the ops, slowest first.
    fn op_rows(&self) -> Vec<[String; 4]> {
        let ops = self.model.time_by_op().into_iter();
        let rows =
            ops.map(|(op, count, time)| [op.into(), format_count(count as u64), format_ms(time), self.share(time)]);
        [["op", "layers", "time", "share"].map(String::from)].into_iter().chain(rows).collect()
    }

    /// The heads of the columns, and then the layers, slowest first.
    fn layer_rows(&self) -> Vec<[String; 7]> {
        let rows = self.model.slowest_layers().into_iter().map(|layer| {
            [
                layer.layer_name.clone(),
                layer.layer_type.clone(),
                format_ms(layer.forward_time_ms),
                self.share(layer.forward_time_ms),
                format_mb(layer.memory_allocated_mb),
                format_mb(layer.memory_peak_mb),
                layer.utilization_percent.map_or("-".into(), |percent| format!("{percent:.0}%")),
            ]
        });
        let heads = ["layer", "op", "time", "share", "allocates", "live", "utilization"];
        [heads.map(String::from)].into_iter().chain(rows).collect()
    }

    /// A title, a figure and a comment each.
    pub(super) fn figure_rows(&self) -> Vec<[String; 3]> {
        let (model, bytes) = (&self.model, |bytes: usize| format_bytes(bytes as u64));
        let row = |title: &str, figure: String, comment: String| [title.into(), figure, comment];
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

    /// For a terminal.
    pub fn to_text(&self) -> String {
        let sections = [
            Table::of("<><", self.figure_rows()).to_string(),
            titled("Time by op", &Table::of("<>>>", self.op_rows().iter().take(1 + SHOWN_ROWS))),
            titled("Slowest layers", &Table::of("<<>>>>>", self.layer_rows().iter().take(1 + SHOWN_ROWS))),
            section("Bottlenecks", &self.model.bottlenecks),
            section("What would help", &self.model.recommendations),
            section("Notes", &self.notes),
        ];
        screen(self.title(), &self.circumstances().join(", "), sections)
    }

    /// As Markdown.
    pub fn to_markdown(&self) -> String {
        let (time, peak) = (format_ms(self.model.total_inference_time_ms), format_mb(self.model.peak_memory_mb));
        let mut page = Markdown::new(self.title(), &format!("{time}, peak {peak}"));
        page.paragraph(&format!("{}.", self.circumstances().join(", ")));
        page.table("", "<><", &[vec![["", "measured", ""].map(String::from)], self.figure_rows()].concat());
        page.list("Bottlenecks", &self.model.bottlenecks);
        page.list("What would help", &self.model.recommendations);
        page.list("Notes", &self.notes);
        page.folded("Details", |page| {
            page.table("Time by op", "`>>>", &self.op_rows());
            page.table("Slowest layers", "``>>>>>", &self.layer_rows());
        });
        page.finish()
    }
}
