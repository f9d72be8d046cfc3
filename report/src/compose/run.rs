//! The document of `run`.

use lowtide_core::analysis::{Analyses, LowerBound, Timeline};
use lowtide_core::units::{format_bytes, format_count};
use lowtide_cpu::pool::MemoryPoolStats;
use lowtide_cpu::profile::{MEBIBYTE, ModelProfile, format_mb, format_ms};

use crate::RunReport;
use crate::document::{Cell, Chart, Column, Document, Figure, Graphs, Headline, Label, Section, Sides, Table};
use crate::words::{counted, title_of};

/// The ops and the layers that fit on a screen.
const SHOWN_ROWS: usize = 8;

impl RunReport {
    /// The document. `analyses` are those of the graph that ran.
    pub fn to_document(&self, analyses: &Analyses) -> Document {
        let model = &self.model;
        let gist = format!(
            "{}, peak {}",
            format_ms(model.total_inference_time_ms),
            format_mb(model.peak_memory_mb)
        );
        let mut document = Document::about(title_of(&model.model_name), gist, self.tags());
        document.add(Section::headline(self.headline()));
        // A screen shows the heads of these two even where no node ran.
        document
            .sections
            .push(Section::table("Time by op", op_table(model)).detail());
        document
            .sections
            .push(Section::table("Slowest layers", layer_table(model, analyses)).detail());
        document.add(Section::chart(Chart::Memory {
            graphs: Graphs::of(analyses.graph(), analyses.settings()),
            budget: None,
            lower_bound: analyses.get::<LowerBound>().bytes(),
        }));
        document.add(Section::list("Bottlenecks", &model.bottlenecks).lead());
        document.add(Section::list("What would help", &model.recommendations).lead());
        document.add(Section::list("Notes", &self.notes));
        document
    }

    /// What was run, and how often.
    fn tags(&self) -> Vec<String> {
        let mut tags = vec![counted(self.model.layer_profiles.len(), "node")];
        tags.extend(self.dims.iter().map(|(name, size)| format!("{name}={size}")));
        let runs = counted(self.model.runs, "run");
        tags.push(match self.warmup_runs {
            0 => format!("{runs} without warm-up"),
            count => format!("{runs} after {count} to warm up"),
        });
        tags
    }

    fn headline(&self) -> Headline {
        let model = &self.model;
        let speed = format!(
            "{:.1} samples/s at a batch of {}; critical path {}",
            model.throughput_samples_per_sec,
            model.batch_size,
            format_ms(model.critical_path_ms)
        );
        let heap = match self.measured_peak_bytes {
            Some(_) => "beyond the weights and the caller's arrays",
            None => "this program has no CountingAllocator",
        };
        let arena = if self.pool.is_some() { "not used" } else { "as planned" };
        let mut figures = vec![
            Figure::new("time", Some(format_ms(model.total_inference_time_ms)), speed),
            Figure::new("heap peak", self.measured_peak_bytes.map(format_bytes), heap),
            Figure::new("arena", Some(format_bytes(self.arena_bytes)), arena),
        ];
        if let Some(pool) = &self.pool {
            figures.push(pool_figure(pool));
        }
        Headline {
            sides: Sides::One("measured"),
            figures,
            extras: Vec::new(),
        }
    }
}

fn pool_figure(pool: &MemoryPoolStats) -> Figure {
    let comment = format!(
        "{:?}, {:?}, cap {}; {:.1}% of {} requests hit, {} evictions",
        pool.eviction_policy,
        pool.adaptive_strategy,
        format_bytes(pool.max_size_bytes as u64),
        100.0 * pool.hit_rate,
        format_count(pool.total_requests as u64),
        format_count(pool.total_evictions as u64),
    );
    Figure::new("pool", Some(format_bytes(pool.peak_footprint_bytes as u64)), comment)
}

/// The ops, slowest first.
fn op_table(model: &ModelProfile) -> Table {
    let mut table = Table::new([
        Column::text("op"),
        Column::figures("layers"),
        Column::figures("time"),
        Column::figures("share"),
        Column::chart("beside the slowest"),
    ]);
    table.rows_on_screen = SHOWN_ROWS;
    for (op, count, time) in model.time_by_op() {
        table.row([
            Cell::Name(op.into()),
            Cell::Count(count as u64),
            Cell::Milliseconds(time),
            Cell::Percent(Some(100.0 * model.share(time)), 1),
            Cell::Bar(time),
        ]);
    }
    table
}

/// The layers, slowest first. What is live is as it was planned, and as the timeline shows it.
fn layer_table(model: &ModelProfile, analyses: &Analyses) -> Table {
    let graph = analyses.graph();
    let timeline = analyses.get::<Timeline>();
    let mut steps: Vec<_> = model
        .layer_profiles
        .iter()
        .zip(graph.nodes())
        .zip(timeline.live())
        .collect();
    steps.sort_by(|((a, _), _), ((b, _), _)| b.forward_time_ms.total_cmp(&a.forward_time_ms));
    let names = [
        Column::text("layer"),
        Column::text(Label::implied("in")),
        Column::text("op"),
    ];
    let figures = ["time", "share", "allocates", "live", "utilization"].map(Column::figures);
    let mut table = Table::new(names.into_iter().chain(figures));
    table.rows_on_screen = SHOWN_ROWS;
    for ((layer, (_, node)), &live) in steps {
        table.row([
            Cell::long_name(&layer.layer_name),
            Cell::long_name(node.scope.as_deref().unwrap_or_default()),
            Cell::Name(layer.layer_type.clone()),
            Cell::Milliseconds(layer.forward_time_ms),
            Cell::Percent(Some(100.0 * model.share(layer.forward_time_ms)), 1),
            Cell::Bytes((layer.memory_allocated_mb * MEBIBYTE).round() as u64),
            Cell::Bytes(live),
            Cell::Percent(layer.utilization_percent, 0),
        ]);
    }
    table
}
