//! The document of `measure`, and its table in that of `opt`.

use lowtide_core::units::format_bytes;

use crate::document::{Column, Document, Section, Table};
use crate::{Measured, Measurements};

impl Measurements {
    /// The document.
    pub fn to_document(&self) -> Document {
        let mut document = Document::about(
            "ONNX Runtime",
            "measured",
            vec!["each file in a process of its own".into()],
        );
        document.add(Section::table("", table(&self.measured)));
        document
    }
}

pub(super) fn table(measured: &[Measured]) -> Table {
    let figures = ["memory", "predicted", "process", "time", "difference"].map(Column::figures);
    let mut table = Table::new([Column::text("file")].into_iter().chain(figures));
    let bytes = |bytes: Option<u64>| bytes.map_or("unknown".into(), format_bytes);
    for (position, run) in measured.iter().enumerate() {
        let difference = match run.max_rel_diff {
            _ if position == 0 && run.finite => String::new(),
            _ if position == 0 => "not finite".into(),
            Some(0.0) => "0".into(),
            Some(share) => format!("{share:.0e}"),
            None => "not finite".into(),
        };
        let time = format!("{:.1} ms", 1000.0 * run.seconds);
        table.row([
            run.file.clone(),
            bytes(run.peak_bytes),
            bytes(run.predicted_bytes),
            bytes(run.process_bytes),
            time,
            difference,
        ]);
    }
    table
}
