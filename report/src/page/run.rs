//! The page for a run: its profile around the plan that ran.

use lowtide_core::analysis::{Analyses, LowerBound};
use lowtide_cpu::profile::MEBIBYTE;
use serde_json::json;

use super::section::{Card, Cells, Column, Section};
use super::{Page, Plan};
use crate::{RunReport, printable};

impl Page {
    /// `analyses` are those of the graph that ran.
    pub fn of_run(report: &RunReport, analyses: &Analyses) -> Self {
        let card = |[title, value, comment]: [String; 3]| Card { title, value, comment, ..Card::default() };
        let (plans, lower_bound) = (vec![Plan::of("live", analyses)], analyses.get::<LowerBound>().bytes());
        let sections = [
            Some(Section::Cards { cards: report.figure_rows().into_iter().map(card).collect() }),
            Section::list("Bottlenecks", &report.model.bottlenecks),
            Section::list("What would help", &report.model.recommendations),
            ops(report),
            layers(report),
            Some(Section::Memory { plans, budget: None, lower_bound }),
            Section::list("Notes", &report.notes),
        ];
        Self::new(report.title(), &report.circumstances(), sections, report.to_text())
    }
}

fn ops(RunReport { model, .. }: &RunReport) -> Option<Section> {
    let columns = vec![
        Column::new("op", Cells::Name),
        Column::new("layers", Cells::Count),
        Column::new("time", Cells::Milliseconds),
        Column::new("share", Cells::Percent),
        Column::new("beside the slowest", Cells::Bar),
    ];
    let row = |(op, count, time)| json!([printable(op), count, time, 100.0 * model.share(time), time]);
    Section::table("Time by op", columns, model.time_by_op().into_iter().map(row))
}

fn layers(RunReport { model, .. }: &RunReport) -> Option<Section> {
    let columns = vec![
        Column::new("layer", Cells::Name),
        Column::new("op", Cells::Name),
        Column::new("time", Cells::Milliseconds),
        Column::new("allocates", Cells::Bytes),
        Column::new("live", Cells::Bytes),
        Column::new("utilization", Cells::Percent),
    ];
    let rows = model.slowest_layers().into_iter().map(|layer| {
        let [allocated, live] = [layer.memory_allocated_mb, layer.memory_peak_mb].map(|mb| (mb * MEBIBYTE) as u64);
        let (name, op) = (printable(&layer.layer_name), printable(&layer.layer_type));
        json!([name, op, layer.forward_time_ms, allocated, live, layer.utilization_percent])
    });
    Section::table("Layers", columns, rows)
}
